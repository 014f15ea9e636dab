"""Every head on real features, with the same episodes. Queries come from held-out groups."""

import time
from pathlib import Path
from typing import Any

import benchmarking  # noqa: F401
import numpy as np
import torch
import tyro
from head_priors import trained

from cpc.adaptation.backbone import open_backbone
from cpc.adaptation.config import HEADS, AdaptConfig
from cpc.adaptation.curve import score_episodes, summarise
from cpc.adaptation.episodes import Episodes
from cpc.adaptation.examples import find_examples
from cpc.adaptation.method import Method, make_head
from cpc.adaptation.targets import read_targets
from cpc.cli.process import set_up_process
from cpc.runtime.settings import override

SETS: dict[str, tuple[str, dict[str, Any]]] = {
    "digits": ("fsdd/by-speaker.tsv", {"label": "digit", "group": "speaker"}),
    "cifar": ("cifar10-mini", {}),
    "har": ("har", {"group": "subject"}),
}
HEAD = {"max_ways": 10, "max_rows": 50, "width": 24, "steps": 800, "batch_size": 8}
WAYS, QUERIES, TIMED_EPISODES = 5, 15, 1000


def main(
    name: str,
    run: Path,
    data: Path,
    out: Path = Path("runs/heads"),
    priors: tuple[str, ...] = ("embeddings", "gaussian"),
    episodes: int = 200,
    validation: bool = False,
) -> None:
    """Prints accuracy, NLL and calibration error, and the first prior's gain in NLL over each head.

    Args:
        name: digits, cifar or har.
        run: A run on that set.
        data: The folder that holds fsdd, cifar10-mini and har.
        out: Where the in-context heads go.
        priors: Of the in-context heads.
        episodes: For each number of shots.
        validation: Take the queries from the training split's groups, for choosing settings.
    """
    source, settings = SETS[name]
    config, backbone = (
        override(AdaptConfig(), settings | {"data": data / source}),
        open_backbone(run, None, None),
    )
    examples = find_examples(backbone.model, config)
    targets, cpu = read_targets(examples.labels, examples.name, "classes"), torch.device("cpu")
    assert targets.classes is not None
    for prior in priors:
        trained(
            f"{name}-{prior}", HEAD | {"prior": prior, "run": str(run), "data": data / source}, out, "auto"
        )
    recipes = {f"{prior} prior": (str(out / f"{name}-{prior}"), False) for prior in priors}
    recipes |= {head: (head, False) for head in HEADS} | {"ridge, refined": ("ridge", True)}
    methods = {
        title: Method(
            backbone,
            examples,
            targets,
            make_head(head, False, backbone),
            override(config, {"refine": refines}),
            cpu,
        )
        for title, (head, refines) in recipes.items()
    }
    usable = ~examples.is_test if validation else examples.is_central
    sampler = Episodes(targets.values, targets.classes, examples.groups, examples.is_test & usable, usable)
    features = methods["ridge"].shared
    for method in methods.values():
        method.shared, method.hides_labels = features, True
    for shots in (1, 5):
        drawn = sampler.draw(shots, WAYS, QUERIES, episodes, 0)
        features.plain(np.concatenate([rows for episode in drawn for rows in episode]))
        result = summarise(
            {title: score_episodes(each, drawn, targets.values) for title, each in methods.items()},
            drawn,
            examples.groups,
        )
        for title, scores in result["scores"].items():
            gain = np.round(result["gains"][title]["nll"]["interval"], 3) if title in result["gains"] else ""
            print(
                f"{shots} shots  {title:18}",
                *(f"{each['value']:.3f}" for each in scores.values()),
                gain,
                flush=True,
            )
    start = time.perf_counter()
    score_episodes(methods["ridge"], (drawn * TIMED_EPISODES)[:TIMED_EPISODES], targets.values)
    print(f"{TIMED_EPISODES:,} 5-shot episodes on cached features take {time.perf_counter() - start:.1f} s.")


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)

"""Change one thing in a speech preset, and score it without the test split.

For speech-small, these are the CPC paper's two ablations, with the bank and the context network added.
"""

import time
from pathlib import Path
from typing import Any, Literal

import benchmarking  # noqa: F401
import torch
import tyro

import cpc
from cpc.cli.process import set_up_process
from cpc.data.config import DataConfig
from cpc.evaluation.abx.task import abx
from cpc.evaluation.config import AbxConfig, ProbeConfig
from cpc.evaluation.monitor import ValidationProbe
from cpc.evaluation.sampling import Budget

Variants = dict[str, dict[str, Any]]

# speech-small's frames are 20 ms apart, so these horizons reach as far as the paper's 2, 4, 8, 12 and 16.
SMALL = {"first_step": 1, "horizon": 6, "num_negatives": 64}
SMALL_VARIANTS: Variants = {
    **{f"horizon-{horizon}": {"horizon": horizon} for horizon in (1, 2, 4, 8)},
    **{policy: {"negatives": policy} for policy in ("group", "group-others", "batch", "others")},
    "bank": {"bank_size": 1024},
    "hard-negatives": {"bank_size": 1024, "hard_negatives": 64},
    "batch-unaugmented": {"negatives": "batch", "gain_db": 0, "colour_db": 0, "warp": 0, "noise": 0},
    "gru": {"context": "gru"},
    "transformer": {"context": "transformer"},
}
CONV = {"context_dim": 256}
CONV_VARIANTS: Variants = {
    "no-present": {"present_weight": 0},
    "no-lasting": {"lasting_weight": 0},
    "no-projection": {"discriminant_rank": 0},
    "transformer": {"context": "transformer"},
    "dilated": {"context": "conv", "context_layers": 6, "max_dilation": 4},
}
STUDIES: dict[str, tuple[str, dict[str, Any], Variants]] = {
    "speech-small": ("by-speaker.tsv", SMALL, SMALL_VARIANTS),
    "speech-conv": ("../librispeech/by-speaker.tsv", CONV, CONV_VARIANTS),
}
BUDGET = Budget(items=10_000, frames=1_000_000, rows=40_000)


def main(
    data: Path,
    out: Path = Path("runs/ablations"),
    variants: tuple[str, ...] = (),
    steps: int = 1000,
    seed: int = 0,
    device: str = "cpu",
    preset: Literal["speech-small", "speech-conv"] = "speech-small",
) -> None:
    """Prints the accuracies on validation splits, and the ABX error across the training speakers.

    Args:
        data: The folder librispeech-mini. For speech-conv, the folder librispeech must lie beside it.
        out: Where the runs go.
        variants: The variants to run. Without any, all are run.
        steps: Updates for each.
        seed: The seed of every run.
        device: Where to compute.
        preset: The preset to change.
    """
    source, common, changes = STUDIES[preset]
    changes = {"base": {}, "untrained": {"steps": 0}, **changes}
    common = common | {"steps": steps, "group": "speaker", "seed": seed}
    by_speaker, labels = DataConfig((data / "by-speaker.tsv",), "speaker"), data / "phones-pocketsphinx.tsv"
    probes = (
        ProbeConfig(by_speaker, segments=labels),
        ProbeConfig(DataConfig((data / "by-utterance.tsv",)), "speaker", pool="none"),
    )
    triphones = AbxConfig(by_speaker, segments=labels, split="train", max_speakers=3, device=device)
    print(f"{'variant':18}minutes  phones  speakers    ABX")
    for name in variants or changes:
        settings, start = common | changes[name], time.perf_counter()
        run = out / f"{preset}-{name}-{seed}"
        model = cpc.train(
            cpc.make_config(preset, data=data / source, out=run, device=device, carve="evenly", **settings)
        )
        minutes = (time.perf_counter() - start) / 60
        phones, speakers = (
            ValidationProbe(model, each, BUDGET).accuracy(torch.device(device)) for each in probes
        )
        error = abx(model, triphones)["across"]["error"]
        print(f"{name:18}{minutes:7.1f}{phones:8.1%}{speakers:10.1%}{error:7.1%}", flush=True)


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)

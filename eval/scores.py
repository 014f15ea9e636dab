"""Pretrain each recipe, and probe it. docs/benchmarks.md has the protocols and describes the data."""

import json
import time
from pathlib import Path
from typing import Any

import benchmarking  # noqa: F401
import tyro

import cpc
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import probe

BY_SPEAKER, BY_UTTERANCE = "librispeech-mini/by-speaker.tsv", "librispeech-mini/by-utterance.tsv"
RECIPES: dict[str, tuple[str, dict[str, Any]]] = {
    "phones": (BY_SPEAKER, {"preset": "speech-small"}),
    "phones-transformer": (BY_SPEAKER, {"preset": "speech-small", "context": "transformer"}),
    "phones-bank": (BY_SPEAKER, {"preset": "speech-small", "bank_size": 1024}),
    "speakers": (BY_UTTERANCE, {"preset": "speaker-small"}),
    "cifar": ("cifar10-mini", {"preset": "image-small"}),
    "imagenet": ("imagenet-mini", {"preset": "image-small"}),
    "har": ("har", {"preset": "series-small", "group": "subject"}),
    "trec": ("trec", {"preset": "tokens-small"}),
    "short-causal": (BY_SPEAKER, {"preset": "speech-small", "minutes": 2}),
    "short-masked": (BY_SPEAKER, {"preset": "speech-small", "minutes": 2, "objective": "masked"}),
    "short-convolution": ("imagenet-mini", {"preset": "image-small", "minutes": 2.5}),
    "short-vit": ("imagenet-mini", {"preset": "image-vit", "minutes": 2.5}),
    "short-masked-vit": ("imagenet-mini", {"preset": "image-small", "minutes": 2.5, "objective": "masked"}),
}


def main(
    data: Path,
    out: Path = Path("runs/scores"),
    recipes: tuple[str, ...] = tuple(RECIPES),
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Prints one line per recipe, and leaves each run with its probe.json.

    Args:
        data: The folder that holds the data sets.
        out: Where the runs go.
        recipes: The recipes to run.
        seed: The seed of every run.
        device: Where to compute.
    """
    print(f"{'recipe':20} minutes  accuracy        interval  untrained  input  chance")
    tasks: dict[str, dict[str, Any]] = {
        BY_SPEAKER: {"segments": data / "librispeech-mini" / "phones-pocketsphinx.tsv"},
        BY_UTTERANCE: {"label": "speaker", "pool": "none"},
    }
    for name in recipes:
        (source, settings), run, start = RECIPES[name], out / f"{name}-{seed}", time.perf_counter()
        cpc.train(cpc.make_config(**settings, data=data / source, out=run, seed=seed, device=device))
        minutes = (time.perf_counter() - start) / 60
        task = tasks.get(source, {}) | (
            {"max_frames": 30_000} if name in ("short-causal", "short-masked") else {}
        )
        listed = DataConfig((data / source,), "subject" if name == "har" else None)
        result = probe(run, ProbeConfig(listed, device=device, **task))
        (run / "probe.json").write_text(json.dumps(result, indent=2))
        (low, high), controls = result["interval"], result["controls"]
        print(
            f"{name:20}{minutes:8.1f}{result['accuracy']:10.1%}{low:9.1%} -{high:5.1%}"
            f"{controls['untrained']:11.1%}{controls['input']:7.1%}{controls['chance']:8.1%}",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)

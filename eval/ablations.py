"""The CPC paper's two ablations, with the bank and the context network added, on librispeech-mini."""

import time
from pathlib import Path
from typing import Any

import benchmarking  # noqa: F401
import torch
import tyro

import cpc
from cpc.cli.process import set_up_process
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.monitor import ValidationProbe
from cpc.evaluation.sampling import Budget

# speech-small's frames are 20 ms apart, so these horizons reach as far as the paper's 2, 4, 8, 12 and 16.
BASE = {"first_step": 1, "horizon": 6, "num_negatives": 64, "group": "speaker"}
VARIANTS: dict[str, dict[str, Any]] = {
    "base": {},
    "untrained": {"steps": 0},
    **{f"horizon-{horizon}": {"horizon": horizon} for horizon in (1, 2, 4, 8)},
    **{policy: {"negatives": policy} for policy in ("group", "group-others", "batch", "others")},
    "bank": {"bank_size": 1024},
    "hard-negatives": {"bank_size": 1024, "hard_negatives": 64},
    "batch-unaugmented": {"negatives": "batch", "gain_db": 0, "colour_db": 0, "warp": 0, "noise": 0},
    "gru": {"context": "gru"},
    "transformer": {"context": "transformer"},
}
BUDGET = Budget(items=10_000, frames=1_000_000, rows=40_000)


def main(
    data: Path,
    out: Path = Path("runs/ablations"),
    variants: tuple[str, ...] = tuple(VARIANTS),
    steps: int = 1000,
    seed: int = 0,
    device: str = "cpu",
) -> None:
    """Each variant changes one thing. Scores are on validation splits, because settings are chosen by them.

    Args:
        data: The folder librispeech-mini.
        out: Where the runs go.
        variants: The variants to run.
        steps: Updates for each.
        seed: The seed of every run.
        device: Where to compute.
    """
    by_speaker = data / "by-speaker.tsv"
    probes = (
        ProbeConfig(DataConfig((by_speaker,), "speaker"), segments=data / "phones-pocketsphinx.tsv"),
        ProbeConfig(DataConfig((data / "by-utterance.tsv",)), "speaker", pool="none"),
    )
    print(f"{'variant':18}minutes  phones  speakers")
    for name in variants:
        settings, start = BASE | {"steps": steps, "seed": seed} | VARIANTS[name], time.perf_counter()
        run = out / f"{name}-{seed}"
        model = cpc.train(
            cpc.make_config("speech-small", data=by_speaker, out=run, device=device, **settings)
        )
        minutes = (time.perf_counter() - start) / 60
        phones, speakers = (
            ValidationProbe(model, each, BUDGET).accuracy(torch.device(device)) for each in probes
        )
        print(f"{name:18}{minutes:7.1f}{phones:8.1%}{speakers:10.1%}", flush=True)


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)

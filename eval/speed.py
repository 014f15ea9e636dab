"""Time and memory of one `speech-modified` update, against CPC_audio or a plain reference. Linux only."""

import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro
from benchmarking import ROOT, product_rate
from speed_worker import DIM, FRAMES, HORIZON, NEGATIVES, WINDOW

from cpc.cli.process import KEPT_BYTES
from encoders.networks.waveform import WAVEFORM_LAYERS

# What the trainer sets for itself at start-up.
TUNED_ALLOCATOR = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(KEPT_BYTES))


@dataclass(frozen=True)
class Contender:
    worker: str
    root: Path = ROOT
    tuned: bool = True
    precision: str = "fp32"
    preset: str = "speech-modified"

    def run(self, batch: int, device: str) -> dict[str, float]:
        environment = {name: value for name, value in os.environ.items() if name not in TUNED_ALLOCATOR}
        script = Path(__file__).with_name("speed_worker.py")
        command = [
            sys.executable,
            str(script),
            self.worker,
            str(self.root),
            str(batch),
            device,
            self.precision,
            self.preset,
        ]
        if self.tuned:
            environment |= TUNED_ALLOCATOR
        return json.loads(subprocess.check_output(command, env=environment))


def step_gflop(batch: int) -> float:
    """Matrix products only, with the backward pass at twice the forward, on the anchors that both score."""
    products, frames, channels = 0, WINDOW, 1
    for layer in WAVEFORM_LAYERS:
        frames = layer.frames(frames)
        products += frames * layer.receptive_field * channels * DIM
        channels = DIM
    products += FRAMES * 6 * DIM * DIM + (FRAMES - HORIZON) * HORIZON * DIM * (DIM + NEGATIVES + 1)
    return 3 * 2 * batch * products / 1e9


def main(
    cpc_audio: Path | None = None,
    device: Literal["cpu", "cuda"] = "cpu",
    batch_size: int = 8,
    rounds: int = 3,
) -> None:
    """Each figure is the median over rounds, in which the contenders take turns.

    Args:
        cpc_audio: A checkout of facebookresearch/CPC_audio. Without one, the peer is plain_reference.py.
        device: Where to compute.
        batch_size: Windows per update.
        rounds: How often each contender runs.
    """
    if cpc_audio is not None and not (cpc_audio / "cpc" / "model.py").is_file():
        print(f"Error: --cpc-audio {cpc_audio} is no checkout of CPC_audio.", file=sys.stderr)
        sys.exit(2)
    peer, worker, root = ("CPC_audio", "cpc_audio", cpc_audio) if cpc_audio else ("plain", "plain", ROOT)
    contenders = {
        "cpc-trainer": Contender("ours"),
        f"{peer}, as shipped": Contender(worker, root, tuned=False),
    }
    if device == "cpu":
        contenders[f"{peer}, our allocator settings"] = Contender(worker, root)
        contenders["cpc-trainer, stock allocator"] = Contender("ours", tuned=False)
    else:
        contenders["cpc-trainer, bf16"] = Contender("ours", precision="bf16")

    runs, rates = [], []
    for _ in range(rounds):
        runs.append({name: each.run(batch_size, device) for name, each in contenders.items()})
        rates.append(product_rate(device))
    seconds, added = (
        {name: statistics.median(run[name][key] for run in runs) for name in contenders}
        for key in ("seconds", "added_mb")
    )
    rate, work = statistics.median(rates), step_gflop(batch_size)
    print(f"An update is {work:.1f} GFLOP. A large fp32 matrix product runs at {rate:,.0f} GFLOP/s.")
    print(f"{'':36}{'ms':>9}{'x ours':>8}{'of product rate':>17}{'added MB':>10}")
    for name, taken in seconds.items():
        ratio, share = taken / seconds["cpc-trainer"], work / taken / rate
        print(f"{name:36}{1000 * taken:9.1f}{ratio:8.2f}{share:17.0%}{added[name]:10,.0f}")
    bank = Contender("bank_loss").run(batch_size, device)
    print(
        f"The loss with a bank of 65,536: {1000 * bank['seconds']:,.0f} ms, {bank['added_mb']:,.0f} MB added."
    )


if __name__ == "__main__":
    tyro.cli(main)

"""What `make demo` runs: pretrain briefly, probe, and write the report."""

import itertools
import shlex
import sys
from pathlib import Path

import tyro

from cpc.cli.main import main

SYNTHETIC_STEPS = 600
OWN_DATA_MINUTES = 1.0


def run(*arguments: object, required: bool = True) -> int:
    words = [str(argument) for argument in arguments]
    print(f"\n$ cpc {shlex.join(words)}", flush=True)
    status = main(words)
    if status and (required or status != 2):
        sys.exit(status)
    return status


def demo(data: Path | None = None, runs: Path = Path("runs"), steps: int | None = None) -> None:
    """Each call writes a new folder under `runs`.

    Args:
        data: Your own folder or manifest. Without it, the demo generates synthetic speech.
        runs: Where the results go.
        steps: Updates to train for, instead of about a minute's worth.
    """
    names = (f"demo-{number}" if number > 1 else "demo" for number in itertools.count(1))
    out = next(runs / name for name in names if not (runs / name).exists())
    if data is None:
        corpus = runs / "synthetic-speech"
        data = corpus / "manifest.tsv"
        print(f"The demo's corpus, in {corpus}, is synthetic. For your own files: make demo DATA=folder")
        if not data.exists():
            run("dataset", "synthetic-speech", "--out", corpus)
        recipe = ("--preset", "speech-small", "--steps", steps or SYNTHETIC_STEPS, "--validate-every", 100)
        run("train", "--data", data, "--out", out, *recipe)
        run("probe", out, "--data", data, "--segments", corpus / "phones.tsv", "--json", out / "probe.json")
        print("These are synthetic phones of unseen synthetic speakers; docs/benchmarks.md has real speech.")
    else:
        length = ("--steps", steps) if steps else ("--minutes", OWN_DATA_MINUTES)
        run("train", "--data", data, "--out", out, *length)
        if run("probe", out, "--data", data, "--json", out / "probe.json", required=False):
            print("Skipped the probe, for the reason above. The model is trained all the same.")
    print(f"To use the model: encoders.load({str(out)!r}).embed(path)")
    run("report", out)


if __name__ == "__main__":
    tyro.cli(demo)

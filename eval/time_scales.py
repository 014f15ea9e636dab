"""Score one speech model on what changes, the phones, and on what lasts, the speaker."""

import time
from pathlib import Path

import benchmarking  # noqa: F401
import pandas as pd
import tyro
from scores import ALL_SPEECH, BY_SPEAKER, BY_UTTERANCE, PHONES

import cpc
from cpc.cli.process import set_up_process
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import run_probe


def write_manifest(data: Path, path: Path) -> None:
    """List the speech that neither protocol tests on: each trains on some of the other's test split."""
    speech, utterances = (pd.read_csv(data / name, sep="\t") for name in (ALL_SPEECH, BY_UTTERANCE))
    is_tested = speech["path"].isin(utterances["path"][utterances["split"] == "test"])
    kept = speech[(speech["split"] == "train") & ~is_tested]
    folder = (data / ALL_SPEECH).resolve().parent
    kept.assign(path=[folder / name for name in kept["path"]]).to_csv(path, sep="\t", index=False)


def main(
    data: Path, preset: str = "speech-conv", out: Path = Path("runs/time-scales"), device: str = "auto"
) -> None:
    """Pretrains once, and prints the test accuracy for each task.

    Args:
        data: The folder that holds the data sets.
        preset: The preset to train.
        out: Where the manifest and the run go.
        device: Where to compute.
    """
    out.mkdir(parents=True, exist_ok=True)
    manifest, run, start = out / "untested.tsv", out / preset, time.perf_counter()
    write_manifest(data, manifest)
    cpc.train(cpc.make_config(preset, data=manifest, out=run, device=device, carve="evenly"))
    print(f"{preset}: {(time.perf_counter() - start) / 60:.1f} minutes")
    by_speaker, by_utterance = (DataConfig((data / name,)) for name in (BY_SPEAKER, BY_UTTERANCE))
    probes = {
        "phones": ProbeConfig(by_speaker, segments=data / PHONES, layer="context", device=device),
        "speakers, by frame": ProbeConfig(
            by_utterance, "speaker", layer="context", pool="none", device=device
        ),
        "speakers, by utterance": ProbeConfig(by_utterance, "speaker", device=device),
    }
    print(f"{'task':24}accuracy        interval  untrained  classic  above")
    for name, probe in probes.items():
        result = run_probe(run, probe)
        (low, high), others = result["interval"], {n: result["rows"][n] for n in ("untrained", "classic")}
        print(
            f"{name:24}{result['accuracy']:8.1%}{low:9.1%} -{high:5.1%}",
            *(f"{row['accuracy']:9.1%}" for row in others.values()),
            *(other for other, row in others.items() if row["gain"]["above"]),
            flush=True,
        )


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)

"""Pretrain each recipe, and probe it. docs/benchmarks.md has the protocols and describes the data."""

import json
import statistics
import time
from pathlib import Path
from typing import Any

import benchmarking  # noqa: F401
import tyro

import cpc
from cpc.cli.process import set_up_process
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import run_probe
from cpc.training.setup import set_up

BY_SPEAKER, BY_UTTERANCE = "librispeech-mini/by-speaker.tsv", "librispeech-mini/by-utterance.tsv"
ALL_SPEECH, PHONES = "librispeech/by-speaker.tsv", "librispeech-mini/phones-pocketsphinx.tsv"
WHOLE_IMAGE_SETS = ("cifar10", "imagenette")
RECIPES: dict[str, tuple[str, dict[str, Any]]] = {
    "phones": (BY_SPEAKER, {"preset": "speech-medium"}),
    "phones-small": (BY_SPEAKER, {"preset": "speech-small"}),
    "phones-minute": (BY_SPEAKER, {"preset": "speech-small", "minutes": 0.8}),
    "phones-transformer": (BY_SPEAKER, {"preset": "speech-small", "context": "transformer"}),
    "phones-bank": (BY_SPEAKER, {"preset": "speech-small", "bank_size": 1024}),
    "speakers": (BY_UTTERANCE, {"preset": "speaker-small"}),
    "cifar": ("cifar10-mini", {"preset": "image-small"}),
    "imagenet": ("imagenet-mini", {"preset": "image-small"}),
    "har": ("har", {"preset": "series-small", "group": "subject"}),
    "trec": ("trec", {"preset": "tokens-small"}),
    "har-default": ("har", {"group": "subject"}),
    "esc50-small": ("esc50/fold-5.tsv", {"preset": "audio-small", "group": "source"}),
    "esc50": ("esc50/fold-5.tsv", {"group": "source", "minutes": 15}),
    **{f"esc50-fold-{n}": (f"esc50/fold-{n}.tsv", {"group": "source", "minutes": 15}) for n in range(1, 5)},
    "esc50-base": ("esc50/fold-5.tsv", {"preset": "audio-base", "group": "source", "minutes": 6}),
    "fsdd": ("fsdd/by-speaker.tsv", {"minutes": 15}),
    "ecg": ("ecg/manifest.tsv", {"minutes": 4}),
    "ecg-base": ("ecg/manifest.tsv", {"preset": "series-base", "minutes": 6}),
    "phones-conv": (ALL_SPEECH, {"preset": "speech-conv", "minutes": 15}),
    "phones-base": (ALL_SPEECH, {"preset": "speech-base", "minutes": 6}),
    "solar": ("solar-cells/manifest.tsv", {"preset": "image-small", "group": "block", "steps": 1000}),
    "solar-cells": ("solar-cells/manifest.tsv", {"group": "block", "minutes": 15}),
    **{name: (name, {"minutes": 15}) for name in WHOLE_IMAGE_SETS},
    **{f"{name}-base": (name, {"preset": "image-base", "minutes": 6}) for name in WHOLE_IMAGE_SETS},
    "short-causal": (BY_SPEAKER, {"preset": "speech-small", "minutes": 2}),
    "short-masked": (BY_SPEAKER, {"preset": "speech-small", "minutes": 2, "objective": "masked"}),
    "short-convolution": ("imagenet-mini", {"preset": "image-small", "minutes": 2.5}),
    "short-vit": ("imagenet-mini", {"preset": "image-vit", "minutes": 2.5}),
    "short-masked-vit": ("imagenet-mini", {"preset": "image-small", "minutes": 2.5, "objective": "masked"}),
}
# The base presets at their full depth, but narrow enough for a CPU.
NARROW: dict[str, dict[str, Any]] = {
    "esc50-base": {"conv_channels": (16, 48, 48), "context_dim": 128, "batch_size": 32},
    "phones-base": {"conv_channels": (16,), "encoder_width": 128, "context_dim": 256, "batch_size": 8},
    "ecg-base": {"encoder_width": 64, "context_dim": 128, "batch_size": 16},
}
RECIPES |= {
    f"{name}-narrow": (RECIPES[name][0], RECIPES[name][1] | sizes | {"minutes": 3})
    for name, sizes in NARROW.items()
}
# The papers' image presets keep their grid of 7 x 7, their objective, augmentation and optimiser.
REDUCED: dict[str, Any] = {"image_size": 32, "patch_size": 8, "patch_stride": 4, "encoder": "resnet14"}
REDUCED |= {"context_dim": 256, "pixelcnn_width": 64, "steps": 600}
RECIPES |= {
    f"{preset}-reduced": ("imagenet-mini", {"preset": preset} | REDUCED)
    for preset in ("imagenet-paper", "imagenet-v2")
}
WHISPER_TINY, WHISPER_BASE = "openai/whisper-tiny", "openai/whisper-base"
DINO, RESNET = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
# Each of these is the recipe that its name starts with, built on a pretrained model.
TRANSFER: dict[str, dict[str, Any]] = {
    "phones-conv-teacher": {"preset": "speech-student", "teacher": WHISPER_BASE},
    "esc50-teacher": {"teacher": WHISPER_TINY},
    "cifar10-teacher": {"teacher": DINO, "teacher_image_size": 98},
    "imagenette-teacher": {"teacher": DINO, "teacher_image_size": 126},
    "esc50-init": {"init": WHISPER_TINY},
    "solar-cells-init": {"init": RESNET, "image_size": 160},
}
RECIPES |= {
    name: ((plain := RECIPES[name.rpartition("-")[0]])[0], plain[1] | own) for name, own in TRANSFER.items()
}
PRETRAINED: dict[str, dict[str, Any]] = {
    **{name: {"against": (WHISPER_BASE,)} for name in ("phones-small", "phones-conv", "phones-conv-teacher")},
    **{name: {"against": (DINO,), "image_size": 126} for name in ("imagenette", "imagenette-teacher")},
    **{name: {"against": (WHISPER_TINY,)} for name in ("esc50-small", "esc50", "esc50-teacher")},
    **{name: {"against": (RESNET,), "image_size": 160} for name in ("solar", "solar-cells")},
    "trec": {"against": ("sentence-transformers/all-MiniLM-L6-v2",)},
}


def score(
    name: str, data: Path, run: Path, device: str, pretrained: bool = False, **extra: Any
) -> tuple[float, dict[str, Any]]:
    """The minutes of pretraining, and the probe's result."""
    source, settings = RECIPES[name]
    if "steps" in extra:
        settings = {key: value for key, value in settings.items() if key != "minutes"}
    config = cpc.make_config(
        **{"carve": "evenly"} | settings | extra, data=data / source, out=run, device=device
    )
    if config.transfer.teacher:  # Its pass fills the cache, and is no part of the budget.
        start = time.perf_counter()
        set_up(config)
        print(
            f"{name}: reading the data and the teacher's pass took {time.perf_counter() - start:.0f} s",
            flush=True,
        )
    start = time.perf_counter()
    cpc.train(config)
    minutes = (time.perf_counter() - start) / 60
    source = BY_SPEAKER if source == ALL_SPEECH else source  # Only the smaller set has phone labels.
    tasks: dict[str, dict[str, Any]] = {
        BY_SPEAKER: {"segments": data / PHONES, "layer": "context"},
        BY_UTTERANCE: {"label": "speaker", "pool": "none", "layer": "context"},
        "fsdd/by-speaker.tsv": {"label": "digit"},
        **{
            images: {"layer": "latent", "pool": "2x2"}
            for images in ("cifar10-mini", "imagenet-mini", *WHOLE_IMAGE_SETS)
        },
    }
    listed = DataConfig((data / source,), settings.get("group"))
    asked = {"layer": "context", "pool": "mean-std"} if source == "har" else tasks.get(source, {})
    asked = asked | (PRETRAINED.get(name, {}) if pretrained else {})
    result = run_probe(run, ProbeConfig(listed, device=device, **asked))
    (run / "probe.json").write_text(json.dumps(result, indent=2))
    return minutes, result


WITHOUT_DOWNLOADS = tuple(name for name in RECIPES if name not in TRANSFER)


def main(
    data: Path,
    out: Path = Path("runs/scores"),
    recipes: tuple[str, ...] = WITHOUT_DOWNLOADS,
    seeds: tuple[int, ...] = (0, 1, 2),
    device: str = "auto",
    pretrained: bool = False,
) -> None:
    """Prints one line per run and each recipe's mean, and leaves each run with its probe.json.

    Args:
        data: The folder that holds the data sets.
        out: Where the runs go.
        recipes: The recipes to run. Those that download a teacher or a start run only when named.
        seeds: Each recipe runs with each.
        device: Where to compute.
        pretrained: Also download and score a pretrained model, for the recipes that name one.
    """
    print(f"{'run':22} minutes  accuracy        interval  untrained  input  chance  baselines")
    for name in recipes:
        accuracies = []
        for seed in seeds:
            minutes, result = score(name, data, out / f"{name}-{seed}", device, pretrained, seed=seed)
            (low, high), controls = result["interval"], result["controls"]
            accuracies.append(result["accuracy"])
            print(
                f"{f'{name}-{seed}':22}{minutes:8.1f}{accuracies[-1]:10.1%}{low:9.1%} -{high:5.1%}"
                f"{controls['untrained']:11.1%}{controls['input']:7.1%}{controls['chance']:8.1%}",
                *(f" {row} {each:.1%}" for row, each in result["baselines"].items()),
                " above:",
                *(row for row in ("untrained", *result["baselines"]) if result["rows"][row]["gain"]["above"]),
                flush=True,
            )
        mean = statistics.mean(accuracies)
        print(f"{name}: mean {mean:.1%}, range {min(accuracies):.1%} to {max(accuracies):.1%}", flush=True)


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)

"""Predictors in the field: events, segments, unknown input, and what to label next.

Settings are chosen with --split val, and the docs report --split test.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import benchmarking  # noqa: F401
import numpy as np
import pandas as pd
import soundfile
import soxr
import tyro
from activities import activity_tables, write_tables

import cpc
import encoders
from cpc.adaptation.fitted import Fitted
from cpc.adaptation.predictor_folder import load_parts
from cpc.adaptation.suggesting import most_helpful
from cpc.cli.process import set_up_process
from cpc.cli.scores import describe_events
from cpc.heads import RidgeClassifier
from cpc.heads.normaliser import Normaliser

Split = Literal["val", "test"]
RATE, NOISE = 8000, 1e-3
Takes = Literal["mixed", "later"]
TENTHS = {"train": (0, 2), "val": (3, 4), "test": (5, 9)}


def digit_takes(data: Path, split: str, takes: Takes) -> pd.DataFrame:
    """All six speakers are in each split. Their 50 takes are dealt out in turn, or cut in their order."""
    table = pd.read_table(data / "fsdd" / "by-speaker.tsv").drop(columns="split")
    numbers = table.path.str.extract(r"_(\d+)\.flac")[0].astype(int)
    tenths = numbers % 10 if takes == "mixed" else numbers // 5
    return table.assign(path=[data / "fsdd" / each for each in table.path])[tenths.between(*TENTHS[split])]


def pretrain_on_digits(
    data: Path, run: Path, preset: str | None = None, steps: int = 2500, takes: Takes = "mixed"
) -> None:
    """Pretrain on the takes that are not tested."""
    paths = [*digit_takes(data, "train", takes).path, *digit_takes(data, "val", takes).path]
    cpc.train(cpc.make_config(preset, data=paths, out=run, steps=steps))


def spoken_in_a_row(words: pd.DataFrame, rng: np.random.Generator) -> tuple[np.ndarray, pd.DataFrame]:
    """Join words in random order, with pauses of 0.2 to 1 s and faint noise. Also give their marks."""
    parts, marks = [np.zeros(RATE)], []
    for path, digit in words.sample(frac=1, random_state=rng)[["path", "digit"]].to_numpy():
        start, word = sum(map(len, parts)), soundfile.read(path)[0]
        marks.append((start / RATE, (start + len(word)) / RATE, digit))
        parts += [word, np.zeros(round(RATE * rng.uniform(0.2, 1)))]
    sound = np.concatenate(parts)
    return sound + rng.normal(0, NOISE, len(sound)), pd.DataFrame(marks, columns=["start", "end", "label"])


def digits(
    run: Path, data: Path, split: Split = "test", seeds: int = 5, marks: int = 5, takes: Takes = "mixed"
) -> None:
    """Mark a few of each digit in one recording, and find 200 in another, which is the test split."""
    found = []
    for rng in map(np.random.default_rng, range(seeds)):
        with tempfile.TemporaryDirectory() as place:
            tables = []
            for name, own, count in (("train", "train", marks), ("test", split, 20)):
                words = digit_takes(data, own, takes).groupby("digit").sample(count, random_state=rng)
                sound, table = spoken_in_a_row(words, rng)
                Path(place, "data", name).mkdir(parents=True)
                soundfile.write(path := Path(place, "data", name, f"{name}.wav"), sound, RATE)
                tables.append(table.assign(path=str(path)))
            settings: dict[str, Any] = {"segments": pd.concat(tables), "background": "pause"}
            facts = cpc.adapt(run, data=Path(place, "data"), out=Path(place, "p"), **settings)
        found.append(facts["test"]["events"])
        print(
            describe_events(found[-1])[0],
            f"(expected {facts['expected_events']['f1']:.2f})",
            facts["features"],
        )
    print(pd.DataFrame(found).agg(["mean", "min", "max"]).round(3).to_string())


def unknown(
    run: Path, data: Path, split: Split = "test", seeds: int = 3, labels: int = 20, takes: Takes = "mixed"
) -> None:
    """How many true digits a predictor of clips keeps, and how much else it calls unknown."""
    rng, true = np.random.default_rng(0), digit_takes(data, split, takes).sample(300, random_state=0)
    lengths = [soundfile.info(path).frames for path in true.path[:100]]
    speech = sorted((data / "librispeech-mini" / "test-clean").rglob("*.flac"))[split == "test" :: 2]
    others = {
        "silence": [rng.normal(0, rng.choice([0, 1e-5, 1e-4, 1e-3]), length) for length in lengths],
        "noise": [_coloured_noise(length, rng) for length in lengths],
        "speech": [_stretch_of(speech[rng.integers(len(speech))], length, rng) for length in lengths],
    }
    rows = []
    for seed in range(seeds):
        few = digit_takes(data, "train", takes).groupby("digit").sample(labels, random_state=seed)
        with tempfile.TemporaryDirectory() as folder:
            facts = cpc.adapt(run, data=list(few.path), labels=few.digit, out=folder)
            own = cpc.predict(folder, data=list(true.path))
            rest = {name: cpc.predict(folder, data=each, sample_rate=RATE) for name, each in others.items()}
        rows.append(
            {
                "right": (own.prediction == true.digit.astype(str).to_numpy()).mean(),
                "kept": (own.novelty <= 1).mean(),
            }
            | {name: (each.prediction == "unknown").mean() for name, each in rest.items()}
            | {
                f"{name} at 95%": (each.novelty > own.novelty.quantile(0.95)).mean()
                for name, each in rest.items()
            }
        )
        print(facts["features"])
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).round(3).to_string())


def _coloured_noise(length: int, rng: np.random.Generator) -> np.ndarray:
    spectrum = np.fft.rfft(rng.normal(size=length))
    noise = np.fft.irfft(spectrum / np.arange(1, len(spectrum) + 1) ** rng.uniform(0, 1))
    return noise / noise.std() * 10 ** rng.uniform(-2.5, -1)


def _stretch_of(path: Path, length: int, rng: np.random.Generator) -> np.ndarray:
    sound = soxr.resample(*soundfile.read(path), RATE)
    return sound[(start := rng.integers(max(1, len(sound) - length))) : start + length]


def pretrain_on_activities(data: Path, run: Path, steps: int = 600) -> None:
    """Pretrain the default on the whole recordings of the train split."""
    with tempfile.TemporaryDirectory() as place:
        tables = write_tables(activity_tables(data, "test")[0], Path(place, "tables"))
        cpc.train(cpc.make_config(data=tables, out=run, steps=steps))


def segments(run: Path, data: Path, split: Split = "test") -> None:
    """Learn activities from whole recordings, and cut those of other people into segments."""
    with tempfile.TemporaryDirectory() as place:
        for name, tables in zip(("train", "test"), activity_tables(data, split), strict=True):
            write_tables(tables, Path(place, "data", name))
        facts = cpc.adapt(run, data=Path(place, "data"), out=Path(place, "p"))
    scores = facts["test"]["events"]
    print(facts["features"], facts["rule"], *describe_events(scores), sep="\n")
    print(f"{scores['events'] / scores['marks']:.2f} runs for each true run")


def next_labels(run: Path, data: Path, split: Split = "test", seeds: int = 5, rounds: int = 12) -> None:
    """From one label a class of ESC-50, add 50 in each round: as `cpc suggest` chooses, and at random."""
    table, model = pd.read_table(data / "esc50" / "fold-5.tsv"), encoders.load(run)
    x = cpc.Embedder(model).transform([data / "esc50" / path for path in table.path])
    y, pool, scored = (
        pd.factorize(table.label)[0],
        np.flatnonzero(table.split == "train"),
        table.split == split,
    )
    normaliser, rows = Normaliser.of(x[pool]), []
    with (
        tempfile.TemporaryDirectory() as folder
    ):  # Any predictor of classes serves as the frame of the others.
        cpc.adapt(model, data=[data / "esc50" / p for p in table.path[:4]], labels="abab", out=folder)
        frame = load_parts(Path(folder))
    for seed, way in ((seed, way) for seed in range(seeds) for way in ("suggested", "random")):
        known = table.iloc[pool].groupby("label").sample(1, random_state=seed).index.to_numpy()
        for _ in range(rounds + 1):
            fitted = Fitted(normaliser, RidgeClassifier().fit(normaliser(x[known], True), y[known]))
            rows.append(
                (way, len(known), (fitted.log_probabilities(x[scored]).argmax(1) == y[scored]).mean())
            )
            rest = np.random.default_rng(seed).permutation(np.setdiff1d(pool, known))
            parts = replace(frame, fitted=fitted, examples=x[known])
            known = np.append(
                known, rest[most_helpful(parts, x[rest], 50) if way == "suggested" else slice(50)]
            )
    curves = pd.DataFrame(rows, columns=["way", "labels", "score"]).pivot_table("score", "labels", "way")
    needed = np.interp(curves.random, curves.suggested.cummax(), curves.index, right=np.nan)
    print(curves.assign(labels_for_the_same=needed, share=needed / curves.index).round(3))


if __name__ == "__main__":
    set_up_process()
    commands = (pretrain_on_digits, digits, unknown, pretrain_on_activities, segments, next_labels)
    tyro.extras.subcommand_cli_from_dict({each.__name__.replace("_", "-"): each for each in commands})

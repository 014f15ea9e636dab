"""Arrange public data as a user's own files would be, for the walk-throughs in the docs."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr
import tyro

from cpc.datasets.imagenette import CLASSES

RATE, SLOT_SECONDS, CALLS_PER_RECORDING = 16_000, 15, 8
# ESC-50's numbers of classes. The weather and the insects are rain, sea, crickets and wind.
ANIMALS, BACKGROUNDS = {0: "dog", 1: "rooster", 4: "frog", 9: "crow"}, (10, 11, 13, 16)


def sounds(esc50: Path, /, out: Path = Path()) -> None:
    """Mix calls of four animals into weather and insects, and write their marks as Audacity would.

    Args:
        esc50: The folder of ESC-50, which holds `audio`. Its fifth fold makes the new recordings.
        out: Where the folders field, marks, new and true-marks go.
    """
    rng = np.random.default_rng(0)
    for recordings, marks, folds, marked_every in (
        ("field", "marks", "1-4", 2),
        ("new", "true-marks", "5", 1),
    ):
        clips = {
            kind: sorted(esc50.glob(f"audio/[{folds}]-*-{kind}.wav")) for kind in (*ANIMALS, *BACKGROUNDS)
        }
        calls = [(name, path) for kind, name in ANIMALS.items() for path in clips[kind]]
        if not calls:
            raise SystemExit(f"{esc50 / 'audio'} holds none of ESC-50's clips.")
        for folder in (recordings, marks):
            (out / folder).mkdir(parents=True)
        order = rng.permutation(len(calls))
        for number, chosen in enumerate(np.array_split(order, -(-len(calls) // CALLS_PER_RECORDING))):
            background = clips[BACKGROUNDS[number // marked_every % len(BACKGROUNDS)]]
            sound, lines = _soundscape([calls[each] for each in chosen], background, rng)
            soundfile.write(out / recordings / f"{recordings}{number:02}.flac", sound, RATE)
            if number % marked_every == 0:
                (out / marks / f"{recordings}{number:02}.txt").write_text("".join(lines))


def _soundscape(
    calls: list[tuple[str, Path]], background: list[Path], rng: np.random.Generator
) -> tuple[np.ndarray, list[str]]:
    """The loudest second of each call goes into a slot of its own, 6 to 18 dB above the background."""
    sound, lines = np.zeros(0), []
    while len(sound) < len(calls) * SLOT_SECONDS * RATE:
        sound = np.append(sound, _at_level(_read(background[rng.integers(len(background))]), 0.005))
    for slot, (name, path) in enumerate(calls):
        clip, start = _read(path), round(RATE * (slot * SLOT_SECONDS + rng.uniform(1, SLOT_SECONDS - 2)))
        energy = np.cumsum(np.append(0, clip**2))
        loudest = int(np.argmax(energy[RATE:] - energy[:-RATE]))
        sound[start : start + RATE] += _at_level(
            clip[loudest : loudest + RATE], 0.005 * 2 ** rng.uniform(1, 3)
        )
        lines.append(f"{start / RATE:.3f}\t{start / RATE + 1:.3f}\t{name}\n")
    return sound, lines


def _read(path: Path) -> np.ndarray:
    return soxr.resample(*soundfile.read(path), RATE)


def _at_level(sound: np.ndarray, level: float) -> np.ndarray:
    return sound * level / sound.std()


def images(imagenette: Path, /, out: Path = Path(), labels: int = 20) -> None:
    """Take the labels off most of Imagenette's training images.

    Args:
        imagenette: The folder of Imagenette, which holds `train` and `val`. The latter are the new images.
        out: Where the folders photos, labelled and new go.
        labels: How many images of each class keep their label.
    """
    for folder in sorted((imagenette / "train").iterdir()):
        name = CLASSES[folder.name]
        shutil.copytree(folder, out / "photos", dirs_exist_ok=True)
        shutil.copytree(imagenette / "val" / folder.name, out / "new" / name)
        (out / "labelled" / name).mkdir(parents=True)
        for path in sorted(folder.iterdir())[:labels]:
            shutil.copy(path, out / "labelled" / name)


def sensors(table: Path, /, out: Path = Path()) -> None:
    """Cut an office's temperatures in two, at the start of December 2013.

    Args:
        table: ambient_temperature_system_failure.csv of the Numenta Anomaly Benchmark.
        out: Where history.csv and recent.csv go.
    """
    rows = pd.read_csv(table).rename(columns={"value": "temperature"})
    is_earlier = rows.timestamp < "2013-12"
    out.mkdir(parents=True, exist_ok=True)
    rows[is_earlier].to_csv(out / "history.csv", index=False, mode="x")
    rows[~is_earlier].to_csv(out / "recent.csv", index=False, mode="x")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in (sounds, images, sensors)})

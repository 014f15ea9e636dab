"""Training from shards beside training from a folder: the time of a batch, and memory. Linux only."""

import io
import multiprocessing
import statistics
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet
import tyro
from benchmarking import process_bytes
from PIL import Image

import cpc

FORMS, IMAGES_A_SHARD, ROWS_A_GROUP, LOG_EVERY = ("folder", "tar", "parquet", "tar.gz"), 500, 100, 20


def write(folder: Path, form: str, shards: int) -> Path:
    """JPEGs of 256 pixels and about 50 kB."""
    (data := folder / f"{form}-{shards}").mkdir()
    rng, contents = np.random.default_rng(0), []
    for _ in range(IMAGES_A_SHARD):
        noise = Image.fromarray(rng.integers(256, size=(256, 256, 3), dtype=np.uint8))
        noise.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        contents.append(jpeg.getvalue())
    for shard in range(shards):
        files = {f"{shard:04}{number:04}.jpg": content for number, content in enumerate(contents)}
        path = data / f"part-{shard:04}.{form}"
        if form == "folder":
            for name, content in files.items():
                (data / name).write_bytes(content)
        elif form == "parquet":
            table = pyarrow.table({"image": [{"bytes": each, "path": name} for name, each in files.items()]})
            pyarrow.parquet.write_table(table, path, row_group_size=ROWS_A_GROUP)
        else:
            with (
                tarfile.open(path, "w:gz", compresslevel=1)
                if form == "tar.gz"
                else tarfile.open(path, "w") as archive
            ):
                for name, content in files.items():
                    (info := tarfile.TarInfo(name)).size = len(content)
                    archive.addfile(info, io.BytesIO(content))
    return data


def train(data: Path, steps: int) -> tuple[float, float]:
    """The seconds of an update, and the peak memory in GB."""
    times = list[float]()
    settings = {"data": data, "out": data.parent / "run", "cache_dir": data.parent / "cache", "cache": "off"}
    config = cpc.make_config("image-small", **settings, steps=steps, log_every=LOG_EVERY, overwrite=True)
    cpc.train(config, callbacks=[lambda *_: times.append(time.perf_counter())])
    # The first rows hold the start, and the last one a validation.
    return (times[-2] - times[1]) / (LOG_EVERY * (len(times) - 3)), process_bytes("VmHWM") / 1e9


def main(shards: tuple[int, ...] = (20, 200), steps: int = 120, rounds: int = 2) -> None:
    """Trains without a cache, where the source matters most. Each run has a process of its own.

    Args:
        shards: Numbers of shards, each of 500 images and 25 MB.
        steps: Updates of each run.
        rounds: The forms take turns so many times, and the medians are given.
    """
    print(f"{'form':8}{'shards':>7}{'ms an update':>14}{'of the folder':>15}{'peak GB':>9}")
    for count in shards:
        with tempfile.TemporaryDirectory() as name:
            sets = {form: write(Path(name), form, count) for form in FORMS}
            found = {form: list[tuple[float, float]]() for form in FORMS}
            for form in FORMS * rounds:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    found[form].append(pool.submit(train, sets[form], steps).result())
        medians = {form: list(map(statistics.median, zip(*own, strict=True))) for form, own in found.items()}
        for form, (seconds, peak) in medians.items():
            share = seconds / medians["folder"][0]
            print(f"{form:8}{count:7}{1000 * seconds:14.1f}{share:15.2f}{peak:9.2f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)

"""The picture of `cpc anomalies`, which the report also shows."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure
from PIL import Image

from cpc.adaptation.anomalies.findings import Findings
from cpc.report.charts import COLOURS, DASHED, Chart
from cpc.report.media import data_url

PICTURE_FILE = "anomalies.png"
MOST_RECORDINGS, MOST_POINTS, IMAGES_ACROSS = 4, 2000, 4
CAPTIONS = {
    "time": "These recordings have the oddest stretches. Scores above the dashes are alarms, and are shaded.",
    "images": "These are the oddest images, with their scores. Red marks the parts that look least normal.",
}


def draw_anomalies(found: Findings, model: str) -> bytes:
    """Draw the worst recordings or images as a PNG file, which names the model's fingerprint."""
    figure = _over_images(found) if found.windows is None else _over_time(found, found.windows)
    facts = {"model": model, "caption": CAPTIONS["images" if found.windows is None else "time"]}
    figure.savefig(content := io.BytesIO(), format="png", dpi=130, metadata=facts)
    return content.getvalue()


def saved_anomalies(run: Path, model: str) -> Chart | None:
    """Give a run's saved picture, if it is of the weights with that fingerprint."""
    with suppress(OSError, KeyError), Image.open(run / PICTURE_FILE) as picture:
        if picture.info["model"] == model:
            return Chart(
                "Anomalies", picture.info["caption"], data_url("image/png", (run / PICTURE_FILE).read_bytes())
            )
    return None


def _over_time(found: Findings, windows: pd.DataFrame) -> Figure:
    names = list(dict.fromkeys(found.ranked.path))[:MOST_RECORDINGS]
    figure = Figure((8, 0.4 + 1.7 * len(names)), layout="constrained")
    for axes, name in zip(figure.subplots(len(names), squeeze=False, sharey=True)[:, 0], names, strict=True):
        own = windows[windows.path == name]
        times, scores = (own.start + (own.end - own.start) / 2).tolist(), own.score.to_numpy()
        # Each point is the highest of its neighbours, so that no peak is lost.
        peaks = [
            rows[scores[rows].argmax()]
            for rows in np.array_split(np.arange(len(own)), min(len(own), MOST_POINTS))
        ]
        axes.plot(
            [times[row] for row in peaks],
            scores[peaks],
            ".-",
            color=COLOURS[0],
            linewidth=0.8,
            markersize=1.5,
        )
        axes.axhline(found.threshold, color="grey", **DASHED)
        alarms = found.ranked[(found.ranked.path == name) & found.ranked.alarm]
        for start, end in zip(alarms.start[:MOST_POINTS], alarms.end, strict=False):
            axes.axvspan(start, end, color=COLOURS[1], alpha=0.25, linewidth=0)
        if has_dates := isinstance(times[0], pd.Timestamp):
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.set(ylabel="score", xlabel="" if has_dates else "seconds")
        axes.set_title(_short(name, 70), loc="left", fontsize="medium", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _over_images(found: Findings) -> Figure:
    assert found.maps is not None
    rows = -(-len(found.pictures) // IMAGES_ACROSS)
    figure = Figure((8, 2.2 * rows), layout="constrained")
    for number, picture in enumerate(found.pictures):
        axes, own = figure.add_subplot(rows, IMAGES_ACROSS, number + 1), found.maps[number]
        axes.imshow(picture, extent=(0, 1, 0, 1))
        low, red = np.median(own), np.zeros((*own.shape, 4))
        red[..., 0], red[..., 3] = (
            1,
            0.6 * ((own - low) / (max(own.max(), found.threshold) - low + 1e-9)).clip(0) ** 2,
        )
        axes.imshow(red, extent=(0, 1, 0, 1), interpolation="bilinear")
        title = f"{_short(found.ranked.path[number], 20)}: {found.ranked.score[number]:.1f}"
        axes.set_title(title, fontsize="small", parse_math=False)
        axes.set_axis_off()
    return figure


def _short(name: str, most: int) -> str:
    name = Path(name).name.encode(errors="replace").decode()
    return name if len(name) <= most else f"...{name[3 - most :]}"

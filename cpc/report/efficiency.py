"""The label-efficiency curve of `cpc fewshot`."""

import itertools
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from cpc.evaluation.wording import metric_of, short_title
from cpc.report.charts import COLOURS, JOINED, Chart, new_axes, render

FEWSHOT_FILE = "fewshot.json"


def draw_curve(result: dict[str, Any]) -> Figure:
    """Draw each method's score against the labels a class."""
    key, metric = metric_of(result["protocol"])
    axes, points, ways = new_axes("labels a class", metric), result["curve"], result["protocol"]["ways"]
    places = [point["labels"] / ways for point in points]
    for colour, name in zip(itertools.cycle(COLOURS), points[0]["scores"]):
        # A dollar sign in a model's name would start a formula.
        title = short_title(name, result["protocol"]).replace("$", r"\$")[-40:]
        own = [point["scores"][name][key] for point in points]
        axes.plot(places, [each["value"] for each in own], color=colour, label=title, **JOINED)
        edges = np.clip([each["interval"] or [each["value"]] * 2 for each in own], 0, 1)
        axes.fill_between(places, edges[:, 0], edges[:, 1], color=colour, alpha=0.1, linewidth=0)
    axes.axhline(points[0].get("chance", 1 / ways), color="grey", linestyle="--", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(
        places, ["all" if point["shots"] == "all" else str(int(point["shots"])) for point in points]
    )
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    assert isinstance(axes.figure, Figure)
    axes.figure.set_figheight(axes.figure.get_figheight() + 0.1 * len(points[0]["scores"]))
    axes.figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize="x-small")
    return axes.figure


def saved_curve(run: Path, model: str) -> Chart | None:
    """Draw a run's saved curve, if it is of the weights with that fingerprint."""
    with suppress(OSError, ValueError, KeyError, TypeError, IndexError):
        result = json.loads((run / FEWSHOT_FILE).read_bytes())
        if result["protocol"]["model"] == model:
            ways, label = result["protocol"]["ways"], result["protocol"]["label"]
            caption = (
                f'Each point is a mean over many draws of labels from "{label}", with {ways} classes in '
                "each. The bands are 95% intervals, and the dashes mark guessing."
            )
            return Chart("Label efficiency", caption, render(draw_curve(result).axes[0]))
    return None

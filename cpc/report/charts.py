"""The curves of training, with all runs on the same axes. They hold none of the user's text."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from cpc.report.media import data_url
from cpc.report.runs import Run, is_number

# Okabe and Ito's colours, which the colour-blind can tell apart, and then some of Paul Tol's.
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#332288",
    "#999933",
    "#882255",
    "#44aa99",
    "#222222",
    "#aa4499",
)
MOST_POINTS = 300
SOLID: dict[str, Any] = {"linewidth": 1.6}
DOTS: dict[str, Any] = {"marker": "o", "markersize": 4, "linestyle": ""}
DASHED: dict[str, Any] = {"linestyle": "--", "linewidth": 1}
JOINED: dict[str, Any] = SOLID | {"marker": "o", "markersize": 4}


class Chart(NamedTuple):
    """Holds a picture as a data URL, with its title and caption."""

    title: str
    caption: str
    url: str


class Curves(NamedTuple):
    """Says which metrics one chart draws."""

    title: str
    caption: str
    unit: str
    styles: dict[str, dict[str, Any]]
    """The first metric decides whether there is anything to draw."""


LOSSES = (
    Curves(
        "Loss",
        "Lower is better. The line is on training data, and the dots are on held-out data. A model that "
        "only guesses stays at the dashes.",
        "loss",
        {"loss": SOLID, "val_loss": DOTS, "chance_loss": DASHED},
    ),
    Curves(
        "Loss at the slow time scale",
        "Here the model must recognise another stretch of the same recording. Lower is better, and the "
        "dashes mark guessing.",
        "loss",
        {"slow_loss": SOLID, "slow_chance_loss": DASHED},
    ),
    Curves(
        "Loss against the teacher",
        "Here the model must recognise the teacher's features of the same input. Lower is better, and the "
        "dashes mark guessing.",
        "loss",
        {"teacher_loss": SOLID, "teacher_chance_loss": DASHED},
    ),
)
PROGRESS = (
    Curves(
        "Information bound",
        "This measures how much the model knows about the part that it predicts, on held-out data. Higher "
        "is better, up to the dashes. A low value alone does not mean that the features are poor.",
        "nats",
        {"bound": JOINED, "bound_ceiling": DASHED},
    ),
    Curves(
        "Probe during training",
        "This is the accuracy of a quick classifier on the validation split. If it still rises at the end, "
        "train for longer.",
        "accuracy",
        {"probe_accuracy": JOINED},
    ),
)
HEALTH = (
    Curves(
        "Effective rank",
        "This counts the independent directions that the features use. A value near 1 means that they have "
        "collapsed.",
        "directions",
        {"effective_rank": JOINED},
    ),
    Curves(
        "Alignment",
        "This is how far predictions lie from their targets. It is 0 if they match, and 2 if they are "
        "unrelated.",
        "squared distance",
        {"alignment": JOINED},
    ),
    Curves(
        "Uniformity",
        "This is how evenly the features spread out. It is 0 if they have collapsed, and about -4 at best.",
        "uniformity",
        {"uniformity": JOINED},
    ),
)

Coloured = Sequence[tuple[Run, str]]
"""Runs, each with the colour in which it is drawn."""


def curve_charts(runs: Coloured, wanted: Sequence[Curves]) -> Iterator[Chart]:
    """Draw each wanted chart for which any run has values."""
    for curves in wanted:
        if not any(run.series(next(iter(curves.styles))) for run, _ in runs):
            continue
        axes = new_axes("update", curves.unit)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        for run, colour in runs:
            for name, style in curves.styles.items():
                if points := run.series(name):
                    stride = -(-len(points) // MOST_POINTS)
                    axes.plot(*zip(*points[::-stride], strict=True), color=colour, **style)
        axes.set_xlim(left=0)
        yield Chart(curves.title, curves.caption, render(axes))


def horizon_chart(runs: Coloured) -> Iterator[Chart]:
    """Draw the accuracy at each predicted step, if any run has one."""
    axes = new_axes("steps ahead", "accuracy")
    for run, colour in runs:
        prefix = "val_" if run.latest("val_accuracy", "val_chance") else ""
        row = run.latest(f"{prefix}accuracy", f"{prefix}chance")
        if row is None or row.get("predicted_steps") == [0]:  # Cells lie no steps ahead.
            continue
        columns = (
            row.get(name, [])
            for name in ("predicted_steps", f"{prefix}accuracy_per_step", "overlaps_context")
        )
        points = [point for point in zip(*columns, strict=False) if is_number(point[1])]
        axes.plot([p[0] for p in points], [p[1] for p in points], color=colour, **JOINED)
        for step, accuracy, _ in (point for point in points if point[2]):
            axes.plot(step, accuracy, "o", color=colour, markerfacecolor="white")
        axes.axhline(row[f"{prefix}chance"], color=colour, **DASHED)
    if axes.lines:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        caption = (
            "This is how often the model picked the true target among the candidates, at the end of "
            "training. The dashes mark guessing. A hollow dot is an easy step, whose target overlaps what "
            "the model had seen."
        )
        yield Chart("Accuracy of its predictions", caption, render(axes))


def new_axes(across: str, up: str) -> Axes:
    """Make an empty chart with these names for its axes."""
    axes = Figure((3.8, 2.5), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    return axes


def render(axes: Axes) -> str:
    """Turn a chart into the data URL of an SVG picture."""
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_url("image/svg+xml", content.getvalue())

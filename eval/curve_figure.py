"""The figure of score against compute, from the points that curves.py measures."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

Points = list[dict[str, Any]]

TITLES = {
    "esc50": "ESC-50 sounds: accuracy",
    "phones-conv": "Phones: accuracy",
    "abx": "ABX across speakers: error",
    "ecg": "Heart rhythms: accuracy",
    "cifar10": "CIFAR-10: accuracy",
    "imagenette": "Imagenette: accuracy",
    "solar-cells": "Solar cells: accuracy",
}
PANELS_IN_A_ROW = 4
# The axis of minutes reaches this factor beyond the outer budgets, which leaves room for their labels.
MARGIN = 2
OURS, PRETRAINED = "#0b62a4", "#8a4fa8"
LABEL: dict[str, Any] = {"size": 9, "color": OURS, "bbox": {"color": "white", "pad": 0, "alpha": 0.8}}
FROZEN = "a frozen pretrained model"
VARIANTS = {
    "simclr": ("SimCLR", "s:", "#2e8540"),
    "teacher": ("CPC with a teacher", "D-", "#b3261e"),
    "init": ("CPC from a pretrained start", "^-", "#00838f"),
}
COLOURS = {"untrained": "#767676", "classic": "#c25e00"}


def draw(curves: dict[str, Points], path: Path) -> None:
    """Draw a panel for each task that has points."""
    tasks = [task for task in TITLES if task in curves]
    rows, columns = -(-len(tasks) // PANELS_IN_A_ROW), min(len(tasks), PANELS_IN_A_ROW)
    figure = Figure((3.1 * columns, 3 * rows + 0.3), layout="constrained")
    for number, task in enumerate(tasks, 1):
        variants = {ending: curves[name] for ending in VARIANTS if (name := f"{task}-{ending}") in curves}
        _panel(figure.add_subplot(rows, columns, number, title=TITLES[task]), curves[task], variants)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(
        handles=list(lines.values()), loc="outside lower center", ncols=min(len(lines), 5), frameon=False
    )
    # With a fixed salt and no date, the same points give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "curves", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def _panel(axes: Axes, points: Points, variants: dict[str, Points]) -> None:
    budgets = sorted({point["budget"] for curve in (points, *variants.values()) for point in curve})
    left, right = budgets[0] / MARGIN, budgets[-1] * MARGIN
    minutes, ours = _places(points)
    axes.plot(minutes, ours, "o-", color=OURS, label="CPC")
    axes.vlines(minutes, *zip(*(point["interval"] for point in points), strict=True), color=OURS, alpha=0.4)
    for place in zip(minutes, ours, strict=True):
        axes.annotate(f"{100 * place[1]:.1f}", place, (5, -11), textcoords="offset points", **LABEL)
    # A pretrained model may have been scored only beside its student, or only at some budgets.
    scored_in = {
        name: [point for point in curve if name in point["others"]]
        for curve in (variants.get("teacher", points), points)
        for name in curve[-1]["others"]
    }
    for name, curve in scored_in.items():
        theirs = [point["others"][name]["score"] for point in curve]
        line = [left, *_places(curve)[0], right], [theirs[0], *theirs, theirs[-1]]
        axes.plot(*line, "--", color=COLOURS.get(name, PRETRAINED), label=name if name in COLOURS else FROZEN)
    for ending, curve in variants.items():
        label, style, colour = VARIANTS[ending]
        axes.plot(*_places(curve), style, color=colour, label=label, markersize=5)
    axes.set(xscale="log", xlabel="Minutes of pretraining", xlim=(left, right))
    axes.set_xticks(budgets, [f"{budget:g}" for budget in budgets])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)


def _places(points: Points) -> tuple[list[float], list[float]]:
    return [point["minutes"] for point in points], [point["score"] for point in points]

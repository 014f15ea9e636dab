"""The figure of score against compute, from the points that curves.py measures."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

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
OURS, PRETRAINED = "#0b62a4", "#8a4fa8"
FROZEN = "a frozen pretrained model"
VARIANTS = {
    "simclr": ("SimCLR", "s:", "#2e8540"),
    "teacher": ("CPC with a teacher", "D-", "#b3261e"),
    "init": ("CPC from a pretrained start", "^-", "#00838f"),
}
COLOURS = {"untrained": "#767676", "classic": "#c25e00"}


def draw(curves: dict[str, list[dict[str, Any]]], path: Path) -> None:
    """Draw a panel for each task that has points."""
    tasks = [task for task in TITLES if task in curves]
    rows, columns = -(-len(tasks) // PANELS_IN_A_ROW), min(len(tasks), PANELS_IN_A_ROW)
    figure = Figure((3.1 * columns, 3 * rows + 0.3), layout="constrained")
    for number, task in enumerate(tasks, 1):
        _panel(axes := figure.add_subplot(rows, columns, number), curves[task])
        for ending, (label, style, colour) in VARIANTS.items():
            if points := curves.get(f"{task}-{ending}"):
                places = ([point[key] for point in points] for key in ("minutes", "score"))
                axes.plot(*places, style, color=colour, label=label, markersize=5)
        if taught := curves.get(f"{task}-teacher"):
            _teacher(axes, taught[-1]["others"], curves[task])
        axes.set_title(TITLES[task], fontsize=11)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(
        handles=list(lines.values()), loc="outside lower center", ncols=min(len(lines), 5), frameon=False
    )
    # With a fixed salt and no date, the same points give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "curves", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def _teacher(axes: Axes, others: dict[str, Any], plain: list[dict[str, Any]]) -> None:
    """A teacher may have been scored only beside its student."""
    for name in others.keys() - plain[-1]["others"].keys():
        ends = [plain[0]["minutes"], plain[-1]["minutes"]]
        axes.plot(ends, [others[name]["score"]] * 2, "--", color=PRETRAINED, label=FROZEN)


def _panel(axes: Axes, points: list[dict[str, Any]]) -> None:
    minutes, ours = ([point[key] for point in points] for key in ("minutes", "score"))
    low, high = zip(*(point["interval"] for point in points), strict=True)
    axes.fill_between(minutes, low, high, color=OURS, alpha=0.12, linewidth=0)
    axes.plot(minutes, ours, "o-", color=OURS, label="CPC")
    for place in zip(minutes, ours, strict=True):
        text = f"{100 * place[1]:.1f}"
        axes.annotate(text, place, (0, -14), textcoords="offset points", ha="center", size=9)
    for name in points[-1]["others"]:
        theirs = [point["others"][name]["score"] for point in points]
        label = name if name in COLOURS else FROZEN
        axes.plot(minutes, theirs, "--", color=COLOURS.get(name, PRETRAINED), label=label)
    axes.set(xscale="log", xlabel="Minutes of pretraining")
    axes.set_xticks([point["budget"] for point in points], [f"{point['budget']:g}" for point in points])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.margins(0.1)
    axes.spines[["top", "right"]].set_visible(False)

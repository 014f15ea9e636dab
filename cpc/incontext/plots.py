"""The figure of `cpc head explain`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator


def draw_explanation(result: dict[str, Any]) -> Figure:
    """Draw the distances to the estimators, the implied weights, and the layers' probes."""
    figure = Figure((12, 6.5), layout="constrained")
    (spd, ilwd, weights), (moments, solved, key) = figure.subplots(2, 3)
    # Medians, because near as many rows as inputs the mean distance to least squares diverges.
    for axes, name in ((spd, "spd"), (ilwd, "ilwd")):
        for reference, own in result["distances"].items():
            axes.plot(
                result["context_sizes"], own[f"median_{name}"], marker="o", markersize=3, label=reference
            )
        axes.set(title=f"Median {name.upper()} from the head", xlabel="labelled rows", yscale="log")
    weights.plot(*(np.ravel(result["weights"][name]) for name in ("bayes", "implied")), ".", markersize=3)
    weights.axline((0, 0), slope=1, color="grey", linewidth=1)
    weights.set(
        title=f"Implied weights, from {result['context_sizes'][-1]} rows", xlabel="Bayes ridge", ylabel="head"
    )
    for axes, target, title in (
        (moments, "moments", "X'y"),
        (solved, "weights", "the least-squares weights"),
    ):
        for colour, (name, probes) in zip(("black", "darkgrey"), result["probes"].items(), strict=True):
            for style, (kind, scores) in zip(("-", "--"), probes[target].items(), strict=True):
                axes.plot(
                    1 + np.arange(len(scores)),
                    scores,
                    style,
                    color=colour,
                    marker="o",
                    label=f"{name}, {kind} probe",
                )
        axes.set(title=f"Decoding {title}", xlabel="layer", ylabel="held-out R\u00b2", ylim=(-0.1, 1.02))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    key.legend(handles=[*spd.lines, *moments.lines], loc="center", frameon=False)
    key.set_axis_off()
    return figure

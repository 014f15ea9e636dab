"""`cpc fewshot`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpc.adaptation.config import FewShotConfig
from cpc.cli.flags import RunOrBackbone, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import require_file_name, require_picture_name, write_picture, write_result
from encoders.messages import counted


@dataclass(frozen=True)
class Flags:
    """Score N-way K-shot episodes, the same ones for the model and its controls, and draw the curve."""

    run: RunOrBackbone
    own: OwnModules
    curve: FewShotConfig
    json: Path | None = None
    """The results. None is fewshot.json in the run's folder, where the report finds them."""
    plot: Path | None = None
    """The curve, as .png, .svg or .pdf. None is a .png file beside the results."""


def run(flags: list[str]) -> None:
    """Run `cpc fewshot` with these flags."""
    chosen = parse_flags(Flags, flags, "fewshot")
    require_file_name(chosen.json, "--json")
    require_picture_name(chosen.plot)
    from cpc.adaptation.curve import label_efficiency  # After --help, because it imports torch.
    from cpc.report.efficiency import FEWSHOT_FILE, draw_curve

    result, folder = (
        label_efficiency(chosen.own.open(chosen.run), chosen.curve),
        Path(chosen.run).expanduser(),
    )
    json = chosen.json or (folder / FEWSHOT_FILE if os.access(folder, os.W_OK) else None)
    write_result(describe(result), result, json)
    if plot := chosen.plot or (json and json.with_suffix(".png")):
        write_picture(draw_curve(result), plot)


def describe(result: dict[str, Any]) -> str:
    """Put the curve into words."""
    protocol = result["protocol"]
    where = "the test split" if protocol["test_split"] else "groups that each episode holds out"
    where = (
        "other stretches of the same recordings"
        if protocol["groups_are_stretches"] and not protocol["test_split"]
        else where
    )
    lines = [f"{protocol['ways']}-way episodes with the {protocol['head']} head, scored on {where}."]
    for point in result["curve"]:
        lines.append(
            f"Labels a class: {point['shots']}. {counted(point['episodes'], 'episode')}, "
            f"{counted(point['query_groups'], 'query group')}."
        )
        for name, scores in point["scores"].items():
            own = point["gains"].get(name, scores)["accuracy"]
            interval = (
                "unknown"
                if own["interval"] is None
                else " to ".join(
                    f"{100 * min(max(edge, -1), 1):+.1f}"
                    if name in point["gains"]
                    else f"{min(max(edge, 0), 1):.1%}"
                    for edge in own["interval"]
                )
            )
            note = (
                f"gain over it {100 * own['value']:+.1f} points ({interval})"
                if name in point["gains"]
                else f"95% interval {interval}"
            )
            lines.append(
                f"  {'pretrained' if name == 'model' else name:10} {scores['accuracy']['value']:6.1%}   NLL "
                f"{scores['nll']['value']:.2f}   calibration error "
                f"{scores['calibration_error']['value']:.3f}   {note}"
            )
    return "\n".join(lines)

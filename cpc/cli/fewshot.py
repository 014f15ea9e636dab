"""`cpc fewshot`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpc.adaptation.config import FewShotConfig
from cpc.cli.flags import AnyModel, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import as_table, beside_run, require_picture_name, write_picture, write_result
from cpc.evaluation.wording import costs, data_names, gain_in_points, metric_of, short_title
from encoders.messages import counted


@dataclass(frozen=True)
class Flags:
    """Score the same N-way K-shot episodes for the model, its controls and baselines, and draw the curve."""

    run: AnyModel
    own: OwnModules
    curve: FewShotConfig
    json: Path | None = None
    """The results. None is fewshot.json in the run's folder, where the report finds them."""
    plot: Path | None = None
    """The curve, as .png, .svg or .pdf. None is a .png file beside the results."""


def run(flags: list[str]) -> None:
    """Run `cpc fewshot` with these flags."""
    chosen = parse_flags(Flags, flags, "fewshot")
    require_picture_name(chosen.plot)
    from cpc.adaptation.curve import label_efficiency  # After --help, because it imports torch.
    from cpc.report.efficiency import FEWSHOT_FILE, draw_curve

    result = label_efficiency(chosen.own.open(chosen.run), chosen.curve)
    json = chosen.json or beside_run(chosen.run, FEWSHOT_FILE)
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
    lines = [
        f"{protocol['ways']}-way episodes of {protocol['label']} in {data_names(protocol['data'])}, with the "
        f"{protocol['head']} head, scored on {where}.",
        *as_table(
            [
                {"features": short_title(name, protocol), **costs(row, protocol)}
                for name, row in result["rows"].items()
            ]
        ),
    ]
    for point in result["curve"]:
        lines += [
            f"Labels a class: {point['shots']}. {counted(point['episodes'], 'episode')}, "
            f"{counted(point['query_groups'], 'query group')}.",
            *as_table([_row(name, point, protocol) for name in point["scores"]]),
            f"  {point['verdict']['text']}",
        ]
    return "\n".join(lines)


def _row(name: str, point: dict[str, Any], protocol: dict[str, Any]) -> dict[str, str]:
    key, metric = metric_of(protocol)
    scores, gain = point["scores"][name], point["gains"].get(name, {}).get(key)
    ends = (f"{min(max(end, 0), 1):.1%}" for end in scores[key]["interval"] or ())
    return {
        "features": short_title(name, protocol),
        metric: f"{scores[key]['value']:.1%}",
        "95% interval": " to ".join(ends) or "unknown",
        "gain over it (95%)": gain_in_points(gain | {"difference": gain["value"]}) if gain else "",
        "NLL": f"{scores['nll']['value']:.2f}" if "nll" in scores else "",
        "calibration error": f"{scores['calibration_error']['value']:.3f}" if "nll" in scores else "",
    }

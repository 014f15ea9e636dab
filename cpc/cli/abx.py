"""`cpc abx`."""

from dataclasses import dataclass
from typing import Any

from cpc.cli.flags import AnyModel, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import JsonFile, write_result
from cpc.evaluation.config import AbxConfig
from encoders.messages import counted


@dataclass(frozen=True)
class Flags:
    """Measure the ABX error within and across speakers, beside the controls."""

    run: AnyModel
    own: OwnModules
    abx: AbxConfig
    json: JsonFile = None


def run(flags: list[str]) -> None:
    """Run `cpc abx` with these flags."""
    chosen = parse_flags(Flags, flags, "abx")
    from cpc.evaluation.abx.task import abx  # After --help, because it imports torch.

    result = abx(chosen.own.open(chosen.run), chosen.abx)
    write_result(describe(result), result, chosen.json)


def describe(result: dict[str, Any]) -> str:
    """Put the result into words."""
    protocol = result["protocol"]
    lines = [
        f"ABX error on the {protocol['layer']}, from {counted(protocol['tokens'], 'item')} of "
        f"{counted(protocol['speakers'], 'speaker')}. Lower is better."
    ]
    for mode in ("within", "across"):
        if (scores := result[mode]) is None:
            lines.append(f"{mode.title()} speakers: no triples.")
            continue
        interval = (
            "   95% interval {:.1%} to {:.1%}".format(*scores["interval"]) if scores["interval"] else ""
        )
        lines += [
            f"{mode.title()} speakers, {counted(scores['triples'], 'triple')}:",
            f"  pretrained {scores['error']:6.1%}{interval}",
        ]
        for name in ("untrained", "classic", "input", "chance"):
            gain = scores["gains"][name]
            interval = (
                " ({:+.1f} to {:+.1f})".format(*(100 * edge for edge in gain["interval"]))
                if gain["interval"]
                else ""
            )
            lines.append(
                f"  {name:10} {scores['controls'][name]:6.1%}   "
                f"gain over it {100 * gain['difference']:+.1f} points{interval}"
            )
    return "\n".join(lines)

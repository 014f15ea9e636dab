"""`cpc probe`."""

from dataclasses import dataclass
from typing import Any

from cpc.cli.flags import RunFolder, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import JsonFile, require_file_name, write_result
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.outcome import outcome_of
from cpc.modalities.table import KINDS
from encoders.messages import counted


@dataclass(frozen=True)
class Flags:
    """Score a run's features with a linear probe, beside chance, the raw input and the untrained network."""

    run: RunFolder
    own: OwnModules
    probe: ProbeConfig
    json: JsonFile = None


def run(flags: list[str]) -> None:
    """Run `cpc probe` with these flags."""
    chosen = parse_flags(Flags, flags, "probe")
    require_file_name(chosen.json, "--json")
    from cpc.evaluation.probe import run_probe  # After --help, because it imports torch.

    result = run_probe(chosen.own.open(chosen.run), chosen.probe)
    write_result(describe(result), result, chosen.json)


def describe(result: dict[str, Any]) -> str:
    """Put the result into words."""
    protocol, (low, high) = result["protocol"], result["interval"]
    kind = KINDS[protocol["kind"]]
    unit = kind.frame if protocol["pool"] == "none" else "segment" if protocol["segments"] else kind.item
    lines = [
        f"{'kNN' if protocol['solver'] == 'knn' else 'Linear'} probe on the {protocol['layer']}: "
        f"{protocol['classes']:,} classes, tested on "
        f"{counted(protocol['rows']['test'], unit)} in {counted(protocol['test_groups'], 'group')}.",
        f"  pretrained {result['accuracy']:6.1%}   95% interval {low:.1%} to {high:.1%}, "
        f"balanced {result['balanced_accuracy']:.1%}",
    ]
    for name in ("untrained", "input", "chance"):
        gain = result["gains"][name]
        low, high = (100 * edge for edge in gain["interval"])
        lines.append(
            f"  {name:10} {result['controls'][name]:6.1%}   "
            f"gain over it {100 * gain['difference']:+.1f} points ({low:+.1f} to {high:+.1f})"
        )
    if result["top5_accuracy"] is not None:
        controls = ", ".join(
            f"{name} {value:.1%}" for name, value in reversed(result["top5_controls"].items())
        )
        lines.append(f"  top-5      {result['top5_accuracy']:6.1%}   {controls}")
    if protocol["test_groups"] < 2:
        return "\n".join([*lines, "One test group is too few to tell whether pretraining helped."])
    helped, unbeaten = outcome_of(result["gains"])
    if helped == "no":
        reason = f"the score is not above {' or '.join(unbeaten)}"
        return "\n".join([*lines, f"Pretraining did not help: {reason}."])
    if helped == "maybe":
        reason = f"the interval of the gain over {' and '.join(unbeaten)} includes zero"
        return "\n".join([*lines, f"Pretraining may have helped, but {reason}."])
    return "\n".join([*lines, "Pretraining helped: the score is above all three controls."])

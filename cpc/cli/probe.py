"""`cpc probe`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from cpc.cli.flags import parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import accuracy_table, beside_run, write_result
from cpc.evaluation.config import PROBE_FILE, ProbeConfig
from cpc.evaluation.outcome import against_controls
from cpc.evaluation.wording import adapt_command, describe_precisions, task_of, title
from encoders.errors import InputError
from encoders.messages import some


@dataclass(frozen=True)
class Flags:
    """Score a model's features with a linear probe, beside controls and baselines, and say what to use."""

    runs: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="MODEL [MODEL ...]")]
    """Runs, model folders, or names of models on the Hugging Face Hub. Data defaults to each run's own."""
    own: OwnModules
    probe: ProbeConfig
    json: Path | None = None
    """The results, as a list for several models. None is probe.json in each run's folder."""


def run(flags: list[str]) -> None:
    """Run `cpc probe` with these flags."""
    chosen = parse_flags(Flags, flags, "probe")
    if not chosen.runs:
        raise InputError("Name the run or the model to probe, before --data: cpc probe RUN --data PATH.")
    from cpc.evaluation.probe import run_probe  # After --help, because it imports torch.

    results = []
    for name in chosen.runs:
        own = chosen.own.needed_by(name) if len(chosen.runs) > 1 else chosen.own
        results.append(result := run_probe(own.open(name), chosen.probe))
        saved = results if chosen.json and len(chosen.runs) > 1 else result
        write_result(
            f"{name}\n" * (len(chosen.runs) > 1) + describe(result),
            saved,
            chosen.json or beside_run(name, PROBE_FILE),
        )


def describe(result: dict[str, Any]) -> str:
    """Put the result into words."""
    protocol, rows, (low, high), verdict = (
        result["protocol"],
        result["rows"],
        result["interval"],
        result["verdict"],
    )
    more = f"balanced accuracy {result['balanced_accuracy']:.1%}"
    more = describe_precisions(result["average_precision"]) if "average_precision" in result else more
    lines = [
        f"{'kNN' if protocol['solver'] == 'knn' else 'Linear'} probe. {task_of(protocol)}",
        *accuracy_table(rows, protocol, protocol["unbalanced"]),
        f"The 95% interval of {title('model', protocol)} is {low:.1%} to {high:.1%}, and its {more}.",
    ]
    if result["top5_accuracy"] is not None:
        controls = ", ".join(
            f"{name} {value:.1%}" for name, value in reversed(result["top5_controls"].items())
        )
        lines.append(f"Its top-5 accuracy is {result['top5_accuracy']:.1%}: {controls}.")
    if "folds" in result:
        lines.append(
            "By fold, it scores "
            + some((f"{each['model']:.1%}" for each in result["folds"].values()), 10)
            + "."
        )
    if protocol["test_groups"] < 2:
        return "\n".join(
            [*lines, "One test group is too few to tell whether pretraining helped, or what to use."]
        )
    lines += [against_controls(result["gains"]), verdict["text"]]
    if verdict["use"] is not None:
        lines.append(
            f"To make a predictor from {title(verdict['use'], protocol)}:\n"
            f"  {adapt_command(verdict['use'], result)}"
        )
    return "\n".join(lines)

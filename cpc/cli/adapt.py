"""`cpc adapt`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpc.adaptation.config import AdaptConfig, PredictorConfig
from cpc.cli.flags import AnyModel, Overwrite, parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.cli.results import accuracy_table, as_table
from cpc.cli.scores import describe_events, describe_scores
from cpc.evaluation.wording import ONE_SIGNAL, costs, data_names, describe_precisions, short_title, title
from encoders.messages import counted, some

# With fewer, the calibration error is mostly chance.
CALIBRATION_ROWS = 100


@dataclass(frozen=True)
class Flags:
    """Fit a predictor on a few labelled items, and say how well it can be expected to do."""

    run: AnyModel
    own: OwnModules
    method: AdaptConfig
    predictor: PredictorConfig
    out: Path
    """The predictor's folder."""
    overwrite: Overwrite = False


def run(flags: list[str]) -> None:
    """Run `cpc adapt` with these flags."""
    chosen = parse_flags(Flags, flags, "adapt")
    from cpc.adaptation.adapting import make_predictor  # After --help, because it imports torch.

    out = chosen.out.expanduser()
    facts = make_predictor(
        chosen.own.open(chosen.run), chosen.method, chosen.predictor, out, chosen.overwrite
    )
    print("\n".join([describe(facts), *_further_scores(facts)]))
    if facts["verdict"]:
        print(compare(facts, chosen.method.source.data))
    print(f"Saved the predictor in {chosen.out}")


def compare(facts: dict[str, Any], data: Sequence[Path]) -> str:
    """Set the predictor's features beside the baselines, and say which to use."""
    rows, use = facts["rows"], facts["verdict"]["use"]
    if facts["classes"]:
        table = accuracy_table(rows, facts, facts["expected"]["unbalanced"])
    else:
        table = as_table(
            [
                {"features": short_title(name, facts), "error": f"{row['error']:.4g}", **costs(row, facts)}
                for name, row in rows.items()
            ]
        )
    lines = [
        f"On the same folds, for {facts['label']} in {data_names(data)}:",
        *table,
        facts["verdict"]["text"],
    ]
    uses = f"This predictor uses {title(facts['row'], facts)}."
    if use not in (None, "tuned", facts["row"]) and not use.startswith(ONE_SIGNAL):
        uses += " It is not shown to be worse." * (facts["row"] in facts["verdict"]["tied"])
        lines.append(f"{uses} To change that, give --features {shlex.quote(use)}")
    elif facts["row"] not in ("model", "tuned"):
        lines.append(uses)
    return "\n".join(lines)


def _further_scores(facts: dict[str, Any]) -> list[str]:
    lines = []
    if facts["expected_events"]:
        lines.append(
            f"Along the held-out marks, which also chose the threshold of {facts['rule']['threshold']:g}:"
        )
        lines += [f"  {line}" for line in describe_events(facts["expected_events"])]
    if facts["keep"] < 1:
        lines.append(
            "Input that is unlike every class will be called unknown. So will up to about "
            f"{1 - facts['keep']:.0%} of the classes' own items (--keep)."
        )
    if facts["test"]:
        unit = "windows" if facts["window"] else "items"
        lines += ["On the test split:", *(f"  {line}" for line in describe_scores(facts["test"], unit))]
    return lines


def describe(facts: dict[str, Any]) -> str:
    """Say what was fitted, and how well it can be expected to do."""
    classes, expected = facts["classes"], facts["expected"]
    what = f"{len(classes):,} classes ({some(classes, 10)})" if classes else facts["label"]
    lines = [f"Fitted {what} on {counted(facts['examples'], 'example')}."]
    if expected is None:
        return f"{lines[0]} Its accuracy is not known: no group can be held out. Label more groups (--group)."
    where = f"a new {facts['group']}" if facts["group"] else "further items like these"
    where = "other stretches of the same recordings" if facts["groups_are_stretches"] else where
    lines.append(
        f"Expected on {where}, from {counted(expected['folds'], 'fold')} of {expected['groups']:,} groups:"
    )
    if classes is None:
        lines.append(
            f"  mean absolute error {expected['error']:.4g}; always guessing the mean gives "
            f"{expected['error_of_the_mean']:.4g}"
        )
        widened = f", so they were widened {expected['widened_by']:.2f} times" * (
            expected["widened_by"] > 1.005
        )
        if not expected["reliance"]:
            lines.append("  no features did better than that, so the predictor always gives the mean")
        return "\n".join([*lines, f"  the 90% intervals covered {expected['coverage']:.0%}{widened}"])
    low, high = expected["interval"]
    if "metric" in facts:
        return "\n".join(
            [
                *lines,
                f"  mean {describe_precisions(expected['average_precision'])}",
                f"  its 95% interval is {low:.3f} to {high:.3f}; chance is {expected['chance']:.3f}",
            ]
        )
    lines += [
        f"  accuracy {expected['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}), balanced "
        f"{expected['balanced_accuracy']:.1%}; chance is {expected['chance']:.1%}",
        f"  NLL {expected['nll']:.2f}",
    ]
    if expected["rows"] >= CALIBRATION_ROWS:
        lines[-1] += f", calibration error {expected['calibration_error']:.2f}"
    if expected["unscored_classes"]:
        lines.append(f"  not counting {some(expected['unscored_classes'])}")
    if facts["window"] and expected["average_precision"]:
        lines.append(f"  {describe_precisions(expected['average_precision'])}, among these examples")
    if low <= expected["chance"] and not facts["expected_events"]:
        lines.append(
            "That is not shown to be better than chance. Add labels, or pretrain for longer. If items share "
            "a speaker or another source, name its column with --group."
        )
    return "\n".join(lines)

"""One table of several runs: a line for each setting, with its seeds together."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cpc.evaluation.intervals import seeded_difference_interval
from cpc.evaluation.wording import adapt_command, gain_in_points, metric_of, task_of
from cpc.report.differences import as_seeds, differing, settings_of, short_names, shown
from cpc.report.runs import Run
from encoders.errors import flag
from encoders.messages import some

METHOD = (
    "The best line is the one with the highest validation score, so the test chooses nothing. Scores are "
    "means over the seeds. A difference is on the test, in percentage points, with its paired 95% interval, "
    "which covers the variation between seeds only where a line has several. An interval that includes zero "
    "means that this test cannot tell the two apart."
)


class Entry(NamedTuple):
    """Holds a run with the result of its probe, or with the reason why it has none."""

    run: Run
    result: dict[str, Any] | None
    obstacle: str | None = None

    @property
    def is_scored(self) -> bool:
        """This is true if it has a result that can be compared with others."""
        return self.result is not None and "blocks" in self.result

    @property
    def test(self) -> str | None:
        """This is a digest of what it was tested on."""
        return self.result["blocks"]["test"] if self.result and self.is_scored else None

    @property
    def remark(self) -> str:
        """This says what keeps it from being a finished run with a score, if anything."""
        if self.run.diverged:
            return "Training diverged."
        if not self.is_scored:
            return self.obstacle or "It has no score that can be compared. Run cpc probe."
        return "Training has not finished." * self.run.is_unfinished


@dataclass
class Line:
    """Holds the runs of one setting."""

    name: str
    entries: list[Entry]
    settings: dict[str, str] = field(default_factory=dict)
    """Those in which the lines differ, by their flags."""
    is_best: bool = False
    gain: dict[str, Any] | None = None
    """Its difference from the best line that took the same test."""

    @property
    def results(self) -> list[dict[str, Any]]:
        """These are its probes' results, one for each seed."""
        return [each.result for each in self.entries if each.result and each.is_scored]

    @property
    def test(self) -> str | None:
        """This is the test that all its seeds took."""
        return self.entries[0].test

    @property
    def scores(self) -> list[float]:
        """These are its seeds' test scores."""
        return [each[metric_of(each["protocol"])[0]] for each in self.results]

    @property
    def validation(self) -> float | None:
        """This is the mean score on the validation split."""
        own = [r["protocol"]["fits"]["model"][f"val_{metric_of(r['protocol'])[0]}"] for r in self.results]
        return statistics.fmean(own) if own else None

    @property
    def minutes(self) -> float | None:
        """This is the mean time of training, without that of reading the data."""
        rows = filter(None, (each.run.latest("seconds") for each in self.entries))
        return statistics.fmean(own) if (own := [row["seconds"] / 60 for row in rows]) else None

    @property
    def command(self) -> str | None:
        """This makes a predictor of whatever won in the probe of its first seed."""
        use = self.results[0]["verdict"]["use"]
        return use and adapt_command(use, self.results[0])

    @property
    def remark(self) -> str:
        """This says what is amiss with it. Such a run has a line of its own."""
        return self.entries[0].remark


class Table:
    """Sets runs side by side, from the best on the validation split to the worst."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        runs = [each.run for each in entries]
        names, lines = short_names([run.path for run in runs]), []
        for seeds in as_seeds(runs, [not each.remark for each in entries]):
            by_test = dict[str | None, list[int]]()
            for number in seeds:
                by_test.setdefault(entries[number].test, []).append(number)
            lines += [
                Line(_name_of([names[n] for n in own]), [entries[n] for n in own]) for own in by_test.values()
            ]
        self.tests = list(dict.fromkeys(line.test for line in lines if line.test))
        places = {test: number for number, test in enumerate([*self.tests, None])}
        self.lines = sorted(lines, key=lambda line: (places[line.test], -(line.validation or 0)))

        settings = [settings_of(line.entries[0].run) for line in self.lines]
        for name in differing(settings):
            for line, text in zip(self.lines, shown(name, settings), strict=True):
                line.settings[flag(name)] = text
        for test in self.tests:
            best, *others = (line for line in self.lines if line.test == test)
            best.is_best = True
            for line in others:
                own, top = (np.array([r["blocks"]["scores"] for r in each.results]) for each in (line, best))
                interval = list(seeded_difference_interval(own, top))
                line.gain = {"difference": float(own.mean() - top.mean()), "interval": interval}

    @property
    def best(self) -> Line | None:
        """This is the best line, if there are scores and all are of one test."""
        return self.lines[0] if len(self.tests) == 1 else None

    def cells(self) -> list[dict[str, str]]:
        """Give each line as text, by the titles of the columns."""
        return [
            {
                "runs": line.name,
                **line.settings,
                "task": str(self.tests.index(line.test) + 1) if line.test and len(self.tests) > 1 else "",
                "seeds": str(len(line.entries)),
                "minutes": "" if line.minutes is None else f"{line.minutes:.1f}",
                "validation": "" if line.validation is None else f"{line.validation:.1%}",
                "test": f"{statistics.fmean(line.scores):.1%}" if line.scores else "none",
                "range": f"{min(line.scores):.1%} to {max(line.scores):.1%}" if line.scores[1:] else "",
                "against the best": gain_in_points(line.gain) if line.gain else "best" * line.is_best,
            }
            for line in self.lines
        ]

    def numbers(self) -> list[dict[str, object]]:
        """Give each line for a spreadsheet. Scores are fractions, and what is missing is None."""
        return [
            {
                "runs": line.name,
                **{name[2:].replace("-", "_"): text for name, text in line.settings.items()},
                "task": self.tests.index(line.test) + 1 if line.test else None,
                "seeds": len(line.entries),
                "training_minutes": line.minutes,
                "validation": line.validation,
                "test": statistics.fmean(line.scores) if line.scores else None,
                "test_min": min(line.scores, default=None),
                "test_max": max(line.scores, default=None),
                "difference": line.gain and line.gain["difference"],
                "difference_low": line.gain and line.gain["interval"][0],
                "difference_high": line.gain and line.gain["interval"][1],
                "remark": line.remark,
            }
            for line in self.lines
        ]

    def tasks(self) -> list[str]:
        """Say what was tested."""
        said = []
        for number, line in enumerate((line for line in self.lines if line.is_best), 1):
            protocol = line.results[0]["protocol"]
            prefix = f"Task {number}. " * (len(self.tests) > 1)
            sample = " That is a sample of the data, and cpc compare uses all of it." * protocol["sampled"]
            said.append(f"{prefix}{task_of(protocol)} Scores are {metric_of(protocol)[1]}.{sample}")
        return said

    def headline(self) -> str:
        """Say which line is best."""
        if self.best is not None:
            return f"The best on validation is {self.best.name}."
        return "These runs took different tests." if self.tests else "None of these runs has a score."

    def findings(self) -> list[str]:
        """Say how sure that is, and whether the best run beats what could have been used instead."""
        if self.best is None:
            remedy = (
                "Only lines of one task are compared. To compare all, give one --data, --group and --label."
            )
            return [remedy] if self.tests else []
        gains = [(line.name, line.gain["interval"]) for line in self.lines if line.gain]
        tied = [name for name, (low, high) in gains if low <= 0 <= high]
        said = [f"The test cannot tell it from {some(tied, 3, '; ')}."] if tied else []
        if ahead := [name for name, (low, _) in gains if low > 0]:
            said.append(
                f"On the test it is behind {some(ahead, 3, '; ')}, so the validation split may be too small."
            )
        elif gains and not tied:
            said.append("On the test, too, it is above every other line.")
        first = self.best.results[0]
        which = "its first seed" if len(self.best.results) > 1 else "it"
        return [*said, f"The probe also set {which} beside the baselines. {first['verdict']['text']}"]


def _name_of(seeds: list[str]) -> str:
    """The folder that holds them, or else their own names."""
    folders = {Path(name).parent for name in seeds}
    return str(*folders) if len(seeds) > 1 and len(folders) == 1 and Path() not in folders else some(seeds, 3)

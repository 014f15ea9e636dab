"""Labels as classes, or as numbers to regress on."""

import logging
import re
from typing import NamedTuple

import numpy as np

from cpc.adaptation.config import AdaptConfig
from cpc.adaptation.examples import Examples
from cpc.evaluation.label_sets import MAX_CLASSES
from encoders.errors import InputError
from encoders.io.tables.sheet import MISSING
from encoders.messages import counted, some

log = logging.getLogger(__name__)

LEAST_REGRESSION_ROWS = 4


class Targets(NamedTuple):
    """Holds what is predicted for each labelled row."""

    values: np.ndarray
    """Class numbers, or floats with NaN for what is missing."""
    classes: list[str] | None
    """As typed; None for regression."""
    is_of: np.ndarray | None = None
    """(rows, classes), if items have several labels. `values` then number the different sets."""

    @property
    def rows(self) -> np.ndarray:
        """These are the rows whose target is known."""
        return np.flatnonzero(np.isfinite(self.values))


def targets_of(examples: Examples, config: AdaptConfig) -> Targets:
    """Read the examples' labels as the settings say."""
    if examples.sets is None or not len(examples.labels):
        return read_targets(examples.labels, examples.name, config.task, config.source.reading.decimal)
    if config.task == "regression" or config.refine or config.head != "ridge" or config.tuning.base:
        raise InputError(
            f"Items have several labels in {examples.name}, for which there is only the ridge head. Leave "
            "out --head, --task, --refine and --base, or give --label-separator none."
        )
    is_of = examples.sets.of(examples.labels)
    if len(sets := np.unique(is_of, axis=0)) < 2:
        raise InputError(f"Every item has the same labels in {examples.name}. Label other items too.")
    numbers = {each.tobytes(): number for number, each in enumerate(sets)}
    classes = [name for name, column in zip(examples.sets.classes, is_of.T, strict=True) if column.any()]
    return Targets(np.array([numbers[row.tobytes()] for row in is_of]), classes, is_of[:, is_of.any(0)])


def read_targets(labels: np.ndarray, name: str, task: str | None, decimal: str | None = None) -> Targets:
    """Read labels as classes or as numbers. Without a `task`, their values must tell which."""
    if not len(labels):
        raise InputError(f"No item has a label: {name} is empty. Fill it in, or choose another --label.")
    names, numbers = np.unique(labels, return_inverse=True)
    values = np.array([as_number(each, decimal) for each in names])
    words = [
        each
        for each, value in zip(names, values, strict=True)
        if np.isnan(value) and each.casefold() not in MISSING
    ]
    is_number = np.isfinite(values)
    if task is None and words and 2 * is_number.sum() > len(labels):
        raise InputError(
            f"{name} holds measurements, but also {some(map(repr, words))}. Mend those, or give --task "
            "classes."
        )
    task = task or ("classes" if words else _guess(names, values[numbers], name))
    if task == "classes":
        if not words and is_number.any() and not is_number.all():
            log.warning(
                "%s in %s (--label) is taken as a class. If it means missing, empty those cells.",
                some(names[~is_number]),
                name,
            )
        if not 2 <= len(names) <= MAX_CLASSES:
            raise InputError(
                f"Classifying needs 2 to {MAX_CLASSES:,} classes, and {name} has {len(names):,}: "
                f"{some(names)}. Label another class, choose another --label, or with --segments add "
                "--background NAME."
            )
        return Targets(numbers, list(names))
    if words:
        raise InputError(f"--task regression needs numbers, but {name} has {some(map(repr, words))}.")
    commas = [each for each in names if "," in each]
    if commas and decimal is None and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", each) for each in commas):
        raise InputError(
            f"In {name}, the comma of {commas[0]} may mark decimals or thousands. Give --decimal comma or "
            "--decimal point."
        )
    if (known := int(np.isfinite(values[numbers]).sum())) < LEAST_REGRESSION_ROWS:
        raise InputError(
            f"Regression needs {LEAST_REGRESSION_ROWS} labels, and {name} (--label) has {known}."
        )
    if known < len(labels):
        log.warning("Left out %s whose %s (--label) is missing.", counted(len(labels) - known, "item"), name)
    return Targets(values[numbers], None)


def as_number(text: str, decimal: str | None) -> float:
    """Read a label as a number, or give NaN."""
    text = text.replace(",", "") if decimal == "point" else text
    is_number = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", text)
    return float(text.replace(",", ".")) if is_number else np.nan


def _guess(names: np.ndarray, values: np.ndarray, name: str) -> str:
    values = values[np.isfinite(values)]
    if len(distinct := np.unique(values)) < 3 or any(re.fullmatch(r"0\d+", each) for each in names):
        return "classes"
    if distinct[0] in (0, 1) and (np.diff(distinct) == 1).all() and 2 * len(distinct) <= len(values):
        log.info("The numbers in %s are taken as classes. For a scale, give --task regression.", name)
        return "classes"
    if (distinct % 1).any() and 2 * len(distinct) > len(values):
        log.info("The numbers in %s are taken as measurements. For names, give --task classes.", name)
        return "regression"
    raise InputError(
        f"The numbers in {name} ({some(f'{value:g}' for value in distinct)}) may be classes or measurements. "
        "Give --task classes or --task regression."
    )

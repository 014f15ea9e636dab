"""The labelled items, or windows of them. Each is encoded on its own, so none knows its neighbours."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cpc.adaptation.config import AdaptConfig
from cpc.adaptation.marked import Marked, Trial
from cpc.adaptation.windows import cut, marks_of
from cpc.data.marks import MARK_COLUMN
from cpc.data.recordings import Recording
from cpc.data.splits import with_test_named
from cpc.evaluation.label_sets import LabelSets
from cpc.evaluation.labels import Labels
from cpc.modalities.sequence_source import along_time
from cpc.modalities.source import Source, open_source
from encoders.errors import InputError
from encoders.messages import counted, some
from encoders.models.base import Model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    """The labelled rows come first, and `labels` is as long as they are. The trials' windows come last."""

    source: Source
    recordings: list[Recording]
    labels: np.ndarray
    """As typed."""
    is_central: np.ndarray
    """Whether a row is the one that stands for its mark."""
    name: str
    """Of the label, for messages."""
    column: str
    """It would give a further item its label."""
    sets: LabelSets | None = None
    marked: Marked | None = None
    """It is there if labels belong to moments."""
    trials: Sequence[Trial] = ()

    @property
    def window(self) -> int | None:
        """This is the length of a row in samples, if labels belong to moments."""
        return self.marked.window if self.marked else None

    @property
    def by_time(self) -> bool:
        """This is true if the groups are only stretches of the same few recordings."""
        return self.marked is not None and self.marked.by_time

    @property
    def are_segments(self) -> bool:
        """This is true if the labels in time are no brief events."""
        return self.marked is not None and not self.marked.are_brief

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's group has a number."""
        return pd.factorize(np.array([recording.group for recording in self.recordings], object))[0]

    @property
    def is_test(self) -> np.ndarray:
        """This is true for each row of the test split."""
        return np.array([recording.split == "test" for recording in self.recordings])

    @property
    def trial_rows(self) -> np.ndarray:
        """These are the rows of the trials' windows, end to end."""
        return np.arange(
            len(self.recordings) - sum(len(t.windows) for t in self.trials), len(self.recordings)
        )

    def with_trials(self, most_windows: int) -> "Examples":
        """Add sliding windows of the marked recordings, if there are any."""
        trials = self.marked.trials(most_windows) if self.marked else []
        windows = [window for trial in trials for window in trial.windows]
        return replace(self, recordings=[*self.recordings, *windows], trials=trials)

    def in_random_order(self, seed: int) -> np.ndarray:
        """List the rows outside the test split and the trials, labelled or not."""
        rows = np.setdiff1d(np.flatnonzero(~self.is_test), self.trial_rows)
        return np.random.default_rng(seed).permutation(rows)


def find_examples(model: Model, config: AdaptConfig) -> Examples:
    """Open the data, and list its labelled rows and then its unlabelled ones."""
    data = replace(
        config.source, data=(*config.source.data, *config.unlabelled) if config.source.data else ()
    )
    source = open_source(model, data, completes_splits=False)
    own = recordings = with_test_named(source.recordings)
    if config.unlabelled:
        listed = {item.path for item in open_source(model, config.source, False).items}
        own = list(
            {(r.source, r.start, r.length): r for r in reversed(own) if r.item.path in listed}.values()
        )[::-1]
    rest = [r for r in recordings if config.unlabelled and r.item.path not in listed]
    found = Labels(
        source, config.label, config.segments, [recording.item for recording in own], config.label_separator
    )
    sets, own = found.sets, list(found.each_once(own))
    name = found.name or "the marks"
    if found.in_time:
        marked = list(marks_of(found, own))
        seen = {id(recording) for recording, _ in marked}
        rest += [recording for recording in own if id(recording) not in seen]
        windows = Marked(along_time(source, "--segments"), marked, config)
        return _in_time(source, windows, rest, name, MARK_COLUMN if config.segments else name)
    if config.seconds:
        raise InputError("--seconds is for labels in time. Give --segments too.")
    cells = list(map(found.of_item, own))
    if config.background and config.background not in (sets.classes if sets else cells):
        if sets or all(cells):
            raise InputError(
                f"--background {config.background}: no item has that label in {name} (--label). Name one of "
                "its classes, or for marks in long recordings give --segments."
            )
        cells = [cell or config.background for cell in cells]
    labelled = [recording for recording, cell in zip(own, cells, strict=True) if cell]
    if missing := [recording for recording, cell in zip(own, cells, strict=True) if not cell]:
        log.warning(
            "The column %s (--label) is empty for %s, which count as unlabelled: %s.",
            *(name, counted(len(missing), source.unit), some(r.item.name for r in missing)),
        )
    labels = np.array([cell for cell in cells if cell], object)
    return Examples(
        source, [*labelled, *missing, *rest], labels, np.ones(len(labels), bool), name, name, sets
    )


def unreadable(names: Sequence[str]) -> InputError:
    """Make the complaint about examples that cannot be read."""
    return InputError(f"Cannot read {some(names)}. Mend or remove them, or give --cache on.")


def _in_time(source: Source, marked: Marked, rest: Sequence[Recording], name: str, column: str) -> Examples:
    (found, unmarked), window = marked.examples(), marked.window
    unmarked += [
        cut(r, start, window) for r in rest for start in range(0, max(1, r.length - window + 1), window)
    ]
    log.info(
        "Labels are in time, so each example is a window of %s (--seconds).", source.model.duration(window)
    )
    recordings, labels, is_central = zip(*found, strict=True)
    return Examples(
        source,
        [*recordings, *unmarked],
        np.array(labels, object),
        np.array(is_central),
        name,
        column,
        marked=marked,
    )

"""All that a predictor is made of, and its answers for vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cpc.adaptation.backbone import Backbone
from cpc.adaptation.events import EventRule
from cpc.adaptation.features import raw_input
from cpc.adaptation.fitted import USUAL_COVERAGE, Fitted
from cpc.evaluation.classic_features import ClassicFeatures
from cpc.evaluation.featurisers import Featuriser
from cpc.evaluation.wording import JOINED
from cpc.modalities.source import Source
from encoders.errors import InputError

UNKNOWN = "unknown"
USUAL_THRESHOLD = 0.5
# An item is too long for a predictor of clips if it is so many times the longest that was labelled.
MUCH_LONGER = 3


@dataclass(frozen=True)
class Parts:
    """Holds a backbone and a fitted head. `classes` is None for regression."""

    backbone: Backbone
    fitted: Fitted
    head: str
    classes: list[str] | None
    background: str | None
    window: int | None
    """In samples, if it learned from marks."""
    features: str
    """It names the row whose features the head takes. The backbone reads the data, whatever they are."""
    other: Backbone | None
    classic: dict[str, Any] | None
    """These two hold the model of that row, or what its classic features measured."""
    separator: str | None
    """It is None unless items have several labels. Each class then has a probability of its own."""
    label: str
    """It names what it learned from."""
    column: str
    """It would give a further item its label."""
    rule: EventRule
    lengths: tuple[int, int] | None
    """These are the median and the longest of its examples, in samples."""
    examples: np.ndarray | None
    """These are the plain vectors of some or all of them."""

    def featurisers(self, source: Source) -> list[Featuriser]:
        """Make what computes the head's features, in the order in which they stand side by side."""
        name = self.features.removeprefix(JOINED)
        last: Featuriser = (
            ClassicFeatures(source, None, measured=self.classic)
            if self.classic is not None
            else raw_input(source, self.backbone.pool)
            if name == "input"
            else (self.other or self.backbone).featuriser(source, caches=False)
        )
        return [last] if name == self.features else [self.backbone.featuriser(source, caches=False), last]

    def answers(self, x: np.ndarray, coverage: float = USUAL_COVERAGE) -> tuple[np.ndarray, np.ndarray]:
        """Give the probabilities, or a mean and the ends of its interval; and each row's novelty."""
        fitted = self.fitted
        found = fitted.estimates(x, coverage) if self.classes is None else np.exp(fitted.log_probabilities(x))
        return found, fitted.novelties(x)

    def names(self, probabilities: np.ndarray, novelties: np.ndarray) -> np.ndarray:
        """Name each row's likeliest class, or call it unknown."""
        return np.where(novelties > 1, UNKNOWN, np.array(self.classes, object)[probabilities.argmax(1)])

    def usual_window(self) -> int:
        """Give the samples of a window that slides, which for a predictor of clips is their usual length."""
        if self.window:
            return self.window
        if self.lengths is None:
            raise InputError("This predictor does not know how long its clips were. Give --seconds.")
        return self.lengths[0]

    def too_long(self, samples: int) -> str | None:
        """Say so if an item of this length holds far more than an example did."""
        if self.lengths is None or samples <= MUCH_LONGER * self.lengths[1]:
            return None
        model: Any = self.backbone.model
        return (
            f"lasts {model.duration(samples)}, but the predictor learned from at most "
            f"{model.duration(self.lengths[1])}, and gives one answer for all of it"
        )

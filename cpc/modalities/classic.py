"""The features that a careful practitioner would try before any pretraining. Each kind has its own."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from cpc.data.recordings import Recording


class Classic:
    """Describes whole items, or with `by_frame` each frame of the source's model.

    A frame's features then see at most `look_ahead` samples past its time. None sets no limit.
    """

    title: str
    """It names the features in a sentence."""
    dim: int
    has_one_unit = False
    """Its features are already weighted against each other, so a classifier must not scale each alone."""

    def __init__(self, source: Any, by_frame: bool, look_ahead: float | None) -> None:
        self.source, self.by_frame, self.look_ahead = source, by_frame, look_ahead

    def identity(self) -> list[object]:
        """Give all that its features depend on, beside the data."""
        frames = [repr(self.source.model.geometry), self.look_ahead] if self.by_frame else []
        return [self.title, *frames, *self._settings()]

    def measure(self, recordings: Sequence[Recording]) -> dict[str, Any]:
        """Learn what it needs from training items, without their labels. The result is ready for JSON."""
        return {}

    def prepare(self, measured: dict[str, Any]) -> None:
        """Take what `measure` gave, now or when a predictor was made, and set `dim`."""
        raise NotImplementedError

    def read(self, recordings: Sequence[Recording]) -> Sequence[Any]:
        """Read each item, or give None if it cannot be read."""
        return self.source.read(recordings)

    def take(self, content: Any, given: Any, **reading: Any) -> Any:
        """Make what `read` would give of a user's input. `content` is the source's `take` of it."""
        return content

    def portable(self, x: Tensor) -> Tensor:
        """Describe a batch of whole items for ONNX, if the source's `portable_features` name these."""
        raise NotImplementedError

    def describe(self, content: Any) -> Tensor:
        """Turn what `read` gave for one item into (frames, dim). A whole item is one frame."""
        raise NotImplementedError

    def _settings(self) -> list[object]:
        return []

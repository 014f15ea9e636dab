"""The training split as a teacher reads it. The teacher sees nothing of the other splits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.data.corpus import Corpus, DatasetSamples
from cpc.data.recordings import Recordings
from cpc.data.teacher_targets import Stretches
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.sequence import SequenceModel

# A long recording goes through the teacher in pieces of about so many of its frames.
PIECE_FRAMES = 4096


class TeacherInput:
    """Runs a teacher over stretches of the data. Each kind of input has a subclass."""

    first, step = 0.0, 1.0
    """See `TeacherTargets`."""
    settings: list[object]
    """All that the features depend on, beside the teacher and the data."""

    def __init__(self, recordings: Recordings, teacher: Any, layers: Sequence[Layer]) -> None:
        self.teacher, self.layers = teacher, layers
        self.stretches = Stretches.covering(recordings.sources, recordings.starts, recordings.lengths)

    def features(self, numbers: Sequence[int]) -> Iterator[Iterable[Tensor]]:
        """Yield each of these stretches as pieces (rows, width), with the layers side by side."""
        raise NotImplementedError


class SampledInput(TeacherInput):
    """Feeds a teacher of audio or series. `convert` turns the student's samples into the teacher's."""

    def __init__(
        self,
        convert: Callable[[np.ndarray], np.ndarray],
        train: Corpus,
        student: SequenceModel,
        teacher: SequenceModel,
        layers: Sequence[Layer],
    ) -> None:
        super().__init__(train.recordings, teacher, layers)
        self._samples, self._convert = train.samples, convert
        self._ratio = student.sample_rate / teacher.sample_rate
        hop = teacher.geometry.hop * self._ratio
        # Where the student's frames are further apart, a row is the mean of so many of the teacher's.
        self._averaged = max(1, round(student.geometry.hop / hop))
        self.first = float(teacher.geometry.centres((self._averaged - 1) / 2)) * self._ratio
        self.step = self._averaged * hop
        self.settings = [student.sample_rate, student.channels, self._averaged]
        if isinstance(self._samples, DatasetSamples) and not np.array_equal(
            self._samples.item(0), self._samples.item(0), equal_nan=True
        ):
            raise InputError(
                "The Dataset gives other samples each time that it is read, so the teacher's features would "
                "not be those of the windows. Turn its random crops and augmentation off."
            )

    def features(self, numbers: Sequence[int]) -> Iterator[Iterable[Tensor]]:
        return (self._pieces(*(int(each[n]) for each in self.stretches[1:])) for n in numbers)

    def _pieces(self, source: int, start: int, length: int) -> Iterator[Tensor]:
        rows, geometry = max(1, PIECE_FRAMES // self._averaged), self.teacher.geometry
        frames = rows * self._averaged
        # Resampling may lose a sample at the end.
        least, most = (math.ceil((geometry.samples(n) + 2) * self._ratio) + 1 for n in (1, frames))
        for number in count():
            if (left := length - (offset := round(number * rows * self.step))) < least and number:
                return
            samples = self._samples.read(source, start + offset, min(left, most))
            x = torch.tensor(self._convert(np.pad(samples, ((0, max(0, least - left)), (0, 0)), "edge")))
            found = self.teacher.features(x[None], torch.tensor([len(x)]), self.layers)[0, :frames].float()
            yield (
                F.avg_pool1d(found.T, self._averaged, ceil_mode=True).T
                if len(found) >= self._averaged
                else found.mean(0, True)
            )

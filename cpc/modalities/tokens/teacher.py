"""Text and events as a teacher reads them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.data.corpus import Corpus
from cpc.modalities.teacher_input import PIECE_FRAMES, TeacherInput
from cpc.modalities.tokens.corpus import frames_of
from cpc.modalities.tokens.documents import Documents
from encoders.errors import InputError
from encoders.kinds import Layer


class TokenInput(TeacherInput):
    """Gives a row for each of the student's tokens or sentences, also for those outside its vocabulary."""

    first = 0.5

    def __init__(
        self, documents: Documents, train: Corpus, student: Any, teacher: Any, layers: Sequence[Layer]
    ) -> None:
        super().__init__(train.recordings, teacher, layers)
        self._documents, self._recordings, self._student = documents, train.recordings, student
        self.settings = [student.spec.text.tokens, student.by_sentence]
        if teacher.name is None and self.settings != [teacher.spec.text.tokens, teacher.by_sentence]:
            own = "sentences" if teacher.by_sentence else teacher.spec.text.tokens
            raise InputError(f"The --teacher reads {own}, and so must this run. Change --tokens or --preset.")

    def features(self, numbers: Sequence[int]) -> Iterator[Iterable[Tensor]]:
        return (self._pieces(int(self.stretches.numbers[number])) for number in numbers)

    def _pieces(self, recording: int) -> Iterator[Tensor]:
        for frames in frames_of(self._recordings[recording], self._documents, self._student):
            for start in range(0, len(frames), PIECE_FRAMES):
                own = frames[start : start + PIECE_FRAMES]
                yield (
                    self._encode(self.teacher.numbers(own, {}))
                    if self.teacher.name is None
                    else self._by_overlap(own)
                )

    def _encode(self, numbers: np.ndarray) -> Tensor:
        x = torch.from_numpy(numbers)[None]
        return self.teacher.features(x, torch.tensor([len(numbers)]), self.layers)[0].float()

    def _by_overlap(self, frames: Sequence[str]) -> Tensor:
        """A pretrained model cuts the text in its own way. A frame gets the mean of the tokens in it."""
        gap = "" if self._student.spec.text.tokens == "characters" else " "
        text, sizes = gap.join(frames), np.array(list(map(len, frames)))
        ends = (sizes + len(gap)).cumsum() - len(gap)
        cut = self.teacher.tokeniser(text, return_offsets_mapping=True, verbose=False)
        # The mark of the end has no place in the text.
        their_starts, their_ends = np.array([*cut["offset_mapping"][:-1], (len(text), len(text) + 1)]).T
        first = their_ends.searchsorted(ends - sizes, "right")
        stop = np.maximum(their_starts.searchsorted(ends), first + 1)
        sums = F.pad(self._encode(np.array(cut["input_ids"])[:, None]).double().cumsum(0), (0, 0, 1, 0))
        return ((sums[stop] - sums[first]) / torch.from_numpy(stop - first)[:, None]).float()

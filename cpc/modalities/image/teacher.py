"""Images as a teacher sees them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.image.corpus import ImageCorpus
from cpc.modalities.teacher_input import TeacherInput
from encoders.errors import InputError
from encoders.io.image import centre_square
from encoders.kinds import Layer

BATCH_PIXELS = 1 << 20


class ImageInput(TeacherInput):
    """Gives one row for each image: the teacher's vector of the central square of the student's pixels."""

    def __init__(self, train: ImageCorpus, teacher: Any, layers: Sequence[Layer]) -> None:
        super().__init__(train.recordings, teacher, layers)
        own, theirs = train.reader.spec, teacher.spec.image
        if (own.is_measured, own.bands) != (theirs.is_measured, theirs.bands):
            takes = f"{theirs.bands} measured bands" if theirs.is_measured else "colours"
            raise InputError(
                f"The --teacher takes {takes}, and so must this run. Change --pixels or the teacher."
            )
        self._corpus, self.settings = train, [train.reader.side, teacher.image_size]

    def features(self, numbers: Sequence[int]) -> Iterator[Iterable[Tensor]]:
        teacher, size = self.teacher, max(1, BATCH_PIXELS // self.teacher.image_size**2)
        wanted = [(layer, "cls" if "cls" in teacher.pools else "mean") for layer in self.layers]
        for start in range(0, len(numbers), size):
            chosen = self.stretches.numbers[list(numbers[start : start + size])].tolist()
            images = self._corpus.read([self._corpus.recordings[number] for number in chosen])
            x = torch.from_numpy(np.stack(list(map(self._square, images))))
            x = teacher.placed(x.float()).permute(0, 3, 1, 2)
            x = F.interpolate(x, teacher.image_size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)
            yield from ([row[None]] for row in torch.cat(teacher.several_features(x, wanted), 1).float())

    def _square(self, image: np.ndarray | None) -> np.ndarray:
        """Without a cache, a bad image shows only now."""
        side, bands = self._corpus.reader.side, self._corpus.reader.spec.bands
        return np.zeros((side, side, bands), np.uint8) if image is None else centre_square(image, side)

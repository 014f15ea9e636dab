"""Audio as a teacher hears it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cpc.data.corpus import Corpus
from cpc.modalities.teacher_input import SampledInput, TeacherInput
from encoders.io.audio import Converter, Sound
from encoders.kinds import Layer


def audio_input(train: Corpus, student: Any, teacher: Any, layers: Sequence[Layer]) -> TeacherInput:
    """Feed a teacher what the student hears, at the teacher's own rate."""

    def convert(samples: np.ndarray) -> np.ndarray:
        converter = Converter(teacher.sample_rate, teacher.channels)
        return np.concatenate(list(converter.convert([Sound(student.sample_rate, samples)])))

    return SampledInput(convert, train, student, teacher, layers)

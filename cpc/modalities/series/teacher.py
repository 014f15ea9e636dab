"""Series as a teacher reads them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cpc.data.corpus import Corpus
from cpc.modalities.teacher_input import SampledInput, TeacherInput
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.messages import some


def series_input(train: Corpus, student: Any, teacher: Any, layers: Sequence[Layer]) -> TeacherInput:
    """Feed a teacher its own signals, at its own time step."""
    if missing := [name for name in teacher.signals if name not in student.signals]:
        raise InputError(
            f"The --teacher reads {some(missing)}, but this run does not. Add them to --signals."
        )
    if (teacher.spec.series.time_step is None) != (student.spec.series.time_step is None):
        raise InputError(
            "Of this run and its --teacher, one has a time step and the other counts rows, so their frames "
            "cannot be aligned. Train both with --time-step, or both without times."
        )
    columns = [student.signals.index(name) for name in teacher.signals]
    rate = None if teacher.sample_rate == student.sample_rate else student.sample_rate

    def convert(samples: np.ndarray) -> np.ndarray:
        return np.concatenate(list(teacher.read(samples[:, columns], rate, layout="time-first")))

    found = SampledInput(convert, train, student, teacher, layers)
    found.settings.append(student.signals)
    return found

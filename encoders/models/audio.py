"""The audio model that users hold: an encoder, a context network and their preprocessing."""

import math
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from encoders.errors import InputError, InputWarning
from encoders.io.audio import BLOCK_SAMPLES, MUCH_ENERGY, Converter, Sound, as_samples, require_rate
from encoders.io.audio_files import decode
from encoders.kinds import IMAGE_SUFFIXES, SERIES_SUFFIXES, Layer
from encoders.models.sequence import SequenceModel
from encoders.models.stream import Intake
from encoders.networks.custom import CustomModules
from encoders.spec import ModelSpec

_CANCELS = "The channels of {} cancel when they are mixed down. Pass one of them, or invert one."


class AudioModel(SequenceModel):
    """This is a model of sound. It reads files and arrays at any rate, and resamples them to its own."""

    sample_rate: int

    def __init__(self, spec: ModelSpec, custom: CustomModules) -> None:
        assert spec.audio.sample_rate is not None
        super().__init__(spec, custom, spec.audio.sample_rate, spec.audio.channels)
        self.batch_samples = self.encoder.batch_samples

    def default_pool(self, layer: Layer) -> str:
        # A short sound is lost in the mean of a convolutional map.
        return "mean-max" if self.spec.network.context_skip else "mean"

    def card(self, quote: Callable[[str], str]) -> dict[str, str]:
        hop, ahead = (
            1000 * samples / self.sample_rate for samples in (self.geometry.hop, self.geometry.look_ahead)
        )
        return {
            "Input": f"Audio, resampled to {self.sample_rate:,} Hz",
            "Frames": f"Every {hop:.4g} ms, seeing {ahead:.4g} ms past their time",
        }

    def checked(self, x: Any) -> Tensor:
        if isinstance(x, Tensor) and x.dtype in (torch.int16, torch.int32):
            x = x / -torch.iinfo(x.dtype).min
        if (
            not isinstance(x, Tensor)
            or x.ndim != 3
            or x.shape[2] != self.channels
            or not x.is_floating_point()
        ):
            raise InputError(
                f"The model takes a tensor of floats or PCM of shape (batch, time, {self.channels}), "
                f"not {getattr(x, 'dtype', type(x))} {tuple(getattr(x, 'shape', ()))}."
            )
        return x

    def intake(self, sample_rate: float | None) -> Intake:
        return _AudioIntake(self, self.sample_rate if sample_rate is None else sample_rate)

    def duration(self, samples: int) -> str:
        return f"{1000 * samples / self.sample_rate:.4g} ms"

    def read(self, source: Any, sample_rate: float | None, **reading: Any) -> Iterator[np.ndarray]:
        """Yield blocks at the model's rate, so that a long file is never in memory at once."""
        if reading:
            raise TypeError(f"embed() of audio takes no argument {next(iter(reading))!r}")
        is_file = isinstance(source, str | os.PathLike)
        name, count = os.fspath(source) if is_file else "the array", 0
        converter = Converter(self.sample_rate, self.channels)
        try:
            sounds = decode(Path(source).expanduser()) if is_file else self._in_blocks(source, sample_rate)
            for block in converter.convert(sounds):
                count += len(block)
                yield block
            if count < self.geometry.min_samples:
                raise InputError(self.too_short(count))
        except InputError as error:
            hint = " This model takes audio." * (
                not is_file or Path(name).suffix.lower() in IMAGE_SUFFIXES | SERIES_SUFFIXES
            )
            raise InputError(f"Cannot embed {name}: {error.with_flags}.{hint}") from None
        if converter.discarded_energy > MUCH_ENERGY:
            warnings.warn(
                f"Resampling {name} from {converter.source_rate} Hz to the model's {self.sample_rate} Hz "
                f"discards {converter.discarded_energy:.0%} of its energy.",
                InputWarning,
                stacklevel=5,
            )
        if converter.cancels:
            warnings.warn(_CANCELS.format(name), InputWarning, stacklevel=5)

    def _in_blocks(self, array: Any, rate: float | None) -> Iterator[Sound]:
        samples, rate = as_samples(array), self.sample_rate if rate is None else rate
        return (Sound(rate, samples[at : at + BLOCK_SAMPLES]) for at in range(0, len(samples), BLOCK_SAMPLES))


class _AudioIntake(Intake):
    def __init__(self, model: AudioModel, rate: float) -> None:
        try:
            require_rate(rate)
        except InputError as error:
            raise InputError(f"Cannot stream this audio: {error.with_flags}.") from None
        # A chunk may be a few samples, which are too few to decide anything by.
        self._converter = Converter(model.sample_rate, model.channels, mends_polarity=False)
        self._rate, self._unjudged = rate, rate

    def take(self, chunk: Any) -> np.ndarray:
        try:
            samples = as_samples(chunk, may_be_tiny=True)
            converted = self._converter.convert_block(Sound(self._rate, samples))
        except InputError as error:
            raise InputError(f"Cannot take this chunk of audio: {error.with_flags}.") from None
        self._unjudged -= len(samples)
        if self._unjudged <= 0 and self._converter.cancels:
            self._unjudged = math.inf
            warnings.warn(_CANCELS.format("this stream"), InputWarning, stacklevel=3)
        return converted

    def rest(self) -> np.ndarray | None:
        return self._converter.finish()

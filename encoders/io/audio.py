"""Decode audio, and bring it to a model's rate and channel count."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch

from encoders.errors import InputError
from encoders.io.files import require_readable
from encoders.spec import MAX_SAMPLE_RATE

BLOCK_SAMPLES = 1 << 20
# Beyond any PCM scale. The power of much larger samples overflows float32.
MAX_AMPLITUDE = 1e10
# A chunk of a stream may have fewer samples than this many channels without being transposed.
USUAL_CHANNELS = 64
# Speech recorded at 44.1 kHz loses a few per cent at 16 kHz; a bird or a bat loses most of its energy.
MUCH_ENERGY = 0.2


@contextmanager
def open_audio(path: Path) -> Iterator[tuple[int, Iterator[np.ndarray]]]:
    """Give a file's rate and its float32 blocks of shape (time, channels), never all at once."""
    with open_seekable(path) as file:
        if file is not None:
            yield file.samplerate, _libsndfile_blocks(file)
            return
    with _open_with_ffmpeg(path) as opened:
        yield opened


@contextmanager
def open_seekable(path: Path) -> Iterator[soundfile.SoundFile | None]:
    """Open a file with libsndfile, or give None for a format that it does not read."""
    require_readable(path)
    with path.open("rb") as stream:
        try:
            file = soundfile.SoundFile(stream.fileno(), closefd=False)
        except soundfile.SoundFileError:
            file = None
        with nullcontext() if file is None else file:
            yield file


def states_length(file: soundfile.SoundFile) -> bool:
    """Say whether a file's length is known. For an unknown one, libsndfile gives the largest integer."""
    return bool(file.frames < 1 << 48)


def stated_seconds(path: Path) -> float:
    """Read the duration in a file's header, which may be rough, or give 0 if it has none."""
    with open_seekable(path) as file:
        if file is not None:
            return file.frames / file.samplerate if states_length(file) else 0.0
    with _ffmpeg_container(path) as container:
        return (container.duration or 0) / 1e6


def _libsndfile_blocks(file: soundfile.SoundFile) -> Iterator[np.ndarray]:
    try:
        while len(block := file.read(BLOCK_SAMPLES, dtype="float32", always_2d=True)):
            yield block
    except soundfile.SoundFileError as error:
        raise InputError(f"the file is damaged ({error})") from error


@contextmanager
def _ffmpeg_container(path: Path) -> Iterator[Any]:
    import av  # Slow to import, and most corpora never need it.

    try:
        # A playlist saved under an audio name must not make FFmpeg open anything else.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            yield container
    except av.FFmpegError as error:
        raise InputError(f"not readable as audio ({error.strerror})") from error


@contextmanager
def _open_with_ffmpeg(path: Path) -> Iterator[tuple[int, Iterator[np.ndarray]]]:
    import av

    with _ffmpeg_container(path) as container:
        if not container.streams.audio or not container.streams.audio[0].rate:
            raise InputError("the file holds no audio")
        stream = container.streams.audio[0]
        to_float = av.AudioResampler(format="flt", rate=stream.rate)
        frames = (frame for coded in container.decode(stream) for frame in to_float.resample(coded))
        yield stream.rate, (frame.to_ndarray().reshape(frame.samples, -1) for frame in frames)


def as_samples(array: Any, may_be_tiny: bool = False) -> np.ndarray:
    """Turn a (time,) or (time, channels) array into float32 (time, channels).

    Integer PCM is scaled to [-1, 1).
    """
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    try:
        samples = np.asarray(array)
    except ValueError:
        raise InputError(
            "expected one recording of shape (time,) or (time, channels), got uneven rows"
        ) from None
    if samples.ndim not in (1, 2) or 0 in samples.shape[1:] or samples.dtype.kind not in "fiu":
        raise InputError(
            f"expected numbers of shape (time,) or (time, channels), got {samples.dtype} {samples.shape}"
        )
    if samples.ndim == 2 and 0 < len(samples) < samples.shape[1] > USUAL_CHANNELS * may_be_tiny:
        raise InputError(f"expected (time, channels), got {samples.shape}; transpose it")
    if samples.dtype.kind != "f":
        if samples.dtype.itemsize > 4:
            raise InputError(f"{samples.dtype} is no PCM type; pass floats in [-1, 1], int16 or int32")
        half_range = 2.0 ** (8 * samples.dtype.itemsize - 1)
        samples = samples / half_range - (samples.dtype.kind == "u")
    samples = samples.astype(np.float32, copy=False)
    return samples[:, None] if samples.ndim == 1 else samples


class Converter:
    """Converts one recording block by block, and measures the energy that resampling removes."""

    def __init__(self, source_rate: float, rate: int, channels: int) -> None:
        if not isinstance(source_rate, int | float | np.number) or not 1 <= source_rate <= MAX_SAMPLE_RATE:
            raise InputError(f"its sample rate is {source_rate!r}, not 1 to {MAX_SAMPLE_RATE:,} Hz")
        self._channels = channels
        self._resampler = None if source_rate == rate else soxr.ResampleStream(source_rate, rate, channels)
        self._downsampling = rate < source_rate
        self._before, self._after = np.zeros(3), np.zeros(3)

    def convert(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Convert all the blocks of a recording, and then yield what the resampler still holds."""
        yield from map(self.convert_block, blocks)
        yield self.finish()

    def convert_block(self, block: np.ndarray) -> np.ndarray:
        """Convert the next (time, channels) samples."""
        if not np.abs(block).max(initial=0) <= MAX_AMPLITUDE:
            raise InputError("it holds NaN, infinite or absurdly large samples")
        return self._resample(self._match_channels(block))

    def finish(self) -> np.ndarray:
        """End the recording, and give what the resampler still holds."""
        return self._resample(np.zeros((0, self._channels), np.float32), last=True)

    @property
    def discarded_energy(self) -> float:
        """This is the share of the variance lost so far.

        A constant offset is no signal, so it does not count.
        """
        before, after = _variance(self._before), _variance(self._after)
        return max(0.0, 1 - after / before) if before > 1e-12 else 0.0

    def _match_channels(self, block: np.ndarray) -> np.ndarray:
        found = block.shape[1]
        if found == self._channels:
            return np.ascontiguousarray(block)
        if self._channels == 1:
            return block @ np.full((found, 1), 1 / found, np.float32)
        if found == 1:
            return block.repeat(self._channels, axis=1)
        raise InputError(f"it has {found} channels, but the model takes {self._channels} (or mono)")

    def _resample(self, block: np.ndarray, last: bool = False) -> np.ndarray:
        if self._resampler is None:
            return block
        resampled: np.ndarray = self._resampler.resample_chunk(block, last=last)
        if self._downsampling:
            self._before += _moments(block)
            self._after += _moments(resampled)
        return resampled


def _moments(block: np.ndarray) -> tuple[float, float, float]:
    return block.size, block.sum(dtype=np.float64), np.square(block, dtype=np.float64).sum()


def _variance(moments: np.ndarray) -> float:
    count, total, squares = moments
    return float(squares / count - (total / count) ** 2) if count else 0.0

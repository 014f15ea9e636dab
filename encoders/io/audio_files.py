"""Decode audio files to their end, whatever their headers say.

libsndfile reads uncompressed audio, FLAC and Ogg, where it is exact to the sample. FFmpeg reads the rest,
including MP3, whose length libsndfile would guess.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import IO, Any

import soundfile

from encoders.errors import InputError
from encoders.io.audio import BLOCK_SAMPLES, Sound
from encoders.io.audio_headers import MPEG_START, flac_is_as_stated, joined_streams, samples_go_on
from encoders.io.files import File, open_binary, read_at, stretch_of

SAMPLE_BYTES = {"PCM_S8": 1, "PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
SAMPLE_BYTES |= {"FLOAT": 4, "DOUBLE": 8}
# The formats whose header a recorder writes first, and must come back to correct.
BYTE_ORDERS = {"WAV": "LITTLE", "WAVEX": "LITTLE", "RF64": "LITTLE", "W64": "LITTLE", "AIFF": "BIG"}
BYTE_ORDERS |= {"AU": "BIG", "CAF": "BIG"}
# Tags between joined streams, and a last frame that is cut off, cannot be decoded. Neither is damage.
MOST_BAD_FRAMES, MOST_BAD_SHARE = 4, 0.1
# For an unknown length, libsndfile gives the largest integer.
MOST_STATED_SAMPLES = 1 << 48


def decode(file: File, scans: bool = True) -> Iterator[Sound]:
    """Yield a file's sound in blocks of bounded size. Joined streams may differ in rate and channels.

    Without `scans`, the file is not searched for joins first, so it may end early. That suits an excerpt.
    """
    with open_binary(file) as (stream, size):
        for start, stop in joined_streams(stream, size) if scans else [(0, size)]:
            part = stream if stop - start == size else stretch_of(stream, start, stop)
            with _libsndfile(part, stop - start, scans) as opened:
                yield from _ffmpeg_sounds(part) if opened is None else _libsndfile_sounds(opened)


def stated_format(file: File) -> tuple[int, float]:
    """Read the rate and the seconds in a file's header. The seconds may be wrong, or 0 if it has none."""
    with open_binary(file) as (stream, size):
        with _libsndfile(stream, size, scans=False) as opened:
            if opened is not None:
                return opened.samplerate, (
                    opened.frames < MOST_STATED_SAMPLES
                ) * opened.frames / opened.samplerate
        with _ffmpeg(stream) as container:
            return container.streams.audio[0].codec_context.sample_rate, (container.duration or 0) / 1e6


def seekable_format(file: File) -> tuple[int, int] | None:
    """Give a file's rate and length in samples, or None unless `read_stretch` is exact for all of it."""
    with open_binary(file) as (stream, size), _libsndfile(stream, size, scans=True) as opened:
        # Lossy formats neither land on the exact sample, nor decode it without earlier ones.
        if opened is None or opened.subtype not in SAMPLE_BYTES or len(joined_streams(stream, size)) > 1:
            return None
        return opened.samplerate, opened.frames


def read_stretch(file: File, start: int, stop: int) -> list[Sound]:
    """Seek in a file that has a `seekable_format`, and read its samples up to `stop` or its end."""
    with open_binary(file) as (stream, size), _libsndfile(stream, size, scans=False) as opened:
        if opened is None:
            raise InputError("the file has changed")
        opened.seek(start := min(start, opened.frames))
        return list(_libsndfile_sounds(opened, stop - start))


@contextmanager
def _libsndfile(stream: IO[bytes], size: int, scans: bool) -> Iterator[soundfile.SoundFile | None]:
    """None leaves the stream to FFmpeg."""
    opened = None if MPEG_START.match(read_at(stream, 0, 3)) else _open_with_libsndfile(stream)
    if opened is None:
        yield None
        return
    try:
        with opened:
            first = (
                stream.tell()
            )  # libsndfile has gone to the first sample, and expects to find itself there.
            is_odd = opened.subtype.startswith("MPEG") or (
                opened.format == "FLAC" and scans and not flac_is_as_stated(stream, size, opened.frames)
            )
            stop = first + opened.frames * opened.channels * SAMPLE_BYTES.get(opened.subtype, 0)
            is_plain = opened.format in BYTE_ORDERS and opened.subtype in SAMPLE_BYTES
            if is_plain and samples_go_on(stream, first, stop, size):
                order = BYTE_ORDERS[opened.format] if opened.endian == "FILE" else opened.endian
                layout = (opened.samplerate, opened.channels, opened.subtype, order, "RAW")
                with soundfile.SoundFile(stretch_of(stream, first, size), "r", *layout) as headless:
                    yield headless
            else:
                stream.seek(first)
                yield None if is_odd else opened
    except soundfile.SoundFileError as error:
        raise InputError(f"the file is damaged ({error})") from error


def _open_with_libsndfile(stream: IO[bytes]) -> soundfile.SoundFile | None:
    source: IO[bytes] | int = stream
    with suppress(OSError):  # With a descriptor, threads decode without holding the interpreter.
        source = stream.fileno()
    stream.seek(0)
    with suppress(soundfile.SoundFileError):
        return soundfile.SoundFile(source, closefd=False)
    return None


def _libsndfile_sounds(opened: soundfile.SoundFile, most: int = MOST_STATED_SAMPLES) -> Iterator[Sound]:
    while len(block := opened.read(min(BLOCK_SAMPLES, most), dtype="float32", always_2d=True)):
        most -= len(block)
        yield Sound(opened.samplerate, block)


@contextmanager
def _ffmpeg(stream: IO[bytes]) -> Iterator[Any]:
    import av  # Slow to import, and many corpora never need it.

    stream.seek(0)
    # A playlist saved under an audio name must not make FFmpeg open anything else.
    options = {"protocol_whitelist": "none"}
    # Before version 19, PyAV must be told to accept tags that are not UTF-8. We keep supporting those
    # versions because they give M4A files other lengths, which a run that began with them needs to resume.
    any_tags: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        with av.open(stream, "r", options=options, **any_tags) as container:
            audio = container.streams.audio
            if not audio or audio[0].codec_context is None or not audio[0].codec_context.sample_rate:
                raise InputError("the file holds no audio")
            yield container
    except av.FFmpegError as error:
        raise InputError(f"not readable as audio ({error.strerror})") from error


def _ffmpeg_sounds(stream: IO[bytes]) -> Iterator[Sound]:
    import av

    def form(frame: Any) -> tuple[int, str, str]:
        return frame.sample_rate, frame.layout.name, frame.format.name

    def in_blocks(frames: Iterator[Any]) -> Iterator[Any]:
        to_float = av.AudioResampler(format="flt", frame_size=BLOCK_SAMPLES)
        for frame in frames:
            yield from to_float.resample(frame)
        yield from to_float.resample(None)

    with _ffmpeg(stream) as container:
        for (rate, _, _), frames in groupby(_frames(container), form):
            yield from (
                Sound(rate, each.to_ndarray().reshape(each.samples, -1)) for each in in_blocks(frames)
            )


def _frames(container: Any) -> Iterator[Any]:
    """A lossy frame that cannot be decoded becomes silence, as in a player, so later times stay right."""
    import av

    audio, last, bad, total = container.streams.audio[0], None, 0, 0
    for packet in container.demux(audio):
        total += 1
        try:
            for last in packet.decode():
                yield last
        except av.FFmpegError as error:
            if not audio.codec_context.codec.lossy:
                raise InputError(f"the file is damaged ({error.strerror})") from error
            bad += 1
            if last is not None:
                silence = av.AudioFrame(last.format.name, last.layout.name, last.samples)
                silence.sample_rate = last.sample_rate
                for plane in silence.planes:
                    plane.update(bytes(plane.buffer_size))
                yield silence
    if bad > max(MOST_BAD_FRAMES, MOST_BAD_SHARE * total):
        raise InputError(f"the file is damaged ({bad:,} of its {total:,} frames cannot be decoded)")

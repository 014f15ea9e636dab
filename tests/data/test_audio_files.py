"""Audio is read to its end, whatever its header says, and does not vanish when it is mixed down."""

import io
import struct

import av
import numpy as np
import pytest
import soundfile
from helpers import TINY_FLAGS, small_model, tone, write_audio
from hypothesis import given, settings
from hypothesis import strategies as st

from cpc.data.config import DataConfig
from cpc.data.items import Item
from cpc.modalities.audio.cache import AudioCache
from cpc.modalities.audio.corpus import audio_corpus
from cpc.modalities.audio.seeking import SeekingReader
from encoders import InputError
from encoders.io.audio import Converter
from encoders.io.audio_files import decode, seekable_format

RATE = 16_000
PCM = np.random.default_rng(0).integers(-128, 128, (20_000, 2)) / np.float32(128)


def saved(samples, rate=RATE, form="WAV", subtype=None, **options):
    soundfile.write(content := io.BytesIO(), samples, rate, subtype, format=form, **options)
    return content.getvalue()


def encoded(samples, rate, form, codec, title=None, **options):
    layout = ("mono", "stereo")[samples.shape[1] - 1]
    with av.open(content := io.BytesIO(), "w", format=form, options=options) as file:
        file.metadata.update({"title": title} if title else {})
        stream = file.add_stream(codec, rate=rate, layout=layout)
        flags = "-qscale" if codec == "aac" else "+qscale"
        stream.codec_context.options = {"global_quality": str(4 * 118), "flags": flags}
        frame = av.AudioFrame.from_ndarray(samples.T.copy(), format="fltp", layout=layout)
        frame.sample_rate = rate
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "sound"

    def read(content, channels=1):
        path.write_bytes(content)
        return np.concatenate(list(Converter(RATE, channels).convert(decode(path))))

    return read


def pitch(samples):
    return np.abs(np.fft.rfft(samples[:, 0])).argmax() * RATE / len(samples)


def tagged(mp3, name, value):
    frame = name + struct.pack(">IH", len(value), 0) + value
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame + mp3


COVER = b"\0image/jpeg\0\3\0" + np.random.default_rng(0).bytes(60_000)
WRITERS = {
    "WAV": saved,
    "AIFF": lambda x, rate: saved(x, rate, "AIFF"),
    "FLAC": lambda x, rate: saved(x, rate, "FLAC"),
    "Vorbis": lambda x, rate: saved(x, rate, "OGG"),
    "Opus": lambda x, rate: saved(x, rate, "OGG", "OPUS"),
    # Written by libsndfile, because at 16 kHz PyAV 19 writes a header that understates the encoder's delay.
    "MP3": lambda x, rate: tagged(saved(x, rate, "MP3"), b"TIT2", b"\0A title"),
    "MP3 with no length": lambda x, rate: encoded(
        x, rate, "mp3", "libmp3lame", write_xing="0", id3v2_version="0"
    ),
    "MP3 with a cover": lambda x, rate: tagged(saved(x, rate, "MP3"), b"APIC", COVER),
    "AAC": lambda x, rate: encoded(x, rate, "adts", "aac"),
}


@pytest.mark.parametrize(("rate", "channels"), [(RATE, 1), (48_000, 2)])
@pytest.mark.parametrize("form", WRITERS)
def test_joined_streams_are_read_to_the_end_at_their_own_rates(read, form, rate, channels):
    first = WRITERS[form](tone(500, 2)[:, None], RATE)
    second = WRITERS[form](tone(1500, 2, rate)[:, None].repeat(channels, 1), rate)
    samples = read(first + second)
    # These two do not say how much their encoder added at each end.
    assert len(samples) / RATE == pytest.approx(4, abs=0.25 if form in ("MP3 with no length", "AAC") else 0)
    assert [pitch(samples[4000:12_000]), pitch(samples[-12_000:-4000])] == [500, 1500]
    assert samples[-12_000:-4000].std() == pytest.approx(read(second)[-12_000:-4000].std(), rel=0.02)


@given(
    st.sampled_from(["PCM_U8", "PCM_16", "PCM_24", "FLOAT"]),
    st.sampled_from(["WAV", "WAVEX"]),
    st.one_of(st.integers(0, 19_000), st.integers(20_000, 1 << 28)),
)
def test_a_wav_file_is_read_whole_whatever_length_it_states(read, subtype, form, stated):
    content = bytearray(saved(PCM, RATE, form, subtype))
    at = content.index(b"data") + 4
    size = stated * (len(content) - at - 4) // len(PCM)
    content[4:8], content[at : at + 4] = struct.pack("<I", at - 4 + size), struct.pack("<I", size)
    np.testing.assert_allclose(read(content, 2), PCM, atol=1e-6)


@pytest.mark.parametrize(
    ("form", "endian"), [("AIFF", "FILE"), ("AU", "FILE"), ("RF64", "FILE"), ("WAV", "BIG")]
)
def test_a_header_that_was_last_written_halfway_hides_nothing(read, form, endian):
    early, whole = (saved(x, RATE, form, "PCM_16", endian=endian) for x in (PCM[:5000], PCM))
    np.testing.assert_allclose(read(early + whole[len(early) :], 2), PCM, atol=1e-6)


@pytest.mark.parametrize(
    "tail",
    [
        b"LIST" + struct.pack("<I", 5000) + b"x" * 5000,
        b"abcd" + struct.pack("<I", 4000) + b"x" * 4000,
        bytes(9000),
    ],
    ids=["tags", "another chunk", "zeros"],
)
def test_what_follows_the_samples_is_not_taken_for_sound(read, tail):
    assert len(read(saved(PCM) + tail)) == len(PCM)


@settings(max_examples=20)
@given(st.one_of(st.integers(0, 16_384), st.integers(20_481, 1 << 30)))
def test_a_flac_file_is_read_whole_whatever_length_it_states(read, stated):
    content = saved(PCM, RATE, "FLAC")
    np.testing.assert_allclose(
        read(content[:22] + struct.pack(">I", stated) + content[26:], 2), PCM, atol=1e-6
    )


@pytest.mark.parametrize(("form", "codec"), [("mp3", "libmp3lame"), ("mp4", "aac"), ("matroska", "aac")])
def test_tags_need_not_be_utf_8(read, form, codec):
    content = encoded(tone(500)[:, None], RATE, form, codec, title="CafXX")
    np.testing.assert_array_equal(read(content.replace(b"CafXX", b"Caf\xe9\xff")), read(content))


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44_100, 2)])
def test_an_ordinary_mp3_is_what_libsndfile_reads(tmp_path, rate, channels):
    """Runs that began with that decoder resume only if the lengths agree."""
    path = write_audio(tmp_path / "a.mp3", PCM[:, :channels] / 4, rate)
    samples = np.concatenate([sound.samples for sound in decode(path)])
    np.testing.assert_allclose(samples, soundfile.read(path, always_2d=True)[0], atol=1e-4)


@settings(max_examples=60)
@given(st.sampled_from(list(WRITERS)), st.floats(0, 1), st.binary(max_size=40), st.booleans())
def test_a_damaged_file_is_read_or_refused(read, form, place, junk, is_cut):
    content = WRITERS[form](tone(500, 0.3)[:, None], RATE)
    at = int(place**3 * len(content))
    try:
        assert np.isfinite(read(content[:at] + junk + content[at + len(junk) :] * (not is_cut))).all()
    except InputError as error:
        assert any(
            word in str(error) for word in ("damaged", "not readable", "no audio", "empty", "rate", "NaN")
        )


def test_without_a_cache_odd_files_give_what_the_cache_holds(tmp_path):
    flac, wav = saved(PCM, RATE, "FLAC"), saved(PCM)
    contents = [flac, wav[:40] + bytes(4) + wav[44:], 2 * flac, 2 * wav, saved(PCM[:, :1] * [0.5, -0.5])]
    paths = [tmp_path / str(number) for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    cached, seeking = AudioCache(paths, RATE, 1), SeekingReader(paths, RATE, 1)
    assert list(seeking.lengths) == list(cached.lengths) == [20_000, 20_000, 40_000, 40_000, 20_000]
    assert [bool(seekable_format(path)) for path in paths[:4]] == [True, True, False, False]
    for source, length in enumerate(cached.lengths):
        np.testing.assert_allclose(
            *(each.read(source, length - 900, 800) for each in (seeking, cached)), atol=1e-4
        )


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.8), (1, -1, 1, -1), (1, 1), (1, 0)])
def test_an_inverted_channel_is_turned_back(read, gains):
    sound = np.concatenate([np.zeros(3000), tone(440)])[:, None]
    mixed = read(saved(sound * gains, subtype="FLOAT"))
    np.testing.assert_allclose(mixed, sound * np.abs(gains).mean(), atol=1e-6)


def test_channels_that_begin_to_cancel_later_are_named(tmp_path, caplog):
    (path := tmp_path / "late.wav").write_bytes(saved(PCM / 100) + saved(PCM[:, :1] * [0.5, -0.5]))
    audio_corpus([Item(path)], DataConfig(), RATE, 1)
    assert "cancel" in caplog.text and "late.wav" in caplog.text
    with pytest.warns(UserWarning, match="late.wav cancel"):
        small_model().embed(path)
    with pytest.warns(UserWarning, match="stream cancel"):
        small_model().stream().push(PCM[:, :1] * [0.5, -0.5])


@pytest.mark.parametrize("cache", ["on", "off"])
def test_silent_files_are_named(tmp_path, cli, cache):
    for number in range(4):
        write_audio(tmp_path / "data" / f"{number}.wav", np.full(RATE, number / 10))
    command = (
        "train",
        "--data",
        tmp_path / "data",
        "--out",
        tmp_path / "run",
        "--cache",
        cache,
        "--overwrite",
        *TINY_FLAGS,
    )
    status, _, error = cli(*command)
    assert status == 0 and "Every training file is silent" in error
    for number in range(1, 4):
        write_audio(tmp_path / "data" / f"{number}.wav", tone(440))
    status, _, error = cli(*command)
    assert "Every training" not in error and f"only silence in 1 file: {tmp_path / 'data' / '0.wav'}" in error

import os
import signal
import tracemalloc
from itertools import count
from multiprocessing import get_context

import numpy as np
import pytest
import soundfile
from helpers import tone, write_audio

import cpc.data.cache
import cpc.modalities.audio.cache
from cpc.data.config import DataConfig
from cpc.data.items import Item
from cpc.data.windows import WindowSampler
from cpc.modalities.audio.cache import AudioCache
from cpc.modalities.audio.corpus import audio_corpus
from cpc.modalities.audio.survey import native_rate
from encoders import InputError


def clips(folder, number, rate=16_000):
    return [
        write_audio(folder / f"{rate}-{index}.wav", tone(300 + index, 0.1, rate), rate)
        for index in range(number)
    ]


def test_16_bit_audio_is_exact_and_float_audio_keeps_its_precision(tmp_path):
    pcm = np.array([-32_768, 32_767, 0, 1, 16_384], np.int16)
    floats = [tone(440, level=level) for level in (1e-6, 1.0, 40.0, 0.0)]
    paths = [write_audio(tmp_path / f"{i}.wav", x, subtype="FLOAT") for i, x in enumerate(floats)]
    cache = AudioCache([*paths, write_audio(tmp_path / "pcm.flac", pcm)], 16_000, 1)
    np.testing.assert_array_equal(cache.read(4, 0, 5)[:, 0], pcm / 32_768)
    for index, x in enumerate(floats):
        np.testing.assert_allclose(
            cache.read(index, 0, len(x))[:, 0], x, atol=np.abs(x).max() / 30_000, rtol=0
        )


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that are decoded."""
    names, decode = [], cpc.modalities.audio.cache.decode
    monkeypatch.setattr(cpc.modalities.audio.cache, "decode", lambda p: names.append(p.name) or decode(p))
    return names


def assert_holds(cache):
    flat = cache.flat()
    on_device = np.concatenate(flat.pieces)
    assert len(on_device) == sum(cache.lengths)
    for source, path in enumerate(cache.files):
        expected = soundfile.read(path, dtype="float32")[0]
        np.testing.assert_array_equal(cache.read(source, 0, 1 << 20)[:, 0], expected)
        own = on_device[flat.starts[source] :][: len(expected)]
        np.testing.assert_array_equal(own * flat.scales[source], expected)


def test_only_new_and_changed_files_are_decoded(tmp_path, decoded):
    paths = clips(tmp_path / "data" / "old", 4)
    for _ in range(2):
        assert_holds(AudioCache(paths, 16_000, 1, tmp_path / "cache"))
    assert len(decoded) == 4 and sorted(paths[0].parent.iterdir()) == paths
    write_audio(paths[1], tone(440, 0.2))
    added = write_audio(tmp_path / "data" / "new" / "added.wav", tone(500, 0.3))
    for chosen in ([added, *paths], paths[2:]):
        assert_holds(AudioCache(chosen, 16_000, 1, tmp_path / "cache"))
    assert sorted(decoded[4:]) == [paths[1].name, "added.wav"]


@pytest.mark.parametrize(
    ("name", "damage", "decoded_again"),
    [
        ("content-*", lambda content: content[:-1], 3),
        ("content-*", lambda content: content + b"odd", 0),
        ("journal.jsonl", lambda content: content + b'[["torn', 0),
        ("journal.jsonl", lambda content: content[5:], 3),
    ],
)
def test_a_damaged_cache_is_mended(tmp_path, decoded, name, damage, decoded_again):
    paths = clips(tmp_path / "data", 4)
    AudioCache(paths[:3], 16_000, 1, tmp_path / "cache")
    [file] = (tmp_path / "cache").glob(f"*/{name}")
    file.write_bytes(damage(file.read_bytes()))
    for _ in range(2):
        assert_holds(AudioCache(paths, 16_000, 1, tmp_path / "cache"))
    assert len(decoded) == 4 + decoded_again


def test_a_killed_build_goes_on_where_it_stopped(tmp_path, decoded, monkeypatch):
    paths, quantised, calls = clips(tmp_path / "data", 9), cpc.modalities.audio.cache._quantised, count()

    def dying(*arguments):
        yield from quantised(*arguments)
        if next(calls) == 5:
            os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(cpc.data.cache, "SECONDS_A_LINE", 0)
    with monkeypatch.context() as patch:
        patch.setattr(cpc.modalities.audio.cache, "_quantised", dying)
        job = get_context("fork").Process(target=AudioCache, args=(paths, 16_000, 1, tmp_path / "cache"))
        job.start()
        job.join()
    assert job.exitcode == -signal.SIGKILL
    assert_holds(AudioCache(paths, 16_000, 1, tmp_path / "cache"))
    assert sorted(decoded) == [path.name for path in paths[5:]]


def test_cpc_cache_lists_and_prunes_only_its_own(tmp_path, decoded, cli):
    paths, gone, folder = clips(tmp_path / "data", 3), clips(tmp_path / "gone", 2), tmp_path / "cache"
    running, _ = (AudioCache(each, 16_000, 1, folder) for each in (paths, gone))
    (folder / f"{'0' * 24}.int16").write_bytes(bytes(100))
    (mine := folder / "features" / "mine.npy").parent.mkdir()
    mine.write_text("mine")
    for path in (paths[0], *gone):
        path.unlink()
    listed = cli("cache", "--cache-dir", folder)[1]
    assert f"audio at 16,000 Hz: 2 items in {tmp_path / 'data'}" in listed and "would free 10." in listed
    assert "Freed 10." in cli("cache", "--cache-dir", folder, "--prune", "--older-than", 1)[1]
    assert [each.stat().st_size for each in folder.glob("*/content-*")] == [2 * 3200]
    assert_holds(AudioCache(paths[1:], 16_000, 1, folder))
    assert len(decoded) == 5 and running.read(0, 0, 99).any()
    assert "holds 0 bytes" in cli("cache", "--cache-dir", folder, "--prune", "--older-than", 0)[1]
    assert sorted(folder.rglob("*")) == [mine.parent, mine]


def test_memory_does_not_grow_with_the_audio(tmp_path):
    def peak_bytes(minutes):
        with soundfile.SoundFile(tmp_path / f"{minutes}.wav", "w", 16_000, 1) as file:
            for _ in range(minutes):
                file.write(tone(440, 60))
        tracemalloc.start()
        corpus = audio_corpus([Item(tmp_path / f"{minutes}.wav")], DataConfig(), 16_000, 1)
        WindowSampler(corpus, 20_480, 160).draw(np.random.default_rng(0), 8)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(24) < 1.2 * peak_bytes(6)


def test_bad_files_are_skipped_counted_and_named_up_to_a_tenth(tmp_path, caplog):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.mp3").write_text("no audio here")
    write_audio(tmp_path / "nan.wav", np.full(999, np.nan), subtype="FLOAT")
    write_audio(tmp_path / "header.wav", np.zeros(0))
    cut = write_audio(tmp_path / "cut.flac", np.random.default_rng(0).uniform(-1, 1, 40_000))
    cut.write_bytes(cut.read_bytes()[:30_000])
    bad = [*tmp_path.iterdir(), tmp_path / "absent.wav"]
    items = [Item(path) for path in [*bad, *clips(tmp_path, 54)]]
    for _ in ("built", "reused"):
        caplog.clear()
        assert len(audio_corpus(items, DataConfig(), 16_000, 1).recordings) == 54
        assert "Skipped 6 files" in caplog.text and all(path.name in caplog.text for path in bad)
    with pytest.raises(InputError, match="More than a tenth"):
        audio_corpus(items[:-1], DataConfig(), 16_000, 1)
    with pytest.raises(InputError, match="7 of 61 rows"):
        audio_corpus([*items, items[0]], DataConfig(), 16_000, 1)


def test_resampling_warns_only_when_it_discards_much(tmp_path, caplog):
    audio_corpus(
        [Item(write_audio(tmp_path / "voice.wav", tone(900, rate=48_000), 48_000))], DataConfig(), 16_000, 1
    )
    assert not caplog.text
    audio_corpus(
        [Item(write_audio(tmp_path / "bird.wav", tone(11e3, rate=48_000), 48_000))], DataConfig(), 16_000, 1
    )
    assert "bird.wav" in caplog.text and "--sample-rate 48000" in caplog.text


def test_the_native_rate_is_the_highest_that_is_not_an_oddity(tmp_path):
    usual = clips(tmp_path, 12, 8000) + clips(tmp_path, 5, 44_100)
    assert native_rate(usual + clips(tmp_path, 1, 96_000)) == 44_100


def test_spans_read_their_own_samples_and_must_lie_in_the_file(tmp_path):
    x = np.arange(16_000, dtype=np.int16)
    path = write_audio(tmp_path / "ramp.wav", x)
    corpus = audio_corpus([Item(path, start=0.25, end=0.5)], DataConfig(), 16_000, 1)
    np.testing.assert_array_equal(corpus.read(corpus.recordings[0])[:, 0] * 32_768, x[4000:8000])
    with pytest.raises(InputError, match=r"lasts 1\.00 s"):
        audio_corpus([Item(path, start=250, end=500)], DataConfig(), 16_000, 1)


def test_windows_follow_duration_groups_and_frame_ids(tmp_path):
    lengths, speakers = [300, 2700, 9000, 8000], "abab"
    items = [
        Item(
            write_audio(tmp_path / f"{i}.wav", np.arange(1, n + 1, dtype=np.int16)),
            columns={"speaker": speaker},
        )
        for i, (n, speaker) in enumerate(zip(lengths, speakers, strict=True))
    ]
    sampler = WindowSampler(audio_corpus(items, DataConfig(group="speaker"), 16_000, 1), 1000, 100)
    batch = sampler.draw(np.random.default_rng(0), 6000, per_group=3)
    np.testing.assert_allclose(np.bincount(batch.sources) / 6000, np.array(lengths) / 20_000, atol=0.03)
    assert (batch.groups == batch.sources % 2).all() and not np.ptp(batch.groups.reshape(-1, 3), axis=1).any()
    assert (batch.lengths == np.where(batch.sources == 0, 300, 1000)).all()
    assert ((batch.x[:, :, 0] != 0).sum(1) == batch.lengths).all()
    offsets, last_id = batch.x[:, 0, 0] * 32_768 - 1, -1
    for source in range(4):
        mine = batch.sources == source
        assert np.ptp(batch.first_ids[mine] - offsets[mine] / 100) < 1
        assert batch.first_ids[mine].min() > last_id
        last_id = (batch.first_ids + batch.lengths // 100 - 1)[mine].max()

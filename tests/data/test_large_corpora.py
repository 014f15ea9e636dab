import shutil
from collections import namedtuple

import numpy as np
import pytest
import soundfile
from helpers import TINY_FLAGS, tone, without_speeds, write_audio

from cpc.data.config import DataConfig
from cpc.data.items import Item
from cpc.data.windows import Weights, WindowSampler
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import run_probe
from cpc.modalities.audio.cache import AudioCache
from cpc.modalities.audio.corpus import audio_corpus
from cpc.modalities.audio.energy import block_energies
from cpc.modalities.audio.seeking import SeekingReader
from cpc.modalities.audio.survey import decoded_samples, file_digest

NOISE = np.random.default_rng(0).uniform(-0.4, 0.4, (150_001, 2))


def assert_reads_alike(paths, rate, tolerance):
    cached, seeking = (reader(paths, rate, 1) for reader in (AudioCache, SeekingReader))
    assert seeking.lengths == cached.lengths and (seeking.entries["digest"] == cached.entries["digest"]).all()
    for source, length in enumerate(cached.lengths):
        count = min(length, 3000)
        for start in (0, (length - count) // 3, length - count):
            expected = cached.read(source, start, count)
            np.testing.assert_allclose(
                seeking.read(source, start, count), expected, atol=tolerance, err_msg=paths[source].name
            )


@pytest.mark.parametrize("rate", [16_000, 44_100, 48_000])
def test_seeking_reads_what_the_cache_holds(tmp_path, rate):
    names = {
        "a.wav": 44_100,
        "b.flac": 16_000,
        "c.aiff": 11_025,
        "d.ogg": 44_100,
        "e.mp3": 32_000,
        "f.wav": 192_000,
    }
    assert_reads_alike([write_audio(tmp_path / name, NOISE, own) for name, own in names.items()], rate, 1e-4)


def test_seeking_reads_real_files_of_every_format(real_data):
    folders = (real_data / "audio-formats" / name for name in ("converted", "lhotse", "mediafile"))
    assert_reads_alike(
        [p for folder in folders for p in sorted(folder.iterdir()) if p.suffix != ".txt"], 16_000, 1e-4
    )


def test_a_window_is_read_without_the_rest_of_its_file(tmp_path, monkeypatch):
    reader = SeekingReader([write_audio(tmp_path / "a.flac", NOISE, 44_100)], 16_000, 1, tmp_path / "cache")
    read, counts = soundfile.SoundFile.read, []
    monkeypatch.setattr(
        soundfile.SoundFile, "read", lambda *a, **k: counts.append(len(x := read(*a, **k))) or x
    )
    reader.read(0, 40_000, 1600)
    assert (
        4410 <= sum(counts) < 8000 and sum(p.stat().st_size for p in (tmp_path / "cache").glob("*/*")) < 1000
    )


def test_damage_that_shows_only_when_read_is_named_and_silent(tmp_path, caplog):
    samples = NOISE.copy()
    samples[40_000] = np.nan
    paths = [
        write_audio(tmp_path / f"{i}.wav", NOISE[:999] if i else samples, subtype="FLOAT") for i in range(10)
    ]
    cut = write_audio(tmp_path / "cut.flac", NOISE)
    cut.write_bytes(cut.read_bytes()[:200_000])
    reader = SeekingReader([*paths, cut], 16_000, 1)
    assert list(reader.skipped) == [10] and reader.read(0, 0, 500).any()
    assert not reader.read(0, 39_900, 500).any() and not reader.read(0, 39_800, 500).any()
    assert caplog.text.count("0.wav: it holds NaN") == 1


def test_a_cache_that_would_not_fit_is_refused_first_and_off_works(cli, tones, tmp_path, monkeypatch):
    paths = sorted(tones.glob("*/*"))
    assert decoded_samples(paths, 8000)[0] == pytest.approx(sum(AudioCache(paths, 8000, 1).lengths), rel=0.01)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(400_000))
    command = [
        "train",
        "--data",
        tones,
        "--out",
        tmp_path / "run",
        "--cache-dir",
        tmp_path / "cache",
        *TINY_FLAGS,
    ]
    status, _, err = cli(*command)
    assert status == 2 and "--cache off" in err
    assert cli(*command, "--cache", "off", "--energy-power", 0.5)[0] == 0
    assert not any(path.stat().st_size for path in (tmp_path / "cache").glob("audio-*/content-*"))


def test_the_digest_sees_all_of_a_small_file_and_the_size_of_any(tmp_path):
    digests = set()
    for content in (
        bytes(1 << 20),
        bytes(777_777) + b"x" + bytes((1 << 20) - 777_778),
        bytes(9 << 20),
        bytes(1 + (9 << 20)),
    ):
        (tmp_path / "a").write_bytes(content)
        digests.add(file_digest(tmp_path / "a"))
    assert len(digests) == 4


@pytest.mark.parametrize("power", [0.5, 1])
def test_windows_follow_energy_within_their_groups(tmp_path, power):
    def clip(*levels):
        return np.concatenate([tone(1000, 0.1, level=level) + 0.2 for level in levels])

    clips = {"b": clip(0, 0, 0, 0.4, 0, 0), "a": clip(0.2, 0.2)[:2400], "c": clip(0, 0)}
    items = [
        Item(write_audio(tmp_path / f"{k}.wav", x), columns={"site": "xyx"[i]})
        for i, (k, x) in enumerate(clips.items())
    ]
    corpus = audio_corpus(items, DataConfig(group="site"), 16_000, 1)
    energies = block_energies(corpus, 1600, None)
    np.testing.assert_allclose(energies, [0, 0, 0, 0.08, 0, 0, 0.02, 0.02, 0, 0], atol=1e-5)
    np.testing.assert_array_equal(block_energies(corpus, 1600, None), energies)
    batch = WindowSampler(corpus, 1600, 160, Weights(energies**power, 1600)).draw(
        np.random.default_rng(0), 8000, per_group=2
    )
    loud = 4**power / (4**power + 1.5)
    np.testing.assert_allclose(np.bincount(batch.sources, minlength=3) / 8000, [1 - loud, loud, 0], atol=0.03)
    assert (batch.x.std(1) > 0.05).mean() > 0.999 and (batch.groups[::2] == batch.groups[1::2]).all()


@pytest.mark.slow
def test_the_frame_probe_from_disk_and_with_a_cap_agrees_with_the_one_in_memory(
    tiny_run, synthetic, tmp_path
):
    # Validating on one unseen voice would make the exact solver's penalty a lottery, so all splits share all.
    spans = {"train": (0, 2), "val": (2, 2.8), "test": (2.8, "")}
    rows = [f"{path},{name},{a},{b}" for path in synthetic.glob("*/*.flac") for name, (a, b) in spans.items()]
    (manifest := tmp_path / "manifest.csv").write_text("\n".join(["path,split,start,end", *sorted(rows)]))
    options = {"source": DataConfig((manifest,)), "segments": synthetic / "phones.tsv"}
    exact, disk, capped, again = (
        run_probe(tiny_run, ProbeConfig(**options, **extra))
        for extra in ({}, {"solver": "sgd"}, {"max_frames": 600}, {"max_frames": 600})
    )
    assert disk["accuracy"] == pytest.approx(exact["accuracy"], abs=0.06)
    assert without_speeds(capped) == without_speeds(again)
    assert capped["protocol"]["rows"] == {
        split: min(600, rows) for split, rows in exact["protocol"]["rows"].items()
    }
    assert capped["protocol"]["rows"]["train"] < exact["protocol"]["rows"]["train"]
    assert capped["controls"]["input"] == pytest.approx(exact["controls"]["input"], abs=0.1)

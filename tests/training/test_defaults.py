"""What a run chooses for itself: its preset, and the settings that follow the data."""

import json
import logging

import numpy as np
import pytest
import soxr
import torch
from helpers import EXACT, TINY_SERIES, crash_in_update, read_metrics, write_audio
from scipy.signal import butter, sosfilt

import cpc
from cpc.cli.train import parse
from cpc.config.defaults import announce
from cpc.modalities.series.framing import oscillation_frame
from cpc.runtime.settings import flatten
from cpc.training.setup import set_up


def chosen_for(folder, clips, rate, **settings):
    for number, clip in enumerate(clips):
        write_audio(folder / f"{number}.wav", clip, rate, subtype="FLOAT")
    return flatten(set_up(cpc.make_config(data=folder, **settings)).config)


def noise(seconds, rate, count=6):
    return np.random.default_rng(0).normal(0, 0.1, (count, round(seconds * rate)))


def test_upsampled_audio_gets_its_first_rate_and_band_back(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    clips = [soxr.resample(each, 6000, 48_000) for each in noise(3, 6000)]
    chosen = chosen_for(tmp_path, clips, 48_000)
    assert chosen["sample_rate"] == 8000 and 2700 <= chosen["max_hz"] <= 3200
    assert f"to {chosen['max_hz']:,g} Hz" in caplog.text and "where there is sound" in caplog.text
    assert chosen_for(tmp_path, clips, 48_000, sample_rate=48_000)["sample_rate"] == 48_000
    assert chosen_for(tmp_path, clips, 48_000, max_hz=20_000)["max_hz"] == 20_000


def test_a_loud_hum_does_not_hide_faint_high_sound(tmp_path):
    clips = 0.03 * noise(3, 32_000) + 0.9 * np.sin(2 * np.pi * 100 * np.arange(96_000) / 32_000)
    chosen = chosen_for(tmp_path, clips, 32_000)
    assert (chosen["sample_rate"], chosen["max_hz"], chosen["hop_ms"]) == (32_000, 16_000, 20)


def test_ultrasound_gets_a_high_band_and_short_frames(tmp_path):
    clips = sosfilt(butter(16, 20_000, "highpass", fs=250_000, output="sos"), noise(1, 250_000))
    chosen = chosen_for(tmp_path, clips[:, 5000:], 250_000)
    assert chosen["sample_rate"] == 250_000 and chosen["min_hz"] > 10_000 and chosen["hop_ms"] <= 4


@pytest.mark.parametrize("seconds", [0.1, 0.5])
def test_a_short_clip_holds_about_two_windows(seconds, tmp_path):
    assert 0.45 < chosen_for(tmp_path, noise(seconds, 16_000), 16_000)["window_seconds"] / seconds < 0.65


def test_silence_keeps_the_whole_band(tmp_path):
    clips = [np.zeros(16_000 + number) for number in range(6)]
    assert chosen_for(tmp_path, clips, 16_000)["max_hz"] == 8000


@pytest.mark.parametrize(
    ("period", "total", "frame"), [(3, 1e7, 16), (17, 1e7, 64), (99, 1e7, 128), (99, 1e4, 16)]
)
def test_a_frame_of_a_series_holds_four_periods_if_the_data_allows(period, total, frame):
    time = np.arange(2000.0)
    signals = np.stack([np.sin(2 * np.pi * time / period) + 0.01 * time, np.ones_like(time)], 1)
    signals[700] = np.nan
    assert oscillation_frame([signals, signals[:5]], total) == frame


@pytest.mark.parametrize(("samples", "expected"), [(128, ("batch", 2, 3)), (5000, ("recording", 32, 6))])
def test_the_context_and_the_negatives_follow_the_window(samples, expected):
    recordings = list(np.random.default_rng(0).standard_normal((12, samples, 1)))
    chosen = flatten(set_up(cpc.make_config(kind="series"), recordings).config)
    assert (chosen["negatives"], chosen["max_dilation"], chosen["context_layers"]) == expected


@pytest.mark.parametrize(
    ("flags", "preset"),
    [
        ("--kind audio --batch-size 5", "audio-conv"),
        ("--kind audio --minutes 2", "audio-conv"),
        ("--kind audio --minutes 15", "audio-medium"),
        ("--kind series --minutes 4", "series-medium"),
        ("--kind series --minutes=600", "series-large"),
        ("--kind audio --minutes 15 --preset audio-small", "audio-small"),
        ("--kind audio --minutes 15 --window-seconds 0.2", "audio-small"),
        ("--kind audio --encoder waveform", "audio-small"),
        ("--kind series --horizon=2", "series-small"),
        ("--kind image --image-size 64", "image-conv"),
        ("--kind image --minutes 60", "image-wide"),
        ("--kind image --minutes 15 --patch-size 8", "image-small"),
        ("--kind image --encoder resnet14", "image-small"),
        ("--kind image --encoder torchvision-resnet18", "image-conv"),
    ],
)
def test_the_budget_picks_a_size_and_flags_of_the_small_network_keep_it(flags, preset, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert parse([*flags.split(), "--device", "cpu"])[0].run.preset == preset


def test_a_gpu_gets_the_base_preset_or_hears_of_it(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr("cpc.runtime.device.choose_device", lambda _: torch.device("cuda"))
    assert cpc.make_config(kind="audio", minutes=8).run.preset == "audio-base"
    for preset, is_on_gpu in (("speech-small", False), ("speech-base", True), ("speech-small", True)):
        assert "GPU" not in caplog.text
        announce(cpc.make_config(preset), is_on_gpu)
    assert "--preset speech-base" in caplog.text


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_run_resumes_with_its_own_preset_whatever_is_the_default_now(is_recorded, sensors, tmp_path):
    settings = TINY_SERIES | EXACT | {"data": sensors, "out": tmp_path, "checkpoint_every": 2, "resume": True}
    with crash_in_update(4):
        cpc.train(cpc.make_config("series-small", **settings))
    if not is_recorded:  # As the first release wrote it.
        config = json.loads((tmp_path / "config.json").read_text())
        del config["training"]["preset"]
        (tmp_path / "config.json").write_text(json.dumps(config))
    assert cpc.train(cpc.make_config(**settings)).spec.network.context == "lstm"
    assert read_metrics(tmp_path)[-1]["step"] == 6


def test_a_users_context_meets_the_small_presets_latents_unless_a_preset_is_named(tones, tmp_path):
    settings = EXACT | {"data": tones, "out": tmp_path, "steps": 1, "batch_size": 64, "overwrite": True}
    for preset, width in ((None, 32), ("audio-conv", 1024)):
        model = cpc.train(
            cpc.make_config(preset, **settings), context=torch.nn.RNN(width, 4, batch_first=True)
        )
        assert model.latent_dim == width
        assert json.loads((tmp_path / "config.json").read_text())["training"]["batch_size"] == 64

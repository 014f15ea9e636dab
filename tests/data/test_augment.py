import numpy as np
import pytest
import torch
from helpers import tone

from cpc.data.batch import as_tensors
from cpc.modalities.audio.augment import augment_mel, augment_waveform
from cpc.modalities.audio.draws import draw_for_mel, draw_for_waveform
from cpc.modalities.audio.settings import AudioAugmentConfig
from encoders.networks.logmel import LogMel
from encoders.spec import AudioSpec

FRONT_END = LogMel(AudioSpec(16_000, mel_bands=80))
EVERYTHING = {"gain_db": 6, "colour_db": 6, "warp": 0.2, "reverb": 1, "noise": 1, "drop_time": 0.2}


@pytest.fixture(params=["mel", "waveform"])
def view(request):
    """Mel power (batch, frames, bands) of 48 views of a clip, by either route."""

    def augment(clip, seed=0, length=None, **settings):
        x, rng = torch.from_numpy(clip)[None, :, None].expand(48, -1, 1), np.random.default_rng(seed)
        config, lengths = AudioAugmentConfig(**settings), torch.full((48,), length or len(clip))
        if request.param == "waveform":
            draws = as_tensors(draw_for_waveform(config, rng, x.shape, 160))
            return FRONT_END.power(augment_waveform(x, lengths, 160, draws))[:, :, 0]
        power = FRONT_END.power(x)
        draws = as_tensors(draw_for_mel(config, rng, power.shape[:3], FRONT_END.centres_hz))
        return augment_mel(power, FRONT_END.geometry.frames(lengths), draws)[:, :, 0]

    return augment


def decibels(power):
    return 10 * power.log10()


def burst():
    return np.concatenate([np.zeros(4000, np.float32), tone(2000, 0.25), np.zeros(8000, np.float32)])


def test_draws_differ_by_item_and_view_but_repeat_for_a_seed(view):
    first = view(tone(700), **EVERYTHING)
    assert torch.equal(first, view(tone(700), **EVERYTHING))
    assert not torch.allclose(first, view(tone(700), seed=1, **EVERYTHING))
    assert not torch.allclose(first[0], first[1])


def test_gain_spans_its_range(view):
    change = decibels(view(tone(700), gain_db=6).sum((1, 2)) / view(tone(700)).sum((1, 2)))
    assert -6.01 < change.min() < -4 and 4 < change.max() < 6.01


def test_colour_is_a_smooth_filter(view):
    noise = np.random.default_rng(0).normal(size=16_000).astype(np.float32)
    change = decibels(view(noise, colour_db=10).mean(1) / view(noise).mean(1))
    assert change.std(1).mean() > 2 and change.diff().abs().mean() < 0.5


def test_warp_moves_frequency_within_its_range_and_keeps_timing(view):
    power = view(burst(), warp=0.2)
    ratio = FRONT_END.centres_hz[power.sum(1).argmax(1)] / 2000
    assert 1 / 1.25 < ratio.min() < 0.88 and 1.14 < ratio.max() < 1.25
    assert (power[:, 22:51].sum((1, 2)) > 0.999 * power.sum((1, 2))).all()


def test_noise_has_the_asked_level_however_much_padding_follows(view):
    clip = np.concatenate([np.random.default_rng(0).normal(size=8000), np.zeros(24_000)]).astype(np.float32)
    clean = view(clip)[:, :45]
    added = view(clip, length=8000, noise=1, noise_snr_db=-20)[:, :45] - clean
    snr = decibels(clean.mean((1, 2)) / added.mean((1, 2)))
    assert -21 < snr.min() < -17 and 2 < snr.max() < 6.5


def test_reverberation_follows_a_sound_and_never_precedes_it(view):
    energy = view(burst(), reverb=1).sum(2)
    assert (energy[:, :22] < 1e-6).all() and (energy[:, 51] > 1e-3).all()
    assert (energy[:, 51:55].sum(1) > energy[:, 70:74].sum(1)).all()


def test_the_asked_share_of_time_is_dropped(view):
    energy = view(tone(700, 2), drop_time=0.3).sum(2) / view(tone(700, 2)).sum(2)
    assert energy.mean().item() == pytest.approx(0.7, abs=0.04)


def test_waveform_padding_stays_zero():
    x, lengths = torch.randn(2, 4000, 2), torch.tensor([4000, 1500])
    x[1, 1500:] = 0
    draws = draw_for_waveform(AudioAugmentConfig(**EVERYTHING), np.random.default_rng(0), x.shape, 160)
    augmented = augment_waveform(x, lengths, 160, as_tensors(draws))
    assert augmented[1, :1500].any() and not augmented[1, 1500:].any()

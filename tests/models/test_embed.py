import copy
import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import soundfile
import torch
import torchaudio
from helpers import small_model, tone, write_audio

import encoders
from encoders import InputError
from encoders.io.audio import Converter, Sound
from encoders.models.pooling import POOLS_OVER_TIME, pool_pieces, pool_segments
from encoders.networks.logmel import LogMel
from encoders.spec import AudioSpec


@pytest.fixture(scope="module")
def model(tiny_run):
    return encoders.load(tiny_run)


def test_embed_gives_frames_times_and_pools(model, tmp_path):
    path = write_audio(tmp_path / "clip.flac", tone(440))
    context, latent = model.embed(path), model.embed(str(path), layer="latent")
    assert not model.training and not context.requires_grad
    assert (context.shape, latent.shape) == ((model.geometry.frames(16_000), 24), (len(context), 16))
    torch.testing.assert_close(model.embed(path, pool="mean"), context.mean(0))
    times = model.frame_times(len(context))
    assert times[0] == model.encoder.geometry.receptive_field / 32_000 and times[-1] < 1


def test_other_float_types_give_like_features(model):
    clip = torch.from_numpy(tone(440)) + 0.1 * torch.randn(16_000)
    expected = model.embed(clip)
    torch.testing.assert_close(model(clip.double()[None, :, None]).context[0], expected)
    torch.testing.assert_close(model.embed(clip.bfloat16()), expected, atol=0.05, rtol=0)
    torch.testing.assert_close(copy.deepcopy(model).half().embed(clip).float(), expected, atol=0.05, rtol=0)


def test_no_state_passes_from_file_to_file(model):
    first = model.embed(tone(440))
    model.embed(tone(2000))
    assert torch.equal(first, model.embed(tone(440)))


def test_other_rates_channels_and_integer_types_give_the_same_features(model):
    def chord(rate):
        return sum(
            tone(hz, rate=rate, level=0.01) * tone(hz / 200, rate=rate, level=1)
            for hz in range(100, 7300, 97)
        )

    expected = model.embed(chord(16_000))[3:-3]
    stereo = np.stack([2 * chord(44_100), np.zeros(44_100)], axis=1)
    for array, rate in [(stereo, 44_100), (torch.from_numpy(chord(16_000)), None)]:
        assert (
            model.embed(array, sample_rate=rate)[3:-3] - expected
        ).abs().mean() < 0.03 * expected.abs().mean()
    pcm = np.rint(chord(16_000) * 32_768).astype(np.int16)
    torch.testing.assert_close(model.embed(pcm), model.embed(pcm / 32_768))


def test_resampling_in_blocks_equals_resampling_at_once():
    x = np.random.default_rng(0).normal(size=(30_000, 1)).astype(np.float32)
    whole, pieces = (
        np.concatenate(
            list(Converter(16_000, 1).convert(Sound(44_100, each) for each in np.array_split(x, n)))
        )
        for n in (1, 7)
    )
    np.testing.assert_allclose(pieces, whole, atol=1e-6)


def test_discarded_energy_is_measured_and_warned_about(model):
    mix = tone(1000, rate=48_000, level=0.1) + tone(15_000, rate=48_000, level=0.2) + 0.3
    with pytest.warns(UserWarning, match="discards 80% of its energy"):
        model.embed(mix, sample_rate=48_000)


def test_log_mel_matches_torchaudio():
    front_end, x = LogMel(AudioSpec(16_000, frame_ms=32)), torch.randn(2, 4000)
    reference = torchaudio.transforms.MelSpectrogram(16_000, 512, hop_length=160, n_mels=40, center=False)
    scale = reference.mel_scale.fb.sum(0) * torch.hann_window(512).square().sum()
    torch.testing.assert_close(
        front_end.power(x[..., None])[:, :, 0], reference(x).mT / scale, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("absent.wav", {}, "absent.wav: no such file"),
        (__file__, {}, "not readable as audio"),
        (np.zeros(50), {}, "too short"),
        (np.zeros((2, 8000)), {}, "transpose"),
        (np.zeros((8000, 1, 1)), {}, "shape"),
        (np.full(8000, np.nan), {}, "NaN"),
        (np.full(8000, 1e25), {}, "absurdly large"),
        (np.zeros((8000, 0)), {}, "shape"),
        (np.zeros(8000), {"sample_rate": "16000"}, "sample rate"),
        (np.zeros(8000), {"layer": "z"}, "`layer` must be"),
        (np.zeros(8000), {"pool": "max"}, "`pool` max is not for audio"),
        (np.zeros(8000), {"sample_rate": 0}, "sample rate"),
    ],
)
def test_bad_input_names_its_cause(model, source, options, message):
    with pytest.raises(InputError, match=message):
        model.embed(source, **options)


def test_a_model_with_two_channels_takes_mono_but_not_three():
    model = small_model(channels=2)
    assert torch.equal(model.embed(tone(440)), model.embed(np.stack([tone(440)] * 2, axis=1)))
    with pytest.raises(InputError, match="3 channels"):
        model.embed(np.zeros((8000, 3)))


@pytest.fixture
def bare(tiny_run, tmp_path):
    for name in ("config.json", "model.safetensors"):
        shutil.copy(tiny_run / name, tmp_path)
    return tmp_path


def test_two_files_are_a_model(model, bare):
    assert torch.equal(encoders.load(bare).embed(tone(440)), model.embed(tone(440)))


def test_weights_load_strictly(bare):
    weights = safetensors.torch.load((bare / "model.safetensors").read_bytes())
    weights.popitem()
    safetensors.torch.save_file(weights, bare / "model.safetensors")
    with pytest.raises(InputError, match="does not match"):
        encoders.load(bare)


def test_missing_damaged_and_newer_folders_are_refused(bare):
    with pytest.raises(InputError, match="no run folder"):
        encoders.load(bare / "absent")
    config = json.loads((bare / "config.json").read_text())
    for text, message in [(json.dumps(config | {"format_version": 99}), "Upgrade"), ("{", "damaged")]:
        (bare / "config.json").write_text(text)
        with pytest.raises(InputError, match=message):
            encoders.load(bare)


@pytest.mark.filterwarnings("ignore:Resampling")
def test_every_real_format_embeds_or_is_too_short(model, real_data):
    files = [path for path in (real_data / "audio-formats").glob("*/*") if path.suffix != ".txt"]
    assert len(files) == 29
    for path in files:
        if (
            path.parent.name == "scipy"
            and soundfile.info(path).duration < model.geometry.min_samples / 16_000
        ):
            with pytest.raises(InputError, match="too short"):
                model.embed(path)
        else:
            assert model.embed(path).isfinite().all(), path


def test_one_utterance_gives_like_features_in_every_encoding(model, real_data):
    folder = real_data / "audio-formats" / "converted"
    expected = model.embed(folder / "speech-original.flac")
    for path in folder.glob("speech-*"):
        features = model.embed(path)
        if path.stem in ("speech-pcm8", "speech-ulaw"):
            assert torch.cosine_similarity(features.flatten(), expected.flatten(), 0) > 0.9, path
        else:
            torch.testing.assert_close(features, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("pool", POOLS_OVER_TIME)
def test_pooling_in_pieces_and_by_segment_gives_the_plain_statistics(pool):
    frames = 50 + torch.randn(90, 4)
    plain = {"mean": frames.mean(0), "std": frames.std(0, correction=0), "max": frames.amax(0)}
    expected = torch.cat([plain[name] for name in pool.split("-")])
    torch.testing.assert_close(
        pool_pieces(frames.tensor_split([1, 1, 40]), pool), expected, atol=1e-4, rtol=0
    )
    segments = torch.tensor([1] * 90 + [0] * 5 + [-1] * 5)
    torch.testing.assert_close(
        pool_segments(torch.cat([frames, 99 + frames[:10]]), segments, 2, pool)[1], expected
    )

from functools import cache

import numpy as np
import pytest
import torch
from helpers import NETWORKS, small_image_model, small_model, write_audio
from hypothesis import given, settings
from hypothesis import strategies as st

import encoders
from encoders.models.build import build_model
from encoders.networks.catalogue import NetworkSpec
from encoders.spec import AudioSpec, ModelSpec

SIGNAL = np.random.default_rng(0).normal(0, 0.1, 9001).astype(np.float32)


@cache
def network(encoder, context, delay):
    return small_model(encoder, context, context_delay=delay).eval()


def whole(model, signal, layer):
    return getattr(model(torch.from_numpy(signal)[None, :, None]), layer)[0].detach()


def streamed(stream, chunks):
    return torch.cat([*map(stream.push, chunks), stream.flush()])


@pytest.mark.parametrize(("encoder", "context"), NETWORKS)
@settings(max_examples=12)
@given(
    cuts=st.lists(st.integers(0, len(SIGNAL)), max_size=25),
    length=st.integers(2200, len(SIGNAL)),
    delay=st.sampled_from([0, 2]),
    layer=st.sampled_from(["latent", "context"]),
)
def test_any_chunking_gives_the_whole_features(encoder, context, cuts, length, delay, layer):
    model, signal = network(encoder, context, delay), SIGNAL[:length]
    frames = streamed(model.stream(layer=layer), np.split(signal, sorted(cuts)))
    torch.testing.assert_close(frames, whole(model, signal, layer), atol=1e-4, rtol=0)


@pytest.mark.parametrize("encoder", ["mel", "waveform"])
@pytest.mark.parametrize("layer", ["latent", "context"])
def test_each_frame_arrives_exactly_at_the_stated_latency(encoder, layer):
    model = network(encoder, "gru", 2)
    stream = model.stream(layer=layer)
    arrivals = [(n + 1) / 16_000 for n in range(2500) for _ in stream.push(SIGNAL[n : n + 1])]
    assert len(arrivals) > 3
    np.testing.assert_allclose(arrivals, model.frame_times(len(arrivals)) + stream.latency, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Resampling")
def test_a_stream_resamples_scales_pcm_and_starts_again_after_a_flush():
    model, pcm = network("mel", "lstm", 2), (np.stack([SIGNAL, SIGNAL[::-1]], 1) * 32768).astype(np.int16)
    stream = model.stream(sample_rate=44_100)
    for _ in range(2):
        frames = streamed(stream, np.split(pcm, [1, 2, 2, 700, 5000]))
        torch.testing.assert_close(frames, model.embed(pcm / 32768, sample_rate=44_100), atol=1e-4, rtol=0)
    assert stream.flush().shape == (0, model.context_dim)


def test_frames_further_apart_than_their_field():
    audio = AudioSpec(16_000, frame_ms=10, hop_ms=30, mel_bands=8)
    model = build_model(ModelSpec(audio=audio, network=NetworkSpec(context_dim=8))).eval()
    frames = streamed(model.stream(), np.array_split(SIGNAL, 70))
    torch.testing.assert_close(frames, whole(model, SIGNAL, "context"), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("encoder", "context"), [("waveform", "transformer"), ("mel", "lstm"), ("conv", "conv")]
)
def test_memory_stays_constant(encoder, context):
    def size(value):
        if isinstance(value, list | tuple):
            return sum(map(size, value))
        return value.untyped_storage().nbytes() if torch.is_tensor(value) else getattr(value, "nbytes", 0)

    stream, sizes = network(encoder, context, 2).stream(), []
    for _ in range(30):
        stream.push(SIGNAL[:3200])
        sizes.append(size(list(vars(stream).values())))
    assert 0 < sizes[3] == sizes[-1]


def test_a_file_of_many_blocks_equals_one_pass(tmp_path):
    model, signal = network("mel", "gru", 2), np.tile(SIGNAL, 130)
    path, expected = (
        write_audio(tmp_path / "long.wav", signal, subtype="FLOAT"),
        whole(model, signal, "context"),
    )
    torch.testing.assert_close(model.embed(path), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(model.embed(signal, pool="mean"), expected.mean(0), atol=1e-4, rtol=0)


def test_a_bad_chunk_is_explained_and_costs_nothing():
    model = network("mel", "gru", 0)
    stream = model.stream()
    first = stream.push(SIGNAL[:4000])
    for chunk, message in (
        (np.full(9, np.nan), "NaN"),
        (np.zeros((1, 320)), "transpose"),
        (b"pcm", "numbers"),
    ):
        with pytest.raises(encoders.InputError, match=message):
            stream.push(chunk)
    frames = torch.cat([first, streamed(stream, [SIGNAL[4000:]])])
    torch.testing.assert_close(frames, whole(model, SIGNAL, "context"), atol=1e-4, rtol=0)
    with pytest.raises(encoders.InputError, match="sample rate"):
        model.stream(sample_rate=0)
    with pytest.raises(encoders.InputError, match="cannot stream"):
        small_image_model().stream()


def test_the_wrong_kind_of_input_names_the_right_one(tones, pictures):
    with pytest.raises(encoders.InputError, match="takes audio"):
        network("mel", "gru", 0).embed(pictures / "lying" / "00.png")
    with pytest.raises(encoders.InputError, match="takes images"):
        small_image_model().embed(tones / "low" / "low0.wav")


def test_a_batch_of_pcm_is_scaled():
    model, pcm = network("mel", "gru", 0), torch.randint(-9000, 9000, (2, 2000, 1), dtype=torch.int16)
    torch.testing.assert_close(model(pcm), model(pcm / 32768))

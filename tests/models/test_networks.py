import pytest
import torch
from helpers import NETWORKS, small_model, tone
from hypothesis import given
from hypothesis import strategies as st
from plain_reference import plain_waveform_latents

import cpc
import encoders.models.audio
import encoders.networks.causal_transformer
import encoders.networks.waveform
from encoders import Geometry, InputError
from encoders.models.build import build_model
from encoders.networks.gru import run_gru

every_network = pytest.mark.parametrize(("encoder", "context"), NETWORKS)


@every_network
def test_nothing_past_the_look_ahead_reaches_a_frame_in_train_mode(encoder, context):
    model, x, frame = small_model(encoder, context).double().train(), torch.randn(2, 12_000, 1).double(), 11
    horizon = int(model.frame_times(frame + 1)[frame] * model.sample_rate + model.geometry.look_ahead + 0.25)
    later, earlier = x.clone(), x.clone()
    later[:, horizon:] += 5
    earlier[:, horizon - 1] += 1e4
    for before, after in zip(model(x)[:2], model(later), strict=False):
        assert torch.equal(before[:, : frame + 1], after[:, : frame + 1])
    assert not torch.equal(model(x).context[:, frame], model(earlier).context[:, frame])


def test_a_delay_moves_the_context_but_not_the_latents_or_their_times():
    prompt, delayed, x = small_model(context_delay=0), small_model(context_delay=2), torch.randn(1, 9000, 1)
    assert torch.equal(delayed(x).latent, prompt(x).latent[:, :-2])
    assert torch.equal(delayed(x).context, prompt(x).context[:, 2:])
    assert torch.equal(delayed.frame_times(9), prompt.frame_times(9))


@every_network
def test_features_ignore_padding_and_batch_mates(encoder, context):
    model, lengths = small_model(encoder, context).train(), [7001, 3333, 5000]
    x = torch.randn(3, 8000, 1)
    for row, length in enumerate(lengths):
        x[row, length:] = torch.nan
    out = model(x, torch.tensor(lengths))
    for row, length in enumerate(lengths):
        alone = model(x[row : row + 1, :length])
        frames = alone.latent.shape[1]
        assert out.lengths[row] == frames
        torch.testing.assert_close(out.latent[row, :frames], alone.latent[0], atol=1e-4, rtol=0)
        torch.testing.assert_close(out.context[row, :frames], alone.context[0], atol=1e-4, rtol=0)
        assert not out.context[row, frames:].any()
    out.context.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@every_network
def test_chunked_inference_equals_the_whole(encoder, context, monkeypatch):
    model, x, lengths = (
        small_model(encoder, context).eval(),
        torch.randn(2, 15_000, 1),
        torch.tensor([15_000, 8111]),
    )
    whole = model(x, lengths)
    monkeypatch.setattr(encoders.networks.causal_transformer, "ATTENTION_SPAN", 3)
    for layer in ("latent", "context"):
        chunked = encoders.networks.waveform.zero_padding(
            model.features(x, lengths, layer, 1300), whole.lengths
        )
        torch.testing.assert_close(chunked, getattr(whole, layer), atol=1e-4, rtol=0)


@pytest.mark.parametrize("norm", ["layer", "none"])
@pytest.mark.parametrize("form", ["convolution", "halves", "tiles"])
@pytest.mark.parametrize("channels", [2, 5])
def test_waveform_encoder_equals_ordinary_convolutions(norm, form, channels, monkeypatch):
    monkeypatch.setattr(encoders.networks.waveform, "CPU_SLICE_NUMBERS", 25_000)
    monkeypatch.setattr(encoders.networks.convolution, "CPU_CONVOLVES_QUICKLY", form == "convolution")
    monkeypatch.setattr(encoders.networks.convolution, "LEAST_TILED_OUTPUTS", 0 if form == "tiles" else 1e9)
    encoder = small_model("waveform", channels=channels, encoder_norm=norm).encoder.double()
    for weight in encoder.norms.parameters():
        torch.nn.init.normal_(weight)
    x = torch.randn(5, 3001, channels, dtype=torch.float64, requires_grad=True)
    fast, plain = encoder(x), plain_waveform_latents(encoder, x)
    torch.testing.assert_close(fast, plain)
    upstream, inputs = torch.randn_like(plain), [x, *encoder.parameters()]
    torch.testing.assert_close(
        torch.autograd.grad(fast, inputs, upstream), torch.autograd.grad(plain, inputs, upstream)
    )


def test_the_folded_norm_stays_exact_where_the_filters_reject_an_offset():
    encoder = small_model("waveform").encoder.requires_grad_(False)
    encoder.convs[0].weight -= encoder.convs[0].weight.mean(2, keepdim=True)
    x = 0.9 + 1e-3 * torch.randn(2, 3001, 1)
    fast = encoder(x)
    torch.testing.assert_close(
        fast, plain_waveform_latents(encoder.double(), x.double()).float(), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("batch", [1, 3])
def test_the_looped_gru_equals_torchs_and_carries_its_state(batch, monkeypatch):
    context, latent = small_model(context="gru", context_layers=2).context, torch.randn(batch, 90, 16)
    latent[0, 7] *= 1e4
    expected = context.rnn(latent)
    monkeypatch.delattr(torch.nn.GRU, "forward")
    with torch.no_grad():
        first, state = context(latent[:, :40])
        second, state = context(latent[:, 40:], state)
    torch.testing.assert_close((torch.cat([first, second], 1), state), expected)


def test_the_looped_gru_has_torchs_gradients():
    rnn = torch.nn.GRU(5, 7, 2, batch_first=True).double()
    x, state = (torch.randn(*shape).double().requires_grad_() for shape in ((3, 11, 5), (2, 3, 7)))
    inputs, fast, plain = [x, state, *rnn.parameters()], run_gru(rnn, x, state), rnn(x, state)
    upstream = [torch.randn_like(each) for each in plain]
    expected = torch.autograd.grad(plain, inputs, upstream)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(fast, inputs, upstream, retain_graph=True), expected)


def test_functional_transforms_get_the_same_gradient():
    model, x = small_model("waveform", "gru").double(), torch.randn(2, 6000, 1).double().requires_grad_()

    def total(x):
        return model(x).context.square().sum()

    torch.testing.assert_close(torch.func.grad(total)(x), torch.autograd.grad(total(x), x)[0])


def test_the_paper_preset_has_the_papers_shape():
    model = build_model(cpc.make_config("speech-paper").model)
    out = model(torch.randn(1, 20_480, 1))
    assert (model.geometry.hop, model.geometry.receptive_field) == (160, 465)
    assert (out.latent.shape, out.context.shape) == ((1, 128, 512), (1, 128, 256))


@pytest.mark.parametrize("preset", ["speech-small", "speech-conv", "speech-base", "speech-paper"])
def test_speech_presets_look_at_most_50_ms_ahead(preset):
    model = build_model(cpc.make_config(preset).model)
    assert model.geometry.look_ahead / model.sample_rate <= 0.05


def test_transformer_sees_a_bounded_window_and_only_relative_positions():
    context, latent = small_model(context="transformer").context.double(), torch.randn(1, 40, 16).double()
    torch.nn.init.normal_(context.distance_bias)
    reach = 2 * (5 - 1)
    whole, shifted = context(latent)[0], context(latent[:, 13:])[0]
    torch.testing.assert_close(whole[:, 13 + reach :], shifted[:, reach:])
    assert not torch.allclose(whole[:, 12 + reach], shifted[:, reach - 1], atol=1e-9, rtol=0)


def test_the_dilated_context_equals_torchs_convolutions_and_has_its_stated_field():
    context = small_model(
        context="conv", context_layers=5, max_dilation=4, context_skip=False
    ).context.double()
    latent = torch.randn(2, 40, 16, dtype=torch.float64, requires_grad=True)
    x = context.project(latent)
    for block, dilation in zip(context.blocks, [1, 2, 4, 1, 2], strict=True):
        padded = torch.nn.functional.pad(block.norm(x).mT, (dilation, 0))
        filters = torch.stack(block.convolution.weight.chunk(2, 1), 2)
        joined = torch.nn.functional.conv1d(padded, filters, block.convolution.bias, dilation=dilation)
        x = x + block.mix(joined.mT.relu())
    torch.testing.assert_close(found := context(latent)[0], context.norm(x))
    seen = torch.autograd.grad(found[0, -1, 0], latent)[0][0].any(1)
    assert seen.sum() == context.field == 11 and seen[-11:].all()


@pytest.mark.parametrize(
    "settings",
    [{"mel_bands": 2}, {"mel_bands": 37, "band_stride": 2, "channels": 2}, {"mel_stack": 1, "mel_stride": 3}],
)
def test_the_conv_encoder_gives_its_stated_shape_from_the_shortest_input_on(settings):
    encoder = small_model("conv", **settings).encoder
    for samples in range(encoder.geometry.min_samples, 4000, 171):
        latent = encoder(torch.randn(2, samples, settings.get("channels", 1)))
        assert latent.shape == (2, encoder.geometry.frames(samples), encoder.dim)


def test_the_conv_encoder_hears_no_edge_in_a_steady_sound():
    latent = small_model("conv").encoder(torch.from_numpy(tone(1000))[None, :, None])[0]
    torch.testing.assert_close(latent, latent[5].expand_as(latent), atol=0.05, rtol=0)


layers = st.builds(lambda hop, more, pad: Geometry(hop, hop + 2 * pad + more, pad), *[st.integers(1, 4)] * 3)


@given(st.lists(layers, min_size=1, max_size=3), st.integers(200, 400))
def test_geometry_describes_a_stack_of_convolutions(stack, samples):
    geometry = Geometry.of_stack(stack)
    x = y = torch.ones(1, 1, samples + 2 * geometry.receptive_field, requires_grad=True)
    for layer in stack:
        y = torch.nn.functional.conv1d(
            y, torch.ones(1, 1, layer.receptive_field), None, layer.hop, layer.padding
        )
    assert y.shape[2] == geometry.frames(x.shape[2])
    frame = geometry.edge_frames
    seen = torch.autograd.grad(y[0, 0, frame], x)[0].flatten().nonzero()
    assert len(seen) == geometry.receptive_field
    assert (seen.min() + seen.max() + 1) / 2 == geometry.centres(frame)


def test_initial_weights_depend_on_the_seed_alone_and_leave_the_global_generator():
    state, first = torch.get_rng_state(), small_model(seed=3).state_dict()
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(5)
    torch.testing.assert_close(first, small_model(seed=3).state_dict(), atol=0, rtol=0)
    assert not torch.equal(first["context.rnn.weight_hh_l0"], small_model(seed=4).context.rnn.weight_hh_l0)


@pytest.mark.parametrize(
    ("x", "lengths", "message"),
    [
        (torch.zeros(2, 8000), None, r"\(batch, time, 1\)"),
        (torch.zeros(2, 8000, 1, dtype=torch.int64), None, "floats"),
        (torch.zeros(2, 10, 1), None, "too short"),
        (torch.zeros(2, 8000, 1), torch.tensor([9000, 10]), "at most 8000"),
    ],
)
def test_a_wrong_batch_says_what_the_model_takes(x, lengths, message):
    with pytest.raises(InputError, match=message):
        small_model()(x, lengths)

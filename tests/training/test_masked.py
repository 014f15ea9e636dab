import numpy as np
import pytest
import torch
from helpers import TINY_IMAGES, read_metrics, slow, tone
from hypothesis import given
from hypothesis import strategies as st

import cpc
import encoders
from cpc.objective.masked import draw_masks
from encoders import InputError
from encoders.models.build import build_model
from encoders.networks import bidirectional

SMALL = {"objective": "masked", "latent_dim": 16, "context_dim": 16, "encoder_width": 16}


def speech_model():
    return build_model(cpc.make_config("speech-small", attention_window=4, **SMALL).model).eval()


@given(st.integers(1, 3), st.integers(0, 2), st.lists(st.integers(1, 20), min_size=1, max_size=4))
def test_targets_are_the_hidden_frames_that_overlap_no_visible_one(span, overlap, lengths):
    hidden, scored = draw_masks(np.array(lengths), (20,), span, 0.4, overlap, np.random.default_rng(span))
    for row, length in enumerate(lengths):
        expected = [
            t < length and hidden[row, max(0, t - overlap) : min(length, t + overlap + 1)].all()
            for t in range(20)
        ]
        assert list(scored[row]) == expected and any(expected) and not hidden[row, length:].any()


@pytest.mark.parametrize("shape", [(2000,), (60, 60)])
def test_about_the_asked_share_is_hidden(shape):
    hidden, _ = draw_masks(np.full(20, shape[0]), shape, 2, 0.4, 1, np.random.default_rng(0))
    assert hidden.mean() == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize("kind", ["audio", "image"])
def test_a_hidden_latent_cannot_affect_any_output_and_a_visible_one_reaches_both_ways(kind):
    model = (
        speech_model()
        if kind == "audio"
        else build_model(cpc.make_config("image-small", image_size=32, **SMALL).model)
    )
    latent = torch.randn(2, 5, *[4] * (kind == "image"), 16)
    hidden = torch.rand(latent.shape[:-1]) < 0.5
    hidden[:, 2] = False

    def context(x):
        found = model.context(x, hidden=hidden)
        return found[0] if kind == "audio" else found

    assert torch.equal(context(latent), context(torch.where(hidden[..., None], torch.nan, latent)))
    moved = (context(latent.index_fill(1, torch.tensor(2), 3)) - context(latent)).abs()
    assert moved[:, 1].max() > 1e-3 and moved[:, 3].max() > 1e-3


def test_the_loss_equals_a_plain_loop():
    head, (context, latent) = cpc.InfoNCE(6, 6, negatives="recording", masked=True), torch.randn(2, 3, 7, 6)
    scored = torch.rand(3, 7) < 0.5
    logits = head.scorers(context) @ latent.mT / head.temperature
    expected = torch.stack([-logits[b, t].log_softmax(0)[t] for b, t in scored.nonzero()]).mean()
    torch.testing.assert_close(head(context, latent, scored=scored).loss, expected)
    with pytest.raises(InputError, match="scored"):
        head(context, latent)


def test_padded_chunked_and_piecewise_features_equal_those_of_one_pass(monkeypatch):
    model, x = speech_model(), torch.randn(2, 24_000, 1)
    alone = model(x[1:, :15_000]).context[0]
    monkeypatch.setattr(bidirectional, "ATTENTION_SPAN", 4)
    padded = model(x, torch.tensor([24_000, 15_000])).context[1, : len(alone)]
    pieces = torch.cat(list(model.pieces(np.split(x[1, :15_000].numpy(), 15), "context")))
    torch.testing.assert_close((padded, pieces), (alone, alone), atol=1e-4, rtol=0)


def test_a_bidirectional_model_refuses_to_stream():
    assert len(speech_model().embed(tone(440))) == 48
    with pytest.raises(InputError, match="cannot stream"):
        speech_model().stream()


@pytest.mark.parametrize("data", ["tones", slow("pictures"), slow("sensors"), "questions"])
def test_every_kind_trains_and_passes_the_audit(data, request, cli, tmp_path):
    flags = ["--data", request.getfixturevalue(data)]
    small = ["--context-dim", 16, "--latent-dim", 16, "--steps", 2, "--batch-size", 4, "--device", "cpu"]
    assert cli("train", *flags, "--out", tmp_path, "--objective", "masked", *small)[0] == 0
    assert read_metrics(tmp_path)[-1]["predicted_steps"] == [0] and read_metrics(tmp_path)[-1]["val_loss"] > 0
    assert (result := cpc.audit(tmp_path)).passed, str(result)
    assert cli("probe", tmp_path, *flags)[0] == 0
    if data in ("pictures", "sensors"):
        assert cli("export", tmp_path, "--out", tmp_path / "model.onnx")[0] == 0


@pytest.mark.slow
def test_the_speech_preset_leaves_chance_on_real_speech(librispeech, tmp_path):
    data = librispeech / "by-speaker.tsv"
    cpc.train(cpc.make_config("speech-small", data=data, out=tmp_path, objective="masked", steps=200))
    row = read_metrics(tmp_path)[-1]
    assert row["val_loss"] < row["val_chance_loss"] - 0.1


def test_the_audit_sees_a_mask_that_hides_nothing(monkeypatch):
    attend = bidirectional._Bidirectional._attend
    monkeypatch.setattr(
        bidirectional._Bidirectional, "_attend", lambda self, x, _, mask: attend(self, x, None, mask)
    )
    checks = cpc.audit(speech_model()).checks
    assert not checks["future"].passed and not checks["noise_bound"].passed


@pytest.mark.slow
def test_the_bound_on_an_autoregressive_process_nears_what_both_sides_tell(tmp_path):
    """At r = 0.9, the past tells 0.830 nats about a step, and both sides 1.127."""
    from scipy.signal import lfilter

    series = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(1500, 80)))[:, 48:, None]
    settings = SMALL | {"frame_samples": 1, "window_frames": 32, "mask_share": 0.1, "attention_window": 2}
    settings |= dict.fromkeys(("scale", "signal_jitter", "time_warp", "turn"), 0) | {"encoder_layers": 1}
    settings |= {"steps": 300, "transformer_rate": 1e-2, "learning_rate": 1e-2, "context_layers": 1}
    cpc.train(cpc.make_config("series-small", out=tmp_path, device="cpu", **settings), dataset=series)
    assert 0.87 < read_metrics(tmp_path)[-1]["bound"] < 1.2


@pytest.mark.slow
def test_a_vit_trains_and_exports(pictures, cli, tmp_path):
    cpc.train(cpc.make_config("image-vit", data=pictures, out=tmp_path, **TINY_IMAGES | {"patch_size": 6}))
    assert encoders.load(tmp_path).embed(pictures / "lying" / "00.png", layer="latent").shape == (6, 6, 16)
    assert cli("export", tmp_path, "--out", tmp_path / "model.onnx")[0] == 0


@pytest.mark.parametrize(
    "settings", [{"context": "gru"}, {"horizon": 3}, {"objective": "causal", "mask_span": 2}]
)
def test_flags_of_the_other_objective_are_refused(settings):
    with pytest.raises(InputError, match="`objective` masked"):
        cpc.make_config("speech-small", **{"objective": "masked"} | settings)


def test_masked_images_take_negatives_from_the_row(pictures, tmp_path):
    settings = TINY_IMAGES | {"horizon": 1, "directions": 1, "patch_stride": 4, "negatives": "row"}
    cpc.train(cpc.make_config(data=pictures, out=tmp_path, objective="masked", **settings))
    assert read_metrics(tmp_path)[-1]["chance"] == pytest.approx(1 / 4)

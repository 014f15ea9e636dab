import numpy as np
import pytest
import scipy.linalg
import torch
from helpers import EXACT, tone

import cpc
import encoders
from cpc.training.discriminant import neighbour_discriminant
from encoders.networks.discriminant import DiscriminantProjection

SMALL = EXACT | {"conv_channels": (4,), "encoder_width": 16, "context_dim": 16, "window_seconds": 0.4}
HUMS = [tone(200 * n, 0.6) + np.random.default_rng(n).normal(0, 0.01, 9600).astype("f4") for n in range(1, 9)]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def train(out, **settings):
    return cpc.train(cpc.make_config("speech-conv", out=out, **SMALL | {"steps": 4} | settings), dataset=HUMS)


def fitted(windows, rank):
    projection = DiscriminantProjection(windows[0].shape[1], rank).to(windows[0])
    assert torch.equal(projection(windows[0]), windows[0])
    projection.load_state_dict(neighbour_discriminant(windows, projection.rank))
    return projection


def plain_discriminant(windows, rank):
    """Give the directions (dim, rank) by loops, and by SciPy's generalised eigenproblem."""
    windows = [window.numpy() for window in windows]
    changes = [window - window.mean(0) for window in windows]
    total = np.cov(np.concatenate(changes).T, bias=True)
    axes = np.linalg.svd(total)[0][:, :rank]
    frames = [
        (owner, frame, change @ axes / np.linalg.norm(change @ axes))
        for owner in range(len(windows))
        for frame, change in zip(windows[owner], changes[owner], strict=True)
    ]
    scatters = []
    for owner, frame, key in frames:
        others = sorted((each for each in frames if each[0] != owner), key=lambda each: -each[2] @ key)
        scatters += [np.outer(frame - other, frame - other) / 2 for _, other, _ in others[:8]]
    within = np.mean(scatters, 0) + np.cov(np.stack([window.mean(0) for window in windows]).T, bias=True)
    within += 0.3 * within.diagonal().mean() * np.eye(len(within))
    return torch.from_numpy(scipy.linalg.eigh(total, within)[1][:, -rank:].copy())


@pytest.mark.parametrize("rank", [3, 7])
def test_it_gives_the_distances_of_a_plain_discriminant_and_keeps_the_rest(rank, monkeypatch):
    monkeypatch.setattr("cpc.training.discriminant.QUERIES_AT_ONCE", 16)
    mixing = torch.randn(7, 7, dtype=torch.float64)
    windows = [(torch.randn(n, 7) + torch.randn(7)).double() @ mixing for n in (9, 14, 2, 20, 11)]
    projection, best = fitted(windows, rank), plain_discriminant(windows, rank)
    best *= 6 / torch.linalg.svdvals(best).mean()
    rest = torch.eye(7) - best @ best.pinverse()
    matrix = projection(torch.cat(windows).mean(0) + torch.eye(7))
    torch.testing.assert_close(matrix @ matrix.T, best @ best.T + rest, **CLOSE)


def test_the_same_sound_in_another_voice_comes_nearer_than_another_sound_in_the_same_voice():
    axes, sounds = torch.linalg.qr(torch.randn(12, 12))[0], torch.arange(40) % 4
    voices = 0.7 * torch.randn(30, 1, 8) @ axes[4:]
    said = axes[sounds] + voices + 0.02 * torch.randn(30, 40, 12)

    def error(x):
        return ((x[1:] - x[:-1]).norm(dim=2) > (x[1:] - x[1:].roll(1, 1)).norm(dim=2)).float().mean()

    assert error(said[20:]) > 0.9
    assert error(fitted(list(said[:20]), 3)(said[20:])) == 0


@pytest.mark.parametrize("windows", [[torch.ones(1, 4)], [torch.ones(9, 4)] * 5, [torch.eye(4)]])
def test_silence_or_a_single_window_loses_no_direction(windows):
    assert torch.linalg.matrix_rank(fitted(windows, 9)(windows[0].mean(0) + torch.eye(4))) == 4


@pytest.mark.parametrize("objective", ["causal", "masked"])
def test_every_output_has_it_and_training_does_not(objective, tmp_path):
    plain = train(tmp_path / "plain", objective=objective, discriminant_rank=0)
    train(tmp_path / "run", objective=objective)
    model, x = encoders.load(tmp_path / "run"), torch.from_numpy(HUMS[2])[None, :, None]
    expected, lengths = model.discriminant(plain.embed(HUMS[2])), torch.tensor([x.shape[1]])
    assert model.discriminant.gains.max() > 2
    outputs = [model(x).context, model.features(x, lengths, "context"), model.embed(HUMS[2])[None]]
    for output in outputs:
        torch.testing.assert_close(output[0], expected, **CLOSE)
    assert torch.equal(model.embed(HUMS[2], layer="latent"), plain.embed(HUMS[2], layer="latent"))


@pytest.mark.slow
def test_streams_and_onnx_files_have_it_and_surprise_does_not(cli, tmp_path):
    import onnxruntime

    plain, model = train(tmp_path / "plain", discriminant_rank=0), train(tmp_path / "run")
    expected, stream = model.embed(HUMS[2]), model.stream()
    torch.testing.assert_close(torch.cat([*map(stream.push, np.split(HUMS[2], 3)), stream.flush()]), expected)
    assert cli("export", tmp_path / "run", "--out", tmp_path / "model.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    given = zip(session.get_inputs(), (HUMS[2][None, :, None], np.array([9600])), strict=True)
    (context,) = session.run(["context"], {each.name: x for each, x in given})
    torch.testing.assert_close(torch.from_numpy(context[0]), expected, **CLOSE)
    assert torch.equal(cpc.surprise(model, HUMS[2]), cpc.surprise(plain, HUMS[2]))

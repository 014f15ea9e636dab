import numpy as np
import pytest
import torch
from helpers import EXACT, tone

import cpc
import encoders
from encoders.networks.nuisance import NuisanceProjection

SMALL = EXACT | {"conv_channels": (4,), "encoder_width": 16, "context_dim": 16, "window_seconds": 0.4}
HUMS = [tone(200 * n, 0.6) + np.random.default_rng(n).normal(0, 0.01, 9600).astype("f4") for n in range(1, 9)]
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


def train(out, **settings):
    return cpc.train(cpc.make_config("speech-conv", out=out, **SMALL | {"steps": 4} | settings), dataset=HUMS)


def test_it_shrinks_the_widest_directions_by_known_factors():
    rotation = torch.linalg.qr(torch.randn(6, 6))[0]
    # The variances are as 9 : 3 : 0 : 0 : 0 : 0, which is 4.5 and 1.5 times their mean.
    means = 5 + torch.tensor([[3, 0], [-3, 0], [0, 3**0.5], [0, -(3**0.5)]]) @ rotation[:2]
    for rank, factors in ((1, [2.5**-0.5, 1]), (9, [2.5**-0.5, 1.5**-0.5])):
        projection = NuisanceProjection(6, rank)
        assert torch.equal(projection(means), means)
        projection.fit(means)
        expected = torch.tensor([*factors, 1, 1, 1, 1])[:, None] * rotation
        torch.testing.assert_close(projection(5 + rotation), expected, **CLOSE)


@pytest.mark.parametrize("windows", [1, 5])
def test_equal_windows_only_move_the_origin(windows):
    projection, x = NuisanceProjection(4, 2), torch.randn(3, 4)
    projection.fit(torch.ones(windows, 4))
    torch.testing.assert_close(projection(x), x - 1)


@pytest.mark.parametrize("objective", ["causal", "masked"])
def test_every_output_has_it_and_training_does_not(objective, tmp_path):
    plain = train(tmp_path / "plain", objective=objective, nuisance_rank=0)
    train(tmp_path / "run", objective=objective)
    model, x = encoders.load(tmp_path / "run"), torch.from_numpy(HUMS[2])[None, :, None]
    expected, lengths = model.nuisance(plain.embed(HUMS[2])), torch.tensor([x.shape[1]])
    assert model.nuisance.removed_shares.max() > 0.2
    outputs = [model(x).context, model.features(x, lengths, "context"), model.embed(HUMS[2])[None]]
    for output in outputs:
        torch.testing.assert_close(output[0], expected, **CLOSE)
    assert torch.equal(model.embed(HUMS[2], layer="latent"), plain.embed(HUMS[2], layer="latent"))


def test_streams_and_onnx_files_have_it_and_surprise_does_not(cli, tmp_path):
    import onnxruntime

    plain, model = train(tmp_path / "plain", nuisance_rank=0), train(tmp_path / "run")
    expected, stream = model.embed(HUMS[2]), model.stream()
    torch.testing.assert_close(torch.cat([*map(stream.push, np.split(HUMS[2], 3)), stream.flush()]), expected)
    assert cli("export", tmp_path / "run", "--out", tmp_path / "model.onnx")[0] == 0
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    given = zip(session.get_inputs(), (HUMS[2][None, :, None], np.array([9600])), strict=True)
    (context,) = session.run(["context"], {each.name: x for each, x in given})
    torch.testing.assert_close(torch.from_numpy(context[0]), expected, **CLOSE)
    assert torch.equal(cpc.surprise(model, HUMS[2]), cpc.surprise(plain, HUMS[2]))

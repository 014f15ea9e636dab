"""The bound that training reports, on processes whose mutual information is known."""

import math

import numpy as np
import pytest
import torch
from helpers import NO_AUGMENTATION, SMALL_NETWORK, read_metrics
from scipy.signal import lfilter

import cpc
import encoders
from cpc.objective.bound import information_bound
from cpc.training.checkpoints import load_checkpoint
from cpc.training.learner import Learner


class Pointwise(torch.nn.Sequential):
    geometry = encoders.Geometry(hop=1, receptive_field=1)

    def __init__(self):
        super().__init__(torch.nn.Linear(1, 32), torch.nn.GELU(), torch.nn.Linear(32, 8))


def autoregressive(rng, count, length, r):
    shocks = rng.normal(size=(count, length))
    shocks[:, 1:] *= math.sqrt(1 - r * r)
    return lfilter([1], [1, -r], shocks).astype(np.float32)


def bounds_on_fresh_data(config, model, draw, repeats):
    """(repeats, horizon) independent estimates, from the scorers in the last checkpoint."""
    learner, rng = Learner(model, config, torch.device("cpu")), np.random.default_rng(9)
    load_checkpoint(max((config.run.out / "checkpoints").iterdir()), learner)
    estimates = []
    for _ in range(repeats):
        x = torch.from_numpy(draw(rng))[..., None]
        with torch.no_grad():
            out = model.undelayed(x, torch.full((len(x),), x.shape[1]))
        sources, lengths = np.arange(len(out.latent)), out.lengths.numpy()
        estimates.append(
            information_bound(
                learner.head, out.context, out.latent, lengths, sources, model.encoder.geometry, rng
            )
        )
    return np.array([estimate.per_step for estimate in estimates], float)


@pytest.mark.slow
def test_the_trained_bound_approaches_the_information_of_an_ar1_process(tmp_path):
    settings = {"sample_rate": 1, "window_seconds": 24, "horizon": 2, "first_step": 1, "context_dim": 32}
    settings |= {
        "steps": 400,
        "batch_size": 32,
        "negatives": "batch",
        "num_negatives": 128,
        "learning_rate": 0.01,
    }
    settings |= {"similarity": "dot", "temperature": None, "device": "cpu"} | NO_AUGMENTATION
    config = cpc.make_config(out=tmp_path, **settings)
    cpc.train(config, dataset=autoregressive(np.random.default_rng(0), 1500, 100, 0.9), encoder=Pointwise())

    truth = np.array([-math.log(1 - 0.9 ** (2 * k)) / 2 for k in (1, 2)])
    assert truth[0] == pytest.approx(0.830, abs=1e-3)
    model = encoders.load(tmp_path, encoder=Pointwise())
    estimates = bounds_on_fresh_data(config, model, lambda rng: autoregressive(rng, 256, 24, 0.9), 20)
    mean, error = estimates.mean(0), estimates.std(0, ddof=1) / math.sqrt(len(estimates))
    assert (mean > truth - 0.1).all() and (mean < truth + 3 * error).all()
    assert read_metrics(tmp_path)[-1]["bound_per_step"] == pytest.approx(truth, abs=0.15)


@pytest.mark.parametrize(("encoder", "context"), [("waveform", "gru"), ("mel", "transformer")])
@pytest.mark.slow
def test_trained_on_independent_noise_the_bound_does_not_exceed_zero(encoder, context, tmp_path):
    def noise(rng, count=64, length=4000):
        return rng.normal(0, 0.1, (count, length)).astype(np.float32)

    settings = {"encoder": encoder, "context": context, "window_seconds": 0.25, "first_step": 1, "horizon": 6}
    settings |= {"mel_stack": 3, "mel_stride": 1}
    settings |= {"steps": 200, "batch_size": 8, "learning_rate": 0.003, "device": "cpu"} | NO_AUGMENTATION
    config = cpc.make_config("speech-small", out=tmp_path, **SMALL_NETWORK, **settings)
    model = cpc.train(config, dataset=noise(np.random.default_rng(0), 200, 20_000))

    row, disjoint = read_metrics(tmp_path)[-1], model.encoder.geometry.first_disjoint_step - 1
    assert row["loss"] < row["chance_loss"] - 0.02, "overlap and position do lower the training loss"
    assert row["overlaps_context"] == [value is None for value in row["bound_per_step"]]
    assert row["overlaps_context"] == [True] * disjoint + [False] * (6 - disjoint)
    estimates = bounds_on_fresh_data(config, model, noise, 8)[:, disjoint:].mean(1)
    assert estimates.mean() < 3 * estimates.std(ddof=1) / math.sqrt(len(estimates))


def test_knowing_the_recording_is_worth_only_the_log_of_their_number():
    head, recordings = cpc.InfoNCE(3, 3, 1, temperature=0.01), np.arange(12) % 3
    head.scorers.weight.data = torch.eye(3)
    latent = torch.eye(3)[recordings][:, None].expand(12, 10, 3)
    arguments = (encoders.Geometry(1, 1), np.random.default_rng(0))
    bound = information_bound(head, latent, latent, np.full(12, 10), recordings, *arguments)
    assert (bound.mean, bound.ceiling) == pytest.approx((math.log(3), math.log(3)))
    assert information_bound(head, latent, latent, np.full(12, 10), 0 * recordings, *arguments).mean is None

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import EXACT, crash_in_update, last_checkpoint, read_metrics

import cpc
from cpc.objective.present import TEMPERATURE, PresentScorer
from encoders import InputError

SMALL = EXACT | {"conv_channels": (4,), "encoder_width": 16, "context_dim": 8, "window_seconds": 0.4}
UNEQUAL = [np.random.default_rng(n).normal(0, 0.1, 2500 + 900 * n).astype(np.float32) for n in range(8)]


def train(out, **settings):
    cpc.train(cpc.make_config("speech-conv", out=out, **SMALL | {"steps": 4} | settings), dataset=UNEQUAL)
    return last_checkpoint(out)


@pytest.mark.parametrize("delay", [0, 1, 3, 12])
def test_the_loss_is_a_plain_loops_and_leaves_the_targets_alone(delay):
    scorer, frames = PresentScorer(5, 3, delay, range(2, 5)).double(), [9, 6, 2, 0]
    context, targets = (torch.randn(4, 9, dim, dtype=torch.float64) for dim in (5, 3))
    for row, length in enumerate(frames):
        context[row, length:] = targets[row, length:] = torch.nan
    context.requires_grad_(), targets.requires_grad_()
    total, predictions = 0 * context[0].sum(), 0
    for row, length in enumerate(frames):
        for t in (t for t in range(length) for step in (2, 3, 4) if t + step < length):
            predictions += 1
            if t >= delay:
                scores = F.cosine_similarity(scorer.scorer(context[row, t]), targets[row, :length])
                total = total + F.cross_entropy(scores / TEMPERATURE, torch.tensor(t - delay))
    loss = scorer(context, targets, torch.tensor(frames))
    torch.testing.assert_close(loss, total / predictions)
    to_context, to_targets = torch.autograd.grad(loss, [context, targets], allow_unused=True)
    torch.testing.assert_close(to_context, torch.autograd.grad(total / predictions, context)[0])
    assert to_targets is None


def test_it_trains_the_context_and_resumes_exactly(tmp_path):
    whole, without = train(tmp_path / "whole"), train(tmp_path / "without", present_weight=0)
    assert "present_head.scorer.weight" in whole.keys() - without.keys()
    assert not torch.allclose(*(each["model.context.rnn.weight_hh_l0"] for each in (whole, without)))
    with crash_in_update(3):
        train(tmp_path / "cut", checkpoint_every=2)
    torch.testing.assert_close(train(tmp_path / "cut", resume=True), whole, atol=0, rtol=0)


def test_a_batch_in_parts_gives_the_same_gradient(tmp_path):
    alone = {"muon_rate": None, "lasting_weight": 0}  # The slow task takes its negatives from the own part.
    whole, parts = (train(tmp_path / str(n), steps=1, accumulate=n, **alone) for n in (1, 4))
    moments = [name for name in whole if name.endswith("exp_avg")]
    assert any("present_head" in name for name in moments)
    for name in moments:
        torch.testing.assert_close(parts[name], whole[name], atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("objective", ["multiscale", "masked"])
def test_the_preset_takes_another_objective(objective, tmp_path):
    weights = train(tmp_path, objective=objective)
    assert ("present_head.scorer.weight" in weights) == (objective == "multiscale")
    assert not read_metrics(tmp_path)[-1]["skipped_updates"]


@pytest.mark.parametrize("settings", [{"preset": "image-small"}, {"objective": "masked"}])
def test_it_is_refused_where_it_would_be_ignored(settings):
    with pytest.raises(InputError, match=r"present[-_]weight"):
        cpc.make_config(**settings, present_weight=0.5)

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import EXACT, tone

import cpc
from cpc.objective.infonce import Pool
from cpc.objective.lasting import TEMPERATURE, LastingScorer
from encoders import InputError

FRAMES = [9, 6, 3, 1]


@pytest.mark.parametrize("own", [slice(0, 4), slice(1, 3)])
def test_the_loss_is_a_plain_loops(own):
    scorer = LastingScorer(5, 3, range(2, 5)).double()
    context, targets = (torch.randn(4, 9, dim, dtype=torch.float64) for dim in (5, 3))
    for row, length in enumerate(FRAMES):
        context[row, length:] = targets[row, length:] = torch.nan
    context.requires_grad_(), targets.requires_grad_()
    halves = [targets[row, length // 2 : length] for row, length in enumerate(FRAMES)]
    slow = [torch.cat([half.mean(0), (half.var(0, correction=0) + 1e-6).sqrt()]) for half in halves]
    keys, total, predictions = F.normalize(scorer.key(torch.stack(slow)), dim=1), 0, 0
    for row, length in list(enumerate(FRAMES))[own]:
        for t in (t for t in range(length) for step in (2, 3, 4) if t + step < length):
            predictions += 1
            if t < length // 2:
                scores = F.cosine_similarity(scorer.query(context[row, t]), keys)
                total = total + 2 * F.cross_entropy(scores / TEMPERATURE, torch.tensor(row))

    frames = torch.tensor(FRAMES)
    pool = Pool(lambda ours: torch.cat([keys[:1], ours, keys[3:]]), 1, frames) if own.start else None
    loss, expected = scorer(context[own], targets[own], frames[own], pool), total / predictions
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, [context, targets], retain_graph=True) for each in (loss, expected))
    )


def test_training_learns_to_pick_out_the_rest_of_a_window(tmp_path, monkeypatch):
    losses, plain = [], LastingScorer.forward
    monkeypatch.setattr(LastingScorer, "forward", lambda *given: losses.append(plain(*given)) or losses[-1])
    hums = [tone(150 * 1.1**n, 0.6) + np.random.default_rng(n).normal(0, 0.01, 9600) for n in range(40)]
    small = EXACT | {"conv_channels": (4,), "encoder_width": 16, "context_dim": 16, "window_seconds": 0.4}
    config = cpc.make_config("speech-conv", out=tmp_path, **small | {"steps": 60, "batch_size": 8})
    cpc.train(config, dataset=[hum.astype("f4") for hum in hums])
    assert torch.stack(losses[-10:]).mean() < 0.6 * np.log(8) < losses[0]


@pytest.mark.parametrize("settings", [{"preset": "series-conv"}, {"objective": "masked"}])
def test_it_is_refused_where_it_would_be_ignored(settings):
    with pytest.raises(InputError, match=r"lasting[-_]weight"):
        cpc.make_config(**settings, lasting_weight=0.5)

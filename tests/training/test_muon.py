import copy

import pytest
import torch
from helpers import TINY, TINY_IMAGES

import cpc
from cpc.training.learner import Learner
from cpc.training.muon import Muon
from cpc.training.setup import set_up


def plain_direction(gradient):
    """Newton and Schulz's iteration, as a polynomial of the singular values."""
    if min(gradient.shape) > 64:
        return torch.cat([plain_direction(block) for block in gradient.chunk(2)])
    left, values, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return (left * values @ right).view(gradient.shape) * max(1, len(left) / right.shape[1]) ** 0.5


def test_steps_equal_a_plain_loop_over_singular_values():
    weights = [torch.randn(shape) for shape in ((4, 9), (4, 9), (9, 4), (5, 3, 2, 2), (67, 80))]
    weights[3] = weights[3].contiguous(memory_format=torch.channels_last)
    expected, momenta = [each.double() for each in weights], [0] * len(weights)
    muon = Muon([{"params": weights, "lr": 0.1, "weight_decay": 0.3}])
    for _ in range(3):
        for index, weight in enumerate(weights):
            weight.grad = torch.randn_like(weight)
            momenta[index] = 0.95 * momenta[index] + weight.grad.double()
            direction = plain_direction(weight.grad + 0.95 * momenta[index])
            expected[index] = (1 - 0.1 * 0.3) * expected[index] - 0.1 * direction
        muon.step()
    torch.testing.assert_close(weights, [each.float() for each in expected], atol=1e-4, rtol=0)


@pytest.mark.parametrize("rank", [0, 1, 5, 64])
def test_a_gradient_of_low_rank_or_wide_spread_is_as_exact(rank):
    weight = torch.zeros(64, 1200)
    weight.grad = torch.randn(64, rank) * torch.logspace(0, -5, rank) @ torch.randn(rank, 1200)
    expected = -plain_direction(weight.grad.double()).float() if rank else torch.zeros_like(weight)
    Muon([{"params": [weight], "lr": 1}]).step()
    assert (weight - expected).norm() <= 0.01 * expected.norm()


def test_found_inf_skips_the_update_whatever_the_gradient():
    weights = [torch.randn(4, 9), torch.randn(70, 3)]
    muon = Muon([{"params": weights, "lr": torch.tensor(0.1), "weight_decay": 0.3}])
    for found_inf, gradient in ((0.0, 1.0), (1.0, torch.nan), (1.0, 3e38)):
        before, muon.found_inf = copy.deepcopy((weights, list(muon.state.values()))), torch.tensor(found_inf)
        for weight in weights:
            weight.grad = torch.full_like(weight, gradient)
        muon.step()
        if found_inf:
            torch.testing.assert_close((weights, list(muon.state.values())), before, atol=0, rtol=0)
        else:
            assert not any(map(torch.equal, weights, before[0]))


@pytest.mark.parametrize(("data", "settings"), [("tones", TINY), ("pictures", TINY_IMAGES)])
def test_each_weight_has_one_optimiser_and_moves(data, settings, request):
    setup = set_up(cpc.make_config(data=request.getfixturevalue(data), muon_rate=0.02, **settings))
    learner = Learner(setup.model, setup.config, torch.device("cpu"))
    before = {weight: weight.detach().clone() for weight in learner.parameters()}
    learner.update(setup.batch(0), 0)
    adam, muon = (set(each.state) for each in learner.optimiser.members)
    assert adam.isdisjoint(muon) and adam | muon == set(before)
    assert muon and all(weight.ndim > 1 for weight in muon)
    assert not any(torch.equal(weight, old) for weight, old in before.items())

import numpy as np
import pytest
import torch
from plain_reference import PlainBank, reference_grid_infonce

from cpc import InfoNCE
from cpc.objective.bank import MemoryBank
from cpc.objective.grid import choose_grid_negatives, grid_targets
from encoders import InputError


@pytest.mark.parametrize("negatives", ["row", "image", "batch"])
@pytest.mark.parametrize(
    ("shape", "directions", "similarity", "target_dim", "banked"),
    [
        ((4, 3), 1, "dot", None, False),
        ((4, 5), 2, "cosine", 3, True),
        ((4, 4), 3, "dot", 4, True),
        ((4, 4), 4, "cosine", None, False),
    ],
)
def test_the_fast_loss_equals_the_plain_one(negatives, shape, directions, similarity, target_dim, banked):
    options = {"similarity": similarity, "target_dim": target_dim, "directions": directions}
    head = InfoNCE(3 * directions, 5, 2, first_step=2, negatives=negatives, **options).double()
    context, latent = (torch.randn(2, *shape, dim).double().requires_grad_() for dim in (3 * directions, 5))
    bank = plain_bank = None
    if banked:
        bank = MemoryBank(9, head.key_dim, 0.7).double()
        bank.push(torch.randn(6, head.key_dim), torch.arange(10, 16), torch.ones(6, dtype=torch.bool))
        plain_bank = PlainBank(bank.latents[:6], bank.ids[:6], 0.7)
    outcomes = []
    for result in (
        head(context, latent, bank=bank),
        reference_grid_infonce(head, context, latent, plain_bank),
    ):
        gradients = torch.autograd.grad(result.loss, [context, latent, *head.parameters()])
        outcomes.append((result.loss, result.accuracy, result.chance, gradients))
    torch.testing.assert_close(*outcomes, atol=1e-10, rtol=0)


def test_a_grid_that_is_wider_than_high_predicts_sideways_further():
    head = InfoNCE(8, 5, 3, first_step=2, negatives="image", directions=4).double()
    context, latent = torch.randn(2, 3, 6, 8).double(), torch.randn(2, 3, 6, 5).double()
    torch.testing.assert_close(head(context, latent).loss, reference_grid_infonce(head, context, latent).loss)


def test_sampled_row_negatives_stay_in_the_targets_row():
    negatives = choose_grid_negatives("row", 3, (2, 5, 5), range(2, 4), 4, None, np.random.default_rng(0))
    targets = torch.cat(grid_targets((5, 5), range(2, 4), 4, torch.device("cpu"))).numpy()
    lines = np.concatenate([targets, targets + 25]).reshape(-1, 5)
    assert all(len(set(some) & set(line)) == 3 for some, line in zip(negatives, lines, strict=True))


def test_grid_options_are_refused_on_sequences():
    for options in ({"negatives": "row"}, {"directions": 2}):
        with pytest.raises(InputError, match="need grids"):
            InfoNCE(4, 4, 2, **options)(*torch.randn(2, 3, 9, 4))

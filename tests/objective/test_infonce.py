import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from plain_reference import PlainBank, reference_infonce

import cpc.objective.chunks
from cpc import InfoNCE
from cpc.objective.bank import MemoryBank
from cpc.objective.negatives import UNUSED, choose_negatives
from cpc.objective.plain import plain_infonce
from encoders import InputError

POLICIES = ["recording", "group", "batch", "mixed", "others", "group-others"]
GROUPS = [7, 2, 7, 5, 2]


def eligible(policy, row, lengths, frames, groups=GROUPS):
    """Written out from the documentation, not from the sampler."""
    shares = {"recording": lambda other: other == row, "group": lambda other: groups[other] == groups[row]}
    shares["others"] = lambda other: other != row
    shares["group-others"] = lambda other: other != row and groups[other] == groups[row]
    rows = filter(shares.get(policy, lambda _: True), range(len(lengths)))
    return [other * frames + t for other in rows for t in range(lengths[other])]


def listed(negatives, rows):
    return [
        [int(a) for a in row if a != UNUSED] for row in np.broadcast_to(negatives, (rows, negatives.shape[1]))
    ]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("sample", [None, 7])
@pytest.mark.parametrize("banked", [False, True, "hard"])
@pytest.mark.parametrize("lengths", [[12] * 5, [12, 1, 7, 0, 4]])
@pytest.mark.parametrize(("similarity", "rows_per_chunk"), [("dot", 1000), ("dot", 70), ("cosine", 7)])
def test_value_and_gradient_equal_the_plain_reference(
    policy, sample, banked, lengths, similarity, rows_per_chunk, monkeypatch
):
    monkeypatch.setattr(cpc.objective.chunks, "CPU_CHUNK", 1)
    monkeypatch.setattr(cpc.objective.chunks, "MIN_ROWS", rows_per_chunk)
    head = InfoNCE(
        6, 5, 3, first_step=2, negatives=policy, num_negatives=sample, similarity=similarity
    ).double()
    context, latent = (3 * torch.randn(5, 12, dim, dtype=torch.float64, requires_grad=True) for dim in (6, 5))
    # Rows 0 and 2 are overlapping windows of one recording, and the bank holds old copies of some targets.
    ids = torch.tensor([0, 100, 3, 200, 300])[:, None] + torch.arange(12)
    old, old_ids = (
        torch.randn(9, 5, dtype=torch.float64),
        torch.tensor([4, 5, 5, 900, 901, 302, 903, 904, 11]),
    )
    bank = MemoryBank(16, 5, weight=0.7, hardest=4 * (banked == "hard")).double()
    bank.push(old, old_ids, old_ids >= 0)

    options = {"groups": torch.tensor(GROUPS), "ids": ids, "bank": bank if banked else None}
    fast = head(context, latent, torch.tensor(lengths), rng=np.random.default_rng(1), **options)
    if sample is None and policy != "mixed":
        negatives = [eligible(policy, row, lengths, 12) for row in range(5)]
    else:
        drawn = choose_negatives(
            policy, sample, np.array(lengths), 12, np.array(GROUPS), np.random.default_rng(1)
        )
        negatives = listed(drawn, 5)
    plain_bank = PlainBank(old - old.mean(0), old_ids, 0.7, bank.hardest) if banked else None
    plain = reference_infonce(head, context, latent, lengths, negatives, ids, plain_bank)

    tight, inputs = {"atol": 1e-11, "rtol": 1e-11}, [context, latent, head.scorers.weight]
    torch.testing.assert_close((fast.loss, fast.accuracy, fast.chance), tuple(plain), **tight)
    gradients = [torch.autograd.grad(2.5 * result.loss, inputs) for result in (fast, plain)]
    torch.testing.assert_close(*gradients, **tight)


@given(
    st.sampled_from(POLICIES),
    st.none() | st.integers(1, 40),
    st.lists(st.integers(1, 9), min_size=5, max_size=5),
)
def test_negatives_are_distinct_eligible_and_as_many_as_asked(policy, sample, lengths):
    drawn = choose_negatives(policy, sample, np.array(lengths), 9, np.array(GROUPS), np.random.default_rng(0))
    for row, negatives in enumerate(listed(drawn, 5)):
        pool = eligible(policy, row, lengths, 9)
        assert len(set(negatives)) == len(negatives) and set(negatives) <= set(pool)
        if policy == "mixed":
            own = sum(address // 9 == row for address in negatives)
            halves = (lengths[row],) * 2 if sample is None else (math.ceil(sample / 2), sample // 2)
            assert own == min(halves[0], lengths[row])
            assert len(negatives) - own == min(halves[1], len(pool) - lengths[row])
        else:
            assert len(negatives) == min(sample or math.inf, len(pool))


def test_every_eligible_frame_is_equally_likely():
    rng, lengths = np.random.default_rng(0), np.array([7, 4])
    drawn = np.concatenate([choose_negatives("batch", 8, lengths, 7, None, rng) for _ in range(2000)])
    np.testing.assert_allclose(np.bincount(drawn.ravel()) / len(drawn), np.full(11, 8 / 11), atol=0.03)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("sample", [None, 6])
def test_more_padding_changes_nothing(policy, sample):
    head, lengths = InfoNCE(6, 6, 4, negatives=policy, num_negatives=sample), torch.tensor([10, 3, 8, 10, 5])
    sequences, results = torch.randn(2, 5, 10, 6), []
    for extra in (0, 9):
        padded = torch.nn.functional.pad(sequences, (0, 0, 0, extra))
        padded[:, torch.arange(10 + extra) >= lengths[:, None]] = torch.nan if extra else 1
        torch.manual_seed(1)
        result = head(*padded.requires_grad_(), lengths, groups=torch.tensor(GROUPS))
        results.append((result.loss, result.accuracy, torch.autograd.grad(result.loss, padded)[0][:, :, :10]))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("similarity", ["dot", "cosine"])
@pytest.mark.parametrize("dim", [3, 64, 257])
def test_a_collapsed_model_scores_zero_and_the_chance_loss(similarity, dim):
    result = InfoNCE(8, dim, 4, similarity=similarity)(
        torch.randn(3, 20, 8), torch.randn(dim).expand(3, 20, dim)
    )
    assert result.accuracy.tolist() == [0] * 4
    assert result.loss.item() == pytest.approx(math.log(60), abs=1e-4)
    assert result.chance.tolist() == pytest.approx([1 / 60] * 4)


def test_a_perfect_predictor_never_meets_its_positive_among_the_negatives():
    head, latent, ids = InfoNCE(10, 10, 1, temperature=0.01), torch.eye(10)[None], torch.arange(10)[None]
    head.scorers.weight.data = torch.eye(10).roll(1, 0)
    bank = MemoryBank(10, 10)
    bank.push(latent[0], ids[0], ids[0] >= 0)
    result = head(latent, latent, ids=ids, bank=bank)
    assert (result.loss.item(), result.accuracy.item()) == (pytest.approx(0, abs=1e-6), 1)
    # The nine other frames of the own recording stay in, beside their nine copies in the bank.
    assert result.chance.item() == pytest.approx(1 / 19)


def test_an_empty_bank_changes_nothing_and_a_full_one_counts_by_its_weight():
    head, bank, (context, latent) = InfoNCE(4, 4, 2), MemoryBank(50, 4, weight=2), torch.randn(2, 2, 10, 4)
    torch.testing.assert_close(tuple(head(context, latent, bank=bank)), tuple(head(context, latent)))
    bank.push(torch.randn(50, 4), 100 + torch.arange(50), torch.ones(50, dtype=bool))
    blind = head(0 * context, latent, bank=bank)
    assert blind.loss.item() == pytest.approx(math.log(1 + 19 + 2 * 19))
    assert (blind.tally.chance_loss / blind.tally.predictions).tolist() == pytest.approx(
        [blind.loss.item()] * 2
    )


def test_logits_are_reduced_in_float32_under_autocast():
    head, (context, latent) = InfoNCE(16, 16, 2, temperature=1), 300 * torch.randn(2, 2, 30, 16)
    with torch.autocast("cpu", torch.bfloat16):
        loss = head(context, latent.half()).loss
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(head(context, latent).loss.item(), rel=0.01)


def test_no_logits_or_copied_negatives_are_kept_for_the_backward_pass():
    head, bank = InfoNCE(8, 8, 4), MemoryBank(5000, 8)
    context, latent, sizes = *torch.randn(2, 4, 50, 8, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        head(context, latent, bank=bank)
    assert max(sizes) == 4 * 49 * 4 * 8


@given(st.integers(1, 9), st.lists(st.lists(st.booleans(), min_size=1, max_size=14), max_size=6))
def test_the_bank_holds_exactly_the_newest_valid_entries_centred(size, pushes):
    bank, history = MemoryBank(size, 1), []
    for number, mask in enumerate(pushes):
        ids, valid = 100 * number + torch.arange(len(mask)), torch.tensor(mask)
        bank.push(torch.where(valid, ids, torch.nan)[:, None], ids, valid)
        history += [
            (i, pytest.approx(i - ids[valid].double().mean().item(), abs=1e-3)) for i in ids[valid].tolist()
        ]
    filled = bank.ids != UNUSED
    assert (
        sorted(zip(bank.ids[filled].tolist(), bank.latents[filled, 0].tolist(), strict=True))
        == history[-size:]
    )


@pytest.mark.parametrize(
    ("options", "shape", "lengths", "message"),
    [
        ({"negatives": "speaker"}, (2, 9, 4), None, "must be one of"),
        ({"horizon": 0}, (2, 9, 4), None, "positive"),
        ({"negatives": "group"}, (2, 9, 4), None, "needs `groups`"),
        ({}, (2, 4, 9), None, "Expected context"),
        ({}, (2, 9, 4), [1600, 800], "not samples"),
        ({}, (2, 9, 4), [1, 1], "Nothing to predict"),
    ],
)
def test_misuse_is_named(options, shape, lengths, message):
    with pytest.raises(InputError, match=message):
        InfoNCE(4, 4, **options)(torch.randn(shape), torch.randn(shape), lengths)


@pytest.mark.parametrize("first_step", [1, 3])
def test_the_fast_loss_equals_the_papers_plain_one(first_step):
    head = InfoNCE(6, 5, 4, first_step=first_step, temperature=1).double()
    inputs = [torch.randn(3, 11, dim, dtype=torch.float64, requires_grad=True) for dim in (6, 5)]
    losses = head(*inputs).loss, plain_infonce(*inputs, head.scorers.weight.view(4, 5, 6), first_step)
    torch.testing.assert_close(
        *((loss, torch.autograd.grad(loss, [*inputs, head.scorers.weight])) for loss in losses)
    )

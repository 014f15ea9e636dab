"""The Triton kernel of fused.py. A program takes a few queries of one block.

A push is the gradient of a negative's logit, and a pull that of the positive's, with its sign turned.
"""

import triton
import triton.language as tl

from cpc.objective import negatives, task

ROWS = 8
COLUMNS = tl.constexpr(128)
UNUSED = tl.constexpr(negatives.UNUSED)
TIE = tl.constexpr(task.TIE_EPSILONS * 2.0**-23)
# Finite, so that a query with no negatives takes no difference of infinities.
LOWEST = tl.constexpr(-1e30)


@triton.jit
def _logits(
    logits: tl.tensor,
    ids: tl.tensor,
    columns: tl.tensor,
    count: tl.tensor,
    own_ids: tl.tensor,
    inside: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """A tile with -inf for all that is no negative, and its columns' ids."""
    names = tl.load(ids + columns, columns < count, UNUSED)
    tile = tl.load(logits[:, None] + columns, inside[:, None] & (columns < count), float("-inf"))
    return tl.where((names == UNUSED) | (names == own_ids[:, None]), float("-inf"), tile), names


@triton.jit
def _survey(
    logits: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    own_ids: tl.tensor,
    inside: tl.tensor,
    SYMBOLS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The negatives' log-sum-exp, their number, the copies of the positive's token, and the best other."""
    zeros = tl.zeros(inside.shape, tl.float32)
    peak, best, mass, size, copies = zeros + LOWEST, zeros + LOWEST, zeros, zeros, zeros
    best_column = tl.full(inside.shape, -1, tl.int32)
    first = 0
    while first < count:
        tile, names = _logits(logits, ids, first + tl.arange(0, COLUMNS)[None, :], count, own_ids, inside)
        new_peak = tl.maximum(peak, tl.max(tile, 1))
        mass = mass * tl.exp(peak - new_peak) + tl.sum(tl.exp(tile - new_peak[:, None]), 1)
        peak = new_peak
        size += tl.sum((tile != float("-inf")).to(tl.float32), 1)
        if SYMBOLS:
            is_copy = (names % SYMBOLS == (own_ids % SYMBOLS)[:, None]) & (tile != float("-inf"))
            copies += tl.sum(is_copy.to(tl.float32), 1)
            tile = tl.where(is_copy, float("-inf"), tile)
        highest, column = tl.max(tile, 1, return_indices=True)
        best_column = tl.where(highest > best, first + column, best_column)
        best = tl.maximum(best, highest)
        first += COLUMNS
    return peak + tl.log(mass), size, copies, best_column


@triton.jit
def _push(
    logits: tl.tensor,
    ids: tl.tensor,
    count: tl.tensor,
    own_ids: tl.tensor,
    inside: tl.tensor,
    log_total: tl.tensor,
    weights: tl.tensor,
    pushes: tl.tensor,
) -> tl.tensor:
    """Returns the pull: the sum of the pushes as rounded, so that what all keys share still cancels."""
    pull = tl.zeros(inside.shape, tl.float32)
    first = 0
    while first < count:
        columns = first + tl.arange(0, COLUMNS)[None, :]
        tile, _ = _logits(logits, ids, columns, count, own_ids, inside)
        push = (tl.exp(tile - log_total[:, None]) * weights[:, None]).to(pushes.dtype.element_ty)
        tl.store(pushes[:, None] + columns, push, inside[:, None] & (columns < count))
        pull += tl.sum(push.to(tl.float32), 1)
        first += COLUMNS
    return pull


@triton.jit
def _vectors(
    table: tl.tensor, rows: tl.tensor, wanted: tl.tensor, places: tl.tensor, DIM: tl.constexpr
) -> tl.tensor:
    addresses = table + rows.to(tl.int64)[:, None] * DIM + places
    return tl.load(addresses, wanted[:, None] & (places < DIM), 0).to(tl.float32)


@triton.jit
def _log_add_exp(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    peak = tl.maximum(first, second)
    return peak + tl.log(tl.exp(first - peak) + tl.exp(second - peak))


@triton.jit
def contrast_rows(
    queries: tl.tensor,
    candidates: tl.tensor,
    candidate_ids: tl.tensor,
    positives: tl.tensor,
    query_weights: tl.tensor,
    logits: tl.tensor,
    keys: tl.tensor,
    ids: tl.tensor,
    bank_logits: tl.tensor,
    bank_keys: tl.tensor,
    bank_ids: tl.tensor,
    results: tl.tensor,
    pushes: tl.tensor,
    bank_pushes: tl.tensor,
    batch_shares: tl.tensor,
    query_gradient: tl.tensor,
    candidate_gradient: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    bank_count: tl.tensor,
    BANK_WEIGHT: tl.constexpr,
    SYMBOLS: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Fill in `results` and the pushes, and leave the pulls in both gradients."""
    block = (tl.program_id(0) // tl.cdiv(rows, ROWS)).to(tl.int64)
    within = tl.program_id(0) % tl.cdiv(rows, ROWS) * ROWS + tl.arange(0, ROWS)
    row, inside = block * rows + within, within < rows
    positive, weights = tl.load(positives + row, inside, 0), tl.load(query_weights + row, inside, 0)
    own_ids = tl.load(candidate_ids + positive)
    own_logits, block_ids = logits + row * count, ids + block * count
    log_mass, size, copies, best = _survey(own_logits, block_ids, count, own_ids, inside, SYMBOLS)
    if bank_logits is not None:
        old_logits = bank_logits + row * bank_count
        old_log_mass, old_size, old_copies, old_best = _survey(
            old_logits, bank_ids, bank_count, own_ids, inside, SYMBOLS
        )

    # The best negative is scored again beside the positive, since the tensor cores' rounding breaks ties.
    zeros = tl.zeros((ROWS, COLUMNS), tl.float32)
    to_positive, to_best, to_old_best, query_squares, positive_squares = zeros, zeros, zeros, zeros, zeros
    for first in range(0, DIM, COLUMNS):
        places = first + tl.arange(0, COLUMNS)[None, :]
        query = _vectors(queries, row, inside, places, DIM)
        target = _vectors(candidates, positive, inside, places, DIM)
        to_positive += query * target
        to_best += query * _vectors(keys, block * count + best, best >= 0, places, DIM)
        if bank_logits is not None:
            to_old_best += query * _vectors(bank_keys, old_best, old_best >= 0, places, DIM)
        query_squares += query * query
        positive_squares += target * target
    logit = tl.sum(to_positive, 1)
    to_beat = logit - TIE * tl.sqrt(tl.sum(query_squares, 1)) * tl.sqrt(tl.sum(positive_squares, 1))
    hit = (best < 0) | (to_beat > tl.sum(to_best, 1))

    log_total = _log_add_exp(logit, log_mass)
    pull = _push(own_logits, block_ids, count, own_ids, inside, log_total, weights, pushes + row * count)
    query_pull, weighted_size = pull, size
    if bank_logits is not None:
        hit = hit & ((old_best < 0) | (to_beat > tl.sum(to_old_best, 1)))
        bank_weight = tl.where(old_size > 0, BANK_WEIGHT * size, 0)
        log_each = tl.log(bank_weight / tl.maximum(old_size, 1))
        log_whole = _log_add_exp(log_total, old_log_mass + log_each)
        batch_share, old_pushes = tl.exp(log_total - log_whole), bank_pushes + row * bank_count
        tl.store(batch_shares + row, batch_share, inside)
        query_pull = pull * batch_share + _push(
            old_logits, bank_ids, bank_count, own_ids, inside, log_whole - log_each, weights, old_pushes
        )
        log_total, weighted_size = log_whole, size + bank_weight
        size, copies = size + old_size, copies + old_copies

    tl.store(results + 4 * row, log_total - logit, inside)
    tl.store(results + 4 * row + 1, hit.to(tl.float32), inside)
    tl.store(results + 4 * row + 2, (1 + copies) / (1 + size), inside)
    tl.store(results + 4 * row + 3, tl.log(1 + weighted_size), inside)
    for first in range(0, DIM, COLUMNS):
        places = first + tl.arange(0, COLUMNS)[None, :]
        wanted = inside[:, None] & (places < DIM)
        target = _vectors(candidates, positive, inside, places, DIM)
        tl.store(query_gradient + row[:, None] * DIM + places, -query_pull[:, None] * target, wanted)
        pulled = -pull[:, None] * _vectors(queries, row, inside, places, DIM)
        tl.atomic_add(candidate_gradient + positive[:, None] * DIM + places, pulled, wanted, sem="relaxed")

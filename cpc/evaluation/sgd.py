"""The CPC paper's linear classifier: SGD with momentum, here over features that need not fit in memory."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.evaluation.logistic import Classifier, unit_scale
from cpc.features.store import FeatureStore
from cpc.runtime.console import track

BATCH_SIZE, MOMENTUM = 2048, 0.9
# The paper's rates, and for how many of its 85,000 steps each lasts. That is 136 passes over ImageNet.
RATES = ((0.1, 50_000), (0.01, 25_000), (0.001, 10_000))
PAPER_STEPS, PAPER_PASSES, MIN_STEPS = 85_000, 136, 850
VALIDATIONS = 17
# Runs of neighbouring rows are read from all over the file, and shuffled in a buffer of this many numbers.
RUN_ROWS, BUFFER_NUMBERS = 64, 1 << 25


def default_steps(rows: int) -> int:
    """Give the paper's number of passes over so many rows, within its number of steps."""
    return min(max(PAPER_PASSES * rows // BATCH_SIZE, MIN_STEPS), PAPER_STEPS)


def rate_at(step: int, steps: int) -> float:
    """Give the paper's learning rate at this share of the steps."""
    ends = np.cumsum([length for _, length in RATES]) * steps
    return RATES[int(np.searchsorted(ends, step * PAPER_STEPS, side="right"))][0]


def fit_by_sgd(
    store: FeatureStore, labels: Tensor, train: range, val: range, steps: int, device: torch.device
) -> Classifier:
    """Fit a linear classifier. There is no penalty. Instead, the weights that did best on `val` are kept."""
    mean, scale = standardisation(store, train)
    shift, stretch = mean.float().to(device), scale.float().to(device)
    linear = torch.nn.utils.skip_init(
        torch.nn.Linear, store.dim, int(labels[train.start : train.stop].max()) + 1
    )
    weights, intercept = (torch.nn.init.zeros_(each) for each in linear.to(device).parameters())
    optimiser = torch.optim.SGD([weights, intercept], 0, MOMENTUM)
    batches = shuffled_batches(store, labels, train, device)
    checked = {-(-steps * index // VALIDATIONS) for index in range(1, VALIDATIONS + 1)}
    best, most = None, -1
    for step in track(range(steps), "Fitting", steps):
        x, y = next(batches)
        optimiser.param_groups[0]["lr"] = rate_at(step, steps)
        F.cross_entropy(linear((x - shift).mul_(stretch)), y).backward()
        optimiser.step()
        optimiser.zero_grad()
        if step + 1 in checked:
            with torch.no_grad():
                # Counted at once: small tensors kept between large temporaries would fragment the heap.
                hits = sum(
                    int((linear((x.to(device) - shift) * stretch).argmax(1).cpu() == labels[place]).sum())
                    for place, x in store.chunks(val)
                )
            if hits >= most:
                plain = weights.detach().cpu().double() * scale
                best, most = Classifier(plain, intercept.detach().cpu() - plain @ mean, 0.0, None), hits
    assert best is not None
    return best


def shuffled_batches(
    store: FeatureStore, labels: Tensor, rows: range, device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield endless passes over `rows`, each of which holds every row once."""
    rng, starts = np.random.default_rng(0), np.arange(rows.start, rows.stop, RUN_ROWS)
    capacity = max(BUFFER_NUMBERS // store.dim, 4 * BATCH_SIZE)
    buffer = torch.empty(min(capacity, len(rows)), store.dim)
    while True:
        for chosen in np.array_split(rng.permutation(starts), -(-len(starts) // (capacity // RUN_ROWS))):
            runs, filled = [range(start, min(start + RUN_ROWS, rows.stop)) for start in np.sort(chosen)], 0
            for run in runs:
                store.read(run, buffer[filled : filled + len(run)])
                filled += len(run)
            x, y = (
                buffer[:filled].to(device),
                torch.cat([labels[run.start : run.stop] for run in runs]).to(device),
            )
            order = torch.from_numpy(rng.permutation(filled)).to(device)
            # Equal parts, because a last batch of a few rows would give one very noisy step.
            for batch in order.tensor_split(-(-filled // BATCH_SIZE)):
                yield x.index_select(0, batch), y[batch]


def standardisation(store: FeatureStore, rows: range) -> tuple[Tensor, Tensor]:
    """Give each feature's mean, and the factor that gives it unit variance, or 0 if it is constant."""
    first = store.read(rows[:1]).double()
    total, squares = torch.zeros(2, store.dim, dtype=torch.float64)
    for _, x in store.chunks(rows):
        centred = x - first
        total += centred.sum(0)
        squares += centred.square_().sum(0)
    mean = first[0] + total / len(rows)
    deviation = (squares / len(rows) - (total / len(rows)).square()).clamp_min(0).sqrt()
    return mean, unit_scale(mean, deviation, store.own_unit)

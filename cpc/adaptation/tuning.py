"""Fine-tune a copy of a backbone on labelled rows."""

import copy
from collections.abc import Iterator, Set

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.adaptation.backbone import Backbone
from cpc.adaptation.config import LEAST_TUNE_STEPS, TuningConfig
from cpc.adaptation.examples import Examples, unreadable
from cpc.adaptation.windows import cut
from cpc.runtime.console import track
from encoders.errors import InputError
from encoders.networks.waveform import WaveformEncoder

BATCH_ITEMS, MOST_WAYS, TEMPERATURE, WARMUP = 40, 10, 0.1, 0.1
PASSES, MOST_STEPS, MANY_A_CLASS = 10, 2000, 20
# Longer items are tuned on a random stretch.
MOST_FRAMES = 512


def fine_tuned(
    backbone: Backbone,
    examples: Examples,
    rows: np.ndarray,
    targets: np.ndarray,
    config: TuningConfig,
    rate: float,
    seed: int,
    device: torch.device,
) -> Backbone:
    """Give a fine-tuned copy of the backbone. `targets` are those of `rows`.

    They are class numbers, floats for regression, or (rows, classes) for items with several labels.
    """
    tuned, rng = copy.deepcopy(backbone).to(device).requires_grad_(False), np.random.default_rng(seed)
    # Whether each of several labels is present is regressed on, as the head will do.
    regresses = targets.dtype.kind in "fb"
    y = (
        (targets - targets.mean(0)) / (targets.std() or 1)
        if regresses
        else np.unique(targets, return_inverse=True)[1]
    )
    for module in tuned.modules():  # cuDNN's recurrence has no backward pass in evaluation mode.
        module.training = isinstance(module, nn.RNNBase)

    def encode(chosen: np.ndarray, varies: bool) -> Tensor:
        model, recordings = tuned.model, [examples.recordings[row] for row in rows[chosen]]
        if examples.source.has_time:
            most = model.geometry.samples(MOST_FRAMES)
            recordings = [cut(r, int(rng.integers(max(1, r.length - most))), most) for r in recordings]
        read = list(examples.source.read(recordings))
        if unread := [r.item.name for r, each in zip(recordings, read, strict=True) if each is None]:
            raise unreadable(unread)
        x, lengths = examples.source.collate([each for each in read if each is not None])
        x, lengths = examples.source.for_tuning(x, lengths, rng if varies else None)
        return tuned(x.to(device), lengths)

    # The blocks above a pretrained model's chosen layer have no part in its features.
    network = tuned.model.network(tuned.layer).requires_grad_()
    encode(np.zeros(1, int), False).sum().backward()
    unused = {weight for weight in network.parameters() if weight.grad is None}
    network.requires_grad_(False).zero_grad()
    weights = trained_weights(network, config.blocks if config.fine_tune == "last" else None, unused)
    kinds = y if y.ndim == 1 else np.arange(len(y))
    with torch.no_grad():
        sample = np.concatenate(
            [rng.permutation(np.flatnonzero(kinds == c))[:20] for c in np.unique(kinds)][
                : 200 if regresses else None
            ]
        )
        first = torch.cat(
            [encode(part, False) for part in np.array_split(sample, -(-len(sample) // BATCH_ITEMS))]
        )
    # Starting from the prototypes spares the backbone the large gradients of a random layer.
    labels = torch.from_numpy(y).to(device)
    layer = nn.Parameter(
        first.new_zeros(y[0].size, first.shape[1]) if regresses else _means(_unit(first), labels[sample])
    )
    optimiser = torch.optim.AdamW([each.requires_grad_() for each in weights])
    optimiser.add_param_group({"params": [layer]})
    steps = config.tune_steps or int(np.clip(PASSES * len(y) // BATCH_ITEMS, LEAST_TUNE_STEPS, MOST_STEPS))
    has_many = len(y) >= MANY_A_CLASS * len(layer)
    kind = config.loss or ("cross-entropy" if has_many else "prototypical")
    for step in track(range(steps), "Fine-tuning", steps):
        share = min((step + 1) / (WARMUP * steps), 1 - step / steps)
        for group, peak in zip(optimiser.param_groups, (rate, 0.1 / first.shape[1] ** 0.5), strict=True):
            group["lr"] = peak * share
        chosen = rng.permutation(len(y))[:BATCH_ITEMS] if regresses else _episode(y, rng)
        if regresses:
            wanted = labels[chosen].float().view(len(chosen), -1)
            loss = F.mse_loss(_unit(encode(chosen, True)) @ layer.T / TEMPERATURE, wanted)
        elif kind == "cross-entropy":
            loss = F.cross_entropy(_unit(encode(chosen, True)) @ layer.T / TEMPERATURE, labels[chosen])
        elif kind == "supcon":
            loss = supervised_contrastive(_unit(encode(np.tile(chosen, 2), True)), labels[chosen].repeat(2))
        else:
            queries = np.array([rng.choice(np.flatnonzero(y == c)) for c in y[chosen]])
            both = _unit(torch.cat([encode(chosen, False), encode(queries, True)]))
            loss = prototypical(both[: len(chosen)], both[len(chosen) :], labels[chosen])
        loss.backward()
        if not nn.utils.clip_grad_norm_([*weights, layer], 1.0).isfinite():
            raise InputError(f"Fine-tuning diverged at the rate {rate:g}. Give lower --learning-rates.")
        optimiser.step()
        optimiser.zero_grad()
    return tuned.eval().requires_grad_(False)


def prototypical(support: Tensor, queries: Tensor, labels: Tensor) -> Tensor:
    """Give the loss of classifying queries by the support's class means. Both have these `labels`."""
    labels = labels.unique(return_inverse=True)[1]
    distances = (queries[:, None] - _means(support, labels)).square().sum(2)
    return F.cross_entropy(-distances / (2 * TEMPERATURE), labels)


def supervised_contrastive(x: Tensor, labels: Tensor) -> Tensor:
    """Give the loss of Khosla et al. 2020, with the mean over the positives outside the logarithm."""
    itself = torch.eye(len(x), dtype=torch.bool, device=x.device)
    logs, alike = (
        (x @ x.T / TEMPERATURE).masked_fill(itself, -torch.inf).log_softmax(1),
        labels[:, None] == labels,
    )
    return -(torch.where(alike & ~itself, logs, 0).sum(1) / (alike.sum(1) - 1)).mean()


def trained_weights(
    network: nn.Module, blocks: int | None, unused: Set[Tensor] = frozenset()
) -> list[nn.Parameter]:
    """List all weights, or those from the last so many blocks on, in the order of registration."""
    weights = [weight for weight in network.parameters() if weight not in unused]
    starts = [block for block in _blocks(network) if next(block.parameters()) not in unused]
    if blocks is None or blocks >= len(starts):
        return weights
    first = next(starts[-blocks].parameters())
    later = weights[next(index for index, each in enumerate(weights) if each is first) :]
    # The waveform encoder lists its norms after all its convolutions.
    frozen = {
        id(weight)
        for module in network.modules()
        if isinstance(module, WaveformEncoder)
        for conv, norm in zip(module.convs, module.norms, strict=True)
        if all(conv.weight is not each for each in later)
        for weight in norm.parameters()
    }
    return [weight for weight in later if id(weight) not in frozen]


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    is_list = isinstance(module, nn.ModuleList | nn.Sequential)
    for child in module.children():
        if any(weight.ndim > 1 for weight in child.parameters()):
            is_whole = (is_list and not isinstance(child, nn.Sequential | nn.ModuleList)) or not any(
                True for _ in child.children()
            )
            yield from [child] if is_whole else _blocks(child)


def _episode(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many rows of each of some classes."""
    classes = rng.permutation(y.max() + 1)[:MOST_WAYS]
    return np.concatenate(
        [rng.permutation(np.flatnonzero(y == c))[: BATCH_ITEMS // len(classes)] for c in classes]
    )


def _unit(x: Tensor) -> Tensor:
    return F.normalize(x - x.mean(0), dim=1)


def _means(x: Tensor, labels: Tensor) -> Tensor:
    shares = F.one_hot(labels).to(x)
    return shares.T @ x / shares.sum(0)[:, None]

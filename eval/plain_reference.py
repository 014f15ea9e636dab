"""Every option of the loss, written the slow, obvious way: the tests' oracle, and a benchmark's baseline."""

from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.objective.infonce import InfoNCE
from encoders.networks.waveform import WaveformEncoder


class PlainResult(NamedTuple):
    loss: Tensor
    accuracy: Tensor
    chance: Tensor


class PlainBank(NamedTuple):
    """Filled, centred entries only."""

    latents: Tensor
    ids: Tensor
    weight: float
    hardest: int = 0


def plain_waveform_latents(encoder: WaveformEncoder, x: Tensor) -> Tensor:
    """Ordinary channels-first convolutions on an unpadded batch (batch, time, channels)."""
    for conv, norm in zip(encoder.convs, encoder.norms, strict=True):
        x = F.relu(norm(conv(x.transpose(1, 2)).transpose(1, 2)))
    return x


def reference_infonce(
    head: InfoNCE,
    context: Tensor,
    latent: Tensor,
    lengths: list[int],
    negatives: list[list[int]],
    ids: Tensor | None = None,
    bank: PlainBank | None = None,
) -> PlainResult:
    """Copies each prediction's candidates, then takes a cross-entropy.

    `negatives` lists each row's frames as `row * frames + t`.
    """
    batch, frames, dim = latent.shape
    ids = torch.arange(batch * frames, device=latent.device).view(batch, frames) if ids is None else ids
    if head.similarity == "cosine":
        latent = F.normalize(latent, dim=-1)
    if bank is not None:
        latent = latent - torch.cat([latent[row, :length] for row, length in enumerate(lengths)]).mean(0)
    losses, accuracy, chance = [], [], []
    for step, scorer in zip(head.steps, head.scorers.weight.split(dim), strict=True):
        hits, guesses = [], []
        for row, length in enumerate(lengths):
            if length <= step:
                continue
            predictions = context[row, : length - step] @ scorer.T
            if head.similarity == "cosine":
                predictions = F.normalize(predictions, dim=-1)
            predictions, target_ids = predictions[:, None] / head.temperature, ids[row, step:length, None]
            others = latent.flatten(0, 1)[negatives[row]].expand(length - step, -1, -1)
            candidates = torch.cat([latent[row, step:length, None], others], dim=1)
            is_positive = F.pad(ids.flatten()[negatives[row]] == target_ids, (1, 0))
            if bank is None:
                logits = _logits(predictions, candidates, is_positive)
                losses.append(_first_is_right(logits))
            else:
                loss, logits = _with_bank(predictions, candidates, is_positive, bank, bank.ids == target_ids)
                losses.append(loss)
            hits.append((logits[:, :1] > logits[:, 1:]).all(1).to(latent.dtype))
            guesses.append(1 / logits.isfinite().sum(1).to(latent.dtype))
        accuracy.append(torch.cat(hits).mean())
        chance.append(torch.cat(guesses).mean())
    return PlainResult(torch.cat(losses).mean(), torch.stack(accuracy), torch.stack(chance))


def reference_grid_infonce(
    head: InfoNCE, context: Tensor, latent: Tensor, bank: PlainBank | None = None
) -> PlainResult:
    """One prediction at a time, against all the negatives of the policy `image`, `row` or `batch`."""
    batch, rows, cols, _ = latent.shape
    keys = head.project(latent)
    keys = F.normalize(keys, dim=-1) if head.similarity == "cosine" else keys
    keys = keys if bank is None else keys - keys.mean((0, 1, 2))
    ids = torch.arange(batch * rows * cols).view(batch, rows, cols)
    scorers = head.scorers.weight.view(head.directions, len(head.steps), head.key_dim, -1)
    losses, accuracy, chance = [], [], []
    for index, step in enumerate(head.steps):
        hits, guesses = [], []
        for direction, image, row, col in product(*map(range, (head.directions, batch, rows, cols))):
            down, right = ((step, 0), (-step, 0), (0, step), (0, -step))[direction]
            if not (0 <= row + down < rows and 0 <= col + right < cols):
                continue
            prediction = (
                scorers[direction, index] @ context[image, row, col].chunk(head.directions)[direction]
            )
            prediction = F.normalize(prediction, dim=0) if head.similarity == "cosine" else prediction
            prediction, target = (
                prediction[None, None] / head.temperature,
                ids[image, row + down, col + right],
            )
            line = ids[image, row + down] if down else ids[image, :, col + right]
            others = {"row": line, "image": ids[image], "batch": ids}[head.negatives].flatten()
            candidates = keys.flatten(0, 2)[torch.cat([target[None], others])][None]
            is_positive = F.pad(others == target, (1, 0))[None]
            if bank is None:
                logits = _logits(prediction, candidates, is_positive)
                losses.append(_first_is_right(logits))
            else:
                loss, logits = _with_bank(
                    prediction, candidates, is_positive, bank, (bank.ids == target)[None]
                )
                losses.append(loss)
            hits.append((logits[0, 0] > logits[0, 1:]).all().to(latent.dtype))
            guesses.append(1 / logits.isfinite().sum().to(latent.dtype))
        accuracy.append(torch.stack(hits).mean())
        chance.append(torch.stack(guesses).mean())
    return PlainResult(torch.cat(losses).mean(), torch.stack(accuracy), torch.stack(chance))


def _logits(predictions: Tensor, candidates: Tensor, left_out: Tensor) -> Tensor:
    return (predictions * candidates).sum(-1).masked_fill(left_out, -torch.inf)


def _first_is_right(logits: Tensor) -> Tensor:
    return -logits.log_softmax(1)[:, 0]


def _with_bank(
    predictions: Tensor, candidates: Tensor, is_positive: Tensor, bank: PlainBank, is_old_positive: Tensor
) -> tuple[Tensor, Tensor]:
    """The predictions learn from the whole loss, and the candidates from the loss without the bank."""
    own = _logits(predictions, candidates.detach(), is_positive)
    old = _logits(predictions, bank.latents, is_old_positive)
    if bank.hardest:
        ranks = old.argsort(1, descending=True).argsort(1)
        old = old.masked_fill(ranks >= bank.hardest, -torch.inf)
    each_entry = bank.weight * (own[:, 1:].isfinite().sum(1).to(own) / old.isfinite().sum(1))
    whole = _first_is_right(torch.cat([own, old + each_entry.log()[:, None]], dim=1))
    without_bank = _first_is_right(_logits(predictions.detach(), candidates, is_positive))
    return whole + without_bank - without_bank.detach(), torch.cat([own, old], dim=1)

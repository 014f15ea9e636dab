"""Each Triton kernel against plain torch in float64: on a card, or else in Triton's interpreter."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

import cpc.objective.chunks
from cpc import InfoNCE
from cpc.objective.bank import MemoryBank
from cpc.runtime.device import allowing_tf32
from cpc.training.precision import autocast
from encoders.networks import activation
from encoders.networks.norms import PatchNorm
from encoders.networks.numerics import fused_kernels
from encoders.networks.recurrence import run_fused
from encoders.networks.resnet import RESNETS, ResNet, Stage
from encoders.networks.waveform import WaveformEncoder

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# The largest error, as a share of the reference's norm.
TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "bf16": 4e-2}
PRECISIONS = ["fp32", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("tf32", "bf16"))]


@pytest.fixture(autouse=True)
def few_programs(monkeypatch):
    """So that each takes several items."""
    monkeypatch.setattr(activation, "PROGRAMS", 2)


def assert_alike(compute, module, inputs, precision, tolerance=None):
    """`compute` gives tensors. They and all gradients are compared."""
    results = []
    for fused, device, dtype in ((True, DEVICE, torch.float32), (False, torch.device("cpu"), torch.float64)):
        own = copy.deepcopy(module).to(device, dtype)
        leaves = [each.to(device, dtype).requires_grad_() for each in inputs]
        with fused_kernels(precision if fused else None), allowing_tf32(device, precision != "fp32"):
            with autocast(precision if fused else "fp32", device):
                outputs = compute(own, *leaves)
            rng = np.random.default_rng(0)
            loss = sum((x * torch.tensor(rng.normal(1, 1, x.shape)).to(device, dtype)).sum() for x in outputs)
            gradients = torch.autograd.grad(loss, [*leaves, *own.parameters()])
        results.append([each.detach().cpu().double() for each in (*outputs, *gradients)])
    for number, (fast, plain) in enumerate(zip(*results, strict=True)):
        assert (fast - plain).norm() <= (tolerance or TOLERANCES[precision]) * plain.norm(), number


def randomised(module):
    for weight in module.parameters():
        if weight.ndim == 1:
            weight.data += 0.3 * torch.randn_like(weight)
    return module


@pytest.mark.parametrize("shape", [(5, 3, 3, 6), (3, 9, 11, 70)])
@pytest.mark.parametrize("normed", [False, True])
@pytest.mark.parametrize("skips", [False, True])
def test_bias_skip_norm_and_relu(shape, normed, skips):
    def compute(norm, x, bias, skip=None):
        if x.dtype == torch.float32:
            return activation.add_norm_relu(x, bias, skip, norm, keeps_sum=skips)[1 - skips :]
        total = x + bias + (skip if skips else 0)
        return (total, norm(total.movedim(3, 1)).movedim(1, 3).relu())[1 - skips :]

    # A mean far from zero would cancel in a careless variance.
    inputs = [torch.randn(shape) + 50 * normed, torch.randn(shape[3]), torch.randn(shape)][: 2 + skips]
    assert_alike(compute, randomised(PatchNorm(shape[3])) if normed else nn.Identity(), inputs, "fp32")


@pytest.mark.parametrize("norm", [nn.Identity(), PatchNorm(4)])
def test_a_nan_passes_the_relu(norm):
    x = torch.tensor([[[1, torch.nan, -1, 2]]], device=DEVICE)
    assert activation.add_norm_relu(x, torch.zeros(4, device=DEVICE), None, norm.to(DEVICE))[1][
        0, 0, 1
    ].isnan()


@pytest.mark.parametrize(("size", "bottleneck", "normed"), [(8, None, True), (48, 4, True), (24, 4, False)])
def test_a_resnet(size, bottleneck, normed, monkeypatch):
    monkeypatch.setitem(RESNETS, "tiny", (Stage(1, 64, bottleneck), Stage(2, 16, bottleneck)))
    network = randomised(ResNet("tiny", 3, size, normed)).to(memory_format=torch.channels_last)
    assert_alike(lambda net, x: [net(x)], network, [torch.randn(3, 3, size, size)], "fp32")


@pytest.mark.gpu
@pytest.mark.parametrize("normed", [False, True])
def test_in_bf16_a_fused_resnet_is_as_near_the_truth_as_torchs_own(normed):
    """Rounding opens and shuts some ReLUs, so neither is very near."""
    network = randomised(ResNet("resnet14", 3, 32, normed)).to(DEVICE, memory_format=torch.channels_last)
    x, aim, gradients = torch.randn(16, 3, 32, 32, device=DEVICE), torch.randn(16, 256, device=DEVICE), []
    for precision, fused in (("fp32", None), ("bf16", None), ("bf16", "bf16")):
        with fused_kernels(fused), allowing_tf32(DEVICE, False), autocast(precision, DEVICE):
            loss = (network(x) * aim).sum()
        gradients.append(
            torch.cat([each.flatten() for each in torch.autograd.grad(loss, [*network.parameters()])])
        )
    truth, own, ours = gradients
    assert (ours - truth).norm() < 1.25 * (own - truth).norm() < 0.3 * truth.norm()


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", None), ("bf16", 0.3)])
@pytest.mark.parametrize("normed", [False, True])
def test_the_waveform_encoder(normed, precision, tolerance):
    encoder, x = randomised(WaveformEncoder(1, 32, normed)), torch.randn(3, 3000, 1)
    assert_alike(lambda net, x: [net(x, torch.tensor([3000, 900, 2222]))], encoder, [x], precision, tolerance)


@pytest.mark.parametrize("cell", [nn.GRU, nn.LSTM])
@pytest.mark.parametrize(
    ("width", "frames", "precision"),
    # The interpreter runs one program after another, so it can only check a width that needs one.
    [
        (16, 5, "tf32"),
        *(pytest.param(*each, marks=pytest.mark.gpu) for each in ((256, 70, "bf16"), (128, 40, "tf32"))),
    ],
)
def test_the_recurrence(cell, width, frames, precision):
    def compute(rnn, x):
        return [run_fused(rnn, x) if x.dtype == torch.float32 else rnn(x)[0]]

    rnn, tolerance = cell(7, width, 2, batch_first=True), 1e-5 if DEVICE.type == "cpu" else None
    assert_alike(compute, randomised(rnn), [torch.randn(19, frames, 7)], precision, tolerance)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("options", "dim", "entries", "hardest", "symbols"),
    [
        ({"negatives": "recording", "similarity": "cosine"}, 5, 0, 0, 0),
        ({"negatives": "batch"}, 130, 0, 0, 0),
        ({"negatives": "mixed", "num_negatives": 7}, 8, 140, 0, 0),
        ({"negatives": "others", "num_negatives": 9}, 8, 20, 4, 3),
    ],
)
def test_the_loss(options, dim, entries, hardest, symbols, precision, monkeypatch):
    for name in ("CPU_CHUNK", "GPU_CHUNK"):
        monkeypatch.setattr(cpc.objective.chunks, name, 1)
    monkeypatch.setattr(cpc.objective.chunks, "MIN_ROWS", 50)
    head, bank = InfoNCE(6, dim, 3, first_step=2, **options), None
    head.vocabulary_size = symbols
    # Rows 0 and 2 overlap, row 1 has one frame, and the bank holds old copies of some targets.
    ids, lengths = torch.tensor([0, 100, 3, 200])[:, None] + torch.arange(12), torch.tensor([12, 1, 7, 12])
    if entries:
        bank = MemoryBank(entries + 5, dim, weight=0.7, hardest=hardest)
        bank.push(torch.randn(entries, dim), 2 * torch.arange(entries), torch.ones(entries, dtype=bool))

    def compute(head, context, latent):
        old = bank and copy.deepcopy(bank).to(latent)
        result = head(
            context, latent, lengths, ids=ids.to(latent.device), bank=old, rng=np.random.default_rng(1)
        )
        # Rounding may turn a close call.
        return [
            result.loss,
            *(x.detach() for x in result.tally if precision == "fp32" or x is not result.tally.hits),
        ]

    assert_alike(compute, head, [2 * torch.randn(4, 12, each) for each in (6, dim)], precision)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("dim", [3, 512])
def test_a_tie_is_a_miss_on_the_tensor_cores(dim, precision):
    head, latent = InfoNCE(8, dim, 2).to(DEVICE), torch.randn(dim, device=DEVICE).expand(2, 9, dim)
    with fused_kernels(precision), allowing_tf32(DEVICE, precision != "fp32"), autocast(precision, DEVICE):
        result = head(torch.randn(2, 9, 8, device=DEVICE), latent)
    assert result.accuracy.tolist() == [0, 0] and result.loss.item() == pytest.approx(math.log(18), abs=2e-3)


def test_a_query_with_no_negatives_costs_nothing_and_a_nan_shows():
    head, latent = InfoNCE(4, 4, 1, negatives="others").to(DEVICE), torch.randn(1, 5, 4, device=DEVICE)
    with fused_kernels("fp32"):
        result = head(latent.requires_grad_(), latent)
        assert result.loss == 0 and not torch.autograd.grad(result.loss, latent)[0].any()
        poisoned = torch.cat([latent, latent]).index_fill(1, torch.tensor([0], device=DEVICE), torch.nan)
        assert head(torch.cat([latent, latent]), poisoned).loss.isnan()

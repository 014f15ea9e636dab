"""What can be checked of the GPU path on a CPU."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import (
    ALL_IMAGE_EFFECTS,
    EVERY_PRESET,
    FULL_AUGMENTATION,
    ROOT,
    TINY,
    TINY_IMAGES,
    backward,
    blank_batch,
    first_part,
    from_data,
    mean_loss,
)
from torch import nn

import cpc
import encoders
from cpc.config.presets import PRESETS
from cpc.runtime import device as device_module
from cpc.training.extra_loss import ExtraLoss
from cpc.training.guard import Guard
from cpc.training.learner import Learner
from cpc.training.optimiser import Optimiser
from cpc.training.precision import choose_precision
from cpc.training.replayable import why_not_replayable
from cpc.training.setup import set_up
from encoders import InputError
from encoders.models.build import build_model
from encoders.networks.waveform import WaveformEncoder

CPU = torch.device("cpu")


def filled_in(preset, **settings):
    """With what a run would take from its data."""
    config = cpc.make_config(preset)
    if config.model.kind == "audio":
        return cpc.make_config(
            preset, **from_data(preset) | {"batch_size": 2, "window_seconds": 0.4} | settings
        )
    if config.model.kind != "image":
        return cpc.make_config(preset, **from_data(preset) | {"batch_size": 2} | settings)
    size = config.model.image.image_size or 32
    first_step = 1 if config.model.image.cells else 2 + (size == 32)
    return cpc.make_config(
        preset, **{"image_size": size, "first_step": first_step, "batch_size": 2} | settings
    )


@pytest.mark.parametrize("preset", EVERY_PRESET)
def test_every_preset_runs_under_bf16(preset):
    """The ResNets get four tiny patches, because most CPUs only emulate bf16."""
    tiny = {
        "image_size": 8,
        "patch_size": 4,
        "patch_stride": 4,
        "first_step": 1,
        "horizon": 1,
        "batch_size": 1,
    }
    seconds = 0.3 if PRESETS[preset].schedule.window_seconds else 0.9
    smaller = {"image": tiny, "audio": {"window_seconds": seconds, "batch_size": 1}}
    config = filled_in(preset, precision="bf16", **smaller.get(PRESETS[preset].model.kind, {}))
    learner, kinds = Learner(build_model(config.model), config, CPU), set()
    watched = nn.Linear | nn.Conv2d | nn.LayerNorm | WaveformEncoder
    for module in (each for each in learner.model.modules() if isinstance(each, watched)):
        module.register_forward_hook(lambda _, __, output: kinds.add(output.dtype))
    tally = backward(learner, blank_batch(config), 0)
    assert torch.bfloat16 in kinds or preset == "tokens-small"  # It has no product outside its LSTM.
    assert tally.dtype == torch.float32 and tally.isfinite().all()
    assert all(weight.grad.isfinite().all() for weight in learner.parameters())


@pytest.mark.parametrize(
    ("preset", "encoder"),
    [
        ("speech-small", "mel"),
        ("speech-small", "waveform"),
        ("series-small", "frames"),
        ("tokens-small", "token"),
        ("tokens-sentences", "sentence"),
        ("image-small", "small"),
        ("image-small", "resnet14"),
        ("image-conv", "conv"),
    ],
)
def test_the_encoders_compile_without_a_graph_break(preset, encoder):
    config = filled_in(preset, encoder=encoder)
    learner = Learner(build_model(config.model), config, CPU)
    batch = first_part(learner, blank_batch(config)).batch
    arguments = (learner.stages.augment(batch)[0], batch.lengths)
    torch.compiler.reset()
    compiled = torch.compile(learner.stages.encode, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*arguments), learner.stages.encode(*arguments))


def gradients(data, base, **settings):
    setup = set_up(cpc.make_config(data=data, **base | settings))
    learner, saved = Learner(setup.model, setup.config, CPU), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        tally = backward(learner, setup.batch(0), 0)
    return (tally, [weight.grad for weight in learner.parameters()]), sum(saved)


@pytest.mark.parametrize("kind", ["audio", "image"])
def test_accumulating_and_recomputing_leave_the_gradient_as_it_is(tones, pictures, kind):
    """With negatives from the own item, and padding that makes the parts unequal."""
    data, base = (tones, TINY | FULL_AUGMENTATION | {"encoder": "waveform", "window_seconds": 0.8})
    if kind == "image":
        data, base = pictures, TINY_IMAGES | ALL_IMAGE_EFFECTS | {"encoder": "resnet14"}
    base |= {"negatives": "recording", "num_negatives": None, "batch_size": 5}
    (plain, kept), (accumulated, _), (recomputed, kept_less) = (
        gradients(data, base, **option) for option in ({}, {"accumulate": 3}, {"recompute": 2})
    )
    torch.testing.assert_close((accumulated, recomputed), (plain, plain), atol=1e-5, rtol=1e-4)
    assert kept_less < kept / 3


def test_fp16_lowers_its_loss_scale_until_it_fits_and_then_follows_fp32(tones):
    learners = []
    for precision in ("fp32", "fp16"):
        setup = set_up(cpc.make_config(data=tones, decay="none", warmup=0, **TINY | {"precision": precision}))
        learners.append(Learner(setup.model, setup.config, CPU))
    exact, half = learners
    half.guard.loss_scale.fill_(2.0**24)
    losses = [mean_loss(half.update(setup.batch(0), 0)) for _ in range(16)]
    skipped = int(half.guard.skipped)
    assert 5 < skipped < 14 and half.guard.skipped_in_a_row == 0
    assert half.guard.loss_scale == pytest.approx(2.0 ** (24 - skipped), rel=0.01)
    expected = [mean_loss(exact.update(setup.batch(0), 0)) for _ in range(16 - skipped)]
    np.testing.assert_allclose(losses[skipped:], expected, atol=0.03)
    assert expected[-1] < expected[0] - 0.1


@pytest.mark.parametrize(("capability", "expected"), [((8, 0), "bf16"), ((7, 5), "fp16")])
def test_the_precision_follows_the_card(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    chosen = [
        choose_precision(cpc.make_config(name), torch.device("cuda"))
        for name in ("imagenet-v2", "speech-small")
    ]
    assert chosen == [expected, "tf32"]


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16"), (False, "fp32")])
def test_the_precision_follows_the_cpu(monkeypatch, has_bf16, expected):
    monkeypatch.setattr("cpc.training.precision.CPU_HAS_BF16", has_bf16)
    presets = ("speech-small", "image-small", "speaker-small", "series-small")
    chosen = [choose_precision(cpc.make_config(name), torch.device("cpu")) for name in presets]
    assert chosen == [expected, expected, "fp32", "fp32"]


@pytest.mark.parametrize("switch", ["allow_tf32 = True", "fp32_precision = 'tf32'"])
def test_the_loss_turns_tf32_off_and_back_on_whichever_switch_the_caller_uses(switch):
    code = f"""
import torch; from cpc.runtime.device import allowing_tf32
matmul = torch.backends.cuda.matmul; matmul.{switch}
with allowing_tf32(torch.device("cuda"), False):
    assert matmul.fp32_precision != "tf32"
assert matmul.fp32_precision == "tf32"
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_auto_takes_each_ranks_own_card_or_else_mps(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert device_module.choose_device("auto") == torch.device("mps")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 9))
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert device_module.choose_device("auto") == torch.device("cuda:1")
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(InputError, match="--nproc-per-node 2"):
        device_module.choose_device("auto")


def test_a_card_that_torch_was_not_built_for_is_passed_over_or_named(monkeypatch, caplog):
    for name, value in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_100a", "sm_75", "compute_120"])
    assert device_module.choose_device("auto") == CPU and "7.5 or more, and cuda:0 has 7.0" in caplog.text
    with pytest.raises(InputError, match="older CUDA"):
        device_module.choose_device("cuda")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["gfx90a"])
    assert device_module.choose_device("auto") == torch.device("cuda:0")


def test_off_cuda_a_nan_is_skipped_even_by_an_optimiser_that_ignores_found_inf():
    """As fused AdamW does on MPS in some versions of torch."""
    weight, guard = nn.Parameter(torch.ones(2)), Guard(scales_loss=False)
    optimiser = torch.optim.SGD([{"params": [weight], "rate_share": 1}])
    optimiser.register_step_pre_hook(lambda own, *_: setattr(own, "found_inf", None))
    for gradient, expected in (([torch.nan, 1], [1, 1]), ([3.0, 4.0], [0.4, 0.2])):
        weight.grad = torch.tensor(gradient)
        Optimiser([optimiser], 1.0, guard).step(torch.tensor(1.0))
        assert weight.tolist() == pytest.approx(expected) and guard.skipped == 1


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        (lambda own: None, ""),
        (lambda own: random.random(), "Python's random state"),
        (lambda own: np.random.rand(), "NumPy's random state"),
        (lambda own: torch.rand(()), "torch's random state"),
        (lambda own: own.rng.random(), "'rng' in Own"),
        (lambda own: setattr(own, "calls", own.calls + 1), "'calls' in Own"),
        (lambda own: own.counts.update(calls=own.counts["calls"] + 1), "'counts' in Own"),
        (lambda own: own.counter.add_(1), "'counter' in Own"),
        (lambda own: torch.rand((), generator=own.generator), "'generator' in Own"),
        (lambda own: setattr(own, "average", 0.99 * own.average), "'average' in Own"),
    ],
)
def test_an_encoder_with_state_on_the_host_is_not_replayed(habit, reason):
    class Own(nn.Linear):
        geometry, rng = encoders.Geometry(1, 1), None

        def forward(self, x):
            habit(self)
            return super().forward(x)

    own = Own(1, 4)
    own.calls, own.rng = 0, np.random.default_rng(0)
    own.counts, own.counter, own.generator = {"calls": 0}, torch.zeros(()), torch.Generator()
    own.register_buffer("average", torch.zeros(()))
    found = why_not_replayable(build_model(cpc.make_config("speech-small", encoder="custom").model, own), CPU)
    assert reason in found if reason else found is None


def test_an_own_context_and_an_extra_loss_are_watched_too():
    class Counting(nn.Identity):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x if isinstance(x, torch.Tensor) else x.latent.mean()

    class Plain(nn.Module):
        def forward(self, out):
            return out.context.mean()

    spec = cpc.make_config("speech-small", context="custom").model
    assert "'calls' in Counting" in why_not_replayable(build_model(spec, None, Counting()), CPU)
    model, plain = build_model(spec, None, nn.Identity()), ExtraLoss(Plain())
    assert why_not_replayable(model, CPU, plain) is None and not plain.get_buffer("_pending").any()
    assert "'calls' in Counting" in why_not_replayable(model, CPU, ExtraLoss(Counting()))
    assert "plain function" in why_not_replayable(model, CPU, ExtraLoss(lambda out: out.latent.mean()))


@pytest.mark.parametrize("preset", ["image-small", "series-small"])
def test_a_plain_encoder_of_images_or_series_is_replayed(preset):
    own = nn.Linear(3, 4)
    own.geometry = encoders.Geometry(1, 1)
    settings = from_data(preset) | {"encoder": "custom"}
    if preset == "image-small":
        own = nn.Sequential(nn.Flatten(), nn.Linear(3 * 12 * 12, 4))
        own.geometry = cpc.make_config(preset, **settings).model.image.grid
    assert why_not_replayable(build_model(cpc.make_config(preset, **settings).model, own), CPU) is None


def test_running_out_of_memory_gives_advice(cli, tones, tmp_path, monkeypatch):
    monkeypatch.setattr(Learner, "learn", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    status, _, err = cli("train", "--data", tones, "--out", tmp_path, "--device", "cpu")
    assert status == 2 and all(flag in err for flag in ("--recompute 16", "--accumulate 2", "--batch-size"))

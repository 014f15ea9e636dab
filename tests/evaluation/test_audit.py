import copy
import json
import shutil

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from helpers import EVERY_PRESET, NETWORKS, TINY, from_data, small_image_model, small_model
from torch import nn

import cpc
import encoders
from encoders.models.build import build_model
from encoders.networks.causal_transformer import TransformerContext
from encoders.networks.grid_context import PixelCNN


class Strided(nn.Module):
    """Sound, but for what `after` does to its (batch, dim, frames)."""

    geometry = encoders.Geometry(hop=20, receptive_field=40)

    def __init__(self, after=None):
        super().__init__()
        self.conv, self.after = nn.Conv1d(1, 12, 40, 20), after or nn.Identity()

    def forward(self, x):
        return self.after(self.conv(10 * x.transpose(1, 2)).tanh()).transpose(1, 2)


def positions(z):
    return z + 0.3 * torch.sin(torch.arange(z.shape[2]) * torch.linspace(0.2, 2, z.shape[1])[:, None])


def echo(z):
    return z + F.pad(z, (2, -2))


class Counting(nn.Module):
    def forward(self, latent):
        return positions(latent.transpose(1, 2)).transpose(1, 2)


class OffByOne(TransformerContext):
    def mask(self, frames, remembered):
        return F.pad(super().mask(frames, remembered), (1, -1), value=-torch.inf)


def failures(result):
    return {name for name, check in result.checks.items() if check.passed is False}


def gru():
    return nn.GRU(12, 16, batch_first=True)


@pytest.mark.parametrize("preset", EVERY_PRESET)
@pytest.mark.slow
def test_every_preset_passes(preset):
    result = cpc.audit(build_model(cpc.make_config(preset, **from_data(preset)).model))
    assert len([check for check in result.checks.values() if check.passed]) >= 7, str(result)
    assert result.passed, str(result)


@pytest.mark.parametrize(("encoder", "context"), NETWORKS)
def test_every_audio_network_passes(encoder, context):
    result = cpc.audit(small_model(encoder, context))
    assert result.passed, str(result)
    shift = result.checks["shift"].value
    assert shift < 1e-4 if context in ("transformer", "conv") else 1 < shift < 100


def test_the_row_transformer_passes_but_has_no_shift_error():
    result = cpc.audit(small_image_model(context="transformer", directions=4))
    assert result.passed and result.checks["shift"].passed is None and "n/a" in str(result)


@pytest.mark.parametrize(
    ("after", "context", "expected"),
    [
        (None, gru, set()),
        (nn.Dropout(0.3), gru, set()),
        (nn.BatchNorm1d(12), gru, {"future", "batch_mates", "overlap"}),
        (nn.InstanceNorm1d(12), gru, {"future", "overlap", "chunks"}),
        (positions, gru, {"position", "noise_bound", "chunks"}),
        (echo, gru, {"overlap", "noise_bound", "chunks"}),
        (None, lambda: OffByOne(12, 16, 1, 2, 4), {"future", "noise_bound", "chunks"}),
        (
            None,
            lambda: nn.GRU(12, 16, batch_first=True, bidirectional=True),
            {"future", "noise_bound", "chunks"},
        ),
        (None, Counting, {"shift"}),
    ],
)
def test_planted_faults_fail_their_checks(after, context, expected):
    result = cpc.audit(encoder=Strided(after), context=context())
    # Normalising over time also leaves traces in the statistics, which may or may not be strong enough.
    optional = {"noise_bound", "position"} if isinstance(after, nn.InstanceNorm1d) else set()
    assert failures(result) - optional == expected, str(result)
    assert result.passed == (not expected)


def test_the_overlap_is_measured_in_samples():
    assert cpc.audit(encoder=Strided(echo)).checks["overlap"].value == 40


def test_a_transformer_that_sees_past_its_field_has_a_shift_error():
    model = small_model(context="transformer")
    model.context.field -= 3
    assert failures(cpc.audit(model)) == {"shift"}


def test_a_leak_in_one_direction_of_a_grid_is_found():
    class Peeking(PixelCNN):
        def forward(self, x):
            return super().forward(x + F.pad(x, (0, 0, 0, 0, -1, 1)))

    model = small_image_model(directions=4)
    model.context.networks[3] = Peeking(12, 6, 1)
    assert failures(cpc.audit(model)) == {"future"}


@pytest.mark.parametrize("norm", [nn.BatchNorm2d(4), nn.GroupNorm(1, 4)])
def test_own_patch_encoders_are_audited_and_left_as_they_were(norm):
    encoder = nn.Sequential(nn.Conv2d(3, 4, 3), norm, nn.Flatten())
    encoder.geometry, before = encoders.Geometry(2, 4), copy.deepcopy(encoder.state_dict())
    state = torch.get_rng_state()
    result = cpc.audit(encoder=encoder, kind="image")
    assert ("batch_mates" in failures(result)) == (not result.passed) == isinstance(norm, nn.BatchNorm2d)
    torch.testing.assert_close(encoder.state_dict(), before, atol=0, rtol=0)
    assert encoder.training and torch.equal(torch.get_rng_state(), state)


def test_training_refuses_a_leaky_encoder_unless_told_otherwise(tones, tmp_path, caplog):
    settings = TINY | {"data": tones, "out": tmp_path / "run", "window_seconds": 0.1}
    with pytest.raises(encoders.InputError, match=r"(?s)BatchNorm.*allow_leaks"):
        cpc.train(cpc.make_config(**settings), encoder=Strided(nn.BatchNorm1d(12)))
    assert not (tmp_path / "run").exists()
    cpc.train(cpc.make_config(**settings, allow_leaks=True), encoder=Strided(nn.BatchNorm1d(12)))
    assert "fails the audit" in caplog.text
    assert not cpc.audit(tmp_path / "run", encoder=Strided(nn.BatchNorm1d(12))).passed


def test_the_command_serves_scripts(tiny_run, tmp_path, cli):
    status, out, _ = cli("audit", tiny_run, "--json", tmp_path / "audit.json")
    result = json.loads((tmp_path / "audit.json").read_text())
    assert status == 0 and out.count("pass ") == 7 and result["passed"]
    assert all(check["value"] <= check["limit"] for check in result["checks"].values())

    weights = shutil.copytree(tiny_run, tmp_path / "broken") / "model.safetensors"
    tensors = safetensors.torch.load_file(tiny_run / weights.name)
    safetensors.torch.save_file({name: value * torch.nan for name, value in tensors.items()}, weights)
    status, out, _ = cli("audit", weights.parent, "--json", tmp_path / "audit.json")
    assert status == 1 and "FAIL" in out and not json.loads((tmp_path / "audit.json").read_text())["passed"]
    assert cli("audit", tmp_path / "nothing")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give a run"),
        ({"model": nn.Linear(2, 2)}, "encoder="),
        ({"encoder": nn.Linear(2, 2)}, "geometry"),
        ({"encoder": Strided(), "context": nn.GRU(12, 4)}, "batch_first"),
        ({"encoder": Strided(), "context": nn.Flatten()}, "should turn"),
    ],
)
def test_wrong_arguments_are_explained(arguments, message):
    with pytest.raises(encoders.InputError, match=message):
        cpc.audit(**arguments)

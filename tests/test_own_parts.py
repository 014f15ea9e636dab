"""A user's own encoder, context, loss and callbacks, and what then takes the model."""

import copy
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    TINY,
    TINY_FLAGS,
    TINY_IMAGES,
    TINY_SERIES,
    TINY_TOKENS,
    crash_in_update,
    last_checkpoint,
    read_metrics,
    tone,
    without_speeds,
)
from torch import nn

import cpc
import encoders
from encoders import InputError
from encoders.models.build import untrained_twin

CODE = """
import torch
import encoders

class Encoder(torch.nn.Linear):
    geometry = encoders.Geometry(hop=160, receptive_field=320)

    def __init__(self):
        super().__init__(320, 12)
        self.gain = torch.nn.Parameter(torch.linspace(1, 2, 12))

    def forward(self, x):
        return super().forward(x[..., 0].unfold(1, 320, 160)).abs() * self.gain

def context():
    return torch.nn.GRU(12, 10, batch_first=True)
"""
OWN = {}
exec(CODE, OWN)
Encoder = OWN["Encoder"]


class RunningMean(nn.Linear):
    """Causal along axis 1, of a sequence or a grid."""

    def forward(self, latent):
        counts = torch.arange(1, latent.shape[1] + 1).view(-1, *[1] * (latent.ndim - 2))
        return super().forward(latent.cumsum(1) / counts + latent)


class Penalty(nn.Module):
    def __init__(self):
        super().__init__()
        self.target = nn.Parameter(torch.tensor(3.0))

    def forward(self, out):
        return (out.context.mean() - self.target).square()


def train(data, out, settings=TINY, **parts):
    return cpc.train(cpc.make_config(data=data, out=out, **settings), **parts)


@pytest.fixture(scope="module")
def own_model(tones, tmp_path_factory):
    torch.manual_seed(0)
    return train(tones, tmp_path_factory.mktemp("own"), encoder=Encoder(), context=OWN["context"]())


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    """The same classes in a file of the current folder."""
    (tmp_path / "mine.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield ["--encoder", "mine:Encoder", "--context", "mine:context"]
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("data", "settings", "item"),
    [
        ("tones", TINY, tone(440)),
        ("sensors", TINY_SERIES, torch.randn(100, 3)),
        ("questions", TINY_TOKENS, "the rain is bread"),
        ("pictures", TINY_IMAGES, torch.rand(16, 16, 3)),
    ],
    ids=["audio", "series", "tokens", "image"],
)
def test_an_own_context_trains_reloads_and_passes_the_structural_checks(
    data, settings, item, request, tmp_path
):
    context = RunningMean(settings["latent_dim"], 7)
    before = context.weight.clone()
    model = train(request.getfixturevalue(data), tmp_path, settings, context=context)
    assert not torch.equal(context.weight, before) and model.embed(item).shape[-1] == model.context_dim
    assert model.context_dim == 7 * settings.get("directions", 1)
    loaded = encoders.load(tmp_path, context=RunningMean(settings["latent_dim"], 7))
    assert torch.equal(loaded.embed(item), model.embed(item))
    with pytest.raises(InputError, match="your own context"):
        encoders.load(tmp_path)


@pytest.mark.parametrize("context", [RunningMean(16, 7), nn.LSTM(16, 7, batch_first=True)])
def test_an_own_context_streams(context, tones, tmp_path):
    model, sound = train(tones, tmp_path, TINY | {"steps": 0}, context=context), tone(440)
    stream = model.stream()
    frames = [
        *(stream.push(sound[start : start + 999]) for start in range(0, len(sound), 999)),
        stream.flush(),
    ]
    torch.testing.assert_close(
        torch.cat(frames), model(torch.tensor(sound)[None, :, None]).context[0], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"context": nn.GRU(16, 4, batch_first=True, bidirectional=True)}, "fails the audit"),
        ({"context": nn.GRU(16, 4)}, "batch_first=True"),
        ({"context": nn.Linear(5, 4)}, r"should turn \(2, 7, 16\)"),
        ({"context": nn.GRU}, "instance of torch.nn.Module"),
        ({"extra_loss": lambda out: out.latent}, "one number"),
        ({"extra_loss": 0.5}, "a function or a module"),
        ({"callbacks": ["print"]}, "must be a function"),
    ],
)
def test_a_wrong_part_is_explained(parts, message, tones, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tones, tmp_path, **parts)


def test_an_extra_loss_moves_the_model_and_is_logged_apart_from_infonce(tones, tmp_path):
    settings = TINY | {"log_every": 1}
    plain = train(tones, tmp_path / "plain", settings)
    constant = train(tones, tmp_path / "constant", settings, extra_loss=lambda out: 0 * out.latent.sum() + 2)
    torch.testing.assert_close(constant.state_dict(), plain.state_dict())
    rows = read_metrics(tmp_path / "constant")
    assert [row["extra_loss"] for row in rows] == [2] * 6
    assert [row["loss"] for row in rows] == pytest.approx(
        [row["loss"] for row in read_metrics(tmp_path / "plain")]
    )
    shrunk = train(
        tones, tmp_path / "shrunk", settings, extra_loss=lambda out: 1000 * out.context.square().mean()
    )
    assert shrunk.embed(tone(440)).norm() < 0.9 * plain.embed(tone(440)).norm()


def test_an_extra_losss_weights_are_trained_and_resume_exactly(tones, tmp_path):
    settings = TINY | {"checkpoint_every": 2, "resume": True}
    train(tones, tmp_path / "whole", settings, extra_loss=(penalty := Penalty()))
    assert penalty.target < 3
    with crash_in_update(4):
        train(tones, tmp_path / "cut", settings, extra_loss=Penalty())
    with pytest.raises(InputError, match="began with an extra_loss"):
        train(tones, tmp_path / "cut", settings)
    train(tones, tmp_path / "cut", settings, extra_loss=Penalty())
    torch.testing.assert_close(
        last_checkpoint(tmp_path / "cut"), last_checkpoint(tmp_path / "whole"), atol=0, rtol=0
    )
    assert (
        read_metrics(tmp_path / "cut")[0]["extra_loss"] == read_metrics(tmp_path / "whole")[0]["extra_loss"]
    )


def test_a_callback_adds_to_the_metrics_and_can_end_a_run_that_then_resumes(tones, tiny_run, tmp_path):
    def watch(row, model):
        row["size"] = model.embed(tone(440)).norm()
        return row["step"] == 3

    settings = TINY | {"log_every": 1, "resume": True, "preset": "speech-small"}
    train(tones, tmp_path, settings, callbacks=[watch])
    assert [row["size"] > 0 for row in read_metrics(tmp_path)] == [True] * 3
    torch.testing.assert_close(
        train(tones, tmp_path, settings).state_dict(), encoders.load(tiny_run).state_dict()
    )


def test_a_loaded_model_is_probed_as_its_run_is_and_left_unchanged(tiny_run, tones):
    model = encoders.load(tiny_run).train()
    assert without_speeds(cpc.probe(model, data=tones)) == without_speeds(cpc.probe(tiny_run, data=tones))
    assert model.training
    with pytest.raises(InputError, match="not Linear"):
        cpc.probe(nn.Linear(1, 1), data=tones)


def test_every_function_takes_a_model_with_own_parts(own_model, tones, tmp_path):
    before = copy.deepcopy(own_model.state_dict())
    result = cpc.probe(own_model, data=tones)
    assert result["accuracy"] > 0.8 and result["protocol"]["test_recordings_in_pretraining"] == 0
    assert set(cpc.fewshot(own_model, data=tones, shots=2, episodes=3)["curve"][0]["scores"]) == {
        "model",
        "classic",
        "untrained",
        "input",
    }
    cpc.adapt(own_model, data=tones, out=tmp_path / "p", fine_tune="all", tune_steps=2, learning_rates=[1e-3])
    table = cpc.predict(tmp_path / "p", data=tones / "low", encoder=Encoder(), context=OWN["context"]())
    assert set(table.prediction) == {"low"}
    assert cpc.audit(own_model).passed and cpc.surprise(own_model, tone(440)).isfinite().all()
    (verdict,) = cpc.write_report(own_model, out=tmp_path / "report.html")
    assert verdict in (tmp_path / "report.html").read_text() and "not known" not in verdict
    torch.testing.assert_close(own_model.state_dict(), before, atol=0, rtol=0)


def test_the_untrained_control_keeps_nothing_that_own_modules_have_learned(own_model):
    twin, again = (untrained_twin(own_model).state_dict() for _ in range(2))
    torch.testing.assert_close(twin, again)
    assert not any(torch.equal(twin[name], weight) for name, weight in own_model.state_dict().items())


def test_the_commands_take_own_classes_and_import_nothing_unasked(cli, own_file, tones):
    assert cli("train", "--data", tones, "--out", "run", *TINY_FLAGS, *own_file)[0] == 0
    assert cli("train", "--data", tones, "--out", "again", *TINY_FLAGS, *own_file)[0] == 0
    torch.testing.assert_close(*(last_checkpoint(Path(name)) for name in ("run", "again")))
    del sys.modules["mine"]
    status, _, err = cli("probe", "run", "--data", tones)
    assert status == 2 and "--encoder package.module:Class" in err and "mine" not in sys.modules
    Path("settings.toml").write_text('encoder = "mine:Encoder"')
    assert (
        cli("train", "--data", tones, "--out", "x", "--config", "settings.toml")[0] == 2
        and "mine" not in sys.modules
    )
    for command in (
        ["probe", "run", "--data", tones],
        ["audit", "run"],
        ["report", "run"],
        ["embed", "run", "--data", tones, "--out", "features"],
        ["search", "run", "--data", tones, "--index", "index"],
        ["units", "run", "--data", tones, "--out", "units", "--units", 3],
        ["export", "run", "--out", "shared"],
        ["fewshot", "run", "--data", tones, "--shots", 1, "--episodes", 2],
        ["adapt", "run", "--data", tones, "--out", "predictor"],
        ["predict", "predictor", "--data", tones],
    ):
        assert cli(*command, *own_file)[0] == 0, command


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent:Encoder", "No module named 'absent'"),
        ("mine:Absent", "no attribute"),
        ("torch.nn:Linear", "no arguments"),
    ],
)
def test_a_class_that_cannot_be_made_gives_one_message(cli, own_file, tones, name, message):
    status, _, err = cli("train", "--data", tones, "--out", "run", "--encoder", name)
    assert status == 2 and message in err


def test_save_keeps_a_fine_tuned_model_and_loses_nothing(tiny_run, tones, tmp_path):
    model, run = encoders.load(tiny_run), shutil.copytree(tiny_run, tmp_path / "run")
    with torch.no_grad():
        next(model.parameters()).mul_(2)
    model.save(tmp_path / "new" / "tuned")
    assert torch.equal(encoders.load(tmp_path / "new" / "tuned").embed(tone(440)), model.embed(tone(440)))
    assert json.loads((tmp_path / "new" / "tuned" / "config.json").read_text())["format_version"] == 1
    with pytest.raises(InputError, match="overwrite=True"):
        model.save(tmp_path / "new" / "tuned")
    model.save(tmp_path / "new" / "tuned", overwrite=True)
    with pytest.raises(InputError, match="is a training run"):
        model.save(run, overwrite=True)
    cpc.write_report(model, out=tmp_path / "tuned.html")
    assert (
        "Information bound" not in (tmp_path / "tuned.html").read_text()
    )  # The run's curves are not its own.

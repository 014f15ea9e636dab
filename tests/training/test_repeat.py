"""--config RUN/config.json."""

import json
import shutil

import pytest
from helpers import ROOT, TINY_CELLS

import cpc
from cpc.cli.train import parse

VERSION_1 = ROOT / "tests" / "fixtures" / "version-1"


def assert_repeats(run, cli, out):
    status, _, error = cli("train", "--config", run / "config.json", "--out", out)
    assert status == 0 and "no effect" not in error, error
    assert (out / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


@pytest.mark.parametrize("run", ["tiny_run", "image_run", "series_run", "token_run"])
def test_a_run_is_repeated_to_the_same_weights(run, request, cli, tmp_path):
    assert_repeats(request.getfixturevalue(run), cli, tmp_path)


def test_a_timed_run_is_repeated_for_the_updates_that_it_made(pictures, cli, tmp_path):
    settings = {name: value for name, value in TINY_CELLS.items() if name != "steps"}
    cpc.train(cpc.make_config("image-conv", data=pictures, out=tmp_path / "run", minutes=0.005, **settings))
    assert_repeats(tmp_path / "run", cli, tmp_path / "again")


def test_runs_that_build_on_another_model_are_repeated(
    series_run, sensors, pictures, tiny_model, cli, tmp_path
):
    for name, settings in {
        "student": {"data": sensors, "init": series_run, "teacher": series_run},
        "continued": {"data": pictures, "init": tiny_model("timm-resnet")[0], "batch_size": 4},
    }.items():
        cpc.train(cpc.make_config(**settings, steps=2, device="cpu", out=tmp_path / name))
        assert_repeats(tmp_path / name, cli, tmp_path / f"{name}-again")


@pytest.mark.parametrize("kind", ["audio", "image", "series", "tokens"])
def test_a_run_of_the_first_release_keeps_its_own_settings(kind):
    config, _ = parse(["--config", str(VERSION_1 / kind), "--seed", "9", "--minutes", "2"])
    saved = json.loads((VERSION_1 / kind / "config.json").read_text())["training"]
    assert (config.model.seed, config.schedule.minutes, config.run.out) == (9, 2, None)
    assert (config.model.carve, config.model.network.context_dim) == ("evenly", saved["context_dim"])


def test_what_cannot_be_repeated_is_refused(tiny_run, cli, tmp_path):
    assert "leave --preset out" in cli("train", "--config", tiny_run, "--preset", "audio-conv")[2]
    assert "Give --out" in cli("train", "--config", tiny_run)[2]
    described = json.loads((file := shutil.copy(tiny_run / "config.json", tmp_path / "a.json")).read_text())
    for change, message in (({"training": None}, "not its training"), ({"format_version": 99}, "Upgrade")):
        file.write_text(json.dumps(described | change))
        status, _, error = cli("train", "--config", file, "--out", tmp_path / "out")
        assert status == 2 and message in error

"""Folders that earlier releases wrote. Never regenerate them: add a folder for a new version."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from helpers import EXACT, ROOT, read_metrics, write_audio, write_image

import cpc
import encoders
from cpc.adaptation.backbone import in_todays_names
from encoders.models.build import starting_model
from encoders.models.storage import fingerprint

VERSION_1 = ROOT / "tests" / "fixtures" / "version-1"
SHAPES = {"audio": (4000,), "image": (24, 24, 3), "series": (120, 3), "tokens": (30,)}
KINDS = list(SHAPES)
# What the second release added to version 1.
LATER = VERSION_1.with_name("version-1-additions")
LATER_PRESETS = dict.fromkeys(("audio-conv", "speech-conv", "speech-student"), "audio")
LATER_PRESETS |= {"image-conv": "image", "series-conv": "series"}
LATER_PREDICTORS = {kind: kind for kind in KINDS} | {"two-models": "audio", "several-labels": "series"}


def items(kind):
    """The fixtures' training data. Whole-number arithmetic makes it the same everywhere."""
    numbers = np.arange(np.prod(SHAPES[kind])).reshape(SHAPES[kind])
    arrays = [((numbers**2 * (index + 1)) % 251).astype(np.uint8) for index in range(12)]
    if kind == "tokens":
        return [" ".join("abcdefg"[number % 7] for number in each) for each in arrays]
    return [each.astype(np.float32) for each in arrays] if kind == "series" else arrays


@pytest.mark.parametrize("kind", KINDS)
def test_a_version_1_model_gives_its_features(kind, tmp_path):
    for name in ("config.json", "model.safetensors"):
        shutil.copy(VERSION_1 / kind / name, tmp_path)
    model, expected = encoders.load(tmp_path), safetensors.torch.load_file(VERSION_1 / f"{kind}.safetensors")
    features = {layer: model.embed(items(kind)[0], layer=layer) for layer in ("latent", "context")}
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_version_1_run_resumes_to_the_stored_weights(kind, tmp_path):
    run = shutil.copytree(VERSION_1 / kind, tmp_path / "run")
    config = cpc.make_config(init=VERSION_1 / kind, out=run, resume=True, steps=6, **EXACT)
    model = cpc.train(config, dataset=items(kind))
    assert [row["step"] for row in read_metrics(run)] == [4, 5, 6]
    expected = safetensors.torch.load_file(VERSION_1.with_name("resumed") / f"{kind}.safetensors")
    torch.testing.assert_close(dict(model.state_dict()), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    "name", ["ridge", "prototypes", "gaussian", "logistic", "regression", "head", "bars"]
)
def test_a_version_1_predictor_gives_its_answers(name, tmp_path):
    np.save(tmp_path / "new.npy", np.stack(items("series"))[:4, ::-1])
    answers = cpc.predict(VERSION_1 / "predictors" / name, data=tmp_path / "new.npy").drop(columns="path")
    expected = pd.read_csv(VERSION_1 / "predictors" / f"{name}.csv")
    pd.testing.assert_frame_equal(answers, expected, atol=1e-3)


def test_a_stored_run_from_a_pretrained_start_gives_its_features_and_those_of_its_start():
    model = encoders.load(folder := VERSION_1.with_name("continued"))
    models = {"model": model, "start": starting_model(model)}
    features = {name: each.embed(items("image")[0], pool="cls") for name, each in models.items()}
    expected = safetensors.torch.load_file(folder.with_suffix(".safetensors"))
    torch.testing.assert_close(features, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("newer", ["config", "checkpoint"])
def test_a_newer_folder_is_refused_and_left_as_it_is(newer, tmp_path):
    run = shutil.copytree(VERSION_1 / "audio", tmp_path / "run")
    config = cpc.make_config(init=VERSION_1 / "audio", out=run, resume=True, steps=6)
    if newer == "config":
        (run / "config.json").write_text(json.dumps({"format_version": 99, "model": "unknown"}))
        with pytest.raises(encoders.InputError, match="version 99"):
            encoders.load(run)
    else:
        metadata = {"run": json.dumps({"format_version": 99})}
        safetensors.torch.save_file({}, run / "checkpoints" / "step-000000009.safetensors", metadata)
    before = {path: path.read_bytes() for path in run.rglob("[!.]*.*")}
    with pytest.raises(encoders.InputError, match="Upgrade cpc-trainer"):
        cpc.train(config, dataset=items("audio"))
    assert before == {path: path.read_bytes() for path in run.rglob("[!.]*.*")}


@pytest.mark.parametrize(("name", "kind"), [("vit", "image"), ("wav2vec2", "audio")])
def test_a_version_1_predictor_on_a_pretrained_model_gives_its_answers(name, kind, tmp_path):
    for index, x in enumerate(items(kind)):
        place = tmp_path / "ab"[index % 2] / f"{index:02}"
        if kind == "image":
            write_image(place.with_suffix(".png"), x)
        else:
            write_audio(place.with_suffix(".wav"), x / 256 - 0.5)
    answers = cpc.predict(VERSION_1 / "predictors" / name, data=tmp_path).drop(columns="path")
    pd.testing.assert_frame_equal(answers, pd.read_csv(VERSION_1 / "predictors" / f"{name}.csv"), atol=1e-3)


def test_a_pretrained_model_is_recognised_after_its_library_has_renamed_its_weights(tmp_path):
    folder = shutil.copytree(VERSION_1 / "predictors" / "vit", tmp_path / "vit")
    facts = json.loads((folder / "predictor.json").read_text())
    model = encoders.load(folder / "model")
    before = fingerprint(model)
    assert in_todays_names(facts, model)["model"] == before != facts["model"]
    model.net = torch.nn.Sequential(model.net)
    assert fingerprint(model) == before
    next(model.parameters()).data += 1
    assert fingerprint(model) != before
    # As the first release wrote it under a version of transformers with other names.
    (folder / "predictor.json").write_text(json.dumps(facts | {"model": "0" * 16}))
    assert cpc.load_predictor(folder).classes == facts["classes"]


def teacher_of(preset):
    return encoders.load(VERSION_1 / "audio") if preset == "speech-student" else None


def resumed(preset, out):
    shutil.copytree(LATER / preset, out)
    config = cpc.make_config(init=LATER / preset, out=out, resume=True, steps=6, **EXACT)
    return cpc.train(config, dataset=items(LATER_PRESETS[preset]), teacher=teacher_of(preset))


@pytest.mark.parametrize(("preset", "kind"), LATER_PRESETS.items())
def test_a_stored_convolutional_run_gives_its_features_and_resumes(preset, kind, tmp_path):
    models = {"stored": encoders.load(LATER / preset), "resumed": resumed(preset, tmp_path / "run")}
    features = {name: model.embed(items(kind)[0]) for name, model in models.items()}
    expected = safetensors.torch.load_file(LATER / f"{preset}.safetensors")
    torch.testing.assert_close(features, expected, atol=2e-3, rtol=0)


def as_arrays(kind):
    return [np.array(each.split()) for each in items(kind)] if kind == "tokens" else items(kind)


def answers_of(name):
    known = as_arrays(LATER_PREDICTORS[name])[:5]
    mixed = [np.concatenate([a[: len(a) // 2], b[len(a) // 2 :]]) for a, b in pairwise(known)]
    return cpc.predict(LATER / "predictors" / name, data=mixed).drop(columns="path")


@pytest.mark.parametrize("name", LATER_PREDICTORS)
def test_a_stored_predictor_on_other_features_gives_its_answers(name):
    expected = pd.read_csv(LATER / "predictors" / f"{name}.csv")
    pd.testing.assert_frame_equal(answers_of(name), expected, atol=1e-3, rtol=1e-3)


def test_a_stored_index_gives_its_hits(cli, tmp_path):
    np.save(query := tmp_path / "query.npy", items("series")[3][::-1])
    flags = ("--index", LATER / "index", "--query", query, "--top", 3, "--json", tmp_path / "hits.json")
    assert cli("search", LATER / "series-conv", *flags)[0] == 0
    found, expected = (
        pd.DataFrame(*json.loads((folder / "hits.json").read_text()).values()) for folder in (tmp_path, LATER)
    )
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)


def test_stored_centres_give_their_units(cli, tmp_path):
    np.save(data := tmp_path / "series.npy", np.stack(items("series")))
    flags = ("--data", data, "--centres", LATER / "units", "--out", tmp_path / "units")
    assert cli("units", LATER / "series-conv", *flags)[0] == 0
    assert (tmp_path / "units" / "units.txt").read_text() == (LATER / "units" / "units.txt").read_text()

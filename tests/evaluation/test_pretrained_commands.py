"""A pretrained model works wherever a run does, and beside one."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import soundfile
import torch
from helpers import assert_as_embedded, small_model, tone, without_speeds, write_audio

import cpc
import encoders
from cpc.adaptation import adapting, predictor
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.network_features import NetworkFeatures
from cpc.evaluation.rows import ProbeRows
from cpc.modalities.source import Variant, open_source
from cpc.runtime.settings import override
from encoders.pretrained.audio import PretrainedAudio

KINDS = [
    ("whisper", "tiny_run", "tones"),
    ("timm-vit", "image_run", "pictures"),
    ("bert", "token_run", "questions"),
]


@pytest.mark.parametrize(("family", "run", "data"), KINDS)
def test_every_command_takes_one(family, run, data, tiny_model, request, cli, tmp_path):
    folder, data = tiny_model(family)[0], request.getfixturevalue(data)
    before = sorted(folder.iterdir())
    query = next(data.glob("*/*")) if data.is_dir() else tmp_path / "query.txt"
    (tmp_path / "query.txt").write_text("rain is the wind")
    for command, *flags in (
        ("probe", "--json", tmp_path / "probe.json"),
        ("probe", "--layer", 1, "--pool", "none"),
        ("embed", "--out", tmp_path / "features", "--layer", 1),
        ("search", "--index", tmp_path / "index", "--layer", "context", "--query", query),
        ("units", "--out", tmp_path / "units", "--units", 3, "--layer", 1),
        ("fewshot", "--shots", 2, "--episodes", 2),
        ("adapt", "--out", tmp_path / "predictor", "--layer", 1),
        ("report", "--out", tmp_path / "page.html"),
    ):
        status, out, error = cli(command, folder, "--data", data, *flags)
        assert status == 0 and "this run" not in out, error
    assert sorted(folder.iterdir()) == before
    result = json.loads((tmp_path / "probe.json").read_text())
    assert result["accuracy"] > 0.6 and result["protocol"]["layer"] in encoders.load(folder).layers
    assert set(cpc.predict(tmp_path / "predictor", data=data).prediction) == set(
        result["confusion"]["classes"]
    )
    if data.is_dir():
        assert_as_embedded(folder, tmp_path / "features", len(list(data.glob("*/*"))), layer=1)


def test_abx_takes_one(tiny_model, synthetic, cli):
    flags = ("--data", synthetic / "manifest.tsv", "--segments", synthetic / "phones.tsv", "--layer", 1)
    status, out, error = cli("abx", tiny_model("wav2vec2")[0], *flags)
    assert status == 0 and "Within speakers" in out, error


@pytest.mark.parametrize("flags", [["audit"], ["export", "--out", "x.onnx"], ["export", "--out", "x"]])
def test_what_needs_a_run_says_so(flags, tiny_model, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tiny_model("whisper")[0]
    status, _, error = cli(flags[0], folder, *flags[1:])
    assert status == 2 and "needs a run of cpc-trainer" in error and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("family", "run", "data"), KINDS)
def test_against_scores_a_model_as_it_scores_alone_and_joins_it(family, run, data, tiny_model, request):
    name, (run, data) = str(tiny_model(family)[0]), map(request.getfixturevalue, (run, data))
    result, alone = cpc.probe(run, data=data, against=name), cpc.probe(name, data=data, cache="off")
    own, other, both = (result["rows"][each] for each in ("model", name, f"model+{name}"))
    assert list(result["baselines"]) == ["classic", name] and result["baselines"][name] == alone["accuracy"]
    assert (other["layer"], other["pool"]) == (alone["protocol"]["layer"], alone["protocol"]["pool"])
    assert both["features"] == own["features"] + other["features"] and both["look_ahead"] is None
    assert both["weights"] == own["weights"] + other["weights"] and 0 < both["speed"] < other["speed"]
    assert cpc.probe(run, data=data, against=f"{name}:1:mean")["rows"][f"{name}:1:mean"]["layer"] == "1"


def test_another_models_frames_are_those_nearest_in_time(tiny_model, tmp_path):
    """The two models differ in their rate and their hop, and the rows are a stretch of the file."""
    rng, other = np.random.default_rng(0), encoders.load(tiny_model("wav2vec2")[0])
    files = [
        write_audio(tmp_path / f"{n}.wav", rng.normal(0, 0.1, 24_000), subtype="FLOAT") for n in range(3)
    ]
    table = pd.DataFrame({"path": files, "split": ["train", "val", "test"], "start": 0.5})
    table.to_csv(tmp_path / "m.csv", index=False)
    (tmp_path / "a.ctm").write_text("".join(f"{n} 1 0.6 0.3 a\n{n} 1 1.0 0.4 b\n" for n in range(3)))
    model = small_model(sample_rate=8000, mel_stride=3).eval()
    config = override(
        ProbeConfig(), {"data": tmp_path / "m.csv", "segments": tmp_path / "a.ctm", "cache": "off"}
    )
    rows = ProbeRows(model, config)
    features = NetworkFeatures(
        rows.source, other, [Variant("1", "none")], False, open_source(other, config.source)
    )
    found = rows.fill({"": features}, torch.device("cpu"))[""].read(rows.rounds[0].task.ranges[2])
    frames = other.embed(soundfile.read(files[2], start=8000)[0], layer=1)
    times = model.frame_times(len(rows.labelled[2].rows))[rows.labelled[2].rows >= 0]
    nearest = (times[:, None] - other.frame_times(len(frames))).abs().argmin(1)
    torch.testing.assert_close(found, frames[nearest], atol=1e-4, rtol=0)


def test_a_clip_too_short_for_the_other_model_still_counts(tiny_run, tiny_model, tmp_path):
    for index in range(20):
        write_audio(tmp_path / "ab"[index % 2] / f"{index}.wav", tone(500 + 2000 * (index % 2) + index, 0.1))
    name = str(tiny_model("audio-spectrogram-transformer")[0])
    assert cpc.probe(tiny_run, data=tmp_path, against=name)["baselines"][name] == 1


def test_features_are_cached_for_other_labels_and_commands_until_a_file_changes(
    tiny_run, tiny_model, tones, tmp_path, monkeypatch
):
    data, name, heard = shutil.copytree(tones, tmp_path / "data"), str(tiny_model("hubert")[0]), []
    encode = PretrainedAudio._encode
    monkeypatch.setattr(
        PretrainedAudio, "_encode", lambda own, x, layers: heard.extend(x) or encode(own, x, layers)
    )
    first = cpc.probe(tiny_run, data=data, against=name)
    assert len(heard) == 30
    second = cpc.probe(tiny_run, data=data, against=name)
    assert without_speeds(first) == without_speeds(second) and second["rows"][name]["speed"] > 0
    cpc.probe(tiny_run, data=data, against=f"{name}:0:mean-max", solver="knn")
    assert cpc.fewshot(tiny_run, data=data, against=name, shots=1, episodes=2)["rows"][name]["speed"] > 0
    assert len(heard) == 30
    write_audio(data / "low" / "low0.wav", tone(510))
    cpc.probe(tiny_run, data=data, against=name)
    assert len(heard) == 31


@pytest.mark.parametrize(("family", "run", "data"), [*KINDS, (None, "series_run", "sensors")])
@pytest.mark.parametrize("row", ["classic", "input", "untrained", "OTHER", "model+OTHER"])
def test_a_predictor_keeps_any_rows_features(family, run, data, row, tiny_model, request, tmp_path):
    run, data = map(request.getfixturevalue, (run, data))
    other = shutil.copytree(tiny_model(family)[0] if family else run, tmp_path / "other")
    row = row.replace("OTHER", str(other))
    with patch.object(adapting, "save_parts", side_effect=adapting.save_parts) as save:
        facts = cpc.adapt(run, data=data, out=tmp_path / "p", features=row)
    assert facts["expected"]["accuracy"] == facts["rows"][row]["accuracy"] > 0.55 and facts["features"] == row
    assert {"model", "classic", "chance"} <= set(facts["rows"])
    with patch.object(predictor, "load_parts", return_value=save.call_args.args[0]):
        before = cpc.predict(tmp_path / "p", data=data)
    shutil.rmtree(other)
    pd.testing.assert_frame_equal(cpc.predict(tmp_path / "p", data=data), before, atol=1e-5)
    if data.is_dir() and family:
        alone = cpc.load_predictor(tmp_path / "p").predict_proba(before.path[0])
        np.testing.assert_allclose(alone, before.filter(like="p(").iloc[0], atol=1e-4)
        assert (before.prediction == [Path(path).parent.name for path in before.path]).mean() > 0.7


@pytest.mark.parametrize(
    ("family", "data"), [("vit", "pictures"), ("wav2vec2", "tones"), ("bert", "questions")]
)
@pytest.mark.parametrize("layer", [1, 2])
def test_fine_tuning_changes_the_block_that_gives_the_layer(
    family, data, layer, tiny_model, request, tmp_path
):
    folder, settings = tiny_model(family)[0], {"fine_tune": "last", "tune_steps": 2, "learning_rates": [1e-3]}
    facts = cpc.adapt(folder, data=request.getfixturevalue(data), out=tmp_path, layer=layer, **settings)
    before, after = (
        safetensors.torch.load_file(each / "model.safetensors") for each in (folder, tmp_path / "model")
    )
    changed = [name for name in after if not torch.equal(before[name], after[name])]
    assert changed and all(f".{layer - 1}." in name or name.startswith("layernorm") for name in changed)
    assert list(facts["rows"]) == ["tuned", "model", "classic", "chance"]


def test_bad_comparisons_are_refused(tiny_run, tiny_model, tones, cli, tmp_path):
    whisper = tiny_model("whisper")[0]
    for command, *flags, message in (
        ("probe", "--against", tiny_model("vit")[0], "takes image input, but this model takes audio"),
        ("probe", "--against", whisper, whisper, "Give each model once"),
        ("probe", "--against", f"{whisper}:9", "a block from 0 to 2"),
        ("probe", "--image-size", 32, "keeps the size"),
        ("adapt", "--out", tmp_path, "--features", "chance", "--features takes model, classic"),
        ("adapt", "--out", tmp_path, "--features", "classic", "--fine-tune", "all", "stay frozen"),
    ):
        status, out, error = cli(command, tiny_run, "--data", tones, *flags)
        assert (status, out) == (2, "") and message in error

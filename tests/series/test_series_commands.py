import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    TINY_SERIES,
    as_flags,
    crash_in_update,
    last_checkpoint,
    read_metrics,
    sensor_table,
)

import cpc
import encoders
from cpc.cli.train import parse
from cpc.data.config import DataConfig
from cpc.modalities.source import open_source
from cpc.objective.scorers import load_scorers
from cpc.training.setup import set_up
from encoders import InputError

FLAGS = as_flags(TINY_SERIES)
SIGNALS = ["acc_x", "acc_y", "acc_z"]


def test_a_table_trains_with_no_flags_and_says_what_it_took(cli, sensors, tmp_path):
    status, _, err = cli("train", "--data", sensors / "day0.csv", "--out", tmp_path, "--steps", 2)
    assert status == 0
    assert all(
        part in err for part in ("(--time): time", "(--signals): acc_x, acc_y", "(--label-columns): label")
    )


@pytest.mark.parametrize(
    ("name", "signals"),
    [
        ("office_ambient_temperature", "value"),
        ("office_occupancy", "temperature humidity light co2 humidityratio"),
        ("smartwatch_imu_s01_03", "x_acc y_acc z_acc x_gyro y_gyro z_gyro"),
    ],
)
def test_real_tables_train_as_they_are(name, signals, cli, real_data, tmp_path):
    table = real_data / "sensor-csv" / f"{name}.csv"
    assert cli("train", "--data", table, "--out", tmp_path, *FLAGS)[0] == 0
    model = encoders.load(tmp_path)
    assert model.signals == tuple(signals.split()) and model.embed(table).isfinite().all()


def test_one_recording_is_split_by_time_and_normalised_from_its_training_part(tmp_path):
    table = sensor_table(2000).assign(still=1.5)
    table.loc[1400:, "acc_x"] += 100
    table.loc[::7, "acc_y"] = np.nan
    table.to_csv(tmp_path / "one.csv", index=False)
    config = cpc.make_config(data=tmp_path / "one.csv", out=tmp_path / "run", **TINY_SERIES)
    setup = set_up(config)
    ((_, start, end),), (val,) = setup.spans(), setup.val._corpus.recordings
    assert start == 0 and end + 32 <= val.start and val.start + val.length + 32 <= 1600
    cpc.train(config)
    scaler = encoders.load(tmp_path / "run").encoder.scaler
    np.testing.assert_allclose(scaler.mean[:3], table[SIGNALS][:end].mean(), atol=1e-5)
    assert (
        scaler.deviation[3] == 0
        and np.isfinite([row["loss"] for row in read_metrics(tmp_path / "run")]).all()
    )


def test_columns_are_matched_by_name(series_run, sensors):
    model, table = encoders.load(series_run), sensor_table()
    expected = model.embed(table[SIGNALS].to_numpy())
    reordered = (
        table.iloc[:, ::-1].rename(columns=str.upper).assign(other=np.random.default_rng(0).random(400))
    )
    for source in (sensors / "day0.csv", reordered):
        torch.testing.assert_close(model.embed(source), expected)
    with pytest.raises(InputError, match="lacks the signal acc_y"):
        model.embed(table.drop(columns="acc_y"))
    with pytest.raises(InputError, match="2 channels, but the model takes 3"):
        model.embed(np.ones((100, 2)))


def test_streamed_and_pooled_features_equal_the_whole(series_run):
    model, table = encoders.load(series_run), sensor_table()
    whole, stream = model.embed(table), model.stream()
    pieces = [stream.push(table[first : first + 7]) for first in range(0, 400, 7)]
    torch.testing.assert_close(torch.cat([*pieces, stream.flush()]), whole)
    rows = [stream.push(row) for _, row in table.iloc[:40, ::-1].iterrows()]
    torch.testing.assert_close(torch.cat(rows), whole[:4])
    expected = torch.cat([whole.mean(0), whole.std(0, correction=0)])
    torch.testing.assert_close(model.embed(table, pool="mean-std"), expected)


def test_surprise_equals_a_plain_loop(series_run):
    model, x = encoders.load(series_run), torch.tensor(sensor_table(100)[SIGNALS].to_numpy())
    head, out = load_scorers(series_run, model), model(x[None])
    predictions, expected = head.scorers(out.context[0]).unflatten(1, (len(head.steps), -1)), []
    for t, latent in enumerate(out.latent[0]):
        own = [
            1 - torch.cosine_similarity(predictions[t - k, i], latent, 0)
            for i, k in enumerate(head.steps)
            if k <= t
        ]
        expected.append(sum(own) / len(own) if own else torch.zeros(()))
    torch.testing.assert_close(cpc.surprise(series_run, x), torch.stack(expected))


@pytest.mark.parametrize(("run", "data"), [("series_run", "sensors"), ("token_run", "questions")])
def test_every_command_works(run, data, cli, request, tmp_path):
    run = shutil.copytree(request.getfixturevalue(run), tmp_path / "run")
    data = ["--data", request.getfixturevalue(data)]
    for command in (
        ["probe", *data, "--json", run / "probe.json"],
        ["probe", *data, "--pool", "mean-std", "--layer", "latent"],
        ["report"],
        ["audit"],
        ["embed", *data, "--surprise", "--out", tmp_path / "features"],
        ["embed", *data, "--pool", "mean-std", "--out", tmp_path / "pooled"],
        ["search", *data, "--index", tmp_path / "index"],
        ["units", *data, "--units", 4, "--out", tmp_path / "units"],
        ["export", "--out", tmp_path / "model"],
        ["export", "--out", tmp_path / "model.onnx"],
    ):
        status, _, err = cli(command[0], run, *command[1:])
        assert status == 0, (command, err)
    result = json.loads((run / "probe.json").read_text())
    assert set(result["confusion"]["classes"]) in ({"007", "NA"}, {"sky", "food"})
    assert result["controls"]["untrained"] > 0.7
    first = pd.read_csv(tmp_path / "features" / "index.csv").iloc[0]
    source = first.path if "day0" in first.path else pd.read_csv(data[1], sep="\t").text[0]
    found = [np.load(tmp_path / "features" / first[name]) for name in ("features", "surprise")]
    np.testing.assert_allclose(found[0], encoders.load(tmp_path / "model").embed(source), atol=1e-5)
    np.testing.assert_allclose(found[1], cpc.surprise(tmp_path / "model", source), atol=1e-5)
    pooled = np.load(tmp_path / "pooled" / first.features)
    np.testing.assert_allclose(pooled, np.hstack([found[0].mean(0), found[0].std(0)]), atol=1e-5)
    assert cli("train", *data, "--init", run, "--steps", 2, "--out", tmp_path / "more")[0] == 0
    assert (
        cli("train", "--data", tmp_path / "units" / "units.txt", "--steps", 2, "--out", tmp_path / "on")[0]
        == 0
    )
    assert set(encoders.load(tmp_path / "on").vocabulary) <= set("0123")


@pytest.mark.parametrize(
    ("data", "extra"), [("sensors", {}), ("questions", {}), ("questions", {"lexinvariant": True})]
)
def test_a_resumed_run_equals_an_unbroken_one(data, extra, request, tmp_path):
    settings = {"data": request.getfixturevalue(data), "steps": 6, "checkpoint_every": 2, "resume": True}
    whole, broken = (cpc.make_config(out=tmp_path / name, device="cpu", **settings | extra) for name in "ab")
    cpc.train(whole)
    with crash_in_update(4):
        cpc.train(broken)
    cpc.train(broken)
    torch.testing.assert_close(
        last_checkpoint(tmp_path / "a"), last_checkpoint(tmp_path / "b"), atol=0, rtol=0
    )


def test_the_reading_flags_reach_the_detection_of_the_kind(tmp_path):
    (path := tmp_path / "ambiguous.csv").write_text(
        "a\tb\n" + "".join(f"1,{n}\t2,{n}\n" for n in range(101, 190))
    )
    with pytest.raises(encoders.InputError, match="`decimal`"):
        parse(["--data", str(path)])
    assert parse(["--data", str(path), "--decimal", "comma"])[0].model.kind == "series"


@pytest.mark.parametrize(("axes", "is_turned"), [((), True), (("none",), False)])
def test_fine_tuning_turns_only_the_axes_that_pretraining_did(axes, is_turned, sensors, tmp_path):
    cpc.train(cpc.make_config(data=sensors, out=tmp_path, axes=axes, **TINY_SERIES))
    source = open_source(encoders.load(tmp_path), DataConfig((sensors,)), completes_splits=False)
    x = torch.tensor([100.0, 0, 0]).expand(8, 20, 3)
    varied = source.augment(x, torch.full((8,), 20), np.random.default_rng(0))
    assert (varied[..., 1:].abs().max() > 1) == is_turned

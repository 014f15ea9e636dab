"""Weights & Biases and MLflow, with their real libraries and no network."""

import json
import logging

import numpy as np
import pytest
import torch
from helpers import TINY_SERIES, crash_in_update, read_metrics

import cpc
from cpc.training import trackers

SETTINGS = TINY_SERIES | {"log_every": 2, "checkpoint_every": 2, "resume": True}


def add_a_metric(row, _):
    row["mine"] = 2 * row["step"]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    own = {f"WANDB_{name}_DIR": str(tmp_path) for name in ("CACHE", "CONFIG", "DATA")}
    own |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in (own | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}).items():
        monkeypatch.setenv(name, value)


@pytest.mark.slow
def test_a_run_that_resumes_stays_one_run_of_mlflow(sensors, tmp_path):
    import mlflow

    config = cpc.make_config(data=sensors, out=tmp_path / "run", mlflow="trials", **SETTINGS)

    def only_run():
        client = mlflow.MlflowClient()
        (run,) = client.search_runs([client.get_experiment_by_name("trials").experiment_id])
        return run, client.get_metric_history(run.info.run_id, "loss")

    with crash_in_update(5):
        cpc.train(config)
    assert only_run()[0].info.status == "FAILED"
    cpc.train(config, callbacks=[add_a_metric])
    run, losses = only_run()
    assert (run.info.status, run.data.params["latent_dim"], run.data.metrics["mine"]) == ("FINISHED", "8", 12)
    expected = {row["step"]: row["loss"] for row in read_metrics(tmp_path / "run")}
    assert {each.step: each.value for each in losses} == pytest.approx(expected)


@pytest.mark.slow
def test_weights_and_biases_gets_every_row_and_the_settings(sensors, tmp_path, caplog):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    config = cpc.make_config(data=sensors, out=tmp_path / "run", wandb="trials", **SETTINGS)
    cpc.train(config, callbacks=[add_a_metric])
    wandb.teardown()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]

    # Its log has a header of 7 bytes, and so has each record: a checksum, the length and the type.
    (file,) = (tmp_path / "run").glob("wandb/offline-run-*/*.wandb")
    content, place, records = file.read_bytes(), 7, []
    assert len(content) < 32_768, "Beyond one block, records are split."
    while place < len(content):
        end = place + 7 + int.from_bytes(content[place + 4 : place + 6], "little")
        records.append(Record.FromString(content[place + 7 : (place := end)]))
    history = [
        {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in each.history.item}
        for each in records
        if each.HasField("history")
    ]
    own = [
        [(row["step"], row["loss"], row["mine"]) for row in rows]
        for rows in (history, read_metrics(tmp_path / "run"))
    ]
    assert own[0] == own[1]
    run = next(each.run for each in records if each.HasField("run"))
    assert run.project == "trials" and "latent_dim" in [item.key for item in run.config.update]
    assert json.loads((tmp_path / "run" / "trackers.json").read_text()) == {"wandb trials": run.run_id}


@pytest.mark.parametrize("method", ["__init__", "log", "close"])
def test_a_tracker_that_fails_costs_one_warning(method, sensors, tmp_path, monkeypatch, caplog):
    def fail(*_):
        raise ConnectionError("the server is down")

    quiet = dict.fromkeys(("__init__", "log", "close"), lambda *_: None)
    monkeypatch.setitem(trackers._TOOLS, "wandb", type("Down", (), quiet | {method: fail, "run_id": None}))
    cpc.train(cpc.make_config(data=sensors, out=tmp_path / "run", wandb="trials", **SETTINGS))
    assert caplog.text.count("the server is down") == 1 and read_metrics(tmp_path / "run")[-1]["step"] == 6


def test_a_callbacks_metrics_are_sent_whatever_their_type_and_name(sensors, tmp_path, monkeypatch):
    def add(row, _):
        row |= {"array": np.float32(2), "tensor": torch.tensor(3), "seconds_per_step": 0.25}

    sent, quiet = {}, dict.fromkeys(("__init__", "close"), lambda *_: None)
    own = {"log": lambda _, step, numbers: sent.update(numbers), "run_id": None}
    monkeypatch.setitem(trackers._TOOLS, "wandb", type("Listening", (), quiet | own))
    cpc.train(cpc.make_config(data=sensors, out=tmp_path, wandb="trials", **SETTINGS), callbacks=[add])
    assert [sent[name] for name in ("array", "tensor", "seconds_per_step")] == [2, 3, 0.25]
    assert any("_per_step/" in name for name in sent)

import csv
import json
import os
import signal
import sys
import threading
import time
from contextlib import redirect_stderr

import pytest
import torch
from helpers import TINY_SERIES

from cpc.cli.main import main
from cpc.sweep import trials
from cpc.sweep.grid import read_sweep
from cpc.sweep.jobs import Command, run_jobs, slots


@pytest.fixture
def sweep_file(sensors, tmp_path):
    def write(**settings):
        (tmp_path / "sweep.json").write_text(json.dumps(TINY_SERIES | {"data": str(sensors)} | settings))
        return tmp_path / "sweep.json"

    return write


@pytest.fixture
def commands(monkeypatch):
    """Runs a sweep's commands in this process, which saves the time to start each, and lists them."""
    ran = []

    def run_here(jobs, _):
        for job in jobs:
            status = None
            with pytest.raises(StopIteration):
                while command := job.send(status):
                    ran.append(command.words[3])
                    with command.log.open("a") as log, redirect_stderr(log):
                        status = main(command.words[3:])

    monkeypatch.setattr(trials, "run_jobs", run_here)
    return ran


def test_every_combination_gets_one_seed_before_any_gets_two(sensors, tmp_path):
    text = f'data = "{sensors}"\nseeds = [3, 4]\n[grid]\nlearning-rate = [1e-3, 0.1]\nteacher = ["a/b"]\n'
    (tmp_path / "sweep.toml").write_text(text)
    found = read_sweep(tmp_path / "sweep.toml").trials
    assert [(each.settings["learning_rate"], each.settings["seed"]) for each in found] == [
        (0.001, 3),
        (0.1, 3),
        (0.001, 4),
        (0.1, 4),
    ]
    assert found[1].name.startswith("learning-rate=0.1,teacher=a_b-") and found[1].name.count("/") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": {"horizn": [1]}}, "Did you mean horizon?"),
        ({"grid": {"horizon": [2, 0]}}, "horizon = 0: --horizon must be at least 1"),
        ({"grid": {"horizon": 2}}, "must be a list"),
        ({"grid": {"horizon": [2, 2]}}, "has 2 twice"),
        ({"grid": {"steps": [2]}}, "both at the top and under"),
        ({"grid": [1]}, "must map names"),
        ({"horizon": [1, 2]}, "put them under [grid]"),
        ({"seeds": 3}, "must be a list"),
        ({"seeds": ["a"]}, "--seed must be a whole number"),
        ({"seeds": [1], "grid": {"seed": [2]}}, "seeds twice"),
        ({"seeds": list(range(40)), "grid": {"horizon": list(range(1, 40))}}, "the limit is 1,000"),
        ({"out": "there"}, "must not have out"),
        ({"data": []}, "names no data"),
        ({"probe": {"lable": "x"}}, "[probe]"),
        ({"encoder": "os:getcwd"}, "--encoder"),
    ],
)
def test_a_wrong_file_is_refused_before_anything_runs(settings, message, sweep_file, cli, tmp_path):
    status, _, error = cli("sweep", sweep_file(**settings), "--out", tmp_path / "out")
    assert status == 2 and message in error and not (tmp_path / "out").exists()


def test_a_sweep_does_only_what_is_left(sweep_file, commands, cli, tmp_path):
    def sweep(**settings):
        commands.clear()
        return cli("sweep", sweep_file(**settings), "--out", tmp_path / "out")

    assert sweep(grid={"horizon": [1]})[0] == 0 and commands == ["train", "probe"]
    status, out, _ = sweep(grid={"horizon": [1, 2]}, log_every=2)
    assert status == 0 and commands == ["train", "probe"] and "--horizon" in out
    assert sweep(grid={"horizon": [1, 2]})[0] == 0 and not commands

    status, _, error = sweep(grid={"horizon": [1]}, probe={"label": "species"})
    assert status == 2 and "cpc probe failed" in error and "species" in error
    assert sweep(grid={"horizon": [1]}, probe={"layer": "latent"})[0] == 0
    saved = json.loads((tmp_path / "out" / "horizon=1" / "seed-0" / "probe.json").read_text())
    assert saved["protocol"]["layer"] == "latent"

    status, _, error = sweep(grid={"horizon": [1]}, steps=9)
    assert status == 2 and "--steps (was 6, now 9)" in error and not commands


@pytest.mark.slow
def test_a_run_that_fails_does_not_stop_the_others(sweep_file, cli, tmp_path):
    file = sweep_file(grid={"learning_rate": [1e30, 0.001]}, clip_norm=None, steps=20)
    status, out, _ = cli("sweep", file, "--out", tmp_path / "out")
    with (tmp_path / "out" / "compare.csv").open() as table:
        good, bad = csv.DictReader(table)
    assert status == 1 and "1 run failed" in out
    assert float(good["test"]) > 0.3 and (bad["test"], bad["remark"]) == ("", "Training diverged.")


@pytest.mark.parametrize(("visible", "cards"), [(None, ["0", "1"]), ("5, GPU-a", ["5", "GPU-a"])])
def test_each_gpu_is_a_slot(visible, cards, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in slots(True)] == cards and slots(False) == [{}]


def test_jobs_run_side_by_side_but_never_two_in_one_slot(tmp_path):
    # Each holds its slot's folder, and waits until both slots have been used.
    code = f"""
import os, pathlib, time
here, slot = pathlib.Path({str(tmp_path)!r}), os.environ["SLOT"]
(here / slot).mkdir(); (here / f"used-{{slot}}").touch(); end = time.time() + 20
while len(list(here.glob("used-*"))) < 2: assert time.time() < end; time.sleep(0.01)
(here / slot).rmdir()
"""
    statuses = []

    def job():
        statuses.append((yield Command([sys.executable, "-c", code], tmp_path / "log")))
        statuses.append((yield Command([sys.executable, "-c", "raise SystemExit(7)"], tmp_path / "log")))

    run_jobs([job() for _ in range(3)], [{"SLOT": "a"}, {"SLOT": "b"}])
    assert sorted(statuses) == [0, 0, 0, 7, 7, 7]


def test_a_signal_lets_the_running_job_save_and_starts_no_other(tmp_path):
    log = tmp_path / "log"
    code = "import signal, time; signal.signal(15, lambda *_: exit('saved'))"
    code += "; print('up', flush=True); time.sleep(30)"

    def interrupt():
        while not (log.exists() and log.read_text()):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    def job():
        yield Command([sys.executable, "-c", code], log)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        run_jobs([job(), job()], [{}])
    assert log.read_text().split() == ["up", "saved"]

"""Interruptions, damage, and other jobs."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from helpers import (
    ROOT,
    TINY,
    TINY_FLAGS,
    TINY_IMAGES,
    crash_in_update,
    last_checkpoint,
    read_metrics,
    tone,
    write_audio,
)

import cpc
import encoders
from cpc.data.seen import pretrained_on
from cpc.training.checkpoints import checkpoints_in, read_tensors
from cpc.training.learner import Learner
from cpc.training.signals import STOPPING

SETTINGS = TINY | {"steps": 10, "bank_size": 150, "bank_momentum": 0.9, "log_every": 4, "checkpoint_every": 3}


def train(data, out, preset="speech-small", **settings):
    return cpc.train(cpc.make_config(preset, data=data, out=out, **SETTINGS | settings))


def outcome(run):
    return last_checkpoint(run), [(row["step"], row["loss"], row["accuracy"]) for row in read_metrics(run)]


@pytest.fixture(scope="module")
def whole(tones, tmp_path_factory):
    train(tones, out := tmp_path_factory.mktemp("whole"))
    return out


def before_update(monkeypatch, number, action):
    learn, calls = Learner.learn, iter(range(1, 10_000))
    monkeypatch.setattr(Learner, "learn", lambda *args: (next(calls) == number and action(), learn(*args))[1])


@pytest.fixture
def own_signals():
    before = {number: signal.getsignal(number) for number in STOPPING}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    ("number", "raised"),
    [(signal.SIGTERM, SystemExit), (signal.SIGHUP, SystemExit), (signal.SIGINT, KeyboardInterrupt)],
)
def test_a_signal_finishes_the_update_and_saves_it(
    tones, whole, tmp_path, monkeypatch, number, raised, own_signals
):
    signal.signal(number, handler := lambda *_: None)
    before_update(monkeypatch, 7, lambda: signal.raise_signal(number))
    with pytest.raises(raised) as stop:
        train(tones, tmp_path)
    assert getattr(stop.value, "code", 130) == 128 + number and signal.getsignal(number) is handler
    assert checkpoints_in(tmp_path)[-1].stem == "step-000000007"
    train(tones, tmp_path, resume=True)
    torch.testing.assert_close(outcome(tmp_path), outcome(whole), atol=0, rtol=0)


def test_a_run_under_nohup_outlasts_its_terminal(tones, tmp_path, monkeypatch, own_signals):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    before_update(monkeypatch, 7, lambda: signal.raise_signal(signal.SIGHUP))
    train(tones, tmp_path)
    assert checkpoints_in(tmp_path)[-1].stem == "step-000000010"


def test_overwrite_keeps_the_old_run_until_the_new_one_has_saved(tones, whole, tmp_path):
    def files():
        return {path: path.read_bytes() for path in run.rglob("[!.]*") if path.is_file()}

    train(tones, run := tmp_path / "run", seed=1, steps=12)
    before = files()
    with crash_in_update(3):
        train(tones, run, overwrite=True, log_every=1)
    assert files() == before
    train(tones, run, overwrite=True)
    torch.testing.assert_close(outcome(run), outcome(whole), atol=0, rtol=0)
    assert [path.name for path in checkpoints_in(run)] == [path.name for path in checkpoints_in(whole)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder in which not even root can write")
@pytest.mark.parametrize("command", [["train"], ["embed", "run"], ["adapt", "run"], ["predict", "run"]])
def test_an_unwritable_out_is_found_before_the_data_is_read(cli, command):
    status, _, error = cli(*command, "--data", "absent", "--out", "/proc/new/out")
    assert status == 2 and "--out /proc/new/out: cannot write in /proc" in error


def test_a_second_ctrl_c_does_not_wait(tones, tmp_path, monkeypatch):
    before_update(monkeypatch, 5, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with pytest.raises(KeyboardInterrupt):
        train(tones, tmp_path)
    assert checkpoints_in(tmp_path)[-1].stem == "step-000000003"


def test_checkpoints_come_by_count_and_by_time_and_the_last_few_stay(tones, whole, tmp_path):
    train(tones, tmp_path, checkpoint_minutes=1e-9, keep_checkpoints=4)
    steps = [[int(path.stem[5:]) for path in checkpoints_in(run)] for run in (whole, tmp_path)]
    assert steps == [[6, 9, 10], [7, 8, 9, 10]]
    torch.testing.assert_close(outcome(tmp_path), outcome(whole), atol=0, rtol=0)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-50],
        lambda content: b"",
        lambda content: content[:-900] + bytes([content[-900] ^ 1]) + content[-899:],
        lambda content: content.replace(b'step\\": 10', b'step\\": 11'),
    ],
    ids=["cut", "empty", "one bit", "header"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tones, whole, tmp_path, caplog, damage):
    run = shutil.copytree(whole, tmp_path / "run")
    newest = checkpoints_in(run)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    train(tones, run, resume=True)
    assert f"{newest} is damaged" in caplog.text and newest.with_suffix(".damaged").exists()
    torch.testing.assert_close(outcome(run), outcome(whole), atol=0, rtol=0)


def test_with_every_checkpoint_damaged_nothing_is_touched(tones, whole, tmp_path):
    run = shutil.copytree(whole, tmp_path / "run")
    for path in checkpoints_in(run):
        path.write_text("damaged")
    with pytest.raises(encoders.InputError, match="Every checkpoint"):
        train(tones, run, resume=True)
    assert len(checkpoints_in(run)) == 3 and read_metrics(run) == read_metrics(whole)


@pytest.mark.slow
def test_a_real_failed_write_gives_one_message_and_keeps_the_checkpoint(tones, tmp_path):
    """A limit on file size makes write() itself fail halfway, as a full disk does."""
    flags = ["train", "--data", str(tones), "--out", str(tmp_path), "--resume", *TINY_FLAGS]
    cpc.train(cpc.make_config(data=tones, out=tmp_path, **TINY))
    before = last_checkpoint(tmp_path)
    code = "from resource import *; setrlimit(RLIMIT_FSIZE, (50000, 50000)); import cpc.__main__"
    result = subprocess.run(
        [sys.executable, "-B", "-c", code, *flags, "--steps", "8"], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 2 and "step-000000008.safetensors: File too large" in result.stderr
    assert "Traceback" not in result.stderr and len(list((tmp_path / "checkpoints").iterdir())) == 1
    torch.testing.assert_close(last_checkpoint(tmp_path), before, atol=0, rtol=0)


@pytest.mark.slow
def test_a_second_job_is_kept_out_until_the_first_is_killed(cli, tones, tmp_path):
    flags = [
        "train",
        "--data",
        str(tones),
        "--out",
        str(tmp_path),
        "--resume",
        *TINY_FLAGS,
        "--checkpoint-every",
        "1",
    ]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        [sys.executable, "-m", "cpc", *flags, "--steps", "999999"], cwd=ROOT, env=environment
    ) as job:
        try:
            while not (tmp_path / "model.safetensors").exists():
                assert job.poll() is None
                time.sleep(0.05)
            status, _, err = cli(*flags)
        finally:
            job.kill()
    assert status == 2 and "Another job is writing" in err
    assert cli(*flags, "--steps", last := int(checkpoints_in(tmp_path)[-1].stem[5:]) + 1)[0] == 0
    assert read_metrics(tmp_path)[-1]["step"] == last and not list(tmp_path.rglob("*.partial"))


def test_a_restarted_job_does_not_overwrite_its_own_progress(tones, whole, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with pytest.raises(encoders.InputError, match="Use `resume`"):
        train(tones, run := shutil.copytree(whole, tmp_path / "run"), overwrite=True)
    assert len(checkpoints_in(run)) == 3


def test_a_failed_validation_does_not_cost_the_checkpoint(tones, tmp_path, monkeypatch):
    monkeypatch.setattr("cpc.training.recorder.validate", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
    with pytest.raises(encoders.InputError, match="Out of memory"):
        train(tones, tmp_path, steps=5)
    assert checkpoints_in(tmp_path)[-1].stem == "step-000000005" and read_metrics(tmp_path)[-1]["step"] == 5


def test_uncached_images_resume_from_another_place(pictures, tmp_path):
    for steps, place in ((2, "job1"), (3, "job2")):
        data = shutil.copytree(pictures / "lying", tmp_path / place / "photos")
        settings = TINY_IMAGES | {"steps": steps, "cache": "off", "resume": True}
        cpc.train(cpc.make_config(data=data, out=tmp_path / "run", **settings))
    assert [row["step"] for row in read_metrics(tmp_path / "run")] == [2, 3]


def test_changed_data_is_named_but_moved_data_resumes(tones, tmp_path):
    files = [shutil.copy(path, tmp_path) for path in sorted(tones.glob("low/*"))[:2]]
    train(files, tmp_path / "run", steps=3)
    train(sorted(tones.glob("low/*"))[:2], tmp_path / "run", steps=4, resume=True, cache="off")
    write_audio(tmp_path / "low1.wav", tone(700))
    with pytest.raises(encoders.InputError, match=r"new or changed in the train split: \S*low1\.wav\)"):
        train(files, tmp_path / "run", resume=True)


def test_several_non_finite_updates_stop_the_run_at_its_last_good_checkpoint(
    tones, whole, tmp_path, monkeypatch
):
    learn, calls = Learner.learn, iter(range(1, 100))

    def poisoned(learner, staged):
        if next(calls) > 6:
            staged.tensors["0/x"].fill_(torch.nan)
        return learn(learner, staged)

    monkeypatch.setattr(Learner, "learn", poisoned)
    with pytest.raises(encoders.InputError, match="by update 11, 5 updates in a row"):
        train(tones, tmp_path, steps=50, keep_checkpoints=2)
    good, last = (read_tensors(path) for path in checkpoints_in(tmp_path))
    learned = [name for name in good if not name.startswith(("guard.", "sums"))]
    assert all(torch.equal(good[name], last[name]) and last[name].isfinite().all() for name in learned)
    *_, counted, final = read_metrics(tmp_path)
    assert counted["skipped_updates"] == 2 and final["diverged"]


def test_init_continues_a_model_on_new_data(cli, tones, whole, synthetic, tmp_path):
    first, second = shutil.copytree(whole, tmp_path / "first"), tmp_path / "second"
    command = ["train", "--data", synthetic / "manifest.tsv", "--out", second, "--init", first, "--resume"]
    assert cli(*command, "--steps", 0, "--seed", 3)[0] == 0
    start, source = last_checkpoint(second), last_checkpoint(first)
    assert all(
        torch.equal(start[name], source[name]) for name in start if name.startswith(("model.", "head."))
    )
    assert torch.equal(start["momentum.encoder.layers.0.weight"], source["model.encoder.layers.0.weight"])
    assert start["bank.written"] == 0

    shutil.rmtree(first)
    assert cli(*command, "--steps", 2, "--seed", 3)[0] == 0
    assert set(pretrained_on(whole)) < set(pretrained_on(second))
    assert json.loads((second / "config.json").read_text())["training"]["bank_size"] == 150


def test_init_takes_a_bare_model_and_another_recipe_but_no_other_network(cli, tones, whole, tmp_path):
    (tmp_path / "bare").mkdir()
    for name in ("config.json", "model.safetensors"):
        shutil.copy(whole / name, tmp_path / "bare")
    command = ["train", "--data", tones, "--out", tmp_path / "run", "--init", tmp_path / "bare", "--steps", 1]
    for flags, message in (
        (["--context-dim", 32], "--context-dim 24, not 32"),
        (["--out", tmp_path / "bare", "--overwrite"], "needs another --out"),
        (["--init", tmp_path], "no run folder"),
    ):
        status, _, err = cli(*command, *flags)
        assert status == 2 and message in err
    status, _, err = cli(*command, "--preset", "speaker-small")
    assert (
        status == 0
        and "start untrained" in err
        and read_metrics(tmp_path / "run")[0]["predicted_steps"][0] == 8
    )

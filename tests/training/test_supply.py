"""Whoever prepares an update, it is the same: this process, workers, or the device from its own corpus."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    FULL_AUGMENTATION,
    ROOT,
    TINY,
    TINY_FLAGS,
    TINY_IMAGES,
    TINY_SERIES,
    TINY_TOKENS,
    first_part,
    last_checkpoint,
    read_metrics,
    tone,
    write_audio,
    write_photographs,
)
from hypothesis import given
from hypothesis import strategies as st

import cpc
from cpc.data.batch import as_tensors
from cpc.data.device_jpeg import decode_squares
from cpc.data.resident import Resident
from cpc.objective.negatives import choose_negatives, most_negatives
from cpc.runtime.cores import worker_count
from cpc.runtime.world import World
from cpc.training.learner import Learner
from cpc.training.planner import Planner
from cpc.training.setup import set_up
from cpc.training.shares import divide, own_rows
from cpc.training.staging import Layout
from cpc.training.step import forward
from cpc.training.supply import choose_workers, supply
from encoders import InputError

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
KINDS = {"tones": TINY | FULL_AUGMENTATION, "pictures": TINY_IMAGES, "sensors": TINY_SERIES}
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="workers need Linux")


class Clips(torch.utils.data.Dataset):
    """Each sample is its item's number plus its place, and every seventh item is too short to use."""

    def __init__(self, count, channels=1):
        self.count, self.channels, self.read = count, channels, set()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.read.add(index)
        length = 2 if index % 7 == 3 else 4000 + 1000 * (index % 9)
        return np.tile((index + np.arange(length, dtype=np.float32)[:, None] / 2**14) / 2**12, self.channels)


def supplied_windows(dataset, workers, steps):
    setup = set_up(cpc.make_config(sample_rate=16_000, workers=workers, **TINY), dataset)
    return torch.stack(
        [each.staged.tensors["0/x"] for each in supply(setup, Learner(setup.model, setup.config, CPU), steps)]
    )


def assert_same_runs(first, second):
    torch.testing.assert_close(last_checkpoint(first), last_checkpoint(second), atol=0, rtol=0)


@pytest.mark.parametrize("data", KINDS)
def test_the_device_cuts_what_the_host_would(data, request, monkeypatch):
    monkeypatch.setattr("cpc.data.resident.UPLOAD_NUMBERS", 999)
    setup = set_up(cpc.make_config(data=request.getfixturevalue(data), **KINDS[data] | {"batch_size": 64}))
    resident = Resident(setup.train.pieces(), CPU)
    for step in range(3):
        host, device = (setup.batch(step, cutter=cutter) for cutter in ("host", "device"))
        np.testing.assert_array_equal(resident.cut(as_tensors(device.places)), host.x)
        np.testing.assert_equal(host[1:5], device[1:5])


def test_the_device_cuts_quiet_stereo_and_pads_the_corpuss_last_clip(tmp_path):
    for name, seconds in (("a", 0.9), ("b", 0.2)):
        write_audio(
            tmp_path / f"{name}.wav", np.stack([tone(300, seconds), tone(900, seconds)], 1) * seconds**4
        )
    setup = set_up(cpc.make_config(data=tmp_path, channels=2, **TINY | {"batch_size": 32}))
    host, device = (setup.batch(0, cutter=cutter) for cutter in ("host", "device"))
    assert set(host.sources) == {0, 1}
    np.testing.assert_array_equal(Resident(setup.train.pieces(), CPU).cut(as_tensors(device.places)), host.x)


@pytest.mark.parametrize("data", KINDS)
def test_a_resident_corpus_gives_the_same_updates_in_parts(data, request):
    states = []
    for cutter in ("host", "device"):
        setup = set_up(cpc.make_config(data=request.getfixturevalue(data), accumulate=2, **KINDS[data]))
        learner = Learner(setup.model, setup.config, CPU)
        learner.resident = Resident(setup.train.pieces(), CPU)
        learner.update(setup.batch(0, own_rows(learner.shares), cutter), 0)
        states.append(learner.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


@needs_fork
@pytest.mark.parametrize("data", [*KINDS, "questions", "dataset"])
@pytest.mark.slow
def test_workers_and_a_resume_change_nothing(data, request, tmp_path, caplog):
    settings = KINDS.get(data, TINY_TOKENS) | {"cache": "off", "resume": True, "decay": "none", "warmup": 0}
    dataset = Clips(300) if data == "dataset" else None
    settings |= TINY | {"sample_rate": 16_000} if dataset else {"data": request.getfixturevalue(data)}
    for out, workers, steps in (("none", 0, 9), ("some", 3, 5), ("some", 2, 9)):
        config = cpc.make_config(out=tmp_path / out, **settings | {"workers": workers, "steps": steps})
        cpc.train(config, dataset=dataset)
    assert_same_runs(tmp_path / "none", tmp_path / "some")
    assert "worker" not in caplog.text


@needs_fork
def test_a_bad_image_that_workers_meet_is_named_once_and_many_stop_the_run(
    pictures, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("cpc.modalities.image.corpus.SURVEYED_IMAGES", 1)
    data = shutil.copytree(pictures, tmp_path / "data")
    settings = TINY_IMAGES | {"data": data, "cache": "off", "workers": 2, "steps": 40, "overwrite": True}
    setup = set_up(config := cpc.make_config(out=tmp_path / "run", **settings))
    first = {*setup.batch(0).sources, 0}
    later = [item.path for item, _ in setup.seen if sorted(data.glob("*/*")).index(item.path) not in first]
    later[0].write_bytes(b"")
    cpc.train(config)
    assert caplog.text.count(f"{later[0]}: the file is empty") == 1
    for path in later[1:6]:
        path.write_bytes(b"")
    with pytest.raises(InputError, match="More than a tenth"):
        cpc.train(config)


@needs_fork
@pytest.mark.parametrize("fault", ["raises in workers", "hangs", "raises everywhere", "dies"])
def test_a_workers_fault_reaches_the_user(fault, tmp_path, caplog, monkeypatch):
    if fault == "hangs":
        monkeypatch.setattr("cpc.training.supply.PATIENCE_SECONDS", 0)
    parent, failing = os.getpid(), tmp_path / "failing"

    class Faulty(Clips):
        def __getitem__(self, index):
            if os.getpid() != parent and fault == "hangs":
                signal.pause()
            if os.getpid() != parent and fault == "dies":
                signal.raise_signal(signal.SIGKILL)
            if os.getpid() != parent or (fault == "raises everywhere" and failing.exists()):
                failing.touch()
                raise LookupError("the user's own words")
            return super().__getitem__(index)

    config = cpc.make_config(sample_rate=16_000, out=tmp_path / "run", workers=2, **TINY)
    if fault in ("raises in workers", "hangs"):
        cpc.train(config, dataset=Faulty(20))
        assert caplog.text.count("--workers 0") == 1 and read_metrics(tmp_path / "run")[-1]["step"] == 6
        return
    kind, words = (InputError, "died with status -9") if fault == "dies" else (LookupError, "own words")
    with pytest.raises(kind, match=words):
        cpc.train(config, dataset=Faulty(20))


@needs_fork
def test_a_random_dataset_is_seeded_by_the_update_whatever_the_workers_and_the_start():
    class Random(Clips):
        def __getitem__(self, index):
            return np.full_like(
                super().__getitem__(0), np.random.rand() + random.random() + torch.rand(()).item()
            )

    whole, resumed = supplied_windows(Random(20), 1, range(6)), supplied_windows(Random(20), 3, range(2, 6))
    assert torch.equal(whole[2:], resumed) and len(whole[:, :, 0].unique()) == 6 * 4


@needs_fork
def test_each_worker_has_its_own_place_in_a_file_that_the_dataset_keeps_open(tmp_path):
    np.arange(20, dtype=np.float32).repeat(9000).tofile(tmp_path / "packed")

    class Packed(Clips):
        def __getitem__(self, index):
            file.seek(4 * 9000 * index)
            time.sleep(0.002)
            return np.frombuffer(file.read(4 * 9000), np.float32)

    with (tmp_path / "packed").open("rb") as file:
        assert torch.equal(*(supplied_windows(Packed(20), workers, range(12)) for workers in (0, 3)))


@needs_fork
@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_workers_outlast_ctrl_c_and_end_with_the_trainer(number, tones, tmp_path):
    flags = ["--data", tones, "--out", tmp_path, *TINY_FLAGS, "--workers", 2, "--steps", 99_999]
    job = subprocess.Popen([sys.executable, "train.py", *map(str, flags)], cwd=ROOT, start_new_session=True)
    try:
        while job.poll() is None and not (
            tmp_path.joinpath("metrics.jsonl").exists() and read_metrics(tmp_path)
        ):
            time.sleep(0.1)
        workers = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
        os.killpg(job.pid, number) if number == signal.SIGINT else job.kill()
        assert job.wait(60) == (130 if number == signal.SIGINT else -9) and len(workers) == 2
    finally:
        job.kill()
    deadline = time.monotonic() + 10
    while any(Path(f"/proc/{pid}/exe").exists() for pid in workers):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert (tmp_path / "model.safetensors").exists() or number == signal.SIGKILL


@needs_fork
def test_the_default_workers_follow_the_cpus_that_this_process_may_use(monkeypatch):
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {min(allowed)})
        assert worker_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)
    monkeypatch.setattr("joblib.cpu_count", lambda: 24)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    cases = [(None, CUDA, "host"), (None, CUDA, "device"), (None, CPU, "host"), (0, CUDA, "host")]
    assert [choose_workers(*case) for case in cases] == [5, 0, 0, 0]


@pytest.mark.parametrize("settings", [TINY | {"sample_rate": 16_000}, TINY_SERIES | {"kind": "series"}])
def test_a_large_dataset_is_not_read_in_full(settings, tmp_path):
    dataset = Clips(3000)
    cpc.train(cpc.make_config(out=tmp_path, **settings), dataset=dataset)
    last = read_metrics(tmp_path)[-1]
    assert len(dataset.read) < 700 and np.isfinite([last["loss"], last["val_loss"]]).all()


def test_a_large_datasets_windows_are_its_training_items_own():
    setup = set_up(cpc.make_config(sample_rate=16_000, **TINY | {"batch_size": 300}), dataset := Clips(300))
    batch, hop = setup.batch(0), setup.model.geometry.hop
    assert set(batch.sources) <= {int(item.name.split()[1]) for item, _ in setup.seen}
    offsets = np.rint((batch.x[:, 0, 0] * 2**12 - batch.sources) * 2**14).astype(int)
    for x, length, source, offset in zip(batch.x, batch.lengths, batch.sources, offsets, strict=True):
        assert length == min(8000, len(dataset[source])) > 2 and not x[length:].any()
        np.testing.assert_array_equal(x[:length], dataset[source][offset : offset + length])
    np.testing.assert_array_equal(batch.first_ids % 2**32, (offsets + hop // 2) // hop)
    assert offsets.max() > 3000


def test_a_bad_item_that_the_survey_missed_is_named_once_and_skipped(caplog):
    items = [tone(440, 0.6)] * 300
    setup = set_up(cpc.make_config(sample_rate=16_000, **TINY | {"batch_size": 300}), items)
    items[bad := setup.batch(0).sources[0]] = np.full(9000, np.nan)
    assert all(np.isfinite(setup.batch(0).x).all() for _ in range(2))
    assert caplog.text.count(f"Dataset item {bad}") == 1


def test_a_large_dataset_with_gaps_or_few_long_items_is_read_in_full():
    padded = np.concatenate([np.random.default_rng(0).random((200, 2)), np.full((900, 2), np.nan)])
    assert np.isfinite(set_up(cpc.make_config(kind="series", **TINY_SERIES), [padded] * 300).batch(0).x).all()
    clips = [tone(440, 0.6 if index % 100 == 1 else 0.01) for index in range(1000)]
    assert set(set_up(cpc.make_config(sample_rate=16_000, **TINY), clips).batch(0).sources % 100) == {1}


def test_a_run_that_read_its_dataset_in_full_resumes_that_way(tmp_path, monkeypatch):
    """As every run of version 1 did."""
    settings = TINY | {"sample_rate": 16_000, "resume": True, "decay": "none", "warmup": 0}
    with monkeypatch.context() as patch:
        patch.setattr("cpc.modalities.sequence_setup.MOST_READ_ITEMS", 999)
        for out, steps in (("whole", 8), ("cut", 5)):
            cpc.train(cpc.make_config(out=tmp_path / out, **settings | {"steps": steps}), dataset=Clips(300))
    cpc.train(cpc.make_config(out=tmp_path / "cut", **settings | {"steps": 8}), dataset=Clips(300))
    assert_same_runs(tmp_path / "whole", tmp_path / "cut")


def test_jpegs_left_to_the_device_show_the_same_squares(tmp_path):
    """torchvision's decoder for the CPU stands in for the card's."""
    cut = write_photographs(tmp_path, 40) / "07.jpg"
    setup = set_up(
        cpc.make_config(data=tmp_path, cache="off", centre_crop=0.9, batch_size=200, carve="evenly")
    )
    cut.write_bytes(cut.read_bytes()[:-200])
    host, device = (setup.batch(0, cutter=cutter) for cutter in ("host", "jpeg"))
    left = {int(host.sources[row]) for row in device.jpegs}
    assert left == set(host.sources) - {0, 1, 2, 7} and {0, 1, 2, 7} <= set(host.sources)
    x = torch.from_numpy(device.x)
    decode_squares(list(device.jpegs.values()), [x[row] for row in device.jpegs])
    assert np.abs(device.x.astype(int) - host.x).mean((1, 2, 3)).max() < 2


@given(
    st.sampled_from(["recording", "group", "batch", "mixed", "others", "group-others"]),
    st.none() | st.integers(1, 40),
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 2)), min_size=1, max_size=5),
)
def test_no_list_of_negatives_is_longer_than_its_policys_bound(policy, sample, windows):
    lengths, groups = np.array(windows).T
    drawn = choose_negatives(policy, sample, lengths, 9, groups, np.random.default_rng(0))
    assert drawn.shape[1] <= most_negatives(policy, sample, len(lengths), 9)


@pytest.mark.parametrize("negatives", ["batch", "mixed", "group"])
def test_shapes_for_graphs_change_no_loss_and_change_on_all_ranks_together(tones, negatives):
    settings = TINY | {
        "window_seconds": 1,
        "batch_size": 3,
        "negatives": negatives,
        "local_negatives": True,
    }
    setup = set_up(cpc.make_config(data=tones, **settings))
    learner = Learner(setup.model, setup.config, CPU)
    results = []
    for learner.planner.keeps_shapes in (False, True):
        results.append(forward(learner.stages, first_part(learner, setup.batch(0)))[:2])
    torch.testing.assert_close(*results)
    planners = [
        Planner(learner.stages.augmenter, learner.objective, divide(setup.config, World(rank, 2)), True)
        for rank in range(2)
    ]
    layouts = [
        [Layout.of(planner.pack(setup.batch(step), step)) for step in range(60)] for planner in planners
    ]
    assert 1 < len(set(layouts[0])) == len(set(layouts[1])) == len(set(zip(*layouts, strict=True))) <= 4


def test_draws_that_updates_share_give_each_view_its_own_in_any_order(tones):
    setup = set_up(cpc.make_config(data=tones, **KINDS["tones"]))
    forwards, backwards = (Learner(setup.model, setup.config, CPU) for _ in range(2))
    plans = [forwards.planner.pack(setup.batch(step), step) for step in range(40)]
    np.testing.assert_equal(
        [backwards.planner.pack(setup.batch(step), step) for step in range(40)[::-3]], plans[::-3]
    )
    gains = [plan[f"0/{view}_draws/response"][:, 0] for plan in plans for view in ("context", "target")]
    assert (
        len(np.unique(gains)) == 40 * 2 * 4
        and "0/context_draws/kept" in plans[0]
        and "0/target_draws/kept" not in plans[0]
    )


def test_every_rank_names_all_tokens_alike(questions):
    setup = set_up(cpc.make_config(data=questions, **TINY_TOKENS))
    np.testing.assert_array_equal(setup.batch(0, divide(setup.config, World(1, 2))).x, setup.batch(0).x)


def test_epochs_become_steps_and_may_grow(pictures, tmp_path, cli):
    flags = ["train", "--data", pictures, "--out", tmp_path, "--batch-size", 8, "--device", "cpu", "--resume"]
    for epochs, steps in ((0.5, 2), (1.5, 6)):  # 29 of the 40 images are for training.
        assert cli(*flags, "--epochs", epochs)[0] == 0 and read_metrics(tmp_path)[-1]["step"] == steps
    assert json.loads((tmp_path / "config.json").read_text())["training"]["epochs"] == 1.5
    assert cpc.make_config(init=tmp_path, steps=3).schedule.epochs is None
    for other in ("--steps", "--minutes"):
        status, _, err = cli(*flags, "--epochs", 1, other, 1)
        assert status == 2 and f"{other} and --epochs both" in err


def test_an_epoch_of_audio_covers_its_duration_and_each_short_clip(tmp_path):
    write_audio(tmp_path / "train" / "long.wav", tone(440, 10))
    for name in ("train/short", "val/a", "test/b"):
        write_audio(tmp_path / f"{name}.wav", tone(440, 0.3))
    config = cpc.make_config(data=tmp_path, epochs=4, window_seconds=0.5, batch_size=2)
    assert set_up(config).config.schedule.steps == 4 * (20 + 1) / 2

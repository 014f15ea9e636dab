"""Real torchrun jobs on the CPU, over gloo on the loopback interface."""

import json
import runpy
import signal

import pytest
import safetensors.torch
import soundfile
import torch
from helpers import (
    ALL_IMAGE_EFFECTS,
    EXACT,
    FULL_AUGMENTATION,
    ROOT,
    TINY,
    TINY_CELLS,
    TINY_FLAGS,
    TINY_IMAGES,
    assert_as_embedded,
    last_checkpoint,
    read_metrics,
)
from jobs import finish, free_port, launch

import cpc
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import run_probe
from cpc.runtime.world import ALONE, World, _unreachable
from cpc.training.shares import divide
from encoders import InputError

WORKER = ROOT / "tests" / "training" / "distributed_worker.py"
BANK = {"bank_size": 150, "bank_momentum": 0.9}


def run_worker(ranks, job, cases, folder, *options):
    return finish(
        launch(f"--nproc-per-node={ranks}", *options, WORKER, job, json.dumps(cases, default=str), folder)
    )[0]


def losses(run):
    return [(row["step"], row["loss"]) for row in read_metrics(run)]


@pytest.mark.slow
def test_two_processes_give_one_processs_loss_gradient_and_bank(
    tones, pictures, tiny_run, image_run, tiny_model, tmp_path
):
    """The clips differ in length, and 5 windows do not divide evenly."""
    audio = TINY | FULL_AUGMENTATION | {"data": tones, "window_seconds": 0.8, "batch_size": 5}
    image = TINY_IMAGES | ALL_IMAGE_EFFECTS | {"data": pictures, "batch_size": 5, "directions": 3}
    pairs = {
        "preset": "audio-conv",
        "data": tones,
        "conv_channels": (4, 8),
        "context_dim": 8,
        "muon_rate": None,
    } | EXACT
    cases = {
        "pairs": pairs | {"batch_size": 7, "shared_view": False},
        "a split pair": pairs | {"batch_size": 3},
        "teacher": audio | {"teacher": tiny_run, "negatives": "recording"},
        "teacher of pairs": pairs | {"batch_size": 7, "teacher": tiny_run, "teacher_share": 1},
        "teacher of images": image | {"teacher": image_run},
        "teacher of whole images": TINY_CELLS
        | EXACT
        | {"data": pictures, "batch_size": 5, "teacher": image_run, "muon_rate": None},
        "pretrained": EXACT
        | {"data": pictures, "init": tiny_model("timm-resnet")[0], "batch_size": 5, "init_rate": 1e-12},
        "present": audio | {"present_weight": 0.5},
        "lasting": audio | {"lasting_weight": 0.5, "negatives": "recording"},
        "batch": audio | {"negatives": "batch"},
        "sampled": audio
        | {"negatives": "batch", "num_negatives": 9, "encoder": "waveform", "similarity": "dot"},
        "own": audio | {"negatives": "recording", "num_negatives": 9, "context": "transformer"},
        "group": audio | {"negatives": "group", "group": "folder", "windows_per_group": 3},
        "bank": audio | BANK | {"negatives": "mixed", "accumulate": 2},
        "image": image | BANK | {"recompute": 1},
        "row": image | {"negatives": "row", "num_negatives": 4},
        "local": audio | {"negatives": "batch", "local_negatives": True, "batch_size": 6, "bank_size": 0},
    }
    run_worker(2, "gradients", cases, tmp_path)
    cases["local"] |= {"accumulate": 2}  # Local negatives are those of one part.
    third_gradient = runpy.run_path(WORKER)["third_gradient"]
    for name, settings in cases.items():
        first, second = (safetensors.torch.load_file(tmp_path / f"{name}-{rank}") for rank in range(2))
        torch.testing.assert_close(first, second, atol=0, rtol=0, msg=name)
        torch.testing.assert_close(
            {name: first}, {name: third_gradient(settings, ALONE)}, atol=1e-5, rtol=1e-5
        )


@pytest.mark.slow
def test_ranks_stop_together_and_resume_exactly_or_on_another_number(tones, tmp_path):
    settings = (
        TINY | BANK | {"data": tones, "steps": 9, "log_every": 2, "resume": True, "discriminant_rank": 2}
    )
    cut = settings | {"interrupt": signal.SIGTERM}
    timed = {name: value for name, value in settings.items() if name != "steps"} | {"minutes": 0.01}
    cases = {"whole": settings, "cut": cut, "cut+resumed": settings, "moved": cut, "timed": timed}
    run_worker(3, "train", cases, tmp_path)
    assert [(tmp_path / f"cut-status-{rank}").read_text() for rank in range(3)] == ["143"] * 3
    whole = last_checkpoint(tmp_path / "whole"), losses(tmp_path / "whole")
    torch.testing.assert_close(
        (last_checkpoint(tmp_path / "cut"), losses(tmp_path / "cut")), whole, atol=0, rtol=0
    )

    assert losses(tmp_path / "moved")[-1][0] == 5 and losses(tmp_path / "timed")
    cpc.train(cpc.make_config(out=tmp_path / "moved", **settings))
    torch.testing.assert_close(losses(tmp_path / "moved"), whole[1], atol=1e-3, rtol=0)


@pytest.mark.slow
def test_a_killed_rank_restarts_the_job_which_finishes(tones, tmp_path):
    settings = (
        TINY | BANK | {"data": tones, "steps": 9, "log_every": 1, "checkpoint_every": 3, "resume": True}
    )
    run_worker(2, "train", {"run": settings | {"interrupt": signal.SIGKILL}}, tmp_path, "--max-restarts=1")
    assert [step for step, _ in losses(tmp_path / "run")] == list(range(1, 10))


@pytest.mark.slow
def test_two_machines_build_one_cache_and_speak_once(tones, tmp_path):
    port = free_port()
    flags = [
        "train.py",
        "--data",
        tones,
        "--out",
        tmp_path / "run",
        "--cache-dir",
        tmp_path / "cache",
        *TINY_FLAGS,
    ]
    jobs = [launch("--nnodes=2", f"--node-rank={node}", *flags, port=port) for node in range(2)]
    (out, err), (other_out, other_err) = finish(*jobs)
    assert "Saved the run" in out and "2 cpu processes" in err and not other_out and "loss" not in other_err
    [content] = (tmp_path / "cache").glob("audio-*/content-*")
    assert content.stat().st_size == sum(2 * soundfile.info(path).frames for path in tones.glob("*/*"))


@pytest.mark.slow
def test_sharded_probes_and_embedding_give_the_same_results(tiny_run, tones, image_run, pictures, tmp_path):
    sources = {"audio": (tiny_run, tones), "image": (image_run, pictures)}
    commands = {
        kind: ["probe", run, "--data", data, "--pool", "none", "--json", tmp_path / kind]
        for kind, (run, data) in sources.items()
    }
    commands["embed"] = ["embed", tiny_run, "--data", tones, "--out", tmp_path / "features"]
    out, _ = run_worker(2, "commands", commands, tmp_path)
    assert out.count("Linear probe") == 2 and out.count("30 items") == 1
    assert_as_embedded(tiny_run, tmp_path / "features", 30)
    for kind, (run, data) in sources.items():
        sharded = json.loads((tmp_path / kind).read_text())
        alone = run_probe(run, ProbeConfig(DataConfig((data,)), pool="none"))
        assert sharded["protocol"]["rows"] == alone["protocol"]["rows"]
        scores = [{"model": each["accuracy"], **each["controls"]} for each in (sharded, alone)]
        assert scores[0] == pytest.approx(scores[1], abs=0.005)


@pytest.mark.slow
def test_ranks_share_a_users_start_and_skip_only_the_weights_that_none_used(tones, tmp_path):
    run_worker(2, "own encoder", {"own": TINY | {"data": tones}}, tmp_path)
    first, second = (safetensors.torch.load_file(tmp_path / f"own-{rank}") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert (first["encoder.module.never"] == 1).all() and (first["encoder.module.on_rank_1"] != 1).all()


def test_a_host_name_on_the_loopback_is_named_where_the_leader_is_elsewhere(monkeypatch):
    monkeypatch.setattr("socket.gethostbyname", lambda name: "192.0.2.1" if name == "far" else "127.0.1.1")
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setenv("MASTER_ADDR", "near")
    assert _unreachable() is None
    monkeypatch.setenv("MASTER_ADDR", "far")
    assert "GLOO_SOCKET_IFNAME" in _unreachable()
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "eth0")
    assert _unreachable() is None


def test_a_batch_too_small_to_share_is_refused():
    with pytest.raises(InputError, match="Raise it to 6"):
        divide(cpc.make_config(batch_size=5, accumulate=2), World(0, 3))

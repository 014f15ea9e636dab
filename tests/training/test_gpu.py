import os
import random

import numpy as np
import pytest
import torch
from helpers import (
    ALL_IMAGE_EFFECTS,
    NETWORKS,
    TINY,
    TINY_CELLS,
    TINY_IMAGES,
    TINY_SERIES,
    as_flags,
    mean_loss,
    read_metrics,
    tone,
    write_photographs,
)
from jobs import finish, free_port, launch

import cpc
import encoders
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import run_probe
from cpc.objective.infonce import Tally
from cpc.training.learner import Learner
from cpc.training.setup import set_up
from cpc.training.supply import supply

pytestmark = pytest.mark.gpu
EVERYTHING = {"bank_size": 300, "bank_momentum": 0.9, "reverb": 0.5, "drop_time": 0.1, "negatives": "mixed"}
EVERYTHING |= {"hard_negatives": 40, "muon_rate": 1e-3}


def learner_on(device, data, **settings):
    setup = set_up(cpc.make_config("speech-small", data=data, **TINY | EVERYTHING | settings))
    return setup, Learner(setup.model, setup.config, torch.device(device))


@pytest.mark.parametrize(("encoder", "context"), NETWORKS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-3), ("tf32", 1e-2), ("bf16", 5e-2)])
def test_updates_match_the_cpus(tones, encoder, context, precision, tolerance):
    settings = {"encoder": encoder, "context": context, "learning_rate": 3e-4}
    setup, cpu = learner_on("cpu", tones, **settings)
    _, gpu = learner_on("cuda", tones, precision=precision, **settings)
    for step in range(6):
        losses = [mean_loss(learner.update(setup.batch(step), step)) for learner in (cpu, gpu)]
        assert losses[1] == pytest.approx(losses[0], abs=tolerance)


@pytest.mark.parametrize(("encoder", "context"), NETWORKS)
def test_replayed_updates_equal_eager_ones_and_never_wait_for_the_gpu(tones, encoder, context):
    """Clips of many lengths make several graphs take turns, and one update is non-finite."""
    settings = {"encoder": encoder, "context": context, "precision": "fp32", "learning_rate": 3e-4}
    settings |= {"steps": 40, "batch_size": 2, "window_seconds": 0.8}
    setup, eager = learner_on("cuda", tones, cuda_graphs=False, **settings)
    _, replayed = learner_on("cuda", tones, **settings)
    for step in range(40):
        batch = setup.batch(step)
        batch.x[0, 0] = np.nan if step == 30 else 0
        torch.cuda.set_sync_debug_mode("error" if step else "default")
        try:
            expected = eager.update(batch, step)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert mean_loss(replayed.update(batch, step)) == pytest.approx(
            mean_loss(expected), abs=1e-2, nan_ok=True
        )
    assert len(replayed.runner.graphs) > 1
    assert replayed.guard.skipped == 1 and torch.equal(replayed.bank.ids, eager.bank.ids)
    torch.testing.assert_close(replayed.head.scorers.weight, eager.head.scorers.weight, atol=3e-4, rtol=0)


def assert_updates_match_the_cpus(preset, settings):
    setups = [set_up(cpc.make_config(preset, **settings)) for _ in range(2)]
    learners = [
        Learner(s.model, s.config, torch.device(d)) for s, d in zip(setups, ("cpu", "cuda"), strict=True)
    ]
    for step in range(6):
        cpu, gpu = (mean_loss(learner.update(setups[0].batch(step), step)) for learner in learners)
        assert gpu == pytest.approx(cpu, abs=5e-2)


@pytest.mark.parametrize(
    ("encoder", "context", "negatives"), [("small", "pixelcnn", "row"), ("resnet14", "transformer", "batch")]
)
def test_image_updates_match_the_cpus(pictures, encoder, context, negatives):
    settings = (
        TINY_IMAGES | ALL_IMAGE_EFFECTS | {"encoder": encoder, "context": context, "negatives": negatives}
    )
    settings |= {
        "data": pictures,
        "directions": 4,
        "bank_size": 300,
        "bank_momentum": 0.9,
        "learning_rate": 1e-4,
    }
    assert_updates_match_the_cpus("image-small", settings)


@pytest.mark.parametrize("encoder", ["conv", "torchvision-resnet18"])
def test_updates_on_cells_match_the_cpus(pictures, encoder):
    settings = TINY_CELLS | {"data": pictures, "encoder": encoder, "view_size": 4, "muon_rate": 1e-3}
    assert_updates_match_the_cpus("image-conv", settings)


@pytest.mark.parametrize(
    ("flag", "family"),
    [
        *(("teacher", family) for family in ("whisper", "dinov2")),
        *(("init", family) for family in ("whisper", "wav2vec2", "timm-resnet", "dinov2")),
    ],
)
def test_a_teacher_or_a_pretrained_start_is_replayed_and_matches_the_cpu(
    flag, family, tiny_model, tones, pictures
):
    is_image = family in ("timm-resnet", "dinov2")
    settings = {
        "data": pictures if is_image else tones,
        flag: tiny_model(family)[0],
        "batch_size": 4,
        "precision": "fp32",
    }
    settings |= {"piece_frames": 5} if flag == "init" and not is_image else {}
    setups = [set_up(cpc.make_config(**settings, device=device)) for device in ("cuda", "cpu")]
    gpu, cpu = (Learner(each.model, each.config, torch.device(each.config.run.device)) for each in setups)
    for step in range(6):
        losses = [mean_loss(each.update(setups[0].batch(step), step)) for each in (gpu, cpu)]
        assert losses[0] == pytest.approx(losses[1], abs=5e-2)
    assert gpu.runner.graphs


@pytest.mark.parametrize("solver", ["lbfgs", "sgd"])
def test_images_probe_alike(image_run, pictures, solver):
    cpu, gpu = (
        run_probe(image_run, ProbeConfig(DataConfig((pictures,)), solver=solver, device=d))
        for d in ("cpu", "cuda")
    )
    assert gpu["accuracy"] == cpu["accuracy"] == 1


@pytest.mark.parametrize(
    "options",
    [{"precision": "fp16"}, {"precision": "bf16"}, {"compile": True}, {"recompute": 1, "accumulate": 2}],
)
def test_the_options_keep_learning_and_never_wait_for_the_gpu(pictures, options):
    settings = TINY_IMAGES | {"data": pictures, "encoder": "resnet14", "negatives": "image", "steps": 60}
    losses = []
    for extra in ({"cuda_graphs": False}, options):
        setup = set_up(cpc.make_config("image-small", learning_rate=3e-4, **settings | extra))
        learner = Learner(setup.model, setup.config, torch.device("cuda"))
        for step in range(60):
            torch.cuda.set_sync_debug_mode("error" if step > 3 else "default")
            try:
                learner.update(setup.batch(step), step)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        losses.append(mean_loss(Tally(*learner.sums)))
        assert learner.guard.skipped < 12
    assert learner.runner.graphs
    assert losses[1] == pytest.approx(losses[0], abs=0.05)


@pytest.mark.parametrize("run", ["tiny_run", "image_run"])
def test_the_audit_passes(run, request):
    result = cpc.audit(request.getfixturevalue(run), device="cuda")
    assert result.passed, str(result)


def test_embedded_files_match_the_cpus(tiny_run, tones, tmp_path, cli):
    for device in ("cpu", "cuda"):
        assert cli("embed", tiny_run, "--data", tones, "--out", tmp_path / device, "--device", device)[0] == 0
    cpu, gpu = ([np.load(f) for f in sorted((tmp_path / d).rglob("*.npy"))] for d in ("cpu", "cuda"))
    np.testing.assert_allclose(np.concatenate(gpu), np.concatenate(cpu), atol=2e-2)


def test_running_out_of_memory_gives_advice(pictures, tmp_path):
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(encoders.InputError, match="--recompute"):
            cpc.train(cpc.make_config("image-medium", data=pictures, out=tmp_path, steps=1))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_gpu_run_resumes_on_the_cpu_and_back_and_probes_alike(synthetic, tmp_path):
    settings = TINY | EVERYTHING | {"data": synthetic / "manifest.tsv", "out": tmp_path, "resume": True}
    for steps, device in ((10, "auto"), (20, "cpu"), (30, "cuda")):
        cpc.train(cpc.make_config("speech-small", **settings | {"steps": steps, "device": device}))
    assert [row["step"] for row in read_metrics(tmp_path)] == [5, 10, 20, 30]
    model = encoders.load(tmp_path)
    torch.testing.assert_close(model.embed(tone(440)), model.cuda().embed(tone(440)), atol=2e-2, rtol=0)
    source = DataConfig((settings["data"],))
    cpu, gpu = (
        run_probe(tmp_path, ProbeConfig(source, segments=synthetic / "phones.tsv", device=d))
        for d in ("cpu", "cuda")
    )
    assert gpu["accuracy"] == pytest.approx(cpu["accuracy"], abs=0.01)
    assert all(fit["converged"] for fit in gpu["protocol"]["fits"].values())


@pytest.mark.parametrize(
    ("data", "settings"),
    [("sensors", {}), ("questions", {}), ("questions", {"lexinvariant": True})]
    + [(data, {"objective": "masked"}) for data in ("tones", "pictures", "questions")]
    + [("pictures", {"preset": "image-vit"})],
)
def test_series_tokens_and_masked_models_train_as_on_the_cpu(data, settings, request, tmp_path):
    for device in ("cpu", "cuda"):
        own = {"data": request.getfixturevalue(data), "out": tmp_path / device, "device": device}
        cpc.train(cpc.make_config(steps=3, batch_size=4, **own | settings))
    cpu, gpu = (read_metrics(tmp_path / device)[-1] for device in ("cpu", "cuda"))
    assert (gpu["loss"], gpu["val_loss"]) == pytest.approx((cpu["loss"], cpu["val_loss"]), abs=0.05)


@pytest.mark.parametrize(
    ("run", "data"), [("tiny_run", "tones"), ("image_run", "pictures"), ("series_run", "sensors")]
)
def test_a_predictor_is_tuned_on_the_gpu_and_answers_alike_on_the_cpu(run, data, request, tmp_path):
    run, data = map(request.getfixturevalue, (run, data))
    cpc.adapt(
        run, data=data, out=tmp_path, fine_tune="all", tune_steps=3, learning_rates=[1e-3], device="cuda"
    )
    cpu, gpu = (cpc.predict(tmp_path, data=data, device=device).confidence for device in ("cpu", "cuda"))
    np.testing.assert_allclose(gpu, cpu, atol=0.05)


@pytest.mark.parametrize("flags", [["--prior", "gaussian"], ["--prior", "gp"], ["--architecture", "causal"]])
def test_a_head_trains_as_on_the_cpu(flags, cli, tmp_path):
    losses = [
        float(
            cli("head", "train", "--out", tmp_path / device, "--steps", 3, "--device", device, *flags)[
                2
            ].split()[-1]
        )
        for device in ("cpu", "cuda")
    ]
    assert losses[1] == pytest.approx(losses[0], abs=0.02)


class Own(torch.nn.Linear):
    geometry = encoders.Geometry(hop=100, receptive_field=200)

    def __init__(self, habit):
        torch.manual_seed(0)
        super().__init__(200, 8)
        self.habit, self.unused = habit, torch.nn.Linear(1, 1)

    def forward(self, x):
        if self.training and x.is_cuda:
            x = self.habit(x)
        return super().forward(x[..., 0].unfold(1, 200, 100))


HABITS = {
    "plain": (lambda x: x, None),
    "dropout": (lambda x: torch.nn.functional.dropout(x, 1e-9), None),
    "branches": (lambda x: x if x.sum() < 1e30 else -x, "reads a value back"),
    "rolls dice": (lambda x: x + 0 * random.random(), "Python's random state"),
    "uploads": (lambda x: x * torch.ones(1).to(x.device), "capture failed"),
    "waits": (lambda x: torch.cuda.synchronize() or x, "capture failed"),
}


@pytest.mark.parametrize("name", HABITS)
def test_a_users_encoder_is_replayed_or_else_says_once_why_not(name, tones, tmp_path, caplog):
    (habit, reason), settings = HABITS[name], TINY | {"data": tones, "steps": 12, "device": "cuda"}
    for out, graphs in (("eager", False), ("default", True)):
        cpc.train(cpc.make_config(out=tmp_path / out, cuda_graphs=graphs, **settings), encoder=Own(habit))
    assert caplog.text.count("without a CUDA graph") == bool(reason) and (reason or "") in caplog.text
    eager, default = (read_metrics(tmp_path / out)[-1] for out in ("eager", "default"))
    assert (default["loss"], default["val_loss"]) == pytest.approx(
        (eager["loss"], eager["val_loss"]), abs=1e-3
    )
    assert torch.rand(1, device="cuda") < 1  # The generator has left the capture.


def test_a_users_context_and_extra_loss_are_replayed(tones, tmp_path, caplog):
    class Penalty(torch.nn.Linear):
        def forward(self, out):
            return (super().forward(out.context) - 1).square().mean()

    for out, graphs in (("eager", False), ("default", True)):
        torch.manual_seed(0)
        config = cpc.make_config(
            out=tmp_path / out, cuda_graphs=graphs, **TINY | {"data": tones, "steps": 12, "device": "cuda"}
        )
        model = cpc.train(config, context=torch.nn.GRU(16, 8, batch_first=True), extra_loss=Penalty(8, 1))
    eager, default = (
        [read_metrics(tmp_path / out)[-1][name] for name in ("loss", "extra_loss")]
        for out in ("eager", "default")
    )
    assert default == pytest.approx(eager, abs=1e-3) and "without a CUDA graph" not in caplog.text
    assert cpc.probe(model.cuda(), data=tones, device="cuda")["accuracy"] > 0.5


@pytest.mark.parametrize(
    ("data", "settings"), [("tones", TINY), ("pictures", TINY_IMAGES), ("sensors", TINY_SERIES)]
)
def test_a_corpus_on_the_card_trains_as_one_that_workers_read(data, settings, request, tmp_path, monkeypatch):
    settings = settings | {"data": request.getfixturevalue(data), "device": "cuda", "precision": "fp32"}
    losses = []
    for share in (0.5, 0):
        monkeypatch.setattr("cpc.training.supply.RESIDENT_SHARE", share)
        setup = set_up(cpc.make_config(**settings))
        learner = Learner(setup.model, setup.config, torch.device("cuda"))
        losses.append([mean_loss(learner.learn(each.staged)) for each in supply(setup, learner, range(8))])
        assert (learner.resident is not None) == bool(share) and learner.runner.graphs
    assert losses[0] == pytest.approx(losses[1], abs=2e-3)


def test_jpegs_from_the_cards_decoder_are_pillows(tmp_path, caplog):
    squares = []
    settings = {"data": write_photographs(tmp_path), "cache": "off", "workers": 2, "accumulate": 2}
    for decoder in ("cpu", "cuda"):
        setup = set_up(cpc.make_config("image-small", jpeg_decoder=decoder, **settings))
        learner = Learner(setup.model, setup.config, torch.device("cuda"))
        plans = [each.staged.tensors for each in supply(setup, learner, range(4))]
        squares.append(torch.cat([plan[name] for plan in plans for name in ("0/x", "1/x")]).float())
    differences = (squares[0] - squares[1]).abs().mean((1, 2, 3))
    assert 0 < differences.max() < 3 and "could not decode" not in caplog.text


def test_a_run_after_a_timed_trial_learns(tones, tmp_path):
    cpc.train(cpc.make_config("speech-small", data=tones, out=tmp_path, minutes=0.2))
    last = read_metrics(tmp_path)[-1]
    assert last["loss"] < last["chance_loss"]


def test_two_ranks_replay_their_collectives_and_train_as_one(tones, tmp_path):
    """NCCL takes the processes for two machines on the loopback interface, so one card will do."""
    settings = TINY | EVERYTHING | {"data": tones, "device": "cuda", "steps": 14, "batch_size": 5}
    settings |= {"learning_rate": 3e-4, "log_every": 1}
    flags, port = ["train.py", "--preset", "speech-small", *as_flags(settings)], free_port()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    jobs = [
        launch(
            *("--nnodes=2", f"--node-rank={node}", *flags, "--out", tmp_path / "two"),
            port=port,
            environment={
                "CUDA_VISIBLE_DEVICES": visible,
                "NCCL_HOSTID": str(node),
                "NCCL_SOCKET_IFNAME": "lo",
            },
        )
        for node in range(2)
    ]
    (_, err), _ = finish(*jobs)
    assert "2 cuda processes" in err and "without a CUDA graph" not in err
    cpc.train(cpc.make_config("speech-small", out=tmp_path / "one", **settings))
    one, two = ([row["loss"] for row in read_metrics(tmp_path / out)] for out in ("one", "two"))
    assert two == pytest.approx(one, abs=5e-3)

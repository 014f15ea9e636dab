import numpy as np
import pytest
import torch
from helpers import ALL_IMAGE_EFFECTS, NETWORKS, TINY, TINY_IMAGES, mean_loss, read_metrics, tone

import cpc
import encoders
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import probe
from cpc.objective.infonce import Tally
from cpc.training.learner import Learner
from cpc.training.setup import set_up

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
    setup, eager = learner_on("cuda", tones, **settings)
    _, replayed = learner_on("cuda", tones, cuda_graphs=True, **settings)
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
    assert sum(each.graph is not None for each in replayed._run._recordings.values()) > 1
    assert replayed.guard.skipped == 1 and torch.equal(replayed.bank.ids, eager.bank.ids)
    torch.testing.assert_close(replayed.head.scorers.weight, eager.head.scorers.weight, atol=3e-4, rtol=0)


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
    setups = [set_up(cpc.make_config("image-small", **settings)) for _ in range(2)]
    learners = [
        Learner(s.model, s.config, torch.device(d)) for s, d in zip(setups, ("cpu", "cuda"), strict=True)
    ]
    for step in range(6):
        cpu, gpu = (mean_loss(learner.update(setups[0].batch(step), step)) for learner in learners)
        assert gpu == pytest.approx(cpu, abs=5e-2)


@pytest.mark.parametrize("solver", ["lbfgs", "sgd"])
def test_images_probe_alike(image_run, pictures, solver):
    cpu, gpu = (
        probe(image_run, ProbeConfig(DataConfig((pictures,)), solver=solver, device=d))
        for d in ("cpu", "cuda")
    )
    assert gpu["accuracy"] == cpu["accuracy"] == 1


@pytest.mark.parametrize(
    "options",
    [{"precision": "fp16"}, {"cuda_graphs": True}, {"compile": True}, {"recompute": 1, "accumulate": 2}],
)
def test_the_options_keep_learning_and_never_wait_for_the_gpu(pictures, options):
    settings = TINY_IMAGES | {"data": pictures, "encoder": "resnet14", "negatives": "image", "steps": 60}
    losses = []
    for extra in ({}, options):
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
        probe(tmp_path, ProbeConfig(source, segments=synthetic / "phones.tsv", device=d))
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

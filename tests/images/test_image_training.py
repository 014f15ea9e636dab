import json
import math
import re
import shlex
import shutil

import numpy as np
import pytest
import torch
from helpers import (
    ALL_IMAGE_EFFECTS,
    TINY_IMAGE_FLAGS,
    TINY_IMAGES,
    crash_in_update,
    last_checkpoint,
    probe_features,
    read_metrics,
    slow,
    stripes,
)

import cpc
import encoders
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import run_probe
from cpc.evaluation.rows import ProbeRows
from cpc.modalities.image import corpus as image_corpus
from cpc.objective.bound import information_bound
from cpc.training.learner import Learner
from cpc.training.setup import set_up


def configure(data, out=None, **settings):
    return cpc.make_config("image-small", data=data, out=out, **TINY_IMAGES | settings)


def test_the_commands_work_with_no_preset(cli, pictures, tmp_path):
    status, _, err = cli("train", "--data", pictures, "--out", tmp_path, "--steps", 3, "--batch-size", 4)
    assert status == 0 and "images/s" in err
    model, row = encoders.load(tmp_path), read_metrics(tmp_path)[-1]
    assert model.image_size == 32 and model.spec.network.is_of_cells
    assert not any(row["overlaps_context"]) and row["bound"] <= row["bound_ceiling"]
    status, out, _ = cli("probe", tmp_path, "--data", pictures, "--json", tmp_path / "p.json")
    result = json.loads((tmp_path / "p.json").read_text())
    assert (
        status == 0
        and "tested on 8 that" in out
        and result["accuracy"] == 1
        and result["top5_accuracy"] is None
    )
    assert {"layer": "latent", "pool": "2x2", "test_recordings_in_pretraining": 0}.items() <= result[
        "protocol"
    ].items()


@pytest.mark.parametrize(
    "settings",
    [
        {"directions": 4},
        {"context": "transformer", "negatives": "mixed", "bank_size": 200},
        slow({"encoder": "resnet14", "patch_stride": 4, "horizon": 2, "steps": 40, "learning_rate": 5e-4}),
    ],
)
def test_every_network_learns(tmp_path, settings):
    rng = np.random.default_rng(0)
    images = [stripes(rng, index % 2, (16, 16)) for index in range(100)]
    plain = {"steps": 100, "batch_size": 8, "rotate": 0, "colour_jitter": 0, "patch_grey": 0}
    cpc.train(configure((), tmp_path, **plain | settings), dataset=images)
    row = read_metrics(tmp_path)[-1]
    assert row["val_loss"] < row["val_chance_loss"] - 0.3 and row["bound"] > 0.3


@pytest.mark.slow
@pytest.mark.parametrize("context", ["pixelcnn", "transformer"])
def test_trained_on_noise_the_bound_does_not_exceed_zero(context):
    """With the first step lowered into the overlap, the same check fails, so it can tell."""
    noise = np.random.default_rng(0).integers(256, size=(3300, 16, 16, 3), dtype=np.uint8)
    plain = {
        "rotate": 0,
        "flip": 0,
        "colour_jitter": 0,
        "patch_grey": 0,
        "patch_shift": 0,
        "patch_flip": 0,
        "grey": True,
    }
    plain |= {
        "steps": 200,
        "batch_size": 16,
        "directions": 4,
        "horizon": 1,
        "learning_rate": 1e-2,
        "muon_rate": None,
        "context": context,
    }
    setup, bounds = set_up(configure((), **plain), dataset=noise[:3000]), []
    for first_step in (2, 1):
        config = configure((), first_step=first_step, **plain)
        learner = Learner(setup.model, config, torch.device("cpu"))
        for step in range(200):
            learner.update(setup.batch(step), step)
        with torch.no_grad():
            out = setup.model(torch.tensor(noise[3000:]).permute(0, 3, 1, 2) / 255)
        unchecked, rng = encoders.Geometry(1, 1), np.random.default_rng(0)
        bound = information_bound(
            learner.head, out.context, out.latent, out.lengths.numpy(), np.arange(300), unchecked, rng
        )
        bounds.append(bound.mean)
    assert bounds[0] < 0.01 and bounds[1] > 0.1


@pytest.mark.parametrize("cache", ["on", "off"])
def test_resuming_is_bit_equal(pictures, tmp_path, cache):
    settings = ALL_IMAGE_EFFECTS | {
        "bank_size": 300,
        "bank_momentum": 0.9,
        "checkpoint_every": 2,
        "cache": cache,
    }
    cpc.train(configure(pictures, tmp_path / "whole", **settings))
    with crash_in_update(4):
        cpc.train(configure(pictures, tmp_path / "cut", **settings))
    cpc.train(configure(pictures, tmp_path / "cut", resume=True, **settings))
    torch.testing.assert_close(*(last_checkpoint(tmp_path / run) for run in ("cut", "whole")), atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["image-medium", "imagenet-paper", "imagenet-v2"])
def test_the_large_presets_take_real_steps_on_full_size_jpegs(real_data, preset):
    """On a 2x2 grid, to be quick; eval/throughput.py runs them whole."""
    small_grid = {"image_size": 128, "patch_size": 64, "patch_stride": 64, "horizon": 1, "batch_size": 1}
    setup = set_up(
        cpc.make_config(preset, data=real_data / "image-formats" / "imagenet-fullsize", **small_grid)
    )
    learner, stem = Learner(setup.model, setup.config, torch.device("cpu")), next(setup.model.parameters())
    before = stem.clone()
    assert math.isfinite(learner.update(setup.batch(0), 0).loss.sum()) and not torch.equal(stem, before)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--image-size 33 --patch-size 8 --patch-stride 4", "--image-size 32 or 36, or --patch-stride 5"),
        ("--image-size 32 --patch-size 20 --patch-stride 10", "do not fit"),
        ("--image-size 32 --patch-size 40 --patch-stride 2", "do not fit"),
        ("--image-size 200 --patch-size 4", "at most 64 rows"),
        ("--horizon 6", "--horizon 5 or less"),
    ],
)
def test_a_grid_that_does_not_fit_is_refused_with_values_that_work(cli, pictures, tmp_path, flags, message):
    command = [
        "train",
        "--data",
        pictures,
        "--out",
        tmp_path,
        *TINY_IMAGE_FLAGS,
        "--horizon",
        1,
        *flags.split(),
    ]
    status, _, err = cli(*command)
    assert status == 2 and message in err and not list(tmp_path.iterdir())
    for remedy in err.partition("Use ")[2].split(", or "):
        values = shlex.split(re.sub(r" or \w+|\.\s*$", "", remedy))
        assert values and cli(*command, *values, "--steps", 0, "--overwrite")[0] == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--first-step 1", "share pixels"),
        ("--context gru", "Choose pixelcnn, transformer"),
        ("--encoder mel", "not for image input"),
        ("--gain-db 3", "--gain-db does not apply to image"),
        ("--preset speech-small", "--preset image-small"),
        ("--preset speech-small --zoom 1", "--zoom does not apply to audio"),
        ("--preset speech-small --kind image", "is for audio"),
        ("--kind video", "--kind must be one of"),
        ("--directions 5", "at most 4"),
    ],
)
def test_mistakes_get_one_message(cli, pictures, tmp_path, flags, message):
    status, out, err = cli("train", "--data", pictures, "--out", tmp_path, *flags.split())
    assert (status, out) == (2, "") and message in err


@pytest.mark.parametrize("pool", ["none", "mean", "2x2"])
@pytest.mark.parametrize("layer", ["latent", "context"])
def test_probe_rows_are_what_embed_gives(image_run, pictures, tmp_path, layer, pool):
    model = encoders.load(image_run)
    features = ProbeRows(model, ProbeConfig(DataConfig((pictures,)), layer=layer, pool=pool))
    task = features.rounds[0].task
    paths = [each.recording.item.path for each in task.labelled]
    expected = torch.stack([model.embed(path, layer=layer, pool=pool) for path in paths]).flatten(0, -2)
    torch.testing.assert_close(probe_features(features), expected, atol=1e-4, rtol=0)
    names = np.array(task.names)[task.labels].reshape(len(paths), -1)
    assert (names == np.array([path.parent.name for path in paths])[:, None]).all()


@pytest.mark.parametrize("cache", ["on", "off"])
def test_the_probe_leaves_out_bad_images_and_notices_leaks(
    image_run, pictures, tmp_path, caplog, monkeypatch, cache
):
    monkeypatch.setattr(image_corpus, "SURVEYED_IMAGES", 1)
    data = shutil.copytree(pictures, tmp_path / pictures.name)
    (data / "lying" / "07.png").write_text("no image")
    rows = [
        f"{path},{path.parent.name},{'test' if path.stem > '09' else 'train'}"
        for path in sorted(data.glob("*/*"))
    ]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,split", *rows]))
    result = run_probe(
        image_run, ProbeConfig(DataConfig((tmp_path / "m.csv",), cache=cache), solver="sgd", sgd_steps=50)
    )
    assert sum(result["protocol"]["rows"].values()) == 39 and "07.png" in caplog.text
    assert result["accuracy"] == 1 and result["protocol"]["test_recordings_in_pretraining"] >= 10


def test_an_own_patch_encoder_sets_the_grid(pictures, tmp_path):
    class Flat(torch.nn.Linear):
        geometry = encoders.Geometry(hop=4, receptive_field=4)

        def forward(self, x):
            return super().forward(x.flatten(1))

    trained = cpc.train(configure(pictures, tmp_path), encoder=Flat(48, 5))
    z = encoders.load(tmp_path, encoder=Flat(48, 5)).embed(pictures / "lying" / "00.png", layer="latent")
    assert z.shape == (4, 4, 5) and torch.equal(
        z, trained.embed(pictures / "lying" / "00.png", layer="latent")
    )

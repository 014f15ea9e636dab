"""The cells objective and its context."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    ALL_IMAGE_EFFECTS,
    TINY_CELLS,
    blank_batch,
    crash_in_update,
    first_part,
    last_checkpoint,
    read_metrics,
    stripes,
)

import cpc
import encoders
from cpc.evaluation.audit.structure import structural_checks
from cpc.modalities.bench import on_bench
from cpc.objective.scorers import load_scorers
from cpc.training.learner import Learner
from cpc.training.setup import set_up
from cpc.training.step import forward
from encoders.models.build import build_model
from encoders.networks.siblings import SiblingContext

CPU = torch.device("cpu")


def configure(**settings):
    return cpc.make_config("image-conv", **TINY_CELLS | settings)


def failed_checks(model):
    with on_bench(model, CPU) as bench:
        return [check.name for check in structural_checks(bench) if not check.passed]


@pytest.mark.parametrize("cells", [2, 3])
def test_the_loss_is_that_of_a_plain_loop(cells):
    config = configure(cells=cells, image_size=24)
    learner = Learner(model := build_model(config.model), config, CPU)
    torch.nn.init.normal_(learner.head.scorers.weight)
    part = first_part(learner, blank_batch(config))
    described = model.context.describe(model.encoder(learner.stages.augment(part.batch)[0])).flatten(1, 2)
    losses = []
    for image, own in enumerate(described):
        others = torch.cat([each for number, each in enumerate(described) if number != image])
        for cell, target in enumerate(own):
            context = torch.stack([each for number, each in enumerate(own) if number != cell]).mean(0)
            prediction = F.normalize(learner.head.scorers(context), dim=0)
            scores = torch.cat([target[None], others]) @ prediction / config.objective.temperature
            losses.append(-scores.log_softmax(0)[0])
    torch.testing.assert_close(forward(learner.stages, part).loss, torch.stack(losses).mean())


@pytest.mark.parametrize("effects", [{}, ALL_IMAGE_EFFECTS | {"zoom": 0, "flip": 0}])
def test_no_pixel_of_a_cell_reaches_its_context_in_training(effects):
    config = configure(view_size=4, **effects)
    learner, drawn = Learner(build_model(config.model), config, CPU), blank_batch(config)

    def contexts():
        batch = first_part(learner, drawn).batch
        return learner.stages.summarise(learner.stages.encode(learner.stages.augment(batch)[0], None), batch)

    before = contexts()
    drawn.x[0, :8, 8:] = 255 - drawn.x[0, :8, 8:]
    moved = (contexts() - before).abs().amax(-1) > 1e-5
    assert moved[0].tolist() == [[True, False], [True, True]] and not moved[1:].any()


def test_the_audit_finds_a_context_that_sees_its_own_cell(monkeypatch):
    model, sound = build_model(configure().model), SiblingContext.forward
    assert failed_checks(model) == []

    def leaky(self, latent, hidden=None):
        return sound(self, latent, hidden) + (0.01 * self.describe(latent) if hidden is None else 0)

    monkeypatch.setattr(SiblingContext, "forward", leaky)
    assert failed_checks(model) == ["future"]


def test_the_audit_finds_a_context_that_knows_its_place(monkeypatch):
    sound, rows = SiblingContext.forward, lambda latent: torch.arange(latent.shape[1])[:, None, None]
    monkeypatch.setattr(SiblingContext, "forward", lambda *a, **k: sound(*a, **k) + 0.1 * rows(a[1]))
    assert cpc.audit(build_model(configure().model)).checks["shift"].passed is False


def test_the_audit_would_refuse_to_train_on_whole_images(monkeypatch):
    model = build_model(configure().model)
    monkeypatch.setattr(model, "patch_latents", model.latents)
    assert "overlap" in failed_checks(model)


def test_it_learns_what_cells_share_and_nothing_from_noise(tmp_path):
    rng = np.random.default_rng(0)
    sets = {
        "stripes": [stripes(rng, index % 2, (16, 16)) for index in range(400)],
        "noise": list(rng.integers(256, size=(400, 16, 16, 3), dtype=np.uint8)),
    }
    for name, images in sets.items():
        cpc.train(configure(out=tmp_path / name, steps=60, batch_size=16, patch_zoom=0), dataset=images)
    learned, nothing = (read_metrics(tmp_path / name)[-1]["bound"] for name in sets)
    assert learned > 0.5 and nothing < 0.02


def test_resuming_with_a_bank_is_bit_equal_and_the_scorers_load(pictures, tmp_path):
    settings = {"data": pictures, "bank_size": 30, "bank_momentum": 0.9, "checkpoint_every": 2}
    cpc.train(configure(out=tmp_path / "whole", **settings))
    with crash_in_update(4):
        cpc.train(configure(out=tmp_path / "cut", **settings))
    cpc.train(configure(out=tmp_path / "cut", resume=True, **settings))
    torch.testing.assert_close(*(last_checkpoint(tmp_path / run) for run in ("cut", "whole")), atol=0, rtol=0)
    model, latent = encoders.load(tmp_path / "cut"), torch.rand(5, 36)
    torch.testing.assert_close(
        load_scorers(tmp_path / "cut", model).keys(latent), model.context.describe(latent)
    )
    assert all(weight.requires_grad for weight in model.parameters())


def test_a_run_starts_from_another(pictures, tmp_path):
    first = cpc.train(configure(data=pictures, out=tmp_path / "first"))
    second = cpc.train(
        cpc.make_config(data=pictures, out=tmp_path / "second", init=tmp_path / "first", steps=0)
    )
    torch.testing.assert_close(first.state_dict(), second.state_dict())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"negatives": "image"}, "Choose batch or group"),
        ({"context": "pixelcnn"}, "go together"),
        ({"objective": "causal"}, "go together"),
        ({"directions": 2}, "take no"),
        ({"horizon": 2}, "takes no"),
        ({"cells": 1}, "cells"),
        ({"patch_size": 8, "patch_stride": 4}, "share no pixel"),
        ({"encoder": "small", "view_size": 4}, "is not for"),
    ],
)
def test_settings_that_cannot_work_are_refused(pictures, settings, message):
    with pytest.raises(encoders.InputError, match=message):
        set_up(configure(data=pictures, **settings))


def test_it_is_for_images_alone():
    with pytest.raises(encoders.InputError, match="not for audio"):
        cpc.make_config("speech-small", objective="cells")


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("image-small", {"objective": "cells"}),
        ("image-conv", {"objective": "masked", "image_size": 32}),
        ("image-small", {"encoder": "conv"}),
        ("image-conv", {"image_size": 33}),
        ("image-conv", {"image_size": 134}),
        ("image-conv", {"encoder": "torchvision-resnet18", "image_size": 32}),
    ],
)
def test_its_parts_combine_with_others(pictures, tmp_path, preset, settings):
    model = cpc.train(cpc.make_config(preset, data=pictures, out=tmp_path, steps=1, batch_size=2, **settings))
    vector = model.embed(np.zeros((40, 50, 3), np.uint8), layer="latent", pool="2x2")
    assert vector.shape == (4 * model.latent_dim,) and vector.isfinite().all()

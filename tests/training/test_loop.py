import copy
import json
import math
import os

import numpy as np
import pytest
import torch
from helpers import (
    FULL_AUGMENTATION,
    NETWORKS,
    NO_AUGMENTATION,
    TINY,
    backward,
    crash_in_update,
    last_checkpoint,
    read_metrics,
    tone,
    write_audio,
)

import cpc
import encoders
from cpc.config.training import ScheduleConfig
from cpc.training.learner import Learner
from cpc.training.schedule import learning_rate
from cpc.training.setup import set_up

BANK = {"bank_size": 150, "bank_momentum": 0.9, "muon_rate": 0.01}


def configure(data, out=None, **settings):
    return cpc.make_config("speech-small", data=data, out=out, **TINY | settings)


def learner_for(data, **settings):
    setup = set_up(configure(data, **settings))
    return setup, Learner(setup.model, setup.config, torch.device("cpu"))


def test_a_run_folder_has_its_files_and_metrics(tiny_run):
    names = {path.stem for path in tiny_run.glob("[!.]*")}
    assert names == {"config", "model", "scorers", "metrics", "pretrained-on", "checkpoints"}
    assert json.loads((tiny_run / "config.json").read_text())["format_version"] == 1
    row = read_metrics(tiny_run)[-1]
    assert row["step"] == 6 and 0 < row["chance"] < 0.2 and row["effective_rank"] > 1
    assert len(row["accuracy_per_step"]) == len(row["bound_per_step"]) == len(row["overlaps_context"]) == 3
    assert math.isfinite(row["val_loss"]) and row["bound"] <= row["bound_ceiling"]


@pytest.mark.parametrize(("encoder", "context"), NETWORKS)
def test_every_network_learns_to_beat_chance(tmp_path, encoder, context):
    notes = np.random.default_rng(0).uniform(200, 4000, (40, 10))
    melodies = [np.concatenate([tone(hz, 0.1) for hz in melody]) for melody in notes]
    settings = {
        "steps": 100,
        "batch_size": 8,
        "latent_dim": 32,
        "learning_rate": 5e-3,
        "negatives": "mixed",
        "similarity": "dot",
    } | NO_AUGMENTATION
    cpc.train(configure((), tmp_path, encoder=encoder, context=context, **settings), dataset=melodies)
    row = read_metrics(tmp_path)[-1]
    assert row["val_loss"] < row["val_chance_loss"] - 0.3 and row["val_accuracy"] > 1.5 * row["val_chance"]


@pytest.mark.parametrize(
    "settings",
    [
        {"context": "transformer", "negatives": "group", "group": "folder", "windows_per_group": 2},
        {"encoder": "waveform", "negatives": "mixed", "num_negatives": 20},
    ],
)
def test_resuming_is_bit_equal_to_an_uninterrupted_run(tones, tmp_path, settings):
    settings = settings | BANK | FULL_AUGMENTATION | {"steps": 10, "checkpoint_every": 3, "log_every": 1}
    cpc.train(configure(tones, tmp_path / "whole", **settings))

    run = tmp_path / "cut"
    with crash_in_update(9):
        cpc.train(configure(tones, run, resume=True, **settings))
    # A checkpoint is complete by itself, and the metrics may end mid-line.
    for name in ("config.json", "model.safetensors", "pretrained-on.txt"):
        (run / name).unlink()
    with (run / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 9, "lo')
    cpc.train(configure(tones, run, resume=True, **settings))

    torch.testing.assert_close(last_checkpoint(run), last_checkpoint(tmp_path / "whole"), atol=0, rtol=0)
    assert (run / "model.safetensors").read_bytes() == (tmp_path / "whole" / "model.safetensors").read_bytes()
    losses = [
        [(row["step"], row["loss"]) for row in read_metrics(each)] for each in (run, tmp_path / "whole")
    ]
    assert losses[0] == losses[1] and len(losses[0]) == 10


def test_resuming_names_what_changed_but_lets_the_run_grow(tones, tmp_path):
    cpc.train(configure(tones, tmp_path))
    with pytest.raises(encoders.InputError, match=r"`horizon` \(was 3, now 4\)"):
        cpc.train(configure(tones, tmp_path, resume=True, horizon=4))
    with pytest.raises(encoders.InputError, match="the training data"):
        cpc.train(configure(tones / "low", tmp_path, resume=True))
    cpc.train(configure(tones, tmp_path, resume=True, steps=8))
    assert [row["step"] for row in read_metrics(tmp_path)] == [5, 6, 8]


def test_a_failed_save_leaves_the_last_checkpoint_and_model(tones, tmp_path, monkeypatch):
    cpc.train(configure(tones, tmp_path))
    before, sync = last_checkpoint(tmp_path), os.fsync

    def full_disk(descriptor):
        if os.fstat(descriptor).st_size > 20_000:
            raise OSError(28, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="step-000000008"):
        cpc.train(configure(tones, tmp_path, resume=True, steps=8))
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1
    torch.testing.assert_close(last_checkpoint(tmp_path), before)
    assert encoders.load(tmp_path).embed(tone(440)).isfinite().all()


def test_minutes_become_recorded_steps_that_give_the_same_run(tones, tmp_path):
    settings = {name: value for name, value in TINY.items() if name != "steps"} | {"data": tones}
    for _ in ("started", "resumed"):
        cpc.train(
            cpc.make_config("speech-small", out=tmp_path / "timed", minutes=0.01, resume=True, **settings)
        )
    steps = json.loads((tmp_path / "timed" / "config.json").read_text())["training"]["steps"]
    cpc.train(configure(tones, tmp_path / "counted", steps=steps))
    torch.testing.assert_close(
        *(last_checkpoint(tmp_path / run) for run in ("timed", "counted")), atol=0, rtol=0
    )


def test_no_gradient_or_statistic_comes_from_val_or_test(tones, tmp_path):
    weights = []
    for held_out in ("high/high0.wav", "low/low9.wav"):
        rows = [f"{tones}/low/low{i}.wav,train" for i in range(4)]
        rows += [f"{tones}/{held_out},val", f"{tones}/{held_out[:-5]}8.wav,test"]
        (tmp_path / "m.csv").write_text("\n".join(["path,split", *rows]))
        weights.append(
            cpc.train(configure(tmp_path / "m.csv", tmp_path / "run", overwrite=True)).state_dict()
        )
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_single_file_trains_and_validates_on_its_end(tmp_path):
    cpc.train(configure(write_audio(tmp_path / "one.wav", tone(440, 8)), tmp_path / "run"))
    row = read_metrics(tmp_path / "run")[-1]
    assert math.isfinite(row["val_loss"]) and row["bound"] is None


def test_too_short_clips_are_counted_and_named(tones, tmp_path, caplog):
    cpc.train(configure([tones, write_audio(tmp_path / "blip.wav", tone(440, 0.01))], tmp_path / "run"))
    assert "Skipped 1 recording shorter" in caplog.text and "blip.wav" in caplog.text


@pytest.mark.parametrize("encoder", ["mel", "waveform"])
def test_more_padding_changes_no_update(tones, encoder):
    setup, learner = learner_for(
        tones, encoder=encoder, window_seconds=1, negatives="mixed", **BANK, **NO_AUGMENTATION
    )
    batch, twin = setup.batch(0), copy.deepcopy(learner)
    padded = batch._replace(x=np.pad(batch.x, ((0, 0), (0, 3000), (0, 0))))
    for step in range(2):
        torch.testing.assert_close(
            learner.update(batch, step).loss, twin.update(padded, step).loss, atol=0, rtol=1e-4
        )
    assert torch.equal(learner.bank.ids, twin.bank.ids)


def test_context_and_targets_are_augmented_separately(tones):
    setup, learner = learner_for(tones, **NO_AUGMENTATION | {"gain_db": 20})
    views = []
    setup.model.encoder.layers.register_forward_pre_hook(lambda _, inputs: views.append(inputs[0]))
    learner.update(setup.batch(0), 0)
    context, target = torch.cat(views).chunk(2)
    difference = (context - target)[:, 3].mean(1)
    assert (difference.abs() > 1e-3).all() and difference.std() > 0.1


def test_digital_silence_gives_the_waveform_encoder_no_huge_gradient(tones):
    setup, learner = learner_for(tones, encoder="waveform", **NO_AUGMENTATION)
    batch = setup.batch(0)
    batch.x[:, 1000:5000] = 0
    backward(learner, batch)
    assert max(weight.grad.abs().max() for weight in learner.parameters()) < 100


def test_a_non_finite_update_reaches_nothing(tones):
    setup, learner = learner_for(tones, **BANK)
    learner.update(setup.batch(0), 0)
    before = copy.deepcopy(
        (learner.state_dict(), [each.state_dict()["state"] for each in learner.optimiser.members])
    )
    batch = setup.batch(1)
    batch.x[0, 100] = np.inf
    learner.update(batch, 1)
    before[0]["guard.skipped"] += 1
    before[0]["guard.skipped_in_a_row"] += 1
    torch.testing.assert_close(
        (learner.state_dict(), [each.state_dict()["state"] for each in learner.optimiser.members]),
        before,
        atol=0,
        rtol=0,
    )


def test_a_diverged_run_stops_and_says_so(tones, tmp_path):
    with pytest.raises(encoders.InputError, match="diverged"):
        cpc.train(configure(tones, tmp_path, learning_rate=1e30, steps=12, log_every=1))


def test_the_momentum_encoder_trails_the_encoder_and_fills_the_bank(tones):
    setup, learner = learner_for(tones, bank_size=5000, bank_momentum=0.75, **NO_AUGMENTATION)
    old, batch = copy.deepcopy(setup.model.encoder), setup.batch(0)
    learner.update(batch, 0)
    for slow, before, after in zip(
        *(m.parameters() for m in (learner.momentum, old, setup.model.encoder)), strict=True
    ):
        torch.testing.assert_close(slow, 0.75 * before + 0.25 * after)
    windows = [torch.from_numpy(x[None, :length]) for x, length in zip(batch.x, batch.lengths, strict=True)]
    expected = learner.head.keys(torch.cat([learner.momentum.encoder(window)[0] for window in windows]))
    torch.testing.assert_close(
        learner.bank.latents[: len(expected)], expected - expected.mean(0), atol=1e-4, rtol=0
    )
    assert learner.bank.written == len(expected)


def test_only_a_transformer_context_learns_at_the_lower_rate(tones):
    """Adam's first update moves a weight by its rate."""
    rates = {"learning_rate": 1e-2, "transformer_rate": 1e-3, "warmup": 0, "weight_decay": 0}
    for context, expected in (("transformer", 1e-3), ("gru", 1e-2)):
        setup, learner = learner_for(tones, context=context, **rates)
        before = copy.deepcopy(setup.model)
        learner.update(setup.batch(0), 0)
        for part, rate in (("encoder", 1e-2), ("context", expected)):
            old, new = (next(getattr(model, part).parameters()) for model in (before, setup.model))
            assert (new - old).abs().max().item() == pytest.approx(rate, rel=1e-2)


def test_the_schedule_warms_up_and_decays():
    schedule = ScheduleConfig(steps=100, warmup=0.2, learning_rate=1)
    assert [learning_rate(schedule, step) for step in (0, 9, 19, 60, 99)] == pytest.approx(
        [0.05, 0.5, 1, 0.5, 1 / 80]
    )


def test_training_on_silence_warns(tmp_path, caplog):
    cpc.train(configure(write_audio(tmp_path / "silence.wav", np.zeros(80_000)), tmp_path / "run", steps=200))
    assert "collapsed" in caplog.text


def test_an_own_encoder_must_state_its_geometry_and_be_passed_again(tones, tmp_path):
    class Strided(torch.nn.Linear):
        geometry = encoders.Geometry(hop=100, receptive_field=200)

        def forward(self, x):
            return super().forward(x[..., 0].unfold(1, 200, 100))

    with pytest.raises(encoders.InputError, match="attribute `geometry"):
        cpc.train(configure(tones, tmp_path), encoder=torch.nn.Linear(1, 4))
    wrong = Strided(200, 5)
    wrong.geometry = encoders.Geometry(hop=50, receptive_field=200)
    with pytest.raises(encoders.InputError, match="should turn"):
        cpc.train(configure(tones, tmp_path), encoder=wrong)
    trained = cpc.train(configure(tones, tmp_path), encoder=Strided(200, 5))
    assert torch.equal(
        trained.embed(tone(440)), encoders.load(tmp_path, encoder=Strided(200, 5)).embed(tone(440))
    )
    with pytest.raises(encoders.InputError, match="encoder=module"):
        encoders.load(tmp_path)

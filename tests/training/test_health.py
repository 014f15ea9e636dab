import math
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import TINY, TINY_IMAGES, crash_in_update, last_checkpoint, read_metrics
from scipy import special
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cpc
import encoders
import encoders.extras
from cpc.data.corpus import Corpus
from cpc.training.health import alignment, diagnose, effective_rank, uniformity


def circle(count, turn=0.0):
    angles = torch.arange(count) * 2 * math.pi / count + turn
    return torch.stack([angles.cos(), angles.sin()], 1)


def test_effective_rank_of_known_point_sets():
    axes = torch.eye(8)[:5]
    assert effective_rank(torch.cat([axes, -axes]) + 3) == pytest.approx(5, abs=1e-3)
    assert effective_rank(torch.ones(9, 4)) == 0
    # Singular values in the ratio 3 to 1.
    cross = torch.tensor([[3.0, 0], [-3, 0], [0, 1], [0, -1]])
    assert effective_rank(cross) == pytest.approx(0.75**-0.75 * 0.25**-0.25)


@pytest.mark.parametrize("angle", [0, 0.3, math.pi / 2, math.pi])
def test_alignment_is_the_squared_chord_at_any_length(angle):
    assert alignment(3 * circle(7), circle(7, angle) / 5) == pytest.approx(2 - 2 * math.cos(angle), abs=1e-5)


def test_uniformity_of_known_point_sets():
    assert uniformity(torch.ones(5, 3)) == 0
    assert uniformity(7 * torch.eye(6)) == pytest.approx(-4)
    assert uniformity(torch.eye(6) - 1 / 6) == pytest.approx(-4 * 6 / 5)  # A regular simplex.
    # On a whole circle the mean is I0(4) / e^4. Each point's pairing with itself is taken out.
    assert uniformity(circle(100)) == pytest.approx(math.log((100 * special.i0e(4) - 1) / 99), abs=1e-5)


def test_positive_pairs_are_each_prediction_with_its_target():
    head = cpc.InfoNCE(4, 5, 2, first_step=2, target_dim=3)
    context, latent, lengths = torch.randn(2, 6, 4), torch.randn(2, 6, 5), torch.tensor([6, 4])
    places = [(i, t, k) for i in range(2) for t in range(6) for k in (2, 3) if t + k < lengths[i]]
    predictions, targets = head.positive_pairs(context, latent, lengths)
    scorers = head.scorers.weight.view(2, 3, 4)
    torch.testing.assert_close(
        predictions, torch.stack([F.linear(context[i, t], scorers[k - 2]) for i, t, k in places])
    )
    torch.testing.assert_close(targets, torch.stack([head.project(latent[i, t + k]) for i, t, k in places]))


def test_each_sickness_is_named():
    healthy = {"step": 500, "effective_rank": 20, "loss": 3.0, "chance_loss": 4.0, "accuracy": 0.2}
    assert diagnose(healthy, 64) is None
    assert "collapsed" in diagnose(healthy | {"effective_rank": 1}, 64)
    assert "at chance" in diagnose(healthy | {"loss": 3.99}, 64)
    assert "trivially" in diagnose(healthy | {"accuracy": 0.995}, 64)


@pytest.mark.parametrize("run", ["tiny_run", "image_run"])
def test_every_validation_logs_the_health_metrics(run, request):
    rows = read_metrics(request.getfixturevalue(run))
    assert len(rows) == 2 and all(0 < row["alignment"] < 4 and -4.5 < row["uniformity"] < 0 for row in rows)


@pytest.mark.parametrize(
    ("data", "settings", "plain"), [("tones", TINY, "tiny_run"), ("pictures", TINY_IMAGES, "image_run")]
)
def test_probing_during_training_changes_no_weight(data, settings, plain, request, tmp_path):
    preset = "speech-small" if data == "tones" else "image-small"
    cpc.train(
        cpc.make_config(preset, data=request.getfixturevalue(data), out=tmp_path, probe_every=4, **settings)
    )
    scores = {row["step"]: row["probe_accuracy"] for row in read_metrics(tmp_path) if "probe_accuracy" in row}
    assert scores.keys() == {4, 6} and scores[6] > 0.6
    torch.testing.assert_close(
        last_checkpoint(tmp_path), last_checkpoint(request.getfixturevalue(plain)), atol=0, rtol=0
    )


def test_the_probe_during_training_never_reads_the_test_split(synthetic, tmp_path, monkeypatch):
    read, splits = Corpus.read, set()
    monkeypatch.setattr(Corpus, "read", lambda self, r, *rest: splits.add(r.split) or read(self, r, *rest))
    labels = {"probe_every": 6, "probe_segments": synthetic / "phones.tsv", "probe_layer": "latent"}
    cpc.train(cpc.make_config(data=synthetic / "manifest.tsv", out=tmp_path, **TINY, **labels))
    assert splits == {"train", "val"} and 0 < read_metrics(tmp_path)[-1]["probe_accuracy"] < 1


def test_missing_labels_or_extras_are_refused_before_training(tones, tmp_path, monkeypatch):
    monkeypatch.setattr(encoders.extras, "find_spec", lambda _: None)
    for settings, message in (
        ({"probe_every": 2, "probe_label": "species"}, "no such column"),
        ({"probe_label": "folder"}, "need `probe_every`"),
        ({"tensorboard": True}, r"cpc-trainer\[tensorboard\]"),
        ({"wandb": "trials"}, r"cpc-trainer\[wandb\]"),
    ):
        with pytest.raises(encoders.InputError, match=message):
            cpc.train(cpc.make_config(data=tones, out=tmp_path / "run", **TINY, **settings))
    assert not (tmp_path / "run").exists()


def test_tensorboard_shows_each_row_once_after_a_crash(tones, tmp_path):
    settings = TINY | {"steps": 8, "log_every": 1, "checkpoint_every": 3, "tensorboard": True, "resume": True}
    config = cpc.make_config(data=tones, out=tmp_path / "run", **settings)
    with crash_in_update(6):
        cpc.train(config)
    # Event files are read in the order of their names, which hold the time only to a second.
    (first,) = (tmp_path / "run" / "tensorboard").iterdir()
    shutil.move(first, first.with_name("events.out.tfevents.0"))
    cpc.train(config)
    events, rows = (
        EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload(),
        read_metrics(tmp_path / "run"),
    )
    logged = [(event.step, event.value) for event in events.Scalars("loss")]
    np.testing.assert_allclose(logged, [(row["step"], row["loss"]) for row in rows], rtol=1e-6)
    assert {"alignment", "accuracy_per_step/2"} <= set(events.Tags()["scalars"])

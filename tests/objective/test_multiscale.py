import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import EXACT, crash_in_update, last_checkpoint, read_metrics, tone

import cpc
from cpc.evaluation.audit.structure import require_no_leaks
from cpc.objective.multiscale import pick_partners
from encoders import InputError

SMALL = EXACT | {"conv_channels": (4, 8), "context_dim": 8, "mel_bands": 16, "batch_size": 8}


def test_the_slow_loss_is_the_cross_entropy_over_the_other_windows():
    queries, keys = (torch.randn(rows, 5, dtype=torch.float64, requires_grad=True) for rows in (5, 6))
    # The queries are rows 1 to 5. One has no partner, and the last one's lies beyond the keys.
    losses, sums = pick_partners(queries, keys, 1, torch.tensor([-1, 1, -1, 0, 1]))
    expected, hits = [], 0
    for query, (own, partner) in enumerate([(1, 0), (2, 3), (3, 2)]):
        others = [row for row in range(6) if row != own]
        scores = keys[others] @ queries[query]
        expected.append(F.cross_entropy(scores, torch.tensor(others.index(partner))))
        hits += others[scores.argmax()] == partner
    torch.testing.assert_close(losses, F.pad(torch.stack(expected), (0, 2)))
    torch.testing.assert_close(
        torch.autograd.grad(losses.sum(), [queries, keys]),
        torch.autograd.grad(sum(expected), [queries, keys]),
    )
    assert sums.tolist() == pytest.approx([3, sum(expected).item(), hits, 3 / 5, 3 * np.log(5)])


def test_a_collapsed_model_scores_no_hit_and_a_lone_window_no_loss():
    _, sums = pick_partners(torch.ones(4, 3), torch.ones(4, 3), 0, torch.tensor([1, -1, 1, -1]))
    assert sums[2] == 0 and sums[1] == pytest.approx(sums[4])
    lone = torch.ones(1, 3, requires_grad=True)
    losses, sums = pick_partners(lone, lone, 0, torch.tensor([0]))
    assert not sums.any() and not torch.autograd.grad(losses.sum(), lone)[0].any()


def slow_gain(recordings, out):
    settings = {"signals": ["x"], "steps": 120, "log_every": 40, "context_dim": 16, "encoder_width": 16}
    config = cpc.make_config("series-conv", out=out, window_frames=12, context_layers=2, **settings | EXACT)
    cpc.train(config, dataset=recordings)
    return read_metrics(out)[-1]["slow_chance_loss"] - read_metrics(out)[-1]["slow_loss"]


def test_the_slow_scale_learns_what_lasts_and_nothing_from_noise(tmp_path):
    rng = np.random.default_rng(0)
    noise = [rng.standard_normal((4000, 1), np.float32) for _ in range(100)]
    hums = [each + 3 * tone(rng.uniform(0.02, 0.2), 4000, 1, 1)[:, None] for each in noise]
    assert slow_gain(hums, tmp_path / "hums") > 1
    assert slow_gain(noise, tmp_path / "noise") < 0.05


def test_a_run_resumes_exactly_and_passes_the_audit(tones, tmp_path):
    def train(name):
        settings = {"steps": 6, "checkpoint_every": 2, "resume": True}
        return cpc.train(cpc.make_config("audio-conv", data=tones, out=tmp_path / name, **SMALL | settings))

    require_no_leaks(train("whole"), torch.device("cpu"), False)
    with crash_in_update(4):
        train("cut")
    train("cut")
    whole = last_checkpoint(tmp_path / "whole")
    assert any("slow_head" in name for name in whole)
    torch.testing.assert_close(last_checkpoint(tmp_path / "cut"), whole, atol=0, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 1},
        {"batch_size": 5, "accumulate": 3},
        {"bank_size": 64, "negatives": "group", "group": "folder"},
        {"encoder": "waveform", "latent_dim": 8, "shared_view": False},
        {"encoder": "mel", "context": "gru"},
        {"objective": "causal"},
        {"objective": "masked"},
    ],
)
def test_it_trains_beside_the_other_settings(settings, tones, tmp_path):
    cpc.train(cpc.make_config("audio-conv", data=tones, out=tmp_path, steps=3, **SMALL | settings))
    row = read_metrics(tmp_path)[-1]
    assert row["loss"] > 0 and not row["skipped_updates"]
    assert ("slow_loss" in row) == ("objective" not in settings)


@pytest.mark.parametrize("preset", ["image-small", "tokens-small"])
def test_kinds_without_pairs_refuse_it(preset):
    with pytest.raises(InputError, match=r"multiscale.* is not for"):
        cpc.make_config(preset, objective="multiscale")

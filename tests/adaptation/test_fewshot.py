import json
import shutil

import numpy as np
import pytest
from helpers import tone, write_audio

import cpc
from cpc.adaptation.episodes import Episodes
from encoders import InputError


@pytest.mark.parametrize("has_test", [False, True])
@pytest.mark.parametrize("shots", [1, 4, None])
def test_episodes_have_their_shape_and_share_no_group(has_test, shots):
    rng = np.random.default_rng(0)
    y, groups = rng.integers(5, size=300), rng.integers(12, size=300)
    is_test = has_test & (groups < 4) & (rng.random(300) < 0.7)  # Some groups lie in both splits.
    for support, queries in Episodes(y, list("abcde"), groups, is_test, np.ones(300, bool)).draw(
        shots, 3, 6, 30, 0
    ):
        counts = np.unique(y[support], return_counts=True)[1]
        assert (
            len(counts) == 3
            and (shots is None or (counts == shots).all())
            and len(set(support)) == len(support)
        )
        assert not set(groups[support]) & set(groups[queries]) and set(y[queries]) == set(y[support])
        assert np.bincount(y[queries]).max() <= 6 and is_test[queries].all() == has_test


def test_features_that_hold_only_the_recording_score_chance(tiny_run, tmp_path):
    """Each recording is a chord of its own, cut into eight clips. Its label has nothing to do with it."""
    rng, rows = np.random.default_rng(0), ["path,start,end,label,clip"]
    for number, label in enumerate("ab" * 10):
        write_audio(
            tmp_path / f"{number}.wav", sum(tone(hz, 0.8, level=0.1) for hz in rng.uniform(100, 7000, 6))
        )
        rows += [f"{number}.wav,{n / 10},{(n + 1) / 10},{label},{number}-{n}" for n in range(8)]
    (tmp_path / "list.csv").write_text("\n".join(rows))
    settings = {"data": tmp_path / "list.csv", "shots": "all"}
    honest, leaky = (
        cpc.fewshot(tiny_run, **settings, **extra)["curve"][0]["scores"] for extra in ({}, {"group": "clip"})
    )
    assert all(
        each["accuracy"]["interval"][0] < 0.5 and each["accuracy"]["value"] < 0.65 for each in honest.values()
    )
    assert leaky["input"]["accuracy"]["value"] > 0.75


@pytest.mark.parametrize(
    ("run", "data"),
    [("tiny_run", "tones"), ("image_run", "pictures"), ("series_run", "sensors"), ("token_run", "questions")],
)
def test_every_kind_gives_a_curve(run, data, request):
    run, data = map(request.getfixturevalue, (run, data))
    curve = cpc.fewshot(run, data=data, shots=[5, 1, "all"], episodes=8, refine=True)["curve"]
    assert [point["shots"] for point in curve] == [1, 5, "all"]
    last = curve[-1]
    assert last["scores"]["model"]["accuracy"]["value"] > 0.8
    for name in ("untrained", "input"):
        difference = last["scores"]["model"]["nll"]["value"] - last["scores"][name]["nll"]["value"]
        assert last["gains"][name]["nll"]["value"] == pytest.approx(difference)


def test_an_untrained_run_gains_exactly_nothing_so_the_episodes_are_the_same(tones, tmp_path):
    cpc.train(cpc.make_config(data=tones, out=tmp_path, steps=0))
    (point,) = cpc.fewshot(tmp_path, data=tones, shots=1, episodes=5)["curve"]
    assert point["gains"]["untrained"]["nll"] == {"value": 0, "interval": [0, 0]}


def test_the_curve_is_drawn_and_joins_the_report(tiny_run, tones, cli, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    status, out, err = cli("fewshot", run, "--data", tones, "--episodes", 3)
    assert status == 0 and "calibration error" in out and "Left out 20 shots" in err
    assert [point["shots"] for point in json.loads((run / "fewshot.json").read_text())["curve"]] == [
        1,
        2,
        5,
        10,
        "all",
    ]
    assert (run / "fewshot.png").read_bytes().startswith(b"\x89PNG") and cli("report", run)[0] == 0
    assert "Label efficiency" in (run / "report.html").read_text()


def test_fine_tuning_brings_its_control(image_run, pictures):
    settings = {"fine_tune": "last", "tune_steps": 2, "learning_rates": [1e-4, 1e-3], "episodes": 1}
    (point,) = cpc.fewshot(image_run, data=pictures, shots=3, **settings)["curve"]
    assert next(iter(point["scores"])) == "tuned" and set(point["gains"]) == {
        "model",
        "classic",
        "untrained",
        "input",
        "scratch",
    }
    assert set(point["learning_rates"]) == {"tuned", "scratch"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shots": 16}, "high has 15 labelled items, too few for `shots=16`"),
        ({"shots": 15}, "no item left"),
        ({"ways": 3}, "`ways` is 3"),
        ({"shots": 2, "group": "folder"}, None),
        ({"shots": 0}, "`shots` takes"),
    ],
)
def test_impossible_episodes_name_their_flag(settings, message, tiny_run, tones):
    with pytest.raises(InputError, match=message or "`group`"):
        cpc.fewshot(tiny_run, data=tones, **settings)

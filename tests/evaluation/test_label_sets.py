"""Several labels on one item, and their mean average precision."""

import itertools
import json

import numpy as np
import pytest
import torch
from helpers import tone, write_audio
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import scale

import cpc
from cpc.evaluation.label_sets import find_label_sets
from cpc.evaluation.precision import class_precisions, mean_precision, precision_rows, shares_of_rows
from cpc.evaluation.set_ridge import SetRidge
from cpc.heads.label_sets import LabelSetRidge
from encoders import InputError

PITCHES = {"dove": 400, "owl": 900, "wren": 2500}
SETS = [own for size in (1, 2) for own in itertools.combinations(PITCHES, size)]


@pytest.mark.parametrize(
    "cells",
    [
        ["dove", "wren", "dove,wren"],
        ["dove", "wren; dove", "dove;wren"],
        ["dove", "wren", "dove + wren"],
        ['["dove"]', "['dove', 'wren']", "[]"],
    ],
)
def test_cells_of_several_labels_are_found(cells):
    sets = find_label_sets(cells, "label", None)
    assert sets.classes == ["dove", "wren"] and sets.of(cells).sum(1).max() == 2
    assert find_label_sets(cells, "label", "none") is None


@pytest.mark.parametrize(
    ("cells", "doubt"),
    [
        (["tench, Tinca tinca", "goldfish, Carassius auratus", "hen"], None),
        (["1", "5", "1,5"], None),
        (["C", "C++", "[no speech]"], None),
        (["Sparrow, Song", "Sparrow, Field"], "','"),
        (["hot", "dog", "hot dog"], "' '"),
    ],
)
def test_one_name_with_a_separator_stays_one_class(cells, doubt, caplog):
    assert find_label_sets(cells, "label", None) is None
    assert f"--label-separator {doubt}" in caplog.text if doubt else "WARNING" not in caplog.text


@given(st.integers(0, 999), st.integers(2, 30))
def test_average_precision_is_scikit_learns_even_with_ties(seed, rows):
    rng = np.random.default_rng(seed)
    scores, is_of = rng.integers(5, size=(rows, 3)) / 4, rng.random((rows, 3)) < 0.4
    is_of[0] = True
    expected = average_precision_score(is_of, scores, average=None)
    np.testing.assert_allclose(class_precisions(scores, is_of), expected)
    assert shares_of_rows(scores, is_of).mean() == pytest.approx(expected.mean())


def test_chance_is_the_mean_over_all_orders():
    is_of = np.array([[1], [1], [0], [0], [0]], bool)
    orders = [mean_precision(np.array(order)[:, None], is_of) for order in itertools.permutations(range(5))]
    assert mean_precision(None, is_of) == pytest.approx(np.mean(orders))


def test_the_interval_covers_the_truth_when_groups_repeat_themselves():
    rng = np.random.default_rng(0)

    def drawn(rows):
        is_of = rng.random((rows, 2)) < 0.4
        return is_of + rng.normal(size=is_of.shape), is_of

    truth, intervals = mean_precision(*drawn(50_000)), []
    for _ in range(60):
        scores, is_of = (each.repeat(5, 0) for each in drawn(40))
        intervals.append(
            precision_rows({"model": scores}, is_of, np.arange(200) // 5)[0]["model"]["interval"]
        )
    low, high = np.transpose(intervals)
    assert ((low <= truth) & (truth <= high)).mean() >= 0.85 and (high - low).mean() < 0.4


@pytest.mark.parametrize("dim", [5, 60])
def test_the_probes_ridge_is_scikit_learns(dim):
    x, is_of = torch.randn(30, dim, dtype=torch.float64) * 3 + 1, torch.rand(30, 4) < 0.3
    expected = Ridge(alpha=30 * 0.1).fit(scale(x), is_of.double()).predict(scale(x))
    np.testing.assert_allclose(
        SetRidge(lambda: iter(x.split(7)), is_of).fit(0.1).logits(x), expected, atol=1e-9
    )


def test_the_heads_probabilities_are_about_right():
    rng = np.random.default_rng(0)
    is_of = rng.random((3000, 4)) < 0.3
    x = is_of @ rng.normal(size=(4, 8)) + rng.normal(size=(3000, 8))
    found = np.exp(LabelSetRidge().fit(x[:300], is_of[:300]).predict_log_proba(x[300:]))
    for low in (0, 0.25, 0.5, 0.75):
        within = (low <= found) & (found < low + 0.25)
        assert is_of[300:][within].mean() == pytest.approx(found[within].mean(), abs=0.07)


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    folder, rng, rows, long = tmp_path_factory.mktemp("birds"), np.random.default_rng(0), [], []
    for number, names in enumerate(SETS * 8):
        sound = sum(tone(PITCHES[name], 0.6, level=0.2) for name in names)
        write_audio(folder / f"{number}.wav", sound + rng.normal(0, 0.02, len(sound)))
        place = f"{['train', 'train', 'val', 'test'][number // 12]},{number // 12}"
        rows.append(f'{number}.wav,{place},"{",".join(rng.permutation(names))}"')
        long += [f"{number}.wav,{place},{name}" for name in names]
    for name, lines in (("list.csv", rows), ("long.csv", long)):
        (folder / name).write_text("\n".join(["path,split,fold,label", *lines]))
    return folder


@pytest.mark.parametrize(("name", "folds", "tested"), [("list.csv", None, 12), ("long.csv", "fold", 48)])
def test_the_probe_gives_mean_average_precision(tiny_run, birds, tmp_path, cli, name, folds, tested):
    flags = ["--data", birds / name, "--json", tmp_path / "probe.json", *["--folds", folds] * bool(folds)]
    status, out, _ = cli("probe", tiny_run, *flags)
    result = json.loads((tmp_path / "probe.json").read_text())
    assert (
        status == 0 and "mean average precision" in out and list(result["average_precision"]) == list(PITCHES)
    )
    assert result["protocol"]["rows"]["test"] == tested and result["controls"]["input"] == 1
    assert 0.5 < result["controls"]["chance"] < 0.65 and result["mean_average_precision"] > 0.9
    assert result["gains"]["chance"]["above"]


@pytest.mark.parametrize(
    "tuning", [(), pytest.param(("--fine-tune", "last", "--tune-steps", 3), marks=pytest.mark.slow)]
)
def test_a_predictor_names_every_label_of_an_item(tiny_run, birds, tmp_path, cli, tuning):
    data = ("--data", birds / "list.csv")
    out = cli("adapt", tiny_run, *data, "--out", tmp_path, *(tuning or ("--features", "input")))[1]
    assert "3 classes (dove, owl, wren) on 36 examples" in out and "mean average precision" in out
    table = cpc.predict(tmp_path, data=birds / "list.csv")
    assert (table["prediction"] == [",".join(names) for names in SETS * 8]).mean() > (0.5 if tuning else 0.99)
    assert "Over the items: mean average precision" in cli("predict", tmp_path, *data)[2]
    with pytest.raises(InputError, match="only the ridge head"):
        cpc.adapt(tiny_run, data=birds / "list.csv", out=tmp_path / "other", head="gaussian")


def test_episodes_and_the_report_use_it_too(tiny_run, birds, tmp_path, cli):
    data = ("--data", birds / "list.csv")
    status, out, _ = cli(
        "fewshot", tiny_run, *data, "--shots", 4, "--episodes", 3, "--json", tmp_path / "a.json"
    )
    [point] = json.loads((tmp_path / "a.json").read_text())["curve"]
    assert status == 0 and "mean average precision" in out and 0.5 < point["chance"] < 0.65
    assert point["scores"]["input"]["mean_average_precision"]["value"] > 0.99
    assert cli("report", tiny_run, *data, "--out", tmp_path / "report.html")[0] == 0
    assert "in mean average precision" in (tmp_path / "report.html").read_text()

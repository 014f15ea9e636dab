import numpy as np
import pandas as pd
import pytest
from helpers import sensor_table, tone, write_audio
from scipy.spatial.distance import cdist

import cpc
from cpc.heads.normaliser import Normaliser
from cpc.heads.novelty import FLOOR, Novelty, novelty_limit


@pytest.fixture(scope="module")
def speakers(tmp_path_factory):
    """Each speaker has two pitches for the two words, and the order of the words alternates."""
    folder, rng, rows = tmp_path_factory.mktemp("speakers"), np.random.default_rng(0), []
    for speaker, pitch, take in np.ndindex(4, 2, 6):
        sound = tone(400 * 1.4 ** (2 * speaker + pitch), 0.3) + rng.normal(0, 0.02, 4800)
        path = write_audio(folder / f"{speaker}{pitch}{take}.wav", sound)
        rows.append((path, ["no", "yes"][(speaker + pitch) % 2], f"s{speaker}", "train" if take else "test"))
    pd.DataFrame(rows, columns=["path", "word", "speaker", "split"]).to_csv(folder / "list.csv", index=False)
    return folder / "list.csv"


def test_the_only_label_is_found_a_speaker_is_noticed_and_the_test_split_is_scored(
    tiny_run, speakers, cli, tmp_path
):
    status, out, err = cli("adapt", tiny_run, "--data", speakers, "--out", tmp_path)
    assert status == 0 and "2 classes (no, yes)" in out and "Expected on further items like these" in out
    assert "give --group speaker" in err and float(err.split("the accuracy is ")[1].split("%")[0]) < 90
    assert "On the test split:\n  Over 8 items: accuracy 100.0%" in out
    assert (
        "Over 48 items: accuracy 100.0%" in cli("predict", tmp_path, "--data", speakers, "--label", "word")[2]
    )
    assert (
        "No label is of a known class"
        in cli("predict", tmp_path, "--data", speakers, "--label", "speaker")[2]
    )
    _, out, err = cli(
        "adapt", tiny_run, "--data", speakers, "--out", tmp_path, "--overwrite", "--group", "speaker"
    )
    assert "Expected on a new speaker" in out and "Several items share" not in err


def test_a_predictor_uses_the_signals_where_they_beat_the_model(series_run, tmp_path):
    rng = np.random.default_rng(0)
    x = [
        sensor_table(60, n, [rng.uniform(5, 20)]).filter(like="acc").to_numpy()
        + np.array([0.1 * (n % 2), 0, 0])
        for n in range(40)
    ]
    facts = cpc.adapt(series_run, data=x, labels=[0, 1] * 20, out=tmp_path)
    scores = {name: row["accuracy"] for name, row in facts["rows"].items()}
    assert facts["features"] != "model" and facts["expected"]["accuracy"] >= scores["input"] > scores["model"]


def test_a_regression_is_never_worse_than_the_mean(series_run, tmp_path):
    """Within each group the target follows the level, but between them it does the opposite."""
    groups, levels = np.arange(30) // 10, np.tile(np.linspace(-0.3, 0.3, 10), 3)
    x = [sensor_table(40, n).filter(like="acc").to_numpy() + levels[n] + groups[n] for n in range(30)]
    y = 3 * levels + np.array([0, 5, 0])[groups]
    expected = cpc.adapt(series_run, data=x, labels=y, groups=groups, task="regression", out=tmp_path)[
        "expected"
    ]
    assert expected["error"] <= expected["error_of_the_mean"] and expected["reliance"] < 1
    estimates = cpc.predict(tmp_path, data=x).prediction
    assert estimates.std() <= expected["reliance"] * y.std() + 1e-9
    assert cpc.load_predictor(tmp_path).predict(x[0]) == pytest.approx(estimates[0], abs=1e-4)


def test_novelty_is_the_mahalanobis_distance_under_a_shrunk_covariance():
    rng = np.random.default_rng(0)
    x, y, new = rng.normal(size=(60, 5)) * [1, 2, 3, 4, 5], np.arange(60) % 3, rng.normal(size=(7, 5))
    means = np.stack([x[y == number].mean(0) for number in range(3)])
    scatter = (x - means[y]).T @ (x - means[y])
    inverse = np.linalg.inv(np.eye(5) + scatter / (FLOOR * np.trace(scatter) / 5))
    np.testing.assert_allclose(
        Novelty.of(x, y, Normaliser(np.zeros(5), np.ones(5))).to_classes(new),
        cdist(new, means, "mahalanobis", VI=inverse),
    )


def test_the_limit_keeps_its_share_and_foreign_unlabelled_items_do_not_move_it():
    rng, none = np.random.default_rng(0), np.zeros(0)
    limits = [novelty_limit(rng.lognormal(size=15), none, 0.9) for _ in range(500)]
    assert np.mean(rng.lognormal(size=(200, 500)) < limits) == pytest.approx(0.9, abs=0.015)
    held_out = rng.lognormal(0, 0.2, 30)
    alone = novelty_limit(held_out, none, 0.95)
    assert (
        novelty_limit(held_out, np.full(100, 50.0), 0.95)
        == alone
        < novelty_limit(held_out, 1.3 * held_out, 0.95)
    )
    assert novelty_limit(held_out[:2], none, 0.95) is None

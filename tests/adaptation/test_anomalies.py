import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, TINY_CELLS, TINY_SERIES, field_recording, sensor_table, stripes, write_image

import cpc
from cpc.adaptation.anomalies.config import AnomalyConfig
from cpc.adaptation.anomalies.findings import alarm_threshold
from cpc.adaptation.anomalies.neighbours import NEIGHBOURS, Neighbours, Places

FAULTS = {
    "dead": lambda x: 0 * x,
    "offset": lambda x: x + 1,
    "noisy": lambda x: x + np.random.default_rng(0).normal(0, 0.5, len(x)),
    "missing": lambda x: x * np.nan,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_ranked_first_over_its_whole_length_with_its_dates_and_signal(
    fault, series_run, cli, tmp_path
):
    table = sensor_table(2000, seed=50)
    (tmp_path / "normal").mkdir()
    for seed in range(5):
        sensor_table(2000, seed).to_csv(tmp_path / "normal" / f"{seed}.csv", index=False)
    table.loc[800:1100, "acc_y"] = FAULTS[fault](table.acc_y[800:1101])
    table.to_csv(tmp_path / "new.csv", index=False)
    data = ("--data", tmp_path / "new.csv", "--normal", tmp_path / "normal")
    status, _, _ = cli("anomalies", series_run, *data, "--seconds", 10, "--out", tmp_path / "found")
    ranked = pd.read_csv(tmp_path / "found" / "anomalies.csv")
    assert status == 0 and list(ranked)[:4] == ["path", "start", "end", "score"]
    assert ranked.score.is_monotonic_decreasing and ranked.alarm[0] and ranked.signals[0].startswith("acc_y")
    for found, row in ((ranked.start[0], 800), (ranked.end[0], 1100)):
        assert abs(pd.Timestamp(found) - table.time[row]) < pd.Timedelta(seconds=20)


def test_an_odd_sound_is_found_without_normal_data_and_the_report_shows_it(tiny_run, cli, tmp_path):
    run, new = (
        shutil.copytree(tiny_run, tmp_path / "run"),
        field_recording(tmp_path / "$a$.wav", [(12, 13, "wren")], 0),
    )
    flags = ["anomalies", run, "--data", new, "--normal", new, "--out", tmp_path / "found"]
    status, _, err = cli(*flags, "--false-alarms", "1/day")
    first = pd.read_csv(tmp_path / "found" / "anomalies.csv").iloc[0]
    low, high = map(float, first.signals.split(" Hz")[0].split("-"))
    assert (
        status == 0
        and "too little to show a rate" in err
        and first.start < 12.5 < first.end
        and low < 3000 < high
    )
    assert "--overwrite" in cli(*flags)[2]
    cpc.write_report(run, out=tmp_path / "report.html")
    assert "<h2>Anomalies</h2>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("encoder", ["conv", "small"])
def test_an_image_gets_a_score_and_a_map_of_its_patches(encoder, image_run, pictures, cli, tmp_path):
    run, rng = image_run, np.random.default_rng(1)
    if encoder == "conv":
        cpc.train(cpc.make_config("image-conv", data=pictures, out=(run := tmp_path / "run"), **TINY_CELLS))
    for number in range(6):
        image = stripes(rng, number % 2, (20, 20))
        if number == 3:
            image[:7, -7:] = 255 * rng.integers(2, size=(7, 7, 3))
        write_image(tmp_path / "new" / f"{number}.png", image)
    assert (
        cli(
            "anomalies", run, "--data", tmp_path / "new", "--out", tmp_path / "found", "--false-alarms", "5%"
        )[0]
        == 0
    )
    ranked, maps = pd.read_csv(tmp_path / "found" / "anomalies.csv"), np.load(tmp_path / "found" / "maps.npy")
    row, column = np.unravel_index(maps[0].argmax(), maps[0].shape)
    assert ranked.path[0].endswith("3.png") and ranked.alarm[0] and row < maps.shape[1] / 2 <= column


def test_neighbours_equal_a_plain_search_that_skips_a_rows_own_surroundings():
    x = np.random.default_rng(0).normal(size=(60, 3))
    places = Places(np.arange(60) // 30, np.arange(60.0), np.full(60, 5.0))
    known = Neighbours(x, places)
    for row, found in enumerate(known.residuals(x, places)):
        others = [n for n in range(60) if n // 30 != row // 30 or abs(n - row) >= 5]
        differences = (x[row] - x[others]) / known._scale
        nearest = np.argsort(np.linalg.norm(differences, axis=1))[:NEIGHBOURS]
        np.testing.assert_allclose(found, differences[nearest].mean(0), atol=1e-4)


def test_the_threshold_gives_the_rate_that_was_asked():
    scores = np.arange(1000.0)
    assert alarm_threshold(scores, AnomalyConfig(false_alarms="2%"), 0, None) == 979
    assert (
        alarm_threshold(scores, AnomalyConfig(false_alarms="3/hour"), 7200, lambda t: (scores > t).sum())
        == 993
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--false-alarms", "0.01"], "such as 2/hour"),
        (["--normal", "nowhere"], "--normal"),
        (["--seconds", 1000], "40 are needed"),
    ],
)
def test_bad_flags_name_the_cause(flags, message, series_run, sensors, cli, tmp_path):
    status, _, err = cli("anomalies", series_run, "--data", sensors, "--out", tmp_path, *flags)
    assert status == 2 and message in err


def test_the_files_that_a_run_kept_for_its_test_are_not_normal(tmp_path, cli):
    quiet, loud = [], [(start, start + 1, "wren") for start in range(1, 30, 3)]
    for seed, (name, calls) in enumerate({"a": quiet, "b": quiet, "held": loud}.items()):
        field_recording(tmp_path / "field" / f"{name}.wav", calls, seed)
    (listed := tmp_path / "test.txt").write_text("held\n")
    own = {"data": tmp_path / "field", "test_split": listed, "out": tmp_path / "run"}
    cpc.train(cpc.make_config("speech-small", **TINY | own))
    new = field_recording(tmp_path / "new.wav", loud[:1], 9)
    status, out, _ = cli("anomalies", tmp_path / "run", "--data", new, "--out", tmp_path / "found")
    normal = ("--normal", tmp_path / "field" / "a.wav", tmp_path / "field" / "b.wav")
    named = cli("anomalies", tmp_path / "run", "--data", new, *normal, "--out", tmp_path / "named")[1]
    assert status == 0 and out.splitlines()[0] == named.splitlines()[0]


def test_months_of_hourly_readings_give_whole_hours(tmp_path, cli):
    times = pd.date_range("2013-07-04", periods=8000, freq="h")
    table = pd.DataFrame({"time": times, "value": np.random.default_rng(0).normal(size=len(times))})
    table.to_csv(data := tmp_path / "hourly.csv", index=False)
    cpc.train(cpc.make_config("series-small", data=data, out=tmp_path / "run", **TINY_SERIES))
    assert cli("anomalies", tmp_path / "run", "--data", data, "--out", tmp_path / "found")[0] == 0
    assert pd.read_csv(tmp_path / "found" / "anomalies.csv").end.str.endswith(":00:00").all()

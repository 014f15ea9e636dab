import warnings
from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from helpers import CALLS, field_recording, sensor_table
from hypothesis import given
from hypothesis import strategies as st

import cpc
from cpc.adaptation.event_scores import Tally, tally
from cpc.adaptation.events import Detector, EventRule, Found, Paths, events_under_rules
from cpc.data.alignments import read_alignments
from encoders import InputError

RULES = st.builds(EventRule, st.floats(0.01, 0.9), st.floats(0, 5), st.booleans())


def sliding(count):
    return np.arange(count)[:, None] * 25 + [0, 100]


@given(RULES, st.integers(0, 1000))
def test_the_path_is_the_best_of_all(rule, seed):
    probabilities = np.random.default_rng(seed).dirichlet([1, 1, 1], 6)[:, :2].clip(1e-3)
    logs = np.log(np.column_stack([probabilities, np.full(6, rule.threshold)]))

    def worth(path):
        return logs[range(6), path].sum() - rule.penalty * np.count_nonzero(np.diff(path))

    (paths := Paths([EventRule(), rule], 2)).extend(probabilities)
    assert worth(paths.best()[:, 1]) == pytest.approx(max(map(worth, product(range(3), repeat=6))))


@given(RULES, st.integers(0, 1000))
def test_events_do_not_overlap_and_do_not_depend_on_how_windows_arrive(rule, seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([0.2] * 4, 40).repeat(rng.integers(1, 6, 40), 0)[:, :3]
    probabilities *= rng.uniform(0.9, 1, probabilities.shape)
    spans, detector, found = sliding(len(probabilities)), Detector(rule, 3), []
    for rows in np.split(np.arange(len(spans)), np.sort(rng.integers(len(spans), size=30))):
        found += detector.push(spans[rows], probabilities[rows])
    found += detector.flush()
    assert found == events_under_rules([rule], spans, probabilities)[0]
    edges = [0, *(edge for event in found for edge in event[:2]), spans[-1, 1]]
    assert all(earlier <= later for earlier, later in pairwise(edges))


def test_a_weaker_class_at_an_events_edge_is_suppressed_and_a_dip_is_bridged():
    probabilities = np.zeros((40, 2))
    probabilities[4, 0], probabilities[5:7, 1], probabilities[20:30, 0] = 0.8, 0.95, 0.9
    probabilities[24, 0] = 0.3
    found = events_under_rules([EventRule(0.5, 0.2), EventRule(0.5, 0.4)], sliding(40), probabilities)
    assert found[0][0] == Found(137.5, 237.5, 1, 0.95) and len(found[0]) == 3
    assert found[1][-1] == Found(537.5, 787.5, 0, 0.9)


def test_scores_have_known_answers():
    marks = np.array([[0, 10, 0], [20, 30, 1], [40, 50, 0], [60, 60, 1]], float)
    events = [(0, 4, 0), (5, 10, 0), (20, 30, 0), (48, 56, 0), (58, 62, 1), (80, 90, 1)]
    events = [Found(*each, 1) for each in events]
    assert tally(events, marks, 1800) == Tally(hits=2, events=6, marks=4, agreeing=11, marked=30, heard=1800)
    scores = tally(events, marks, 1800).scores(1)
    assert [scores[name] for name in ("precision", "recall", "f1", "false_alarms_an_hour")] == [
        1 / 3,
        0.5,
        0.4,
        8,
    ]
    assert tally(events, marks, None).events == 5 and tally([], marks[:0], 5).f1 == 0


@pytest.mark.parametrize("features", ["model", "model+classic"])
def test_a_stream_gives_the_events_of_the_whole_recording_as_they_end(features, tiny_run, tmp_path):
    marks = pd.DataFrame(CALLS, columns=["start", "end", "label"])
    dawn = field_recording(tmp_path / "dawn.wav", CALLS, 0)
    cpc.adapt(tiny_run, data=dawn, segments=marks, background="quiet", features=features, out=tmp_path / "p")
    calls = [(4.2, 4.7, "owl"), (9, 9.5, "wren"), (30.5, 31, "owl")]
    predictor, new = cpc.load_predictor(tmp_path / "p"), field_recording(tmp_path / "dusk.wav", calls, 1)
    sound = np.concatenate(list(predictor._source.model.read(new, None)))[50:]
    whole, stream = predictor.events(sound), predictor.stream()
    assert list(whole.label) == [name for *_, name in calls]
    np.testing.assert_allclose(whole[["start", "end"]], [each[:2] for each in calls], atol=0.3)
    for _ in range(2):
        pushed = [stream.push(chunk) for chunk in np.array_split(sound, 62)]
        assert sum(map(len, pushed[:13])) == 1
        found = pd.DataFrame([event for events in (*pushed, stream.flush()) for event in events])
        pd.testing.assert_frame_equal(found, whole, atol=1e-4)


@pytest.mark.parametrize("zone", ["", "+02:00"])
@pytest.mark.slow
def test_continuous_labels_become_segments_whose_dates_stay_dates(zone, series_run, sensors, cli, tmp_path):
    cpc.adapt(series_run, data=sensors, seconds=5, out=tmp_path / "p")
    table = sensor_table(seed=20)
    table.assign(time=table.time.dt.strftime("%Y-%m-%d %H:%M:%S.%f") + zone).to_csv(
        new := tmp_path / "new.csv"
    )
    status, out, _ = cli("predict", tmp_path / "p", "--data", new, "--out", tmp_path / "found")
    assert status == 0 and "8 events for 8 true ones" in out and "F1 1.00" in out
    events = pd.read_csv(tmp_path / "found" / "events.csv", dtype=str, keep_default_na=False)
    assert list(events.label) == ["007", "NA"] * 4 and list(events.start[1:]) == list(events.end[:-1])
    assert pd.Timestamp(events.start[0]) == pd.Timestamp(f"2024-03-13 23:59:00{zone}")
    windows = pd.read_csv(tmp_path / "found" / "predictions.csv")
    assert windows.start.dtype == float and windows.start_date[0] == events.start[0]
    again = cli("predict", tmp_path / "p", "--data", new, "--segments", tmp_path / "found" / "events.csv")
    assert "8 events for 8 true ones" in again[2] and "F1 1.00" in again[2]
    assert cpc.load_predictor(tmp_path / "p").events(table).start[0] == table.time[0]


@pytest.mark.parametrize("day", ["2015-02-03", "03.02.2015", "3/2/2015"])
def test_marks_may_have_dates_as_a_spreadsheet_saves_them(day, tmp_path):
    (marks := tmp_path / "marks.csv").write_text(f"path,start,end,label\na.csv,{day} 07:36,{day} 13:09,in\n")
    (found,) = read_alignments(marks, {tmp_path / "a.csv": 1}, date_order="day-first").values()
    assert found.segments == [(1422948960, 1422968940, "in")]


def test_events_are_read_back_under_their_own_names_and_odd_input_is_noticed(series_run, cli, tmp_path):
    table = sensor_table(800).replace({"007": "+ve", "NA": "-ve"})
    table.to_csv(new := tmp_path / "new.csv")
    cpc.adapt(series_run, data=table, seconds=5, out=tmp_path / "p")
    assert cli("predict", tmp_path / "p", "--data", new, "--out", tmp_path / "found")[0] == 0
    assert (
        "F1 1.00"
        in cli("predict", tmp_path / "p", "--data", new, "--segments", tmp_path / "found" / "events.csv")[2]
    )
    predictor = cpc.load_predictor(tmp_path / "p")
    with pytest.raises(InputError, match="holds 2 recordings"):
        predictor.events(pd.concat([table.assign(id=name) for name in "ab"]))
    with warnings.catch_warnings(action="error"):
        (stream := predictor.stream()).push(table[:100])
    with pytest.warns(UserWarning, match="These rows have gaps"):
        stream.push(table[200:300])


def test_a_predictor_of_clips_has_a_background_and_says_when_a_recording_is_long(
    tiny_run, tones, cli, tmp_path
):
    cpc.adapt(tiny_run, data=tones, background="low", out=tmp_path / "p", keep=1)
    new = field_recording(tmp_path / "dusk.wav", [(0, 10, "owl"), (10, 12, "wren"), (12, 31, "owl")], 1)
    assert "To find events along it, give --seconds 0." in cli("predict", tmp_path / "p", "--data", new)[2]
    with pytest.warns(UserWarning, match="call `events`"):
        cpc.load_predictor(tmp_path / "p").predict(new)
    assert list(cpc.load_predictor(tmp_path / "p").events(new).label) == ["high"]

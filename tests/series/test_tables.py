"""Tables as people save them, and what is taken for a signal."""

import numpy as np
import pandas as pd
import pytest
from helpers import sensor_table

import cpc
from cpc.modalities.series.corpus import read_series
from encoders import InputError
from encoders.io.tables import files
from encoders.models.build import build_model

CLEAN = sensor_table(120)
CLEAN.loc[5, "acc_y"] = np.nan


def read(path, **settings):
    config = cpc.make_config("series-small", data=path, **settings)
    return read_series(config.source, config.model)


def content(path, **settings):
    corpus, signals, step = read(path, **settings)
    held = [
        (each.values, each.origin, dict(each.item.columns), {k: list(v) for k, v in each.tracks.items()})
        for each in corpus.samples.held
    ]
    return signals, step, held


def saved(folder, table, name="table.csv"):
    table.to_csv(folder / name, index=False)
    return folder / name


def csv(table=CLEAN, **options):
    return table.to_csv(**{"index": False} | options)


def with_time(values):
    return csv(CLEAN.assign(time=values))


UNIX = (CLEAN.time - pd.Timestamp(0)) / pd.Timedelta(seconds=1)
FORMS = {
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "tabs": csv(sep="\t"),
    "quoted decimal commas": csv(decimal=","),
    "all quoted": csv(quoting=1),
    "a byte order mark": csv().encode("utf-8-sig"),
    "UTF-16": csv(sep="\t").encode("utf-16"),
    "Windows-1252": ("Messung f\xfcr B\xfcro\n" + csv()).encode("cp1252"),
    "Windows line ends": csv(lineterminator="\r\n"),
    "old Mac line ends": csv(lineterminator="\r"),
    "a loud header": csv(header=[" TIME", "Acc X", "ACC_Y ", "acc-z", "Label"]),
    "a title and empty rows": "Logger export\n\n" + csv().replace("\n", "\n,,,,\n\n", 3),
    "a title as wide as the table": "Pump 3, hall B, north, March, draft\n" + csv(),
    "a row of units": csv().replace("\n", "\ns,g,g,g,-\n", 1),
    "a point among decimal commas": csv(CLEAN.assign(acc_x=CLEAN.acc_x.astype(str)), sep=";", decimal=","),
    "a colon before the milliseconds": with_time(CLEAN.time.dt.strftime("%F %T:%f GMT")),
    "an unnamed index": csv(index=True),
    "R's row names": csv(index=True, index_label=False),
    **{f"{missing} for missing": csv(na_rep=missing) for missing in ("NA", "NaN", "#N/A", "null", "-")},
    "ISO times with a zone": with_time((CLEAN.time + pd.Timedelta(hours=2)).dt.strftime("%FT%T.%f+02:00")),
    **{
        f"the zone{zone}": with_time((CLEAN.time + pd.Timedelta(hours=hours)).dt.strftime(f"%F %T.%f{zone}"))
        for zone, hours in {
            " UTC+2": 2,
            " GMT-05:00": -5,
            " (UTC+05:30)": 5.5,
            "+02": 2,
            " +0200 CEST": 2,
            " MEZ": 1,
            " PST": -8,
            " Asia/Tokyo": 9,
            "+09:00[Asia/Tokyo]": 9,
        }.items()
    },
    **{
        f"{mark} at the end of each row": csv(
            CLEAN[["time", "label", "acc_x", "acc_y", "acc_z"]], lineterminator=f"{mark}\n"
        )
        for mark in (",", ";", ",;", ";;;", "|")
    },
    **{f"{code} for missing": csv(na_rep=code) for code in ("-999", "-9999.0", "9999", "-99.9", "32767")},
    "day first": with_time(CLEAN.time.dt.strftime("%d.%m.%Y %T.%f")),
    "month first": with_time(CLEAN.time.dt.strftime("%m/%d/%Y %I:%M:%S.%f %p")),
    "Unix seconds": with_time(UNIX),
    "Unix milliseconds": with_time((UNIX * 1000).round().astype(int)),
    "newest first": csv(CLEAN[::-1]),
    "shuffled": csv(CLEAN.sample(frac=1, random_state=0)),
}


def test_a_clean_table_is_read_as_it_was_written(tmp_path):
    signals, step, [(values, origin, _, tracks)] = content(saved(tmp_path, CLEAN))
    assert (signals, step, origin) == (("acc_x", "acc_y", "acc_z"), 0.25, UNIX[0])
    np.testing.assert_array_equal(values, CLEAN[list(signals)].to_numpy(np.float32))
    assert tracks == {"label": list(CLEAN.label)} and set(tracks["label"]) == {"007", "NA"}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_equals_the_clean_one(form, tmp_path):
    text = FORMS[form]
    (tmp_path / "other.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    np.testing.assert_equal(content(tmp_path / "other.csv"), content(saved(tmp_path, CLEAN)))


def test_parquet_and_json_lines_equal_csv(tmp_path):
    CLEAN.set_index("time").to_parquet(tmp_path / "table.parquet")
    CLEAN.to_json(tmp_path / "table.jsonl", orient="records", lines=True, date_format="iso")
    for name in ("table.parquet", "table.jsonl"):
        np.testing.assert_equal(content(tmp_path / name), content(saved(tmp_path, CLEAN)))


@pytest.mark.parametrize(
    "extra",
    [
        {"state": np.arange(120) // 40},
        {"is_anomaly": np.zeros(120, int)},
        {"Sample No": np.arange(120)},
        {"counter2": 5 + 3 * np.arange(120)},
        {"subject_id": np.full(120, 17)},
        {"target": np.random.default_rng(0).normal(size=120)},
        {"logged": 1.7e9 + np.arange(120) ** 1.1},
        {"y_true": np.random.default_rng(0).normal(size=120)},
        {"class_code": np.random.default_rng(0).integers(50, size=120)},
        {"SensorID": np.random.default_rng(0).integers(900, size=120)},
        {"packet": -np.random.default_rng(0).integers(1, 4, size=120).cumsum()},
        {"uptime_ms": np.random.default_rng(0).random(120).cumsum()},
        {"ok": np.arange(120) % 3 == 0},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_no_label_id_or_index_is_taken_for_a_signal(extra, tmp_path):
    assert read(saved(tmp_path, CLEAN.assign(**extra))).signals == ("acc_x", "acc_y", "acc_z")


HOURS = pd.Series(pd.date_range("2024-01-29", periods=120, freq="h"))


@pytest.mark.parametrize(
    ("columns", "step"),
    [
        ({"date": HOURS.dt.strftime("%Y%m%d"), "time": HOURS.dt.strftime("%R")}, 3600),
        ({"date": HOURS.dt.strftime("%F"), "hour": HOURS.dt.hour + 1}, 3600),
        ({"mess_datum": HOURS.dt.strftime("%Y%m%d%H")}, 3600),
        ({"logged": HOURS.dt.strftime("%Y%m%d%H%M%S")}, 3600),
        ({"time": HOURS.dt.strftime("%y-%m-%d %H.%M.%S")}, 3600),
        ({"time": [f"2024-01-{1 + n // 24:02} {n % 24 + 1:02}:00" for n in range(120)]}, 3600),
        ({"elapsed": [f"{n}:00:00" for n in range(120)]}, 3600),
        ({"elapsed": [f"{n // 120:02}:{n % 120 / 2:04.1f}" for n in range(60, 180)]}, 0.5),
        ({"Ts": np.random.default_rng(0).normal(20, 1, 120)}, None),
    ],
)
def test_times_in_other_forms_give_one_even_recording(columns, step, tmp_path):
    _, found, [(values, *_)] = content(saved(tmp_path, pd.DataFrame(columns | {"level": CLEAN.acc_x})))
    assert found == step and values[:, -1].tolist() == CLEAN.acc_x.astype(np.float32).tolist()


def test_named_columns_in_an_archive_and_a_header_of_numbers_are_tables(tmp_path):
    np.savez(
        tmp_path / "walk.npz",
        t=np.arange(120) / 4,
        x=CLEAN.acc_x,
        y=CLEAN.acc_y,
        z=CLEAN.acc_z,
        state=np.arange(120) // 40,
    )
    assert read(tmp_path / "walk.npz")[1:] == (("x", "y", "z"), 0.25)
    spectra = CLEAN[["acc_x", "acc_y", "acc_z"]].set_axis([400, 410, 420], axis=1).assign(target=1)
    assert read(saved(tmp_path, spectra)).signals == ("400", "410", "420")


@pytest.mark.parametrize(
    ("name", "options"), [("table.csv", {}), ("table.txt", {"sep": "\t", "header": False})]
)
def test_a_status_in_words_does_not_make_a_table_text(name, options, tmp_path):
    CLEAN[["acc_x", "acc_z"]].assign(message="everything quite ordinary").to_csv(
        tmp_path / name, index=False, **options
    )
    assert cpc.make_config(data=tmp_path / name).model.kind == "series"


def test_flags_override_the_roles(tmp_path):
    path = saved(tmp_path, CLEAN.assign(state=np.arange(120) // 40))
    assert read(path, signals=["State", "acc x"]).corpus.samples.channels == 2
    assert read(path, label_columns="acc_z").signals == ("acc_x", "acc_y")
    assert read(path, time="none").time_step is None
    assert len(read(path, id="state").corpus.recordings) == 3
    with pytest.raises(InputError, match=r"`time` when: .* has only the columns time, acc_x"):
        read(path, time="when")


def test_recordings_under_an_id_are_taken_apart_even_if_their_rows_alternate(tmp_path):
    tables = [sensor_table(120, seed).assign(pump=name) for seed, name in enumerate(("01", "1"))]
    held = content(saved(tmp_path, pd.concat(tables).sort_values("time", kind="stable")))[2]
    assert [each[2]["pump"] for each in held] == ["01", "1"]
    np.testing.assert_array_equal(held[1][0][:, 0], tables[1].acc_x.to_numpy(np.float32))


def test_uneven_times_are_interpolated_and_a_long_gap_splits(tmp_path):
    times = np.arange(200) + np.random.default_rng(0).uniform(-0.3, 0.3, 200) + 500 * (np.arange(200) >= 120)
    table = pd.DataFrame({"seconds": times, "level": np.sin(times / 20)})
    _, _, held = content(saved(tmp_path, table), time_step=1)
    assert [origin for _, origin, *_ in held] == pytest.approx(times[[0, 120]])
    for values, origin, *_ in held:
        np.testing.assert_allclose(values[:, 0], np.sin((origin + np.arange(len(values))) / 20), atol=1e-3)


def test_a_short_gap_is_masked_and_a_longer_step_averages(tmp_path):
    path = saved(
        tmp_path, pd.DataFrame({"time": [*range(20), *range(23, 40)], "level": [1.5, 2.5] * 18 + [1.5]})
    )
    [(values, *_)] = content(path)[2]
    assert list(np.flatnonzero(np.isnan(values))) == [20, 21, 22]
    assert content(path, time_step=4)[2][0][0][1:4, 0].tolist() == [2, 2, 2]


def test_repeated_and_empty_column_names_are_signals_too(tmp_path):
    (tmp_path / "table.csv").write_text(csv(header=["time", "Level", "", "level", "label"]))
    signals, _, [(values, *_)] = content(tmp_path / "table.csv")
    assert signals == ("level", "unnamed:_2", "level.1")
    np.testing.assert_array_equal(values, CLEAN[["acc_x", "acc_y", "acc_z"]].to_numpy(np.float32))


def test_codes_for_missing_are_named_and_the_flag_settles_them(tmp_path, caplog):
    def missing(code, level=0, **settings):
        table = pd.DataFrame({"level": (CLEAN.acc_x + level).mask(CLEAN.index % 30 == 7, code)})
        return np.isnan(content(saved(tmp_path, table, f"{code}.csv"), **settings)[2][0][0]).sum()

    assert missing(999.9, level=1000) == 0 and "WARNING" not in caplog.text
    assert missing(-999) == 4 and "-999 in level is read as missing" in caplog.text
    assert missing(-200) == 0 and "give --missing -200" in caplog.text
    assert (missing(-999, missing="none"), missing(-200, missing=-200)) == (0, 4)


@pytest.mark.parametrize("minutes", [1, 10, 30, 60])
@pytest.mark.parametrize("zone", ["", " %Z", " Europe/Berlin"])
def test_the_hour_that_autumn_repeats_loses_no_row(tmp_path, minutes, zone):
    times = pd.date_range(end="2023-10-29 01:00", periods=100, freq=f"{minutes}min", tz="UTC")
    times = (times.union(times + 99 * times.freq)).tz_convert("Europe/Berlin").strftime(f"%F %T{zone}")
    levels = np.random.default_rng(0).normal(size=(199, 1)).astype(np.float32)
    path = saved(tmp_path, pd.DataFrame({"time": times, "level": levels[:, 0]}))
    _, step, held = content(path)
    assert (step, len(held)) == (60 * minutes, 1 if zone else 2)
    np.testing.assert_array_equal(np.concatenate([values for values, *_ in held]), levels)
    model = build_model(
        cpc.make_config(
            "series-small", signals="level", time_step=step, frame_samples=16, hop_samples=8
        ).model
    ).eval()
    np.testing.assert_array_equal(model.embed(path), model.embed(levels))


@pytest.mark.parametrize("index", [pd.RangeIndex(500, 1100, 5, name="time_ms"), pd.DatetimeIndex(CLEAN.time)])
def test_a_time_that_pandas_stored_as_the_index_is_read_in_every_batch(tmp_path, monkeypatch, index):
    (table := CLEAN[["acc_x"]].set_axis(index)).to_parquet(tmp_path / "table.parquet")
    monkeypatch.setattr(files, "PART_BYTES", 400)
    np.testing.assert_equal(
        content(tmp_path / "table.parquet"), content(saved(tmp_path, table.reset_index()))
    )


def test_a_slip_in_one_row_does_not_blank_a_recordings_label(tmp_path, caplog):
    [(_, _, columns, tracks)] = content(saved(tmp_path, CLEAN.assign(label=["Walk"] * 119 + ["walk"])))[2]
    assert (columns, tracks) == ({"label": "Walk"}, {}) and "'Walk', 'walk'" in caplog.text


def test_a_manifest_cuts_stretches_from_a_table(tmp_path):
    (tmp_path / "in").mkdir()
    saved(tmp_path / "in", CLEAN)
    (tmp_path / "list.csv").write_text("Path;start;end\nin\\table.csv;1;10,5\nin\\table.csv;10,5;\n")
    first, second = content(tmp_path / "list.csv")[2]
    assert (len(first[0]), first[1] - UNIX[0], first[2]["label"], len(second[0])) == (38, 1, "007", 78)
    assert second[3]["label"] == list(CLEAN.label[42:])


def test_files_named_train_and_test_are_those_splits(tmp_path):
    for name in ("train.csv", "test.csv"):
        saved(tmp_path, CLEAN, name)
    assert {r.item.path.stem: r.split for r in read(tmp_path).corpus.recordings} == {
        s: s for s in ("train", "test")
    }


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        (
            "date,a\n01/02/2024,1.5\n02/02/2024,2.5\n03/02/2024,1.2",
            "`date_order`",
            {"date_order": "day-first"},
        ),
        ('a,b\n"1,234","2,345"\n"3,456","1,111"\n"2,222","5,432"', "`decimal` comma", {"decimal": "comma"}),
        (with_time(45_000 + np.arange(120) / 24), "`time_unit` day", {"time_unit": "day"}),
        (with_time(np.arange(120) // 4 + np.arange(120) % 4 / 100), "bursts", {"time": "none"}),
        (csv(pd.concat([CLEAN] * 2).sort_values("time")), "`id`", {"time": "none"}),
        (csv().replace(str(CLEAN.acc_x[30]), "oops"), "line 32: acc_x is 'oops'", {"label_columns": "acc_x"}),
    ],
    ids=["date", "decimal", "serial dates", "bursts", "repeated times", "a word"],
)
def test_a_message_names_the_flag_that_settles_it(text, message, remedy, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "table.csv")
    assert read(tmp_path / "table.csv", **remedy).corpus.recordings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("time,a\n", "no rows"),
        ("\n".join([",".join(["1.5"] * 1025)] * 3), "limit is 1,024"),
        ("a,b\n" + "1" * 1_000_001, "line 2 is longer"),
        ("a,b\n\0\0", "NUL"),
        ("name,city\nAda,Rome\nBo,Oslo", "`signals`"),
    ],
    ids=range(6),
)
def test_a_bad_table_is_refused(text, message, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "table.csv")


def long_table(form):
    rng, table = np.random.default_rng(0), sensor_table(3000)
    if form == "uneven":
        table["time"] += pd.to_timedelta(
            rng.integers(-80, 80, 3000) + 60_000 * (np.arange(3000) // 700), "ms"
        )
    if form == "ids":
        table = pd.concat([table.assign(unit=name, acc_x=rng.normal(size=3000).round(3)) for name in "ab"])
        table = table.sort_values("time", kind="stable")
    if form == "local dates":  # Only the last rows tell that the day comes first.
        table["time"] = (pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(3000) * 7, "min")).strftime(
            "%d/%m/%Y %R"
        )
    if form == "notes":
        table["note"] = np.where(np.arange(3000) % 3, 'two\r\n"lines", caf\xe9', "")
    return table.drop(columns="time") if form == "no time" else table


@pytest.mark.parametrize(
    "form", ["even", "uneven", "ids", "local dates", "notes", "no time", "parquet", "coarser"]
)
def test_a_table_read_in_parts_equals_one_read_whole(form, tmp_path, monkeypatch):
    path, table = tmp_path / f"table.{'parquet' if form == 'parquet' else 'csv'}", long_table(form)
    table.to_parquet(path) if form == "parquet" else table.to_csv(path, index=False, encoding="cp1252")
    settings = {"cache": "off", "time_step": {"uneven": 0.25, "coarser": 1}.get(form)}
    whole = content(path, **settings)
    monkeypatch.setattr(files, "PART_BYTES", 20_000)
    assert len(list(files.TableFile(path).parts())) > 3
    signals, step, held = content(path, **settings)
    assert (signals, step, [each[1:] for each in held]) == (*whole[:2], [each[1:] for each in whole[2]])
    for own, expected in zip(held, whole[2], strict=True):
        np.testing.assert_allclose(own[0], expected[0], atol=1e-4)


def test_in_parts_a_late_label_is_no_signal_and_mistakes_keep_their_line(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PART_BYTES", 20_000)
    table = sensor_table(3000).assign(alarm=(np.arange(3000) == 2777) * 1)
    assert read(saved(tmp_path, table)).signals == ("acc_x", "acc_y", "acc_z")
    with pytest.raises(InputError, match="oldest first"):
        read(saved(tmp_path, table[::-1], "reversed.csv"))
    table["acc_x"] = table.acc_x.astype(object).mask(table.alarm == 1, "oops")
    with pytest.raises(InputError, match="line 2779: acc_x"):
        read(saved(tmp_path, table, "wrong.csv"))


def test_the_cache_is_reused_until_a_file_changes(tmp_path, monkeypatch):
    first = content(path := saved(tmp_path, CLEAN))
    with monkeypatch.context() as patch:
        patch.setattr(files, "read_sheet", None)
        np.testing.assert_equal(content(path), first)
    assert len(content(saved(tmp_path, CLEAN[:60]))[2][0][0]) == 60


@pytest.mark.parametrize("mark", ";|,")
def test_one_column_of_prose_is_not_cut_at_its_punctuation(mark, tmp_path):
    rows = [f"Who{mark} and why?", "plain words here", f"this{mark} that"] * 3
    (path := tmp_path / "notes.csv").write_text("\n".join(["text", *rows]))
    assert files.read_sheet(path).cells.to_dict("list") == {"text": rows}

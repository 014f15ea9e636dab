"""WFDB, EDF, and tables with a series in each row."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import cpc
from cpc.modalities.series.corpus import read_series
from encoders import InputError
from encoders.io import records
from encoders.io.tables.reading import Reading
from encoders.models.build import build_model

edfio, wfdb = pytest.importorskip("edfio"), pytest.importorskip("wfdb")
DIGITS = np.random.default_rng(0).integers(-2000, 2000, (1200, 2))
VALUES = (DIGITS / 1000).astype(np.float32)


def read(path, **settings):
    config = cpc.make_config(data=path, **settings)
    corpus, signals, step = read_series(config.source, config.model)
    return signals, step, [(each.values, each.item.split, each.item.columns) for each in corpus.samples.held]


def write_record(path, digits=DIGITS, rate=300, unit="mV"):
    if path.suffix == ".hea":
        layout = {"fmt": ["16"] * 2, "adc_gain": [1000] * 2, "baseline": [0] * 2, "comments": ["Age: 74"]}
        wfdb.wrsamp(
            path.stem, rate, [unit] * 2, ["I", "V 1"], d_signal=digits, write_dir=str(path.parent), **layout
        )
    else:
        ranges = {"physical_range": (-2, 2), "digital_range": (-2000, 2000), "physical_dimension": unit}
        signals = [
            edfio.EdfSignal(x / 1000, rate, label=name, **ranges)
            for name, x in zip(["I", "V 1"], digits.T, strict=True)
        ]
        edfio.Edf(signals).write(path)
    return path


@pytest.mark.parametrize("part", [500, 1 << 22])
@pytest.mark.parametrize("suffix", [".hea", ".edf"])
def test_a_record_equals_its_array(tmp_path, monkeypatch, suffix, part):
    monkeypatch.setattr(records, "PART_NUMBERS", part)
    path = write_record(tmp_path / f"a{suffix}")
    (tmp_path / "REFERENCE.csv").write_text("a,N\n" * 999)
    edfio.Edf([], annotations=[edfio.EdfAnnotation(0, 1, "wake")]).write(tmp_path / "hypnogram.edf")
    signals, step, [(values, _, columns)] = read(tmp_path)
    assert (signals, step) == (("i", "v_1"), pytest.approx(1 / 300)) and columns.get("age", "74") == "74"
    np.testing.assert_array_equal(values, VALUES)
    np.testing.assert_array_equal(read(path, signals="V1")[2][0][0], VALUES[:, 1:])
    for names in (["column_1", "column_2"], ["i", "v_1"]):
        model = build_model(
            cpc.make_config("series-small", signals=names, frame_samples=16, hop_samples=8).model
        ).eval()
        torch.testing.assert_close(model.embed(path), model.embed(VALUES), atol=0, rtol=0)


@pytest.mark.parametrize("suffix", [".hea", ".edf"])
def test_records_are_brought_to_one_rate_and_other_units_are_named(tmp_path, caplog, suffix):
    ramp = np.arange(1200)[:, None].repeat(2, 1)
    write_record(tmp_path / f"a{suffix}", ramp, 200)
    write_record(tmp_path / f"b{suffix}", ramp[::2], 100, "uV")
    _, step, held = read(tmp_path)
    assert step == 0.005 and "i (mV, uV)" in caplog.text
    np.testing.assert_allclose(held[1][0], held[0][0][:-1], atol=1e-6)


@pytest.mark.parametrize(("name", "damaged"), [("a.hea", "a.hea"), ("a.hea", "a.dat"), ("a.edf", "a.edf")])
@pytest.mark.parametrize("keeps", [0.05, 0.7])
def test_a_damaged_record_is_named(tmp_path, name, damaged, keeps):
    path, content = write_record(tmp_path / name), (tmp_path / damaged).read_bytes()
    (tmp_path / damaged).write_bytes(content[: int(keeps**3 * len(content))])
    with pytest.raises(InputError, match=rf"{name} is not a readable (WFDB|EDF) record"):
        read(path)


def test_a_record_is_read_again_when_only_its_samples_change(tmp_path):
    read(path := write_record(tmp_path / "a.hea"))
    (tmp_path / "a.dat").write_bytes(DIGITS[::-1].astype("<i2").tobytes())
    np.testing.assert_array_equal(read(path)[2][0][0], VALUES[::-1])


ROWS = np.sin(np.arange(40) / 9 + np.random.default_rng(0).uniform(0, 6, (12, 1))).round(4)
CLASSES = [1, -1] * 6
TABLE = pd.DataFrame(ROWS).add_prefix("t")


@pytest.mark.parametrize(
    ("name", "text", "layout"),
    [
        (
            "Beat_TRAIN.tsv",
            pd.concat([pd.Series(CLASSES), TABLE], axis=1).to_csv(sep="\t", header=False, index=False),
            None,
        ),
        (
            "Beat_TRAIN.txt",
            "".join("".join(f"  {x:.7e}" for x in row) + "\n" for row in np.c_[CLASSES, ROWS]),
            None,
        ),
        ("beats.csv", TABLE.assign(y=CLASSES).to_csv(header=False, index=False), "windows"),
        ("beats.csv", TABLE.assign(Label=CLASSES).to_csv(sep=";", decimal=","), "windows"),
    ],
    ids=["UCR", "older UCR", "the class last", "a header"],
)
def test_each_row_is_a_series(tmp_path, name, text, layout):
    (tmp_path / name).write_text(text)
    signals, step, held = read(tmp_path / name, layout=layout)
    assert (signals, step) == (("column_1",), None) and [c["label"] for *_, c in held] == list(
        map(str, CLASSES)
    )
    np.testing.assert_array_equal([values[:, 0] for values, *_ in held], ROWS.astype(np.float32))


def test_ucr_files_give_splits_and_may_be_long_and_padded(tmp_path):
    for split in ("TRAIN", "TEST"):
        rows = np.c_[[1, 2], np.full((2, 1100), 0.5), [[0.25] * 30, [np.nan] * 30]]
        pd.DataFrame(rows).to_csv(
            tmp_path / f"A_{split}.tsv", sep="\t", header=False, index=False, na_rep="NaN"
        )
    found = [(len(values), split) for values, split, _ in read(tmp_path)[2]]
    assert found == [(1130, "test"), (1100, "test"), (1130, "train"), (1100, "train")]


def test_a_word_in_the_first_row_of_a_ucr_file_is_named_and_makes_no_header(tmp_path):
    text = "".join(f"{1 + row % 2}" + f"\t{row}.25" * 30 + "\n" for row in range(6))
    (path := tmp_path / "A_TRAIN.TSV").write_text(text)
    assert [len(values) for values, *_ in read(path)[2]] == [30] * 6
    path.write_text(text.replace("0.25", "about 0.25", 1))
    with pytest.raises(InputError, match=r"line 1: a sample is 'about 0\.25'"):
        read(path)


def test_rows_that_look_like_series_are_named_and_a_narrow_table_refuses_the_flag(tmp_path, caplog):
    TABLE.to_csv(tmp_path / "wide.csv", index=False)
    assert len(read(tmp_path / "wide.csv")[0]) == 40 and "give --layout windows" in caplog.text
    TABLE.iloc[:, :3].to_csv(tmp_path / "narrow.csv", index=False)
    with pytest.raises(InputError, match="only 3 columns"):
        read(tmp_path / "narrow.csv", layout="windows")


NUMBERS = st.one_of(st.just(np.nan), st.floats(-1e6, 1e6))


@settings(max_examples=30)
@given(st.lists(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=6), min_size=1, max_size=4))
def test_a_ts_file_gives_what_was_written(tmp_path_factory, cases):
    lines = [
        ":".join(",".join(map(str, x)) for x in zip(*case, strict=True)).replace("nan", "?") for case in cases
    ]
    text = "# A note\n@problemName x\n@classLabel true a b\n@data\n" + "".join(
        f"{line}:a\n" for line in lines
    )
    (path := tmp_path_factory.mktemp("ts") / "a.ts").write_text(text)
    [found] = records.open_record(path, Reading().over({}), ()).read([0, 1])
    np.testing.assert_equal(
        [(case.values, case.labels) for case in found], [(np.array(c), {"label": "a"}) for c in cases]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("export const x = 1;", "no line @data"),
        ("@data\n", "no rows"),
        ("@classLabel true a\n@data\n1,2:3,4:a\n1,2:a", "line 4 lacks"),
        ("@data\n1,2,x", "line 2 holds what is no number"),
        ("@timeStamps true\n@data\n(0,1),(1,2)", "a time for each value"),
    ],
)
def test_a_damaged_ts_file_is_named(tmp_path, text, message):
    (tmp_path / "a.ts").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path)

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpc.data.alignments import read_alignments, segment_at
from cpc.data.textgrid import parse_textgrid
from encoders import InputError

AUDIO = Path("/corpus/spk/utt-1.flac")
TIMES = np.array([0.05, 0.29, 0.31, 0.49])
SHORT_GRID = (
    'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n0.5\n<exists>\n2\n'
    '"IntervalTier"\n"words"\n0\n0.5\n1\n0\n0.5\n"she"\n'
    '"IntervalTier"\n"phones"\n0\n0.5\n2\n0\n0.3\n"\u0283"\n0.3\n0.5\n"NA"\n'
)
LONG_GRID = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = 0
xmax = 0.5
tiers? <exists>
size = 1
item []:
    item [1]:
        class = "IntervalTier"
        name = "sounds"
        xmin = 0
        xmax = 0.5
        intervals: size = 2
        intervals [1]:
            xmin = 0
            xmax = 0.3
            text = "\u0283"
        intervals [2]:
            xmin = 0.3
            xmax = 0.5
            text = "NA"
"""


def read(tmp_path, name, text, encoding="utf-8", label=None):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_alignments(tmp_path / name, {AUDIO: 8000}, label)[AUDIO]


def labels_at(alignment, times):
    return [
        alignment.segments[index][2] if index >= 0 else None
        for index in segment_at(alignment.segments, times)
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("utt-1.TextGrid", LONG_GRID),
        ("utt-1.TextGrid", LONG_GRID.replace("\n", "\r\n")),
        ("utt-1.TextGrid", LONG_GRID.replace("\n", "\r")),
        ("utt-1.textgrid", SHORT_GRID),
        ("utt-1.TextGrid", LONG_GRID.replace("xmin = 0\n", "xmin = -2.5e-05\n").replace("0.3", "3E-1")),
        ("all.csv", "audio_file,onset,offset,event\nutt-1.flac,0,0.3,\u0283\nutt-1.flac,0.3,0.5,NA\n"),
        ("all.csv", "id,start_ms,duration_ms,label\nutt-1,0,300,\u0283\nutt-1,300,200,NA\n"),
        ("UTT-1.PHN", "0 2400 \u0283\n2400 4000 NA\n"),
        ("all.ctm", ";; a comment\nutt-1 1 0.30 0.20 NA 0.9\nutt-1 1 0.00 0.30 \u0283\nother A 0 1 x\n"),
        ("all.tsv", "utterance\tstart\tend\tphone\nutt-1\t0\t0.3\t\u0283\nutt-1\t0.3\t0.5\tNA\n"),
        (
            "all.csv",
            "File;Start;End;Note;Label\nspk\\utt-1.flac;0;0,3;a;\u0283\nspk\\utt-1.flac;0,3;0,5;b;NA\n",
        ),
        ("all.csv", "utt-1,0,0.3,\u0283\nutt-1,0.3,0.5,NA\nother/utt-1,0,0.5,x\n"),
        ("all.txt", "utt-1 0 0.3 \u0283\nutt-1 0.3 0.5 NA\n"),
    ],
)
def test_every_format_gives_the_same_labels(tmp_path, name, text, encoding):
    assert labels_at(read(tmp_path, name, text, encoding), TIMES) == ["\u0283", "\u0283", "NA", "NA"]


@pytest.mark.parametrize(("samples", "count"), [(81_520, 508), (179_360, 1119)])
def test_the_papers_labels_sit_at_their_frame_centres_and_drift_is_refused(tmp_path, samples, count):
    numbers = [str(index // 3 % 41) for index in range(count)]
    alignment = read(tmp_path, "converted_aligned_phones.txt", f"utt-1 {' '.join(numbers)}\n")
    assert labels_at(alignment, (160 * np.arange(count) + 200) / 16_000) == numbers
    for frames in (-1, 0, 1):
        alignment.fitted(AUDIO, (samples + 160 * frames) / 16_000, 0.02)
    for frames in (-3, 3):
        with pytest.raises(InputError, match="more than two frames"):
            alignment.fitted(AUDIO, (samples + 160 * frames) / 16_000, 0.02)


def test_a_table_may_label_part_of_a_file_but_not_more(tmp_path):
    alignment = read(tmp_path, "a.csv", "utterance,start,end,label\nutt-1,0.2,0.3,x\nutt-1,0.3,0.4,\n")
    assert labels_at(alignment, TIMES) == [None, "x", None, None]
    alignment.fitted(AUDIO, 9.0, 0.02)
    with pytest.raises(InputError, match="more than two frames"):
        alignment.fitted(AUDIO, 0.37, 0.02)


@pytest.mark.parametrize("first", [-0.4, 7.0])
def test_a_textgrid_that_kept_other_times_is_moved_onto_its_audio(tmp_path, first):
    text = re.sub(r"(xm\w\w = )(\S+)", lambda found: f"{found[1]}{float(found[2]) + first}", LONG_GRID)
    alignment = read(tmp_path, "utt-1.TextGrid", text)
    assert alignment.segments[0][0] == first
    assert labels_at(alignment.fitted(AUDIO, 0.5, 0.02), TIMES) == ["\u0283", "\u0283", "NA", "NA"]


@given(st.lists(st.tuples(st.floats(-1e4, 1e4), st.text('a1 ="!\n[]', min_size=1)), max_size=5))
def test_a_textgrid_gives_what_was_written(marks):
    rows = (
        f'intervals [1]:\nxmin = {t}\nxmax = {t + 1}\ntext = "{s.replace(chr(34), 2 * chr(34))}"\n'
        for t, s in marks
    )
    text = LONG_GRID.partition("size = 2")[0] + f"size = {len(marks)}\n" + "".join(rows)
    assert parse_textgrid(AUDIO, text).tiers == {
        "sounds": [(t, t + 1, s.strip()) for t, s in marks if s.strip()]
    }


RAVEN = "Selection\tBegin Time (s)\tEnd Time (s)\tFile Offset (s)\t"


@pytest.mark.parametrize("sites", [["north"], ["north", "south"]])
def test_ravens_paths_tell_files_of_one_name_apart(tmp_path, sites):
    marked = [("north", "a"), ("south", "a"), ("south", "b")]
    rows = "".join(f"1\t9\t10\t1\tD:\\old\\{site}\\2024\\{name}.WAV\t{site}\n" for site, name in marked)
    (tmp_path / "all.txt").write_text(f"{RAVEN}Begin Path\tSpecies\n{rows}")
    rates = {Path(f"/new/{site}/2024/{name}.WAV"): 8000 for site in sites for name in "ab"}
    found = {
        (p.parts[2], p.stem): each.segments
        for p, each in read_alignments(tmp_path / "all.txt", rates).items()
    }
    assert found == {(site, name): [(1, 2, site)] for site, name in marked if site in sites}


@pytest.mark.parametrize(
    ("columns", "cells", "label"),
    [
        ("Begin Sample\tPeak Time Relative\tLow Freq (Hz)", "8000\t0.4\t-Infinity", "marked"),
        ("Sample Length\tSpecies (Latin)", "8000\tStrix", "Strix"),
        ("Dur 90% Rel\tType", "0.25\t3", "3"),
    ],
)
def test_ravens_measurements_are_no_labels(tmp_path, columns, cells, label):
    assert read(tmp_path, "utt-1.txt", f"{RAVEN}{columns}\n1\t1\t2\t1\t{cells}\n").segments == [(1, 2, label)]


def test_an_empty_audacity_file_says_that_there_is_nothing_to_mark(tmp_path):
    (tmp_path / "a.txt").write_text("-0.010000\t1.000000\towl\n")
    (tmp_path / "b.txt").write_text("\n")
    found = read_alignments(tmp_path, {tmp_path / f"{name}.wav": 8000 for name in "abc"})
    assert {path.stem: each.segments for path, each in found.items()} == {"a": [(0, 1, "owl")], "b": []}


def test_label_chooses_the_tier(tmp_path):
    assert labels_at(read(tmp_path, "utt-1.TextGrid", SHORT_GRID, label="Words"), TIMES) == ["she"] * 4


def test_folders_tell_timits_repeated_names_apart(tmp_path):
    for speaker in ("FCJF0", "MDAB0", "ABSENT"):
        (tmp_path / speaker).mkdir()
        (tmp_path / speaker / "SA1.PHN").write_text(f"0 16000 {speaker}\n")
    rates = {Path(f"/elsewhere/{speaker}/SA1.WAV"): 16_000 for speaker in ("FCJF0", "MDAB0")}
    found = read_alignments(tmp_path, rates)
    assert {path: each.segments for path, each in found.items()} == {
        p: [(0, 1, p.parent.name)] for p in rates
    }
    (tmp_path / "a.ctm").write_text("SA1 1 0 1 x\n")
    with pytest.raises(InputError, match="Add its folders"):
        read_alignments(tmp_path / "a.ctm", rates)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("utt-1.TextGrid", "not a grid", "not a readable TextGrid"),
        ("utt-1.TextGrid", SHORT_GRID.replace("phones", "notes"), "words, notes. Choose one with `label`"),
        ("utt-1.phn", "0.0 0.3 a", "whole samples"),
        ("a.ctm", "utt-1 0.0 0.3 a", "line 1 should read"),
        ("a.csv", "utterance,start,end,label\nutt-1,0.4,0.3,x", "line 2: the segment ends"),
        ("a.csv", "utterance,start,end,a,b\nutt-1,0,1,x,y", "with `label`"),
        ("a.csv", "start,end,label\n0,1,x", "column called utterance"),
        ("a.csv", "utterance,start,end,label\nutt-2,0,1,x", "No utterance in"),
    ],
)
def test_bad_alignments_name_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text)

from pathlib import Path

import numpy as np
import pytest

from cpc.data.alignments import read_alignments, segment_at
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
        alignment.require_fit(AUDIO, (samples + 160 * frames) / 16_000, 0.02)
    for frames in (-3, 3):
        with pytest.raises(InputError, match="more than two frames"):
            alignment.require_fit(AUDIO, (samples + 160 * frames) / 16_000, 0.02)


def test_a_table_may_label_part_of_a_file_but_not_more(tmp_path):
    alignment = read(tmp_path, "a.csv", "utterance,start,end,label\nutt-1,0.2,0.3,x\nutt-1,0.3,0.4,\n")
    assert labels_at(alignment, TIMES) == [None, "x", None, None]
    alignment.require_fit(AUDIO, 9.0, 0.02)
    with pytest.raises(InputError, match="more than two frames"):
        alignment.require_fit(AUDIO, 0.37, 0.02)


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

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY
from hypothesis import given
from hypothesis import strategies as st

import cpc
import encoders
from cpc.data.config import DataConfig
from cpc.data.items import Item
from cpc.data.listing import list_items
from cpc.data.recordings import Recording
from cpc.data.seen import pretrained_on
from cpc.data.splits import complete_splits
from cpc.modalities.audio.corpus import AUDIO_FILES
from cpc.modalities.source import open_source
from encoders import InputError

CLEAN = "path,start,end,split,speaker\nsub/caf\xe9.wav,0.5,1.25,train,007\nb b.wav,,,test,NA\n"


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def listing(*paths, **options):
    return list(list_items(DataConfig(paths, **options), AUDIO_FILES))


def test_a_plain_folder_works_and_strays_are_ignored(tmp_path):
    touch(tmp_path, "cat/deep/a.WAV", "b.flac", "cat/._a.WAV", ".trash/c.wav", "notes.txt", "cat/.d.wav")
    (tmp_path / "cat" / "loop").symlink_to(tmp_path)
    assert listing(tmp_path) == [
        Item(tmp_path / "b.flac"),
        Item(tmp_path / "cat/deep/a.WAV", columns={"folder": "cat"}),
    ]


def test_top_folders_give_the_split_and_the_others_are_named(tmp_path, caplog):
    touch(tmp_path, "Train/dog/a.wav", "val/dog/b.wav", "extra/dog/c.wav")
    assert [(item.split, item.columns["folder"]) for item in listing(tmp_path)] == [
        ("train", "dog"),
        ("val", "dog"),
    ]
    assert "ignores extra" in caplog.text


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.csv", CLEAN.encode()),
        ("m.csv", CLEAN.replace("\n", "\r\n").encode("utf-8-sig")),
        ("m.csv", CLEAN.replace("\n", "\r").encode("cp1252")),
        ("m.txt", CLEAN.replace(",", "\t").encode("utf-16")),
        ("m.csv", CLEAN.replace(",", ";").replace(".5;1.", ",5;1,").encode()),
        ("m.csv", ("My path list\n\n" + CLEAN.replace("\n", "\n,,,,\n\n")).encode()),
        (
            "m.CSV",
            CLEAN.replace("path,start", " Path , START")
            .replace("sub/", "sub\\")
            .replace("test", "Test")
            .encode(),
        ),
        (
            "m.csv",
            "".join(
                f"{index},{line}\n" for index, line in zip(["", 0, 1], CLEAN.splitlines(), strict=True)
            ).encode(),
        ),
        (
            "m.jsonl",
            b'{"path": "sub/caf\\u00e9.wav", "start": 0.5, "end": 1.25, "speaker": "007"}\n\n'
            b'{"path": "b b.wav", "start": null, "split": "test", "speaker": "NA"}',
        ),
    ],
)
def test_manifests_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert listing(tmp_path / name) == [
        Item(tmp_path / "sub/caf\xe9.wav", "train", 0.5, 1.25, {"speaker": "007"}),
        Item(tmp_path / "b b.wav", "test", None, None, {"speaker": "NA"}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 'path'"),
        ("name,label\na.wav,x", "column 'path'.*name,label"),
        ("path,label\n", "no rows"),
        ("path,label\n,x", "line 2 has no path"),
        ("path,label,Label\na.wav,x,y", "more than one column called label"),
        ("path,label\na.wav,x\n\nb,c.wav,x", "line 4 has more cells"),
        ('path,label\n"a.wav,x\nb.wav,y', "quotes"),
        ("path,split\na.wav,holdout", "line 2: split is 'holdout'"),
        ("path,start\na.wav,1:30", "start is '1:30'"),
        ("path,start,end\na.wav,2,1", "must come after"),
        ("path,split\na.wav,train\na.wav,test", "both train and test"),
        ("path,split,start,end\na.wav,test,1.5,3\na.wav,train,0,2", "both train and test at 1.5 s"),
        ('path,text\na.wav,"Hello\nb.wav,no\nc.wav,he said "no', "line 2 is malformed"),
    ],
)
def test_bad_manifests_name_the_cause(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        listing(tmp_path / "m.csv")


def test_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    (tmp_path / "m.tsv").write_text('path\ttext\na.wav\t"Hello\n"b.wav"\t"x ""y"""\nc.wav\the said "no\n')
    found = {item.path.name: item.columns["text"] for item in listing(tmp_path / "m.tsv")}
    assert found == {"a.wav": '"Hello', "b.wav": 'x "y"', "c.wav": 'he said "no'}


def test_split_lists_choose_files_by_id(tmp_path, caplog):
    touch(tmp_path, "x/1-1.flac", "x/1-2.flac", "y/2-1.flac")
    (tmp_path / "train_split.txt").write_text("1-1\r\n9-9\r\n")
    (tmp_path / "test_split.txt").write_text("2-1\n\n")
    items = listing(
        tmp_path, train_split=tmp_path / "train_split.txt", test_split=tmp_path / "test_split.txt"
    )
    assert [(item.path.stem, item.split) for item in items] == [("1-1", "train"), ("2-1", "test")]
    assert "9-9" in caplog.text and "1-2.flac" in caplog.text
    with pytest.raises(InputError, match="in both"):
        listing(tmp_path, train_split=tmp_path / "test_split.txt", test_split=tmp_path / "test_split.txt")


def recordings(groups, splits=None):
    splits = splits or ["train"] * len(groups)
    return [
        Recording(Item(Path(str(i))), i, 0, 1, str(g), s)
        for i, (g, s) in enumerate(zip(groups, splits, strict=True))
    ]


@given(st.lists(st.integers(0, 40), min_size=3).filter(lambda groups: len(set(groups)) > 2), st.randoms())
def test_carved_splits_keep_groups_whole_in_any_order(groups, random):
    first = {(r.group, r.split) for r in complete_splits(recordings(groups))}
    random.shuffle(groups)
    assert first == {(r.group, r.split) for r in complete_splits(recordings(groups))}
    assert len(first) == len(set(groups)) and {split for _, split in first} == {"train", "val", "test"}


def test_a_recording_that_is_most_of_the_audio_stays_in_train():
    for long in range(3):
        given = [replace(r, length=60 if r.source == long else 2) for r in recordings("abc")]
        assert complete_splits(given)[long].split == "train"


def test_carving_spreads_over_folders():
    carved = complete_splits(recordings([f"{folder}/{index:02}" for folder in "abcd" for index in range(25)]))
    assert Counter(r.group[0] for r in carved if r.split == "test") == dict.fromkeys("abcd", 5)
    assert Counter(r.split for r in carved) == {"train": 72, "val": 8, "test": 20}


def splits_by_name(names, root="/data/"):
    carved = complete_splits(recordings([root + name for name in names]), {root: ""})
    return {name: r.split for name, r in zip(names, carved, strict=True)}


@given(st.randoms(), st.integers(60, 200), st.integers(1, 200))
def test_by_name_neither_new_files_nor_a_new_place_move_old_ones(random, count, added):
    forms = ("{}/{:03}.wav", "{}/{:x}-take.mp3", "{1}{0}.png")
    numbers = np.random.default_rng(random.getrandbits(9)).permutation(999)[: count + added]
    names = [forms[number % 3].format("abcd"[number % 4], number) for number in numbers]
    assert splits_by_name(names[:count]).items() <= splits_by_name(names, "/elsewhere/copy/").items()


def test_by_name_numbered_files_spread_over_their_folders_and_others_get_their_shares():
    splits = splits_by_name([f"{folder}/{index:02}.mp3" for folder in "abcd" for index in range(25)])
    assert set(Counter(name[0] for name, split in splits.items() if split == "test").values()) <= {4, 5, 6}
    counts = Counter(splits_by_name([f"{number:x}z.wav" for number in range(5000)]).values())
    assert counts == pytest.approx({"train": 3500, "val": 500, "test": 1000}, abs=90)
    assert set(splits_by_name(["a", "b", "c"]).values()) == {"train", "val", "test"}


@pytest.mark.parametrize("carve", ["by-name", "evenly"])
def test_a_run_keeps_its_splits_under_any_listing_and_when_it_resumes(tones, tmp_path, carve):
    def splits(source):
        return {
            r.item.path: r.split for r in open_source(encoders.load(run), DataConfig((source,))).recordings
        }

    settings = TINY | {"data": tones, "out": (run := tmp_path / "run")}
    cpc.train(cpc.make_config(**settings | {"steps": 1}, carve=carve))
    (tmp_path / "all.csv").write_text("\n".join(["path", *map(str, tones.glob("*/*"))]))
    assert splits(tmp_path / "all.csv") == splits(tones)
    assert Counter(splits(tones).values())["train"] == len(pretrained_on(run))
    assert cpc.train(cpc.make_config(**settings, resume=True)).spec.carve == carve


def test_with_only_train_and_val_val_is_the_test():
    carved = complete_splits(recordings(range(12), ["train"] * 10 + ["val"] * 2))
    assert [r.source for r in carved if r.split == "test"] == [10, 11]
    assert sum(r.split == "val" for r in carved) == 1
    with pytest.raises(InputError, match="no train split"):
        complete_splits(recordings([1], ["test"]))

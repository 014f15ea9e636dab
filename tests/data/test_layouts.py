"""Data as other tools lay it out, and the columns and links that mean something in it."""

import json
import shutil
import sys
import unicodedata

import pandas as pd
import pytest
from helpers import TINY_FLAGS, read_index, tone, write_audio
from hypothesis import given
from hypothesis import strategies as st

import cpc
from cpc.data.config import DataConfig
from cpc.data.listing import list_items
from cpc.modalities.audio.corpus import AUDIO_FILES, audio_corpus
from encoders import InputError
from encoders.io.names import respellings


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def listing(*paths):
    return list_items(DataConfig(paths), AUDIO_FILES)


def brief(items, *columns):
    return [(item.path.name, item.split, *(item.columns.get(name) for name in columns)) for item in items]


@pytest.mark.parametrize(
    "table",
    [
        "file_name,start_time,end_time\na.wav,1.5,4",
        "Audio File,Begin Time (s),End Time (s)\na.wav,1.5,4",
        "filename;onset;offset\na.wav;1,5;4",
        "audio_filepath,offset,duration\na.wav,1.5,2.5",
        "IN FILE,OFFSET,DURATION\na.wav,1.5,2.5",
        "wav,start,stop\na.wav,1.5,4",
        "path,start,dur\na.wav,1.5,2.5",
        "fname,start_ms,end_ms\na,1500,4000",
        "file,from,to,duration\na.wav,1.5,4,60",
        "filepath,start_sample,end_sample,sr\na.wav,12000,32000,8000",
        "ID,duration,wav,start,stop\nx,2.5,a.wav,24000,64000",
        "Audio\n\nimage,sound,startTime,endTime\nbig,a.wav,1.5,4",
    ],
)
def test_other_names_for_a_file_and_its_stretch(tmp_path, table):
    write(tmp_path, {"a.wav": "", "list.csv": table})
    [item] = listing(tmp_path / "list.csv")
    assert (item.path, item.start, item.end) == (tmp_path / "a.wav", 1.5, 4)


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        ("path,duration\na.wav,2.5", None),
        ("path,start_time,end_time\na.wav,1714539600,1714539660", None),
        ("path,from,to\na.wav,Rome,Oslo", None),
        ("path,start_time,end_time\na.wav,05:00:00,05:10:00", "end_time is not in seconds"),
        ("path,offset\na.wav,3", "offset without an end or a duration"),
    ],
)
def test_columns_that_only_look_like_a_stretch_cut_nothing(tmp_path, caplog, table, warning):
    write(tmp_path, {"list.csv": table})
    [item] = listing(tmp_path / "list.csv")
    assert (item.start, item.end) == (None, None) and list(item.columns) == table.split()[0].split(",")[1:]
    assert warning in caplog.text if warning else "WARNING" not in caplog.text


def test_samples_without_their_rate_are_refused(tmp_path):
    write(tmp_path, {"list.csv": "path,start_sample,end_sample\na.wav,0,8000"})
    with pytest.raises(InputError, match="start_sample counts samples"):
        listing(tmp_path / "list.csv")


def test_a_clip_that_was_already_cut_is_read_whole(tmp_path):
    write_audio(tmp_path / "a.wav", tone(440, 2))
    write(tmp_path, {"list.csv": "path,start_seconds,end_seconds\na.wav,30,32"})
    [recording] = audio_corpus(listing(tmp_path / "list.csv"), DataConfig(), 16_000, 1).recordings
    assert (recording.start, recording.length) == (0, 32_000)


def test_a_column_of_file_names_does_not_make_a_table_of_signals_a_manifest(tmp_path):
    rows = "".join(f"log.csv,{n},{n % 7 / 3}\n" for n in range(50))
    write(tmp_path, {"log.csv": "file,time,level\n" + rows})
    assert cpc.make_config(data=tmp_path / "log.csv").model.kind == "series"


@pytest.mark.parametrize("on_disk", ["NFC", "NFD"])
def test_names_and_labels_are_equal_in_any_unicode_form(tmp_path, on_disk):
    composed, apart = (unicodedata.normalize(form, "m\xe9sange") for form in ("NFC", "NFD"))
    path = tmp_path / "data" / unicodedata.normalize(on_disk, f"{composed}/{composed}.wav")
    rows = "".join(f"data/{a}/{b}.wav,{a}\n" for a in (composed, apart) for b in (composed, apart))
    write(tmp_path, {path: "", "list.csv": f"path,{apart}\n{rows}"})
    assert {(item.path, item.columns[composed]) for item in listing(tmp_path / "list.csv")} == {
        (path, composed)
    }
    assert listing(tmp_path / "data")[0].columns == {"folder": composed}


def test_respelled_labels_are_named_and_stay_as_typed(tiny_run, tones, tmp_path, cli):
    labels = ["Great Tit", "great_tit", "1", "1.0", "S", "s", "-1", "", " ", "wren"]
    assert respellings(labels) == [["Great Tit", "great_tit"], ["1", "1.0"]]
    paths = sorted(tones.glob("*/*"))
    write(
        tmp_path,
        {"list.csv": "path,label\n" + "".join(f"{p},{labels[n % 2]}\n" for n, p in enumerate(paths))},
    )
    _, out, error = cli("adapt", tiny_run, "--data", tmp_path / "list.csv", "--out", tmp_path / "out")
    assert "'Great Tit' and 'great_tit'" in error and "2 classes" in out


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
def test_a_folders_metadata_gives_its_columns(tmp_path, name):
    write(tmp_path, dict.fromkeys(["train/x/a.wav", "train/x/b.wav", "test/c.wav"], ""))
    for split, file in (("train", "x/a.wav"), ("test", "c.wav")):
        table, path = pd.DataFrame({"file_name": [file], "label": [7]}), tmp_path / split / name
        if name.endswith("jsonl"):
            table.to_json(path, orient="records", lines=True)
        else:
            getattr(table, f"to_{path.suffix[1:]}")(path, index=False)
    assert cpc.make_config(data=tmp_path).model.kind == "audio"
    expected = [("c.wav", "test", "7", None), ("a.wav", "train", "7", "x"), ("b.wav", "train", None, "x")]
    assert brief(listing(tmp_path), "label", "folder") == expected
    assert brief(listing(tmp_path / "test" / name), "label") == [("c.wav", "train", "7")]


def test_nemo_manifests_with_their_splits(tmp_path, monkeypatch):
    rows = {
        "train": {"audio_filepath": "wavs/a.wav", "offset": 0.1, "duration": 0.2, "label": "yes"},
        "dev": {"audio_filepath": "wavs/b.wav", "duration": 3.1, "label": "no"},
    }
    write(tmp_path, {"wavs/a.wav": "", "wavs/b.wav": ""})
    write(tmp_path, {f"lists/{name}_manifest.json": json.dumps(row) for name, row in rows.items()})
    monkeypatch.chdir(tmp_path)
    items = listing(*(tmp_path / "lists" / f"{name}_manifest.json" for name in rows))
    assert brief(items, "label") == [("a.wav", "train", "yes"), ("b.wav", "val", "no")]
    assert [(item.path.exists(), item.start, item.end) for item in items] == [
        (True, 0.1, 0.3),
        (True, None, None),
    ]


def test_common_voice_keeps_held_out_speakers_out_of_train(tmp_path):
    tables = {
        "train": "A1",
        "dev": "B2",
        "test": "C3",
        "validated": "A1 B2 C3 C4 D5",
        "invalidated": "A6",
        "other": "",
    }
    language = tmp_path / "cv-corpus-17.0" / "en"
    write(language, {f"clips/{number}.mp3": "" for number in range(1, 7)})
    for name, clips in tables.items():
        rows = "".join(f'{speaker}\t{number}.mp3\t"Well, he said\n' for speaker, number in clips.split())
        write(language, {f"{name}.tsv": "client_id\tpath\tsentence\n" + rows})
    expected = [
        ("1.mp3", "train", "A"),
        ("2.mp3", "val", "B"),
        ("3.mp3", "test", "C"),
        ("5.mp3", "train", "D"),
    ]
    for folder in (tmp_path, language.parent, language):
        assert sorted(brief(listing(folder), "speaker")) == expected
    assert listing(language / "dev.tsv")[0].path == language / "clips" / "2.mp3"


KALDI = {
    "wav.scp": "one audio/one.wav\ntwo /usr/bin/flac -c -d -s 'audio/no 2.flac' |\n",
    "segments": "a one 0.00 0.50\nb one 0.5 -1\n\nc two 0 0.75\n",
    "utt2spk": "a ann\nb bob\nc ann\n",
    "spk2gender": "ann f\n",
    "text": "a hello  there\nb\n",
}


def test_a_kaldi_folder_is_embedded(tiny_run, tmp_path, cli):
    for name in ("one.wav", "no 2.flac"):
        write_audio(tmp_path / "audio" / name, tone(440))
    write(tmp_path / "data" / "train_si", KALDI)
    write(tmp_path / "data" / "dev93", {"wav.scp": f"x {write_audio(tmp_path / 'x.wav', tone(440))}"})
    assert cpc.make_config(data=tmp_path / "data").model.kind == "audio"
    assert cli("embed", tiny_run, "--data", tmp_path / "data", "--out", tmp_path / "out")[0] == 0
    columns = ("utterance", "split", "start", "end", "speaker", "gender", "text")
    assert [tuple(row[name] for name in columns) for row in read_index(tmp_path / "out")] == [
        ("x", "val", "0.0", "1.0", "", "", ""),
        ("a", "train", "0.0", "0.5", "ann", "f", "hello  there"),
        ("b", "train", "0.5", "1.0", "bob", "", ""),
        ("c", "train", "0.0", "0.75", "ann", "f", ""),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"wav.scp": "one touch RAN; cat a.wav |"}, "line 1 is a command"),
        ({"wav.scp": "one sox a.wav -t wav - speed 0.9 |"}, "more than decode"),
        ({"wav.scp": "one sph2pipe -f wav -p -c 2 a.sph |"}, "more than decode"),
        ({"wav.scp": "one all.ark:17"}, "Archives are not read"),
        ({"wav.scp": "one a.wav\none b.wav"}, "line 2 repeats one"),
        ({"segments": "a three 0 1"}, "the recording three"),
        ({"segments": "a one 1"}, "line 1 should read"),
        ({"segments": "a one 2 1"}, "must come after"),
        ({"segments": ""}, "lists no utterance"),
    ],
)
def test_a_bad_kaldi_folder_is_refused_and_nothing_is_run(tmp_path, monkeypatch, files, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, KALDI | files)
    with pytest.raises(InputError, match=message):
        listing(tmp_path)
    assert not (tmp_path / "RAN").exists()


@given(st.lists(st.tuples(st.integers(0, 9999), st.integers(1, 9999)), min_size=1, max_size=9))
def test_kaldi_nemo_and_our_own_manifest_agree(tmp_path_factory, spans):
    folder, spans = tmp_path_factory.mktemp("agree"), [(a / 100, b / 100, (a + b) / 100) for a, b in spans]
    rows = [{"audio_filepath": "a.wav", "offset": start, "duration": length} for start, length, _ in spans]
    files = {"a.wav": "", "wav.scp": "r a.wav", "nemo.json": "\n".join(map(json.dumps, rows))}
    files["segments"] = "".join(f"u{n} r {start} {end}\n" for n, (start, _, end) in enumerate(spans))
    files["own.csv"] = "path,start,end\n" + "".join(f"a.wav,{start},{end}\n" for start, _, end in spans)
    write(folder, files)
    for source in (folder, folder / "nemo.json", folder / "own.csv"):
        assert [(i.path, i.start, i.end) for i in listing(source)] == [
            (folder / "a.wav", a, b) for a, _, b in spans
        ]


def test_folders_that_link_within_the_data(tmp_path, caplog):
    write(tmp_path, dict.fromkeys(["all/cat/a.wav", "test/cat/b.wav", "train/dog/c.wav"], ""))
    (tmp_path / "train" / "cat").symlink_to(tmp_path / "all" / "cat")
    (tmp_path / "train" / "best").symlink_to(tmp_path / "train" / "dog")
    (tmp_path / "train" / "up").symlink_to(tmp_path.parent)
    expected = [("b.wav", "test", "cat"), ("a.wav", "train", "cat"), ("c.wav", "train", "dog")]
    assert brief(listing(tmp_path), "folder") == expected and "leaves out train/best" in caplog.text
    (tmp_path / "test" / "dog").symlink_to(tmp_path / "train" / "dog")
    with pytest.raises(InputError, match="are the same folder"):
        listing(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_file_name_that_is_not_utf_8_goes_through_every_command(tones, tmp_path, cli):
    data, run = shutil.copytree(tones, tmp_path / "data"), tmp_path / "run"
    for path in list(data.glob("*/*")):
        path.rename(path.with_name(f"caf\udce9{path.name}"))
    for command in (
        ("train", "--out", run, *TINY_FLAGS),
        ("probe", run),
        ("embed", run, "--out", tmp_path / "features"),
        ("adapt", run, "--out", tmp_path / "predictor"),
        ("predict", tmp_path / "predictor", "--seconds", 0.5, "--out", tmp_path / "found"),
        ("predict", tmp_path / "predictor"),
    ):
        status, out, error = cli(*command, "--data", data)
        assert status == 0, error
    assert out.count("caf\\udce9") == 30 and "caf\\udce9" in read_index(tmp_path / "features")[0]["path"]


def test_a_folder_that_cannot_be_read_names_its_suffixes(tmp_path):
    write(tmp_path, dict.fromkeys(["a.h5", "in/b.H5", "c.zip", "README"], ""))
    with pytest.raises(InputError, match=r"are \.h5 \(2\), no suffix \(1\), \.zip \(1\)"):
        listing(tmp_path)

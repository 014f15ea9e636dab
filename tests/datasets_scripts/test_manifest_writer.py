"""What all the scripts share."""

import subprocess
import sys
from urllib.error import URLError

import pytest
from helpers import ROOT, tone, write_audio

from cpc.cli.dataset import DATA_SETS
from cpc.data.config import DataConfig
from cpc.data.listing import list_items
from cpc.datasets.finding import download
from cpc.modalities.audio.corpus import AUDIO_FILES
from encoders.errors import InputError

DOWNLOADERS = ["cifar10", "imagenette", "librispeech", "mnist", "speech_commands", "spoken_digits", "stl10"]


@pytest.fixture
def digits(tmp_path):
    for name in ("1_theo_0.wav", "2_theo_5.wav"):
        write_audio(tmp_path / "my digits" / name, tone(440, 0.01))
    return tmp_path / "my digits"


@pytest.mark.parametrize("name", [*DOWNLOADERS, "imagenet"])
def test_wrong_root(script, tmp_path, touch, name):
    assert "absent does not exist" in script(name, tmp_path / "absent").error
    assert not (tmp_path / "absent").exists()
    assert "holds no" in script(name, touch(tmp_path, "data.tar.gz")).error
    assert "is a file. Extract it" in script(name, tmp_path / "data.tar.gz").error


@pytest.mark.parametrize("name", DOWNLOADERS)
def test_failed_download(script, served, tmp_path, monkeypatch, name):
    def fail(*_):
        raise URLError("no route")

    monkeypatch.setattr("shutil.copy", fail)
    message = script(name, tmp_path / "new", "--download").error
    assert "no route" in message and "Check the connection" in message


def test_half_an_extraction_is_never_kept(tmp_path, touch):
    def fail(folder):
        touch(folder, "set/half.wav")
        raise EOFError("ended early")

    with pytest.raises(InputError, match="ended early"):
        download(tmp_path, "set", fail)
    assert not (tmp_path / "set").exists()
    download(tmp_path, "set", lambda folder: touch(folder, "set.tar", "set/whole.wav"))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["set", "whole.wav"]


def test_the_trainer_reads_a_manifest_written_through_a_link(script, digits, tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "a" / "b")
    result = script("spoken_digits", digits, out=tmp_path / "link" / "digits.tsv")
    assert result.rows[0]["path"] == "../../my digits/1_theo_0.wav"
    items = list_items(DataConfig(data=(result.manifest,)), AUDIO_FILES)
    assert [(item.path, item.split, item.columns["label"]) for item in items] == [
        (digits / "1_theo_0.wav", "test", "1"),
        (digits / "2_theo_5.wav", "train", "2"),
    ]


def test_a_different_manifest_is_replaced_only_when_asked(script, digits):
    first = script("spoken_digits", digits).rows
    assert script("spoken_digits", digits).rows == first
    (digits / "manifest.tsv").write_text("mine")
    assert "--overwrite" in script("spoken_digits", digits).error
    assert [path.read_text() for path in digits.glob("*manifest*")] == ["mine"]
    assert script("spoken_digits", digits, "--overwrite").rows == first


def test_unusable_out(script, digits):
    assert "--out must name a .tsv file" in script("spoken_digits", digits, out=digits).error
    assert "write elsewhere" in script("spoken_digits", digits, out=digits / "1_theo_0.wav" / "a.tsv").error


def test_a_tab_in_a_name(script, digits, touch):
    assert "cannot hold" in script("spoken_digits", touch(digits, "3_a\tb_7.wav")).error


def test_the_command_lists_every_script_and_refuses_other_names(cli):
    assert {path.stem.replace("_", "-") for path in (ROOT / "datasets").glob("*.py")} == set(DATA_SETS)
    assert all(f"cpc dataset {name}" in cli("dataset", name, "--help")[1] for name in DATA_SETS)
    assert "spoken-digits" in cli("dataset")[1]
    status, _, error = cli("dataset", "writing", "somewhere")
    assert status == 2 and "no data set 'writing'" in error


def test_runs_from_any_folder(digits):
    command = [sys.executable, ROOT / "datasets" / "spoken_digits.py", digits.name]
    done = subprocess.run(command, cwd=digits.parent, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        "Rows of my digits/manifest.tsv: 1 train, 1 test",
        "Next: cpc train --data 'my digits/manifest.tsv' --out runs/spoken-digits",
    ]
    assert "The train split has 1 file; the official one has 2,700" in done.stderr

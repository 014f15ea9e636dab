"""LibriSpeech, Speech Commands and the Free Spoken Digit Dataset."""

import shutil

import pytest

SPEAKERS = (
    ";ID |SEX| SUBSET |MINUTES| NAME\n19 | F | train-clean-100 | 25.19 | A\n60 | M | dev-clean | 8.0 | |B|C\n"
)
UTTERANCES = {
    "dev-clean": "60/7/60-7-0000",
    "test-clean": "61/8/61-8-0001",
    "train-clean-100": "19/9/19-9-0002",
}
COMMANDS = [("val", "no", "bb"), ("train", "yes", "aa"), ("test", "yes", "cc")]


@pytest.fixture
def corpus(tmp_path, touch):
    folder = tmp_path / "data" / "LibriSpeech"
    touch(folder, *(f"{subset}/{name}.flac" for subset, name in UTTERANCES.items()))
    touch(folder / "dev-clean/60/7", "60-7.trans.txt", "._60-7-0000.flac", "60-7-0000.wav")
    touch(folder, "other-audio/1/2/1-2-0000.flac", "dev-clean.tar.gz")
    touch(folder.parent, "test-runs/1/2/1-2-0000.flac")
    (folder / "SPEAKERS.TXT").write_text(SPEAKERS)
    return folder


@pytest.fixture
def commands(tmp_path, touch):
    folder = tmp_path / "data" / "SpeechCommands" / "speech_commands_v0.02"
    touch(folder, *(f"{word}/{speaker}_nohash_0.wav" for _, word, speaker in COMMANDS))
    touch(folder, "_background_noise_/white_noise.wav", "yes/._aa_nohash_0.wav")
    (folder / "validation_list.txt").write_bytes("no/bb_nohash_0.wav\r\n".encode("utf-8-sig"))
    (folder / "testing_list.txt").write_text("yes/cc_nohash_0.wav\n")
    return folder


@pytest.mark.parametrize("place", [".", ".."])
def test_librispeech(script, corpus, place):
    result = script("librispeech", corpus / place, "--download")
    assert result.cells("split", "label", "speaker", "chapter", "sex", "subset") == [
        ("val", "", "60", "7", "M", "dev-clean"),
        ("test", "", "61", "8", "", "test-clean"),
        ("train", "", "19", "9", "F", "train-clean-100"),
    ]
    assert result.rows[0]["path"].endswith("dev-clean/60/7/60-7-0000.flac")
    assert "dev-clean has 1 file; the official one has 2,703" in result.err


def test_librispeech_subset_as_root(script, corpus):
    result = script("librispeech", corpus / "dev-clean")
    assert result.cells("path", "sex") == [("60/7/60-7-0000.flac", "M")]
    assert "No row is in the train split" in result.err


def test_librispeech_chosen_subsets(script, corpus):
    assert "holds no dev-other" in script("librispeech", corpus, "--subsets", "dev-other").error
    assert "Choose from train-clean-100" in script("librispeech", corpus, "--subsets", "clean").error
    assert script("librispeech", corpus, "--subsets", "train-clean-100").cells("speaker") == [("19",)]


def test_librispeech_empty_subset(script, corpus):
    (corpus / "dev-other").mkdir()
    assert "dev-other holds no SPEAKER/CHAPTER" in script("librispeech", corpus).error


@pytest.fixture
def archives(served, tmp_path, touch):
    for subset, name in UTTERANCES.items():
        source = touch(tmp_path / subset / "LibriSpeech", f"{subset}/{name}.flac")
        (source / "SPEAKERS.TXT").write_text(SPEAKERS)
        shutil.make_archive(served / subset, "gztar", source.parent)
    return served


def test_librispeech_download_continues_after_a_failure(script, archives, tmp_path):
    held = (archives / "dev-clean.tar.gz").rename(tmp_path / "held")
    assert "failed" in script("librispeech", tmp_path / "new", "--download").error
    held.rename(archives / "dev-clean.tar.gz")
    (archives / "train-clean-100.tar.gz").unlink()
    result = script("librispeech", tmp_path / "new", "--download")
    assert result.cells("split", "sex") == [("val", "M"), ("test", ""), ("train", "F")]


def test_librispeech_download_joins_the_subsets_in_root(script, corpus, archives):
    shutil.rmtree(corpus / "test-clean")
    result = script("librispeech", corpus, "--download", "--subsets", "dev-clean", "test-clean")
    assert result.rows[1]["path"] == "test-clean/61/8/61-8-0001.flac"


@pytest.mark.parametrize("place", [".", "..", "../.."])
def test_speech_commands(script, commands, place):
    assert script("speech_commands", commands / place).cells("split", "label", "speaker") == COMMANDS


@pytest.mark.parametrize(
    ("content", "message"),
    [("yes/cc_noh", "missing clips: yes/cc_noh"), ("no/bb_nohash_0.wav", "Both lists"), ("\n", "is empty")],
)
def test_speech_commands_bad_list(script, commands, content, message):
    (commands / "testing_list.txt").write_text(content)
    assert message in script("speech_commands", commands).error


def test_speech_commands_missing_list(script, commands):
    (commands / "testing_list.txt").unlink()
    assert "testing_list.txt is missing" in script("speech_commands", commands).error


def test_speech_commands_download(script, commands, served, tmp_path):
    shutil.make_archive(served / "speech_commands_v0.02", "gztar", commands)
    result = script("speech_commands", tmp_path / "new", "--download")
    assert result.cells("split", "label", "speaker") == COMMANDS


@pytest.mark.parametrize("place", ["", "fsdd", "fsdd/recordings"])
def test_spoken_digits(script, tmp_path, touch, place):
    touch(tmp_path / "fsdd/recordings", "0_theo_4.wav", "0_theo_40.wav", "7_ann_lee_5.flac", "._0_theo_4.wav")
    cells = script("spoken_digits", tmp_path / place).cells("split", "label", "speaker")
    assert cells == [("test", "0", "theo"), ("train", "0", "theo"), ("train", "7", "ann_lee")]


def test_spoken_digits_stray_recording(script, tmp_path, touch):
    touch(tmp_path, "0_theo_4.wav", "0_theo_4 (1).wav")
    assert "0_theo_4 (1).wav is not named" in script("spoken_digits", tmp_path).error


def test_spoken_digits_download_after_a_truncated_one(script, served, tmp_path, touch):
    name, root = "free-spoken-digit-dataset-1.0.10/recordings/3_theo_9.wav", tmp_path / "new"
    (served / "v1.0.10.zip").write_bytes(b"PK\3\4")
    assert "The download into" in script("spoken_digits", root, "--download").error
    shutil.make_archive(served / "v1.0.10", "zip", touch(tmp_path / "source", name))
    assert script("spoken_digits", root, "--download").cells("path", "label") == [(name, "3")]


def test_synthetic_speech_replaces_only_its_own_manifest(cli, tmp_path):
    command = ("dataset", "synthetic-speech", "--out", tmp_path, "--speakers", 1, "--utterances", 1)
    assert cli(*command)[0] == cli(*command, "--seed", 1)[0] == 0
    (tmp_path / "manifest.tsv").write_text(own := "path\nmine.wav\n")
    assert "would be lost" in cli(*command)[2] and (tmp_path / "manifest.tsv").read_text() == own

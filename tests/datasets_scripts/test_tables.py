import shutil

import numpy as np
import pytest

import cpc
from cpc.modalities.series.corpus import read_series
from cpc.modalities.tokens.corpus import read_all_documents


@pytest.fixture
def hapt(tmp_path):
    root = tmp_path / "HAPT Data Set"
    for name in ("RawData", "Test"):
        (root / name).mkdir(parents=True)
    for number, recording in enumerate(("exp01_user01", "exp03_user02")):
        for sensor in ("acc", "gyro"):
            values = np.random.default_rng(len(sensor) + 2 * number).normal(size=(40, 3))
            np.savetxt(root / "RawData" / f"{sensor}_{recording}.txt", values)
    (root / "RawData" / "labels.txt").write_text("1 1 5 3 10\n1 1 7 11 40\n3 2 5 1 20\n")
    (root / "activity_labels.txt").write_text("5 STANDING   \r\n7 STAND_TO_SIT \r\n")
    (root / "Test" / "subject_id_test.txt").write_text("2\n2\n")
    return root


def test_hapt_becomes_series_with_a_label_for_each_row(script, hapt):
    result = script("hapt", hapt.parent)
    assert result.cells("split", "subject") == [("train", "01"), ("test", "02")]
    assert "2 recordings" in result.err and "--group subject" in result.out
    config = cpc.make_config(data=result.manifest, group="subject")
    corpus, signals, step = read_series(config.source, config.model)
    first = corpus.samples.held[0]
    assert (signals[::5], step) == (("acc_x", "gyro_z"), 0.02)
    np.testing.assert_allclose(first.values[:, 3:], np.loadtxt(hapt / "RawData/gyro_exp01_user01.txt"), 1e-6)
    assert list(first.tracks["label"]) == [""] * 2 + ["STANDING"] * 8 + ["STAND_TO_SIT"] * 30


def test_hapt_downloads_and_refuses_a_short_file(script, hapt, served, tmp_path):
    name = "smartphone+based+recognition+of+human+activities+and+postural+transitions"
    shutil.make_archive(served / name, "zip", hapt)
    assert len(script("hapt", tmp_path / "new", "--download").rows) == 2
    (hapt / "RawData" / "gyro_exp01_user01.txt").write_text("1 2 3\n")
    assert "does not fit" in script("hapt", hapt).error


def test_trec_downloads_and_keeps_its_byte_that_is_not_utf8(script, served, tmp_path):
    (served / "train_5500.label").write_bytes(b"LOC:city Which sister\xf0city ?\nNUM:date When was it ?\n")
    (served / "TREC_10.label").write_text("HUM:ind Who is it ?\n")
    result = script("trec", tmp_path / "new", "--download")
    config = cpc.make_config(data=result.manifest)
    found = read_all_documents(config.source, config.model)
    assert [
        (each.item.split, found.whole(n), each.item.columns["label"]) for n, each in enumerate(found)
    ] == [
        ("train", "Which sister\xf0city ?", "LOC"),
        ("train", "When was it ?", "NUM"),
        ("test", "Who is it ?", "HUM"),
    ]
    (tmp_path / "new" / "trec" / "TREC_10.label").write_text("<html>Not found</html>")
    assert "not CLASS:fine question" in script("trec", tmp_path / "new").error

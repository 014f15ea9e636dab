"""Text in the encodings that people save it in."""

import pytest
from helpers import sensor_table

import cpc
import encoders
from encoders import InputError
from encoders.io.text import read_text, text_blocks


def table(*labels):
    return "path,label\n" + "".join(f"{row}.wav,{labels[row % len(labels)]}\n" for row in range(300))


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        *(
            ("cp1252", [word])
            for word in ("café", "Größe", "µV", "°C", "naïve", "informação", "“quoted”", "élève")
        ),
        ("cp1251", ["кошка", "собака"]),
        ("cp932", ["いぬ", "ねこ"]),
        ("cp932", ["鳥の声", "ウグイス"]),
        ("cp949", ["안녕하세요", "고양이"]),
        *((encoding, ["猫", "café"]) for encoding in ("utf-8", "utf-8-sig", "utf-16")),
    ],
)
def test_an_encoding_is_detected_whole_and_in_blocks(encoding, labels, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(table(*labels).replace("\n", "\r\n").encode(encoding))
    assert read_text(path) == "".join(text_blocks(path, None, 1001)) == table(*labels)


@pytest.mark.parametrize(("encoding", "label"), [("cp932", "山田"), ("cp1251", "да"), ("utf-16-le", "a")])
def test_where_detection_cannot_tell_the_flag_settles_it(encoding, label, tmp_path):
    (path := tmp_path / "table.csv").write_bytes(table(label).encode(encoding))
    with pytest.raises(InputError, match="`encoding`"):
        read_text(path)
    assert read_text(path, encoding) == table(label)
    path.write_text(table(label), "utf-8")
    assert read_text(path, encoding) == table(label)


def test_one_bad_byte_does_not_garble_the_rest_of_utf_8(tmp_path):
    (path := tmp_path / "table.csv").write_bytes(table("café").encode() + b"last.wav,\xff\n")
    with pytest.raises(InputError, match="UTF-8 with some damaged bytes"):
        read_text(path)
    assert read_text(path, "utf-8") == table("café") + "last.wav,\ufffd\n"


def test_the_flag_reaches_a_manifest_and_a_table_but_is_not_remembered(cli, tones, tmp_path):
    rows = [
        f"{path},{'да' if path.parent.name == 'low' else 'no'}\n" for path in sorted(tones.glob("*/*.wav"))
    ]
    (manifest := tmp_path / "list.csv").write_bytes("".join(["path,label\n", *rows]).encode("cp1251"))
    command = ["train", "--out", tmp_path / "run", "--steps", 0, "--overwrite", "--data"]
    status, _, err = cli(*command, manifest)
    assert status == 2 and "--encoding" in err
    assert "not known" in cli(*command, manifest, "--encoding", "russian")[2]
    assert cli(*command, manifest, "--encoding", "cp1251")[0] == 0
    assert cpc.probe(tmp_path / "run", data=manifest, encoding="cp1251")["confusion"]["classes"] == [
        "no",
        "да",
    ]
    sensor_table().rename(columns={"acc_x": "да"}).to_csv(
        tmp_path / "pump.csv", index=False, encoding="cp1251"
    )
    assert cli(*command, tmp_path / "pump.csv", "--encoding", "cp1251")[0] == 0
    model = encoders.load(tmp_path / "run")
    assert model.signals[0] == "да" and not model.spec.read_with
    assert len(model.embed(tmp_path / "pump.csv", encoding="cp1251"))

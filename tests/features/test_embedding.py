import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_as_embedded, read_index, tone, write_audio
from hypothesis import given
from hypothesis import strategies as st

import cpc.features.embedding
import cpc.modalities.audio.seeking
import encoders
import encoders.io.audio_files
from cpc.data.items import Item
from cpc.features.naming import distinct_names, utterance_ids
from encoders.networks.logmel import SpectralEncoder


@pytest.mark.parametrize(
    ("run", "data", "count", "layer", "pool"),
    [
        ("tiny_run", "tones", 30, "context", "none"),
        ("tiny_run", "tones", 30, "latent", "mean"),
        ("image_run", "pictures", 40, "context", "none"),
        ("image_run", "pictures", 40, "latent", "2x2"),
        ("image_run", "pictures", 40, "latent", "mean"),
    ],
)
def test_batched_features_equal_single_ones(run, data, count, layer, pool, request, tmp_path, cli):
    run, data = request.getfixturevalue(run), request.getfixturevalue(data)
    assert cli("embed", run, "--data", data, "--out", tmp_path, "--layer", layer, "--pool", pool)[0] == 0
    assert_as_embedded(run, tmp_path, count, layer=layer, pool=pool)
    assert all(row["folder"] == Path(row["features"]).parent.name for row in read_index(tmp_path))


@pytest.mark.parametrize("limit", [4000, 1 << 22])
def test_long_resampled_and_lossy_files_and_spans(tiny_run, tmp_path, cli, monkeypatch, limit):
    monkeypatch.setattr(SpectralEncoder, "batch_samples", limit)
    noise = np.random.default_rng(0).normal(0, 0.1, 48_000).astype(np.float32)
    for name, rate in (("a.wav", 16_000), ("a.ogg", 16_000), ("A.flac", 8000)):
        write_audio(
            tmp_path / "data" / "test" / name, noise, rate, **({"subtype": "FLOAT"} if "wav" in name else {})
        )
    assert cli("embed", tiny_run, "--data", tmp_path / "data", "--out", tmp_path / "whole")[0] == 0
    assert_as_embedded(tiny_run, tmp_path / "whole", 3)

    (tmp_path / "spans.csv").write_text("path,start,end\ndata/test/a.wav,0.5,2\ndata/test/a.wav,1,\n")
    assert cli("embed", tiny_run, "--data", tmp_path / "spans.csv", "--out", tmp_path / "spans")[0] == 0
    for row, span in zip(read_index(tmp_path / "spans"), (noise[8000:32_000], noise[16_000:]), strict=True):
        expected = encoders.load(tiny_run).embed(span)
        np.testing.assert_allclose(np.load(tmp_path / "spans" / row["features"]), expected, atol=1e-4)


def test_an_interrupted_job_resumes_and_other_settings_are_refused(tiny_run, tones, tmp_path, cli):
    command, write, calls = (
        ("embed", tiny_run, "--data", tones, "--out", tmp_path),
        cpc.features.embedding._write,
        [],
    )

    def interrupted(*arguments):
        if len(calls) == 12:
            raise KeyboardInterrupt
        calls.append(write(*arguments))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpc.features.embedding, "_write", interrupted)
        assert cli(*command)[0] == 130 and not (tmp_path / "index.csv").exists()
    cut = next(tmp_path.rglob("*.npy"))
    cut.write_bytes(cut.read_bytes()[:-4])
    assert "19 items, and kept 11" in cli(*command)[1]
    status, _, error = cli(*command, "--layer", "latent")
    assert status == 2 and "another layer" in error
    assert_as_embedded(tiny_run, tmp_path, 30)
    assert cli(*command, "--layer", "latent", "--overwrite")[0] == 0
    assert_as_embedded(tiny_run, tmp_path, 30, layer="latent")


@pytest.mark.parametrize("is_of_first_release", [False, True])
def test_only_new_and_changed_items_are_embedded_again(tiny_run, tmp_path, cli, is_of_first_release):
    paths = [write_audio(tmp_path / "data" / "old" / f"{hz}.wav", tone(hz)) for hz in (300, 500, 700)]
    command = ("embed", tiny_run, "--out", out := tmp_path / "out", "--data", tmp_path / "data")
    cli(*command)
    if is_of_first_release:
        (out / "sources.json").unlink()
        assert "0 items, and kept 3" in cli(*command)[1]
    write_audio(paths[0], tone(900))
    paths[1].unlink()
    write_audio(tmp_path / "data" / "500.wav", tone(1100))
    assert "2 items, and kept 1" in cli(*command)[1]
    assert_as_embedded(tiny_run, out, 3)
    assert len(list(out.rglob("*.npy"))) == 4
    status, _, error = cli(*command[:-1], write_audio(tmp_path / "other" / "300.wav", tone(400)))
    assert status == 2 and "another data" in error


@pytest.mark.parametrize("name", ["features.json", "sources.json"])
def test_overwrite_replaces_a_damaged_description(tiny_run, tmp_path, cli, name):
    command = ("embed", tiny_run, "--data", write_audio(tmp_path / "a.wav", tone(440)), "--out", tmp_path)
    cli(*command)
    (tmp_path / name).write_text('{"cut')
    status, _, error = cli(*command)
    assert status == 2 and f"{name} is damaged" in error and "--overwrite" in error
    assert cli(*command, "--overwrite")[0] == 0
    assert_as_embedded(tiny_run, tmp_path, 1)


def test_segments_of_a_lossy_file_take_one_pass_over_it(tiny_run, tmp_path, cli, monkeypatch):
    rng, passes, decode = np.random.default_rng(0), [], cpc.modalities.audio.seeking.decode
    path = write_audio(tmp_path / "long.mp3", rng.normal(0, 0.1, 20 * 16_000))
    spans = [(start / 2, start / 2 + rng.integers(3, 20) / 10) for start in rng.permutation(36)]
    (tmp_path / "spans.csv").write_text("path,start,end\n" + "".join(f"long.mp3,{a},{b}\n" for a, b in spans))
    monkeypatch.setattr(cpc.modalities.audio.seeking, "decode", lambda p: passes.append(p) or decode(p))
    monkeypatch.setattr(cpc.modalities.audio.seeking, "STRETCH_SAMPLES", 50_000)
    monkeypatch.setattr(encoders.io.audio_files, "BLOCK_SAMPLES", 10_000)
    monkeypatch.setattr(SpectralEncoder, "batch_samples", 70_000)
    assert cli("embed", tiny_run, "--data", tmp_path / "spans.csv", "--out", tmp_path / "out")[0] == 0
    assert len(passes) == 2  # The first measures its length.
    model, whole = encoders.load(tiny_run), np.concatenate([sound.samples for sound in decode(path)])
    for row, (start, end) in zip(read_index(tmp_path / "out"), spans, strict=True):
        expected = model.embed(whole[round(16_000 * start) : round(16_000 * end)])
        np.testing.assert_allclose(np.load(tmp_path / "out" / row["features"]), expected, atol=1e-4)


def test_a_users_own_files_are_never_replaced(tiny_run, tones, tmp_path, cli):
    (tmp_path / "index.csv").write_text("mine")
    assert cli("embed", tiny_run, "--data", tones, "--out", tmp_path, "--overwrite")[0] == 2
    assert (tmp_path / "index.csv").read_text() == "mine"


def test_damaged_files_are_named_and_skipped(tiny_run, tones, tmp_path, cli):
    data = shutil.copytree(tones, tmp_path / "data")
    (data / "empty.wav").write_text("no audio")
    content = bytearray(
        write_audio(data / "torn.flac", np.random.default_rng(0).normal(0, 0.1, 400_000)).read_bytes()
    )
    content[len(content) // 4 : len(content) // 4 + 9000] = bytes(9000)
    (data / "torn.flac").write_bytes(content)
    status, _, error = cli("embed", tiny_run, "--data", data, "--out", tmp_path / "out")
    assert status == 0 and "empty.wav" in error and "torn.flac" in error
    assert len(read_index(tmp_path / "out")) == len(list((tmp_path / "out").rglob("*.npy*"))) == 30


def test_manifest_paths_stay_inside_and_labels_stay_text(tiny_run, tmp_path, cli):
    names, labels = ["../up.wav", "in/x.wav", str(tmp_path / "far" / "x.wav")], ["=1+1", "-3", "@ünï"]
    for name in names:
        write_audio((tmp_path / "lists" / name).resolve(), tone(440))
    rows = (json.dumps({"path": name, "label": label}) for name, label in zip(names, labels, strict=True))
    (manifest := tmp_path / "lists" / "m.jsonl").write_text("\n".join(rows))
    out = tmp_path / "deep" / "out"
    assert cli("embed", tiny_run, "--data", manifest, "--out", out)[0] == 0
    assert all(out in file.parents for file in tmp_path.rglob("*.npy"))
    assert_as_embedded(tiny_run, out, 3)
    assert [row["label"] for row in read_index(out)] == ["'=1+1", "-3", "'@ünï"]


PARTS = st.sampled_from(
    ["a", "A", "a.npy", "a.wav", "...", "..wav", "a\\..", "é", "e\u0301", "x" * 250, "\udcff"]
)


@given(
    st.lists(
        st.tuples(st.lists(PARTS, min_size=1, max_size=3), st.sampled_from([None, 1.0, 1.0001])), min_size=1
    )
)
def test_names_are_distinct_and_stay_inside(rows):
    items = [Item(Path("/", *parts), start=start) for parts, start in rows]
    files = [Path(f"{name}.npy".casefold()) for name in distinct_names(items)]
    assert len(set(files)) == len(set(utterance_ids(items))) == len(items)
    assert not set(files) & {parent for file in files for parent in file.parents}
    assert all(not f.is_absolute() and ".." not in f.parts and len(f.name.encode()) < 240 for f in files)

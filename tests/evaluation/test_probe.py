import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, TINY_FLAGS, probe_features, small_model, tone, write_audio, write_tones

import cpc
import encoders
from cpc.cli.probe import describe
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import run_probe
from cpc.evaluation.rows import ProbeRows


def write_manifest(path, files, **columns):
    pd.DataFrame({"path": files, **columns}).to_csv(path, index=False)
    return path


def test_the_command_prints_and_saves_the_score_beside_its_controls(cli, tiny_run, tones, tmp_path):
    status, out, _ = cli("probe", tiny_run, "--data", tones, "--json", tmp_path / "new" / "probe.json")
    result = json.loads((tmp_path / "new" / "probe.json").read_text())
    assert status == 0 and all(word in out for word in ("untrained", "input", "chance", "95% interval"))
    assert (result["accuracy"], result["balanced_accuracy"]) == (1, 1)
    assert result["interval"] == pytest.approx([0.025 ** (1 / 6), 1])
    assert result["controls"] == {"chance": 4 / 6, "input": 1, "untrained": 1}
    assert "Pretraining did not help" in out
    for gain in result["gains"].values():
        gain |= {"difference": 0.1, "above": False}
    assert "Pretraining may have helped" in describe(result)
    expected = {"label": "folder", "pool": "mean", "layer": "context", "test_recordings_in_pretraining": 0}
    assert expected.items() <= result["protocol"].items()


def test_the_untrained_control_is_the_run_at_step_zero(synthetic, tmp_path):
    source, results = DataConfig((synthetic / "manifest.tsv",)), []
    for steps in (0, 5):
        out = tmp_path / str(steps)
        cpc.train(
            cpc.make_config("speech-small", data=source.data, out=out, **TINY | {"steps": steps, "seed": 4})
        )
        results.append(run_probe(out, ProbeConfig(source, segments=synthetic / "phones.tsv", device="cpu")))
    assert (
        results[0]["accuracy"] == results[0]["controls"]["untrained"] == results[1]["controls"]["untrained"]
    )
    assert results[1]["accuracy"] != results[0]["accuracy"] > results[0]["controls"]["chance"] + 0.1
    assert not results[0]["gains"]["untrained"]["above"]


def test_shuffled_labels_give_chance(tiny_run, synthetic, tmp_path):
    phones = pd.read_csv(synthetic / "phones.tsv", sep="\t")
    phones.assign(phone=np.random.default_rng(0).permutation(phones.phone)).to_csv(
        tmp_path / "p.csv", index=False
    )
    result = run_probe(
        tiny_run, ProbeConfig(DataConfig((synthetic / "manifest.tsv",)), segments=tmp_path / "p.csv")
    )
    assert result["accuracy"] == pytest.approx(result["controls"]["chance"], abs=0.06)
    assert not result["gains"]["chance"]["above"]


def test_test_labels_choose_nothing_and_unlabelled_items_are_counted(tiny_run, tones, tmp_path):
    files, results = sorted(tones.glob("*/*.wav")), []
    splits = (["train"] * 9 + ["val"] * 2 + ["test"] * 4) * 2
    for flip in (False, True):
        labels = [
            (path.parent.name == "low") ^ (flip and split == "test")
            for path, split in zip(files, splits, strict=True)
        ]
        manifest = write_manifest(tmp_path / "m.csv", files, split=splits, label=["", "", *labels[2:]])
        results.append(run_probe(tiny_run, ProbeConfig(DataConfig((manifest,)), layer="latent", pool="none")))
    assert results[0]["protocol"]["fits"] == results[1]["protocol"]["fits"]
    assert results[0]["accuracy"] == pytest.approx(1 - results[1]["accuracy"])
    assert results[0]["protocol"]["unlabelled"]["recordings"] == 2
    assert results[0]["protocol"]["test_recordings_in_pretraining"] > 0


def test_recordings_are_recognised_by_content_not_by_name(tmp_path):
    rng = np.random.default_rng(0)
    files = [
        write_audio(tmp_path / "data" / c / f"{i}.wav", rng.normal(0, 0.1, 8000))
        for c in "ab"
        for i in range(10)
    ]
    cpc.train(cpc.make_config("speech-small", data=tmp_path / "data", out=tmp_path / "run", **TINY))
    spans = write_manifest(
        tmp_path / "m.csv", files, label=[0, 1] * 10, end=0.4, split=["train"] * 8 + ["test"] * 12
    )
    same, other = (
        run_probe(tmp_path / "run", ProbeConfig(DataConfig((data,)))) for data in (tmp_path / "data", spans)
    )
    assert same["protocol"]["test_recordings_in_pretraining"] == 0
    assert other["protocol"]["test_recordings_in_pretraining"] >= 6


@pytest.mark.parametrize("encoder", ["mel", "waveform"])
def test_rows_are_the_embedded_frames_with_the_label_at_their_time(encoder, tmp_path):
    model, clip = small_model(encoder).eval(), np.concatenate([tone(500, 0.6), tone(3000, 0.4)])
    files = [write_audio(tmp_path / f"{i}.wav", clip[: 16_000 - 40 * i]) for i in range(3)]
    manifest = write_manifest(tmp_path / "m.csv", files, split=["train", "val", "test"], start=[0, 0.25, 0])
    (tmp_path / "a.ctm").write_text("".join(f"{i} 1 0.1 0.5 low\n{i} 1 0.6 0.39 high\n" for i in range(3)))
    for pool in ("none", "mean"):
        features = ProbeRows(
            model, ProbeConfig(DataConfig((manifest,)), segments=tmp_path / "a.ctm", pool=pool)
        )
        task, rows, mel = features.rounds[0].task, probe_features(features), probe_features(features, "input")
        frames = model.embed(files[2])
        times = model.frame_times(len(frames))
        parts = [frames[(start <= times) & (times < end)] for start, end in ((0.1, 0.6), (0.6, 0.99))]
        expected = torch.cat([part.mean(0, keepdim=True) if pool == "mean" else part for part in parts])
        torch.testing.assert_close(rows[-task.sizes[2] :], expected, atol=1e-4, rtol=0)
        assert ((mel.argmax(1) > 20) != task.labels).sum() <= (3 if pool == "none" else 0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--label", "species"], "no such column. The columns are folder"),
        (["--group", "folder"], "Nothing labelled falls in test"),
        (["--segments", "absent.tsv"], "absent.tsv is not a file"),
        (["--device", "cuda:99"], "not available"),
        (["--layer", "z"], "latent"),
    ],
)
def test_bad_input_exits_with_one_message(cli, tiny_run, tones, flags, message):
    status, out, err = cli("probe", tiny_run, "--data", tones, *flags)
    assert (status, out) == (2, "") and message in err


@pytest.mark.parametrize(("labels", "message"), [(["x"] * 30, "needs 2 to"), (range(30), "nothing to score")])
def test_labels_that_cannot_be_learned_are_refused(tiny_run, tones, tmp_path, labels, message):
    manifest = write_manifest(tmp_path / "m.csv", sorted(tones.glob("*/*.wav")), label=labels)
    with pytest.raises(encoders.InputError, match=message):
        run_probe(tiny_run, ProbeConfig(DataConfig((manifest,))))


def test_the_default_preset_hears_ultrasound_and_a_speech_preset_warns(cli, tmp_path):
    data = write_tones(
        tmp_path / "bats", {"noctule": 35e3, "pipistrelle": 55e3}, 40, rate=192_000, seconds=0.4
    )
    assert (
        cli("train", "--data", data, "--out", tmp_path / "default", "--steps", 10, "--batch-size", 4)[0] == 0
    )
    assert encoders.load(tmp_path / "default").sample_rate == 192_000
    status, _, err = cli(
        "train", "--data", data, "--out", tmp_path / "speech", "--preset", "speech-small", *TINY_FLAGS
    )
    assert status == 0 and "discards" in err
    default, speech = (
        run_probe(tmp_path / run, ProbeConfig(DataConfig((data,)))) for run in ("default", "speech")
    )
    assert default["accuracy"] == 1 and default["gains"]["chance"]["above"]
    assert not speech["gains"]["chance"]["above"]


def test_real_textgrids(tiny_run, librispeech):
    folder = librispeech / "mfa-sample"
    result = run_probe(tiny_run, ProbeConfig(DataConfig((folder,)), segments=folder))
    assert result["protocol"]["classes"] > 40 and result["gains"]["chance"]["above"]

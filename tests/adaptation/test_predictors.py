import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from helpers import (
    CALLS,
    ROOT,
    TINY_TOKENS,
    field_recording,
    small_model,
    stripes,
    tone,
    write_audio,
    write_image,
    write_tones,
)

import cpc
import encoders
from cpc.adaptation.config import AdaptConfig
from cpc.adaptation.examples import find_examples
from cpc.adaptation.targets import read_targets
from cpc.adaptation.tuning import trained_weights
from cpc.data.alignments import read_alignments
from cpc.data.config import DataConfig
from cpc.modalities.image.source import ImageSource
from encoders import InputError

KINDS = [
    ("tiny_run", "tones"),
    ("image_run", "pictures"),
    ("series_run", "sensors"),
    ("token_run", "questions"),
]
QUICKLY = {"tune_steps": 3, "learning_rates": [1e-3]}


def manifest(folder, tones, labels):
    pd.DataFrame({"path": sorted(tones.rglob("*.wav")), "label": labels}).to_csv(
        folder / "list.csv", index=False
    )
    return folder / "list.csv"


@pytest.mark.parametrize("head", ["ridge", "prototypes", "logistic", "gaussian"])
def test_a_predictor_stands_alone_and_gives_names_as_typed(head, tiny_run, tones, cli, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    listed = manifest(tmp_path, tones, ["=NA"] * 3 + [""] * 12 + ["007"] * 9 + [""] * 6)
    status, out, err = cli(
        "adapt", run, "--data", listed, "--out", tmp_path / "p", "--head", head, "--refine"
    )
    assert status == 0 and "accuracy 100.0%" in out and "empty for 18 recordings" in err
    shutil.rmtree(run)
    moved = (tmp_path / "p").rename(tmp_path / "moved")
    table = cpc.predict(moved, data=write_tones(tmp_path / "new", {"a": 3000, "b": 500}, 2))
    assert list(table.prediction) == ["=NA"] * 2 + ["007"] * 2
    np.testing.assert_allclose(table[["p(007)", "p(=NA)"]].sum(axis=1), 1)
    assert ",'=NA," in cli("predict", moved, "--data", tmp_path / "new")[1]


@pytest.mark.parametrize(("run", "data"), KINDS)
@pytest.mark.parametrize("loss", ["prototypical", "cross-entropy", "supcon"])
def test_every_kind_fine_tunes_its_last_block_and_nothing_else(run, data, loss, request, tmp_path):
    run, data = map(request.getfixturevalue, (run, data))
    facts = cpc.adapt(run, data=data, out=tmp_path, fine_tune="last", loss=loss, **QUICKLY)
    before, after = (encoders.load(each).state_dict() for each in (run, tmp_path / "model"))
    changed = {name.rpartition(".")[0] for name in before if not torch.equal(before[name], after[name])}
    dilated = {"context.norm", *(f"context.blocks.3.{part}" for part in ("norm", "convolution", "mix"))}
    last_context = dilated if "context.norm.bias" in before else {"context.rnn"}
    assert changed == ({"encoder.net.4", "encoder.net.5"} if facts["layer"] == "latent" else last_context)
    assert facts["expected"]["accuracy"] > 0.7 and set(cpc.predict(tmp_path, data=data).prediction) == set(
        facts["classes"]
    )


def test_blocks_count_back_through_the_context_into_the_encoder():
    model = small_model("waveform", "transformer")
    names = {id(weight): name for name, weight in model.named_parameters()}
    one, four = (
        {".".join(names[id(each)].split(".")[:3]) for each in trained_weights(model, n)} for n in (1, 4)
    )
    assert one == {"context.blocks.1", "context.norm.weight", "context.norm.bias"}
    assert {name for name in four if name.startswith("encoder")} == {"encoder.convs.4", "encoder.norms.4"}


def test_fine_tuning_learns_what_the_frozen_model_misses(image_run, tmp_path):
    """The label is the exclusive or of two plain features, so the frozen class means coincide."""
    rng = np.random.default_rng(0)
    for number in range(120):
        upright, bright = number % 2, number // 2 % 2
        image = stripes(rng, upright) // 2 + np.uint8(120 * bright)
        write_image(tmp_path / "ab"[upright ^ bright] / f"{number}.png", image)
    settings = {"data": tmp_path, "shots": 30, "episodes": 1, "pool": "mean", "head": "prototypes"}
    tuning = {"fine_tune": "all", "tune_steps": 40, "learning_rates": [5e-3], "scratch": False}
    frozen, tuned = (
        cpc.fewshot(image_run, **settings, **each)["curve"][0]["scores"] for each in ({}, tuning)
    )
    assert tuned["tuned"]["accuracy"]["value"] > frozen["model"]["accuracy"]["value"] + 0.2
    assert tuned["model"] == frozen["model"]


def test_base_classes_tune_the_model_and_must_be_other_classes(tiny_run, tones, tmp_path):
    base, settings = write_tones(tmp_path / "base", {"x": 800, "y": 1500}, 4), QUICKLY | {"fine_tune": "all"}
    facts = cpc.adapt(tiny_run, data=tones, base=base, out=tmp_path / "p", **settings)
    assert facts["model"] != cpc.adapt(tiny_run, data=tones, out=tmp_path / "frozen")["model"]
    with pytest.raises(InputError, match="`base` must hold other classes"):
        cpc.adapt(tiny_run, data=tones, base=tones, out=tmp_path / "q", **settings)


@pytest.mark.parametrize("settings", [{}, QUICKLY | {"fine_tune": "last"}])
def test_regression_gives_intervals(settings, tiny_run, tmp_path):
    pitches = np.random.default_rng(0).uniform(1, 1.5, 40).round(3)
    paths = [write_audio(tmp_path / f"{n}.wav", tone(1000 * each, 0.3)) for n, each in enumerate(pitches)]
    labels = ["NA", *(str(each).replace(".", ",") for each in pitches[1:30])]
    pd.DataFrame({"path": paths[:30], "khz": labels}).to_csv(tmp_path / "list.csv", sep=";")
    expected = cpc.adapt(
        tiny_run, data=tmp_path / "list.csv", label="kHz", decimal="comma", out=tmp_path / "p", **settings
    )["expected"]
    assert expected["error"] < expected["error_of_the_mean"] / 2
    table, narrow = (cpc.predict(tmp_path / "p", data=paths[30:], coverage=each) for each in (0.9, 0.5))
    assert ((table.low < pitches[30:]) & (pitches[30:] < table.high)).mean() >= 0.7
    assert ((table.low < narrow.low) & (narrow.low < table.prediction)).all()


RAVEN = (
    "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tNotes\tSpecies\n"
)
MARKS = {
    "dawn.txt": "".join(f"{a:f}\t{b:f}\t{name}\n\\\t100.0\t900.0\n" for a, b, name in CALLS),
    "Label Track.txt": "".join(f"{a:f}\t{b:f}\t{name}\r\n" for a, b, name in CALLS).replace(".", ","),
    "dawn.Table.1.selections.txt": RAVEN
    + "".join(
        f"1\t{view} 1\t1\t{a}\t{b}\t0\t9\tfaint\t{name}\n"
        for a, b, name in CALLS
        for view in ("Waveform", "Spectrogram")
    ),
    "all.txt": "Selection\tBegin Time (s)\tEnd Time (s)\tBegin Path\tFile Offset (s)\tAnnotation\n"
    + "".join(f"1\t{a + 600}\t{b + 600}\tC:\\field\\dawn.wav\t{a}\t{name}\n" for a, b, name in CALLS),
}


@pytest.mark.parametrize("name", MARKS)
def test_marks_of_audacity_and_raven_are_read(name, tmp_path):
    (tmp_path / name).write_text(MARKS[name], newline="")
    rates = {tmp_path / "dawn.wav": 16_000} | ({} if "Track" in name else {tmp_path / "dusk.wav": 16_000})
    found = read_alignments(tmp_path / name if "Track" in name else tmp_path, rates)
    assert {path.name: each.segments for path, each in found.items()} == {"dawn.wav": CALLS}


def test_marks_in_one_long_recording_find_the_calls_in_another(cli, tmp_path):
    # Stored, because so small a model finds every call only with some of training's random draws.
    run = ROOT / "tests" / "fixtures" / "tones-model"
    field_recording(tmp_path / "dawn.wav", CALLS, 0)
    (tmp_path / "dawn.txt").write_text(MARKS["dawn.txt"])
    marked = ["--data", tmp_path / "dawn.wav", "--segments", tmp_path / "dawn.txt", "--background", "quiet"]
    status, out, _ = cli("adapt", run, *marked, "--out", tmp_path / "p")
    assert status == 0 and "average precision 1.000" in out and "10 groups" in out
    assert "better than chance" not in out
    assert cli("fewshot", run, *marked, "--episodes", 2, "--shots", 2, "--json", tmp_path / "f.json")[0] == 0
    calls = [(4.2, 4.7, "owl"), (20.1, 21.6, "wren")]
    new = field_recording(tmp_path / "dusk.wav", calls, 1)
    (tmp_path / "truth.txt").write_text("".join(f"{a}\t{b}\t{name}\n" for a, b, name in calls))
    flags = ["predict", tmp_path / "p", "--data", new, "--out", tmp_path / "found", "--threshold", 0.85]
    status, out, _ = cli(*flags, "--segments", tmp_path / "truth.txt")
    assert status == 0 and float(out.split("average precision ")[1][:5]) > 0.85
    for name in ("dusk.labels.txt", "dusk.selections.txt"):
        events = read_alignments(tmp_path / "found" / name, {new: 16_000})[new].segments
        assert [text for *_, text in events] == ["owl", "wren"]
        np.testing.assert_allclose([each[:2] for each in events], [each[:2] for each in calls], atol=0.25)
    assert "2 events for 2 true ones: precision 1.00, recall 1.00, F1 1.00, 0.0 false alarms" in out
    events = pd.read_csv(tmp_path / "found" / "events.csv")
    assert list(events) == ["path", "start", "end", "label", "confidence"] and set(events.path) == {str(new)}
    assert "--overwrite" in cli(*flags)[2]
    assert (
        "would be lost" in cli(*flags, "--overwrite", "--segments", tmp_path / "found" / "dusk.labels.txt")[2]
    )


def test_a_selection_ends_below_its_recordings_highest_frequency(tiny_run, cli, tmp_path):
    marked = field_recording(tmp_path / "dawn.wav", CALLS, 0)
    (tmp_path / "dawn.txt").write_text(MARKS["dawn.txt"])
    cpc.adapt(tiny_run, data=marked, segments=tmp_path / "dawn.txt", out=tmp_path / "p", keep=1)
    soundfile.write(tmp_path / "low.wav", soundfile.read(marked)[0][:64_000:2], 8000)
    assert cli("predict", tmp_path / "p", "--data", tmp_path / "low.wav", "--out", tmp_path / "found")[0] == 0
    assert set(pd.read_table(tmp_path / "found" / "low.selections.txt")["High Freq (Hz)"]) == {4000}


def test_a_predictor_of_arbitrary_labels_is_not_called_better_than_chance(tiny_run, tones, cli, tmp_path):
    listed = manifest(tmp_path, tones, ["a", "b"] * 15)
    status, out, _ = cli("adapt", tiny_run, "--data", listed, "--out", tmp_path / "p")
    assert status == 0 and "not shown to be better than chance" in out


def test_what_cannot_be_held_out_gets_no_score(tiny_run, tones, tmp_path):
    """A class with one item, and classes that are each one recording."""
    listed = manifest(tmp_path, tones, ["a"] * 4 + [""] * 25 + ["b"])
    assert cpc.adapt(tiny_run, data=listed, out=tmp_path / "p")["expected"] is None
    for seed, name in enumerate(("dawn", "dusk")):
        field_recording(tmp_path / "field" / f"{name}.wav", [], seed)
        (tmp_path / "field" / f"{name}.txt").write_text(
            "".join(f"{a:f}\t{b:f}\t{name}\n" for a, b, _ in CALLS)
        )
    assert (
        cpc.adapt(tiny_run, data=tmp_path / "field", segments=tmp_path / "field", out=tmp_path / "q")[
            "expected"
        ]
        is None
    )


def test_windows_that_share_samples_share_a_group(tiny_run, tmp_path):
    field_recording(tmp_path / "dawn.wav", [], 0)
    marks = (
        f"{3.1 * n + shift:f}\t{3.1 * n + shift + 0.1:f}\t{n % 2}\n"
        for n in range(1, 10)
        for shift in (-0.1, 0.1)
    )
    (tmp_path / "dawn.txt").write_text("".join(marks))
    config = AdaptConfig(DataConfig((tmp_path / "dawn.wav",)), segments=tmp_path / "dawn.txt", seconds=1)
    groups = find_examples(encoders.load(tiny_run), config).groups[:18]
    assert (groups[::2] == groups[1::2]).all() and len(set(groups)) == 9


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ("0 1 2 0 1 2", None, ["0", "1", "2"]),
        ("007 012 9", None, ["007", "012", "9"]),
        ("1.5 2.25 3 NA 7", None, None),
        ("5 10 20 5", "classes", ["10", "20", "5"]),
        ("5 10 20 5", "regression", None),
    ],
)
def test_numbers_become_classes_or_measurements(labels, task, classes):
    assert read_targets(np.array(labels.split(), object), "label", task).classes == classes


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        (["a"] * 30, [], "label has 1: a. Label another class, choose another --label"),
        ([""] * 30, [], "No item has a label"),
        ([10, 25, 40] * 10, [], "--task classes or --task regression"),
        (["a", "b"] * 15, ["--task", "regression"], "needs numbers"),
        (["1,200", "950", "2,450"] * 10, ["--task", "regression"], "--decimal"),
        (["<0.5", *np.arange(29) / 7], [], "but also '<0.5'"),
        (["a", "b"] * 15, ["--refine"], "--unlabelled"),
        (["a", "b"] * 15, ["--head", "forest"], "is no head"),
        (["a", "b"] * 15, ["--background", "x"], "--segments"),
        (["a", "b"] * 15, ["--loss", "supcon"], "--fine-tune"),
    ],
)
def test_bad_labels_name_the_cause_and_the_flag(labels, flags, message, tiny_run, tones, cli, tmp_path):
    status, _, err = cli(
        "adapt", tiny_run, "--data", manifest(tmp_path, tones, labels), "--out", tmp_path / "p", *flags
    )
    assert status == 2 and message in err


def test_unlabelled_data_is_never_read_for_labels_and_a_predictor_is_not_lost(tiny_run, tones, tmp_path):
    more, out = write_tones(tmp_path / "more", {"other": 500}, 3), tmp_path / "p"
    assert cpc.adapt(tiny_run, data=tones, unlabelled=more, refine=True, out=out)["classes"] == [
        "high",
        "low",
    ]
    with pytest.raises(InputError, match="`overwrite`"):
        cpc.adapt(tiny_run, data=tones, out=out)
    with pytest.raises(InputError, match="Label another class"):
        cpc.adapt(tiny_run, data=more, out=out, overwrite=True)
    assert len(cpc.predict(out, data=more)) == 3
    (out / "fitted.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="damaged"):
        cpc.predict(out, data=more)


def test_with_only_train_and_val_no_predictor_learns_from_val(image_run, pictures, tmp_path):
    for number, path in enumerate(sorted(pictures.glob("*/*"))):
        (folder := tmp_path / "data" / ("train" if number % 4 else "val") / path.parent.name).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(path, folder)
    assert cpc.adapt(image_run, data=tmp_path / "data", out=tmp_path / "predictor")["examples"] == 30


def test_fine_tuning_names_an_image_that_turns_out_to_be_damaged(image_run, pictures, tmp_path, monkeypatch):
    read = ImageSource.read
    monkeypatch.setattr(ImageSource, "read", lambda *arguments: [None, *list(read(*arguments))[1:]])
    with pytest.raises(encoders.InputError, match=r"Cannot read .*\.png"):
        cpc.adapt(image_run, data=pictures, out=tmp_path, fine_tune="all", learning_rates=[1e-3])


@pytest.mark.parametrize(("low", "background"), [("", "rest"), ("[noise]", None)])
def test_the_test_score_counts_every_class(low, background, tiny_run, tones, tmp_path):
    paths = sorted(tones.rglob("*.wav"))
    labels = ["high" if path.parent.name == "high" else low for path in paths]
    table = pd.DataFrame({"path": paths, "label": labels, "split": ["train", "train", "test"] * 10})
    table.to_csv(listed := tmp_path / "clips.csv", index=False)
    assert cpc.adapt(tiny_run, data=listed, background=background, out=tmp_path / "p")["test"]["rows"] == 10
    with pytest.raises(InputError, match="between 0 and 1"):
        cpc.predict(tmp_path / "p", data=listed, threshold=50)


def test_symbols_with_spaces_get_the_same_answer_in_a_list_as_alone(tmp_path):
    rng, events = np.random.default_rng(0), ["door open", "door shut", "light on", "light off"]
    pd.DataFrame({"event": rng.choice(events, 2000)}).to_csv(log := tmp_path / "log.csv", index=False)
    model = cpc.train(cpc.make_config(data=log, out=tmp_path / "run", **TINY_TOKENS))
    logs = [rng.choice(events[first : first + 2], 12).tolist() for first in (0, 2) * 6]
    cpc.adapt(model, data=logs, labels=["door", "light"] * 6, out=tmp_path / "p")
    predictor = cpc.load_predictor(tmp_path / "p")
    assert [predictor.predict_proba(each).argmax() for each in logs] == [0, 1] * 6
    alone = [predictor.predict_proba(each).max() for each in logs]
    np.testing.assert_allclose(cpc.predict(predictor, data=logs).confidence, alone, atol=1e-4)

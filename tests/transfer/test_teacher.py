import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import (
    EXACT,
    NO_AUGMENTATION,
    TINY,
    TINY_CELLS,
    TINY_FLAGS,
    TINY_SERIES,
    TINY_TOKENS,
    backward,
    crash_in_update,
    first_part,
    last_checkpoint,
    read_metrics,
    tone,
    write_audio,
)
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import cpc
import encoders
from cpc.data.batch import Batch
from cpc.data.teacher_targets import Stretches
from cpc.modalities import teacher_input
from cpc.objective.taught import TEMPERATURE, TeacherScorer, teacher_frames
from cpc.training import teacher_pass
from cpc.training.learner import Learner
from cpc.training.setup import set_up
from encoders import Geometry, InputError
from encoders.models.hub import licence_in
from encoders.models.sequence import SequenceModel

CPU = torch.device("cpu")
PAIRS = EXACT | {
    "preset": "audio-conv",
    "conv_channels": (4, 8),
    "context_dim": 8,
    "steps": 6,
    "batch_size": 4,
}
STUDENTS = {
    "tones": TINY | {"preset": "speech-small"},
    "pictures": TINY_CELLS,
    "sensors": TINY_SERIES,
    "questions": TINY_TOKENS,
}
TEACHERS = [("tones", "whisper"), ("pictures", "dinov2"), ("questions", "bert")]
TEACHERS += [("tones", "tiny_run"), ("pictures", "image_run"), ("sensors", "series_run")]
TEACHERS += [("questions", "token_run")]


def folder_of(teacher, request):
    return (
        request.getfixturevalue(teacher)
        if teacher.endswith("run")
        else request.getfixturevalue("tiny_model")(teacher)[0]
    )


@pytest.fixture
def unreduced(monkeypatch, tmp_path_factory):
    """The targets are then the teacher's first features, as they are."""
    monkeypatch.setenv("CPC_CACHE_DIR", str(tmp_path_factory.mktemp("unreduced")))
    monkeypatch.setattr(
        teacher_pass, "principal_components", lambda rows, dim: torch.eye(rows.shape[1] + 1, dim)
    )


def targets_of(setup, step=0):
    learner = Learner(setup.model, setup.config, CPU)
    batch = first_part(learner, drawn := setup.batch(step), step).batch
    return drawn, batch, teacher_frames(batch.teacher_bits, batch.teacher_places, torch.float32)


class Mean(torch.nn.Module):
    """On a ramp, a frame's mean tells the time of its centre."""

    def __init__(self, hop, field):
        super().__init__()
        self.geometry, self.gain = Geometry(hop, field), torch.nn.Parameter(torch.ones(1))

    def forward(self, x):
        return self.gain * x.unfold(1, self.geometry.receptive_field, self.geometry.hop).mean(3)


@pytest.mark.parametrize(("rate", "hop"), [(16_000, 320), (8000, 24), (22_050, 700)])
def test_each_frame_gets_the_teachers_features_of_its_own_time(rate, hop, unreduced, tmp_path, monkeypatch):
    """The rows are stretches of files, two of which overlap, and the teacher reads each in several pieces."""
    monkeypatch.setattr(teacher_input, "PIECE_FRAMES", 30)
    for number in range(3):
        write_audio(tmp_path / f"{number}.wav", np.arange(64_000) / 64_000, subtype="FLOAT")
    rows = ["0.wav,train,0.3,2.5", "0.wav,train,2,3.7", "1.wav,train,1.234,3.9", "2.wav,val,0,4"]
    (data := tmp_path / "rows.csv").write_text("\n".join(["path,split,start,end", *rows]))
    settings = TINY | {"data": data, "negatives": "batch", "batch_size": 16}
    config = cpc.make_config(
        "speech-small", **settings | {"sample_rate": rate, "steps": 0}, out=tmp_path / "t"
    )
    teacher = cpc.train(config, encoder=Mean(hop, 2 * hop + 1))
    setup = set_up(cpc.make_config("speech-small", **settings, teacher_layers=["latent"]), teacher=teacher)
    drawn, _, targets = targets_of(setup)
    seconds = (drawn.starts[:, None] + setup.model.geometry.centres(np.arange(targets.shape[1]))) / 16_000
    errors = np.abs(4 * targets[..., 0].numpy() - seconds)[:, 3:-6]
    assert np.median(errors) < 1e-3 and errors.max() < 4e-3


def test_a_time_warp_moves_the_targets_with_the_signal(unreduced, tmp_path):
    for number in range(12):
        np.save(tmp_path / f"{number}.npy", np.arange(600, dtype=np.float32)[:, None] + number)
    settings = TINY_SERIES | {"data": tmp_path, "negatives": "batch", "frame_samples": 8, "window_frames": 16}
    teacher = cpc.train(
        cpc.make_config("series-small", **settings | {"steps": 0}, out=tmp_path / ".t"), encoder=Mean(3, 5)
    )
    config = cpc.make_config("series-small", **settings, time_warp=0.5, teacher_layers=["latent"])
    setup = set_up(config, teacher=teacher)
    _, batch, targets = targets_of(setup)
    warped = batch.x[:, :1, 0] + batch.context_draws["time_warp"].unfold(1, 8, 4).mean(2)
    scaler = teacher.encoder.scaler
    errors = (targets[..., 0] * scaler.deviation + scaler.mean - warped).abs()
    assert errors[torch.arange(errors.shape[1]) < batch.frames[:, None] - 1].max() < 1.5


def test_each_image_gets_the_teachers_vector(unreduced, tiny_model, pictures):
    name = tiny_model("dinov2")[0]
    setup = set_up(cpc.make_config(data=pictures, teacher=name, **TINY_CELLS))
    (drawn, _, targets), teacher = targets_of(setup), encoders.load(name)
    files = {source: item.path for source, item in zip(setup.train._sources, setup.seen.items, strict=True)}
    expected = torch.stack([teacher.embed(files[source], pool="cls") for source in drawn.sources])
    torch.testing.assert_close(targets[:, 0], expected, atol=3e-3, rtol=0)


def test_each_word_gets_the_mean_of_the_teachers_tokens_in_it(unreduced, tiny_model):
    """The student does not know the rare word, and the teacher cuts it in two."""
    texts, name = ["rain is the wind"] * 30, tiny_model("bert")[0]
    config = cpc.make_config(
        kind="tokens", teacher=name, teacher_layers=["2"], max_vocabulary=2, **TINY_TOKENS | EXACT
    )
    targets = targets_of(set_up(config, [text.replace("wind", "clouds") for text in texts]))[2]
    theirs = encoders.load(name).embed("rain is the clouds")
    torch.testing.assert_close(
        targets[0, :4], torch.cat([theirs[1:4], theirs[4:6].mean(0, True)]), atol=3e-3, rtol=0
    )


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(1, 9)), min_size=1, max_size=9))
def test_stretches_cover_the_recordings_and_nothing_else(rows):
    joined = [each.tolist() for each in Stretches.covering(*np.array(rows).T)[1:]]
    stretches = [{(s, at + n) for n in range(length)} for s, at, length in zip(*joined, strict=True)]
    recordings = [{(s, at + n) for n in range(length)} for s, at, length in rows]
    assert sum(map(len, stretches)) == len(set().union(*recordings)) == len(set().union(*stretches))
    assert all(any(own <= each for each in stretches) for own in recordings)


def test_the_components_are_scikit_learns():
    rows = torch.randn(300, 6) @ torch.randn(6, 6) * torch.arange(1, 7) + 5
    matrix = teacher_pass.principal_components(rows, 3)
    expected = PCA(3).fit_transform(StandardScaler().fit_transform(rows.double().numpy()))
    np.testing.assert_allclose(rows @ matrix[:-1] + matrix[-1], expected, atol=1e-4)


def test_the_loss_is_that_of_a_loop_over_the_predictions():
    """The context is delayed by a frame, one window is padded, and two windows share a moment."""
    scorer, features = TeacherScorer(5, 4, range(-1, 2)).double(), torch.randn(3, 6, 5).double()
    rows, frames, weights = (
        torch.randn(3, 6, 4).half(),
        torch.tensor([6, 3, 6]),
        torch.tensor([4.0, 1, 2]).double(),
    )
    ids = torch.tensor([[0], [10], [5]]) + torch.arange(6)
    places = torch.arange(6.0).expand(3, -1)
    batch = Batch(
        None,
        None,
        frames,
        ids,
        teacher_bits=rows.view(torch.int16),
        teacher_places=places,
        teacher_weights=weights,
    )
    keys, queries = (
        F.normalize(rows.double(), dim=2),
        F.normalize(scorer.scorers(features).view(3, 6, 3, 4), dim=3),
    )
    real, expected, count = torch.arange(6) < frames[:, None], 0, 0
    for item, length in enumerate(frames.tolist()):
        losses = []
        for t, step in ((t, step) for t in range(length) for step in (-1, 0, 1) if 0 <= t + step < length):
            candidates = torch.cat([keys[item, t + step, None], keys[real & (ids != ids[item, t + step])]])
            losses.append(-(candidates @ queries[item, t, step + 1] / TEMPERATURE).log_softmax(0)[0])
        expected, count = expected + weights[item] / 7 * torch.stack(losses).mean(), count + len(losses)
    loss, sums = scorer(features, batch, None)
    found, wanted = (torch.autograd.grad(each, scorer.scorers.weight) for each in (loss, expected))
    torch.testing.assert_close((loss, found), (expected, wanted))
    assert sums[0] == count


@pytest.mark.parametrize(("data", "teacher"), TEACHERS)
def test_a_student_resumes_exactly_and_needs_nothing_of_its_teacher(data, teacher, request, tmp_path):
    """The cut run goes on with another cache, and a teacher that has moved."""
    name = shutil.copytree(folder_of(teacher, request), tmp_path / "teacher")
    settings = (
        STUDENTS[data]
        | EXACT
        | {"data": request.getfixturevalue(data), "checkpoint_every": 3, "resume": True}
    )
    cpc.train(cpc.make_config(**settings, teacher=name, out=tmp_path / "whole"))
    with crash_in_update(5):
        cpc.train(cpc.make_config(**settings, teacher=name, out=tmp_path / "cut"))
    name = name.rename(tmp_path / "moved")
    cpc.train(cpc.make_config(**settings, teacher=name, out=tmp_path / "cut", cache_dir=tmp_path / "cache"))
    torch.testing.assert_close(
        *(last_checkpoint(tmp_path / each) for each in ("whole", "cut")), atol=0, rtol=0
    )
    settings = json.loads((tmp_path / "cut" / "config.json").read_text())["training"]
    assert settings["built_on"] == ["teacher (licence: not stated)"]
    shutil.rmtree(name)
    student, row = encoders.load(tmp_path / "cut"), read_metrics(tmp_path / "cut")[-1]
    assert student.name is None and row["teacher_loss"] > 0 < row["teacher_chance"] < 1


@pytest.mark.parametrize(
    ("data", "teacher", "settings"),
    [
        ("tones", "tiny_run", PAIRS | NO_AUGMENTATION | {"mix": 0}),
        ("pictures", "image_run", TINY_CELLS | {"colour_jitter": 0, "patch_grey": 0, "patch_zoom": 0}),
    ],
)
def test_a_student_learns_to_pick_out_its_teachers_features(data, teacher, settings, request, tmp_path):
    data, teacher = map(request.getfixturevalue, (data, teacher))
    settings = settings | {
        "steps": 60,
        "batch_size": 8,
        "log_every": 20,
        "teacher_share": 1,
        "learning_rate": 1e-2,
    }
    cpc.train(cpc.make_config(data=data, teacher=teacher, out=tmp_path, **settings))
    row = read_metrics(tmp_path)[-1]
    assert row["teacher_loss"] < row["teacher_chance_loss"] - 0.2


@pytest.mark.parametrize(("data", "teacher"), TEACHERS[3:5])
def test_with_the_whole_share_only_the_teacher_shapes_the_encoder(data, teacher, request):
    settings = STUDENTS[data] | {
        "data": request.getfixturevalue(data),
        "teacher": request.getfixturevalue(teacher),
    }

    def gradient(share, temperature):
        setup = set_up(cpc.make_config(**settings, teacher_share=share, temperature=temperature))
        backward(learner := Learner(setup.model, setup.config, CPU), setup.batch(0))
        assert all(weight.grad is not None for weight in learner.parameters())
        return torch.cat([weight.grad.flatten() for weight in learner.model.encoder.parameters()])

    assert torch.equal(gradient(1, 0.1), gradient(1, 0.5)) and not torch.equal(
        gradient(0.9, 0.1), gradient(0.9, 0.5)
    )


@pytest.mark.parametrize(
    ("settings", "is_whole"), [({}, True), ({"teacher_share": 0.9}, False), ({"teacher": None}, False)]
)
def test_a_student_sees_past_its_cells_only_if_they_are_not_its_targets(
    settings, is_whole, pictures, image_run
):
    plain = {"patch_zoom": 0, "patch_flip": 0, "upend": 0, "colour_jitter": 0, "patch_grey": 0}
    setup = set_up(cpc.make_config(**TINY_CELLS | plain | {"teacher": image_run} | settings, data=pictures))
    stages, drawn = (learner := Learner(setup.model, setup.config, CPU)).stages, setup.batch(0)
    found = stages.encode(stages.augment(first_part(learner, drawn).batch)[0], None)

    images, encoder = torch.from_numpy(drawn.x) / 255, setup.model.encoder
    whole, apart = encoder.net.latents(encoder.prepared(images), (2, 2)), setup.model.patch_latents(images)
    assert not torch.allclose(whole, apart, atol=1e-3)
    torch.testing.assert_close(found, whole if is_whole else apart, atol=1e-4, rtol=0)


@pytest.mark.parametrize("is_taught", [False, True])
def test_the_students_preset_warns_only_without_a_teacher(is_taught, tiny_run, tones, caplog):
    set_up(cpc.make_config("speech-student", data=tones, teacher=tiny_run if is_taught else None))
    assert ("is made for a --teacher" in caplog.text) != is_taught


def test_the_teacher_reads_each_training_recording_once_and_no_other(tiny_run, tones, tmp_path, monkeypatch):
    calls, features = [], SequenceModel.features
    monkeypatch.setattr(SequenceModel, "features", lambda *arguments: calls.append(1) or features(*arguments))
    config = cpc.make_config("speech-small", data=tones, teacher=tiny_run, cache_dir=tmp_path, **TINY)
    assert len(set_up(config).seen) == len(calls) < 30
    assert len(set_up(config).seen) == len(calls)


def test_the_card_names_the_teachers_and_their_licences_but_no_path(tiny_model, tones, cli, tmp_path):
    first = shutil.copytree(tiny_model("whisper")[0], tmp_path / "private" / "listener")
    (first / "README.md").write_bytes(
        b"---\r\nlanguage: en\r\nlicense: cc-by-nc-4.0\r\n---\r\nlicense: other"
    )
    for teacher, out in ((first, tmp_path / "large"), (tmp_path / "large", tmp_path / "small")):
        flags = ["--preset", "speech-small", "--teacher", teacher, "--out", out]
        assert cli("train", "--data", tones, *flags, *TINY_FLAGS)[0] == 0
    shared = tmp_path / "shared"
    assert cli("export", tmp_path / "small", "--out", shared)[0] == 0
    card = (shared / "README.md").read_text().replace("\\", "")
    assert "| Teacher | large, layers context |" in card
    assert "listener (licence: cc-by-nc-4.0); large (licence: not stated)" in card
    assert str(tmp_path) not in card + (shared / "config.json").read_text()

    (shared / "README.md").write_text("---\nlicense: mit\n---\n")
    cpc.train(cpc.make_config(data=tones, init=shared, steps=0, out=tmp_path / "further"))
    names = json.loads((tmp_path / "further" / "config.json").read_text())["training"]["built_on"]
    assert names == [
        "listener (licence: cc-by-nc-4.0)",
        "large (licence: not stated)",
        "shared (licence: mit)",
    ]


@pytest.mark.parametrize(
    ("header", "licence"),
    [
        ("license: 'mit'", "mit"),
        ("license:\n- apache-2.0", "apache-2.0"),
        ("license: other\nlicense_name: own", "other, own"),
        ("tags: [a]", None),
    ],
)
def test_a_licence_is_read_in_each_form_that_the_hub_takes(header, licence, tmp_path):
    (tmp_path / "README.md").write_text(f"---\n{header}\n---\n")
    assert licence_in(tmp_path) == licence


def test_the_probe_knows_what_the_teacher_was_pretrained_on(tiny_run, tones, tmp_path):
    files = sorted(tones.glob("*/*"))
    splits = ("train", "val", "test")
    rows = [f"{file},{splits[n % 3]},{file.parent.name}" for n, file in enumerate(files)]
    (data := tmp_path / "other.csv").write_text("\n".join(["path,split,label", *rows]))
    cpc.train(cpc.make_config("speech-small", data=data, teacher=tiny_run, out=tmp_path / "run", **TINY))
    assert cpc.probe(tmp_path / "run")["protocol"]["test_recordings_in_pretraining"] > 0


def test_the_progress_line_shows_the_teachers_task(tiny_run, tones, cli, tmp_path):
    flags = ("--preset", "speech-small", "--teacher", tiny_run, "--out", tmp_path)
    error = cli("train", "--data", tones, *flags, *TINY_FLAGS)[2]
    row = read_metrics(tmp_path)[-1]
    assert f"teacher_loss {row['teacher_loss']:.2f}  acc {row['teacher_accuracy']:.1%}" in error


def test_a_run_resumes_only_with_the_teacher_that_it_began_with(
    tiny_run, tiny_model, tones, tmp_path, monkeypatch
):
    settings = TINY | {"preset": "speech-small", "data": tones, "out": tmp_path, "resume": True}
    cpc.train(cpc.make_config(**settings, teacher=tiny_run))
    before = (tmp_path / "config.json").read_text()
    monkeypatch.setattr("cpc.training.teacher.TeacherPass", None)  # The refusal must come before the pass.
    for other in ({}, {"teacher": tiny_model("whisper")[0]}):
        with pytest.raises(InputError, match="the run began with "):
            cpc.train(cpc.make_config(**settings | {"steps": 9} | other))
    assert json.loads(before) == json.loads((tmp_path / "config.json").read_text())


@pytest.mark.parametrize(
    ("data", "teacher", "flags", "cause"),
    [
        ("tones", "image_run", [], "takes image input"),
        ("tones", "whisper", ["--teacher-layers", "7"], "--teacher-layers must be a block from 0 to 2"),
        ("tones", "tiny_run", ["--teacher-share", "0"], "--teacher-share"),
        ("pictures", "image_run", ["--teacher-image-size", "32"], "keeps its own size"),
        (
            "pictures",
            "dinov2",
            ["--teacher-image-size", "30"],
            "--teacher-image-size must be a multiple of 4",
        ),
        ("pictures", "dinov2", ["--pixels", "measured"], "takes colours"),
        ("sensors", "series_run", ["--signals", "acc_x"], "acc_y"),
        ("questions", "token_run", ["--tokens", "characters"], "reads words"),
        ("questions", "bert", ["--lexinvariant"], "cannot use a --teacher"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(data, teacher, flags, cause, request, cli, tmp_path):
    names = ["--data", request.getfixturevalue(data), "--teacher", folder_of(teacher, request)]
    status, _, error = cli("train", *names, *flags, "--out", tmp_path / "run")
    assert status == 2 and cause in error and not (tmp_path / "run").exists()


def test_a_dataset_must_give_the_same_samples_each_time(tiny_run, tmp_path):
    class Noisy(list):
        def __getitem__(self, index):
            return super().__getitem__(index) + np.random.normal(0, 0.01, 8000)

    clips, config = (
        [tone(200 + 5 * n, 0.5) for n in range(260)],
        cpc.make_config("speech-small", teacher=tiny_run, **TINY),
    )
    setup = set_up(config, clips)
    assert len(setup.teacher_targets.counts) == len(setup.seen)
    with pytest.raises(InputError, match="other samples each time"):
        set_up(config, Noisy(clips[:20]))

import json
import re
import shutil
from importlib import import_module

import pytest
import torch
from helpers import EXACT, crash_in_update, last_checkpoint, read_metrics, tone, write_tones
from tiny_models import AUDIO, IMAGES

import cpc
import encoders
from cpc.modalities.audio.pretrained import sound_pieces
from cpc.modalities.pretrained_encoder import product_of
from cpc.training.learner import Learner
from cpc.training.replayable import why_not_replayable
from cpc.training.setup import set_up
from encoders import InputError
from encoders.models.build import starting_model
from encoders.models.storage import fingerprint

CPU = torch.device("cpu")
SHORT = EXACT | {"steps": 4, "batch_size": 4, "context_dim": 8}
ONE_OF_EACH_KIND = ("whisper", "timm-resnet", "bert")


@pytest.fixture
def start(tiny_model, tones, pictures, questions):
    """Gives the settings of a short run from a tiny model."""

    def settings(family):
        data = tones if family in AUDIO else pictures if family in IMAGES else questions
        pieces = {"piece_frames": 1 if "spectrogram" in family else 5} if family in AUDIO else {}
        return SHORT | pieces | {"init": tiny_model(family)[0], "data": data}

    return settings


def changed(first, second):
    before, after = first.net.state_dict(), second.net.state_dict()
    assert before.keys() == after.keys()
    return {name for name in before if not torch.equal(before[name], after[name])}


@pytest.mark.parametrize("family", AUDIO)
def test_a_piece_of_the_models_full_length_is_encoded_as_its_library_does(family, tiny_model):
    model = encoders.load(tiny_model(family)[0])
    x = torch.randn(min(model.chunk_samples, 32_240)) * 0.01 + 0.1
    x[:16_000] += torch.from_numpy(tone(700))
    with torch.no_grad():
        found = sound_pieces(model, cpc.make_config("audio-small").model).encode(x[None])[0]
    torch.testing.assert_close(found.mean(0), model.embed(x.numpy()).mean(0), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["vit", "timm-resnet", "timm-vit", "bert"])
def test_a_patch_or_a_piece_of_text_is_encoded_as_the_model_alone_does(family, start):
    own = {"piece_frames": 3} if family == "bert" else {}
    encoder = set_up(cpc.make_config(**start(family), **own)).model.custom.encoder
    model = encoder.pretrained
    if family == "bert":
        x, expected = model.encode("rain is salt")[None, 1:-1], model.embed("rain is salt", pool="mean")
    else:
        pixels = torch.randint(256, (model.image_size, model.image_size, 3), dtype=torch.uint8)
        x, expected = (
            pixels.permute(2, 0, 1)[None] / 255,
            model.embed(pixels.numpy(), pool=model.default_pool("")),
        )
    torch.testing.assert_close(encoder.train().pieces(x).flatten(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", [*AUDIO, *IMAGES, "bert"])
def test_each_family_goes_on_pretraining_and_two_files_still_make_it(family, start, tmp_path):
    """Training also runs the audit's structural checks."""
    trained = cpc.train(cpc.make_config(**start(family), out=tmp_path / "run"))
    first = encoders.load(start(family)["init"])
    for name in ("config.json", "model.safetensors"):
        shutil.copy(tmp_path / "run" / name, tmp_path)
    assert type(trained) is type(first) and changed(first, trained)
    assert not changed(encoders.load(tmp_path), trained) and not changed(starting_model(trained), first)


@pytest.mark.parametrize(
    ("family", "block"), [("whisper", "layers.1."), ("timm-resnet", "layer4."), ("bert", "layer.1.")]
)
@pytest.mark.parametrize("rank", [0, 2])
def test_only_the_last_blocks_change_and_adapters_do_so_at_their_rank(family, block, rank, start, tmp_path):
    trained = cpc.train(cpc.make_config(**start(family), out=tmp_path, init_blocks=1, adapter_rank=rank))
    names = changed(first := encoders.load(start(family)["init"]), trained)
    assert names and all(block in name or (not rank and name.startswith("layer_norm")) for name in names)
    differences = [
        (trained.net.get_parameter(name) - first.net.get_parameter(name)).detach() for name in names
    ]
    ranks = [torch.linalg.matrix_rank(each.flatten(1), rtol=1e-2) for each in differences if each.ndim > 1]
    assert (max(ranks) <= 2) == bool(rank)


def test_all_blocks_leave_what_comes_before_them_frozen(start):
    model = set_up(cpc.make_config(**start("whisper"), init_blocks=2)).model.custom.encoder.pretrained
    trained = {name.split(".")[0] for name, weight in model.net.named_parameters() if weight.requires_grad}
    assert trained == {"layers", "layer_norm"}
    assert all(weight.requires_grad for weight in model.net.layers.parameters())


@pytest.mark.parametrize("family", ["whisper", "timm-resnet"])
@pytest.mark.parametrize("role", ["init", "teacher"])
def test_an_exported_model_passes_on_what_it_was_built_on(family, role, start, cli, tmp_path):
    cpc.train(cpc.make_config(**start(family) | {"steps": 0}, out=tmp_path / "run"))
    shared = tmp_path / "shared"
    assert cli("export", tmp_path / "run", "--out", shared)[0] == 0
    own = start(family) if role == "init" else {"data": start(family)["data"], "batch_size": 4}
    names = set_up(cpc.make_config(**own | {role: shared})).config.transfer.built_on
    assert [name.split()[0] for name in names] == [start(family)["init"].name, "shared"]


@pytest.mark.parametrize("family", [*AUDIO, *IMAGES, "bert"])
def test_no_family_has_state_on_the_host_that_a_graph_would_skip(family, start):
    assert why_not_replayable(set_up(cpc.make_config(**start(family))).model, CPU) is None


@pytest.mark.parametrize("family", ONE_OF_EACH_KIND)
def test_the_latents_of_the_training_split_start_out_standardised(family, start):
    setup = set_up(cpc.make_config(**start(family) | {"batch_size": 128}))
    drawn = setup.batch(0)
    with torch.no_grad():
        out = setup.model.undelayed(torch.from_numpy(drawn.x), torch.from_numpy(drawn.lengths))
    latents = torch.cat([own[:count] for own, count in zip(out.latent, out.lengths, strict=True)]).flatten(
        0, -2
    )
    assert latents.mean(0).abs().mean() < 0.2 and 0.4 < latents.std(0).mean() < 1


def test_batch_norm_is_frozen(start, tmp_path):
    trained = cpc.train(cpc.make_config(**start("timm-resnet"), out=tmp_path))
    norms = {name for name, each in trained.net.named_modules() if isinstance(each, torch.nn.BatchNorm2d)}
    moved = {
        name.rpartition(".")[0] for name in changed(encoders.load(start("timm-resnet")["init"]), trained)
    }
    assert norms and any(name.startswith("conv1") for name in moved) and not norms & moved


def test_the_saved_model_computes_what_the_adapted_one_did(start):
    setup = set_up(cpc.make_config(**start("dinov2"), adapter_rank=2, learning_rate=0.1))
    encoder, x = setup.model.custom.encoder, torch.rand(2, 3, 16, 16)
    before, learner = encoder.pieces(x), Learner(setup.model, setup.config, CPU)
    for step in range(2):
        learner.update(setup.batch(step), step)
    saved = product_of(setup.model).pooled(x.permute(0, 2, 3, 1), None, "2", "cls")
    torch.testing.assert_close(saved, encoder(x) * encoder.deviation + encoder.mean)
    assert (saved - before).abs().max() > 0.01


@pytest.mark.parametrize("family", ONE_OF_EACH_KIND)
def test_it_resumes_exactly_without_the_model_that_it_started_from(family, start, tmp_path):
    init = shutil.copytree(start(family)["init"], tmp_path / "init")
    settings = start(family) | {"init": init, "checkpoint_every": 2, "resume": True}
    settings |= {"adapter_rank": 2} if family == "whisper" else {}
    whole = cpc.train(cpc.make_config(**settings, out=tmp_path / "whole"))
    with crash_in_update(4):
        cpc.train(cpc.make_config(**settings, out=tmp_path / "cut"))
    shutil.rmtree(init)
    cut = cpc.train(cpc.make_config(**settings, out=tmp_path / "cut"))
    torch.testing.assert_close(
        *(last_checkpoint(tmp_path / each) for each in ("whole", "cut")), atol=0, rtol=0
    )
    assert fingerprint(cut) == fingerprint(whole)
    assert json.loads((tmp_path / "cut" / "config.json").read_text())["training"]["built_on"] == [
        "init (licence: not stated)"
    ]


@pytest.mark.parametrize("family", ONE_OF_EACH_KIND)
def test_the_whole_audit_holds(family, start, tmp_path):
    cpc.train(cpc.make_config(**start(family), out=tmp_path))
    assert (result := cpc.audit(tmp_path)).passed, result


def test_a_model_that_sees_beyond_its_piece_is_refused(start, tmp_path, monkeypatch):
    monkeypatch.setattr("cpc.modalities.pretrained_encoder.Pieces.train", torch.nn.Module.train)
    with pytest.raises(InputError, match="batch_mates"):
        cpc.train(cpc.make_config(**start("timm-resnet"), out=tmp_path))


@pytest.mark.parametrize("family", ["timm-resnet", "own"])
def test_the_probe_scores_the_starting_model_as_it_scores_alone(family, start, tiny_run, tmp_path, cli):
    settings = (
        start(family) | {"init_rate": 0.1} if family != "own" else EXACT | {"init": tiny_run, "steps": 2}
    )
    data = settings.setdefault("data", write_tones(tmp_path / "near", {"a": 1000, "b": 1030}, 25))
    cpc.train(cpc.make_config(**settings, out=tmp_path / "run", probe_every=2))
    status, text, _ = cli("probe", tmp_path / "run")
    result, alone = (
        json.loads((tmp_path / "run" / "probe.json").read_text()),
        cpc.probe(settings["init"], data=data, cache="off"),
    )
    assert status == 0 and "  start " in text and list(result["controls"]) == ["chance", "input", "untrained"]
    assert result["baselines"]["start"] == alone["accuracy"]
    assert result["protocol"]["fits"]["start"] == pytest.approx(alone["protocol"]["fits"]["model"])
    assert result["gains"]["start"]["difference"] == pytest.approx(result["accuracy"] - alone["accuracy"])
    assert result["protocol"]["test_recordings_in_pretraining"] == 0
    assert "probe_accuracy" in read_metrics(tmp_path / "run")[-1]


def test_its_run_serves_every_command(start, tones, cli, tmp_path):
    run, flags = tmp_path / "run", ["--data", tones, "--batch-size", 4]
    first = ["--init", start("whisper")["init"], "--piece-frames", 5, "--minutes", 0.01]
    commands = [
        ["train", *flags, *first, "--out", run],
        ["train", *flags, "--init", run, "--steps", 2, "--out", tmp_path / "further"],
        ["train", *flags, "--teacher", run, "--steps", 2, "--out", tmp_path / "student"],
        ["embed", run, "--data", tones, "--out", tmp_path / "features"],
        ["adapt", run, "--data", tones, "--out", tmp_path / "predictor"],
        ["predict", tmp_path / "predictor", "--data", tones, "--out", tmp_path / "answers"],
        ["probe", run],
        ["report", run],
        ["export", run, "--out", tmp_path / "shared"],
    ]
    for command in commands:
        status, _, error = cli(*command)
        assert status == 0, error
    shared = encoders.load(tmp_path / "shared")
    assert shared.origin is None and not changed(shared, encoders.load(run))
    assert not changed(starting_model(encoders.load(tmp_path / "further")), shared)
    card = (tmp_path / "shared" / "README.md").read_text()
    assert "| Built on | whisper" in card and "The model that it started from scores" in card
    assert re.search("That is [^,]* the model that it started from", (run / "report.html").read_text())
    module, name = re.search(r"class \| `(.*)\.(\w+)`", card).groups()
    net = getattr(import_module(module), name).from_pretrained(tmp_path / "shared")
    torch.testing.assert_close(net.state_dict(), shared.net.state_dict())
    status, _, error = cli("export", run, "--out", tmp_path / "run.onnx")
    assert status == 2 and "--teacher" in error


@pytest.mark.parametrize(
    ("family", "flags", "cause"),
    [
        ("whisper", ["--sample-rate", "8000"], "16,000 Hz"),
        ("whisper", ["--piece-frames", "101"], "at most 100"),
        ("whisper", ["--piece-frames", "30"], "a lower --piece-frames"),
        ("whisper", ["--init-blocks", "3"], "at most 2"),
        ("whisper", ["--kind", "image"], "takes audio input"),
        ("whisper", ["--encoder", "mel"], "needs a run of cpc-trainer"),
        ("vit", ["--grey"], "takes colours"),
        ("timm-vit", ["--image-size", "32"], "only 64 pixels"),
    ],
)
def test_settings_that_the_model_cannot_take_are_refused(family, flags, cause, start, cli, tmp_path):
    settings = start(family)
    status, _, error = cli(
        "train", "--data", settings["data"], "--init", settings["init"], *flags, "--out", tmp_path / "run"
    )
    assert status == 2 and cause in error and not (tmp_path / "run" / "config.json").exists()


def test_a_run_writes_no_file_that_its_description_names_outside_its_own_folder(start, tmp_path):
    cpc.train(cpc.make_config(**start("vit") | {"steps": 0}, out=tmp_path / "run"))
    config = json.loads((path := tmp_path / "run" / "config.json").read_text())
    config["pretrained"][str(tmp_path / "elsewhere.txt")] = "text"
    path.write_text(json.dumps(config))
    assert encoders.load(tmp_path / "run").image_size == 16 and not (tmp_path / "elsewhere.txt").exists()


def test_a_continued_run_keeps_its_cards_licence_and_has_no_backbone(start, tmp_path):
    cpc.train(cpc.make_config(**start("timm-resnet"), out=tmp_path))
    (tmp_path / "README.md").write_text("---\nlicense: mit\n---\n")
    model = encoders.load(tmp_path)
    assert model.licence == "mit"
    with pytest.raises(encoders.InputError, match="backbone"):
        model.backbone()

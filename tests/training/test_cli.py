import re
import subprocess
import sys
from dataclasses import fields, is_dataclass

import pytest
from helpers import EVERY_PRESET, ROOT, TINY_FLAGS, as_flags, from_data

import cpc
from cpc.cli.train import parse
from cpc.config.presets import PRESETS
from cpc.config.training import TrainConfig
from cpc.runtime.settings import flatten, override
from encoders import InputError
from encoders.errors import as_arguments, flag
from encoders.networks.catalogue import CONTEXTS, ENCODERS

LARGE_NETWORKS = ("resnet34", "resnet50", "resnet101", "resnet161")
LARGE_NETWORKS += ("torchvision-resnet34", "torchvision-resnet50")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "absent"], "absent does not exist"),
        (["--data", ROOT / "cpc" / "cli"], "holds no audio files"),
        (["--data", ROOT / "Makefile"], "neither audio nor a manifest"),
        (["--preset", "huge"], "--preset must be one of"),
        (["--data", "a", "--data", "b"], "Give --data once"),
        (["--window-seconds", "1e308"], "at most"),
        (["--preset"], "--preset"),
        (["--context", "rnn"], "transformer"),
        (["--no-such-flag"], "--no-such-flag"),
        (["--group", "speaker"], "--group speaker: the data has no such column"),
        (["--device", "cuda:99"], "--device cuda:99 is not available"),
        (["--device", "tpu"], "Choose from auto"),
        (["--steps", "-1"], "--steps must be at least 0"),
        (["--learning-rate", "nan"], "--learning-rate must be above 0"),
        (["--steps", "5", "--minutes", "1"], "Give one of them"),
        (["--bank-momentum", "0.9"], "needs --bank-size"),
        (["--horizon", "500"], "choose between"),
        (["--max-hz", "30000"], "half the sample rate"),
        (["--frame-ms", "0.3"], "too short to resolve"),
        (["--frame-ms", "900", "--window-seconds", "3"], "Every recording is shorter"),
        (["--encoder", "custom"], "encoder=module"),
        (["--config", "absent.toml"], "absent.toml is not a file"),
        (["--out", ROOT / "Makefile" / "run"], "is a file"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2_before_any_training(cli, tones, tmp_path, flags, message):
    data = [] if flags[0] == "--data" else ["--data", tones]
    status, out, err = cli("train", *data, "--out", tmp_path / "run", *flags)
    assert (status, out) == (2, "") and message in err and err.count("Error") <= 1
    assert not (tmp_path / "run").exists()


def test_a_run_is_never_overwritten_unasked(cli, tones, tmp_path):
    command = ["train", "--data", tones, "--out", tmp_path, *TINY_FLAGS]
    status, out, err = cli(*command)
    assert status == 0 and str(tmp_path) in out
    assert all(word in err for word in ("loss", "chance", "real time", "left"))
    (tmp_path / "notes.txt").write_text("mine")
    weights = (tmp_path / "model.safetensors").read_bytes()

    status, _, err = cli(*command, "--seed", 1)
    assert status == 2 and "--overwrite" in err
    assert cli(*command, "--overwrite", "--group", "absent")[0] == 2
    assert (tmp_path / "model.safetensors").read_bytes() == weights
    assert cli(*command, "--seed", 1, "--overwrite")[0] == 0
    assert (tmp_path / "model.safetensors").read_bytes() != weights
    assert (tmp_path / "notes.txt").read_text() == "mine"

    next((tmp_path / "checkpoints").iterdir()).unlink()
    assert "no checkpoint" in cli(*command, "--resume")[2]


def test_resume_never_replaces_files_that_are_not_a_runs(cli, tones, tmp_path):
    (tmp_path / "config.json").write_text('{"mine": true}')
    assert cli("train", "--data", tones, "--out", tmp_path, "--resume", *TINY_FLAGS)[0] == 2
    assert (tmp_path / "config.json").read_text() == '{"mine": true}'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.toml", '\ufeffpreset = "speech-paper"\r\nbatch-size = 3\r\nhorizon = 5\r\nminutes = 2'),
        ("c.json", '{"preset": "speech-paper", "batch_size": 3, "--horizon": 5, "minutes": 2}'),
    ],
)
def test_flags_override_the_file_which_overrides_the_preset(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    config, _ = parse([f"--config={tmp_path / name}", "--horizon", "7", "--steps", "9"])
    assert config == cpc.make_config("speech-paper", batch_size=3, horizon=7, steps=9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizn": 3}, "Did you mean horizon"),
        ({"steps": "many"}, "whole number"),
        ({"context": "rnn"}, "one of"),
    ],
)
def test_settings_from_python_are_checked_too(settings, message):
    with pytest.raises(InputError, match=message):
        cpc.make_config(**settings)


def test_no_two_settings_share_a_flag():
    def count(section):
        return sum(
            count(v) if is_dataclass(v := getattr(section, field.name)) else 1 for field in fields(section)
        )

    assert count(TrainConfig()) == len(flatten(TrainConfig()))


@pytest.mark.parametrize(
    "preset", [each for each in EVERY_PRESET if PRESETS[each.values[0]].model.kind == "audio"]
)
@pytest.mark.slow
def test_every_audio_preset_trains(cli, tones, tmp_path, preset):
    flags = ["--preset", preset, "--steps", 2, "--batch-size", 2, "--window-seconds", 0.6]
    assert cli("train", "--data", tones, "--out", tmp_path, *flags)[0] == 0


@pytest.mark.parametrize("command", ["train", "probe"])
def test_help_does_not_import_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "cpc", command, "--help"]
    result = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--group" in result.stdout and "tyro" in result.stderr and " torch\n" not in result.stderr


def test_the_version_is_printed(cli):
    status, out, _ = cli("--version")
    assert status == 0 and out.startswith("cpc-trainer")


def test_resuming_a_finished_run_says_so(cli, tones, tmp_path):
    command = ["train", "--data", tones, "--out", tmp_path, "--resume", *TINY_FLAGS]
    assert "made all its" not in cli(*command)[2]
    assert "made all its" in cli(*command)[2]


@pytest.mark.slow
def test_encoders_never_imports_cpc():
    code = "import sys, encoders; encoders.load; sys.exit('cpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_help_shows_the_usual_flags_and_help_all_the_rest(cli):
    short, everything = (
        set(re.findall(r"--[a-z-]+", cli("train", flag)[1])) for flag in ("--help", "--help-all")
    )
    assert len(short - {"--help-all"}) == 21 and short - {"--help-all"} < everything
    assert {flag(name) for name in flatten(TrainConfig())} - everything == {
        "--vocabulary",
        "--alphabet",
        "--read-with",
        "--given",
        "--band-ranges",
        "--knows-layouts",
        "--teacher-digest",
        "--built-on",
    }


@pytest.mark.parametrize(
    ("preset", "settings", "warning"),
    [
        ("speech-paper", {"mel_stack": 2}, "--mel-stack has no effect with --encoder waveform."),
        ("speech-small", {"bank_weight": 0.5}, "--bank-weight has no effect without --bank-size."),
        ("speech-small", {"attention_heads": 2}, "--attention-heads has no effect with --context lstm."),
        ("image-medium", {"latent_dim": 64}, "--latent-dim has no effect with --encoder resnet34."),
        ("speech-small", {"bank_size": 8, "bank_weight": 1, "mel_stack": 2}, None),
        ("speech-small", {"encoder": "waveform"}, None),
        ("image-vit", {"attention_heads": 4}, None),
    ],
)
def test_a_setting_with_no_effect_gets_a_warning(preset, settings, warning, caplog):
    parse(["--preset", preset, *as_flags(settings)])
    cpc.make_config(preset, **settings)
    assert caplog.messages == ([warning, as_arguments(warning)] if warning else [])


@pytest.mark.parametrize(
    "row", [row for row in (*ENCODERS, *CONTEXTS) if row.path and row.name not in LARGE_NETWORKS], ids=str
)
def test_a_network_reads_exactly_the_settings_that_its_row_names(row):
    role, preset = "encoder" if row in ENCODERS else "context", f"{row.kinds.split()[0]}-small"
    chosen = from_data(preset) | {role: row.name}
    chosen |= {"objective": "cells" if row.name == "siblings" else "masked"} if row.looks_both_ways else {}
    spec = override(cpc.make_config(preset, **chosen).model, {"context_dim": 16, "encoder_width": 16})
    spec, others = (
        override(spec, {"conv_channels": (4, 4, 4)}),
        {"encoder_norm": "none", "context_skip": True},
    )

    def built(**change):
        changed = override(spec, change)
        network = (
            row.load().from_spec(changed) if role == "encoder" else row.load().from_spec(changed.network, 8)
        )
        return (
            str(network),
            [each.shape for each in network.parameters()],
            getattr(network, "geometry", None),
            [getattr(each, "heads", 0) for each in network.modules()],
        )

    owned = {name for each in (*ENCODERS, *CONTEXTS) if each.path for name in each.settings.split()}
    read = {name for name in owned if built(**{name: others.get(name, 8)}) != built()}
    assert read == set(row.settings.split())


@pytest.mark.parametrize(
    ("message", "in_python"),
    [
        (
            "Give --batch-size 8, or --no-cuda-graphs (--device).",
            "Give `batch_size=8`, or `cuda_graphs=False` (`device`).",
        ),
        ("a--b/--c.csv and --d.wav need --nproc-per-node 2",) * 2,
    ],
)
def test_an_error_names_arguments_in_python_and_flags_on_the_command_line(message, in_python):
    assert (str(InputError(message)), InputError(message).with_flags) == (in_python, message)

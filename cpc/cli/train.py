"""`cpc train`."""

import argparse
import logging
from pathlib import Path

import cpc
from cpc.cli.flags import parse_flags
from cpc.cli.own_modules import OwnModules
from cpc.config.effects import without_effect
from cpc.config.files import is_of_a_run, read_settings, settings_to_repeat
from cpc.config.presets import PRESETS, preset_with
from cpc.config.training import LENGTHS, TrainConfig, require_one_length
from cpc.modalities.table import KINDS
from cpc.runtime.console import speaks
from encoders.errors import InputError
from encoders.io.names import column_name
from encoders.io.tables.reading import Reading
from encoders.models.description import CONFIG_FILE

log = logging.getLogger(__name__)

ABOUT = f"""Pretrain an encoder with Contrastive Predictive Coding.
--preset NAME sets every default below: {", ".join(PRESETS)}.
Without it, the kind of the data and --minutes pick one.
--config FILE reads settings from TOML or JSON, named like the flags, or repeats the run of a config.json.
Flags win over the file."""
USUAL_FLAGS = {
    "--data PATH [PATH ...]": "Folders, files, tables or manifests to learn from. No labels are needed.",
    "--out FOLDER": "The run folder.",
    "--preset NAME": "Sets every default. Without it, the kind of the data and --minutes pick one.",
    "--kind KIND": f"One of {', '.join(KINDS)}, where the data does not tell.",
    "--group COLUMN": "Keeps the items of one speaker, patient or site within one split.",
    "--steps N": "The length of the run in optimiser updates.",
    "--minutes M": "A time budget instead.",
    "--epochs N": "A number of passes over the data instead.",
    "--batch-size N": "Windows or images per update, over all processes.",
    "--learning-rate RATE": "AdamW's peak rate.",
    "--encoder NAME": "The network that makes the latents, or your own as package.module:Class.",
    "--context NAME": "The network that summarises them, or your own in the same way.",
    "--horizon K": "The number of steps predicted.",
    "--negatives POLICY": "Where negatives come from, such as recording, group, batch or mixed.",
    "--teacher MODEL": "Also predicts the features of a frozen pretrained model or run.",
    "--init MODEL": "Starts from a run's model, or from a pretrained one.",
    "--resume": "Continues from the newest checkpoint in --out.",
    "--overwrite": "Replaces the run in --out.",
    "--device DEVICE": "auto, cpu, cuda, cuda:N or mps.",
    "--seed N": "Decides the initial weights and every random draw.",
    "--config FILE": "Reads settings from TOML or JSON, or from a run's config.json to repeat it.",
}


def short_help() -> str:
    """List the flags that most people need."""
    return "\n".join(
        [
            "usage: cpc train --data PATH --out FOLDER [FLAGS]\n",
            ABOUT.partition("\n")[0] + "\n",
            *(f"  {name:24}{text}" for name, text in USUAL_FLAGS.items()),
            "\nPresets:",
            *(f"  {kind:8}{', '.join(row.presets)}" for kind, row in KINDS.items()),
            "\n--help-all lists every flag. After --preset NAME, it shows that preset's values.",
        ]
    )


def run(flags: list[str]) -> None:
    """Run `cpc train` with these flags."""
    if {"-h", "--help"} & set(flags):
        print(short_help())
        return
    config, own = parse(flags)
    cpc.train(config, **own.build(config.model.seed)._asdict())
    if speaks():
        print(f"Saved the run in {config.run.out}")


def parse(flags: list[str]) -> tuple[TrainConfig, OwnModules]:
    """Parse the flags. The preset gives the defaults, the file overrides those, and flags override both."""
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    # The preset may depend on these, and so on a look inside the data.
    for name in ("preset", "config", *LENGTHS, "kind", "init", "out", "tokens", "objective"):
        early.add_argument(f"--{name}")
    for name in ("device", "time", "text", "layout", "decimal", "encoding", "encoder", "context"):
        early.add_argument(f"--{name}")
    for name in ("--data", "--signals", "--id", "--label-columns"):
        early.add_argument(name, nargs="*")
    for name in ("--resume", "--lexinvariant"):
        early.add_argument(name, action="store_const", const=True)
    try:
        chosen, _ = early.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise InputError(f"{error}.") from None
    require_one_length(lengths := [name for name in LENGTHS if getattr(chosen, name) not in (None, "None")])
    settings, repeats = {}, False
    if chosen.config is not None:
        file = Path(chosen.config).expanduser()
        file = file / CONFIG_FILE if file.is_dir() else file
        settings = read_settings(file, Reading(encoding=chosen.encoding).encoding)
        if repeats := is_of_a_run(settings):
            if chosen.preset is not None:
                raise InputError(f"--config {file} has every setting of a run, so leave --preset out.")
            settings = settings_to_repeat(file)
    settings |= {
        name: value
        for name, value in vars(chosen).items()
        if value is not None and name not in ("config", *LENGTHS)
    }
    if lengths:
        settings = {name: value for name, value in settings.items() if name not in LENGTHS}
    # A file of settings may come from anyone, so only a flag can name code to import.
    classes = {role: name for role in ("encoder", "context") if ":" in (name := getattr(chosen, role) or "")}
    settings |= dict.fromkeys(classes, "custom")
    rest = _without(flags, ("--preset", "--config", "--encoder", "--context"))
    typed = [column_name(flag[2:].partition("=")[0]) for flag in rest if flag.startswith("--")]
    later = dict.fromkeys(name for name in typed if name not in settings)
    later |= {name: getattr(chosen, name) for name in lengths}
    defaults = preset_with(settings.pop("preset", None), settings, later)
    config = parse_flags(TrainConfig, rest, "train", defaults, ABOUT)
    for warning in without_effect(config, dict.fromkeys(typed if repeats else [*settings, *typed])):
        log.warning("%s", warning)
    return config, OwnModules(**classes)


def _without(flags: list[str], names: tuple[str, ...]) -> list[str]:
    return [
        flag
        for before, flag in zip(["", *flags], flags, strict=False)
        if before not in names and flag.partition("=")[0] not in names
    ]

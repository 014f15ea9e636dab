"""`cpc train`."""

import argparse
import json
import tomllib
from pathlib import Path
from typing import Any

import cpc
from cpc.cli.flags import parse_flags
from cpc.config.presets import PRESETS, make_config
from cpc.config.training import LENGTHS, TrainConfig, require_one_length
from cpc.runtime.console import SPEAKS
from encoders.errors import InputError
from encoders.io.text import column_name, read_text

ABOUT = f"""Pretrain an encoder with Contrastive Predictive Coding.
--preset NAME sets every default below: {", ".join(PRESETS)}.
Without it, the kind of the data picks its small preset.
--config FILE reads settings from TOML or JSON, named like the flags. Flags win over the file."""


def run(flags: list[str]) -> None:
    config = parse(flags)
    cpc.train(config)
    if SPEAKS:
        print(f"Saved the run in {config.run.out}")


def parse(flags: list[str]) -> TrainConfig:
    """The preset gives the defaults, the file overrides those, and flags override both."""
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    # The preset may depend on these, and so on a look inside the data.
    for name in ("preset", "config", *LENGTHS, "kind", "init", "out", "tokens", "objective"):
        early.add_argument(f"--{name}")
    for name in ("time", "text", "layout", "decimal"):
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
    settings = {} if chosen.config is None else _read_settings(Path(chosen.config))
    settings |= {
        name: value
        for name, value in vars(chosen).items()
        if value is not None and name not in ("config", *LENGTHS)
    }
    if lengths:
        settings = {name: value for name, value in settings.items() if name not in LENGTHS}
    rest = _without(flags, ("--preset", "--config"))
    return parse_flags(TrainConfig, rest, "train", make_config(**settings), ABOUT)


def _without(flags: list[str], names: tuple[str, ...]) -> list[str]:
    return [
        flag
        for before, flag in zip(["", *flags], flags, strict=False)
        if before not in names and flag.partition("=")[0] not in names
    ]


def _read_settings(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        settings = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"--config {path} is not valid TOML or JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise InputError(f"--config {path} must map names of flags to values.")
    return {column_name(name.lstrip("-")): value for name, value in settings.items()}

"""Write flags.md from the commands' own settings. A test fails while that page is out of date."""

import ast
import inspect
import itertools
import sys
from collections.abc import Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import tyro

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from cpc.cli import head
from cpc.cli.main import COMMANDS, command_module
from cpc.cli.own_modules import OwnModules
from cpc.config.training import TrainConfig
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from encoders.errors import flag

PAGE = Path(__file__).with_name("flags.md")
INTRODUCTION = """# Flags

This page lists every flag of every command, as `cpc COMMAND --help` does. `python docs/write_flags.py`
generates it from the code, so edit the code and not this page.

In Python and in files of settings, a flag has the same name without its first dashes, as in `batch_size`. A
switch that is on by default is turned off with `--no-` before its name. An empty default is off, or `None`,
which leaves the choice to the command.
"""
ABOUT_TRAINING = """The defaults of training depend on the preset, so they are not listed here.
`cpc train --preset NAME --help-all` shows those of one preset. Besides the flags below, `--preset NAME`
chooses the [preset](training.md#presets), and `--config FILE` reads
[settings from a file](training.md#settings-in-a-file).
"""
SHARED = {DataConfig: "Data", OwnModules: "Your own modules", ProbeConfig: "Labels and the probe"}


def docstrings(settings: type) -> dict[str, str]:
    """Python keeps no docstring of a field, so they are read from the source."""
    (definition,) = ast.parse(inspect.getsource(settings)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(after.value).split())
        for field, after in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return [f"`{each}`" for each in get_args(kind)]
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else ()
    found = [choices(option) for option in options if option is not NoneType]
    return list(itertools.chain(*found)) if all(found) else []


def row(field: Field[Any], docstring: str, shows_default: bool) -> str | None:
    kind, *marks = get_args(field.type) if get_origin(field.type) is Annotated else [field.type]
    if tyro.conf.Suppress in marks:
        return None
    name = f"`{field.name.upper() if tyro.conf.Positional in marks else flag(field.name)}`"
    text = next(filter(None, (getattr(mark, "help", "") for mark in marks)), docstring)
    text += f" The choices are {', '.join(allowed)}." if (allowed := choices(kind)) else ""
    default = " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    shown = (
        "Required"
        if default is MISSING
        else ""
        if default in (None, "") or default is False
        else f"`{default}`"
    )
    return "| " + " | ".join([name, text.replace("|", "\\|").strip(), *[shown] * shows_default]) + " |"


def rows(settings: Any, shows_default: bool) -> Iterator[str]:
    texts = docstrings(settings)
    for field in fields(settings):
        if not is_dataclass(field.type):
            yield from filter(None, [row(field, texts.get(field.name, ""), shows_default)])
        elif field.type not in SHARED:
            yield from rows(field.type, shows_default)


def shared_within(settings: Any) -> Iterator[str]:
    for kind in (field.type for field in fields(settings) if is_dataclass(field.type)):
        if title := SHARED.get(kind):  # type: ignore[arg-type]
            yield f"[{title.lower()}](#{title.lower().replace(' ', '-')})"
        yield from shared_within(kind)


def section(title: str, settings: Any, about: str = "") -> str:
    shows_default = settings is not TrainConfig
    text = about or (
        inspect.getdoc(settings) if title.startswith("cpc") else "Several commands take these flags."
    )
    links = " and ".join(dict.fromkeys(shared_within(settings)))
    header = (
        "| Flag | Meaning |" + " Default |" * shows_default + "\n| --- | --- |" + " --- |" * shows_default
    )
    also = f" It also takes the flags for {links}." if links and title.startswith("cpc") else ""
    return "\n".join(
        [f"## {title}\n", f"{str(text).strip()}{also}\n", header, *rows(settings, shows_default), ""]
    )


def page() -> str:
    sections = [INTRODUCTION]
    for command in COMMANDS:
        if command == "train":
            sections.append(section("cpc train", TrainConfig, ABOUT_TRAINING))
        elif command == "head":
            sections += [
                section("cpc head train", head.TrainFlags),
                section("cpc head explain", head.ExplainFlags),
            ]
        elif command == "dataset":
            sections.append(
                "## cpc dataset\n\n[Public data sets](datasets.md) lists its flags for each set.\n"
            )
        else:
            sections.append(section(f"cpc {command}", command_module(command).Flags))
    return "\n".join([*sections, *(section(title, settings) for settings, title in SHARED.items())])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

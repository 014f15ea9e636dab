"""A comparison of features in words, for the commands and the report. It imports no torch."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cpc.modalities.table import KINDS
from encoders.errors import flag
from encoders.kinds import split_in
from encoders.messages import counted, some

# With "model+" before it, a model's name is that of its row joined with ours.
JOINED = "model+"
# The row of the model that a run of --init started from.
START = "start"
# With this before it, a signal's name is that of the row of its raw input alone.
ONE_SIGNAL = "input:"
# NAME:LAYER or NAME:LAYER:POOL, as --against and --features take it.
NAME_WITH_CHOICES = re.compile(r"(.+?):(\d+|context|latent)(?::([\w-]+))?")


def task_of(protocol: Mapping[str, Any]) -> str:
    """Say what a probe classified, in which data, and how it was tested."""
    kind, segments, label = KINDS[protocol["kind"]], protocol["segments"], protocol["label"]
    unit = kind.frame if protocol["pool"] == "none" else "segment" if segments else kind.item
    labels = f'the column "{label}"' if label != "folder" else "the names of the folders"
    tested, groups = protocol["rows"]["test"], protocol["test_groups"]
    if protocol.get("folds"):
        test = f'{counted(tested, unit)}, holding out each value of "{protocol["folds"]}" in turn'
    else:
        test = f"{tested:,} that it had not seen"
    if protocol["group"]:
        test += f', which cover {counted(groups, "value")} of "{protocol["group"]}"'
    elif groups != tested:
        test += f", which come from {counted(groups, 'separate source')}"
    return (
        f"The task is to tell {protocol['classes']:,} classes apart in {data_names(protocol['data'])}, with "
        f"labels from {Path(segments).name if segments else labels}. A "
        f"{'nearest-neighbour' if protocol['solver'] == 'knn' else 'linear'} classifier learned from the "
        f"frozen features of {counted(protocol['rows']['train'], unit)}, and was tested on {test}."
    )


def data_names(paths: Iterable[Any]) -> str:
    """Name data briefly. A file or a split keeps its folder, since so many have the same names."""
    ends = (path.parts[-2 if path.suffix or split_in(path.name) else -1 :] for path in map(Path, paths))
    return some(("/".join(parts) for parts in ends), 3)


def metric_of(protocol: Mapping[str, Any]) -> tuple[str, str]:
    """Give the key of the score that rows are compared by, and its name."""
    key = protocol.get("metric", "accuracy")
    return key, key.replace("_", " ")


def describe_precisions(by_class: Mapping[str, float]) -> str:
    """Put the classes' average precisions into words."""
    each = some((f"{name} {value:.2f}" for name, value in by_class.items()), 10)
    return f"average precision {sum(by_class.values()) / len(by_class):.3f} ({each})"


def title(name: str, protocol: Mapping[str, Any]) -> str:
    """Name a row within a sentence."""
    own = protocol["run"] if protocol.get("is_pretrained") and START not in protocol else "this run"
    titles = {
        "model": own,
        "tuned": f"{own} fine-tuned",
        "scratch": "the same network trained from scratch",
        "untrained": "the same network untrained",
        "input": "the raw input",
        "chance": "guessing",
        "classic": protocol.get("classic", "classic features"),
        START: "the model that it started from" if START in protocol else START,
    }
    if name.startswith(ONE_SIGNAL):
        return f"the raw {name.removeprefix(ONE_SIGNAL)} alone"
    return (
        f"{own} joined with {title(name.removeprefix(JOINED), protocol)}"
        if name.startswith(JOINED)
        else titles.get(name, name)
    )


def short_title(name: str, protocol: Mapping[str, Any]) -> str:
    """Name a row in a table."""
    return title(name, protocol) if name == "model" else name


def costs(row: Mapping[str, Any], protocol: Mapping[str, Any]) -> dict[str, str]:
    """Put a row's layer, size, speed and look-ahead into words. What it lacks is empty."""
    if "features" not in row:
        return dict.fromkeys(("layer, pool", "numbers", "weights", "speed", "look-ahead"), "")
    weights, speed, ahead = row["weights"], row["speed"], row["look_ahead"]
    unit = protocol["speed_unit"]
    if ahead is None:
        sight = "all" if row["layer"] or row["pool"] in ("whole", None) else ""
    else:
        sight = (
            "none"
            if not ahead
            else f"{1000 * ahead:.3g} ms"
            if ahead < 1
            else f"{ahead:,.4g} {protocol['time_unit']}"
        )
    return {
        "layer, pool": ", ".join(each for each in (row["layer"], row["pool"]) if each != "none")
        if row["layer"]
        else "",
        "numbers": f"{row['features']:,}",
        "weights": ""
        if not weights
        else f"{weights / 1e6:.3g} M"
        if weights >= 1e6
        else f"{weights / 1e3:.3g} k",
        "speed": f"{float(f'{speed:.2g}'):,.10g}{' ' * (unit[0] != 'x')}{unit}" if speed else "",
        "look-ahead": sight,
    }


def gain_in_points(gain: Mapping[str, Any]) -> str:
    """Put a difference in accuracy, with its interval, into points."""
    ends = gain["interval"] and " ({:+.1f} to {:+.1f})".format(
        *(100 * min(max(x, -1), 1) for x in gain["interval"])
    )
    return f"{100 * gain['difference']:+.1f}{ends or ''}"


def adapt_flags(name: str, result: Mapping[str, Any]) -> str:
    """Give the flags with which `cpc adapt` takes the features of a row of a probe's result."""
    other, rows = name.removeprefix(JOINED), result["rows"]
    name = result["protocol"].get(START, name) if name == START else name
    if name in ("classic", "input"):
        return f"--features {name}"
    own = rows["untrained" if name == "untrained" else "model"]
    flags = f"--layer {own['layer']}" + f" --pool {own['pool']}" * (own["pool"] != "none")
    size = result["protocol"].get("image_size")
    if name in ("model", "untrained"):
        is_sized = size and result["protocol"]["is_pretrained"] and START not in result["protocol"]
        return (
            flags + " --features untrained" * (name == "untrained") + f" --image-size {size}" * bool(is_sized)
        )
    if not NAME_WITH_CHOICES.fullmatch(other):
        name += f":{rows[other]['layer']}" + f":{rows[other]['pool']}" * (rows[other]["pool"] != "none")
    features = f"--features {shlex.quote(name)}" + f" --image-size {size}" * bool(size)
    return f"{flags} " * name.startswith(JOINED) + features


def adapt_command(name: str, result: Mapping[str, Any]) -> str:
    """Give the whole command that makes a predictor of those features and the probe's labels."""
    protocol = result["protocol"]
    words = ["cpc", "adapt", protocol["run"], "--data", *protocol["data"]]
    for setting in ("label", "segments", "group", "train_split", "test_split"):
        words += [flag(setting), protocol[setting]] if protocol.get(setting) else []
    return f"{shlex.join(words)} {adapt_flags(name, result)} --out predictor"

"""A predictor's folder, which holds all that it needs."""

import json
import os
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from cpc.adaptation.backbone import Backbone, in_todays_names, is_pretrained_of_first_release
from cpc.adaptation.config import HEADS
from cpc.adaptation.events import EventRule
from cpc.adaptation.fitted import Fitted
from cpc.adaptation.method import make_head
from cpc.adaptation.predictor_parts import Parts
from cpc.data.marks import MARK_COLUMN
from cpc.evaluation.wording import JOINED
from cpc.features.stamp import read_stamp, stamp
from cpc.heads.normaliser import Normaliser
from cpc.heads.novelty import Novelty
from cpc.runtime.outputs import claim
from encoders.errors import InputError
from encoders.io.files import write_json
from encoders.models.build import load
from encoders.models.storage import fingerprint, write_tensors
from encoders.networks.custom import BUILT_IN, CustomModules

DESCRIPTION_FILE, FITTED_FILE, CLASSIC_FILE = "predictor.json", "fitted.safetensors", "classic.json"
MODEL_FOLDER, HEAD_FOLDER, OTHER_FOLDER = "model", "head", "other-model"
ENTRIES = (DESCRIPTION_FILE, FITTED_FILE, MODEL_FOLDER, HEAD_FOLDER, OTHER_FOLDER, CLASSIC_FILE)
# A folder of the first release lacks these.
DEFAULTS: dict[str, Any] = {"features": "model", "label": "", "rule": {}, "reliance": 1.0, "target_mean": 0.0}
DEFAULTS |= {"novelty_limit": 1.0, "to_unit_length": True} | dict.fromkeys(
    ("other", "separator", "column", "lengths")
)


def is_predictor(place: str | os.PathLike[str]) -> bool:
    """Say whether a folder is one that `cpc adapt` wrote."""
    return (Path(place).expanduser() / DESCRIPTION_FILE).is_file()


def save_parts(parts: Parts, folder: Path, facts: dict[str, Any]) -> dict[str, Any]:
    """Write the folder, and give its description.

    It is written aside and then moved, so an older one lasts until this one is whole.
    """
    fitted, staging = parts.fitted, folder / ".partial"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    parts.backbone.cpu().model.write(staging / MODEL_FOLDER)
    if parts.other is not None:
        parts.other.cpu().model.write(staging / OTHER_FOLDER)
    if parts.classic is not None:
        write_json(staging / CLASSIC_FILE, parts.classic)
    arrays = {name: value for name, value in vars(fitted.head).items() if name.endswith("_")}
    arrays |= fitted.normaliser._asdict() | {"examples": parts.examples}
    arrays |= (
        {f"novelty.{name}": each for name, each in fitted.novelty._asdict().items()} if fitted.novelty else {}
    )
    write_tensors(
        staging / FITTED_FILE, {name: torch.tensor(np.array(each)) for name, each in arrays.items()}
    )
    if parts.head not in HEADS:
        fitted.head.network.save(staging / HEAD_FOLDER)
    as_they_are = ("classes", "background", "window", "features", "separator", "label", "column", "lengths")
    description = stamp(**parts.backbone.identity(), **facts) | {
        **{name: getattr(parts, name) for name in as_they_are},
        **{
            name: getattr(fitted, name)
            for name in ("to_unit_length", "reliance", "target_mean", "novelty_limit")
        },
        "head": parts.head if parts.head in HEADS else HEAD_FOLDER,
        "other": None if parts.other is None else parts.other.identity(),
        "trust": fitted.calibration,
        "rule": asdict(parts.rule),
    }
    (folder / DESCRIPTION_FILE).unlink(missing_ok=True)
    (folder / CLASSIC_FILE).unlink(missing_ok=True)
    for name in (MODEL_FOLDER, HEAD_FOLDER, OTHER_FOLDER):
        shutil.rmtree(folder / name, ignore_errors=True)
    for entry in list(staging.iterdir()):
        entry.replace(folder / entry.name)
    staging.rmdir()
    write_json(folder / DESCRIPTION_FILE, description)
    return description


def load_parts(folder: Path, custom: CustomModules = BUILT_IN) -> Parts:
    """Load a folder, and check that its model is the one that it was fitted on."""
    facts = DEFAULTS | read_stamp(folder / DESCRIPTION_FILE, "predictor")
    try:
        name = facts["head"] if facts["head"] in HEADS else str(folder / HEAD_FOLDER)
        head = make_head(name, facts["classes"] is None, None, facts["separator"] is not None)
        arrays = safetensors.numpy.load_file(folder / FITTED_FILE)
        vars(head).update(
            {n: each if each.ndim else each.item() for n, each in arrays.items() if n.endswith("_")}
        )
        novelty = [arrays[key] for field in Novelty._fields if (key := f"novelty.{field}") in arrays]
        fitted = Fitted(
            Normaliser(arrays["mean"], arrays["scale"]),
            head,
            facts["trust"],
            facts["to_unit_length"],
            facts["reliance"],
            facts["target_mean"],
            Novelty(*novelty) if novelty else None,
            facts["novelty_limit"],
        )
        has_classic = facts["features"].removeprefix(JOINED) == "classic"
        return Parts(
            _load_backbone(folder / MODEL_FOLDER, facts, custom),
            fitted,
            name,
            facts["classes"],
            facts["background"],
            facts["window"],
            facts["features"],
            facts["other"] and _load_backbone(folder / OTHER_FOLDER, facts["other"], BUILT_IN),
            json.loads((folder / CLASSIC_FILE).read_bytes()) if has_classic else None,
            facts["separator"],
            facts["label"],
            facts["column"] or (MARK_COLUMN if facts["window"] else facts["label"]),
            EventRule(**facts["rule"]),
            facts["lengths"],
            arrays.get("examples"),
        )
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError, FileNotFoundError) as error:
        raise InputError(f"The predictor in {folder} is damaged ({error}). Run cpc adapt again.") from None


def _load_backbone(folder: Path, identity: dict[str, Any], custom: CustomModules) -> Backbone:
    model = load(folder.absolute(), **custom._asdict())
    # That release's fingerprint depends on the version of the model's library, so it proves nothing.
    if not is_pretrained_of_first_release(identity, model) and fingerprint(model) != identity["model"]:
        raise ValueError(f"{folder.name}/ is not the model that it was fitted on")
    identity = in_todays_names(identity, model)
    return Backbone(model, identity["layer"], identity["pool"])


def require_room_for_predictor(folder: Path, overwrite: bool) -> None:
    """Claim a folder. Only a predictor is ever replaced."""
    if not (folder / FITTED_FILE).exists() and (
        present := [name for name in ENTRIES if (folder / name).exists()]
    ):
        raise InputError(f"{folder} has {present[0]}, which cpc adapt did not write. Choose another --out.")
    claim(folder, ENTRIES, overwrite)

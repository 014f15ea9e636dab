"""A predictor's folder, which holds all that it needs."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from cpc.adaptation.backbone import Backbone, in_todays_names
from cpc.adaptation.config import HEADS
from cpc.adaptation.features import raw_input
from cpc.adaptation.method import Fitted, make_head
from cpc.evaluation.featurisers import ClassicFeatures, Featuriser
from cpc.evaluation.wording import JOINED
from cpc.heads.normaliser import Normaliser
from cpc.modalities.source import Source
from cpc.runtime.outputs import claim, read_stamp, stamp
from encoders.errors import InputError
from encoders.io.files import write_json
from encoders.models.build import load
from encoders.models.storage import fingerprint, write_tensors
from encoders.networks.custom import BUILT_IN, CustomModules

DESCRIPTION_FILE, FITTED_FILE, MODEL_FOLDER, HEAD_FOLDER = (
    "predictor.json",
    "fitted.safetensors",
    "model",
    "head",
)
OTHER_FOLDER, CLASSIC_FILE = "other-model", "classic.json"
ENTRIES = (DESCRIPTION_FILE, FITTED_FILE, MODEL_FOLDER, HEAD_FOLDER, OTHER_FOLDER, CLASSIC_FILE)


@dataclass(frozen=True)
class Predictor:
    """Holds a backbone and a fitted head. `classes` is None for regression."""

    backbone: Backbone
    fitted: Fitted
    head: str
    classes: list[str] | None
    background: str | None
    window: int | None
    features: str = "model"
    """It names the row whose features the head takes. The backbone reads the data, whatever they are."""
    other: Backbone | None = None
    classic: dict[str, Any] | None = None
    """These two hold the model of that row, or what its classic features measured."""
    separator: str | None = None
    """It is None unless items have several labels. Each class then has a probability of its own."""
    label: str = ""
    """The column that it learned from."""

    def featurisers(self, source: Source) -> list[Featuriser]:
        """Make what computes the head's features, in the order in which they stand side by side."""
        if self.classic is not None:
            return [ClassicFeatures(source, None, measured=self.classic)]
        if self.features == "input":
            return [raw_input(source, self.backbone.pool)]
        backbones = [self.backbone] if self.other is None or self.features.startswith(JOINED) else []
        return [
            each.featuriser(source, caches=False) for each in (*backbones, self.other) if each is not None
        ]

    def save(self, folder: Path, facts: dict[str, Any]) -> dict[str, Any]:
        """Write the folder, and give its description.

        It is written aside and then moved, so an older one lasts until this one is whole.
        """
        head, staging = self.fitted.head, folder / ".partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        self.backbone.cpu().model.write(staging / MODEL_FOLDER)
        if self.other is not None:
            self.other.cpu().model.write(staging / OTHER_FOLDER)
        if self.classic is not None:
            write_json(staging / CLASSIC_FILE, self.classic)
        arrays = {name: value for name, value in vars(head).items() if name.endswith("_")}
        arrays |= self.fitted.normaliser._asdict()
        write_tensors(
            staging / FITTED_FILE, {name: torch.tensor(np.array(each)) for name, each in arrays.items()}
        )
        if self.head not in HEADS:
            head.network.save(staging / HEAD_FOLDER)
        description = stamp(
            **self.backbone.identity(), **facts, classes=self.classes, background=self.background
        )
        description |= {
            "head": self.head if self.head in HEADS else HEAD_FOLDER,
            "window": self.window,
            "features": self.features,
            "other": None if self.other is None else self.other.identity(),
            "trust": self.fitted.calibration,
            "separator": self.separator,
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

    @classmethod
    def load(cls, folder: Path, custom: CustomModules = BUILT_IN) -> "Predictor":
        """Load a folder, and check that its model is the one that it was fitted on."""
        facts = read_stamp(folder / DESCRIPTION_FILE, "predictor")
        try:
            backbone, features = (
                _load_backbone(folder / MODEL_FOLDER, facts, custom),
                facts.get("features", "model"),
            )
            other = facts.get("other") and _load_backbone(folder / OTHER_FOLDER, facts["other"], BUILT_IN)
            classic = json.loads((folder / CLASSIC_FILE).read_bytes()) if features == "classic" else None
            name = facts["head"] if facts["head"] in HEADS else str(folder / HEAD_FOLDER)
            head, arrays = (
                make_head(name, facts["classes"] is None, None, facts.get("separator") is not None),
                safetensors.numpy.load_file(folder / FITTED_FILE),
            )
            normaliser = Normaliser(arrays.pop("mean"), arrays.pop("scale"))
            vars(head).update({name: each if each.ndim else each.item() for name, each in arrays.items()})
            fitted = Fitted(normaliser, head, facts["trust"])
            return cls(
                backbone,
                fitted,
                name,
                facts["classes"],
                facts["background"],
                facts["window"],
                features,
                other,
                classic,
                facts.get("separator"),
                facts.get("label", ""),
            )
        except InputError:
            raise
        except (safetensors.SafetensorError, KeyError, ValueError, FileNotFoundError) as error:
            raise InputError(
                f"The predictor in {folder} is damaged ({error}). Run cpc adapt again."
            ) from None


def _load_backbone(folder: Path, identity: dict[str, Any], custom: CustomModules) -> Backbone:
    model = load(folder.absolute(), **custom._asdict())
    if fingerprint(model) != identity["model"]:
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

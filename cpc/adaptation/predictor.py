"""A predictor's folder, which holds all that it needs."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from cpc.adaptation.backbone import Backbone
from cpc.adaptation.config import HEADS
from cpc.adaptation.method import Fitted, make_head
from cpc.adaptation.pretrained import open_backbone
from cpc.heads.normaliser import Normaliser
from cpc.runtime.outputs import claim, read_stamp, stamp
from encoders.errors import InputError
from encoders.io.files import write_json
from encoders.models.build import load
from encoders.models.storage import write_tensors
from encoders.networks.custom import BUILT_IN, CustomModules

DESCRIPTION_FILE, FITTED_FILE, MODEL_FOLDER, HEAD_FOLDER = (
    "predictor.json",
    "fitted.safetensors",
    "model",
    "head",
)


@dataclass(frozen=True)
class Predictor:
    """Holds a backbone and a fitted head. `classes` is None for regression."""

    backbone: Backbone
    fitted: Fitted
    head: str
    classes: list[str] | None
    background: str | None
    window: int | None

    def save(self, folder: Path, facts: dict[str, Any]) -> dict[str, Any]:
        """Write the folder, and give its description.

        It is written aside and then moved, so an older one lasts until this one is whole.
        """
        head, staging = self.fitted.head, folder / ".partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        self.backbone.cpu().save(staging / MODEL_FOLDER)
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
            "trust": self.fitted.calibration,
        }
        (folder / DESCRIPTION_FILE).unlink(missing_ok=True)
        for name in (MODEL_FOLDER, HEAD_FOLDER):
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
            saved = folder.absolute() / MODEL_FOLDER
            backbone = open_backbone(
                saved if custom == BUILT_IN else load(saved, **custom._asdict()),
                facts["layer"],
                facts["pool"],
            )
            if backbone.identity()["model"] != facts["model"]:
                raise ValueError(f"{MODEL_FOLDER}/ is not the model that it was fitted on")
            name = facts["head"] if facts["head"] in HEADS else str(folder / HEAD_FOLDER)
            head, arrays = (
                make_head(name, facts["classes"] is None, None),
                safetensors.numpy.load_file(folder / FITTED_FILE),
            )
            normaliser = Normaliser(arrays.pop("mean"), arrays.pop("scale"))
            vars(head).update({name: each if each.ndim else each.item() for name, each in arrays.items()})
            fitted = Fitted(normaliser, head, facts["trust"])
            return cls(backbone, fitted, name, facts["classes"], facts["background"], facts["window"])
        except InputError:
            raise
        except (safetensors.SafetensorError, KeyError, ValueError, FileNotFoundError) as error:
            raise InputError(
                f"The predictor in {folder} is damaged ({error}). Run cpc adapt again."
            ) from None


def require_room_for_predictor(folder: Path, overwrite: bool) -> None:
    """Claim a folder. Only a predictor is ever replaced."""
    names = (DESCRIPTION_FILE, FITTED_FILE, MODEL_FOLDER, HEAD_FOLDER)
    if not (folder / FITTED_FILE).exists() and (
        present := [name for name in names if (folder / name).exists()]
    ):
        raise InputError(f"{folder} has {present[0]}, which cpc adapt did not write. Choose another --out.")
    claim(folder, names, overwrite)

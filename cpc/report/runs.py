"""What a run folder holds, at any moment of its run."""

import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpc.data.config import DataConfig
from cpc.evaluation.config import PROBE_FILE
from cpc.runtime.settings import flatten
from cpc.training.checkpoints import checkpoints_in
from cpc.training.run_folder import METRICS_FILE
from encoders.errors import InputError
from encoders.models.base import Model
from encoders.models.build import ModelOrRun, as_model, is_own_folder, run_name
from encoders.models.description import CONFIG_FILE, read_config, read_spec
from encoders.models.storage import fingerprint, load_weights
from encoders.spec import ModelSpec


@dataclass(frozen=True)
class Run:
    """Holds a run's description and its rows of metrics."""

    path: Path
    spec: ModelSpec
    settings: dict[str, Any]
    rows: list[dict[str, Any]]
    saved_step: int | None
    """The update that the model's weights are from, if a checkpoint tells."""
    is_pretrained: bool = False
    """It is a model from elsewhere, which has no history here."""

    @classmethod
    def read(cls, path: Path) -> "Run":
        """Read a folder, which may still be in training."""
        path = path.expanduser()
        spec, rows, metrics = read_spec(path), [], path / METRICS_FILE
        for line in metrics.read_bytes().splitlines() if metrics.is_file() else []:
            with suppress(ValueError, KeyError, TypeError):  # The last line may be half written.
                if isinstance((row := json.loads(line))["step"], int):
                    rows.append(row)
        steps = [
            int(number) for each in checkpoints_in(path) if (number := each.stem[len("step-") :]).isdecimal()
        ]
        return cls(path, spec, read_config(path).get("training", {}), rows, max(steps, default=None))

    @classmethod
    def of(cls, given: ModelOrRun) -> "Run":
        """Read a folder or a loaded model's run.

        A loaded model has its run's history for as long as it has that run's weights.
        """
        if isinstance(given, str | os.PathLike) and is_own_folder(given):
            return cls.read(Path(given))
        model = as_model(given)
        if model.origin is None or not (model.origin / CONFIG_FILE).is_file():
            return cls(Path(run_name(model)), model.spec, {}, [], None, model.name is not None)
        run = cls.read(model.origin)
        with suppress(InputError):
            own = fingerprint(model)
            if model.name is None:
                load_weights(model.origin, model)
            if fingerprint(model if model.name is None else as_model(model.origin)) == own:
                return run
        known = {name: value for name, value in run.settings.items() if name in flatten(DataConfig())}
        return cls(run.path, model.spec, known, [], None)

    @property
    def diverged(self) -> bool:
        """This is true if training ended in non-finite updates."""
        return bool(self.rows and self.rows[-1].get("diverged"))

    @property
    def is_untrained(self) -> bool:
        """This is true if no update was ever made to its weights."""
        return self.settings.get("steps") == 0 and not self.settings.get("init")

    @property
    def is_unfinished(self) -> bool:
        """This is true if it has updates left to make."""
        return bool(self.rows) and max(self.rows[-1]["step"], self.saved_step or 0) < self.settings.get(
            "steps", 0
        )

    def series(self, name: str) -> list[tuple[int, float]]:
        """Give the updates at which a metric has a value, and those values."""
        return [(row["step"], row[name]) for row in self.rows if is_number(row.get(name))]

    def latest(self, *names: str) -> dict[str, Any] | None:
        """Find the last row in which all of these metrics have a value."""
        return next(
            (row for row in reversed(self.rows) if all(is_number(row.get(name)) for name in names)), None
        )

    def saved_probe(self) -> dict[str, Any] | None:
        """Read the run's probe.json, or give None if it is missing or damaged."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            result: dict[str, Any] = json.loads((self.path / PROBE_FILE).read_bytes())
            if "confusion" in result and result["gains"] and result["protocol"]["model"]:
                return result
        return None

    def current_probe(self, model: Model) -> dict[str, Any] | None:
        """Read the run's probe.json, if it is of this model's weights."""
        saved = self.saved_probe()
        return saved if saved and saved["protocol"]["model"] == fingerprint(model) else None


def is_number(value: object) -> bool:
    """Say whether a metric is a finite number."""
    return isinstance(value, int | float) and math.isfinite(value)

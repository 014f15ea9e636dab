"""The callbacks that show a run's metrics in TensorBoard, Weights & Biases or MLflow."""

import json
import logging
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from cpc.config.training import RunConfig
from encoders.extras import require_extra
from encoders.io.files import write_json
from encoders.messages import one_line

log = logging.getLogger(__name__)

BOARD_FOLDER, TRACKERS_FILE = "tensorboard", "trackers.json"
MLFLOW_BATCH = 100


class Start(NamedTuple):
    """Holds what a tracker is told of a run."""

    folder: Path
    step: int
    settings: dict[str, Any]
    earlier_id: str | None
    """The tracker's own name for the run, if that resumes."""


class Tracker(Protocol):
    """Sends numbers to one tool."""

    run_id: str | None

    def log(self, step: int, numbers: dict[str, float]) -> None:
        """Record the metrics of one update."""

    def close(self, failed: bool) -> None:
        """Send what is left, and mark the run as ended."""


class _TensorBoard:
    def __init__(self, _: object, start: Start) -> None:
        # Events from `purge_step` on belong to an attempt that was cut short, and are hidden.
        writer = import_module("torch.utils.tensorboard").SummaryWriter
        self._writer = writer(start.folder / BOARD_FOLDER, purge_step=start.step + 1)
        self.run_id: str | None = None

    def log(self, step: int, numbers: dict[str, float]) -> None:
        for name, number in numbers.items():
            self._writer.add_scalar(name, number, step)
        self._writer.flush()

    def close(self, failed: bool) -> None:
        self._writer.close()


class _WeightsAndBiases:
    def __init__(self, project: str, start: Start) -> None:
        self._run = import_module("wandb").init(
            project=project,
            name=str(start.folder),
            dir=start.folder,
            config=start.settings,
            id=start.earlier_id,
            resume=start.earlier_id and "allow",
            allow_val_change=True,
            reinit="create_new",  # A run that the caller has opened stays as it is.
            settings={"console": "off"},
        )
        # Its own steps may never go back, and ours do when a run resumes from an earlier checkpoint.
        self._run.define_metric("*", step_metric="step")
        self.run_id: str | None = self._run.id

    def log(self, step: int, numbers: dict[str, float]) -> None:
        self._run.log({"step": step, **numbers})

    def close(self, failed: bool) -> None:
        self._run.finish(int(failed))


class _MLflow:
    """It uses a client of its own, so a run that the caller has opened stays as it is."""

    def __init__(self, experiment: str, start: Start) -> None:
        mlflow = import_module("mlflow")
        self._entities, self._client = mlflow.entities, mlflow.MlflowClient()
        self.run_id = start.earlier_id
        with suppress(mlflow.MlflowException):  # The run may have resumed beside another store.
            if self.run_id is not None:
                self._client.update_run(self.run_id, "RUNNING")
                return
        found = self._client.get_experiment_by_name(experiment)
        number = found.experiment_id if found else self._client.create_experiment(experiment)
        self.run_id = self._client.create_run(number, run_name=str(start.folder)).info.run_id
        settings = [self._entities.Param(name, str(value)) for name, value in start.settings.items()]
        for first in range(0, len(settings), MLFLOW_BATCH):
            self._client.log_batch(self.run_id, params=settings[first : first + MLFLOW_BATCH])

    def log(self, step: int, numbers: dict[str, float]) -> None:
        now = int(1000 * time.time())
        metrics = [self._entities.Metric(name, number, now, step) for name, number in numbers.items()]
        self._client.log_batch(self.run_id, metrics)

    def close(self, failed: bool) -> None:
        self._client.set_terminated(self.run_id, "FAILED" if failed else "FINISHED")


# Each has a setting, an extra and a module of its name.
_TOOLS: dict[str, Any] = {"tensorboard": _TensorBoard, "wandb": _WeightsAndBiases, "mlflow": _MLflow}


def require_trackers(run: RunConfig) -> None:
    """Refuse a tracker whose extra is not installed."""
    for name in _TOOLS:
        if getattr(run, name):
            require_extra(name, f"--{name}", name)


class Trackers:
    """Opens the trackers that a run asks for. One that fails is left out, so that the run goes on."""

    def __init__(self, run: RunConfig, folder: Path, step: int, settings: dict[str, Any]) -> None:
        self._open, ids = dict[str, Tracker](), dict[str, str]()
        with suppress(OSError, ValueError):
            ids |= json.loads((folder / TRACKERS_FILE).read_bytes())
        for name, tool in _TOOLS.items():
            if place := getattr(run, name):
                try:
                    self._open[name] = tool(place, Start(folder, step, settings, ids.get(f"{name} {place}")))
                except Exception as error:  # Errors of login, network and store share no narrower base.
                    _warn(name, error)
                    continue
                if run_id := self._open[name].run_id:
                    write_json(folder / TRACKERS_FILE, ids := ids | {f"{name} {place}": run_id})

    def log(self, row: dict[str, Any]) -> None:
        """Send each number of a row. A list with a value for each predicted step becomes one metric each."""
        flat = {name: value for name, value in row.items() if name != "step"}
        for name, values in row.items():
            if name.endswith("_per_step") and isinstance(values, list):
                flat.update(zip((f"{name}/{k}" for k in row["predicted_steps"]), values, strict=False))
        numbers = {name: float(value) for name, value in flat.items() if isinstance(value, int | float)}
        for name, tracker in list(self._open.items()):
            try:
                tracker.log(row["step"], numbers)
            except Exception as error:
                _warn(name, error)
                del self._open[name]

    def close(self, failed: bool) -> None:
        """End the run in each."""
        for name, tracker in self._open.items():
            try:
                tracker.close(failed)
            except Exception as error:
                _warn(name, error)


def _warn(name: str, error: Exception) -> None:
    log.warning("--%s gets no more metrics: %s. They are all in metrics.jsonl.", name, one_line(error))

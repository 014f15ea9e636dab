"""Completes a row of metrics with what only the main rank measures, and writes it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.monitor import ValidationProbe
from cpc.modalities.pretrained_encoder import product_of
from cpc.modalities.setup import Setup
from cpc.training.health import diagnose
from cpc.training.learner import Learner
from cpc.training.run_folder import RunFolder
from cpc.training.trackers import Trackers, require_trackers
from cpc.training.validation import validate
from encoders.errors import InputError
from encoders.networks.numerics import evaluating

log = logging.getLogger(__name__)


Callback = Callable[[dict[str, Any], Any], bool | None]
"""It gets a row of metrics and the model. True ends the run."""


class Recorder:
    """Writes the rows of metrics. Only the main rank calls it."""

    def __init__(
        self, setup: Setup, folder: RunFolder, device: torch.device, callbacks: Iterable[Callback] = ()
    ) -> None:
        self._callbacks = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
        if not all(map(callable, self._callbacks)):
            raise InputError("Each of the callbacks must be a function of a row of metrics and the model.")
        self._setup, self._folder, self._device, self._warned = setup, folder, device, set[str]()
        self._probe: ValidationProbe | None = None
        self._trackers: Trackers | None = None
        self._unshown: list[dict[str, Any]] = []

    def prepare(self) -> None:
        """Refuse now what would otherwise fail in the middle of the run."""
        run, source = self._setup.config.run, self._setup.config.source
        require_trackers(run)
        if run.probe_every:
            if not source.data:
                raise InputError("probe_every reads its labels from `data`, so it cannot probe a Dataset.")
            config = ProbeConfig(source, run.probe_label, run.probe_segments, run.probe_layer, run.probe_pool)
            try:
                self._probe = ValidationProbe(product_of(self._setup.model), config)
            except InputError as error:
                hint = "Here those settings begin with probe, as in --probe-label."
                raise InputError(f"--probe-every: {error.with_flags} {hint}") from None

    @contextmanager
    def recording(self, learner: Learner, first_step: int, settings: dict[str, Any]) -> Iterator[None]:
        """Record this learner from `first_step` on, and close the trackers afterwards."""
        self._learner, self._first_step, self._settings, failed = learner, first_step, settings, True
        try:
            yield
            failed = False
        finally:
            self._track()
            if self._trackers is not None:
                self._trackers.close(failed)

    def _track(self) -> None:
        """Rows would mix with those of a run that is still to be overwritten, so they wait."""
        if self._unshown and not self._folder.holds_old_run:
            self._trackers = self._trackers or Trackers(
                self._setup.config.run, self._folder.path, self._first_step, self._settings
            )
            while self._unshown:
                self._trackers.log(self._unshown.pop(0))

    def record(self, row: dict[str, Any], validates: bool, probes: bool) -> bool:
        """Write a row, and give whether a callback asks to stop."""
        try:
            if validates and self._setup.val is not None:
                row |= validate(self._learner, self._setup.val)
            if probes and self._probe is not None:
                row["probe_accuracy"] = self._probe.accuracy(self._device, product_of(self._setup.model))
                log.info(
                    "At update %d, the probe scores %.1f%% on val.", row["step"], 100 * row["probe_accuracy"]
                )
            with evaluating(self._setup.model):
                answers = [callback(row, self._setup.model) for callback in self._callbacks]
        finally:
            row = {name: _plain(value) for name, value in row.items()}
            self._folder.log(row)
        self._unshown.append(row)
        self._track()
        problem = diagnose(row, self._setup.model.latent_dim) if validates else None
        if problem and problem not in self._warned:
            self._warned.add(problem)
            log.warning("At update %d: %s", row["step"], problem)
        return any(answer is True or answer is np.True_ for answer in answers)


def _plain(value: Any) -> Any:
    """A callback may have added tensors or arrays."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value

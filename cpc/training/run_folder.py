"""The files of a run, and the rules that protect them."""

import json
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from cpc.config.training import RunConfig
from cpc.data.seen import SEEN_FILE, Span, write_pretrained_on
from cpc.modalities.pretrained_encoder import product_of
from cpc.modalities.setup import Setup
from cpc.objective.scorers import save_scorers
from cpc.runtime.outputs import LOCK_FILE, locked, require_writable
from cpc.training.checkpoints import (
    DamagedCheckpoint,
    Position,
    checkpoints_in,
    read_tensors,
    save_checkpoint,
)
from cpc.training.learner import Learner
from cpc.training.trackers import BOARD_FOLDER, TRACKERS_FILE
from encoders.errors import InputError
from encoders.io.files import naming_failures, write_atomically
from encoders.messages import some
from encoders.models.description import (
    CONFIG_FILE,
    SCORERS_FILE,
    START_FILE,
    WEIGHTS_FILE,
    NewerFormat,
    read_spec,
)
from encoders.models.storage import write_config, write_tensors
from encoders.pretrained.base import Pretrained
from encoders.pretrained.continued import SECTION, library_files
from encoders.spec import ModelSpec

log = logging.getLogger(__name__)

METRICS_FILE = "metrics.jsonl"
RESTART_COUNTS = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")


class RunFolder:
    """Writes a run's files.

    Only the main rank calls its methods. Nothing that a run holds is changed before `begin`, and a run that
    is overwritten stays until the new one has written a checkpoint.
    """

    def __init__(self, config: RunConfig) -> None:
        if config.out is None:
            raise InputError("Give --out: the folder for this run, such as runs/first.")
        self.path, self._config, self._damaged = config.out.expanduser(), config, list[Path]()
        self._waiting_start: Callable[[], None] | None = None
        self._waiting_rows: list[dict[str, Any]] = []
        if config.init is not None and config.init.expanduser().resolve() == self.path.resolve():
            raise InputError(
                "--init starts a new run, so it needs another --out. To go on in place: --resume."
            )

    def check(self) -> None:
        """Refuse early what `claimed` would refuse after the data is read."""
        nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        if not nearest.is_dir():
            raise InputError(f"--out {self.path} cannot be a folder, because {nearest} is a file.")
        require_writable(self.path, "--out")
        with locked(self.path) if (self.path / LOCK_FILE).exists() else nullcontext():
            self._require_nothing_lost()

    @contextmanager
    def claimed(self) -> Iterator[Path | None]:
        """Keep other jobs out, and give the checkpoint to resume from."""
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path):
            self._require_nothing_lost()
            yield self._newest_sound_checkpoint() if self._config.resume else None

    def begin(self, setup: Setup, seen: Iterable[Span], resumes_at: int | None, init: Path | None) -> None:
        """Make the folder say that the run stands at that update, or at its start, which may be `init`."""
        sections: dict[str, Any] = {"training": setup.settings()}
        start = None
        if isinstance(product := product_of(setup.model), Pretrained):
            weights, sections[SECTION] = library_files(product)
            start = weights if init else None
        elif init is not None:
            start = (init / WEIGHTS_FILE).read_bytes()
        for file in (*self.path.glob(".*.partial"), *self.path.glob("checkpoints/.*.partial")):
            file.unlink(missing_ok=True)
        for file in self._damaged:
            file.replace(file.with_suffix(".damaged"))
        (self.path / "checkpoints").mkdir(exist_ok=True)
        self._waiting_start = partial(self._start, setup.config.model, sections, start, seen, resumes_at)
        if resumes_at is not None or not ((self.path / WEIGHTS_FILE).exists() or checkpoints_in(self.path)):
            self._waiting_start()

    @property
    def holds_old_run(self) -> bool:
        """Whether the run that is to be overwritten is still there. The new one's metrics then wait."""
        return self._waiting_start is not None

    def _start(
        self,
        spec: ModelSpec,
        sections: dict[str, Any],
        start: bytes | None,
        seen: Iterable[Span],
        resumes_at: int | None,
    ) -> None:
        self._waiting_start = None
        for old in self._files() if resumes_at is None else []:
            old.unlink(missing_ok=True)
        write_config(self.path, spec, **sections)
        if start is not None:
            write_atomically(self.path / START_FILE, start)
        # On resuming, it may also list what the run of --init saw.
        if not (self.path / SEEN_FILE).exists():
            write_pretrained_on(self.path, seen)
        # Rows after the checkpoint are about to be written again, and the last may be cut off.
        metrics, kept = self.path / METRICS_FILE, []
        for line in metrics.read_bytes().splitlines() if metrics.exists() else []:
            with suppress(ValueError, KeyError, TypeError):
                if json.loads(line)["step"] <= resumes_at:
                    kept.append(line + b"\n")
        write_atomically(metrics, b"".join(kept))
        for row in self._waiting_rows:
            self.log(row)

    def log(self, row: dict[str, Any]) -> None:
        """Append a row to the metrics."""
        if self.holds_old_run:
            self._waiting_rows.append(row)
            return
        with naming_failures(path := self.path / METRICS_FILE), path.open("a") as file:
            file.write(json.dumps({name: _finite(value) for name, value in row.items()}) + "\n")

    def save(self, learner: Learner, position: Position, settings: dict[str, Any]) -> None:
        """Write a checkpoint, the model and its scorers, and delete the oldest checkpoints."""
        checkpoint = self.path / "checkpoints" / f"step-{position.step:09}.safetensors"
        if self._waiting_start is not None:
            save_checkpoint(first := checkpoint.with_name(".first.partial"), learner, position, settings)
            self._waiting_start()
            first.replace(checkpoint)
        else:
            # First the metrics, so that after a power cut no checkpoint is ahead of them.
            with naming_failures(path := self.path / METRICS_FILE), path.open("a") as metrics:
                os.fsync(metrics.fileno())
            save_checkpoint(checkpoint, learner, position, settings)
        if isinstance(product := product_of(learner.model), Pretrained):
            write_atomically(self.path / WEIGHTS_FILE, library_files(product).weights)
        else:
            write_tensors(self.path / WEIGHTS_FILE, learner.model.state_dict())
            save_scorers(self.path, learner.head, learner.model)
        for old in checkpoints_in(self.path)[: -self._config.keep_checkpoints]:
            old.unlink()

    def _require_nothing_lost(self) -> None:
        resume = self._config.resume
        is_restart = any(os.environ.get(name, "0") != "0" for name in RESTART_COUNTS)
        if is_restart and self._config.overwrite and checkpoints_in(self.path):
            raise InputError(
                f"This job was restarted, and --overwrite would delete {self.path}. Use --resume."
            )
        is_ours = resume and self._has_own_config()
        if self._config.overwrite or (resume and checkpoints_in(self.path)):
            return
        present = [file.name for file in self._files() if file.exists()]
        # A run that died before its first checkpoint has nothing to lose.
        if not present or (is_ours and WEIGHTS_FILE not in present):
            return
        if resume:
            raise InputError(
                f"{self.path} has {some(present)}, but no checkpoint to resume from. Choose another --out."
            )
        raise InputError(
            f"{self.path} already has {some(present, 3)}. Choose another --out, continue that run with "
            "--resume, or replace it with --overwrite."
        )

    def _newest_sound_checkpoint(self) -> Path | None:
        for path in reversed(checkpoints_in(self.path)):
            try:
                read_tensors(path)
            except DamagedCheckpoint as error:
                log.warning("%s Trying the one before.", error.with_flags)
                self._damaged.append(path)
            else:
                return path
        if self._damaged:
            raise InputError(
                f"Every checkpoint in {self.path} is damaged. Start a new run from its model with --init, "
                "or start afresh with --overwrite."
            )
        return None

    def _has_own_config(self) -> bool:
        try:
            read_spec(self.path)
        except NewerFormat:
            raise
        except InputError:
            return False
        return True

    def _files(self) -> list[Path]:
        # The model goes first and the settings last, so that --resume accepts a half-emptied folder.
        names = (SCORERS_FILE, START_FILE, METRICS_FILE, SEEN_FILE, TRACKERS_FILE, CONFIG_FILE)
        events = self.path.glob(f"{BOARD_FOLDER}/events.out.tfevents.*")
        return [
            self.path / WEIGHTS_FILE,
            *checkpoints_in(self.path),
            *events,
            *(self.path / name for name in names),
        ]


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, list):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""Train and probe the trials of a sweep. What is done already is not done again."""

import json
import logging
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from cpc.evaluation.config import PROBE_FILE
from cpc.modalities.settings import Settings
from cpc.report.differences import WITHOUT_EFFECT_ON_FEATURES
from cpc.report.runs import Run
from cpc.report.table import Entry
from cpc.sweep.grid import Sweep, Trial
from cpc.sweep.jobs import Command, Job, run_jobs, slots
from cpc.training.checkpoints import checkpoints_in
from encoders.errors import InputError, flag
from encoders.io.files import write_json
from encoders.messages import counted, some
from encoders.models.description import CONFIG_FILE

log = logging.getLogger(__name__)

LOG_FILE, TRAINING_FILE = "log.txt", "train-settings.json"
PROBING_FILE = "probe-settings.json"
"""It is written last, so it marks a trial as done."""


def run_sweep(sweep: Sweep, out: Path) -> tuple[list[Entry], dict[str, str]]:
    """Give the runs that exist afterwards, and by their names why some trials failed."""
    for trial in sweep.trials:
        _require_unchanged(trial, out / trial.name)
    left = [trial for trial in sweep.trials if not _is_done(out / trial.name, sweep.probe)]
    devices = {trial.settings.get("device", "auto") for trial in left} | {sweep.probe.get("device", "auto")}
    environments, failures = slots(devices <= {"auto", "cuda"}), dict[str, str]()
    log.info(
        "The sweep has %s, with %d left to do%s. Each writes its output to its own %s.",
        counted(len(sweep.trials), "run"),
        len(left),
        f" on {len(environments)} GPUs" * (len(environments) > 1),
        LOG_FILE,
    )
    jobs = (
        _job(trial, out / trial.name, sweep.probe, f"{number} of {len(left)}", failures)
        for number, trial in enumerate(left, 1)
    )
    run_jobs(jobs, environments)
    runs = {
        each.name: Run.read(out / each.name)
        for each in sweep.trials
        if (out / each.name / CONFIG_FILE).exists()
    }
    entries = [
        Entry(run, None if name in failures else run.saved_probe(), failures.get(name))
        for name, run in runs.items()
    ]
    return entries, failures


def _job(trial: Trial, folder: Path, probe: Settings, place: str, failures: dict[str, str]) -> Job:
    log.info("Run %s: %s", place, trial.name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / PROBING_FILE).unlink(missing_ok=True)
    write_json(folder / TRAINING_FILE, trial.settings)
    probing = {
        name: trial.settings[name] for name in ("device", "cache_dir") if name in trial.settings
    } | probe
    run = str(folder.absolute())
    for words in (
        ["train", f"--config={folder / TRAINING_FILE}", f"--out={run}", "--resume"],
        ["probe", run, *(word for name, value in probing.items() for word in _as_flag(name, value))],
    ):
        if status := (yield Command([sys.executable, "-m", "cpc", *words], folder / LOG_FILE)):
            last = (folder / LOG_FILE).read_text(errors="replace").rpartition("Error: ")[2].strip()
            cause = last if status == 2 else f"It ended with status {status}. See {folder / LOG_FILE}."
            failures[trial.name] = f"cpc {words[0]} failed. {cause}"
            log.warning("%s: %s", trial.name, failures[trial.name])
            return
    write_json(folder / PROBING_FILE, probe)


def _as_flag(name: str, value: Any) -> list[str]:
    return [flag(name), *map(str, value)] if isinstance(value, list) else [f"{flag(name)}={value}"]


def _saved(file: Path) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    return None


def _is_done(folder: Path, probe: Settings) -> bool:
    return _saved(folder / PROBING_FILE) == probe and (folder / PROBE_FILE).is_file()


def _require_unchanged(trial: Trial, folder: Path) -> None:
    """A run that has begun must not stand in the table for settings that it never had."""
    if not checkpoints_in(folder):
        return
    before = _saved(folder / TRAINING_FILE) or {}
    names = sorted({*before, *trial.settings} - WITHOUT_EFFECT_ON_FEATURES)
    if changes := [
        f"{flag(name)} (was {before.get(name, 'not given')}, now {trial.settings.get(name, 'not given')})"
        for name in names
        if before.get(name) != trial.settings.get(name)
    ]:
        raise InputError(
            f"{folder} was trained with other settings: {some(changes)}. Change them back, or choose "
            "another --out."
        )

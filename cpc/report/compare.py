"""`cpc compare`: find runs, probe those that need it, and write their table."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from cpc.evaluation.config import PROBE_FILE, ProbeConfig
from cpc.evaluation.probe import run_probe
from cpc.report.protocol import resolve, saved_scores_apply
from cpc.report.rendering import render_page
from cpc.report.runs import Run
from cpc.report.table import Entry, Table
from cpc.runtime.outputs import write_csv
from encoders.errors import InputError
from encoders.io.files import write_atomically, write_json
from encoders.models.build import ModelOrRun, as_model, is_own_folder
from encoders.models.description import CONFIG_FILE

log = logging.getLogger(__name__)

CSV_FILE, PAGE_FILE = FILES = ("compare.csv", "compare.html")


def runs_in(names: Sequence[str]) -> list[str]:
    """List the runs, each once. A folder that is no run stands for the runs within two levels of it."""
    found = dict[Path, str]()
    for name in names:
        folder = Path(name).expanduser()
        inner = [] if (folder / CONFIG_FILE).exists() else ["*/", "*/*/"]
        files = sorted(file for depth in inner for file in folder.glob(depth + CONFIG_FILE))
        for each in [str(file.parent) for file in files] or [name]:
            found.setdefault(Path(each).expanduser().resolve(), each)
    return list(found.values())


def compare(names: Sequence[str], asked: ProbeConfig, opened: Callable[[str], ModelOrRun]) -> Table:
    """Score all runs as the first one with a saved probe was scored, unless `asked` says otherwise."""
    runs = [Run.of(name) for name in names]
    reference = next(
        (run for run in runs if run.saved_probe()), next((r for r in runs if r.settings), runs[0])
    )
    entries, refusals = [], []
    for name, run in zip(names, runs, strict=True):
        try:
            given = opened(name)
            saved = run.saved_probe() and run.current_probe(as_model(given))
            reusable = saved if saved and Entry(run, saved).is_scored else None
            if not saved_scores_apply(asked, [reference.saved_probe(), reusable]):
                log.info("Probing %s.", name)
                reusable = run_probe(given, resolve(asked, reference))
                # The scores that a user has saved, perhaps of other labels, stay.
                if not saved and is_own_folder(name) and os.access(run.path, os.W_OK):
                    write_json(run.path / PROBE_FILE, reusable)
            entries.append(Entry(run, reusable))
        except InputError as error:
            refusals.append(error)
            entries.append(Entry(run, None, error.with_flags))
    if len(refusals) == len(runs):
        raise refusals[0]
    return Table(entries)


def write_table(table: Table, folder: Path) -> None:
    """Write the table into a folder, as CSV and as a page with the runs' curves."""
    rows = table.numbers()
    write_csv(folder / CSV_FILE, list(rows[0]), [list(row.values()) for row in rows])
    write_atomically(folder / PAGE_FILE, render_page(table, []).encode(errors="replace"))


def where(folder: Path) -> str:
    """Say where `write_table` has put the table."""
    return f"The table is in {folder / CSV_FILE}, and with the curves in {folder / PAGE_FILE}"

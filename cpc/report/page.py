"""Study the runs, and write the page."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from cpc.data.hugging_face import with_paths
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.other_models import take_against
from cpc.report.charts import COLOURS
from cpc.report.protocol import resolve, saved_scores_apply
from cpc.report.rendering import render_page
from cpc.report.runs import Run
from cpc.report.study import Study, begin_study, examine
from cpc.report.table import Entry, Table
from cpc.report.verdict import Verdict, judge
from cpc.runtime.device import choose_device
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.io.files import write_atomically
from encoders.models.build import ModelOrRun, as_model, is_own_folder

MOST_RUNS = len(COLOURS)


def write_report(*runs: ModelOrRun, out: str | os.PathLike[str], **settings: Any) -> list[str]:
    """Write the page of `cpc report` about run folders or loaded models, and return each one's verdict.

    The settings are named like that command's flags. Data and labels default to the first run's.

        cpc.write_report("runs/speech", model, out="report.html", data="recordings")
    """
    against = take_against(settings)
    verdicts = study_and_write(
        runs, override(ProbeConfig(), with_paths(settings)), Path(out).expanduser(), against
    )
    return [verdict.headline for verdict in verdicts]


def study_and_write(
    paths: Sequence[ModelOrRun], asked: ProbeConfig, out: Path, against: Sequence[ModelOrRun] = ()
) -> list[Verdict]:
    """Study each run, write the page, and give the verdicts."""
    if not 1 <= len(paths) <= MOST_RUNS:
        raise InputError(f"Give 1 to {MOST_RUNS} run folders, not {len(paths)}. cpc compare takes more.")
    # A pretrained model is loaded once. A run is left as a folder, since it may not have a model yet.
    paths = [
        as_model(path, asked.image_size)
        if isinstance(path, str | os.PathLike) and not is_own_folder(path)
        else path
        for path in paths
    ]
    asked = asked if asked.against else replace(asked, image_size=None)
    runs, device = [Run.of(path) for path in paths], choose_device(asked.device)
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out {out} must end in .html.")
    out.parent.mkdir(parents=True, exist_ok=True)
    studies = [begin_study(run, given, device) for run, given in zip(runs, paths, strict=True)]
    saved = [_current_probe(study) for study in studies]
    are_comparable = len(runs) == 1 or all(Entry(*pair).is_scored for pair in zip(runs, saved, strict=True))
    reuses = not against and are_comparable and saved_scores_apply(asked, saved)
    for study, scores in zip(studies, saved, strict=True):
        study.scores = scores if reuses else None
        # Runs of one kind are all scored on the first one's data, so that they can be compared.
        config = resolve(asked, next(run for run in runs if run.spec.kind == study.run.spec.kind))
        with _without_repeated_messages():
            examine(
                study,
                config,
                against,
                bool(asked.source.data or asked.label or asked.segments),
                len(runs) == 1,
                device,
            )
    verdicts = [
        judge(s.run, s.scores, s.obstacle, [check.detail for check in s.checks if not check.passed])
        for s in studies
    ]
    table = Table([Entry(s.run, s.scores, s.obstacle) for s in studies]) if len(studies) > 1 else None
    page = render_page(table, list(zip(studies, verdicts, strict=True)))
    write_atomically(out, page.encode(errors="replace"))
    return verdicts


def _current_probe(study: Study) -> dict[str, Any] | None:
    return study.run.current_probe(study.model) if study.model else None


@contextmanager
def _without_repeated_messages() -> Iterator[None]:
    """The gallery and the probe each read the data, and would each say what they skipped."""
    said, handlers = set[str](), list(logging.getLogger("cpc").handlers)

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    for handler in handlers[:1]:
        handler.addFilter(is_new)
    try:
        yield
    finally:
        for handler in handlers[:1]:
            handler.removeFilter(is_new)

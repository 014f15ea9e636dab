"""Study the runs, and write the page."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2

from cpc.config.training import RunConfig
from cpc.data.hugging_face import with_paths
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.other_models import take_against
from cpc.evaluation.wording import costs, gain_in_points, short_title
from cpc.report import charts
from cpc.report.anomalies import saved_anomalies
from cpc.report.confusion import fit_to_page
from cpc.report.efficiency import saved_curve
from cpc.report.protocol import resolve, saved_scores_apply
from cpc.report.runs import Run
from cpc.report.study import Study, begin_study, examine
from cpc.report.verdict import Verdict, judge, rows_of
from cpc.runtime.device import choose_device
from cpc.runtime.settings import flatten, override
from encoders.errors import InputError
from encoders.io.files import write_atomically
from encoders.models.build import ModelOrRun, as_model, is_own_folder
from encoders.models.storage import fingerprint

MOST_RUNS = len(charts.COLOURS)
MAIN_SETTINGS = ("kind", "encoder", "context", "negatives", "first_step", "horizon", "steps", "batch_size")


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
        raise InputError(f"Give 1 to {MOST_RUNS} run folders, not {len(paths)}.")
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
    reuses = not against and saved_scores_apply(asked, saved)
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
    write_atomically(out, _render(studies, verdicts).encode(errors="replace"))
    return verdicts


def _current_probe(study: Study) -> dict[str, Any] | None:
    saved = study.run.saved_probe()
    return saved if saved and study.model and saved["protocol"]["model"] == fingerprint(study.model) else None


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


def _render(studies: list[Study], verdicts: list[Verdict]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("cpc.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": "{:.1%}".format,
        "thousands": "{:,}".format,
        "fit_to_page": fit_to_page,
        "points_and_interval": gain_in_points,
    }
    environment.globals |= {"short_title": short_title, "costs": costs, "rows_of": rows_of}
    runs = [study.run for study in studies]
    learning = [*charts.curve_charts(runs, charts.LEARNING[:2]), *charts.horizon_chart(runs)]
    return environment.get_template("page.html").render(
        entries=list(zip(_names(runs), studies, verdicts, strict=True)),
        colours=charts.COLOURS,
        learning=[*learning, *charts.curve_charts(runs, charts.LEARNING[2:])],
        efficiency=list(_saved_charts(studies, saved_curve)),
        anomalies=list(_saved_charts(studies, saved_anomalies)),
        health=list(charts.curve_charts(runs, charts.HEALTH)),
        settings=_telling_settings(runs),
    )


def _saved_charts(
    studies: list[Study], saved: Callable[[Path, str], charts.Chart | None]
) -> Iterator[charts.Chart]:
    for name, study in zip(_names([study.run for study in studies]), studies, strict=True):
        if study.model is not None and (chart := saved(study.run.path, fingerprint(study.model))):
            yield chart._replace(title=f"{chart.title}: {name}") if len(studies) > 1 else chart


def _names(runs: list[Run]) -> list[str]:
    """The shortest ends of their paths that tell the runs apart."""
    parts = [run.path.resolve().parts for run in runs]
    depth = next(
        n for n in range(1, max(map(len, parts)) + 1) if len({p[-n:] for p in parts}) == len(set(parts))
    )
    return [os.fspath(Path(*each[-depth:])) for each in parts]


def _telling_settings(runs: list[Run]) -> dict[str, list[object]]:
    """The main ones, and all in which the runs differ."""
    settings = [
        {"kind": run.spec.kind} if run.is_pretrained else flatten(run.spec) | run.settings for run in runs
    ]
    ignored = {*flatten(RunConfig()), "data", "data_digest", "data_count", "cache", "cache_dir"} - {"init"}
    columns = {name: [each.get(name) for each in settings] for name in (*MAIN_SETTINGS, *settings[0])}
    return {
        name: values
        for name, values in columns.items()
        if (name in MAIN_SETTINGS and values[0] is not None)
        or (name not in ignored and values.count(values[0]) < len(runs))
    }

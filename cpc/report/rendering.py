"""Fill the page's templates."""

from collections.abc import Sequence
from typing import Any

import jinja2

from cpc.evaluation.wording import costs, gain_in_points, title
from cpc.report import charts
from cpc.report.anomalies import saved_anomalies
from cpc.report.confusion import fit_to_page
from cpc.report.differences import short_names
from cpc.report.efficiency import saved_curve
from cpc.report.study import Study
from cpc.report.table import METHOD, Table
from cpc.report.verdict import Verdict, rows_of
from cpc.runtime.settings import flatten
from encoders.models.storage import fingerprint

MAIN_SETTINGS = (
    "preset",
    "kind",
    "encoder",
    "context",
    "objective",
    "negatives",
    "horizon",
    "teacher",
    "init",
    "steps",
    "batch_size",
    "seed",
)


def render_page(table: Table | None, studies: Sequence[tuple[Study, Verdict]]) -> str:
    """Render the page of one run, or that of a table with the details of any of its runs."""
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
    environment.globals |= {"title": title, "costs": costs, "rows_of": rows_of, "colours": charts.COLOURS}
    if table is None:
        drawn = [(studies[0][0].run, charts.COLOURS[0])]
    else:  # The seeds of a line share its colour. Lines beyond the last colour are not drawn.
        lines = zip(table.lines, charts.COLOURS, strict=False)
        drawn = [(entry.run, colour) for line, colour in lines for entry in line.entries]
    names = short_names([study.run.path for study, _ in studies])
    return environment.get_template("page.html").render(
        table=table,
        method=METHOD,
        runs=[_details(name, *pair, drawn) for name, pair in zip(names, studies, strict=True)],
        learning=[
            *charts.curve_charts(drawn, charts.LOSSES),
            *charts.horizon_chart(drawn),
            *charts.curve_charts(drawn, charts.PROGRESS),
        ],
        health=list(charts.curve_charts(drawn, charts.HEALTH)),
    )


def _details(name: str, study: Study, verdict: Verdict, drawn: charts.Coloured) -> dict[str, Any]:
    run, weights = study.run, study.model and fingerprint(study.model)
    settings = {"kind": run.spec.kind} if run.is_pretrained else flatten(run.spec) | run.settings
    return {
        "name": name,
        "study": study,
        "verdict": verdict,
        "colour": next(colour for other, colour in drawn if other is run),
        "few_labels": weights and saved_curve(run.path, weights),
        "anomalies": weights and saved_anomalies(run.path, weights),
        "settings": {key: settings[key] for key in MAIN_SETTINGS if settings.get(key) is not None},
    }

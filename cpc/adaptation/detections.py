"""Write predictions: a table of all, one of events, and each recording's events for Audacity and Raven."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from cpc.adaptation.predictions import Predictions
from cpc.features.naming import distinct_names
from cpc.modalities.source import Event
from cpc.runtime.outputs import claim, write_csv
from encoders.errors import InputError
from encoders.io.files import write_atomically

TABLE_FILE, EVENTS_FILE = "predictions.csv", "events.csv"


def write_predictions(
    found: Predictions, out: Path, threshold: float | None, overwrite: bool, truth: Path | None
) -> int | None:
    """Write the files, and count the events if there can be any. No file of true marks is ever replaced."""
    texts, tables = dict[str, str](), {TABLE_FILE: found.table(threshold)}
    if found.has_events:
        events = found.events(threshold)
        tables[EVENTS_FILE], by_file = found.event_table(events), defaultdict[Path, list[Event]](list)
        for recording, own in events:
            by_file[recording.item.path] += [e._replace(label=re.sub(r"[\t\r\n]", " ", e.label)) for e in own]
        items = {
            recording.item.path: replace(recording.item, start=None, end=None) for recording, _ in events
        }
        for name, path in zip(distinct_names(list(items.values())), items, strict=True):
            files = found.source.event_files(path, sorted(by_file[path]))
            texts |= {name + end: text for end, text in files.items()}
    for name in (*tables, *texts) if truth else ():
        path, marks = (out / name).resolve(), Path(truth or "").expanduser().resolve()
        # A table counts as marks only if it is named, and not if its folder is.
        if path == marks or (name in texts and path.exists() and path.is_relative_to(marks)):
            raise InputError(
                f"{out / name} holds marks of --segments, which would be lost. Choose another --out."
            )
    claim(out, [*tables, *texts], overwrite)
    for name, table in tables.items():
        write_csv(out / name, list(table.columns), table.itertuples(index=False))
    for name, text in texts.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out / name, text.encode(errors="replace"))
    return len(tables[EVENTS_FILE]) if found.has_events else None

"""Where and when a stretch is, in the words of its own file."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cpc.data.recordings import Recording
from cpc.modalities.sequence_source import SequenceSource


def dates_of(source: SequenceSource, owners: Sequence[Recording], seconds: np.ndarray) -> np.ndarray | None:
    """Turn each row's (start, end) into dates if its file has those, or give None if no file has."""
    by_file, found, has_dates = defaultdict[Path, list[int]](list), seconds.astype(object), False
    for row, recording in enumerate(owners):
        by_file[recording.item.path].append(row)
    for path, rows in by_file.items():
        if (dates := source.dates(path, seconds[rows].ravel())) is not None:
            found[rows], has_dates = np.array(dates, object).reshape(-1, 2), True
    return found if has_dates else None


def located(table: pd.DataFrame, source: SequenceSource, owners: Sequence[Recording]) -> pd.DataFrame:
    """Put `path` before a table of stretches, and turn its `start` and `end` into dates where they are."""
    counts = Counter(recording.item.path for recording in source.recordings)
    # The parts between a table's gaps share its clock, so its name is enough.
    names = [
        str(each.item.path) if each.item.array == "part" or counts[each.item.path] == 1 else each.item.name
        for each in owners
    ]
    table = table.copy()
    if (dates := dates_of(source, owners, table[["start", "end"]].to_numpy(float))) is not None:
        table["start"], table["end"] = dates.T
    table.insert(0, "path", pd.Series(names, dtype=object))
    return table

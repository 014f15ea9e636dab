"""What training says about how it reads a table."""

import numpy as np

from encoders.io.series import signal_columns
from encoders.io.tables.missing import suspect_code
from encoders.io.tables.roles import Roles
from encoders.io.tables.row_series import rows_look_like_series
from encoders.messages import some


def describe(roles: Roles) -> str:
    """Say what each column is taken for."""
    signals = signal_columns(roles)
    used = (*roles.time, *roles.ids, *signals, *roles.indexes)
    parts = {
        "time (--time)": " and ".join(roles.time) or "none",
        "signals (--signals)": some(signals, 30),
        "ids (--id)": some(roles.ids),
        "labels (--label-columns)": some((name for name in roles.sheet.cells if name not in used), 20),
        "left out": some(name.replace(":_", " column ") for name in roles.indexes),
    }
    return "\n  ".join(
        [f"In {roles.sheet.name}:", *(f"{role}: {names}" for role, names in parts.items() if names)]
    )


def doubts(roles: Roles) -> list[tuple[str, str]]:
    """List the warnings about a table, each after its topic. Of many tables, one speaks for a topic."""
    name, found = roles.sheet.name, []
    columns = {signal: roles.numbers.of(signal) for signal in signal_columns(roles)}
    for signal, values in columns.items() if not roles.reading.missing else ():
        for code in (codes := roles.missing_codes(values)):
            text = f"In {name}, {code:.10g} in {signal} is read as missing."
            found.append((f"{code:.7g}", f"{text} If it is a reading, give --missing none."))
        if (odd := suspect_code(values[~np.isin(values, codes)])) is not None:
            text = f"In {name}, {signal} is often {odd:.10g}, far from its other values."
            found.append((f"{odd:.7g}?", f"{text} If that means no reading, give --missing {odd:.10g}."))
    if not (roles.time or roles.reading.layout) and rows_look_like_series(
        np.column_stack(list(columns.values()))
    ):
        text = f"Each row of {name} is read as one moment, but looks like a whole series."
        found.append(("layout", f"{text} If it is, give --layout windows, and else --layout time-first."))
    return found

"""Time zones, as they are written after a time."""

import zoneinfo
from contextlib import suppress

import numpy as np
import pandas as pd

# Hours east of Greenwich. Where letters have several meanings, each pair of winter and summer is still an
# hour apart, so the times between rows are right.
_HOURS = (
    "Z UT UTC GMT WET 0; BST WEST CET MEZ MET WAT 1; CEST MESZ MEST EET CAT SAST 2; EEST MSK EAT 3; IST 5.5; "
    "HKT SGT AWST 8; JST KST 9; ACST 9.5; AEST 10; ACDT 10.5; AEDT 11; NZST 12; NZDT 13; NDT -2.5; "
    "ADT BRT -3; NST -3.5; AST EDT -4; EST CDT -5; CST MDT -6; MST PDT -7; PST AKDT -8; AKST -9; HST -10"
)
ABBREVIATIONS = {name: float(row.split()[-1]) for row in _HOURS.split(";") for name in row.split()[:-1]}
_ZONE = (
    r"^(?P<time>.*?\d:\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])?) ?\(?(?:(?:UTC|GMT) ?)?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?\)? ?"
    r"[\[(]?(?P<name>[A-Z][A-Za-z_/ ]*?)?[\])]?(?P<year> \d{4})?$"
)


def has_zones(cells: pd.Series) -> bool:
    """Say whether a column of dates names its time zone. Its times are then read as UTC."""
    if cells.dtype.kind == "M":
        return cells.dt.tz is not None
    zones = cells.iloc[:200].astype(str).astype(object).str.extract(_ZONE)
    return bool(zones[["sign", "name"]].notna().any(axis=None))


def without_zones(text: "pd.Series[str]") -> tuple["pd.Series[str]", pd.DataFrame | None]:
    """Cut the zones off, unless all follow ISO 8601. dateutil would read GMT+2 as 2 hours west."""
    if not text.str.contains(
        r":\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])?(?:.*[A-LN-OQ-Yb-lnoq-z]|[ Z]*[-+]\d\d?$)"
    ).any():
        return text, None
    zones = text.astype(object).str.extract(_ZONE)
    return (zones["time"] + zones["year"].fillna("")).fillna(text).astype(str), zones


def in_utc(local: "pd.Series[pd.Timestamp]", zones: pd.DataFrame) -> "pd.Series[pd.Timestamp]":
    """Convert times that were read as if they were UTC. A stated offset outranks a name."""
    stated = zones["hours"].astype(float) + zones["minutes"].astype(float).fillna(0) / 60
    hours = stated.where(zones["sign"] != "-", -stated).fillna(zones["name"].map(ABBREVIATIONS).astype(float))
    for name in zones["name"][hours.isna()].dropna().unique():
        with suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            own = local[hours.isna() & (zones["name"] == name)].dt.tz_localize(None)
            # Of the hour that autumn repeats, the first pass is the one that goes beyond all earlier rows.
            is_summer = ~np.asarray(own <= own.cummax().shift())
            utc = own.dt.tz_localize(
                zoneinfo.ZoneInfo(name), ambiguous=is_summer, nonexistent="shift_forward"
            )
            hours[own.index] = (own - utc.dt.tz_convert(None)) / pd.Timedelta(hours=1)
    return local - pd.to_timedelta(hours.fillna(0), "h")

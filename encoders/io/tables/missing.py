"""The numbers that loggers write for "no reading"."""

import numpy as np

_NINES = [
    sign * float("9" * whole + "." + "9" * more)
    for sign in (1, -1)
    for whole in range(2, 10)
    for more in range(5)
]
# Without 99 itself, which is as often a reading or a count, and with the limits of 16 and 32 bits.
USUAL_CODES = np.array(
    [*set(_NINES) - {99}, -999.25, -32_768, -32_767, 32_767, 65_535, -(2**31), 2**31 - 1, 2**32 - 1]
)
LEAST_REPEATS, FAR_SPANS = 3, 3


def as_single(values: np.ndarray) -> np.ndarray:
    """Round to float32, in which codes are compared: a file of that type holds -99.9 only roughly."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def usual_codes(values: np.ndarray) -> list[float]:
    """Find the usual codes, such as -999, that lie well outside all other values of a column."""
    is_code = np.isin(as_single(values), as_single(USUAL_CODES))
    found, rest = np.unique(values[is_code]), values[~is_code & np.isfinite(values)]
    if not len(rest):
        return [code for code in found.tolist() if abs(code) >= 999]
    low, high = rest.min(), rest.max()
    is_far = (found < low - (high - low) / 2) | (found > high + (high - low)) | ((found <= -999) & (low >= 0))
    # Near 100, a quiet signal may truly reach 99.9.
    is_far &= np.minimum(np.abs(found - low), np.abs(found - high)) > np.abs(found) / 4
    return list(found[is_far].tolist())


def suspect_code(values: np.ndarray) -> float | None:
    """Find a lowest or highest value that repeats, far from many others. It may be a code or a reading."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    for end, rest in ((0, distinct[1:]), (-1, distinct[:-1])) if len(distinct) > 20 else ():
        gap = np.abs(rest - distinct[end]).min()
        if counts[end] >= LEAST_REPEATS and distinct[end] != 0 and gap > FAR_SPANS * np.ptp(rest):
            return float(distinct[end])
    return None

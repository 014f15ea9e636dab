"""Files in which no column has to be guessed: WFDB and EDF records, and tables with a series in each row."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from encoders.errors import InputError
from encoders.extras import require_extra
from encoders.io.names import as_label, column_name
from encoders.io.series import Signal
from encoders.io.tables.reading import Remembered
from encoders.io.tables.row_series import Case, read_row_series, read_ts
from encoders.io.tables.sheet import column_names, positional_names, require_few_columns
from encoders.io.text import read_text
from encoders.messages import some

PART_NUMBERS = 1 << 22


class Record(NamedTuple):
    """Holds what a file's header says of its signals, and reads them."""

    name: str
    signals: Sequence[str]
    units: Sequence[str]
    rates: Sequence[float]
    """In Hz, or 0 where the file has no clock."""
    read: Callable[[list[int]], Iterator[list[Case]]]
    """Yields these signals part by part, at the highest of their rates."""

    def find(self, wanted: Sequence[str]) -> list[int]:
        """Find signals by their names, or by their order if either side has none."""
        names = [name.replace("_", "") for name in self.signals]
        keys = [column_name(name).replace("_", "") for name in wanted]
        is_unnamed = positional_names(len(wanted)) in (tuple(wanted), tuple(self.signals))
        if missing := [name for name, key in zip(wanted, keys, strict=True) if key not in names]:
            if is_unnamed and len(wanted) == len(names):
                return list(range(len(names)))
            raise InputError(
                f"{self.name} lacks the signal {some(missing)}. It has {some(self.signals, 20)}."
            )
        return list(map(names.index, keys))

    def step(self, wanted: Sequence[str]) -> float | None:
        """Give the seconds between the samples of these signals."""
        rate = max(self.rates[number] for number in self.find(wanted))
        return float(f"{1 / rate:.9g}") if rate else None

    def parts(self, wanted: Sequence[str], step: float | None) -> Iterator[list[Signal]]:
        """Yield its recordings in parts. They have times only if they must be resampled to `step`."""
        if not self.signals:  # An EDF file may hold annotations alone.
            return
        own, done = self.step(wanted), 0
        for cases in self.read(self.find(wanted)):
            signals = []
            for key, values, labels in cases:
                times = (done + np.arange(len(values))) * own if own and step and own != step else None
                columns = {
                    name: np.broadcast_to(np.array(text, object), len(values))
                    for name, text in labels.items()
                }
                signals.append(Signal(values, times, 0.0, key, columns))
                done += len(values)
            yield signals


def open_record(path: Path, reading: Remembered, known: Sequence[str]) -> Record | None:
    """Open a file, or give None for a table with a row for each moment. `known` are the model's signals."""
    suffix = path.suffix.lower()
    if suffix in (".hea", ".edf", ".bdf"):
        if not path.is_file():
            raise InputError(f"{path} is not a file. Check the path.")
        record = _open_wfdb(path.absolute()) if suffix == ".hea" else _open_edf(path)
        require_few_columns(path, len(record.signals))
        return record
    cases = read_ts(path, reading.encoding) if suffix == ".ts" else read_row_series(path, reading, known)
    if cases is None:
        return None
    count = cases[0].values.shape[1]

    def read(chosen: list[int]) -> Iterator[list[Case]]:
        yield [case._replace(values=case.values[:, chosen]) for case in cases]

    return Record(str(path), positional_names(count), [""] * count, [0] * count, read)


def joins_records(path: Path) -> bool:
    """Say whether a file is a WFDB header that has no samples of its own, but lists the records beside it."""
    with suppress(InputError):
        first = path.suffix.lower() == ".hea" and re.search(
            r"(?m)^\s*([^#\s]\S*)\s+(\S+)", read_text(path, "utf-8", 4096)
        )
        return bool(first and ("/" in first[1] or first[1].endswith("_layout")))
    return False


def files_beside(path: Path) -> list[Path]:
    """List the files that hold a WFDB header's samples. Any other file has none."""
    with suppress(InputError):
        text = read_text(path, "utf-8", 1 << 20) if path.suffix.lower() == ".hea" else ""
        return [path.parent / name for name in dict.fromkeys(re.findall(r"(?m)^\s*([^#\s]\S*)", text)[1:])]
    return []


@contextmanager
def _reading(path: Path, form: str) -> Iterator[None]:
    """Both libraries raise many types on a damaged file, and edfio only warns of one that is cut off."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Incomplete data record|.*header indicates (?!-1)")
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable {form} record ({error}). Copy it again.") from None


def _open_wfdb(path: Path) -> Record:
    require_extra("biosignals", "Reading WFDB", "wfdb")
    import wfdb

    name = str(path.with_suffix(""))
    with _reading(path, "WFDB"):
        header = wfdb.rdheader(name)
        if isinstance(header, wfdb.MultiRecord):
            raise InputError(f"{path} only joins other records. Give their folder, or their own headers.")
        typed = [each or "" for each in header.sig_name or ()]
        signals = column_names(typed) if any(typed) else positional_names(len(typed))
    # As in "# Age: 74".
    notes = (re.fullmatch(r"<?(\w[\w ]*)>?:\s*([^<]*)", comment.strip()) for comment in header.comments)
    labels = {column_name(note[1]): as_label(note[2]) for note in notes if note}

    def read(chosen: list[int]) -> Iterator[list[Case]]:
        length, size = header.sig_len, max(1, PART_NUMBERS // len(signals))
        for start in range(0, length or 1, size):
            with _reading(path, "WFDB"):
                stop = min(start + size, length) if length else None
                values = wfdb.rdrecord(name, start, stop, chosen).p_signal
            yield [Case("", values, labels)]

    return Record(str(path), signals, header.units or (), [header.fs] * len(signals), read)


def _open_edf(path: Path) -> Record:
    require_extra("biosignals", "Reading EDF", "edfio")
    import edfio

    with _reading(path, "EDF"):
        reader: Any = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
        file = reader(path, header_encoding="latin-1")
        if file.signals and file.reserved.endswith("+D") and not file.is_continuous:
            raise InputError(
                f"{path} has pauses between its data records. Save each stretch as its own file."
            )
        # BioSemi's Status holds the codes of triggers.
        signals = [each for each in file.signals if each.label != "Status"]
        facts = [(each.label, each.physical_dimension, each.sampling_frequency) for each in signals]
        count, seconds = file.num_data_records, file.data_record_duration

    def read(chosen: list[int]) -> Iterator[list[Case]]:
        size = max(1, int(PART_NUMBERS / (len(chosen) * seconds * max(facts[n][2] for n in chosen))))
        for start in range(0, count, size):
            with _reading(path, "EDF"):
                span = start * seconds, min(start + size, count) * seconds
                values = _side_by_side([signals[number].get_data_slice(*span) for number in chosen])
            yield [Case("", values, {})]

    names, units, rates = zip(*facts, strict=True) if facts else ((), (), ())
    return Record(str(path), column_names(names), units, rates, read)


def _side_by_side(signals: Sequence[np.ndarray]) -> np.ndarray:
    """A slower signal keeps each value until its next, so that parts need nothing of each other."""
    length = max(map(len, signals))
    return np.column_stack([each[np.arange(length) * len(each) // length] for each in signals])


def differing_units(units: Sequence[Mapping[str, str]]) -> list[str]:
    """Name the signals whose unit is not the same in all files, as in "ecg (mV, uV)"."""
    found = dict[str, set[str]]()
    for name, unit in (pair for own in units for pair in own.items() if pair[1]):
        found.setdefault(name, set()).add(unit.replace("\u00b5", "u").replace("v", "V"))
    return [f"{name} ({', '.join(sorted(own))})" for name, own in found.items() if len(own) > 1]

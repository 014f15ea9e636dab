"""Series and tokens in .npy and .npz files, with the arrays beside them as labels, ids and times."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from cpc.data.arrays import LABEL_NAMES, Array, described_arrays, is_one_hot
from cpc.data.items import Item
from encoders.errors import InputError
from encoders.io.arrays import as_text
from encoders.io.names import as_label
from encoders.io.tables.roles import is_id_name, is_label_name, is_time_name
from encoders.messages import some

log = logging.getLogger(__name__)

CONTENT_NAMES = frozenset(
    {"x", "data", "signal", "signals", "windows", "series", "tokens", "sequences", "ids"}
)


class Beside(NamedTuple):
    """This is one recording or window of an array."""

    item: Item
    values: np.ndarray
    columns: dict[str, np.ndarray]
    """Text: one value, or one for each sample."""
    times: np.ndarray | None


class Described(NamedTuple):
    """Holds an array to learn from, with those that describe it."""

    content: Array
    beside: list[Array]
    has_siblings: bool

    def rows(self, shaped: Callable[[Array, list[Array]], np.ndarray]) -> Iterator[Beside]:
        """Yield each recording or window.

        `shaped` gives the content as (time, channels) or (windows, time, channels).
        """
        return _rows(self.content, shaped(self.content, self.beside), self.beside, self.has_siblings)


def described_sequences(files: Sequence[Item]) -> list[Described]:
    """Find the arrays to learn from in these files, by their names and shapes alone."""
    arrays, homes, parallel = described_arrays(files), defaultdict(list), {}
    for array in arrays:
        path = array.file.path
        if path.suffix.lower() == ".npy" and path.parent.name.casefold() in LABEL_NAMES:
            parallel[path.parents[1], path.name] = replace(array, name="label")
        elif 0 not in array.shape:
            homes[array.home].append(array)
    found = []
    for home in homes.values():
        contents = _contents(home)
        taken = set(map(id, contents))
        others = [array for array in home if id(array) not in taken]
        for content in contents:
            beside = others if len(contents) == 1 else _named_after(content, others)
            if twin := parallel.get((content.file.path.parent.parent, content.file.path.name)):
                beside = [*beside, twin]
            found.append(Described(content, beside, len(contents) > 1))
    if not found:
        raise InputError(
            f"Found only labels in {some(file.path for file in files)}: "
            f"{some(f'{array.key} {array.shape}' for array in arrays)}. Call the array to learn "
            f"from x."
        )
    return found


def _contents(home: list[Array]) -> list[Array]:
    if named := [array for array in home if array.name in CONTENT_NAMES and array.shape]:
        return named
    stems = {array.name for array in home}

    def describes(array: Array) -> bool:
        head, _, tail = array.name.rpartition("_")
        is_named_so = (
            is_label_name(array.name) or is_time_name(array.name) or (head in stems and is_label_name(tail))
        )
        return is_named_so or (is_id_name(array.name) and len(array.shape) == 1 and len(home) > 1)

    found = [array for array in home if array.shape and not describes(array)]
    most = max((len(array.shape) for array in found), default=0)
    rows = {array.shape[0] for array in found if len(array.shape) == most}
    # Whatever has one value for each row of a larger array describes that array.
    return [a for a in found if len(a.shape) == most or a.shape[0] not in rows]


def _named_after(content: Array, others: list[Array]) -> list[Array]:
    prefix = f"{content.name}_"
    return [
        replace(each, name=each.name.removeprefix(prefix)) for each in others if each.name.startswith(prefix)
    ]


def _rows(content: Array, values: np.ndarray, beside: list[Array], has_siblings: bool) -> Iterator[Beside]:
    windows = values if values.ndim == 3 else values[None]
    count, length = windows.shape[:2]
    columns, times, unused = {}, None, []
    for array in beside:
        name = "label" if array.name in LABEL_NAMES else array.name
        cells = array.values
        if name == "label" and cells.ndim == 2 and cells.shape[1] not in (1, length) and is_one_hot(cells):
            cells = cells.argmax(1)
        if cells.size not in (1, count, count * length):
            if name == "label":
                raise InputError(
                    f"{array.key} in {array.file.path} has the shape {cells.shape}, which does not fit "
                    f"{content.key} {content.values.shape}. Give a label for each window or row, or --layout."
                )
            unused.append(array.key)
        elif is_time_name(name) and cells.size == count * length and cells.dtype.kind in "fiuM":
            times = cells.reshape(count, length)
        else:
            columns[name] = np.broadcast_to(
                _as_labels(cells, name).reshape(min(count, cells.size), -1),
                (count, max(1, cells.size // count)),
            )
    if unused:
        log.warning("Read %s in %s, and ignored %s.", content.key, content.file.path, some(unused))
    is_alone = (
        values.ndim == 2
        and (content.file.path.suffix.lower() == ".npy" or not has_siblings)
        and content.split == content.file.split
    )
    for row, window in enumerate(windows):
        item = replace(content.file, split=content.split, array=None if is_alone else content.key, row=row)
        yield Beside(
            item,
            window,
            {name: cells[row] for name, cells in columns.items()},
            None if times is None else times[row],
        )


def _as_labels(cells: np.ndarray, name: str) -> np.ndarray:
    """Among classes that count from 0, -1 is no label."""
    codes, values = pd.factorize(np.ravel(cells))
    texts = [as_label(as_text(value)) for value in values]
    if name == "label" and "0" in texts and all(re.fullmatch(r"-1|\d+", text) for text in texts):
        texts = ["" if text == "-1" else text for text in texts]
    return np.array([*texts, ""], object)[codes]

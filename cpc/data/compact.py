"""Sequences that make their elements on demand, so that a million files cost no object each."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, compress
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class OnDemand(Sequence[T]):
    """A subclass gives its length, and makes one element. Two calls give equal ones, but not the same."""

    def make(self, number: int) -> T:
        """Make the element with this number, which is not negative."""
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        return list(map(self.make, found)) if isinstance(found, range) else self.make(found)


class Picked(OnDemand[T]):
    """These are the elements of another sequence that have the given numbers."""

    def __init__(self, among: Sequence[T], numbers: np.ndarray) -> None:
        self._among, self._numbers = among, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    def make(self, number: int) -> T:
        return self._among[int(self._numbers[number])]

    def __iter__(self) -> Iterator[T]:
        # Going through all is several times quicker for each element than picking one.
        if 4 * len(self) < len(self._among) or (self._numbers[1:] <= self._numbers[:-1]).any():
            return map(self._among.__getitem__, ints(self._numbers))
        is_picked = np.zeros(len(self._among), bool)
        is_picked[self._numbers] = True
        return compress(self._among, is_picked.tobytes())


class FolderFiles(OnDemand[str]):
    """Holds paths as one text for each folder."""

    def __init__(self, folders: Iterable[tuple[str, Sequence[str]]]) -> None:
        """Each folder comes as the start of its paths, and at least one name."""
        self._folders, self._firsts, self._offsets = list[tuple[str, str]](), list[int](), array("Q")
        for start, names in folders:
            self._folders.append((start, "\0".join(names) + "\0"))
            self._firsts.append(len(self._offsets))
            self._offsets.extend(accumulate((len(name) + 1 for name in names[:-1]), initial=0))

    def __len__(self) -> int:
        return len(self._offsets)

    def make(self, number: int) -> str:
        start, names = self._folders[bisect_right(self._firsts, number) - 1]
        return start + names[(offset := self._offsets[number]) : names.index("\0", offset)]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(
            map(start.__add__, names[:-1].split("\0")) for start, names in self._folders
        )


def ints(numbers: np.ndarray) -> Iterator[int]:
    """Go through an array as Python's integers, without making a list of them."""
    return iter(np.ascontiguousarray(numbers, np.int64).data)


def ranked(texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    """Give where each distinct text first occurs, in their sorted order, and each text's rank among those."""
    values = np.fromiter(texts, object)
    if (values[:-1] < values[1:]).all():
        return (numbers := np.arange(len(values))), numbers
    return np.unique(values, return_index=True, return_inverse=True)[1:]


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Pick at most `most` of them, evenly spaced, for a survey."""
    return items[:: max(1, math.ceil(len(items) / most))]

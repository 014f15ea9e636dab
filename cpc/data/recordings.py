"""Stretches of samples with their splits and groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cpc.data.compact import OnDemand, Picked, ints, ranked
from cpc.data.items import Item, Items
from encoders.kinds import SPLITS, Split


@dataclass(frozen=True, slots=True)
class Recording:
    """This is `length` samples from `start` on, of the file or Dataset item numbered `source`."""

    item: Item
    source: int
    start: int
    length: int
    group: str
    split: Split


@dataclass(frozen=True, eq=False)
class Recordings(OnDemand[Recording]):
    """Holds recordings as an array for each field, because there may be millions."""

    listed: Items
    group_names: Sequence[str]
    """They are sorted and distinct."""
    item_numbers: np.ndarray
    sources: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    groups: np.ndarray
    splits: np.ndarray
    """`item_numbers`, `groups` and `splits` are places in `listed`, `group_names` and `SPLITS`."""

    @classmethod
    def of(cls, recordings: Sequence[Recording]) -> "Recordings":
        """Put any recordings into this form."""
        if isinstance(recordings, Recordings):
            return recordings
        firsts, groups = ranked(names := [each.group for each in recordings])
        rows = [(each.source, each.start, each.length, SPLITS.index(each.split)) for each in recordings]
        sources, starts, lengths, splits = np.array(rows, int).reshape(-1, 4).T
        listed, numbers = Items.of([each.item for each in recordings]), np.arange(len(rows))
        return cls(listed, Picked(names, firsts), numbers, sources, starts, lengths, groups, splits)

    @classmethod
    def of_items(
        cls, items: Items, sources: np.ndarray, starts: np.ndarray, lengths: np.ndarray, group: str | None
    ) -> "Recordings":
        """Make one of each item. An item with no value in the column `group` is a group by itself."""
        names = items.own_groups
        if group:
            values = items.each(lambda item: item.columns.get(group), object)
            names = [value or own for value, own in zip(values, names, strict=True)]
        firsts, groups = ranked(names)
        splits = items.each(lambda item: SPLITS.index(item.split), np.int8)
        return cls(
            items, Picked(names, firsts), np.arange(len(items)), sources, starts, lengths, groups, splits
        )

    @property
    def items(self) -> Items:
        """These are their items, one for each."""
        return self.listed.picked(self.item_numbers)

    def is_in(self, split: Split) -> np.ndarray:
        """Say which are in a split."""
        return np.equal(self.splits, SPLITS.index(split))

    def picked(self, which: np.ndarray) -> "Recordings":
        """Keep those with these numbers, or those that a mask marks."""
        if which.dtype == bool and which.all():
            return self
        arrays = (self.item_numbers, self.sources, self.starts, self.lengths, self.groups, self.splits)
        return Recordings(self.listed, self.group_names, *(each[which] for each in arrays))

    def moved(self, which: np.ndarray, split: Split) -> "Recordings":
        """Put those that a mask marks into a split."""
        return replace(self, splits=np.where(which, SPLITS.index(split), self.splits))

    def __len__(self) -> int:
        return len(self.sources)

    def make(self, number: int) -> Recording:
        return Recording(
            self.listed[int(self.item_numbers[number])],
            int(self.sources[number]),
            int(self.starts[number]),
            int(self.lengths[number]),
            self.group_names[int(self.groups[number])],
            SPLITS[self.splits[number]],
        )

    def __iter__(self) -> Iterator[Recording]:
        numbers = map(ints, (self.sources, self.starts, self.lengths))
        groups, splits = Picked(self.group_names, self.groups), map(SPLITS.__getitem__, ints(self.splits))
        return map(Recording, self.items, *numbers, groups, splits)

"""Items and recordings in arrays behave as lists of them do."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpc.data.compact import FolderFiles, Picked, ranked
from cpc.data.items import Item, Items
from cpc.data.recordings import Recording, Recordings
from encoders.kinds import SPLITS

NAMES = st.text(st.sampled_from("ab.é \udcff😀"), min_size=1, max_size=3)
FOLDERS = st.lists(st.tuples(NAMES.map(lambda name: name + os.sep), st.lists(NAMES, min_size=1)), max_size=4)
ITEMS = st.builds(
    Item,
    st.lists(st.sampled_from(["a", "a.b", "b"]), min_size=1, max_size=3).map(os.sep.join),
    st.sampled_from(SPLITS),
    columns=st.dictionaries(st.just("site"), st.sampled_from(["", "x", "y"])),
    array=st.sampled_from([None, "x"]),
    row=st.integers(0, 11),
)


def assert_acts_as(found, listed):
    assert list(found) == listed == [found[number] for number in range(len(found))]
    assert found[-3::2] == listed[-3::2] and (not listed or found[-1] == listed[-1])
    with pytest.raises(IndexError):
        found[len(listed)]


@given(FOLDERS, st.data())
def test_paths_and_any_choice_of_them_are_those_of_a_list(folders, data):
    paths, files = [start + name for start, names in folders for name in names], FolderFiles(folders)
    assert_acts_as(files, paths)
    numbers = data.draw(st.lists(st.integers(0, len(paths) - 1))) if paths else []
    for chosen in (numbers, sorted(set(numbers))):
        assert_acts_as(Picked(files, np.array(chosen, int)), [paths[number] for number in chosen])


@given(st.lists(NAMES), st.booleans())
def test_ranks_are_places_among_the_sorted_distinct_texts(texts, is_sorted):
    texts, distinct = sorted(texts) if is_sorted else texts, sorted(set(texts))
    firsts, ranks = ranked(texts)
    assert firsts.tolist() == [texts.index(text) for text in distinct]
    assert ranks.tolist() == [distinct.index(text) for text in texts]


@given(st.lists(ITEMS), st.sampled_from([None, "site"]))
def test_recordings_in_arrays_are_those_made_one_by_one(listed, group):
    files, sources = Items.of(listed).distinct
    assert list(files) == sorted({item.file for item in listed}, key=lambda path: Path(path).parts)
    numbers = np.arange(len(listed))
    expected = [
        Recording(
            item,
            list(files).index(item.file),
            n,
            n + 1,
            item.columns.get(group) or item.own_group,
            item.split,
        )
        for n, item in enumerate(listed)
    ]
    made = Recordings.of_items(Items.of(listed), sources, numbers, numbers + 1, group)
    for found in (made, Recordings.of(expected)):
        assert_acts_as(found, expected)
        assert_acts_as(found.picked(found.is_in("val")), [each for each in expected if each.split == "val"])
        assert list(found.group_names) == sorted({each.group for each in expected})

"""Tokens and arrays of series are read in parts, and mapped."""

import hashlib
import tracemalloc

import numpy as np
import pytest

import cpc
import encoders.io.arrays
from cpc.modalities.series import arrays
from cpc.modalities.series.corpus import read_series
from cpc.modalities.tokens import documents
from cpc.training.setup import set_up

RNG = np.random.default_rng(0)


def write(path, length):
    if path.suffix == ".txt":
        path.write_text(
            "\n".join(" ".join(row) for row in RNG.choice(["Ab", "c,", "d\xe9"], (length // 5, 5))), "utf-8"
        )
    else:
        np.save(path, RNG.integers(9, size=length) if "ids" in path.name else RNG.normal(size=(length, 2)))
    return {"data": path, "kind": "series" if "level" in path.name else "tokens"}


@pytest.mark.parametrize("name", ["words.txt", "ids.npy", "level.npy"])
def test_parts_give_what_the_whole_does(tmp_path, monkeypatch, name):
    settings = write(tmp_path / name, 3000) | {"cache": "off"}
    whole = set_up(cpc.make_config(**settings))
    monkeypatch.setattr(documents, "PIECE", 101)
    monkeypatch.setattr(encoders.io.arrays, "PART_NUMBERS", 101)
    parts = set_up(cpc.make_config(**settings))
    assert parts.config == whole.config and list(parts.spans()) == list(whole.spans())
    np.testing.assert_equal(tuple(parts.batch(0)), tuple(whole.batch(0)))
    if name == "ids.npy":  # As the first release recognised it.
        typed = ascii(list(map(str, np.load(tmp_path / name))))
        assert next(parts.spans()).digest == hashlib.sha256(typed.encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", ["words.txt", "ids.npy", "level.npy"])
def test_what_a_run_holds_does_not_grow_with_the_data(tmp_path, name):
    def held(length):
        config = cpc.make_config(**write(tmp_path / f"{length}{name}", length))
        tracemalloc.start()
        setup, size = set_up(config), tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size if setup.seen else 0

    _, small, large = map(held, (2000, 4000, 60_000))
    assert 0 < large < small + 100_000


def test_only_a_new_array_is_read(tmp_path, monkeypatch):
    def lengths():
        config = cpc.make_config(data=tmp_path, kind="series")
        return read_series(config.source, config.model).corpus.samples.lengths

    for length in (200, 300):
        write(tmp_path / f"level{length}.npy", length)
    assert lengths() == [200, 300]
    write(tmp_path / "level250.npy", 250)
    stored, calls = arrays.stored_stretches, []
    monkeypatch.setattr(arrays, "stored_stretches", lambda *given: calls.append(1) or stored(*given))
    assert (lengths(), len(calls)) == ([200, 250, 300], 1)

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, sensor_table, tone, write_audio
from hypothesis import given
from hypothesis import strategies as st

import cpc
import encoders
from cpc.features import vector_index
from cpc.features.indexing import _spans, _window_means
from cpc.features.store import FeatureStore


@pytest.fixture
def search(cli, tmp_path):
    def run(model, *flags):
        status, _, error = cli(
            "search", model, "--index", tmp_path / "index", "--json", tmp_path / "hits.json", *flags
        )
        assert status == 0, error
        return (
            next(iter(json.loads((tmp_path / "hits.json").read_text()).values()))
            if "--query" in flags
            else None
        )

    return run


@given(st.integers(1, 40), st.integers(1, 12), st.lists(st.integers(0, 40), max_size=6))
def test_windows_cover_every_frame_however_they_arrive(count, window, cuts):
    frames, spans = torch.randn(count, 3), _spans(count, window)
    means = torch.cat(list(_window_means(iter(frames.tensor_split(sorted(cuts))), spans)))
    torch.testing.assert_close(means, torch.stack([frames[a:b].mean(0) for a, b in spans]))
    assert {t for a, b in spans for t in range(a, b)} == set(range(count))


@pytest.mark.parametrize("flags", [("--seconds", 0.4), ("--pool", "none")])
def test_a_sound_is_found_at_its_time(tiny_run, tmp_path, search, flags):
    rng = np.random.default_rng(0)
    for name, pitches in (("a", (300, 600, 1200)), ("b", (2400, 900, 5000)), ("query", (4000, 5000))):
        signal = np.concatenate([tone(hz) for hz in pitches])
        write_audio(tmp_path / f"{name}.wav", signal + rng.normal(0, 0.01, len(signal)))
    (tmp_path / "m.csv").write_text("path,start,who\na.wav,,x\nb.wav,0.7,y\n")
    search(tiny_run, "--data", tmp_path / "m.csv", "--layer", "latent", *flags)
    hits = search(tiny_run, "--query", tmp_path / "query.wav", "--start", 1.3, "--end", 1.7, "--top", 4)
    assert hits[0]["path"].endswith("b.wav") and hits[0]["columns"] == {"who": "y"}
    assert 1.98 <= hits[0]["start"] < hits[0]["end"] <= 3
    starts = sorted(hit["start"] for hit in hits if hit["path"].endswith("b.wav"))
    assert len(hits) == 4 and all(np.diff(starts) > 0.37)


def test_exact_search_ranks_images_as_a_plain_loop_does(image_run, pictures, search):
    paths, model = sorted(pictures.rglob("*.png")), encoders.load(image_run)
    vectors = torch.stack([model.embed(path, layer="latent", pool="mean") for path in paths])
    cosines = torch.cosine_similarity(vectors - vectors.mean(0), vectors[7] - vectors.mean(0))
    hits = search(image_run, "--data", pictures, "--query", paths[7], "--top", 100)
    assert [hit["path"] for hit in hits[:10]] == [
        str(paths[i]) for i in cosines.argsort(descending=True)[:10]
    ]
    np.testing.assert_allclose(
        [hit["similarity"] for hit in hits], cosines.sort(descending=True).values, atol=1e-4
    )

    hits = search(
        image_run, "--data", pictures, "--pool", "none", "--overwrite", "--query", paths[7], "--patch", 2, 5
    )
    assert (hits[0]["path"], hits[0]["patch"]) == (str(paths[7]), [2, 5])


def test_a_large_index_is_approximate_and_keeps_its_recall(monkeypatch):
    monkeypatch.setattr(vector_index, "MOST_EXACT", 1000)
    vectors = torch.randn(8200, 6) @ torch.randn(6, 24) + 3
    (store := FeatureStore(8000, 24)).write(0, vectors[:8000])
    (fast, mean), (exact, _) = (
        vector_index.build_index(store, np.arange(8000), each) for each in (False, True)
    )
    found, true = (index.search(vector_index.unit(vectors[8000:], mean), 10)[1] for index in (fast, exact))
    assert (found[:, None] == true[..., None]).any(2).mean() > 0.95 and fast.nprobe < fast.nlist / 10


def test_an_approximate_index_is_saved_with_its_settings(tiny_run, tones, tmp_path, search, monkeypatch):
    monkeypatch.setattr(vector_index, "MOST_EXACT", 100)
    hits = search(tiny_run, "--data", tones, "--pool", "none", "--query", tones / "high" / "high3.wav")
    assert json.loads((tmp_path / "index" / "index.json").read_text())["lists_visited"] >= 8
    assert [hit["columns"]["folder"] for hit in hits] == ["high"] * 10


def test_other_models_layers_and_damage_are_refused(tiny_run, tones, pictures, tmp_path, cli, search):
    search(tiny_run, "--data", tones)
    cpc.train(cpc.make_config("speech-small", data=tones, out=tmp_path / "other", seed=1, **TINY))
    index, query = ("--index", tmp_path / "index"), ("--query", tones / "low" / "low0.wav")
    for arguments, message in (
        ((tmp_path / "other", *index, *query), "another model"),
        ((tiny_run, *index, *query, "--layer", "latent"), "--layer context"),
        ((tiny_run, *index, *query, "--start", 9), "No frame"),
        ((tiny_run, *index, "--query", pictures / "lying" / "00.png"), "takes audio"),
        ((tiny_run, *index, "--data", tones), "--overwrite"),
        ((tiny_run, "--index", tmp_path, *query), "holds no index"),
    ):
        status, _, error = cli("search", *arguments)
        assert status == 2 and message in error
    for name in ("index.faiss", "items.jsonl", "places.safetensors", "index.json"):
        copy = shutil.copytree(tmp_path / "index", tmp_path / name)
        (copy / name).write_bytes((copy / name).read_bytes()[:-9])
        status, _, error = cli("search", tiny_run, "--index", copy, *query)
        assert status == 2 and "damaged" in error


def test_a_query_is_read_with_the_reading_flags(series_run, cli, tmp_path):
    for seed in range(2):
        sensor_table(seed=seed).drop(columns="time").assign(clock=250 * np.arange(400)).to_csv(
            tmp_path / f"{seed}.csv", index=False
        )
    flags = [
        "--index",
        tmp_path / "index",
        "--time",
        "clock",
        "--time-unit",
        "ms",
        "--json",
        tmp_path / "hits.json",
    ]
    data = [tmp_path / "0.csv", tmp_path / "1.csv"]
    status, _, err = cli("search", series_run, "--data", *data, "--query", data[1], "--pool", "mean", *flags)
    assert status == 0, err
    (hits,) = json.loads((tmp_path / "hits.json").read_text()).values()
    assert hits[0]["path"].endswith("1.csv") and hits[0]["similarity"] == pytest.approx(1, abs=1e-3)

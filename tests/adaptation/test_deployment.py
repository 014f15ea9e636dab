import json
import runpy
from itertools import groupby, pairwise

import joblib
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import ROOT, sensor_table, slow, stripes, tone, write_tones
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import cpc
import encoders
from encoders import InputError

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "onnx_predictor.py"))
RUNS = {"audio": "tiny_run", "image": "image_run", "series": "series_run", "tokens": "token_run"}


def arrays(kind, count=16, seed=0):
    """Items of two classes in turn."""
    rng = np.random.default_rng(seed)
    make = {
        "audio": lambda n: (
            tone((500, 3000)[n % 2] * rng.uniform(0.95, 1.05), 0.4) + rng.normal(0, 0.02, 6400)
        ),
        "image": lambda n: stripes(rng, n % 2, (16, 16)),
        "series": lambda n: (
            sensor_table(61, rng.integers(1000), [(7, 19)[n % 2]]).filter(like="acc").to_numpy()
        ),
        "tokens": lambda n: rng.choice(["rain cloud wind the", "soup salt rice the"][n % 2].split(), 9),
    }[kind]
    return [make(number) for number in range(count)], ["a", "b"] * (count // 2)


@pytest.mark.parametrize("kind", RUNS)
def test_arrays_give_the_same_answers_in_every_way(kind, request, tmp_path):
    model, (x, labels) = encoders.load(request.getfixturevalue(RUNS[kind])), arrays(kind)
    facts = cpc.adapt(model, data=np.stack(x), labels=labels, groups=np.arange(16) // 2, out=tmp_path)
    assert facts["expected"]["groups"] == 8 and facts["expected"]["accuracy"] > 0.8
    predictor, (new, _) = cpc.load_predictor(tmp_path), arrays(kind, 4, 1)
    table = cpc.predict(predictor, data=new)
    assert list(table.path) == list("0123") and predictor.classes == ["a", "b"]
    np.testing.assert_allclose(list(map(predictor.predict_proba, new)), table[["p(a)", "p(b)"]], atol=1e-4)
    assert list(map(predictor.predict, new)) == list(table.prediction)
    with pytest.raises(InputError, match="holds 16 items, but `labels` has 2"):
        cpc.adapt(model, data=x, labels=["a", "b"], out=tmp_path / "other")


def test_the_rate_of_arrays_counts_and_a_bad_one_is_named(tiny_run, tones, tmp_path):
    cpc.adapt(tiny_run, data=tones, out=tmp_path, keep=1)
    predictor, sound = (
        cpc.load_predictor(tmp_path),
        tone(3000, 0.5, 96_000) + np.random.default_rng(0).normal(0, 0.03, 48_000),
    )
    assert predictor.predict(sound, sample_rate=96_000) == "high" != predictor.predict(sound[:9000])
    assert list(cpc.predict(tmp_path, data=sound, sample_rate=96_000).prediction) == ["high"]
    with pytest.raises(InputError, match="Item 1 of `data`: expected numbers"):
        cpc.predict(tmp_path, data=[sound, np.zeros((2, 2, 2))])


def test_silence_and_other_sounds_are_unknown(tiny_run, tones, tmp_path):
    cpc.adapt(tiny_run, data=tones, out=tmp_path / "p", features="model")
    rng, predictor = np.random.default_rng(0), cpc.load_predictor(tmp_path / "p")
    for other in (np.zeros(8000), rng.normal(0, 0.3, 8000), tone(1300, 0.5) + rng.normal(0, 0.02, 8000)):
        assert predictor.predict(other) == "unknown"
    new = cpc.predict(predictor, data=write_tones(tmp_path / "new", {"high": 3000, "low": 500}, 20))
    assert (new.prediction == ["high"] * 20 + ["low"] * 20).mean() >= 0.9
    cpc.adapt(tiny_run, data=tones, out=tmp_path / "all", keep=1)
    assert cpc.load_predictor(tmp_path / "all").predict(np.zeros(8000)) in ("low", "high")


def portable(predictor, x):
    model = predictor._source.model
    if model.spec.kind == "image":
        return np.stack([model.read(each, model.image_size) for each in x]).transpose(
            0, 3, 1, 2
        ) / np.float32(255)
    return np.stack([np.concatenate(list(model.read(each, None))) for each in x])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("audio", {"features": "model+classic"}),
        slow("series", {"features": "model+classic"}),
        slow("series", {"features": "input", "head": "gaussian", "background": "a"}),
        slow("series", {"features": "model", "task": "regression"}),
        slow("audio", {"features": "model", "label_separator": ",", "pool": "mean-std-max"}),
        slow("image", {}),
        slow("tokens", {}),
    ],
)
def test_onnx_gives_the_predictors_answers(kind, settings, request, cli, tmp_path):
    (x, labels), file = arrays(kind), tmp_path / "p.onnx"
    labels = np.arange(16) % 2 + np.arange(16) / 50 if "task" in settings else labels
    labels = ["a", "b", "a,c", "b,c"] * 4 if "label_separator" in settings else labels
    cpc.adapt(request.getfixturevalue(RUNS[kind]), data=x, labels=labels, out=tmp_path / "p", **settings)
    assert cli("export", tmp_path / "p", "--out", file)[0] == 0
    predictor, session = cpc.load_predictor(tmp_path / "p"), onnxruntime.InferenceSession(file)
    # Mixtures of both classes, whose probabilities are not all near 0 or 1.
    new = [np.concatenate([a[: len(a) // 2], b[len(a) // 2 :]]) for a, b in pairwise(x[:6])]
    if kind == "audio":  # As a file would hold them, since the cache has 16 bits.
        new = [(each * 2**15).astype(np.int16) for each in new]
    table, found = cpc.predict(predictor, data=new), EXAMPLE["run"](session, x=portable(predictor, new))
    for name, values in found.items():
        expected = table.filter(like="p(") if name == "probabilities" else table[name]
        np.testing.assert_allclose(values, expected, atol=1e-4, rtol=1e-4 * (name == "novelty"))
    if "novelty" in found:
        assert EXAMPLE["names"](session, found) == list(table.prediction)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "seconds"), [("audio", 0.3), ("series", 15.25)])
def test_streamed_onnx_gives_the_answers_of_the_sliding_windows(
    kind, seconds, request, cli, tmp_path, capsys
):
    (x, labels), file = arrays(kind), tmp_path / "p.onnx"
    cpc.adapt(
        request.getfixturevalue(RUNS[kind]),
        data=x,
        labels=labels,
        out=tmp_path / "p",
        features="model+classic",
    )
    assert cli("export", tmp_path / "p", "--out", file, "--stream", "--seconds", seconds)[0] == 0
    predictor, session = cpc.load_predictor(tmp_path / "p"), onnxruntime.InferenceSession(file)
    whole = portable(predictor, [np.concatenate(x[:5])])[0]
    chunks = np.split(whole, np.sort([0, 1, *np.random.default_rng(0).integers(len(whole), size=9)]))
    found = np.vstack([each["probabilities"] for each in EXAMPLE["streamed"](session, chunks)])
    expected = (table := cpc.predict(predictor, data=whole, seconds=seconds)).filter(like="p(")
    assert len(found) >= len(expected) - 1
    np.testing.assert_allclose(found, expected[: len(found)], atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["a", "b"]
    np.save(tmp_path / "x.npy", whole)
    EXAMPLE["main"](str(file), str(tmp_path / "x.npy"))
    changes = [name for name, _ in groupby(table.prediction[: len(found)])]
    assert len(changes) > 1 and [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == changes


@pytest.mark.slow
def test_a_predictor_on_a_pretrained_image_model_exports(tiny_model, cli, tmp_path):
    x, labels = arrays("image")
    cpc.adapt(tiny_model("vit")[0], data=x, labels=labels, out=tmp_path / "p")
    assert cli("export", tmp_path / "p", "--out", tmp_path / "p.onnx")[0] == 0
    predictor, session = cpc.load_predictor(tmp_path / "p"), onnxruntime.InferenceSession(tmp_path / "p.onnx")
    found = EXAMPLE["run"](session, x=portable(predictor, x[:1]))["probabilities"]
    np.testing.assert_allclose(found[0], predictor.predict_proba(x[0]), atol=1e-4)


def test_what_does_not_export_is_refused_with_a_remedy(image_run, pictures, cli, tmp_path):
    cpc.adapt(image_run, data=pictures, out=(folder := tmp_path / "p"), features="classic")
    in_context, out = ROOT / "tests/fixtures/version-1/predictors/head", ("--out", tmp_path / "p.onnx")
    assert "--features auto" in cli("export", folder, *out)[2]
    assert "--head ridge" in cli("export", in_context, *out)[2]
    assert "End --out in .onnx" in cli("export", folder, "--out", tmp_path / "folder")[2]
    assert "are for a predictor" in cli("export", image_run, *out, "--stream")[2]


@pytest.mark.parametrize("given", ["folder", "loaded", slow("pretrained")])
def test_a_pipeline_survives_clone_and_joblib(given, tiny_run, tiny_model, tones, tmp_path):
    model = encoders.load(tiny_model("wav2vec2")[0] if given == "pretrained" else tiny_run)
    model.save(tmp_path / "model")
    files = sorted(tones.rglob("*.wav"))
    pipeline = make_pipeline(
        cpc.Embedder(tmp_path / "model" if given == "folder" else model), LogisticRegression()
    )
    fitted = clone(pipeline).fit(files, [path.parent.name for path in files])
    joblib.dump(fitted, tmp_path / "pipeline")
    (tmp_path / "model").rename(tmp_path / "gone")
    loaded = joblib.load(tmp_path / "pipeline")
    np.testing.assert_array_equal(loaded.predict_proba(files), fitted.predict_proba(files))
    vectors = loaded[0].set_output(transform="pandas").transform(pd.DataFrame({"path": files[:1]}))
    torch.testing.assert_close(torch.tensor(vectors.to_numpy()[0]), model.embed(files[0], pool="mean"))

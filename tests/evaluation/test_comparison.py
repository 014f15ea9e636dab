"""What the probe chooses, keeps and concludes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, tone, without_speeds, write_audio

import cpc
import cpc.evaluation.rows
import cpc.evaluation.scoring
import encoders
from cpc.data.config import DataConfig
from cpc.evaluation.comparison import accuracy_verdict
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.network_features import NetworkFeatures, choices
from cpc.evaluation.rows import ProbeRows


def said(**rates):
    hits = {
        name.replace("_", "+"): np.random.default_rng(number).permutation(1000) < 1000 * rate
        for number, (name, rate) in enumerate(({"chance": 0.1} | rates).items())
    }
    return accuracy_verdict(hits, np.arange(1000), {"classic": "TF-IDF"})


@pytest.mark.parametrize(
    ("rates", "use", "words"),
    [
        (
            {"model": 0.8, "classic": 0.5},
            "model",
            "Use this run. It scores 80.0%, and the next best is TF-IDF",
        ),
        ({"model": 0.51, "classic": 0.5}, "model", "This run is not shown to beat TF-IDF."),
        ({"model": 0.5, "classic": 0.5}, "classic", "cannot tell the two apart"),
        (
            {"model": 0.5, "classic": 0.7},
            "classic",
            "Use TF-IDF, not this run. That scores 70.0% against 50.0%.",
        ),
        ({"model": 0.5, "big": 0.7, "model_big": 0.71}, "big", "Use big, not this run."),
        (
            {"model": 0.5, "big": 0.7, "model_big": 0.8},
            "model+big",
            "Use this run joined with big and not this run alone",
        ),
        ({"model": 0.11, "classic": 0.1}, None, "Nothing here is shown to beat guessing."),
    ],
)
def test_the_verdict_says_what_to_use(rates, use, words):
    verdict = said(**rates)
    assert verdict["use"] == use and words in verdict["text"]


def test_every_variant_is_what_embed_gives(tiny_run, tones, image_run, pictures):
    for run, data in ((tiny_run, tones), (image_run, pictures)):
        model = encoders.load(run)
        rows = ProbeRows(model, ProbeConfig(DataConfig((data,))))
        features = NetworkFeatures(rows.source, model, choices(model, None, None), True)
        first = rows.fill({"": features}, torch.device("cpu"))[""].read(range(1))[0]
        assert len(features.columns) == 2 * (len(model.pools) - 1)
        for (layer, pool), columns in features.columns.items():
            expected = model.embed(rows.labelled[0].recording.item.path, layer=layer, pool=pool)
            torch.testing.assert_close(first[columns], expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def beeps(tmp_path_factory):
    """A tone either stays or turns into another. Both are random, so only their spread tells the class."""
    folder, rng = tmp_path_factory.mktemp("beeps"), np.random.default_rng(0)
    rows = []
    for index in range(90):
        first, second = rng.permutation(np.arange(200, 7000, 400))[:2]
        clip = np.concatenate([tone(first, 1.8), tone(second if index % 2 else first, 0.2)])
        rows.append(
            (write_audio(folder / f"{index}.wav", clip), index % 2, ("train", "val", "test")[index // 30])
        )
    pd.DataFrame(rows, columns=["path", "label", "split"]).to_csv(folder / "m.csv", index=False)
    return folder / "m.csv"


def test_validation_chooses_layer_and_pooling_also_from_a_sample_or_from_disk(tiny_run, beeps, monkeypatch):
    chosen, fixed = (
        cpc.probe(tiny_run, data=beeps, cache="off"),
        cpc.probe(tiny_run, data=beeps, layer="context", pool="mean"),
    )
    assert chosen["accuracy"] > fixed["accuracy"] + 0.1 and chosen["protocol"]["pool"] != "mean"
    asked = {name: chosen["protocol"][name] for name in ("layer", "pool")}
    assert cpc.probe(tiny_run, data=beeps, **asked)["accuracy"] == chosen["accuracy"]
    monkeypatch.setattr(cpc.evaluation.scoring, "MOST_NUMBERS_OF_VARIANTS", 0)
    monkeypatch.setattr(cpc.evaluation.rows, "MAX_NUMBERS_IN_MEMORY", 0)
    assert (
        without_speeds(cpc.probe(tiny_run, data=beeps, cache="off"))["rows"] == without_speeds(chosen)["rows"]
    )


def test_controls_and_baselines_are_kept_until_what_they_rest_on_changes(tones, tmp_path, caplog):
    data = shutil.copytree(tones, tmp_path / "data")
    caplog.set_level("INFO", "cpc")

    def probed(steps=1, seed=0, **settings):
        model = cpc.train(
            cpc.make_config(
                data=tones, out=tmp_path / "run", overwrite=True, **TINY | {"steps": steps, "seed": seed}
            )
        )
        caplog.clear()
        result = cpc.probe(model, data=data, **settings)
        return result, [line.split()[-1][:-1] for line in caplog.messages if line.startswith("Probing")]

    everything = ["model", "untrained", "input", "classic"]
    (first, computed), (second, again) = probed(), probed()
    assert (computed, again) == (everything, ["model"]) and without_speeds(first) == without_speeds(second)
    assert probed(steps=2)[1] == ["model"] and probed(seed=1)[1] == ["model", "untrained"]
    assert probed(solver="knn")[1] == probed(cache="off")[1] == everything
    (data / "low" / "low0.wav").rename(data / "high" / "low0.wav")
    assert probed()[1] == everything


@pytest.mark.parametrize("solver", ["lbfgs", "lda", "knn"])
def test_folds_test_every_item_once_and_a_fold_never_learns_from_itself(solver, tiny_run, tones, tmp_path):
    files = sorted(tones.glob("*/*.wav"))
    table = pd.DataFrame(
        {"path": files, "label": [path.parent.name for path in files], "fold": [*range(1, 6)] * 6}
    )
    table.loc[table.fold == 5, "label"] = table.label.map({"low": "high", "high": "low"})
    table.to_csv(tmp_path / "m.csv", index=False)
    result = cpc.probe(
        tiny_run, data=tmp_path / "m.csv", folds="fold", solver=solver, layer="latent", pool="mean"
    )
    by_fold = [each["model"] for each in result["folds"].values()]
    assert list(result["folds"]) == list("12345") and by_fold[4] == 0 and np.mean(by_fold[:3]) > 0.6
    assert result["accuracy"] == pytest.approx(np.mean(by_fold)) and result["protocol"]["rows"]["test"] == 30
    assert sum(count for a, b, count in result["confusion"]["counts"] if a == b) == round(
        30 * result["accuracy"]
    )


@pytest.mark.parametrize(
    ("folds", "message"),
    [([1, 2] * 15, None), ([1] * 30, "needs 2 to 50"), ([1, 2, None] * 10, "is empty for")],
)
def test_two_folds_do_and_bad_ones_are_refused(folds, message, tiny_run, tones, tmp_path, cli):
    files = sorted(tones.glob("*/*.wav"))
    pd.DataFrame({"path": files, "label": [path.parent.name for path in files], "k": folds}).to_csv(
        tmp_path / "m.csv"
    )
    status, out, error = cli("probe", tiny_run, "--data", tmp_path / "m.csv", "--folds", "k")
    assert (status == 2 and message in error) if message else "By fold, it scores 100.0%, 100.0%." in out


def test_the_command_takes_the_runs_data_and_group_and_saves_beside_it(tones, tmp_path, cli):
    files, run = sorted(tones.glob("*/*.wav")), tmp_path / "run"
    labels = ["rare" if index < 7 else path.parent.name for index, path in enumerate(files)]
    table = pd.DataFrame({"path": files, "label": labels, "site": [*range(5)] * 6}).iloc[5:]
    table.to_csv(tmp_path / "m.csv", index=False)
    cpc.train(cpc.make_config(data=tmp_path / "m.csv", group="site", out=run, **TINY))
    status, out, _ = cli("probe", run, "--folds", "site")
    protocol = json.loads((run / "probe.json").read_text())["protocol"]
    assert status == 0 and (protocol["group"], protocol["data"]) == ("site", [str(tmp_path / "m.csv")])
    assert "macro F1" in out and 'labels from the column "label"' in out and "m.csv" in out
    assert (
        cpc.probe(run, data=tones)["protocol"]["group"]
        is cpc.probe(run, group="none")["protocol"]["group"]
        is None
    )
    status, out, _ = cli("probe", run, run, "--data", tones, "--json", tmp_path / "both.json")
    assert "macro F1" not in out and len(json.loads((tmp_path / "both.json").read_text())) == 2


def test_many_classes_get_discriminant_analysis(series_run, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.arange(1200) % 120
    x = rng.normal(size=(120, 1, 3))[labels] + rng.normal(0, 0.01, (1200, 32, 3))
    np.savez(tmp_path / "data.npz", x=x.astype(np.float32), y=labels)
    result = cpc.probe(series_run, data=tmp_path / "data.npz")
    assert result["protocol"]["solver"] == "lda" and result["controls"]["input"] > 0.95


def test_a_respelled_fold_is_the_same_fold_and_a_stray_word_is_refused(tiny_run, tones, tmp_path):
    files = sorted(tones.glob("*/*.wav"))

    def folds_with(first):
        folds = [first, *(str(number % 3) for number in range(1, len(files)))]
        table = pd.DataFrame({"path": files, "label": [path.parent.name for path in files], "k": folds})
        table.to_csv(tmp_path / "m.csv", index=False)
        return cpc.probe(tiny_run, data=tmp_path / "m.csv", folds="k", layer="latent", pool="mean")["folds"]

    assert folds_with("0.0") == folds_with("\N{FULLWIDTH DIGIT ZERO}") == folds_with("0")
    with pytest.raises(encoders.InputError, match="numbers, but also n/a"):
        folds_with("n/a")

import html
import json
import re
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import (
    TINY,
    TINY_IMAGES,
    crash_in_update,
    probe_features,
    stripes,
    tone,
    write_audio,
    write_image,
    write_tones,
)

import cpc
import encoders
from cpc.data.config import DataConfig
from cpc.evaluation.comparison import accuracy_verdict, gain
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.rows import ProbeRows
from cpc.evaluation.sampling import Budget
from cpc.evaluation.wording import adapt_command
from cpc.report.charts import horizon_chart
from cpc.report.confusion import fit_to_page
from cpc.report.excerpts import Excerpt, nearest
from cpc.report.runs import Run
from cpc.report.verdict import judge

HOSTILE = ['<img src="x" onerror="console.error(1)">', "$\\frac{&amp;$ '声音' {{ 7*7 }} שלום"]
QUIET_BROWSER = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


@pytest.fixture
def report(cli, tmp_path):
    def write(*arguments):
        status, out, error = cli("report", *arguments, "--out", tmp_path / "page.html")
        assert status == 0 and out.rstrip().endswith("page.html"), error
        return (tmp_path / "page.html").read_text()

    return write


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium: apt-get install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER.split())


def scores(model, untrained, classic=0.3, rows=2000):
    truth, groups = np.zeros(rows, int), np.arange(rows)
    rates = {"model": model, "untrained": untrained, "input": 0.3, "classic": classic, "chance": 0.1}
    hits = {
        name: np.random.default_rng(n).permutation(rows) < rate * rows
        for n, (name, rate) in enumerate(rates.items())
    }
    protocol = {"test_recordings_in_pretraining": 0, "sampled": False, "test_groups": rows, "segments": None}
    protocol |= {
        "kind": "audio",
        "label": "species",
        "data": ["/data/birds"],
        "classes": 10,
        "classic": "MFCC features",
    }
    protocol |= {"pool": "mean", "asked": {"layer": None}, "rows": {"train": 9, "test": len(truth)}}
    protocol |= {"run": "my run", "group": "site", "solver": "lbfgs", "is_pretrained": False}
    return {
        "accuracy": model,
        "controls": {"untrained": untrained},
        "gains": {name: gain(hits["model"], hits[name], groups) for name in ("untrained", "input", "chance")},
        "rows": {name: {"layer": "context", "pool": "mean"} for name in rates},
        "verdict": accuracy_verdict(hits, groups, protocol),
        "protocol": protocol,
    }


@pytest.mark.parametrize(
    ("result", "headline", "words"),
    [
        (scores(0.7, 0.5), "Use this run.", "20.0 points above the same network"),
        (
            scores(0.7, 0.5),
            "Use this run.",
            '10 classes apart in birds, with labels from the column "species"',
        ),
        (scores(0.7, 0.5), "Use this run.", "adapt 'my run' --data /data/birds --label species --group site"),
        (scores(0.7, 0.5, classic=0.8), "Use MFCC features, not this run.", "--features classic"),
        (scores(0.7, 0.69), "not shown to beat the same network untrained", "Label more test data"),
        (scores(0.6, 0.7), "Use the same network untrained, not this run.", "10.0 points below"),
        (scores(0.99, 0.99), "not this run", "even without pretraining"),
        ({key: x for key, x in scores(0.6, 0.7).items() if key != "verdict"}, "did not help", "no baselines"),
        (None, "not known", "no labels"),
    ],
)
def test_the_verdict_follows_the_controls(tiny_run, result, headline, words):
    verdict = judge(Run.read(tiny_run), result, "no labels", [])
    said = " ".join(filter(None, [*verdict.reasons, *verdict.advice, verdict.task, verdict.command]))
    assert headline in verdict.headline and words in said


def test_a_verdict_that_nothing_beats_guessing_does_not_call_the_task_solved(tiny_run):
    result = scores(0.99, 0.99)
    result["verdict"]["use"] = None
    (advice,) = judge(Run.read(tiny_run), result, None, []).advice
    assert advice.startswith("Test on more")


@pytest.mark.parametrize(
    ("teacher", "words"), [(None, "--teacher big/model"), ("big/model", "Keep this run only if")]
)
def test_a_pretrained_winner_is_offered_as_a_teacher_once(teacher, words, tiny_run):
    run, result = Run.read(tiny_run), scores(0.7, 0.5) | {"baselines": {"big/model": 0.9}}
    result["verdict"]["use"], result["rows"]["big/model"] = "big/model", result["rows"]["model"]
    run.settings["teacher"] = teacher
    assert words in judge(run, result, None, []).advice[0]


@pytest.mark.parametrize("folder", ["", "low"])
def test_zero_steps_did_not_help_with_or_without_labels(tones, folder, tmp_path, report):
    cpc.train(cpc.make_config(data=tones / folder, out=tmp_path / "run", **TINY | {"steps": 0}))
    page = report(tmp_path / "run")
    assert "<h2>Pretraining did not help." in page and ("Confusion" in page) == (not folder)
    assert "<audio" in page and "<circle" in page and "Log-mel input" in page


@pytest.mark.parametrize("objective", ["causal", "multiscale"])
def test_the_slow_time_scale_is_drawn_where_a_run_has_one(tones, objective, tmp_path, report):
    cpc.train(cpc.make_config(data=tones / "low", out=tmp_path / "run", objective=objective, **TINY))
    assert ('alt="Loss at the slow time scale"' in report(tmp_path / "run")) == (objective == "multiscale")


def test_only_a_run_that_predicts_ahead_has_a_chart_of_its_steps(tiny_run):
    run = Run.read(tiny_run)
    assert list(horizon_chart([(run, "red")]))
    for row in run.rows:
        row["predicted_steps"] = [0]
    assert not list(horizon_chart([(run, "red")]))


def test_a_saved_probe_is_used_until_the_weights_change(synthetic, tmp_path, cli, report):
    run, data = tmp_path / "run", synthetic / "manifest.tsv"
    cpc.train(cpc.make_config(data=data, out=run, **TINY))
    cli("probe", run, "--data", data, "--segments", synthetic / "phones.tsv", "--json", run / "probe.json")
    saved = json.loads((run / "probe.json").read_text())
    counts = np.array(saved["confusion"]["counts"])
    assert counts[counts[:, 0] == counts[:, 1], 2].sum() / counts[:, 2].sum() == saved["accuracy"]
    (run / "probe.json").write_text(json.dumps(saved | {"accuracy": 0.12345}))
    assert "scores 12.3%" in report(run)
    cpc.train(cpc.make_config(data=data, out=run, resume=True, **TINY | {"steps": 8}))
    page = report(run)
    assert "scores 12.3%" not in page and f"{saved['protocol']['classes']} classes" in page


def test_a_run_in_progress_with_a_cut_line(tones, tmp_path, report):
    for name, every in (("early", 100), ("later", 3)):
        with crash_in_update(8):
            settings = TINY | {"steps": 50, "checkpoint_every": every}
            cpc.train(cpc.make_config(data=tones, out=tmp_path / name, **settings))
        with (tmp_path / name / "metrics.jsonl").open("a") as metrics:
            metrics.write('{"step": 7, "loss": 2.')
    early, later = report(tmp_path / "early"), report(tmp_path / "later")
    assert "first checkpoint" in early and "at update 5 of 50" in early and 'alt="Loss"' in early
    assert "those of update 6" in later and "Confusion" in later


def test_a_diverged_run(tones, tiny_run, tmp_path, report):
    with pytest.raises(encoders.InputError, match="diverged"):
        settings = TINY | {"steps": 50, "learning_rate": 1e30, "clip_norm": None}
        cpc.train(cpc.make_config(data=tones, out=tmp_path / "run", **settings))
    assert "<h2>Training diverged" in (page := report(tmp_path / "run")) and "--learning-rate" in page

    weights = shutil.copytree(tiny_run, tmp_path / "broken") / "model.safetensors"
    tensors = safetensors.torch.load_file(tiny_run / weights.name)
    safetensors.torch.save_file({name: value * torch.nan for name, value in tensors.items()}, weights)
    assert "non-finite features" in (page := report(weights.parent)) and 'alt="Loss"' in page


def test_one_class_and_data_that_is_gone(tmp_path, report, cli):
    data = write_tones(tmp_path / "data", {"only": 500}, 8)
    cpc.train(cpc.make_config(data=data, out=tmp_path / "run", **TINY))
    assert "has 1: only" in (page := report(tmp_path / "run")) and "<circle" in page
    assert cli("report", tmp_path / "run", "--label", "species")[0] == 2
    assert cli("report", tmp_path / "run", "--out", tmp_path / "run" / "config.json")[0] == 2
    shutil.rmtree(data)
    assert "give --data" in (page := report(tmp_path / "run")) and 'alt="Uniformity"' in page
    assert cli("report", tmp_path / "run", "--data", data)[0] == 2


@pytest.mark.slow
def test_a_thousand_classes(image_run, tmp_path, report):
    rng = np.random.default_rng(0)
    np.savez(
        tmp_path / "many.npz",
        x=rng.integers(256, size=(4000, 16, 16, 3), dtype=np.uint8),
        y=np.arange(4000) % 1000,
    )
    page = report(image_run, "--data", tmp_path / "many.npz", "--solver", "sgd", "--sgd-steps", 5)
    assert re.search(r"9\d\d rarer classes", page) and len(page) < 1e6


def test_the_matrix_keeps_rows_as_truth():
    fitted = fit_to_page({"classes": ["b", "a"], "counts": [[0, 0, 5], [0, 1, 2], [1, 1, 3]]})
    assert (fitted.names, fitted.counts, fitted.totals) == (["a", "b"], [[3, 0], [2, 5]], [3, 7])
    assert fitted.mistakes == [("b", "a", 2)]


def test_neighbours_come_from_other_files():
    excerpts = [Excerpt(type("R", (), {"source": file}), range(1), "") for file in (0, 0, 1, 2)]
    angles = np.array([0, 0.01, 1.0, 0.5])
    assert nearest(excerpts, np.stack([np.cos(angles), np.sin(angles)], 1), 3)[0].tolist() == [3, 2, 1]


def test_a_sample_of_long_recordings_keeps_frames_and_labels_together(tiny_run, tmp_path):
    names = ("train", "val", "test")
    for name in names:
        write_audio(
            tmp_path / name / f"{name}.wav", np.tile(np.concatenate([tone(500, 7), tone(3000, 7)]), 9)
        )
    lines = [f"{name} 1 {7 * i} 7 {'ab'[i % 2]}\n" for name in names for i in range(18)]
    (tmp_path / "labels.ctm").write_text("".join(lines))
    config = ProbeConfig(DataConfig((tmp_path,)), segments=tmp_path / "labels.ctm")
    rows = ProbeRows(encoders.load(tiny_run), config, budget=Budget(items=10, frames=3100, rows=400))
    task = rows.rounds[0].task
    assert rows.is_sample and task.sizes == [400] * 3
    assert sum(len(each.rows) for each in task.labelled) <= 3 * 3100
    is_high = np.array(task.names)[task.labels] == "b"
    assert ((probe_features(rows, "input").argmax(1) > 20).numpy() == is_high).mean() > 0.99


@pytest.mark.parametrize("kind", ["audio", "image"])
@pytest.mark.slow
def test_the_page_works_offline_and_shows_markup_as_text(kind, browser, tmp_path, report):
    rng, rows = np.random.default_rng(0), []
    for index in range(30):
        path = tmp_path / f"<b>&'\"{index}"
        if kind == "audio":
            path = write_audio(
                path.with_suffix(".wav"), tone(500 + 2000 * (index % 2)) + rng.normal(0, 0.02, 16_000)
            )
        else:
            path = write_image(path.with_suffix(".png"), stripes(rng, index % 2))
        rows.append(json.dumps({"path": path.name, "label": HOSTILE[index % 2]}))
    (tmp_path / "list.jsonl").write_text("\n".join(rows))
    runs = [tmp_path / '<i>"first', tmp_path / "second"]
    for seed, run in enumerate(runs):
        settings = TINY if kind == "audio" else TINY_IMAGES
        cpc.train(cpc.make_config(data=tmp_path / "list.jsonl", out=run, seed=seed, **settings))
    source = report(*runs)
    assert HOSTILE[0] not in source and HOSTILE[0] in html.unescape(source) and "--seed" in source

    for width in (1280, 360):
        page, complaints, requests = browser.new_page(viewport={"width": width, "height": 800}), [], []
        page.on("console", lambda message, complaints=complaints: complaints.append(message.text))
        page.on("request", lambda request, requests=requests: requests.append(request.url))
        page.goto(address := (tmp_path / "page.html").as_uri())
        assert page.locator(".runs").first.bounding_box()["y"] < 800
        for summary in page.locator("summary").all():
            summary.click()
        page.wait_for_function(
            "() => [...document.querySelectorAll('audio')].every(clip => clip.duration > 0.3)"
        )
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.locator("audio" if kind == "audio" else ".neighbours img").count() >= 16
        text = page.inner_text("body")
        assert all(label in text for label in [*HOSTILE, "<b>&'\"", runs[0].name])
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not complaints and [url for url in requests if not url.startswith("data:")] == [address]


def test_scores_from_before_there_were_baselines_are_renewed_or_else_shown(tones, tmp_path, report):
    data, run = shutil.copytree(tones, tmp_path / "data"), tmp_path / "run"
    cpc.train(cpc.make_config(data=data, out=run, **TINY))
    old = {
        key: x for key, x in cpc.probe(run).items() if key not in ("rows", "verdict", "baselines", "macro_f1")
    }
    old["protocol"] = {
        key: x for key, x in old["protocol"].items() if key not in ("asked", "classic", "unbalanced")
    }
    (run / "probe.json").write_text(json.dumps(old))
    assert "MFCC features" in report(run)
    shutil.rmtree(data)
    page = report(run)
    assert "These scores have no baselines" in page and "100.0%" in page and "MFCC" not in page


def test_the_suggested_command_keeps_the_lists_of_the_splits(tiny_run, tones, tmp_path):
    (listed := tmp_path / "test.txt").write_text("low0\nlow1\nhigh0\nhigh1\n")
    result = cpc.probe(tiny_run, data=tones, test_split=listed)
    assert f"--test-split {listed}" in adapt_command("model", result)

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_SERIES
from scipy import stats

import cpc
from cpc.evaluation.intervals import (
    MOST_BLOCKS,
    block_scores,
    difference_interval,
    seeded_difference_interval,
)
from cpc.report.differences import as_seeds, differing, settings_of, shown
from cpc.report.runs import Run
from cpc.report.table import Entry, Table
from cpc.runtime.settings import flatten


def run_of(name, preset="speech-small", **settings):
    config = cpc.make_config(preset, **settings)
    recorded = json.loads(json.dumps(flatten(config), default=str))
    return Run(
        Path("/runs", name), config.model, recorded, [{"step": recorded["steps"], "seconds": 90}], None
    )


def entry(name, validation, blocks, test="digest", **settings):
    protocol = {"fits": {"model": {"val_accuracy": validation}}, "run": name, "sampled": False}
    result = {"accuracy": np.mean(blocks), "blocks": {"test": test, "scores": blocks}, "protocol": protocol}
    return Entry(run_of(name, **settings), result | {"verdict": {"text": "Use this run."}})


def hits_in_groups(count, seed=0):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(count), rng.integers(1, 9, count))
    return [rng.random(len(groups)) < rng.uniform(low, 1, count)[groups] for low in (0.4, 0.2)], groups


def test_stored_blocks_give_the_probes_own_paired_interval():
    hits, groups = hits_in_groups(37)
    first, second = (block_scores(each, groups) for each in hits)
    assert first.mean() == pytest.approx(hits[0].mean())
    interval = seeded_difference_interval(first[None], second[None])
    assert interval == pytest.approx(difference_interval(*hits, groups))


def test_many_groups_are_stored_as_few_blocks_with_nearly_the_same_interval():
    hits, groups = hits_in_groups(5000)
    first, second = (block_scores(each, groups) for each in hits)
    interval, exact = (
        seeded_difference_interval(first[None], second[None]),
        difference_interval(*hits, groups),
    )
    assert len(first) == MOST_BLOCKS and np.mean(interval) == pytest.approx(np.mean(exact))
    assert np.ptp(interval) == pytest.approx(np.ptp(exact), rel=0.15)


def test_where_only_the_seeds_vary_the_interval_is_that_of_students_test():
    first, second = np.array([0.7, 0.74, 0.71]), np.array([0.66, 0.69])
    interval = seeded_difference_interval(*(np.tile(each[:, None], 10) for each in (first, second)))
    assert interval == pytest.approx(tuple(stats.ttest_ind(first, second).confidence_interval()))


def test_validation_chooses_the_best_line_and_seeds_share_one():
    table = Table(
        [
            entry("far/0", 0.5, [0.9, 0.92, 0.91], horizon=9),
            entry("near/0", 0.6, [0.5, 0.5, 0.5], horizon=2),
            entry("near/1", 0.7, [0.52, 0.52, 0.52], horizon=2, seed=1),
        ]
    )
    near, far = table.cells()
    assert [name for name in near if name.startswith("--")] == ["--horizon"]
    assert (near["runs"], near["seeds"], near["minutes"], near["validation"]) == ("near", "2", "1.5", "65.0%")
    assert (near["test"], near["range"], near["against the best"]) == ("51.0%", "50.0% to 52.0%", "best")
    assert far["against the best"].startswith("+40.0 (+") and "behind far/0" in table.findings()[0]


def test_runs_of_different_tests_are_not_paired():
    table = Table([entry("a", 0.5, [0.5, 0.6]), entry("b", 0.9, [0.9, 0.8, 0.7], "other", seed=1)])
    assert [row["task"] for row in table.cells()] == ["1", "2"] and not any(line.gain for line in table.lines)
    assert table.best is None and "different tests" in table.headline()


def test_only_runs_that_differ_in_the_seed_alone_are_seeds():
    timed = [run_of(str(seed), minutes=1, seed=seed) for seed in (0, 1, 1, 2, 3)]
    timed[1] = replace(timed[1], settings=timed[1].settings | {"steps": 77, "log_every": 3})
    timed[3] = replace(timed[3], settings=timed[3].settings | {"data_digest": "other"})
    assert as_seeds(timed, [True, True, True, True, False]) == [[0, 1], [2], [3], [4]]


def test_what_follows_from_a_preset_is_not_listed():
    runs = [
        run_of("a"),
        run_of("b", "audio-conv", sample_rate=8000),
        run_of("c", "speech-conv", teacher="/m/t"),
    ]
    assert differing(settings := list(map(settings_of, runs))) == ["preset", "teacher"]
    assert shown("teacher", settings) == ["None", "None", "t"]
    runs.append(run_of("d", "audio-conv", sample_rate=16_000))
    assert "sample_rate" in differing(list(map(settings_of, runs)))


@pytest.fixture(scope="module")
def three(sensors, tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    for name, own in {"=a": {}, "b": {"seed": 1}, "c": {"learning_rate": 0.03}}.items():
        cpc.train(cpc.make_config(data=sensors, out=folder / name, **TINY_SERIES | own))
    return folder


def test_the_command_probes_once_and_writes_the_table(three, tmp_path, cli):
    runs = shutil.copytree(three, tmp_path / "runs")
    shutil.copytree(runs / "c", runs / "empty", ignore=shutil.ignore_patterns("*.safetensors"))
    status, out, error = cli("compare", runs, "--out", tmp_path / "table")
    assert status == 0 and error.count("Probing /") == 4, error
    assert "--learning-rate" in out and "--seed" not in out and "--horizon" not in out
    with (tmp_path / "table" / "compare.csv").open() as file:
        rows = {row["runs"]: row for row in csv.DictReader(file)}
    saved = [json.loads((runs / name / "probe.json").read_text())["accuracy"] for name in ("=a", "b")]
    assert float(rows["'=a, b"]["test"]) == pytest.approx(np.mean(saved))
    assert rows["empty"]["test"] == "" and "checkpoint" in rows["empty"]["remark"]
    page = (tmp_path / "table" / "compare.html").read_text()
    assert page.index('class="runs"') < page.index('alt="Loss"')

    shutil.rmtree(runs / "empty")
    assert "Probing /" not in cli("compare", runs)[2]
    assert cli("compare", runs, "--out", tmp_path / "table")[0] == 2
    before = (runs / "b" / "probe.json").read_bytes()
    assert cli("compare", runs / "b", runs / "c", "--layer", "latent")[2].count("Probing /") == 2
    assert (runs / "b" / "probe.json").read_bytes() == before
    status, _, error = cli("compare", runs, "--label", "species")
    assert status == 2 and "species" in error.splitlines()[-1]


def test_a_report_of_several_runs_opens_with_the_table_and_gives_times_as_dates(three, tmp_path):
    cpc.write_report(three / "b", three / "c", out=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.index("against the best") < page.index('alt="Loss"') < page.index("<details>")
    assert page.count("<details>") == 2 and ".csv at 2024-03-1" in page


def test_runs_of_another_precision_are_no_seeds_of_one_setting():
    runs = [run_of("a", precision="fp32"), run_of("b", precision="bf16", seed=1)]
    assert as_seeds(runs, [True, True]) == [[0], [1]]
    assert differing(list(map(settings_of, runs))) == ["precision"]


def test_all_runs_get_the_classifier_of_the_first_probe(three, tmp_path, cli):
    runs = shutil.copytree(three, tmp_path / "runs")
    assert cli("probe", runs / "b", "--solver", "knn")[0] == cli("compare", runs / "b", runs / "c")[0] == 0
    assert json.loads((runs / "c" / "probe.json").read_text())["protocol"]["solver"] == "knn"

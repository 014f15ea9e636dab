import numpy as np
import pandas as pd
import pytest
from helpers import CALLS, field_recording, write_tones

import cpc
from cpc.heads.design import NOISE, likeness, most_telling


def test_the_choice_equals_refitting_a_gaussian_process_for_every_row():
    rng = np.random.default_rng(0)
    kernel, doubt, known = likeness(rng.normal(size=(32, 6))), rng.random(30), [30, 31]

    def variances(rows):
        own = kernel[:30, rows]
        return 1 - (own @ np.linalg.inv(kernel[np.ix_(rows, rows)] + NOISE * np.eye(len(rows))) * own).sum(1)

    for _ in range(8):
        gains = {
            row: np.delete(doubt * (variances(known) - variances([*known, row])), row).sum()
            for row in range(30)
        }
        known.append(max(gains.keys() - known, key=gains.get))
    assert most_telling(kernel, doubt, 8) == known[2:] and len(most_telling(kernel, doubt, 100)) == 30


def filled_in(manifest, column, labels):
    table = pd.read_csv(manifest)
    assert table[column].isna().all()
    table.assign(**{column: labels(table)}).to_csv(manifest, index=False)
    return manifest


def test_suggestions_find_a_missing_class_and_go_back_to_adapt(tiny_run, tones, cli, tmp_path):
    cpc.adapt(tiny_run, data=tones, out=tmp_path / "p")
    pool = write_tones(tmp_path / "pool", {"low": 500, "high": 3000, "middle": 1300}, 6)
    flags = ["suggest", tmp_path / "p", "--data", pool, tones, "--out", tmp_path / "next.csv", "--count", 3]
    assert cli(*flags)[0] == 0 and "--overwrite" in cli(*flags)[2]
    listed = filled_in(tmp_path / "next.csv", "folder", lambda table: table.path.str.split("/").str[-2])
    assert pd.read_csv(listed).path[0].startswith("./pool/middle/")
    facts = cpc.adapt(tiny_run, data=[tones, listed], out=tmp_path / "q")
    assert facts["classes"] == ["high", "low", "middle"] and facts["examples"] == 33
    assert (
        "already learned" in cli("suggest", tmp_path / "p", "--data", tones, "--out", tmp_path / "n.csv")[2]
    )


def test_suggested_windows_are_saved_as_clips_that_count_as_marks(tiny_run, cli, tmp_path):
    dawn, dusk = (
        field_recording(tmp_path / f"{name}.wav", CALLS, n) for n, name in enumerate(("dawn", "dusk"))
    )
    settings = {"segments": tmp_path / "Labels.txt"}
    settings["segments"].write_text("".join(f"{a:f}\t{b:f}\t{name}\n" for a, b, name in CALLS))
    before = cpc.adapt(tiny_run, data=dawn, out=tmp_path / "p", **settings)["examples"]
    assert (
        cli("suggest", tmp_path / "p", "--data", dusk, "--out", tmp_path / "next.csv", "--count", 4)[0] == 0
    )
    listed = filled_in(tmp_path / "next.csv", "mark", lambda _: ["quiet", "quiet", "owl", ""])
    facts = cpc.adapt(tiny_run, data=[dawn, listed], out=tmp_path / "q", **settings)
    assert facts["examples"] == before + 3 and "quiet" in facts["classes"]
    clips = {path: path.read_bytes() for path in (tmp_path / "next").iterdir()}
    again = ("suggest", tmp_path / "q", "--out", listed, "--count", 4, "--overwrite", "--data")
    assert "would go among --data" in cli(*again, tmp_path / "next")[2] and cli(*again, dusk)[0] == 0
    assert all(path.read_bytes() == content for path, content in clips.items())


@pytest.mark.parametrize(("run", "data"), [("series_run", "sensors"), ("token_run", "questions")])
def test_items_within_a_table_are_saved_as_files_that_read_alike(run, data, request, cli, tmp_path):
    run, data = map(request.getfixturevalue, (run, data))
    before = cpc.adapt(run, data=data, out=tmp_path / "p")
    rows = pd.read_csv(next(data.iterdir()) if data.is_dir() else data, sep=None, engine="python")
    rows.drop(columns="label").replace({"rain": "soup"}, regex=True)[7:].to_csv(
        tmp_path / "pool.csv", index=False
    )
    flags = ["--data", tmp_path / "pool.csv", "--out", tmp_path / "next.csv", "--count", 2]
    assert cli("suggest", tmp_path / "p", *flags)[0] == 0
    listed = filled_in(tmp_path / "next.csv", "label", lambda _: "new")
    assert cpc.adapt(run, data=[data, listed], out=tmp_path / "q")["examples"] == before["examples"] + 2
    suggested, pool = (
        cpc.predict(tmp_path / "p", data=each).novelty for each in (listed, tmp_path / "pool.csv")
    )
    assert all(np.isclose(pool, each, rtol=1e-3).any() for each in suggested)

"""Every command and program of the walk-throughs, in order, on small stand-ins for their data."""

import re
import runpy
import shlex
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, stripes, tone, write_audio, write_image

pytestmark = pytest.mark.slow


@pytest.fixture
def follow(cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        line = re.sub(r"--(minutes|steps) \S+", "--steps 2", line)
        program, *words = shlex.split(re.sub(r"(?<=image-size )\d+", "16", line), comments=True)
        if program == "python":
            monkeypatch.setattr(sys, "argv", words)
            runpy.run_path(str(ROOT / words[0]), run_name="__main__")
            return ""
        status, out, error = cli(*words)
        assert program == "cpc" and status == 0, error
        return error + out

    def page(name):
        text, printed, names = (ROOT / "docs" / f"walkthrough-{name}.md").read_text(), "", {}
        for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", text):
            if language == "bash":
                printed = "".join(map(run, block.splitlines()))
            elif language == "python":
                exec(block, names)
                printed = capsys.readouterr().out
            elif language == "text":  # The figures differ on stand-ins, but not the first words.
                assert re.match(r"[A-Za-z ]*", block)[0].strip() in printed

    return page


def test_field_recordings_become_a_detector(follow, tmp_path):
    rng = np.random.default_rng(0)
    for fold, count in ((1, 8), (5, 2)):
        for kind, number in np.ndindex(17, count):
            clip = tone(300 + 600 * kind, 2) if kind < 10 else rng.normal(0, 0.1, 80_000)
            write_audio(tmp_path / "ESC-50" / "audio" / f"{fold}-{number}-A-{kind}.wav", clip)
    follow("sounds")
    assert set(pd.read_csv("found/events.csv").label) == {"dog", "rooster", "frog", "crow"}
    assert (tmp_path / "detector.onnx").exists() and (tmp_path / "events.png").exists()


def test_images_become_a_classifier(follow, tiny_model, tmp_path):
    rng = np.random.default_rng(0)
    shutil.copytree(tiny_model("dinov2")[0], "facebook/dinov2-small")  # So that the Hub is not asked.
    for split, count in (("train", 40), ("val", 4)):
        for upright, number in np.ndindex(2, count):
            folder = tmp_path / "imagenette2-160" / split / ("n01440764", "n03028079")[upright]
            write_image(folder / f"{upright}-{number}.JPEG", stripes(rng, upright, (40, 48)))
    follow("images")
    assert len(pd.read_csv("answers/predictions.csv")) == 8 and (tmp_path / "classifier.onnx").exists()


def test_a_sensor_gives_alarms(follow):
    times = pd.date_range("2013-07-04", "2014-05-28", freq="h")
    values = (
        70 + np.sin(times.hour.to_numpy() * np.pi / 12) + np.random.default_rng(0).normal(0, 0.2, len(times))
    )
    values[(times > "2013-12-22") & (times < "2013-12-24")] += 10
    table = pd.DataFrame({"timestamp": times, "value": values})
    table.to_csv("ambient_temperature_system_failure.csv", index=False)
    follow("sensors")
    worst = pd.read_csv("found/anomalies.csv").iloc[0]
    assert worst.alarm and worst.start < "2013-12-23" < worst.end

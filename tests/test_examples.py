"""The demo, and the examples in the docs."""

import json
import re
import runpy
import shlex
import shutil

import pytest
from helpers import ROOT, TINY_CELLS, tone, write_audio

import cpc
import demo
from cpc.cli.dataset import DATA_SETS
from cpc.cli.flags import parse_flags
from cpc.cli.main import COMMANDS, command_module
from cpc.cli.train import parse
from cpc.datasets.synthetic_speech import generate
from cpc.incontext.config import HeadSpec
from cpc.incontext.networks import build_network

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WALKTHROUGHS = [page for page in PAGES if page.name.startswith("walkthrough")]  # They have their own tests.


@pytest.mark.slow
def test_the_demo_beats_its_untrained_twin_and_says_that_it_is_synthetic(tmp_path, capsys):
    demo.demo(runs=tmp_path, steps=400)
    gain = json.loads((tmp_path / "demo" / "probe.json").read_text())["gains"]["untrained"]
    assert gain["above"] and gain["difference"] > 0.05
    out, page = capsys.readouterr().out, tmp_path / "demo" / "report.html"
    assert "synthetic" in out and out.rstrip().endswith(str(page))
    assert "<h2>Use this run." in page.read_text()


def test_the_demo_takes_own_audio_with_or_without_labels(tones, tmp_path, capsys):
    demo.demo(tones, tmp_path, steps=2)
    demo.demo(tones / "low", tmp_path, steps=2)
    assert (tmp_path / "demo" / "probe.json").exists() and (
        tmp_path / "demo-2" / "model.safetensors"
    ).exists()
    assert "Skipped the probe" in capsys.readouterr().out


@pytest.mark.parametrize(
    "page",
    [
        page.relative_to(ROOT).as_posix()
        for page in PAGES
        if "```python" in page.read_text() and page not in WALKTHROUGHS
    ],
)
def test_python_examples_run(
    page, tiny_run, tones, pictures, series_run, sensors, token_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run, "runs/speech")
    shutil.copytree(tones, "recordings")
    cpc.train(cpc.make_config("image-conv", data=pictures, out="runs/images", **TINY_CELLS | {"steps": 0}))
    shutil.copytree(series_run, "runs/sensors")
    shutil.copy(sensors / "day0.csv", "pump.csv")
    shutil.copytree(token_run, "runs/tokens")
    build_network(HeadSpec("linear", "regression", dim=4), None).save(tmp_path / "heads" / "linear")
    shutil.copy(pictures / "lying" / "00.png", "photo.jpg")
    write_audio(tmp_path / "clip.flac", tone(440))
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL), {}
    assert blocks
    for block in blocks:
        exec(block, names)


def test_documented_commands_parse(tiny_run, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_model("whisper")[0], "openai/whisper-tiny")  # So that the Hub is not asked.
    shutil.copytree(tiny_model("timm-resnet")[0], "timm/resnet18.a1_in1k")
    shutil.copytree(tiny_run, "runs/speech")
    text = "\n".join(page.read_text() for page in PAGES if page not in WALKTHROUGHS).replace("\\\n", " ")
    commands = re.findall(
        r"^(?:cpc (\w+)|python (?:eval/linear_)?(train|probe)\.py) (.*)", text, re.MULTILINE
    )
    assert {installed for installed, *_ in commands} >= set(COMMANDS)
    for installed, script, line in commands:
        command, flags = installed or script, shlex.split(line, comments=True)
        if command == "train":
            assert parse(flags)[0].run.out
        elif command == "dataset":
            assert flags[0] in DATA_SETS
        elif command == "head":
            assert command_module(command).parse(flags)
        else:
            assert parse_flags(command_module(command).Flags, flags, command)


def test_links_between_pages_lead_somewhere():
    def leads_somewhere(page, file, anchor):
        target = page.parent / file if file else page
        if not (anchor and target.exists()):
            return target.exists()
        titles = re.findall(r"(?m)^#+ (.*)", target.read_text())
        return anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]

    link = r"\]\(([\w./-]*)(?:#([\w-]+))?\)"
    links = [(page, *found) for page in PAGES for found in re.findall(link, page.read_text())]
    assert links and not [each for each in links if not leads_somewhere(*each)]


def test_the_page_of_flags_is_that_of_the_code():
    written = runpy.run_path(str(ROOT / "docs" / "write_flags.py"))["page"]()
    assert "`--bank-size`" in written and "`--teacher-digest`" not in written
    assert (ROOT / "docs" / "flags.md").read_text("utf-8") == written, "Run python docs/write_flags.py."


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


@pytest.mark.slow
def test_the_minimal_example_learns_on_the_demos_data(tmp_path):
    generate(tmp_path)
    untrained, pretrained = example("minimal_cpc")(tmp_path)
    assert pretrained > untrained + 0.05


def test_the_examples_of_own_parts_run(tones, tmp_path, capsys):
    assert example("own_encoder")(tones, tmp_path / "encoder", 3)["accuracy"] > 0.8
    assert example("own_context")(tones, tmp_path / "context", 3).passed
    example("extra_loss")(tones, tmp_path / "loss", 3)
    assert "slowness" in capsys.readouterr().out
    assert example("own_dataset")(tmp_path / "dataset", 3).shape == (128,)

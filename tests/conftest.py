import os
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    TINY,
    TINY_IMAGES,
    TINY_SERIES,
    TINY_TOKENS,
    sensor_table,
    stripes,
    write_image,
    write_tones,
)
from hypothesis import settings

import cpc
from cpc.cli.main import main
from cpc.cli.process import skip_full_collections
from cpc.datasets.synthetic_speech import generate

skip_full_collections()
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Our kernels then run in NumPy.
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CPC_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def shared_runs_stay_unprobed(tmp_path_factory):
    yield
    for name in ("run", "image-run", "series-run", "token-run"):
        (tmp_path_factory.getbasetemp() / f"{name}0" / "probe.json").unlink(missing_ok=True)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("CPC_TEST_DATA"):
        pytest.skip("needs real data: set CPC_TEST_DATA (see docs/architecture.md)")
    return Path(os.environ["CPC_TEST_DATA"])


@pytest.fixture(scope="session")
def librispeech(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with tarfile.open(real_data / "librispeech-mini.tar") as archive:
        archive.extractall(folder, filter="data")
    return folder / "librispeech-mini"


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """Two class folders of 15 clips each."""
    return write_tones(tmp_path_factory.mktemp("tones"), {"low": 500, "high": 3000}, clips=15)


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    generate(folder, speakers=8, utterances=2)
    return folder


@pytest.fixture(scope="session")
def tiny_run(tones, tmp_path_factory, private_cache):
    out = tmp_path_factory.mktemp("run")
    cpc.train(cpc.make_config("speech-small", data=tones, out=out, **TINY))
    return out


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Two class folders of 20 striped images each."""
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for upright, name in enumerate(("lying", "upright")):
        for index in range(20):
            write_image(folder / name / f"{index:02}.png", stripes(rng, upright))
    return folder


@pytest.fixture(scope="session")
def image_run(pictures, tmp_path_factory, private_cache):
    out = tmp_path_factory.mktemp("image-run")
    cpc.train(cpc.make_config(data=pictures, out=out, **TINY_IMAGES))
    return out


@pytest.fixture(scope="session")
def sensors(tmp_path_factory):
    """Ten tables with a label for each row."""
    folder = tmp_path_factory.mktemp("sensors")
    for number in range(10):
        sensor_table(seed=number).to_csv(folder / f"day{number}.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def series_run(sensors, tmp_path_factory, private_cache):
    out = tmp_path_factory.mktemp("series-run")
    cpc.train(cpc.make_config(data=sensors, out=out, **TINY_SERIES))
    return out


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    """A table of 120 texts on two topics."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("questions") / "questions.tsv"
    topics = {"sky": "rain cloud wind sun is the", "food": "bread soup salt rice is the"}
    rows = [f"{name}\t{' '.join(rng.choice(words.split(), 9))} ?\n" for name, words in [*topics.items()] * 60]
    path.write_text("".join(["label\ttext\n", *rows]))
    return path


@pytest.fixture(scope="session")
def token_run(questions, tmp_path_factory, private_cache):
    out = tmp_path_factory.mktemp("token-run")
    cpc.train(cpc.make_config(data=questions, out=out, **TINY_TOKENS))
    return out


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Gives the folder of a tiny pretrained model of a family, with the library's model and preprocessor."""

    @cache
    def saved(family):
        from tiny_models import save_tiny  # Its libraries take seconds to import.

        folder = tmp_path_factory.mktemp(family)
        return folder, *save_tiny(family, folder)

    return saved


@pytest.fixture
def cli(capsys):
    """Run the `cpc` command; give its exit status, standard output and standard error."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run

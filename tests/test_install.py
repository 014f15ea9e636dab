"""The product outside the checkout. Each environment borrows the dependencies, but not this project."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from helpers import ROOT, TINY_FLAGS


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        [str(word) for word in command], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    for name in ("cpc", "encoders", "datasets", "eval"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("train.py", "demo.py", "pyproject.toml", "requirements.txt", "README.md"):
        shutil.copy(ROOT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run("git", *arguments, cwd=folder)
    return folder


@pytest.fixture
def bin_folder(tmp_path):
    venv.create(tmp_path / "env")
    (packages,) = (tmp_path / "env" / "lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "env" / "bin"


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_installed_commands_work(route, clone, bin_folder, tones, tmp_path):
    source = f"git+{clone.as_uri()}"
    if route == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, cwd=clone)
        (source,) = tmp_path.glob("cpc_trainer-*.whl")
        installed = {
            Path(name).parts[0] for name in zipfile.ZipFile(source).namelist() if "dist-info" not in name
        }
        assert installed == {"cpc", "encoders"}
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    run(bin_folder / "python", "-m", "pip", "install", *options, source, cwd=tmp_path)
    assert str(tmp_path) in run(bin_folder / "python", "-c", "import cpc; print(cpc.__file__)", cwd=tmp_path)
    run(bin_folder / "cpc", "train", "--data", tones, "--out", "run", *TINY_FLAGS, cwd=tmp_path)
    assert "untrained" in run(bin_folder / "cpc", "probe", "run", "--data", tones, cwd=tmp_path)
    run(bin_folder / "cpc", "dataset", "synthetic-speech", "--out", "speech", "--speakers", 1, cwd=tmp_path)
    assert (tmp_path / "speech" / "manifest.tsv").is_file()
    if route == "wheel":
        assert "report.html" in run(bin_folder / "cpc", "report", "run", cwd=tmp_path)


@pytest.mark.slow
def test_the_scripts_work_without_installing_the_project(clone, bin_folder, tones, tmp_path):
    python, out = bin_folder / "python", tmp_path / "run"
    assert subprocess.run([python, "-I", "-c", "import cpc"], cwd=tmp_path, capture_output=True).returncode
    run(python, "train.py", "--data", tones, "--out", out, *TINY_FLAGS, cwd=clone)
    assert "untrained" in run(python, "eval/linear_probe.py", out, "--data", tones, cwd=clone)


def test_requirements_list_everything_that_the_source_imports():
    sources = [
        *ROOT.glob("*.py"),
        *(p for d in ("cpc", "encoders", "datasets", "eval") for p in (ROOT / d).rglob("*.py")),
    ]
    nodes = [node for path in sources for node in ast.walk(ast.parse(path.read_text()))]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    own = {"cpc", "encoders", *(path.stem for path in sources if path.parent.name in ("eval", "datasets"))}
    outside = {module.split(".")[0] for module in modules} - sys.stdlib_module_names - own
    providers = packages_distributions()
    needed = {providers[module][0].lower().replace("_", "-") for module in outside}
    required = set(re.findall(r"^[\w-]+", (ROOT / "requirements.txt").read_text(), re.MULTILINE))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    optional = {re.match(r"[\w-]+", line)[0] for name in extras if name != "dev" for line in extras[name]}
    assert needed - optional == required

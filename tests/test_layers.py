"""The rules of docs/architecture.md that a program can check."""

import ast
import graphlib
import re
import subprocess
import sys
from fnmatch import fnmatch

import pytest
from helpers import ROOT

SOURCES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text())
    for package in ("cpc", "encoders")
    for path in (ROOT / package).rglob("[!_]*.py")
}
KIND_FOLDERS = r"cpc/modalities/(audio|image|series|tokens)/"
# These are about one kind by their nature, or tell the kinds apart on purpose.
MAY_NAME_A_KIND = (
    "cpc/modalities/table.py",
    "cpc/config/",
    "cpc/evaluation/abx/",
)


def imports(path):
    """Without those that only a type checker follows."""
    tree = SOURCES[path]
    blocks = [
        node for node in tree.body if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    ]
    unseen = {node for block in blocks for node in ast.walk(block)}
    modules = (n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and n not in unseen)
    return {file for module in modules if (file := module.replace(".", "/") + ".py") in SOURCES}


def test_imports_follow_the_order_in_the_architecture_page():
    page = (ROOT / "docs" / "architecture.md").read_text().partition("## Rules")[0]
    rows = [line.split("|")[1] for line in page.splitlines() if line.startswith("| `")]
    order = {place: number for number, row in enumerate(rows) for place in re.findall(r"`(.+?)`", row)}

    def rank(path):
        return order[max((place for place in order if fnmatch(path, place + "*")), key=len)]

    assert not [(path, other) for path in SOURCES for other in imports(path) if rank(other) > rank(path)]


def test_no_modules_import_each_other_in_a_circle():
    assert len(
        list(graphlib.TopologicalSorter({path: imports(path) for path in SOURCES}).static_order())
    ) == len(SOURCES)


def names_a_kind(path, tree):
    own = re.match(KIND_FOLDERS, path)
    for other in imports(path) if path in SOURCES else ():
        is_of_a_kind = re.match(rf"{KIND_FOLDERS}|encoders/models/(audio|image|series|tokens)\.", other)
        if is_of_a_kind and not (own and own[1] in is_of_a_kind.groups()):
            return True
    comparisons = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Compare))
    return any(re.search(r"kind.*'(audio|image|series|tokens)'", each) for each in comparisons)


def test_shared_code_never_asks_for_the_kind_and_no_kind_uses_anothers_folder():
    shared = {path: tree for path, tree in SOURCES.items() if path.startswith("cpc/")}
    assert not [
        path
        for path, tree in shared.items()
        if names_a_kind(path, tree) and not path.startswith(MAY_NAME_A_KIND)
    ]
    assert names_a_kind("planted.py", ast.parse("model.spec.kind == 'image'"))


@pytest.mark.slow
def test_the_library_leaves_the_process_as_it_found_it(sensors, tmp_path):
    code = f"""
import csv, gc
import cpc, cpc.runtime.console as console, cpc.training.loop, cpc.evaluation.probe
assert not console.console.cache_info().currsize
before = csv.field_size_limit(), gc.get_threshold()
model = cpc.train(cpc.make_config(data={str(sensors)!r}, out={str(tmp_path)!r}, steps=1))
cpc.probe(model, data={str(sensors)!r})
assert before == (csv.field_size_limit(), gc.get_threshold())
"""
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def undocumented(trees):
    """A method may leave its docstring to the base class or protocol that declares it."""
    classes = [node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]
    methods = [(own, node) for own in classes for node in own.body if isinstance(node, ast.FunctionDef)]
    declared = {node.name for _, node in methods if ast.get_docstring(node)} - {"forward"}
    public = [
        node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)
    ]
    public += [node for own, node in methods if own.name[0] != "_" and node.name not in declared]
    return [node.name for node in public if node.name[0] != "_" and not ast.get_docstring(node)]


def test_every_public_definition_has_a_docstring():
    assert not undocumented(SOURCES.values())
    assert undocumented([ast.parse("class Planted:\n    def fault(self): ...")]) == ["Planted", "fault"]

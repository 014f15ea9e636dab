import ast
import re

from helpers import ROOT


def test_imports_follow_the_order_in_the_architecture_page():
    rows = [
        line for line in (ROOT / "docs" / "architecture.md").read_text().splitlines() if line[:3] == "| `"
    ]
    places = [place for row in rows for place in re.findall(r"`(encoders|cpc/\w+)", row.split("|")[1])]
    order = {place.replace("/", "."): number for number, place in enumerate(places)}

    def rank(parts):
        return order[".".join(parts[: 1 + (parts[0] == "cpc")])]

    backwards = [
        (path, node.module)
        for package in ("cpc", "encoders")
        for path in (ROOT / package).rglob("[!_]*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("cpc.", "encoders."))
        if rank(node.module.split(".")) > rank(path.relative_to(ROOT).with_suffix("").parts)
    ]
    assert not backwards

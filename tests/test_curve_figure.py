import json

from benchmarking import ROOT
from curve_figure import FROZEN, draw


def test_a_baseline_that_only_the_newest_point_has_is_drawn(tmp_path):
    points = json.loads((ROOT / "docs" / "curves.json").read_text())["ecg"]
    points[-1]["others"]["owner/model"] = {"score": 0.9}
    draw({"ecg": points}, tmp_path / "curves.svg")
    assert FROZEN in (tmp_path / "curves.svg").read_text()

"""Score against compute: pretrain for several budgets, and draw the scores beside the baselines.

Each point is saved as soon as it is measured, and a saved point is not measured again.
"""

import json
import re
from pathlib import Path
from typing import Any

import scores
import torch
import tyro
from benchmarking import ROOT
from curve_figure import draw

from cpc.cli.process import set_up_process
from cpc.data.config import DataConfig
from cpc.evaluation.abx.task import abx
from cpc.evaluation.config import AbxConfig
from encoders.io.files import write_atomically
from encoders.models.description import read_config

RESULTS = ROOT / "docs" / "curves.json"
RECIPES = ("esc50", "phones-conv", "ecg", "cifar10", "imagenette", "solar-cells")


def measure(recipe: str, budget: float, data: Path, run: Path) -> dict[str, dict[str, Any]]:
    """Pretrain once, and give a point for each task that the model is scored on."""
    minutes, result = scores.score(recipe, data, run, "cpu", pretrained=True, minutes=budget, overwrite=True)
    training = read_config(run)["training"]
    facts = {"budget": budget, "minutes": minutes, "preset": training["preset"], "updates": training["steps"]}
    facts["machine"] = machine()
    others = {name: result["rows"][name] for name in ("untrained", *result["baselines"])}
    points = {
        recipe: facts
        | {"score": result["accuracy"], "interval": result["interval"], "macro_f1": result["macro_f1"]}
        | {"others": {name: _beside(row["accuracy"], row["gain"]) for name, row in others.items()}}
    }
    if recipe == "phones-conv":
        listed = DataConfig((data / scores.BY_SPEAKER,))
        errors = abx(run, AbxConfig(listed, segments=data / scores.PHONES, device="cpu"))["across"]
        controls = {n: _beside(errors["controls"][n], errors["gains"][n]) for n in ("untrained", "classic")}
        points["abx"] = facts | {"score": errors["error"], "interval": errors["interval"], "others": controls}
    return points


def _beside(score: float, gain: dict[str, Any]) -> dict[str, Any]:
    return {"score": score, "gain_interval": gain["interval"]}


def machine() -> str:
    """Linux only. A virtual machine may hide the processor's name, but not its family."""
    found = dict(re.findall(r"(?m)^(model name|cpu family)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{found['model name']}, family {found['cpu family']}, {vectors}, {torch.get_num_threads()} cores"


def saved_points(results: Path) -> dict[str, list[dict[str, Any]]]:
    return json.loads(results.read_text()) if results.exists() else {}


def save_points(results: Path, points: dict[str, dict[str, Any]]) -> None:
    """Add a point to each curve named, in place of any of the same budget, and draw all the curves."""
    curves = saved_points(results)
    for name, point in points.items():
        by_budget = {each["budget"]: each for each in (*curves.get(name, []), point)}
        curves[name] = [by_budget[budget] for budget in sorted(by_budget)]
        print(f"{name}, {point['minutes']:.1f} minutes: {point['score']:.1%}", flush=True)
    rounded = json.loads(json.dumps(curves), parse_float=lambda number: round(float(number), 6))
    write_atomically(results, (json.dumps(rounded, indent=1) + "\n").encode())
    draw(rounded, results.with_suffix(".svg"))


def main(
    data: Path,
    recipes: tuple[str, ...] = RECIPES,
    budgets: tuple[float, ...] = (1, 4, 15, 60),
    results: Path = RESULTS,
    out: Path = Path("runs/curves"),
) -> None:
    """Measures the points that are missing, and draws all of them in an SVG file beside the results.

    Args:
        data: The folder that holds the data sets.
        recipes: The recipes of scores.py to run. The speech model is also scored by ABX.
        budgets: The values of --minutes.
        results: The file of points. Name a new one to measure them afresh.
        out: Where the runs go.
    """
    for recipe in recipes:
        measured = {point["budget"] for point in saved_points(results).get(recipe, [])}
        for budget in sorted({*budgets} - measured):
            save_points(results, measure(recipe, budget, data, out / f"{recipe}-{budget:g}"))
    draw(saved_points(results), results.with_suffix(".svg"))


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)

"""Faults planted in the recordings of `har`: `cpc anomalies` against an isolation forest."""

import tempfile
from pathlib import Path
from typing import Literal

import benchmarking  # noqa: F401
import numpy as np
import pandas as pd
import tyro
from activities import RATE, activity_tables, write_tables
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

import encoders
from cpc.adaptation.anomalies.config import AnomalyConfig
from cpc.adaptation.anomalies.search import find_anomalies
from cpc.cli.process import set_up_process
from cpc.data.config import DataConfig

KINDS = ("dead", "stuck", "offset", "drifting", "noisy")
FAULT_ROWS, APART_ROWS = 8 * RATE, 30 * RATE


def planted(x: np.ndarray, kind: str, deviation: float, rng: np.random.Generator) -> np.ndarray:
    """Spoil one signal's stretch. `deviation` is the signal's over all the normal data."""
    sign = rng.choice([-1, 1])
    return {
        "dead": np.zeros_like(x),
        "stuck": np.full_like(x, x[0]),
        "offset": x + sign * 2 * deviation,
        "drifting": x + sign * np.linspace(0, 3, len(x)) * deviation,
        "noisy": x + rng.normal(0, deviation, len(x)),
    }[kind]


def with_faults(tables: list[pd.DataFrame], deviations: "pd.Series[float]") -> pd.DataFrame:
    """Plant a fault of 8 s in one signal every 30 s, with the kinds in turn, and list the faults."""
    rng, faults = np.random.default_rng(0), list[tuple[int, int, str, str]]()
    for number, table in enumerate(tables):
        for first in range(APART_ROWS // 2, len(table) - FAULT_ROWS, APART_ROWS):
            kind, signal = KINDS[len(faults) % len(KINDS)], str(rng.choice(deviations.index))
            x = table[signal].to_numpy(float, copy=True)
            x[first : first + FAULT_ROWS] = planted(
                x[first : first + FAULT_ROWS], kind, deviations[signal], rng
            )
            table[signal] = x
            faults.append((number, first, kind, signal))
    return pd.DataFrame(faults, columns=["number", "first", "kind", "signal"])


def statistics(table: pd.DataFrame, starts: np.ndarray, window: int) -> np.ndarray:
    """Each signal's mean, deviation, lowest and highest value and mean change, in each window."""
    x = table.drop(columns=["time", "label"]).to_numpy()[starts[:, None] + np.arange(window)]
    return np.hstack([x.mean(1), x.std(1), x.min(1), x.max(1), np.abs(np.diff(x, axis=1)).mean(1)])


def main(run: Path, data: Path, split: Literal["val", "test"] = "test") -> None:
    """Prints the ROC AUC of all windows whose centre is in a fault, against those that touch none.

    Args:
        run: A model that was pretrained on the normal recordings.
        data: The folder that holds the data sets.
        split: Settings are chosen on val, which is a third of the training recordings.
    """
    normal, searched = activity_tables(data, split)
    faults = with_faults(searched, pd.concat(normal).drop(columns=["time", "label"]).std())
    with tempfile.TemporaryDirectory() as place:
        for name, tables in (("normal", normal), ("searched", searched)):
            write_tables(tables, Path(place, name))
        listed = DataConfig((Path(place, "searched"),), cache_dir=Path(place, "cache"))
        found = find_anomalies(encoders.load(run), AnomalyConfig(listed, (Path(place, "normal"),)))
    assert found.windows is not None
    window = round(RATE * (found.windows.end[0] - found.windows.start[0]))
    usual = [statistics(each, np.arange(0, len(each) - window, window // 2), window) for each in normal]
    forest, scored = IsolationForest(n_estimators=500, random_state=0).fit(np.vstack(usual)), []
    for path, own in found.windows.groupby("path"):
        starts, number = (RATE * own.start).round().to_numpy(int), int(Path(str(path)).stem)
        kinds = np.full(len(own), "normal", object)
        for first, kind in faults[faults.number == number][["first", "kind"]].to_numpy():
            kinds[(starts + window > first) & (starts < first + FAULT_ROWS)] = "edge"
            kinds[np.abs(starts + window / 2 - first - FAULT_ROWS / 2) < FAULT_ROWS / 2] = kind
        scored.append(
            own.assign(kind=kinds, forest=-forest.score_samples(statistics(searched[number], starts, window)))
        )
    windows, alarms = pd.concat(scored), found.ranked[found.ranked.alarm]
    print("fault      ours  forest  alarmed  its signal named first")
    for kind in KINDS:
        own, named = windows[windows.kind.isin([kind, "normal"])], list[bool]()
        for number, first, _, signal in (of_kind := faults[faults.kind == kind]).to_numpy():
            near = alarms[(RATE * alarms.end > first) & (RATE * alarms.start < first + FAULT_ROWS)]
            blamed = (
                near.signals[[Path(path).stem == str(number) for path in near.path]].tolist()
                if len(near)
                else []
            )
            named += [each.split("; ")[0] == signal for each in blamed[:1]]
        ours, theirs = (roc_auc_score(own.kind == kind, own[name]) for name in ("score", "forest"))
        print(f"{kind:9}{ours:6.3f}{theirs:8.3f}{len(named) / len(of_kind):9.0%}{np.mean(named):9.0%}")
    passing = (windows.score[windows.kind == "normal"] > found.threshold).mean()
    print(f"{len(faults)} faults. {passing:.1%} of the normal windows pass the threshold.")


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)

"""The label-efficiency curve: the same episodes for a model and for its controls."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from cpc.adaptation.config import FewShotConfig
from cpc.adaptation.episodes import Episode, Episodes, TooFew
from cpc.adaptation.examples import find_examples
from cpc.adaptation.features import frozen_features, open_backbones
from cpc.adaptation.method import Method, frozen_methods, make_head
from cpc.adaptation.scores import by_row, marks, two_way_interval
from cpc.adaptation.targets import targets_of
from cpc.data.hugging_face import with_paths
from cpc.evaluation.comparison import comparison_terms, verdict
from cpc.evaluation.intervals import accuracy_interval
from cpc.evaluation.other_models import take_against
from cpc.evaluation.precision import METRIC, mean_precision, shares_of_rows
from cpc.runtime.console import track
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.models.build import ModelOrRun, run_name

log = logging.getLogger(__name__)

USUAL_SHOTS, MOST_USUAL_WAYS = ("1", "2", "5", "10", "20", "all"), 20
USUAL_EPISODES, TUNED_EPISODES, EPISODES_OF_ALL, QUERIES_OF_ALL = 200, 3, 10, 500


def fewshot(run: ModelOrRun, **settings: Any) -> dict[str, Any]:
    """Measure how accuracy grows with the labels per class, and give what `cpc fewshot` writes as JSON.

    `run` is a run folder, a loaded model or a Hugging Face model. The settings are named like the flags.

        curve = cpc.fewshot("runs/speech", data="recordings", shots=[1, 5])["curve"]
    """
    shots = np.atleast_1d(np.array(settings.pop("shots", ()), object))
    against = take_against(settings)
    return label_efficiency(
        run, override(FewShotConfig(), with_paths(settings) | {"shots": list(map(str, shots))}), against
    )


def label_efficiency(
    run: ModelOrRun, asked: FewShotConfig, against: Sequence[ModelOrRun] = ()
) -> dict[str, Any]:
    """Do the work of `fewshot`, with its settings already checked."""
    config, device = asked.method, choose_device(asked.method.device)
    backbones = open_backbones(run, config, against)
    backbone = backbones["model"]
    examples = find_examples(backbone.model, config)
    targets = targets_of(examples, config)
    if targets.classes is None:
        raise InputError("Episodes need classes: give --task classes. For regression, use cpc adapt.")
    if (ways := asked.ways or min(len(targets.classes), MOST_USUAL_WAYS)) > len(targets.classes):
        raise InputError(f"--ways is {ways}, but {examples.name} has {len(targets.classes)} classes.")
    groups, is_test = (each[: len(targets.values)] for each in (examples.groups, examples.is_test))
    y = targets.values if targets.is_of is None else targets.is_of
    sampler = Episodes(y, targets.classes, groups, is_test, examples.is_central)
    head, features = (
        make_head(config.head, False, backbone, y.ndim == 2),
        frozen_features(backbones, examples, config.seed, device),
    )
    methods = frozen_methods(features, backbone, examples, targets, head, config, device)
    if config.tuning.fine_tune != "none":
        methods = {"tuned": Method(backbone, examples, targets, head, config, device)} | methods
        if asked.scratch:
            whole = override(config, {"fine_tune": "all"})
            methods["scratch"] = Method(backbones["untrained"], examples, targets, head, whole, device)
    count = asked.episodes or (
        TUNED_EPISODES if any(m.tunes_each for m in methods.values()) else USUAL_EPISODES
    )
    drawn = _draw(sampler, asked, ways, count, getattr(head, "max_rows", None))
    protocol = {
        "run": run_name(run),
        **backbone.identity(),
        "is_pretrained": backbone.model.name is not None,
        "data": [str(path.expanduser().absolute()) for path in config.source.data],
        "label": examples.name,
        "head": config.head,
        "groups_are_stretches": examples.by_time,
        "classes": targets.classes,
        "ways": ways,
        "test_split": sampler.has_test,
        "seed": config.seed,
        "refine": config.refine,
        "fine_tune": config.tuning.fine_tune,
        **comparison_terms(examples.source),
        **({"metric": METRIC} if y.ndim == 2 else {}),
    }
    points = []
    with memory_advice("Give --device cpu, or fewer --blocks."):
        used = np.concatenate(
            [rows for episodes in drawn.values() for episode in episodes for rows in episode]
        )
        for name, method in methods.items():
            method.hides_labels = True
            if not method.tunes_each:
                log.info("Computing the %s features.", name)
                method.shared.plain(used)
        for shots, episodes in drawn.items():
            found = {name: score_episodes(each, episodes, y) for name, each in methods.items()}
            rates = {name: methods[name].rate for name in ("tuned", "scratch") if name in methods}
            point: dict[str, Any] = {
                "shots": shots,
                "labels": float(np.mean([len(each.support) for each in episodes])),
            }
            chance = _chance(episodes, y, ways)
            point |= {
                "chance": float(chance.mean()),
                "verdict": _verdict(found, chance, episodes, groups, protocol),
            }
            points.append(point | summarise(found, episodes, groups) | {"learning_rates": rates})
    rows = {name: method.last_features.facts() for name, method in methods.items()}
    return {"curve": points, "rows": rows, "protocol": protocol}


def _draw(
    sampler: Episodes, asked: FewShotConfig, ways: int, count: int, max_rows: int | None
) -> dict[int | str, list[Episode]]:
    drawn: dict[int | str, list[Episode]] = {}
    for shots in sorted(
        set(asked.shots or USUAL_SHOTS), key=lambda each: np.inf if each == "all" else int(each)
    ):
        try:
            if shots == "all":
                repeats = (
                    1 if sampler.has_test and ways == len(sampler.classes) else min(count, EPISODES_OF_ALL)
                )
                episodes = sampler.draw(None, ways, QUERIES_OF_ALL, repeats, asked.method.seed)
            else:
                episodes = sampler.draw(int(shots), ways, asked.queries, count, asked.method.seed)
            if not asked.shots and max_rows and len(episodes[0].support) > max_rows:
                raise TooFew(f"This --head takes at most {max_rows} labels.")
            drawn[shots if shots == "all" else int(shots)] = episodes
        except TooFew as error:
            if asked.shots or not drawn:
                raise
            log.info("Left out %s shots. %s", shots, error.with_flags)
    return drawn


def score_episodes(method: Method, episodes: list[Episode], y: np.ndarray) -> np.ndarray:
    """Fit each episode's support, and give the `marks` of all queries.

    For items with several labels, it gives each query's share of the mean average precision.
    """
    method.choose_rate(episodes[0].support)
    found = []
    for support, queries in episodes if method.tunes_each else track(episodes, "Episodes", len(episodes)):
        features, fitted = method.fit(support, queries)
        logs = fitted.log_probabilities(features.plain(queries))
        if y.ndim == 2:
            taught = y[support].any(0)
            found.append(shares_of_rows(logs[:, taught], y[queries][:, taught])[:, None])
        else:
            found.append(marks(logs, np.searchsorted(fitted.head.classes_, y[queries])))
    return np.vstack(found)


def _chance(episodes: list[Episode], y: np.ndarray, ways: int) -> np.ndarray:
    """What guessing would give each query."""
    scores = [
        mean_precision(None, y[queries][:, y[support].any(0)]) if y.ndim == 2 else 1 / ways
        for support, queries in episodes
    ]
    return np.repeat(scores, [len(each.queries) for each in episodes])


def summarise(found: dict[str, np.ndarray], episodes: list[Episode], groups: np.ndarray) -> dict[str, Any]:
    """Give each method's scores with their intervals, and the gains of the first over each other one."""
    numbers, groups = _of_each_query(episodes, groups)
    values = {
        name: by_row(each) if each.shape[1] > 1 else {METRIC: each[:, 0]} for name, each in found.items()
    }

    def described(rows: np.ndarray) -> dict[str, Any]:
        return {"value": float(rows.mean()), "interval": two_way_interval(rows, numbers, groups)}

    scores = {name: {key: described(rows) for key, rows in own.items()} for name, own in values.items()}
    for name, own in values.items():
        if "accuracy" in own and own["accuracy"].mean() in (
            0,
            1,
        ):  # No spread is seen, but few groups still leave doubt.
            scores[name]["accuracy"]["interval"] = list(accuracy_interval(own["accuracy"], groups))
    (_, first), *others = values.items()
    return {
        "episodes": len(episodes),
        "query_groups": len(np.unique(groups)),
        "scores": scores,
        "gains": {
            name: {key: described(first[key] - rows) for key, rows in own.items()} for name, own in others
        },
    }


def _of_each_query(episodes: list[Episode], groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its episode, and its group."""
    numbers = np.arange(len(episodes)).repeat([len(each.queries) for each in episodes])
    return numbers, groups[np.concatenate([each.queries for each in episodes])]


def _verdict(
    found: dict[str, np.ndarray],
    chance: np.ndarray,
    episodes: list[Episode],
    groups: np.ndarray,
    protocol: dict[str, Any],
) -> dict[str, Any]:
    numbers, groups = _of_each_query(episodes, groups)
    hits = {name: each[:, 0] for name, each in found.items()} | {"chance": chance}

    def is_above(better: str, worse: str) -> bool:
        interval = two_way_interval(hits[better] - hits[worse], numbers, groups)
        return interval is not None and interval[0] > 0

    return verdict(
        {name: float(each.mean()) for name, each in hits.items()}, is_above, protocol, "{:.1%}".format
    )

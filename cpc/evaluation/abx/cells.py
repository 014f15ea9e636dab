"""Which triples are compared, and how their errors are averaged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from torch import Tensor

from cpc.evaluation.abx.dtw import warped_distances
from cpc.evaluation.abx.tokens import Token
from cpc.evaluation.intervals import TAIL
from cpc.runtime.console import track

TRIPLES_AT_ONCE = 2_000_000


class Cell(NamedTuple):
    """Triples of one context. A and X have one phone, and B another. A and B have one speaker."""

    mode: str
    a_phone: str
    b_phone: str
    speaker: str
    a: list[int]
    b: list[int]
    x: list[int]


def cells(tokens: Sequence[Token], most_tokens: int | None, most_speakers: int | None) -> Iterator[Cell]:
    """Yield the cells to compare.

    The limits are on the tokens of a phone, context and speaker, and on the speakers of X.
    """
    rng = np.random.default_rng(0)

    def sample(values: list[Any], most: int | None) -> list[Any]:
        return (
            values
            if most is None or len(values) <= most
            else [values[i] for i in rng.permutation(len(values))[:most]]
        )

    contexts: dict[tuple[str, str], dict[str, dict[str, list[int]]]] = defaultdict(lambda: defaultdict(dict))
    for number, token in enumerate(tokens):
        contexts[token.context][token.speaker].setdefault(token.phone, []).append(number)
    for everyones in track(contexts.values(), "Comparing", len(contexts)):
        speakers = {
            name: {phone: sample(own, most_tokens) for phone, own in phones.items()}
            for name, phones in everyones.items()
        }
        for speaker, phones in speakers.items():
            for a_phone, a in phones.items() if len(phones) > 1 else ():
                others = sample(
                    [own[a_phone] for name, own in speakers.items() if name != speaker and a_phone in own],
                    most_speakers,
                )
                for b_phone in (phone for phone in phones if phone != a_phone):
                    if len(a) > 1:
                        yield Cell("within", a_phone, b_phone, speaker, a, phones[b_phone], a)
                    for x in others:
                        yield Cell("across", a_phone, b_phone, speaker, a, phones[b_phone], x)


def cell_errors(chosen: Iterator[Cell], features: Mapping[str, Tensor], spans: np.ndarray) -> pd.DataFrame:
    """Make a row for each cell, with its number of triples and the error of each kind of features."""
    tables, names, triples = [], list[Any](), []
    for cell in chosen:
        triples += [(len(names), a, b, x) for a, b, x in product(cell.a, cell.b, cell.x) if a != x]
        names.append(cell[:4])
        if len(triples) >= TRIPLES_AT_ONCE:
            tables.append(_score(names, np.array(triples), features, spans))
            names, triples = [], []
    tables += [_score(names, np.array(triples), features, spans)] if names else []
    return pd.concat(tables) if tables else pd.DataFrame(columns=Cell._fields[:4])


def _score(
    names: list[Any], triples: np.ndarray, features: Mapping[str, Tensor], spans: np.ndarray
) -> pd.DataFrame:
    cell, others, x = triples[:, 0], triples[:, 1:3], triples[:, 3:]
    codes, places = np.unique(
        (np.minimum(others, x) * len(spans) + np.maximum(others, x)).flatten(), return_inverse=True
    )
    table = pd.DataFrame(names, columns=Cell._fields[:4]).assign(triples=np.bincount(cell))
    for name, frames in features.items():
        to_a, to_b = (
            warped_distances(frames, spans, np.column_stack(divmod(codes, len(spans))))[places]
            .reshape(-1, 2)
            .T
        )
        table[name] = np.bincount(cell, (to_a > to_b) + 0.5 * (to_a == to_b)) / table["triples"]
    return table


def average(table: pd.DataFrame, name: str) -> tuple[float, list[float] | None]:
    """Average the errors over contexts, then speakers, then pairs of phones.

    The interval is a jackknife over speakers.
    """
    errors = table.groupby(["a_phone", "b_phone", "speaker"])[name].mean().unstack().to_numpy(float)
    mean, count = float(np.nanmean(errors, 1).mean()), errors.shape[1]
    if count < 2:
        return mean, None
    sums, known = np.nansum(errors, 1, keepdims=True), np.isfinite(errors)
    left = known.sum(1, keepdims=True) - known
    without = ((sums - np.nan_to_num(errors)) / left.clip(1)).sum(0) / (left > 0).sum(0)
    margin = float(stats.t.isf(TAIL, count - 1) * np.sqrt((count - 1) * without.var()))
    return mean, [mean - margin, mean + margin]

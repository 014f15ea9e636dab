"""What the features look like: a map, nearest neighbours, and one recording frame by frame."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from cpc.evaluation.labels import Labelled
from cpc.features.finite import NON_FINITE
from cpc.modalities.exhibits import Sound, Strip, Trace
from cpc.modalities.sequence_source import SequenceSource
from cpc.modalities.source import Source
from cpc.report import media
from cpc.report.excerpts import Excerpt, choose_excerpts, embed_excerpts, flatten_to_map, nearest
from encoders.errors import InputError
from encoders.kinds import Layer

QUERIES, NEAREST_CLIPS, NEAREST_IMAGES, COLOURED_LABELS, TIMELINE_FRAMES = 4, 3, 7, 12, 200
MOST_CHARACTERS = 300


class Point(NamedTuple):
    """This is one dot of the map."""

    x: float
    y: float
    colour: int | None
    title: str


class Exhibit(NamedTuple):
    """This is one sample, in whichever form its kind of input can be shown."""

    label: str
    origin: str
    image: str | None = None
    clip: media.Clip | None = None
    trace: str | None = None
    text: str | None = None


class Timeline(NamedTuple):
    """Shows one recording's input, features and labels along time."""

    origin: str
    ends: tuple[str, str]
    strips: dict[str, str]
    labels: list[tuple[str, int]]
    """Each label, and for how many frames it lasts."""


@dataclass(frozen=True)
class Gallery:
    """Holds all that the page shows of one run's features."""

    count: int
    maps: dict[str, list[Point]]
    legend: list[str]
    more_labels: int
    neighbours: list[list[Exhibit]]
    agreement: dict[str, float]
    """How often the nearest neighbour has the same label."""
    timeline: Timeline | None


def make_gallery(
    source: Source,
    labelled: list[Labelled] | None,
    in_time: bool,
    layer: Layer,
    pool: str,
    with_control: bool,
    device: torch.device,
) -> Gallery:
    """Embed a sample of the data, and make its map, neighbours and timeline."""
    chosen = choose_excerpts(source, labelled, in_time)
    names = ["model", "untrained"] if with_control else ["model"]
    excerpts, vectors = embed_excerpts(source, chosen, names, layer, pool, device)
    if not np.isfinite(vectors["model"]).all():
        raise InputError(NON_FINITE)
    labels = np.array([excerpt.label for excerpt in excerpts], object)
    counts = Counter(label for label in labels if label)
    legend = [label for label, _ in counts.most_common(COLOURED_LABELS)]
    colours = {label: number for number, label in enumerate(legend)} if counts else {"": 0}
    maps = {
        name: [
            Point(
                x,
                y,
                colours.get(each.label),
                f"{each.label} {source.origin(each.recording, each.frames)}".strip()[:80],
            )
            for (x, y), each in zip(points, excerpts, strict=True)
        ]
        for name in names
        if (points := flatten_to_map(vectors[name])) is not None
    }
    count = NEAREST_CLIPS if source.has_time else NEAREST_IMAGES
    near = {name: nearest(excerpts, vectors[name], count) for name in names}
    shown = _queries(excerpts, QUERIES if with_control else QUERIES // 2)
    timeline = None
    if isinstance(source, SequenceSource):
        longest = max(
            labelled if labelled and in_time else chosen,
            key=lambda each: (each.recording.split != "train", min(len(each.rows), TIMELINE_FRAMES)),
        )
        timeline = _timeline(source, longest, in_time, device)
    return Gallery(
        count=len(excerpts),
        maps=maps,
        legend=legend,
        more_labels=len(counts) - len(legend),
        neighbours=[
            [_exhibit(source, excerpts[i]) for i in (query, *near["model"][query])] for query in shown
        ],
        agreement={
            name: float((labels[near[name][:, 0]] == labels).mean()) for name in names if len(counts) > 1
        },
        timeline=timeline,
    )


def _queries(excerpts: Sequence[Excerpt], count: int) -> list[int]:
    """Drawn blindly from the longer half, which is easier to hear, with different labels where possible."""
    median = np.median([len(excerpt.frames) for excerpt in excerpts])
    order = [
        int(i)
        for i in np.random.default_rng(0).permutation(len(excerpts))
        if len(excerpts[i].frames) >= median
    ]
    by_label = {excerpts[index].label: index for index in reversed(order)}
    return list(dict.fromkeys([*reversed(by_label.values()), *order]))[:count]


def _exhibit(source: Source, excerpt: Excerpt) -> Exhibit:
    exhibit = Exhibit(excerpt.label, source.origin(excerpt.recording, excerpt.frames))
    match source.exhibit(excerpt.recording, excerpt.frames):
        case Sound(samples, rate):
            return exhibit._replace(clip=media.clip(samples, rate))
        case Trace(values):
            return exhibit._replace(trace=media.trace(values))
        case str(text):
            return exhibit._replace(text=text[:MOST_CHARACTERS])
        case image:
            return exhibit._replace(image=media.thumbnail(image))


def _timeline(source: SequenceSource, whole: Labelled, in_time: bool, device: torch.device) -> Timeline:
    first = int(np.argmax(whole.rows >= 0)) if in_time else 0
    frames = range(len(whole.rows))[max(0, min(first, len(whole.rows) - TIMELINE_FRAMES)) :][:TIMELINE_FRAMES]
    piece = source.cut(whole.recording, frames)
    batch = source.collate([source.corpus.read(piece)])

    def features(name: str, layer: Layer) -> np.ndarray:
        return source.extractor(name, layer, "none", device).compute(*batch)[0].numpy()

    drawn = [
        *source.input_strips(features("input", "latent")),
        Strip(
            "First layer" if source.model.name else "The encoder's features (latents)",
            features("model", "latent"),
        ),
        Strip("Last layer" if source.model.name else "The features in context", features("model", "context")),
    ]
    strips = {
        each.title: (media.spectrogram if each.is_spectrum else media.feature_map)(each.values)
        for each in drawn
    }
    runs = groupby(whole.rows[frames.start : frames.stop]) if in_time else ()
    labels = [(whole.labels[row] if row >= 0 else "", len(list(run))) for row, run in runs]
    if not in_time:
        labels = [(word, 1) for word in source.frame_names(piece)]
    ends = (source.place(piece, 0), source.place(piece, piece.length))
    return Timeline(piece.item.plain_name, ends, strips, labels)

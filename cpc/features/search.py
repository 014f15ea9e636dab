"""Find the clips or images of an index that are most like a given one."""

import json
from pathlib import Path
from typing import Any

import faiss
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from cpc.features.finite import require_finite
from cpc.features.indexing import DESCRIPTION_FILE, ITEMS_FILE, PLACES_FILE, VECTORS_FILE
from cpc.features.stamp import read_stamp, require_same_features
from cpc.features.vector_index import unit
from cpc.modalities.settings import TABLE_FLAGS
from cpc.modalities.table import KINDS
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.sequence import SequenceModel
from encoders.models.storage import fingerprint

# Neighbouring windows and frames are alike, so this many are fetched for each result that is kept.
SURPLUS = 8


class Index:
    """Opens a stored index, and checks that this model made it."""

    def __init__(
        self, folder: Path, model: Any, layer: Layer | None = None, reading: dict[str, Any] | None = None
    ) -> None:
        """`reading` has the flags for a query that is a table."""
        self._reading = (reading or {}) if set(TABLE_FLAGS) & set(KINDS[model.spec.kind].flags) else {}
        self.model, self.facts = model, read_stamp(folder / DESCRIPTION_FILE, "index")
        require_same_features(folder, self.facts, fingerprint(model), layer and model.choose_layer(layer))
        try:
            with (folder / VECTORS_FILE).open("rb") as file:
                self.vectors = faiss.read_index(faiss.PyCallbackIOReader(file.read))
            tensors = safetensors.torch.load_file(folder / PLACES_FILE)
            self.mean, self._places = tensors["mean"], tensors["places"].numpy()
            self._items = (folder / ITEMS_FILE).read_bytes().splitlines(keepends=True)
            complete = len(self._items) > self._places[:, 0].max() and self._items[-1].endswith(b"\n")
            if not complete or (self.vectors.ntotal, self.vectors.d) != (len(self._places), len(self.mean)):
                raise ValueError("its files do not match")
        except (OSError, RuntimeError, ValueError, KeyError, safetensors.SafetensorError) as error:
            cause = str(error).rpartition(": ")[2]
            raise InputError(
                f"The index {folder} is damaged ({cause}). Build it again, with --overwrite."
            ) from error

    def like(
        self, query: Path, top: int, start: float | None, end: float | None, patch: tuple[int, int] | None
    ) -> list[dict[str, Any]]:
        """Find the items or stretches that are most like a query, the best first.

        A stretch that overlaps a better one is left out.
        """
        vector, frames = self._embed(query, start, end, patch)
        wanted = top * SURPLUS
        while True:
            scores, rows = self.vectors.search(
                unit(vector[None], self.mean), min(wanted, self.vectors.ntotal)
            )
            kept: list[tuple[float, int, int, int]] = []
            for score, (item, first, stop) in zip(
                scores[0][rows[0] >= 0], self._places[rows[0][rows[0] >= 0]].tolist(), strict=True
            ):
                # Single frames stand for a stretch as long as the query.
                reach = frames if self.facts["pool"] == "none" else stop - first
                if len(kept) < top and not any(item == i and abs(first - f) < reach for _, i, f, _ in kept):
                    kept.append((float(score), item, first, stop))
            if len(kept) == top or wanted >= self.vectors.ntotal or rows[0, -1] < 0:
                return [self._describe(*each) for each in kept]
            wanted *= SURPLUS

    def _embed(
        self, query: Path, start: float | None, end: float | None, patch: tuple[int, int] | None
    ) -> tuple[Tensor, int]:
        """One vector, and how many frames it covers."""
        model, layer, pool = self.model, self.facts["layer"], self.facts["pool"]
        if patch is not None and (isinstance(model, SequenceModel) or pool != "none"):
            raise InputError("--patch is for an index of image patches, which --pool none builds.")
        if isinstance(model, SequenceModel):
            frames = model.embed(query, layer=layer, **self._reading)
            times = model.frame_times(len(frames))
            frames = frames[(times >= (start or 0)) & (times <= (torch.inf if end is None else end))]
            if not len(frames):
                raise InputError(
                    f"No frame of {query} lies between --start and --end. Its last is at {times[-1]:.2f} s."
                )
            return require_finite(frames.mean(0)), len(frames)
        if start is not None or end is not None:
            raise InputError("--start and --end are for sequences.")
        features = model.embed(query, layer=layer, pool=pool)
        if patch is not None and not all(0 <= place < len(features) for place in patch):
            raise InputError(f"--patch takes a row and a column from 0 to {len(features) - 1}.")
        return require_finite(
            features[patch] if patch else features.mean((0, 1)) if pool == "none" else features
        ), 1

    def _describe(self, score: float, number: int, first: int, stop: int) -> dict[str, Any]:
        item, model = json.loads(self._items[number]), self.model
        hit = {"similarity": score, "path": item["path"]}
        if isinstance(model, SequenceModel):
            edges = (model.geometry.centres(frame - 0.5) / model.sample_rate for frame in (first, stop))
            hit["start"], hit["end"] = (round(item["start"] + max(0, edge), 6) for edge in edges)
        elif self.facts["pool"] == "none":
            hit["patch"] = divmod(first, model.side)
        return hit | {"columns": item["columns"]}

"""A torch IterableDataset, read once into a temporary file so that batches can be drawn from it at random."""

import io
import logging
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from PIL import Image

from cpc.data.cache_files import cache_folder
from encoders.errors import InputError
from encoders.io.files import naming_failures
from encoders.io.image import as_bands, as_colour, is_measured
from encoders.io.image_files import open_array

log = logging.getLogger(__name__)


class SpooledDataset:
    """Holds the first `most` items on disk, and gives them by their numbers."""

    def __init__(self, items: Iterable[Any], most: int, cache_dir: Path | None) -> None:
        folder, self._edges = cache_folder(cache_dir), [0]
        with naming_failures(folder), TemporaryFile(dir=folder) as file:
            for item in islice(items, most):
                try:
                    np.save(file, _as_array(item[0] if isinstance(item, tuple) else item), allow_pickle=False)
                except ValueError:
                    raise InputError(
                        f"Dataset item {len(self)} is a {type(item).__name__}, not an array, image or text."
                    ) from None
                self._edges.append(file.tell())
            if not len(self):
                raise InputError("The dataset gave no items.")
            file.flush()
            self._content = np.memmap(file, np.uint8, "r")
        if len(self) == most:
            log.info("Read the first %s items of the dataset, which is enough for this run.", f"{most:,}")

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, index: int) -> Any:
        values = np.load(io.BytesIO(self._content[self._edges[index] : self._edges[index + 1]].tobytes()))
        return values if values.ndim else values.item()


def _as_array(content: Any) -> np.ndarray:
    if isinstance(content, torch.Tensor):
        return (content.float() if content.is_floating_point() else content).numpy(force=True)
    if isinstance(content, Image.Image):
        content = as_bands(opened).values if is_measured(opened := open_array(content)) else as_colour(opened)
    return np.asarray(content)

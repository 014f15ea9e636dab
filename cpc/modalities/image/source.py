"""Images, as an image model reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from cpc.data.batch import as_tensors
from cpc.data.carving import carving_roots
from cpc.data.config import DataConfig
from cpc.data.items import Items
from cpc.data.recordings import Recording
from cpc.data.seen import Span
from cpc.modalities.image.augment import augment_images
from cpc.modalities.image.corpus import ImageCorpus, image_corpus, open_images
from cpc.modalities.image.draws import draw_for_tuning
from cpc.modalities.image.readers import ImageOpener
from cpc.modalities.source import Extractor, Source, Variant, Variants
from encoders.errors import InputError
from encoders.io.image import as_colour, centre_square, model_pixels
from encoders.io.image_files import Bands, open_array
from encoders.kinds import Layer
from encoders.models.image import ImageModel
from encoders.networks.patches import TrunkEncoder, cut_patches, to_unit

# The input control's pixels, along each side. A linear classifier gains nothing from more.
INPUT_SIDE = 16
SHOWN_SIDE, MOST_MAP_SIDE = 128, 16
# Pixels of all patches in a batch.
CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 1 << 18, 1 << 21


class ImageSource(Source):
    """Reads images, whose raw input is a thumbnail."""

    model: ImageModel
    has_time, names_bad_items, speed_unit = False, True, "images/s"

    def __init__(self, model: ImageModel, config: DataConfig, completes_splits: bool) -> None:
        super().__init__(model, config, completes_splits)
        self.side = model.side

    @cached_property
    def opener(self) -> ImageOpener:
        """This opens the images at their own size."""
        return open_images(self.config)

    @cached_property
    def items(self) -> Items:
        return self.opener.items

    @cached_property
    def corpus(self) -> ImageCorpus:
        """These are the images, at the model's size."""
        # A pretrained model's images are large, and its features are cached in their place.
        skips_cache = self.model.name is not None and self.config.cache == "auto"
        config = replace(self.config, cache="off") if skips_cache else self.config
        return image_corpus(
            self.opener,
            config,
            self.model.spec.image,
            self._completes_splits,
            carving_roots(config, self.model),
        )

    @cached_property
    def recordings(self) -> Sequence[Recording]:
        return list(self.corpus.recordings)

    def spans(self, recording: Recording) -> list[Span]:
        return list(self.corpus.spans(recording.item, recording.source))

    def shape(self, recording: Recording) -> tuple[int, ...]:
        return self.side, self.side

    def frames(self, recording: Recording, pool: str = "none") -> int:
        return self.side**2 if pool == "none" else 1

    def batches(self, recordings: Sequence[Recording], device: torch.device) -> Iterator[list[int]]:
        """Divide the images into batches, in their own order."""
        budget = CPU_BATCH_PIXELS if device.type == "cpu" else GPU_BATCH_PIXELS
        size = max(1, budget // (self.side * self.model.geometry.receptive_field) ** 2)
        return (
            list(range(len(recordings))[first : first + size]) for first in range(0, len(recordings), size)
        )

    def read(self, recordings: Sequence[Recording], may_stream: bool = False) -> list[np.ndarray | None]:
        """Read each image, or give None if it turns out to be bad."""
        return self.corpus.read(recordings)

    def take(self, given: Any, sample_rate: float | None, **reading: Any) -> np.ndarray:
        if sample_rate is not None or reading:
            raise InputError(f"Images take no {next(iter(reading), 'sample_rate')}. Leave it out.")
        return self.model.read(given, self.model.spec.image.short_side)

    def holds_several(self, array: Any) -> bool:
        # Three long axes are grey images, unless the model takes that many bands.
        bands = self.model.spec.image.bands
        return bool(array.ndim > 3 or (array.ndim == 3 and not {bands, 1, 3, 4} & {*array.shape[::2]}))

    def write(self, given: Any, stem: Path, sample_rate: float | None = None) -> Path:
        opened = given if isinstance(given, Bands) else open_array(given)
        if self.model.spec.image.is_measured and isinstance(opened, Bands):
            options: dict[str, Any] = {"photometric": "minisblack", "planarconfig": "contig"}
            tifffile.imwrite(path := stem.with_suffix(".tif"), opened.values, **options)
        else:
            as_colour(opened).save(path := stem.with_suffix(".png"), compress_level=1)
        return path

    def excerpt(self, recording: Recording) -> Any:
        return self.opener.open(recording.source)

    def exhibit(self, recording: Recording, frames: range) -> Image.Image:
        opened, spec = self.opener.open(recording.source), self.model.spec.image
        if not spec.is_measured:
            return as_colour(opened)
        unit = to_unit(torch.from_numpy(model_pixels(opened, SHOWN_SIDE, spec)), spec).clamp(0, 1)
        shown = unit[..., [0, 1, 2] if spec.bands >= 3 else [0, spec.bands - 1, 0]]
        return Image.fromarray((255 * shown).round().byte().numpy())

    def as_seen(self, recording: Recording) -> np.ndarray:
        image, crop = self.exhibit(recording, range(0)), self.model.spec.image.centre_crop
        square = centre_square(np.asarray(image), round(crop * min(image.size)))
        return np.asarray(Image.fromarray(square).resize((2 * SHOWN_SIDE,) * 2))

    @torch.no_grad()
    def patch_features(self, x: Tensor) -> Tensor:
        """Take the middle of the network, whose maps are finer than the last and know more than the first."""
        model: Any = self.model
        if model.name is not None:
            return model.features(x, model.layers[len(model.layers) // 2])
        if not isinstance(model.encoder, TrunkEncoder):
            return model.features(x, "latent")
        images = model.placed(to_unit(x.float(), model.spec.image))
        maps = model.encoder.net.maps(model.encoder.prepared(images))[1:3]
        size = min(MOST_MAP_SIDE, maps[0].shape[2])
        around = [
            F.adaptive_avg_pool2d(F.avg_pool2d(each, 3, 1, 1, count_include_pad=False), size) for each in maps
        ]
        return torch.cat(around, 1).permute(0, 2, 3, 1).sqrt().cpu()

    def collate(self, images: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        pixels = torch.from_numpy(np.stack([centre_square(x, self.model.image_size) for x in images]))
        return pixels, torch.ones(len(pixels), dtype=torch.long)

    def for_tuning(
        self, x: Tensor, lengths: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor]:
        draws = {} if rng is None else draw_for_tuning(rng, len(x), self.model.spec.image.is_measured)
        return augment_images(x, self.model.spec.image, as_tensors(draws)), lengths

    def features_of(self, model: ImageModel, layer: Layer, pool: str) -> Extractor:
        """Make a model's extractor. A pooled image is one frame."""
        dim = model.pooled_width(layer, pool)
        return Extractor(lambda x, _: model.features(x, layer, pool).reshape(len(x), -1, dim), dim)

    def variants_of(self, model: ImageModel | None, variants: Sequence[Variant]) -> Variants:
        pool = "none" if variants[0].pool == "none" else "mean"
        if model is None:  # A thumbnail is the same under any pooling.
            extractor = self.raw_input(pool)
            return Variants(extractor, pool, {variants[0]: np.arange(extractor.dim)})
        wanted = [(str(layer), own) for layer, own in variants]
        edges = np.cumsum([0, *(model.pooled_width(*each) for each in wanted)])

        def extract(x: Tensor, _: Tensor) -> Tensor:
            return torch.cat(model.several_features(x, wanted), -1).reshape(len(x), -1, edges[-1])

        columns = {variant: np.arange(*span) for variant, span in zip(variants, pairwise(edges), strict=True)}
        return Variants(Extractor(extract, int(edges[-1])), pool, columns)

    def nearest_frames(self, own: Recording, other: "ImageSource", recording: Recording) -> np.ndarray:
        nearest = ((np.arange(other.side) + 0.5) * self.side / other.side).astype(int)
        return (nearest[:, None] * self.side + nearest).flatten()

    def raw_input(self, pool: str) -> Extractor:
        spec, geometry, by_patch = self.model.spec.image, self.model.geometry, pool == "none"
        side = min(INPUT_SIDE, geometry.receptive_field if by_patch else self.model.image_size)

        def extract(x: Tensor, _: Tensor) -> Tensor:
            pixels = cut_patches(x, geometry).flatten(0, 2) if by_patch else x
            return F.adaptive_avg_pool2d(to_unit(pixels, spec).permute(0, 3, 1, 2), side).reshape(
                len(x), -1, spec.bands * side**2
            )

        return Extractor(extract, spec.bands * side**2)

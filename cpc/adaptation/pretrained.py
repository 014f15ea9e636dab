"""Pretrained models of images or audio from Hugging Face's transformers, in place of a run."""

import copy
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cpc.adaptation.backbone import Backbone
from cpc.config.presets import make_config
from cpc.modalities.source import Extractor, Source
from encoders.errors import InputError
from encoders.extras import require_extra
from encoders.io.files import write_json
from encoders.kinds import Layer
from encoders.models.build import ModelOrRun, as_model, build_model
from encoders.models.description import CONFIG_FILE
from encoders.models.hub import download, is_hub_id
from encoders.models.storage import fingerprint
from encoders.networks.numerics import seeded_torch

PREPROCESSING_FILE = "preprocessor_config.json"
IMAGE_TYPES, AUDIO_TYPES = ("vit", "dinov2"), ("wav2vec2", "hubert", "wavlm")
# Attention costs the square of the length, so longer audio is averaged over pieces.
MOST_SECONDS = 20


def is_of_transformers(name: str) -> bool:
    """Say whether a folder or a Hub id holds a model of transformers."""
    folder = download(name, (CONFIG_FILE,)) if is_hub_id(name) else Path(name).expanduser()
    with suppress(OSError, ValueError):
        return "model_type" in json.loads((folder / CONFIG_FILE).read_bytes())
    return False


class PretrainedBackbone(Backbone):
    """Images give their class token, and audio the mean of the last layer. `model` only reads the data."""

    pool_items = 100

    def __init__(self, net: Any, preprocessing: dict[str, Any]) -> None:
        self.is_image = net.config.model_type in IMAGE_TYPES
        settings = {"sample_rate": preprocessing.get("sampling_rate", 16_000), "context_delay": 0}
        if self.is_image:
            size = preprocessing["image_size"]
            settings = {"image_size": size, "patch_size": size // 2, "patch_stride": size - size // 2}
        reader = build_model(make_config(kind="image" if self.is_image else "audio", **settings).model)
        super().__init__(reader.requires_grad_(False), "context", "mean")
        self.net, self.preprocessing = net.eval(), preprocessing

    @classmethod
    def load(cls, name: str, image_size: int | None = None) -> "PretrainedBackbone":
        """Load a folder or a Hub id, from safetensors and with no remote code."""
        require_extra("backbones", f"{name} is a model of transformers. Loading it", "transformers")
        import transformers

        files = (CONFIG_FILE, PREPROCESSING_FILE, "model.safetensors")
        folder = download(name, files[:1]) if is_hub_id(name) else Path(name).expanduser()
        if (
            kind := json.loads((folder / CONFIG_FILE).read_bytes())["model_type"]
        ) not in IMAGE_TYPES + AUDIO_TYPES:
            raise InputError(
                f"{name} is a {kind} model. Backbones may be {', '.join(IMAGE_TYPES + AUDIO_TYPES)}."
            )
        folder = download(name, files) if is_hub_id(name) else folder
        try:
            preprocessing = json.loads((folder / PREPROCESSING_FILE).read_bytes())
            with seeded_torch(0):  # For the few weights that a checkpoint lacks, and that are not used.
                net = transformers.AutoModel.from_pretrained(
                    folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
                )
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"{name} cannot be loaded: {' '.join(str(error).split())[:300]}") from None
        if kind in IMAGE_TYPES:
            own = preprocessing.get("crop_size") or preprocessing.get("size") or net.config.image_size
            own = preprocessing.get("image_size") or (min(own.values()) if isinstance(own, dict) else own)
            if (size := image_size or own) % net.config.patch_size:
                raise InputError(f"--image-size must be a multiple of {net.config.patch_size} for {name}.")
            net.pooler, preprocessing["image_size"] = None, size
        elif image_size is not None:
            raise InputError(f"{name} takes audio. Leave --image-size out.")
        return cls(net, preprocessing)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        if not self.is_image:
            # One at a time, because the first layer's norm would count the padding.
            return torch.stack([self._hear(row[:length, 0]) for row, length in zip(x, lengths, strict=True)])
        mean, deviation = (
            x.new_tensor(self.preprocessing.get(name, 0.5)) for name in ("image_mean", "image_std")
        )
        options = {"interpolate_pos_encoding": True} if self.net.config.model_type == "vit" else {}
        return self.net(((x - mean) / deviation).permute(0, 3, 1, 2), **options).last_hidden_state[:, 0]

    def _hear(self, samples: Tensor) -> Tensor:
        if self.preprocessing.get("do_normalize", True):
            samples = (samples - samples.mean()) / (samples.var(correction=0) + 1e-7).sqrt()
        pieces = samples.tensor_split(
            -(-len(samples) // (MOST_SECONDS * (self.model.spec.audio.sample_rate or 1)))
        )
        return torch.cat([self.net(piece[None]).last_hidden_state[0] for piece in pieces]).mean(0)

    def extractor(self, source: Source, device: torch.device) -> Extractor:
        self.net.to(device)

        @torch.no_grad()
        def extract(x: Tensor, lengths: Tensor) -> Tensor:
            return self(x.to(device) / (255 if self.is_image else 1), lengths)[:, None].cpu()

        return Extractor(extract, self.net.config.hidden_size)

    def network(self) -> nn.Module:
        return self.net

    def untrained(self) -> "PretrainedBackbone":
        with seeded_torch(0):
            net = type(self.net)(copy.deepcopy(self.net.config))
        net.pooler = None
        return PretrainedBackbone(net, self.preprocessing)

    def identity(self) -> dict[str, Any]:
        return {"model": fingerprint(self.net), "layer": self.layer, "pool": self.pool}

    def save(self, folder: Path) -> None:
        self.net.save_pretrained(folder)
        write_json(folder / PREPROCESSING_FILE, self.preprocessing)


def open_backbone(
    run: ModelOrRun, layer: Layer | None, pool: str | None, image_size: int | None = None
) -> Backbone:
    """Open a run, a loaded model or a pretrained model as a backbone."""
    if isinstance(run, str | os.PathLike) and is_of_transformers(name := os.fspath(run)):
        if layer not in (None, "context") or pool not in (None, "mean"):
            raise InputError("A pretrained backbone gives one vector an item. Leave out --layer and --pool.")
        return PretrainedBackbone.load(name, image_size)
    if image_size is not None:
        raise InputError(
            "--image-size is for pretrained backbones. A run keeps the size that it was trained at."
        )
    return Backbone(as_model(run), layer, pool)

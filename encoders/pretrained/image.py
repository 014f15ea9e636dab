"""Pretrained models of images, from transformers and from timm."""

import inspect
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.io.files import write_json
from encoders.kinds import Layer
from encoders.messages import counted
from encoders.models.description import CONFIG_FILE, WEIGHTS_FILE
from encoders.models.image import ImageModel
from encoders.models.output import Output
from encoders.models.pooling import pool_grid
from encoders.models.storage import write_tensors
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.numerics import seeded_torch
from encoders.pretrained.base import Pretrained, hidden_layers, load_network, loading
from encoders.spec import ImageSpec, ModelSpec

PREPROCESSING_FILE = "preprocessor_config.json"


class Stage(NamedTuple):
    """Holds one layer's output."""

    grid: Tensor
    """It is (batch, rows, cols, dim)."""
    class_token: Tensor | None = None


class PretrainedImage(Pretrained, ImageModel):
    """A subclass defines `run_stages`. Every layer is averaged down to the last one's grid."""

    has_fixed_size = False

    def _adopt(
        self, name: str, net: Any, size: int, crop: float, scaling: tuple[Any, Any], first_layer: int
    ) -> None:
        # The patches in a spec must hold a prediction, so they are nominal. `geometry` has the true ones.
        reading = ImageSpec(size, min(crop, 1), size // 2, size - size // 2)
        spec = ModelSpec("image", image=reading, network=NetworkSpec("small", context="pixelcnn"))
        with torch.no_grad(), loading(name):
            stages = self.run_stages(net.eval(), torch.zeros(1, 3, size, size))
        Pretrained.__init__(
            self, name, spec, net, {n: s.grid.shape[3] for n, s in enumerate(stages, first_layer)}
        )
        self.image_size, self.side, self.scaling = size, stages[-1].grid.shape[1], scaling
        self.geometry = Geometry(hop := size // self.side, size - (self.side - 1) * hop)
        self.pools = ImageModel.pools + ("cls",) * all(stage.class_token is not None for stage in stages)

    @staticmethod
    def run_stages(net: Any, images: Tensor) -> list[Stage]:
        """Run standardised images (batch, 3, size, size), and give every layer."""
        raise NotImplementedError

    def default_pool(self, layer: Layer) -> str:
        return "cls" if "cls" in self.pools else "mean"

    def forward(self, x: Tensor, lengths: None = None) -> Output:
        """Give the first and last layer of (batch, 3, size, size) in 0..1, as `latent` and `context`."""
        shape = (3, self.image_size, self.image_size)
        if not isinstance(x, Tensor) or x.shape[1:] != shape or not x.is_floating_point():
            raise InputError(f"{self.name} takes a batch of floats in 0..1, each of the shape {shape}.")
        first, last = self._pooled(x.permute(0, 2, 3, 1), [("latent", None), ("context", None)])
        return Output(first, last, torch.full((len(x),), self.side))

    def portable_pooled(self, x: Tensor, layer: Layer, pool: str) -> Tensor:
        return self.pooled(x.permute(0, 2, 3, 1), None, layer, pool)

    def _pooled(self, x: Tensor, wanted: Sequence[tuple[Layer, str | None]]) -> list[Tensor]:
        mean, deviation = map(x.new_tensor, self.scaling)
        images = self.placed((x - mean) / deviation).permute(0, 3, 1, 2)
        stages, found = dict(zip(self.layers, self.run_stages(self.net, images), strict=True)), []
        for layer, pool in wanted:
            grid, class_token = stages[self.choose_layer(layer)]
            if pool in (None, "none"):
                grid = F.adaptive_avg_pool2d(grid.permute(0, 3, 1, 2), self.side).permute(0, 2, 3, 1)
            found.append(class_token if pool == "cls" and class_token is not None else pool_grid(grid, pool))
        return found


class PretrainedViT(PretrainedImage):
    """Wraps ViT or DINOv2 from transformers."""

    def __init__(self, name: str, folder: Path, image_size: int | None) -> None:
        net = load_network(name, folder)
        net.pooler = None
        with loading(name):
            own = json.loads((folder / PREPROCESSING_FILE).read_bytes())
            resized = _side(own.get("size") or net.config.image_size)
            cropped = _side(own["crop_size"]) if own.get("do_center_crop") else resized
        # A file that has `image_size` is one that we saved.
        crop = own.get("centre_crop", 1.0) if "image_size" in own else cropped / resized
        if (size := image_size or own.get("image_size") or cropped) % net.config.patch_size:
            raise InputError(f"--image-size must be a multiple of {net.config.patch_size} for {name}.")
        self._adopt(name, net, size, crop, (own.get("image_mean", 0.5), own.get("image_std", 0.5)), 0)
        self._preprocessing = own | {"image_size": size, "centre_crop": crop}

    def write(self, folder: Path) -> None:
        self.net.save_pretrained(folder)
        write_json(folder / PREPROCESSING_FILE, self._preprocessing)

    def _fresh_net(self) -> nn.Module:
        net: Any = super()._fresh_net()
        net.pooler = None
        return net

    @staticmethod
    def run_stages(net: Any, images: Tensor) -> list[Stage]:
        options = {"interpolate_pos_encoding": True} if net.config.model_type == "vit" else {}
        output, side = (
            net(images, output_hidden_states=True, **options),
            images.shape[2] // net.config.patch_size,
        )
        states = hidden_layers(output, list(map(str, range(len(output.hidden_states)))))
        # Any registers stand between the class token and the patches.
        return [Stage(tokens[:, -(side**2) :].unflatten(1, (side, side)), tokens[:, 0]) for tokens in states]


class Timm(PretrainedImage):
    """Wraps any of timm's models. Its layers are those that timm gives as features, counted from 1."""

    def __init__(self, name: str, folder: Path, image_size: int | None) -> None:
        import timm

        config = json.loads((folder / CONFIG_FILE).read_bytes())
        if not timm.is_model(architecture := str(config["architecture"])):
            raise InputError(f"{name} is a {architecture}, which timm does not know. Update timm.")
        with loading(name), seeded_torch(0):
            own = config.get("pretrained_cfg", config)
            net = _timm_network(config, config.get("num_classes", own.get("num_classes", 0)))
            net.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS_FILE))
            net.reset_classifier(0)
            channels, size, scaling = own["input_size"][0], own["input_size"][1], (own["mean"], own["std"])
        if channels != 3:
            raise InputError(f"{name} takes {counted(channels, 'channel')}, but images are read in colour.")
        if image_size not in (None, size) and own.get("fixed_input_size"):
            raise InputError(f"{name} takes only {size} pixels. Leave --image-size out.")
        self.has_fixed_size = bool(own.get("fixed_input_size"))
        self._adopt(name, net, size := image_size or size, own.get("crop_pct", 1.0), scaling, 1)
        self._config = config | {"num_classes": 0, "pretrained_cfg": own | {"input_size": [3, size, size]}}

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_tensors(folder / WEIGHTS_FILE, self.net.state_dict())
        write_json(folder / CONFIG_FILE, self._config)

    def blocks(self) -> list[nn.Module]:
        known = dict(self.net.named_modules())
        return [
            known[each["module"]] for each in getattr(self.net, "feature_info", ()) if each["module"] in known
        ]

    def _fresh_net(self) -> nn.Module:
        return _timm_network(self._config, 0)

    @staticmethod
    def run_stages(net: Any, images: Tensor) -> list[Stage]:
        stages, prefixes = [], getattr(net, "num_prefix_tokens", 0)
        if not hasattr(net, "forward_intermediates"):
            last = net.forward_features(images)
        elif prefixes and "return_prefix_tokens" in inspect.signature(net.forward_intermediates).parameters:
            last, pairs = net.forward_intermediates(images, return_prefix_tokens=True)
            stages = [Stage(grid.permute(0, 2, 3, 1), tokens[:, 0]) for grid, tokens in pairs[:-1]]
        else:
            last, grids = net.forward_intermediates(images)
            stages = [Stage(grid.permute(0, 2, 3, 1)) for grid in grids[:-1]]
        if last.ndim == 4:
            return [
                *stages,
                Stage(last if getattr(net, "output_fmt", "") == "NHWC" else last.permute(0, 2, 3, 1)),
            ]
        side = math.isqrt(last.shape[1])
        grid = last[:, -(side**2) :].unflatten(1, (side, side))
        return [*stages, Stage(grid, last[:, 0] if prefixes else None)]


def _timm_network(config: dict[str, Any], classes: int) -> Any:
    """Unlike timm's `create_model`, its entry points take no argument that could name another file."""
    import timm

    build = timm.models.model_entrypoint(config["architecture"].partition(".")[0])
    pool = {"global_pool": config["global_pool"]} if "global_pool" in config else {}
    return build(pretrained=False, **config.get("model_args", {}) | pool | {"num_classes": classes})


def _side(size: Any) -> int:
    return int(min(filter(None, size.values())) if isinstance(size, dict) else size)

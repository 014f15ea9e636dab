"""lightly's SimCLR on the same data and minutes, scored by our probe. lightly must be installed.

The views, the projection head and the loss are lightly's. `trunk` is the network that our default would have,
read out as ours is. `resnet18` is timm's, of which the probe picks the best layer.
"""

import json
import math
import multiprocessing
import statistics
import time
from importlib import import_module
from itertools import starmap
from pathlib import Path
from typing import Any, Literal

import curves
import numpy as np
import scores
import timm
import torch
import tyro
from PIL import Image
from torch import Tensor, nn

import cpc
import encoders
from cpc.cli.process import set_up_process
from cpc.data.config import DataConfig
from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.probe import run_probe
from cpc.modalities.setup import Setup
from cpc.training.precision import CPU_HAS_BF16
from cpc.training.setup import set_up
from encoders.io.files import write_json
from encoders.models.storage import write_tensors

WARM_UP, WEIGHT_DECAY, TEMPERATURE = 0.05, 0.05, 0.2
TIMED_EVERY = 25


class Trunk(nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.model: Any = setup.model
        self.dim = setup.model.spec.network.conv_channels[-1]

    def forward(self, x: Tensor) -> Tensor:
        encoder = self.model.encoder
        return encoder.net.latents(encoder.prepared(x.permute(0, 2, 3, 1)), (1, 1))[:, 0, 0, : self.dim]

    def save(self, folder: Path) -> None:
        self.model.save(folder, overwrite=True)


class ResNet(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.net, self.dim, self.size = timm.create_model("resnet18", num_classes=0), 512, size

    def forward(self, x: Tensor) -> Tensor:
        return self.net(4 * x - 2)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_tensors(folder / "model.safetensors", self.net.state_dict())
        reading = {"input_size": [3, self.size, self.size], "mean": [0.5] * 3, "std": [0.25] * 3}
        write_json(folder / "config.json", {"architecture": "resnet18", "pretrained_cfg": reading})


def view_pairs(transform: Any, images: np.ndarray, seed: int) -> np.ndarray:
    """Give both views of each image, as (2, images, 3, side, side)."""
    torch.manual_seed(seed)
    return np.stack([np.stack(transform(Image.fromarray(pixels))) for pixels in images], 1)


def pretrain(
    network: Trunk | ResNet, setup: Setup, view: int, least_area: float, rate: float, minutes: float
) -> int:
    """Train with AdamW until the time is up, on batches from our sampler. Give their number."""
    # It is a peer, and none of this project's requirements.
    losses, heads, transforms = (
        import_module(f"lightly.{n}") for n in ("loss", "models.modules", "transforms")
    )
    # Blur is left out, as the SimCLR paper does for small views.
    transform = transforms.SimCLRTransform(
        input_size=view, min_scale=least_area, gaussian_blur=0, normalize=None
    )
    whole = nn.Sequential(network, heads.SimCLRProjectionHead(network.dim, 512, 128))
    optimiser = torch.optim.AdamW(whole.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    contrast, seconds, step = losses.NTXentLoss(TEMPERATURE), 0.0, 0
    cores, one_core_seconds = torch.get_num_threads(), list[float]()
    with multiprocessing.get_context("fork").Pool(cores, torch.set_num_threads, (1,)) as pool:
        while (share := seconds / (60 * minutes)) < 1:
            # The views are charged as if a perfect loader had spread one core's work over all. So only some
            # batches are made and timed on one core, and the others on all, which merely shortens the wait.
            began = time.perf_counter()
            parts = np.array_split(np.asarray(setup.batch(step).x), cores)
            jobs = [(transform, part, step * cores + number) for number, part in enumerate(parts)]
            is_timed = step % TIMED_EVERY == 0
            made = list(starmap(view_pairs, jobs)) if is_timed else pool.starmap(view_pairs, jobs)
            views = torch.from_numpy(np.concatenate(made, 1)).flatten(0, 1)
            viewed = time.perf_counter()
            one_core_seconds += [viewed - began] * is_timed
            optimiser.param_groups[0]["lr"] = rate * min(share / WARM_UP, (1 + math.cos(math.pi * share)) / 2)
            with torch.autocast("cpu", enabled=CPU_HAS_BF16):
                projected = whole(views.contiguous(memory_format=torch.channels_last))
            optimiser.zero_grad()
            contrast(*projected.float().chunk(2)).backward()
            optimiser.step()
            seconds += statistics.median(one_core_seconds[-9:]) / cores + time.perf_counter() - viewed
            step += 1
    return step


def main(
    data: Path,
    recipe: Literal["cifar10", "imagenette", "solar-cells"],
    minutes: float,
    network: Literal["trunk", "resnet18"] = "trunk",
    view: int | None = None,
    least_area: float = 0.16,
    rate: float = 3e-3,
    out: Path = Path("runs/simclr"),
    results: Path | None = None,
) -> None:
    """Prints the validation accuracy, by which to choose the settings, and that of the test.

    Args:
        data: The folder that holds the data sets.
        recipe: The recipe of scores.py whose data is used.
        minutes: Of training alone.
        network: What is trained.
        view: The side of a view in pixels. By default it is that of our views.
        least_area: The least share of an image that a view shows.
        rate: AdamW's peak rate.
        out: Where the model goes, with its probe.json.
        results: A file of curves.py, to which the score is added.
    """
    source, settings = scores.RECIPES[recipe]
    own: dict[str, Any] = {"minutes": minutes, "carve": "evenly", "batch_size": 128, "device": "cpu"}
    setup = set_up(cpc.make_config(data=data / source, **settings | own))
    torch.manual_seed(0)
    view = view or setup.model.spec.image.view_side
    trained = Trunk(setup) if network == "trunk" else ResNet(view * 3 // 2)
    updates = pretrain(trained, setup, view, least_area, rate, minutes)
    trained.save(out)
    listed = DataConfig((data / source,), settings.get("group"))
    asked = ProbeConfig(listed, device="cpu", layer="latent" if network == "trunk" else None, pool="2x2")
    result = run_probe(encoders.load(out), asked)
    (out / "probe.json").write_text(json.dumps(result | {"updates": updates}, indent=2))
    validation = result["protocol"]["fits"]["model"]["val_accuracy"]
    print(f"{updates:,} updates. Validation {validation:.1%}, test {result['accuracy']:.1%}.")
    if results:
        point: dict[str, Any] = {"budget": minutes, "minutes": minutes, "machine": curves.machine()}
        point |= {"network": network, "view": view, "least_area": least_area, "rate": rate}
        point |= {"updates": updates, "score": result["accuracy"], "interval": result["interval"]}
        curves.save_points(results, {f"{recipe}-simclr": point})


if __name__ == "__main__":
    set_up_process()
    tyro.cli(main)

"""An image encoder as a folder of timm's, whose weights also have torchvision's names."""

from pathlib import Path

import torch

from cpc.sharing.folder import claim_model_folder
from encoders.errors import InputError
from encoders.io.files import write_json
from encoders.models.build import ModelOrRun, as_model
from encoders.models.description import CONFIG_FILE, WEIGHTS_FILE
from encoders.models.storage import write_tensors
from encoders.networks.patches import LUMA
from encoders.networks.torchvision_resnet import TorchvisionResNet


def export_timm(given: ModelOrRun, out: Path, overwrite: bool) -> str:
    """Write the encoder with the scaling of its input, and give the name of its architecture."""
    model = as_model(given)
    model.require_own("Export")
    if not isinstance(net := getattr(model.encoder, "net", None), TorchvisionResNet):
        raise InputError(
            f"timm and torchvision have no network like --encoder {model.spec.network.encoder}. Train with "
            "--encoder torchvision-resnet18, 34 or 50, or use model.backbone() in Python."
        )
    claim_model_folder(out, (CONFIG_FILE, WEIGHTS_FILE), overwrite)
    weights, image = net.torchvision_weights(), model.spec.image
    if image.grey:  # The first layer takes over the mixing of the bands.
        shares = LUMA if image.bands == 3 else [1 / image.bands] * image.bands
        weights["conv1.weight"] = weights["conv1.weight"] * torch.tensor(shares)[:, None, None]
    ranges = image.band_ranges or (0, 1) * 3
    bands = list(zip(ranges[::2], ranges[1::2], strict=True))
    facts = {
        "input_size": [image.bands, image.image_size, image.image_size],
        "crop_pct": image.centre_crop,
        "mean": [(low + high) / 2 for low, high in bands],
        "std": [(high - low) / 4 for low, high in bands],
        "num_classes": 0,
    }
    write_tensors(out / WEIGHTS_FILE, weights)
    described = {"architecture": net.architecture, "num_classes": 0, "pretrained_cfg": facts}
    write_json(out / CONFIG_FILE, described | {"model_args": {"in_chans": image.bands}})
    return net.architecture

"""An image model's encoder, as detection and segmentation use one."""

from typing import Any

from torch import Tensor, nn

from encoders.errors import InputError
from encoders.networks.patches import to_unit
from encoders.spec import ImageSpec, ModelSpec


class Backbone(nn.Module):
    """Maps images of any size to a feature map for each stage. It shares its weights with the model."""

    def __init__(self, encoder: Any, spec: ModelSpec) -> None:
        super().__init__()
        if spec.network.encoder == "custom" or not hasattr(encoder.net, "maps"):
            raise InputError(
                f"--encoder {spec.network.encoder} has no feature maps. Those of the conv encoder and the "
                "ResNets do, as in --preset image-conv."
            )
        self.encoder, self._image = encoder, spec.image
        self.channels: tuple[int, ...] = encoder.net.channels
        """The width of each map."""
        self.strides: tuple[int, ...] = encoder.net.strides
        """The pixels between the places of each map."""

    def forward(self, x: Tensor) -> list[Tensor]:
        """Take images as the model does, and give each stage's (batch, channels, rows, cols)."""
        images = unit_images(x, self._image, self.strides[-1])
        return list(self.encoder.net.maps(self.encoder.prepared(images)))


def unit_images(x: Tensor, image: ImageSpec, least_side: int, lengths: object = None) -> Tensor:
    """Check a user's (batch, bands, height, width), and make it (batch, height, width, bands) in 0..1."""
    if (
        not isinstance(x, Tensor)
        or x.ndim != 4
        or x.shape[1] not in (image.bands, image.bands if image.is_measured else 1)
        or min(x.shape[2:]) < least_side
        or not x.is_floating_point()
        or lengths is not None
    ):
        raise InputError(
            f"The model takes floats {'as measured' if image.is_measured else 'in 0..1'} of shape "
            f"(batch, {image.bands}, height, width), at least {least_side} pixels each way, and no lengths; "
            f"not {getattr(x, 'dtype', type(x))} {tuple(getattr(x, 'shape', ()))}."
        )
    x = x.expand(-1, image.bands, -1, -1).permute(0, 2, 3, 1)
    return to_unit(x, image) if image.is_measured else x

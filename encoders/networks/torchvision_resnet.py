"""ResNets (He et al. 2015) whose weights convert to those of torchvision and timm, under their names."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.trunk import StandardisedConv, Trunk, WhitenedConv
from encoders.spec import ModelSpec

# The blocks of each stage, and by how much a bottleneck widens.
LAYOUTS = {"resnet18": ((2, 2, 2, 2), 1), "resnet34": ((3, 4, 6, 3), 1), "resnet50": ((3, 4, 6, 3), 4)}
STEM_WIDTH, BATCH_NORM_EPSILON = 64, 1e-5


class _Block(nn.Module):
    def __init__(self, inputs: int, inner: int, width: int, stride: int, gain: float) -> None:
        super().__init__()
        if inner == width:
            convs = [StandardisedConv(inputs, inner, 3, stride), StandardisedConv(inner, width, gain=gain)]
        else:
            convs = [StandardisedConv(inputs, inner, 1), StandardisedConv(inner, inner, 3, stride)]
            convs.append(StandardisedConv(inner, width, 1, gain=gain))
        self.convs = nn.ModuleList(convs)
        self.shortcut = StandardisedConv(inputs, width, 1, stride) if inputs != width else None

    def forward(self, x: Tensor) -> Tensor:
        first, *later = self.convs
        branch = first(x)
        for conv in later:
            branch = conv(F.relu(branch))
        return F.relu(branch + (x if self.shortcut is None else self.shortcut(x)))


class TorchvisionResNet(Trunk):
    """This is a whole ResNet, in which a standardised convolution stands for each one with its BatchNorm."""

    def __init__(self, architecture: str, bands: int) -> None:
        super().__init__()
        (blocks, widening), self.architecture = LAYOUTS[architecture], architecture
        self.channels = (STEM_WIDTH, *(STEM_WIDTH * widening << stage for stage in range(len(blocks))))
        self.strides = tuple(2 << stage for stage in range(len(self.channels)))
        self.stem, self.stages = WhitenedConv(bands, STEM_WIDTH, 7, 2), nn.ModuleList()
        gain = sum(blocks) ** -0.5  # Otherwise each block would double the variance.
        for stage, count in enumerate(blocks):
            inputs, width = self.channels[stage : stage + 2]
            first = _Block(inputs, width // widening, width, 2 if stage else 1, gain)
            later = (_Block(width, width // widening, width, 1, gain) for _ in range(count - 1))
            self.stages.append(nn.Sequential(first, *later))

    @classmethod
    def from_spec(cls, spec: ModelSpec) -> Self:
        """Build it from a model's settings."""
        return cls(spec.network.encoder.removeprefix("torchvision-"), spec.image.channels)

    def maps(self, x: Tensor) -> list[Tensor]:
        maps = [F.relu(self.stem(x))]
        for number, stage in enumerate(self.stages):
            maps.append(stage(maps[-1] if number else F.max_pool2d(maps[-1], 3, 2, 1)))
        return maps

    @torch.no_grad()
    def torchvision_weights(self) -> dict[str, Tensor]:
        """Give the state of torchvision's network that computes the same in eval mode, without its `fc`."""
        pairs: list[tuple[str, str, nn.Module]] = [("conv1", "bn1", self.stem)]
        for stage, blocks in enumerate(self.stages, 1):
            for number, block in enumerate(blocks.children()):
                assert isinstance(block, _Block)
                name = f"layer{stage}.{number}"
                pairs += [(f"{name}.conv{n}", f"{name}.bn{n}", conv) for n, conv in enumerate(block.convs, 1)]
                if block.shortcut is not None:
                    pairs.append((f"{name}.downsample.0", f"{name}.downsample.1", block.shortcut))
        weights = {}
        for conv_name, norm_name, conv in pairs:
            assert isinstance(conv, StandardisedConv)
            # The gain goes into the norm, so that it still holds when fine-tuning measures the statistics.
            norm = nn.BatchNorm2d(conv.out_channels).state_dict() | {"bias": conv.get_parameter("bias")}
            norm["weight"] *= conv.gain
            norm["running_var"] -= BATCH_NORM_EPSILON
            weights[f"{conv_name}.weight"] = conv.filters() / conv.gain
            weights |= {f"{norm_name}.{name}": value for name, value in norm.items()}
        return weights

"""Image encoders that are convolutional throughout, and so take an image of any size.

They have no norm of their activations. BatchNorm would let a target reach its context through the batch's
statistics, and a norm over one patch would mean something else on a whole image. Each filter is standardised
instead (Brock et al. 2021), which keeps the activations' scale and costs nothing per pixel.
"""

from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from encoders.networks.small_maps import convolve_3x3

# A ReLU's output has a deviation of 0.58 for a standard normal input, and this length restores it to 1.
FILTER_LENGTH = 1.7
# Directions of the pixels' covariance with less than this share of the mean variance are not raised further.
WHITENING_FLOOR = 1e-2
MOST_WHITENED_INPUTS = 1024
ROOT_FLOOR = 1e-4
# Four latents then make the most features that a probe takes by default.
WIDEST_LATENT = 1024
# With fewer channels, rearranging a map costs more than it saves.
LEAST_WIDTH = 16


class StandardisedConv(nn.Conv2d):
    """This convolution's filters have a mean of zero and a fixed length, whatever its weights are."""

    length = FILTER_LENGTH

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs, size, stride, (size - 1) // 2)
        self.gain = gain
        nn.init.normal_(self.weight, std=FILTER_LENGTH / (inputs * size**2) ** 0.5)
        nn.init.zeros_(self.get_parameter("bias"))

    def filters(self) -> Tensor:
        """Give the weights of the plain convolution that does the same."""
        rows = self.weight.permute(0, 2, 3, 1).flatten(1)
        standard = F.layer_norm(rows, rows.shape[1:], eps=1e-8) * (
            self.gain * self.length / rows.shape[1] ** 0.5
        )
        return self._mixed(standard).view(len(rows), *self.kernel_size, -1).permute(0, 3, 1, 2)

    def _mixed(self, rows: Tensor) -> Tensor:
        return rows

    def forward(self, x: Tensor) -> Tensor:
        """Convolve (n, channels, height, width)."""
        if self.kernel_size == (3, 3) and self.stride == (1, 1) and self.in_channels >= LEAST_WIDTH:
            return convolve_3x3(x, self.filters(), self.bias)
        return F.conv2d(x, self.filters(), self.bias, self.stride, self.padding)


class WhitenedConv(StandardisedConv):
    """This first layer sees whitened pixels, so that it need not learn that neighbours are alike."""

    length = 1.0
    whitening: Tensor | None

    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        super().__init__(inputs, outputs, size, stride)
        count = inputs * size**2
        self.register_buffer("whitening", torch.eye(count) if count <= MOST_WHITENED_INPUTS else None)

    def _mixed(self, rows: Tensor) -> Tensor:
        return rows if self.whitening is None else rows @ self.whitening

    @torch.no_grad()
    def calibrate(self, x: Tensor) -> None:
        """Measure the whitening on inputs (n, channels, height, width), unless they are blank or tiny."""
        size = self.kernel_size[0]
        if self.whitening is None or min(x.shape[2:]) < size:
            return
        windows = x.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 4, 5, 1)
        windows = windows.reshape(-1, len(self.whitening)).double()
        variances, axes = torch.linalg.eigh(windows.T @ windows / len(windows))
        if variances.mean() > 0:
            self.whitening.copy_(axes * (variances + WHITENING_FLOOR * variances.mean()).rsqrt() @ axes.T)


class Trunk(nn.Module):
    """This is a stack of stages, whose last maps make the latent."""

    channels: tuple[int, ...]
    """The width of each stage's map."""
    strides: tuple[int, ...]
    """The pixels between the places of each stage's map."""
    stem: WhitenedConv

    @property
    def latent_maps(self) -> int:
        """This is how many maps a latent holds: the last two, and any earlier stage's that fits."""
        fitting = sum(width <= WIDEST_LATENT for width in accumulate(self.channels[:0:-1]))
        return max(2, fitting)

    @property
    def dim(self) -> int:
        """This is the width of a latent."""
        return sum(self.channels[-self.latent_maps :])

    def maps(self, x: Tensor) -> list[Tensor]:
        """Map standardised images (n, channels, height, width) to each stage's map."""
        raise NotImplementedError

    def latents(self, x: Tensor, grid: tuple[int, int]) -> Tensor:
        """Give (n, rows, cols, dim): the root of the last maps' means in each cell, the last one first.

        The root evens out features that are seldom active, which a linear probe gains from.
        """
        means = [_cell_means(each, grid) for each in reversed(self.maps(x)[-self.latent_maps :])]
        return (torch.cat(means, -1) + ROOT_FLOOR).sqrt()


def _cell_means(x: Tensor, grid: tuple[int, int]) -> Tensor:
    if x.shape[2] % grid[0] or x.shape[3] % grid[1]:
        return F.adaptive_avg_pool2d(x, grid).permute(0, 2, 3, 1)
    cells = x.permute(0, 2, 3, 1).unflatten(2, (grid[1], -1)).unflatten(1, (grid[0], -1))
    # The gradient of `mean` would be written out in full, and in a layout that is slow for what follows.
    return cells.sum((2, 4)) / (cells.shape[2] * cells.shape[4])

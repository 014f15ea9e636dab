"""What a model asks of its two networks."""

from torch import Tensor, nn

from encoders.geometry import Geometry
from encoders.networks.layers import zero_padding


class Encoder(nn.Module):
    """Maps (batch, time, channels), with optional lengths in samples, to latents (batch, frames, dim).

    A built-in one is made by its class method `from_spec(spec)`.
    """

    geometry: Geometry
    dim: int
    batch_samples = 1 << 20
    """Inference on audio takes this many samples at a time, padding included."""
    cpu_chunk_samples = 1 << 18
    """On a CPU, a long recording is encoded in chunks of this many samples."""
    cpu_batch_frames = 1 << 20
    """On a CPU, a chunk also holds at most this many frames of the whole batch."""
    unread = 0
    """The context does not read so many numbers at the end of each latent."""
    follows_the_data: tuple[str, ...] = ()
    """These buffers are measured afresh when training goes on with other data."""

    def portable(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Compute `forward` in operations that ONNX has, with no loop or branch on a length."""
        return self(zero_padding(x, lengths))


class Context(nn.Module):
    """Maps latents (batch, frames, latent_dim) and a state to contexts and the next state.

    The state starts as None, and lets a long recording come in pieces. A grid's context has none: it maps
    (batch, rows, cols, latent_dim) to contexts alone. A built-in one is made by `from_spec(network,
    latent_dim)`.
    """

    field: int | None = None
    """How many latents, or rows of them, a context depends on. None means all."""
    passed_on = 0
    """How many numbers of its latent each context holds as they are, after its own."""

    def portable(self, latent: Tensor, frames: Tensor) -> Tensor:
        """Compute a sequence's contexts in operations that ONNX has, with no loop or branch on a length."""
        return self(latent)[0]

"""The GRU and LSTM contexts."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from encoders.networks.base import Context
from encoders.networks.catalogue import NetworkSpec
from encoders.networks.gru import can_loop, run_gru
from encoders.networks.numerics import full_precision
from encoders.networks.recurrence import can_fuse_loop, run_fused

# Where ONNX keeps each of torch's gates.
GATE_ORDER = {"GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}


class RecurrentContext(Context):
    """This is a GRU or an LSTM, whose state is torch's own."""

    def __init__(self, cell: str, latent_dim: int, dim: int, layers: int) -> None:
        super().__init__()
        self.rnn = {"gru": nn.GRU, "lstm": nn.LSTM}[cell](latent_dim, dim, layers, batch_first=True)

    @classmethod
    def from_spec(cls, network: NetworkSpec, latent_dim: int) -> Self:
        """Build it from a model's settings, for latents of this width."""
        return cls(network.context, latent_dim, network.context_dim, network.context_depth)

    def forward(self, latent: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        """Map latents (batch, frames, latent_dim) and a state to contexts and the next state."""
        if state is None and can_fuse_loop(self.rnn, latent):
            # Only an update is fused, and it has no use for a state.
            return run_fused(self.rnn, latent), None
        if isinstance(self.rnn, nn.GRU) and can_loop(self.rnn, latent):
            return run_gru(self.rnn, latent, state)
        if latent.is_cpu and isinstance(self.rnn, nn.LSTM) and torch.is_autocast_enabled("cpu"):
            return self.rnn(latent, state)
        # Autocast would pick float16 for cuDNN's recurrence, whose gradients then need loss scaling.
        with full_precision(latent.device):
            return self.rnn(latent.to(self.rnn.get_parameter("weight_ih_l0").dtype), state)

    def portable(self, latent: Tensor, frames: Tensor) -> Tensor:
        """Use ONNX's own operator. Traced, torch's would be unrolled to one length."""
        rnn = self.rnn
        x, order, size = latent.transpose(0, 1), GATE_ORDER[rnn.mode], rnn.hidden_size
        for layer in range(rnn.num_layers):
            inputs, hidden, *biases = (
                torch.cat(
                    [getattr(rnn, f"{name}_l{layer}")[gate * size : (gate + 1) * size] for gate in order]
                )[None]
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            )
            options: dict[str, Any] = {"hidden_size": size} | (
                {"linear_before_reset": 1} if rnn.mode == "GRU" else {}
            )
            shape = (x.shape[0], 1, x.shape[1], size)
            x = torch.onnx.ops.symbolic(
                rnn.mode, (x, inputs, hidden, torch.cat(biases, 1)), options, dtype=x.dtype, shape=shape
            )[:, 0]
        return x.transpose(0, 1)

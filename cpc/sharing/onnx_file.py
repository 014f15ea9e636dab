"""A model as one ONNX file."""

from pathlib import Path

import torch
from torch import Tensor, nn

from cpc.features.finite import require_finite
from cpc.modalities.bench import on_bench
from cpc.sharing.onnx_writing import require_onnx, write_onnx
from encoders.models.base import Model
from encoders.models.build import ModelOrRun, as_model
from encoders.models.storage import fingerprint


def export_onnx(run: ModelOrRun, out: Path, overwrite: bool) -> float:
    """Write the file, and give its largest difference from torch on noise of another shape."""
    model = as_model(run)
    model.require_own("Export to ONNX")
    require_onnx(out, overwrite)
    with on_bench(model, torch.device("cpu")) as bench:
        traced, other = bench.portable_noise(3, 300), bench.portable_noise(2, 71)
        expected = [require_finite(each) for each in model(*other.values())[:2]]
    outputs = ["latent", "context", "frames"][: 1 + len(traced)]
    facts = model.input_facts() | {"model": fingerprint(model)}
    return write_onnx(_Portable(model), traced, other, outputs, expected, facts, model, out)


class _Portable(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.model.portable(*inputs)

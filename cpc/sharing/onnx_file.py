"""Write a model as one ONNX file, after checking it against torch."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from cpc.features.finite import require_finite
from cpc.modalities.bench import on_bench, worst
from cpc.runtime.outputs import claim
from encoders.errors import InputError
from encoders.extras import require_extra
from encoders.io.files import write_atomically
from encoders.models.base import Model
from encoders.models.build import ModelOrRun, as_model
from encoders.models.storage import fingerprint
from encoders.networks.custom import BUILT_IN

OPSET = 18
# Of the features' largest value. Beyond it, the export is wrong, not rounded.
LARGEST_ERROR = 1e-3


def export_onnx(run: ModelOrRun, out: Path, overwrite: bool) -> float:
    """Write the file, and give its largest difference from torch on noise of another shape."""
    require_extra("onnx", "Exporting to ONNX", "onnx", "onnxscript", "onnxruntime")
    import onnx
    import onnxruntime

    model = as_model(run)
    model.require_own("Export")
    claim(out.parent, [out.name], overwrite)
    with on_bench(model, torch.device("cpu")) as bench:
        traced, other = bench.portable_noise(3, 300), bench.portable_noise(2, 71)
        expected = [require_finite(each) for each in model(*other.values())[:2]]
    # An axis on which the two examples differ may have any size.
    shapes = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis in range(x.ndim) if x.shape[axis] != other[name].shape[axis]}
        for name, x in traced.items()
    )
    outputs, facts = ["latent", "context", "frames"][: 1 + len(traced)], model.input_facts()
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _blaming_own_modules(model):
        program = torch.onnx.export(
            _Portable(model).eval(),
            tuple(traced.values()),
            input_names=list(traced),
            output_names=outputs,
            dynamic_shapes=(shapes,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    onnx.helper.set_model_props(
        proto, {name: str(value) for name, value in (facts | {"model": fingerprint(model)}).items()}
    )
    content = proto.SerializeToString()
    with _blaming_own_modules(model):
        found = onnxruntime.InferenceSession(content).run(
            outputs[:2], {name: x.numpy() for name, x in other.items()}
        )
    error = worst(
        [float((torch.from_numpy(a) - b).abs().max()) for a, b in zip(found, expected, strict=True)]
    )
    if not error <= LARGEST_ERROR * max(float(each.abs().max()) for each in expected):
        raise InputError(
            f"The ONNX model differs from torch by {error:.2g}, so it was not written. Update torch "
            "and onnxscript."
        )
    write_atomically(out, content)
    return error


class _Portable(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.model.portable(*inputs)


@contextmanager
def _blaming_own_modules(model: Model) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The exporter and ONNX Runtime raise many types.
        if model.custom == BUILT_IN:
            raise
        cause = " ".join(str(error.__cause__ or error).split())[:300]
        raise InputError(f"Your own module does not export to ONNX for input of any size: {cause}") from error

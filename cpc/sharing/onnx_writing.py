"""Trace a module into one ONNX file, which is written only if ONNX Runtime agrees with torch."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from cpc.modalities.bench import worst
from cpc.runtime.outputs import claim
from encoders.errors import InputError
from encoders.extras import require_extra
from encoders.io.files import write_atomically
from encoders.messages import one_line
from encoders.models.base import Model
from encoders.networks.custom import BUILT_IN

OPSET = 18
# Of an output's largest value. Beyond it, the export is wrong, not rounded.
LARGEST_ERROR = 1e-3


def require_onnx(out: Path, overwrite: bool) -> None:
    """Refuse before any work if the libraries are missing, or the file is there."""
    require_extra("onnx", "Exporting to ONNX", "onnx", "onnxscript", "onnxruntime")
    claim(out.parent, [out.name], overwrite)


def write_onnx(
    module: nn.Module,
    traced: Mapping[str, Tensor],
    other: Mapping[str, Tensor],
    outputs: Sequence[str],
    expected: Sequence[Tensor],
    facts: Mapping[str, object],
    model: Model,
    out: Path,
) -> float:
    """Write the file, and give the largest difference of its first outputs from those `expected`.

    `module` takes its inputs as one tuple. It is checked on `other`, and an axis on which that differs from
    `traced` may have any size.
    """
    import onnx
    import onnxruntime

    shapes = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis in range(x.ndim) if x.shape[axis] != other[name].shape[axis]}
        for name, x in traced.items()
    )
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _blaming_other_code(model):
        program = torch.onnx.export(
            module.eval(),
            tuple(traced.values()),
            input_names=list(traced),
            output_names=list(outputs),
            dynamic_shapes=(shapes,),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    onnx.helper.set_model_props(proto, {name: str(value) for name, value in facts.items()})
    content, inputs = proto.SerializeToString(), {name: x.numpy() for name, x in other.items()}
    with _blaming_other_code(model):
        found = onnxruntime.InferenceSession(content).run(list(outputs[: len(expected)]), inputs)
    errors = [float((torch.from_numpy(a) - b).abs().max()) for a, b in zip(found, expected, strict=True)]
    if not all(
        error <= LARGEST_ERROR * each.abs().max() for error, each in zip(errors, expected, strict=True)
    ):
        raise InputError(
            f"The ONNX model differs from torch by {worst(errors):.2g}, so it was not written. Update torch "
            "and onnxscript."
        )
    write_atomically(out, content)
    return worst(errors)


@contextmanager
def _blaming_other_code(model: Model) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The exporter and ONNX Runtime raise many types.
        if model.custom == BUILT_IN and model.name is None:
            raise
        cause = one_line(error.__cause__ or error)
        raise InputError(
            f"{model.name or 'Your own module'} does not export to ONNX for input of any size: {cause}."
        ) from error

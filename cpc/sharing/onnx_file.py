"""Write a model as one ONNX file, after checking it against torch."""

import json
import logging
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.bench import Bench, worst
from cpc.modalities.source import require_finite
from cpc.runtime.outputs import claim
from cpc.sharing.portable import PortableImage, PortableSequence
from encoders.errors import InputError
from encoders.extras import require_extra
from encoders.io.files import write_atomically
from encoders.models.build import Model
from encoders.models.sequence import SequenceModel
from encoders.models.storage import fingerprint, load

OPSET = 18
# Of the features' largest value. Beyond it, the export is wrong, not rounded.
LARGEST_ERROR = 1e-3


def export_onnx(run: Path, out: Path, overwrite: bool) -> float:
    """Returns the largest difference from torch, on noise of another shape than the traced one."""
    require_extra("onnx", "Exporting to ONNX", "onnx", "onnxscript", "onnxruntime")
    import onnx
    import onnxruntime

    model = load(run)
    claim(out.parent, [out.name], overwrite)
    traced, other = _example(model, 3, 300), _example(model, 2, 71)
    with torch.no_grad():
        expected = [require_finite(each) for each in model(*other.values())[:2]]
    facts: dict[str, object]
    shapes: tuple[object, ...]
    dynamic = torch.export.Dim.DYNAMIC
    if isinstance(model, SequenceModel):
        portable: torch.nn.Module = PortableSequence(model)
        shapes, outputs = ({0: dynamic, 1: dynamic}, {0: dynamic}), ["latent", "context", "frames"]
        facts = {
            "sample_rate": model.sample_rate,
            "hop": model.geometry.hop,
            "min_samples": model.geometry.min_samples,
        }
        facts |= {"first_frame_seconds": float(model.frame_times(1))}
        lists = {"signals": model.spec.series.signals, "vocabulary": model.spec.text.vocabulary}
        facts |= {name: json.dumps(values) for name, values in lists.items() if values}
    else:
        portable, shapes, outputs = PortableImage(model), ({0: dynamic},), ["latent", "context"]
        facts = {"image_size": model.image_size, "short_side": model.spec.image.short_side}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            portable.eval(),
            tuple(traced.values()),
            input_names=list(traced),
            output_names=outputs,
            dynamic_shapes=shapes,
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
    found = onnxruntime.InferenceSession(content).run(
        outputs[:2], {name: each.numpy() for name, each in other.items()}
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


def _example(model: Model, items: int, frames: int) -> dict[str, Tensor]:
    bench = Bench(model, torch.device("cpu"))
    if not isinstance(model, SequenceModel):
        return {"x": torch.rand(items, 3, model.image_size, model.image_size, generator=bench.generator)}
    x = model.checked(F.pad(bench.noise(items, frames), (0, 0, 0, 1)))
    samples = x.shape[1]
    return {"x": x, "lengths": torch.linspace(samples // 2, samples, items).long()}

"""Run an exported predictor with ONNX Runtime and NumPy alone.

    cpc export predictor --out whole.onnx
    cpc export predictor --out streaming.onnx --stream
    python examples/onnx_predictor.py whole.onnx input.npy

The array is (time, channels) at the rate in the file's metadata. An image is (3, size, size) in 0..1.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnxruntime


def names(session: Any, outputs: dict[str, np.ndarray]) -> list[str]:
    """Name the likeliest class of each row, or call it unknown."""
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
    return np.where(
        outputs.get("novelty", 0) > 1, "unknown", classes[outputs["probabilities"].argmax(1)]
    ).tolist()


def run(session: Any, **inputs: np.ndarray) -> dict[str, np.ndarray]:
    """Give the outputs by name."""
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


def streamed(session: Any, chunks: Iterable[np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    """Yield the outputs for the windows that each chunk completes, which may be none."""
    state = None
    for chunk in chunks:
        outputs = run(session, x=chunk, state=chunk[:0] if state is None else state)
        state = outputs.pop("next_state")
        yield outputs


def main(file: str, array: str) -> None:
    """Print the class of the whole input, or with the streaming form each change of class."""
    session, x = onnxruntime.InferenceSession(file), np.load(array).astype(np.float32)
    if len(session.get_inputs()) == 1:
        print(names(session, run(session, x=x[None]))[0])
        return
    facts, before = session.get_modelmeta().custom_metadata_map, None
    chunks = (x[first : first + 1024] for first in range(0, len(x), 1024))  # As a microphone would give them.
    for number, name in enumerate(
        name for each in streamed(session, chunks) for name in names(session, each)
    ):
        if name != before:
            centre = number * int(facts["step"]) + int(facts["window"]) / 2
            print(f"{centre / float(facts['sample_rate']):.2f} s: {name}")
        before = name


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A predictor as one ONNX file: input in, probabilities out. Its streaming form also passes a state on."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import stats
from torch import Tensor, nn

from cpc.adaptation.config import HEADS
from cpc.adaptation.fitted import USUAL_COVERAGE
from cpc.adaptation.predictor_parts import Parts
from cpc.adaptation.windows import step_of, window_of
from cpc.data.config import DataConfig
from cpc.evaluation.featurisers import Featuriser
from cpc.evaluation.network_features import NetworkFeatures
from cpc.evaluation.wording import JOINED
from cpc.heads.novelty import Novelty
from cpc.heads.ridge import predictive
from cpc.modalities.bench import on_bench
from cpc.modalities.sequence_source import along_time
from cpc.modalities.source import Source, open_source
from cpc.sharing.onnx_writing import require_onnx, write_onnx
from encoders.errors import InputError
from encoders.models.storage import fingerprint


def export_predictor(parts: Parts, out: Path, overwrite: bool, streams: bool, seconds: float | None) -> float:
    """Write the file, and give its largest difference from torch on noise of another shape."""
    source = open_source(parts.backbone.model, DataConfig())
    featurisers = parts.featurisers(source)
    model, window = _reading_model(parts, source, featurisers), parts.window
    if streams or seconds is not None:
        along_time(source, "--stream" if streams else "--seconds")
        window = parts.usual_window() if seconds is None else window_of(source, seconds)
    require_onnx(out, overwrite)
    module: nn.Module = (whole := _Whole(parts, featurisers))
    with on_bench(model, torch.device("cpu")) as bench:
        traced, other = ({"x": bench.portable_noise(*size)["x"]} for size in ((3, 300), (2, 71)))
        windows = other["x"]
        if window and streams:
            noise = bench.portable_noise(1, 4 * int(model.geometry.frames(window)) + 300)["x"][0]
            traced = {"x": noise[: 2 * window + 3], "state": noise[-5:].clone()}
            other = {"x": noise[3 : 3 * window + 5], "state": noise[:3].clone()}
            module, windows = (
                _Streaming(whole, window),
                noise[: 3 * window + 5].unfold(0, window, step_of(window)).mT,
            )
        # ONNX's recurrence does not run in torch, so a sequence's answers come from the predictor itself.
        expected = _answers(parts, featurisers, windows) if source.has_time else whole(windows)
    outputs = [*whole.outputs, *["next_state"] * streams]
    facts = model.input_facts() | {"model": fingerprint(model), "label": parts.label}
    if parts.classes:
        facts |= {"classes": json.dumps(parts.classes), "background": parts.background or ""}
    if window:
        facts |= {"window": window, "step": step_of(window)}
        facts |= {"threshold": parts.rule.threshold, "penalty": parts.rule.penalty}
    return write_onnx(module, traced, other, outputs, expected, facts, model, out)


def _answers(parts: Parts, featurisers: list[Featuriser], windows: Tensor) -> tuple[Tensor, ...]:
    answers, novelties = parts.answers(
        np.hstack([each.vectors_of(list(windows.numpy())) for each in featurisers])
    )
    found = answers.T if parts.classes is None else [answers, *[novelties] * bool(parts.fitted.novelty)]
    return tuple(map(torch.tensor, found))


def _reading_model(parts: Parts, source: Source, featurisers: list[Featuriser]) -> Any:
    """The one whose input the file takes."""
    row = parts.features.removeprefix(JOINED)
    readers = {each.own if isinstance(each, NetworkFeatures) else source for each in featurisers}
    networks = [each.model for each in featurisers if isinstance(each, NetworkFeatures) and each.model]
    if parts.head not in HEADS:
        raise InputError("An in-context head does not export to ONNX. Run cpc adapt again with --head ridge.")
    if len(readers) > 1 or (row in ("input", "classic") and row not in source.portable_features):
        raise InputError(
            f"The features {parts.features} do not export to ONNX. Run cpc adapt again with --features auto."
        )
    for network in networks if source.has_time else ():
        network.require_own("Export of a predictor over time")
    return readers.pop().model


class _Whole(nn.Module):
    """Does the work of `Parts.answers` in torch, from the input on."""

    def __init__(self, parts: Parts, featurisers: list[Featuriser]) -> None:
        super().__init__()
        self._featurisers, self._parts, fitted = featurisers, parts, parts.fitted
        self.networks = nn.ModuleList(each.model for each in (parts.backbone, parts.other) if each)
        self._head = {name: _tensor(each) for name, each in vars(fitted.head).items() if name.endswith("_")}
        self._mean, self._scale = map(_tensor, fitted.normaliser)
        self._novelty = fitted.novelty and Novelty(*map(_tensor, fitted.novelty))
        self.outputs = ["probabilities", *["novelty"] * bool(self._novelty)]
        if parts.classes is None:
            self.outputs = ["prediction", "low", "high"]
            quantile = stats.t.interval(USUAL_COVERAGE, fitted.head.rows_[0] - 1)[1]
            self._reach = float(quantile / fitted.calibration)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        x = (
            torch.cat([each.portable(inputs[0]) for each in self._featurisers], 1) - self._mean
        ) / self._scale
        head, fitted = self._head, self._parts.fitted
        if self._parts.classes is None:
            mean, scale = predictive(head, x)
            mean = fitted.target_mean + fitted.reliance * (mean - fitted.target_mean)
            return mean, mean - self._reach * scale, mean + self._reach * scale
        seen = F.normalize(x, dim=1) if fitted.to_unit_length else x
        logits = seen @ head["coef_"].T + head["intercept_"]
        if self._parts.separator is not None:
            return (logits.sigmoid(),)
        logits = logits + seen.square().sum(1, keepdim=True) * head["square_coef_"]
        probabilities = (fitted.calibration * logits).softmax(1)
        if self._novelty is None:
            return (probabilities,)
        return probabilities, self._novelty(x, torch.amin) / fitted.novelty_limit


class _Streaming(nn.Module):
    """Answers for the windows that a chunk completes. The state is the input that the next ones need."""

    def __init__(self, whole: _Whole, window: int) -> None:
        super().__init__()
        self.whole, self._window, self._step = whole, window, step_of(window)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        chunk, state = inputs
        # The zeros give a window even to a chunk that completes none, since some operators need one.
        samples = torch.cat([state, chunk, chunk.new_zeros(self._window, chunk.shape[1])])
        length = samples.shape[0] - self._window
        count = torch.sym_max(length - self._window + self._step, 0) // self._step
        starts = torch.arange(torch.sym_max(count, 1)) * self._step
        answers = self.whole(samples[starts[:, None] + torch.arange(self._window)])
        return *(each[torch.arange(count)] for each in answers), samples[
            torch.arange(count * self._step, length)
        ]


def _tensor(array: Any) -> Tensor:
    return torch.tensor(np.asarray(array, np.float32))

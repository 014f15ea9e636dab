"""How far each frame was from what the model expected."""

from typing import Any, get_args

import torch
from torch import Tensor

from cpc.modalities.surprise import Start, Surprise
from cpc.modalities.table import KINDS, modality_of
from cpc.objective.scorers import own_scorers
from encoders.errors import InputError
from encoders.models.base import Model
from encoders.models.build import ModelOrRun, as_model


def surprise(
    run: ModelOrRun,
    source: Any,
    *,
    start_from: Start = "marginal",
    sample_rate: float | None = None,
    **reading: Any,
) -> Tensor:
    """Measure how far each frame of a file or array was from the model's prediction. The result is (frames,).

    For tokens it is -log p in nats, so its sum is that of the whole sequence; `start_from` is the
    distribution of the first. For anything else it is the cosine distance from the predictions to the
    latent, from 0 to 2. The other arguments are those of `embed`.

        oddest_frame = cpc.surprise("runs/sensors", "pump.csv").argmax()
    """
    measure = measure_of(as_model(run), start_from)
    return torch.cat(list(measure.over(measure.model.read(source, sample_rate, **reading))))


def measure_of(model: Model, start: Start) -> Surprise:
    """Give the measure of the model's kind, with the scorers of its run."""
    model.require_own("Surprise")
    if (measure := modality_of(model.spec.kind).surprise) is None:
        raise InputError(
            f"Surprise is measured along time, which {KINDS[model.spec.kind].item}s do not have."
        )
    if model.spec.network.is_masked:
        raise InputError("Surprise needs a model that predicts what comes next: --objective causal.")
    if start not in get_args(Start):
        raise InputError(f"--start-from must be marginal, uniform or stationary, not {start!r}.")
    return measure(model, own_scorers(model), start)

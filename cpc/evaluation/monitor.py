"""A quick probe for use during training. It fits on train and scores on val, and never reads test."""

from dataclasses import replace

import torch

from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.logistic import FIRST_PENALTY, LogisticProblem
from cpc.evaluation.rows import ProbeRows
from cpc.evaluation.sampling import QUICK, Budget
from encoders.models.base import Model
from encoders.networks.numerics import evaluating


class ValidationProbe:
    """Probes a model while it trains. The penalty is fixed, because val is taken for the score."""

    def __init__(self, model: Model, config: ProbeConfig, budget: Budget = QUICK) -> None:
        self._model, self._rows = model, ProbeRows(model, config, budget=budget)
        task = self._rows.task
        self._rows.task = replace(
            task,
            labelled=[each for each in task.labelled if each.recording.split != "test"],
            labels=task.labels[: task.sizes[0] + task.sizes[1]],
            sizes=[*task.sizes[:2], 0],
        )

    def accuracy(self, device: torch.device) -> float:
        """Score the model as it is now."""
        with evaluating(self._model):
            ((_, store),) = self._rows.stores(device, None, ["model"])
        task = self._rows.task
        (train, val, _), (train_y, val_y, _) = task.ranges, task.labels.split(task.sizes)
        classifier = LogisticProblem(store.read(train), train_y, device).fit(FIRST_PENALTY)
        return float((classifier.logits(store.read(val)).argmax(1) == val_y).double().mean())

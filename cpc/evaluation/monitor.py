"""A quick probe for use during training. It fits on train and scores on val, and never reads test."""

import torch

from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.featurisers import NetworkFeatures, choices
from cpc.evaluation.logistic import FIRST_PENALTY, LogisticProblem
from cpc.evaluation.rows import ProbeRows
from cpc.evaluation.sampling import QUICK, Budget
from encoders.models.base import Model
from encoders.networks.numerics import evaluating


class ValidationProbe:
    """Probes a model while it trains. Nothing is tuned, because val is taken for the score."""

    def __init__(self, model: Model, config: ProbeConfig, budget: Budget = QUICK) -> None:
        self._model, self._rows = model, ProbeRows(model, config, budget=budget, tests=False)
        self._variant = choices(model, config.layer, self._rows.pool)[0]

    def accuracy(self, device: torch.device) -> float:
        """Score the model as it is now."""
        features = NetworkFeatures(self._rows.source, self._model, [self._variant], self._rows.is_whole)
        with evaluating(self._model):
            store = self._rows.fill({"": features}, device)[""]
        task = self._rows.rounds[0].task
        (train, val, _), (train_y, val_y, _) = task.ranges, task.labels.split(task.sizes)
        classifier = LogisticProblem(store.read(train), train_y, device).fit(FIRST_PENALTY)
        return float((classifier.logits(store.read(val)).argmax(1) == val_y).double().mean())

"""A quick probe for use during training. It fits on train and scores on val, and never reads test."""

import torch

from cpc.evaluation.config import ProbeConfig
from cpc.evaluation.logistic import FIRST_PENALTY, LogisticProblem
from cpc.evaluation.network_features import NetworkFeatures, choices
from cpc.evaluation.precision import mean_precision
from cpc.evaluation.rows import ProbeRows
from cpc.evaluation.sampling import QUICK, Budget
from cpc.evaluation.set_ridge import SetRidge
from encoders.models.base import Model
from encoders.networks.numerics import evaluating

SET_PENALTY = 0.1


class ValidationProbe:
    """Probes a model while it trains. Nothing is tuned, because val is taken for the score."""

    def __init__(self, model: Model, config: ProbeConfig, budget: Budget = QUICK) -> None:
        self._model, self._rows = model, ProbeRows(model, config, budget=budget, tests=False)
        self._variant = choices(model, config.layer, self._rows.pool)[0]

    def accuracy(self, device: torch.device, later: Model | None = None) -> float:
        """Score the model as it is now, or a `later` copy of it.

        For items with several labels, the score is mean average precision.
        """
        model = self._model if later is None else later
        features = NetworkFeatures(
            self._rows.source, model, [self._variant], self._rows.is_whole, caches=False
        )
        with evaluating(model):
            store = self._rows.fill({"": features}, device)[""]
        task = self._rows.rounds[0].task
        (train, val, _), (train_y, val_y, _) = task.ranges, task.labels.split(task.sizes)
        if task.is_of is not None:
            ridge = SetRidge(lambda: iter([store.read(train)]), task.is_of[: train.stop])
            scores = ridge.fit(SET_PENALTY).logits(store.read(val)).numpy()
            return mean_precision(scores, task.is_of[val.start : val.stop].numpy())
        classifier = LogisticProblem(store.read(train), train_y, device).fit(FIRST_PENALTY)
        return float((classifier.logits(store.read(val)).argmax(1) == val_y).double().mean())

"""Windows of series, and their two views."""

import numpy as np
from torch import Tensor

from cpc.config.training import TrainConfig
from cpc.data.windows import HostBatch
from cpc.modalities.series.augment import axis_groups, draw_time_warp, draw_variation, vary, warp_time
from cpc.runtime.randomness import Purpose, generator
from cpc.training.sequence_feed import SequenceFeed
from cpc.training.staging import Inputs, under
from encoders.models.series import SeriesModel


class SeriesFeed(SequenceFeed):
    def __init__(self, config: TrainConfig, model: SeriesModel) -> None:
        super().__init__(config, model)
        self._groups = axis_groups(model.signals, config.series_augment.axes)

    def inputs(self, batch: HostBatch, step: int) -> dict[str, np.ndarray]:
        augment, seed, plan = self.config.series_augment, self.config.model.seed, {}
        if augment.time_warp:
            # Both views share it, or a target would not be the moment that its context predicts.
            least = self.model.encoder.geometry.samples(self.config.objective.steps[0] + 1)
            plan["time_warp"], lengths = draw_time_warp(
                batch.lengths,
                batch.x.shape[1],
                augment.time_warp,
                least,
                generator(seed, Purpose.TIME_WARP, step),
            )
            batch = batch._replace(lengths=lengths)
        for view, purpose in (("context", Purpose.CONTEXT_VIEW), ("target", Purpose.TARGET_VIEW)):
            draws = draw_variation(augment, self._groups, batch.x.shape, generator(seed, purpose, step))
            plan |= {f"{view}/{name}": values for name, values in draws.items()}
        return plan | super().inputs(batch, step) | {"lengths": batch.lengths}

    def views(self, plan: Inputs) -> tuple[Tensor, Tensor]:
        x, scaler = plan["x"], self.model.encoder.scaler
        x = warp_time(x, plan["time_warp"]) if "time_warp" in plan else x
        context, target = (
            vary(x, scaler.mean, scaler.deviation, under(plan, v)) for v in ("context/", "target/")
        )
        return context, target

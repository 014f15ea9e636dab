"""The two views of a batch of series."""

import numpy as np
from torch import Tensor

from cpc.data.batch import Batch
from cpc.data.sampler import HostBatch
from cpc.modalities.augmenter import Augmenter
from cpc.modalities.sequence_setup import least_to_predict
from cpc.modalities.series.augment import axis_groups, draw_time_warp, draw_variation, vary
from cpc.runtime.randomness import Purpose, generator
from encoders.networks.layers import at_places


class SeriesAugmenter(Augmenter):
    """Both views share one time warp, or a target would not be the moment that its context predicts."""

    def draw(self, drawn: HostBatch, step: int) -> Batch[np.ndarray]:
        augment, seed, shape = self.config.series_augment, self.config.model.seed, drawn.x.shape
        groups = axis_groups(self.model.signals, augment.axes)
        context, target = (
            draw_variation(augment, groups, shape, generator(seed, purpose, step))
            for purpose in (Purpose.CONTEXT_VIEW, Purpose.TARGET_VIEW)
        )
        if augment.time_warp:
            least = least_to_predict(self.config, self.model)
            rng = generator(seed, Purpose.TIME_WARP, step)
            context["time_warp"], lengths = draw_time_warp(
                drawn.lengths, shape[1], augment.time_warp, least, rng
            )
            drawn = drawn._replace(lengths=lengths)
        batch = super().draw(drawn, step)
        if augment.time_warp and drawn.teacher is not None:  # The teacher has seen the series unwarped.
            centres = self.model.geometry.centres(np.arange(batch.ids.shape[1]))
            moments = context["time_warp"][:, centres.astype(int)] + centres % 1
            batch = batch._replace(teacher_places=drawn.teacher.places(moments))
        return batch._replace(lengths=drawn.lengths, context_draws=context, target_draws=target)

    def views(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        x, scaler = batch.x, self.model.encoder.scaler
        x = at_places(x, batch.context_draws["time_warp"]) if "time_warp" in batch.context_draws else x
        return vary(x, scaler.mean, scaler.deviation, batch.context_draws), vary(
            x, scaler.mean, scaler.deviation, batch.target_draws
        )

"""Windows of series, and their two views."""

import numpy as np

from cpc.data.series_augment import vary, warp_time
from cpc.data.windows import Batch
from cpc.training.config import TrainConfig
from cpc.training.randomness import Purpose, generator
from cpc.training.sequence_feed import SequenceFeed
from encoders.series_model import SeriesModel


class SeriesFeed(SequenceFeed):
    def __init__(self, config: TrainConfig, model: SeriesModel) -> None:
        super().__init__(config, model)
        axes = [model.signals.index(name) for name in config.series_augment.axes if name in model.signals]
        self._groups = np.array(axes[: len(axes) // 3 * 3], int).reshape(-1, 3)
        self.follow_model()

    def follow_model(self) -> None:
        # A copy on the host, so that no update waits for a GPU.
        scaler = self.model.encoder.scaler
        self._mean, self._deviation = (
            each.numpy(force=True).copy() for each in (scaler.mean, scaler.deviation)
        )

    def inputs(self, batch: Batch, step: int) -> dict[str, np.ndarray]:
        augment, seed = self.config.series_augment, self.config.model.seed
        if augment.time_warp:
            # Both views share it, or a target would not be the moment that its context predicts.
            least = self.model.encoder.geometry.samples(self.config.objective.steps[0] + 1)
            x, lengths = warp_time(
                batch.x, batch.lengths, augment.time_warp, least, generator(seed, Purpose.TIME_WARP, step)
            )
            batch = batch._replace(x=x, lengths=lengths)
        plan = super().inputs(batch, step) | {"lengths": batch.lengths}
        if augment.scale or augment.signal_jitter or (augment.turn and len(self._groups)):
            for name, purpose in (("x", Purpose.CONTEXT_VIEW), ("target", Purpose.TARGET_VIEW)):
                plan[name] = vary(
                    batch.x,
                    augment,
                    self._groups,
                    self._mean,
                    self._deviation,
                    generator(seed, purpose, step),
                )
        return plan

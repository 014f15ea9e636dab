"""Noise for a model of series."""

from torch import Tensor, nn

from cpc.modalities.bench import Bench
from cpc.modalities.settings import Settings
from encoders.io.tables.sheet import positional_names


class SeriesBench(Bench):
    """Noise has each signal's own mean and scale."""

    @staticmethod
    def settings_for(encoder: nn.Module, channels: int) -> Settings:
        return {"signals": positional_names(channels)}

    def in_its_units(self, x: Tensor) -> Tensor:
        scaler = self.model.encoder.scaler
        return scaler.mean.cpu() + 5 * scaler.deviation.cpu() * x

"""All that shared code may ask of a kind of input."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cpc.config.training import TrainConfig
from cpc.data.config import DataConfig
from cpc.modalities.augmenter import Augmenter
from cpc.modalities.bench import Bench
from cpc.modalities.classic import Classic
from cpc.modalities.pretrained_encoder import Pieces
from cpc.modalities.setup import Setup
from cpc.modalities.source import Source
from cpc.modalities.surprise import Start, Surprise
from cpc.objective.infonce import InfoNCE
from encoders.networks.custom import CustomModules
from encoders.spec import ModelSpec


class Modality(NamedTuple):
    """Holds what one kind's folder provides."""

    set_up: Callable[[TrainConfig, Any, CustomModules], Setup]
    """Reads the data, or the Dataset if that is not None, and builds and calibrates the model."""
    augmenter: Callable[[TrainConfig, Any], Augmenter]
    """Makes the two views of a training batch for this model."""
    source: Callable[[Any, DataConfig, bool], Source]
    """Opens data for a trained model, with or without completing its splits."""
    classic: type[Classic]
    """Computes the features that need no pretraining, as the baseline."""
    bench: type[Bench]
    """Feeds a model noise, for the audit."""
    surprise: Callable[[Any, InfoNCE, Start], Surprise] | None
    """Measures how unexpected each frame is. It is None where there is no time."""
    pieces: Callable[[Any, ModelSpec], Pieces] | None = None
    """Makes an encoder of a pretrained model from elsewhere, if this kind has any."""

"""The feed for each kind of model."""

from cpc.training.audio_feed import AudioFeed
from cpc.training.config import TrainConfig
from cpc.training.image_feed import ImageFeed
from cpc.training.sequence_feed import SequenceFeed
from cpc.training.series_feed import SeriesFeed
from cpc.training.token_feed import LexinvariantFeed, TokenFeed
from encoders.image_model import ImageModel
from encoders.model import Model
from encoders.series_model import SeriesModel
from encoders.token_model import TokenModel

Feed = SequenceFeed | ImageFeed


def make_feed(config: TrainConfig, model: Model) -> Feed:
    if isinstance(model, ImageModel):
        return ImageFeed(config, model)
    if isinstance(model, SeriesModel):
        return SeriesFeed(config, model)
    if isinstance(model, TokenModel):
        return (LexinvariantFeed if model.is_lexinvariant else TokenFeed)(config, model)
    return AudioFeed(config, model)

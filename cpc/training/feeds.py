"""The feed for each kind of model."""

from cpc.config.training import TrainConfig
from cpc.training.audio_feed import AudioFeed
from cpc.training.image_feed import ImageFeed
from cpc.training.sequence_feed import SequenceFeed
from cpc.training.series_feed import SeriesFeed
from cpc.training.token_feed import LexinvariantFeed, TokenFeed
from encoders.models.build import Model
from encoders.models.image import ImageModel
from encoders.models.series import SeriesModel
from encoders.models.tokens import TokenModel

Feed = SequenceFeed | ImageFeed


def make_feed(config: TrainConfig, model: Model) -> Feed:
    if isinstance(model, ImageModel):
        return ImageFeed(config, model)
    if isinstance(model, SeriesModel):
        return SeriesFeed(config, model)
    if isinstance(model, TokenModel):
        return (LexinvariantFeed if model.is_lexinvariant else TokenFeed)(config, model)
    return AudioFeed(config, model)

"""What the rest of the project uses of this folder."""

from cpc.modalities.modality import Modality
from cpc.modalities.series.audit import SeriesBench
from cpc.modalities.series.augmenter import SeriesAugmenter
from cpc.modalities.series.classic import MiniRocket
from cpc.modalities.series.setup import set_up_series
from cpc.modalities.series.source import SeriesSource
from cpc.modalities.surprise import Surprise

MODALITY = Modality(set_up_series, SeriesAugmenter, SeriesSource, MiniRocket, SeriesBench, Surprise)

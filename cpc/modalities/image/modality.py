"""What the rest of the project uses of this folder."""

from cpc.modalities.image.audit import ImageBench
from cpc.modalities.image.augmenter import ImageAugmenter
from cpc.modalities.image.classic import Histograms
from cpc.modalities.image.pretrained import Patches
from cpc.modalities.image.setup import set_up_images
from cpc.modalities.image.source import ImageSource
from cpc.modalities.modality import Modality

MODALITY = Modality(set_up_images, ImageAugmenter, ImageSource, Histograms, ImageBench, None, Patches)

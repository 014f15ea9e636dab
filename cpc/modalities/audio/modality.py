"""What the rest of the project uses of this folder."""

from cpc.modalities.audio.augmenter import AudioAugmenter
from cpc.modalities.audio.classic import Mfcc
from cpc.modalities.audio.pretrained import sound_pieces
from cpc.modalities.audio.setup import set_up_audio
from cpc.modalities.audio.source import AudioSource
from cpc.modalities.bench import Bench
from cpc.modalities.modality import Modality
from cpc.modalities.surprise import Surprise

MODALITY = Modality(set_up_audio, AudioAugmenter, AudioSource, Mfcc, Bench, Surprise, sound_pieces)

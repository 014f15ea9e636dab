"""What the rest of the project uses of this folder."""

from cpc.modalities.augmenter import Augmenter
from cpc.modalities.modality import Modality
from cpc.modalities.tokens.audit import TokenBench
from cpc.modalities.tokens.classic import TfIdf
from cpc.modalities.tokens.pretrained import TextPieces
from cpc.modalities.tokens.setup import set_up_tokens
from cpc.modalities.tokens.source import TokenSource
from cpc.modalities.tokens.surprise import token_surprise

MODALITY = Modality(set_up_tokens, Augmenter, TokenSource, TfIdf, TokenBench, token_surprise, TextPieces)

"""The table of the kinds of input. Each name is also that of a folder here, which exports `MODALITY`."""

from importlib import import_module
from typing import TYPE_CHECKING

from cpc.modalities.audio.settings import AUDIO
from cpc.modalities.image.settings import IMAGE
from cpc.modalities.series.settings import SERIES
from cpc.modalities.tokens.settings import TOKENS

if TYPE_CHECKING:
    from cpc.modalities.modality import Modality

KINDS = {"audio": AUDIO, "image": IMAGE, "series": SERIES, "tokens": TOKENS}


def modality_of(kind: str) -> "Modality":
    """Import the code of a kind. It needs torch, which the table itself does not."""
    return import_module(f"cpc.modalities.{kind}.modality").MODALITY

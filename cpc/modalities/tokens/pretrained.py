"""A pretrained model of text as the encoder of short pieces."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from cpc.modalities.pretrained_encoder import SequencePieces
from encoders.spec import ModelSpec


class TextPieces(SequencePieces):
    """Each piece is marked as a text of its own."""

    def __init__(self, pretrained: Any, spec: ModelSpec) -> None:
        super().__init__(pretrained, spec)
        self.cut_into(spec.network.piece_frames or 1)  # Else the data decides, once it is read.

    def encode(self, pieces: Tensor) -> Tensor:
        tokeniser = self.pretrained.tokeniser
        marked = F.pad(pieces.long(), (1, 0), value=tokeniser.cls_token_id)
        return self.pretrained.net(F.pad(marked, (0, 1), value=tokeniser.sep_token_id)).last_hidden_state

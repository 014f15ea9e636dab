"""Pretrained sentence encoders of the BERT family."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from encoders.errors import InputError
from encoders.geometry import Geometry
from encoders.kinds import Layer
from encoders.models.tokens import TokenModel
from encoders.networks.catalogue import NetworkSpec
from encoders.pretrained.base import hidden_layers, load_network, loading
from encoders.pretrained.sequence import PretrainedSequence
from encoders.spec import ModelSpec, TokenSpec

LONGEST_CHUNK = 512


class SentenceTransformer(PretrainedSequence, TokenModel):
    """A frame is a token of its own tokeniser, with the marks of start and end.

    Their mean is the sentence.
    """

    def __init__(self, name: str, folder: Path) -> None:
        import transformers

        with loading(name):
            tokeniser = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        net = load_network(name, folder)
        if len(tokeniser) <= len(
            tokeniser.all_special_ids
        ):  # transformers makes one up if its files are missing.
            raise InputError(f"{name} has no tokeniser. Save one into its folder.")
        spec = ModelSpec("tokens", text=TokenSpec("words"), network=NetworkSpec("token"))
        super().__init__(name, spec, net, 1)
        self.tokeniser, self.geometry, self.size = tokeniser, Geometry(1, 1), len(tokeniser)
        self.vocabulary = tuple(tokeniser.convert_ids_to_tokens(range(1, self.size)))
        self.is_lexinvariant = self.by_sentence = False
        # RoBERTa's positions start at 2, and a chunk from within a text gets both marks added.
        self.chunk_samples = (
            min(LONGEST_CHUNK, tokeniser.model_max_length, net.config.max_position_embeddings - 2) - 2
        )

    def write(self, folder: Path) -> None:
        self.net.save_pretrained(folder)
        self.tokeniser.save_pretrained(folder)

    def numbers(self, content: str | Sequence[str], names: dict[str, int]) -> np.ndarray:
        text = content if isinstance(content, str) else " ".join(content)
        numbers = self.tokeniser(text, verbose=False)["input_ids"] if text.strip() else []
        return np.array(numbers, np.int64)[:, None]

    def _encode(self, chunks: Sequence[Tensor], layers: Sequence[Layer]) -> list[Tensor]:
        start, end = self.tokeniser.cls_token_id, self.tokeniser.sep_token_id
        added = [(int(chunk[0] != start), int(chunk[-1] != end)) for chunk in chunks]
        marked = [
            torch.tensor([*[start] * before, *chunk.tolist(), *[end] * after])
            for chunk, (before, after) in zip(chunks, added, strict=True)
        ]
        numbers = pad_sequence(marked, batch_first=True, padding_value=self.tokeniser.pad_token_id)
        mask = torch.arange(numbers.shape[1]) < torch.tensor(list(map(len, marked)))[:, None]
        output = self.net(self.placed(numbers), attention_mask=self.placed(mask), output_hidden_states=True)
        rows = torch.cat(hidden_layers(output, layers), 2)
        return [
            row[before : before + len(chunk)]
            for row, chunk, (before, _) in zip(rows, chunks, added, strict=True)
        ]

"""Read token sequences from text files, tables, arrays or a Dataset, and choose their vocabulary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from cpc.data.array_sequences import described_sequences
from cpc.data.arrays import Array
from cpc.data.cache_files import cache_folder
from cpc.data.compact import spread
from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus, dataset_items, held_corpus
from cpc.data.held import Held
from cpc.data.items import Item
from cpc.data.listing import FileTypes, list_items
from cpc.data.problems import read_each, warn_of_skipped
from cpc.data.recordings import Recording
from cpc.modalities.tokens.documents import Content, Documents, Stored, in_pieces
from encoders.errors import InputError
from encoders.io.arrays import in_parts
from encoders.io.files import naming_failures
from encoders.io.tokens import Document, looks_like_symbols, read_documents, sentences, tokenise
from encoders.kinds import ARRAY_SUFFIXES
from encoders.models.tokens import TokenModel, as_symbols
from encoders.networks.token_encoders import require_few_symbols
from encoders.spec import MAX_VOCABULARY, ModelSpec

_DESCRIPTION = "text files, tables or arrays (.txt, .log, CSV, TSV, Parquet, .npy or .npz)"
TOKEN_FILES = FileTypes("tokens", "tokens", _DESCRIPTION, are_tables=True)


def read_all_documents(config: DataConfig, spec: ModelSpec, dataset: Any = None) -> Documents:
    """Read the documents of --data, or of a Dataset."""
    found = Documents(cache_folder(config.cache_dir))

    def stored(item: Item, document: Document) -> Stored:
        content = document.content
        return found.stored(
            item, content if isinstance(content, str) else in_pieces(content), document.columns
        )

    if dataset is not None:
        found += (stored(item, Document(as_symbols(content))) for item, content in dataset_items(dataset))
        return found
    reading, files = config.reading.over(spec.read_with), list_items(config, TOKEN_FILES)
    if timed := next((file for file in files if file.start is not None or file.end is not None), None):
        raise InputError(
            f"The manifest gives {timed.path} a start or end, but tokens have no times. Remove them."
        )

    def read(file: Item) -> Iterator[Stored]:
        documents = read_documents(file.path, reading, spec.text.tokens, config.group)
        for number, document in enumerate(documents):
            array = document.key or ("row" if len(documents) > 1 else None)
            yield stored(replace(file, array=array, row=0 if document.key else number), document)

    texts, problems = read_each([f for f in files if f.path.suffix.lower() not in ARRAY_SUFFIXES], read)
    warn_of_skipped(problems, len(files))
    found += texts
    if arrays := [file for file in files if file.path.suffix.lower() in ARRAY_SUFFIXES]:
        for each in (row for array in described_sequences(arrays) for row in array.rows(_as_sequences)):
            found.append(found.stored(each.item, map(as_symbols, in_parts(each.values)), each.columns))
    if not found:
        raise InputError("The data holds no text or tokens. Check --data and --text.")
    return found


def _as_sequences(array: Array, _: list[Array]) -> np.ndarray:
    values = array.values[..., 0] if array.values.shape[1:][-1:] == (1,) else array.values
    if values.ndim > 2 or (values.dtype.kind == "f" and any((part % 1).any() for part in in_parts(values))):
        raise InputError(
            f"{array.key} in {array.file.path} must be whole numbers or text of shape (time,) or (sequences, "
            f"time), not {values.dtype} {values.shape}. For measurements, give --kind series."
        )
    return values[..., None]


def guess_unit(documents: Documents) -> str:
    """Choose between words and symbols, by what most of the documents look like."""
    votes = [looks_like_symbols(next(documents.pieces(n), "")) for n in spread(range(len(documents)), 200)]
    return "symbols" if 2 * sum(votes) > len(votes) else "words"


def count_tokens(contents: Iterable[str | Sequence[str]], unit: str) -> Counter[str]:
    """Count each different token."""
    counts: Counter[str] = Counter()
    for content in contents:
        tokens = tokenise(content, unit)
        counts.update(
            map(str.casefold, tokens) if unit == "words" and not isinstance(content, str) else tokens
        )
        if unit == "symbols" and len(counts) > MAX_VOCABULARY:
            raise InputError(
                f"The data has over {MAX_VOCABULARY:,} different symbols, the limit. Leave out times and "
                "serial numbers, or for measurements give --kind series."
            )
    return counts


def token_corpus(documents: Documents, model: TokenModel, config: DataConfig) -> Corpus:
    """Number the documents' tokens as this model does, and make a recording of each."""
    names, edges = dict[str, int](), [0]
    with naming_failures(documents.folder), TemporaryFile(dir=documents.folder) as file:
        for number, document in enumerate(documents):
            used, length = set[int](), 0
            for piece in _pieces(documents, number, model):
                numbers = model.numbers(piece, names)
                used.update(np.unique(numbers).tolist() if model.is_lexinvariant else ())
                length += file.write(numbers.astype(np.int32).tobytes()) // (4 * model.channels)
            require_few_symbols(len(used), document.item.name)
            edges.append(edges[-1] + length)
        file.write(bytes(4 * model.channels))  # An empty file cannot be mapped.
        file.flush()
        values = np.asarray(np.memmap(file, np.int32, "r")).reshape(-1, model.channels)
    # A pretrained model cuts events into tokens of its own, so labels of single events would not fit.
    held = [
        Held(item, values[start:stop], item.own_group, {} if model.name else tracks, digest=digest)
        for (item, tracks, digest, _), (start, stop) in zip(documents, pairwise(edges), strict=True)
    ]
    return held_corpus(held, config, 1, list(names) if model.is_lexinvariant else ["?", *model.vocabulary])


def _pieces(documents: Documents, number: int, model: TokenModel) -> Iterable[Content]:
    """A sentence may run on over lines, and a pretrained model marks a text's start and end."""
    return [documents.whole(number)] if model.by_sentence or model.name else documents.pieces(number)


def frames_of(recording: Recording, documents: Documents, model: TokenModel) -> Iterator[list[str]]:
    """Yield a recording's tokens or sentences, in pieces, whether or not the model knows them."""
    start, stop = recording.start, recording.start + recording.length
    for content in _pieces(documents, recording.source, model):
        if model.by_sentence:
            yield list((sentences(content) if isinstance(content, str) else content)[start:stop])
        elif stop > 0:
            tokens = tokenise(content, model.spec.text.tokens or "words")
            yield list(tokens[max(0, start) : stop])
            start, stop = start - len(tokens), stop - len(tokens)


def contents_of(corpus: Corpus, documents: Documents, model: TokenModel) -> Iterator[str | Sequence[str]]:
    """Yield what the recordings say, in pieces."""
    for recording in corpus.recordings:
        for frames in frames_of(recording, documents, model):
            yield " ".join(frames) if model.by_sentence else frames

"""Read token sequences from text files, tables, arrays or a Dataset, and choose their vocabulary."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cpc.data.array_sequences import array_sequences
from cpc.data.arrays import Array
from cpc.data.cache_files import spread, warn_of_skipped
from cpc.data.config import DataConfig
from cpc.data.corpus import Corpus, dataset_items, held_corpus
from cpc.data.held import Held, labelled, read_each
from cpc.data.items import Item
from cpc.data.listing import FileTypes, list_items
from encoders.errors import InputError
from encoders.io.tokens import Document, looks_like_symbols, read_documents, sentences, tokenise
from encoders.kinds import ARRAY_SUFFIXES
from encoders.models.tokens import TokenModel, as_symbols
from encoders.networks.token_encoders import require_few_symbols
from encoders.spec import MAX_VOCABULARY, ModelSpec

Documents = list[tuple[Item, Document]]
_DESCRIPTION = "text files, tables or arrays (.txt, .log, CSV, TSV, Parquet, .npy or .npz)"
TOKEN_FILES = FileTypes("tokens", "tokens", _DESCRIPTION, are_tables=True)


def read_all_documents(config: DataConfig, spec: ModelSpec, dataset: Any = None) -> Documents:
    """Read the documents of --data, or of a Dataset."""
    if dataset is not None:
        return [(item, Document(as_symbols(content))) for item, content in dataset_items(dataset)]
    reading, files = config.reading.over(spec.read_with), list_items(config, TOKEN_FILES)
    if timed := next((file for file in files if file.start is not None or file.end is not None), None):
        raise InputError(
            f"The manifest gives {timed.path} a start or end, but tokens have no times. Remove them."
        )

    def read(file: Item) -> Iterator[tuple[Item, Document]]:
        documents = read_documents(file.path, reading, spec.text.tokens, config.group)
        for number, document in enumerate(documents):
            array = document.key or ("row" if len(documents) > 1 else None)
            yield replace(file, array=array, row=0 if document.key else number), document

    found, problems = read_each([f for f in files if f.path.suffix.lower() not in ARRAY_SUFFIXES], read)
    warn_of_skipped(problems, len(files))
    if arrays := [file for file in files if file.path.suffix.lower() in ARRAY_SUFFIXES]:
        found += [
            (each.item, Document(as_symbols(each.values), columns=each.columns))
            for each in array_sequences(arrays, _as_sequences)
        ]
    if not found:
        raise InputError("The data holds no text or tokens. Check --data and --text.")
    return found


def _as_sequences(array: Array, _: list[Array]) -> np.ndarray:
    values = array.values[..., 0] if array.values.shape[1:][-1:] == (1,) else array.values
    if values.ndim > 2 or (values.dtype.kind == "f" and (values % 1).any()):
        raise InputError(
            f"{array.key} in {array.file.path} must be whole numbers or text of shape (time,) or (sequences, "
            f"time), not {values.dtype} {values.shape}. For measurements, give --kind series."
        )
    return values[..., None]


def guess_unit(documents: Documents) -> str:
    """Choose between words and symbols, by what most of the documents look like."""
    votes = [looks_like_symbols(document.content) for _, document in spread(documents, 200)]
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
    held, names = [], dict[str, int]()
    for item, document in documents:
        numbers = model.numbers(document.content, names)
        if model.is_lexinvariant:
            require_few_symbols(len(np.unique(numbers)), item.name)
        item, tracks = labelled(item, document.columns, slice(None))
        if model.name:  # It cuts events into tokens of its own, so labels of single events would not fit.
            tracks = {}
        # Of the text, because different texts share their numbers where their words are unknown.
        digest = hashlib.sha256(ascii(document.content).encode()).hexdigest()[:16]
        held.append(Held(item, numbers, item.own_group, tracks, digest=digest))
    return held_corpus(held, config, 1, list(names) if model.is_lexinvariant else ["?", *model.vocabulary])


def contents_of(corpus: Corpus, documents: Documents, model: TokenModel) -> Iterator[str | Sequence[str]]:
    """Yield what each recording says, whether or not the model knows its tokens."""
    for recording in corpus.recordings:
        content, span = (
            documents[recording.source][1].content,
            slice(recording.start, recording.start + recording.length),
        )
        if model.by_sentence:
            yield " ".join((sentences(content) if isinstance(content, str) else content)[span])
        else:
            yield list(tokenise(content, model.spec.text.tokens or "words")[span])

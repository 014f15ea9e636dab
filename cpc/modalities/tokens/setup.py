"""The model and samplers of a run on tokens."""

import logging
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch

from cpc.config.training import TrainConfig
from cpc.modalities.sequence_setup import fit_to_window, prepared, split, typical_length, window_of_frames
from cpc.modalities.setup import Setup, Throughput
from cpc.modalities.tokens.corpus import (
    contents_of,
    count_tokens,
    guess_unit,
    read_all_documents,
    token_corpus,
)
from cpc.modalities.tokens.documents import Documents
from cpc.modalities.tokens.teacher import TokenInput
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.messages import counted, some
from encoders.models.build import build_model
from encoders.models.tokens import TokenModel
from encoders.networks.custom import CustomModules
from encoders.networks.token_encoders import TokenEncoder

log = logging.getLogger(__name__)

# A word that occurs once teaches nothing about itself, but together such words teach the unknown one.
LEAST_WORD_COUNT = 2
LONGEST_PIECE = 32


def set_up_tokens(config: TrainConfig, dataset: Any, custom: CustomModules) -> Setup:
    """Read the data, choose the vocabulary from the training split, and build the model."""
    documents = read_all_documents(config.source, config.model, dataset)
    unit = config.model.text.tokens or guess_unit(documents)
    read_with = config.model.read_with | config.source.reading.lasting()
    config = override(
        config, {"tokens": unit, "read_with": read_with, "first_step": config.objective.steps[0]}
    )
    if config.model.network.is_continued:
        return _set_up_continued(config, documents, custom)

    def build() -> TokenModel:
        model = build_model(config.model, *custom)
        assert isinstance(model, TokenModel)
        return model

    # The splits depend on lengths alone, so a model with no vocabulary yet can draw them.
    model, text = build(), config.model.text
    window, corpus = window_of_frames(config, model), token_corpus(documents, model, config.source)
    config, model = fit_to_window(config, model, window)
    train, val = split(corpus, config, model, True, model.duration)
    throughput = Throughput("sentences" if model.by_sentence else "tokens")
    if text.lexinvariant:
        alphabet = max(len(np.unique(train.read(recording))) for recording in train.recordings)
        config = override(config, {"alphabet": max(alphabet, text.alphabet or 2)})
        log.info("A sequence has up to %s.", counted(alphabet, "different symbol"))
        return prepared(config, build(), train, val, window, throughput)

    counts = count_tokens(contents_of(train, documents, model), unit)
    config = override(
        config, {"vocabulary": text.vocabulary or _vocabulary(counts, unit, text.max_vocabulary)}
    )
    model = build()
    known = [counts[token] for token in model.vocabulary]
    if isinstance(model.encoder, TokenEncoder):
        model.encoder.counts.copy_(torch.tensor([counts.total() - sum(known), *known]))
    log.info(
        "The vocabulary has %s %s (--tokens), such as %s. They are %.1f%% of the training split.",
        *(
            f"{len(known):,}",
            unit,
            some(map(repr, model.vocabulary[:5])),
            100 * sum(known) / max(1, counts.total()),
        ),
    )
    samples = token_corpus(documents, model, config.source).samples
    setup = prepared(
        config, model, replace(train, samples=samples), replace(val, samples=samples), window, throughput
    )
    return replace(setup, teacher_input=partial(TokenInput, documents, train, model))


def _set_up_continued(config: TrainConfig, documents: Documents, custom: CustomModules) -> Setup:
    """A pretrained model brings its own tokens."""
    if config.transfer.teacher is not None:
        raise InputError(
            "A pretrained model of text cannot train under a --teacher. Leave that or --init out."
        )
    encoder: Any = custom.encoder
    corpus = token_corpus(documents, encoder.pretrained, config.source)
    frames = config.model.network.piece_frames or int(np.clip(typical_length(corpus) // 3, 2, LONGEST_PIECE))
    encoder.pieces.cut_into(frames)
    log.info("The model reads pieces of %s (--piece-frames).", counted(frames, "token"))
    config = override(config, {"piece_frames": frames})
    model = cast(TokenModel, build_model(config.model, *custom))
    config, model = fit_to_window(config, model, window := window_of_frames(config, model))
    train, val = split(corpus, config, model, True, model.duration)
    return prepared(config, model, train, val, window, Throughput("tokens"))


def _vocabulary(counts: Counter[str], unit: str, most: int) -> list[str]:
    if len(counts) < 2:
        raise InputError(
            f"The training split has {counted(len(counts), 'different token')}, so there is nothing to "
            f"predict. Check --text and --tokens."
        )
    ordered = sorted(counts, key=lambda token: (-counts[token], token))
    repeated = [token for token in ordered if counts[token] >= LEAST_WORD_COUNT]
    return (repeated if unit == "words" and len(repeated) > 1 else ordered)[:most]

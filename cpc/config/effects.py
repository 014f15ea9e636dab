"""Which of the settings that a user gave would change nothing."""

from collections.abc import Callable, Iterable, Iterator

from cpc.config.training import TEACHER_SETTINGS, TrainConfig
from cpc.modalities.settings import Settings
from cpc.runtime.settings import flatten
from encoders.errors import flag
from encoders.networks.catalogue import CONTEXTS, ENCODERS

# Each of these matters only while the condition on all the settings holds.
_NEEDS: dict[str, tuple[Callable[[Settings], object], str]] = {
    "bank_weight": (lambda run: run["bank_size"], "--bank-size"),
    "windows_per_group": (lambda run: run["negatives"].startswith("group"), "--negatives group"),
    "transformer_rate": (lambda run: run["context"] == "transformer", "--context transformer"),
    "noise_snr_db": (lambda run: run["noise"], "--noise"),
    "jitter": (lambda run: run["colour_jitter"], "--colour-jitter"),
    "hue": (lambda run: run["colour_jitter"], "--colour-jitter"),
    "target_dim": (lambda run: run["objective"] != "cells", "another --objective than cells"),
    "axes": (lambda run: run["turn"] or run["scale"], "--turn or --scale"),
    "sentence_words": (lambda run: run["encoder"] == "sentence", "--encoder sentence"),
    "max_vocabulary": (lambda run: not run["lexinvariant"], "a vocabulary, which --lexinvariant leaves out"),
    **dict.fromkeys(TEACHER_SETTINGS, (lambda run: run["teacher"], "--teacher")),
    "init_rate": (lambda run: not run["adapter_rank"], "weights to train, which --adapter-rank freezes"),
}


def without_effect(config: TrainConfig, given: Iterable[str]) -> Iterator[str]:
    """Yield a sentence about each `given` setting that this run never reads."""
    (encoder, context), run = config.model.rows(), flatten(config)
    read = f"{encoder.settings} {context.settings}".split()
    owners = {
        name: f"--{role} {chosen.name}"
        for role, chosen, rows in (("encoder", encoder, ENCODERS), ("context", context, CONTEXTS))
        for row in rows
        for name in row.settings.split()
    }
    for name in given:
        if name in owners and name not in read:
            yield f"{flag(name)} has no effect with {owners[name]}."
        elif name in _NEEDS and not _NEEDS[name][0](run):
            yield f"{flag(name)} has no effect without {_NEEDS[name][1]}."

"""--init: start from another run's model."""

import logging
from contextlib import suppress
from pathlib import Path

from cpc.objective.scorers import arguments_of, load_scorers
from cpc.runtime.settings import flatten
from cpc.training.learner import Learner
from encoders.errors import InputError, flag
from encoders.messages import some
from encoders.models.description import read_spec
from encoders.models.storage import load_weights
from encoders.networks.token_encoders import TokenEncoder
from encoders.spec import ModelSpec

log = logging.getLogger(__name__)

# A lexinvariant model's alphabet sets how many candidates it meets, and is in none of its weights.
MAY_CHANGE = ("seed", "read_with", "alphabet")


def require_same_model(run: Path, spec: ModelSpec) -> None:
    saved, now = flatten(read_spec(run)), flatten(spec)
    if changes := [
        f"{flag(n)} {saved[n]}, not {now[n]}" for n in now if n not in MAY_CHANGE and now[n] != saved[n]
    ]:
        raise InputError(f"--init {run} decides the model, and it has {some(changes, separator='; ')}.")


def start_from(run: Path, learner: Learner) -> None:
    """The optimiser, the schedule and the bank start afresh."""
    encoder = learner.model.encoder
    # Negatives will be drawn from the new data, so the probabilities of tokens must rest on its counts.
    recounts = isinstance(encoder, TokenEncoder) and learner.config.schedule.steps > 0
    counts = {"counts": encoder.get_buffer("counts").clone()} if recounts else {}
    load_weights(run, learner.model)
    encoder.load_state_dict(counts, strict=False)
    if not _load_scorers(run, learner):
        log.info("%s has no scorers for this objective, so they start untrained.", run)
    learner.reset_momentum()


def _load_scorers(run: Path, learner: Learner) -> bool:
    with suppress(InputError):
        saved = load_scorers(run, learner.model)
        if arguments_of(saved) | {"temperature": learner.head.temperature} == arguments_of(learner.head):
            learner.head.load_state_dict(saved.state_dict())
            return True
    return False

"""--init: start from another run's model."""

import logging
from contextlib import suppress
from pathlib import Path

from cpc.objective.scorers import arguments_of, load_scorers
from cpc.runtime.settings import flatten
from cpc.training.learner import Learner
from encoders.errors import InputError, flag
from encoders.messages import some
from encoders.models.description import CARD_FILE, CONFIG_FILE, SCORERS_FILE, WEIGHTS_FILE, read_spec
from encoders.models.hub import download, is_hub_id
from encoders.models.storage import load_weights
from encoders.spec import ModelSpec

log = logging.getLogger(__name__)

# A lexinvariant model's alphabet sets how many candidates it meets, and is in none of its weights.
MAY_CHANGE = ("seed", "read_with", "alphabet", "carve")


def starting_run(init: Path) -> Path:
    """Give the folder of --init, which may be one of our models on the Hub."""
    name = init.as_posix()
    return (
        download(name, [CONFIG_FILE, WEIGHTS_FILE], [SCORERS_FILE, CARD_FILE])
        if is_hub_id(name)
        else init.expanduser()
    )


def require_same_model(run: Path, spec: ModelSpec) -> None:
    """Refuse settings that describe another model than that of --init."""
    saved, now = flatten(read_spec(run)), flatten(spec)
    if changes := [
        f"{flag(n)} {saved[n]}, not {now[n]}" for n in now if n not in MAY_CHANGE and now[n] != saved[n]
    ]:
        raise InputError(f"--init {run} decides the model, and it has {some(changes, separator='; ')}.")


def start_from(run: Path, learner: Learner) -> None:
    """Load a run's model and scorers. The optimiser, the schedule and the bank start afresh."""
    encoder, trains = learner.model.encoder, learner.config.schedule.steps > 0
    measured = {name: encoder.get_buffer(name).clone() for name in encoder.follows_the_data if trains}
    load_weights(run, learner.model)
    for name, values in measured.items():
        encoder.get_buffer(name).copy_(values)
    if not _load_scorers(run, learner):
        log.info("%s has no scorers for this objective, so they start untrained.", run)
    if learner.bank_filler is not None:
        learner.bank_filler.reset_average()


def _load_scorers(run: Path, learner: Learner) -> bool:
    with suppress(InputError):
        saved = load_scorers(run, learner.model)
        if arguments_of(saved) | {"temperature": learner.head.temperature} == arguments_of(learner.head):
            learner.head.load_state_dict(saved.state_dict())
            return True
    return False

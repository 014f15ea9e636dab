"""What may and may not change when a run resumes."""

from pathlib import Path
from typing import Any

from cpc.config.files import completed
from cpc.config.training import TEACHER_SETTINGS, RunConfig
from cpc.data.seen import pretrained_on
from cpc.modalities.setup import Setup
from cpc.runtime.settings import flatten
from cpc.training.checkpoints import read_header, run_to_resume
from encoders.errors import InputError, flag
from encoders.messages import counted, some
from encoders.models.base import Model
from encoders.models.description import training_settings
from encoders.models.storage import fingerprint


def require_same_teacher(config: RunConfig, teacher: Model | None) -> None:
    """Refuse to resume a run with another teacher. This comes before the teacher's pass, which is long."""
    if not (saved := training_settings(run := run_to_resume(config))):
        return
    first, digest = saved.get("teacher"), None if teacher is None else fingerprint(teacher)
    if digest != saved.get("teacher_digest"):
        began = f"with --teacher {first}" if first else "without a --teacher"
        raise InputError(
            f"Cannot resume {run}, because the run began {began}"
            f"{', whose weights were not those of this one' * bool(digest and first)}. Repeat the first "
            "command with --resume, or start a new run from this one with --init and another --out."
        )


def as_resumed(setup: Setup, checkpoint: Path) -> Setup:
    """Refuse settings that would make the rest of the run differ from its start."""
    saved = completed(read_header(checkpoint)["settings"])
    if setup.config.schedule.minutes is not None:
        setup = setup.with_steps(saved["steps"])
    free = {
        *flatten(setup.config.run),
        *flatten(setup.config.source),
        "steps",
        "epochs",
        "data_count",
        "read_with",
        "teacher",
        "built_on",
    }
    free.update(() if setup.config.transfer.teacher_digest else TEACHER_SETTINGS)
    free.remove("group")
    if setup.config.schedule.minutes is None:
        free.add("minutes")
    changes = [
        _data_change(setup, saved, checkpoint.parents[1])
        if name == "data_digest"
        else f"{flag(name)} (was {saved[name]}, now {value})"
        for name, value in setup.settings().items()
        if name not in free and saved.get(name, value) != value
    ]
    if changes:
        raise InputError(
            f"Cannot resume from {checkpoint}, because these changed: {some(changes, 8)}. Repeat the first "
            "command with --resume, or start a new run from this one with --init and another --out."
        )
    return setup


def _data_change(setup: Setup, saved: dict[str, Any], run: Path) -> str:
    if setup.digests_follow_the_cache and saved["cache"] != setup.config.source.cache:
        return f"--cache (was {saved['cache']}), which decides how its items are recognised"
    detail = f"it had {counted(saved['data_count'], 'item')} and now has {len(setup.seen):,}"
    if before := set(pretrained_on(run) or ()):
        new = [item.name for item, spans in setup.seen if before.isdisjoint(spans)]
        detail += f"; new or changed in the train split: {some(new, 3)}" if new else ""
    return f"the training data ({detail})"

"""--teacher: load a frozen model, and add its features to a run as targets."""

from dataclasses import replace

from cpc.config.training import TrainConfig
from cpc.data.cache import kept_in
from cpc.modalities.setup import Setup
from cpc.runtime.device import choose_device
from cpc.runtime.randomness import Purpose, generator, seeded_globals
from cpc.runtime.settings import override
from cpc.training.teacher_pass import TeacherPass
from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.models.base import Model
from encoders.models.build import KeepsItsSize, ModelOrRun, as_model, run_name
from encoders.models.sequence import SequenceModel
from encoders.models.storage import fingerprint

# A transformer's last block serves its own task, and its first ones are close to the input.
USUAL_DEPTHS = (0.6, 0.85)


def open_teacher(config: TrainConfig, given: ModelOrRun) -> Model:
    """Load the teacher, or refuse one that does not fit the run."""
    try:
        teacher = as_model(given, config.transfer.teacher_image_size)
    except KeepsItsSize:
        raise InputError(
            "--teacher-image-size is for a pretrained model. A run keeps its own size."
        ) from None
    except InputError as error:
        raise InputError(
            "--teacher: " + error.with_flags.replace("--image-size", "--teacher-image-size")
        ) from None
    if teacher.spec.kind != config.model.kind:
        raise InputError(
            f"--teacher {run_name(given)} takes {teacher.spec.kind} input, not {config.model.kind}."
        )
    _layers(config, teacher)  # A wrong layer is refused before the data is read.
    return teacher


def with_teacher(setup: Setup, teacher: Model, is_dataset: bool) -> Setup:
    """Add the teacher's targets to a run."""
    config, layers = setup.config, _layers(setup.config, teacher)
    dim, digest = min(config.transfer.teacher_dim, sum(map(teacher.width, layers))), fingerprint(teacher)
    assert setup.teacher_input is not None
    # A Dataset has no files by which its items could be known again.
    source = replace(config.source, cache="off") if is_dataset else config.source
    with kept_in(source) as folder, seeded_globals(generator(config.model.seed, Purpose.DATASET)):
        given = setup.teacher_input(teacher.to(device := choose_device(config.run.device)), layers)
        targets = TeacherPass(setup, given, dim, digest, device).targets(folder)
    teacher.cpu()
    settings = {"teacher_layers": layers, "teacher_dim": dim, "teacher_digest": digest}
    return replace(
        setup, config=override(config, settings), teacher_targets=targets, teacher_run=teacher.origin
    )


def _layers(config: TrainConfig, teacher: Model) -> list[Layer]:
    asked, blocks = config.transfer.teacher_layers, len(teacher.layers) - 1
    if not asked and teacher.name is not None and isinstance(teacher, SequenceModel):
        asked = tuple(str(round(depth * blocks)) for depth in USUAL_DEPTHS)
    try:
        return list(dict.fromkeys(map(teacher.choose_layer, asked or [None])))
    except InputError as error:
        raise InputError(error.with_flags.replace("--layer", "--teacher-layers")) from None

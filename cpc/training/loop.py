"""The training loop."""

import logging
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import nn

from cpc.config.defaults import announce
from cpc.config.presets import for_own_parts
from cpc.config.training import TrainConfig
from cpc.data.seen import pretrained_on
from cpc.evaluation.audit.structure import require_no_leaks
from cpc.modalities.setup import Setup
from cpc.modalities.table import KINDS
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.settings import flatten
from cpc.runtime.world import World, joined
from cpc.training.budget import steps_within
from cpc.training.checkpoints import Position, checksum, load_checkpoint
from cpc.training.discriminant import fit_discriminant
from cpc.training.extra_loss import LossFunction
from cpc.training.guard import divergence
from cpc.training.learner import Learner
from cpc.training.meter import Meter
from cpc.training.progress import TrainingProgress
from cpc.training.recorder import Callback, Recorder
from cpc.training.resume import as_resumed
from cpc.training.run_folder import RunFolder
from cpc.training.setup import set_up
from cpc.training.signals import StopRequest, exit_as
from cpc.training.supply import supply
from cpc.training.warm_start import require_same_model, start_from, starting_run
from encoders.errors import InputError, flag
from encoders.models.base import Model
from encoders.models.build import load

log = logging.getLogger(__name__)

FIRST_LOG_STEP = 5


def train(
    config: TrainConfig,
    dataset: Any = None,
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
    extra_loss: LossFunction | None = None,
    callbacks: Iterable[Callback] = (),
    teacher: Model | None = None,
) -> Any:
    """Pretrain, write the run folder, and return the model as `encoders.load` would.

        model = cpc.train(cpc.make_config("speech-small", data="recordings", out="runs/speech"))

    Your own modules are trained in place. Ctrl-C saves a checkpoint and then raises KeyboardInterrupt, and
    SIGTERM and SIGHUP do the same with SystemExit.

    Args:
        config: The settings, from `cpc.make_config`.
        dataset: A torch Dataset or IterableDataset instead of `data`, whose items are what `embed` takes as
            arrays. It may also be a Dataset of Hugging Face's.
        encoder: Your own encoder. For audio and series it maps (batch, time, channels) to (batch, frames,
            dim), and for images patches (n, channels, size, size) to (n, dim). It has the attribute
            `geometry = encoders.Geometry(hop, receptive_field)`, in samples or pixels.
        context: Your own causal context. It maps (batch, frames, dim), or (batch, rows, cols, dim), to
            contexts of any width. It may return a tuple that starts with them, as `nn.GRU` does.
        extra_loss: Maps a batch's `out`, with its `latent`, `context` and `lengths`, to a number that is
            added to InfoNCE. If it is a module, its weights are trained too.
        callbacks: Each is called as `callback(row, model)` with every row of metrics, which it may add
            to. If one returns True, the run is saved and ends there.
        teacher: A loaded model instead of the setting of that name, such as one with your own encoder.
    """
    if any(part is not None for part in (encoder, context, extra_loss)):
        config = for_own_parts(config)
    folder, device = RunFolder(config.run), choose_device(config.run.device)
    with (
        joined(device) as world,
        memory_advice(_memory_advice(config, device, world.size)),
        ExitStack() as held,
    ):
        world.on_main_rank(folder.check)
        announce(config, device.type == "cuda")
        setup = set_up(config, dataset, encoder, context, teacher)
        _require_agreement(setup, world)
        world.on_main_rank(lambda: require_no_leaks(setup.model, device, config.run.allow_leaks))
        recorder = Recorder(setup, folder, device, callbacks)
        world.on_main_rank(recorder.prepare)
        setup, learner, position = _start(setup, folder, device, world, held, extra_loss)
        if position.step < (last := setup.config.schedule.steps):
            where = str(device) if world.size == 1 else f"{world.size} {device.type} processes"
            log.info(
                "Training on %s in %s, from update %d to %d.", where, learner.precision, position.step, last
            )
            with recorder.recording(learner, position.step, setup.settings()):
                stopped_by = _run(setup, learner, folder, recorder, position)
        else:
            stopped_by = 0
            if last:
                log.info(
                    "This run has made all its %d updates. To go on, give a higher %s.",
                    last,
                    _length_flag(config),
                )
            world.on_main_rank(lambda: folder.save(learner, position, setup.settings()))
    if stopped_by:
        exit_as(stopped_by)
    if setup.config.model.network.is_continued:
        return load(folder.path)
    setup.model.origin = folder.path.absolute()
    return setup.model.cpu().eval()


def _start(
    setup: Setup,
    folder: RunFolder,
    device: torch.device,
    world: World,
    held: ExitStack,
    extra_loss: LossFunction | None,
) -> tuple[Setup, Learner, Position]:
    checkpoint = world.on_main_rank(lambda: held.enter_context(folder.claimed()))
    init = setup.config.run.init.expanduser() if setup.config.run.init and checkpoint is None else None
    is_own_start = not setup.config.model.network.is_continued  # Else the encoder has its weights already.
    if init is not None and is_own_start:
        require_same_model(init := starting_run(init), setup.config.model)
    if checkpoint is not None:
        setup = as_resumed(setup, checkpoint)
    elif setup.config.schedule.minutes is not None:
        setup = setup.with_steps(
            steps_within(setup.config.schedule.minutes, setup, folder.path, device, world, extra_loss)
        )

    learner = held.enter_context(closing(Learner(setup.model, setup.config, device, world, extra_loss)))
    earlier = (pretrained_on(run) or [] for run in (init, setup.teacher_run) if run is not None)
    seen = chain(setup.spans(), *earlier)
    position = Position() if checkpoint is None else load_checkpoint(checkpoint, learner)
    if position.step > setup.config.schedule.steps:
        raise InputError(
            f"{folder.path} is already at update {position.step}. "
            f"Raise {_length_flag(setup.config)} to continue it."
        )
    if init is not None:
        if is_own_start:
            start_from(init, learner)
        if len(set(world.everyones(checksum("", learner.state_dict())))) > 1:
            raise InputError(f"The ranks read different weights from {init}. Wait until that run has ended.")
    resumes_at = None if checkpoint is None else position.step
    world.on_main_rank(lambda: folder.begin(setup, seen, resumes_at, init))
    return setup, learner, position


def _run(setup: Setup, learner: Learner, folder: RunFolder, recorder: Recorder, start: Position) -> int:
    """Returns the signal that cut the run short, or 0."""
    run, last, world = setup.config.run, setup.config.schedule.steps, learner.world
    started, saved_at = time.perf_counter() - start.seconds, time.monotonic()
    meter, last_vote = Meter(learner, setup.throughput), world.vote(0, 0)
    # A GPU would idle while the ranks confer, so there they act on the vote of the update before.
    votes_ahead = learner.device.type == "cuda" and world.size > 1
    last_saved = start.step

    def write(row: dict[str, Any], validates: bool, probes: bool) -> bool:
        is_enough = recorder.record(row, validates, probes)
        progress.show(row)
        return is_enough

    updates = closing(supply(setup, learner, range(start.step, last)))
    with StopRequest() as stop, TrainingProgress(start.step, last) as progress, updates as prepared:
        for done in range(start.step + 1, last + 1):
            asked = time.perf_counter()
            staged, amount = next(prepared)
            meter.add(amount, time.perf_counter() - asked)
            learner.learn(staged)
            progress.advance()

            # Clocks and signals differ between ranks, so they agree on what these call for.
            is_due = time.monotonic() - saved_at >= 60 * run.checkpoint_minutes
            vote = world.vote(stop.signal, done * is_due)
            (stopped_by, due_at), last_vote = (last_vote if votes_ahead else vote)(), vote
            saves = stopped_by or due_at > last_saved or done % run.checkpoint_every == 0 or done == last
            validates = done % run.validate_every == 0 or done in (FIRST_LOG_STEP, last)
            probes = run.probe_every > 0 and (done % run.probe_every == 0 or done == last)
            logs = validates or probes or done % run.log_every == 0
            if (saves or logs or learner.device.type == "cpu") and learner.guard.has_diverged():
                world.on_main_rank(partial(folder.log, {"step": done, "diverged": True}))
                raise divergence(done)
            is_enough = False
            try:
                if done == last:
                    fit_discriminant(setup, learner)
                if logs:
                    row = meter.take_row(done) | {"seconds": time.perf_counter() - started}
                    is_enough = world.on_main_rank(partial(write, row, validates, probes))
            finally:  # Neither a validation that fails nor a terminal that hangs up may cost the checkpoint.
                if saves or is_enough or (stop.signal and world.size == 1):
                    position = Position(done, time.perf_counter() - started)
                    world.on_main_rank(partial(folder.save, learner, position, setup.settings()))
                    saved_at, last_saved = time.monotonic(), done
            if logs:
                meter.restart()
            if (stopped_by or is_enough) and done < last:
                log.info("Stopped, and saved update %d.", done)
                return stopped_by
    return 0


def _length_flag(config: TrainConfig) -> str:
    return "--steps" if config.schedule.epochs is None else "--epochs"


def _require_agreement(setup: Setup, world: World) -> None:
    per_machine = {*flatten(setup.config.source), "device", "out", "init", "workers", "teacher", "built_on"}
    first, *others = world.everyones({k: v for k, v in setup.settings().items() if k not in per_machine})
    for rank, settings in enumerate(others, 1):
        for name in (name for name in first if settings[name] != first[name]):
            what = "training data" if name.startswith("data_") else flag(name)
            raise InputError(f"Ranks 0 and {rank} differ in their {what}. Give all the same flags and files.")


def _memory_advice(config: TrainConfig, device: torch.device, ranks: int) -> str:
    run, share = config.run, config.schedule.batch_size // (ranks * config.run.accumulate)
    held = min(run.recompute or share, share)
    remedies = [f"--recompute {max(1, held // 4)}, which keeps the same updates"] if held > 1 else []
    remedies += [f"--accumulate {2 * run.accumulate}"] if share > 1 else []
    remedies += ["--no-cuda-graphs"] if run.cuda_graphs and device.type == "cuda" else []
    sizes = ["--batch-size", KINDS[config.model.kind].size_flag]
    sizes += ["--bank-size"] if config.objective.bank_size else []
    return f"Give {'; or '.join([*remedies, 'a lower ' + ', '.join(sizes)])}."

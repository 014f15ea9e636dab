"""Everything that learns, put together on a device. step.py has the update that it runs."""

import torch
from torch import Tensor, nn

from cpc.config.training import TrainConfig
from cpc.data.resident import Resident
from cpc.data.sampler import HostBatch
from cpc.modalities.table import modality_of
from cpc.objective.bank import MemoryBank
from cpc.objective.infonce import Tally
from cpc.objective.protocol import Objective
from cpc.objective.table import objective_class
from cpc.objective.taught import Taught
from cpc.runtime.world import ALONE, World
from cpc.training.bank_filler import BankFiller
from cpc.training.extra_loss import ExtraLoss, LossFunction
from cpc.training.gradient_sum import GradientSum
from cpc.training.guard import Guard
from cpc.training.optimiser import Optimiser, make_optimisers
from cpc.training.planner import Planner
from cpc.training.precision import can_fuse, choose_precision, fast_kernels
from cpc.training.replayable import why_not_replayable
from cpc.training.runner import CudaRunner
from cpc.training.shares import divide
from cpc.training.stages import Stages
from cpc.training.staging import Inputs, Staged, stage_arrays
from cpc.training.step import forward, update
from encoders.models.base import Model
from encoders.networks.custom import BUILT_IN


class Learner(nn.Module):
    """Holds the model with its scorers, bank, momentum encoder and optimiser.

    The names of its modules and buffers are the keys of a checkpoint, and so must never change.
    """

    sums: Tensor
    """The tally since the last row of metrics. It is saved, so a row does not show where a run was cut."""

    def __init__(
        self,
        model: Model,
        config: TrainConfig,
        device: torch.device,
        world: World = ALONE,
        extra_loss: LossFunction | None = None,
    ) -> None:
        super().__init__()
        own, self.config, self.device, self.world = config.objective, config, device, world
        self.shares, self.precision = divide(config, world), choose_precision(config, device)
        self.objective: Objective = objective_class(config.model)(config, model)
        self.teacher_head = None
        if config.transfer.teacher is not None:
            self.objective = taught = Taught(self.objective, config, model)
            self.teacher_head = taught.teacher_head
        self.model, self.head = model, self.objective.head
        self.slow_head, self.present_head = self.objective.slow_head, self.objective.present_head
        self.lasting_head = self.objective.lasting_head
        self.extra_loss = None if extra_loss is None else ExtraLoss(extra_loss)
        self.bank = (
            MemoryBank(own.bank_size, self.head.key_dim, own.bank_weight, own.hard_negatives)
            if own.bank_size
            else None
        )
        augmenter, is_cuda = modality_of(config.model.kind).augmenter(config, model), device.type == "cuda"
        self.planner = Planner(augmenter, self.objective, self.shares, keeps_shapes=is_cuda)
        self.stages = Stages(
            augmenter, self.objective, self.bank, self.extra_loss, self.precision, device, world
        )
        self.bank_filler = (
            None if self.bank is None else BankFiller(self.bank, self.stages, own.bank_momentum, world)
        )
        self.momentum = None if self.bank_filler is None else self.bank_filler.average
        self.guard = Guard(scales_loss=self.precision == "fp16")
        self.further_tasks = ["slow"] * bool(self.slow_head) + ["teacher"] * bool(self.teacher_head)
        """The tally has a column for each of these, after those of the steps."""
        self.register_buffer("sums", torch.zeros(len(Tally._fields), own.horizon + len(self.further_tasks)))
        self.to(device).train()

        is_custom = model.custom != BUILT_IN or extra_loss is not None
        self.gradient_sum = GradientSum(self.parameters(), world, is_custom) if world.size > 1 else None
        self.optimiser = Optimiser(
            make_optimisers(self, config, device), config.schedule.clip_norm, self.guard, self.gradient_sum
        )
        world.broadcast(self.parameters())  # A user's module may start differently in each process.
        self.resident: Resident | None = None
        self._fuses = can_fuse(device)
        self._forward = torch.compile(forward) if config.run.compile and is_cuda else forward
        self.runner = CudaRunner(device, world, config.run.cuda_graphs) if is_cuda else None
        if self.runner is not None and self.runner.replays and is_custom:
            self.runner.give_up_if(why_not_replayable(model, device, self.extra_loss))

    @property
    def at_once(self) -> int:
        """This is how many items training encodes together, which are therefore known to fit."""
        return self.config.run.recompute or len(self.shares[0].own)

    def prepare(self, drawn: HostBatch, step: int) -> Staged:
        """Plan an update, and start its copy to the device."""
        return stage_arrays(self.planner.pack(drawn, step), self.device)

    def learn(self, staged: Staged) -> Tally:
        """Make one optimiser update. It does not wait for a GPU to finish it."""
        with fast_kernels(self.precision, self.device, self._fuses):
            return Tally(
                *(self.runner(self.apply_plan, staged) if self.runner else self.apply_plan(staged.tensors))
            )

    def update(self, drawn: HostBatch, step: int) -> Tally:
        """Prepare a batch and learn from it, with nothing done ahead."""
        return self.learn(self.prepare(drawn, step))

    def apply_plan(self, packed: Inputs) -> Tensor:
        """Run the device's half of an update. On CUDA, this is what is captured."""
        plan = self.planner.unpack(packed, self.resident)
        tally = self.world.add_up(update(self.stages, self.optimiser, self.bank_filler, plan, self._forward))
        self.sums += torch.where(tally.sum().isfinite(), tally, 0)
        if self.extra_loss is not None:
            self.extra_loss.end_update(self.world)
        return tally

    def close(self) -> None:
        """Give the device's memory back."""
        if self.runner is not None:
            self.runner.release()
            self.resident = None
            torch.cuda.empty_cache()

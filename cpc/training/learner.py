"""Everything that learns, and the device's half of an update. planner.py has the host's."""

import copy
from functools import partial
from itertools import compress
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cpc.config.training import TrainConfig
from cpc.data.resident import Resident
from cpc.data.windows import HostBatch
from cpc.objective.bank import MemoryBank
from cpc.objective.infonce import InfoNCE, Pool, Tally
from cpc.runtime.flat import apart, end_to_end
from cpc.runtime.randomness import Purpose, generator
from cpc.runtime.world import ALONE, World
from cpc.training.feeds import make_feed
from cpc.training.optimiser import Guard, make_optimisers
from cpc.training.planner import plan_update
from cpc.training.precision import autocast, can_fuse, choose_precision, fast_kernels
from cpc.training.replayable import why_not_replayable
from cpc.training.runner import CudaRunner
from cpc.training.shares import divide
from cpc.training.staging import Arrays, Inputs, Layout, Staged, stage, under
from encoders.models.build import Model
from encoders.models.tokens import TokenModel


class Targets(NamedTuple):
    """What one part of the batch leaves for the bank."""

    view: Tensor
    lengths: Tensor | None
    latent: Tensor


class Learner(nn.Module):
    """The model with its scorers, bank, momentum encoder and optimiser."""

    sums: Tensor
    """The tally since the last row of metrics. It is saved, so a row does not show where a run was cut."""

    def __init__(self, model: Model, config: TrainConfig, device: torch.device, world: World = ALONE) -> None:
        super().__init__()
        objective, self.config, self.device, self.world = config.objective, config, device, world
        self.parts, self.precision = divide(config, world), choose_precision(config, device)
        self.model, self.head = model, _make_head(model, config)
        self.feed = make_feed(config, model)
        self.bank = self.momentum = None
        if objective.bank_size:
            self.bank = MemoryBank(
                objective.bank_size, self.head.key_dim, objective.bank_weight, objective.hard_negatives
            )
        if objective.bank_momentum:
            self.momentum = copy.deepcopy(self._key_networks()).requires_grad_(False)
        self.guard = Guard(config.schedule.clip_norm, self.precision == "fp16")
        self.register_buffer("sums", torch.zeros(len(Tally._fields), objective.horizon))
        self.to(device).train()
        self.optimisers = make_optimisers(self, config, device)

        world.copy_leaders(self.parameters())  # A user's encoder may start differently in each process.
        self.resident: Resident | None = None

        is_cuda, self._is_custom = device.type == "cuda", config.model.network.encoder == "custom"
        self._fuses, self._learning = can_fuse(device), list[Tensor]()
        # On a CPU, the loss is a long loop over chunks, which would take a compiler very long.
        self._forward = torch.compile(Learner.forward) if config.run.compile and is_cuda else Learner.forward
        compiles_encoder = config.run.compile and not is_cuda
        self._encode_slice = torch.compile(self.feed.encode) if compiles_encoder else self.feed.encode
        self.runner = CudaRunner(device, world, config.run.cuda_graphs) if is_cuda else None
        if self.runner is not None and self.runner.replays and self._is_custom:
            self.runner.give_up_if(why_not_replayable(model, device))

    def plan(self, batch: HostBatch, step: int) -> Arrays:
        """This touches no device, so a worker process may call it."""
        return plan_update(self.feed, self.parts, batch, step, keeps_shapes=self.device.type == "cuda")

    def stage(self, plan: Arrays) -> Staged:
        """Safe to call from another thread, while an earlier update runs."""
        return stage(layout := Layout.of(plan), partial(layout.pack, plan), self.device)

    def prepare(self, batch: HostBatch, step: int) -> Staged:
        return self.stage(self.plan(batch, step))

    def learn(self, staged: Staged) -> Tally:
        """One optimiser update. It does not wait for a GPU to finish it."""
        with fast_kernels(self.precision, self.device, self._fuses):
            return Tally(
                *(self.runner(self.apply_plan, staged) if self.runner else self.apply_plan(staged.tensors))
            )

    def update(self, batch: HostBatch, step: int) -> Tally:
        return self.learn(self.prepare(batch, step))

    def close(self) -> None:
        """Give the device's memory back."""
        if self.runner is not None:
            self.runner.release()
            self.resident = None
            torch.cuda.empty_cache()

    def apply_plan(self, plan: Inputs) -> Tensor:
        """The whole update. On CUDA, this is what is captured."""
        self.zero_grad()  # A capture that failed may have left gradients.
        tally, targets = self.backward(plan)
        # Only CUDA's optimiser reads its rate on the device.
        rate = plan["learning_rate"]
        finite = self.guard.step(self.optimisers, rate if rate.is_cuda else rate.item())
        self.sums += torch.where(tally.sum().isfinite(), tally, 0)
        if self.bank is not None:
            self._fill_bank(self.bank, plan, targets, finite)
        return tally

    def backward(self, plan: Inputs) -> tuple[Tensor, list[Targets]]:
        """Leave the gradient of the global batch's mean loss in the weights, and give its stacked tally."""
        tallies, kept = [], []
        for number in range(len(self.parts)):
            loss, tally, targets = self._forward(self, plan, number)
            self.guard.scaled(loss * plan[f"{number}/weight"]).backward()
            tallies.append(tally)
            kept += [targets] if self.bank is not None else []
        if self.world.size > 1:
            self._add_up_gradients()
        return self.world.add_up(sum(tallies[1:], tallies[0])), kept

    def forward(self, plan: Inputs, number: int) -> tuple[Tensor, Tensor, Targets]:
        """The mean loss of this rank's rows of one part."""
        (own, _, gathered, sizes), part = self.parts[number], under(plan, f"{number}/")
        if self.resident is not None and "places/starts" in part:
            part = {**part, "x": self.resident.cut(under(part, "places/"))}
        (context_view, target_view), lengths = self.feed.views(part), part.get("lengths")
        with autocast(self.precision, self.device):
            latent = targets = self._encode(self.model.encoder, context_view, lengths)
            if target_view is not context_view:
                targets = self._encode(self.model.encoder, target_view, lengths)
            context = self.feed.summarise(latent, plan["frames"][own.start : own.stop], part.get("hidden"))
        frames, ids = (plan[name][gathered.start : gathered.stop] for name in ("frames", "ids"))
        first = own.start - gathered.start
        pool = (
            None
            if len(gathered) == len(own)
            else Pool(partial(self.world.gather, sizes=sizes), first, frames)
        )
        # The scorers' products gain from bf16 only on CUDA, and could overflow fp16.
        with autocast(self.precision if latent.is_cuda and self.precision == "bf16" else "fp32", self.device):
            result = self.head.score(
                context.float(),
                targets.float(),
                frames[first : first + len(own)],
                part["negatives"],
                ids=ids,
                bank=self.bank,
                pool=pool,
                symbols=part.get("symbols"),
                scored=part.get("scored"),
            )
        return result.loss, torch.stack(result.tally), Targets(target_view, lengths, targets.detach())

    def reset_momentum(self) -> None:
        if self.momentum is not None:
            self.momentum.load_state_dict(self._key_networks().state_dict())

    def _add_up_gradients(self) -> None:
        """In one collective, which a graph can hold, and whose order of summation survives a resume."""
        weights: list[Tensor] = [each for each in self.parameters() if each.requires_grad]
        if not self._is_custom:
            self._learning = [each for each in weights if each.grad is not None]
        elif self.device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
            # A user's encoder may use other weights on another rank.
            is_used = self.world.highest(*(int(each.grad is not None) for each in weights))
            self._learning = list(compress(weights, is_used))
        for weight in self._learning:
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        gradients = [cast(Tensor, each.grad) for each in self._learning]
        total = self.world.add_up(end_to_end(gradients, self._learning))
        torch._foreach_copy_(gradients, apart(total, self._learning))

    def _encode(self, encoder: nn.Module, view: Tensor, lengths: Tensor | None) -> Tensor:
        if not (size := self.config.run.recompute):
            return self._encode_slice(encoder, view, lengths)
        views = view.split(size)
        slices = zip(views, [None] * len(views) if lengths is None else lengths.split(size), strict=True)
        encode = partial(
            checkpoint, self._encode_slice, use_reentrant=False, preserve_rng_state=self._is_custom
        )
        return torch.cat([encode(encoder, *each) for each in slices])

    def _key_networks(self) -> nn.ModuleDict:
        """All that lies between the input and a bank entry."""
        return nn.ModuleDict({"encoder": self.model.encoder, "project": self.head.project})

    @torch.no_grad()
    def _fill_bank(self, bank: MemoryBank, plan: Inputs, targets: list[Targets], finite: Tensor) -> None:
        """With the global batch, in its own order, so that the bank is the same on every rank."""
        latents, networks = [each.latent for each in targets], self.momentum or self._key_networks()
        if self.momentum is not None:
            rate = finite * (1 - self.config.objective.bank_momentum)
            for slow, fast in zip(self.momentum.parameters(), self._key_networks().parameters(), strict=True):
                slow.lerp_(fast, rate)
            with autocast(self.precision, self.device):
                latents = [
                    self._encode(self.momentum["encoder"], view, lengths) for view, lengths, _ in targets
                ]
        keys = torch.cat(
            [
                self.world.gather(self.head.comparable(networks["project"](latent.float())), part.sizes)
                for latent, part in zip(latents, self.parts, strict=True)
            ]
        )
        rows = torch.arange(plan["ids"].shape[1], device=self.device) // keys.shape[2:-1].numel()
        valid = (rows < plan["frames"][:, None]) & finite
        bank.push(keys.flatten(0, -2), plan["ids"].flatten(), valid.flatten())


def _make_head(model: Model, config: TrainConfig) -> InfoNCE:
    objective = config.objective
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(
            int(generator(config.model.seed, Purpose.SCORERS).integers(2**32))
        )
        head = InfoNCE(
            model.context_dim,
            model.latent_dim,
            objective.horizon,
            first_step=objective.steps[0],
            negatives=objective.negatives,
            num_negatives=objective.num_negatives,
            similarity=objective.similarity,
            temperature=objective.temperature,
            target_dim=objective.target_dim,
            directions=config.model.network.directions,
            masked=config.model.network.is_masked,
        )
    if isinstance(model, TokenModel) and not (model.by_sentence or model.is_lexinvariant):
        head.vocabulary_size = model.size
    return head

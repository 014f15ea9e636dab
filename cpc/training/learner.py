"""Everything that learns, and the device's half of an update. planner.py has the host's."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from cpc.data.windows import Batch
from cpc.objective.bank import MemoryBank
from cpc.objective.infonce import InfoNCE, Pool, Tally
from cpc.training.config import TrainConfig
from cpc.training.feeds import make_feed
from cpc.training.optimiser import Guard, make_optimisers
from cpc.training.planner import plan_update
from cpc.training.precision import autocast, choose_precision, fast_kernels
from cpc.training.randomness import Purpose, generator
from cpc.training.runner import EagerRunner, GraphRunner, Inputs, Staged, stage, under
from cpc.training.shares import divide
from cpc.world import ALONE, World
from encoders.errors import InputError
from encoders.model import Model
from encoders.token_model import TokenModel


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

        self._is_custom = config.model.network.encoder == "custom"
        self._encode_slice = torch.compile(self.feed.encode) if config.run.compile else self.feed.encode
        # In a list, so that the wrapper does not become a submodule of what it wraps.
        self._replicas = [_replicate(self, self._is_custom)] if world.size > 1 else []
        # A user's encoder may branch on its data, which a recording would freeze.
        if config.run.cuda_graphs and (device.type != "cuda" or self._is_custom or self._replicas):
            raise InputError("--cuda-graphs needs one process on CUDA, and a built-in encoder. Leave it out.")
        self._run = GraphRunner(device) if config.run.cuda_graphs else EagerRunner(device)

    def prepare(self, batch: Batch, step: int) -> Staged:
        """Safe to call from another thread, while an earlier update runs."""
        return stage(plan_update(self.feed, self.parts, batch, step), self.device)

    def learn(self, staged: Staged) -> Tally:
        """One optimiser update. It does not wait for a GPU to finish."""
        # Only CUDA's optimiser reads its rate on the device.
        rate = None if self.device.type == "cuda" else staged.tensors["learning_rate"].item()
        with fast_kernels(self.precision, self.device):
            return Tally(*self._run(partial(self._apply_plan, rate), staged))

    def update(self, batch: Batch, step: int) -> Tally:
        return self.learn(self.prepare(batch, step))

    def backward(self, plan: Inputs) -> tuple[Tensor, list[Targets]]:
        """Leave the gradient of the global batch's mean loss in the weights, and give its stacked tally."""
        forward: Callable[..., Any] = self._replicas[0] if self._replicas else self
        tallies, kept = [], []
        for number in range(len(self.parts)):
            waits = self._replicas and number < len(self.parts) - 1
            with self._replicas[0].no_sync() if waits else nullcontext():
                loss, tally, targets = forward(plan, number)
                # DDP divides the sum of the ranks' gradients by their number.
                self.guard.scaled(loss * plan[f"{number}/weight"] * self.world.size).backward()
            tallies.append(tally)
            kept += [targets] if self.bank is not None else []
        return self.world.add_up(torch.stack(tallies).sum(0)), kept

    def forward(self, plan: Inputs, number: int) -> tuple[Tensor, Tensor, Targets]:
        """The mean loss of this rank's rows of one part."""
        (own, _, gathered), part = self.parts[number], under(plan, f"{number}/")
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
            if gathered == own
            else Pool(lambda keys: self.world.add_up(_placed(keys, own, gathered)), first, frames)
        )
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

    def _apply_plan(self, rate: float | None, plan: Inputs) -> Tensor:
        tally, targets = self.backward(plan)
        finite = self.guard.step(self.optimisers, plan["learning_rate"] if rate is None else rate)
        self.sums += torch.where(tally.isfinite().all(), tally, 0)
        if self.bank is not None:
            self._fill_bank(self.bank, plan, targets, finite)
        return tally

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
        everything = range(len(plan["ids"]))
        placed = [
            _placed(self.head.comparable(networks["project"](latent.float())), part.own, everything)
            for latent, part in zip(latents, self.parts, strict=True)
        ]
        keys = self.world.add_up(sum(placed[1:], placed[0]))
        rows = torch.arange(plan["ids"].shape[1], device=self.device) // keys.shape[2:-1].numel()
        valid = (rows < plan["frames"][:, None]) & finite
        bank.push(keys.flatten(0, -2), plan["ids"].flatten(), valid.flatten())


def _placed(rows: Tensor, own: range, among: range) -> Tensor:
    """Zero outside `own`, so that a sum over ranks gathers shares of any sizes."""
    return F.pad(rows, (*[0, 0] * (rows.ndim - 1), own.start - among.start, among.stop - own.stop))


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


def _replicate(learner: Learner, may_skip_weights: bool) -> DistributedDataParallel:
    # Buffers are equal on all ranks by construction, and sending the bank at each update would be slow.
    ignored = [name for name, _ in learner.named_buffers()]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(learner, ignored)
    replica = DistributedDataParallel(learner, find_unused_parameters=may_skip_weights)
    if learner.device.type == "cpu" and learner.world.size > 2:
        replica.register_comm_hook(learner.world.size, _average_in_rank_order)
    return replica


def _average_in_rank_order(ranks: int, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """gloo's order of summation follows a number's place in its bucket, which differs just after a resume."""
    shares = [torch.empty_like(bucket.buffer()) for _ in range(ranks)]
    arrived = dist.all_gather(shares, bucket.buffer(), async_op=True).get_future()
    return arrived.then(lambda _: sum(shares[1:], shares[0]) / ranks)

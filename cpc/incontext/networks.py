"""Transformers that read labelled rows and then queries. `x` always has the labelled rows first."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cpc.incontext.bars import Bars
from cpc.incontext.config import ATTENTION_HEADS, HeadSpec
from cpc.incontext.hints import CALIBRATED_RIDGE, PER_KERNEL, PER_ROW, class_hints, regression_hints
from cpc.runtime.settings import flatten
from encoders.io.files import write_json
from encoders.models.description import CONFIG_FILE, FORMAT_VERSION, WEIGHTS_FILE
from encoders.models.storage import write_tensors
from encoders.networks.causal_transformer import TransformerContext
from encoders.networks.numerics import seeded_torch
from encoders.networks.transformer import Block

BINS = 64


class HeadNetwork(nn.Module):
    """This is the base of the in-context heads.

    `made_for` names a run's features, if it is for one. `memory` is what it keeps of their embeddings.
    """

    def __init__(self, spec: HeadSpec, made_for: dict[str, Any] | None) -> None:
        super().__init__()
        self.spec, self.made_for, self.memory = spec, made_for, dict[str, Tensor]()

    def loss(self, x: Tensor, y: Tensor, labelled: int, exact: Tensor) -> Tensor:
        """Give the loss on the rows after the `labelled`. `exact` is y without its noise."""
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        """Write the weights, the memory and the settings to a folder."""
        folder.mkdir(parents=True, exist_ok=True)
        write_tensors(
            folder / WEIGHTS_FILE, self.state_dict() | {f"memory.{k}": v for k, v in self.memory.items()}
        )
        facts = {"head": flatten(self.spec), "made_for": self.made_for}
        write_json(folder / CONFIG_FILE, {"format_version": FORMAT_VERSION, **facts})


def _blocks(spec: HeadSpec) -> nn.ModuleList:
    return nn.ModuleList(Block(spec.width, ATTENTION_HEADS) for _ in range(spec.depth))


def _embedding(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 2 * width), nn.GELU(), nn.Linear(2 * width, width))


def _sight(x: Tensor, labelled: int) -> Tensor:
    """Every row sees the labelled ones and itself."""
    places = torch.arange(x.shape[1], device=x.device)
    return (places < labelled) | (places == places[:, None])


class SetClassifier(HeadNetwork):
    """Has a cell for each row and class. Attention runs down rows and across classes, with no positions."""

    def __init__(self, spec: HeadSpec, made_for: dict[str, Any] | None) -> None:
        super().__init__(spec, made_for)
        inputs = PER_KERNEL * (1 + (spec.prior == "embeddings")) + 4
        self.embed, self.down, self.across = _embedding(inputs, spec.width), _blocks(spec), _blocks(spec)
        # A bias would be the same for every class. The gates scale the hints, as temperatures do.
        self.read_out = nn.Sequential(nn.LayerNorm(spec.width), nn.Linear(spec.width, 1 + inputs))

    def forward(self, x: Tensor, y: Tensor, classes: int) -> Tensor:
        """Give logits (tasks, queries, classes), for the class numbers y (tasks, labelled)."""
        members, labelled = F.one_hot(y, classes).to(x), y.shape[1]
        spaces = x.tensor_split([-len(self.memory["spread"].T)], 2) if "spread" in self.memory else [x]
        hints = torch.cat([class_hints(each, members) for each in spaces], 3)
        flags = F.pad(torch.stack([members, 1 - members], 3), (0, 0, 0, 0, 0, x.shape[1] - labelled))
        others = members.sum(1)[:, None, :, None] - flags[..., :1]
        cells = torch.cat([hints, flags, 1 / (1 + others), torch.full_like(others, 2 / classes)], 3)
        state, sight = self.embed(cells), _sight(x, labelled)
        for down, across in zip(self.down, self.across, strict=True):
            state = down(state.transpose(1, 2).flatten(0, 1), sight)[0].unflatten(0, (-1, classes))
            state = across(state.transpose(1, 2).flatten(0, 1), None)[0].unflatten(0, (len(x), -1))
        out = self.read_out(state[:, labelled:])
        # It starts out as calibrated ridge.
        return (out[..., 0] + (out[..., 1:] * cells[:, labelled:]).sum(3)) / 8 + 2 * hints[
            :, labelled:, :, CALIBRATED_RIDGE
        ]

    def loss(self, x: Tensor, y: Tensor, labelled: int, exact: Tensor) -> Tensor:
        logits = self(x, y[:, :labelled], int(y.max()) + 1)
        return F.cross_entropy(logits.flatten(0, 1), y[:, labelled:].flatten())


class Regressor(HeadNetwork):
    """This is the base of the heads that predict a bar distribution."""

    edges: Tensor
    tails: Tensor

    def __init__(self, spec: HeadSpec, made_for: dict[str, Any] | None) -> None:
        super().__init__(spec, made_for)
        self.register_buffer("edges", torch.linspace(-3, 3, BINS - 1))
        self.register_buffer("tails", torch.ones(2))
        self.read_out = nn.Linear(spec.width, 3 + BINS)

    def states(self, x: Tensor, y: Tensor) -> list[Tensor]:
        """Give the queries' states after each layer."""
        raise NotImplementedError

    def means(self, x: Tensor, y: Tensor) -> Tensor:
        """Give the queries' expected values, as (tasks, queries)."""
        return self(x, y).mean()

    def residuals(self, x: Tensor, y: Tensor, labelled: int) -> Tensor:
        """Give the standardised errors that the bars have to cover."""
        bars = self(x, y[:, :labelled])
        return ((y[:, labelled:] - bars.centre) / bars.scale).flatten()

    def _bars(self, out: Tensor, centre: Tensor, scale: Tensor) -> Bars:
        """Two outputs tilt and narrow all bars at once, which is much quicker to learn than each alone."""
        ranks = torch.special.ndtri((torch.arange(BINS).to(out) + 0.5) / BINS)
        logits = out[..., 1:2] * ranks + out[..., 2:3] * ranks.square() / 2 + out[..., 3:] / 8
        return Bars(logits, self.edges, self.tails, centre, scale)


class SetRegressor(Regressor):
    """Corrects closed-form hints by attending to the labelled rows, in no order."""

    def __init__(self, spec: HeadSpec, made_for: dict[str, Any] | None) -> None:
        super().__init__(spec, made_for)
        self.embed = _embedding(PER_ROW + 3 + (spec.dim + 2) * (made_for is None), spec.width)
        self.blocks, self.norm = _blocks(spec), nn.LayerNorm(spec.width)

    def forward(self, x: Tensor, y: Tensor) -> Bars:
        """Give the queries' distributions, for x (tasks, rows, dim) and y (tasks, labelled)."""
        states, centre, scale = self._read(x, y)
        return self._bars(self.read_out(self.norm(states[-1])), centre, scale)

    def states(self, x: Tensor, y: Tensor) -> list[Tensor]:
        return self._read(x, y)[0]

    def _read(self, x: Tensor, y: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        labelled, unit = y.shape[1], x if self.made_for else x / self.spec.dim**0.5
        centre, scale, hints = regression_hints(unit, y, has_intercept=self.made_for is not None)
        errors = ((y - centre[:, :labelled]) / scale[:, :labelled]).asinh()
        known = F.pad(torch.stack([errors, torch.ones_like(y)], 2), (0, 0, 0, x.shape[1] - labelled))
        rows = [hints, known, torch.full_like(centre, 4 / labelled)[..., None]]
        if self.made_for is None:  # Its data is in the prior's own units, which tell it more.
            rows += [x, torch.stack([centre.asinh(), scale.log().clamp_min(-6)], 2)]
        state, sight, states = self.embed(torch.cat(rows, 2)), _sight(x, labelled), []
        for block in self.blocks:
            state = block(state, sight)[0]
            states.append(state[:, labelled:])
        return states, centre[:, labelled:], scale[:, labelled:]

    def loss(self, x: Tensor, y: Tensor, labelled: int, exact: Tensor) -> Tensor:
        return -self(x, y[:, :labelled]).log_density(y[:, labelled:]).mean()


class CausalRegressor(Regressor):
    """It gets no hints. Its mean is trained on the squared error, and its bars on what is left."""

    def __init__(self, spec: HeadSpec, made_for: dict[str, Any] | None) -> None:
        super().__init__(spec, made_for)
        self.context = TransformerContext(
            spec.dim + 2, spec.width, spec.depth, ATTENTION_HEADS, 2 * spec.max_rows + 1
        )

    def forward(self, x: Tensor, y: Tensor) -> Bars:
        """Give the queries' distributions, for x (tasks, rows, dim) and y (tasks, labelled)."""
        return self._answer(self.context.norm(self.states(x, y)[-1]))

    def means(self, x: Tensor, y: Tensor) -> Tensor:
        return self(x, y).centre

    def states(self, x: Tensor, y: Tensor) -> list[Tensor]:
        """Give the queries' states after each layer.

        Every query takes the place after the last pair, and sees no other query.
        """
        pairs = 2 * y.shape[1]
        tokens = torch.cat([self._tokens(x[:, : y.shape[1]], y), F.pad(x[:, y.shape[1] :], (0, 2))], 1)
        places = torch.arange(tokens.shape[1], device=x.device).clamp_max(pairs)
        mask = self.context.mask(pairs + 1, 0)[:, :, places][..., places].masked_fill(
            ~_sight(tokens, pairs), -torch.inf
        )
        state, states = self.context.project(tokens), []
        for block in self.context.blocks:
            state = block(state, mask)[0]
            states.append(state[:, pairs:])
        return states

    def loss(self, x: Tensor, y: Tensor, labelled: int, exact: Tensor) -> Tensor:
        """Give the loss of every row, given those before it.

        The exact target has the same best answer, with less noise.
        """
        bars = self._answer(self.context(self._tokens(x, y)[:, :-1])[0][:, ::2])
        return (
            F.mse_loss(bars.centre, exact)
            - bars._replace(centre=bars.centre.detach()).log_density(y).mean() / 10
        )

    def _tokens(self, x: Tensor, y: Tensor) -> Tensor:
        answers = torch.stack([y / self.spec.dim**0.5, torch.ones_like(y)], 2)
        return torch.stack([F.pad(x, (0, 2)), F.pad(answers, (self.spec.dim, 0))], 2).flatten(1, 2)

    def _answer(self, state: Tensor) -> Bars:
        out = self.read_out(state)
        return self._bars(out, out[..., 0] * self.spec.dim**0.5, torch.ones_like(out[..., 0]))


def build_network(spec: HeadSpec, made_for: dict[str, Any] | None) -> HeadNetwork:
    """Build an untrained head, whose weights follow from its seed."""
    kind = (
        CausalRegressor
        if spec.architecture == "causal"
        else SetClassifier
        if spec.task == "classes"
        else SetRegressor
    )
    with seeded_torch(spec.seed):
        return kind(spec, made_for)

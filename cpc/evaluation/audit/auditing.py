"""Run every check on a run, a model or a user's own modules."""

import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cpc.config.presets import make_config
from cpc.evaluation.audit.inference import chunk_check, shift_check
from cpc.evaluation.audit.noise import bound_check, noise_latents, position_check
from cpc.evaluation.audit.structure import structural_checks
from cpc.modalities.bench import Check, on_bench
from cpc.modalities.source import NON_FINITE
from cpc.modalities.tokens.audit import renaming_check, stationarity_check
from cpc.objective.scorers import SCORERS_FILE, load_scorers
from cpc.runtime.device import choose_device
from cpc.runtime.settings import override
from encoders.errors import InputError
from encoders.io.tables.sheet import positional_names
from encoders.kinds import Kind
from encoders.models.build import Model, build_model
from encoders.models.image import ImageModel
from encoders.models.sequence import SequenceModel
from encoders.models.storage import load
from encoders.models.tokens import TokenModel
from encoders.networks.patches import declared_geometry


class Audit(NamedTuple):
    checks: dict[str, Check]

    @property
    def passed(self) -> bool:
        return all(check.passed is not False for check in self.checks.values())

    def __str__(self) -> str:
        words = {True: "pass", False: "FAIL", None: "n/a"}
        return "\n".join(f"{words[c.passed]:5} {name:12} {c.detail}" for name, c in self.checks.items())

    def as_json(self) -> dict[str, Any]:
        def plain(value: object) -> object:
            return None if isinstance(value, float) and not math.isfinite(value) else value

        checks = {
            name: {key: plain(value) for key, value in check._asdict().items() if key != "name"}
            for name, check in self.checks.items()
        }
        return {"passed": self.passed, "checks": checks}


def audit(
    model: str | os.PathLike[str] | nn.Module | None = None,
    *,
    encoder: nn.Module | None = None,
    context: nn.Module | None = None,
    kind: Kind = "audio",
    channels: int = 1,
    device: str = "cpu",
) -> Audit:
    """Audit a run folder or a loaded model, or else your own modules. They are left unchanged.

    encoder: as for `cpc.train`. It takes `channels` channels, or for `kind="image"` colour patches.
    context: maps latents (batch, frames, dim), or a grid (batch, rows, cols, dim), to contexts of any width.
        It may return a tuple that starts with them, as `nn.GRU` does. None is a built-in one, untrained.
    """
    head = None
    if model is None:
        model = _assemble(encoder, context, kind, channels)
    elif isinstance(model, str | os.PathLike) and context is None:
        run, model = Path(model), load(model, encoder=encoder)
        if isinstance(model, TokenModel) and (run.expanduser() / SCORERS_FILE).is_file():
            head = load_scorers(run, model)
    elif not isinstance(model, SequenceModel | ImageModel) or encoder is not None or context is not None:
        raise InputError(
            "Give a run or a loaded model, or else your own modules as `encoder=` and `context=`."
        )
    with on_bench(model, choose_device(device)) as bench:
        latent = noise_latents(bench)
        summary = bench.summarise(latent[:2])
        if not (latent.isfinite().all() and summary.isfinite().all()):
            return Audit({"finite": Check("finite", False, None, None, NON_FINITE)})
        if context is not None:
            model.context_dim = summary.shape[-1]
        checks = [
            *structural_checks(bench),
            position_check(latent),
            bound_check(bench, latent),
            shift_check(bench, latent),
            chunk_check(bench),
        ]
        if isinstance(model, TokenModel):
            checks += [renaming_check(bench, model), stationarity_check(model, head)]
    return Audit({check.name: check for check in checks})


class _OwnContext(nn.Module):
    """A user's context has no state that we know of, so the latents so far serve as one."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, latent: Tensor, state: Tensor | None = None) -> Any:
        seen = latent if state is None else torch.cat([state, latent], dim=1)
        context = self.module(seen)
        context = context[0] if isinstance(context, tuple) else context
        if context.shape[:-1] != seen.shape[:-1]:
            raise InputError(
                f"Your context turned {tuple(seen.shape)} into {tuple(context.shape)}; only the "
                "width may change."
            )
        return context if latent.ndim == 4 else (context[:, -latent.shape[1] :], seen)


def _assemble(encoder: nn.Module | None, context: nn.Module | None, kind: Kind, channels: int) -> Model:
    if encoder is None:
        raise InputError("Give a run, a loaded model, or your own `encoder=`.")
    if getattr(context, "batch_first", True) is False:
        raise InputError("Your context must take (batch, frames, dim). Give it batch_first=True.")
    settings: dict[str, Any] = {"sample_rate": 16_000, "channels": channels, "context_delay": 0}
    if kind != "audio":
        settings = {"signals": positional_names(channels)}
    if kind == "image":
        grid = declared_geometry(encoder)
        size = grid.samples(grid.first_disjoint_step + 1)
        settings = {
            "image_size": size,
            "patch_size": grid.receptive_field,
            "patch_stride": grid.hop,
            "directions": 1,
        }
    # Building the model moves the encoder to the CPU, and the caller must get it back where it was.
    home = next((weight.device for weight in encoder.parameters()), torch.device("cpu"))
    model = build_model(make_config(kind=kind, encoder="custom", **settings).model, encoder).to(home)
    if context is not None:
        model.add_module("context", _OwnContext(context))
        model.spec = override(
            model.spec, {"context_dim": 16_384}
        )  # Whatever its width, all of it runs one way.
    return model

"""Run every check on a run, a model or a user's own modules."""

import math
import os
from typing import Any, NamedTuple

import torch
from torch import nn

from cpc.config.presets import preset_with
from cpc.config.training import TransferConfig
from cpc.evaluation.audit.inference import chunk_check, shift_check
from cpc.evaluation.audit.noise import bound_check, noise_latents, position_check
from cpc.evaluation.audit.structure import structural_checks
from cpc.features.finite import NON_FINITE
from cpc.modalities.bench import Check, on_bench
from cpc.modalities.pretrained_encoder import PretrainedEncoder
from cpc.modalities.table import modality_of
from cpc.runtime.device import choose_device
from encoders.errors import InputError
from encoders.kinds import Kind
from encoders.models.base import Model
from encoders.models.build import as_model, build_model, load
from encoders.models.description import read_spec


class Audit(NamedTuple):
    """Holds the result of `cpc.audit`: each check by name, and whether all `passed`.

    Printing it gives a table.
    """

    checks: dict[str, Check]

    @property
    def passed(self) -> bool:
        """This is true if no check failed."""
        return all(check.passed is not False for check in self.checks.values())

    def __str__(self) -> str:
        words = {True: "pass", False: "FAIL", None: "n/a"}
        return "\n".join(f"{words[c.passed]:5} {name:12} {c.detail}" for name, c in self.checks.items())

    def as_json(self) -> dict[str, Any]:
        """Give the result as plain values, with None for those that are not finite."""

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
    """Check that a run, a loaded model or your own modules cannot cheat at CPC. They are left unchanged.

        result = cpc.audit("runs/speech")
        assert result.passed, result

    Args:
        model: A run folder or a loaded model. Without one, the modules below are audited on their own.
        encoder: Your encoder, as for `cpc.train`.
        context: Your context, as for `cpc.train`. None is a built-in one, untrained.
        kind: The kind of input that your encoder takes.
        channels: The channels that your encoder takes. Patches of images are always in colour.
        device: Where to compute.
    """
    if model is None:
        model = _assemble(encoder, context, kind, channels)
    elif isinstance(model, str | os.PathLike):
        model = load(model, encoder=encoder, context=context)
    elif not isinstance(model, Model) or encoder is not None or context is not None:
        raise InputError(
            "Give a run or a loaded model, or else your own modules as `encoder=` and `context=`."
        )
    assert isinstance(model, Model)
    model = _as_trained(model)
    model.require_own("The audit")
    with on_bench(model, choose_device(device)) as bench:
        latent = noise_latents(bench)
        summary = bench.summarise(latent[:2])
        if not (latent.isfinite().all() and summary.isfinite().all()):
            return Audit({"finite": Check("finite", False, None, None, NON_FINITE)})
        checks = [
            *structural_checks(bench),
            position_check(latent),
            bound_check(bench, latent),
            shift_check(bench, latent),
            chunk_check(bench),
            *bench.further_checks(),
        ]
    return Audit({check.name: check for check in checks})


def _as_trained(model: Model) -> Model:
    """A pretrained model that went on pretraining here is audited on pieces, under an untrained context."""
    if model.name is None or model.origin is None:
        return model
    spec = read_spec(model.origin)
    pieces = modality_of(spec.kind).pieces
    assert pieces is not None
    return build_model(spec, PretrainedEncoder(pieces(as_model(model), spec), TransferConfig()))


def _assemble(encoder: nn.Module | None, context: nn.Module | None, kind: Kind, channels: int) -> Model:
    if encoder is None:
        raise InputError("Give a run, a loaded model, or your own `encoder=`.")
    settings = {"kind": kind, "encoder": "custom"} | ({} if context is None else {"context": "custom"})
    preset_with(None, settings)  # It refuses a kind that does not exist.
    spec = preset_with(None, settings | modality_of(kind).bench.settings_for(encoder, channels)).model
    # Building the model moves the modules to the CPU, and the caller must get them back where they were.
    home = next((weight.device for weight in encoder.parameters()), torch.device("cpu"))
    return build_model(spec, encoder, context).to(home)

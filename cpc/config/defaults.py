"""The preset of a run that names none."""

import logging
from contextlib import suppress
from pathlib import Path

from cpc.config.training import TrainConfig
from cpc.modalities.settings import Settings
from cpc.modalities.table import KINDS
from encoders.errors import InputError, flag
from encoders.models.description import read_config

log = logging.getLogger(__name__)

# Speed does not grow in step with the cores, so further ones do not count towards a larger network.
MOST_USEFUL_CORES = 8


def default_preset(kind: str, settings: Settings) -> str:
    """Choose the preset for this kind of input, from the settings that were given."""
    row, small = KINDS[kind], f"{kind}-small"
    if not row.sizes:
        return small
    for run in filter(None, (settings.get("resume") and settings.get("out"), settings.get("init"))):
        with suppress(InputError, TypeError):  # Training reports what is wrong with the folder.
            recorded = read_config(Path(run).expanduser()).get("training", {}).get("preset")
            return str(recorded) if recorded in row.presets else small
    given = (name for name in row.small_flags if name in settings)
    if named := [flag(name) for name in given if settings[name] not in row.later_networks]:
        log.info(
            "%s changes the preset %s. To change the better default instead, add --preset %s.",
            *(named[0], small, row.sizes[0].preset),
        )
        return small
    try:
        minutes = float(settings["minutes"])
    except (KeyError, TypeError, ValueError):
        return row.sizes[0].preset
    # These import torch, which `--help` does not need.
    import torch

    from cpc.runtime.device import choose_device

    on_gpu = choose_device(str(settings.get("device", "auto"))).type == "cuda"
    budget = minutes if on_gpu else minutes * min(torch.get_num_threads(), MOST_USEFUL_CORES)
    fitting = [size for size in row.sizes if budget >= (size.gpu_minutes if on_gpu else size.core_minutes)]
    return (fitting or row.sizes[:1])[-1].preset


def announce(config: TrainConfig, is_on_gpu: bool) -> None:
    """Say which preset a run has, and whether a larger one would suit its device."""
    if config.run.preset is None:
        return
    larger = KINDS[config.model.kind].for_a_gpu.get(config.run.preset) if is_on_gpu else None
    advice = f" It leaves most of a GPU idle, and --preset {larger} is sized for one." if larger else ""
    log.info("The preset is %s.%s", config.run.preset, advice)

"""`cpc head train`: from settings and a run's embeddings to a saved head."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cpc.adaptation.backbone import POOL_ITEMS, Backbone, open_backbone
from cpc.adaptation.windows import cut, window_of
from cpc.data.splits import with_test_named
from cpc.evaluation.featurisers import vectors
from cpc.heads.normaliser import Normaliser
from cpc.incontext.config import HeadConfig, HeadSpec
from cpc.incontext.memory import as_seen, remember
from cpc.incontext.networks import HeadNetwork, build_network
from cpc.incontext.priors import Prior
from cpc.incontext.training import fit
from cpc.modalities.source import open_source
from cpc.runtime.device import choose_device, memory_advice
from cpc.runtime.outputs import claim
from encoders.errors import InputError
from encoders.models.build import ModelOrRun
from encoders.models.description import CONFIG_FILE, WEIGHTS_FILE, read_config

TASK_OF = {"gaussian": "classes", "linear": "regression", "gp": "regression"}


def train_head(
    config: HeadConfig, out: Path, overwrite: bool = False, run: ModelOrRun | None = None
) -> HeadNetwork:
    """Train and save a head. `run` stands in for the configuration's, where that is already loaded."""
    spec, device = _completed(config), choose_device(config.device)
    if (out / CONFIG_FILE).exists() and "head" not in read_config(out):
        raise InputError(f"--out {out} holds a model, which would be lost. Choose another folder.")
    claim(out, (CONFIG_FILE, WEIGHTS_FILE), overwrite)
    backbone = None if config.run is None else open_backbone(run or config.run, config.layer, config.pool)
    network, embeddings = build_network(spec, None if backbone is None else backbone.identity()), None
    if backbone is not None and config.source.data:
        network.memory = remember(found := _embed(backbone, config, device), spec)
        if spec.prior == "embeddings":
            x = torch.from_numpy(Normaliser.of(found)(found, spec.task == "classes")).float()
            embeddings = as_seen(x, network.memory)
    prior = Prior(spec, spec.seed, embeddings, backbone is not None and spec.architecture == "set")
    with memory_advice("Lower --batch-size or --max-rows."):
        fit(network, lambda: prior.draw(spec.batch_size), spec.steps, device)
    network.save(out)
    return network


def _completed(config: HeadConfig) -> HeadSpec:
    spec, is_causal = config.spec, config.spec.architecture == "causal"
    prior = spec.prior or ("linear" if is_causal else "embeddings" if config.source.data else "gaussian")
    if spec.prior is None and prior == "gaussian" and spec.task == "regression":
        prior = "gp"
    task = spec.task or TASK_OF.get(prior, "regression" if prior == "network" or is_causal else "classes")
    if task != TASK_OF.get(prior, task) or (is_causal and task != "regression"):
        what = "--architecture causal" if is_causal and task != "regression" else f"--prior {prior}"
        raise InputError(f"{what} is not for {task}. Choose another --prior or --task.")
    if not config.source.data and (prior == "embeddings" or (is_causal and config.run)):
        raise InputError("This head learns from a run's embeddings. Give --run and unlabelled --data.")
    return replace(spec, prior=prior, task=task)  # type: ignore[arg-type]


def _embed(backbone: Backbone, config: HeadConfig, device: torch.device) -> np.ndarray:
    """Of a sample from outside the test split."""
    source = open_source(backbone.model, config.source, completes_splits=False)
    found = [recording for recording in with_test_named(source.recordings) if recording.split != "test"]
    if config.seconds is not None:
        window = window_of(source, config.seconds)
        found = [cut(each, start, window) for each in found for start in range(0, each.length, window)]
    chosen = [found[index] for index in np.random.default_rng(0).permutation(len(found))[:POOL_ITEMS]]
    return np.array(list(vectors(backbone.featuriser(source), chosen, device).values()))

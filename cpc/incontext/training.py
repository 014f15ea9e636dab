"""Train a head on fresh tasks at every update."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from cpc.adaptation.backbone import Backbone, open_backbone, vectors
from cpc.adaptation.examples import cut
from cpc.console import track
from cpc.device import choose_device, keep_freed_memory, memory_advice
from cpc.features.sequences import SequenceSource
from cpc.features.source import open_source
from cpc.heads.normaliser import Normaliser
from cpc.incontext.bars import equal_mass_edges
from cpc.incontext.config import HeadConfig, HeadSpec
from cpc.incontext.memory import as_seen, remember
from cpc.incontext.networks import BINS, HeadNetwork, Regressor, build_network
from cpc.incontext.priors import Prior, Tasks
from cpc.outputs import claim
from cpc.training.muon import Muon
from encoders.description import CONFIG_FILE, read_config
from encoders.errors import InputError
from encoders.storage import WEIGHTS_FILE
from encoders.transformer import Block

log = logging.getLogger(__name__)

WARMUP, REPORTS, EDGE_BATCHES = 0.05, 10, 60
MUON_FACTOR = 3
TASK_OF = {"gaussian": "classes", "linear": "regression", "gp": "regression"}


def train_head(config: HeadConfig, out: Path, overwrite: bool = False) -> HeadNetwork:
    spec, device = _completed(config), choose_device(config.device)
    if (out / CONFIG_FILE).exists() and "head" not in read_config(out):
        raise InputError(f"--out {out} holds a model, which would be lost. Choose another folder.")
    claim(out, (CONFIG_FILE, WEIGHTS_FILE), overwrite)
    keep_freed_memory()
    backbone = None if config.run is None else open_backbone(config.run, config.layer, config.pool)
    network, embeddings = build_network(spec, None if backbone is None else backbone.identity()), None
    if backbone is not None and config.source.data:
        network.memory = remember(found := _embed(backbone, config, device), spec)
        if spec.prior == "embeddings":
            x = torch.from_numpy(Normaliser.of(found)(found, spec.task == "classes")).float()
            embeddings = as_seen(x, network.memory)
    prior = Prior(spec, spec.seed, embeddings, backbone is not None and spec.architecture == "set")
    with memory_advice("Lower --batch-size or --most-rows."):
        fit(network, lambda: prior.draw(spec.batch_size), spec.steps, device)
    network.save(out)
    return network


def fit(network: HeadNetwork, draw: Callable[[], Tasks], steps: int, device: torch.device) -> None:
    """The network ends on the CPU, in evaluation mode."""
    if isinstance(network, Regressor):
        with torch.no_grad():
            residuals = torch.cat([network.residuals(*draw()[:3]) for _ in range(EDGE_BATCHES)])
        # The causal mean starts at nothing and learns, so its later residuals are smaller.
        shrunk = [residuals / 4] if network.spec.architecture == "causal" else []
        network.edges, network.tails = equal_mass_edges(torch.cat([residuals, *shrunk]), BINS)
    blocks = (module for module in network.to(device).modules() if isinstance(module, Block))
    matrices = dict.fromkeys(weight for block in blocks for weight in block.parameters() if weight.ndim == 2)
    others = [weight for weight in network.parameters() if weight not in matrices]
    optimiser, muon, losses = (
        torch.optim.AdamW(others, betas=(0.9, 0.98), fused=True),
        Muon(list(matrices)),
        [],
    )
    for step in track(range(steps), "Training", steps):
        x, y, labelled, exact = draw()
        share = min((step + 1) / (WARMUP * steps + 1), (1 - step / steps) / (1 - WARMUP))
        optimiser.param_groups[0]["lr"] = network.spec.learning_rate * share
        muon.param_groups[0]["lr"] = MUON_FACTOR * network.spec.learning_rate * share
        (loss := network.loss(x.to(device), y.to(device), labelled, exact.to(device))).backward()
        if not nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            raise InputError(f"Training diverged at update {step + 1}. Lower --learning-rate.")
        optimiser.step()
        muon.step()
        network.zero_grad()
        losses.append(loss.item())
        if (step + 1) % max(1, steps // REPORTS) == 0:
            log.info("%d/%d  loss %.3f", step + 1, steps, np.mean(losses))
            losses.clear()
    network.cpu().eval()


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
    found = [recording for recording in source.recordings if recording.split != "test"]
    if config.seconds is not None:
        if not isinstance(source, SequenceSource):
            raise InputError("--seconds cuts recordings, which images are not. Leave it out.")
        window = max(round(config.seconds * source.model.sample_rate), source.model.geometry.min_samples)
        found = [cut(each, start, window) for each in found for start in range(0, each.length, window)]
    chosen = [
        found[index] for index in np.random.default_rng(0).permutation(len(found))[: Backbone.pool_items]
    ]
    return np.array(
        list(vectors(source, chosen, backbone.extractor(source, device), backbone.pool, device).values())
    )

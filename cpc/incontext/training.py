"""Train a head on fresh tasks at every update."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from cpc.incontext.bars import equal_mass_edges
from cpc.incontext.networks import BINS, HeadNetwork, Regressor
from cpc.incontext.priors import Tasks
from cpc.runtime.console import track
from cpc.training.muon import Muon
from encoders.errors import InputError
from encoders.networks.transformer import Block

log = logging.getLogger(__name__)

WARMUP, REPORTS, EDGE_BATCHES = 0.05, 10, 60
MUON_FACTOR = 3


def fit(network: HeadNetwork, draw: Callable[[], Tasks], steps: int, device: torch.device) -> None:
    """Train a head on tasks from `draw`. It ends on the CPU, in evaluation mode."""
    if isinstance(network, Regressor):
        with torch.no_grad():
            residuals = torch.cat([network.residuals(*draw()[:3]) for _ in range(EDGE_BATCHES)])
        # The causal mean starts at nothing and learns, so its later residuals are smaller.
        shrunk = [residuals / 4] if network.spec.architecture == "causal" else []
        network.edges, network.tails = equal_mass_edges(torch.cat([residuals, *shrunk]), BINS)
    blocks = (module for module in network.to(device).modules() if isinstance(module, Block))
    matrices = dict.fromkeys(weight for block in blocks for weight in block.parameters() if weight.ndim == 2)
    others = [weight for weight in network.parameters() if weight not in matrices]
    optimiser = torch.optim.AdamW(others, betas=(0.9, 0.98), fused=True)
    muon, losses = Muon(list(matrices)), []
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

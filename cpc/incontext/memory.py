"""What a head keeps of a run's unlabelled embeddings, and how it then sees a row."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cpc.heads.normaliser import Normaliser
from cpc.incontext.config import HeadSpec
from encoders.errors import InputError

NEIGHBOURS, WALK, SPREAD_DIM = 8, 4, 48
LEAST_ITEMS = 100


def remember(vectors: np.ndarray, spec: HeadSpec) -> dict[str, Tensor]:
    """Give what a head keeps of unlabelled vectors (rows, dim)."""
    if len(vectors) < (least := max(LEAST_ITEMS, 2 * spec.max_rows)):
        raise InputError(
            f"--data gives {len(vectors)} embeddings, and this head needs {least}. Add items, or cut "
            "recordings into windows with --seconds."
        )
    normaliser = Normaliser.of(vectors)
    memory = {name: torch.from_numpy(each) for name, each in normaliser._asdict().items()}
    x = torch.from_numpy(normaliser(vectors, spec.task == "classes")).float()
    if spec.architecture == "causal":
        _, lengths, directions = torch.linalg.svd(x, full_matrices=False)
        if len(lengths) < spec.dim:
            raise InputError(f"--dim {spec.dim} is more than the features have. Lower it.")
        memory["components"] = directions[: spec.dim].T / (lengths[: spec.dim] / len(x) ** 0.5).clamp_min(
            1e-6
        )
    elif spec.prior == "embeddings" and spec.task == "classes":
        memory |= {"anchors": x, "spread": _diffusion_map(x)}
    return memory


def as_seen(x: Tensor, memory: dict[str, Tensor]) -> Tensor:
    """Give normalised rows as the network takes them: as components, or with their place among anchors."""
    if "components" in memory:
        return x @ memory["components"].to(x)
    if "anchors" not in memory:
        return x
    similar = x @ memory["anchors"].to(x).T
    # A row that is itself an anchor must look like one that is not.
    nearest = similar.masked_fill(similar > 1 - 1e-5, -1).topk(NEIGHBOURS).indices
    return torch.cat([x, F.normalize(memory["spread"].to(x)[nearest].mean(-2), dim=-1)], -1)


def _diffusion_map(x: Tensor) -> Tensor:
    """Rows lie close in it if short walks over nearest neighbours lead from them to the same places."""
    links = torch.zeros(len(x), len(x)).scatter_(1, (x @ x.T).topk(NEIGHBOURS + 1).indices, 1)
    links = links + links.T
    roots = links.sum(1).sqrt()
    values, vectors = torch.linalg.eigh(links / roots / roots[:, None])
    spread = vectors[:, -SPREAD_DIM:] / roots[:, None] * values[-SPREAD_DIM:].clamp_min(0) ** WALK
    return spread - spread.mean(0)

"""CPC_audio's side of embedding.py. Its package is also called `cpc`, so it needs a process of its own.

It saves a model as its training loop would, and the features of the clips, and prints the seconds for them.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from benchmarking import median_seconds

DIM = 256


@torch.no_grad()
def main(checkout: str, cell: str, scratch: str) -> None:
    sys.path.insert(0, checkout)
    networks, folder = import_module("cpc.model"), Path(scratch)
    context = networks.CPCAR(DIM, DIM, False, 1, mode=cell)
    model = networks.CPCModel(networks.CPCEncoder(DIM, "layerNorm"), context).eval()
    for weight in model.parameters():  # Fresh norms are all ones and zeros, which would hide a mix-up.
        weight.add_(0.02 * torch.randn_like(weight))
    torch.save({"gEncoder": model.state_dict()}, folder / "checkpoint_0.pt")
    (folder / "checkpoint_args.json").write_text(json.dumps({"arMode": cell, "normMode": "layerNorm"}))
    clips = [torch.from_numpy(clip)[None, None] for clip in np.load(folder / "clips.npz").values()]
    np.savez(folder / "features.npz", *(model(clip, None)[0][0].numpy() for clip in clips))
    print(median_seconds(lambda: [model(clip, None)[0] for clip in clips], calls=1))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""All of Contrastive Predictive Coding in plain torch: an encoder, a GRU, InfoNCE, training and a probe.

cpc dataset synthetic-speech --out speech && python examples/minimal_cpc.py speech
"""

import sys
from pathlib import Path

import pandas as pd
import soundfile
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torchaudio.transforms import MelSpectrogram

BANDS, LATENT, CONTEXT, STEPS_AHEAD, WINDOW, BATCH = 40, 32, 128, (3, 4, 5, 6), 100, 16
FRAMES_A_SECOND = 100


class CPC(nn.Module):
    """The encoder makes a latent z of each frame, and the GRU sums up the latents so far as a context c."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(BANDS, 128), nn.ReLU(), nn.Linear(128, LATENT), nn.LayerNorm(LATENT)
        )
        self.gru = nn.GRU(LATENT, CONTEXT, batch_first=True)
        self.scorers = nn.ModuleList(nn.Linear(CONTEXT, LATENT, bias=False) for _ in STEPS_AHEAD)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Map (batch, time, BANDS) to z (batch, time, LATENT) and c (batch, time, CONTEXT)."""
        z = self.encoder(frames)
        return z, self.gru(z)[0]

    def info_nce(self, z: Tensor, c: Tensor) -> Tensor:
        """Each context must pick the latent k steps later among all those of its own window."""
        losses = []
        for k, scorer in zip(STEPS_AHEAD, self.scorers, strict=True):
            scores = z @ scorer(c[:, :-k]).mT  # z[j] . W_k c[t], as (batch, candidate j, time t).
            positives = torch.arange(k, z.shape[1]).expand(len(z), -1)
            losses.append(F.cross_entropy(scores / LATENT**0.5, positives))
        return torch.stack(losses).mean()


def log_mel(path: Path) -> Tensor:
    """Read a recording as (time, BANDS), with each band standardised."""
    samples, rate = soundfile.read(path, dtype="float32")
    power = MelSpectrogram(rate, hop_length=rate // FRAMES_A_SECOND, n_mels=BANDS)(torch.from_numpy(samples))
    logs = (power + 1e-6).log().T
    return (logs - logs.mean(0)) / logs.std(0)


@torch.no_grad()
def probe(model: CPC, splits: list[dict[str, Tensor]], phones: pd.DataFrame) -> float:
    """Fit a linear classifier on the context in the middle of each phone, and score it on other speakers."""
    tasks = []
    for split in splits:
        contexts = {name: model(frames[None])[1][0] for name, frames in split.items()}
        own = phones[phones.utterance.isin(split)]
        middles = ((own.start + own.end) / 2 * FRAMES_A_SECOND).astype(int)
        tasks.append(
            (
                torch.stack([contexts[name][t] for name, t in zip(own.utterance, middles, strict=True)]),
                own.phone,
            )
        )
    return float(LogisticRegression(max_iter=500).fit(*tasks[0]).score(*tasks[1]))


def main(folder: Path, steps: int = 400) -> tuple[float, float]:
    """Give the probe's accuracy before and after pretraining, which reads no label."""
    torch.manual_seed(0)
    files, phones = (pd.read_csv(folder / name, sep="\t") for name in ("manifest.tsv", "phones.tsv"))
    splits = [
        {Path(p).stem: log_mel(folder / p) for p in files.path[files.split == s]} for s in ("train", "test")
    ]
    windows = torch.cat(list(splits[0].values())).unfold(0, WINDOW, 1).mT
    model = CPC()
    untrained, optimiser = probe(model, splits, phones), torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(steps):
        z, c = model(windows[torch.randint(len(windows), (BATCH,))])
        model.info_nce(z, c).backward()
        optimiser.step()
        optimiser.zero_grad()
    return untrained, probe(model, splits, phones)


if __name__ == "__main__":
    print("Phone accuracy: {:.1%} untrained, and {:.1%} pretrained.".format(*main(Path(sys.argv[1]))))

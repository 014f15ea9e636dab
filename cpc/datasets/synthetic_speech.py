"""Generate a small corpus of synthetic, speech-like audio, with speakers and phones. It is not real speech.

Each speaker has a pitch, a vocal tract length and a microphone. Utterances string together words of
a small made-up language, so that, as in speech, knowing the phone helps to predict what comes next.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from scipy import signal

from encoders.errors import InputError

RATE, HOP, FRAME = 16_000, 160, 512
WORDS, WORDS_PER_UTTERANCE = 24, 9
# Three resonances in Hz, the share of voicing, and the level in dB.
VOWELS = {
    "a": (730, 1150, 2450, 1, 0),
    "e": (520, 1850, 2500, 1, 0),
    "i": (290, 2250, 3000, 1, -2),
    "o": (540, 860, 2400, 1, 0),
    "u": (310, 880, 2250, 1, -2),
    "y": (420, 1500, 2200, 1, -1),
}
CONSONANTS = {
    "m": (260, 1050, 2200, 1, -7),
    "n": (260, 1600, 2650, 1, -7),
    "l": (380, 1200, 2800, 1, -4),
    "r": (400, 1150, 1650, 1, -4),
    "s": (4200, 5200, 6400, 0, -10),
    "sh": (2500, 3400, 4600, 0, -8),
    "f": (1500, 3800, 6000, 0, -16),
    "z": (280, 4300, 5600, 0.5, -10),
}
PHONES = VOWELS | CONSONANTS | {"sil": (500, 1500, 2500, 0, -50)}


@dataclass(frozen=True)
class _Voice:
    pitch_hz: float
    formant_scale: float
    microphone_db: np.ndarray


def _make_voice(rng: np.random.Generator) -> _Voice:
    ripples = np.cos(np.arange(1, 6)[:, None] * np.sqrt(np.linspace(0, 1, FRAME // 2 + 1)) * np.pi)
    return _Voice(rng.uniform(90, 240), 1.2 ** rng.uniform(-1, 1), rng.normal(0, 3, 5) @ ripples)


def _make_word(rng: np.random.Generator) -> list[str]:
    return [str(rng.choice(list(kind))) for _ in range(rng.integers(2, 4)) for kind in (CONSONANTS, VOWELS)]


def _speak(phones: list[str], frames: np.ndarray, voice: _Voice, rng: np.random.Generator) -> np.ndarray:
    """Pulses and noise through resonances that glide from phone to phone."""
    targets = np.array([PHONES[phone] for phone in phones], float)
    targets[:, :3] *= voice.formant_scale * rng.lognormal(0, 0.05, (len(phones), 3))
    track = np.pad(targets.repeat(frames, axis=0), ((2, 3), (0, 0)), "edge")
    track = signal.convolve(track, np.array([[1], [2], [3], [2], [1]]) / 9, "valid")
    time = np.arange(frames.sum() * HOP) / RATE
    pitch = voice.pitch_hz * (1 + 0.12 * np.sin(2 * np.pi * (rng.uniform(0.4, 1.2) * time + rng.random())))
    pulses = np.diff(np.floor(np.cumsum(pitch) / RATE), prepend=0) * np.sqrt(RATE / pitch)
    sources = np.stack([pulses, rng.normal(size=len(time))])
    hz, _, (voiced, noise) = signal.stft(sources, RATE, nperseg=FRAME, noverlap=FRAME - HOP)

    centres, voicing, level_db = track[:, :3], track[:, 3], track[:, 4]
    resonance = (1 / (1 + ((hz[:, None, None] - centres) / (50 + 0.05 * centres)) ** 2)) @ [1, 0.6, 0.35]
    gain = resonance * 10 ** ((level_db + voice.microphone_db[:, None]) / 20)
    spectrum = gain * (voicing * voiced + (1.05 - voicing) * noise)
    speech = signal.istft(spectrum, RATE, nperseg=FRAME, noverlap=FRAME - HOP)[1][: len(time)]
    noisy = speech / speech.std() + 10 ** rng.uniform(-1.5, -0.75) * rng.normal(size=len(speech))
    return noisy / np.abs(noisy).max() * 10 ** rng.uniform(-1, -0.1)


def generate(out: Path, speakers: int = 24, utterances: int = 6, seed: int = 0) -> None:
    """Write FLAC files, manifest.tsv (every fourth speaker is the test) and phones.tsv.

    Args:
        out: The folder to write.
        speakers: How many voices.
        utterances: How many utterances of about 5 seconds each voice speaks.
        seed: Decides the language and the voices.
    """
    for path in (out / "phones.tsv", out / "manifest.tsv"):
        if path.exists() and b"synthetic-voice" not in path.read_bytes():
            raise InputError(f"{path} is of other data, and would be lost. Choose another --out.")
    rng = np.random.default_rng(seed)
    words, files = [_make_word(rng) for _ in range(WORDS)], []
    segments: list[tuple[str, float, float, str]] = []
    for number in range(speakers):
        voice, speaker = _make_voice(rng), f"voice{number:02}"
        (out / speaker).mkdir(parents=True, exist_ok=True)
        for index in range(utterances):
            name = f"synthetic-{speaker}-{index}"
            phones = [
                "sil",
                *(p for word in rng.integers(WORDS, size=WORDS_PER_UTTERANCE) for p in words[word]),
                "sil",
            ]
            frames = rng.integers(6, 13, len(phones))
            soundfile.write(out / speaker / f"{name}.flac", _speak(phones, frames, voice, rng), RATE)
            files.append((f"{speaker}/{name}.flac", speaker, "test" if number % 4 == 3 else "train"))
            ends = frames.cumsum()
            segments += zip(
                [name] * len(phones), (ends - frames) * HOP / RATE, ends * HOP / RATE, phones, strict=True
            )
    tables = {
        "phones.tsv": pd.DataFrame(segments, columns=["utterance", "start", "end", "phone"]),
        "manifest.tsv": pd.DataFrame(files, columns=["path", "speaker", "split"]),
    }
    for name, table in tables.items():
        table.to_csv(out / name, sep="\t", index=False)

"""Clips, thumbnails, traces and heat maps, as data URLs."""

import base64
import io
from typing import NamedTuple

import numpy as np
import soundfile
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from scipy.cluster.hierarchy import leaves_list, linkage

from cpc.modalities.exhibits import SHORTEST_CLIP_SECONDS, playback_rate
from encoders.io.audio import Converter, Sound

MP3_RATE = 32_000
LONGEST_CLIP_SECONDS, FADE_SECONDS = 4.0, 0.005
THUMBNAIL_SIDE, MOST_FEATURES_SHOWN = 112, 96
TRACE_DEVIATIONS, MOST_TRACES, MOST_TRACE_POINTS = 5, 10, 1000


class Clip(NamedTuple):
    """Holds a playable sound, and how many times its true speed it plays at."""

    url: str
    speed: float


def data_url(kind: str, content: bytes) -> str:
    """Put content of this MIME type into a URL."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def clip(samples: np.ndarray, rate: int) -> Clip:
    """Encode (time, channels) as a short MP3, in mono and at full level."""
    heard = playback_rate(rate)
    samples = samples[: round(LONGEST_CLIP_SECONDS * heard)]
    converted = Converter(MP3_RATE, 1).convert([Sound(heard, samples - samples.mean(0))])
    sound = np.concatenate(list(converted))[:, 0]
    from_edge = np.minimum(np.arange(len(sound)), np.arange(len(sound))[::-1])
    sound = (
        sound
        * np.minimum(1, from_edge / (FADE_SECONDS * MP3_RATE))
        * 0.7
        / (np.abs(sound).max(initial=0) + 1e-9)
    )
    sound = np.pad(sound, (0, max(0, round(SHORTEST_CLIP_SECONDS * MP3_RATE) - len(sound))))
    soundfile.write(content := io.BytesIO(), sound, MP3_RATE, format="MP3")
    return Clip(data_url("audio/mpeg", content.getvalue()), heard / rate)


def thumbnail(image: Image.Image) -> str:
    """Encode a small copy of an image."""
    image = image.copy()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(content := io.BytesIO(), "JPEG", quality=88)
    return data_url("image/jpeg", content.getvalue())


def trace(standardised: np.ndarray) -> str:
    """Draw lines of (time, signals), on one scale in every picture. A missing value breaks its line."""
    figure = Figure((2.6, 1.2))
    axes = figure.add_axes((0, 0, 1, 1), ylim=(-TRACE_DEVIATIONS, TRACE_DEVIATIONS), xmargin=0)
    axes.plot(standardised[:: -(-len(standardised) // MOST_TRACE_POINTS), :MOST_TRACES], linewidth=0.8)
    axes.set_axis_off()
    figure.savefig(content := io.BytesIO(), format="png", dpi=130)
    return data_url("image/png", content.getvalue())


def spectrogram(log_mel: np.ndarray) -> str:
    """Draw (frames, bands), with high bands on top."""
    low, high = np.quantile(log_mel, [0.02, 1])
    return _heat_map((log_mel[:, ::-1] - low) / (high - low + 1e-9), "magma")


def feature_map(features: np.ndarray) -> str:
    """Draw the features of (frames, dim) that vary most, with like ones side by side."""
    features = features[:, np.argsort(-features.std(0))[:MOST_FEATURES_SHOWN]]
    standard = (features - features.mean(0)) / (features.std(0) + 1e-6)
    order = leaves_list(linkage(standard.T, "average")) if standard.shape[1] > 1 else np.zeros(1, int)
    return _heat_map(0.5 + standard[:, order] / 6, "RdBu_r")


def _heat_map(values: np.ndarray, colours: str) -> str:
    Image.fromarray(colormaps[colours](values.T.clip(0, 1), bytes=True)[..., :3]).save(
        content := io.BytesIO(), "PNG"
    )
    return data_url("image/png", content.getvalue())

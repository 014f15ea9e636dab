"""The built-in networks, and their settings. A new one is a file in this folder and a row here.

This file imports no torch, so that `--help` is quick.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, NamedTuple

import tyro

from encoders.errors import InputError, require_choices, require_range

SEQUENCES = "audio series tokens"


class Network(NamedTuple):
    """This is one encoder or context network."""

    name: str
    """Its name on the command line and in `config.json`, which must never change."""
    kinds: str
    """The kinds of input that it takes."""
    path: str
    """Its class in this folder, which is built by `from_spec`."""
    settings: str
    """The settings that it reads. Giving those of another network earns a warning."""
    depth: int = 1
    """The number of layers of a context, unless --context-layers says otherwise."""
    looks_both_ways: bool = False
    """It is the context of the masked or the cells objective."""
    half_precision_on: str = ""
    """The devices on which half precision gains. A context's CUDA follows its encoder's."""
    decides_precision: bool = False
    """This context does so much of the work that its own gain counts, with any built-in encoder."""

    is_trunk: bool = False
    """This encoder of images is convolutional throughout, so it can run over a whole image."""

    def load(self) -> Any:
        """Import its class."""
        return resolve_name(f"encoders.networks.{self.path}")


_PERCEPTRON = "latent_dim encoder_norm encoder_width encoder_layers"
_CONTINUED = "piece_frames init_blocks adapter_rank init_rate"
_TRUNK: dict[str, Any] = {"half_precision_on": "cpu cuda", "is_trunk": True}
_RESNETS = ("resnet14", "resnet34", "resnet50", "resnet101", "resnet161")
_TORCHVISION = ("torchvision-resnet18", "torchvision-resnet34", "torchvision-resnet50")
ENCODERS = (
    Network("mel", "audio", "mel:MelEncoder", f"{_PERCEPTRON} mel_stack mel_stride", half_precision_on="cpu"),
    Network(
        "conv",
        "audio",
        "spectrogram:SpectrogramEncoder",
        f"{_PERCEPTRON} mel_stack mel_stride conv_channels conv_depth band_stride band_pool",
        half_precision_on="cpu cuda",
    ),
    Network(
        "waveform", "audio", "waveform:WaveformEncoder", "latent_dim encoder_norm", half_precision_on="cuda"
    ),
    Network("conv", "image", "image_convnet:ImageConvNet", "conv_channels conv_depth", **_TRUNK),
    Network("small", "image", "small_convnet:SmallConvNet", _PERCEPTRON, half_precision_on="cpu"),
    Network(
        "vit", "image", "vit:VisionTransformer", f"{_PERCEPTRON} attention_heads", half_precision_on="cuda"
    ),
    *(Network(name, "image", "resnet:ResNet", "encoder_norm", half_precision_on="cuda") for name in _RESNETS),
    *(Network(name, "image", "torchvision_resnet:TorchvisionResNet", "", **_TRUNK) for name in _TORCHVISION),
    Network("frames", "series", "series_encoder:FrameEncoder", _PERCEPTRON),
    Network("token", "tokens", "token_encoders:TokenEncoder", "latent_dim encoder_norm"),
    Network("sentence", "tokens", "token_encoders:SentenceEncoder", "latent_dim encoder_norm encoder_width"),
    Network("pretrained", "audio image tokens", "", _CONTINUED, half_precision_on="cpu cuda"),
    Network("custom", f"{SEQUENCES} image", "", ""),
)

_STACK = "context_dim context_layers"
_ATTENTION = f"{_STACK} attention_heads"
_WINDOWED = f"{_ATTENTION} attention_window"
_TRANSFORMER: dict[str, Any] = {"depth": 2, "half_precision_on": "cpu"}
_DEEP: dict[str, Any] = {"half_precision_on": "cpu cuda", "decides_precision": True}
_BOTH_WAYS: dict[str, Any] = _TRANSFORMER | {"looks_both_ways": True}
CONTEXTS = (
    # torch has no fused GRU for CPUs, and in half precision that loses what the encoder wins.
    Network("gru", SEQUENCES, "recurrent:RecurrentContext", _STACK),
    Network("lstm", SEQUENCES, "recurrent:RecurrentContext", _STACK, half_precision_on="cpu"),
    Network("conv", SEQUENCES, "dilated:DilatedContext", f"{_STACK} max_dilation context_skip", 6, **_DEEP),
    Network("pixelcnn", "image", "grid_context:PixelCNNContext", f"{_STACK} pixelcnn_width", 5, False, "cpu"),
    Network("transformer", SEQUENCES, "causal_transformer:TransformerContext", _WINDOWED, **_TRANSFORMER),
    Network("transformer", "image", "grid_context:RowCausalContext", _ATTENTION, **_TRANSFORMER),
    Network("transformer", SEQUENCES, "bidirectional:BidirectionalContext", _WINDOWED, **_BOTH_WAYS),
    Network("transformer", "image", "bidirectional:BidirectionalGrid", _ATTENTION, **_BOTH_WAYS),
    Network("siblings", "image", "siblings:SiblingContext", "context_dim", 1, True, "cpu"),
    Network("custom", f"{SEQUENCES} image", "", ""),
)


def choose(role: str, name: str, kind: str, looks_both_ways: bool = False) -> Network:
    """Find the row of an `encoder` or a `context`, or say which ones there are."""
    rows = ENCODERS if role == "encoder" else CONTEXTS
    fitting = {
        row.name: row for row in rows if kind in row.kinds.split() and row.looks_both_ways == looks_both_ways
    }
    if isinstance(name, str) and name in fitting:
        return fitting[name]
    choices = ", ".join(each for each, row in fitting.items() if row.path)
    if any(row.name == name for row in rows):
        raise InputError(f"--{role} {name} is not for {kind} input. Choose {choices}.")
    raise InputError(f"--{role} must be one of {choices}, not {name!r}.")


def _choices(rows: tuple[Network, ...]) -> Any:
    names = dict.fromkeys(row.name for row in rows if row.path)
    return tyro.conf.arg(metavar="{" + ",".join([*names, "MODULE:CLASS"]) + "}")


@dataclass(frozen=True)
class NetworkSpec:
    """Describes the encoder and the context network."""

    encoder: Annotated[str, _choices(ENCODERS)] = "mel"
    """The network that makes the latents. docs/ has a page on those of each kind of input."""
    latent_dim: int = 64
    """Width of the latents z, and of every layer of the waveform encoder. A ResNet has its own."""
    encoder_norm: Literal["layer", "none"] = "layer"
    """Normalisation inside the encoder. It sees one frame or patch at a time."""
    encoder_width: int = 256
    """Hidden width of the mel, conv, frames, sentence and vit encoders, or filters of the small one."""
    encoder_layers: int = 2
    """Layers with a ReLU in a perceptron, or blocks of the vit. With 0, conv's last map is the latent."""
    conv_channels: tuple[int, ...] = (32,)
    """Filters in each stage of the conv encoder. For audio, every stage after the first halves time and
    frequency. For images, the second and third halve the map."""
    conv_depth: int = 1
    """Convolutions in each of those later stages. For images, the last stage has one, of 1x1."""
    band_stride: int = 1
    """Log-mel bands between the outputs of the conv encoder's first convolution."""
    band_pool: int = 1
    """Neighbouring outputs of that convolution, along frequency, of which only the maximum is kept."""
    mel_stack: int = 1
    """Log-mel frames that one latent sees, or one output of the conv encoder's first stage."""
    mel_stride: int = 1
    """Log-mel frames between two of those."""
    piece_frames: int | None = None
    """A pretrained model of --init trains on pieces of so many of its frames. None is half a second of
    sound, and for text follows the data."""
    objective: str = "causal"
    """causal predicts later latents. multiscale also predicts another window of the same recording. masked
    predicts hidden latents from both sides, with a transformer. cells predicts each part of an image from
    its other parts."""
    context: Annotated[str, _choices(CONTEXTS)] = "gru"
    """The network that summarises the latents. Images take siblings, pixelcnn or transformer."""
    context_dim: int = 256
    """Width of the context c, in each direction."""
    context_layers: int | None = None
    """Layers of the context network. None is 1 for a GRU or LSTM, 2 for the transformer, 5 for PixelCNN,
    and for conv follows the training window."""
    max_dilation: int | None = None
    """The most frames that a layer of the conv context looks back. None is a third of a training window."""
    context_skip: bool = False
    """The conv context ends with the latent itself, so that one layer holds both kinds of feature."""
    context_delay: int = 0
    """Report each frame's context this many frames later, once it has heard how the sound goes on."""
    discriminant_rank: int = 0
    """When training ends, stretch so many directions of the context: those that best tell sounds apart."""
    attention_heads: int = 4
    """Heads of each transformer layer."""
    attention_window: int = 32
    """Frames that each transformer layer attends to, its own included. masked adds as many ahead."""
    pixelcnn_width: int = 256
    """Width inside each residual block of the PixelCNN."""
    directions: int = 1
    """Directions of prediction in an image: the first 1 to 4 of down, up, right and left."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "latent_dim encoder_width context_dim pixelcnn_width", 1, 16_384)
        require_range(self, "directions", 1, 4)
        require_range(self, "context_layers mel_stack mel_stride attention_heads", 1, 128)
        require_range(self, "encoder_layers", int(self.encoder in ("small", "vit")), 128)
        require_range(self, "conv_depth band_stride band_pool", 1, 16)
        require_range(self, "attention_window max_dilation piece_frames", 1, 4096)
        if not 1 <= len(self.conv_channels) <= 8 or not all(1 <= n <= 4096 for n in self.conv_channels):
            raise InputError("--conv-channels takes 1 to 8 numbers, each from 1 to 4,096.")
        require_range(self, "context_delay", 0, 128)
        require_range(self, "discriminant_rank", 0, 16_384)
        if self.is_of_cells != (self.context == "siblings") or (self.is_of_cells and self.directions > 1):
            raise InputError(
                "--objective cells and --context siblings go together, and take no --directions. "
                "For another context or objective, start from --preset image-small."
            )
        if self.objective == "masked" and (
            self.context != "transformer" or self.context_delay or self.directions > 1
        ):
            raise InputError(
                "--objective masked looks both ways with a transformer, so it takes no other --context, "
                "--context-delay or --directions."
            )
        if self.encoder == "vit" and self.encoder_width % self.attention_heads:
            raise InputError(
                f"--encoder-width must be a multiple of --attention-heads {self.attention_heads}."
            )
        if self.context == "transformer" and self.context_dim % self.attention_heads:
            raise InputError(
                f"--context-dim {self.context_dim} must be a multiple of "
                f"--attention-heads {self.attention_heads}."
            )

    @property
    def context_depth(self) -> int:
        """This is the number of layers that the context has."""
        return self.context_layers or next(row.depth for row in CONTEXTS if row.name == self.context)

    @property
    def is_masked(self) -> bool:
        """This is true if the context looks both ways."""
        return self.objective in ("masked", "cells")

    @property
    def is_continued(self) -> bool:
        """This is true if the encoder is a pretrained model from elsewhere."""
        return self.encoder == "pretrained"

    @property
    def is_of_cells(self) -> bool:
        """This is true if each cell of an image is predicted from all the others."""
        return self.objective == "cells"

    @property
    def has_norm(self) -> bool:
        """This is true if the encoder normalises its activations."""
        return self.encoder_norm == "layer"

"""What all pretrained models from elsewhere share: numbered layers, and a network in its library's format."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from encoders.errors import InputError
from encoders.kinds import Layer
from encoders.messages import one_line, some
from encoders.models.base import Model
from encoders.networks.custom import BUILT_IN
from encoders.networks.numerics import seeded_torch
from encoders.spec import ModelSpec


class Pretrained(Model):
    """Wraps another library's network. Its `spec` says only how the input is read.

    Layer `n` is the output of block `n`. `latent` stands for the first layer, and `context` for the last.
    """

    def __init__(self, name: str, spec: ModelSpec, net: Any, widths: Mapping[int, int]) -> None:
        Model.__init__(self, replace(spec, carve="by-name"), BUILT_IN)
        self.name, self.net, self._widths = name, net.eval(), {str(n): width for n, width in widths.items()}
        self.layers = tuple(self._widths)
        self.latent_dim, self.context_dim = self._widths[self.layers[0]], self._widths[self.layers[-1]]

    @property
    def default_layer(self) -> Layer:
        return self.layers[-1]

    def choose_layer(self, layer: Layer | int | None) -> Layer:
        first, last = self.layers[0], self.layers[-1]
        name = {"None": last, "context": last, "latent": first}.get(str(layer), str(layer))
        if name not in self.layers:
            raise InputError(
                f"--layer must be a block from {first} to {last} for {self.name}, not {layer!r}."
            )
        return name

    def width(self, layer: Layer) -> int:
        return self._widths[self.choose_layer(layer)]

    def network(self, layer: Layer) -> nn.Module:
        return self.net

    def look_ahead(self, layer: Layer) -> None:
        return None

    def of_run(self, spec: ModelSpec) -> Self:
        """Read and split data as the run of this `spec` does."""
        self.spec = replace(self.spec, seed=spec.seed, carve=spec.carve, read_with=spec.read_with)
        return self

    def blocks(self) -> list[nn.Module]:
        """List the modules whose outputs are the layers from 1 on."""
        count, lists = (
            self.net.config.num_hidden_layers,
            (m for m in self.net.modules() if isinstance(m, nn.ModuleList)),
        )
        return list([each for each in lists if len(each) == count][-1])

    def untrained(self) -> Self:
        """Give the same model with weights drawn afresh from torch's global generator."""
        return copy.deepcopy(self, {id(self.net): self._fresh_net().eval()})

    def _fresh_net(self) -> nn.Module:
        return type(self.net)(copy.deepcopy(self.net.config))


def load_network(name: str, folder: Path, kind: Any = None) -> Any:
    """Load a network of transformers, of the class `kind` or else the one that its configuration names."""
    import transformers

    with loading(name), seeded_torch(0):  # For the few weights that a checkpoint may lack.
        net, report = (kind or transformers.AutoModel).from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    # transformers would leave a missing weight at random. These two take no part in the features.
    if missing := sorted(key for key in report["missing_keys"] if not re.search("pooler|masked_spec", key)):
        raise InputError(f"The weights of {name} lack {some(missing, 3)}. Download it again.")
    return net


def hidden_layers(output: Any, layers: Sequence[Layer]) -> list[Tensor]:
    """Pick layers from the output of transformers. The last is taken after any final norm."""
    states = [*output.hidden_states[:-1], output.last_hidden_state]
    return [states[int(layer)] for layer in layers]


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a library's complaint about a model's files into one message."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # These libraries raise many types on files that they cannot use.
        raise InputError(f"{name} cannot be loaded: {one_line(error)}.") from error

"""The table of the pretrained architectures that can be loaded, and the loading itself."""

from pathlib import Path
from typing import Any

from encoders.errors import InputError
from encoders.extras import require_extra
from encoders.kinds import Kind
from encoders.models.description import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE
from encoders.models.hub import download, licence_in
from encoders.pretrained.audio import PretrainedAudio, SpectrogramTransformer, Whisper
from encoders.pretrained.base import Pretrained
from encoders.pretrained.image import PretrainedImage, PretrainedViT, Timm
from encoders.pretrained.text import SentenceTransformer

FAMILIES: dict[str, Any] = {
    "whisper": Whisper,
    **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), PretrainedAudio),
    "audio-spectrogram-transformer": SpectrogramTransformer,
    **dict.fromkeys(("vit", "dinov2", "dinov2_with_registers"), PretrainedViT),
    **dict.fromkeys(("bert", "distilbert", "mpnet", "roberta", "xlm-roberta"), SentenceTransformer),
}
"""They go by the `model_type` of transformers."""
# Nothing else is ever downloaded: no code, and no pickle.
FILES = (
    *(WEIGHTS_FILE, "model-*.safetensors", "model.safetensors.index.json", "preprocessor_config.json"),
    *("processor_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "sentencepiece.bpe.model", CARD_FILE),
)


def kind_of(name: str, config: dict[str, Any]) -> Kind:
    """Give the kind of input of the model that `config` describes."""
    if issubclass(family := _family(name, config), PretrainedImage):
        return "image"
    return "audio" if issubclass(family, PretrainedAudio) else "tokens"


def _family(name: str, config: dict[str, Any]) -> Any:
    of_timm = "architecture" in config and config.get("model_type") in (None, "timm_wrapper")
    if (family := Timm if of_timm else FAMILIES.get(str(config.get("model_type")))) is None:
        raise InputError(
            f"{name} is a {config['model_type']} model, which cannot be loaded. These can: "
            f"{', '.join(FAMILIES)}, and timm's models of images."
        )
    return family


def load_pretrained(
    name: str, folder: Path, config: dict[str, Any], from_hub: bool, image_size: int | None
) -> Pretrained:
    """Load the model that `config` describes. `from_hub` downloads its files into `folder` first."""
    family = _family(name, config)
    library = "timm" if family is Timm else "transformers"
    require_extra("backbones", f"{name} is a model of {library}. Loading it", library)
    takes_images = issubclass(family, PretrainedImage)
    if image_size is not None and not takes_images:
        raise InputError(f"{name} takes no images. Leave --image-size out.")
    folder = download(name, [CONFIG_FILE], FILES) if from_hub else folder
    if not any(folder.glob("model*.safetensors")):
        raise InputError(
            f"{name} has no {WEIGHTS_FILE}. Weights in other formats can run code, so they are never loaded. "
            "Convert them to safetensors."
        )
    model: Pretrained = family(name, folder, image_size) if takes_images else family(name, folder)
    model.licence, model.built_on = licence_in(folder), tuple(config.get("built_on", ()))
    return model

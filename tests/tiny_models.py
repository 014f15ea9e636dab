"""Tiny random models of transformers and timm, saved as the Hub's are."""

import json

import safetensors.torch
import timm
import torch
import transformers

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] rain cloud wind sun is the bread soup salt rice ? ##s"
AUDIO = ("whisper", "wav2vec2", "hubert", "wavlm", "audio-spectrogram-transformer")
TIMM = {"timm-resnet": "test_resnet", "timm-vit": "test_vit"}
IMAGES = ("vit", "dinov2", *TIMM)


def save_tiny(family, folder):
    """Gives the library's own model and its preprocessor."""
    torch.manual_seed(0)
    if family in TIMM:
        return _save_timm(TIMM[family], folder), None
    if family == "whisper":  # It hears 2 s at a time.
        sizes = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "max_source_positions": 100}
        sizes |= {
            f"{part}_{name}": 2 for part in ("encoder", "decoder") for name in ("attention_heads", "ffn_dim")
        }
        sizes |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
        config = transformers.WhisperConfig(**sizes, vocab_size=4, init_std=0.2)
        processor = transformers.WhisperFeatureExtractor(chunk_length=2)
    elif family == "audio-spectrogram-transformer":
        config = transformers.ASTConfig(**SMALL, max_length=200, num_mel_bins=36)
        processor = transformers.ASTFeatureExtractor(num_mel_bins=36, max_length=200)
    elif family in AUDIO:
        config = transformers.AutoConfig.for_model(
            family, **SMALL, conv_dim=[8] * 7, num_conv_pos_embedding_groups=2
        )
        processor = transformers.Wav2Vec2FeatureExtractor()
    elif family == "bert":
        config = transformers.BertConfig(**SMALL, vocab_size=len(WORDS.split()), max_position_embeddings=40)
        processor = transformers.BertTokenizer({word: number for number, word in enumerate(WORDS.split())})
    else:
        config = transformers.AutoConfig.for_model(family, **SMALL, image_size=16, patch_size=4)
        processor = transformers.ViTImageProcessor(
            size={"height": 16, "width": 16}, image_mean=[0.4, 0.5, 0.6]
        )
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def _save_timm(architecture, folder):
    arguments = {"img_size": 64, "depth": 2} if "vit" in architecture else {}
    model = timm.create_model(architecture, num_classes=3, **arguments).eval()
    own = {
        "input_size": [3, 64, 64],
        "mean": [0.4, 0.5, 0.6],
        "std": [0.5] * 3,
        "fixed_input_size": bool(arguments),
    }
    folder.mkdir(parents=True, exist_ok=True)
    config = {"architecture": architecture, "num_classes": 3, "model_args": arguments, "pretrained_cfg": own}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return model

"""Tiny random models of transformers, saved as the Hub's are."""

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from helpers import tone
from PIL import Image

import cpc
from cpc.adaptation.backbone import open_backbone
from encoders import InputError

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}


def saved(kind, folder):
    if kind == "wav2vec2":
        config = transformers.Wav2Vec2Config(**SMALL, conv_dim=[8] * 7, num_conv_pos_embedding_groups=2)
        processor = transformers.Wav2Vec2FeatureExtractor()
    else:
        config = transformers.AutoConfig.for_model(kind, **SMALL, image_size=16, patch_size=4)
        processor = transformers.ViTImageProcessor(
            size={"height": 16, "width": 16}, image_mean=[0.4, 0.5, 0.6]
        )
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("kind", ["vit", "dinov2", "wav2vec2"])
def test_a_backbone_gives_what_its_library_gives_and_makes_a_predictor(kind, tones, pictures, tmp_path):
    model, processor = saved(kind, folder := tmp_path / "hub")
    if kind == "wav2vec2":
        x = torch.from_numpy(tone(440))[:, None]
        expected = model(
            **processor(tone(440), sampling_rate=16_000, return_tensors="pt")
        ).last_hidden_state.mean(1)
    else:
        pixels = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
        x = torch.from_numpy(pixels) / 255
        expected = model(**processor(Image.fromarray(pixels), return_tensors="pt")).last_hidden_state[:, 0]
    torch.testing.assert_close(
        open_backbone(folder, None, None)(x[None], [len(x)]), expected, atol=1e-4, rtol=0
    )

    data = tones if kind == "wav2vec2" else pictures
    assert cpc.fewshot(folder, data=data, shots=2, episodes=2)["curve"][0]["gains"].keys() == {
        "untrained",
        "input",
    }
    cpc.adapt(folder, data=data, out=tmp_path / "p", fine_tune="last", tune_steps=2, learning_rates=[1e-3])
    before, after = (
        safetensors.torch.load_file(each / "model.safetensors") for each in (folder, tmp_path / "p/model")
    )
    changed = [name for name in after if not torch.equal(before[name], after[name])]
    assert changed and all(".1." in name or name.startswith("layernorm") for name in changed)
    assert len(cpc.predict(tmp_path / "p", data=data)) in (30, 40)


def test_another_architecture_is_refused_by_name(tones, tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="is a bert model"):
        cpc.fewshot(tmp_path, data=tones)

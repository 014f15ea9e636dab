"""Pretrained models from elsewhere give what their own libraries give."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import soundfile
import timm
import torch
import transformers
from helpers import tone
from PIL import Image
from tiny_models import AUDIO, IMAGES, TIMM

import encoders
from encoders import InputError
from encoders.models.build import untrained_twin
from encoders.models.storage import fingerprint

CLOSE = {"atol": 2e-4, "rtol": 1e-4}


def noise(seconds):
    return np.random.default_rng(0).normal(0, 0.1, round(16_000 * seconds)).astype(np.float32)


@torch.no_grad()
def librarys_frames(net, processor, samples):
    net = net.encoder if net.config.model_type == "whisper" else net
    out = net(**processor(samples, sampling_rate=16_000, return_tensors="pt"), output_hidden_states=True)
    layers = [each[0] for each in (*out.hidden_states[:-1], out.last_hidden_state)]
    if net.config.model_type == "audio-spectrogram-transformer":
        bands, times = net.embeddings.get_shape(net.config)
        return [each[2:].view(bands, times, -1).mean(0) for each in layers]
    return layers


@pytest.mark.parametrize("family", AUDIO)
def test_every_layer_of_a_model_of_sound_is_its_librarys(family, tiny_model):
    folder, net, processor = tiny_model(family)
    model, samples = encoders.load(folder), noise(1.234)
    frames = {"whisper": 62, "audio-spectrogram-transformer": 11}.get(family, 61)
    for layer, expected in enumerate(librarys_frames(net, processor, samples)):
        torch.testing.assert_close(model.embed(samples, layer=layer), expected[:frames], **CLOSE)
    torch.testing.assert_close(model.embed(samples), expected[:frames], **CLOSE)
    batch = torch.from_numpy(np.stack([samples, noise(2)[: len(samples)]]))[..., None]
    out = model(batch, torch.tensor([len(samples), 9000]))
    torch.testing.assert_close(out.context[1, : out.lengths[1]], model.embed(samples[:9000]), **CLOSE)
    assert out.context.requires_grad and not out.context[1, out.lengths[1] :].any()


@pytest.mark.parametrize("family", ["whisper", "audio-spectrogram-transformer"])
@pytest.mark.parametrize("chunks", [0.4, 2.7])
def test_a_click_shows_at_its_time_in_any_chunk(family, chunks, tiny_model):
    model = encoders.load(tiny_model(family)[0])
    samples, hop = noise(3 * model.chunk_samples / 16_000 + 0.3) / 10, model.geometry.hop / 16_000
    plain = model.embed(samples, layer=0)
    assert len(plain) == model.geometry.frames(len(samples))
    samples[(at := round(chunks * model.chunk_samples)) - 20 : at + 20] += 0.5
    change = (model.embed(samples, layer=0) - plain).norm(dim=1)
    weights = (change - 0.5 * change.max()).clamp_min(0).double()
    assert float(model.frame_times(len(plain)) @ weights / weights.sum()) == pytest.approx(
        at / 16_000, abs=0.6 * hop
    )


def test_chunks_do_not_depend_on_how_the_recording_arrives(tiny_model):
    model, samples = encoders.load(tiny_model("whisper")[0]), noise(7.31)
    in_blocks = torch.cat(list(model.pieces(np.array_split(samples[:, None], 13), "1")))
    batch = torch.from_numpy(samples)[None, :, None]
    torch.testing.assert_close(in_blocks, model.features(batch, torch.tensor([len(samples)]), "1")[0])


@pytest.mark.parametrize("family", IMAGES)
@torch.no_grad()
def test_a_model_of_images_is_its_librarys(family, tiny_model):
    folder, net, processor = tiny_model(family)
    model = encoders.load(folder)
    pixels = np.random.default_rng(0).integers(256, size=(model.image_size,) * 2 + (3,), dtype=np.uint8)
    if family in TIMM:
        x = ((torch.from_numpy(pixels) / 255 - torch.tensor([0.4, 0.5, 0.6])) / 0.5).permute(2, 0, 1)[None]
        summary, first = (
            net.forward_head(net.forward_features(x), pre_logits=True)[0],
            net.forward_intermediates(x)[1][0][0].mean((1, 2)),
        )
    else:
        out = net(**processor(Image.fromarray(pixels), return_tensors="pt"), output_hidden_states=True)
        summary, first = out.last_hidden_state[0, 0], out.hidden_states[0][0, 1:].mean(0)
        torch.testing.assert_close(model.embed(pixels).flatten(0, 1), out.last_hidden_state[0, 1:], **CLOSE)
    torch.testing.assert_close(model.embed(pixels, pool=model.default_pool("context")), summary, **CLOSE)
    torch.testing.assert_close(model.embed(pixels, layer="latent", pool="mean"), first, **CLOSE)
    assert model.embed(pixels, layer="latent").shape == (model.side, model.side, len(first))


@torch.no_grad()
def test_a_sentence_encoder_is_its_librarys_and_reads_text_of_any_length(tiny_model):
    folder, net, tokeniser = tiny_model("bert")
    model, text = encoders.load(folder), "The clouds, the RAIN?"
    expected = net(**tokeniser(text, return_tensors="pt")).last_hidden_state[0]
    torch.testing.assert_close(model.embed(text), expected, **CLOSE)
    torch.testing.assert_close(model.embed(text, pool="mean"), expected.mean(0), **CLOSE)
    assert model.embed("rain soup " * 100).shape == (202, 16)


@pytest.mark.parametrize("family", [*AUDIO, *IMAGES, "bert"])
def test_a_saved_model_loads_as_it_was_and_its_twin_is_another(family, tiny_model, tmp_path):
    model = encoders.load(tiny_model(family)[0])
    item = {"audio": tone(440), "image": np.eye(20), "tokens": "rain is the sun"}[model.spec.kind]
    twin = untrained_twin(untrained_twin(model))
    next(twin.parameters()).data += 0.01
    twin.save(tmp_path)
    saved = encoders.load(tmp_path)
    assert fingerprint(saved) == fingerprint(twin) != fingerprint(model)
    torch.testing.assert_close(saved.embed(item), twin.embed(item))


def test_what_cannot_be_loaded_is_refused_by_its_cause(tiny_model, tmp_path, monkeypatch):
    def changed(family, name, **values):
        folder = shutil.copytree(tiny_model(family)[0], tmp_path / name)
        (folder / "config.json").write_text(
            json.dumps(json.loads((folder / "config.json").read_text()) | values)
        )
        return folder

    pickled, short, bare = changed("vit", "pickled"), changed("vit", "short"), changed("bert", "bare")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    weights = safetensors.torch.load_file(short / "model.safetensors")
    safetensors.torch.save_file(
        {k: v for k, v in weights.items() if "cls" not in k}, short / "model.safetensors"
    )
    (damaged := changed("timm-resnet", "damaged")).joinpath("model.safetensors").write_bytes(b"nothing")
    for file in bare.glob("tokenizer*"):
        file.unlink()
    for folder, message in (
        (
            changed("vit", "other", model_type="gpt2"),
            "is a gpt2 model, which cannot be loaded. These can: whisper",
        ),
        (changed("timm-vit", "unknown", architecture="hf-hub:a/b"), "timm does not know"),
        (pickled, "has no model.safetensors"),
        (short, "lack embeddings.cls_token"),
        (damaged, "cannot be loaded"),
        (bare, "tokeni"),
    ):
        with pytest.raises(InputError, match=message):
            encoders.load(folder)

    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"Check the name and the network.*no route"):
        encoders.load("someone/model")


def test_code_beside_a_model_is_never_run(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("bert")[0], tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for file, kind in (("config.json", "AutoModel"), ("tokenizer_config.json", "AutoTokenizer")):
        own = {"auto_map": {kind: "own.Thing" if kind == "AutoModel" else ["own.Thing", None]}}
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | own))
    assert encoders.load(folder).embed("rain").shape == (3, 16) and not (tmp_path / "ran").exists()


def test_wrong_arguments_name_the_choices(tiny_model, tiny_run):
    model = encoders.load(tiny_model("whisper")[0])
    for call, message in (
        (lambda: model.embed(tone(440), layer=3), "a block from 0 to 2"),
        (lambda: model.embed(tone(440), pool="cls"), "Choose none, mean"),
        (model.stream, "cannot stream"),
        (lambda: encoders.load(tiny_model("vit")[0], image_size=18), "a multiple of 4"),
        (lambda: encoders.load(tiny_model("timm-vit")[0], image_size=32), "only 64 pixels"),
        (lambda: encoders.load(tiny_model("whisper")[0], image_size=32), "takes no images"),
        (lambda: encoders.load(tiny_run, image_size=32), "keeps the size"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert encoders.load(tiny_model("vit")[0], image_size=32).embed(np.eye(40)).shape == (8, 8, 16)


def real(name):
    try:
        huggingface_hub.hf_hub_download(name, "config.json")
    except Exception:
        pytest.skip(f"{name} cannot be downloaded here")
    return encoders.load(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "openai/whisper-tiny",
        "facebook/wav2vec2-base-960h",
        "ntu-spml/distilhubert",
        "patrickvonplaten/wavlm-libri-clean-100h-base-plus",
        "MIT/ast-finetuned-audioset-10-10-0.4593",
    ],
)
def test_real_models_of_sound(name, librispeech):
    model, clip = real(name), next(librispeech.glob("test-clean/*/*/*.flac"))
    own = (
        transformers.AutoModel.from_pretrained(name),
        transformers.AutoFeatureExtractor.from_pretrained(name),
    )
    samples = soundfile.read(clip, 80_000, dtype="float32")[0]
    frames = model.embed(samples, layer=2)
    torch.testing.assert_close(frames, librarys_frames(*own, samples)[2][: len(frames)], atol=2e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["facebook/dinov2-small", "google/vit-base-patch16-224", "timm/resnet18.a1_in1k"]
)
@torch.no_grad()
def test_real_models_of_images(name, real_data):
    """The libraries resize in other ways, so the vectors are alike but not equal."""
    model = real(name)
    photograph = Image.open(sorted(real_data.glob("image-formats/**/*.JPEG"))[0]).convert("RGB")
    photograph = photograph.crop((0, 0, min(photograph.size), min(photograph.size)))
    if name.startswith("timm"):
        net = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()
        expected = net(
            timm.data.create_transform(**timm.data.resolve_model_data_config(net))(photograph)[None]
        )[0]
    else:
        inputs = transformers.AutoImageProcessor.from_pretrained(name)(photograph, return_tensors="pt")
        expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state[0, 0]
    assert (
        torch.cosine_similarity(model.embed(photograph, pool=model.default_pool("context")), expected, 0)
        > 0.98
    )


@pytest.mark.slow
@torch.no_grad()
def test_a_real_sentence_encoder():
    model, text = (
        real(name := "sentence-transformers/all-MiniLM-L6-v2"),
        "Who composed Les Troyens, and when?",
    )
    inputs = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(name)(**inputs).last_hidden_state[0].mean(0)
    torch.testing.assert_close(model.embed(text, pool="mean"), expected, **CLOSE)

import argparse
import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import encoders

LAYERS = [(10, 5, 3), (8, 4, 2), (4, 2, 1), (4, 2, 1), (4, 2, 1)]
WIDTH = 6


def random_weights(cell="LSTM", norm="layerNorm", layers=1):
    """Under CPC_audio's names. Small convolutions make the norm's epsilon matter."""
    rnn = getattr(torch.nn, cell)(WIDTH, 5, layers, batch_first=True)
    weights = {f"gAR.baseNet.{name}": value for name, value in rnn.state_dict().items()}
    for index, (kernel, _, _) in enumerate(LAYERS):
        scale = 0.002 if norm == "layerNorm" else 0.3
        weights[f"gEncoder.conv{index}.weight"] = scale * torch.randn(WIDTH, WIDTH if index else 1, kernel)
        weights[f"gEncoder.conv{index}.bias"] = scale * torch.randn(WIDTH)
        names = {
            "layerNorm": ["weight", "bias"],
            "batchNorm": ["weight", "bias", "running_mean", "running_var"],
        }
        for name in names.get(norm, []):
            weights[f"gEncoder.batchNorm{index}.{name}"] = 0.3 + torch.rand(
                (1, WIDTH, 1) if norm == "layerNorm" else WIDTH
            )
    return weights, rnn


def plain_features(weights, rnn, norm, signal):
    x = signal[None, None]
    for index, (_, stride, padding) in enumerate(LAYERS):
        x = F.conv1d(
            x, weights[f"gEncoder.conv{index}.weight"], weights[f"gEncoder.conv{index}.bias"], stride, padding
        )
        own = {name.split(".")[2]: value for name, value in weights.items() if f"batchNorm{index}" in name}
        if norm == "layerNorm":
            x = (x - x.mean(1)) / (x.var(1, correction=1) + 1e-5).sqrt() * own["weight"] + own["bias"]
        x = (F.batch_norm(x, **own) if norm == "batchNorm" else x).relu()
    return {"latent": x[0].T, "context": rnn(x.mT)[0][0].detach()}


@pytest.mark.parametrize(
    ("layout", "cell", "norm", "layers"),
    [
        ("folder", "GRU", "layerNorm", 1),
        ("file", "LSTM", "layerNorm", 2),
        ("namespace", "GRU", "ID", 2),
        ("folder", "LSTM", "batchNorm", 1),
    ],
)
def test_an_imported_model_gives_the_originals_features(layout, cell, norm, layers, tmp_path, cli):
    (weights, rnn), arguments = random_weights(cell, norm, layers), {"arMode": cell, "normMode": norm}
    if layout == "folder":
        torch.save({"gEncoder": weights, "optimizer": {}}, tmp_path / "checkpoint_10.pt")
        torch.save({}, tmp_path / "checkpoint_9.pt")
        (tmp_path / "checkpoint_args.json").write_text(json.dumps(arguments))
    else:
        config = argparse.Namespace(**arguments) if layout == "namespace" else arguments
        torch.save(
            {"config": config, "weights": weights},
            tmp_path / "model.pt",
            _use_new_zipfile_serialization=False,
        )
    assert (
        cli("import", tmp_path if layout == "folder" else tmp_path / "model.pt", "--out", tmp_path / "out")[0]
        == 0
    )
    model, signal = encoders.load(tmp_path / "out"), torch.randn(20_333)
    found = {layer: model.embed(signal, layer=layer) for layer in ("latent", "context")}
    torch.testing.assert_close(found, plain_features(weights, rnn, norm, signal), atol=1e-4, rtol=0)
    assert cli("export", tmp_path / "out", "--out", tmp_path / "shared")[0] == 0
    assert "CPC_audio" in (tmp_path / "shared" / "README.md").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"arMode": "transformer"}, "arMode transformer"),
        ({"arMode": "RNN"}, "arMode RNN"),
        ({"encoder_type": "mfcc"}, "encoder_type mfcc"),
        ({"normMode": "instanceNorm"}, "normMode instanceNorm"),
        ({"cpc_mode": "reverse"}, "cpc_mode reverse"),
        ({"arMode": "GRU"}, "do not fit"),
        ({"normMode": "ID"}, "do not fit"),
        ({"normMode": "batchNorm"}, "lacks the tensor"),
    ],
)
def test_other_architectures_are_refused_by_name(arguments, message, tmp_path, cli):
    torch.save({"config": arguments, "weights": random_weights()[0]}, tmp_path / "model.pt")
    status, _, error = cli("import", tmp_path / "model.pt", "--out", tmp_path / "out")
    assert status == 2 and message in error and not (tmp_path / "out").exists()


def test_no_code_is_run_and_other_files_are_explained(tmp_path, cli):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"config": Touches(), "weights": {}}, tmp_path / "code.pt")
    torch.save({"gEncoder": random_weights()[0]}, tmp_path / "checkpoint_1.pt")
    torch.save([1], tmp_path / "list.pt")
    (tmp_path / "text.pt").write_text("hello")
    messages = {
        "code": "weights alone",
        "checkpoint_1": "checkpoint_args.json",
        "list": "not from CPC_audio",
        "text": "damaged",
    }
    for name, message in messages.items():
        status, _, error = cli("import", tmp_path / f"{name}.pt", "--out", tmp_path / "out")
        assert status == 2 and message in error
    assert not (tmp_path / "ran").exists()

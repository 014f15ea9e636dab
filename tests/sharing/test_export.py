import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import NETWORKS, ROOT, TINY, small_image_model, small_model, tone

import cpc
import encoders
import encoders.extras
from encoders.models.hub import is_hub_id


def test_a_shared_folder_is_the_same_model_and_names_no_local_path(tiny_run, tones, tmp_path, cli):
    run, out = shutil.copytree(tiny_run, tmp_path / "<b>[run](x)"), tmp_path / "shared"
    cli("probe", run, "--data", tones, "--json", run / "probe.json")
    assert cli("export", run, "--out", out)[0] == 0
    assert {file.stem for file in out.iterdir()} == {"config", "model", "scorers", "README"}
    assert torch.equal(encoders.load(out).embed(tone(440)), encoders.load(run).embed(tone(440)))
    card, accuracy = (out / "README.md").read_text(), json.loads((run / "probe.json").read_text())["accuracy"]
    assert f"| {accuracy:.1%} |" in card and r"# \<b\>\[run\]\(x\)" in card and "16,000 Hz" in card
    assert str(tmp_path.parent) not in card + (out / "config.json").read_text()
    assert "--overwrite" in cli("export", run, "--out", out)[2]
    assert "training run" in cli("export", out, "--out", run, "--overwrite")[2]
    cpc.train(cpc.make_config(data=tones, init=out, out=tmp_path / "next", **TINY))


def exported(model, folder, cli):
    model.save(folder)
    status, _, error = cli("export", folder, "--out", folder / "model.onnx")
    assert status == 0, error
    assert str(ROOT).encode() not in (folder / "model.onnx").read_bytes()
    return onnxruntime.InferenceSession(folder / "model.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "context"), [pair for pair in NETWORKS if pair != ("waveform", "lstm")])
def test_onnx_equals_torch_at_other_lengths_and_batches(encoder, context, tmp_path, cli):
    model = small_model(encoder, context, channels=2 if context == "gru" else 1).eval()
    session, least = exported(model, tmp_path, cli), model.geometry.min_samples
    for lengths in ([least], [5000, least, 3333, 4999], [model.geometry.samples(255)], [100_001, 77_000]):
        x = 0.1 * torch.randn(len(lengths), max(lengths), model.channels)
        x[0, 2000:3000] = 0  # Digital silence.
        found = session.run(None, {"x": x.numpy(), "lengths": np.array(lengths)})
        for ours, expected in zip(found, model(x, torch.tensor(lengths)), strict=True):
            np.testing.assert_allclose(ours, expected.detach(), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"directions": 4},
        {"encoder": "resnet14", "context": "transformer", "grey": True, "patch_size": 8, "patch_stride": 4},
    ],
)
def test_onnx_equals_torch_on_images(settings, tmp_path, cli):
    model = small_image_model(**settings).eval()
    session = exported(model, tmp_path, cli)
    for x in (torch.rand(1, 3, 16, 16), torch.rand(5, 3, 16, 16)):
        for ours, expected in zip(session.run(None, {"x": x.numpy()}), model(x)[:2], strict=True):
            np.testing.assert_allclose(ours, expected.detach(), atol=1e-4)


def test_missing_extras_are_named(tiny_run, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(encoders.extras, "find_spec", lambda _: None)
    assert "cpc-trainer[onnx]" in cli("export", tiny_run, "--out", tmp_path / "m.onnx")[2]
    with pytest.raises(encoders.InputError, match=r"no folder here.*cpc-trainer\[hub\]"):
        encoders.load("someone/model")


def test_local_paths_are_never_taken_for_hub_ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert is_hub_id("owner/model") and is_hub_id("owner/model@v1")
    assert not any(
        map(is_hub_id, ["runs/typo", "./owner/model", "/owner/model", "a/b/c", "model", "../model"])
    )


@pytest.mark.slow
def test_a_hub_id_loads_from_a_mock_hub(tiny_run, tmp_path):
    commit, asked = "a" * 40, []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            found = self.path.startswith("/owner/model/resolve/")
            content = (tiny_run / self.path.rpartition("/")[2]).read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        do_HEAD = do_GET

    script = (
        "import encoders\nprint(encoders.load('owner/model@v1').context_dim)\n"
        "try: encoders.load('owner/absent')\nexcept encoders.InputError as error: print(error)"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "no_proxy": "*",
        }
        job = subprocess.run(
            [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, text=True
        )
        server.shutdown()
    assert job.stdout.startswith("24\nowner/absent is no folder here"), job.stderr
    assert {"/owner/model/resolve/v1/config.json", f"/owner/model/resolve/{commit}/model.safetensors"} <= set(
        asked
    )


def test_saving_other_weights_over_a_shared_folder_drops_its_scorers(tiny_run, tmp_path, cli):
    cli("export", tiny_run, "--out", shared := tmp_path / "shared")
    (model := encoders.load(shared)).save(shared, overwrite=True)
    assert (shared / "scorers.safetensors").exists()
    next(model.parameters()).data += 1
    model.save(shared, overwrite=True)
    assert cli("export", shared, "--out", tmp_path / "again")[0] == 0

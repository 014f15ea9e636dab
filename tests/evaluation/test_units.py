import json

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import TINY
from sklearn.metrics import homogeneity_score, normalized_mutual_info_score

import cpc
import encoders
from cpc.evaluation.units import agreement


def test_agreement_of_known_tables():
    units, labels = np.array([0, 0, 0, 1, 1, 1, 1, 5]), np.array(list("aabbbbcc"), object)
    assert agreement(units, labels) == pytest.approx(
        {
            "purity": 6 / 8,
            "nmi": normalized_mutual_info_score(labels, units),
            "label_information": homogeneity_score(labels, units),
        }
    )
    assert agreement(np.arange(8) % 2, np.arange(8) // 4)["nmi"] == pytest.approx(0)
    assert agreement(np.arange(8) % 2, 1 - np.arange(8) % 2)["nmi"] == pytest.approx(1)


def test_units_are_the_nearest_centres_in_the_zerospeech_format(tiny_run, tones, tmp_path, cli):
    status, out, _ = cli("units", tiny_run, "--data", tones, "--out", tmp_path, "--units", 6)
    result = json.loads((tmp_path / "units.json").read_text())
    assert status == 0 and "untrained" in out and result["scores"]["model"]["purity"] > 0.75
    centres, model = (
        safetensors.torch.load_file(tmp_path / "centres.safetensors")["centres"],
        encoders.load(tiny_run),
    )
    lines = dict(line.split("\t") for line in (tmp_path / "units.txt").read_text().splitlines())
    expected = {path.stem: torch.cdist(model.embed(path), centres).argmin(1) for path in tones.rglob("*.wav")}
    assert lines == {name: ",".join(map(str, units.tolist())) for name, units in expected.items()}
    usage = torch.cat(list(expected.values())).bincount(minlength=6)
    assert result["usage"] == usage.tolist()
    assert result["perplexity"] == pytest.approx(float(torch.special.entr(usage / usage.sum()).sum().exp()))


def test_saved_centres_apply_only_to_their_model_and_layer(tiny_run, tones, tmp_path, cli):
    cli("units", tiny_run, "--data", tones, "--out", tmp_path / "fit", "--layer", "latent", "--units", 4)
    again = ("--data", tones / "low", "--out", tmp_path / "again", "--centres", tmp_path / "fit")
    cpc.train(cpc.make_config("speech-small", data=tones, out=tmp_path / "other", seed=1, **TINY))
    assert "another model" in cli("units", tmp_path / "other", *again)[2]
    assert "--layer latent" in cli("units", tiny_run, *again, "--layer", "context")[2]
    assert cli("units", tiny_run, *again)[0] == 0
    first, second = (
        set((tmp_path / name / "units.txt").read_text().splitlines()) for name in ("fit", "again")
    )
    assert len(second) == 15 and second < first
    assert "--overwrite" in cli("units", tiny_run, *again)[2]
    assert (
        "needs as many frames"
        in cli("units", tiny_run, "--data", tones, "--out", tmp_path, "--units", 9000)[2]
    )


def test_labels_in_time_and_patches(tiny_run, synthetic, image_run, pictures, tmp_path, cli):
    speech = ("--data", synthetic / "manifest.tsv", "--segments", synthetic / "phones.tsv")
    assert cli("units", tiny_run, *speech, "--out", tmp_path / "speech")[0] == 0
    scores = json.loads((tmp_path / "speech" / "units.json").read_text())["scores"]
    assert scores["held_out"] and scores["input"]["purity"] > scores["chance"]["purity"] + 0.1
    assert cli("units", image_run, "--data", pictures, "--out", tmp_path / "images", "--units", 5)[0] == 0
    lines = dict(line.split("\t") for line in (tmp_path / "images" / "units.txt").read_text().splitlines())
    assert len(lines) == 40 and len(lines["lying/00"].split(",")) == 49

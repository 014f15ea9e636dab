import json

import numpy as np
import pytest
import torch
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cpc.features.store
from cpc.evaluation.knn import COUNTS, choose_neighbours
from cpc.features.store import FeatureStore


def test_votes_and_their_number_equal_scikit_learns(tmp_path, monkeypatch):
    monkeypatch.setattr(cpc.features.store, "CHUNK_NUMBERS", 6 * 70)
    labels = torch.randint(4, (500,))
    x = (torch.randn(4, 6)[labels] + 1.5 * torch.randn(500, 6)) * torch.logspace(-2, 2, 6) + 3
    (store := FeatureStore(500, 6, tmp_path)).write(0, x)
    voters, accuracy = choose_neighbours(store, labels, range(300), range(300, 400))

    def oracle(count):
        classifier = KNeighborsClassifier(
            count, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07)
        )
        return make_pipeline(StandardScaler(), classifier).fit(x[:300].numpy(), labels[:300].numpy())

    scores = [oracle(count).score(x[300:400].numpy(), labels[300:400].numpy()) for count in COUNTS]
    assert (voters.count, accuracy) == (
        COUNTS[np.argmax(scores)],
        pytest.approx(max(scores)),
    ) and voters.count > 1
    votes = voters.logits(x[400:])
    np.testing.assert_allclose(
        votes / votes.sum(1, keepdim=True), oracle(voters.count).predict_proba(x[400:].numpy()), atol=1e-3
    )


def test_the_probe_has_a_knn_mode(tiny_run, tones, tmp_path, cli):
    status, out, _ = cli(
        "probe", tiny_run, "--data", tones, "--solver", "knn", "--json", tmp_path / "knn.json"
    )
    result = json.loads((tmp_path / "knn.json").read_text())
    assert status == 0 and out.startswith("kNN probe") and result["accuracy"] == 1
    assert all(fit["neighbours"] >= 1 for fit in result["protocol"]["fits"].values())

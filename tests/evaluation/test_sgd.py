from collections import Counter

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import top_k_accuracy_score

from cpc.evaluation import sgd
from cpc.evaluation.solvers import mark
from cpc.features.store import FeatureStore

CPU = torch.device("cpu")


def stored(x, folder):
    store = FeatureStore(*x.shape, folder)
    for start in reversed(range(0, len(x), 700)):
        store.write(start, x[start : start + 700])
    return store


def test_the_schedule_is_the_papers_at_imagenets_size():
    steps = sgd.default_steps(1_281_167)
    assert Counter(sgd.rate_at(step, steps) for step in range(0, steps, 100)) == {
        0.1: 500,
        0.01: 250,
        0.001: 100,
    }
    assert sgd.default_steps(128_000) == 8500


def test_a_pass_holds_every_row_once_with_its_label_and_mixes_them(tmp_path, monkeypatch):
    monkeypatch.setattr(sgd, "BUFFER_NUMBERS", 1)
    numbers, rows, seen = torch.arange(21_000), range(100, 20_103), []
    batches = sgd.shuffled_batches(stored(numbers[:, None].float(), tmp_path), numbers, rows, CPU)
    while len(seen) < len(rows):
        x, y = next(batches)
        assert torch.equal(x[:, 0].long(), y) and 1000 < len(y) <= 2048 and y.float().std() > 4000
        seen += y.tolist()
    assert sorted(seen) == list(rows)


def test_sgd_on_disk_equals_sgd_in_memory_and_agrees_with_scikit_learn(tmp_path):
    labels = torch.randint(8, (9000,))
    x = (torch.randn(8, 12)[labels] * 0.6 + torch.randn(9000, 12)) * torch.logspace(-3, 3, 12) + 50
    x[:, 0], train, val, test = 7, range(5000), range(5000, 6000), range(6000, 9000)
    stores = [stored(x, folder) for folder in (tmp_path, None)]
    on_disk, in_memory = (sgd.fit_by_sgd(store, labels, train, val, 400, CPU) for store in stores)
    assert torch.equal(on_disk.weights, in_memory.weights) and not list(tmp_path.iterdir())

    z = ((x - x[:5000].mean(0)) / x[:5000].std(0).clamp_min(1e-9)).numpy()
    oracle = LogisticRegression(C=1e4).fit(z[:5000], labels[:5000])
    logits, marks = on_disk.logits(x[6000:]), mark(on_disk, stores[0], labels, test)
    assert np.mean(oracle.predict(z[6000:]) == logits.argmax(1).numpy()) > 0.95
    for k, hits in zip((1, 5), marks[1:], strict=True):
        assert hits.mean() == pytest.approx(top_k_accuracy_score(labels[6000:], logits, k=k))

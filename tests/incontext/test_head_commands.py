import json
import shutil

import numpy as np
import pytest
import torch
from helpers import TINY

import cpc
from cpc.heads import GaussianBayes, Logistic
from cpc.incontext import explaining, textbook
from cpc.incontext.config import HeadSpec
from cpc.incontext.networks import build_network
from cpc.incontext.priors import Prior
from encoders import InputError

TINY_HEAD = ["--width", 8, "--depth", 1, "--batch-size", 2, "--device", "cpu"]


def train(cli, out, *flags, steps=3):
    status, _, err = cli("head", "train", "--out", out, "--steps", steps, *TINY_HEAD, *flags)
    assert status == 0, err
    return out


def test_a_little_training_comes_near_the_exact_posterior(cli, tmp_path):
    head = cpc.load_head(
        train(
            cli,
            tmp_path,
            "--noise-deviation",
            1,
            "--max-rows",
            15,
            "--batch-size",
            8,
            "--learning-rate",
            0.02,
            steps=200,
        )
    )
    x, y, *_ = Prior(head.network.spec, 99).draw(30, 10, 5)
    distances = []
    for rows, labels in zip(x.numpy(), y.numpy(), strict=True):
        own, exact = (
            each.fit(rows[:10], labels[:10]).predict_log_proba(rows[10:])
            for each in (head, GaussianBayes(1, 1, 1))
        )
        distances.append((np.exp(exact) * (exact - own)).sum(1).mean())
    assert np.mean(distances) < 0.05


@pytest.mark.parametrize(
    "flags",
    [["--prior", name] for name in ("gaussian", "linear", "gp", "network")]
    + [["--prior", "network", "--task", "classes"], ["--architecture", "causal"]],
    ids=" ".join,
)
def test_degenerate_supports_give_finite_answers_and_large_ones_are_refused(flags, cli, tmp_path):
    head, x = (
        cpc.load_head(train(cli, tmp_path, *flags, "--dim", 2, "--max-rows", 12)),
        np.random.default_rng(0).normal(size=(200, 2)),
    )
    for rows in (x[:7], x[[0] * 7], 0 * x[:7]):
        if hasattr(head, "predict_proba"):
            assert (
                np.isfinite(head.fit(rows, list("abcdefg")).predict_proba(x)).all()
                and head.predict(x)[0] in "abcdefg"
            )
        for y in ([3.0] * 7, [0.0] * 7, range(7)) if hasattr(head, "predict_interval") else ():
            low, high = head.fit(rows, list(y)).predict_interval(x).T
            assert np.isfinite([low, high, head.predict(x)]).all() and (low <= high).all()
    with pytest.raises(InputError, match=r"at most 12 labelled rows.*`head` ridge"):
        head.fit(x, np.arange(200) % 2)


@pytest.mark.parametrize("prior", ["embeddings", "gaussian"])
def test_a_head_serves_adapt_predict_and_fewshot_for_its_own_features_only(
    prior, cli, tiny_run, tones, tmp_path
):
    data = ["--data", tones, "--seconds", 0.1] * (prior == "embeddings")
    head = train(cli, tmp_path / "head", "--run", tiny_run, *data, steps=40)
    (point,) = cpc.fewshot(tiny_run, data=tones, head=str(head), shots=2, episodes=3)["curve"]
    assert point["scores"]["model"]["accuracy"]["value"] > 0.9
    cpc.train(cpc.make_config(data=tones, out=tmp_path / "other", seed=1, **TINY))
    for run, settings, cause in ((tmp_path / "other", {}, "model"), (tiny_run, {"layer": "latent"}, "layer")):
        with pytest.raises(InputError, match=f"was made for another {cause}"):
            cpc.adapt(run, data=tones, head=str(head), out=tmp_path / "p", **settings)
    cpc.adapt(tiny_run, data=tones, head=str(head), out=tmp_path / "p")
    shutil.rmtree(head)
    assert list(cpc.predict(tmp_path / "p", data=tones).prediction) == ["high"] * 15 + ["low"] * 15


def test_a_runs_head_gives_each_class_at_least_half_of_what_logistic_regression_does(cli, tiny_run, tmp_path):
    head = cpc.load_head(train(cli, tmp_path / "head", "--run", tiny_run, steps=1))
    head.network.read_out[1].bias.normal_(std=50)  # A network that is sure, and wrong.
    x, y = np.random.default_rng(0).normal(size=(40, 24)) / 5, np.arange(12) % 3
    head.fit(x[:12], y).sharpness_ = 100
    own, second = head.predict_proba(x[12:]), Logistic().fit(x[:12], y).predict_proba(x[12:])
    np.testing.assert_allclose(own.sum(1), 1)
    np.testing.assert_allclose((own / second).min(1), 0.5, atol=1e-3)


@pytest.mark.parametrize(
    "flags", [["--task", "regression"], ["--architecture", "causal", "--dim", 3]], ids=["set", "causal"]
)
def test_a_regression_head_serves_a_run(flags, cli, tiny_run, tones, tmp_path):
    head = train(cli, tmp_path / "head", "--run", tiny_run, "--data", tones, "--seconds", 0.1, *flags)
    rows = (
        f"{path},{(100 if 'low' in path.name else 200) + n / 7}"
        for n, path in enumerate(sorted(tones.rglob("*.wav")))
    )
    (tmp_path / "list.csv").write_text("\n".join(["path,label", *rows]))
    cpc.adapt(tiny_run, data=tmp_path / "list.csv", head=str(head), out=tmp_path / "p")
    table = cpc.predict(tmp_path / "p", data=tones)
    assert (table.low < table.high).all() and 100 < table.prediction.mean() < 200
    with pytest.raises(InputError, match="is not for classes"):
        cpc.adapt(tiny_run, data=tones, head=str(head), out=tmp_path / "q")


@pytest.mark.parametrize(
    ("weights", "nearest"),
    [
        (lambda x, y: textbook.ridge(x, y, 0.25), "Bayes ridge"),
        (textbook.least_squares, "least squares"),
        (lambda x, y: textbook.moments(x, y) / 8, "gradient step"),
    ],
)
def test_explain_recognises_a_planted_estimator(weights, nearest):
    network = build_network(HeadSpec("linear", "regression", "causal", dim=4, max_rows=8), None)
    network.means = lambda x, y: torch.tensor(
        textbook.answers(weights(x[:, : y.shape[1]].numpy(), y.numpy()), x[:, y.shape[1] :].numpy())
    )
    result = explaining.compare(network, explaining.LinearTasks(4, 0.5, 0), 50)
    assert result["nearest"] == nearest and result["distances"][nearest]["short_spd"] < 1e-6
    assert (result["fitted"]["penalty"] == 0.25) == (nearest == "Bayes ridge")


def test_the_probes_find_what_a_layer_holds_and_nothing_in_noise():
    network = build_network(HeadSpec("linear", "regression", dim=2, max_rows=8), None)
    network.states = lambda x, y: [torch.randn(len(x), 2, 3), (y[..., None] * x[:, :4]).sum(1, keepdim=True)]
    noise, holding = explaining.probe_layers(network, explaining.LinearTasks(2, 0.5, 0), 400)["moments"][
        "linear"
    ]
    assert noise < 0.05 and holding > 0.99


@pytest.mark.parametrize("architecture", ["set", "causal"])
def test_explain_writes_json_and_a_figure(architecture, cli, tmp_path):
    train(cli, tmp_path, "--prior", "linear", "--architecture", architecture, "--dim", 2, "--max-rows", 5)
    status, out, _ = cli("head", "explain", tmp_path, "--episodes", 10, "--control-steps", 2)
    assert status == 0 and "behaves most like" in out and (tmp_path / "explain.png").exists()
    assert json.loads((tmp_path / "explain.json").read_text())["probes"].keys() == {"head", "control"}


def test_a_run_is_never_replaced_by_a_head(cli, tiny_run):
    assert "would be lost" in cli("head", "train", "--out", tiny_run, "--overwrite")[2]

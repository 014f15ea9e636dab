import itertools

import markov
import numpy as np
import pytest
import torch
from helpers import TINY_TOKENS, read_metrics

import cpc
import encoders
from cpc.features.surprise import measure_of
from cpc.modalities.tokens.chain import TokenChain
from cpc.objective.scorers import load_scorers
from encoders import InputError


def trained(folder, sequences, **settings):
    np.savetxt(folder / "chains.log", sequences, "%d")
    cpc.train(cpc.make_config(data=folder / "chains.log", out=folder, **TINY_TOKENS | settings))
    return folder


@pytest.fixture(scope="module")
def enumerable(tmp_path_factory):
    """The next token depends on two. Symbol 0 is common, and tends to repeat."""
    sequences = np.random.default_rng(0).choice(2, (60, 10), p=[0.8, 0.2]).repeat(3, 1)
    network = {"context": "transformer", "context_layers": 1, "attention_window": 2}
    return trained(tmp_path_factory.mktemp("chain"), sequences, **network, steps=60, transformer_rate=4e-3)


@pytest.fixture(scope="module")
def lexinvariant(tmp_path_factory):
    """Of independent tokens."""
    sequences = np.random.default_rng(0).integers(3, size=(400, 32))
    return trained(tmp_path_factory.mktemp("names"), sequences, lexinvariant=True, steps=100, context_dim=16)


def probabilities(run, symbols, length, start="marginal"):
    measure = measure_of(encoders.load(run), start)
    nats = [
        torch.cat(list(measure.over(measure.model.read(list(each), None)))).double().sum()
        for each in itertools.product(symbols, repeat=length)
    ]
    return (-torch.stack(nats)).exp().view([len(symbols)] * length)


@pytest.mark.parametrize("start", ["marginal", "uniform", "stationary"])
def test_the_stationarity_gap_equals_enumeration_and_only_the_stationary_start_closes_it(enumerable, start):
    model = encoders.load(enumerable)
    longer, shorter = (probabilities(enumerable, ["unknown", "0", "1"], n, start) for n in (3, 2))
    gap, length = TokenChain(model, load_scorers(enumerable, model)).stationarity_gap(start)
    assert length == 3 and float(longer.sum()) == pytest.approx(1, abs=1e-5)
    assert gap == pytest.approx(float((longer.sum(0) - shorter).abs().sum() / 2), abs=1e-6)
    assert {"stationary": gap < 1e-9, "marginal": gap > 1e-4, "uniform": gap > 0.05}[start]


def test_the_audit_reports_both_invariances(enumerable, lexinvariant):
    ordinary, invariant = (cpc.audit(run).checks for run in (enumerable, lexinvariant))
    assert ordinary["renaming"].value > 0.1 and ordinary["renaming"].passed is None
    assert ordinary["stationarity"].value > 0 and "stationary start" in ordinary["stationarity"].detail
    assert invariant["renaming"].value == 0 and invariant["renaming"].passed


def test_a_stationary_start_needs_a_short_field(token_run):
    with pytest.raises(InputError, match="`attention_window`"):
        cpc.surprise(token_run, "the rain", start_from="stationary")


def test_renaming_changes_nothing(lexinvariant):
    model, first, second = encoders.load(lexinvariant), list("abacabbc"), ["x", 7, "x", "NA", "x", 7, 7, "NA"]
    assert torch.equal(model.embed(first), model.embed(second))
    assert torch.equal(cpc.surprise(lexinvariant, first), cpc.surprise(lexinvariant, second))
    assert not torch.allclose(model.embed(first), model.embed(list("abacabbb")))


def test_a_lexinvariant_model_is_a_distribution_and_learns_nothing_from_independent_tokens(lexinvariant):
    assert float(probabilities(lexinvariant, "abc", 4).sum()) == pytest.approx(1, abs=1e-5)
    last = read_metrics(lexinvariant)[-1]
    assert last["bound"] < 0.005 and last["val_loss"] > np.log(3) - 0.005


def test_the_bayes_oracle_has_its_known_value():
    nats = markov.bayes_nats(markov.chains(4000, np.random.default_rng(0)))
    assert nats[:, -16:].mean() == pytest.approx(0.941, abs=0.015)

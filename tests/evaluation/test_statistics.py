import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cpc.evaluation.logistic
from cpc.evaluation.discriminant import Discriminant
from cpc.evaluation.intervals import accuracy_interval, balanced_accuracy, difference_interval, macro_f1
from cpc.evaluation.logistic import PENALTIES, LogisticProblem, fit_with_validation

CPU = torch.device("cpu")


def correlated_classes(rows, dim, classes, separation=1.0):
    """Unequal classes in badly scaled, strongly correlated features, one of them constant."""
    rng = np.random.default_rng(0)
    y = np.concatenate(
        [np.arange(classes), rng.choice(classes, rows - classes, p=rng.dirichlet([2] * classes))]
    )
    x = separation * rng.normal(size=(classes, dim))[y] / np.sqrt(dim) + rng.normal(size=(rows, dim))
    x = (x * np.geomspace(1, 0.02, dim)) @ rng.normal(size=(dim, dim)) * np.geomspace(100, 0.01, dim) + 3
    x[:, 1] = 0.7
    return torch.from_numpy(x).float(), torch.from_numpy(y)


def scikit_learn(x, y, penalty):
    # With two classes scikit-learn fits one weight vector, the difference of our two.
    inverse = (2 if y.max() == 1 else 1) / (penalty * len(y))
    regression = LogisticRegression(C=inverse, solver="newton-cg", tol=1e-10, max_iter=1000)
    return make_pipeline(StandardScaler(), regression).fit(x.double().numpy(), y.numpy())


@pytest.mark.parametrize(
    ("rows", "dim", "classes", "penalty", "blocks"),
    [
        (300, 12, 2, 1e-2, True),
        (30, 60, 3, 1e-4, True),
        (5000, 24, 6, 1e-5, True),
        (5000, 24, 6, 1e-3, False),
        (700, 200, 5, 1e-3, False),
        (400, 700, 5, 1e-2, False),
    ],
)
def test_the_probe_agrees_with_scikit_learn(rows, dim, classes, penalty, blocks, monkeypatch):
    if not blocks:
        monkeypatch.setattr(cpc.evaluation.logistic, "MAX_HESSIAN_NUMBERS", 0)
    x, y = correlated_classes(rows + 200, dim, classes, separation=2)
    ours = LogisticProblem(x[:rows], y[:rows], CPU).fit(penalty)
    expected = scikit_learn(x[:rows], y[:rows], penalty).predict_proba(x[rows:].double().numpy())
    assert ours.converged
    np.testing.assert_allclose(ours.logits(x[rows:]).softmax(1), expected, atol=5e-3)


@pytest.mark.parametrize(("separation", "rows"), [(0.5, 100), (6, 600)])
def test_the_penalty_is_the_best_on_the_validation_rows(separation, rows):
    x, y = correlated_classes(rows + 1000, 20, 3, separation)
    chosen = fit_with_validation(LogisticProblem(x[:rows], y[:rows], CPU), x[rows:], y[rows:])
    losses = {
        penalty: log_loss(
            y[rows:], scikit_learn(x[:rows], y[:rows], penalty).predict_proba(x[rows:].double().numpy())
        )
        for penalty in PENALTIES[:-2]
    }
    assert losses[chosen.penalty] < min(losses.values()) + 2e-3


def test_independent_rows_give_about_the_exact_binomial_interval():
    correct = np.arange(400) < 300
    exact = stats.binomtest(300, 400).proportion_ci()
    assert accuracy_interval(correct, np.arange(400)) == pytest.approx(exact, abs=2e-4)
    assert accuracy_interval(np.ones(50, bool), np.arange(50) % 10) == pytest.approx((0.025**0.1, 1))
    assert accuracy_interval(correct, np.zeros(400)) == (0, 1)


def test_the_paired_interval_is_students_over_equal_groups():
    rng, groups = np.random.default_rng(0), np.arange(8).repeat(30)
    first, second = rng.random((2, 240)) < [[0.7], [0.5]]
    expected = stats.ttest_rel(
        first.reshape(8, 30).mean(1), second.reshape(8, 30).mean(1)
    ).confidence_interval()
    assert difference_interval(first, second, groups) == pytest.approx(expected)


def test_intervals_cover_the_truth_when_groups_differ():
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        groups = np.arange(12).repeat(rng.integers(40, 120, 12))
        low, high = accuracy_interval(rng.random(len(groups)) < rng.beta(6, 4, 12)[groups], groups)
        covered.append(low <= 0.6 <= high)
    assert 0.93 <= np.mean(covered) <= 0.98


def test_balanced_accuracy_agrees_with_scikit_learn():
    truth, guess = np.array([0, 0, 0, 0, 3, 3, 5]), np.array([0, 0, 0, 3, 3, 0, 0])
    assert balanced_accuracy(truth == guess, truth) == pytest.approx(balanced_accuracy_score(truth, guess))


@pytest.mark.parametrize(("rows", "dim"), [(400, 12), (30, 60)])
@pytest.mark.parametrize("shrinkage", [0.03, 0.9])
def test_discriminant_analysis_agrees_with_scikit_learn(rows, dim, shrinkage):
    x, y = correlated_classes(rows + 100, dim, 4, separation=2)
    x = x[:, x.std(0) > 0]
    oracle = make_pipeline(StandardScaler(), LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage))
    expected = oracle.fit(x[:rows].double().numpy(), y[:rows].numpy()).predict_proba(
        x[rows:].double().numpy()
    )
    np.testing.assert_allclose(
        Discriminant(x[:rows], y[:rows]).fit(shrinkage).logits(x[rows:]).softmax(1), expected, atol=5e-3
    )


def test_features_of_one_unit_share_their_scale():
    x, y = correlated_classes(300, 6, 3)
    scale = x.double().var(0, correction=0).mean().sqrt()
    oracle = LogisticRegression(C=1 / (1e-2 * 300), tol=1e-10, max_iter=5000).fit(x.double() / scale, y)
    ours = LogisticProblem(x, y, CPU, torch.zeros(6, dtype=torch.bool)).fit(1e-2)
    np.testing.assert_allclose(ours.logits(x).softmax(1), oracle.predict_proba(x.double() / scale), atol=5e-3)


def test_a_few_sure_mistakes_do_not_choose_a_classifier_that_knows_nothing():
    x, y = torch.randn(1400, 2), (torch.arange(1400) % 4 == 0).long()
    x[:, 0] += 6 * y
    x[-6:, 0] = 3 + 3000 * (0.5 - y[-6:])
    chosen = fit_with_validation(LogisticProblem(x[:1000], y[:1000], CPU), x[1000:], y[1000:])
    assert (chosen.logits(x[1000:]).argmax(1) == y[1000:]).float().mean() > 0.9


def test_macro_f1_is_scikit_learns():
    rng = np.random.default_rng(0)
    truth, guesses = rng.choice(4, 200, p=[0.6, 0.3, 0.07, 0.03]), rng.choice([0, 1, 2, 4], 200)
    assert macro_f1(guesses, truth) == pytest.approx(
        f1_score(truth, guesses, labels=range(4), average="macro")
    )

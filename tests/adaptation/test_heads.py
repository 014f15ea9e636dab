import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cpc.adaptation.scores import by_row, marks, two_way_interval
from cpc.adaptation.tuning import prototypical, supervised_contrastive
from cpc.heads import BayesianRidge, GaussianBayes, Logistic, Prototypes, RidgeClassifier
from cpc.heads.calibration import folds, log_softmax, sharpness
from cpc.heads.ridge import RidgePath

CLASSIFIERS = [Prototypes, GaussianBayes, RidgeClassifier, Logistic]


def classes(rng, counts, dim=8, spread=1.0, queries=50):
    means = spread * rng.normal(size=(len(counts), dim))
    y, truth = np.repeat(np.arange(len(counts)), counts), rng.integers(len(counts), size=queries)
    return means[y] + rng.normal(size=(len(y), dim)), y, means[truth] + rng.normal(size=(queries, dim)), truth


def scored(head, shots, episodes, **task):
    rng = np.random.default_rng(0)
    drawn = (classes(rng, [shots] * 5, **task) for _ in range(episodes))
    found = np.vstack([marks(head.fit(x, y).predict_log_proba(q), truth) for x, y, q, truth in drawn])
    return {name: values.mean() for name, values in by_row(found).items()}


@pytest.mark.parametrize("dim", [3, 200])
def test_prototypes_and_logistic_regression_match_scikit_learn(dim):
    x, y, queries, _ = classes(np.random.default_rng(0), [2, 9, 4], dim, 0.3)
    assert (Prototypes().fit(x, y).predict(queries) == NearestCentroid().fit(x, y).predict(queries)).all()
    expected = LogisticRegression(C=0.5, tol=1e-8, max_iter=999).fit(x, y).predict_proba(queries)
    np.testing.assert_allclose(
        Logistic(0.5, temperature=1).fit(x, y).predict_proba(queries), expected, atol=2e-3
    )


@pytest.mark.parametrize(
    ("head", "shots", "accuracy", "nll"),
    [
        (GaussianBayes(1, 1, temperature=1), 1, 0.644, 0.89),
        (GaussianBayes(1, 1, temperature=1), 5, 0.808, 0.49),
        (Prototypes(temperature=2), 1, 0.610, 1.65),
        (Prototypes(temperature=2), 5, 0.807, 0.53),
    ],
)
def test_the_oracle_table(head, shots, accuracy, nll):
    found = scored(head, shots, 600)
    assert found["accuracy"] == pytest.approx(accuracy, abs=0.02) and found["nll"] == pytest.approx(
        nll, rel=0.06
    )


def test_gaussian_bayes_is_its_formula_for_unequal_classes_in_many_dimensions():
    x, y, queries, _ = classes(np.random.default_rng(0), [1, 6], 30, 0.2)
    logs = []
    for own in (x[y == 0], x[y == 1]):
        doubt = 1 / (1 / 0.2**2 + len(own) / 1.5**2)
        normal = torch.distributions.Normal(
            torch.tensor(doubt * own.sum(0) / 1.5**2), (1.5**2 + doubt) ** 0.5
        )
        logs.append(normal.log_prob(torch.tensor(queries)).sum(1))
    found = GaussianBayes(1.5, 0.2, temperature=1).fit(x, y).predict_proba(queries)
    np.testing.assert_allclose(found, torch.stack(logs, 1).softmax(1), atol=1e-6)


@pytest.mark.parametrize("head", CLASSIFIERS)
@pytest.mark.parametrize("spread", [0.1, 0.35])
def test_probabilities_are_calibrated_on_hard_and_easy_tasks(head, spread):
    assert scored(head(), 5, 25, dim=60, spread=spread)["calibration_error"] < 0.1


@pytest.mark.parametrize("head", CLASSIFIERS)
def test_unlabelled_rows_help_a_single_shot(head):
    rng, gains = np.random.default_rng(0), []
    for _ in range(12):
        x, y, queries, truth = classes(rng, [1] * 3, queries=200)
        refined, plain = head().fit(x, y, unlabelled=queries[100:]), head().fit(x, y)
        gains.append(refined.score(queries[:100], truth[:100]) - plain.score(queries[:100], truth[:100]))
    assert np.mean(gains) > 0.02


@pytest.mark.parametrize("head", CLASSIFIERS)
def test_heads_work_in_scikit_learn_and_on_degenerate_rows(head):
    x, y, *_ = classes(np.random.default_rng(0), [9, 20], spread=2)
    names = np.array(["007", "NA"])[y]
    assert cross_val_score(make_pipeline(StandardScaler(), head()), x, names, cv=3).mean() > 0.9
    for rows in (np.zeros((3, 5)), np.ones((3, 2))):
        assert np.isfinite(head().fit(rows, [0, 1, 1], groups=[0, 1, 1]).predict_proba(rows)).all()


@pytest.mark.parametrize("dim", [3, 80])
def test_each_fit_of_the_ridge_path_is_scikit_learns(dim):
    rng = np.random.default_rng(0)
    x, y, counts = rng.normal(size=(12, dim)), rng.normal(size=(12, 2)), rng.uniform(0.2, 1, 12)
    path = RidgePath(x, y, counts)
    expected = Ridge(path.penalties[10]).fit(x, y, counts).coef_.T
    np.testing.assert_allclose(path.directions @ path.shrunk()[10].reshape(-1, 2), expected, atol=1e-9)


@pytest.mark.parametrize(("rows", "dim"), [(10, 4), (50, 4), (20, 64)])
def test_intervals_cover_90_percent_on_the_heads_own_model(rows, dim):
    rng, inside = np.random.default_rng(0), []
    for _ in range(300):
        x = rng.normal(size=(rows + 20, dim))
        y = 7 + x @ rng.normal(size=dim) / dim**0.5 + 10 ** rng.uniform(-1, 0.5) * rng.normal(size=len(x))
        low, high = BayesianRidge().fit(x[:rows], y[:rows]).predict_interval(x[rows:]).T
        inside.append((low < y[rows:]) & (y[rows:] < high))
    assert 0.87 < np.mean(inside) < 0.93


def test_constant_targets_give_that_constant():
    x = np.random.default_rng(0).normal(size=(5, 3))
    np.testing.assert_allclose(BayesianRidge().fit(x, [2.5] * 5).predict_interval(x), 2.5)


def test_the_sharpness_undoes_a_known_temperature():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(3000, 4))
    assert sharpness(3 * logits, (logits + rng.gumbel(size=logits.shape)).argmax(1), 1) == pytest.approx(
        1 / 3, rel=0.12
    )


def test_folds_hold_out_every_row_once_and_keep_groups_whole():
    groups = np.random.default_rng(0).integers(9, size=50)
    held = np.array(list(folds(np.arange(50) % 3, groups)))
    assert len(held) == 5 and (held.sum(0) == 1).all()
    assert not any(set(groups[each]) & set(groups[~each]) for each in held)


def test_a_rare_class_is_spread_over_the_folds():
    strata, groups = np.array([0] * 10 + [1, 1]), np.array([*range(10), 0, 5])
    assert all(held[10:].sum() < 2 for held in folds(strata, groups))


def test_the_scores_have_their_known_values():
    logs = np.log([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 4)
    found = {
        name: each.mean() for name, each in by_row(marks(logs, np.array([0, 0, 0, 1, 1, 1, 1, 1]))).items()
    }
    nll = -(3 * np.log(0.95) + np.log(0.05) + 4 * np.log(0.65)) / 8
    assert found == pytest.approx({"accuracy": 7 / 8, "nll": nll, "calibration_error": (0.2 + 0.35) / 2})


def test_the_interval_covers_when_episodes_and_groups_both_matter():
    rng, (episodes, groups) = np.random.default_rng(0), np.indices((30, 6)).reshape(2, -1)
    drawn = (rng.normal(size=30)[episodes] + rng.normal(size=6)[groups] for _ in range(300))
    assert (
        0.92
        < np.mean([low < 0 < high for low, high in (two_way_interval(v, episodes, groups) for v in drawn)])
        < 0.99
    )


def test_the_losses_equal_plain_loops():
    x, labels = torch.nn.functional.normalize(torch.randn(12, 5), dim=1), torch.tensor([4, 4, 7, 7, 7, 9] * 2)
    terms = []
    for i in range(12):
        logs = {j: x[i] @ x[j] / 0.1 for j in range(12) if j != i}
        total = torch.stack(list(logs.values())).logsumexp(0)
        terms.append(torch.stack([total - each for j, each in logs.items() if labels[j] == labels[i]]).mean())
    torch.testing.assert_close(supervised_contrastive(x, labels), torch.stack(terms).mean())
    means = torch.stack([x[:2].mean(0), x[2:5].mean(0), x[5]])
    expected = (
        -(-torch.cdist(x[6:], means).square() / 0.2).log_softmax(1)[range(6), [0, 0, 1, 1, 1, 2]].mean()
    )
    torch.testing.assert_close(prototypical(x[:6], x[6:], labels[:6]), expected)


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_minimises_the_penalised_softmax_loss_on_soft_labels(classes):
    rng = np.random.default_rng(0)
    x, shares = rng.normal(size=(40, 4)), rng.dirichlet([0.3] * classes, 40)
    rule = Logistic(0.5)._solve(x, shares)
    errors = np.exp(log_softmax(x @ rule.weights + rule.bias)) - shares
    assert np.abs(x.T @ errors + rule.weights / 0.5).max() < 0.02 and np.abs(errors.sum(0)).max() < 0.02

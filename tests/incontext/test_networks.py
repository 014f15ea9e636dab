import numpy as np
import pytest
import torch
from scipy import stats

from cpc.incontext import textbook
from cpc.incontext.bars import Bars, equal_mass_edges
from cpc.incontext.config import HeadSpec
from cpc.incontext.hints import LENGTHS, NOISE_RATIOS, class_hints, regression_hints
from cpc.incontext.networks import build_network
from cpc.incontext.priors import Prior

LABELLED = 9


def network(task, architecture="set"):
    built = build_network(HeadSpec("network", task, architecture, dim=3, width=16), None).double()
    for weight in built.parameters():
        weight.data.normal_(0, 0.3)
    return built


def answers(net, x, y):
    """(tasks, queries, numbers)."""
    if net.spec.task == "classes":
        return net(x, y, 4)
    bars = net(x, y)
    return torch.cat([bars.logits, bars.centre[..., None], bars.scale[..., None]], 2)


def task(kind):
    y = (
        torch.tensor([[0, 1, 2, 3, 0, 0, 2, 1, 0]] * 2)
        if kind == "classes"
        else torch.randn(2, LABELLED).double()
    )
    return torch.randn(2, LABELLED + 5, 3).double(), y


@pytest.mark.parametrize("kind", ["classes", "regression"])
def test_shuffling_the_support_changes_nothing_but_its_labels_matter(kind):
    net, (x, y), order = network(kind), task(kind), torch.randperm(LABELLED)
    shuffled = torch.cat([x[:, order], x[:, LABELLED:]], 1)
    torch.testing.assert_close(answers(net, shuffled, y[:, order]), answers(net, x, y))
    assert (answers(net, x, y[:, order]) - answers(net, x, y)).abs().max() > 0.01


@pytest.mark.parametrize(
    ("kind", "architecture"), [("classes", "set"), ("regression", "set"), ("regression", "causal")]
)
def test_adding_queries_changes_nothing(kind, architecture):
    net, (x, y) = network(kind, architecture), task(kind)
    alone = answers(net, torch.cat([x[:, :LABELLED], x[:, -1:]], 1), y)
    torch.testing.assert_close(alone, answers(net, x, y)[:, -1:])


@pytest.mark.parametrize(
    ("kind", "architecture"), [("classes", "set"), ("regression", "set"), ("regression", "causal")]
)
def test_in_training_a_querys_label_is_never_read(kind, architecture):
    net, (x, y), seen = network(kind, architecture), task(kind), []
    net.read_out.register_forward_hook(lambda _, __, out: seen.append(out))
    for last in (0, 1):
        whole = torch.cat([y, torch.full_like(y[:, :1], last)], 1)
        net.loss(x[:, : LABELLED + 1], whole, LABELLED, whole)
    answers(net, x[:, : LABELLED + 1], y)
    assert torch.equal(seen[0], seen[1])
    torch.testing.assert_close(seen[0][:, -1], seen[2][:, -1])


def test_relabelling_permutes_the_output():
    net, (x, y), names = network("classes"), task("classes"), torch.tensor([2, 0, 3, 1])
    torch.testing.assert_close(net(x, names[y], 4)[..., names], net(x, y, 4))


def test_a_labelled_rows_hints_are_those_that_it_would_get_as_a_query():
    x, y = task("classes")
    x, members = torch.nn.functional.normalize(x, dim=2), torch.nn.functional.one_hot(y).double()
    left_out, as_query = (class_hints(x, each)[:, LABELLED - 1] for each in (members, members[:, :-1]))
    same = [0, 3, 4, 11, 12]  # The others are scaled by a statistic of all labelled rows.
    torch.testing.assert_close(left_out[..., same], as_query[..., same])


def test_the_regression_hints_are_a_mixture_of_gaussian_processes():
    x, y = (each[0].numpy() for each in task("regression"))
    z, distances, weights, means = (y - y.mean()) / y.std(), np.square(x[:, None] - x).sum(2), [], []
    for kernel in (x @ x.T, *(np.exp(-distances / (2 * length**2)) for length in LENGTHS)):
        for noise in NOISE_RATIOS:
            inverse = np.linalg.inv(1 + kernel[:LABELLED, :LABELLED] + noise * np.eye(LABELLED))
            weights.append(np.linalg.det(inverse) ** 0.5 * (z @ inverse @ z + 1e-3) ** (-LABELLED / 2))
            means.append((1 + kernel[LABELLED:, :LABELLED]) @ inverse @ z)
    found = regression_hints(torch.tensor(x)[None], torch.tensor(y)[None]).centre[0, LABELLED:]
    np.testing.assert_allclose(found, y.mean() + y.std() * np.average(means, 0, weights), atol=1e-7)


@pytest.fixture
def bars():
    edges, tails = equal_mass_edges(torch.randn(5000).double().exp(), 16)
    return Bars(torch.randn(16).double(), edges, tails, torch.tensor(3.0), torch.tensor(0.5))


def test_the_bar_density_integrates_to_one_and_gives_its_cdf_and_mean(bars):
    y = torch.linspace(0, 30, 300_001).double()
    density = bars.log_density(y).exp()
    assert float(torch.trapezoid(density, y)) == pytest.approx(1, abs=2e-3)
    torch.testing.assert_close(torch.cumulative_trapezoid(density, y), bars.cdf(y[1:]), atol=2e-3, rtol=0)
    assert float(torch.trapezoid(density * y, y)) == pytest.approx(float(bars.mean()), rel=2e-3)


@pytest.mark.parametrize("level", [1e-9, 1e-3, 0.05, 0.5, 0.9, 0.999, 1 - 1e-9])
def test_quantiles_invert_the_cdf_in_the_tails_too(bars, level):
    found = float(bars.cdf(bars.quantile(level)))
    assert (found, 1 - found) == pytest.approx((level, 1 - level), rel=1e-5)


def test_the_edges_have_equal_mass():
    edges, _ = equal_mass_edges(torch.randn(100_000), 8)
    np.testing.assert_allclose(edges, stats.norm.ppf(np.arange(1, 8) / 8), atol=0.02)


def test_spd_and_ilwd_match_their_closed_forms():
    rng = np.random.default_rng(0)
    (first, second), queries = rng.normal(size=(2, 3, 4)), rng.normal(size=(3, 50_000, 4))
    a, b, distance = (
        textbook.answers(first, queries),
        textbook.answers(second, queries),
        np.square(first - second).sum(1),
    )
    np.testing.assert_allclose(textbook.ilwd(a, b, queries), distance)
    np.testing.assert_allclose(textbook.spd(a, b, 4), distance / 4, rtol=0.03)


def test_the_references_lie_at_their_known_distances_from_bayes():
    found, prior = [], Prior(HeadSpec("linear", "regression", dim=4, noise_deviation=0.5), 0)
    for rows in (1, 2, 3):
        x, y = (each[:, :rows].double().numpy() for each in prior.draw(8000, rows)[:2])
        others = (0, textbook.ridge(x, y, 1), textbook.ridge(x, y, 1 / 16))
        found.append([np.square(textbook.ridge(x, y, 0.25) - each).mean() for each in others])
    np.testing.assert_allclose(np.mean(found, 0), [0.43, 0.028, 0.017], rtol=0.08)


def test_least_squares_sgd_and_neighbours_on_a_worked_example():
    x, y = np.array([[[1.0, 0], [1, 1], [0, 9], [0, 2]]]), np.array([[1.0, 3, 18, 4]])
    np.testing.assert_allclose(textbook.least_squares(x, y), [[1, 2]])
    np.testing.assert_allclose(textbook.sgd_pass(x[:, :2], y[:, :2], 0.5), [[1.75, 1.25]])
    np.testing.assert_allclose(textbook.nearest_neighbours(x, y, np.zeros((1, 1, 2))), [[8 / 3]])

"""What the classifiers share: calibration, refinement on unlabelled rows, and scikit-learn's conventions."""

from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from cpc.heads.calibration import held_out_logits, log_softmax, sharpness
from encoders.errors import InputError

# Before any held-out row is seen, a fitted row's class leads the others by this many nats.
USUAL_LEAD = 6.0
# All unlabelled rows together count this many times as much as the labelled ones, and none more than one.
REFINEMENTS, UNLABELLED_WEIGHT = 4, 4.0


class Rule(NamedTuple):
    """A class's logit is linear in x and in its squared length."""

    weights: np.ndarray
    bias: np.ndarray
    of_square: np.ndarray

    def __call__(self, x: np.ndarray, squares: np.ndarray) -> np.ndarray:
        return x @ self.weights + self.bias + squares[:, None] * self.of_square


class ProbabilityMixin(ClassifierMixin):
    """Derives a classifier's answers from its `predict_log_proba`."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give probabilities (rows, classes), in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Give each row's likeliest class."""
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]


class Classifier(ProbabilityMixin, BaseEstimator):
    """This is the base of the heads that classify. They follow scikit-learn's conventions.

    `temperature` divides the logits, and None fits it by cross-validation.

        head = cpc.heads.RidgeClassifier().fit(vectors, labels, groups=speakers)
        probabilities = head.predict_proba(new_vectors)  # (rows, classes)
    """

    def __init__(self, temperature: float | None = None) -> None:
        self.temperature = temperature

    def _solve(self, x: np.ndarray, shares: np.ndarray) -> Rule:
        """`shares` is (rows, classes): how much each row counts for each class. No column is empty."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, groups: Any = None, unlabelled: Any = None) -> Self:
        """Fit vectors (rows, dim) to their labels.

        Rows of one of the `groups` are held out together. `unlabelled` rows refine the classes.
        """
        x, y = validate_data(self, X, np.asarray(y), dtype=np.float64)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"A classifier needs two classes, and got one class: {self.classes_[0]}.")
        if unlabelled is not None and len(unlabelled):
            x = np.vstack([x, validate_data(self, unlabelled, dtype=np.float64, reset=False)])
        x, back = _within_their_span(x)
        rule = self._refined(x[: len(y)], numbers, x[len(y) :])
        factor = 1 / self.temperature if self.temperature else self._sharpness(x, numbers, groups, rule)
        self.coef_, self.intercept_ = factor * back(rule.weights).T, factor * rule.bias
        self.square_coef_ = factor * rule.of_square
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Give log probabilities (rows, classes), in the order of `classes_`."""
        check_is_fitted(self)
        x = validate_data(self, X, dtype=np.float64, reset=False)
        return log_softmax(Rule(self.coef_.T, self.intercept_, self.square_coef_)(x, _squares(x)))

    def _refined(self, x: np.ndarray, numbers: np.ndarray, others: np.ndarray) -> Rule:
        shares = np.eye(numbers.max() + 1)[numbers]
        if not len(others):
            return self._solve(x, shares)
        # Soft k-means makes the guesses. A flexible head would only learn its own mistakes back.
        everything, counted = np.vstack([x, others]), shares
        factor = _usual_sharpness(rule := nearest_mean(x, shares), x, numbers)
        for _ in range(REFINEMENTS):
            guessed = np.exp(log_softmax(factor * rule(others, _squares(others))))
            counted = np.vstack([shares, min(1, UNLABELLED_WEIGHT * len(x) / len(others)) * guessed])
            rule = nearest_mean(everything, counted)
        return self._solve(everything, counted)

    def _sharpness(self, x: np.ndarray, numbers: np.ndarray, groups: Any, rule: Rule) -> float:
        x, others = x[: len(numbers)], x[len(numbers) :]

        def answer(known: np.ndarray, own: np.ndarray, scored: np.ndarray) -> np.ndarray:
            partial = self._refined(x[known], own, others)
            return _usual_sharpness(partial, x[known], own) * partial(x[scored], _squares(x[scored]))

        return _usual_sharpness(rule, x, numbers) * sharpness(*held_out_logits(numbers, groups, answer), 1)


def nearest_mean(x: np.ndarray, shares: np.ndarray) -> Rule:
    """Make the rule whose logits are the negative squared distances to the class means."""
    means = shares.T @ x / shares.sum(0)[:, None]
    return Rule(2 * means.T, -np.square(means).sum(1), np.zeros(len(means)))


def _squares(x: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", x, x)


def _usual_sharpness(rule: Rule, x: np.ndarray, numbers: np.ndarray) -> float:
    logits = rule(x, _squares(x))
    lead = (logits[np.arange(len(x)), numbers] - logits.mean(1)).mean() / (1 - 1 / logits.shape[1])
    return float(USUAL_LEAD / lead) if lead > 1e-9 else 1.0


def _within_their_span(x: np.ndarray) -> tuple[np.ndarray, Any]:
    """Few rows of many features in as few coordinates, and the way back for weights."""
    if len(x) >= x.shape[1]:
        return x, lambda weights: weights
    squares, vectors = np.linalg.eigh(x @ x.T)
    kept = squares >= 1e-12 * squares[-1]
    lengths, vectors = np.sqrt(squares[kept].clip(1e-300)), vectors[:, kept]
    return vectors * lengths, lambda weights: x.T @ (vectors / lengths @ weights)

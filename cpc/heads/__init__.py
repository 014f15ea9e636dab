"""Heads for a few labelled feature vectors. They are scikit-learn estimators."""

from cpc.heads.classifiers import GaussianBayes, Logistic, Prototypes, RidgeClassifier
from cpc.heads.ridge import BayesianRidge

__all__ = ["BayesianRidge", "GaussianBayes", "Logistic", "Prototypes", "RidgeClassifier"]

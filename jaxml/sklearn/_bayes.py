"""Naive Bayes."""

from typing import ClassVar

import numpy as np
from scipy.special import log_softmax
from sklearn import naive_bayes
from sklearn.utils import Tags
from sklearn.utils.validation import check_non_negative

from jaxml.core.fit import Fit
from jaxml.core.types import TableLike, VectorLike
from jaxml.models import categorical_nb, gaussian_nb, multinomial_nb
from jaxml.sklearn._base import ProbabilisticClassifier, any_value_of


class _NaiveBayes(ProbabilisticClassifier):
    def predict_joint_log_proba(self, X: TableLike) -> np.ndarray:
        """``log P(x, c)``, shape ``(n, classes)``."""
        log_joint = self._apply(self._model.log_joint, X)
        return log_joint[:, : len(self.classes_)]

    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """Shape ``(n, classes)``."""
        return log_softmax(self.predict_joint_log_proba(X), axis=1)

    def _priors(self) -> VectorLike | None:
        """Those that the parameters fix, or None to count them."""
        raise NotImplementedError

    def _count(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, **options: object) -> Fit:
        classes = len(self.classes_)
        priors = self._priors()
        if priors is not None:
            priors = np.array(priors, float)
            if classes == len(priors) == 1:
                priors = np.append(priors, 0)  # For the spare class.
        fit = self._fit_model(X, y, weights, priors=priors, **options)
        self.class_count_ = fit.info["tally"].sizes[:classes]
        self.class_log_prior_ = fit.params.log_prior[:classes]
        return fit

    def _by_class(self, table: np.ndarray) -> np.ndarray:
        """A row for each class, where jaxml has a column."""
        return table.T[: len(self.classes_)]


class GaussianNB(_NaiveBayes, like=naive_bayes.GaussianNB):
    """:mod:`jaxml.models.gaussian_nb`, with ``theta_``, ``var_`` and ``class_prior_``."""

    _model = gaussian_nb
    _supported: ClassVar = any_value_of("priors", "var_smoothing")

    def _priors(self) -> VectorLike | None:
        return self.priors

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> gaussian_nb.Params:
        params = self._count(X, y, weights, var_smoothing=self.var_smoothing).params
        self.theta_ = self._by_class(params.mean)
        self.var_ = self._by_class(params.variance)
        self.class_prior_ = np.exp(self.class_log_prior_)
        return params


class _DiscreteNaiveBayes(_NaiveBayes):
    _supported: ClassVar = any_value_of("alpha", "fit_prior", "class_prior", "min_categories")

    def _priors(self) -> VectorLike | None:
        if self.class_prior is None and not self.fit_prior:
            return np.full(len(self.classes_), 1 / len(self.classes_))
        return self.class_prior

    def _training_table(self, X: TableLike, y: VectorLike | None) -> tuple[np.ndarray, np.ndarray]:
        rows, labels = super()._training_table(X, y)
        self._refuse_negative(rows)
        return rows, labels

    def _new_table(self, X: TableLike) -> np.ndarray:
        rows = super()._new_table(X)
        self._refuse_negative(rows)
        return rows

    def _refuse_negative(self, X: np.ndarray) -> None:
        check_non_negative(X, f"{type(self).__name__} (input X)")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class MultinomialNB(_DiscreteNaiveBayes, like=naive_bayes.MultinomialNB):
    """:mod:`jaxml.models.multinomial_nb`, with ``feature_count_`` and ``feature_log_prob_``."""

    _model = multinomial_nb

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> multinomial_nb.Params:
        fit = self._count(X, y, weights, alpha=np.array(self.alpha))
        self.feature_count_ = self._by_class(fit.info["tally"].sums)
        self.feature_log_prob_ = self._by_class(fit.params.log_likelihood)
        return fit.params


class CategoricalNB(_DiscreteNaiveBayes, like=naive_bayes.CategoricalNB):
    """:mod:`jaxml.models.categorical_nb`, with ``category_count_`` and ``feature_log_prob_``."""

    _model = categorical_nb

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> categorical_nb.Params:
        counts = X.max(axis=0).astype(int) + 1
        if self.min_categories is not None:
            counts = np.maximum(counts, self.min_categories)
        # alpha is the imagined rows in each category, and m those in all of a column's.
        fit = self._count(X, y, weights, n_categories=counts, m=self.alpha * counts)
        self.n_categories_ = counts
        self.category_count_ = self._by_column(fit.info["tally"].sums)
        self.feature_log_prob_ = self._by_column(fit.params.log_likelihood)
        return fit.params

    def _by_column(self, table: np.ndarray) -> list[np.ndarray]:
        """A table for each column, where jaxml stacks the categories of all."""
        ends = self.n_categories_.cumsum()
        return [self._by_class(part) for part in np.split(table, ends[:-1])]

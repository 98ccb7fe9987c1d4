"""Naive Bayes."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import log_softmax
from sklearn import naive_bayes
from sklearn.utils.validation import check_non_negative

from jaxml.core.fit import Fit
from jaxml.models import categorical_nb, gaussian_nb, multinomial_nb
from jaxml.sklearn._base import ProbabilisticClassifier, as_numpy


class _Naive(ProbabilisticClassifier):
    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """``log P(x, c)``, shape ``(n, classes)``."""
        return self._apply(self._model.log_joint, X)[:, : len(self.classes_)]

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Shape ``(n, classes)``."""
        return log_softmax(self.predict_joint_log_proba(X), axis=1)

    def _counted(self, X: np.ndarray, y: Any, weights: Any, priors: Any, **options: Any) -> Fit:
        classes = len(self.classes_)
        if priors is not None and classes == len(priors) == 1:
            priors = [*priors, 0]
        options |= {"weights": weights, "n_classes": self._n_classes, "priors": priors}
        fit = as_numpy(self._model.fit(X, y, **options))
        self.class_count_ = fit.info["tally"].sizes[:classes]
        self.class_log_prior_ = fit.params.log_prior[:classes]
        return fit

    def _by_class(self, table: np.ndarray) -> np.ndarray:
        return table.T[: len(self.classes_)]


class GaussianNB(_Naive, like=naive_bayes.GaussianNB):
    """:mod:`jaxml.models.gaussian_nb`, with ``theta_``, ``var_`` and ``class_prior_``."""

    _model = gaussian_nb
    _supported: ClassVar = dict.fromkeys(("priors", "var_smoothing"))

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> gaussian_nb.Params:
        params = self._counted(X, y, weights, self.priors, var_smoothing=self.var_smoothing).params
        self.theta_, self.var_ = self._by_class(params.mean), self._by_class(params.variance)
        self.class_prior_ = np.exp(self.class_log_prior_)
        return params


class _Discrete(_Naive):
    _supported: ClassVar = dict.fromkeys(("alpha", "fit_prior", "class_prior", "min_categories"))

    def _priors(self) -> Any:
        uniform = np.full(len(self.classes_), 1 / len(self.classes_))
        return uniform if self.class_prior is None and not self.fit_prior else self.class_prior

    def _validated(self, X: Any, *y: Any, **options: Any) -> Any:
        data = super()._validated(X, *y, **options)
        check_non_negative(data[0] if y else data, f"{type(self).__name__} (input X)")
        return data

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class MultinomialNB(_Discrete, like=naive_bayes.MultinomialNB):
    """:mod:`jaxml.models.multinomial_nb`, with ``feature_count_`` and ``feature_log_prob_``."""

    _model = multinomial_nb

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> multinomial_nb.Params:
        fit = self._counted(X, y, weights, self._priors(), alpha=self.alpha)
        self.feature_count_ = self._by_class(fit.info["tally"].sums)
        self.feature_log_prob_ = self._by_class(fit.params.log_likelihood)
        return fit.params


class CategoricalNB(_Discrete, like=naive_bayes.CategoricalNB):
    """:mod:`jaxml.models.categorical_nb`, with ``category_count_`` and ``feature_log_prob_``."""

    _model = categorical_nb

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> categorical_nb.Params:
        least = 0 if self.min_categories is None else self.min_categories
        counts = self.n_categories_ = np.maximum(X.max(axis=0).astype(int) + 1, least)
        fit = self._counted(
            X, y, weights, self._priors(), n_categories=counts, m=self.alpha * counts
        )
        self.category_count_, self.feature_log_prob_ = (
            [self._by_class(part) for part in np.split(table, counts.cumsum()[:-1])]
            for table in (fit.info["tally"].sums, fit.params.log_likelihood)
        )
        return fit.params

"""Naive Bayes."""

import dataclasses
from typing import ClassVar, Self

import numpy as np
from jax.typing import ArrayLike
from scipy.special import log_softmax
from sklearn import naive_bayes
from sklearn.preprocessing import binarize
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_non_negative

from jaxml.core.fit import Fit
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.models import bernoulli_nb, categorical_nb, gaussian_nb, multinomial_nb
from jaxml.models._bayes.posteriors import NaiveBayes
from jaxml.sklearn._base import ProbabilisticClassifier, allowing_empty_classes, as_weights
from jaxml.sklearn._options import any_value_of, refuse_unsupported
from jaxml.sklearn._precision import in_precision

# What scikit-learn raises alpha to, unless force_alpha.
_LEAST_ALPHA = 1e-10


class _NaiveBayes(ProbabilisticClassifier):
    def predict_joint_log_proba(self, X: TableLike) -> np.ndarray:
        """``log P(x, c)``, shape ``(n, classes)``."""
        log_joint = self._apply(self._model.log_joint, X)
        return log_joint[:, : len(self.classes_)]

    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """Shape ``(n, classes)``."""
        return log_softmax(self.predict_joint_log_proba(X), axis=1)

    def partial_fit(
        self,
        X: TableLike,
        y: VectorLike,
        classes: VectorLike | None = None,
        sample_weight: VectorLike | None = None,
    ) -> Self:
        """Add the rows ``X``, of shape ``(n, d)``. The first call lists all the ``classes``."""
        refuse_unsupported(self, self._supported)
        is_first = not hasattr(self, "_counted")
        rows, labels = self._training_table(X, y, reset=is_first)
        weights = as_weights(sample_weight, rows)
        codes = self._codes_in_batch(labels, classes)
        with allowing_empty_classes():
            if is_first:
                self.params_ = self._fit(rows, codes, weights)
            else:
                update = in_precision(self._model.update, of=(self._counted, rows))
                self.params_ = self._kept(update(self._counted, rows, codes, weights=weights))
        return self

    def _priors(self) -> VectorLike | None:
        """Those that the parameters fix, or None to count them."""
        raise NotImplementedError

    def _options(self, X: np.ndarray) -> dict[str, object]:
        raise NotImplementedError

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> NaiveBayes:
        priors = self._priors()
        if priors is not None:
            priors = np.array(priors, float)
            if len(self.classes_) == len(priors) == 1:
                priors = np.append(priors, 0)  # For the spare class.
        return self._kept(self._fit_model(X, y, weights, priors=priors, **self._options(X)))

    def _kept(self, fit: Fit) -> NaiveBayes:
        self._counted = fit
        self.class_count_ = self._by_class(fit.info["tally"].sizes)
        self._show_counts(fit.info["tally"].sums)
        return fit.params

    def _show_counts(self, sums: np.ndarray) -> None:
        """Set the fitted attributes that hold the model's sums."""

    def _show(self, params: NaiveBayes) -> None:
        self.class_log_prior_ = self._by_class(params.log_prior)

    def _as_shown(self, fitted: NaiveBayes | None) -> NaiveBayes:
        params = super()._as_shown(fitted)
        if len(self.classes_) == 1:
            return params
        return dataclasses.replace(params, **self._fields())

    def _fields(self) -> dict[str, np.ndarray]:
        """Those of the parameters, from the fitted attributes."""
        raise NotImplementedError

    def _by_class(self, table: ArrayLike) -> np.ndarray:
        """A row for each class, where jaxml has a column."""
        return np.array(table).T[: len(self.classes_)]


class GaussianNB(_NaiveBayes, like=naive_bayes.GaussianNB):
    """:mod:`jaxml.models.gaussian_nb`, with ``theta_``, ``var_`` and ``class_prior_``."""

    _model = gaussian_nb
    _supported: ClassVar = any_value_of("priors", "var_smoothing")

    def _priors(self) -> VectorLike | None:
        return self.priors

    def _options(self, X: np.ndarray) -> dict[str, object]:
        return {"var_smoothing": self.var_smoothing}

    def _show(self, params: PyTree) -> None:
        super()._show(params)
        self.theta_ = self._by_class(params.mean)
        self.var_ = self._by_class(params.variance)
        self.class_prior_ = np.exp(self.class_log_prior_)

    def _fields(self) -> dict[str, np.ndarray]:
        with np.errstate(divide="ignore"):
            log_prior = np.log(self.class_prior_)
        mean, variance = np.transpose(self.theta_), np.transpose(self.var_)
        return {"log_prior": log_prior, "mean": mean, "variance": variance}


class _DiscreteNaiveBayes(_NaiveBayes):
    _supported: ClassVar = any_value_of(
        "alpha", "force_alpha", "fit_prior", "class_prior", "min_categories", "binarize"
    )

    def _priors(self) -> VectorLike | None:
        if self.class_prior is None and not self.fit_prior:
            return np.full(len(self.classes_), 1 / len(self.classes_))
        return self.class_prior

    def _alpha(self) -> np.ndarray:
        alpha = np.array(self.alpha, float)
        return alpha if self.force_alpha else np.maximum(alpha, _LEAST_ALPHA)

    def _options(self, X: np.ndarray) -> dict[str, object]:
        return {"alpha": self._alpha()}

    def _for_model(self, X: PyTree) -> np.ndarray:
        if get_tags(self).input_tags.positive_only:
            check_non_negative(X, f"{type(self).__name__} (input X)")
        return super()._for_model(X)

    def _fields(self) -> dict[str, np.ndarray]:
        return {"log_prior": np.asarray(self.class_log_prior_), "log_likelihood": self._logs()}

    def _logs(self) -> np.ndarray:
        """The log likelihoods as jaxml lays them out."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags


class MultinomialNB(_DiscreteNaiveBayes, like=naive_bayes.MultinomialNB):
    """:mod:`jaxml.models.multinomial_nb`, with ``feature_count_`` and ``feature_log_prob_``."""

    _model = multinomial_nb

    def _show_counts(self, sums: np.ndarray) -> None:
        self.feature_count_ = self._by_class(sums)

    def _show(self, params: PyTree) -> None:
        super()._show(params)
        self.feature_log_prob_ = self._by_class(params.log_likelihood)

    def _logs(self) -> np.ndarray:
        return np.transpose(self.feature_log_prob_)


class BernoulliNB(_DiscreteNaiveBayes, like=naive_bayes.BernoulliNB):
    """:mod:`jaxml.models.bernoulli_nb`, with ``feature_count_`` and ``feature_log_prob_``."""

    _model = bernoulli_nb

    def _for_model(self, X: PyTree) -> np.ndarray:
        return X if self.binarize is None else binarize(X, threshold=self.binarize)

    def _show_counts(self, sums: np.ndarray) -> None:
        _, present = sums
        self.feature_count_ = self._by_class(present)

    def _show(self, params: PyTree) -> None:
        super()._show(params)
        _, of_presence = params.log_likelihood
        self.feature_log_prob_ = self._by_class(of_presence)

    def _logs(self) -> np.ndarray:
        of_presence = np.transpose(self.feature_log_prob_)
        with np.errstate(divide="ignore"):
            return np.stack([np.log1p(-np.exp(of_presence)), of_presence])


class CategoricalNB(_DiscreteNaiveBayes, like=naive_bayes.CategoricalNB):
    """:mod:`jaxml.models.categorical_nb`, with ``category_count_`` and ``feature_log_prob_``."""

    _model = categorical_nb

    def _options(self, X: np.ndarray) -> dict[str, object]:
        counts = X.max(axis=0).astype(int) + 1
        if self.min_categories is not None:
            counts = np.maximum(counts, self.min_categories)
        self.n_categories_ = counts
        # alpha is the imagined rows in each category, and m those in all of a column's.
        return {"n_categories": counts, "m": self._alpha() * counts}

    def _show_counts(self, sums: np.ndarray) -> None:
        self.category_count_ = self._by_column(sums)

    def _show(self, params: PyTree) -> None:
        super()._show(params)
        self.feature_log_prob_ = self._by_column(params.log_likelihood)

    def _logs(self) -> np.ndarray:
        return np.hstack(self.feature_log_prob_).T

    def _by_column(self, table: np.ndarray) -> list[np.ndarray]:
        """A table for each column, where jaxml stacks the categories of all."""
        ends = self.n_categories_.cumsum()
        return [self._by_class(part) for part in np.split(table, ends[:-1])]

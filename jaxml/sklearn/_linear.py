"""Least squares and ridge."""

from typing import ClassVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from sklearn import linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer

from jaxml.core import padding, programs
from jaxml.core.inputs import Data, as_training_data
from jaxml.core.spec import Options
from jaxml.models import linear
from jaxml.sklearn._affine import AffineEstimator
from jaxml.sklearn._base import Regressor, column_as_vector
from jaxml.sklearn._cross_validation import (
    best_of,
    fold_scores,
    scoring_of,
    splits_of,
    sweep_penalties,
)
from jaxml.sklearn._logistic import LogisticRegression, LogisticRegressionCV
from jaxml.sklearn._options import any_value_of
from jaxml.sklearn._precision import in_precision

# Pickles find the logistic estimators here.
__all__ = ["LinearRegression", "LogisticRegression", "LogisticRegressionCV", "Ridge", "RidgeCV"]


class _Linear(Regressor, AffineEstimator):
    _model = linear

    def _options(self) -> Options:
        return {"fit_intercept": bool(self.fit_intercept)}

    def _ridge(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, lam: float | np.ndarray
    ) -> linear.Params:
        positive = bool(self.get_params(deep=False).get("positive"))
        return self._fit_model(X, y, weights, lam=lam, positive=positive, **self._options()).params


class LinearRegression(_Linear, like=linear_model.LinearRegression):
    """:mod:`jaxml.models.linear`, with ``coef_`` and ``intercept_``."""

    _supported: ClassVar = any_value_of("fit_intercept", "positive")

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> linear.Params:
        return self._ridge(X, y, weights, lam=0)


class _Ridge(_Linear):
    def _ridge(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, lam: float | np.ndarray
    ) -> linear.Params:
        return super()._ridge(X, column_as_vector(y), weights, lam)


class Ridge(_Ridge, like=linear_model.Ridge):
    """:mod:`jaxml.models.linear`, with ``coef_``, ``intercept_`` and ``n_iter_``."""

    _supported: ClassVar = any_value_of("alpha", "fit_intercept", "positive")

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> linear.Params:
        alpha = np.asarray(self.alpha, float)
        targets = np.size(y[0])
        if alpha.ndim > 1 or alpha.size not in (1, targets):
            raise ValueError(f"alpha has shape {alpha.shape}, but y has {targets} targets.")
        self.n_iter_ = 1
        return self._ridge(X, y, weights, alpha.item() if alpha.size == 1 else alpha[None])


class RidgeCV(_Ridge, like=linear_model.RidgeCV):
    """:class:`Ridge` at the best of ``alphas``, which is ``alpha_``, with its ``best_score_``."""

    _supported: ClassVar = any_value_of(
        "alphas", "fit_intercept", "scoring", "cv", "alpha_per_target", "store_cv_results"
    )

    def _takes_sparse(self) -> bool:
        return self.cv is not None  # Leaving one out needs a dense factorisation.

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> linear.Params:
        alphas = np.atleast_1d(self.alphas).astype(float)
        if self.cv is not None:
            scores = self._fold_scores(X, column_as_vector(y), weights, alphas)
        else:
            by_target = self._leave_one_out_scores(X, y, weights, alphas)
            if self.alpha_per_target and y[0].size > 1:
                self.alpha_ = alphas[np.nanargmax(by_target, axis=0)]
                self.best_score_ = np.nanmax(by_target, axis=0)
                return self._ridge(X, y, weights, self.alpha_[None])
            scores = by_target.mean(axis=1)
        best = best_of(scores)
        self.alpha_ = float(alphas[best])
        self.best_score_ = scores[best]
        return self._ridge(X, y, weights, self.alpha_)

    def _fold_scores(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, alphas: np.ndarray
    ) -> np.ndarray:
        for name in ("alpha_per_target", "store_cv_results"):
            if getattr(self, name):
                raise ValueError(f"{name}=True needs cv=None.")
        folds = splits_of(self, X, y)
        scoring = scoring_of(self, default="r2")
        arguments = {"cv": folds, "weights": weights, "keep_params": callable(scoring)}
        found = sweep_penalties(linear, X, y, alphas, 0, self._options(), scoring, **arguments)
        data = Data(X, y, weights)  # type: ignore[arg-type]
        return fold_scores(self, scoring, found, found.params, data, folds).mean(axis=1)

    def _leave_one_out_scores(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, alphas: np.ndarray
    ) -> np.ndarray:
        """Shape ``(alphas, targets)``."""
        leave_one_out = in_precision(_leave_one_out_residuals, of=X)
        residuals = leave_one_out(X, y, weights, alphas, self._options())
        if self.scoring is None:
            by_row = (weights * np.moveaxis(residuals, 1, -1) ** 2).T
            scores = -by_row.mean(axis=0).T
        else:
            by_row = np.moveaxis(y - residuals, 0, -1)
            scores = np.array([self._scored(y, y - own, weights) for own in residuals])
        if self.store_cv_results:
            self.cv_results_ = by_row
        return scores.reshape(len(alphas), -1)

    def _scored(self, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> list[float]:
        """By ``scoring``: of all targets together, or of each."""
        scorer = get_scorer(self.scoring)
        weighted = {"sample_weight": weights} if np.ptp(weights) else {}
        apart = self.alpha_per_target and y.ndim == 2
        pairs = zip(predicted.T, y.T, strict=True) if apart else [(predicted, y)]
        return [scorer(_Echo(), *pair, **weighted) for pair in pairs]


class _Echo(RegressorMixin, BaseEstimator):
    """It predicts its input, so that a scorer can judge predictions that are already made."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


def _leave_one_out_residuals(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, lams: np.ndarray, options: Options
) -> np.ndarray:
    """Shape ``(lams, *y.shape)``. The front door cannot pad under ``vmap``, so this does."""
    data = as_training_data(X, y, weights)
    most = linear.SPEC.most_rows(X.shape, **options) if linear.SPEC.most_rows else None
    padded = padding.pad_data(data, padding.padded_size(data.X, most=most))
    residuals = programs.run(_residuals_by_lam, padded, lams, options)
    return np.asarray(residuals)[:, : len(X)]


def _residuals_by_lam(data: Data, lams: ArrayLike, options: Options) -> Array:
    def residuals(lam: ArrayLike) -> Array:
        X, y, weights = data
        return linear.leave_one_out_residuals(X, y, weights=weights, lam=lam, **options)

    # The lanes share one factorisation of X.
    return jax.vmap(residuals)(lams)

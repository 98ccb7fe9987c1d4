"""Least squares, ridge and logistic regression."""

import functools
import numbers
from typing import Any, ClassVar

import jax
import numpy as np
from sklearn import linear_model
from sklearn.model_selection import check_cv

from jaxml.experiment import Splits, SweepResult, sweep
from jaxml.models import linear, logistic
from jaxml.sklearn._base import ANY, ProbabilisticClassifier, Regressor, as_numpy

_UNSET = ("deprecated", "warn")


class _Linear(Regressor):
    _model = linear

    def _ridge(self, X: np.ndarray, y: Any, weights: np.ndarray, lam: Any) -> linear.Params:
        if np.ndim(lam):
            raise ValueError("an alpha for each target is not supported. Give one number.")
        options = {"lam": lam, "fit_intercept": bool(self.fit_intercept)}
        params = as_numpy(linear.fit(X, y, weights=weights, **options).params)
        self.coef_, self.intercept_ = params.coef.T, params.intercept[()]
        return params


class LinearRegression(_Linear, like=linear_model.LinearRegression):
    """:mod:`jaxml.models.linear`, with ``coef_`` and ``intercept_``."""

    _supported: ClassVar = {"fit_intercept": ANY}

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> linear.Params:
        return self._ridge(X, y, weights, 0)


class Ridge(_Linear, like=linear_model.Ridge):
    """:mod:`jaxml.models.linear`, with ``coef_``, ``intercept_`` and ``n_iter_``."""

    _supported: ClassVar = {"alpha": ANY, "fit_intercept": ANY, "solver": ("cholesky",)}

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> linear.Params:
        self.n_iter_ = 1
        return self._ridge(X, _flat(y), weights, self.alpha)


class RidgeCV(_Linear, like=linear_model.RidgeCV):
    """:class:`Ridge` at the best of ``alphas``, which is ``alpha_``, with its ``best_score_``."""

    _supported: ClassVar = dict.fromkeys(("alphas", "fit_intercept", "scoring", "cv"))

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> linear.Params:
        alphas, y = np.atleast_1d(self.alphas).astype(float), _flat(y)
        options = {"fit_intercept": bool(self.fit_intercept)}
        if self.cv is not None:
            scores = _searched(self, X, y, weights, alphas, "r2", options)[1].mean(axis=1)
        elif self.scoring in (None, "neg_mean_squared_error"):
            errors = functools.partial(
                linear.leave_one_out_residuals, X, y, weights=weights, **options
            )
            each = np.asarray(jax.vmap(lambda lam: errors(lam=lam))(alphas))
            scores = -np.array([np.mean(weights * np.square(x).T) for x in each])
        else:
            raise ValueError(f"RidgeCV does not support scoring={self.scoring!r} without a cv.")
        self.alpha_, self.best_score_ = float(alphas[np.nanargmax(scores)]), np.nanmax(scores)
        return self._ridge(X, y, weights, self.alpha_)


class _Logistic(ProbabilisticClassifier):
    _model, _least_classes = logistic, 2
    _shared: ClassVar = dict.fromkeys(("tol", "max_iter", "class_weight")) | {"solver": ("lbfgs",)}

    def decision_function(self, X: Any) -> np.ndarray:
        """Shape ``(n,)`` for two classes, or ``(n, classes)``."""
        return self._apply(logistic.decision_function, X)

    def _options(self) -> dict[str, Any]:
        return {"n_classes": self._n_classes, "tol": self.tol, "max_iter": self.max_iter}

    def _logistic(self, X: np.ndarray, y: Any, weights: np.ndarray, lam: float) -> logistic.Params:
        fit = as_numpy(logistic.fit(X, y, weights=weights, lam=lam, **self._options()))
        self.coef_ = np.atleast_2d(fit.params.coef.T)
        self.intercept_ = np.atleast_1d(fit.params.intercept)
        self.n_iter_ = np.maximum(fit.n_iter[None], 1)
        return fit.params


class LogisticRegression(_Logistic, like=linear_model.LogisticRegression):
    """:mod:`jaxml.models.logistic`, with ``coef_``, ``intercept_`` and ``n_iter_``."""

    _supported: ClassVar = _Logistic._shared | {"C": ANY, "alpha": ANY, "penalty": ("l2", None)}

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> logistic.Params:
        lam = _given(self, "alpha", "C")
        unpenalised = getattr(self, "penalty", "l2") is None
        return self._logistic(X, y, weights, 0 if unpenalised else float(lam))


class LogisticRegressionCV(_Logistic, like=linear_model.LogisticRegressionCV):
    """:class:`LogisticRegression` at the best ``C_`` of ``Cs_``, by ``scores_``.

    ``alpha_`` and ``alphas_`` are their inverses.
    """

    _supported: ClassVar = _Logistic._shared | {"penalty": ("l2",), "l1_ratios": ((0,), None)}
    _supported |= dict.fromkeys(("Cs", "alphas", "cv", "scoring", "use_legacy_attributes"))

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> logistic.Params:
        count: Any = getattr(self, "alphas", None) if _unset(self, "Cs") else self.Cs
        spaced = isinstance(count, numbers.Integral)
        lams = np.logspace(4, -4, count) if spaced else _given(self, "alphas", "Cs")
        found, scores = _searched(self, X, y, weights, lams, "accuracy", self._options())
        self.alphas_, self.alpha_ = lams, found.best["lam"]
        with np.errstate(divide="ignore"):
            self.Cs_ = 1 / lams
        self.C_ = self.Cs_[found.best_index]
        self.scores_: Any = scores.T[:, None]
        if getattr(self, "use_legacy_attributes", False) in (True, "warn"):
            classes = self.classes_[len(self.classes_) == 2 :]
            self.C_, self.scores_ = np.full(len(classes), self.C_), dict.fromkeys(classes, scores.T)
        return self._logistic(X, y, weights, self.alpha_)


def _flat(y: np.ndarray) -> np.ndarray:
    """scikit-learn's ridge takes one column of targets as one target."""
    return y[:, 0] if y.shape[1:] == (1,) else y


def _unset(estimator: Any, name: str) -> bool:
    return isinstance(value := getattr(estimator, name, _UNSET[0]), str) and value in _UNSET


def _given(estimator: Any, direct: str, inverse: str) -> np.ndarray:
    """The penalty, which scikit-learn takes as its inverse up to 1.9 and either way after."""
    if _unset(estimator, inverse):
        return np.asarray(getattr(estimator, direct), float)
    if hasattr(estimator, direct):
        default = getattr(type(estimator)(), direct)
        if not np.array_equal(getattr(estimator, direct), default):
            raise ValueError(f"{direct} and {inverse} both set the penalty. Give one.")
    return 1 / np.asarray(getattr(estimator, inverse), float)


def _searched(
    estimator: Any, X: Any, y: Any, weights: Any, lams: Any, usual: str, options: dict[str, Any]
) -> tuple[SweepResult, np.ndarray]:
    """A sweep over scikit-learn's own folds, and its scores with scikit-learn's sign."""
    scoring = usual if _unset(estimator, "scoring") else estimator.scoring or usual
    if not isinstance(scoring, str):
        raise ValueError(f"scoring={scoring!r} is not supported. Give a metric's name.")
    folds = check_cv(estimator.cv, y, classifier=estimator._model is logistic).split(X, y)
    counts = np.array([[np.bincount(rows, minlength=len(X)) for rows in fold] for fold in folds])
    given: Any = {"metric": scoring.removeprefix("neg_").removesuffix("_ovr"), "options": options}
    given |= {"cv": Splits(counts[:, 0], counts[:, 1]), "weights": weights, "refit": False}
    found = sweep(estimator._model, X, y, grid={"lam": lams}, **given)
    return found, found.scores.astype(float) * (1 if found.higher_is_better else -1)

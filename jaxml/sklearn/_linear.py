"""Least squares, ridge and logistic regression."""

import numbers
from typing import ClassVar

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from sklearn import linear_model
from sklearn.model_selection import check_cv

from jaxml.core import padding, programs
from jaxml.core.inputs import Data, as_training_data
from jaxml.core.spec import Options
from jaxml.core.types import TableLike
from jaxml.experiment import Splits, SweepResult, sweep
from jaxml.models import linear, logistic
from jaxml.sklearn._base import (
    Estimator,
    ProbabilisticClassifier,
    Regressor,
    any_value_of,
    column_as_vector,
)
from jaxml.sklearn._precision import in_precision

# The defaults of parameters that scikit-learn is retiring or changing.
_PLACEHOLDERS = ("deprecated", "warn")


class _Linear(Regressor):
    _model = linear

    def _options(self) -> Options:
        return {"fit_intercept": bool(self.fit_intercept)}

    def _ridge(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, lam: float | np.ndarray
    ) -> linear.Params:
        params = self._fit_model(X, y, weights, lam=lam, **self._options()).params
        self.coef_ = params.coef.T
        self.intercept_ = params.intercept[()]  # A scalar, for one target.
        return params


class LinearRegression(_Linear, like=linear_model.LinearRegression):
    """:mod:`jaxml.models.linear`, with ``coef_`` and ``intercept_``."""

    _supported: ClassVar = any_value_of("fit_intercept")

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> linear.Params:
        return self._ridge(X, y, weights, lam=0)


class Ridge(_Linear, like=linear_model.Ridge):
    """:mod:`jaxml.models.linear`, with ``coef_``, ``intercept_`` and ``n_iter_``."""

    _supported: ClassVar = any_value_of("alpha", "fit_intercept") | {"solver": ("cholesky",)}

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> linear.Params:
        y = column_as_vector(y)
        alpha = np.asarray(self.alpha, float)
        targets = np.size(y[0])
        if alpha.ndim > 1 or alpha.size not in (1, targets):
            raise ValueError(f"alpha has shape {alpha.shape}, but y has {targets} targets.")
        self.n_iter_ = 1
        return self._ridge(X, y, weights, alpha.item() if alpha.size == 1 else alpha[None])


class RidgeCV(_Linear, like=linear_model.RidgeCV):
    """:class:`Ridge` at the best of ``alphas``, which is ``alpha_``, with its ``best_score_``."""

    _supported: ClassVar = any_value_of(
        "alphas", "fit_intercept", "scoring", "cv", "alpha_per_target"
    )

    def _takes_sparse(self) -> bool:
        return self.cv is not None  # Leaving one out needs a dense factorisation.

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> linear.Params:
        y = column_as_vector(y)
        alphas = np.atleast_1d(self.alphas).astype(float)
        if self.cv is None:
            by_target = self._leave_one_out_scores(X, y, weights, alphas)
            if self.alpha_per_target and y.ndim == 2:
                self.alpha_ = alphas[np.nanargmax(by_target, axis=0)]
                self.best_score_ = np.nanmax(by_target, axis=0)
                return self._ridge(X, y, weights, self.alpha_[None])
            scores = by_target.mean(axis=1)
        elif self.alpha_per_target:
            raise ValueError("alpha_per_target=True needs cv=None. Or use sweep(per_target=True).")
        else:
            found = _cross_validate(self, X, y, weights, alphas, "r2", self._options())
            scores = _higher_is_better(found).mean(axis=1)
        best = np.nanargmax(scores)
        self.alpha_ = float(alphas[best])
        self.best_score_ = scores[best]
        return self._ridge(X, y, weights, self.alpha_)

    def _leave_one_out_scores(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, alphas: np.ndarray
    ) -> np.ndarray:
        if self.scoring not in (None, "neg_mean_squared_error"):
            raise ValueError(f"RidgeCV does not support scoring={self.scoring!r} without a cv.")
        leave_one_out = in_precision(_leave_one_out_residuals, of=X)
        residuals = leave_one_out(X, y, weights, alphas, self._options())
        by_target = residuals.reshape(len(alphas), len(X), -1)
        return -np.mean(weights[:, None] * by_target**2, axis=1)


class _Logistic(ProbabilisticClassifier):
    _model = logistic
    _needs_two_classes = True
    _shared: ClassVar = any_value_of("tol", "max_iter", "class_weight") | {"solver": ("lbfgs",)}

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Shape ``(n,)`` for two classes, or ``(n, classes)``."""
        return self._apply(self._model.decision_function, X)

    def _options(self) -> Options:
        return {"tol": self.tol, "max_iter": self.max_iter}

    def _logistic(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, lam: float
    ) -> logistic.Params:
        fit = self._fit_model(X, y, weights, lam=lam, **self._options())
        self.coef_ = np.atleast_2d(fit.params.coef.T)
        self.intercept_ = np.atleast_1d(fit.params.intercept)
        self.n_iter_ = np.maximum(fit.n_iter[None], 1)
        return fit.params


class LogisticRegression(_Logistic, like=linear_model.LogisticRegression):
    """:mod:`jaxml.models.logistic`, with ``coef_``, ``intercept_`` and ``n_iter_``."""

    _supported: ClassVar = (
        _Logistic._shared | any_value_of("C", "alpha") | {"penalty": ("l2", None)}
    )

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> logistic.Params:
        lam = float(_penalty(self, direct="alpha", inverse="C"))
        if self.get_params(deep=False).get("penalty", "l2") is None:
            lam = 0
        return self._logistic(X, y, weights, lam)


class LogisticRegressionCV(_Logistic, like=linear_model.LogisticRegressionCV):
    """:class:`LogisticRegression` at the best ``C_`` of ``Cs_``, by ``scores_``.

    ``alpha_`` and ``alphas_`` are their inverses.
    """

    _supported: ClassVar = (
        _Logistic._shared
        | any_value_of("Cs", "alphas", "cv", "scoring", "use_legacy_attributes")
        | {"penalty": ("l2",), "l1_ratios": ((0,), None)}
    )

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> logistic.Params:
        lams = self._penalties()
        found = _cross_validate(self, X, y, weights, lams, "accuracy", self._options())
        self.alphas_ = lams
        self.alpha_ = found.best["lam"]
        with np.errstate(divide="ignore"):
            self.Cs_ = 1 / lams
        self._set_scores(self.Cs_[found.best_index], _higher_is_better(found).T)
        return self._logistic(X, y, weights, self.alpha_)

    def _penalties(self) -> np.ndarray:
        grid = self.Cs if _is_set(self, "Cs") else self.alphas
        if isinstance(grid, numbers.Integral):
            return np.logspace(4, -4, int(grid))
        return _penalty(self, direct="alphas", inverse="Cs")

    def _set_scores(self, best_C: float, by_fold: np.ndarray) -> None:
        """In scikit-learn's shapes. The legacy ones repeat themselves for each class."""
        legacy = self.get_params(deep=False).get("use_legacy_attributes") in (True, "warn")
        self.C_: float | np.ndarray
        self.scores_: np.ndarray | dict[object, np.ndarray]
        if legacy:
            classes = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
            self.C_ = np.full(len(classes), best_C)
            self.scores_ = dict.fromkeys(classes, by_fold)
        else:
            self.C_ = best_C
            self.scores_ = by_fold[:, None]  # The new axis is that of l1_ratios.


def _is_set(estimator: Estimator, name: str) -> bool:
    """Whether this scikit-learn has the parameter, and it holds more than a placeholder."""
    given = estimator.get_params(deep=False)
    if name not in given:
        return False
    return not (isinstance(given[name], str) and given[name] in _PLACEHOLDERS)


def _penalty(estimator: Estimator, direct: str, inverse: str) -> np.ndarray:
    """The penalty, which scikit-learn takes as its inverse up to 1.9 and either way after."""
    given = estimator.get_params(deep=False)
    if not _is_set(estimator, inverse):
        return np.array(given[direct], float)
    if direct in given:
        default = estimator._like().get_params(deep=False)[direct]
        if not np.array_equal(given[direct], default):
            raise ValueError(f"{direct} and {inverse} both set the penalty. Give one.")
    return 1 / np.asarray(given[inverse], float)


def _cross_validate(
    estimator: Estimator,
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    lams: np.ndarray,
    default_scoring: str,
    options: Options,
) -> SweepResult:
    """A sweep over scikit-learn's own folds."""
    scoring = estimator.scoring if _is_set(estimator, "scoring") else None
    scoring = scoring or default_scoring
    if not isinstance(scoring, str):
        raise ValueError(f"scoring={scoring!r} is not supported. Give a metric's name.")
    metric = scoring.removeprefix("neg_").removesuffix("_ovr")

    options = {**estimator._task_options(), **options}
    stratify = estimator._spec.target.holds_labels(options)
    folds = list(check_cv(estimator.cv, y, classifier=stratify).split(X, y))
    # A splitter may name a row twice, so these are counts and not masks.
    train = np.array([np.bincount(rows, minlength=len(y)) for rows, _ in folds])
    test = np.array([np.bincount(rows, minlength=len(y)) for _, rows in folds])
    return in_precision(sweep, of=X)(
        estimator._model,
        X,
        y,
        grid={"lam": lams},
        cv=Splits(train, test),
        weights=weights,
        metric=metric,
        options=options,
        refit=False,
    )


def _higher_is_better(found: SweepResult) -> np.ndarray:
    """The scores with scikit-learn's sign, shape ``(settings, folds)``."""
    scores = found.scores.astype(float)
    return scores if found.higher_is_better else -scores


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

"""The lasso and the elastic net."""

import numbers
from typing import ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn import linear_model
from sklearn.utils import Tags

from jaxml.core.spec import Options
from jaxml.core.types import TableLike, VectorLike
from jaxml.experiment import Splits, l1_grid
from jaxml.models import linear
from jaxml.sklearn._affine import AffineEstimator
from jaxml.sklearn._base import Regressor, column_as_vector
from jaxml.sklearn._cross_validation import penalties, splits_of, sweep_penalties
from jaxml.sklearn._options import any_value_of, is_set, iteration_limit
from jaxml.sklearn._precision import in_precision


class _Net(Regressor, AffineEstimator):
    _model = linear
    _supported: ClassVar = any_value_of("alpha", "l1_ratio", "fit_intercept", "positive")

    @property
    def sparse_coef_(self) -> scipy.sparse.csr_array:
        """``coef_``, with a row for each target."""
        return scipy.sparse.csr_array(np.atleast_2d(self.coef_))

    @property
    def _l1_ratio(self) -> float:
        return self.get_params(deep=False).get("l1_ratio", 1.0)

    def _options(self) -> Options:
        return {"fit_intercept": bool(self.fit_intercept), "positive": bool(self.positive)}

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> linear.Params:
        return self._net(X, column_as_vector(y), weights, self.alpha, self._l1_ratio)

    def _net(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, alpha: float, l1_ratio: float
    ) -> linear.Params:
        options = {**self._options(), **penalties(alpha * weights.sum(), l1_ratio)}
        start = self._warm_start(X, y.shape[1:])
        fit = self._fit_model(X, y, weights, init=start, max_iter=iteration_limit(self), **options)
        self.n_iter_ = max(int(fit.n_iter), 1)
        self.dual_gap_ = self._duality_gap(X, y, weights, fit.params, alpha, l1_ratio)
        return fit.params

    def _duality_gap(
        self,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        params: linear.Params,
        alpha: float,
        l1_ratio: float,
    ) -> np.ndarray:
        """For each target, a bound on how far its objective is above the least."""
        lam, l1 = penalties(alpha, l1_ratio).values()
        coef = np.asarray(params.coef, float)
        residuals = y - X @ coef - params.intercept
        pulls = (residuals.T * weights / weights.sum()).T
        slopes = X.T @ pulls - lam * coef
        steepest = (slopes if self.positive else np.abs(slopes)).max(axis=0)
        if l1 == 0:
            return np.sum(slopes**2, axis=0) / (2 * lam or 1)
        # Shrunk until no slope exceeds l1, the residuals are a feasible point of the dual.
        shrink = l1 / np.maximum(steepest, l1)
        squares = np.sum(pulls * residuals, axis=0) + lam * np.sum(coef**2, axis=0)
        slack = np.sum(l1 * np.abs(coef) - shrink * coef * slopes, axis=0)
        return (1 - shrink) ** 2 * squares / 2 + slack


class _OneAlpha(_Net):
    def fit(
        self,
        X: TableLike,
        y: VectorLike | None,
        sample_weight: VectorLike | None = None,
        check_input: bool = True,
    ) -> Self:
        """Fit to ``X`` of shape ``(n, d)``. The input is always checked."""
        return super().fit(X, y, sample_weight)


class Lasso(_OneAlpha, like=linear_model.Lasso):
    """:mod:`jaxml.models.linear` under ``l1``, with ``coef_``, ``intercept_`` and ``dual_gap_``."""


class ElasticNet(_OneAlpha, like=linear_model.ElasticNet):
    """:class:`Lasso`, with a share of the penalty on the squares."""


class _NetCV(_Net):
    _supported: ClassVar = _Net._supported | any_value_of("eps", "alphas", "n_alphas", "cv")

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> linear.Params:
        total = weights.sum()
        folds = splits_of(self, X, y)
        # With every fold weighed up to the whole, one l1 stands for one alpha in them all.
        train = folds.train * (total / (folds.train @ weights))[:, None]
        scoring: Options = {"cv": Splits(train, folds.test), "weights": weights}

        ratios = np.atleast_1d(self._l1_ratio)
        alphas = np.array([self._alphas(X, y, weights, ratio) for ratio in ratios])
        losses = [
            sweep_penalties(linear, X, y, total * own, ratio, self._options(), **scoring).scores
            for own, ratio in zip(alphas, ratios, strict=True)
        ]
        errors = 2 * np.array(losses, float)
        best = np.unravel_index(np.nanargmin(errors.mean(axis=2)), alphas.shape)
        self.alpha_ = float(alphas[best])
        self.alphas_ = alphas if len(ratios) > 1 and self._count_of_alphas() else alphas[0]
        self.mse_path_ = errors.squeeze()
        if is_set(self, "l1_ratio"):
            self.l1_ratio_ = ratios[best[0]]
        return self._net(X, y, weights, self.alpha_, ratios[best[0]])

    def _count_of_alphas(self) -> int | None:
        """None if they are listed."""
        if not is_set(self, "alphas") or self.alphas is None:
            return self.n_alphas if is_set(self, "n_alphas") else 100
        return int(self.alphas) if isinstance(self.alphas, numbers.Integral) else None

    def _alphas(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, ratio: float
    ) -> np.ndarray:
        count = self._count_of_alphas()
        if count is None:
            return np.sort(np.asarray(self.alphas, float))[::-1]
        if ratio == 0:
            raise ValueError("with an l1_ratio of 0 no alpha zeroes everything. List the alphas.")
        if np.ptp(y[weights > 0]) == 0:
            return np.full(count, np.finfo(float).resolution)  # Any penalty gives the same fit.
        grid = in_precision(l1_grid, of=X)
        (largest,) = grid(linear, X, y, n=1, weights=weights, options=self._options())
        return np.geomspace(1, self.eps, count) * largest / weights.sum() / ratio

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags


class LassoCV(_NetCV, like=linear_model.LassoCV):
    """:class:`Lasso` at the best ``alpha_`` of ``alphas_``, by ``mse_path_``."""


class ElasticNetCV(_NetCV, like=linear_model.ElasticNetCV):
    """:class:`ElasticNet` at the best ``alpha_`` and ``l1_ratio_``, by ``mse_path_``."""

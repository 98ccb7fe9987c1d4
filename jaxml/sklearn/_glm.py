"""Generalised linear models."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from sklearn import linear_model
from sklearn.utils import Tags

from jaxml.core.types import TableLike, VectorLike
from jaxml.metrics import d2_tweedie_score
from jaxml.models import glm
from jaxml.sklearn._affine import AffineEstimator
from jaxml.sklearn._base import Regressor
from jaxml.sklearn._cross_validation import penalties
from jaxml.sklearn._options import any_value_of, iteration_limit, unsupported
from jaxml.sklearn._precision import in_precision


def _half_square(score: Array, y: Array) -> Array:
    return (score - y) ** 2 / 2


def _half_square_of_mean(score: Array, y: Array) -> Array:
    return _half_square(jnp.exp(score), y)


def _identity(x: Array) -> Array:
    return x


def _log(mean: Array) -> Array:
    return jnp.log(mean)


def _exp(score: Array) -> Array:
    return jnp.exp(score)


_NORMAL = glm.Family("normal", _identity, _identity, _half_square)
_NORMAL_WITH_LOG_LINK = glm.Family("normal, with a log link", _log, _exp, _half_square_of_mean)


class _Glm(Regressor, AffineEstimator):
    _model = glm
    _supported: ClassVar = any_value_of("alpha", "l1_ratio", "fit_intercept")

    @property
    def _power(self) -> float:
        raise NotImplementedError

    def score(self, X: TableLike, y: VectorLike, sample_weight: VectorLike | None = None) -> float:
        """D², the share of the deviance that is explained, for ``X`` of shape ``(n, d)``."""
        predicted = self.predict(X)
        explained = in_precision(d2_tweedie_score, of=predicted)
        return float(explained(y, predicted, sample_weight=sample_weight, power=self._power))

    def _family(self) -> dict[str, str | glm.Family | float]:
        return {"family": "tweedie", "power": float(self._power)}

    def _params_of(self, coef: ArrayLike, intercept: ArrayLike) -> glm.Params:
        return glm.Params(coef, intercept, **self._family())  # type: ignore[arg-type]

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> glm.Params:
        l1_ratio = self.get_params(deep=False).get("l1_ratio", 0)
        fit = self._fit_model(
            X,
            y,
            weights,
            fit_intercept=bool(self.fit_intercept),
            init=self._warm_start(X, ()),
            max_iter=iteration_limit(self),
            **self._family(),
            **penalties(self.alpha * weights.sum(), l1_ratio),
        )
        self.n_iter_ = max(int(fit.n_iter), 1)
        return fit.params

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        tags.target_tags.positive_only = self._power != 0
        return tags


class PoissonRegressor(_Glm, like=linear_model.PoissonRegressor):
    """:mod:`jaxml.models.glm` for counts, with ``coef_``, ``intercept_`` and ``n_iter_``."""

    _power = 1


class GammaRegressor(_Glm, like=linear_model.GammaRegressor):
    """:mod:`jaxml.models.glm` for amounts, with ``coef_``, ``intercept_`` and ``n_iter_``."""

    _power = 2


class TweedieRegressor(_Glm, like=linear_model.TweedieRegressor):
    """:mod:`jaxml.models.glm` of any ``power``, with ``coef_``, ``intercept_`` and ``n_iter_``."""

    _supported: ClassVar = _Glm._supported | any_value_of("power") | {"link": ("log", "identity")}

    @property
    def _power(self) -> float:
        return self.power

    def _family(self) -> dict[str, str | glm.Family | float]:
        if self.power == 0:
            return {"family": _NORMAL_WITH_LOG_LINK if self.link == "log" else _NORMAL}
        if not self.power >= 1:
            raise unsupported(self, "power", "It takes 0, or at least 1")
        if self.link == "identity":
            raise unsupported(self, "link", "That needs a power of 0")
        return super()._family()

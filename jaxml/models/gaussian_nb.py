"""Naive Bayes for measurements: in each class, each column is a normal variable of its own.

With the weighted mean and variance of column ``j`` over the rows of class ``c``::

    log P(x | c) = -sum_j [(x_j - mean_jc)^2 / variance_jc + log(2 pi variance_jc)] / 2

>>> from jaxml.models import gaussian_nb
>>> fit = gaussian_nb.fit([[1], [3], [10], [float("nan")], [14]], [0, 0, 1, 1, 1])
>>> print(fit.params.mean, gaussian_nb.predict(fit.params, [[4], [8]]))
[[ 2. 12.]] [0 1]
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.categories import cell_checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import as_option
from jaxml.core.lanes import any_lane
from jaxml.core.linalg import matmul, or_one
from jaxml.models._bayes.counting import Tally, Total, fitted, update
from jaxml.models._bayes.scoring import by_class, gradient, log_joint, loss, predict, predict_proba

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "fit",
    "gradient",
    "log_joint",
    "loss",
    "predict",
    "predict_proba",
    "update",
]

STATIC_OPTIONS = ("n_classes",)

# Rounding errors may be magnified this much.
_HARMLESS = 250


@container("gaussian_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """``log_prior`` has the shape ``(classes,)``, and the others ``(d, classes)``."""

    log_prior: Array
    mean: Array
    variance: Array

    @property
    def _columns(self) -> int:
        return len(self.mean)

    def _cell_checks(self, X: Array, weights: Array | None) -> list[checks.Check]:
        return cell_checks(X, (0,) * self._columns, weights)

    def _scores(self, x: Array) -> tuple[Array, Array]:
        quick, sizes = self._by_products(x)
        # The products cancel. That is harmless in a class that trails by much more than its error.
        best = quick == quick.max(axis=0)
        doubt = sizes + jnp.where(best, sizes, 0).max(axis=0)
        clear = doubt <= (_HARMLESS + 8 * self._columns) * (1 + quick.max(axis=0) - quick)
        rough = ~jnp.all(jnp.isfinite(quick) & (clear | (best & (best.sum(axis=0) == 1))))
        scores = lax.cond(any_lane(rough), lambda: self._by_differences(x)[0], lambda: quick)
        # Only log_joint keeps what follows; elsewhere the compiler drops it.
        exact, shared = self._by_differences(x)
        ahead = jnp.where(exact.max(axis=0) > -jnp.inf, exact.max(axis=0) - scores.max(axis=0), 0)
        return scores, shared + ahead

    def _by_products(self, x: Array) -> tuple[Array, Array]:
        """The log likelihoods, and the size of their terms."""
        centre, present = lax.stop_gradient(self.mean).mean(axis=1), ~jnp.isnan(x)
        u, mean = jnp.where(present, x - centre, 0), self.mean - centre[:, None]
        precision, log_width = 0.5 / self.variance, 0.5 * jnp.log(2 * jnp.pi * self.variance)
        fixed = jnp.concatenate([mean**2 * precision, log_width - log_width[:, :1]], axis=1)
        squares, widths = jnp.split(_sum_present(fixed.T, present, 1), 2)
        squares += by_class(precision, u * u)
        return by_class(2 * mean * precision, u) - squares - widths, squares

    def _by_differences(self, x: Array) -> tuple[Array, Array]:
        present, offsets = self._offsets(x)
        precision, log_width = 0.5 / self.variance, 0.5 * jnp.log(2 * jnp.pi * self.variance)
        costs = present * (offsets**2 * precision.T[:, None] + log_width.T[:, None])
        # A column that is far from every class alike would round the other columns' evidence away.
        shared = lax.stop_gradient(costs).min(axis=0)
        shared = jnp.where(shared < jnp.inf, shared, 0)
        return -(costs - shared).sum(axis=2), -shared.sum(axis=1)

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        present, offsets = self._offsets(x)
        slopes, scaled = slopes[..., None] * present, offsets / self.variance.T[:, None]
        spread = jnp.sum(slopes * (scaled**2 - 1 / self.variance.T[:, None]), axis=1) / 2
        return {"mean": jnp.sum(slopes * scaled, axis=1).T, "variance": spread.T}

    def _offsets(self, x: Array) -> tuple[Array, Array]:
        present = ~jnp.isnan(x)
        return present, jnp.where(present, x - self.mean.T[:, None], 0)


@container("gaussian_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe:
    """The options of :func:`fit`. It sums powers 0 to 2 of the offsets from a class's mean."""

    var_smoothing: Array

    def checks(self) -> list[checks.Check]:
        return [checks.non_negative("var_smoothing", self.var_smoothing)]

    def count(self, total: Total, earlier: Tally | None) -> tuple[Array, Array]:
        def plain(x: Array, members: Array) -> Array:
            present = ~jnp.isnan(x)
            sums = matmul(members, jnp.where(present, x, 0))
            return jnp.stack([_sum_present(members, present, 0).T, sums.T])

        def moved(x: Array, members: Array) -> Array:
            own = matmul((members > 0).T.astype(x.dtype), origin.T)
            offsets = jnp.where(jnp.isnan(x), 0, x - own)
            return jnp.stack([matmul(members, term).T for term in (offsets, offsets**2)])

        counts, sums = total(plain)
        origin = lax.stop_gradient(sums / or_one(counts))
        if earlier is not None:
            origin = jnp.where(earlier.sums[0] > 0, earlier.origin, origin)
        return jnp.concatenate([counts[None], total(moved)]), origin

    def estimate(self, log_prior: Array, sums: Array, origin: Array) -> Params:
        counts = sums[0]
        shift = sums[1] / or_one(counts)
        mean, variance = origin + shift, jnp.maximum(sums[2] / or_one(counts) - shift**2, 0)
        shares = counts / or_one(counts.sum(axis=1, keepdims=True))
        overall_mean = jnp.sum(shares * mean, axis=1, keepdims=True)
        overall = jnp.sum(shares * (variance + (mean - overall_mean) ** 2), axis=1, keepdims=True)
        # A class with no value in a column is taken to be like all rows there.
        mean = jnp.where(counts > 0, mean, overall_mean)
        variance = jnp.where(counts > 0, variance, overall)
        variance += zero_if_bad(self.var_smoothing) * or_one(overall.max())
        return Params(log_prior, mean, jnp.maximum(variance, jnp.finfo(mean.dtype).tiny))


def _sum_present(matrix: Array, present: Array, axis: int) -> Array:
    """``matrix`` times this axis of ``present``, which needs no product if no cell is missing."""
    return lax.cond(
        any_lane(~present.all()),
        lambda: matmul(matrix, jnp.moveaxis(present, axis, 0).astype(matrix.dtype)),
        lambda: jnp.tile(matrix.sum(axis=1, keepdims=True), present.shape[1 - axis]),
    )


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    n_classes: int = 2,
    priors: Any = None,
    var_smoothing: Any = 1e-9,
) -> Fit[Params]:
    """Each class's means and variances. A missing cell, NaN, is left out.

    Args:
        X, y, weights: Shapes ``(n, d)``, ``(n,)`` and ``(n,)``.
        n_classes: Labels run from 0 to one less.
        priors: Each class's probability. By default it is its share of the weight.
        var_smoothing: As in scikit-learn, this share of the largest variance of any column is
            added to every variance. Lower it if the columns' sizes differ 1,000 times or more.
    """

    def recipe(dtype: Any, _: int) -> Recipe:
        return Recipe(as_option("var_smoothing", var_smoothing, dtype))

    return fitted("gaussian_nb.fit", X, y, weights, n_classes, priors, recipe)

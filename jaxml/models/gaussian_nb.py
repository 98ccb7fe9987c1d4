"""Naive Bayes for measurements: in each class, each column is a normal variable of its own.

With the weighted mean and variance of column ``j`` over the rows of class ``c``::

    log P(x | c) = -sum_j [(x_j - mean_jc)^2 / variance_jc + log(2 pi variance_jc)] / 2

>>> from jaxml.models import gaussian_nb
>>> fit = gaussian_nb.fit([[1], [3], [10], [float("nan")], [14]], [0, 0, 1, 1, 1])
>>> print(fit.params.mean, gaussian_nb.predict(fit.params, [[4], [8]]))
[[ 2. 12.]] [0 1]
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import door
from jaxml.core.cells import Layout
from jaxml.core.containers import ColumnTable, container
from jaxml.core.fit import Fit
from jaxml.core.implicit import zero_if_bad
from jaxml.core.lanes import any_lane
from jaxml.core.linalg import matmul, or_one, quotient
from jaxml.core.options import Number
from jaxml.core.types import ScalarLike, TableLike, VectorLike
from jaxml.models._bayes import counting
from jaxml.models._bayes.counting import Statistics, SumOverRows
from jaxml.models._bayes.fitting import spec_for, update
from jaxml.models._bayes.posteriors import NaiveBayes, Scores, class_products
from jaxml.models._bayes.scoring import gradient, log_joint, loss, predict, predict_proba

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

# Rounding errors may be magnified this much.
_HARMLESS_CANCELLATION = 250


@container("gaussian_nb.Params")
@dataclasses.dataclass(frozen=True)
class Params(NaiveBayes):
    """``log_prior`` has the shape ``(classes,)``, and the others ``(d, classes)``."""

    mean: Array
    variance: Array

    def by_column(self) -> ColumnTable:
        return self._by_class("mean in {}", np.asarray(self.mean))

    def _layout(self) -> Layout:
        return Layout(len(self.mean), len(self.log_prior))

    def _scores(self, x: Array) -> Scores:
        quick, term_sizes = _scores_by_products(self, x)
        too_rough = ~_is_accurate(quick, term_sizes, columns=len(self.mean)).all()
        by_class = lax.cond(
            any_lane(too_rough), lambda: _scores_by_differences(self, x).by_class, lambda: quick
        )
        # Only log_joint keeps what follows; elsewhere the compiler drops it.
        exact = _scores_by_differences(self, x)
        exact_best = exact.by_class.max(axis=0)
        offset = jnp.where(exact_best > -jnp.inf, exact_best - by_class.max(axis=0), 0)
        return Scores(by_class, exact.common + offset)

    def _pull_back(self, x: Array, slopes: Array) -> dict[str, Array]:
        present = ~jnp.isnan(x)
        variance = self.variance.T[:, None]
        cell_slopes = jnp.where(present, slopes[..., None], 0)
        scaled = _deviations(self, x) / variance
        by_mean = jnp.sum(cell_slopes * scaled, axis=1)
        by_variance = jnp.sum(cell_slopes * (scaled**2 - 1 / variance), axis=1) / 2
        return {"mean": by_mean.T, "variance": by_variance.T}


@container("gaussian_nb.Recipe")
@dataclasses.dataclass(frozen=True)
class Recipe(counting.Recipe):
    """The options of :func:`fit`. It sums powers 0 to 2 of the offsets from a class's mean."""

    var_smoothing: Array

    def count(self, sum_over_rows: SumOverRows, earlier: Statistics | None) -> Statistics:
        def counts_and_sums(x: Array, members: Array) -> Array:
            present = ~jnp.isnan(x)
            counts = _sum_present(members, present, axis=0)
            sums = matmul(members, jnp.where(present, x, 0))
            return jnp.stack([counts.T, sums.T])

        def offsets_and_squares(x: Array, members: Array) -> Array:
            own_origin = matmul((members > 0).T.astype(x.dtype), origin.T)
            offsets = jnp.where(jnp.isnan(x), 0, x - own_origin)
            return jnp.stack([matmul(members, offsets).T, matmul(members, offsets**2).T])

        # Two passes, since the squares of values far from their mean would cancel.
        counts, sums = sum_over_rows(counts_and_sums)
        origin = lax.stop_gradient(sums / or_one(counts))
        if earlier is not None and earlier.origin is not None:
            # Sums can be added only if they share their origin.
            earlier_counts = earlier.sums[0]
            origin = jnp.where(earlier_counts > 0, earlier.origin, origin)
        powers = jnp.concatenate([counts[None], sum_over_rows(offsets_and_squares)])
        return Statistics(powers, origin)

    def estimate(self, log_prior: Array, statistics: Statistics) -> Params:
        counts, offsets, squares = statistics.sums
        mean_offset = offsets / or_one(counts)
        mean = statistics.origin + mean_offset
        variance = jnp.maximum(squares / or_one(counts) - mean_offset**2, 0)

        # A class with no value in a column is taken to be like all rows there.
        shares = counts / or_one(counts.sum(axis=1, keepdims=True))
        pooled_mean = jnp.sum(shares * mean, axis=1, keepdims=True)
        about_pooled_mean = variance + (mean - pooled_mean) ** 2
        pooled_variance = jnp.sum(shares * about_pooled_mean, axis=1, keepdims=True)
        mean = jnp.where(counts > 0, mean, pooled_mean)
        variance = jnp.where(counts > 0, variance, pooled_variance)

        variance += zero_if_bad(self.var_smoothing) * or_one(pooled_variance.max())
        return Params(log_prior, mean, jnp.maximum(variance, jnp.finfo(mean.dtype).tiny))


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    n_classes: int = 2,
    priors: VectorLike | None = None,
    var_smoothing: ScalarLike = 1e-9,
) -> Fit[Params]:
    """Each class's means and variances. A missing cell, NaN, is left out.

    Args:
        X, y, weights: Shapes ``(n, d)``, ``(n,)`` and ``(n,)``.
        n_classes: Labels run from 0 to one less.
        priors: Each class's probability. By default it is its share of the weight.
        var_smoothing: As in scikit-learn, this share of the largest variance of any column is
            added to every variance. Lower it if the columns' sizes differ 1,000 times or more.
    """
    return door.run_fit(
        SPEC, X, y, weights, n_classes=n_classes, priors=priors, var_smoothing=var_smoothing
    )


def _density_terms(params: Params) -> tuple[Array, Array]:
    """``log P(x_j | c)`` is ``-half_precision * (x_j - mean)**2 - log_normaliser``."""
    half_precision = quotient(jnp.full_like(params.variance, 0.5), params.variance)
    log_normaliser = 0.5 * jnp.log(2 * jnp.pi * params.variance)
    return half_precision, log_normaliser


def _deviations(params: Params, x: Array) -> Array:
    """From each class's mean, shape ``(classes, n, d)``; 0 for a missing cell."""
    return jnp.where(jnp.isnan(x), 0, x - params.mean.T[:, None])


def _scores_by_differences(params: Params, x: Array) -> Scores:
    """Accurate, and slow."""
    half_precision, log_normaliser = _density_terms(params)
    costs = _deviations(params, x) ** 2 * half_precision.T[:, None] + log_normaliser.T[:, None]
    costs = jnp.where(jnp.isnan(x), 0, costs)
    # A column that is far from every class alike would round the other columns' evidence away.
    least = lax.stop_gradient(costs).min(axis=0)
    least = jnp.where(least < jnp.inf, least, 0)
    return Scores(-(costs - least).sum(axis=2), -least.sum(axis=1))


def _scores_by_products(params: Params, x: Array) -> tuple[Array, Array]:
    """With each square expanded into matrix products, and the size of the terms that cancel."""
    half_precision, log_normaliser = _density_terms(params)
    present = ~jnp.isnan(x)
    centre = lax.stop_gradient(params.mean).mean(axis=1)
    centred = jnp.where(present, x - centre, 0)
    mean = params.mean - centre[:, None]

    # Only differences between classes matter, so normalisers are measured from the first class's.
    constants = [mean**2 * half_precision, log_normaliser - log_normaliser[:, :1]]
    summed = _sum_present(jnp.concatenate(constants, axis=1).T, present, axis=1)
    squared_means, normalisers = jnp.split(summed, 2)
    squares = squared_means + class_products(half_precision, centred * centred)
    cross_terms = class_products(2 * mean * half_precision, centred)
    return cross_terms - squares - normalisers, squares


def _is_accurate(scores: Array, term_sizes: Array, columns: int) -> Array:
    """Cancellation is harmless in a class that trails the best by much more than its error."""
    best_score = scores.max(axis=0)
    is_best = scores == best_score
    is_sole_best = is_best & (is_best.sum(axis=0) == 1)
    both_sizes = term_sizes + jnp.where(is_best, term_sizes, 0).max(axis=0)
    allowed_size = (_HARMLESS_CANCELLATION + 8 * columns) * (1 + best_score - scores)
    return jnp.isfinite(scores) & (is_sole_best | (both_sizes <= allowed_size))


def _sum_present(matrix: Array, present: Array, axis: int) -> Array:
    """``matrix`` times this axis of ``present``, which needs no product if no cell is missing."""

    def with_gaps() -> Array:
        return matmul(matrix, jnp.moveaxis(present, axis, 0).astype(matrix.dtype))

    def without_gaps() -> Array:
        return jnp.tile(matrix.sum(axis=1, keepdims=True), present.shape[1 - axis])

    return lax.cond(any_lane(~present.all()), with_gaps, without_gaps)


SPEC = spec_for("gaussian_nb", Recipe, var_smoothing=Number())
STATIC_OPTIONS = SPEC.static_options

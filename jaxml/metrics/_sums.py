"""Weighted sums, means and ratios that several metrics share."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml.core import checks
from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.groups import group_sum
from jaxml.core.linalg import or_one
from jaxml.core.sums import long_sum


def class_sums(codes: Array, values: Array, count: int) -> Array:
    """The sum of ``values``, of shape ``(n,)``, in each class."""

    def of_block(values: Array, codes: Array) -> Array:
        # A row of weight 0 may have the code -1, and group_sum checks no bounds.
        return group_sum(values[:, None], jnp.clip(codes, 0, count - 1), count)[:, 0]

    return row_sum(of_block, values, codes, block=block_rows(count))


def mean_or_sum(values: Array, weights: Array, normalize: bool) -> Array:
    """The weighted mean of one value for each row or, unless ``normalize``, the weighted sum."""
    if normalize:
        return mean(values, weights)
    return jnp.sum(weights * values, where=weights > 0)


def mean(values: Array, weights: Array) -> Array:
    """Over the first axis. A row of weight 0 may hold anything."""
    # Usable values are left alone, as the derivative with respect to a zero weight needs them.
    ignored = (weights == 0) & ~checks.usable(values.T)
    return long_sum(jnp.where(ignored, 0, values.T) * weights, axis=-1) / weights.sum()


def from_own_value(values: Array, weights: Array) -> Array:
    """Less one of their own rows, which leaves a constant column exactly 0. A spread ignores it."""
    # That row's derivative would be a sum over all rows, which cancels but for its rounding.
    return checks.clean(values) - lax.stop_gradient(values[weights.argmax()])


def ratio(part: Array, total: Array, if_empty: ArrayLike) -> Array:
    """``part / total``, or ``if_empty`` where the total is 0."""
    return jnp.where(total > 0, part / or_one(total), if_empty)


def f_measure(
    true_positives: Array, predicted: Array, actual: Array, beta: Array, if_empty: ArrayLike
) -> Array:
    """F-beta from counts, in a form that holds when beta is 0 or infinite."""
    precision_share = 1 / (1 + beta**2)
    total = precision_share * predicted + (1 - precision_share) * actual
    return ratio(true_positives, total, if_empty)

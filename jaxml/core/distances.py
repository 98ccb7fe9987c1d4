"""Euclidean distances that stay right far from the origin.

``|x|^2 - 2 x.c + |c|^2`` is a matrix product, and so fast, but it cancels. It may shortlist;
reported distances and near ties come from differences.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.devices import on_cpu
from jaxml.core.linalg import einsum, epsilon

# Up to this many columns, differences are as fast as the product.
_FEW_COLUMNS = 4
# Settling doubts waits for the host, so there differences serve until the product is much cheaper.
_FEW_COLUMNS_ON_AN_ACCELERATOR = 128
# A row whose nearest point is in doubt is settled by differences, with one such part of its block.
_PARTS_OF_A_BLOCK = 64
_IN_DOUBT = -1

# scikit-learn's other names for distances.
SYNONYMS = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


def squared_distances(points: Array, x: Array) -> Array:
    """From differences: shape ``(k, n)`` for ``points`` of ``(k, d)`` and ``x`` of ``(n, d)``."""
    if x.shape[1] > _FEW_COLUMNS:
        return jnp.sum((points[:, None] - x) ** 2, axis=2)
    # Column by column, the long axis stays last, where a CPU vectorises it.
    first, *rest = ((points[:, j, None] - x[:, j]) ** 2 for j in range(x.shape[1]))
    return sum(rest, first)


def rough_squared_distances(points: Array, x: Array) -> Array:
    """As ``squared_distances``, to within rounding of the squared lengths."""
    if x.shape[1] <= _FEW_COLUMNS:
        return squared_distances(points, x)
    return jnp.maximum(_scores(points, x) + jnp.sum(x * x, axis=1), 0)


def _scores(points: Array, x: Array) -> Array:
    """The squared distances, less each row's own squared length, which is the same for all."""
    return jnp.sum(points * points, axis=1)[:, None] + einsum("kd,nd->kn", -2 * points, x)


def safe_sqrt(squares: Array) -> Array:
    """The square root, with derivative 0 at 0."""
    is_zero = squares == 0
    # The branch that is not taken must have a finite derivative too.
    nonzero = jnp.where(is_zero, 1, squares)
    return jnp.where(is_zero, 0, jnp.sqrt(nonzero))


def unit_rows(x: Array) -> Array:
    """Each row scaled to length 1; a row of zeros stays as it is."""
    largest = lax.stop_gradient(jnp.abs(x).max(axis=-1, keepdims=True))
    is_zero = largest == 0
    # With its largest entry at 1, a row's squares neither overflow nor all vanish.
    scaled = x / jnp.where(is_zero, 1, largest)
    squared_length = jnp.sum(scaled * scaled, axis=-1, keepdims=True)
    return scaled / jnp.sqrt(jnp.where(is_zero, 1, squared_length))


def reaches(squares: Array, least: Array) -> Array:
    """``squares == least``, for the least of them.

    XLA may compute ``squares`` once for the minimum and again for this test, fusing multiplies and
    adds differently, so that none would be equal.
    """
    return squares <= least + 4 * epsilon(least) * jnp.abs(least)


def first_least(squares: Array) -> Array:
    """``argmin`` over the first axis, as two float reductions, which a CPU vectorises."""
    last = len(squares) - 1
    index = lax.broadcasted_iota(squares.dtype, squares.shape, 0)
    is_least = reaches(squares, squares.min(axis=0))
    first = jnp.where(is_least, index, last).min(axis=0)
    return first.astype(jnp.int32)


def nearest(points: Array, active: Array, x: Array, origin: Array) -> Array:
    """For a block ``x``, the index of each row's nearest active point; ties go to the first.

    ``origin`` is any place near the data. It affects only the speed.
    """
    points, x, origin = lax.stop_gradient((points, x, origin))
    barred = jnp.where(active, 0, jnp.inf).astype(x.dtype)[:, None]
    if x.shape[1] <= _FEW_COLUMNS:
        return first_least(squared_distances(points, x) + barred)
    if not on_cpu() and x.shape[1] <= _FEW_COLUMNS_ON_AN_ACCELERATOR:
        return lax.argmin(squared_distances(points, x) + barred, 0, "int32")

    part = math.ceil(len(x) / _PARTS_OF_A_BLOCK)

    def any_in_doubt(labels: Array) -> Array:
        return labels.min() <= _IN_DOUBT

    def settle_part(labels: Array) -> Array:
        first_in_doubt = labels.argmin()
        rows = lax.dynamic_slice_in_dim(x, first_in_doubt, part)
        exact = lax.argmin(squared_distances(points, rows) + barred, 0, "int32")
        return lax.dynamic_update_slice_in_dim(labels, exact, first_in_doubt, 0)

    labels = _clearly_nearest(points - origin, barred, x - origin)
    return lax.while_loop(any_in_doubt, settle_part, labels)


def _clearly_nearest(points: Array, barred: Array, x: Array) -> Array:
    """By the matrix product; ``_IN_DOUBT`` where a second point is within its rounding."""
    k, d = points.shape
    scores = _scores(points, x) + barred
    best = scores.min(axis=0)
    rounding = (4 + d**0.5) * epsilon(x) * (5 * jnp.sum(x * x, axis=1) + best)
    in_reach = scores <= best + rounding
    # One sum gives the index when a single point is in reach, and at least k when several are.
    codes = jnp.arange(k, 2 * k, dtype=x.dtype)[:, None]
    index = jnp.where(in_reach, codes, 0).sum(axis=0) - k
    return jnp.where(index < k, index, _IN_DOUBT).astype(jnp.int32)

"""Euclidean distances that stay right far from the origin.

``|x|^2 - 2 x.c + |c|^2`` is a matrix product, and so fast, but it cancels. It may shortlist;
reported distances and near ties come from differences.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.linalg import einsum, epsilon

# Up to this many columns, differences are as fast as the product.
_FEW_COLUMNS = 4


def squared_distances(points: Array, x: Array) -> Array:
    """From differences: shape ``(k, n)`` for ``points`` of ``(k, d)`` and ``x`` of ``(n, d)``."""
    if x.shape[1] > _FEW_COLUMNS:
        return jnp.sum((points[:, None] - x) ** 2, axis=2)
    first, *rest = ((points[:, j, None] - x[:, j]) ** 2 for j in range(x.shape[1]))
    return sum(rest, first)


def rough_squared_distances(points: Array, x: Array) -> Array:
    """As ``squared_distances``, to within rounding of the squared lengths."""
    if x.shape[1] <= _FEW_COLUMNS:
        return squared_distances(points, x)
    return jnp.maximum(_scores(points, x) + jnp.sum(x * x, axis=1), 0)


def _scores(points: Array, x: Array) -> Array:
    return jnp.sum(points * points, axis=1)[:, None] + einsum("kd,nd->kn", -2 * points, x)


def safe_sqrt(squares: Array) -> Array:
    """The square root, with derivative 0 at 0."""
    return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))


def unit_rows(x: Array) -> Array:
    """Each row scaled to length 1; a row of zeros stays as it is."""
    largest = lax.stop_gradient(jnp.abs(x).max(axis=-1, keepdims=True))
    x = x / jnp.where(largest == 0, 1, largest)
    return x / jnp.sqrt(jnp.sum(x * x, axis=-1, keepdims=True) + (largest == 0))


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
    first = jnp.where(reaches(squares, squares.min(axis=0)), index, last).min(axis=0)
    return first.astype(jnp.int32)


def nearest(points: Array, active: Array, x: Array, origin: Array) -> Array:
    """For a block ``x``, the index of each row's nearest active point; ties go to the first.

    ``origin`` is any place near the data. It affects only the speed.
    """
    points, x, origin = lax.stop_gradient((points, x, origin))
    (n, d), k = x.shape, len(points)
    barred = jnp.where(active, 0, jnp.inf).astype(x.dtype)[:, None]

    if d <= _FEW_COLUMNS:
        return first_least(squared_distances(points, x) + barred)

    moved = x - origin
    scores = _scores(points - origin, moved) + barred
    best = scores.min(axis=0)
    doubt = (4 + d**0.5) * epsilon(x) * (5 * jnp.sum(moved * moved, axis=1) + best)
    # One sum gives the index when a single point is in reach, and at least k when several are.
    codes = jnp.arange(k, 2 * k, dtype=x.dtype)[:, None]
    found = jnp.where(scores <= best + doubt, codes, 0).sum(axis=0) - k
    size = -(-n // 64)

    def settle(state: tuple[Array, Array]) -> tuple[Array, Array]:
        labels, start = state
        exact = squared_distances(points, lax.dynamic_slice_in_dim(x, start, size)) + barred
        labels = lax.dynamic_update_slice_in_dim(labels, lax.argmin(exact, 0, "int32"), start, 0)
        return labels, labels.argmin()

    labels = jnp.where(found < k, found, -1).astype(jnp.int32)
    return lax.while_loop(lambda s: s[0][s[1]] < 0, settle, (labels, labels.argmin()))[0]

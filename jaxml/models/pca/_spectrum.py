"""The covariance's eigenvalues and eigenvectors, and their derivatives.

The matrix of products is quick, but its rounding is in proportion to the largest eigenvalue. When a
much smaller one matters, the answer comes instead from the singular values of a factor.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.checks import clean
from jaxml.core.implicit import root
from jaxml.core.lanes import lane_by_lane
from jaxml.core.linalg import einsum, matmul, or_one
from jaxml.core.rows import Rows, weigh
from jaxml.core.triangle import quick_triangle

# The products serve for an eigenvalue of at least this share of the largest.
_RESOLVED = 1e-3


class Spectrum(NamedTuple):
    """``min(n, d)`` falling variances, with divisor ``m``; a row for each; and the mean."""

    values: Array
    vectors: Array
    mean: Array


def of_rows(rows: Rows, count: Callable[[Array], Array], valid: Array) -> Spectrum:
    """Accurate in the first ``count(values)`` components, and in the sum of the other values."""
    n, d = rows.X.shape
    rows = rows.shifted()
    if d <= n:
        mean, products = rows.mean(_moments)
        values, columns = jnp.linalg.eigh(products - jnp.outer(mean, mean))
        vectors, mean, offset = columns.T, rows.shift + mean, jnp.sum(mean**2)
    else:
        (table, mean), offset = _scaled_table(rows), jnp.zeros_like(rows.total)
        values, columns = jnp.linalg.eigh(einsum("id,jd->ij", table, table))
        vectors = matmul(columns.T, table)
        vectors = vectors / or_one(jnp.linalg.norm(vectors, axis=1, keepdims=True))
    values = jnp.maximum(values[::-1], 0)
    quick = Spectrum(values, _signed(vectors[::-1]), mean)

    kept = jnp.arange(len(values)) < count(values)
    least, rest = jnp.where(kept, values, jnp.inf).min(), jnp.sum(values * ~kept)
    floor = _RESOLVED * jnp.maximum(values[0], offset)
    resolved = (least > floor) & (kept.all() | (rest > floor))
    return lane_by_lane(valid & ~resolved, _carefully, quick, rows)


def _moments(x: Array, _: None, w: Array) -> tuple[Array, Array]:
    return matmul(w, x), einsum("ni,nj->ij", x * w[:, None], x)


def _scaled_table(rows: Rows) -> tuple[Array, Array]:
    shares, moved = rows.weights / rows.total, clean(rows.X) - rows.shift
    mean = matmul(shares, moved)
    return (moved - mean) * jnp.sqrt(shares)[:, None], rows.shift + mean


def _carefully(rows: Rows) -> Spectrum:
    if rows.X.shape[1] > rows.X.shape[0]:
        return of_factor(*_scaled_table(rows))
    R, shift = quick_triangle(rows, centre=True)
    return of_factor(R[1:, 1:], shift + R[0, 1:] / R[0, 0])


def of_factor(factor: Array, mean: Array) -> Spectrum:
    """From any matrix for which ``factor.T @ factor`` is the covariance."""
    # With the longest columns first, rounding does not swamp the short ones.
    order = jnp.argsort(-jnp.sum(factor**2, axis=0))
    columns, singular, _ = jnp.linalg.svd(factor[:, order].T, full_matrices=False)
    return Spectrum(singular**2, _signed(columns[jnp.argsort(order)].T), mean)


def _signed(vectors: Array) -> Array:
    largest = jnp.take_along_axis(vectors, jnp.abs(vectors).argmax(axis=1, keepdims=True), axis=1)
    return jnp.where(largest < 0, -vectors, vectors)


def rebuild(found: Spectrum, rows: Rows, count: Array, k: int) -> tuple[Array, Array, Array, Array]:
    """The kept vectors and values, the mean and the total variance, differentiable in ``rows``.

    Each vector is a stationary point of Rayleigh's quotient. Unlike the derivative of ``eigh``,
    that does not mind if the values that were dropped repeat.
    """
    rows = rows._replace(shift=found.mean)
    rows = rows._replace(shift=found.mean + rows.mean(lambda x, _, w: matmul(w, x)))
    kept, top = (jnp.arange(k) < count)[:, None], or_one(found.values[0])

    def variances(vectors: Array) -> Array:
        return rows.mean(lambda x, _, w: weigh(w, matmul(vectors, x.T) ** 2).sum(axis=1), k)

    def quotients(vectors: Array) -> Array:
        lengths = jnp.sum(vectors**2, axis=1)
        return jnp.sum(variances(vectors) / or_one(lengths) / 2 + top * (lengths - 1) ** 2 / 8)

    def solve(_: Callable, b: Array) -> Array:
        own = jnp.eye(k, len(found.values), dtype=bool) | ~kept
        gaps = jnp.where(own, top, found.values - found.values[:k, None])
        along = matmul(b, found.vectors.T)
        inside = matmul(jnp.where(along == 0, 0, along / gaps), found.vectors)
        if len(found.vectors) == b.shape[1]:
            return inside
        return inside - (b - matmul(along, found.vectors)) / or_one(found.values[:k, None])

    vectors = root(lambda v: kept * jax.grad(quotients)(v), found.vectors[:k], solve)
    total = rows.mean(lambda x, _, w: weigh(w, jnp.sum(x * x, axis=1)).sum())
    return kept * vectors, kept[:, 0] * variances(vectors), rows.shift, total

"""The covariance's eigenvalues and eigenvectors.

The matrix of products is quick, but its rounding is in proportion to the largest eigenvalue. When a
much smaller one matters, the answer comes instead from the singular values of a factor.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxml.core.checks import clean
from jaxml.core.linalg import matmul, or_one, points_down, symmetric_product
from jaxml.core.rows import Rows
from jaxml.core.triangle import quick_triangle

# The products serve for an eigenvalue of at least this share of the largest.
_LEAST_RESOLVED_SHARE = 1e-3


class Spectrum(NamedTuple):
    """``min(n, d)`` falling variances, with divisor ``m``; a row for each; and the mean."""

    values: Array
    vectors: Array
    mean: Array


def by_products(rows: Rows) -> tuple[Spectrum, Array]:
    """The quick answer, and the least eigenvalue that it resolves. The rows must be shifted."""
    if _is_wide(rows):
        return by_products_of_factor(*_centred_table(rows))
    offset, products = rows.mean(_moments)
    values, columns = jnp.linalg.eigh(products - jnp.outer(offset, offset))
    return _in_falling_order(values, columns.T, rows.shift + offset, jnp.sum(offset**2))


def by_products_of_factor(factor: Array, mean: Array) -> tuple[Spectrum, Array]:
    """``by_products``, from a wide matrix for which ``factor.T @ factor`` is the covariance."""
    # The rows' products have the covariance's eigenvalues, in a smaller matrix.
    values, row_mixes = jnp.linalg.eigh(symmetric_product(factor.T, factor.T))
    vectors = matmul(row_mixes.T, factor)
    vectors = vectors / or_one(jnp.linalg.norm(vectors, axis=1, keepdims=True))
    return _in_falling_order(values, vectors, mean, cancelled=0.0)


def _in_falling_order(
    values: Array, vectors: Array, mean: Array, cancelled: ArrayLike
) -> tuple[Spectrum, Array]:
    falling = jnp.maximum(values[::-1], 0)
    resolution = _LEAST_RESOLVED_SHARE * jnp.maximum(falling[0], cancelled)
    return Spectrum(falling, _signed(vectors[::-1]), mean), resolution


def is_resolved(values: Array, count: Array, resolution: Array) -> Array:
    """Whether each of the first ``count`` values is accurate, and so is the sum of the others."""
    kept = jnp.arange(len(values)) < count
    least_kept = jnp.where(kept, values, jnp.inf).min()
    others = jnp.where(kept, 0, values).sum()
    return (least_kept > resolution) & (kept.all() | (others > resolution))


def by_factor(rows: Rows) -> Spectrum:
    """The accurate answer. The rows must be shifted."""
    if _is_wide(rows):
        return of_factor(*_centred_table(rows))
    # The triangle's first row belongs to a column of ones, and so holds the mean.
    R, shift = quick_triangle(rows, centre=True)
    return of_factor(R[1:, 1:], shift + R[0, 1:] / R[0, 0])


def of_factor(factor: Array, mean: Array) -> Spectrum:
    """From any matrix for which ``factor.T @ factor`` is the covariance."""
    # With the longest columns first, rounding does not swamp the short ones.
    order = jnp.argsort(-jnp.sum(factor**2, axis=0))
    columns, singular_values, _ = jnp.linalg.svd(factor[:, order].T, full_matrices=False)
    vectors = columns[jnp.argsort(order)].T
    return Spectrum(singular_values**2, _signed(vectors), mean)


def _is_wide(rows: Rows) -> bool:
    n, d = rows.X.shape
    return d > n


def _moments(x: Array, _: Array, w: Array) -> tuple[Array, Array]:
    return matmul(w, x), symmetric_product(x * w[:, None], x)


def _centred_table(rows: Rows) -> tuple[Array, Array]:
    """The rows, centred and scaled into a factor of the covariance; and their mean."""
    shares = rows.weights / rows.total
    shifted = clean(rows.X) - rows.shift
    offset = matmul(shares, shifted)
    return (shifted - offset) * jnp.sqrt(shares)[:, None], rows.shift + offset


def _signed(vectors: Array) -> Array:
    """Each row with its largest entry positive."""
    return jnp.where(points_down(vectors), -vectors, vectors)

"""More columns than rows: the same problem in an orthonormal basis of the rows.

The answer lies in the span of the rows, and rotating changes neither the fit nor the norm. So a
square problem remains, and no array is larger than the table.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.core.checks import clean
from jaxml.core.linalg import matmul
from jaxml.core.rows import Rows
from jaxml.models.linear._qr import positive_penalty


class Reduced(NamedTuple):
    """A square problem whose answer ``c`` stands for ``coef = factor * (basis @ c)``.

    Attributes:
        rows: The new rows, shape ``(n, n)``.
        lam: A scalar penalty.
        floor: The size of the values that each new column was computed from.
        basis: Orthonormal columns, shape ``(d, n)``.
        factor: The rescaling of each column that makes the penalty a scalar.
    """

    rows: Rows
    lam: Array
    floor: Array
    basis: Array
    factor: Array


def reduce(rows: Rows, lam: Array) -> Reduced:
    """Rotate the rows. With a scalar ``lam``, all lanes that share ``X`` share the rotation."""
    n, d = rows.X.shape
    # A power of two keeps the rotated values within the usable range, and rounds nothing.
    factor = jnp.asarray(2.0 ** -math.ceil(math.log2(4 * d) / 2), lam.dtype)
    if lam.ndim:
        factor = factor / jnp.sqrt(positive_penalty(lam))
    pooled = rows.pooled().weights
    table = (clean(rows.X) - rows.shift) * factor * (pooled > 0)[:, None]
    squares = table**2
    # With the largest first on both axes, QR's rounding does not swamp the small columns.
    columns = jnp.argsort(-matmul(pooled, squares))
    order = jnp.argsort(-squares.sum(axis=1))
    basis, upper = jnp.linalg.qr(table[order][:, columns].T)
    tails = jnp.cumsum(matmul(rows.weights, squares)[columns][::-1])[::-1]
    square = rows._replace(X=upper.T[jnp.argsort(order)], shift=jnp.zeros(n, lam.dtype))
    floor = jnp.sqrt(tails[:n] / rows.total)
    return Reduced(square, (lam * factor**2).max(), floor, basis[jnp.argsort(columns)], factor)

"""More columns than rows: the same problem in an orthonormal basis of the rows.

The answer lies in the span of the rows, and rotating changes neither the fit nor the norm. So a
square problem remains, and no array is larger than the table. Finding the basis takes a QR, which
one fit with a penalty can often do without.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxml.core.checks import clean
from jaxml.core.linalg import einsum, epsilon, inner, matmul
from jaxml.core.rows import Rows
from jaxml.models.linear._gram import RidgeSolution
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


def by_row_products(
    rows: Rows, y_shift: Array, lam: Array, valid: Array, fit_intercept: bool
) -> RidgeSolution:
    """Ridge as ``coef = a @ Z``, with ``(Z @ Z.T + I) a = y``. If in doubt it says ``used_qr``."""
    shares, x, y = rows.weights / rows.total, clean(rows.X) - rows.shift, rows.y - y_shift
    mean_x, mean_y = (matmul(shares, part) * fit_intercept for part in (x, y))
    roots, factor = jnp.sqrt(shares)[:, None], lax.rsqrt(lam)
    Z, targets = roots * (x - mean_x) * factor, (roots * (y - mean_y)).T
    products = einsum("id,jd->ij", Z, Z) + jnp.eye(len(Z), dtype=Z.dtype)
    lower = lax.linalg.cholesky(products, symmetrize_input=False)

    def refine(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        a, scaled, left = state[0], state[1], state[3]
        step = cho_solve((lower, True), left.T).T
        change = matmul(step, Z)
        a, scaled = a + step, scaled + change
        return a, scaled, change, targets - a - einsum("td,nd->tn", scaled, Z)

    def negligible(part: Array, whole: Array) -> Array:
        part, whole = (jnp.linalg.norm(each, axis=1) for each in (part, whole))
        return jnp.all((part <= 100 * epsilon(Z) * whole) & jnp.isfinite(whole))

    blank = jnp.zeros((len(targets), Z.shape[1]), Z.dtype)
    errors, scaled, change, left = lax.fori_loop(0, 3, refine, (0 * targets, blank, blank, targets))
    # Refinement cannot see the part of its own rounding that lies outside the rows' span.
    trusted = negligible(change, scaled) & negligible(matmul(errors, Z) - scaled, scaled)
    trusted &= negligible(left, targets)
    coef, error = scaled * factor, inner(errors, errors)
    offset = mean_y - matmul(coef, mean_x)
    intercept = y_shift - matmul(coef, rows.shift) + offset
    objective = (error + inner(scaled, scaled)) / 2
    return RidgeSolution(coef, offset, error, intercept, objective, products, valid & ~trusted)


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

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
from jaxml.core.linalg import einsum, epsilon, inner, matmul, symmetric_product
from jaxml.core.rows import Rows
from jaxml.models._affine import zero_unless
from jaxml.models.linear._gram import RidgeSolution
from jaxml.models.linear._qr import positive_penalty

_REFINEMENTS = 3


class Reduced(NamedTuple):
    """A square problem whose answer ``c`` stands for ``coef = factor * (basis @ c)``.

    Attributes:
        rows: The new rows, shape ``(n, n)``.
        lam: A scalar penalty, or one for each target.
        floor: The size of the values that each new column was computed from.
        basis: Orthonormal columns, shape ``(d, n)``.
        factor: The rescaling of each column that makes the penalty a scalar.
    """

    rows: Rows
    lam: Array
    floor: Array
    basis: Array
    factor: Array


class _Dual(NamedTuple):
    """The state of iterative refinement on ``(Z @ Z.T + I) a = y``.

    Attributes:
        a: Also each row's weighted error.
        coef, change: ``a @ Z``, and its last step.
        residual: What is left of ``y``.
    """

    a: Array
    coef: Array
    change: Array
    residual: Array


def by_row_products(
    rows: Rows, y_shift: Array, lam: Array, valid: Array, fit_intercept: bool
) -> RidgeSolution:
    """Ridge as ``coef = a @ Z``, with ``(Z @ Z.T + I) a = y``. If in doubt it says ``used_qr``."""
    shares = rows.weights / rows.total
    x = clean(rows.X) - rows.shift
    y = rows.y - y_shift
    mean_x = zero_unless(fit_intercept, matmul(shares, x))
    mean_y = zero_unless(fit_intercept, matmul(shares, y))
    # Scaled like this, the rows have equal weights and every column a penalty of 1.
    row_scale = jnp.sqrt(shares)[:, None]
    column_scale = lax.rsqrt(lam)
    Z = row_scale * (x - mean_x) * column_scale
    targets = (row_scale * (y - mean_y)).T
    products = symmetric_product(Z.T, Z.T) + jnp.eye(len(Z), dtype=Z.dtype)
    lower = lax.linalg.cholesky(products, symmetrize_input=False)

    def refine(_: int, dual: _Dual) -> _Dual:
        step = cho_solve((lower, True), dual.residual.T).T
        change = matmul(step, Z)
        a = dual.a + step
        coef = dual.coef + change
        return _Dual(a, coef, change, residual=targets - a - einsum("td,nd->tn", coef, Z))

    blank = jnp.zeros((len(targets), Z.shape[1]), Z.dtype)
    first = _Dual(jnp.zeros_like(targets), blank, blank, targets)
    dual = lax.fori_loop(0, _REFINEMENTS, refine, first)
    has_settled = _negligible(dual.change, dual.coef) & _negligible(dual.residual, targets)
    # Refinement cannot see the part of its own rounding that lies outside the rows' span.
    is_in_span = _negligible(matmul(dual.a, Z) - dual.coef, dual.coef)
    needs_qr = valid & ~(has_settled & is_in_span)

    coef = dual.coef * column_scale
    error = jnp.sum(dual.a**2, axis=1)
    offset = mean_y - matmul(coef, mean_x)
    intercept = y_shift - matmul(coef, rows.shift) + offset
    objective = (error.sum() + inner(dual.coef, dual.coef)) / 2
    return RidgeSolution(coef, offset, error, intercept, objective, products, needs_qr)


def _negligible(part: Array, whole: Array) -> Array:
    """Whether each row of ``part`` is mere rounding beside that of ``whole``."""
    size = jnp.linalg.norm(whole, axis=1)
    is_small = jnp.linalg.norm(part, axis=1) <= 100 * epsilon(whole) * size
    return jnp.all(is_small & jnp.isfinite(size))


def reduce(rows: Rows, lam: Array) -> Reduced:
    """Rotate the rows. With a scalar ``lam``, all lanes that share ``X`` share the rotation."""
    n, d = rows.X.shape
    # A power of two keeps the rotated values within the usable range, and rounds nothing.
    factor = jnp.asarray(2.0 ** -math.ceil(math.log2(4 * d) / 2), lam.dtype)
    if lam.ndim == 1:
        factor = factor / jnp.sqrt(positive_penalty(lam))
    pooled = rows.pooled().weights
    table = jnp.where((pooled > 0)[:, None], (clean(rows.X) - rows.shift) * factor, 0)
    squares = table**2
    # With the largest first on both axes, QR's rounding does not swamp the small columns.
    column_order = jnp.argsort(-matmul(pooled, squares))
    row_order = jnp.argsort(-squares.sum(axis=1))
    basis, upper = jnp.linalg.qr(table[row_order][:, column_order].T)
    square = rows._replace(X=upper.T[jnp.argsort(row_order)], shift=jnp.zeros(n, lam.dtype))
    # Each new column is made from its own old one and all that are smaller.
    column_squares = matmul(rows.weights, squares)[column_order]
    smaller_squares = jnp.cumsum(column_squares[::-1])[::-1]
    floor = jnp.sqrt(smaller_squares[:n] / rows.total)
    scalar_lam = lam * factor**2 if lam.ndim == 2 else (lam * factor**2).max()
    return Reduced(square, scalar_lam, floor, basis[jnp.argsort(column_order)], factor)

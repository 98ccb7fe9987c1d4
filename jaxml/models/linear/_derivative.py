"""The solution as a smooth function of the data, the weights and the penalty.

With Hessian ``H``, the answer has zero gradient and, having the least norm, is ``H @ u`` for some
``u``. The second condition matters only when ``H`` is singular: it lets the answer follow the span
of the rows as they move.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.implicit import Operator, root
from jaxml.core.inputs import Data
from jaxml.core.lanes import lane_by_lane
from jaxml.core.linalg import cholesky_inverse, einsum, inner, matmul, or_one
from jaxml.core.rows import Rows, weigh
from jaxml.models.linear import _qr, _solver, _wide
from jaxml.models.linear._gram import RidgeSolution


def rebuild(
    found: RidgeSolution, data: Data, lam: Array, fit_intercept: bool
) -> tuple[Array, Array, Array]:
    """``coef``, ``intercept`` and the objective, differentiable in ``data`` and ``lam``."""
    rows, y_shift = _solver.prepare(data, fit_intercept)
    lam = rows.per_row(lam)
    inverse, null_part, singular = _operators(found, *lax.stop_gradient((rows, lam)), fit_intercept)
    means = rows.mean(lambda x, y, w: (matmul(w, x), matmul(w, y - y_shift)))
    mean_x, mean_y = (mean * fit_intercept for mean in means)

    def centred(coef: Array, x: Array) -> Array:
        return einsum("td,nd->tn", coef, x) - matmul(coef, mean_x)[:, None]

    def residuals(coef: Array, x: Array, y: Array) -> Array:
        return centred(coef, x) - (y - y_shift - mean_y).T

    def condition(unknowns: Array) -> Array:
        coef, u = unknowns

        def block(x: Array, y: Array, w: Array) -> Array:
            r = weigh(w, jnp.concatenate([residuals(coef, x, y), centred(u, x)]))
            return matmul(r, x) - jnp.outer(r.sum(axis=1), mean_x)

        gradient, image = jnp.split(rows.mean(block) + lam * jnp.concatenate(unknowns), 2)
        return jnp.stack([singular * coef - image, -gradient])

    def invert(b: Array) -> Array:
        change = inverse(b[1])
        return jnp.stack([null_part(b[0]) - change, -inverse(b[0] + singular * change)])

    def solve(matvec: Operator, b: Array) -> Array:
        x = invert(b)
        return x + invert(b - matvec(x))

    u = jnp.where(singular, inverse(found.coef), 0)
    coef, _ = root(condition, jnp.stack([found.coef, u]), solve)
    error = rows.mean(lambda x, y, w: weigh(w, residuals(coef, x, y) ** 2).sum())
    intercept = y_shift + mean_y - matmul(coef, rows.shift + mean_x)
    return coef, intercept, (error + inner(lam * coef, coef)) / 2


def _operators(
    found: RidgeSolution, rows: Rows, lam: Array, fit_intercept: bool
) -> tuple[Operator, Operator, Array]:
    """The pseudo-inverse of ``H``, the projection on its null space, and whether it has one."""
    if not _solver.is_wide(rows.X):
        return _tall_operators(found, rows, lam, jnp.zeros_like(rows.shift), fit_intercept)
    square, lam, floor, basis, factor = _wide.reduce(rows, lam)
    inverse, null_part, _ = _tall_operators(found, square, lam, floor, fit_intercept)

    def outside(b: Array) -> Array:
        return b - matmul(matmul(b, basis), basis.T)

    def lifted(operator: Operator, b: Array, outside_gain: Array) -> Array:
        # The second projection removes the rounding of the first, which a small lam magnifies.
        return matmul(operator(matmul(b, basis)), basis.T) + outside_gain * outside(outside(b))

    return (
        lambda b: factor * lifted(inverse, factor * b, (lam > 0) / or_one(lam)),
        lambda b: (lam == 0) * lifted(null_part, b, lam == 0),
        lam == 0,
    )


def _tall_operators(
    found: RidgeSolution, rows: Rows, lam: Array, floor: Array, fit_intercept: bool
) -> tuple[Operator, Operator, Array]:
    basis, gain = cholesky_inverse(found.covariance, lam)
    half, null = lane_by_lane(
        found.used_qr,
        _qr.pseudo_inverse,
        (jnp.nan_to_num(basis * gain), jnp.zeros_like(basis)),
        _qr.triangle_where(found.used_qr, rows, floor, fit_intercept),
        lam,
    )
    return lambda b: matmul(matmul(b, half), half.T), lambda b: matmul(b, null), jnp.any(null != 0)

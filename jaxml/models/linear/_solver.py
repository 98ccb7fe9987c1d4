"""Choosing the route for each lane: Gram where conditioning allows, QR where it does not."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.inputs import Data
from jaxml.core.lanes import lane_by_lane
from jaxml.core.linalg import inner, matmul
from jaxml.core.rows import Rows
from jaxml.models.linear import _gram, _qr, _wide
from jaxml.models.linear._gram import Moments, RidgeSolution
from jaxml.models.linear._penalty import varies_both_ways


def is_wide(X: Array) -> bool:
    """Whether there are more columns than rows."""
    return X.shape[1] > X.shape[0]


def prepare(data: Data, fit_intercept: bool) -> tuple[Rows, Array]:
    """The rows with ``y`` as a matrix, and the shift of ``y``."""
    rows = Rows.of(data._replace(y=data.y.reshape(len(data.y), -1)))
    if not fit_intercept:
        return rows, jnp.zeros_like(rows.y[0])
    return rows.shifted_together(), rows.pooled().typical(rows.y)


def shares_nothing(X: Array, lam: Array) -> bool:
    """Whether each target needs a rotation of its own, as a wide table's follows the penalty."""
    return is_wide(X) and varies_both_ways(lam)


def solve(
    data: Data, lam: Array, valid: Array, fit_intercept: bool, may_use_qr: bool
) -> RidgeSolution:
    """Solve one problem of any shape. Without QR, an answer that says ``used_qr`` is unusable.

    A ``lam`` that differs by target has the targets first.
    """
    if shares_nothing(data.X, lam):
        return _one_by_one(data, lam, valid, fit_intercept, may_use_qr)
    rows, y_shift = prepare(data, fit_intercept)
    lam = rows.per_row(lam)
    if not is_wide(rows.X):
        moments = _gram.moments(rows, y_shift)
        floor = jnp.zeros_like(rows.shift)
        return _solve_tall(rows, moments, lam, floor, valid, fit_intercept, may_use_qr)
    if not may_use_qr and lam.ndim < 2:
        return _wide.by_row_products(rows, y_shift, lam, valid, fit_intercept)
    square = _wide.reduce(rows, lam)
    moments = _gram.moments(square.rows, y_shift)
    found = _solve_tall(
        square.rows, moments, square.lam, square.floor, valid, fit_intercept, may_use_qr
    )
    coef = matmul(found.coef, square.basis.T) * square.factor
    return found._replace(coef=coef, intercept=found.intercept - matmul(coef, rows.shift))


def _one_by_one(
    data: Data, lam: Array, valid: Array, fit_intercept: bool, may_use_qr: bool
) -> RidgeSolution:
    def one_target(target: tuple[Array, Array]) -> RidgeSolution:
        y, penalty = target
        found = solve(data._replace(y=y), penalty, valid, fit_intercept, may_use_qr)
        # Keeping each covariance would take too much memory, so a derivative finds it again.
        return found._replace(covariance=jnp.zeros(0, lam.dtype))

    each = lax.map(one_target, (data.y.T, lam))
    return RidgeSolution(
        coef=each.coef[:, 0],
        offset=each.offset[:, 0],
        error=each.error[:, 0],
        intercept=each.intercept[:, 0],
        objective=each.objective.sum(),
        covariance=each.covariance,
        used_qr=each.used_qr.any(),
    )


def solve_fold(
    data: Data, shift: Array, moments: Moments, lam: Array, valid: Array, fit_intercept: bool
) -> RidgeSolution:
    """Solve a tall problem whose moments about ``shift`` are known, without QR."""
    unshifted, _ = prepare(data, fit_intercept=False)
    rows = unshifted._replace(shift=shift)
    floor = jnp.zeros_like(shift)
    lam = rows.per_row(lam)
    return _solve_tall(rows, moments, lam, floor, valid, fit_intercept, may_use_qr=False)


def _solve_tall(
    rows: Rows,
    moments: Moments,
    lam: Array,
    floor: Array,
    valid: Array,
    fit_intercept: bool,
    may_use_qr: bool,
) -> RidgeSolution:
    best, covariance, trusted = _gram.solve(rows, moments, lam, floor, valid, fit_intercept)
    use_qr = valid & ~trusted
    intercept = moments.y_shift - matmul(best.coef, rows.shift) + best.offset
    if may_use_qr:
        triangle = _qr.triangle_where(use_qr, rows, floor, fit_intercept)
        by_qr = functools.partial(_qr.solve, fit_intercept=fit_intercept)
        best, intercept = lane_by_lane(use_qr, by_qr, (best, intercept), rows, triangle, lam)
    objective = (best.error.sum() + inner(lam * best.coef, best.coef)) / 2
    return RidgeSolution(*best, intercept, objective, covariance, use_qr)

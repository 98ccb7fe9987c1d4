"""Choosing the route for each lane: Gram where conditioning allows, QR where it does not."""

import functools

import jax.numpy as jnp
from jax import Array

from jaxml.core.inputs import Data
from jaxml.core.lanes import lane_by_lane
from jaxml.core.linalg import inner, matmul
from jaxml.core.rows import Rows
from jaxml.models.linear import _gram, _qr, _wide
from jaxml.models.linear._gram import Moments, RidgeSolution


def is_wide(X: Array) -> bool:
    """Whether there are more columns than rows."""
    return X.shape[1] > X.shape[0]


def prepare(data: Data, fit_intercept: bool) -> tuple[Rows, Array]:
    """The rows with ``y`` as a matrix, and the shift of ``y``."""
    rows = Rows.of(data._replace(y=data.y.reshape(len(data.y), -1)))
    if not fit_intercept:
        return rows, jnp.zeros_like(rows.y[0])
    return rows.shifted_together(), rows.pooled().typical(rows.y)


def solve(
    data: Data, lam: Array, valid: Array, fit_intercept: bool, may_use_qr: bool
) -> RidgeSolution:
    """Solve one problem of any shape. Without QR, an answer that says ``used_qr`` is unusable."""
    rows, y_shift = prepare(data, fit_intercept)
    lam = rows.per_row(lam)
    tall = functools.partial(_solve_tall, valid=valid, fit_intercept=fit_intercept, qr=may_use_qr)
    if not is_wide(rows.X):
        return tall(rows, _gram.moments(rows, y_shift), lam, jnp.zeros_like(rows.shift))
    if not may_use_qr:
        return _wide.by_row_products(rows, y_shift, lam, valid, fit_intercept)
    square, lam, floor, basis, factor = _wide.reduce(rows, lam)
    found = tall(square, _gram.moments(square, y_shift), lam, floor)
    coef = matmul(found.coef, basis.T) * factor
    return found._replace(coef=coef, intercept=found.intercept - matmul(coef, rows.shift))


def solve_fold(
    data: Data, shift: Array, moments: Moments, lam: Array, valid: Array, fit_intercept: bool
) -> RidgeSolution:
    """Solve a tall problem whose moments about ``shift`` are known, without QR."""
    rows = prepare(data, fit_intercept=False)[0]._replace(shift=shift)
    floor = jnp.zeros_like(shift)
    return _solve_tall(rows, moments, rows.per_row(lam), floor, valid, fit_intercept, qr=False)


def _solve_tall(
    rows: Rows,
    moments: Moments,
    lam: Array,
    floor: Array,
    valid: Array,
    fit_intercept: bool,
    qr: bool,
) -> RidgeSolution:
    quick, covariance, trusted = _gram.solve(rows, moments, lam, floor, valid, fit_intercept)
    use_qr = valid & ~trusted
    best, intercept = quick, moments.y_shift - matmul(quick.coef, rows.shift) + quick.offset
    if qr:
        triangle = _qr.triangle_where(use_qr, rows, floor, fit_intercept)
        by_qr = functools.partial(_qr.solve, fit_intercept=fit_intercept)
        best, intercept = lane_by_lane(use_qr, by_qr, (best, intercept), rows, triangle, lam)
    objective = (best.error + inner(lam * best.coef, best.coef)) / 2
    return RidgeSolution(*best, intercept, objective, covariance, use_qr)

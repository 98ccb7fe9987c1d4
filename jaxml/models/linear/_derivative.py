"""The solution as a smooth function of the data, the weights and the penalty.

With Hessian ``H``, the answer has zero gradient and, having the least norm, is ``H @ u`` for some
``u``. The second condition matters only when ``H`` is singular: it lets the answer follow the span
of the rows as they move.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.implicit import Operator, root
from jaxml.core.inputs import Data
from jaxml.core.lanes import if_any_lane, lane_by_lane
from jaxml.core.linalg import cholesky_inverse, einsum, inner, matmul, or_one
from jaxml.core.rows import Rows, weigh
from jaxml.models._affine import zero_unless
from jaxml.models.linear import _gram, _qr, _solver, _wide
from jaxml.models.linear._gram import RidgeSolution
from jaxml.models.linear._penalty import by_penalty

# What ``_qr.pseudo_inverse`` gives.
_Factors = tuple[Array, Array]


class _Hessian(NamedTuple):
    """Its pseudo-inverse, the projection on its null space, and whether it has one.

    Under a penalty for each target, each has a Hessian of its own, and a row in ``singular``.
    """

    inverse: Operator
    null_part: Operator
    singular: Array


def rebuild(
    found: RidgeSolution, data: Data, lam: Array, fit_intercept: bool
) -> tuple[Array, Array, Array]:
    """``coef``, ``intercept`` and the objective, differentiable in ``data`` and ``lam``."""
    if _solver.shares_nothing(data.X, lam):
        return _one_by_one(data, lam, fit_intercept)
    rows, y_shift = _solver.prepare(data, fit_intercept)
    lam = rows.per_row(lam)
    frozen_rows, frozen_lam = lax.stop_gradient((rows, lam))
    inverse, null_part, singular = _hessian(found, frozen_rows, frozen_lam, fit_intercept)
    mean_x, mean_y = rows.mean(lambda x, y, w: (matmul(w, x), matmul(w, y - y_shift)))
    mean_x = zero_unless(fit_intercept, mean_x)
    mean_y = zero_unless(fit_intercept, mean_y)

    def centred(coef: Array, x: Array) -> Array:
        return einsum("td,nd->tn", coef, x) - matmul(coef, mean_x)[:, None]

    def residuals(coef: Array, x: Array, y: Array) -> Array:
        return centred(coef, x) - (y - y_shift - mean_y).T

    def condition(unknowns: Array) -> Array:
        coef, u = unknowns

        def block(x: Array, y: Array, w: Array) -> Array:
            weighted = weigh(w, jnp.concatenate([residuals(coef, x, y), centred(u, x)]))
            return matmul(weighted, x) - jnp.outer(weighted.sum(axis=1), mean_x)

        # One pass gives both the gradient at coef and H @ u.
        gradient, image = rows.mean(block).reshape(unknowns.shape) + lam * unknowns
        return jnp.stack([jnp.where(singular, coef, 0) - image, -gradient])

    def invert(b: Array) -> Array:
        for_norm, for_gradient = b
        change = inverse(for_gradient)
        coef = null_part(for_norm) - change
        u = -inverse(for_norm + jnp.where(singular, change, 0))
        return jnp.stack([coef, u])

    def solve(matvec: Operator, b: Array) -> Array:
        # One step of refinement on the rows makes up for the factor's rounding.
        x = invert(b)
        return x + invert(b - matvec(x))

    u = jnp.where(singular, inverse(found.coef), 0)
    coef, _ = root(condition, jnp.stack([found.coef, u]), solve)
    error = rows.mean(lambda x, y, w: weigh(w, residuals(coef, x, y) ** 2).sum())
    intercept = y_shift + mean_y - matmul(coef, rows.shift + mean_x)
    return coef, intercept, (error + inner(lam * coef, coef)) / 2


def _one_by_one(data: Data, lam: Array, fit_intercept: bool) -> tuple[Array, Array, Array]:
    # Going backwards repeats each target's work, so that only one target's factors exist at once.
    @jax.checkpoint
    def one_target(target: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        y, penalty = target
        own = data._replace(y=y)
        frozen_data, frozen_lam = lax.stop_gradient((own, penalty))
        found = _solver.solve(frozen_data, frozen_lam, jnp.array(True), fit_intercept, True)
        return rebuild(found, own, penalty, fit_intercept)

    coef, intercept, objective = lax.map(one_target, (data.y.T, lam))
    return coef[:, 0], intercept[:, 0], objective.sum()


def _hessian(found: RidgeSolution, rows: Rows, lam: Array, fit_intercept: bool) -> _Hessian:
    if not _solver.is_wide(rows.X):
        return _tall_hessian(found, rows, lam, jnp.zeros_like(rows.shift), fit_intercept)
    square, lam, floor, basis, factor = _wide.reduce(rows, lam)
    in_span = _tall_hessian(found, square, lam, floor, fit_intercept)
    singular = lam == 0

    def lifted(operator: Operator, b: Array) -> Array:
        return matmul(operator(matmul(b, basis)), basis.T)

    def outside_span(b: Array) -> Array:
        # The second projection removes the rounding of the first, which a small lam magnifies.
        for _ in range(2):
            b = b - matmul(matmul(b, basis), basis.T)
        return b

    def inverse(b: Array) -> Array:
        # Outside the span of the rows, only the penalty has any curvature.
        outside_gain = jnp.where(singular, 0, 1 / or_one(lam))
        b = factor * b
        return factor * (lifted(in_span.inverse, b) + outside_gain * outside_span(b))

    def null_part(b: Array) -> Array:
        return jnp.where(singular, lifted(in_span.null_part, b) + outside_span(b), 0)

    return _Hessian(inverse, null_part, singular)


def _tall_hessian(
    found: RidgeSolution, rows: Rows, lam: Array, floor: Array, fit_intercept: bool
) -> _Hessian:
    triangle = _qr.triangle_where(found.used_qr, rows, floor, fit_intercept)
    triangle = _qr.without_targets(triangle)
    if lam.ndim == 2:
        return _hessian_by_target(found, triangle, lam)
    basis, gain = cholesky_inverse(found.covariance, lam)
    by_cholesky = (jnp.nan_to_num(basis * gain), jnp.zeros_like(basis))
    factors = lane_by_lane(found.used_qr, _qr.pseudo_inverse, by_cholesky, triangle, lam)
    return _Hessian(
        inverse=functools.partial(_inverse, factors),
        null_part=functools.partial(_null_part, factors),
        singular=_is_singular(factors),
    )


def _hessian_by_target(found: RidgeSolution, triangle: _qr.Triangle, lam: Array) -> _Hessian:
    rough_inverse = _gram.approximate_inverse(found.covariance, lam)
    absent = jnp.diagonal(found.covariance) + lam == 0

    def by_products(b: Array) -> Array:
        x, _ = _gram.refined(rough_inverse, found.covariance, lam, jnp.where(absent, 0, b))
        return jnp.where(absent, 0, jnp.nan_to_num(x))

    def by_qr(apply: Callable[[_Factors, Array], Array], b: Array, otherwise: Array) -> Array:
        factorise = functools.partial(_qr.pseudo_inverse, triangle)
        return if_any_lane(found.used_qr, lambda: by_penalty(factorise, apply, lam, b), otherwise)

    def is_singular(factors: _Factors, _: Array) -> Array:
        return _is_singular(factors).reshape(1, 1)

    return _Hessian(
        inverse=lambda b: by_qr(_inverse, b, by_products(b)),
        null_part=lambda b: by_qr(_null_part, b, jnp.zeros_like(b)),
        singular=by_qr(is_singular, lam, jnp.zeros((len(lam), 1), bool)),
    )


def _inverse(factors: _Factors, b: Array) -> Array:
    half, _ = factors
    return matmul(matmul(b, half), half.T)


def _null_part(factors: _Factors, b: Array) -> Array:
    _, null = factors
    return matmul(b, null)


def _is_singular(factors: _Factors) -> Array:
    _, null = factors
    return jnp.any(null != 0)

"""Whether some targets of 0 can be fitted ever more closely, so that no optimum exists.

That takes a direction of the unpenalised parameters which lowers the scores of some such rows, and
changes no other row's. A category whose counts are all 0 gives one.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxml.core.lanes import lane_by_lane
from jaxml.core.linalg import diagonal_of, epsilon, matmul, max_norm, or_one
from jaxml.core.types import PyTree
from jaxml.models._engine.design import Design
from jaxml.models._engine.problem import Coefficients, Objective
from jaxml.models._engine.solver import LARGEST_HESSIAN

# The solver leaves such rows with less than this share of a usual row's curvature.
_VANISHED = 0.01
_INVERSE_STEPS = 3
# Against the fall in their scores, a change of this size in any other is rounding.
_NEGLIGIBLE = 0.01


def has_no_optimum(objective: Objective, found: Coefficients) -> Array:
    """For a Tweedie likelihood that allows zeros."""
    rows = objective.rows
    is_positive = (rows.y.of_target > 0) & (rows.weights > 0)  # type: ignore[attr-defined]
    all_zero = objective.fit_intercept & ~is_positive.any()
    if found.coef.size >= LARGEST_HESSIAN:
        return all_zero
    has_zero = jnp.any(~is_positive & (rows.weights > 0))
    possible = has_zero & objective.penalty.is_absent.any() & jnp.isfinite(found.coef).all()
    return all_zero | lane_by_lane(possible, _finds_direction, jnp.array(False), objective, found)


def _finds_direction(objective: Objective, found: Coefficients) -> Array:
    rows = objective.rows
    assert objective.typical
    scores = Design.of(rows).scores(*found)
    curvature = objective.likelihood.curvature(scores, rows.y)[0]
    is_zero = rows.y.of_target == 0  # type: ignore[attr-defined]
    vanished = is_zero & (curvature < _VANISHED * objective.typical.curvature) & (rows.weights > 0)
    return lax.cond(
        vanished.any(), lambda: _separates(objective, vanished), lambda: jnp.array(False)
    )


def _separates(objective: Objective, vanished: Array) -> Array:
    """Inverse iteration finds the direction that the other rows ignore, if there is one."""
    rows = objective.rows
    others = rows._replace(weights=jnp.where(vanished, 0, rows.weights))
    others = others._replace(total=or_one(others.weights.sum()))
    if objective.fit_intercept:
        others = others.shifted()
    design = Design.of(rows._replace(shift=others.shift))
    is_free = jnp.broadcast_to(objective.penalty.is_absent, others.shift.shape)
    is_free = jnp.append(is_free, objective.fit_intercept)

    mean, products = Design.of(others).gram()
    products = jnp.block([[products, mean[:, None]], [mean, jnp.ones(1, mean.dtype)]])
    _, squares = design.moments()
    sizes = or_one(jnp.maximum(jnp.append(squares, 1), diagonal_of(products)))
    damping = 30 * epsilon(sizes) * len(sizes) ** 0.5 * sizes
    matrix = jnp.where(is_free & is_free[:, None], products, 0) + jnp.diag(damping)
    lower = lax.linalg.cholesky(matrix, symmetrize_input=False)

    def vanished_sums(x: Array, is_vanished: PyTree, w: Array) -> Array:
        counted = jnp.where(is_vanished, w, 0)
        return jnp.append(matmul(counted, x), counted.sum())

    def inverse_step(_: int, direction: Array) -> Array:
        solved = cho_solve((lower, True), damping * direction)
        return solved / or_one(max_norm(solved))

    pull = design.rows._replace(y=vanished).mean(vanished_sums)
    direction = lax.fori_loop(0, _INVERSE_STEPS, inverse_step, jnp.where(is_free, pull / sizes, 0))
    [change] = design.scores(direction[None, :-1], direction[-1:])
    fall = jnp.where(vanished, change, 0).max()
    harm = jnp.where(vanished, -change, jnp.where(rows.weights > 0, jnp.abs(change), 0)).max()
    return harm < _NEGLIGIBLE * fall

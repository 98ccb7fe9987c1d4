"""The linear kernel on many rows, by Newton steps on an augmented Lagrangian.

With ``shortfall = 1 - side * score``, the multipliers ``alpha = C clip(anchor + shortfall / width,
0, 1)`` round off the hinge's corner. Once that smooth problem is solved, they become the anchor and
the width shrinks. At the fixed point the rounding is gone. A step costs one product of the columns,
at any scale; on a sparse table, a run of conjugate gradients.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxml.core.fit import Status
from jaxml.core.linalg import epsilon, inner, max_norm, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.models.svm._box import Box, DualSolution, Termination
from jaxml.models.svm._newton import newton_table
from jaxml.optimize.descent import Point, StallDetector

_FIRST_WIDTH = 4
# After this many steps with no gain, the smooth problem is as solved as rounding allows.
_IDLE_STEPS = 10


class _LagrangianState(NamedTuple):
    """``theta`` is the coefficients and then the intercept. ``share`` is ``alpha / C``."""

    theta: Array
    anchor: Array
    width: Array
    share: Array
    records: StallDetector


def solve(X: Array, shift: Array, box: Box, stop: Termination) -> tuple[DualSolution, Array]:
    """The solution for the rows less ``shift``, and the coefficient of each column."""
    columns = X.shape[1]
    table = newton_table(X, shift)
    eps = epsilon(X)
    costs = box.costs
    weighted = costs > 0
    mean_cost = or_one(costs.sum()) / or_one(weighted.sum(dtype=X.dtype))
    narrowest = jnp.maximum(stop.tol / 4, 1000 * eps)
    penalised = jnp.append(jnp.ones(columns, X.dtype), 0)

    def scores_of(theta: Array) -> Array:
        return jnp.where(weighted, table.scores(theta[:-1]) + theta[-1], 0)

    def newton_direction(state: _LagrangianState, share: Array, curvature: Array) -> Array:
        # With no row on the margin the intercept has no curvature, so it gets a little.
        for_intercept = 0.01 * mean_cost / state.width
        ridge = penalised.at[-1].set(for_intercept)
        return table.solve(costs, box.side * share, curvature, ridge, penalised * state.theta)

    def step(old: _LagrangianState, _: Array) -> tuple[_LagrangianState, Progress]:
        shortfall = 1 - box.side * scores_of(old.theta)
        unclipped = old.anchor + shortfall / old.width
        share = jnp.clip(unclipped, 0, 1)
        in_corner = (unclipped > 0) & (unclipped < 1)
        curvature = jnp.where(in_corner, 1 / old.width, 0)
        direction = newton_direction(old, share, curvature)
        shortfall_change = -box.side * scores_of(direction)

        def share_at(length: Array | int) -> Array:
            return jnp.clip(unclipped + length * shortfall_change / old.width, 0, 1)

        def slope_at(length: Array) -> Array:
            of_penalty = inner(penalised * (old.theta + length * direction), direction)
            return of_penalty + inner(costs * share_at(length), shortfall_change)

        # At the optimum a row inside the margin has a share of 1, and one outside it of 0.
        share_is_wrong = jnp.where(shortfall > 0, share < 1, share > 0)
        violation = 2 * max_norm(jnp.where(weighted & share_is_wrong, shortfall, 0))
        step_size = max_norm(shortfall_change)
        # Only if the step takes no row past a corner do the multipliers after it add up to coef.
        new_share = share_at(1)
        unforeseen = new_share - share - curvature * shortfall_change
        surprise = max_norm(jnp.where(weighted, unforeseen, 0))
        error = violation + step_size + 100 * stop.tol * surprise

        hinge = inner(costs, jnp.maximum(shortfall, 0))
        objective = hinge + inner(penalised * old.theta, old.theta) / 2
        records = old.records.after(Point(None, objective, None, error, None))
        small_step = jnp.maximum(0.1 * jnp.minimum(violation, old.width), stop.tol / 8)
        idle_too_long = (records.idle > 0) & (records.idle % _IDLE_STEPS == 0)
        solved = (step_size <= small_step) | idle_too_long

        length = jnp.where(error <= stop.tol, 1, _zero_of(slope_at, X.dtype))
        anchor = jnp.where(solved, share_at(length), old.anchor)
        width = jnp.where(solved, jnp.maximum(old.width / 4, narrowest), old.width)
        new = _LagrangianState(old.theta + length * direction, anchor, width, new_share, records)
        return new, Progress(error, stop.tol, records.stalled)

    first = _LagrangianState(
        theta=jnp.zeros_like(penalised),
        anchor=jnp.zeros_like(costs),
        width=jnp.array(_FIRST_WIDTH, X.dtype),
        share=jnp.zeros_like(costs),
        records=StallDetector.none(X.dtype),
    )
    end, n_iter, status, _ = iterate(step, first, stop.max_iter, stop.valid)
    coef = end.theta[:-1]
    dual_coef = box.side * costs * end.share
    scores = scores_of(end.theta * penalised)
    wanted = box.side - scores
    # The multipliers say where the intercept is only once they have converged.
    converged = status == Status.CONVERGED
    intercept = jnp.where(converged, box.intercept(dual_coef, wanted), end.theta[-1])
    gap = box.gap(dual_coef, wanted)
    return DualSolution(dual_coef, intercept, scores, inner(coef, coef), gap, n_iter, status), coef


def _zero_of(slope: Callable[[Array], Array], dtype: DTypeLike) -> Array:
    """Where a rising ``slope`` crosses 0, by halving the range of its logarithm."""

    def halve(i: Array, power: Array) -> Array:
        return power - jnp.sign(slope(2**power)) * 16 * 0.5 ** i.astype(dtype)

    return 2 ** lax.fori_loop(0, 20, halve, jnp.array(-16, dtype))

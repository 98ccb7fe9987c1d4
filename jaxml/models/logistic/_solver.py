"""Minimising the cross-entropy, and differentiating the minimum.

A small problem takes Newton steps. A larger one takes L-BFGS steps, in which all lanes share two
matrix products a pass. A lane that has spent the price of a few Hessians without converging
finishes alone with Newton steps, if its Hessian fits in memory.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import lanes_at_once
from jaxml.core.checks import Check, non_negative
from jaxml.core.fit import Status
from jaxml.core.implicit import root
from jaxml.core.inputs import as_option
from jaxml.core.lanes import if_any_lane, in_chunks, lane_by_lane
from jaxml.core.linalg import cholesky_inverse, conjugate_gradients, einsum, epsilon, max_norm
from jaxml.core.rows import Rows
from jaxml.models._likelihood import one_hot
from jaxml.models.logistic._problem import CrossEntropy, balanced, likelihood_of
from jaxml.optimize.descent import Point, descend
from jaxml.optimize.directions import lbfgs, newton

# Multiplications in a Newton step that is cheap enough for every lane to take.
_CHEAP_NEWTON = 2_000_000
# The most parameters for which a Hessian is ever formed.
_LARGEST_HESSIAN = 2048


class Stopping(NamedTuple):
    """When to stop. ``lenient`` adds the gradient's own rounding error to ``tol``."""

    tol: Array
    lenient: Array
    max_iter: Array

    @classmethod
    def of(cls, dtype: Any, tol: Any, max_iter: Any) -> "Stopping":
        """From the user's options."""
        default_tol = 1e-12 if dtype == jnp.float64 else 1e-8
        return cls(
            as_option("tol", default_tol if tol is None else tol, dtype),
            as_option("tol", tol is None, dtype),
            as_option("max_iter", max_iter, dtype),
        )

    def checks(self) -> list[Check]:
        """The conditions on them."""
        return [non_negative("tol", self.tol), non_negative("max_iter", self.max_iter)]


class Optimum(NamedTuple):
    """``coef`` has shape ``(outputs, d)``; ``middle`` is the score of the mean row."""

    coef: Array
    intercept: Array
    middle: Array
    value: Array
    n_iter: Array
    status: Array


def most_newton_rows(size: int) -> int:
    """The most rows for which a problem with this many parameters takes Newton steps."""
    return _CHEAP_NEWTON // size**2 - size


def _newton_is_cheap(rows: Rows, size: int) -> bool:
    return len(rows.X) <= most_newton_rows(size)


def _minimise(
    problem: CrossEntropy, start: tuple[Array, Array], stop: Stopping, valid: Array, *, exact: bool
) -> Optimum:
    theta = balanced(problem.to_theta(*start))
    scale = problem.scale

    def evaluate(theta: Array) -> Point:
        value, gradient, curvature = problem.evaluate(theta)
        size = jnp.minimum(jnp.linalg.norm(theta * scale), 1e4)
        tol = stop.tol + stop.lenient * epsilon(theta) * curvature * (40 + 4 * size)
        return Point(theta, value, gradient, max_norm(gradient / scale), tol, curvature)

    if exact:
        method = newton(problem.hessian, theta)
    else:
        precondition = problem.preconditioner()
        method = lbfgs(lambda point, b: precondition(point.extra, b), theta)

    def turn(memory: Any, old: Point, new: Point) -> tuple[Any, Array]:
        # A start that is worse than guessing is saturated, and its curvature says nothing.
        memory, direction = method.turn(memory, old, new)
        return memory, jnp.where(new.value > 2 * math.log(max(len(theta), 2)), -new.x, direction)

    point, n_iter, status, _ = descend(
        evaluate, method._replace(turn=turn), theta, stop.max_iter, valid
    )
    theta = balanced(point.x)
    return Optimum(*problem.from_theta(theta), theta[:, -1], point.value, n_iter, status)


def solve(
    rows: Rows, lam: Array, start: tuple[Array, Array], stop: Stopping, valid: Array
) -> Optimum:
    """Solve one binary or softmax problem from ``start = (coef, intercept)``."""
    size = start[0].size + start[1].size
    if _newton_is_cheap(rows, size):

        def by_newton(rows: Rows, lam: Array, *rest: Any) -> Optimum:
            return _minimise(CrossEntropy.of(rows.shifted(), lam), *rest, exact=True)

        lanes = lanes_at_once((len(rows.X) + size) * size)
        return in_chunks(by_newton, lanes)(rows, lam, start, stop, valid)

    exact = size <= _LARGEST_HESSIAN
    problem = CrossEntropy.of(rows.shifted_together(), lam)
    far = problem.is_far_from_shift
    budget = jnp.minimum(stop.max_iter, 40 + size) if exact else stop.max_iter
    shared = _minimise(problem, start, stop._replace(max_iter=budget), valid & ~far, exact=False)

    def alone(rows: Rows, lam: Array, stop: Stopping, shared: Optimum) -> Optimum:
        stop = stop._replace(max_iter=stop.max_iter - shared.n_iter)
        own = _minimise(
            CrossEntropy.of(rows.shifted(), lam), shared[:2], stop, jnp.array(True), exact=exact
        )
        return own._replace(n_iter=shared.n_iter + own.n_iter)

    slow = exact & (shared.status != Status.CONVERGED) & (shared.n_iter < stop.max_iter)
    return lane_by_lane(valid & (far | slow), alone, shared, rows, lam, stop, shared)


def separates(rows: Rows, lam: Array, coef: Array, intercept: Array, value: Array) -> Array:
    """Whether the unpenalised parameters alone put every row right, so that no optimum exists."""
    free = jnp.where(lam == 0, coef, 0)

    def doubtful(x: Array, y: Array, w: Array) -> Array:
        scores = einsum("kd,nd->kn", free, x) + intercept[:, None]
        return jnp.where(likelihood_of(free).terms(scores, y).loss < 0.69, 0, w).sum()

    possible = jnp.isfinite(value) & (jnp.any(lam == 0) | (value < 1e-3))
    separable = if_any_lane(
        possible, lambda: rows.mean(doubtful, width=len(free)) == 0, jnp.array(False)
    )
    # A class with no rows is separated from the rest by its intercept alone, at any penalty.
    members = one_hot(rows.y, max(len(coef), 2)) & (rows.weights > 0)
    lacks_a_class = jnp.isfinite(value) & ~members.any(axis=1).all()
    return separable | lacks_a_class


def rebuild(rows: Rows, lam: Array, found: Optimum) -> tuple[Array, Array, Array]:
    """``coef``, ``intercept`` and the objective, differentiable in ``rows`` and ``lam``."""
    theta = jnp.column_stack([found.coef, found.middle])
    exact = _newton_is_cheap(rows, theta.size)
    problem = CrossEntropy.of(rows.shifted() if exact else rows.shifted_together(), lam)
    frozen = lax.stop_gradient(problem)
    curvature = frozen.evaluate(theta)[2]
    precondition: Callable[[Array, Array], Array]
    if exact:
        hessian = frozen.hessian(theta)
        inverse = cholesky_inverse(hessian, 100 * epsilon(theta) * jnp.diagonal(hessian))

        def precondition(_: Array, b: Array) -> Array:
            return inverse(b.reshape(1, -1)).reshape(b.shape)
    else:
        precondition = frozen.preconditioner()

    def condition(theta: Array) -> Array:
        pin = curvature * frozen.scale**2 * (theta - balanced(theta))
        return problem.evaluate(theta)[1] + pin

    theta = root(
        condition,
        theta,
        lambda matvec, b: conjugate_gradients(matvec, b, lambda r: precondition(curvature, r)),
    )
    return *problem.from_theta(theta), problem.evaluate(theta)[0]

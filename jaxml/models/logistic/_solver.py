"""Minimising the cross-entropy, and differentiating the minimum.

A small problem takes Newton steps. A larger one takes L-BFGS steps, in which all lanes share two
matrix products a pass. A lane that has spent the price of a few Hessians without converging
finishes alone with Newton steps, if its Hessian fits in memory.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxml.core.blocks import lanes_at_once
from jaxml.core.checks import Check, non_negative
from jaxml.core.fit import Status
from jaxml.core.implicit import Operator, root
from jaxml.core.inputs import as_option
from jaxml.core.lanes import if_any_lane, in_chunks, lane_by_lane
from jaxml.core.linalg import cholesky_inverse, conjugate_gradients, einsum, epsilon, max_norm
from jaxml.core.rows import Rows
from jaxml.core.types import PyTree, ScalarLike
from jaxml.models._likelihood import one_hot
from jaxml.models.logistic._cross_entropy import CrossEntropy, balanced, likelihood_of
from jaxml.optimize.descent import Point, descend
from jaxml.optimize.directions import lbfgs, newton

# Multiplications in a Newton step that is cheap enough for every lane to take.
_CHEAP_NEWTON = 2_000_000
# The most parameters for which a Hessian is ever formed.
_LARGEST_HESSIAN = 2048
# A row whose loss is under log 2, by a margin for rounding, is on the right side.
_RIGHT_SIDE = 0.69


class Stopping(NamedTuple):
    """When to stop.

    Attributes:
        rounding_allowed: How much of the gradient's own rounding to add to ``tol``: 1 or 0.
    """

    tol: Array
    rounding_allowed: Array
    max_iter: Array

    @classmethod
    def of(cls, dtype: DTypeLike, tol: ScalarLike | None, max_iter: ScalarLike) -> "Stopping":
        """From the user's options."""
        rounding_allowed = 0
        if tol is None:
            tol = 1e-12 if dtype == jnp.float64 else 1e-8
            rounding_allowed = 1
        return cls(
            as_option("tol", tol, dtype),
            as_option("tol", rounding_allowed, dtype),
            as_option("max_iter", max_iter, dtype),
        )

    def checks(self) -> list[Check]:
        """The conditions on them."""
        return [non_negative("tol", self.tol), non_negative("max_iter", self.max_iter)]


class Coefficients(NamedTuple):
    """Shapes ``(outputs, d)`` and ``(outputs,)``."""

    coef: Array
    intercept: Array


class Optimum(NamedTuple):
    """Where a solver ended. ``mean_score`` is the score of the mean row."""

    coefficients: Coefficients
    mean_score: Array
    value: Array
    n_iter: Array
    status: Array


class Attempt(NamedTuple):
    """The end of the steps that all lanes take together, and whether this one must go on alone."""

    found: Optimum
    unfinished: Array


def most_newton_rows(size: int) -> int:
    """The most rows for which a problem with this many parameters takes Newton steps."""
    return _CHEAP_NEWTON // size**2 - size


def attempt(rows: Rows, lam: Array, start: Coefficients, stop: Stopping, valid: Array) -> Attempt:
    """Solve one binary or softmax problem, as far as the usual route can."""
    size = _size(start)
    if _newton_is_cheap(rows, size):
        by_newton = in_chunks(_by_newton, lanes_at_once((len(rows.X) + size) * size))
        return Attempt(by_newton(rows, lam, start, stop, valid), unfinished=jnp.array(False))

    problem = CrossEntropy.of(rows.shifted_together(), lam)
    is_far = problem.is_far_from_shift
    has_hessian = size <= _LARGEST_HESSIAN
    budget = jnp.minimum(stop.max_iter, 40 + size) if has_hessian else stop.max_iter
    found = _minimise(problem, start, stop._replace(max_iter=budget), valid & ~is_far, exact=False)
    is_slow = has_hessian & (found.status != Status.CONVERGED) & (found.n_iter < stop.max_iter)
    return Attempt(found, unfinished=valid & (is_far | is_slow))


def finish(rows: Rows, lam: Array, attempted: Attempt, stop: Stopping) -> Optimum:
    """Take an unfinished lane on alone, with a shift of its own."""
    found, unfinished = attempted
    if _newton_is_cheap(rows, _size(found.coefficients)):
        return found
    return lane_by_lane(unfinished, _alone, found, rows, lam, stop, found)


def separates(rows: Rows, lam: Array, found: Coefficients, value: Array) -> Array:
    """Whether the unpenalised parameters alone put every row right, so that no optimum exists."""
    unpenalised = jnp.where(lam == 0, found.coef, 0)
    outputs = len(unpenalised)

    def weight_in_doubt(x: Array, y: Array, w: Array) -> Array:
        scores = einsum("kd,nd->kn", unpenalised, x) + found.intercept[:, None]
        losses = likelihood_of(unpenalised).terms(scores, y).loss
        return jnp.where(losses < _RIGHT_SIDE, 0, w).sum()

    def all_are_right() -> Array:
        return rows.mean(weight_in_doubt, width=outputs) == 0

    possible = jnp.isfinite(value) & (jnp.any(lam == 0) | (value < 1e-3))
    separable = if_any_lane(possible, all_are_right, jnp.array(False))
    # A class with no rows is separated from the rest by its intercept alone, at any penalty.
    members = one_hot(rows.y, max(outputs, 2)) & (rows.weights > 0)
    lacks_a_class = jnp.isfinite(value) & ~members.any(axis=1).all()
    return separable | lacks_a_class


def rebuild(rows: Rows, lam: Array, found: Optimum) -> tuple[Coefficients, Array]:
    """The coefficients and the objective, differentiable in ``rows`` and ``lam``."""
    theta = jnp.column_stack([found.coefficients.coef, found.mean_score])
    exact = _newton_is_cheap(rows, theta.size)
    problem = CrossEntropy.of(rows.shifted() if exact else rows.shifted_together(), lam)
    frozen = lax.stop_gradient(problem)
    _, _, curvature = frozen.evaluate(theta)
    precondition = _inverse_hessian(frozen, theta) if exact else frozen.preconditioner()

    def condition(theta: Array) -> Array:
        _, gradient, _ = problem.evaluate(theta)
        # Softmax ignores what the classes share, so without this the root would not be unique.
        pin = curvature * frozen.scale**2 * (theta - balanced(theta))
        return gradient + pin

    def solve(matvec: Operator, b: Array) -> Array:
        return conjugate_gradients(matvec, b, lambda residual: precondition(curvature, residual))

    theta = root(condition, theta, solve)
    value, _, _ = problem.evaluate(theta)
    return Coefficients(*problem.from_theta(theta)), value


def _size(coefficients: Coefficients) -> int:
    return coefficients.coef.size + coefficients.intercept.size


def _newton_is_cheap(rows: Rows, size: int) -> bool:
    return len(rows.X) <= most_newton_rows(size)


def _by_newton(
    rows: Rows, lam: Array, start: Coefficients, stop: Stopping, valid: Array
) -> Optimum:
    return _minimise(CrossEntropy.of(rows.shifted(), lam), start, stop, valid, exact=True)


def _alone(rows: Rows, lam: Array, stop: Stopping, earlier: Optimum) -> Optimum:
    problem = CrossEntropy.of(rows.shifted(), lam)
    start = earlier.coefficients
    remaining = stop._replace(max_iter=stop.max_iter - earlier.n_iter)
    has_hessian = _size(start) <= _LARGEST_HESSIAN
    found = _minimise(problem, start, remaining, jnp.array(True), exact=has_hessian)
    return found._replace(n_iter=earlier.n_iter + found.n_iter)


def _minimise(
    problem: CrossEntropy, start: Coefficients, stop: Stopping, valid: Array, *, exact: bool
) -> Optimum:
    """By Newton's method if ``exact``, and otherwise by preconditioned L-BFGS."""
    theta = balanced(problem.to_theta(*start))
    scale = problem.scale
    loss_of_guessing = math.log(max(len(theta), 2))

    def evaluate(theta: Array) -> Point:
        value, gradient, curvature = problem.evaluate(theta)
        # The gradient's rounding grows with the scores.
        size = jnp.minimum(jnp.linalg.norm(theta * scale), 1e4)
        tol = stop.tol + stop.rounding_allowed * epsilon(theta) * curvature * (40 + 4 * size)
        return Point(theta, value, gradient, max_norm(gradient / scale), tol, extra=curvature)

    if exact:
        method = newton(problem.hessian, theta)
    else:
        precondition = problem.preconditioner()
        method = lbfgs(lambda point, b: precondition(point.extra, b), theta)

    def turn(memory: PyTree, old: Point, new: Point) -> tuple[PyTree, Array]:
        memory, direction = method.turn(memory, old, new)
        # A start that is far worse than guessing is saturated, and its curvature says nothing.
        is_saturated = new.value > 2 * loss_of_guessing
        return memory, jnp.where(is_saturated, -new.x, direction)

    end = descend(evaluate, method._replace(turn=turn), theta, stop.max_iter, valid)
    theta = balanced(end.state.x)
    coefficients = Coefficients(*problem.from_theta(theta))
    return Optimum(coefficients, theta[:, -1], end.state.value, end.n_iter, end.status)


def _inverse_hessian(problem: CrossEntropy, theta: Array) -> Callable[[Array, Array], Array]:
    """In the form of ``CrossEntropy.preconditioner``, though it has no use for the curvature."""
    hessian = problem.hessian(theta)
    inverse = cholesky_inverse(hessian, 100 * epsilon(theta) * jnp.diagonal(hessian))
    return lambda _, b: inverse(b.reshape(1, -1)).reshape(b.shape)

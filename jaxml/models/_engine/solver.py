"""Minimising an objective: which steps to take, and when to stop.

A small problem takes Newton steps. A larger one takes quasi-Newton steps, in which all lanes share
two matrix products a pass. A lane that has spent the price of a few Hessians without converging
finishes alone with Newton steps, if its Hessian fits in memory. Under an L1 penalty each of these
steps is proximal, and a wide table takes them on a working set of its columns.

A sparse table never forms a Hessian: it takes conjugate gradients, or proximal Newton steps.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxml.core.blocks import lanes_at_once, sparse_lanes
from jaxml.core.checks import Check, non_negative
from jaxml.core.fit import Fit, Status
from jaxml.core.inputs import as_option
from jaxml.core.lanes import in_chunks, lane_by_lane
from jaxml.core.linalg import epsilon, max_norm
from jaxml.core.padding import same_route_up_to
from jaxml.core.routes import ROUTE
from jaxml.core.types import PyTree, ScalarLike
from jaxml.models._engine import conjugate, proximal
from jaxml.models._engine.problem import Coefficients, Objective, Problem
from jaxml.models._engine.proximal import Smooth
from jaxml.optimize.descent import Method, Point, descend
from jaxml.optimize.directions import lbfgs, newton

# Multiplications in a Newton step that is cheap enough for every lane to take.
_CHEAP_NEWTON = 2_000_000
# The most parameters for which a Hessian is ever formed.
LARGEST_HESSIAN = 2048
# Under an L1 penalty, a working set is quicker past this many parameters, or columns.
_LARGEST_PROXIMAL_HESSIAN = 512
_WIDEST_COVARIANCE = 1024
_MOST_SHARED_PROXIMAL_STEPS = 40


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


def most_rows(shape: tuple[int, int], outputs: int) -> int | None:
    """A ``Spec``'s, so that padding changes no route."""
    rows, columns = shape
    return same_route_up_to(rows, _most_newton_rows(outputs * (columns + 1)), columns - 1)


def newton_is_cheap(objective: Objective, size: int) -> bool:
    """Whether a problem with this many parameters takes Newton steps from the start."""
    if ROUTE.value.shares_passes or objective.is_sparse:
        return False
    return len(objective.rows.weights) <= _most_newton_rows(size)


def has_covariance(shape: tuple[int, ...]) -> bool:
    """Whether, under an L1 penalty, a table's covariance is small enough to be worth forming."""
    rows, columns = shape
    return columns <= min(rows, _WIDEST_COVARIANCE)


def is_unfinished(fit: Fit) -> Array:
    """A ``Spec``'s ``needs_fallback``, for a fit that holds its attempt."""
    return fit.info["attempt"].unfinished


def solve(
    objective: Objective,
    start: Coefficients,
    stop: Stopping,
    valid: Array,
    fallback: bool,
    attempt: Attempt | None = None,
) -> tuple[Attempt, Optimum]:
    """The steps that lanes share, unless they were taken in an earlier ``attempt``, and the end.

    With ``fallback`` an unfinished lane then goes on alone, with a shift of its own.
    """
    if attempt is None:
        attempt = _together(objective, start, stop, valid)
    found, unfinished = attempt
    has_fallback = not objective.is_sparse and not newton_is_cheap(objective, _size(start))
    if fallback and has_fallback:
        found = lane_by_lane(unfinished, _alone, found, objective, stop, found)
    return attempt, found


def _most_newton_rows(size: int) -> int:
    return _CHEAP_NEWTON // size**2 - size


def _size(coefficients: Coefficients) -> int:
    return coefficients.coef.size + coefficients.intercept.size


def _together(objective: Objective, start: Coefficients, stop: Stopping, valid: Array) -> Attempt:
    size = _size(start)
    if newton_is_cheap(objective, size):
        lanes = lanes_at_once((len(objective.rows.weights) + size) * size)
        found = in_chunks(_by_newton, lanes)(objective, start, stop, valid)
        return Attempt(found, unfinished=jnp.array(False))

    problem = Problem.of(objective, shared_shift=True)
    theta = problem.to_theta(start)
    if objective.is_sparse:
        found = in_chunks(_by_products, sparse_lanes())(problem, theta, stop, valid)
        return Attempt(found, unfinished=jnp.array(False))

    passes: int | None
    if objective.penalty.l1 is None:
        method = _lbfgs(problem, theta)
        passes = 40 + size if size <= LARGEST_HESSIAN else None
    elif has_covariance(problem.design.shape):
        method = proximal.quasi_newton(problem, theta)
        passes = _MOST_SHARED_PROXIMAL_STEPS
    else:
        method = proximal.on_working_set(problem)
        passes = None
    budget = stop.max_iter if passes is None else jnp.minimum(stop.max_iter, passes)
    is_far = problem.is_far_from_shift
    found = _minimise(problem, method, theta, stop._replace(max_iter=budget), valid & ~is_far)
    has_steps_left = (found.status != Status.CONVERGED) & (found.n_iter < stop.max_iter)
    is_slow = has_steps_left & (passes is not None)
    return Attempt(found, unfinished=valid & (is_far | is_slow))


def _by_newton(objective: Objective, start: Coefficients, stop: Stopping, valid: Array) -> Optimum:
    """As far as the size allows."""
    problem = Problem.of(objective, shared_shift=False)
    theta = problem.to_theta(start)
    if objective.penalty.l1 is not None:
        has_hessian = theta.size <= _LARGEST_PROXIMAL_HESSIAN
        method = proximal.newton(problem) if has_hessian else proximal.matrix_free(problem)
    elif theta.size <= LARGEST_HESSIAN:
        method = newton(problem.hessian, theta)
    else:
        method = _lbfgs(problem, theta)
    return _minimise(problem, method, theta, stop, valid)


def _by_products(problem: Problem, theta: Array, stop: Stopping, valid: Array) -> Optimum:
    is_smooth = problem.objective.penalty.l1 is None
    method = conjugate.rounds(problem) if is_smooth else proximal.on_sparse_table(problem)
    return _minimise(problem, method, theta, stop, valid)


def _alone(objective: Objective, stop: Stopping, earlier: Optimum) -> Optimum:
    remaining = stop._replace(max_iter=stop.max_iter - earlier.n_iter)
    found = _by_newton(objective, earlier.coefficients, remaining, jnp.array(True))
    return found._replace(n_iter=earlier.n_iter + found.n_iter)


def _lbfgs(problem: Problem, theta: Array) -> Method:
    precondition = problem.preconditioner()
    return lbfgs(lambda point, b: precondition(point.extra.curvature, b), theta)


def _minimise(
    problem: Problem, method: Method, theta: Array, stop: Stopping, valid: Array
) -> Optimum:
    objective = problem.objective
    scale = problem.scale
    is_smooth = objective.penalty.l1 is None
    is_cross_entropy = objective.typical is None
    unit = 1 if objective.typical is None else objective.typical.residual
    weighted_rows = jnp.count_nonzero(objective.rows.weights)
    loss_of_guessing = math.log(max(len(theta), 2))

    def evaluate(theta: Array) -> Point:
        value, smooth, typical = problem.evaluate(theta, frozen=True)
        # The line search and the stopping test see the least subgradient, where there is a kink.
        gradient = smooth if is_smooth else problem.kinks.least_subgradient(theta, smooth)
        # The gradient's rounding grows with the scores.
        pull = jnp.minimum(
            typical.curvature * jnp.linalg.norm(theta * scale), 1e4 * typical.residual
        )
        rounding = epsilon(theta) * (40 * typical.residual + 4 * pull)
        if not is_smooth:
            needed = objective.penalty.resolution(theta[:, :-1], scale[:-1], weighted_rows)
            rounding = jnp.minimum(rounding, needed)
        tol = stop.tol * unit + stop.rounding_allowed * rounding
        extra = Smooth(None if is_smooth else smooth, typical.curvature)
        return Point(theta, value, gradient, max_norm(gradient / scale), tol, extra)

    def turn(memory: PyTree, old: Point, new: Point) -> tuple[PyTree, Array]:
        memory, direction = method.turn(memory, old, new)
        # A start that is far worse than guessing is saturated, and its curvature says nothing.
        is_saturated = is_cross_entropy & (new.value > 2 * loss_of_guessing)
        return memory, jnp.where(is_saturated, -new.x, direction)

    end = descend(evaluate, method._replace(turn=turn), theta, stop.max_iter, valid)
    theta = problem.balanced(end.state.x)
    return Optimum(problem.from_theta(theta), theta[:, -1], end.state.value, end.n_iter, end.status)

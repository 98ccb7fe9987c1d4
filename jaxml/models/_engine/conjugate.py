"""The steps on a sparse table: rounds of nonlinear conjugate gradients, with exact line searches.

Scores are linear in the coefficients, so one product serves a whole line, and a second gives the
next gradient. For least squares this is the usual linear method. A round keeps running scores,
which drift, so the solver judges its end from fresh ones.

A sparse product costs about as much as a few passes over the coefficients. L-BFGS makes dozens of
those for each product, and Newton's method needs twice the products.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.core.linalg import inner, max_norm, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.models._engine.design import SparseDesign, finite_terms, row_curvatures
from jaxml.models._engine.problem import Problem
from jaxml.optimize.descent import Method, Point

# Rare columns have little curvature but the penalty's, which makes them one easy cluster. The whole
# diagonal would scatter it, so only this share is used (Hsia, Chiang and Lin, 2018).
_SHARE_OF_DIAGONAL = 0.1
# Columns whose entries are within this factor of the usual size count as being of that size.
_ALIKE = 16
# A penalty settles ties by itself if it is this share of a usual column's curvature.
_DECISIVE_PENALTY = 0.1
_MOST_STEPS_A_ROUND = 2000
# A round ends at this share of its first error, before the drift can matter.
_ROUND_REDUCTION = 1e-5
# A line search ends at this share of its first slope.
_LEVEL = 0.02
_MOST_TRIALS = 30


class _Descent(NamedTuple):
    """``size`` is that of the ``gradient``, as the preconditioner measures it."""

    step: Array
    scores: Array
    gradient: Array
    size: Array
    direction: Array


class _Bracket(NamedTuple):
    """A length to try, and those known to be too short and too long."""

    length: Array
    short: Array
    long: Array


def rounds(problem: Problem) -> Method:
    """Each direction is a whole round."""

    def turn(memory: None, _: Point, new: Point) -> tuple[None, Array]:
        return memory, _round(problem, new)

    return Method(None, turn)


def _round(problem: Problem, point: Point) -> Array:
    rows = problem.design.rows
    shares = rows.weights / rows.total
    scale = problem.scale
    gain = 1 / or_one(_diagonal(problem, point.extra.curvature))
    tol = jnp.maximum(0.8 * point.tol, _ROUND_REDUCTION * point.error)

    def advance(old: _Descent, _: Array) -> tuple[_Descent, Progress]:
        change = problem.scores(old.direction)
        length = _line_search(problem, point.x + old.step, old, change)
        step = old.step + length * old.direction
        scores = old.scores + length * change
        terms = finite_terms(problem.objective.likelihood, scores, rows.y, rows.weights, True)
        gradient = problem.pull_back(shares * terms.residual) + problem.ridge * (point.x + step)

        # Polak and Ribiere's rule.
        scaled = problem.balanced(gain * gradient)
        size = inner(gradient, scaled)
        carried = jnp.maximum(size - inner(old.gradient, scaled), 0) / or_one(old.size)
        new = _Descent(step, scores, gradient, size, carried * old.direction - scaled)
        return new, Progress(max_norm(gradient / scale), tol, stalled=length == 0)

    scaled = problem.balanced(gain * point.gradient)
    size = inner(point.gradient, scaled)
    start = _Descent(jnp.zeros_like(scaled), problem.scores(point.x), point.gradient, size, -scaled)
    return iterate(advance, start, _MOST_STEPS_A_ROUND, point.error > point.tol).state.step


def _line_search(problem: Problem, theta: Array, state: _Descent, change: Array) -> Array:
    """Where the slope along the direction is level, by Newton's method within a bracket."""
    rows = problem.design.rows
    likelihood = problem.objective.likelihood
    weighted_change = rows.weights / rows.total * change
    penalty_slope = inner(problem.ridge * theta, state.direction)
    penalty_curvature = inner(problem.ridge * state.direction, state.direction)
    first_slope = inner(state.gradient, state.direction)

    def attempt(old: _Bracket, _: Array) -> tuple[_Bracket, Progress]:
        scores = state.scores + old.length * change
        residual = finite_terms(likelihood, scores, rows.y, rows.weights, True).residual
        slope = inner(weighted_change, residual) + penalty_slope + old.length * penalty_curvature
        slope = jnp.where(old.length > 0, jnp.nan_to_num(slope, nan=jnp.inf), first_slope)
        by_row = row_curvatures(likelihood, scores, rows.y, rows.weights)
        curvature = inner(weighted_change, likelihood.curvature_times(by_row, change))
        newton = old.length - slope / (curvature + penalty_curvature)

        short = jnp.where(slope < 0, old.length, old.short)
        long = jnp.where(slope < 0, old.long, old.length)
        # Far past the minimum of an exponential, Newton's method creeps back.
        is_sound = (newton > short) & (newton < long) & (slope < -2 * first_slope)
        between = jnp.where(short > 0, jnp.sqrt(short) * jnp.sqrt(long), long / 16)
        guess = jnp.where(long < jnp.inf, between, jnp.maximum(4 * short, 1))
        is_level = jnp.abs(slope) <= _LEVEL * jnp.abs(first_slope)
        length = jnp.where(is_level, old.length, jnp.where(is_sound, newton, guess))
        new = _Bracket(length, jnp.where(is_level, length, short), long)
        return new, Progress(error=jnp.where(is_level, 0, 1), tol=0)

    zero = jnp.zeros_like(first_slope)
    start = _Bracket(zero, zero, zero + jnp.inf)
    return iterate(attempt, start, _MOST_TRIALS, first_slope < 0).state.short


def _diagonal(problem: Problem, curvature: Array) -> Array:
    """The preconditioner."""
    squares = problem.square
    # The residuals of a cross-entropy, and with them the tolerance, shrink with the penalty.
    if problem.objective.typical is not None:
        level, even = _even_squares(problem)
        penalty_decides = problem.objective.penalty.lam > _DECISIVE_PENALTY * curvature * level
        squares = jnp.where(penalty_decides, squares, even)
    return problem.ridge + _SHARE_OF_DIAGONAL * curvature * jnp.append(squares, 1)


def _even_squares(problem: Problem) -> tuple[Array, Array]:
    """One mean square for all columns of a like size, and what stands for each column's own.

    Steps then stay in the span of the rows, so of answers that nearly tie the shortest is found.
    A weak penalty could not pull them back there before the gradient looked small.
    """
    assert isinstance(problem.design, SparseDesign)
    sizes, _ = problem.design.entries()
    occupied = or_one(jnp.count_nonzero(sizes).astype(sizes.dtype))
    usual = jnp.exp(jnp.log(or_one(sizes)).sum() / occupied)
    relative = or_one(sizes / usual)
    excess = (relative / jnp.clip(relative, 1 / _ALIKE, _ALIKE)) ** 2
    is_alike = excess == 1
    level = or_one(jnp.where(is_alike, problem.square, 0).sum() / occupied)
    return level, level * excess

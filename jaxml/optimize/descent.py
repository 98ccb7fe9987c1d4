"""Descent with a safeguarded step, at exactly one evaluation an iteration.

A line search nested in the loop would make every lane wait for the slowest. Here a lane whose
step is refused tries a shorter one while the others move on.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxml.core.lanes import if_any_lane, select
from jaxml.core.linalg import epsilon, inner
from jaxml.core.loop import Outcome, Progress, iterate
from jaxml.core.types import PyTree

# Evaluations in a row that improve neither the value nor the error, before giving up.
_PATIENCE = 50
# The most steps along one direction.
_MOST_STEPS_ON_A_LINE = 8
# Armijo's condition: a step must bring this share of the fall that the slope promised.
_SUFFICIENT_DECREASE = 1e-4


class Point(NamedTuple):
    """An evaluation of the objective.

    Attributes:
        x, value, gradient: Where, and what was found.
        error, tol: The stopping test, ``error <= tol``.
        extra: Whatever else the method wants from the evaluation.
    """

    x: PyTree
    value: Array
    gradient: PyTree
    error: Array
    tol: PyTree
    extra: PyTree = None


Evaluate: TypeAlias = Callable[[Array], Point]


class Method(NamedTuple):
    """A choice of direction.

    Attributes:
        memory: What it carries from one direction to the next.
        turn: From ``(memory, old point, new point)`` to the next memory and direction.
        slope_range: Wolfe's curvature condition: it turns once the slope along the line, as a
            share of the first, is in this range. With None it turns after every step that falls,
            which suits a direction of about the right length.
    """

    memory: PyTree
    turn: Callable[[PyTree, Point, Point], tuple[PyTree, Array]]
    slope_range: tuple[float, float] | None = None


class Step(NamedTuple):
    """What one step did.

    Attributes:
        trial: The point evaluated, whether or not it was accepted.
        settled: Whether it finished a whole move, whose size says something of convergence.
        stalled: Whether further steps are of no use.
    """

    trial: Point
    settled: Array | bool = True
    stalled: Array | bool = False


class Stepper(NamedTuple):
    """An optimiser.

    Attributes:
        state: The first. Every state has its current ``point``.
        advance: From a state and the step's number to the next state.
        next_x: Where ``advance`` will evaluate the objective, if that is one place.
    """

    state: PyTree
    advance: Callable[[PyTree, Array], tuple[PyTree, Step]]
    next_x: Callable[[PyTree], Array] | None = None


class StallDetector(NamedTuple):
    """The least value and error so far, and the steps since either improved."""

    value: Array
    error: Array
    idle: Array

    @classmethod
    def none(cls, dtype: DTypeLike) -> "StallDetector":
        """Before the first step."""
        return cls(jnp.array(jnp.inf, dtype), jnp.array(jnp.inf, dtype), jnp.int32(0))

    def after(self, point: Point) -> "StallDetector":
        """Counting this point."""
        lower = point.value + _rounding(point.value) < self.value
        closer = point.error < 0.995 * self.error
        return StallDetector(
            jnp.where(lower, point.value, self.value),
            jnp.where(closer, point.error, self.error),
            jnp.where(lower | closer, 0, self.idle + 1),
        )

    @property
    def stalled(self) -> Array:
        """Whether to give up."""
        return self.idle >= _PATIENCE


class _Line(NamedTuple):
    """Where the search along a direction began, and the steps accepted since."""

    origin: Point
    steps: Array


class _Search(NamedTuple):
    """``line`` is None for a method with no curvature condition."""

    point: Point
    memory: PyTree
    direction: Array
    length: Array
    stall: StallDetector
    line: _Line | None


def blank_point(evaluate: Evaluate, start: Array) -> Point:
    """A place-holder at ``start`` for the evaluation that step 0 makes."""
    shapes = jax.eval_shape(evaluate, start)
    return jax.tree.map(jnp.zeros_like, shapes)._replace(x=start)


def line_search(evaluate: Evaluate, method: Method, start: Array) -> Stepper:
    """Follow a method's directions. The point only ever moves downhill."""
    evaluate = jax.jit(evaluate)  # so that finding its shapes and calling it share one trace

    def next_x(search: _Search) -> Array:
        return search.point.x + search.length * search.direction

    def advance(search: _Search, i: Array) -> tuple[_Search, Step]:
        old = search.point
        trial = evaluate(next_x(search))
        old_slope = search.length * inner(old.gradient, search.direction)
        new_slope = search.length * inner(trial.gradient, search.direction)
        accepted = (i == 0) | _is_acceptable(old, trial, old_slope, new_slope)
        point = select(accepted, trial, old)

        # Aim for where the slope would cross zero; fmax turns a NaN into the shortest step.
        crossing = old_slope / (old_slope - new_slope)
        length = search.length * jnp.minimum(jnp.fmax(crossing, 0.1), 0.5)
        stall = search.stall.after(point)
        origin = old
        turns = accepted
        settled = accepted
        line = search.line
        if method.slope_range and line:
            origin = line.origin
            flat = _is_flat(origin, trial, search.direction, method.slope_range)
            turns = accepted & (flat | (line.steps >= _MOST_STEPS_ON_A_LINE))
            has_fallen = origin.value - point.value > _rounding(point.value)
            settled = turns & (flat | has_fallen)
            growth = jnp.where(new_slope > old_slope, jnp.minimum(crossing - 1, 100), 10)
            length = jnp.where(accepted, search.length * growth, length)
            steps = jnp.where(accepted, line.steps + 1, line.steps)
            line = _Line(select(turns, point, origin), jnp.where(turns, 0, steps))
            # Creeping by the last digit of x lowers the value for ever, and gets nowhere.
            creeps = jnp.all(jnp.abs(point.x - old.x) <= _rounding(old.x))
            stall = stall._replace(idle=jnp.where(creeps, search.stall.idle + 1, stall.idle))

        turns |= old_slope > 0  # No step along a line that climbs would ever be accepted.
        memory, direction = if_any_lane(
            turns & (point.error > point.tol),
            lambda: method.turn(search.memory, origin, point),
            (search.memory, search.direction),
        )
        length = jnp.where(turns, 1, length)
        step = Step(trial, settled, stall.stalled)
        return _Search(point, memory, direction, length, stall, line), step

    blank = blank_point(evaluate, start)
    first = _Search(
        point=blank,
        memory=method.memory,
        direction=jnp.zeros_like(start),
        length=jnp.zeros((), start.dtype),
        stall=StallDetector.none(start.dtype),
        line=_Line(blank, jnp.int32(0)) if method.slope_range else None,
    )
    return Stepper(first, advance, next_x)


def descend(
    evaluate: Evaluate, method: Method, start: Array, max_iter: ArrayLike, valid: ArrayLike = True
) -> Outcome[Point]:
    """Search until a point passes its own test. The outcome's state is the last point accepted."""
    stepper = line_search(evaluate, method, start)

    def step(search: _Search, i: Array) -> tuple[_Search, Progress]:
        search, taken = stepper.advance(search, i)
        return search, Progress(search.point.error, search.point.tol, taken.stalled)

    end = iterate(step, stepper.state, max_iter, valid)
    return Outcome(end.state.point, end.n_iter, end.status)


def _rounding(x: Array) -> Array:
    """A change in ``x`` that may be no more than its rounding."""
    return 4 * epsilon(x) * jnp.abs(x)


def _is_acceptable(old: Point, trial: Point, old_slope: Array, new_slope: Array) -> Array:
    rise = trial.value - old.value
    value_falls = rise <= _SUFFICIENT_DECREASE * old_slope
    # Near the optimum a fall is lost in the value's rounding, but the slopes still show it.
    is_level = rise <= epsilon(old.x) ** 0.5 * jnp.abs(old.value)
    slopes_fall = is_level & (new_slope <= -0.8 * old_slope)
    # XLA computes a reduction once. Anything cheaper it may repeat for each use, rounding
    # differently, so that one part of the state takes a step that another refuses.
    sound = jnp.all((value_falls | slopes_fall) & jnp.isfinite(trial.gradient))
    return sound & jnp.isfinite(trial.error)


def _is_flat(
    origin: Point, trial: Point, direction: Array, slope_range: tuple[float, float]
) -> Array:
    least, most = slope_range
    first_slope = inner(origin.gradient, direction)
    share = jnp.where(first_slope == 0, 0, inner(trial.gradient, direction) / first_slope)
    return (share >= least) & (share <= most)

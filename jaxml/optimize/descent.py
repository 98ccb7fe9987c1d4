"""Descent with a safeguarded step, at exactly one evaluation an iteration.

A line search nested in the loop would make every lane wait for the slowest. Here a lane whose
step is refused tries a shorter one while the others move on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxml.core.lanes import if_any_lane, select
from jaxml.core.linalg import epsilon, inner
from jaxml.core.loop import Outcome, Progress, iterate

# Evaluations in a row that improve neither the value nor the error, before giving up.
_PATIENCE = 50
# The most steps along one direction.
_STRIDES = 8


class Point(NamedTuple):
    """An evaluation of the objective.

    Attributes:
        x, value, gradient: Where, and what was found.
        error, tol: The stopping test, ``error <= tol``.
        extra: Whatever else the method wants from the evaluation.
    """

    x: Any
    value: Array
    gradient: Any
    error: Array
    tol: Any
    extra: Any = None


Evaluate = Callable[[Array], Point]


class Method(NamedTuple):
    """A choice of direction: ``turn(memory, old, new)`` gives the next memory and direction.

    It turns once the slope along the line, as a share of the first, is within ``flat``. With None
    it turns after every step that falls, which suits a direction of about the right length.
    """

    memory: Any
    turn: Callable[[Any, Point, Point], tuple[Any, Array]]
    flat: tuple[float, float] | None = None


class Step(NamedTuple):
    """What one step did.

    Attributes:
        trial: The point evaluated, whether or not it was accepted.
        settled: Whether it finished a whole move, whose size says something of convergence.
        stalled: Whether further steps are of no use.
    """

    trial: Point
    settled: Any = True
    stalled: Any = False


class Stepper(NamedTuple):
    """An optimiser. ``advance(state, i)`` takes a step; every state has its current ``point``."""

    state: Any
    advance: Callable[[Any, Array], tuple[Any, Step]]


class StallDetector(NamedTuple):
    """The least value and error so far, and the steps since either improved."""

    value: Array
    error: Array
    idle: Array

    @classmethod
    def none(cls, dtype: Any) -> "StallDetector":
        """Before the first step."""
        return cls(jnp.array(jnp.inf, dtype), jnp.array(jnp.inf, dtype), jnp.int32(0))

    def after(self, point: Point) -> "StallDetector":
        """Counting this point."""
        lower = point.value + 4 * epsilon(point.value) * jnp.abs(point.value) < self.value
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


class _State(NamedTuple):
    point: Point
    memory: Any
    direction: Array
    length: Array
    records: StallDetector
    line: tuple[Point, Array] | None


def blank_point(evaluate: Evaluate, start: Array) -> Point:
    """A place-holder at ``start`` for the evaluation that step 0 makes."""
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate, start))._replace(x=start)


def line_search(evaluate: Evaluate, method: Method, start: Array) -> Stepper:
    """Follow a method's directions. The point only ever moves downhill."""
    eps = epsilon(start)
    evaluate = jax.jit(evaluate)  # so that finding its shapes and calling it share one trace

    def advance(state: _State, i: Array) -> tuple[_State, Step]:
        old, length = state.point, state.length
        trial = evaluate(old.x + length * state.direction)
        before, after = (length * inner(p.gradient, state.direction) for p in (old, trial))
        rise = trial.value - old.value
        # Near the optimum a fall is lost in the value's rounding, but the slopes still show it.
        falls = (rise <= 1e-4 * before) | (
            (rise <= eps**0.5 * jnp.abs(old.value)) & (after <= -0.8 * before)
        )
        # XLA computes a reduction once. Anything cheaper it may repeat for each use, rounding
        # differently, so that one part of the state takes a step that another refuses.
        sound = jnp.all(falls & jnp.isfinite(trial.gradient))
        accepted = (i == 0) | (sound & jnp.isfinite(trial.error))
        point = select(accepted, trial, old)
        # Aim for where the slope would cross zero; fmax turns a NaN into the shortest step.
        crossing = before / (before - after)
        onward = length * jnp.minimum(jnp.fmax(crossing, 0.1), 0.5)

        turns, settled, origin, line = accepted, accepted, old, None
        if method.flat and state.line:
            origin, strides = state.line
            first = inner(origin.gradient, state.direction)
            share = jnp.where(first == 0, 0, inner(trial.gradient, state.direction) / first)
            flat = (share >= method.flat[0]) & (share <= method.flat[1])
            turns = accepted & (flat | (strides >= _STRIDES))
            settled = turns & (flat | (origin.value - point.value > 4 * eps * jnp.abs(point.value)))
            further = length * jnp.where(after > before, jnp.minimum(crossing - 1, 100), 10)
            onward = jnp.where(accepted, further, onward)
            line = (select(turns, point, origin), jnp.where(turns, 0, strides + accepted))

        turns |= before > 0  # No step along a line that climbs would ever be accepted.
        memory, direction = if_any_lane(
            turns & (point.error > point.tol),
            lambda: method.turn(state.memory, origin, point),
            (state.memory, state.direction),
        )
        records = state.records.after(point)
        if method.flat:
            # Creeping by the last digit of x lowers the value for ever, and gets nowhere.
            creeps = jnp.all(jnp.abs(point.x - old.x) <= 4 * eps * jnp.abs(old.x))
            records = records._replace(idle=jnp.where(creeps, state.records.idle + 1, records.idle))
        state = _State(point, memory, direction, jnp.where(turns, 1, onward), records, line)
        return state, Step(trial, settled, records.stalled)

    blank = blank_point(evaluate, start)
    line = (blank, jnp.int32(0)) if method.flat else None
    rest = jnp.zeros_like(start), jnp.zeros((), start.dtype), StallDetector.none(start.dtype), line
    return Stepper(_State(blank, method.memory, *rest), advance)


def descend(
    evaluate: Evaluate, method: Method, start: Array, max_iter: ArrayLike, valid: ArrayLike = True
) -> Outcome[Point]:
    """Search until a point passes its own test. The outcome's state is the last point accepted."""
    stepper = line_search(evaluate, method, start)

    def step(state: _State, i: Array) -> tuple[_State, Progress]:
        state, taken = stepper.advance(state, i)
        return state, Progress(state.point.error, state.point.tol, taken.stalled)

    end = iterate(step, stepper.state, max_iter, valid)
    return Outcome(end.state.point, end.n_iter, end.status)

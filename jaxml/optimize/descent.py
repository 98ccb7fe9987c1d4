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


class Point(NamedTuple):
    """An evaluation of the objective.

    Attributes:
        x, value, gradient: Where, and what was found.
        error, tol: The stopping test, ``error <= tol``.
        extra: Whatever else the method wants from the evaluation.
    """

    x: Array
    value: Array
    gradient: Array
    error: Array
    tol: Array
    extra: Any = None


class Method(NamedTuple):
    """A choice of direction: ``turn(memory, old, new)`` gives the next memory and direction."""

    memory: Any
    turn: Callable[[Any, Point, Point], tuple[Any, Array]]


class _State(NamedTuple):
    point: Point
    memory: Any
    direction: Array
    length: Array
    least_error: Array
    idle: Array


def descend(
    evaluate: Callable[[Array], Point],
    method: Method,
    start: Array,
    max_iter: ArrayLike,
    valid: ArrayLike = True,
) -> Outcome[Point]:
    """Minimise from ``start``. The outcome's state is the last point accepted."""
    eps = epsilon(start)
    evaluate = jax.jit(evaluate)  # so that finding its shapes and calling it share one trace

    def step(state: _State, i: Array) -> tuple[_State, Progress]:
        old = state.point
        trial = evaluate(old.x + state.length * state.direction)
        before, after = (inner(p.gradient, state.direction) for p in (old, trial))
        rise = trial.value - old.value
        # Near the optimum a fall is lost in the value's rounding, but the slopes still show it.
        falls = (rise <= 1e-4 * state.length * before) | (
            (rise <= eps**0.5 * jnp.abs(old.value)) & (after <= -0.8 * before)
        )
        accepted = (i == 0) | (falls & jnp.isfinite(trial.error))
        point = select(accepted, trial, old)
        memory, direction = if_any_lane(
            accepted & (point.error > point.tol),
            lambda: method.turn(state.memory, old, point),
            (state.memory, state.direction),
        )
        # Aim for where the slope would cross zero; fmax turns a NaN into the shortest step.
        shorter = state.length * jnp.minimum(jnp.fmax(before / (before - after), 0.1), 0.5)
        record = point.error < 0.9 * state.least_error
        idle = jnp.where(record | (accepted & (rise < -4 * eps * old.value)), 0, state.idle + 1)
        least_error = jnp.where(record, point.error, state.least_error)
        state = _State(point, memory, direction, jnp.where(accepted, 1, shorter), least_error, idle)
        return state, Progress(point.error, point.tol, idle >= _PATIENCE)

    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate, start))._replace(x=start)
    zero = jnp.zeros((), start.dtype)
    state = _State(blank, method.memory, jnp.zeros_like(start), zero, zero + jnp.inf, jnp.int32(0))
    end = iterate(step, state, max_iter, valid)
    return Outcome(end.state.point, end.n_iter, end.status)

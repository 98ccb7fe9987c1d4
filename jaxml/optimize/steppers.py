"""The optimiser that settings ask for, over the whole objective or over mini-batches."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxml.core.fit import nan_where
from jaxml.core.lanes import select
from jaxml.core.linalg import max_norm
from jaxml.core.loop import repeat
from jaxml.core.shuffling import shuffled_rows
from jaxml.core.types import PyTree
from jaxml.optimize import directions
from jaxml.optimize.descent import (
    Evaluate,
    Point,
    StallDetector,
    Step,
    Stepper,
    blank_point,
    line_search,
)
from jaxml.optimize.settings import Settings

# Its matrix then takes 400 MB in float32.
_LARGEST_BFGS = 10_000

_DIRECTIONS = {
    "lbfgs": directions.plain_lbfgs,
    "bfgs": directions.bfgs,
    "cg": directions.conjugate,
    "gd": directions.steepest,
}

ValueAndGradient: TypeAlias = Callable[..., tuple[Array, PyTree]]


class Batches(NamedTuple):
    """How to deal the rows for stochastic steps. Those past ``real_rows`` are padding."""

    rows: int
    size: int
    key: Array
    real_rows: Array


class _FixedRateState(NamedTuple):
    """The point last evaluated, and the step from it that is still to be."""

    point: Point
    next_x: Array
    memory: optax.OptState
    stall: StallDetector


class _EpochState(NamedTuple):
    point: Point
    memory: optax.OptState


def full_batch(
    objective: ValueAndGradient, start: PyTree, settings: Settings, may_probe: bool = True
) -> Stepper:
    """Steps on ``objective(tree)``. The points are the tree, flattened.

    ``may_probe`` says whether an optax optimiser may evaluate it at points of its own choosing.
    """
    first, unravel = ravel_pytree(start)

    @jax.jit  # so that finding its shapes and calling it share one trace
    def evaluate(x: Array) -> Point:
        value, tree = objective(unravel(x))
        value = jnp.asarray(value, x.dtype)
        gradient, _ = ravel_pytree(tree)
        gradient = gradient.astype(x.dtype)
        error = nan_where(~jnp.isfinite(value), max_norm(gradient))
        return Point(x, value, gradient, error, tol=jnp.zeros_like(value))

    if not settings.searches:
        return _fixed_rate(evaluate, first, unravel, settings, may_probe)
    if settings.method == "bfgs" and first.size > _LARGEST_BFGS:
        raise ValueError(
            f"BFGS holds a square matrix, so it takes at most {_LARGEST_BFGS:,} parameters, not "
            f"{first.size:,}. Use method='lbfgs'."
        )
    return line_search(evaluate, _DIRECTIONS[str(settings.method)](first), first)


def _fixed_rate(
    evaluate: Evaluate,
    first: Array,
    unravel: Callable[[Array], PyTree],
    settings: Settings,
    may_probe: bool,
) -> Stepper:
    optimiser = settings.optimiser()
    # An optax optimiser may well wander, or wait for a schedule, and still get on.
    may_stall = isinstance(settings.method, str)

    def value_at(tree: PyTree) -> Array:
        if not may_probe:
            raise ValueError(
                "an optax optimiser with its own line search needs an f that JAX can trace. Use "
                "method='lbfgs'."
            )
        x, _ = ravel_pytree(tree)
        return evaluate(x).value

    def advance(state: _FixedRateState, _: Array) -> tuple[_FixedRateState, Step]:
        x = state.next_x
        point = evaluate(x)
        gradient = unravel(point.gradient)
        updates, memory = optimiser.update(
            gradient, state.memory, unravel(x), value=point.value, grad=gradient, value_fn=value_at
        )
        move, _unravel = ravel_pytree(updates)
        stall = state.stall.after(point)
        state = _FixedRateState(point, x + move.astype(x.dtype), memory, stall)
        return state, Step(point, stalled=stall.stalled & may_stall)

    memory = optimiser.init(unravel(first))
    stall = StallDetector.none(first.dtype)
    state = _FixedRateState(blank_point(evaluate, first), first, memory, stall)
    return Stepper(state, advance, next_x=lambda state: state.next_x)


def shuffled_batches(batches: Batches, epoch: Array) -> Array:
    """An epoch's shuffled row numbers, shape ``(count, size)``, padded at the end with -1.

    The real rows fall into the batches that they would without any padding.
    """
    rows, size, key, real_rows = batches
    order = shuffled_rows(jax.random.fold_in(key, epoch), real_rows, rows)
    order = jnp.where(order < real_rows, order, -1)
    return jnp.pad(order, (0, -rows % size), constant_values=-1).reshape(-1, size)


def mini_batches(
    objective: ValueAndGradient,
    penalty: Callable[[PyTree], Array],
    start: PyTree,
    settings: Settings,
    batches: Batches,
) -> Stepper:
    """Steps that are each an epoch of ``objective(tree, row_numbers, shares)``, freshly shuffled.

    The shares add up to 1, and are 0 on the padding of the last batch. The objective's gradient has
    the ``penalty`` in it, but its value does not: that costs a tenth of a step, so it is added only
    for a history or a stopping test. A point's value is its epoch's mean, and it has no gradient.
    """
    optimiser = settings.optimiser()
    dtype = jnp.result_type(*jax.tree.leaves(start))
    batches = batches._replace(size=min(batches.size, batches.rows))
    real_batches = (batches.real_rows + batches.size - 1) // batches.size

    def update(x: PyTree, memory: optax.OptState, batch: Array) -> tuple[PyTree, PyTree, Array]:
        is_real = (batch >= 0).astype(dtype)
        count = is_real.sum()
        value, gradient = objective(x, jnp.maximum(batch, 0), is_real / count)
        updates, memory = optimiser.update(gradient, memory, x, value=value + penalty(x))
        if settings.entries or settings.stop:
            value += penalty(x)
        return optax.apply_updates(x, updates), memory, value * (count / batches.real_rows)

    def advance(state: _EpochState, epoch: Array) -> tuple[_EpochState, Step]:
        row_numbers = shuffled_batches(batches, epoch)

        def visit(
            i: Array, is_real: ArrayLike, carry: tuple[PyTree, PyTree, Array]
        ) -> tuple[PyTree, PyTree, Array]:
            x, memory, values = carry
            stepped = update(x, memory, row_numbers[i])
            x, memory, value = select(is_real, stepped, (x, memory, values[i]))
            return x, memory, values.at[i].set(value)

        before = (state.point.x, state.memory, jnp.zeros(len(row_numbers), dtype))
        x, memory, values = repeat(visit, before, jnp.asarray(real_batches), len(row_numbers))
        point = _without_gradient(x, values.sum())
        return _EpochState(point, memory), Step(point)

    first = _without_gradient(start, jnp.zeros((), dtype))
    return Stepper(_EpochState(first, optimiser.init(start)), advance)


def _without_gradient(x: PyTree, value: Array) -> Point:
    """Its error says only whether the value is finite."""
    error = nan_where(~jnp.isfinite(value), jnp.zeros_like(value))
    return Point(x, value, gradient=None, error=error, tol=None)

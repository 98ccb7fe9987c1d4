"""The optimiser that settings ask for, over the whole objective or over mini-batches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxml.core.linalg import max_norm
from jaxml.core.shuffling import shuffled_rows
from jaxml.optimize import directions
from jaxml.optimize.descent import Point, StallDetector, Step, Stepper, blank_point, line_search
from jaxml.optimize.settings import Settings

# Its matrix then takes 400 MB in float32.
_LARGEST_BFGS = 10_000

_DIRECTIONS = {
    "lbfgs": directions.plain_lbfgs,
    "bfgs": directions.bfgs,
    "cg": directions.conjugate,
    "gd": directions.steepest,
}

ValueAndGradient = Callable[..., tuple[Array, Any]]


class _State(NamedTuple):
    point: Point
    memory: Any
    records: Any = None


def full_batch(objective: ValueAndGradient, start: Any, settings: Settings) -> Stepper:
    """Steps on ``objective(tree)``. The points are the tree, flattened."""
    first, unravel = ravel_pytree(start)

    @jax.jit  # so that finding its shapes and calling it share one trace
    def evaluate(x: Array) -> Point:
        value, tree = objective(unravel(x))
        value, gradient = jnp.asarray(value, x.dtype), ravel_pytree(tree)[0].astype(x.dtype)
        return Point(x, value, gradient, max_norm(gradient) + 0 * value, jnp.zeros_like(value))

    if not settings.searches:
        return _fixed_rate(evaluate, first, unravel, settings)
    if settings.method == "bfgs" and first.size > _LARGEST_BFGS:
        raise ValueError(
            f"BFGS holds a square matrix, so it takes at most {_LARGEST_BFGS:,} parameters, not "
            f"{first.size:,}. Use method='lbfgs'."
        )
    return line_search(evaluate, _DIRECTIONS[settings.method](first), first)


def _fixed_rate(
    evaluate: Callable[[Array], Point], first: Array, unravel: Callable, settings: Settings
) -> Stepper:
    optimiser = settings.optimiser()

    def value_at(tree: Any) -> Array:
        return evaluate(ravel_pytree(tree)[0]).value

    def advance(state: _State, _: Array) -> tuple[_State, Step]:
        x, memory = state.memory
        point = evaluate(x)
        gradient = unravel(point.gradient)
        extra = {"value": point.value, "grad": gradient, "value_fn": value_at}
        updates, memory = optimiser.update(gradient, memory, unravel(x), **extra)
        records = state.records.after(point)
        state = _State(point, (x + ravel_pytree(updates)[0].astype(x.dtype), memory), records)
        # An optax optimiser may well wander, or wait for a schedule, and still get on.
        stalled = records.stalled & isinstance(settings.method, str)
        return state, Step(point, stalled=stalled)

    memory = (first, optimiser.init(unravel(first)))
    return Stepper(
        _State(blank_point(evaluate, first), memory, StallDetector.none(first.dtype)), advance
    )


def shuffled_batches(key: Array, rows: int, size: int, real_rows: Array | None = None) -> Array:
    """Shuffled row numbers, shape ``(batches, size)``, padded at the end with -1.

    If only the first ``real_rows`` are real, they fall into the batches that they would alone.
    """
    if real_rows is None:
        order = jax.random.permutation(key, rows)
    else:
        order = shuffled_rows(key, real_rows, rows)
        order = jnp.where(order < real_rows, order, -1)
    return jnp.pad(order, (0, -rows % size), constant_values=-1).reshape(-1, size)


def mini_batches(
    objective: ValueAndGradient,
    penalty: Callable[[Any], Array],
    start: Any,
    settings: Settings,
    rows: int,
    batch_size: int,
    key: Array,
    real_rows: Array,
) -> Stepper:
    """Steps that are each an epoch of ``objective(tree, row_numbers, shares)``, freshly shuffled.

    The shares add up to 1, and are 0 on the padding of the last batch. The objective's gradient has
    the ``penalty`` in it, but its value does not: that costs a tenth of a step, so it is added only
    for a history or a stopping test. A point's value is its epoch's mean, and it has no gradient.
    Only the first ``real_rows`` of the ``rows`` are visited.
    """
    optimiser = settings.optimiser()
    dtype = jnp.result_type(*jax.tree.leaves(start))
    batch_size = min(batch_size, rows)
    real_batches = (real_rows + batch_size - 1) // batch_size

    def update(carry: tuple[Any, Any], batch: Array) -> tuple[tuple[Any, Any], Array]:
        x, memory = carry
        real = (batch >= 0).astype(dtype)
        value, gradient = objective(x, jnp.maximum(batch, 0), real / real.sum())
        updates, memory = optimiser.update(gradient, memory, x, value=value + penalty(x))
        value += penalty(x) if settings.entries or settings.stop else 0
        return (optax.apply_updates(x, updates), memory), value * (real.sum() / real_rows)

    def advance(state: _State, i: Array) -> tuple[_State, Step]:
        batches = shuffled_batches(jax.random.fold_in(key, i), rows, batch_size, real_rows)

        def visit(number: Array, progress: tuple[Any, Array]) -> tuple[Any, Array]:
            carry, values = progress
            carry, value = update(carry, batches[number])
            return carry, values.at[number].set(value)

        before = ((state.point.x, state.memory), jnp.zeros(len(batches), dtype))
        (x, memory), values = lax.fori_loop(0, real_batches, visit, before)
        point = Point(x, values.sum(), None, 0 * values.sum(), None)
        return _State(point, memory), Step(point)

    zero = jnp.zeros((), dtype)
    return Stepper(_State(Point(start, zero, None, zero, None), optimiser.init(start)), advance)

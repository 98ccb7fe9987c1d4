"""Moving every coefficient of a working set at once, by accelerated projected gradient steps.

A step takes about as many kernels as one move of SMO, which changes only two. That suits an
accelerator, where the time goes on launching kernels.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.linalg import epsilon, inner, matmul, or_one
from jaxml.models.svm._box import Box

STEPS = 96
_POWER_STEPS = 8


class _State(NamedTuple):
    """The ``change`` so far, where momentum takes it, and the steps in a row that have had that."""

    change: Array
    ahead: Array
    streak: Array


def descend(matrix: Array, box: Box, coef: Array, wanted: Array) -> tuple[Array, Array]:
    """The coefficients after ``STEPS`` steps and the objective's fall; or as they were, and 0."""
    # A constant added to every wanted intercept moves nothing, and would only cost digits.
    wanted -= box.intercept(coef, wanted)
    room_below = box.low - coef
    room_above = box.high - coef
    movable = room_above > room_below
    # With each row's step scaled to its own curvature, a row of large values holds up no other.
    scale = jnp.where(movable, 1 / or_one(_distances_from_mean(matrix, movable)), 0)
    rate = scale / (1.2 * _largest_curvature(matrix, scale))

    def step(state: _State, _: None) -> tuple[_State, None]:
        change, ahead, streak = state
        target = ahead + rate * (wanted - matmul(matrix, ahead))
        new = _nearest_feasible(target, rate, room_below, room_above)
        # Momentum starts afresh once it points uphill (O'Donoghue and Candes, 2015).
        is_uphill = inner((ahead - new) / or_one(rate), new - change) > 0
        streak = jnp.where(is_uphill, 0, streak + 1)
        return _State(new, new + streak / (streak + 3) * (new - change), streak), None

    zeros = jnp.zeros_like(coef)
    (change, _, _), _ = lax.scan(step, _State(zeros, zeros, zeros[0]), length=STEPS, unroll=4)
    fall = inner(change, wanted - matmul(matrix, change) / 2)
    # A step to a bound lands on it exactly.
    moved = jnp.where(change == room_above, box.high, jnp.clip(coef + change, box.low, box.high))
    moved = jnp.where(change == room_below, box.low, moved)
    keeps_sum = jnp.abs(change.sum()) <= 64 * epsilon(change) * jnp.abs(change).sum()
    is_better = (fall > 0) & keeps_sum
    return jnp.where(is_better, moved, coef), jnp.where(is_better, fall, 0)


def _distances_from_mean(matrix: Array, movable: Array) -> Array:
    """Each row's squared distance in the kernel's space, plus their mean, so that none is 0."""
    shares = movable.astype(matrix.dtype) / or_one(movable.sum(dtype=matrix.dtype))
    with_mean = matmul(matrix, shares)
    distances = jnp.diagonal(matrix) - 2 * with_mean + inner(shares, with_mean)
    return distances + inner(shares, distances)


def _largest_curvature(matrix: Array, scale: Array) -> Array:
    """Of the scaled matrix, among changes that sum to 0, by the power method."""
    root = jnp.sqrt(scale)
    normal = root / jnp.sqrt(or_one(scale.sum()))

    def flattened(vector: Array) -> Array:
        return vector - inner(vector, normal) * normal

    def step(vector: Array, _: None) -> tuple[Array, Array]:
        image = flattened(root * matmul(matrix, root * flattened(vector)))
        length = or_one(jnp.linalg.norm(image))
        return image / length, length

    irregular = jnp.sin(jnp.arange(len(scale), dtype=scale.dtype) ** 2)
    _, lengths = lax.scan(step, irregular, length=_POWER_STEPS)
    return lengths[-1]


def _nearest_feasible(target: Array, rate: Array, low: Array, high: Array) -> Array:
    """``clip(target - rate * shift, low, high)``, for the shift that makes it sum to 0.

    The sum falls along straight lines, between the shifts that take a row to a bound.
    """
    corners = (jnp.stack([target - low, target - high]) / or_one(rate)).ravel()
    sums = jnp.clip(target - rate * corners[:, None], low, high).sum(axis=1)
    is_before = sums >= 0
    before = jnp.where(is_before, corners, -jnp.inf).max()
    after = jnp.where(is_before, jnp.inf, corners).min()
    between = jnp.clip(target - rate * (before + after) / 2, low, high)
    is_free = (between > low) & (between < high)
    slope = jnp.where(is_free, rate, 0).sum()
    sum_at_zero = jnp.where(is_free, target, between).sum()
    shift = jnp.where(slope > 0, sum_at_zero / or_one(slope), before)
    return jnp.clip(target - rate * shift, low, high)

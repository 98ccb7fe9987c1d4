"""Minimising a quadratic plus an L1 penalty, by accelerated proximal descent with restarts.

A step is one product with the Hessian and a soft threshold, so lanes that share a Hessian share one
matrix product. Coordinate descent takes fewer operations, but one at a time.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.implicit import Operator
from jaxml.core.lanes import select
from jaxml.core.linalg import epsilon, inner, max_norm, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.models._engine.penalty import Kinks

# Tests and restarts cost more than a step, so they come only after this many.
_STEPS_IN_A_ROW = 8
_MOST_TESTS = 1000
_POWER_STEPS = 8
# An error this many times the first shows that the steps are too long.
_DIVERGING = 30


class Curvature(NamedTuple):
    """A Hessian, as its product with a step and its diagonal."""

    times: Operator
    diagonal: Array


class _Descent(NamedTuple):
    """``ahead`` is ``step`` carried on by momentum, which has built up for ``age`` steps."""

    step: Array
    ahead: Array
    age: Array
    shortening: Array


def minimising_step(
    curvature: Curvature, kinks: Kinks, x: Array, gradient: Array, tol: Array, needed: Array
) -> Array:
    """The ``step`` with the least ``gradient @ step + step @ H @ step / 2 + penalty(x + step)``.

    It stops when no entry of the subgradient exceeds its ``tol``, or rounding hides the rest.
    """
    diagonal = or_one(curvature.diagonal)
    largest = _largest_eigenvalue(curvature.times, diagonal, x.shape)
    full_rate = 1 / (largest * diagonal)
    root = jnp.sqrt(diagonal)
    first_error = max_norm(kinks.least_subgradient(x, gradient) / root)

    def advance(old: _Descent, _: Array) -> tuple[_Descent, Progress]:
        rate = full_rate * old.shortening

        def one_step(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            step, ahead = state
            new = kinks.proximal_step(x, ahead, gradient + curvature.times(ahead), rate)
            age = old.age + i.astype(x.dtype)
            return new, new + age / (age + 3) * (new - step)

        step, ahead = lax.fori_loop(0, _STEPS_IN_A_ROW, one_step, (old.step, old.ahead))
        slope = kinks.least_subgradient(x + step, gradient + curvature.times(step))
        overshoots = inner(slope, ahead - step) > 0
        age = jnp.where(overshoots, 0, old.age + _STEPS_IN_A_ROW)
        new = _Descent(step, jnp.where(overshoots, step, ahead), age, old.shortening)

        is_stable = max_norm(slope / root) <= _DIVERGING * first_error
        retry = _Descent(old.step, old.step, jnp.zeros_like(age), old.shortening / 2)
        rounding = 2 * epsilon(x) * largest * max_norm(step * root) * root
        error = jnp.where(is_stable, max_norm(slope / jnp.maximum(tol, rounding)), 2)
        return select(is_stable, new, retry), Progress(error, 1)

    zero = jnp.zeros_like(x)
    start = _Descent(zero, zero, jnp.zeros((), x.dtype), jnp.ones((), x.dtype))
    return iterate(advance, start, _MOST_TESTS, valid=needed).state.step


def _largest_eigenvalue(times: Operator, diagonal: Array, shape: tuple[int, ...]) -> Array:
    """Of the Hessian scaled to a unit diagonal. The descent is stable down to 3/4 of the truth."""
    gain = lax.rsqrt(diagonal)

    def power_step(_: int, vector: Array) -> Array:
        return gain * times(gain * vector / or_one(jnp.linalg.norm(vector)))

    # Correlated columns mostly rise together, so the start leans that way.
    start = 0.5 + np.random.default_rng(0).standard_normal(shape).astype(diagonal.dtype)
    image = lax.fori_loop(0, _POWER_STEPS, power_step, jnp.asarray(start))
    return jnp.maximum(1.05 * jnp.linalg.norm(image), 1)

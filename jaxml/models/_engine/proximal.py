"""Directions under an L1 penalty. Each leads to the minimum of a quadratic model plus that penalty.

A whole step therefore lands on exact zeros. The methods differ in the Hessian of their model.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.lanes import any_lane, in_chunks, pool, select
from jaxml.core.linalg import diagonal_of, einsum, epsilon, inner, matmul, or_one
from jaxml.models._engine.design import row_curvatures
from jaxml.models._engine.problem import Problem
from jaxml.models._engine.quadratic import Curvature, minimising_step
from jaxml.optimize.descent import Method, Point

# The share of the error that a step's own problem may be left with.
_FORCING = 0.01
_WORKING_SET_FORCING = 0.05
# The steps that correct the shared Hessian.
_DEPTH = 5
# Each size of working set is compiled, so there are few.
_SMALLEST_WORKING_SET = 96
_WORKING_SET_GROWTH = 2.6
_MOST_SIZES = 5
_LANES_ON_A_WORKING_SET = 16


class Smooth(NamedTuple):
    """A point's ``extra``: the gradient without the L1 term, and a row's usual curvature."""

    gradient: Array | None
    curvature: Array


def newton(problem: Problem) -> Method:
    """With the exact Hessian."""

    def turn(memory: None, _: Point, new: Point) -> tuple[None, Array]:
        matrix = problem.hessian(new.x)
        # Damping at the level of rounding keeps a singular Hessian from turning indefinite.
        matrix += jnp.diag(4 * epsilon(matrix) * diagonal_of(matrix))

        def times(step: Array) -> Array:
            return matmul(matrix, step.ravel()).reshape(step.shape)

        return memory, _step(
            problem, new, Curvature(times, diagonal_of(matrix).reshape(new.x.shape))
        )

    return Method(None, turn)


class _Secants(NamedTuple):
    """Steps and their changes in the gradient, the oldest first. Unused places hold zeros."""

    step: Array
    change: Array


def quasi_newton(problem: Problem, like: Array) -> Method:
    """With one covariance for all lanes, which each corrects by BFGS from its last few steps."""
    covariance = problem.pooled_covariance()
    covariance = jnp.pad(covariance, (0, 1)).at[-1, -1].set(1)

    def turn(history: _Secants, old: Point, new: Point) -> tuple[_Secants, Array]:
        newest = _Secants(new.x - old.x, new.extra.gradient - old.extra.gradient)
        pushed = jax.tree.map(lambda past, x: jnp.concatenate([past[1:], x[None]]), history, newest)
        history = select(inner(*newest) > 0, pushed, history)

        def plain(step: Array) -> Array:
            # Softmax has no curvature in what the classes share; a little keeps the steps short.
            seen = step if len(step) == 1 else step - 0.99 * step.mean(axis=0)
            return new.extra.curvature * matmul(seen, covariance) + problem.ridge * step

        def corrected(added: Array, removed: Array, step: Array) -> Array:
            def along(vectors: Array) -> Array:
                return jnp.sum(
                    jnp.sum(vectors * step, axis=(1, 2), keepdims=True) * vectors, axis=0
                )

            return plain(step) + along(added) - along(removed)

        def update(i: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            added, removed = pair
            step = history.step[i]
            image = corrected(added, removed, step)
            sound = inner(step, image) > 0
            gained = history.change[i] * lax.rsqrt(or_one(inner(step, history.change[i])))
            lost = image * lax.rsqrt(or_one(inner(step, image)))
            return added.at[i].set(jnp.where(sound, gained, 0)), removed.at[i].set(
                jnp.where(sound, lost, 0)
            )

        blank = jnp.zeros_like(history.step)
        times = functools.partial(corrected, *lax.fori_loop(0, _DEPTH, update, (blank, blank)))
        diagonal = new.extra.curvature * diagonal_of(covariance) + problem.ridge
        return history, _step(problem, new, Curvature(times, diagonal))

    blank = jnp.zeros((_DEPTH, *like.shape), like.dtype)
    return Method(_Secants(blank, blank), turn)


def on_working_set(problem: Problem) -> Method:
    """With the exact Hessian of only the columns that are in use, or most nearly so.

    It is never formed. Lanes that have the same weights share their columns, and so a product.
    """

    def turn(memory: None, _: Point, new: Point) -> tuple[None, Array]:
        chunked = in_chunks(_working_set_step, _LANES_ON_A_WORKING_SET, sharing_first=True)
        return memory, chunked((problem.design.rows.X, problem.design.rows.weights), problem, new)

    return Method(None, turn)


def _step(problem: Problem, point: Point, curvature: Curvature) -> Array:
    tol = jnp.maximum(point.tol / 2, _FORCING * point.error) * problem.scale
    needed = point.error > point.tol
    step = minimising_step(curvature, problem.kinks, point.x, point.extra.gradient, tol, needed)
    return problem.movable(step)


def _working_set_step(shared: tuple[Array, Array], problem: Problem, point: Point) -> Array:
    needed = point.error > point.tol
    kinks = problem.kinks
    gradient = point.extra.gradient
    # It is negative for a column that is content at 0, and the more so the safer that is.
    excess = jnp.maximum(-gradient - kinks.right, gradient - kinks.left) / problem.scale
    excess = excess.max(axis=0)[:-1]
    in_use = kinks.is_active(point.x).any(axis=0)[:-1]
    worst_unused = jnp.where(in_use, -jnp.inf, excess).max()
    # Every lane's worst column is taken, so that every lane makes progress.
    is_worst = jnp.arange(len(excess)) == jnp.where(in_use, -jnp.inf, excess).argmax()
    required = pool(jnp.where(needed & (in_use | is_worst), 1.0, 0.0), sharing=shared) > 0
    priority = jnp.where(required, jnp.inf, pool(jnp.where(needed, excess, 0), sharing=shared))

    # While columns still want to enter, an exact answer for those inside would be wasted.
    wanted = jnp.maximum(_WORKING_SET_FORCING * worst_unused, _FORCING * point.error)
    tol = jnp.maximum(point.tol / 2, wanted)

    def on_columns(size: int | None) -> Array:
        chosen = None if size is None else lax.top_k(priority, size)[1]
        return _step_on(problem, point, chosen, tol, needed)

    sizes = _working_set_sizes(len(excess))
    room_wanted = 1.25 * required.sum() + 16
    too_small = [any_lane(room_wanted > size) for size in sizes]
    branch = jnp.where(any_lane(needed), 1 + jnp.count_nonzero(jnp.array(too_small)), 0)
    branches = [functools.partial(on_columns, size) for size in (*sizes, None)]
    return lax.switch(branch, [lambda: jnp.zeros_like(point.x), *branches])


def _working_set_sizes(columns: int) -> list[int]:
    """Past the last, all the columns are used."""
    growth = max(_WORKING_SET_GROWTH, (columns / _SMALLEST_WORKING_SET) ** (1 / _MOST_SIZES))
    sizes = [round(_SMALLEST_WORKING_SET * growth**i) for i in range(_MOST_SIZES)]
    return [size for size in sizes if 2.5 * size < columns]


def _step_on(
    problem: Problem, point: Point, chosen: Array | None, tol: Array, needed: Array
) -> Array:
    """The step that moves only the intercept and these columns, among which are all in use."""
    rows = problem.design.rows
    likelihood = problem.objective.likelihood
    columns = problem.movable(problem.design.columns(chosen, problem.centre).T).T
    places = slice(None) if chosen is None else jnp.append(chosen, len(problem.centre))
    x = point.x[:, places]
    ridge = problem.ridge[places]
    shares = rows.weights / rows.total
    curvature = row_curvatures(likelihood, matmul(x, columns), rows.y, rows.weights)

    def times(step: Array) -> Array:
        by_row = shares * likelihood.curvature_times(curvature, matmul(step, columns))
        return einsum("kn,dn->kd", by_row, columns) + ridge * step

    diagonal = einsum("kn,dn->kd", shares * likelihood.own_curvature(curvature), columns**2) + ridge
    kinks = jax.tree.map(lambda slopes: slopes[places], problem.kinks)
    gradient = point.extra.gradient[:, places]
    tols = tol * problem.scale[places]
    step = minimising_step(Curvature(times, diagonal), kinks, x, gradient, tols, needed)
    return jnp.zeros_like(point.x).at[:, places].set(step)

"""Directions under an L1 penalty. Each leads to the minimum of a quadratic model plus that penalty.

A whole step therefore lands on exact zeros. The methods differ in the Hessian of their model.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.lanes import any_lane, if_any_lane, in_chunks, pool, select
from jaxml.core.linalg import diagonal_of, epsilon, inner, matmul
from jaxml.models._engine.design import SparseDesign, row_curvatures
from jaxml.models._engine.problem import Problem
from jaxml.models._engine.quadratic import Curvature, minimising_step
from jaxml.optimize.descent import Method, Point

# The share of the error that a step's own problem may be left with.
_FORCING = 0.01
_WORKING_SET_FORCING = 0.05
# A column may enter if it wants to this much, as a share of the one that wants to most.
_ENTERING = 0.1
# The steps that correct the shared Hessian.
_DEPTH = 5
# Each size of working set is compiled, so there are few.
_SMALLEST_WORKING_SET = 128
_WORKING_SET_GROWTH = 6
_SPARE_COLUMNS = 16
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
    signs = jnp.tile(jnp.array([1, -1], like.dtype), _DEPTH)

    def turn(history: _Secants, old: Point, new: Point) -> tuple[_Secants, Array]:
        newest = _Secants(new.x - old.x, new.extra.gradient - old.extra.gradient)
        pushed = jax.tree.map(lambda past, x: jnp.concatenate([past[1:], x[None]]), history, newest)
        history = select(inner(*newest) > 0, pushed, history)

        def plain(step: Array) -> Array:
            # Softmax has no curvature in what the classes share; a little keeps the steps short.
            seen = step if len(step) == 1 else step - 0.99 * step.mean(axis=0)
            return new.extra.curvature * matmul(seen, covariance) + problem.ridge * step

        # Each remembered step adds one outer product to the Hessian, and takes another away.
        def corrected(vectors: Array, step: Array) -> Array:
            along = signs * matmul(vectors, step.ravel())
            return plain(step) + matmul(along, vectors).reshape(step.shape)

        def update(i: Array, vectors: Array) -> Array:
            step = history.step[i]
            pair = jnp.stack([history.change[i], corrected(vectors, step)]).reshape(2, -1)
            curvatures = matmul(pair, step.ravel())
            pair = jnp.where(jnp.all(curvatures > 0), pair * lax.rsqrt(curvatures)[:, None], 0)
            return lax.dynamic_update_slice_in_dim(vectors, pair, 2 * i, axis=0)

        vectors = lax.fori_loop(0, _DEPTH, update, jnp.zeros((len(signs), like.size), like.dtype))
        times = functools.partial(corrected, vectors)
        diagonal = new.extra.curvature * diagonal_of(covariance) + problem.ridge
        return history, _step(problem, new, Curvature(times, diagonal))

    blank = jnp.zeros((_DEPTH, *like.shape), like.dtype)
    return Method(_Secants(blank, blank), turn)


def matrix_free(problem: Problem) -> Method:
    """With the exact Hessian, which is never formed."""

    def turn(memory: None, _: Point, new: Point) -> tuple[None, Array]:
        tol = jnp.maximum(new.tol / 2, _FORCING * new.error)
        return memory, _step_on(problem, new, None, tol, new.error > new.tol)

    return Method(None, turn)


def on_working_set(problem: Problem) -> Method:
    """``matrix_free``, on only the columns that are in use or most nearly so.

    Lanes that have the same weights share their columns, and so a product.
    """

    def turn(memory: None, _: Point, new: Point) -> tuple[None, Array]:
        chunked = in_chunks(_working_set_step, _LANES_ON_A_WORKING_SET, sharing_first=True)
        return memory, chunked((problem.design.rows.X, problem.design.rows.weights), problem, new)

    return Method(None, turn)


def on_sparse_table(problem: Problem) -> Method:
    """``matrix_free``, moving only what is in use or wants to be.

    That makes no product cheaper, but fewer columns allow far longer steps.
    """
    design = problem.design
    assert isinstance(design, SparseDesign)
    rows = design.rows
    shares = rows.weights / rows.total
    likelihood = problem.objective.likelihood

    def turn(memory: None, _: Point, new: Point) -> tuple[None, Array]:
        by_row = row_curvatures(likelihood, problem.scores(new.x), rows.y, rows.weights)
        own = shares * likelihood.own_curvature(by_row)
        # It only scales the steps, and a shifted column is near enough to centred for that.
        diagonal = jnp.column_stack([design.square_sums(own), own.sum(axis=1)]) + problem.ridge

        is_active = problem.kinks.is_active(new.x)
        excess = jnp.where(is_active, 0, jnp.abs(new.gradient) / problem.scale)
        moves = is_active | (excess > _ENTERING * excess.max())

        def times(step: Array) -> Array:
            step = jnp.where(moves, step, 0)
            pulls = shares * likelihood.curvature_times(by_row, problem.scores(step))
            return jnp.where(moves, problem.pull_back(pulls), 0) + problem.ridge * step

        extra = new.extra._replace(gradient=jnp.where(moves, new.extra.gradient, 0))
        return memory, _step(problem, new._replace(extra=extra), Curvature(times, diagonal))

    return Method(None, turn)


def _step(problem: Problem, point: Point, curvature: Curvature) -> Array:
    tol = jnp.maximum(point.tol / 2, _FORCING * point.error) * problem.scale
    needed = point.error > point.tol
    step = minimising_step(curvature, problem.kinks, point.x, point.extra.gradient, tol, needed)
    return problem.movable(step)


def _working_set_step(shared: tuple[Array, Array], problem: Problem, point: Point) -> Array:
    needed = point.error > point.tol
    return if_any_lane(
        needed, lambda: _choose_and_step(shared, problem, point, needed), jnp.zeros_like(point.x)
    )


def _choose_and_step(
    shared: tuple[Array, Array], problem: Problem, point: Point, needed: Array
) -> Array:
    kinks = problem.kinks
    gradient = point.extra.gradient
    # It is negative for a column that is content at 0, and the more so the safer that is.
    excess = jnp.maximum(-gradient - kinks.right, gradient - kinks.left) / problem.scale
    excess = excess.max(axis=0)[:-1]
    in_use = kinks.is_active(point.x).any(axis=0)[:-1]
    worst_unused = jnp.where(in_use, -jnp.inf, excess).max()
    # Every lane's worst column is taken, so that every lane makes progress.
    is_worst = (excess >= worst_unused) & (excess > 0)
    required = pool(jnp.where(needed & (in_use | is_worst), 1.0, 0.0), sharing=shared) > 0
    priority = jnp.where(required, jnp.inf, pool(jnp.where(needed, excess, 0), sharing=shared))

    # While columns still want to enter, an exact answer for those inside would be wasted.
    wanted = jnp.maximum(_WORKING_SET_FORCING * worst_unused, _FORCING * point.error)
    tol = jnp.maximum(point.tol / 2, wanted)

    def on_columns(size: int | None) -> Array:
        chosen = None if size is None else lax.top_k(priority, size)[1]
        return _step_on(problem, point, chosen, tol, needed)

    sizes = _working_set_sizes(*problem.design.shape)
    in_play = required.sum()
    room_wanted = in_play + jnp.clip(in_play // 4, _SPARE_COLUMNS, 4 * _SPARE_COLUMNS)
    too_small = [any_lane(room_wanted > size) for size in sizes]
    branches = [functools.partial(on_columns, size) for size in (*sizes, None)]
    return lax.switch(jnp.count_nonzero(jnp.array(too_small, bool)), branches)


def _working_set_sizes(rows: int, columns: int) -> list[int]:
    """Past the last, all the columns are used. One holds all that a lasso can keep: one a row."""
    enough = 1.3 * rows + _SPARE_COLUMNS
    below = max(math.ceil(math.log(enough / _SMALLEST_WORKING_SET, _WORKING_SET_GROWTH)), 0)
    sizes = [*np.geomspace(enough, _SMALLEST_WORKING_SET, below + 1)[::-1], 3 * enough]
    return [math.ceil(size) for size in sizes if 2.5 * size < columns]


def _step_on(
    problem: Problem, point: Point, chosen: Array | None, tol: Array, needed: Array
) -> Array:
    """The step that moves only the intercept and these columns, among which are all in use."""
    rows = problem.design.rows
    likelihood = problem.objective.likelihood
    columns = problem.movable(problem.design.columns(chosen, problem.centre))
    places = slice(None) if chosen is None else jnp.append(chosen, len(problem.centre))
    x = point.x[:, places]
    ridge = problem.ridge[places]
    shares = rows.weights / rows.total

    # Without the barrier, XLA transposes them again at every step.
    transposed = lax.optimization_barrier(columns.T)

    curvature = row_curvatures(likelihood, matmul(x, transposed), rows.y, rows.weights)

    def times(step: Array) -> Array:
        by_row = shares * likelihood.curvature_times(curvature, matmul(step, transposed))
        return matmul(by_row, columns) + ridge * step

    diagonal = matmul(shares * likelihood.own_curvature(curvature), columns**2) + ridge
    kinks = jax.tree.map(lambda slopes: slopes[places], problem.kinks)
    gradient = point.extra.gradient[:, places]
    tols = tol * problem.scale[places]
    step = minimising_step(Curvature(times, diagonal), kinks, x, gradient, tols, needed)
    return jnp.zeros_like(point.x).at[:, places].set(step)

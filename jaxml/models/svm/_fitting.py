"""From the solvers' two-sided problems to a fit, and its derivative."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.fit import Fit, Status, failed, nan_where, worse_if
from jaxml.core.implicit import Operator, differentiable, root, zero_if_bad
from jaxml.core.inputs import Data
from jaxml.core.kernels import Kernel
from jaxml.core.linalg import conjugate_gradients, inner, matmul, or_one
from jaxml.core.padding import same_route_up_to, tightest
from jaxml.core.pairs import PairFunction, padding_limit
from jaxml.core.rows import Rows, shifted_cells, weigh
from jaxml.core.sparse.table import is_sparse
from jaxml.core.sums import long_sum
from jaxml.models.svm import _dual, _primal
from jaxml.models.svm._box import Box, DualSolution, Termination
from jaxml.models.svm._multiclass import Problems

# Past this many columns, a Newton step costs more than it saves.
_WIDEST_PRIMAL = 512


class SoftMargin(NamedTuple):
    """All that the answer depends on."""

    data: Data
    C: Array
    kernel: Kernel

    def boxes(self, problems: Problems) -> Box:
        """One for each problem. A row that takes no part has no cost."""
        sides = problems.sides(self.data.y)
        costs = zero_if_bad(self.C) * zero_if_bad(self.data.weights)
        return jax.vmap(Box.of)(sides, jnp.where(sides == 0, 0, costs))


class Machines(NamedTuple):
    """Each field has a first axis of two-sided problems. ``coef`` is by row, or by column."""

    coef: Array
    intercept: Array


class _Answer(NamedTuple):
    """What has a derivative."""

    machines: Machines
    objective: Array
    margin: Array


def _suits_primal(kernel: str | PairFunction, rows: int, columns: int) -> bool:
    return kernel == "linear" and columns <= min(_WIDEST_PRIMAL, rows)


def most_rows(shape: tuple[int, int], kernel: str | PairFunction, **_: object) -> int | None:
    """The most rows that padding may make without changing the solver, or slowing it much."""
    rows, columns = shape
    if kernel == "precomputed":
        return rows  # It has to stay square.
    if _suits_primal(kernel, rows, columns):
        return None
    thresholds = [_dual.working_set(), _dual.MOST_STORED]
    if _suits_primal(kernel, columns, columns):
        thresholds.append(columns - 1)
    limits = [same_route_up_to(rows, *thresholds), padding_limit(rows, rows, pair_cost=columns)]
    return tightest(limits)


def solve(problem: SoftMargin, problems: Problems, stop: Termination) -> Fit[Machines]:
    """One machine for each problem, with ``info`` by problem too."""
    frozen, stop = lax.stop_gradient((problem, stop))
    boxes = frozen.boxes(problems)
    found, machines = _solve_each(frozen, boxes, stop)
    objective = _objective(boxes, found)
    status = worse_if(~jnp.isfinite(objective), Status.DIVERGED, found.status.max())
    answer = nan_where(failed(status), _Answer(machines, objective, lax.rsqrt(found.squared_norm)))

    def rebuild(optimum: tuple[Array, Array], problem: SoftMargin) -> _Answer:
        dual_coef, free = optimum
        rebuild_each = jax.vmap(_rebuild, (None, 0, 0, 0))
        each = rebuild_each(problem, problem.boxes(problems), dual_coef, free)
        return each._replace(objective=each.objective.sum())

    optimum = (found.coef, boxes.free(found.coef))
    answer = differentiable(rebuild, answer, status == Status.CONVERGED, optimum, problem)
    info = {"dual_coef": found.coef, "margin": answer.margin, "gap": found.gap.max()}
    return Fit(answer.machines, answer.objective, found.n_iter.max(), status, info)


def _solve_each(
    problem: SoftMargin, boxes: Box, stop: Termination
) -> tuple[DualSolution, Machines]:
    X = problem.data.X
    kernel = problem.kernel
    shift = _shift(problem)
    if is_sparse(X) or _suits_primal(kernel.name, *X.shape):
        found, coef = jax.vmap(lambda box: _primal.solve(X, shift, box, stop))(boxes)
    else:
        rows = shifted_cells(X, shift)
        solve_one = _dual.solver(kernel, rows, Rows.of(problem.data).pooled().weights)
        found = jax.vmap(solve_one, (0, None))(boxes, stop)
        if kernel.name != "linear":
            return found, Machines(found.coef, found.intercept)
        coef = matmul(found.coef, rows)
    return found, Machines(coef, found.intercept - matmul(coef, shift))


def _shift(problem: SoftMargin) -> Array:
    """Only the linear kernel gains by a shift and is not changed by one."""
    if problem.kernel.name != "linear":
        return jnp.zeros_like(problem.data.X[0])
    return Rows.of(problem.data).shifted_together().shift


def _objective(boxes: Box, found: DualSolution) -> Array:
    scores = found.scores + found.intercept[:, None]
    hinge = jnp.maximum(1 - boxes.side * scores, 0)
    return weigh(boxes.costs, hinge).sum() + found.squared_norm.sum() / 2


def _rebuild(problem: SoftMargin, box: Box, found: Array, free: Array) -> _Answer:
    """While no row leaves the margin or joins it, those on it solve a linear system."""
    kernel = problem.kernel
    shift = _shift(lax.stop_gradient(problem))
    rows = shifted_cells(problem.data.X, shift)
    free_count = or_one(free.sum(dtype=found.dtype))

    def kernel_times(coef: Array) -> Array:
        if kernel.name == "linear":
            return matmul(rows, matmul(coef, rows))
        if kernel.name == "precomputed":
            return matmul(rows, coef)
        return kernel.times(rows, rows, coef)

    def along_margin(change: Array) -> Array:
        """The nearest change that moves only free rows, and sums to 0."""
        mean = jnp.where(free, change, 0).sum() / free_count
        return jnp.where(free, change - mean, 0)

    # As the bounds move, the free rows keep the sum at 0.
    feasible = box.on_bounds(found, free)
    feasible -= jnp.where(free, feasible.sum() / free_count, 0)

    def condition(change: Array) -> Array:
        dual_gradient = kernel_times(feasible + along_margin(change)) - box.side
        # The last two terms hold every other direction at 0, so that the system is not singular.
        return along_margin(dual_gradient) + change - along_margin(change)

    def linear_solve(matvec: Operator, b: Array) -> Array:
        return conjugate_gradients(matvec, b, lambda residual: residual)

    # Unlike zeros_like, this varies by lane, without which JAX fails on the derivative of a vmap.
    no_change = 0 * found
    coef = feasible + along_margin(root(condition, no_change, linear_solve))
    scores = kernel_times(coef)
    frozen = lax.stop_gradient(box)
    intercept = frozen.intercept(frozen.on_bounds(found, free), box.side - scores)
    squared_norm = inner(coef, scores)
    # By duality, and unlike the hinge, this is smooth on the margin.
    objective = long_sum(box.side * coef) - squared_norm / 2
    if kernel.name == "linear":
        coef = matmul(coef, rows)
        intercept -= inner(coef, shift)
    return _Answer(Machines(coef, intercept), objective, lax.rsqrt(squared_norm))

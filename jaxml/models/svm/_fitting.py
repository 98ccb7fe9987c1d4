"""From the solvers' two-sided problems to a fit, and its derivative."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.checks import clean
from jaxml.core.fit import Fit, Status, failed, nan_where
from jaxml.core.implicit import differentiable, root, zero_if_bad
from jaxml.core.inputs import Data
from jaxml.core.kernels import Kernel
from jaxml.core.linalg import conjugate_gradients, inner, matmul, or_one
from jaxml.core.rows import Rows, weigh
from jaxml.models._likelihood import one_hot
from jaxml.models.svm import _dual, _primal
from jaxml.models.svm._dual import Box, Solution, Stopping

# Past this many columns, a Newton step costs more than it saves.
_WIDEST_PRIMAL = 512


class Problem(NamedTuple):
    """All that the answer depends on."""

    data: Data
    C: Array
    kernel: Kernel

    def boxes(self, n_classes: int) -> Box:
        """Class 1 against class 0, or each class against the rest."""
        limits = zero_if_bad(self.C) * zero_if_bad(self.data.weights)
        return jax.vmap(Box.of, (0, None))(sides(self.data.y, n_classes), limits)


def sides(y: Array, n_classes: int) -> Array:
    """1 or -1, shape ``(problems, n)``."""
    return jnp.where(one_hot(y, n_classes)[n_classes == 2 :], 1, -1).astype(y.dtype)


def solve(problem: Problem, n_classes: int, stop: Stopping) -> Fit[tuple[Array, Array]]:
    """Its parameters are ``coef``, shape ``(problems, rows or columns)``, and the intercepts."""
    frozen, stop = lax.stop_gradient((problem, stop))
    (X, _, _), _, kernel = frozen
    boxes, shift = frozen.boxes(n_classes), _shift(frozen)
    if kernel.name == "linear" and X.shape[1] <= min(_WIDEST_PRIMAL, len(X)):
        found, coef = jax.vmap(lambda box: _primal.solve(X, shift, box, stop))(boxes)
    else:
        rows = clean(X) - shift
        found = jax.vmap(_dual.solver(kernel, rows), (0, None))(boxes, stop)
        coef = matmul(found.coef, rows) if kernel.name == "linear" else found.coef
    intercept = found.intercept - (matmul(coef, shift) if kernel.name == "linear" else 0)
    value = _objective(boxes, found.scores + found.intercept[:, None], found.norm)
    status = jnp.maximum(found.status.max(), ~jnp.isfinite(value) * Status.DIVERGED)

    def live(found: tuple[Solution, Array], problem: Problem) -> Any:
        solution, free = found
        each = jax.vmap(lambda *x: _rebuild(problem, *x))
        coef, intercept, value, margin = each(problem.boxes(n_classes), solution.coef, free)
        return (coef, intercept), value.sum(), margin

    answer = nan_where(failed(status), ((coef, intercept), value, lax.rsqrt(found.norm)))
    kept = (found, boxes.free(found.coef))
    params, value, margin = differentiable(live, answer, status == Status.CONVERGED, kept, problem)
    info = {"dual_coef": found.coef, "margin": margin, "gap": found.gap.max()}
    return Fit(params, value, found.n_iter.max(), status.astype(jnp.int32), info)


def _shift(problem: Problem) -> Array:
    """Only the linear kernel gains by a shift and is not changed by one."""
    rows = Rows.of(problem.data._replace(y=None))
    return rows.shifted_together().shift if problem.kernel.name == "linear" else rows.shift


def _objective(box: Box, scores: Array, norm: Array) -> Array:
    return weigh(box.high - box.low, jnp.maximum(1 - box.y * scores, 0)).sum() + norm.sum() / 2


def _rebuild(problem: Problem, box: Box, found: Array, free: Array) -> tuple[Array, ...]:
    """While no row leaves the margin or joins it, those on it solve a linear system."""
    kernel, shift = problem.kernel, _shift(lax.stop_gradient(problem))
    rows, count = clean(problem.data.X) - shift, or_one(free.sum(dtype=found.dtype))

    def times(coef: Array) -> Array:
        if kernel.name == "linear":
            return matmul(rows, matmul(coef, rows))
        return (
            matmul(rows, coef) if kernel.name == "precomputed" else kernel.times(rows, rows, coef)
        )

    def along_margin(x: Array) -> Array:
        return jnp.where(free, x - jnp.where(free, x, 0).sum() / count, 0)

    base = jnp.where(free, found, jnp.where(found == 0, 0, box.low + box.high))
    base -= free * base.sum() / count

    def condition(z: Array) -> Array:
        return along_margin(times(base + along_margin(z)) - box.y) + z - along_margin(z)

    z = root(condition, 0 * found, lambda matvec, b: conjugate_gradients(matvec, b, lambda r: r))
    coef = base + along_margin(z)
    scores = times(coef)
    frozen = lax.stop_gradient(box)
    at_bounds = jnp.where(free, found, jnp.where(found == 0, 0, frozen.low + frozen.high))
    intercept, norm = frozen.intercept(at_bounds, box.y - scores), inner(coef, scores)
    # By duality, and unlike the hinge, this is smooth on the margin.
    value = inner(box.y, coef) - norm / 2
    if kernel.name == "linear":
        coef = matmul(coef, rows)
        intercept -= inner(coef, shift)
    return coef, intercept, value, lax.rsqrt(norm)

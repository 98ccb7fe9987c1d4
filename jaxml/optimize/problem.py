"""From an objective to a fit that can be differentiated, whatever method finds the minimum."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxml.core.fit import Fit, Status, failed, nan_where, worse_if
from jaxml.core.implicit import differentiable, root
from jaxml.core.linalg import conjugate_gradients
from jaxml.core.types import PyTree
from jaxml.optimize.settings import Settings
from jaxml.optimize.steppers import Batches, ValueAndGradient, full_batch, mini_batches
from jaxml.optimize.stopping import EarlyStopping, End, Monitor, Readout


class Minimisation(NamedTuple):
    """An objective, in whatever coordinates suit a solver. Each function takes a pytree of them.

    Attributes:
        objective: Gives the value and the gradient.
        readout: Given the value too, gives the user's parameters and loss.
        gradient_unit: The size of a large gradient, if known, for the default tolerance.
        early_stopping: When to stop before the minimum.
        on_batch, penalty: The objective on some rows: see ``mini_batches``.
    """

    objective: ValueAndGradient
    readout: Readout = lambda tree, value: (tree, value)
    gradient_unit: ArrayLike | None = None
    early_stopping: EarlyStopping | None = None
    on_batch: ValueAndGradient | None = None
    penalty: Callable[[PyTree], Array] | None = None


def solve(
    formulate: Callable[[PyTree], Minimisation],
    inputs: PyTree,
    start: PyTree,
    settings: Settings,
    valid: Array,
    batches: Batches | None = None,
) -> Fit:
    """Minimise ``formulate(inputs)``, which closes over no tracer, differentiably in ``inputs``."""
    frozen, start, settings = lax.stop_gradient((inputs, start, settings))
    problem = formulate(frozen)
    if batches is None:
        end = _on_all_rows(problem, start, settings, valid)
    else:
        end = _by_epochs(problem, start, settings, valid, batches)
    answer = nan_where(failed(end.status), problem.readout(end.x, end.value))
    # Stopping early ends on purpose where the gradient is not zero.
    is_stationary = (end.status == Status.CONVERGED) & (problem.early_stopping is None)
    rebuild = functools.partial(_stationary_point, formulate)
    params, value = differentiable(rebuild, answer, is_stationary, end.x, inputs)
    return Fit(params, value, end.n_iter, end.status, end.info)


def _on_all_rows(problem: Minimisation, start: PyTree, settings: Settings, valid: Array) -> End:
    _, unravel = ravel_pytree(start)

    def readout(x: Array, value: Array) -> tuple[PyTree, Array]:
        return problem.readout(unravel(x), value)

    early_stopping = problem.early_stopping
    if early_stopping:
        loss_of_tree = early_stopping.loss
        early_stopping = early_stopping._replace(loss=lambda x: loss_of_tree(unravel(x)))
    stepper = full_batch(problem.objective, start, settings)
    end = Monitor(stepper, settings, readout, problem.gradient_unit, early_stopping).run(valid)
    return end._replace(x=unravel(end.x))


def _by_epochs(
    problem: Minimisation, start: PyTree, settings: Settings, valid: Array, batches: Batches
) -> End:
    assert problem.on_batch
    assert problem.penalty
    stepper = mini_batches(problem.on_batch, problem.penalty, start, settings, batches)
    # An epoch assesses the parameters as it goes, so the loop's step 0 is the first of them.
    one_fewer = dataclasses.replace(
        settings, max_iter=settings.max_iter - 1, entries=max(settings.entries - 1, 0)
    )
    monitor = Monitor(stepper, one_fewer, problem.readout, early_stopping=problem.early_stopping)
    end = monitor.run(valid)
    value, _ = problem.objective(end.x)
    status = worse_if(~jnp.isfinite(value), Status.DIVERGED, end.status)
    epochs = jnp.where(valid, end.n_iter + 1, 0)
    return end._replace(value=value, n_iter=epochs, status=status)


def _stationary_point(
    formulate: Callable[[PyTree], Minimisation], found: PyTree, inputs: PyTree
) -> tuple[PyTree, Array]:
    """Derivatives are NaN unless the Hessian is positive definite in the directions that move."""
    problem = formulate(inputs)
    solution, unravel = ravel_pytree(found)

    def gradient(x: Array) -> Array:
        _, tree = problem.objective(unravel(x))
        vector, _ = ravel_pytree(tree)
        return vector.astype(x.dtype)

    unpreconditioned = functools.partial(conjugate_gradients, precondition=lambda r: r)
    tree = unravel(root(gradient, solution, unpreconditioned))
    value, _ = problem.objective(tree)
    return problem.readout(tree, value.astype(solution.dtype))

"""From an objective to a fit that can be differentiated, whatever method finds the minimum."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxml.core.fit import Fit, Status, failed, nan_where
from jaxml.core.implicit import differentiable, root
from jaxml.core.linalg import conjugate_gradients
from jaxml.optimize.settings import Settings
from jaxml.optimize.steppers import full_batch, mini_batches
from jaxml.optimize.stopping import EarlyStopping, End, follow


class Minimisation(NamedTuple):
    """An objective, in whatever coordinates suit a solver. Each function takes a pytree of them.

    Attributes:
        objective: Gives the value and the gradient.
        readout: Given the value too, gives the user's parameters and loss.
        gradient_unit: The size of a large gradient, if known, for the default tolerance.
        watch: When to stop early.
        on_batch, penalty: The objective on some rows: see ``mini_batches``.
    """

    objective: Callable[[Any], tuple[Array, Any]]
    readout: Callable[[Any, Array], tuple[Any, Array]] = lambda tree, value: (tree, value)
    gradient_unit: ArrayLike | None = None
    watch: EarlyStopping | None = None
    on_batch: Any = None
    penalty: Any = None


class Batches(NamedTuple):
    """How to deal the rows for stochastic steps. Those past ``real_rows`` are padding."""

    rows: int
    size: int
    key: Array
    real_rows: Array


def solve(
    formulate: Callable[[Any], Minimisation],
    inputs: Any,
    start: Any,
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
    is_stationary = (end.status == Status.CONVERGED) & (problem.watch is None)
    live = functools.partial(_stationary, formulate)
    params, value = differentiable(live, answer, is_stationary, end.x, inputs)
    return Fit(params, value, end.n_iter, end.status, end.info)


def _on_all_rows(problem: Minimisation, start: Any, settings: Settings, valid: Array) -> End:
    unravel, watch = ravel_pytree(start)[1], problem.watch
    end = follow(
        full_batch(problem.objective, start, settings),
        settings,
        lambda x, value: problem.readout(unravel(x), value),
        valid,
        problem.gradient_unit,
        watch and watch._replace(loss=lambda x: watch.loss(unravel(x))),
    )
    return end._replace(x=unravel(end.x))


def _by_epochs(
    problem: Minimisation, start: Any, settings: Settings, valid: Array, batches: Batches
) -> End:
    stepper = mini_batches(problem.on_batch, problem.penalty, start, settings, *batches)
    # An epoch assesses the parameters as it goes, so the loop's step 0 is the first of them.
    counted = dataclasses.replace(
        settings, max_iter=settings.max_iter - 1, entries=max(settings.entries - 1, 0)
    )
    end = follow(stepper, counted, problem.readout, valid, watch=problem.watch)
    value = problem.objective(end.x)[0]
    status = jnp.maximum(end.status, ~jnp.isfinite(value) * Status.DIVERGED).astype(jnp.int32)
    return end._replace(value=value, n_iter=end.n_iter + valid, status=status)


def _stationary(
    formulate: Callable[[Any], Minimisation], found: Any, inputs: Any
) -> tuple[Any, Array]:
    """Derivatives are NaN unless the Hessian is positive definite in the directions that move."""
    problem, (flat, unravel) = formulate(inputs), ravel_pytree(found)

    def gradient(x: Array) -> Array:
        return ravel_pytree(problem.objective(unravel(x))[1])[0].astype(x.dtype)

    unpreconditioned = functools.partial(conjugate_gradients, precondition=lambda r: r)
    tree = unravel(root(gradient, flat, unpreconditioned))
    return problem.readout(tree, problem.objective(tree)[0].astype(flat.dtype))

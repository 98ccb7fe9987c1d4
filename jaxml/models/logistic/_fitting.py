"""From the solvers' binary and softmax problems to the fit that the user asked for."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.fit import Fit, Status, failed, nan_where
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data
from jaxml.core.rows import Rows
from jaxml.models import _affine_descent
from jaxml.models._likelihood import SIGMOID, SOFTMAX, one_hot
from jaxml.models.logistic import _solver
from jaxml.optimize.settings import Settings


def _one_vs_all(params: Any) -> int:
    """The number of separate binary problems, or 0 if there is only one problem."""
    return params.n_classes if params.multiclass == "one-vs-all" and not params.binary else 0


def _each_problem(function: Callable, problems: int, data: Data, lam: Array, state: Any) -> Any:
    rows = Rows.of(data)
    lam = rows.per_row(lam)
    if not problems:
        return function(rows, lam, state)
    targets = one_hot(rows.y, problems).astype(lam.dtype)
    return jax.vmap(lambda y, state: function(rows._replace(y=y), lam, state))(targets, state)


def _by_output(first: tuple[Array, Array]) -> tuple[Array, Array]:
    return jnp.atleast_2d(first[0]), jnp.atleast_1d(first[1])


def by_own_solver(start: Any, data: Data, lam: Array, stop: _solver.Stopping, valid: Array) -> Fit:
    """Newton or preconditioned L-BFGS steps."""
    inputs = (data, lam)
    start, data, lam, stop = lax.stop_gradient((start, data, lam, stop))
    problems, shape, tree = _one_vs_all(start), start.intercept.shape, jax.tree.structure(start)

    def assemble(coef: Array, intercept: Array, value: Array) -> tuple[Any, Array]:
        leaves = coef.reshape(*shape, -1).T, intercept.reshape(shape)
        return jax.tree.unflatten(tree, leaves), value.sum()

    def solve(rows: Rows, lam: Array, first: tuple[Array, Array]) -> tuple[_solver.Optimum, Array]:
        found = _solver.solve(rows, lam, _by_output(first), stop, valid)
        value = nan_where(~valid, found.value)
        return found, _solver.separates(rows, lam, found.coef, found.intercept, value)

    def live(found: _solver.Optimum, inputs: tuple[Data, Array]) -> tuple[Any, Array]:
        return assemble(*_each_problem(_solver.rebuild, problems, *inputs, found))

    found, separable = _each_problem(solve, problems, data, lam, (start.coef.T, start.intercept))
    status = jnp.maximum(found.status, separable * Status.STALLED).max().astype(jnp.int32)
    answer = nan_where(failed(status), assemble(found.coef, found.intercept, found.value))
    params, value = differentiable(live, answer, status == Status.CONVERGED, found, inputs)
    return Fit(params, value, found.n_iter.max(), status, {"separable": separable.any()})


def by_method(start: Any, data: Data, lam: Array, settings: Settings, valid: Array) -> Fit:
    """A method of ``jaxml.optimize``, on the sum of the problems."""
    problems = _one_vs_all(start)
    softmax = not (problems or start.binary)
    task = _affine_descent.Task((SOFTMAX if softmax else SIGMOID).terms, balance=softmax)
    fit = _affine_descent.fit(task, start, data, lam, settings, valid)
    params, value, data, lam = lax.stop_gradient((fit.params, fit.loss, data, lam))

    def separates(rows: Rows, lam: Array, found: tuple[Array, Array]) -> Array:
        return _solver.separates(rows, lam, *_by_output(found), value)

    found = (params.coef.T, params.intercept)
    # Steps that were only counted make no claim to an optimum.
    separable = _each_problem(separates, problems, data, lam, found).any()
    separable &= fit.status != Status.COMPLETED
    status = jnp.maximum(fit.status, separable * Status.STALLED).astype(jnp.int32)
    live = (fit.params, fit.loss)
    params, value = differentiable(lambda _, x: x, (params, value), ~separable, None, live)
    info = fit.info | {"separable": separable}
    return dataclasses.replace(fit, params=params, loss=value, status=status, info=info)

"""From the solvers' binary and softmax problems to the fit that the user asked for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array, lax

from jaxml.core.fit import Fit, Status, failed, nan_where, worse_if
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data
from jaxml.core.rows import Rows
from jaxml.core.types import PyTree
from jaxml.models import _affine_descent, logistic
from jaxml.models._likelihood import SIGMOID, SOFTMAX, one_hot
from jaxml.models.logistic import _solver
from jaxml.models.logistic._solver import Attempt, Coefficients, Optimum, Stopping
from jaxml.optimize.settings import Settings

S = TypeVar("S")
T = TypeVar("T")


def by_own_solver(
    start: logistic.Params,
    data: Data,
    lam: Array,
    stop: Stopping,
    valid: Array,
    fallback: bool,
    attempt: Attempt | None,
) -> Fit[logistic.Params]:
    """Newton or preconditioned L-BFGS steps, from the ``start`` or from an earlier ``attempt``.

    Without ``fallback``, the fit holds its attempt, and is of no use if that is unfinished.
    """
    inputs = (data, lam)
    start, data, lam, stop = lax.stop_gradient((start, data, lam, stop))
    one_vs_all = _classes_against_the_rest(start)
    intercept_shape = start.intercept.shape
    structure = jax.tree.structure(start)

    def assemble(found: Coefficients, values: Array) -> tuple[logistic.Params, Array]:
        coef = found.coef.reshape(*intercept_shape, -1).T
        intercept = found.intercept.reshape(intercept_shape)
        return jax.tree.unflatten(structure, [coef, intercept]), values.sum()

    def solve(
        rows: Rows, lam: Array, state: tuple[Coefficients, Attempt | None]
    ) -> tuple[Attempt, Optimum, Array]:
        first, attempted = state
        if attempted is None:
            attempted = _solver.attempt(rows, lam, first, stop, valid)
        found = _solver.finish(rows, lam, attempted, stop) if fallback else attempted.found
        value = nan_where(~valid, found.value)
        return attempted, found, _solver.separates(rows, lam, found.coefficients, value)

    def rebuild(found: Optimum, inputs: tuple[Data, Array]) -> tuple[logistic.Params, Array]:
        data, lam = inputs
        return assemble(*_each_problem(_solver.rebuild, one_vs_all, data, lam, found))

    state = (_as_coefficients(start), attempt)
    attempted, found, separable = _each_problem(solve, one_vs_all, data, lam, state)
    status = worse_if(separable, Status.STALLED, found.status).max()
    answer = nan_where(failed(status), assemble(found.coefficients, found.value))
    params, value = differentiable(rebuild, answer, status == Status.CONVERGED, found, inputs)
    info: dict[str, PyTree] = {"separable": separable.any()}
    if not fallback:
        info["attempt"] = attempted
    return Fit(params, value, found.n_iter.max(), status, info)


def by_method(
    start: logistic.Params, data: Data, lam: Array, settings: Settings, valid: Array
) -> Fit[logistic.Params]:
    """A method of ``jaxml.optimize``, on the sum of the problems."""
    one_vs_all = _classes_against_the_rest(start)
    likelihood = SOFTMAX if is_softmax(start) else SIGMOID
    formulation = _affine_descent.Formulation(likelihood.terms, balance=is_softmax(start))
    fit = _affine_descent.fit(formulation, start, data, lam, settings, valid)
    params, value, data, lam = lax.stop_gradient((fit.params, fit.loss, data, lam))

    def separates(rows: Rows, lam: Array, found: Coefficients) -> Array:
        return _solver.separates(rows, lam, found, value)

    separable = _each_problem(separates, one_vs_all, data, lam, _as_coefficients(params)).any()
    # Steps that were only counted make no claim to an optimum.
    separable &= fit.status != Status.COMPLETED
    status = worse_if(separable, Status.STALLED, fit.status)
    # The descent's own derivatives stand, unless there is no optimum.
    params, value = differentiable(
        lambda _, answer: answer, (params, value), ~separable, None, (fit.params, fit.loss)
    )
    info = fit.info | {"separable": separable}
    return dataclasses.replace(fit, params=params, loss=value, status=status, info=info)


def is_softmax(params: logistic.Params) -> bool:
    """Whether the outputs are one softmax, and not a sigmoid each."""
    return not params.binary and params.multiclass == "softmax"


def _classes_against_the_rest(params: logistic.Params) -> int:
    """The number of separate binary problems, or 0 if there is only one problem."""
    return 0 if params.binary or is_softmax(params) else params.n_classes


def _as_coefficients(params: logistic.Params) -> Coefficients:
    """With a first axis of problems, if there are several."""
    coef = params.coef.T
    if is_softmax(params):
        return Coefficients(coef, params.intercept)
    return Coefficients(coef[..., None, :], params.intercept[..., None])


def _each_problem(
    function: Callable[[Rows, Array, S], T], one_vs_all: int, data: Data, lam: Array, state: S
) -> T:
    rows = Rows.of(data)
    lam = rows.per_row(lam)
    if not one_vs_all:
        return function(rows, lam, state)

    def against_the_rest(is_member: Array, state: S) -> T:
        return function(rows._replace(y=is_member), lam, state)

    return jax.vmap(against_the_rest)(one_hot(rows.y, one_vs_all).astype(lam.dtype), state)

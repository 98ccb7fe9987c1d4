"""From the solvers' binary and softmax problems to the fit that the user asked for."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
from jax import Array, lax

from jaxml.core.fit import Fit, Status, failed, nan_where, worse_if
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data
from jaxml.core.rows import Rows
from jaxml.core.types import PyTree
from jaxml.models import _affine_descent, logistic
from jaxml.models._engine import derivative, solver
from jaxml.models._engine.penalty import Penalty
from jaxml.models._engine.problem import Coefficients, Objective
from jaxml.models._engine.solver import Attempt, Optimum, Stopping
from jaxml.models._likelihood import SIGMOID, SOFTMAX, Likelihood, one_hot
from jaxml.models.logistic._separation import separates
from jaxml.optimize.settings import Settings

S = TypeVar("S")
T = TypeVar("T")


def by_own_solver(
    start: logistic.Params,
    data: Data,
    penalty: Penalty,
    fit_intercept: bool,
    stop: Stopping,
    valid: Array,
    fallback: bool,
    attempt: Attempt | None,
) -> Fit[logistic.Params]:
    """The engine's steps, from the ``start`` or from an earlier ``attempt``.

    Without ``fallback``, the fit holds its attempt, and is of no use if that is unfinished.
    """
    inputs = (data, penalty)
    start, data, penalty, stop = lax.stop_gradient((start, data, penalty, stop))
    problems = _Problems.of(start, fit_intercept)
    intercept_shape = start.intercept.shape
    structure = jax.tree.structure(start)

    def assemble(found: Coefficients, values: Array) -> tuple[logistic.Params, Array]:
        coef = found.coef.reshape(*intercept_shape, -1).T
        intercept = found.intercept.reshape(intercept_shape)
        return jax.tree.unflatten(structure, [coef, intercept]), values.sum()

    def solve(
        objective: Objective, state: tuple[Coefficients, Attempt | None]
    ) -> tuple[Attempt, Optimum, Array]:
        first, earlier = state
        attempted, found = solver.solve(objective, first, stop, valid, fallback, earlier)
        value = nan_where(~valid, found.value)
        return attempted, found, separates(objective, found.coefficients, value)

    def rebuild(found: Optimum, inputs: tuple[Data, Penalty]) -> tuple[logistic.Params, Array]:
        return assemble(*problems.each(derivative.rebuild, *inputs, found))

    state = (_as_coefficients(start), attempt)
    attempted, found, separable = problems.each(solve, data, penalty, state)
    status = worse_if(separable, Status.STALLED, found.status).max()
    answer = nan_where(failed(status), assemble(found.coefficients, found.value))
    params, value = differentiable(rebuild, answer, status == Status.CONVERGED, found, inputs)
    info: dict[str, PyTree] = {"separable": separable.any()}
    if not fallback:
        info["attempt"] = attempted
    return Fit(params, value, found.n_iter.max(), status, info)


def by_method(
    start: logistic.Params,
    data: Data,
    lam: Array,
    fit_intercept: bool,
    settings: Settings,
    valid: Array,
) -> Fit[logistic.Params]:
    """A method of ``jaxml.optimize``, on the sum of the problems."""
    formulation = _affine_descent.Formulation(fit_intercept, balance=_is_softmax(start))
    fit = _affine_descent.fit(formulation, likelihood_of(start), start, data, lam, settings, valid)
    params, value, data, lam = lax.stop_gradient((fit.params, fit.loss, data, lam))
    separated = functools.partial(separates, value=value)
    problems = _Problems.of(start, fit_intercept)
    separable = problems.each(separated, data, Penalty(lam), _as_coefficients(params)).any()
    # Steps that were only counted make no claim to an optimum.
    separable &= fit.status != Status.COMPLETED
    status = worse_if(separable, Status.STALLED, fit.status)
    # The descent's own derivatives stand, unless there is no optimum.
    params, value = differentiable(
        lambda _, answer: answer, (params, value), ~separable, None, (fit.params, fit.loss)
    )
    info = fit.info | {"separable": separable}
    return dataclasses.replace(fit, params=params, loss=value, status=status, info=info)


def likelihood_of(params: logistic.Params) -> Likelihood:
    """One softmax, or a sigmoid for each output."""
    return SOFTMAX if _is_softmax(params) else SIGMOID


def _is_softmax(params: logistic.Params) -> bool:
    return not params.binary and params.multiclass == "softmax"


def _as_coefficients(params: logistic.Params) -> Coefficients:
    """With a first axis of problems, if there are several."""
    coef = params.coef.T
    if _is_softmax(params):
        return Coefficients(coef, params.intercept)
    return Coefficients(coef[..., None, :], params.intercept[..., None])


class _Problems(NamedTuple):
    """``against_the_rest`` counts the separate binary problems; it is 0 if there is one problem."""

    likelihood: Likelihood
    against_the_rest: int
    fit_intercept: bool

    @classmethod
    def of(cls, params: logistic.Params, fit_intercept: bool) -> _Problems:
        is_one = params.binary or _is_softmax(params)
        return cls(likelihood_of(params), 0 if is_one else params.n_classes, fit_intercept)

    def each(
        self, function: Callable[[Objective, S], T], data: Data, penalty: Penalty, state: S
    ) -> T:
        rows = Rows.of(data)

        def for_targets(y: Array, state: S) -> T:
            own = rows._replace(y=y)
            objective = Objective(
                own, self.likelihood, penalty.per_row(rows), None, self.fit_intercept
            )
            return function(objective, state)

        if not self.against_the_rest:
            return for_targets(rows.y, state)
        is_member = one_hot(rows.y, self.against_the_rest).astype(rows.weights.dtype)
        return jax.vmap(for_targets)(is_member, state)

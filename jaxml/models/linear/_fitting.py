"""From each route's solution to the fit that the user asked for."""

from __future__ import annotations

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit, Status, failed, nan_where, status_of
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data
from jaxml.core.rows import weigh
from jaxml.models import _affine, _affine_descent, linear
from jaxml.models._engine.penalty import Penalty
from jaxml.models._engine.problem import Coefficients
from jaxml.models._engine.solver import Optimum
from jaxml.models._likelihood import SquaredError
from jaxml.models.linear import _derivative, _gram, _lasso, _solver
from jaxml.models.linear._penalty import refuse_other_targets
from jaxml.optimize.settings import Settings


def value_and_gradient(
    params: linear.Params,
    data: Data,
    lam: Array,
    l1: Array | None = None,
    huber: Array | None = None,
) -> tuple[Array, linear.Params]:
    """The objective ``J``, and its gradient."""
    refuse_other_targets(data.y, lam=lam, l1=l1)
    return _affine.value_and_gradient(SquaredError(huber), params, data, Penalty(lam, l1))


def by_lasso(data: Data, valid: Array, lasso: _lasso.Lasso) -> Fit[linear.Params]:
    """Under an L1 penalty or a sign."""
    found = _lasso.solve(*lax.stop_gradient((data, lasso)), valid)
    result = lasso_fit(found, data.y)

    def rebuild(found: Optimum, inputs: tuple[Data, _lasso.Lasso]) -> tuple[linear.Params, Array]:
        data, lasso = inputs
        coefficients, values = _lasso.rebuild(data, lasso, found)
        return _joined(coefficients, data.y), values.sum()

    answer = (result.params, result.loss)
    params, value = differentiable(rebuild, answer, result.converged, found, (data, lasso))
    return dataclasses.replace(result, params=params, loss=value)


def lasso_fit(found: Optimum, y: Array) -> Fit[linear.Params]:
    """From each target's optimum."""
    status = found.status.max()
    params, value = nan_where(failed(status), (_joined(found.coefficients, y), found.value.sum()))
    return Fit(params, value, found.n_iter.max(), status)


def _joined(by_target: Coefficients, y: Array) -> linear.Params:
    return _as_params(by_target.coef[:, 0], by_target.intercept[:, 0], y)


def by_descent(
    data: Data,
    valid: Array,
    lam: Array,
    huber: Array | None,
    start: linear.Params,
    settings: Settings,
    formulation: _affine_descent.Formulation,
) -> Fit[linear.Params]:
    """By a method of ``jaxml.optimize``."""
    rows, y_shift = _solver.prepare(lax.stop_gradient(data), formulation.fit_intercept)
    spread = jnp.sqrt(rows.mean(lambda _, y, w: weigh(w[:, None], (y - y_shift) ** 2).sum()))
    large_residual = spread if huber is None else jnp.minimum(spread, huber)
    return _affine_descent.fit(
        formulation, SquaredError(huber), start, data, lam, settings, valid, large_residual
    )


def exactly(
    data: Data, valid: Array, lam: Array, fit_intercept: bool, may_use_qr: bool
) -> Fit[linear.Params]:
    """By the normal equations, or by QR."""
    lam = lam.T  # The solvers hold the targets first.
    frozen_data, frozen_lam = lax.stop_gradient((data, lam))
    found = _solver.solve(frozen_data, checks.opaque(frozen_lam), valid, fit_intercept, may_use_qr)
    result = as_fit(found, data.y, valid)

    def rebuild(
        found: _gram.RidgeSolution, inputs: tuple[Data, Array]
    ) -> tuple[linear.Params, Array]:
        data, lam = inputs
        coef, intercept, value = _derivative.rebuild(found, data, lam, fit_intercept)
        return _as_params(coef, intercept, data.y), value

    answer = (result.params, result.loss)
    params, value = differentiable(rebuild, answer, result.converged, found, (data, lam))
    return dataclasses.replace(result, params=params, loss=value)


def as_fit(found: _gram.RidgeSolution, y: Array, valid: Array) -> Fit[linear.Params]:
    """From the exact solver."""
    answer = (_as_params(found.coef, found.intercept, y), found.objective)
    ending = jnp.where(checks.all_finite(answer), Status.CONVERGED, Status.DIVERGED)
    status = status_of(valid, ending)
    params, value = nan_where(failed(status), answer)
    return Fit(params, value, jnp.int32(1), status, {"used_qr": found.used_qr})


def _as_params(coef: Array, intercept: Array, y: Array) -> linear.Params:
    return linear.Params(coef.T, intercept) if y.ndim == 2 else linear.Params(coef[0], intercept[0])

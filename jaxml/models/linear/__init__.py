"""Least squares and ridge regression.

With ``m = sum(w)``, the objective is::

    J = sum_i w_i |x_i @ coef + intercept - y_i|^2 / 2m  +  sum_j lam_j |coef_j|^2 / 2m

>>> from jaxml.models import linear
>>> line = linear.fit([[0], [1], [2]], [1, 3, 5])
>>> print(f"{linear.predict(line.params, [[10]])[0]:.3f}")
21.000
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit, Status, failed, nan_where, report
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data, as_flag, as_matrix, as_numbers, as_option, as_training_data
from jaxml.core.lanes import if_any_lane
from jaxml.models import _affine
from jaxml.models.linear import _derivative, _gram, _solver

__all__ = ["STATIC_OPTIONS", "Params", "fit", "fit_folds", "gradient", "loss", "predict"]

STATIC_OPTIONS = ("fit_intercept",)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Params:
    """A linear model.

    Attributes:
        coef: Shape ``(d,)``, or ``(d, targets)``.
        intercept: Shape ``()``, or ``(targets,)``.
        multi_target: Static, and inferred. It tells several targets from several stacked fits.
    """

    coef: Array
    intercept: Array
    multi_target: bool | None = dataclasses.field(default=None, metadata={"static": True})

    def __post_init__(self) -> None:
        if self.multi_target is None:
            object.__setattr__(self, "multi_target", np.ndim(self.coef) == 2)


def predict(params: Params, X: Any) -> Array:
    """``X @ coef + intercept``: shape ``(n,)`` or ``(n, targets)`` for ``X`` of ``(n, d)``."""
    params = _affine.as_params(params, bool(params.multi_target))
    rows = as_matrix(X, params.coef, len(params.coef))
    return checks.run_checked(_predict, checks.new_rows, params, rows, table=X)


def loss(params: Params, X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0) -> Array:
    """The objective ``J``, a scalar. Without ``lam`` it is half the mean squared error."""
    return checks.run_checked(_loss, _checks, *_scored(params, X, y, weights, lam), table=X)


def gradient(params: Params, X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With ``r = X @ coef + intercept - y``, it is ``(X.T @ (w r) + lam coef) / m`` for ``coef`` and
    ``sum(w r) / m`` for ``intercept``.
    """
    return checks.run_checked(_gradient, _checks, *_scored(params, X, y, weights, lam), table=X)


def fit(
    X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0, fit_intercept: bool = True
) -> Fit[Params]:
    """Minimise ``J``. Where several answers tie, give the one whose ``coef`` has the least norm.

    Args:
        X: Shape ``(n, d)``, in any units. ``d`` may exceed ``n``.
        y: Shape ``(n,)``, or ``(n, targets)``.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        lam: The penalty, a scalar or shape ``(d,)``. It is scikit-learn's ``alpha``.
        fit_intercept: If False, the intercept is 0.

    Returns:
        A fit that is differentiable with respect to ``X``, ``y``, ``weights`` and ``lam``.
        ``info["used_qr"]`` says whether the columns were too nearly dependent for the Gram route.
    """
    data, lam, fit_intercept = _training(X, y, weights, lam, fit_intercept)
    result = _fit(data, lam, fit_intercept)
    return report("linear.fit", result, lambda: checks.explain(_checks(None, data, lam), X))


def fit_folds(
    X: Any,
    y: Any,
    train: Array,
    test: Array,
    members: Array,
    *,
    lam: Any = 0.0,
    fit_intercept: bool = True,
) -> tuple[Fit[Params], Array, Array] | None:
    """The hook through which ``sweep`` fits and scores disjoint folds from one pass over the data.

    Args:
        X, y, lam, fit_intercept: As for :func:`fit`.
        train, test: Each fold's weights, shape ``(folds, n)``.
        members: Each fold's test rows, padded with -1. Folds after the last hold nothing out.

    Returns:
        The stacked fits, their training losses and their test losses; or None for wide data.
    """
    data, lam, fit_intercept = _training(X, y, test.sum(axis=0), lam, fit_intercept)
    if _solver.is_wide(data.X):
        return None
    rows, y_shift = _solver.prepare(data, fit_intercept)
    kept, held_out = _gram.fold_moments(rows, y_shift, members, len(train))

    def one_fold(
        train: Array, test: Array, kept: _gram.Moments, held_out: _gram.Moments
    ) -> tuple[Fit[Params], Array, Array]:
        training, testing = data._replace(weights=train), data._replace(weights=test)
        valid = checks.passes(_checks(None, training, lam))
        found = _solver.solve_fold(training, rows.shift, kept, lam, valid, fit_intercept)
        result = _result(found, data.y, valid)
        error, accurate = _gram.squared_error(held_out, found.coef, found.offset)
        zero = jnp.zeros((), lam.dtype)
        test_loss = if_any_lane(
            ~failed(result.status) & test.any() & (found.used_qr | ~accurate),
            lambda: _loss(result.params, testing, zero),
            nan_where(~checks.passes(_checks(None, testing, zero)), error / 2),
        )
        return result, found.error / 2, test_loss

    return jax.vmap(one_fold)(train, test, kept, held_out)


def _residuals(scores: Array, y: Array) -> Array:
    return scores - y.T


def _row_losses(scores: Array, y: Array) -> Array:
    return jnp.sum(jnp.atleast_2d(_residuals(scores, y)) ** 2, axis=0) / 2


def _predict(params: Params, X: Array) -> Array:
    return _affine.scores(params, X).T


def _loss(params: Params, data: Data, lam: Array) -> Array:
    valid = checks.passes(_checks(params, data, lam))
    return _affine.objective(_row_losses, params, data, lam, valid)


def _gradient(params: Params, data: Data, lam: Array) -> Params:
    valid = checks.passes(_checks(params, data, lam))
    return _affine.objective_gradient(_residuals, params, data, lam, valid)


@functools.partial(jax.jit, static_argnums=2)
def _fit(data: Data, lam: Array, fit_intercept: bool) -> Fit[Params]:
    frozen = checks.opaque(lax.stop_gradient((data, lam)))
    valid = checks.passes(_checks(None, *frozen))
    found = _solver.solve(*frozen, valid, fit_intercept)
    result = _result(found, data.y, valid)

    def live(found: _gram.Solution, inputs: tuple[Data, Array]) -> tuple[Params, Array]:
        coef, intercept, value = _derivative.rebuild(found, *inputs, fit_intercept)
        return _params(coef, intercept, inputs[0].y), value

    answer = (result.params, result.loss)
    params, value = differentiable(live, answer, result.converged, found, (data, lam))
    return dataclasses.replace(result, params=params, loss=value)


def _result(found: _gram.Solution, y: Array, valid: Array) -> Fit[Params]:
    answer = (_params(found.coef, found.intercept, y), found.objective)
    status = jnp.where(_affine.all_finite(answer), Status.CONVERGED, Status.DIVERGED)
    status = jnp.where(valid, status, Status.INVALID_INPUT)
    params, value = nan_where(failed(status), answer)
    return Fit(params, value, jnp.int32(1), status.astype(jnp.int32), {"used_qr": found.used_qr})


def _params(coef: Array, intercept: Array, y: Array) -> Params:
    return Params(coef.T, intercept) if y.ndim == 2 else Params(coef[0], intercept[0])


def _checks(params: Params | None, data: Data, lam: Array) -> list[checks.Check]:
    return [
        *checks.weighted_rows(data.X, data.weights),
        checks.usable_rows("y", data.y, data.weights),
        checks.non_negative("lam", lam),
    ]


def _training(X: Any, y: Any, weights: Any, lam: Any, intercept: Any) -> tuple[Data, Array, bool]:
    data = as_training_data(X, as_numbers("y", y), weights)
    if data.y.ndim > 2 or data.y.size == 0:
        raise ValueError(f"y must have shape (rows,) or (rows, targets), not {data.y.shape}.")
    lam = as_option("lam", lam, data.X.dtype, data.X.shape[1])
    return data, lam, as_flag("fit_intercept", intercept)


def _scored(params: Params, X: Any, y: Any, weights: Any, lam: Any) -> tuple[Params, Data, Array]:
    params = _affine.as_params(params, bool(params.multi_target))
    data, lam = _affine.as_scored(params, X, y, weights, lam)
    predicted = (len(data.X), *params.intercept.shape)
    if data.y.shape != predicted:
        raise ValueError(
            f"y has shape {data.y.shape}, but predictions have {predicted}: reshape y."
        )
    return params, data, lam

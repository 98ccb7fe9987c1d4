"""Least squares, ridge and robust regression.

With ``m = sum(w)``, the objective is::

    J = sum_i w_i |x_i @ coef + intercept - y_i|^2 / 2m  +  sum_j lam_j |coef_j|^2 / 2m

For robust regression, Huber's loss replaces ``r^2 / 2`` by ``huber (|r| - huber / 2)`` wherever an
error ``r`` is larger than ``huber``.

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
from jaxml.core.containers import container
from jaxml.core.fit import Fit, Status, failed, nan_where, report
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data, as_flag, as_matrix, as_numbers, as_option, as_training_data
from jaxml.core.lanes import if_any_lane
from jaxml.core.rows import weigh
from jaxml.models import _affine, _affine_descent
from jaxml.models._likelihood import Terms, error_terms
from jaxml.models.linear import _derivative, _gram, _solver
from jaxml.models.linear._leave_one_out import leave_one_out_residuals
from jaxml.models.linear._stream import fit_stream
from jaxml.optimize.settings import Settings, refuse_without_method

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "fit",
    "fit_folds",
    "fit_stream",
    "gradient",
    "leave_one_out_residuals",
    "loss",
    "predict",
]

STATIC_OPTIONS = ("fit_intercept", "method", "stop", "history")


@container("linear.Params")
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


def loss(
    params: Params, X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0, huber: Any = None
) -> Array:
    """The objective ``J``, a scalar. By default it is half the mean squared error.

    ``X`` has shape ``(n, d)``.
    """
    return checks.run_checked(_loss, _checks, *_scored(params, X, y, weights, lam, huber), table=X)


def gradient(
    params: Params, X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0, huber: Any = None
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With ``r = X @ coef + intercept - y``, clipped to ``huber``, it is
    ``(X.T @ (w r) + lam coef) / m`` for ``coef`` and ``sum(w r) / m`` for ``intercept``.
    """
    scored = _scored(params, X, y, weights, lam, huber)
    return checks.run_checked(_gradient, _checks, *scored, table=X)


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    lam: Any = 0.0,
    fit_intercept: bool = True,
    huber: Any = None,
    method: Any = None,
    init: Params | None = None,
    learning_rate: Any = None,
    stop: str | None = "gradient",
    tol: Any = None,
    max_iter: Any = None,
    history: bool | str = False,
) -> Fit[Params]:
    """Minimise ``J``, exactly unless ``huber`` or ``method`` is given.

    Where several answers tie, the exact solver gives the one whose ``coef`` has the least norm.

    Args:
        X: Shape ``(n, d)``, in any units. ``d`` may exceed ``n``.
        y: Shape ``(n,)``, or ``(n, targets)``.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        lam: The penalty, a scalar or shape ``(d,)``. It is scikit-learn's ``alpha``.
        fit_intercept: If False, the intercept is 0.
        huber: The size of error, in the units of ``y``, past which a row pulls no harder.
        method: Descend by any method of :func:`jaxml.optimize.minimize`. With a learning rate it
            steps in the user's units; otherwise on centred columns of unit size.
        init: Parameters to descend from; zeros by default.
        learning_rate, stop, tol, max_iter, history: As for ``minimize``.

    Returns:
        A fit that is differentiable with respect to ``X``, ``y``, ``weights``, ``lam`` and
        ``huber``. From the exact solver, ``info["used_qr"]`` says whether the columns were too
        nearly dependent for the Gram route.
    """
    data, lam, fit_intercept = _training(X, y, weights, lam, fit_intercept)
    if method is None and huber is None:
        refuse_without_method(learning_rate, stop, history, init=init, tol=tol, max_iter=max_iter)
        # Most tables never need QR, which is half of the compilation.
        eager = not any(isinstance(x, jax.core.Tracer) for x in (*data, lam))
        hopeful = eager and (not _solver.is_wide(data.X) or np.asarray(lam).all())
        result = _fit(data, lam, fit_intercept, may_use_qr=not hopeful)
        needs_qr = checks.concrete(result.info["used_qr"])
        if hopeful and (needs_qr is None or needs_qr):
            result = _fit(data, lam, fit_intercept, may_use_qr=True)
        return report("linear.fit", result, lambda: checks.explain(_checks(None, data, lam), X))

    dtype, shape = data.X.dtype, (data.X.shape[1], *data.y.shape[1:])
    chosen, max_iter = "lbfgs" if method is None else method, 5000 if max_iter is None else max_iter
    settings = Settings.of(dtype, chosen, learning_rate, stop, tol, max_iter, history)
    start = _affine.as_start(init, Params, shape, dtype)
    inputs = (start, data, lam, _as_huber(huber, dtype), settings)
    result = _descend(*inputs, _affine_descent.Task(error_terms, fit_intercept, method is None))
    return report("linear.fit", result, lambda: checks.explain(_descent_checks(*inputs), X))


def fit_folds(
    X: Any,
    y: Any,
    train: Array,
    test: Array,
    members: Array,
    *,
    lam: Any = 0.0,
    fit_intercept: bool = True,
    **descent: Any,
) -> tuple[Fit[Params], Array, Array, Array] | None:
    """The hook through which ``sweep`` fits and scores disjoint folds from one pass over the data.

    Args:
        X, y, lam, fit_intercept, descent: As for :func:`fit`.
        train, test: Each fold's weights, shape ``(folds, n)``.
        members: Each fold's test rows, padded with -1. Folds after the last hold nothing out.

    Returns:
        For each fold its fit, its training and test losses, and whether these can be trusted; if
        any cannot, ``sweep`` starts again with :func:`fit`. None for wide data or a descent.
    """
    data, lam, fit_intercept = _training(X, y, test.sum(axis=0), lam, fit_intercept)
    if descent or _solver.is_wide(data.X):
        return None
    rows, y_shift = _solver.prepare(data, fit_intercept)
    kept, held_out = _gram.fold_moments(rows, y_shift, members, len(train))

    def one_fold(
        train: Array, test: Array, kept: _gram.Moments, held_out: _gram.Moments
    ) -> tuple[Fit[Params], Array, Array, Array]:
        training, testing = data._replace(weights=train), data._replace(weights=test)
        valid = checks.passes(_checks(None, training, lam))
        found = _solver.solve_fold(training, rows.shift, kept, lam, valid, fit_intercept)
        result = _result(found, data.y, valid)
        error, accurate = _gram.squared_error(held_out, found.coef, found.offset)
        zero = jnp.zeros((), lam.dtype)
        test_loss = if_any_lane(
            ~failed(result.status) & test.any() & ~accurate,
            lambda: _loss(result.params, testing, zero),
            nan_where(~checks.passes(_checks(None, testing, zero)), error / 2),
        )
        return result, found.error / 2, test_loss, ~found.used_qr

    return jax.vmap(one_fold)(train, test, kept, held_out)


def _terms(scores: Array, y: Array, huber: Array | None) -> Terms:
    terms = error_terms(jnp.atleast_2d(scores), y, huber)
    return terms._replace(residual=terms.residual.reshape(scores.shape))


def _predict(params: Params, X: Array) -> Array:
    return _affine.scores(params, X).T


def _loss(params: Params, data: Data, lam: Array, huber: Array | None = None) -> Array:
    valid = checks.passes(_checks(params, data, lam, huber))
    return _affine.objective(lambda z, y: _terms(z, y, huber).loss, params, data, lam, valid)


def _gradient(params: Params, data: Data, lam: Array, huber: Array | None) -> Params:
    valid = checks.passes(_checks(params, data, lam, huber))
    return _affine.objective_gradient(
        lambda z, y: _terms(z, y, huber).residual, params, data, lam, valid
    )


@functools.partial(jax.jit, static_argnums=5)
def _descend(
    start: Params,
    data: Data,
    lam: Array,
    huber: Array | None,
    settings: Settings,
    task: _affine_descent.Task,
) -> Fit[Params]:
    data = checks.opaque(data)
    valid = checks.passes(_descent_checks(start, data, lam, huber, settings))
    rows, y_shift = _solver.prepare(lax.stop_gradient(data), task.fit_intercept)
    size = jnp.sqrt(rows.mean(lambda _, y, w: weigh(w[:, None], (y - y_shift) ** 2).sum()))
    size = size if huber is None else jnp.minimum(size, huber)
    return _affine_descent.fit(task, start, data, lam, settings, valid, size, (huber,))


@functools.partial(jax.jit, static_argnames=("fit_intercept", "may_use_qr"))
def _fit(data: Data, lam: Array, fit_intercept: bool, may_use_qr: bool) -> Fit[Params]:
    frozen = checks.opaque(lax.stop_gradient((data, lam)))
    valid = checks.passes(_checks(None, *frozen))
    found = _solver.solve(*frozen, valid, fit_intercept, may_use_qr)
    result = _result(found, data.y, valid)

    def live(found: _gram.Solution, inputs: tuple[Data, Array]) -> tuple[Params, Array]:
        coef, intercept, value = _derivative.rebuild(found, *inputs, fit_intercept)
        return _params(coef, intercept, inputs[0].y), value

    answer = (result.params, result.loss)
    params, value = differentiable(live, answer, result.converged, found, (data, lam))
    return dataclasses.replace(result, params=params, loss=value)


def _result(found: _gram.Solution, y: Array, valid: Array) -> Fit[Params]:
    answer = (_params(found.coef, found.intercept, y), found.objective)
    status = jnp.where(checks.all_finite(answer), Status.CONVERGED, Status.DIVERGED)
    status = jnp.where(valid, status, Status.INVALID_INPUT)
    params, value = nan_where(failed(status), answer)
    return Fit(params, value, jnp.int32(1), status.astype(jnp.int32), {"used_qr": found.used_qr})


def _params(coef: Array, intercept: Array, y: Array) -> Params:
    return Params(coef.T, intercept) if y.ndim == 2 else Params(coef[0], intercept[0])


def _checks(
    params: Params | None, data: Data, lam: Array, huber: Array | None = None
) -> list[checks.Check]:
    robust = [] if huber is None else [checks.Check("huber", huber, huber > 0, "it must exceed 0")]
    return [
        *checks.weighted_rows(data.X, data.weights),
        checks.usable_rows("y", data.y, data.weights),
        checks.non_negative("lam", lam),
        *robust,
    ]


def _descent_checks(
    start: Params, data: Data, lam: Array, huber: Array | None, settings: Settings
) -> list[checks.Check]:
    return [*_checks(start, data, lam, huber), *settings.checks(), *_affine.start_checks(start)]


def _as_huber(huber: Any, dtype: np.dtype) -> Array | None:
    return None if huber is None else as_option("huber", huber, dtype)


def _training(X: Any, y: Any, weights: Any, lam: Any, intercept: Any) -> tuple[Data, Array, bool]:
    data = as_training_data(X, as_numbers("y", y), weights)
    checks.refuse_misshapen_values(data.y)
    lam = as_option("lam", lam, data.X.dtype, data.X.shape[1])
    return data, lam, as_flag("fit_intercept", intercept)


def _scored(
    params: Params, X: Any, y: Any, weights: Any, lam: Any, huber: Any
) -> tuple[Params, Data, Array, Array | None]:
    params = _affine.as_params(params, bool(params.multi_target))
    data, lam = _affine.as_scored(params, X, y, weights, lam)
    predicted = (len(data.X), *params.intercept.shape)
    if data.y.shape != predicted:
        raise ValueError(
            f"y has shape {data.y.shape}, but predictions have {predicted}: reshape y."
        )
    return params, data, lam, _as_huber(huber, lam.dtype)

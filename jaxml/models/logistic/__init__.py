"""Logistic regression: binary, softmax and one-vs-all.

With scores ``z = x @ coef + intercept``, ``p = sigmoid(z)`` or ``softmax(z)`` and ``m = sum(w)``,
the objective is::

    J = -sum_i w_i log p_i[y_i] / m  +  sum_j lam_j |coef_j|^2 / 2m

One-vs-all fits each class against the rest, and its ``J`` is the sum of those binary objectives.

>>> from jaxml.models import logistic
>>> fit = logistic.fit([[-3], [-2], [-1], [1], [2], [3]], [0, 0, 0, 1, 1, 1], lam=1.0)
>>> print(f"{fit.params.coef[0]:.3f}", logistic.predict(fit.params, [[-0.5], [4]]))
1.104 [0 1]
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit, report
from jaxml.core.inputs import (
    Data,
    as_choice,
    as_count,
    as_matrix,
    as_numbers,
    as_option,
    as_training_data,
)
from jaxml.models import _affine
from jaxml.models._likelihood import SIGMOID, SOFTMAX, Terms, likeliest, probabilities
from jaxml.models.logistic import _fitting
from jaxml.models.logistic._solver import Stopping
from jaxml.models.logistic._stream import fit_stream
from jaxml.optimize.settings import Settings, refuse_without_method

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "decision_function",
    "fit",
    "fit_stream",
    "gradient",
    "loss",
    "predict",
    "predict_proba",
]

STATIC_OPTIONS = ("n_classes", "multiclass", "method", "stop", "history")

MULTICLASS = ("softmax", "one-vs-all")


@container("logistic.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """A logistic model.

    Attributes:
        coef: Shape ``(d,)`` for two classes, or ``(d, classes)``.
        intercept: Shape ``()``, or ``(classes,)``.
        multiclass: Static: ``"softmax"`` or ``"one-vs-all"``.
        binary: Static, and inferred. It tells several classes from several stacked fits.
    """

    coef: Array
    intercept: Array
    multiclass: str = dataclasses.field(default="softmax", metadata={"static": True})
    binary: bool | None = dataclasses.field(default=None, metadata={"static": True})

    def __post_init__(self) -> None:
        if self.binary is None:
            object.__setattr__(self, "binary", np.ndim(self.coef) != 2)

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return 2 if self.binary else self.coef.shape[-1]


def decision_function(params: Params, X: Any) -> Array:
    """The scores of ``X``, shape ``(n, d)``: ``(n,)`` for two classes, else ``(n, classes)``."""
    return _apply(_decision_function, params, X)


def predict_proba(params: Params, X: Any) -> Array:
    """Probabilities, shape ``(n, classes)``. One-vs-all scales its sigmoids to sum to 1."""
    return _apply(_predict_proba, params, X)


def predict(params: Params, X: Any, *, threshold: Any = None) -> Array:
    """The likeliest class of each row, shape ``(n,)``; -1 where the scores are NaN.

    With two classes, class 1 is chosen if its probability is at least ``threshold`` (or 0.5).
    """
    if threshold is not None and not params.binary:
        raise ValueError("threshold applies to two classes only. Use predict_proba for more.")
    dtype = jax.dtypes.canonicalize_dtype(np.float64)
    threshold = as_option("threshold", 0.5 if threshold is None else threshold, dtype)
    return _apply(_predict, params, X, threshold)


def loss(params: Params, X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0) -> Array:
    """The objective ``J``, a scalar. Without ``lam`` it is the mean cross-entropy, in nats.

    ``X`` has shape ``(n, d)``.
    """
    return checks.run_checked(_loss, _checks, *_scored(params, X, y, weights, lam), table=X)


def gradient(params: Params, X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With ``r = p - y``, where ``y`` is one-hot for several classes, it is
    ``(X.T @ (w r) + lam coef) / m`` for ``coef`` and ``sum(w r) / m`` for ``intercept``.
    """
    return checks.run_checked(_gradient, _checks, *_scored(params, X, y, weights, lam), table=X)


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    lam: Any = 0.0,
    n_classes: int = 2,
    multiclass: str = "softmax",
    method: Any = None,
    init: Params | None = None,
    learning_rate: Any = None,
    stop: str | None = "gradient",
    tol: Any = None,
    max_iter: Any = 5000,
    history: bool | str = False,
) -> Fit[Params]:
    """Minimise ``J``.

    Args:
        X: Shape ``(n, d)``, in any units.
        y: Shape ``(n,)``: whole numbers from 0 to ``n_classes - 1``.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        lam: The penalty, a scalar or shape ``(d,)``. It is scikit-learn's ``1 / C``.
        n_classes: Never inferred. Two classes always make one sigmoid.
        multiclass: ``"softmax"``, whose intercepts sum to 0, or ``"one-vs-all"``.
        method: Any method of :func:`jaxml.optimize.minimize`, in place of the model's own, which is
            faster. With a learning rate it steps in the user's units.
        learning_rate, stop, history: For a ``method``, as for ``minimize``.
        init: Parameters to start from; zeros by default.
        tol: Stop when no entry of the gradient, for centred columns of about unit size, exceeds
            this. The default is 1e-8 in float32 and 1e-12 in float64, plus the rounding error of
            the gradient, which in float32 is usually about 1e-6. A ``method`` has its own.
        max_iter: The most passes over the data.

    Returns:
        A fit that is differentiable with respect to ``X``, ``weights`` and ``lam``. If the classes
        are separable without a penalty there is no optimum: the parameters are finite,
        ``info["separable"]`` is true and the status is ``STALLED``.
    """
    data = as_training_data(X, as_numbers("y", y), weights)
    checks.refuse_misshapen_labels(data.y)
    dtype, columns = data.X.dtype, data.X.shape[1]
    lam = as_option("lam", lam, dtype, columns)
    multiclass = as_choice("multiclass", multiclass, MULTICLASS)
    n_classes = as_count("n_classes", n_classes, 2)
    shape = (columns,) if n_classes == 2 else (columns, n_classes)
    start = _affine.as_start(init, Params, shape, dtype, multiclass=multiclass)
    limits: Stopping | Settings
    if method is None:
        refuse_without_method(learning_rate, stop, history)
        limits = Stopping.of(dtype, tol, max_iter)
    else:
        limits = Settings.of(dtype, method, learning_rate, stop, tol, max_iter, history)
    result = _fit(start, data, lam, limits)

    def caveat() -> str:
        if not checks.concrete(result.info["separable"]):
            return ""
        return "the classes are separable, or one has no rows, so no optimum exists; use lam > 0"

    return report(
        "logistic.fit",
        result,
        lambda: checks.explain(_fit_checks(start, data, lam, limits), X),
        caveat,
    )


def _terms(params: Params, scores: Array, y: Array) -> Terms:
    softmax = not params.binary and params.multiclass == "softmax"
    terms = (SOFTMAX if softmax else SIGMOID).terms(jnp.atleast_2d(scores), y)
    return terms._replace(residual=terms.residual.reshape(scores.shape))


def _loss(params: Params, data: Data, lam: Array) -> Array:
    valid = checks.passes(_checks(params, data, lam))
    return _affine.objective(lambda *x: _terms(params, *x).loss, params, data, lam, valid)


def _gradient(params: Params, data: Data, lam: Array) -> Params:
    valid = checks.passes(_checks(params, data, lam))
    return _affine.objective_gradient(
        lambda *x: _terms(params, *x).residual, params, data, lam, valid
    )


def _decision_function(params: Params, X: Array) -> Array:
    return _affine.scores(params, X).T


def _predict_proba(params: Params, X: Array) -> Array:
    return probabilities(jnp.atleast_2d(_affine.scores(params, X)), params.multiclass == "softmax")


def _predict(params: Params, X: Array, threshold: Array) -> Array:
    return likeliest(jnp.atleast_2d(_affine.scores(params, X)) - jax.scipy.special.logit(threshold))


@jax.jit
def _fit(start: Params, data: Data, lam: Array, stop: Stopping | Settings) -> Fit[Params]:
    data = checks.opaque(data)
    valid = checks.passes(_fit_checks(start, data, lam, stop))
    if isinstance(stop, Settings):
        return _fitting.by_method(start, data, lam, stop, valid)
    return _fitting.by_own_solver(start, data, lam, stop, valid)


def _checks(params: Params, data: Data, lam: Array) -> list[checks.Check]:
    return [
        *checks.weighted_rows(data.X, data.weights),
        checks.labels_in_range(data.y, params.n_classes, data.weights),
        checks.non_negative("lam", lam),
    ]


def _fit_checks(
    start: Params, data: Data, lam: Array, stop: Stopping | Settings
) -> list[checks.Check]:
    return [*_checks(start, data, lam), *stop.checks(), *_affine.start_checks(start)]


def _predict_checks(params: Params, X: Array, *thresholds: Array) -> list[checks.Check]:
    remedy = "it must be a probability, from 0 to 1"
    ranges = [checks.Check("threshold", t, (t >= 0) & (t <= 1), remedy) for t in thresholds]
    return [*checks.new_rows(params, X), *ranges]


def _as_params(params: Params) -> Params:
    as_choice("multiclass", params.multiclass, MULTICLASS)
    params = _affine.as_params(params, not params.binary)
    as_count("the number of classes in params", params.n_classes, 2)
    return params


def _apply(function: Callable[..., Array], params: Params, X: Any, *options: Array) -> Array:
    params = _as_params(params)
    rows = as_matrix(X, params.coef, len(params.coef))
    return checks.run_checked(function, _predict_checks, params, rows, *options, table=X)


def _scored(params: Params, X: Any, y: Any, weights: Any, lam: Any) -> tuple[Params, Data, Array]:
    params = _as_params(params)
    data, lam = _affine.as_scored(params, X, y, weights, lam)
    checks.refuse_misshapen_labels(data.y)
    return params, data, lam

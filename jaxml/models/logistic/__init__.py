"""Logistic regression: binary, softmax and one-vs-all.

With scores ``z = x @ coef + intercept``, ``p = sigmoid(z)`` or ``softmax(z)`` and ``m = sum(w)``,
the objective is::

    J = -sum_i w_i log p_i[y_i] / m  +  sum_jk (lam_j coef_jk^2 / 2 + l1_j |coef_jk|) / m

One-vs-all fits each class against the rest, and its ``J`` is the sum of those binary objectives.

>>> from jaxml.models import logistic
>>> fit = logistic.fit([[-3], [-2], [-1], [1], [2], [3]], [0, 0, 0, 1, 1, 1], lam=1.0)
>>> print(f"{fit.params.coef[0]:.3f}", logistic.predict(fit.params, [[-0.5], [4]]))
1.104 [0 1]
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, door
from jaxml.core.cells import Layout
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import Data, as_choice, as_count
from jaxml.core.options import N_CLASSES, PENALTY, Choice, Flag, Number
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import LaterOption, MethodLike, PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models import _affine
from jaxml.models._engine import solver
from jaxml.models._engine.penalty import Penalty
from jaxml.models._engine.solver import Attempt, Stopping
from jaxml.models._likelihood import likeliest, probabilities
from jaxml.models.logistic import _fitting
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

MULTICLASS = ("softmax", "one-vs-all")


@container("logistic.Params")
@dataclasses.dataclass(frozen=True)
class Params(_affine.Affine):
    """A logistic model.

    Attributes:
        coef: Shape ``(d,)`` for two classes, or ``(d, classes)``.
        intercept: Shape ``()``, or ``(classes,)``.
        multiclass: Static: ``"softmax"`` or ``"one-vs-all"``.
        binary: Static, and inferred. It tells several classes from several stacked fits.
    """

    multiclass: str = dataclasses.field(default="softmax", metadata=STATIC)
    binary: bool | None = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        if self.binary is None:
            object.__setattr__(self, "binary", np.ndim(self.coef) != 2)

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return 2 if self.binary else self.coef.shape[-1]


def decision_function(params: Params | Fit[Params], X: TableLike) -> Array:
    """The scores of ``X``, shape ``(n, d)``: ``(n,)`` for two classes, else ``(n, classes)``."""
    return door.run_predict(SPEC, _decision_function, params, X)


def predict_proba(params: Params | Fit[Params], X: TableLike) -> Array:
    """Probabilities, shape ``(n, classes)``. One-vs-all scales its sigmoids to sum to 1."""
    return door.run_predict(SPEC, _predict_proba, params, X)


def predict(
    params: Params | Fit[Params], X: TableLike, *, threshold: ScalarLike | None = None
) -> Array:
    """The likeliest class of each row, shape ``(n,)``; -1 where the scores are NaN.

    With two classes, class 1 is chosen if its probability is at least ``threshold`` (or 0.5).
    """
    if threshold is None:
        threshold = 0.5
    elif not params_of(params).binary:
        raise ValueError("threshold applies to two classes only. Use predict_proba for more.")
    return door.run_predict(SPEC, _predict, params, X, threshold=threshold)


def loss(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
    l1: VectorLike | None = None,
) -> Array:
    """The objective ``J``, a scalar. Without penalties it is the mean cross-entropy, in nats.

    ``X`` has shape ``(n, d)``.
    """
    return door.run_loss(SPEC, _loss, params, X, y, weights, lam=lam, l1=l1)


def gradient(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
    l1: VectorLike | None = None,
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With ``r = p - y``, where ``y`` is one-hot for several classes, it is
    ``(X.T @ (w r) + lam coef + l1 sign(coef)) / m`` for ``coef`` and ``sum(w r) / m`` for
    ``intercept``.
    """
    return door.run_gradient(SPEC, _gradient, params, X, y, weights, lam=lam, l1=l1)


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
    n_classes: int = 2,
    multiclass: str = "softmax",
    method: MethodLike | None = None,
    init: Params | None = None,
    learning_rate: ScalarLike | None = None,
    stop: str | None = "gradient",
    tol: ScalarLike | None = None,
    max_iter: ScalarLike = 5000,
    history: bool | str = False,
    l1: VectorLike | None = None,
    fit_intercept: bool = True,
) -> Fit[Params]:
    """Minimise ``J``.

    Args:
        X: Shape ``(n, d)``, in any units. It may be sparse.
        y: Shape ``(n,)``: whole numbers from 0 to ``n_classes - 1``.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        lam, l1: The L2 and L1 penalties, each a scalar or shape ``(d,)``. Alone, either is
            scikit-learn's ``1 / C``. ``l1`` sets some coefficients to exactly 0.
        fit_intercept: If False, the intercept is 0.
        n_classes: Never inferred. Two classes always make one sigmoid.
        multiclass: ``"softmax"``, whose intercepts sum to 0, or ``"one-vs-all"``.
        method: Any method of :func:`jaxml.optimize.minimize`, in place of the model's own, which is
            faster. With a learning rate it steps in the user's units.
        learning_rate, stop, history: For a ``method``, as for ``minimize``.
        init: Parameters to start from; zeros by default.
        tol: Stop when no entry of the gradient, for centred columns of about unit size, exceeds
            this. The default is 1e-8 in float32 and 1e-12 in float64, plus the rounding error of
            the gradient, which in float32 is usually about 1e-6. A ``method`` has its own.
        max_iter: The most passes over the data; for a sparse ``X``, rounds of many passes.

    Returns:
        A fit that is differentiable with respect to ``X``, ``weights`` and the penalties. If the
        classes are separable without a penalty, or one has no rows, there is no optimum: the
        parameters are finite, ``info["separable"]`` is true and the status is ``STALLED``.
    """
    return door.run_fit(
        SPEC,
        X,
        y,
        weights,
        lam=lam,
        n_classes=n_classes,
        multiclass=multiclass,
        method=method,
        init=init,
        learning_rate=learning_rate,
        stop=stop,
        tol=tol,
        max_iter=max_iter,
        history=history,
        l1=l1,
        fit_intercept=fit_intercept,
    )


def _loss(params: Params, data: Data, lam: Array, l1: Array | None) -> Array:
    likelihood = _fitting.likelihood_of(params)
    value, _ = _affine.value_and_gradient(likelihood, params, data, Penalty(lam, l1))
    return value


def _gradient(params: Params, data: Data, lam: Array, l1: Array | None) -> Params:
    likelihood = _fitting.likelihood_of(params)
    _, slopes = _affine.value_and_gradient(likelihood, params, data, Penalty(lam, l1))
    return slopes


def _decision_function(params: Params, X: Array) -> Array:
    return _affine.scores(params, X).T


def _predict_proba(params: Params, X: Array) -> Array:
    scores = jnp.atleast_2d(_affine.scores(params, X))
    return probabilities(scores, softmax=params.multiclass == "softmax")


def _predict(params: Params, X: Array, threshold: Array) -> Array:
    scores = jnp.atleast_2d(_affine.scores(params, X))
    return likeliest(scores - jax.scipy.special.logit(threshold))


def _solve(
    data: Data,
    valid: Array,
    start: Params,
    penalty: Penalty,
    fit_intercept: bool,
    limits: Stopping | Settings,
    fallback: bool,
    attempt: Attempt | None = None,
) -> Fit[Params]:
    if isinstance(limits, Settings):
        return _fitting.by_method(start, data, penalty.lam, fit_intercept, limits, valid)
    return _fitting.by_own_solver(
        start, data, penalty, fit_intercept, limits, valid, fallback, attempt
    )


def _plan(
    data: Data,
    lam: Array,
    l1: Array | None,
    fit_intercept: bool,
    n_classes: int,
    multiclass: str,
    init: Params | None,
    **descent: PyTree,
) -> Options:
    dtype = data.X.dtype
    columns = data.X.shape[1]
    shape = (columns,) if n_classes == 2 else (columns, n_classes)
    start = _affine.as_start(init, Params, shape, dtype, multiclass=multiclass)
    penalty = _affine.as_penalty(lam, l1, method=descent["method"])
    planned = {"start": start, "penalty": penalty, "fit_intercept": fit_intercept}
    if descent["method"] is not None:
        settings = Settings.of(dtype, **descent)
        return planned | {"limits": settings, "fallback": False}
    refuse_without_method(descent["learning_rate"], descent["stop"], descent["history"])
    limits = Stopping.of(dtype, descent["tol"], descent["max_iter"])
    return planned | {"limits": limits}


def _fit_checks(
    data: Data, start: Params, limits: Stopping | Settings, **_: PyTree
) -> list[checks.Check]:
    return [*limits.checks(), *_affine.start_checks(start)]


def _most_rows(shape: tuple[int, int], n_classes: int, multiclass: str, **_: PyTree) -> int | None:
    outputs = n_classes if n_classes > 2 and multiclass == "softmax" else 1
    return solver.most_rows(shape, outputs)


def _caveat(fit: Fit[Params], data: Data, **_: PyTree) -> str:
    if not checks.concrete(fit.info["separable"]):
        return ""
    return "no optimum exists, as the classes are separable (use lam > 0) or one has no rows"


def _layout(params: Params) -> Layout:
    as_choice("multiclass", params.multiclass, MULTICLASS)
    _affine.refuse_unless_single(params, several_outputs=not params.binary)
    n_classes = as_count("the number of classes in params", params.n_classes, 2)
    return Layout(len(params.coef), n_classes)


def _is_probability(name: str, value: Array) -> checks.Check:
    in_range = (value >= 0) & (value <= 1)
    return checks.Check(name, value, in_range, "it must be a probability, from 0 to 1")


SPEC = Spec(
    name="logistic",
    takes_sparse=True,
    target=Target.LABELS,
    options={
        "lam": PENALTY,
        "l1": _affine.L1,
        LaterOption("fit_intercept"): Flag(),
        "n_classes": N_CLASSES,
        "multiclass": Choice(MULTICLASS),
        **_affine.DESCENT_OPTIONS,
        "threshold": Number(_is_probability),
    },
    solve=_solve,
    layout=_layout,
    plan=_plan,
    fit_checks=_fit_checks,
    needs_fallback=solver.is_unfinished,
    most_rows=_most_rows,
    caveat=_caveat,
)
STATIC_OPTIONS = SPEC.static_options

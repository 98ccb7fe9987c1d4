"""The soft-margin support vector machine.

With sides ``s`` of 1 or -1 and scores ``z = w . features(x) + intercept``, the objective is::

    J = C sum_i weight_i max(0, 1 - s_i z_i)  +  |w|^2 / 2

For the linear kernel ``w`` is ``coef``. For the others, ``z = sum_j coef_j K(row_j, x) +
intercept``. Several classes are fitted each against the rest, and ``J`` is the sum.

>>> from jaxml.models import svm
>>> fit = svm.fit([[0], [1], [3], [5]], [0, 0, 1, 1], kernel="linear", C=100)
>>> print(fit.info["support"], f"{fit.info['margin']:.2f}", svm.predict(fit.params, [[2.1]]))
[False  True  True False] 1.00 [1]
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit, nan_where, report
from jaxml.core.inputs import (
    Data,
    as_choice,
    as_count,
    as_data,
    as_matrix,
    as_numbers,
    as_option,
    as_training_data,
    cast,
    refuse_stacked,
)
from jaxml.core.kernels import Kernel, as_width, gamma_of, width_checks
from jaxml.core.linalg import einsum
from jaxml.core.rows import Rows, weigh
from jaxml.models import _affine
from jaxml.models.svm import _fitting
from jaxml.models.svm._dual import Stopping

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "decision_function",
    "fit",
    "gradient",
    "loss",
    "predict",
    "trim",
]

STATIC_OPTIONS = ("kernel", "degree", "n_classes")
# An extra lane costs a whole fit, so a sweep refits only its winner.
LANES_TAKE_TURNS = True

_KERNELS = ("linear", "rbf", "poly", "precomputed")


@container("svm.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """A support vector machine.

    Attributes:
        coef: For the linear kernel, one for each column; for the others, one for each training row,
            which is 0 unless it is a support vector. Several classes add a last axis.
        intercept: Shape ``()``, or ``(classes,)``.
        kernel: Its ``name``, ``gamma``, ``coef0`` and ``degree``.
        rows: The training rows, unless the kernel is linear or precomputed.
        binary: Static, and inferred. It tells several classes from several stacked fits.
    """

    coef: Array
    intercept: Array
    kernel: Kernel = dataclasses.field(default_factory=Kernel)
    rows: Any = None
    binary: bool | None = dataclasses.field(default=None, metadata={"static": True})

    def __post_init__(self) -> None:
        if self.binary is None:
            object.__setattr__(self, "binary", np.ndim(self.coef) != 2)

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return 2 if self.binary else self.coef.shape[-1]


def decision_function(params: Params, X: Any) -> Array:
    """The scores: ``(n,)`` for two classes, else ``(n, classes)``. The margin is at 1 and -1."""
    return _apply(_decision_function, params, X)


def predict(params: Params, X: Any) -> Array:
    """The class of each row, shape ``(n,)``; -1 where the scores are NaN."""
    return _apply(_predict, params, X)


def loss(params: Params, X: Any, y: Any, *, weights: Any = None, C: Any = None) -> Array:
    """The objective ``J`` or, without ``C``, the mean hinge loss.

    A scalar, for ``X`` of shape ``(n, d)``.
    """
    return checks.run_checked(_loss, _checks, *_scored(params, X, y, weights, C), table=X)


def gradient(params: Params, X: Any, y: Any, *, weights: Any = None, C: Any = None) -> Params:
    """A subgradient of :func:`loss` for the linear kernel, derived by hand.

    It is shaped like ``params``.

    With ``r = -s`` for the rows inside the margin and 0 for the rest, it is
    ``C X.T @ (weights r) + coef`` for ``coef`` and ``C sum(weights r)`` for ``intercept``.
    """
    if params.kernel.name != "linear":
        raise ValueError("gradient is for kernel='linear'. For another, use jax.grad(svm.loss).")
    return checks.run_checked(_gradient, _checks, *_scored(params, X, y, weights, C), table=X)


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    C: Any = 1.0,
    kernel: Any = "rbf",
    gamma: Any = None,
    sigma: Any = None,
    degree: int | None = None,
    coef0: Any = None,
    n_classes: int = 2,
    tol: Any = None,
    max_iter: Any = None,
) -> Fit[Params]:
    """Minimise ``J``.

    Args:
        X: Shape ``(n, d)``; scale the columns first. For a precomputed kernel it is the ``(n, n)``
            matrix, and rows to predict are their kernel values against the training rows.
        y: Shape ``(n,)``: whole numbers from 0 to ``n_classes - 1``.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        C: The price of a unit of hinge loss.
        kernel: ``"rbf"``, ``exp(-gamma |a - b|^2)``; ``"linear"``; ``"poly"``,
            ``(gamma a.b + coef0)^degree``; ``"precomputed"``; or a JAX function of two rows.
        gamma, sigma: Either one: ``gamma = 1 / (2 sigma^2)``. By default ``gamma`` is one over the
            sum of the columns' variances.
        degree, coef0: 3 and 0 by default.
        n_classes: Never inferred.
        tol: The KKT gap at which to stop, which is libsvm's, but always from recomputed scores:
            1e-3 in float32 and 1e-6 in float64 by default.
        max_iter: The most Newton steps or working sets; ``2000 + n`` by default.

    Returns:
        A fit that is differentiable with respect to ``X``, ``C``, positive ``weights`` and the
        kernel's options. ``info`` holds ``"support"``, a mask of the support vectors;
        ``"dual_coef"``, each row's ``s alpha``; ``"margin"``, ``1 / |w|``; and ``"gap"``.
    """
    data = as_training_data(X, as_numbers("y", y), weights)
    checks.refuse_misshapen_labels(data.y)
    dtype, n = data.X.dtype, len(data.X)
    width = as_width(gamma, sigma, dtype)
    chosen = _as_kernel(kernel, width, degree, coef0, data)
    options = {
        "C": C,
        "tol": (1e-6 if dtype == np.float64 else 1e-3) if tol is None else tol,
        "max_iter": 2000 + n if max_iter is None else max_iter,
    }
    options = {name: as_option(name, value, dtype) for name, value in options.items()}
    inputs = (data, chosen, width, options, as_count("n_classes", n_classes, 2))
    return report("svm.fit", _fit(*inputs), lambda: checks.explain(_fit_checks(*inputs), X))


def trim(params: Params) -> Params:
    """With only the support vectors as ``rows``, to predict faster. It cannot be traced.

    Their shape is ``(support vectors, d)``.
    """
    params = _as_params(params)
    if (coef := checks.concrete(params.coef)) is None:
        raise ValueError("trim changes shapes, so it cannot be traced. Call it on the result.")
    support = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1))
    if params.rows is None or not support.size:
        return params
    return dataclasses.replace(params, coef=params.coef[support], rows=params.rows[support])


def _scores(params: Params, X: Array) -> Array:
    """With the rows last."""
    if params.rows is None:
        return _affine.scores(params, X)
    return params.kernel.times(X, params.rows, params.coef.T) + params.intercept[..., None]


def _decision_function(params: Params, X: Array) -> Array:
    return nan_where(~checks.usable(X).all(axis=1), _scores(params, checks.clean(X))).T


def _predict(params: Params, X: Array) -> Array:
    scores = jnp.atleast_2d(_decision_function(params, X).T)
    # Unlike in logistic, a score of exactly 0 is class 0, as in scikit-learn's LinearSVC.
    chosen = scores[0] > 0 if params.binary else scores.argmax(axis=0)
    return jnp.where(jnp.isnan(scores).any(axis=0), -1, chosen).astype(jnp.int32)


def _loss(params: Params, data: Data, C: Array | None) -> Array:
    rows = Rows.of(data)
    scores = _scores(params, checks.clean(data.X))
    shortfall = 1 - _fitting.sides(rows.y, params.n_classes) * jnp.atleast_2d(scores)
    value = weigh(rows.weights, jax.nn.relu(shortfall).sum(axis=0)).sum() / rows.total
    if C is not None:
        image = params.coef.T
        if params.kernel.name != "linear":
            own = checks.clean(data.X) if params.rows is None else params.rows
            image = _scores(dataclasses.replace(params, intercept=0 * params.intercept), own)
        value = C * rows.unit * rows.total * value + weigh(params.coef.T, image).sum() / 2
    return nan_where(~checks.passes(_checks(params, data, C)), value)


def _gradient(params: Params, data: Data, C: Array | None) -> Params:
    def block(x: Array, y: Array, w: Array) -> tuple[Array, Array]:
        scores = _affine.scores(params, x)
        s = _fitting.sides(y, params.n_classes).reshape(scores.shape)
        r = -w * s * (s * scores < 1)
        return einsum("...n,nd->d...", r, x), r.sum(axis=-1)

    rows = Rows.of(data)
    coef, intercept = rows.mean(block)
    if C is not None:
        price = C * rows.unit * rows.total
        coef, intercept = price * coef + params.coef, price * intercept
    slopes = dataclasses.replace(params, coef=coef, intercept=intercept)
    return nan_where(~checks.passes(_checks(params, data, C)), slopes)


@functools.partial(jax.jit, static_argnums=4)
def _fit(
    data: Data, kernel: Kernel, width: dict[str, Array], options: dict[str, Array], n_classes: int
) -> Fit[Params]:
    data = checks.opaque(data)
    valid = checks.passes(_fit_checks(data, kernel, width, options, n_classes))
    if kernel.name in ("rbf", "poly"):
        kernel = dataclasses.replace(kernel, gamma=gamma_of(width, data))
    stop = Stopping(options["tol"], options["max_iter"], valid)
    fit = _fitting.solve(_fitting.Problem(data, options["C"], kernel), n_classes, stop)

    def by_class(x: Array) -> Array:
        return x[0] if n_classes == 2 else x.T

    rows = None if kernel.name in ("linear", "precomputed") else checks.clean(data.X)
    params = Params(by_class(fit.params[0]), by_class(fit.params[1]), kernel, rows)
    dual, margin = fit.info["dual_coef"], by_class(fit.info["margin"])
    info = fit.info | {"support": dual.any(axis=0), "dual_coef": by_class(dual), "margin": margin}
    return Fit(params, fit.loss, fit.n_iter, fit.status, info)


def _data_checks(data: Data, n_classes: int) -> list[checks.Check]:
    labels = checks.labels_in_range(data.y, n_classes, data.weights)
    return [*checks.weighted_rows(data.X, data.weights), labels]


def _checks(params: Params, data: Data, C: Array | None) -> list[checks.Check]:
    price = [] if C is None else [checks.positive("C", C)]
    return _data_checks(data, params.n_classes) + price


def _fit_checks(
    data: Data, kernel: Kernel, width: dict[str, Array], options: dict[str, Array], n_classes: int
) -> list[checks.Check]:
    found = [
        *_data_checks(data, n_classes),
        *width_checks(width),
        checks.positive("C", options["C"]),
    ]
    found += [checks.non_negative(name, options[name]) for name in ("tol", "max_iter")]
    if kernel.name in ("linear", "rbf"):
        return found
    X = checks.clean(data.X)
    own = jnp.diagonal(X) if kernel.name == "precomputed" else None
    if own is None:
        kernel = dataclasses.replace(kernel, gamma=gamma_of(width, data))
        own = jax.vmap(lambda x: kernel.of_raw(kernel.raw(x[None], x[None]))[0, 0])(X)
    return [*found, checks.usable_rows("the kernel of a row with itself", own, data.weights)]


def _as_kernel(name: Any, width: dict[str, Array], degree: Any, coef0: Any, data: Data) -> Kernel:
    name = name if callable(name) else as_choice("kernel", name, _KERNELS)
    takes = {"rbf": ("gamma", "sigma"), "poly": ("gamma", "degree", "coef0")}.get(name, ())
    for option, value in (width | {"degree": degree, "coef0": coef0}).items():
        if value is not None and option not in takes:
            raise ValueError(f"kernel={name!r} has no use for {option}.")
    if name == "precomputed" and data.X.shape[0] != data.X.shape[1]:
        raise ValueError(f"a precomputed kernel must be square, not {data.X.shape}.")
    if name != "poly":
        return Kernel(name)
    coef0 = as_option("coef0", 0 if coef0 is None else coef0, data.X.dtype)
    return Kernel(name, None, coef0, as_count("degree", 3 if degree is None else degree, 1))


def _as_params(params: Params) -> Params:
    params = _affine.as_params(params, not params.binary)
    if params.rows is not None:
        refuse_stacked(params.rows.shape[:-1] == params.coef.shape[:1], rows=params.rows)
    return params


def _columns(params: Params) -> int:
    return len(params.coef) if params.rows is None else params.rows.shape[1]


def _in_dtype(params: Params, dtype: Any) -> Params:
    return jax.tree.map(lambda leaf: cast(as_numbers("params", leaf), dtype), params)


def _apply(function: Callable[[Params, Array], Array], params: Params, X: Any) -> Array:
    params = _as_params(params)
    rows = as_matrix(X, params.coef, _columns(params))
    return checks.run_checked(
        function, checks.new_rows, _in_dtype(params, rows.dtype), rows, table=X
    )


def _scored(params: Params, X: Any, y: Any, weights: Any, C: Any) -> tuple[Params, Data, Any]:
    params = _as_params(params)
    data = as_data(X, as_numbers("y", y), weights, params.coef, _columns(params))
    checks.refuse_misshapen_labels(data.y)
    if C is not None and params.kernel.name == "precomputed" and len(data.X) != len(params.coef):
        raise ValueError("with C and a precomputed kernel, X must be the training rows' matrix.")
    C = None if C is None else as_option("C", C, data.X.dtype)
    return _in_dtype(params, data.X.dtype), data, C

"""The soft-margin support vector machine.

With sides ``s`` of 1 or -1 and scores ``z = w . features(x) + intercept``, the objective is::

    J = C sum_i weight_i max(0, 1 - s_i z_i)  +  |w|^2 / 2

For the linear kernel ``w`` is ``coef``. For the others, ``z = sum_j coef_j K(row_j, x) +
intercept``. Several classes are fitted each against the rest, or in pairs, and ``J`` is the sum.

>>> from jaxml.models import svm
>>> fit = svm.fit([[0], [1], [3], [5]], [0, 0, 1, 1], kernel="linear", C=100)
>>> print(fit.info["support"], f"{fit.info['margin']:.2f}", svm.predict(fit.params, [[2.1]]))
[False  True  True False] 1.00 [1]
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door, padding
from jaxml.core.cells import Layout
from jaxml.core.containers import names_of, with_names
from jaxml.core.fit import Fit, failed, nan_where, params_of
from jaxml.core.implicit import without_derivative
from jaxml.core.inputs import Data, as_numbers, refuse_stacked
from jaxml.core.kernels import WIDTH, Kernel
from jaxml.core.options import N_CLASSES, Choice, Count, Flag, Number, Static
from jaxml.core.pairs import PairFunction, padding_limit
from jaxml.core.reading import good_rows, read_params
from jaxml.core.spec import NoProbabilitiesError, Spec, Target
from jaxml.core.types import LaterOption, ScalarLike, TableLike, VectorLike, later
from jaxml.models import _affine
from jaxml.models.svm import _fitting, _objective, _options, _probability
from jaxml.models.svm._box import Termination
from jaxml.models.svm._multiclass import MULTICLASS, Problems
from jaxml.models.svm._params import Params, problem_scores, problems_of

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "decision_function",
    "fit",
    "gradient",
    "loss",
    "pair_scores",
    "predict",
    "predict_proba",
    "trim",
]


def decision_function(params: Params | Fit[Params], X: TableLike) -> Array:
    """The scores: ``(n,)`` for two classes, else ``(n, classes)``. The margin is at 1 and -1.

    Under ``"one-vs-one"`` a class's score is the pairs that it wins, give or take under a third.
    """
    return door.run_predict(SPEC, _decision_function, params, X)


def pair_scores(params: Params | Fit[Params], X: TableLike) -> Array:
    """Under ``"one-vs-one"``, each pair's score for its earlier class: shape ``(n, pairs)``."""
    if not problems_of(read_params(SPEC, params)).in_pairs:
        raise ValueError("pair_scores needs three or more classes, and multiclass='one-vs-one'.")
    return door.run_predict(SPEC, _checked_scores, params, X)


@later
def predict_proba(params: Params | Fit[Params], X: TableLike) -> Array:
    """Shape ``(n, classes)``, for a fit with ``probability=True``.

    The sigmoids are fitted apart, so near a boundary the likeliest class may not be ``predict``'s.
    """
    if read_params(SPEC, params).sigmoids is None:
        raise NoProbabilitiesError("an svm has probabilities only if fitted with probability=True.")
    return door.run_predict(SPEC, _predict_proba, params, X)


def predict(params: Params | Fit[Params], X: TableLike) -> Array:
    """The class of each row, shape ``(n,)``; -1 where the scores are NaN."""
    return door.run_predict(SPEC, _predict, params, X)


def loss(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    C: ScalarLike | None = None,
) -> Array:
    """The objective ``J`` or, without ``C``, the mean hinge loss.

    A scalar, for ``X`` of shape ``(n, d)``.
    """
    if C is not None:
        _refuse_other_rows(read_params(SPEC, params), X)
    return door.run_loss(SPEC, _objective.loss, params, X, y, weights, C=C)


def gradient(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    C: ScalarLike | None = None,
) -> Params:
    """A subgradient of :func:`loss` for the linear kernel, derived by hand.

    It is shaped like ``params``.

    With ``r = -s`` for the rows inside the margin and 0 for the rest, it is
    ``C X.T @ (weights r) + coef`` for ``coef`` and ``C sum(weights r)`` for ``intercept``.
    """
    if read_params(SPEC, params).kernel.name != "linear":
        raise ValueError("gradient is for kernel='linear'. For another, use jax.grad(svm.loss).")
    return door.run_gradient(SPEC, _objective.gradient, params, X, y, weights, C=C)


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    C: ScalarLike = 1.0,
    kernel: str | PairFunction = "rbf",
    gamma: ScalarLike | None = None,
    sigma: ScalarLike | None = None,
    degree: int | None = None,
    coef0: ScalarLike | None = None,
    n_classes: int = 2,
    tol: ScalarLike | None = None,
    max_iter: ScalarLike | None = None,
    multiclass: str = "one-vs-all",
    probability: bool = False,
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
        multiclass: ``"one-vs-all"``, or ``"one-vs-one"`` as in libsvm, where the pairs vote.
        probability: Whether to fit five more times, for :func:`predict_proba`. Probabilities have
            no derivative through the fit.

    Returns:
        A fit that is differentiable with respect to ``X``, ``C``, positive ``weights`` and the
        kernel's options. ``info`` holds ``"support"``, a mask of the support vectors;
        ``"dual_coef"``, each row's ``s alpha``; ``"margin"``, ``1 / |w|``; and ``"gap"``.
    """
    return door.run_fit(
        SPEC,
        X,
        y,
        weights,
        C=C,
        kernel=kernel,
        gamma=gamma,
        sigma=sigma,
        degree=degree,
        coef0=coef0,
        n_classes=n_classes,
        tol=tol,
        max_iter=max_iter,
        multiclass=multiclass,
        probability=probability,
    )


def trim(params: Params | Fit[Params]) -> Params:
    """With only the support vectors as ``rows``, to predict faster. It cannot be traced.

    Their shape is ``(support vectors, d)``.
    """
    whole = with_names(read_params(SPEC, params), names_of(params_of(params)))
    coef = checks.concrete(whole.coef)
    if coef is None:
        raise ValueError("trim changes shapes, so it cannot be traced. Call it on the result.")
    support = np.flatnonzero(coef.reshape(len(coef), -1).any(axis=1))
    if whole.rows is None or not support.size:
        return whole

    def of_support(leaf: Array) -> Array:
        if not padding.can_pad(leaf):
            return leaf[support]  # Under grad, the host would lose the derivative.
        return padding.placed_like(np.asarray(leaf)[support], leaf)

    return dataclasses.replace(whole, coef=of_support(whole.coef), rows=of_support(whole.rows))


def _checked_scores(params: Params, X: Array) -> Array:
    return nan_where(~good_rows(SPEC, params, X), problem_scores(params, checks.clean(X))).T


def _decision_function(params: Params, X: Array) -> Array:
    scores = _checked_scores(params, X)
    problems = problems_of(params)
    return problems.class_scores(scores.T).T if problems.in_pairs else scores


def _predict(params: Params, X: Array) -> Array:
    scores = jnp.atleast_2d(_checked_scores(params, X).T)
    problems = problems_of(params)
    if params.binary:
        # Unlike in logistic, a score of exactly 0 is class 0, as in scikit-learn's LinearSVC.
        chosen = scores[0] > 0
    else:
        chosen = (problems.votes(scores) if problems.in_pairs else scores).argmax(axis=0)
    return jnp.where(jnp.isnan(scores).any(axis=0), -1, chosen).astype(jnp.int32)


def _predict_proba(params: Params, X: Array) -> Array:
    assert params.sigmoids is not None
    scores = jnp.atleast_2d(_checked_scores(params, X).T)
    return _probability.probabilities(scores, params.sigmoids, problems_of(params))


def _solve(
    data: Data,
    valid: Array,
    C: Array,
    kernel: Kernel,
    sigma: Array | None,
    problems: Problems,
    probability: bool,
    tol: Array,
    max_iter: Array,
) -> Fit[Params]:
    problem = _fitting.SoftMargin(data, C, _options.with_gamma(kernel, sigma, data))
    stop = Termination(tol, max_iter, valid)
    fit = _fit_of(problem, problems, stop)
    if not probability:
        return fit
    frozen = lax.stop_gradient(problem)
    rows = frozen.data

    def scores_under(weights: Array) -> Array:
        part = _fit_of(frozen._replace(data=rows._replace(weights=weights)), problems, stop)
        return jnp.atleast_2d(problem_scores(part.params, checks.clean(rows.X)))

    sigmoids = _probability.sigmoids(scores_under, rows.y, rows.weights, problems)
    sigmoids = without_derivative(nan_where(failed(fit.status), sigmoids), problem)
    return dataclasses.replace(fit, params=dataclasses.replace(fit.params, sigmoids=sigmoids))


def _fit_of(problem: _fitting.SoftMargin, problems: Problems, stop: Termination) -> Fit[Params]:
    fit = _fitting.solve(problem, problems, stop)

    def by_class(by_problem: Array) -> Array:
        return by_problem[0] if problems.n_classes == 2 else by_problem.T

    kernel = problem.kernel
    rows = None if kernel.name in ("linear", "precomputed") else checks.clean(problem.data.X)
    coef, intercept = map(by_class, fit.params)
    params = Params(coef, intercept, kernel, rows, multiclass=problems.multiclass)
    info = {
        "support": fit.info["dual_coef"].any(axis=0),
        "dual_coef": by_class(fit.info["dual_coef"]),
        "margin": by_class(fit.info["margin"]),
        "gap": fit.info["gap"],
    }
    return Fit(params, fit.loss, fit.n_iter, fit.status, info)


def _refuse_other_rows(params: Params, X: TableLike) -> None:
    if (
        params.kernel.name == "precomputed"
        and as_numbers("X", X).shape[:1] != params.coef.shape[:1]
    ):
        raise ValueError("with C and a precomputed kernel, X must be the training rows' matrix.")


def _layout(params: Params) -> Layout:
    _affine.refuse_unless_single(params, several_outputs=not params.binary)
    dense_only = "" if params.kernel.name == "linear" else _options.WITH_A_KERNEL
    if params.rows is None:
        return Layout(len(params.coef), params.n_classes, dense_only=dense_only)
    refuse_stacked(params.rows.shape[:-1] == params.coef.shape[:1], rows=params.rows)
    return Layout(params.rows.shape[1], params.n_classes, dense_only=dense_only)


def _without_padding(fit: Fit[Params], rows: int) -> Fit[Params]:
    params = fit.params
    if params.rows is not None:
        coef, kept = padding.trim((params.coef, params.rows), rows)
        params = dataclasses.replace(params, coef=coef, rows=kept)
    by_row = {name: padding.trim(fit.info[name], rows) for name in ("support", "dual_coef")}
    return dataclasses.replace(fit, params=params, info=fit.info | by_row)


def _pad_params(params: Params, queries: int) -> Params:
    if params.rows is None:
        return params
    most = padding_limit(len(params.rows), queries, pair_cost=params.rows.shape[1])
    size = padding.padded_size(params.rows, params, most=most)
    coef = padding.pad(params.coef, size, fill=0)
    return dataclasses.replace(params, coef=coef, rows=padding.pad(params.rows, size))


def _most_queries(params: Params, queries: int) -> int | None:
    if params.rows is None:
        return None
    return padding_limit(queries, len(params.rows), pair_cost=params.rows.shape[1])


SPEC = Spec(
    name="svm",
    takes_sparse=True,
    target=Target.LABELS,
    options={
        "C": Number(checks.positive, optional=True),
        "kernel": Static(),
        "gamma": WIDTH,
        "sigma": WIDTH,
        "degree": Count(optional=True),
        "coef0": Number(check=None, optional=True),
        "n_classes": N_CLASSES,
        "tol": Number(optional=True),
        "max_iter": Number(optional=True),
        LaterOption("multiclass"): Choice(MULTICLASS, picks_loss=True),
        LaterOption("probability"): Flag(),
    },
    solve=_solve,
    layout=_layout,
    plan=_options.plan,
    fit_checks=_options.fit_checks,
    most_rows=_fitting.most_rows,
    trim=_without_padding,
    pad_params=_pad_params,
    most_queries=_most_queries,
    keeps_rows=True,
    lanes_take_turns=True,
)
STATIC_OPTIONS = SPEC.static_options
# A user's model that forwards its attributes to this one is read by these names.
LANES_TAKE_TURNS = SPEC.lanes_take_turns

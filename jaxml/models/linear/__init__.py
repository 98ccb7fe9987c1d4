"""Least squares, ridge, the lasso and robust regression.

With ``m = sum(w)``, the objective is::

    J = sum_i w_i |x_i @ coef + intercept - y_i|^2 / 2m
        + sum_j (lam_j coef_j^2 / 2 + l1_j |coef_j|) / m

For robust regression, Huber's loss replaces ``r^2 / 2`` by ``huber (|r| - huber / 2)`` wherever an
error ``r`` is larger than ``huber``.

>>> from jaxml.models import linear
>>> line = linear.fit([[0], [1], [2]], [1, 3, 5])
>>> print(f"{linear.predict(line.params, [[10]])[0]:.3f}")
21.000
"""

import dataclasses

import numpy as np
from jax import Array

from jaxml.core import checks, door, programs
from jaxml.core.cells import Layout
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data, as_numbers, cast
from jaxml.core.options import Flag, Number
from jaxml.core.padding import same_route_up_to
from jaxml.core.reading import read_job
from jaxml.core.sparse.table import is_sparse
from jaxml.core.spec import FoldFits, Options, Spec, Target
from jaxml.core.types import LaterOption, MethodLike, PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models import _affine, _affine_descent
from jaxml.models._engine import solver
from jaxml.models._engine.solver import Stopping
from jaxml.models.linear import _blocks, _fitting, _folds, _leave_one_out, _path, _solver
from jaxml.models.linear._lasso import Lasso
from jaxml.models.linear._penalty import TargetPenalty, refuse_other_targets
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

_MAX_ITER = 5000


@container("linear.Params")
@dataclasses.dataclass(frozen=True)
class Params(_affine.Affine):
    """A linear model.

    Attributes:
        coef: Shape ``(d,)``, or ``(d, targets)``.
        intercept: Shape ``()``, or ``(targets,)``.
        multi_target: Static, and inferred. It tells several targets from several stacked fits.
    """

    multi_target: bool | None = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self) -> None:
        if self.multi_target is None:
            object.__setattr__(self, "multi_target", np.ndim(self.coef) == 2)


def predict(params: Params | Fit[Params], X: TableLike) -> Array:
    """``X @ coef + intercept``: shape ``(n,)`` or ``(n, targets)`` for ``X`` of ``(n, d)``."""
    return door.run_predict(SPEC, _predict, params, X)


def loss(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
    huber: ScalarLike | None = None,
    l1: VectorLike | None = None,
) -> Array:
    """The objective ``J``, a scalar. By default it is half the mean squared error.

    ``X`` has shape ``(n, d)``.
    """
    return door.run_loss(SPEC, _loss, params, X, y, weights, lam=lam, huber=huber, l1=l1)


def gradient(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
    huber: ScalarLike | None = None,
    l1: VectorLike | None = None,
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With ``r = X @ coef + intercept - y``, clipped to ``huber``, it is
    ``(X.T @ (w r) + lam coef + l1 sign(coef)) / m`` for ``coef`` and ``sum(w r) / m`` for
    ``intercept``.
    """
    return door.run_gradient(SPEC, _gradient, params, X, y, weights, lam=lam, huber=huber, l1=l1)


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
    fit_intercept: bool = True,
    huber: ScalarLike | None = None,
    method: MethodLike | None = None,
    init: Params | None = None,
    learning_rate: ScalarLike | None = None,
    stop: str | None = "gradient",
    tol: ScalarLike | None = None,
    max_iter: ScalarLike | None = None,
    history: bool | str = False,
    l1: VectorLike | None = None,
    positive: bool = False,
) -> Fit[Params]:
    """Minimise ``J``, exactly unless ``l1``, ``positive``, ``huber`` or ``method`` is given.

    Where several answers tie, the exact solver gives the one whose ``coef`` has the least norm.
    A sparse ``X`` is always solved by iteration, as under ``l1``.

    Args:
        X: Shape ``(n, d)``, in any units. ``d`` may exceed ``n``.
        y: Shape ``(n,)``, or ``(n, targets)``.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        lam: The L2 penalty, a scalar or shape ``(d,)``. It is Ridge's ``alpha`` in scikit-learn.
            To differ by target it has the shape ``(1, targets)`` or ``(d, targets)``.
        l1: The L1 penalty, of any of those shapes, which sets some coefficients to exactly 0.
            Lasso's ``alpha`` is ``l1 / m``.
        positive: Whether no coefficient may be negative.
        fit_intercept: If False, the intercept is 0.
        huber: The size of error, in the units of ``y``, past which a row pulls no harder.
        method: Descend by any method of :func:`jaxml.optimize.minimize`. With a learning rate it
            steps in the user's units; otherwise on centred columns of unit size.
        init: Parameters to descend from; zeros by default.
        learning_rate, stop, tol, max_iter, history: As for ``minimize``. With ``l1`` or
            ``positive``, ``tol`` bounds the optimality conditions, for ``y`` and columns of about
            unit size; by default it is near their rounding error.

    Returns:
        A fit that is differentiable with respect to ``X``, ``y``, ``weights``, the penalties
        and ``huber``. From the exact solver, ``info["used_qr"]`` says whether the columns were too
        nearly dependent for the Gram route.
    """
    return _blocks.run_fit(
        SPEC,
        X,
        y,
        weights,
        lam=lam,
        fit_intercept=fit_intercept,
        huber=huber,
        method=method,
        init=init,
        learning_rate=learning_rate,
        stop=stop,
        tol=tol,
        max_iter=max_iter,
        history=history,
        l1=l1,
        positive=positive,
    )


def leave_one_out_residuals(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: ScalarLike = 0.0,
    fit_intercept: bool = True,
) -> Array:
    """Each row's ``y`` less its prediction by the fit to all other rows, shaped like ``y``.

    ``X`` has the shape ``(n, d)``, and ``lam`` is a scalar, whose values share their work under
    ``vmap``. A row goes with all its weight; one of weight 0 gives 0. It has no derivative.
    """
    return door.run_statistic(
        _LEAVE_ONE_OUT,
        _leave_one_out.residuals,
        X,
        y,
        weights,
        per_row=True,
        lam=lam,
        fit_intercept=fit_intercept,
    )


def fit_folds(
    X: TableLike,
    y: VectorLike,
    train: Array,
    test: Array,
    members: Array,
    *,
    lam: VectorLike = 0.0,
    fit_intercept: bool = True,
    l1: VectorLike | None = None,
    positive: bool = False,
    **descent: PyTree,
) -> FoldFits | None:
    """The hook through which ``sweep`` fits and scores disjoint folds from one pass over the data.

    Args:
        X, y, lam, fit_intercept, l1, positive, descent: As for :func:`fit`.
        train, test: Each fold's weights, shape ``(folds, n)``.
        members: Each fold's test rows, padded with -1. Folds after the last hold nothing out.

    Returns:
        For each fold its fit, its training and test losses, and whether these can be trusted; if
        any cannot, ``sweep`` starts again with :func:`fit`. None for wide data or a descent.
    """
    options = {"lam": lam, "l1": l1, "positive": positive, "fit_intercept": fit_intercept}
    if descent.keys() - {"tol", "max_iter"} or (descent and l1 is None and not positive):
        return None
    job = read_job(SPEC, X, y, test.sum(axis=0), options | descent)
    if not _folds.can_share(job):
        return None
    dtype = job.data.X.dtype
    train = cast(as_numbers("train", train), dtype)
    test = cast(as_numbers("test", test), dtype)
    return programs.run(_folds.fit_folds, SPEC, job, train, test, as_numbers("members", members))


def _predict(params: Params, X: Array) -> Array:
    return _affine.scores(params, X).T


def _loss(params: Params, data: Data, **options: PyTree) -> Array:
    value, _ = _fitting.value_and_gradient(params, data, **options)
    return value


def _gradient(params: Params, data: Data, **options: PyTree) -> Params:
    _, slopes = _fitting.value_and_gradient(params, data, **options)
    return slopes


def _solve(data: Data, valid: Array, fallback: bool, **options: PyTree) -> Fit[Params]:
    if "lasso" in options:
        return _fitting.by_lasso(data, valid, **options)
    if "settings" in options:
        return _fitting.by_descent(data, valid, **options)
    return _fitting.exactly(data, valid, may_use_qr=fallback, **options)


def _plan(
    data: Data,
    lam: Array,
    l1: Array | None,
    positive: bool,
    fit_intercept: bool,
    huber: Array | None = None,
    method: MethodLike | None = None,
    init: Params | None = None,
    learning_rate: ScalarLike | None = None,
    stop: str | None = "gradient",
    tol: ScalarLike | None = None,
    max_iter: ScalarLike | None = None,
    history: bool | str = False,
) -> Options:
    refuse_other_targets(data.y, lam=lam, l1=l1)
    penalty = _affine.as_penalty(lam, l1, positive, method)
    uses_engine = penalty.l1 is not None or (method is None and is_sparse(data.X))
    if not uses_engine and method is None and huber is None:
        # A path that ends at an l1 of 0 may still pass what its other fits need.
        unheeded = {"tol": tol, "max_iter": max_iter, "init": init} if l1 is None else {}
        refuse_without_method(learning_rate, stop, history, **unheeded)
        exact = {"lam": lam, "fit_intercept": fit_intercept}
        # Most tables never need QR, which is half of the compilation. These always do.
        singular = _solver.is_wide(data.X) and isinstance(lam, np.ndarray) and not lam.all()
        return exact | {"fallback": True} if singular else exact

    dtype = data.X.dtype
    start = _affine.as_start(init, Params, (data.X.shape[1], *data.y.shape[1:]), dtype)
    max_iter = _MAX_ITER if max_iter is None else max_iter
    if uses_engine:
        refuse_without_method(learning_rate, stop, history)
        lasso = Lasso(penalty, huber, start, Stopping.of(dtype, tol, max_iter), fit_intercept)
        return {"lasso": lasso, "fallback": False}
    chosen = "lbfgs" if method is None else method
    settings = Settings.of(dtype, chosen, learning_rate, stop, tol, max_iter, history)
    return {
        "lam": lam,
        "huber": huber,
        "settings": settings,
        "start": start,
        "formulation": _affine_descent.Formulation(fit_intercept, whiten=method is None),
        "fallback": False,
    }


def _fit_checks(data: Data, **planned: PyTree) -> list[checks.Check]:
    if lasso := planned.get("lasso"):
        return [*lasso.stop.checks(), *_affine.start_checks(lasso.start)]
    if "settings" not in planned:
        return []
    return [*planned["settings"].checks(), *_affine.start_checks(planned["start"])]


def _most_rows(
    shape: tuple[int, int],
    l1: PyTree = None,
    positive: bool = False,
    huber: PyTree = None,
    **_: PyTree,
) -> int | None:
    rows, columns = shape
    may_use_engine = (l1 is not None or positive) and (huber is not None or columns > rows)
    if may_use_engine:
        return solver.most_rows(shape, outputs=1)
    return same_route_up_to(rows, columns - 1)  # A wide table stays wide.


def _needs_qr(fit: Fit[Params]) -> Array:
    return fit.info["used_qr"]


def _layout(params: Params) -> Layout:
    _affine.refuse_unless_single(params, several_outputs=bool(params.multi_target))
    return Layout(len(params.coef), target_shape=params.intercept.shape)


def _exceeds_zero(name: str, value: Array) -> checks.Check:
    return checks.Check(name, value, value > 0, "it must exceed 0")


SPEC = Spec(
    name="linear",
    takes_sparse=True,
    target=Target.VALUES,
    options={
        "lam": TargetPenalty(path=_path.fold_errors),
        "l1": TargetPenalty(optional=True),
        LaterOption("positive"): Flag(),
        "fit_intercept": Flag(),
        "huber": Number(_exceeds_zero, optional=True),
        **_affine.DESCENT_OPTIONS,
    },
    solve=_solve,
    layout=_layout,
    plan=_plan,
    fit_checks=_fit_checks,
    needs_fallback=_needs_qr,
    most_rows=_most_rows,
    fit_folds=fit_folds,
)
STATIC_OPTIONS = SPEC.static_options

_LEAVE_ONE_OUT = dataclasses.replace(
    SPEC,
    name="leave_one_out_residuals",
    takes_sparse=False,
    plan=None,
    options={"lam": Number(), "fit_intercept": Flag()},
)

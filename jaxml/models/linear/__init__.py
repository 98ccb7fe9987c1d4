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

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door, programs
from jaxml.core.cells import Layout
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Fit, Status, failed, nan_where, status_of
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data, as_numbers, cast
from jaxml.core.lanes import if_any_lane
from jaxml.core.options import Flag, Number
from jaxml.core.padding import same_route_up_to
from jaxml.core.reading import Job, job_checks, read_job
from jaxml.core.rows import weigh
from jaxml.core.spec import FoldFits, Options, Spec, Target
from jaxml.core.types import MethodLike, PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models import _affine, _affine_descent
from jaxml.models._likelihood import Terms, error_terms
from jaxml.models.linear import _blocks, _derivative, _gram, _leave_one_out, _path, _solver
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
) -> Array:
    """The objective ``J``, a scalar. By default it is half the mean squared error.

    ``X`` has shape ``(n, d)``.
    """
    return door.run_loss(SPEC, _loss, params, X, y, weights, lam=lam, huber=huber)


def gradient(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
    huber: ScalarLike | None = None,
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With ``r = X @ coef + intercept - y``, clipped to ``huber``, it is
    ``(X.T @ (w r) + lam coef) / m`` for ``coef`` and ``sum(w r) / m`` for ``intercept``.
    """
    return door.run_gradient(SPEC, _gradient, params, X, y, weights, lam=lam, huber=huber)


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
) -> Fit[Params]:
    """Minimise ``J``, exactly unless ``huber`` or ``method`` is given.

    Where several answers tie, the exact solver gives the one whose ``coef`` has the least norm.

    Args:
        X: Shape ``(n, d)``, in any units. ``d`` may exceed ``n``.
        y: Shape ``(n,)``, or ``(n, targets)``.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        lam: The penalty, a scalar or shape ``(d,)``. It is scikit-learn's ``alpha``. To differ
            by target it has the shape ``(1, targets)`` or ``(d, targets)``.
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
    **descent: PyTree,
) -> FoldFits | None:
    """The hook through which ``sweep`` fits and scores disjoint folds from one pass over the data.

    Args:
        X, y, lam, fit_intercept, descent: As for :func:`fit`.
        train, test: Each fold's weights, shape ``(folds, n)``.
        members: Each fold's test rows, padded with -1. Folds after the last hold nothing out.

    Returns:
        For each fold its fit, its training and test losses, and whether these can be trusted; if
        any cannot, ``sweep`` starts again with :func:`fit`. None for wide data or a descent.
    """
    options = {"lam": lam, "fit_intercept": fit_intercept}
    job = read_job(_EXACT, X, y, test.sum(axis=0), options)
    refuse_other_targets(job.data.y, lam=job.planned["lam"])
    if descent or _solver.is_wide(job.data.X):
        return None
    dtype = job.data.X.dtype
    train = cast(as_numbers("train", train), dtype)
    test = cast(as_numbers("test", test), dtype)
    return programs.run(_fit_folds, job, train, test, as_numbers("members", members))


def _fit_folds(job: Job, train: Array, test: Array, members: Array) -> FoldFits:
    data = job.data
    lam = job.planned["lam"]
    fit_intercept = job.planned["fit_intercept"]
    rows, y_shift = _solver.prepare(data, fit_intercept)
    kept, held_out = _gram.fold_moments(rows, y_shift, members, len(train))

    def passes(fold: Data) -> Array:
        return checks.passes(job_checks(_EXACT, dataclasses.replace(job, data=fold)))

    def one_fold(
        train: Array, test: Array, kept: _gram.Moments, held_out: _gram.Moments
    ) -> FoldFits:
        training = data._replace(weights=train)
        testing = data._replace(weights=test)
        valid = passes(training)
        found = _solver.solve_fold(training, rows.shift, kept, lam.T, valid, fit_intercept)
        result = _as_fit(found, data.y, valid)

        # The held-out error comes from the fold's moments, unless they cancel too far.
        error, accurate = _gram.squared_error(held_out, found.coef, found.offset)
        needs_a_pass = ~failed(result.status) & test.any() & ~accurate
        no_penalty = jnp.zeros((), lam.dtype)
        test_loss = if_any_lane(
            needs_a_pass, lambda: _loss(result.params, testing, no_penalty), error.sum() / 2
        )
        test_loss = nan_where(~passes(testing), test_loss)
        return FoldFits(result, found.error.sum() / 2, test_loss, trusted=~found.used_qr)

    return jax.vmap(one_fold)(train, test, kept, held_out)


def _terms(scores: Array, y: Array, huber: Array | None) -> Terms:
    terms = error_terms(jnp.atleast_2d(scores), y, huber)
    return terms._replace(residual=terms.residual.reshape(scores.shape))


def _predict(params: Params, X: Array) -> Array:
    return _affine.scores(params, X).T


def _loss(params: Params, data: Data, lam: Array, huber: Array | None = None) -> Array:
    refuse_other_targets(data.y, lam=lam)
    return _affine.objective(lambda z, y: _terms(z, y, huber).loss, params, data, lam)


def _gradient(params: Params, data: Data, lam: Array, huber: Array | None) -> Params:
    refuse_other_targets(data.y, lam=lam)
    return _affine.objective_gradient(lambda z, y: _terms(z, y, huber).residual, params, data, lam)


def _solve(data: Data, valid: Array, fallback: bool, **options: PyTree) -> Fit[Params]:
    if "settings" in options:
        return _by_descent(data, valid, **options)
    return _exactly(data, valid, may_use_qr=fallback, **options)


def _by_descent(
    data: Data,
    valid: Array,
    lam: Array,
    huber: Array | None,
    start: Params,
    settings: Settings,
    formulation: _affine_descent.Formulation,
) -> Fit[Params]:
    rows, y_shift = _solver.prepare(lax.stop_gradient(data), formulation.fit_intercept)
    spread = jnp.sqrt(rows.mean(lambda _, y, w: weigh(w[:, None], (y - y_shift) ** 2).sum()))
    large_residual = spread if huber is None else jnp.minimum(spread, huber)
    return _affine_descent.fit(
        formulation, start, data, lam, settings, valid, large_residual, (huber,)
    )


def _exactly(
    data: Data, valid: Array, lam: Array, fit_intercept: bool, may_use_qr: bool
) -> Fit[Params]:
    lam = lam.T  # The solvers hold the targets first.
    frozen_data, frozen_lam = lax.stop_gradient((data, lam))
    found = _solver.solve(frozen_data, checks.opaque(frozen_lam), valid, fit_intercept, may_use_qr)
    result = _as_fit(found, data.y, valid)

    def rebuild(found: _gram.RidgeSolution, inputs: tuple[Data, Array]) -> tuple[Params, Array]:
        data, lam = inputs
        coef, intercept, value = _derivative.rebuild(found, data, lam, fit_intercept)
        return _as_params(coef, intercept, data.y), value

    answer = (result.params, result.loss)
    params, value = differentiable(rebuild, answer, result.converged, found, (data, lam))
    return dataclasses.replace(result, params=params, loss=value)


def _as_fit(found: _gram.RidgeSolution, y: Array, valid: Array) -> Fit[Params]:
    answer = (_as_params(found.coef, found.intercept, y), found.objective)
    ending = jnp.where(checks.all_finite(answer), Status.CONVERGED, Status.DIVERGED)
    status = status_of(valid, ending)
    params, value = nan_where(failed(status), answer)
    return Fit(params, value, jnp.int32(1), status, {"used_qr": found.used_qr})


def _as_params(coef: Array, intercept: Array, y: Array) -> Params:
    return Params(coef.T, intercept) if y.ndim == 2 else Params(coef[0], intercept[0])


def _plan(
    data: Data,
    lam: Array,
    fit_intercept: bool,
    huber: Array | None,
    method: MethodLike | None,
    init: Params | None,
    **descent: PyTree,
) -> Options:
    refuse_other_targets(data.y, lam=lam)
    if method is None and huber is None:
        refuse_without_method(**descent, init=init)
        exact = {"lam": lam, "fit_intercept": fit_intercept}
        # Most tables never need QR, which is half of the compilation. These always do.
        singular = _solver.is_wide(data.X) and isinstance(lam, np.ndarray) and not lam.all()
        return exact | {"fallback": True} if singular else exact

    dtype = data.X.dtype
    if descent["max_iter"] is None:
        descent["max_iter"] = 5000
    return {
        "lam": lam,
        "huber": huber,
        "settings": Settings.of(dtype, "lbfgs" if method is None else method, **descent),
        "start": _affine.as_start(init, Params, (data.X.shape[1], *data.y.shape[1:]), dtype),
        "formulation": _affine_descent.Formulation(
            error_terms, fit_intercept, whiten=method is None
        ),
        "fallback": False,
    }


def _fit_checks(data: Data, **planned: PyTree) -> list[checks.Check]:
    if "settings" not in planned:
        return []
    return [*planned["settings"].checks(), *_affine.start_checks(planned["start"])]


def _most_rows(shape: tuple[int, int], **_: PyTree) -> int | None:
    rows, columns = shape
    return same_route_up_to(rows, columns - 1)  # A wide table stays wide.


def _needs_qr(fit: Fit[Params]) -> bool:
    return bool(checks.concrete(fit.info["used_qr"]))


def _layout(params: Params) -> Layout:
    _affine.refuse_unless_single(params, several_outputs=bool(params.multi_target))
    return Layout(len(params.coef), target_shape=params.intercept.shape)


def _exceeds_zero(name: str, value: Array) -> checks.Check:
    return checks.Check(name, value, value > 0, "it must exceed 0")


SPEC = Spec(
    name="linear",
    target=Target.VALUES,
    options={
        "lam": TargetPenalty(path=_path.fold_errors),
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

_EXACT = dataclasses.replace(SPEC, plan=None)
_LEAVE_ONE_OUT = dataclasses.replace(_EXACT, options={"lam": Number(), "fit_intercept": Flag()})

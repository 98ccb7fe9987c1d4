"""Generalised linear models for counts and amounts: Poisson, Gamma, Tweedie, or your own family.

With ``mu = exposure * exp(x @ coef + intercept)`` and ``m = sum(w)``, the objective is::

    J = sum_i w_i deviance(y_i, mu_i) / 2m  +  sum_j (lam_j coef_j^2 / 2 + l1_j |coef_j|) / m

>>> from jaxml.models import glm
>>> doubling = glm.fit([[0], [1], [2]], [3, 6, 12])
>>> print(f"{glm.predict(doubling, [[3]])[0]:.2f}")
24.00
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxml.core import checks, door
from jaxml.core.cells import Layout
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data
from jaxml.core.options import PENALTY, EachRow, Flag, Option, Start, Static
from jaxml.core.padding import PerRow
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models import _affine
from jaxml.models._engine import solver
from jaxml.models._engine.penalty import Penalty
from jaxml.models._engine.solver import Attempt, Stopping
from jaxml.models.glm import _fitting
from jaxml.models.glm._families import Family, MeanLikelihood, as_likelihood, as_power

__all__ = [
    "STATIC_OPTIONS",
    "Family",
    "Params",
    "decision_function",
    "fit",
    "gradient",
    "loss",
    "predict",
]


@container("glm.Params")
@dataclasses.dataclass(frozen=True)
class Params(_affine.Affine):
    """A generalised linear model.

    Attributes:
        coef, intercept: Shapes ``(d,)`` and ``()``.
        family, power: Static: as they were given to :func:`fit`.
    """

    family: str | Family = dataclasses.field(default="poisson", metadata=STATIC)
    power: float | None = dataclasses.field(default=None, metadata=STATIC)


def decision_function(params: Params | Fit[Params], X: TableLike) -> Array:
    """The scores ``X @ coef + intercept``, shape ``(n,)``: the log of each row's rate."""
    return door.run_predict(SPEC, _affine.scores, params, X)


def predict(
    params: Params | Fit[Params], X: TableLike, *, exposure: VectorLike | None = None
) -> Array:
    """The mean of each row's target, shape ``(n,)``. Without ``exposure``, it is for one unit."""
    return door.run_predict(SPEC, _predict, params, X, exposure=exposure)


def loss(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    exposure: VectorLike | None = None,
    lam: VectorLike = 0.0,
    l1: VectorLike | None = None,
) -> Array:
    """The objective ``J``, a scalar. Without penalties it is half the mean deviance.

    ``X`` has shape ``(n, d)``.
    """
    return door.run_loss(SPEC, _loss, params, X, y, weights, exposure=exposure, lam=lam, l1=l1)


def gradient(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    exposure: VectorLike | None = None,
    lam: VectorLike = 0.0,
    l1: VectorLike | None = None,
) -> Params:
    """The gradient of :func:`loss`, derived by hand and shaped like ``params``.

    With ``r = mu ** (1 - power) * (mu - y)``, where Poisson's power is 1 and Gamma's 2, it is
    ``(X.T @ (w r) + lam coef + l1 sign(coef)) / m`` for ``coef`` and ``sum(w r) / m`` for
    ``intercept``.
    """
    return door.run_gradient(
        SPEC, _gradient, params, X, y, weights, exposure=exposure, lam=lam, l1=l1
    )


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    exposure: VectorLike | None = None,
    family: str | Family = "poisson",
    power: float | None = None,
    lam: VectorLike = 0.0,
    l1: VectorLike | None = None,
    fit_intercept: bool = True,
    init: Params | None = None,
    tol: ScalarLike | None = None,
    max_iter: ScalarLike = 5000,
) -> Fit[Params]:
    """Minimise ``J``.

    Args:
        X: Shape ``(n, d)``, in any units. It may be sparse.
        y: Shape ``(n,)``. It need not hold whole numbers, even for Poisson.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one.
        exposure: Shape ``(n,)``: each row's time at risk, say. Its log is added to the score.
        family: ``"poisson"`` for counts, ``"gamma"`` for amounts above 0, ``"tweedie"`` for
            amounts with zeros among them, or a :class:`Family`.
        power: Tweedie's: the variance grows as the mean to this power. Zeros need it below 2.
        lam, l1: The L2 and L1 penalties, each a scalar or shape ``(d,)``. ``lam`` is ``m`` times
            the ``alpha`` of scikit-learn's PoissonRegressor.
        fit_intercept: If False, the intercept is 0.
        init: Parameters to start from. By default, those that predict the mean.
        tol: Stop when no optimality condition, for centred columns of about unit size, is off by
            more than this share of a usual residual. By default it is near the rounding error.
        max_iter: The most passes over the data; for a sparse ``X``, rounds of many passes.

    Returns:
        A fit that is differentiable with respect to ``X``, ``y``, ``weights``, ``exposure`` and the
        penalties. If unpenalised columns set apart some rows whose targets are all 0, there is no
        optimum: the parameters are finite, ``info["unbounded"]`` is true and the status is
        ``STALLED``. A family of your own gets no such check.
    """
    return door.run_fit(
        SPEC,
        X,
        y,
        weights,
        exposure=exposure,
        family=family,
        power=power,
        lam=lam,
        l1=l1,
        fit_intercept=fit_intercept,
        init=init,
        tol=tol,
        max_iter=max_iter,
    )


def _likelihood(params: Params) -> MeanLikelihood:
    return as_likelihood(params.family, params.power)


def _values(exposure: PerRow | None) -> Array | None:
    return None if exposure is None else exposure.values


def _predict(params: Params, X: Array, exposure: PerRow | None) -> Array:
    scores = _affine.scores(params, X)
    if exposure is not None:
        scores += jnp.log(exposure.values)
    return _likelihood(params).mean(scores)


def _objective(
    params: Params, data: Data, exposure: PerRow | None, lam: Array, l1: Array | None
) -> tuple[Array, Params]:
    likelihood = _likelihood(params)
    prepared = _fitting.prepared(likelihood, data, _values(exposure))
    return _affine.value_and_gradient(likelihood, params, prepared, Penalty(lam, l1))


def _loss(params: Params, data: Data, **options: PyTree) -> Array:
    value, _ = _objective(params, data, **options)
    return value


def _gradient(params: Params, data: Data, **options: PyTree) -> Params:
    _, slopes = _objective(params, data, **options)
    return slopes


def _solve(
    data: Data,
    valid: Array,
    start: Params,
    exposure: PerRow | None,
    attempt: Attempt | None = None,
    **planned: PyTree,
) -> Fit[Params]:
    return _fitting.fit(
        data,
        valid,
        likelihood=_likelihood(start),
        exposure=_values(exposure),
        start=start,
        attempt=attempt,
        **planned,
    )


def _plan(
    data: Data,
    exposure: PerRow | None,
    family: str | Family,
    power: float | None,
    lam: Array,
    l1: Array | None,
    fit_intercept: bool,
    init: Params | None,
    tol: ScalarLike | None,
    max_iter: ScalarLike,
) -> Options:
    if data.y.ndim != 1:
        raise ValueError(f"y must have shape ({len(data.y)},), not {data.y.shape}. Use jax.vmap.")
    as_likelihood(family, power)
    dtype = data.X.dtype
    static = {"family": family, "power": None if power is None else as_power(power)}
    return {
        "start": _affine.as_start(init, Params, data.X.shape[1:], dtype, **static),
        "from_mean": init is None,
        "exposure": exposure,
        "penalty": _affine.as_penalty(lam, l1),
        "fit_intercept": fit_intercept,
        "stop": Stopping.of(dtype, tol, max_iter),
    }


def _target_checks(params: Params, data: Data) -> list[checks.Check]:
    likelihood = _likelihood(params)
    allowed = likelihood.allows(data.y) | (data.weights == 0)
    return [checks.Check("y", data.y, allowed, likelihood.requirement)]


def _fit_checks(data: Data, start: Params, stop: Stopping, **_: PyTree) -> list[checks.Check]:
    return [*_target_checks(start, data), *stop.checks(), *_affine.start_checks(start)]


def _most_rows(shape: tuple[int, int], **_: PyTree) -> int | None:
    return solver.most_rows(shape, outputs=1)


def _caveat(fit: Fit[Params], data: Data, **_: PyTree) -> str:
    if not checks.concrete(fit.info["unbounded"]):
        return ""
    return (
        "no optimum exists, as the columns set apart some rows whose targets are all 0. Use "
        "lam > 0, or merge that category with another; unless every target is 0"
    )


def _layout(params: Params) -> Layout:
    _likelihood(params)
    _affine.refuse_unless_single(params, several_outputs=False)
    return Layout(len(params.coef))


SPEC = Spec(
    name="glm",
    takes_sparse=True,
    target=Target.VALUES,
    options={
        "exposure": EachRow(
            "Fit y / exposure with weights=exposure ** (2 - power), which is the same model; for "
            "Poisson, those weights are the exposures",
            optional=True,
        ),
        "family": Static(picks_loss=True),
        "power": Static(picks_loss=True),
        "lam": PENALTY,
        "l1": _affine.L1,
        "fit_intercept": Flag(),
        "init": Start(),
        "tol": Option(),
        "max_iter": Option(),
    },
    solve=_solve,
    layout=_layout,
    plan=_plan,
    fit_checks=_fit_checks,
    target_checks=_target_checks,
    needs_fallback=solver.is_unfinished,
    most_rows=_most_rows,
    caveat=_caveat,
)
STATIC_OPTIONS = SPEC.static_options

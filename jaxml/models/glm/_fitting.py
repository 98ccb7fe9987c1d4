"""From a family, targets and exposures to the engine's objective, and from its optimum to a fit."""

import dataclasses
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.checks import usable
from jaxml.core.fit import Fit, Status, failed, nan_where, worse_if
from jaxml.core.implicit import differentiable
from jaxml.core.inputs import Data
from jaxml.core.linalg import inner, or_one
from jaxml.core.rows import Rows
from jaxml.core.types import PyTree
from jaxml.models._affine import Affine
from jaxml.models._engine import derivative, solver
from jaxml.models._engine.penalty import Penalty
from jaxml.models._engine.problem import Coefficients, Objective, Typical
from jaxml.models._engine.solver import Attempt, Optimum, Stopping
from jaxml.models.glm._families import MeanLikelihood, Tweedie
from jaxml.models.glm._unbounded import has_no_optimum

A = TypeVar("A", bound=Affine)


def prepared(likelihood: MeanLikelihood, data: Data, exposure: Array | None) -> Data:
    """The data with its targets as the likelihood takes them."""
    y, exposure = _harmless(likelihood, data, exposure)
    return data._replace(y=likelihood.prepared(y, jnp.log(exposure)))


def fit(
    data: Data,
    valid: Array,
    *,
    likelihood: MeanLikelihood,
    exposure: Array | None,
    penalty: Penalty,
    fit_intercept: bool,
    start: A,
    from_mean: bool,
    stop: Stopping,
    fallback: bool,
    attempt: Attempt | None,
) -> Fit[A]:
    """``from_mean`` replaces the start's intercept by that of a model with no columns.

    Without ``fallback``, the fit holds its attempt, and is of no use if that is unfinished.
    """
    inputs = (data, exposure, penalty)
    structure = jax.tree.structure(start)

    def objective_of(inputs: tuple[Data, Array | None, Penalty]) -> tuple[Objective, Array]:
        data, exposure, penalty = inputs
        rows = Rows.of(prepared(likelihood, data, exposure))
        null_score = _null_score(likelihood, *lax.stop_gradient((data, exposure, rows)))
        typical = _typical(likelihood, lax.stop_gradient(rows), null_score)
        return Objective(
            rows, likelihood, penalty.per_row(rows), typical, fit_intercept
        ), null_score

    def assemble(found: Coefficients, value: Array) -> tuple[A, Array]:
        return jax.tree.unflatten(structure, [found.coef[0], found.intercept[0]]), value

    def rebuild(found: Optimum, inputs: PyTree) -> tuple[A, Array]:
        objective, _ = objective_of(inputs)
        return assemble(*derivative.rebuild(objective, found))

    objective, null_score = objective_of(lax.stop_gradient(inputs))
    start, stop = lax.stop_gradient((start, stop))
    if from_mean:
        start = dataclasses.replace(start, intercept=null_score)
    first = Coefficients(start.coef[None], start.intercept[None])
    attempt, found = solver.solve(objective, first, stop, valid, fallback, attempt)

    unbounded = jnp.array(False)
    if isinstance(likelihood, Tweedie) and likelihood.power < 2:
        unbounded = valid & has_no_optimum(objective, found.coefficients)
    status = worse_if(unbounded, Status.STALLED, found.status)
    answer = nan_where(failed(status), assemble(found.coefficients, found.value))
    params, value = differentiable(rebuild, answer, status == Status.CONVERGED, found, inputs)
    info: dict[str, PyTree] = {"unbounded": unbounded}
    if not fallback:
        info["attempt"] = attempt
    return Fit(params, value, found.n_iter, status, info)


def _harmless(
    likelihood: MeanLikelihood, data: Data, exposure: Array | None
) -> tuple[Array, Array]:
    """Targets and exposures, with possible ones in the place of any that are not."""
    allowed = likelihood.allows(data.y)
    stand_in = lax.stop_gradient(data.y)[allowed.argmax()]
    y = jnp.where(allowed, data.y, stand_in)
    if exposure is None:
        return y, jnp.ones_like(y)
    return y, jnp.where(usable(exposure) & (exposure > 0), exposure, 1)


def _null_score(
    likelihood: MeanLikelihood, data: Data, exposure: Array | None, rows: Rows
) -> Array:
    y, exposure = _harmless(likelihood, data, exposure)
    score = likelihood.link(inner(rows.weights, y) / or_one(inner(rows.weights, exposure)))
    return jnp.where(jnp.isfinite(score), score, 0).astype(y.dtype)


def _typical(likelihood: MeanLikelihood, rows: Rows, null_score: Array) -> Typical:
    """At the null model. For Poisson and Gamma the mean curvature is the same at the optimum."""
    scores = jnp.full((1, len(rows.weights)), null_score)

    def mean(values: Array) -> Array:
        return jnp.where(rows.weights > 0, rows.weights * values[0], 0).sum() / rows.total

    curvature = or_one(mean(likelihood.curvature(scores, rows.y)))
    residual = mean(jnp.abs(likelihood.terms(scores, rows.y).residual)) / 2
    size = mean(likelihood.residual_size(scores, rows.y))
    return Typical(curvature, or_one(jnp.maximum(size, residual)))

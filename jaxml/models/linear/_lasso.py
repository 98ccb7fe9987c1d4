"""Least squares under an L1 penalty, or a sign. Each target is a problem of its own.

A tall table is reduced to its moments, so that every penalty and target shares one pass. A wide
one, or Huber's loss, goes through the engine's own passes. So does a sparse one, under any penalty.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import lanes_at_once
from jaxml.core.containers import STATIC, pytree
from jaxml.core.inputs import Data
from jaxml.core.lanes import if_any_lane, in_chunks
from jaxml.core.linalg import diagonal_of, epsilon, inner, matmul, max_norm, or_one
from jaxml.core.loop import Outcome, Progress, iterate
from jaxml.core.rows import Rows, weigh
from jaxml.core.sparse.table import is_sparse
from jaxml.core.types import PyTree
from jaxml.models._affine import Affine, zero_unless
from jaxml.models._engine import derivative, solver
from jaxml.models._engine.design import scores
from jaxml.models._engine.penalty import Penalty
from jaxml.models._engine.problem import Coefficients, Objective, Typical
from jaxml.models._engine.quadratic import Curvature, minimising_step
from jaxml.models._engine.solver import Optimum, Stopping
from jaxml.models._likelihood import SquaredError
from jaxml.models.linear import _gram

T = TypeVar("T")

# A round that leaves more than this share of the error has met rounding.
_PROGRESS = 0.9
# Lanes run together as if each held this many vectors of coefficients.
_VECTORS_A_LANE = 24


@pytree
@dataclasses.dataclass(frozen=True)
class Lasso:
    """The options of a fit. Penalties are laid out like ``coef``."""

    penalty: Penalty
    huber: Array | None
    start: Affine
    stop: Stopping
    fit_intercept: bool = dataclasses.field(metadata=STATIC)

    @property
    def first(self) -> Coefficients:
        """The start, with a first axis of targets."""
        return Coefficients(jnp.atleast_2d(self.start.coef.T), jnp.atleast_1d(self.start.intercept))

    def uses_moments(self, X: Array) -> bool:
        """Whether the table's moments say all that matters, and are smaller than it."""
        return self.huber is None and not is_sparse(X) and solver.has_covariance(X.shape)


class FromMoments(NamedTuple):
    """Each target's optimum, its mean squared error, and the score of a shifted row of zeros."""

    found: Optimum
    error: Array
    offset: Array


def solve(data: Data, lasso: Lasso, valid: Array) -> Optimum:
    """Each target's optimum, along a first axis."""
    rows = _as_rows(data)
    y_shift = zero_unless(lasso.fit_intercept, rows.typical(rows.y))
    if lasso.uses_moments(rows.X):
        rows = rows.shifted() if lasso.fit_intercept else rows
        return from_moments(rows, _gram.moments(rows, y_shift), lasso, valid).found

    def of_target(objective: Objective, own: tuple[Coefficients, Array]) -> Optimum:
        start, shift = own
        first = Coefficients(start.coef[None], start.intercept[None])
        _, found = solver.solve(objective, first, lasso.stop, valid, fallback=True)
        coef, intercept = found.coefficients
        unshifted = Coefficients(coef, intercept + shift)
        return found._replace(coefficients=unshifted, mean_score=found.mean_score + shift)

    # A start of zeros stands for none, and then begins in the middle of the targets.
    is_blank = jnp.all(lasso.first.coef == 0, axis=1) & (lasso.first.intercept == 0)
    intercept = jnp.where(is_blank, 0, lasso.first.intercept - y_shift)
    start = lasso.first._replace(intercept=intercept)
    return _each_target(of_target, rows._replace(y=rows.y - y_shift), lasso, (start, y_shift))


def rebuild(data: Data, lasso: Lasso, found: Optimum) -> tuple[Coefficients, Array]:
    """What ``solve`` found, differentiable in the data and the options."""
    return _each_target(derivative.rebuild, _as_rows(data), lasso, found)


def from_moments(rows: Rows, moments: _gram.Moments, lasso: Lasso, valid: Array) -> FromMoments:
    """``solve``, for rows whose moments are known. Only a near-exact fit reads them again."""
    centred = moments.centred(lasso.fit_intercept)
    variances = jnp.maximum(moments.squares - centred.mean_y**2, 0)
    penalty = lasso.penalty.per_row(rows)
    weighted_rows = jnp.count_nonzero(rows.weights)
    # Large penalties need few steps, and should not wait for small ones.
    lanes = lanes_at_once(_VECTORS_A_LANE * len(centred.covariance))
    minimise = in_chunks(_minimise, lanes, sharing_first=True)

    def of_target(
        penalty: Penalty, own: tuple[Array, Array, Array]
    ) -> tuple[Array, Array, Array, Array]:
        cross, variance, start = own
        moments = (centred.covariance, cross, variance)
        end = minimise(*moments, penalty, start, lasso.stop, valid, weighted_rows)
        return end.state.coef, penalty.value(end.state.coef), end.n_iter, end.status

    own = (centred.cross, variances, lasso.first.coef)
    coef, penalties, n_iter, status = _over_targets(of_target, penalty, own)
    offset = centred.mean_y - matmul(coef, centred.mean_x)
    error, accurate = _gram.squared_error(moments, coef, offset)

    def squared_errors(x: Array, y: Array, w: Array) -> Array:
        residuals = scores(coef, offset, x) - (y - moments.y_shift).T
        return weigh(w, residuals * residuals).sum(axis=1)

    error = if_any_lane(valid & ~accurate, lambda: rows.mean(squared_errors, len(coef)), error)
    intercept = moments.y_shift - matmul(coef, rows.shift) + offset
    mean_score = moments.y_shift + centred.mean_y
    coefficients = Coefficients(coef[:, None], intercept[:, None])
    found = Optimum(coefficients, mean_score[:, None], error / 2 + penalties, n_iter, status)
    return FromMoments(found, error, offset)


class _Round(NamedTuple):
    """Coefficients, the gradient of the smooth part there, and how far they are from optimal."""

    coef: Array
    gradient: Array
    error: Array


def _minimise(
    covariance: Array,
    cross: Array,
    variance: Array,
    penalty: Penalty,
    start: Array,
    stop: Stopping,
    valid: Array,
    rows: Array,
) -> Outcome[_Round]:
    """One round nearly always does. A second mends the rounding of the first one's long step."""
    kinks = penalty.kinks(len(cross), intercept=False)
    variances = jnp.maximum(diagonal_of(covariance), 0)
    scale = or_one(jnp.sqrt(variances))
    spread = jnp.sqrt(variance)

    def times(step: Array) -> Array:
        return matmul(step, covariance) + penalty.lam * step

    def tol_at(coef: Array) -> Array:
        rounding = 4 * epsilon(coef) * (spread + jnp.sqrt(inner(coef * coef, variances)))
        rounding = jnp.minimum(rounding, penalty.resolution(coef, scale, rows))
        return stop.tol * spread + stop.rounding_allowed * rounding

    def one_round(old: _Round, i: Array) -> tuple[_Round, Progress]:
        curvature = Curvature(times, variances + penalty.lam)
        tol = tol_at(old.coef) * scale / 2
        needed = (i > 0) & (old.error > tol_at(old.coef))
        coef = old.coef + minimising_step(curvature, kinks, old.coef, old.gradient, tol, needed)
        gradient = times(coef) - cross
        error = max_norm(kinks.least_subgradient(coef, gradient) / scale)
        stalled = (i > 0) & (error > _PROGRESS * old.error)
        return _Round(coef, gradient, error), Progress(error, tol_at(coef), stalled)

    start = jnp.maximum(start, 0) if penalty.positive else start
    first = _Round(start, jnp.zeros_like(start), jnp.zeros((), start.dtype))
    return iterate(one_round, first, stop.max_iter, valid)


def _as_rows(data: Data) -> Rows:
    return Rows.of(data._replace(y=data.y.reshape(len(data.y), -1)))


def _each_target(
    function: Callable[[Objective, PyTree], T], rows: Rows, lasso: Lasso, own: PyTree
) -> T:
    """``function(objective, own)`` for each target's objective, and its part of ``own``."""

    def of_target(penalty: Penalty, target: tuple[Array, PyTree]) -> T:
        y, own = target
        typical = _typical(
            lax.stop_gradient((rows.weights / rows.total, y, lasso.huber)), lasso.fit_intercept
        )
        likelihood = SquaredError(lasso.huber)
        one = rows._replace(y=y[:, None])
        return function(Objective(one, likelihood, penalty, typical, lasso.fit_intercept), own)

    return _over_targets(of_target, lasso.penalty.per_row(rows), (rows.y.T, own))


def _typical(target: tuple[Array, Array, Array | None], fit_intercept: bool) -> Typical:
    shares, y, huber = target
    y = y - inner(shares, y) if fit_intercept else y
    spread = jnp.sqrt(weigh(shares, y * y).sum())
    return Typical(
        jnp.ones_like(spread), spread / 4 if huber is None else jnp.minimum(spread / 4, huber)
    )


def _over_targets(function: Callable[[Penalty, PyTree], T], penalty: Penalty, own: PyTree) -> T:
    """A penalty that is a matrix has a column for each target. ``own`` has them first."""
    by_target = jax.tree.map(lambda x: x[0] if x.ndim == 2 and len(x) == 1 else x, penalty)
    axes = jax.tree.map(lambda x: -1 if x.ndim == 2 else None, penalty)
    return jax.vmap(function, (axes, 0))(by_target, own)

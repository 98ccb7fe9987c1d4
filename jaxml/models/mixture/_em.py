"""Expectation maximisation, and the restarts that choose where it begins."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.blocks import block_rows, lanes_at_once
from jaxml.core.devices import Devices
from jaxml.core.distances import nearest
from jaxml.core.fit import nan_where
from jaxml.core.linalg import epsilon, matmul, or_one
from jaxml.core.loop import Outcome, Progress, iterate
from jaxml.core.rows import Rows
from jaxml.models import _restarts
from jaxml.models._restarts import Points
from jaxml.models.kmeans import _restarts as kmeans_starts
from jaxml.models.kmeans._settings import Limits
from jaxml.models.mixture import _gaussians
from jaxml.models.mixture._gaussians import Gaussians, Params, Sums, diagonals, like, pooled

# As shares of a column's variance: where a component has collapsed, and what it is then given. The
# first is tiny, as one outlier or a wide gap can make a healthy component seem very narrow.
_COLLAPSED_SHARE = 1e-20
_ADDED_SHARE = 1e-10
# The fall in the loss at which a restart stops, and the share at which its k-means does.
_RESTART_TOL = 1e-3
_SEEDING_TOL = 1e-3
# A collapse raises the likelihood without limit, so it must not be what wins among restarts.
_HANDICAP_OF_COLLAPSE = 1e4


class Settings(NamedTuple):
    """The static options. ``restarts`` is 0 for a start that was given."""

    k: int
    covariance: str
    restarts: int
    devices: Devices


class Problem(NamedTuple):
    """What every step needs.

    Attributes:
        lam: Against the mean loss, shape ``(d,)``.
        variances: Those of the whole columns.
        active: Which components are in use.
    """

    lam: Array
    added_variance: Array
    variances: Array
    active: Array
    limits: Limits
    valid: Array

    @classmethod
    def of(
        cls, rows: Rows, lam: Array, added_variance: Array, limits: Limits, valid: Array, k: int
    ) -> "Problem":
        """The rows must be shifted."""
        mean, square = rows.mean(lambda x, _, w: (matmul(w, x), matmul(w, x * x)))
        variances = or_one(square - mean**2)
        lam = jnp.broadcast_to(rows.per_row(lam), variances.shape)
        return cls(lam, added_variance, variances, jnp.arange(k) < limits.n_active, limits, valid)


class Estimate(NamedTuple):
    """Parameters, and which of their components have collapsed."""

    params: Params
    collapsed: Array


class State(NamedTuple):
    """The estimate that was last assessed, its objective, and the next one."""

    assessed: Estimate
    loss: Array
    proposal: Estimate


def sample_size(k: int, columns: int) -> int:
    """Enough rows for every component's covariance."""
    return max(4096, 16 * k * (columns + 1))


def climb(rows: Rows, start: Estimate, problem: Problem) -> Outcome[State]:
    """Alternate the two steps, until one lowers the objective by no more than ``tol``."""

    def step(old: State, i: Array) -> tuple[State, Progress]:
        params = old.proposal.params
        gaussians = Gaussians.of(params)
        sums = _gaussians.expectation(gaussians, rows)
        loss = sums.loss + _gaussians.penalty(params, gaussians, problem.lam)
        proposal = _maximise(sums, params.means, params.covariance, problem)
        tol = problem.limits.tol
        # The start has nothing to be compared with, so its error passes no tolerance.
        fall = jnp.where(i == 0, 1 + 2 * tol, old.loss - loss)
        # With variance added, the loss may also rise on the way to the fixed point.
        fall = jnp.where(problem.added_variance > 0, jnp.abs(fall), fall)
        error = nan_where(~jnp.isfinite(loss), fall)
        return State(old.proposal, loss, proposal), Progress(error, tol)

    first = State(start, jnp.full((), jnp.nan, start.params.means.dtype), start)
    return iterate(step, first, problem.limits.max_iter, problem.valid)


def _maximise(sums: Sums, means: Array, covariance: str, problem: Problem) -> Estimate:
    """The M step, from sums about these means."""
    occupied = problem.active & (sums.mass > epsilon(means) ** 2)
    mass = jnp.where(occupied, sums.mass, 0)
    move = jnp.where(occupied[:, None], sums.pull / or_one(mass)[:, None], 0)
    if _gaussians.has_matrices(covariance):
        scatter = sums.scatter - sums.pull[:, :, None] * move[:, None, :]
    else:
        scatter = sums.scatter - sums.pull * move
    scatter = _gaussians.plus_diagonals(
        scatter, problem.lam + problem.added_variance * mass[:, None]
    )
    scatter = jnp.where(like(scatter, occupied), scatter, 0)
    covariances = pooled(covariance, scatter) / or_one(pooled(covariance, like(scatter, mass)))
    found = _with_floor(Params(mass / mass.sum(), means + move, covariances, covariance), problem)
    return found._replace(collapsed=problem.active & (found.collapsed | ~occupied))


def _with_floor(params: Params, problem: Problem) -> Estimate:
    """Widen only the components that have collapsed, so that the others are exact."""
    covariances = _gaussians.expanded(params)
    own = jnp.maximum(diagonals(covariances), 0)
    least = _COLLAPSED_SHARE * problem.variances + (epsilon(own) * params.means) ** 2
    if covariances.ndim == 3:
        # What the earlier columns leave of each one's variance. Its rounding is that of the whole.
        left = diagonals(jnp.linalg.cholesky(covariances)) ** 2
        least += 8 * own.shape[1] * epsilon(own) * own
    else:
        left = own
    if params.covariance == "spherical":
        least = jnp.broadcast_to(least.mean(axis=1, keepdims=True), own.shape)
    if params.covariance == "tied":
        least = jnp.broadcast_to(least.max(axis=0), own.shape)
    collapsed = ~jnp.all(left > least, axis=1)

    variances = problem.variances.mean() if params.covariance == "spherical" else problem.variances
    widening = least + _ADDED_SHARE * variances + own - diagonals(covariances)
    added = jnp.where(collapsed[:, None], widening, 0)
    floored = _gaussians.plus_diagonals(covariances, added)
    by_kind = {"tied": floored[0], "spherical": floored[:, 0]}
    widened = by_kind.get(params.covariance, floored)
    return Estimate(Params(params.proportions, params.means, widened, params.covariance), collapsed)


def best_start(
    rows: Rows, key: Array, problem: Problem, settings: Settings
) -> tuple[Estimate, Array]:
    """The winner of the restarts, and each one's objective on all the rows."""
    k = settings.k
    columns = len(problem.variances)
    shape = (settings.restarts, k, kmeans_starts.candidates_for(k))
    points, draws = _restarts.draw(rows, key, sample_size(k, columns), shape)

    def restart(own: tuple[Array, Array], shared: tuple[Rows, Points, Problem]) -> tuple:
        rows, points, problem = shared
        start = _from_kmeans(points, *own, problem, settings.covariance)
        limits = problem.limits._replace(tol=jnp.maximum(problem.limits.tol, _RESTART_TOL))
        end = climb(points.as_rows(), start, problem._replace(limits=limits)).state
        loss = end.loss
        if len(points.x) < len(rows.X):
            loss = _gaussians.objective(end.assessed.params, rows, problem.lam)
        rank = loss + jnp.where(end.assessed.collapsed.any(), _HANDICAP_OF_COLLAPSE, 0)
        return end.assessed, rank

    # k-means depends on the columns' units and a mixture does not, so every other start drops them.
    standardises = jnp.arange(settings.restarts) % 2 == 1
    entries = 4 * k * columns
    lanes = lanes_at_once(min(len(points.x), block_rows(entries)) * entries // 4)
    shared = (rows, points, problem)
    return _restarts.compete(restart, (draws, standardises), shared, lanes, settings.devices)


def _from_kmeans(
    points: Points, draws: Array, standardises: Array, problem: Problem, covariance: str
) -> Estimate:
    """The components that fit the clusters of a rough k-means."""
    unit = jnp.where(standardises, jnp.sqrt(problem.variances), 1)
    origin = jnp.zeros_like(unit)
    scaled = points._replace(x=(points.x - points.origin) / unit, origin=origin)
    seeds = kmeans_starts.seeds(scaled, draws, "k-means++")
    limits = problem.limits._replace(tol=jnp.full_like(problem.limits.tol, _SEEDING_TOL))
    centroids, _ = kmeans_starts.rough_lloyd(scaled, seeds, problem.active, limits, problem.valid)
    means = points.origin + unit * centroids

    def of_block(x: Array, _: Array, w: Array) -> Sums:
        labels = nearest(centroids, problem.active, (x - points.origin) / unit, origin)
        members = w * jax.nn.one_hot(labels, len(means), dtype=w.dtype, axis=0)
        offsets = x.T - means[:, :, None]
        return _gaussians.block_sums(offsets, members, w.sum(), _gaussians.has_matrices(covariance))

    sums = _gaussians.unshifted(points.as_rows()).mean(of_block, width=4 * means.size)
    return _maximise(sums, means, covariance, problem)

"""Choosing where Lloyd's algorithm starts, by a competition between cheap restarts.

They use rough distances, which makes an iteration of all of them two matrix products.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import block_rows, lanes_at_once, row_sum
from jaxml.core.distances import reaches, rough_squared_distances
from jaxml.core.linalg import inner, matmul, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.core.rows import Rows, pick_rows
from jaxml.models import _restarts
from jaxml.models._restarts import Points
from jaxml.models.kmeans._clusters import projected
from jaxml.models.kmeans._settings import Limits, Settings, sample_size

# The relative fall in distortion at which a restart stops.
_TOL_ON_ALL_ROWS = 1e-6
_TOL_ON_A_SAMPLE = 3e-4
_MOST_ROWS_IN_CACHE = 2048


class _Restart(NamedTuple):
    """The ``centroids`` that were last assessed, their summed ``error``, and the next ones."""

    centroids: Array
    error: Array
    proposal: Array


def best_start(
    rows: Rows, key: Array, active: Array, limits: Limits, valid: Array, settings: Settings
) -> tuple[Array, Array | None]:
    """The winner's centroids, and every restart's distortion if there was a competition."""
    k = settings.k
    candidates = 1 if settings.init == "random" else candidates_for(k)
    points, draws = _restarts.draw(rows, key, sample_size(k), (settings.restarts, k, candidates))
    x, origin = (projected(part, settings.cosine) for part in (points.x, points.origin))
    points = points._replace(x=x, origin=origin)
    sampled = len(x) < len(rows.X)
    if settings.restarts == 1 and not sampled:
        return seeds(points, draws[0], settings.init), None

    def restart(draws: Array, shared: tuple[Points, Array, Limits, Array]) -> tuple[Array, Array]:
        points, active, limits, valid = shared
        start = seeds(points, draws, settings.init)
        return rough_lloyd(points, start, active, limits, valid, settings.cosine)

    least_tol = _TOL_ON_A_SAMPLE if sampled else _TOL_ON_ALL_ROWS
    limits = limits._replace(tol=jnp.maximum(limits.tol, least_tol))
    lanes = lanes_at_once(min(len(x), _MOST_ROWS_IN_CACHE) * k)
    shared = (points, active, limits, valid)
    return _restarts.compete(restart, draws, shared, lanes, settings.devices)


def candidates_for(k: int) -> int:
    """The rows that greedy k-means++ tries for each of ``k`` seeds."""
    return 2 + int(math.log(k))


def seeds(points: Points, draws: Array, init: str) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007) or random rows, from uniform ``draws``.

    A row's chance is its weight times, for k-means++, its squared distance from the centroids so
    far. Either way no point is taken twice while another remains.
    """
    x, weights, origin, last = points
    near_origin = x - origin

    def add_seed(gaps: Array, fractions: Array) -> tuple[Array, Array]:
        """``gaps`` are the rows' squared distances from the seeds so far."""
        chances = jnp.where(gaps > 0, weights, 0) if init == "random" else weights * gaps
        # Before the first centroid the gaps are infinite; after the last distinct row, zero.
        informed = (chances.max() > 0) & (gaps[0] < jnp.inf)
        candidates = pick_rows(jnp.where(informed, chances, weights), fractions, last)

        from_candidates = rough_squared_distances(near_origin[candidates], near_origin)
        potentials = matmul(jnp.minimum(gaps, from_candidates), weights)
        best = jnp.where(informed, potentials.argmin(), 0)
        seed = x[candidates[best]]
        # These come from differences, so that a row that is a seed has a gap of exactly 0.
        from_seed = jnp.sum((x - seed) ** 2, axis=1)
        return jnp.minimum(gaps, from_seed), seed

    _, chosen = lax.scan(add_seed, jnp.full_like(weights, jnp.inf), draws)
    return chosen


def rough_lloyd(
    points: Points, start: Array, active: Array, limits: Limits, valid: Array, cosine: bool = False
) -> tuple[Array, Array]:
    """The last centroids assessed, and their distortion."""
    x, weights, origin, _ = points
    near_origin = x - origin
    barred = jnp.where(active, 0, jnp.inf).astype(x.dtype)[:, None]
    block = block_rows(max(start.shape))

    def step(old: _Restart, _: Array) -> tuple[_Restart, Progress]:
        centroids = old.proposal

        def of_block(w: Array, rows: Array) -> tuple[Array, Array, Array]:
            distances = rough_squared_distances(centroids - origin, rows) + barred
            least = distances.min(axis=0)
            members = jnp.where(reaches(distances, least), w, 0)
            return members.sum(axis=1, keepdims=True), matmul(members, rows), inner(w, least)

        mass, sums, error = row_sum(of_block, weights, near_origin, block=block)
        means = jnp.where(mass > 0, origin + sums / or_one(mass), centroids)
        fall = jnp.where(error == 0, 0, 1 - error / or_one(old.error))
        return _Restart(centroids, error, projected(means, cosine)), Progress(fall, limits.tol)

    first = _Restart(start, jnp.array(jnp.inf, x.dtype), start)
    end = iterate(step, first, limits.max_iter, valid).state
    return end.centroids, end.error / weights.sum()

"""Choosing where Lloyd's algorithm starts, by a competition between cheap restarts.

The restarts only have to find a good basin. So they use rough distances, which makes an iteration
of all of them two matrix products, and on many rows they use a sample.

No random draw depends on the count of rows, so padding leaves the seeds as they are.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import block_rows, lanes_at_once, row_sum
from jaxml.core.devices import map_lanes
from jaxml.core.distances import reaches, rough_squared_distances
from jaxml.core.lanes import in_chunks
from jaxml.core.linalg import inner, matmul, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.core.rows import Rows, pick_rows
from jaxml.models.kmeans._clusters import in_space, projected
from jaxml.models.kmeans._settings import Limits, Settings, most_unsampled_rows, sample_size

# The relative fall in distortion at which a restart stops.
_TOL_ON_ALL_ROWS = 1e-6
_TOL_ON_A_SAMPLE = 3e-4
_MOST_ROWS_IN_CACHE = 2048


class _Points(NamedTuple):
    """The rows that the restarts cluster, as they are compared.

    Attributes:
        origin: A place near them, about which rough distances lose few digits.
        last: The last that has weight.
    """

    x: Array
    weights: Array
    origin: Array
    last: Array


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
    sampled = len(rows.X) > most_unsampled_rows(k)
    sample_draws, seed_draws = _draws(key, sample_size(k) if sampled else 0, rows.X, settings)
    points = _points(rows, sample_draws if sampled else None, settings.cosine)
    if settings.restarts == 1 and not sampled:
        return _seeds(points, seed_draws[0], settings.init), None

    # What is traced comes as an argument, since a chunked function must close over no tracer.
    def restart(draws: Array, shared: tuple[_Points, Array, Limits, Array]) -> tuple[Array, Array]:
        points, active, limits, valid = shared
        start = _seeds(points, draws, settings.init)
        return _rough_lloyd(points, start, active, limits, valid, settings.cosine)

    least_tol = _TOL_ON_A_SAMPLE if sampled else _TOL_ON_ALL_ROWS
    limits = limits._replace(tol=jnp.maximum(limits.tol, least_tol))
    lanes = lanes_at_once(min(len(points.x), _MOST_ROWS_IN_CACHE) * k)
    shared = (points, active, limits, valid)
    ends, losses = map_lanes(in_chunks(restart, lanes), seed_draws, shared, settings.devices)
    return ends[losses.argmin()], losses


def _draws(key: Array, sampled_rows: int, like: Array, settings: Settings) -> tuple[Array, Array]:
    """Uniform numbers in (0, 1]: for the sample, and of shape ``(restarts, k, candidates)``."""
    candidates = 1 if settings.init == "random" else 2 + int(math.log(settings.k))
    shape = (settings.restarts, settings.k, candidates)
    # Each call of the generator takes long to compile, so one serves both.
    draws = 1 - jax.random.uniform(key, (sampled_rows + math.prod(shape),), like.dtype)
    return draws[:sampled_rows], draws[sampled_rows:].reshape(shape)


def _points(rows: Rows, sample_draws: Array | None, cosine: bool) -> _Points:
    """All the rows or, given draws, one from each of that many strata of equal weight."""
    origin = in_space(rows.shift, cosine)
    last = jnp.where(rows.weights > 0, jnp.arange(len(rows.X)), 0).max()
    if sample_draws is None:
        return _Points(in_space(rows.X, cosine), rows.weights, origin, last)
    size = len(sample_draws)
    fractions = (jnp.arange(size, dtype=sample_draws.dtype) + sample_draws) / size
    sample = rows.X[pick_rows(rows.weights, fractions, last)]
    weights = jnp.ones(size, rows.weights.dtype)
    return _Points(in_space(sample, cosine), weights, origin, jnp.array(size - 1))


def _seeds(points: _Points, draws: Array, init: str) -> Array:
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

    _, seeds = lax.scan(add_seed, jnp.full_like(weights, jnp.inf), draws)
    return seeds


def _rough_lloyd(
    points: _Points, start: Array, active: Array, limits: Limits, valid: Array, cosine: bool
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

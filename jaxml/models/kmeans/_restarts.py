"""Choosing where Lloyd's algorithm starts, by a competition between cheap restarts.

The restarts only have to find a good basin. So they use rough distances, which makes an iteration
of all of them two matrix products, and on many rows they use a sample.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import block_rows, lanes_at_once, row_sum
from jaxml.core.devices import map_lanes
from jaxml.core.distances import reaches, rough_squared_distances, unit_rows
from jaxml.core.lanes import in_chunks
from jaxml.core.linalg import inner, matmul, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.core.rows import Rows, pick_rows
from jaxml.models.kmeans._clusters import in_space
from jaxml.models.kmeans._lloyd import Limits, Plan

# The relative fall in distortion at which a restart stops: on all rows, and on a sample.
_TOL, _SAMPLE_TOL = 1e-6, 3e-4


def best_start(
    rows: Rows, key: Array, active: Array, limits: Limits, valid: Array, plan: Plan
) -> tuple[Array, Array | None]:
    """The winner's centroids, and every restart's distortion if there was a competition."""
    size = max(4096, 64 * plan.k)
    size *= len(rows.X) > 2 * size
    candidates = 1 if plan.init == "random" else 2 + int(math.log(plan.k))
    shape = (plan.restarts, plan.k, candidates)
    draws = 1 - jax.random.uniform(key, (size + math.prod(shape),), rows.X.dtype)
    x, w = rows.X, rows.weights
    if size:
        x = x[pick_rows(w, (jnp.arange(size, dtype=draws.dtype) + draws[:size]) / size)]
        w = jnp.ones(size, w.dtype)
    x, origin = in_space(x, plan.cosine), in_space(rows.shift, plan.cosine)
    draws = draws[size:].reshape(shape)
    if plan.restarts == 1 and not size:
        return _seed(x, w, origin, draws[0], plan), None

    def restart(draws: Array, shared: tuple) -> tuple[Array, Array]:
        x, w, origin, active, limits, valid = shared
        start = _seed(x, w, origin, draws, plan)
        return _rough_lloyd(x, w, origin, start, active, limits, valid, plan.cosine)

    limits = limits._replace(tol=jnp.maximum(limits.tol, _SAMPLE_TOL if size else _TOL))
    chunked = in_chunks(restart, lanes_at_once(min(len(x), 2048) * plan.k))
    ends, losses = map_lanes(chunked, draws, (x, w, origin, active, limits, valid), plan.devices)
    return ends[losses.argmin()], losses


def _seed(x: Array, w: Array, origin: Array, draws: Array, plan: Plan) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007) or random rows, from uniform ``draws``.

    A row's chance is its weight times, for k-means++, its squared distance from the centroids so
    far. Either way no point is taken twice while another remains.
    """
    moved = x - origin

    def add(gaps: Array, fractions: Array) -> tuple[Array, Array]:
        chances = w * (gaps > 0 if plan.init == "random" else gaps)
        # Before the first centroid the gaps are infinite; after the last distinct row, zero.
        informed = (chances.max() > 0) & (gaps[0] < jnp.inf)
        picked = pick_rows(jnp.where(informed, chances, w), fractions)
        left = matmul(jnp.minimum(gaps, rough_squared_distances(moved[picked], moved)), w)
        chosen = x[picked[informed * left.argmin()]]
        return jnp.minimum(gaps, jnp.sum((x - chosen) ** 2, axis=1)), chosen

    return lax.scan(add, jnp.full_like(w, jnp.inf), draws)[1]


def _rough_lloyd(
    x: Array,
    w: Array,
    origin: Array,
    start: Array,
    active: Array,
    limits: Limits,
    valid: Array,
    cosine: bool,
) -> tuple[Array, Array]:
    """The last centroids assessed, and their distortion."""
    moved, barred = x - origin, jnp.where(active, 0, jnp.inf).astype(x.dtype)[:, None]
    State = tuple[Array, Array, Array]

    def step(state: State, _: Array) -> tuple[State, Progress]:
        _, old_error, centroids = state

        def block(w: Array, rows: Array) -> tuple[Array, Array, Array]:
            distances = rough_squared_distances(centroids - origin, rows) + barred
            least = distances.min(axis=0)
            members = jnp.where(reaches(distances, least), w, 0)
            return members.sum(axis=1, keepdims=True), matmul(members, rows), inner(w, least)

        mass, sums, error = row_sum(block, w, moved, block=block_rows(max(start.shape)))
        means = jnp.where(mass > 0, origin + sums / or_one(mass), centroids)
        fall = (error > 0) - error / or_one(old_error)
        state = (centroids, error, unit_rows(means) if cosine else means)
        return state, Progress(fall, limits.tol)

    first = (start, jnp.array(jnp.inf, x.dtype), start)
    centroids, error, _ = iterate(step, first, limits.max_iter, valid).state
    return centroids, error / w.sum()

"""Lloyd's algorithm, and the search over restarts around it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.distances import first_least
from jaxml.core.lanes import if_any_lane
from jaxml.core.linalg import epsilon, or_one
from jaxml.core.loop import Outcome, Progress, iterate
from jaxml.core.rows import Rows, pick_rows
from jaxml.models.kmeans._clusters import assign, centres, in_space
from jaxml.models.kmeans._relocation import relocate
from jaxml.models.kmeans._seeding import candidates_per_seed, seed

# Restarts on a sample only have to find the right basin.
_SAMPLE_TOL = 3e-4


class Plan(NamedTuple):
    """The static options. ``history`` is the number of entries to keep."""

    k: int
    init: str
    restarts: int
    cosine: bool
    drop: bool
    relocate: bool
    history: int


class Limits(NamedTuple):
    """The traced options."""

    n_active: Array
    tol: Array
    max_iter: Array


class State(NamedTuple):
    """``centroids`` have been assessed, giving ``labels``, ``mass`` and ``loss``."""

    centroids: Array
    labels: Array
    mass: Array
    loss: Array
    proposal: Array
    active: Array
    no_move_left: Array
    history: Array


def lloyd(
    rows: Rows, start: Array, active: Array, limits: Limits, valid: Array, plan: Plan
) -> Outcome[State]:
    """Assign and average until no row changes cluster and no centroid moves."""
    eps, live = epsilon(start), rows.weights > 0

    def step(old: State, i: Array) -> tuple[State, Progress]:
        centroids, active = old.proposal, old.active
        found = assign(rows, centroids, active, plan.cosine)
        proposal, _ = centres(centroids, found.mass, found.pull, plan.cosine)
        radius = jnp.sqrt(found.error / or_one(found.mass))[:, None]
        rounding = eps * (2 * jnp.abs(centroids) + 256 * radius)
        fixed = jnp.all((found.labels == old.labels) | ~live)
        fixed &= jnp.all(jnp.abs(proposal - centroids) <= rounding)
        fall = jnp.where(i == 0, 1, 1 - found.loss / or_one(old.loss))
        error = jnp.where(fixed, 0, jnp.maximum(fall, eps**2))

        empty = active & (found.mass == 0)
        if plan.drop:
            active &= ~empty
        else:
            farthest = first_least(-found.distances * live)
            repair = empty.any() & (found.distances[farthest] > plan.cosine * (4 * eps) ** 2)
            place = repair & (jnp.arange(plan.k) == first_least(-empty.astype(start.dtype)))
            proposal = jnp.where(place[:, None], in_space(rows.X[farthest], plan.cosine), proposal)
            error = jnp.where(repair, 1, error)

        no_move_left = old.no_move_left
        if plan.relocate:
            # Look once progress slows, and again at the end; not at every step of a long crawl.
            look = (error <= limits.tol) | ((error <= 0.3 / plan.k) & ~no_move_left)
            proposal, moved = if_any_lane(
                look,
                lambda: relocate(rows, centroids, active, found, plan.cosine),
                (proposal, jnp.array(False)),
            )
            no_move_left = jnp.where(look, ~moved, no_move_left)
            error = jnp.where(moved, jnp.maximum(1, 2 * limits.tol), error)

        # A true fall can be smaller than the rounding of the sum, which must not show as a rise.
        rise_is_rounding = (found.loss > old.loss) & (found.loss <= (1 + 8 * eps) * old.loss)
        loss = jnp.where(rise_is_rounding, old.loss, found.loss)
        history = jnp.where(jnp.arange(plan.history) >= i, loss, old.history)
        new = State(
            centroids, found.labels, found.mass, loss, proposal, active, no_move_left, history
        )
        return new, Progress(error + 0 * loss, limits.tol)

    unknown = jnp.full(plan.history + 1, jnp.nan, start.dtype)
    first = State(
        centroids=start,
        labels=jnp.full(len(live), -1, jnp.int32),
        mass=jnp.zeros(plan.k, start.dtype),
        loss=unknown[0],
        proposal=start,
        active=active,
        no_move_left=jnp.array(False),
        history=unknown[1:],
    )
    return iterate(step, first, limits.max_iter, valid)


def best_of_restarts(
    rows: Rows, key: Array, active: Array, limits: Limits, valid: Array, plan: Plan
) -> tuple[Outcome[State], Array]:
    """The best restart, and the loss of each. On many rows they compete on a sample."""
    size = max(4096, 64 * plan.k)
    size *= len(rows.X) > 2 * size
    shape = (plan.restarts, plan.k, candidates_per_seed(plan.init, plan.k))
    draws = 1 - jax.random.uniform(key, (size + shape[0] * shape[1] * shape[2],), rows.X.dtype)

    def compete(rows: Rows, limits: Limits, plan: Plan) -> tuple[Outcome[State], Array]:
        def restart(draws: Array) -> Outcome[State]:
            start = seed(rows, draws, plan.init, plan.cosine)
            return lloyd(rows, start, active, limits, valid, plan)

        ends = jax.vmap(restart)(draws[size:].reshape(shape))
        winner = first_least(ends.state.loss)
        return jax.tree.map(lambda x: x[winner], ends), ends.state.loss

    if not size:
        return compete(rows, limits, plan)
    picked = pick_rows(rows.weights, (jnp.arange(size, dtype=draws.dtype) + draws[:size]) / size)
    ones = jnp.ones(size, draws.dtype)
    sample = rows._replace(X=rows.X[picked], weights=ones, total=ones.sum())
    loose = limits._replace(tol=jnp.maximum(limits.tol, _SAMPLE_TOL))
    best, losses = compete(sample, loose, plan._replace(history=0))
    return lloyd(rows, best.state.centroids, best.state.active, limits, valid, plan), losses

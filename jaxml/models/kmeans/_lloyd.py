"""Lloyd's algorithm on all rows, with exact distances."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.core.devices import Devices, one_row
from jaxml.core.distances import unit_rows
from jaxml.core.lanes import if_any_lane, select
from jaxml.core.linalg import epsilon, inner, or_one
from jaxml.core.loop import Outcome, Progress, iterate
from jaxml.core.rows import Rows
from jaxml.models.kmeans._clusters import assign, centres, in_space
from jaxml.models.kmeans._relocation import relocate


class Plan(NamedTuple):
    """The static options. ``history`` is the number of entries to keep."""

    k: int
    init: str
    restarts: int
    cosine: bool
    drop: bool
    relocate: bool
    history: int
    devices: Devices


class Limits(NamedTuple):
    """The traced options."""

    n_active: Array
    tol: Array
    max_iter: Array


class State(NamedTuple):
    """``centroids`` have been assessed, giving ``labels``, ``mass``, ``loss`` and ``plain``.

    ``plain`` is the next step without momentum, and ``streak`` counts the steps that have had it.
    """

    centroids: Array
    labels: Array
    mass: Array
    loss: Array
    plain: Array
    proposal: Array
    streak: Array
    active: Array
    loss_with_no_move: Array


def within_rounding(old: Array, new: Array, mass: Array, error: Array) -> Array:
    """Whether no centroid has moved by more than its mean's rounding."""
    radius = jnp.sqrt(error / or_one(mass))[:, None]
    return jnp.all(jnp.abs(new - old) <= epsilon(old) * (2 * jnp.abs(old) + 256 * radius))


def _with_momentum(old: State, new: State, drifting: Array, cosine: bool) -> tuple[State, Array]:
    """Nesterov's extrapolation, which shortens the long drift on data without clear clusters.

    A step that overshot, raising the distortion, is taken back and replaced by the plain one.
    """
    velocity = new.plain - old.plain
    downhill = inner(new.mass[:, None] * (new.plain - new.centroids), velocity) > 0
    streak = jnp.where(drifting & downhill, old.streak + 1, 0)
    ahead = new.plain + streak / (streak + 2) * velocity
    ahead = jnp.where(streak > 0, unit_rows(ahead) if cosine else ahead, new.plain)
    overshot = (old.streak > 0) & (new.loss > old.loss)
    back = old._replace(proposal=old.plain, streak=jnp.zeros_like(streak))
    return select(overshot, back, new._replace(proposal=ahead, streak=streak)), overshot


def lloyd(
    rows: Rows, start: Array, active: Array, limits: Limits, valid: Array, plan: Plan
) -> Outcome[State]:
    """Assign and average until no row changes cluster and no centroid moves."""
    eps, live = epsilon(start), rows.weights > 0

    def step(old: State, i: Array) -> tuple[State, Progress]:
        centroids, active = old.proposal, old.active
        found = assign(rows, centroids, active, plan.cosine)
        proposal, _ = centres(centroids, found.mass, found.pull, plan.cosine)
        means, settled = proposal, inner(rows.weights, found.labels != old.labels) == 0
        fixed = settled & within_rounding(centroids, proposal, found.mass, found.error)
        fall = jnp.where(i == 0, 1, 1 - found.loss / or_one(old.loss))
        error = jnp.where(fixed, 0, jnp.maximum(fall, eps**2))

        empty = active & (found.mass == 0)
        if plan.drop:
            active &= ~empty
        else:
            distances = found.distances * live
            farthest = in_space(one_row(rows.X, distances.argmax()), plan.cosine)
            slot = empty.argmax()
            repair = empty[slot] & (distances.max() > plan.cosine * (4 * eps) ** 2)
            place = repair & (jnp.arange(plan.k) == slot)
            proposal = jnp.where(place[:, None], farthest, proposal)
            error = jnp.where(repair, 1, error)

        loss_with_no_move = old.loss_with_no_move
        if plan.relocate:
            # Look when progress is slow, and not again until the clusters have changed.
            slow = error <= jnp.maximum(limits.tol, 0.3 / plan.k)
            look = slow & (found.loss < (1 - 0.1 / plan.k) * loss_with_no_move)
            proposal, moved = if_any_lane(
                look,
                lambda: relocate(rows, centroids, active, found, plan.cosine),
                (proposal, jnp.array(False)),
            )
            loss_with_no_move = jnp.where(look & ~moved, found.loss, loss_with_no_move)
            error = jnp.where(moved, jnp.maximum(1, 2 * limits.tol), error)

        # A true fall can be smaller than the rounding of the sum, which must not show as a rise.
        rise_is_rounding = (found.loss > old.loss) & (found.loss <= (1 + 8 * eps) * old.loss)
        loss = jnp.where(rise_is_rounding, old.loss, found.loss)
        assessed = (centroids, found.labels, found.mass, loss)
        new = State(*assessed, proposal, proposal, old.streak, active, loss_with_no_move)
        if plan.init != "given":
            drifting = (i > 0) & ~settled & jnp.all(proposal == means)
            new, overshot = _with_momentum(old, new, drifting, plan.cosine)
            error = jnp.where(overshot, jnp.maximum(1, 2 * limits.tol), error)
        return new, Progress(error + 0 * loss, limits.tol)

    first = State(
        centroids=start,
        labels=jnp.full(len(live), -1, jnp.int32),
        mass=jnp.zeros(plan.k, start.dtype),
        loss=jnp.array(jnp.nan, start.dtype),
        plain=start,
        proposal=start,
        streak=jnp.zeros((), start.dtype),
        active=active,
        loss_with_no_move=jnp.array(jnp.inf, start.dtype),
    )
    return iterate(step, first, limits.max_iter, valid, lambda state: state.loss, plan.history)

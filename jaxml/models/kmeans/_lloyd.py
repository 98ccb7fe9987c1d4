"""Lloyd's algorithm on all rows, with exact distances."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.core.devices import one_row
from jaxml.core.fit import nan_where
from jaxml.core.lanes import if_any_lane, select
from jaxml.core.linalg import epsilon, inner, or_one
from jaxml.core.loop import Outcome, Progress, iterate
from jaxml.core.rows import Rows
from jaxml.models.kmeans._clusters import Assignment, assign, centres, in_space, projected
from jaxml.models.kmeans._relocation import relocate
from jaxml.models.kmeans._settings import Limits, Settings

# As shares of an average cluster's error: a relocation is sought once an iteration gains less than
# the first, and after a search in vain not again until the distortion has fallen by the second.
_SLOW_FALL = 0.3
_FALL_BETWEEN_SEARCHES = 0.1


class State(NamedTuple):
    """Where an iteration ends.

    Attributes:
        centroids: The last that were assessed, which gave ``labels``, ``mass`` and ``loss``.
        proposal: The centroids to assess next.
        plain: What they would be without momentum.
        streak: The steps in a row that have had momentum.
        active: Which centroids are in use.
        loss_at_vain_search: The loss when a search last found no relocation.
    """

    centroids: Array
    labels: Array
    mass: Array
    loss: Array
    proposal: Array
    plain: Array
    streak: Array
    active: Array
    loss_at_vain_search: Array


def lloyd(
    rows: Rows, start: Array, active: Array, limits: Limits, valid: Array, settings: Settings
) -> Outcome[State]:
    """Assign and average until no row changes cluster and no centroid moves."""
    k = settings.k
    cosine = settings.cosine
    eps = epsilon(start)
    # An error that no tolerance accepts, for a step after which the centroids jump.
    unfinished = jnp.maximum(1, 2 * limits.tol)

    def step(old: State, i: Array) -> tuple[State, Progress]:
        centroids = old.proposal
        found = assign(rows, centroids, old.active, cosine)
        means, _ = centres(centroids, found.mass, found.pull, cosine)

        labels_settled = inner(rows.weights, found.labels != old.labels) == 0
        at_fixed_point = labels_settled & within_rounding(centroids, means, found.mass, found.error)
        fall = jnp.where(i == 0, 1, 1 - found.loss / or_one(old.loss))
        # The error stays above 0, so that with tol=0 only a fixed point ends the loop.
        error = jnp.where(at_fixed_point, 0, jnp.maximum(fall, eps**2))

        proposal = means
        active = old.active
        empty = active & (found.mass == 0)
        if settings.drop_empty:
            active &= ~empty
        else:
            proposal, repaired = _with_repair(rows, found, means, empty, cosine)
            error = jnp.where(repaired, 1, error)

        loss_at_vain_search = old.loss_at_vain_search
        if settings.relocate:
            is_slow = error <= jnp.maximum(limits.tol, _SLOW_FALL / k)
            has_changed = found.loss < (1 - _FALL_BETWEEN_SEARCHES / k) * loss_at_vain_search
            searched = is_slow & has_changed
            proposal, moved = if_any_lane(
                searched,
                lambda: relocate(rows, centroids, active, found, cosine),
                otherwise=(proposal, jnp.array(False)),
            )
            loss_at_vain_search = jnp.where(searched & ~moved, found.loss, loss_at_vain_search)
            error = jnp.where(moved, unfinished, error)

        # A true fall can be smaller than the rounding of the sum, which must not show as a rise.
        rise_is_rounding = (found.loss > old.loss) & (found.loss <= (1 + 8 * eps) * old.loss)
        loss = jnp.where(rise_is_rounding, old.loss, found.loss)
        new = State(
            centroids=centroids,
            labels=found.labels,
            mass=found.mass,
            loss=loss,
            proposal=proposal,
            plain=proposal,
            streak=old.streak,
            active=active,
            loss_at_vain_search=loss_at_vain_search,
        )
        if settings.seeded:
            drifting = (i > 0) & ~labels_settled & jnp.all(proposal == means)
            new, overshot = _with_momentum(old, new, drifting, cosine)
            error = jnp.where(overshot, unfinished, error)
        return new, Progress(nan_where(~jnp.isfinite(loss), error), limits.tol)

    first = State(
        centroids=start,
        labels=jnp.full(len(rows.weights), -1, jnp.int32),
        mass=jnp.zeros(k, start.dtype),
        loss=jnp.array(jnp.nan, start.dtype),
        proposal=start,
        plain=start,
        streak=jnp.zeros((), start.dtype),
        active=active,
        loss_at_vain_search=jnp.array(jnp.inf, start.dtype),
    )
    return iterate(step, first, limits.max_iter, valid, lambda state: state.loss, settings.history)


def within_rounding(old: Array, new: Array, mass: Array, error: Array) -> Array:
    """Whether no centroid has moved by more than its mean's rounding."""
    radius = jnp.sqrt(error / or_one(mass))[:, None]
    rounding = epsilon(old) * (2 * jnp.abs(old) + 256 * radius)
    return jnp.all(jnp.abs(new - old) <= rounding)


def coincidence(eps: float, cosine: bool) -> float:
    """The squared distance up to which a row is its centroid. Scaling to length 1 rounds."""
    return (4 * eps) ** 2 if cosine else 0.0


def _with_repair(
    rows: Rows, found: Assignment, means: Array, empty: Array, cosine: bool
) -> tuple[Array, Array]:
    """The means, with the first empty cluster's moved to the farthest row; and whether one was."""
    distances = jnp.where(rows.weights > 0, found.distances, 0)
    # On a CPU, two plain reductions take a fraction of the time of an argmax.
    largest = distances.max()
    place = jnp.where(distances >= largest, jnp.arange(len(distances)), len(distances) - 1).min()
    farthest = in_space(one_row(rows.X, place), cosine)
    has_spare_row = largest > coincidence(epsilon(means), cosine)
    first_empty = empty.argmax()
    repaired = empty[first_empty] & has_spare_row
    is_replaced = repaired & (jnp.arange(len(means)) == first_empty)
    return jnp.where(is_replaced[:, None], farthest, means), repaired


def _with_momentum(old: State, new: State, drifting: Array, cosine: bool) -> tuple[State, Array]:
    """Nesterov's extrapolation, which shortens the long drift on data without clear clusters.

    A step that overshot, raising the distortion, is taken back and replaced by the plain one.
    """
    velocity = new.plain - old.plain
    descent = new.mass[:, None] * (new.plain - new.centroids)
    downhill = inner(descent, velocity) > 0
    streak = jnp.where(drifting & downhill, old.streak + 1, 0)
    ahead = projected(new.plain + streak / (streak + 2) * velocity, cosine)
    extrapolated = new._replace(proposal=jnp.where(streak > 0, ahead, new.plain), streak=streak)

    overshot = (old.streak > 0) & (new.loss > old.loss)
    taken_back = old._replace(proposal=old.plain, streak=jnp.zeros_like(streak))
    return select(overshot, taken_back, extrapolated), overshot

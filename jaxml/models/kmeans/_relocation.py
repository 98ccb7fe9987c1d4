"""Leaving a local minimum by moving a redundant centroid into a crowded cluster.

Merging two clusters frees a centroid, at a cost that their sizes and means give exactly. Splitting
a third gains the cost of merging its halves. A move is made only if the gain is the larger, so the
distortion always falls.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import group_sum
from jaxml.core.distances import rough_squared_distances, unit_rows
from jaxml.core.linalg import or_one
from jaxml.core.rows import Rows
from jaxml.models.kmeans._clusters import Assignment, centres, scan

_SPLIT_PASSES = 2
# A move must win this share of an average cluster's error, which rounding cannot.
_LEAST_GAIN = 1e-3


def _merge_cost(hold_a: Array, hold_b: Array, gap: Array, cosine: bool) -> Array:
    """The rise in error when two clusters, whose centroids are ``sqrt(gap)`` apart, share one."""
    both = or_one(hold_a + hold_b)
    ward = hold_a / both * hold_b * gap
    return 2 * ward / (1 + jnp.sqrt(jnp.maximum(1 - ward / both, 0))) if cosine else ward


def _best_splits(
    rows: Rows, centroids: Array, found: Assignment, cosine: bool
) -> tuple[Array, Array, Array]:
    """2-means inside every cluster: its gain, its halves, ``(2, k, d)``, and the inner one's hold.

    Both starts face the cluster's far rows. One cuts through the centroid, to part two similar
    groups; the other cuts half way out, to set a small distant group free.
    """
    k, d = centroids.shape
    usual = or_one(found.error / or_one(found.mass))
    whole = jnp.column_stack([found.mass, found.pull])

    def improve(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        planes = state[0]

        def block(w: Array, x: Array, labels: Array, distances: Array) -> tuple[Array, None]:
            offsets = jnp.pad(x - centroids[labels], ((0, 0), (1, 0)), constant_values=1)
            beyond = jnp.sum(planes[labels] * offsets[:, None], axis=2) > 0
            far = jnp.minimum(distances / usual[labels], 1e6) ** 2
            share = w[:, None] * jnp.where(i == 0, far[:, None], beyond)
            parts = (share[:, :, None] * offsets[:, None]).reshape(len(x), -1)
            return group_sum(parts, labels, k), None

        outer = scan(rows, k, cosine, block, found.labels, found.distances)[0].reshape(k, 2, d + 1)
        sums = jnp.stack([whole[:, None] - outer, outer])
        near, far = sums[..., 1:] / or_one(sums[..., :1])
        near = jnp.where(i == 0, far * jnp.array([[-1], [0]], far.dtype)[None], near)
        level = jnp.sum(near * near - far * far, axis=2, keepdims=True) / 2
        return jnp.concatenate([level, far - near], axis=2), sums

    blank = jnp.zeros((2, k, 2, d + 1), centroids.dtype)
    _, sums = lax.fori_loop(0, _SPLIT_PASSES + 1, improve, (blank[0], blank))
    halves, hold = centres(centroids[:, None], sums[..., 0], sums[..., 1:], cosine)
    gains = _merge_cost(hold[0], hold[1], jnp.sum((halves[0] - halves[1]) ** 2, axis=2), cosine)
    # The inner half is a difference of sums, so a sliver of it is only rounding.
    gains = jnp.where(sums[0, ..., 0] > 1e-4 * found.mass[:, None], gains, 0)
    second = gains[:, 1] > gains[:, 0]
    best_halves = jnp.where(second[:, None], halves[:, :, 1], halves[:, :, 0])
    return gains.max(axis=1), best_halves, jnp.where(second, hold[0, :, 1], hold[0, :, 0])


def relocate(
    rows: Rows, centroids: Array, active: Array, found: Assignment, cosine: bool
) -> tuple[Array, Array]:
    """The next centroids after every worthwhile move, and whether there was one."""
    k = len(centroids)
    index = jnp.arange(k)
    means, hold = centres(centroids, found.mass, found.pull, cosine)
    gain, halves, inner_hold = _best_splits(rows, centroids, found, cosine)

    # Clusters that are each other's cheapest partner form disjoint pairs.
    moved = means - means[0]
    costs = _merge_cost(hold[:, None], hold, rough_squared_distances(moved, moved), cosine)
    allowed = active & active[:, None] & (index != index[:, None])
    partner = jnp.where(allowed, costs, jnp.inf).argmin(axis=0)
    cost = _merge_cost(hold, hold[partner], jnp.sum((means - means[partner]) ** 2, axis=1), cosine)
    cost = jnp.where(active & (partner[partner] == index) & (index < partner), cost, jnp.inf)

    # The cheapest merge pays for the best split, the next for the next, and so on.
    keep, split = jnp.argsort(jnp.stack([cost, -gain]))
    freed = partner[keep]
    # If the cluster to split is one of the pair, only its inner half joins the other.
    own = (split == keep) | (split == freed)
    keep, freed = jnp.where(split == keep, freed, keep), jnp.where(own, split, freed)
    joiner = jnp.where(own[:, None], halves[0, split], means[freed])
    joiner_hold = jnp.where(own, inner_hold[split], hold[freed])
    gap = joiner - means[keep]
    price = _merge_cost(hold[keep], joiner_hold, jnp.sum(gap**2, axis=1), cosine)
    is_pair = index < jnp.isfinite(cost).sum()
    pays = is_pair & (gain[split] - price > _LEAST_GAIN * found.error.sum() / k)
    clash = (split == keep[:, None]) | (split == freed[:, None])
    made = pays & ~jnp.any((clash | clash.T) & pays & (index < index[:, None]), axis=1)

    merged = means[keep] + (joiner_hold / or_one(hold[keep] + joiner_hold))[:, None] * gap
    places = jnp.where(made, jnp.stack([keep, jnp.where(own, k, split), freed]), k)
    values = jnp.concatenate([(unit_rows(merged) if cosine else merged)[None], halves[:, split]])
    return means.at[places].set(values, mode="drop"), made.any()

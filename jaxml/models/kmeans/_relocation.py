"""Leaving a local minimum by moving a redundant centroid into a crowded cluster.

Merging two clusters frees a centroid, at a cost that their sizes and means give exactly. Splitting
a third gains the cost of merging its halves. A move is made only if the gain is the larger, so the
distortion always falls.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.distances import rough_squared_distances
from jaxml.core.groups import group_sum
from jaxml.core.linalg import or_one
from jaxml.core.rows import Rows
from jaxml.models.kmeans._clusters import Assignment, centres, projected, scan_rows

_SPLIT_PASSES = 2
# A move must win this share of an average cluster's error, which rounding cannot.
_LEAST_GAIN = 1e-3
# The inner half of a cluster is a difference of sums, so a smaller share of it is only rounding.
_LEAST_INNER_SHARE = 1e-4


class _Splits(NamedTuple):
    """The best way found to cut each cluster in two.

    Attributes:
        gain: The fall in error, shape ``(k,)``.
        inner, outer: The centroids of the halves, shape ``(k, d)``.
        inner_size: As from ``centres``, shape ``(k,)``.
    """

    gain: Array
    inner: Array
    outer: Array
    inner_size: Array


def relocate(
    rows: Rows, centroids: Array, active: Array, found: Assignment, cosine: bool
) -> tuple[Array, Array]:
    """The next centroids after every worthwhile move, and whether there was one."""
    k = len(centroids)
    means, sizes = centres(centroids, found.mass, found.pull, cosine)
    splits = _best_splits(rows, centroids, found, cosine)
    partner, pair_cost = _pairs_to_merge(means, sizes, active, cosine)

    # From here on, arrays have an entry for each move, and these three name its clusters. The
    # cheapest merge pays for the best split, the next for the next, and so on.
    kept, split = jnp.argsort(jnp.stack([pair_cost, -splits.gain]))
    freed = partner[kept]
    # If the cluster to split is one of the pair, only its inner half joins the other.
    splits_own = (split == kept) | (split == freed)
    kept = jnp.where(split == kept, freed, kept)
    freed = jnp.where(splits_own, split, freed)
    joiner = jnp.where(splits_own[:, None], splits.inner[split], means[freed])
    joiner_size = jnp.where(splits_own, splits.inner_size[split], sizes[freed])

    gap = joiner - means[kept]
    cost = _merge_cost(sizes[kept], joiner_size, jnp.sum(gap**2, axis=1), cosine)
    move = jnp.arange(k)
    has_pair = move < jnp.isfinite(pair_cost).sum()
    pays = has_pair & (splits.gain[split] - cost > _LEAST_GAIN * found.error.sum() / k)

    # Of two moves that would change the same cluster, only the earlier is made.
    splits_merged = (split == kept[:, None]) | (split == freed[:, None])
    clashes = splits_merged | splits_merged.T
    is_earlier = move < move[:, None]
    made = pays & ~jnp.any(clashes & pays & is_earlier, axis=1)

    joiner_share = joiner_size / or_one(sizes[kept] + joiner_size)
    merged = projected(means[kept] + joiner_share[:, None] * gap, cosine)
    nowhere = k  # A write to this place is dropped.
    places = jnp.stack([kept, jnp.where(splits_own, nowhere, split), freed])
    values = jnp.stack([merged, splits.inner[split], splits.outer[split]])
    moved = means.at[jnp.where(made, places, nowhere)].set(values, mode="drop")
    return moved, made.any()


def _merge_cost(size_a: Array, size_b: Array, squared_gap: Array, cosine: bool) -> Array:
    """The rise in error when two clusters share a centroid: Ward's, or its like on the sphere."""
    both = or_one(size_a + size_b)
    ward = size_a / both * size_b * squared_gap
    if not cosine:
        return ward
    return 2 * ward / (1 + jnp.sqrt(jnp.maximum(1 - ward / both, 0)))


def _pairs_to_merge(means: Array, sizes: Array, active: Array, cosine: bool) -> tuple[Array, Array]:
    """Each cluster's cheapest partner, and the cost of merging them.

    Clusters that are each other's cheapest partner form disjoint pairs. The cost is infinite for
    all but the first of each such pair.
    """
    cluster = jnp.arange(len(means))
    near_origin = means - means[0]
    rough_gaps = rough_squared_distances(near_origin, near_origin)
    rough_costs = _merge_cost(sizes[:, None], sizes, rough_gaps, cosine)
    allowed = active & active[:, None] & (cluster != cluster[:, None])
    partner = jnp.where(allowed, rough_costs, jnp.inf).argmin(axis=0)

    gaps = jnp.sum((means - means[partner]) ** 2, axis=1)
    cost = _merge_cost(sizes, sizes[partner], gaps, cosine)
    leads_pair = active & (partner[partner] == cluster) & (cluster < partner)
    return partner, jnp.where(leads_pair, cost, jnp.inf)


def _best_splits(rows: Rows, centroids: Array, found: Assignment, cosine: bool) -> _Splits:
    """The better of two runs of 2-means inside every cluster."""
    sums = _sums_of_halves(rows, centroids, found, cosine)
    mass = sums[..., 0]
    halves, sizes = centres(centroids[:, None], mass, sums[..., 1:], cosine)
    gaps = jnp.sum((halves[0] - halves[1]) ** 2, axis=2)
    gains = _merge_cost(sizes[0], sizes[1], gaps, cosine)
    gains = jnp.where(mass[0] > _LEAST_INNER_SHARE * found.mass[:, None], gains, 0)

    second_wins = gains[:, 1] > gains[:, 0]
    inner, outer = jnp.where(second_wins[:, None], halves[:, :, 1], halves[:, :, 0])
    inner_size = jnp.where(second_wins, sizes[0, :, 1], sizes[0, :, 0])
    return _Splits(gains.max(axis=1), inner, outer, inner_size)


def _sums_of_halves(rows: Rows, centroids: Array, found: Assignment, cosine: bool) -> Array:
    """Each half's mass and then its pull: shape ``(2 halves, k, 2 runs, 1 + d)``, inner half first.

    Both runs start facing the cluster's far rows. One cuts through the centroid, to part two
    similar groups; the other cuts half way out, to set a small distant group free.
    """
    k, d = centroids.shape
    usual_distance = or_one(found.error / or_one(found.mass))
    whole = jnp.column_stack([found.mass, found.pull])

    # A plane is its level and then its normal, so its product with (1, offset) is a row's side.
    def improve(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        planes, _ = state

        def of_block(w: Array, x: Array, labels: Array, distances: Array) -> tuple[Array, None]:
            offsets = jnp.pad(x - centroids[labels], ((0, 0), (1, 0)), constant_values=1)
            is_outer = jnp.sum(planes[labels] * offsets[:, None], axis=2) > 0
            # The first pass has no planes, and only finds in which direction the far rows lie.
            farness = jnp.minimum(distances / usual_distance[labels], 1e6) ** 2
            shares = w[:, None] * jnp.where(i == 0, farness[:, None], is_outer)
            terms = shares[:, :, None] * offsets[:, None]
            return group_sum(terms.reshape(len(x), -1), labels, k), None

        outer, _ = scan_rows(rows, k, cosine, of_block, found.labels, found.distances)
        outer = outer.reshape(k, 2, 1 + d)
        sums = jnp.stack([whole[:, None] - outer, outer])

        # The next planes lie half way between the halves' means.
        near, far = sums[..., 1:] / or_one(sums[..., :1])
        first_near = far * jnp.array([[[-1], [0]]], far.dtype)
        near = jnp.where(i == 0, first_near, near)
        level = jnp.sum(near * near - far * far, axis=2, keepdims=True) / 2
        return jnp.concatenate([level, far - near], axis=2), sums

    no_sums = jnp.zeros((2, k, 2, 1 + d), centroids.dtype)
    no_planes = no_sums[0]
    _, sums = lax.fori_loop(0, 1 + _SPLIT_PASSES, improve, (no_planes, no_sums))
    return sums

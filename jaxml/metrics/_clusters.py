"""Scores for clusterings: against other labels, or against the distances between rows."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.blocks import block_rows, group_sum, row_map, row_sum
from jaxml.core.distances import safe_sqrt, squared_distances
from jaxml.core.fixed_point import unit, whole
from jaxml.core.inputs import as_training_data, cast
from jaxml.core.kernels import Kernel
from jaxml.core.linalg import or_one
from jaxml.core.pairs import fitting, query_map, tile_entries
from jaxml.metrics._classes import Codes
from jaxml.metrics._inputs import as_labels, label_checks, mean, scored, tally


def rand_score(labels_true: Any, labels_pred: Any, *, sample_weight: Any = None) -> Array:
    """The share of pairs of rows on which two labellings of shape ``(n,)`` agree."""
    return _agreement(labels_true, labels_pred, sample_weight, adjusted=False)


def adjusted_rand_score(labels_true: Any, labels_pred: Any, *, sample_weight: Any = None) -> Array:
    """:func:`rand_score`, moved so that chance gives 0. Labels have the shape ``(n,)``."""
    return _agreement(labels_true, labels_pred, sample_weight, adjusted=True)


def davies_bouldin_score(
    X: Any, labels: Any, *, sample_weight: Any = None, n_clusters: int | None = None
) -> Array:
    """Each cluster's spread beside its most alike neighbour's, on average; lower is better.

    ``X`` has the shape ``(n, d)``, and ``labels`` ``(n,)``. Traced labels need ``n_clusters``.
    """
    return _on_rows(_davies_bouldin, X, labels, sample_weight, n_clusters)


def silhouette_samples(
    X: Any, labels: Any, *, sample_weight: Any = None, n_clusters: int | None = None
) -> Array:
    """``(b - a) / max(a, b)`` for each row of ``X``, shape ``(n,)``; 0 for a row on its own.

    ``a`` is its mean distance to the rest of its cluster, and ``b`` to the nearest other cluster.
    """
    return _on_rows(_silhouettes, X, labels, sample_weight, n_clusters)


def silhouette_score(
    X: Any, labels: Any, *, sample_weight: Any = None, n_clusters: int | None = None
) -> Array:
    """The mean of :func:`silhouette_samples`, a scalar. Time grows with ``n^2``, but not memory.

    ``X`` has shape ``(n, d)``, and ``labels`` ``(n,)``.
    """
    return _on_rows(_mean_silhouette, X, labels, sample_weight, n_clusters)


def _agreement(first: Any, second: Any, weights: Any, adjusted: bool) -> Array:
    labels = as_labels({"labels_true": first, "labels_pred": second}, weights, joint=False)
    return scored(_rand, label_checks, labels.codes, labels.weights, adjusted=adjusted)


def _group_sizes(units: Array, *keys: Array) -> Array:
    """For each row, the weight of all that share its keys."""
    *ordered, rows = lax.sort((*keys, jnp.arange(len(units))), num_keys=len(keys))
    groups = jnp.cumsum(jnp.any(jnp.stack([x != jnp.roll(x, 1) for x in ordered]), axis=0))
    sizes = jnp.zeros(len(units) + 1, units.dtype).at[groups].add(units[rows])
    return jnp.zeros_like(units).at[rows].set(sizes[groups])


def _rand(codes: Codes, weights: Array, adjusted: bool) -> Array:
    scale = unit(weights.sum())
    units = whole(weights * scale)
    cell, first, second = (_group_sizes(units, *keys) for keys in (codes, codes[:1], codes[1:]))
    total = units.sum()
    # Each kind of pair is counted exactly and directly, as differences of totals would cancel.
    partners = [jnp.maximum(cell - scale, 0), first - cell, second - cell]
    partners.append(total - first - second + cell)
    both, one, other, neither = (mean((x / total).astype(scale.dtype), weights) for x in partners)
    if adjusted:
        chance = (both + one) * (one + neither) + (both + other) * (other + neither)
        score = 2 * (both * neither - one * other) / or_one(chance)
    else:
        score = (both + neither) / or_one(both + neither + one + other)
    return jnp.where(one + other == 0, 1, score)


def _on_rows(function: Any, X: Any, labels: Any, weights: Any, count: int | None) -> Array:
    rows, found = as_training_data(X, None, None).X, as_labels({"labels": labels}, weights, count)
    if len(rows) != len(found.weights):
        raise ValueError(f"X has {len(rows)} rows, but there are {len(found.weights)} labels.")
    weights, count = cast(found.weights, rows.dtype), found.count("n_clusters")
    return scored(function, _row_checks, found.codes, weights, rows, count=count)


def _row_checks(codes: Codes, weights: Array, X: Array) -> list[checks.Check]:
    several = jnp.any((codes[0] != codes[0][weights.argmax()]) & (weights > 0))
    clusters = checks.Check("the number of clusters", 1 + several, several, "two are needed")
    return [*label_checks(codes, weights), checks.usable_rows("X", X, weights), clusters]


def _clusters(labels: Array, weights: Array, X: Array, count: int) -> tuple[Array, ...]:
    """Each cluster's weight, its centroid, and its rows' mean distance from that."""
    sizes = tally(labels, weights, count)

    def improved(centroids: Array) -> Array:
        def of_block(w: Array, x: Array, own: Array) -> Array:
            return group_sum(w[:, None] * (x - centroids[own]), own, count)

        sums = row_sum(of_block, weights, X, labels, block=block_rows(max(count, X.shape[1])))
        return centroids + sums / or_one(sizes)[:, None]

    def distances(x: Array, own: Array) -> Array:
        return safe_sqrt(jnp.sum((x - centroids[own]) ** 2, axis=1))

    centroids = improved(improved(jnp.zeros((count, X.shape[1]), X.dtype)))
    radii = row_map(distances, X, labels, block=block_rows(X.shape[1]))
    return sizes, centroids, tally(labels, weights * radii, count) / or_one(sizes)


def _davies_bouldin(codes: Codes, weights: Array, X: Array, count: int) -> Array:
    sizes, centroids, spreads = _clusters(jnp.maximum(codes[0], 0), weights, checks.clean(X), count)

    def worst(own: Array, spread: Array) -> Array:
        apart = safe_sqrt(squared_distances(own, centroids))
        ratios = (spread[:, None] + spreads) / or_one(apart)
        return jnp.where((apart > 0) & (sizes > 0), ratios, 0).max(axis=1)

    ratios = row_map(worst, centroids, spreads, block=fitting(centroids.size))
    return mean(ratios, (sizes > 0).astype(X.dtype))


def _silhouettes(codes: Codes, weights: Array, X: Array, count: int) -> Array:
    labels, X, places = jnp.maximum(codes[0], 0), checks.clean(X), jnp.arange(len(X))
    sizes, _, spreads = _clusters(labels, weights, X, count)
    # A kernel as narrow as the tightest cluster knows when products would lose its distances.
    kernel = Kernel(
        "rbf", 4 / jnp.where(spreads > 0, spreads, 1e-9).min(where=sizes > 1, initial=1e15) ** 2
    )
    size = min(len(X), int(tile_entries() ** 0.5))

    def for_queries(queries: tuple[Array, Array, Array]) -> Array:
        rows, own, numbers = queries

        def of_block(w: Array, x: Array, theirs: Array, their_numbers: Array) -> Array:
            squares = jnp.where(their_numbers[:, None] == numbers, 0, kernel.raw(x, rows))
            return group_sum(w[:, None] * safe_sqrt(squares), theirs, count)

        sums = row_sum(of_block, weights, X, labels, places, block=size)
        inside = sums[own, jnp.arange(len(own))] / or_one(sizes[own] - 1)
        others = (jnp.arange(count)[:, None] != own) & (sizes > 0)[:, None]
        outside = jnp.where(others, sums / or_one(sizes)[:, None], jnp.inf).min(axis=0)
        return jnp.where(
            sizes[own] > 1, (outside - inside) / or_one(jnp.maximum(inside, outside)), 0
        )

    return query_map(for_queries, (X, labels, places), max(size, count))


def _mean_silhouette(codes: Codes, weights: Array, X: Array, count: int) -> Array:
    return mean(_silhouettes(codes, weights, X, count), weights)

"""Scores for clusterings: against other labels, or against the distances between rows."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, padding
from jaxml.core.blocks import block_rows, row_map, row_sum
from jaxml.core.checks import Check
from jaxml.core.distances import SYNONYMS, safe_sqrt, squared_distances, unit_rows
from jaxml.core.fixed_point import dithered, unit
from jaxml.core.groups import group_sum, take_rows
from jaxml.core.inputs import as_choice, as_count, as_numbers, as_training_data
from jaxml.core.kernels import Kernel
from jaxml.core.linalg import or_one, quotient
from jaxml.core.pairs import each_pair, fitting, query_map, tile_entries
from jaxml.core.types import TableLike, VectorLike
from jaxml.metrics._inputs import Codes, as_labels, in_dtype, label_checks
from jaxml.metrics._running import run_metric
from jaxml.metrics._sums import class_sums, mean

_METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "precomputed")


class _Clusters(NamedTuple):
    """Each cluster's weight, its centroid, and its rows' mean distance from that."""

    sizes: Array
    centroids: Array
    spreads: Array


def rand_score(
    labels_true: VectorLike, labels_pred: VectorLike, *, sample_weight: VectorLike | None = None
) -> Array:
    """The share of pairs of rows on which two labellings of shape ``(n,)`` agree.

    A weight is a count of rows, so do not scale the weights to sum to 1: that leaves no pairs.
    """
    return _run_on_labels(labels_true, labels_pred, sample_weight, adjusted=False)


def adjusted_rand_score(
    labels_true: VectorLike, labels_pred: VectorLike, *, sample_weight: VectorLike | None = None
) -> Array:
    """:func:`rand_score`, moved so that chance gives 0. Labels have the shape ``(n,)``."""
    return _run_on_labels(labels_true, labels_pred, sample_weight, adjusted=True)


def davies_bouldin_score(
    X: TableLike,
    labels: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    n_clusters: int | None = None,
) -> Array:
    """Each cluster's spread beside its most alike neighbour's, on average; lower is better.

    ``X`` has the shape ``(n, d)``, and ``labels`` ``(n,)``. Traced labels need ``n_clusters``.
    """
    return _run_on_rows(_davies_bouldin, X, labels, sample_weight, n_clusters)


def silhouette_samples(
    X: TableLike,
    labels: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    n_clusters: int | None = None,
    metric: str = "euclidean",
) -> Array:
    """``(b - a) / max(a, b)`` for each row of ``X``, shape ``(n,)``; 0 for a row on its own.

    ``a`` is its mean distance to the rest of its cluster, and ``b`` to the nearest other cluster.
    ``metric`` is ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"`` or ``"cosine"``; or
    ``"precomputed"``, for an ``X`` that holds the distances between all rows.
    """
    function = functools.partial(_silhouettes, metric=_as_metric(metric, X))
    return _run_on_rows(function, X, labels, sample_weight, n_clusters, per_row=True)


def silhouette_score(
    X: TableLike,
    labels: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    n_clusters: int | None = None,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: int | np.random.RandomState | None = None,
) -> Array:
    """The mean of :func:`silhouette_samples`, a scalar. Time grows with ``n^2``, but not memory.

    ``X`` has shape ``(n, d)``, and ``labels`` ``(n,)``. With ``sample_size`` it is of that many
    rows: those that scikit-learn draws from the same ``random_state``.
    """
    metric = _as_metric(metric, X)
    if sample_size is not None:
        X = as_numbers("X", X)
        found = as_labels({"labels": labels}, sample_weight, n_clusters)
        _refuse_other_length(X, found.weights)
        if not isinstance(random_state, np.random.RandomState):
            random_state = np.random.RandomState(random_state)
        rows = random_state.permutation(len(X))[: as_count("sample_size", sample_size, 2)]
        X = X[rows][:, rows] if metric == "precomputed" else X[rows]
        labels = found.codes[0][rows]
        sample_weight = found.weights[rows]
    function = functools.partial(_mean_silhouette, metric=metric)
    return _run_on_rows(function, X, labels, sample_weight, n_clusters)


def _as_metric(metric: str, X: TableLike) -> str:
    name = as_choice("metric", metric, (*_METRICS, *SYNONYMS))
    if name == "precomputed":
        distances = as_numbers("X", X)
        if distances.ndim != 2 or distances.shape[0] != distances.shape[1]:
            raise ValueError(f"precomputed distances must be square, not {distances.shape}.")
        known = checks.concrete(distances)
        if known is not None and np.abs(np.diagonal(known)).max() > 1e-5 * np.abs(known).max():
            raise ValueError("precomputed distances must be 0 from each row to itself.")
    return SYNONYMS.get(name, name)


def _refuse_other_length(table: Array, weights: Array) -> None:
    if len(table) != len(weights):
        raise ValueError(f"X has {len(table)} rows, but there are {len(weights)} labels.")


def _run_on_labels(
    first: VectorLike, second: VectorLike, weights: VectorLike | None, adjusted: bool
) -> Array:
    labels = as_labels({"labels_true": first, "labels_pred": second}, weights, may_mix_kinds=True)
    return run_metric(_rand, label_checks, (labels.codes,), labels.weights, adjusted=adjusted)


def _rand(codes: Codes, weights: Array, adjusted: bool) -> Array:
    first, second = codes
    one_row = unit(weights.sum())
    units = dithered(weights * one_row)
    total = units.sum()
    # For each row, the weight that is in its cluster in either labelling, or in both.
    with_first = _group_sizes(units, first)
    with_second = _group_sizes(units, second)
    with_both = _group_sizes(units, first, second)

    def share_of_pairs(partners: Array) -> Array:
        return mean((partners / total).astype(one_row.dtype), weights)

    # Each kind of pair is counted exactly and directly, as differences of totals would cancel.
    both = share_of_pairs(jnp.maximum(with_both - one_row, 0))
    first_only = share_of_pairs(with_first - with_both)
    second_only = share_of_pairs(with_second - with_both)
    neither = share_of_pairs(total - with_first - with_second + with_both)
    if adjusted:
        chance = (both + first_only) * (first_only + neither)
        chance += (both + second_only) * (second_only + neither)
        score = 2 * (both * neither - first_only * second_only) / or_one(chance)
    else:
        score = (both + neither) / or_one(both + neither + first_only + second_only)
    return jnp.where(first_only + second_only == 0, 1, score)


def _group_sizes(units: Array, *keys: Array) -> Array:
    """For each row, the weight of all that share its keys."""
    *sorted_keys, rows = lax.sort((*keys, jnp.arange(len(units))), num_keys=len(keys))
    changes = jnp.stack([key != jnp.roll(key, 1) for key in sorted_keys])
    groups = jnp.cumsum(changes.any(axis=0))
    sizes = jnp.zeros(len(units) + 1, units.dtype).at[groups].add(units[rows])
    return jnp.zeros_like(units).at[rows].set(sizes[groups])


def _run_on_rows(
    function: Callable[..., Array],
    X: TableLike,
    labels: VectorLike,
    weights: VectorLike | None,
    n_clusters: int | None,
    per_row: bool = False,
) -> Array:
    table = as_training_data(X, None, None).X
    found = as_labels({"labels": labels}, weights, n_clusters)
    _refuse_other_length(table, found.weights)
    count = found.count_classes("n_clusters")
    row_weights = in_dtype(found.weights, table.dtype)
    result = run_metric(function, _row_checks, (table, *found.codes), row_weights, count=count)
    return padding.trim(result, len(table)) if per_row else result


def _row_checks(X: Array, labels: Array, weights: Array, **_: object) -> list[Check]:
    several = jnp.any((labels != labels[weights.argmax()]) & (weights > 0))
    # The count is shown only if the check fails, and it is then 1.
    clusters = Check("the number of clusters", 1, several, "two are needed")
    return [*label_checks((labels,), weights), checks.usable_rows("X", X, weights), clusters]


def _clusters(X: Array, labels: Array, weights: Array, count: int) -> _Clusters:
    sizes = class_sums(labels, weights, count)
    columns = X.shape[1]

    def improved(centroids: Array) -> Array:
        def of_block(weights: Array, rows: Array, labels: Array) -> Array:
            return group_sum(weights[:, None] * (rows - centroids[labels]), labels, count)

        sums = row_sum(of_block, weights, X, labels, block=block_rows(max(count, columns)))
        return centroids + sums / or_one(sizes)[:, None]

    # The second pass removes the rounding of the first, which is large far from the origin.
    centroids = improved(improved(jnp.zeros((count, columns), X.dtype)))

    def distances(rows: Array, labels: Array) -> Array:
        return safe_sqrt(jnp.sum((rows - centroids[labels]) ** 2, axis=1))

    radii = row_map(distances, X, labels, block=block_rows(columns))
    return _Clusters(sizes, centroids, class_sums(labels, weights * radii, count) / or_one(sizes))


def _davies_bouldin(X: Array, labels: Array, weights: Array, count: int) -> Array:
    sizes, centroids, spreads = _clusters(checks.clean(X), jnp.maximum(labels, 0), weights, count)

    def worst_ratios(own_centroids: Array, own_spreads: Array) -> Array:
        apart = safe_sqrt(squared_distances(own_centroids, centroids))
        ratios = (own_spreads[:, None] + spreads) / or_one(apart)
        return jnp.where((apart > 0) & (sizes > 0), ratios, 0).max(axis=1)

    ratios = row_map(worst_ratios, centroids, spreads, block=fitting(centroids.size))
    return mean(ratios, (sizes > 0).astype(X.dtype))


def _distances_by(
    metric: str, X: Array, labels: Array, weights: Array, count: int
) -> Callable[[Array, Array, Array], Array]:
    """``distances(rows, their numbers, queries)``, shape ``(rows, queries)``."""
    if metric == "precomputed":
        return lambda _, numbers, queries: take_rows(queries.T, numbers)
    if metric == "manhattan":
        return lambda rows, _, queries: each_pair(lambda a, b: jnp.abs(a - b).sum(), rows, queries)
    sizes, _, spreads = _clusters(X, labels, weights, count)
    # A kernel as narrow as the tightest cluster knows when products would lose its distances.
    tightest = jnp.where(spreads > 0, spreads, 1e-9).min(where=sizes > 1, initial=1e15)
    kernel = Kernel("rbf", 4 / tightest**2)
    if metric == "euclidean":
        return lambda rows, _, queries: safe_sqrt(kernel.raw(rows, queries))
    return lambda rows, _, queries: kernel.raw(rows, queries)


def _silhouettes(X: Array, labels: Array, weights: Array, count: int, metric: str) -> Array:
    X = checks.clean(X)
    if metric == "cosine":
        # Squared chords are twice the cosine distances. A row of zeros is square to all others.
        X = jnp.column_stack([unit_rows(X), jnp.all(X == 0, axis=1).astype(X.dtype)])
    labels = jnp.maximum(labels, 0)
    numbers = jnp.arange(len(X))
    sizes = class_sums(labels, weights, count)
    distances_from = _distances_by(metric, X, labels, weights, count)
    block = min(len(X), int(tile_entries() ** 0.5))

    def for_queries(queries: tuple[Array, Array, Array]) -> Array:
        query_rows, own, query_numbers = queries

        def of_block(weights: Array, rows: Array, labels: Array, numbers: Array) -> Array:
            # Rounding would put a row a little way from itself.
            is_itself = numbers[:, None] == query_numbers
            distances = jnp.where(is_itself, 0, distances_from(rows, numbers, query_rows))
            return group_sum(weights[:, None] * distances, labels, count)

        distance_sums = row_sum(of_block, weights, X, labels, numbers, block=block)
        inside = distance_sums[own, jnp.arange(len(own))] / or_one(sizes[own] - 1)
        is_other = (jnp.arange(count)[:, None] != own) & (sizes > 0)[:, None]
        outside = jnp.where(is_other, distance_sums / or_one(sizes)[:, None], jnp.inf).min(axis=0)
        silhouettes = quotient(outside - inside, or_one(jnp.maximum(inside, outside)))
        return jnp.where(sizes[own] > 1, silhouettes, 0)

    return query_map(for_queries, (X, labels, numbers), max(block, count))


def _mean_silhouette(X: Array, labels: Array, weights: Array, count: int, metric: str) -> Array:
    return mean(_silhouettes(X, labels, weights, count, metric), weights)

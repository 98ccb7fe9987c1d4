"""The rows to cluster, and the sums that assigning them gives."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxml.core.blocks import block_rows, row_scan
from jaxml.core.checks import clean
from jaxml.core.distances import nearest, unit_rows
from jaxml.core.groups import group_sum, take_rows
from jaxml.core.linalg import or_one
from jaxml.core.rows import Rows, weigh

T = TypeVar("T")
U = TypeVar("U")


class Assignment(NamedTuple):
    """Rows assigned to their nearest centroids.

    Attributes:
        labels, distances: Each row's centroid and its squared distance, shape ``(n,)``.
        mass: Each cluster's weight, shape ``(k,)``.
        pull: Its weighted sum of ``x - centroid``, shape ``(k, d)``. Summing these, and not ``x``,
            keeps a mean accurate far from the origin.
        error: Its weighted sum of squared distances, shape ``(k,)``.
        loss: The weighted mean squared distance.
    """

    labels: Array
    distances: Array
    mass: Array
    pull: Array
    error: Array
    loss: Array


def in_space(x: Array, cosine: bool) -> Array:
    """Rows as they are compared: cleaned, and for cosine distance on the unit sphere."""
    return projected(clean(x), cosine)


def projected(points: Array, cosine: bool) -> Array:
    """For cosine distance, the points on the unit sphere; otherwise as they are."""
    return unit_rows(points) if cosine else points


def scan_rows(
    rows: Rows, k: int, cosine: bool, function: Callable[..., tuple[T, U]], *per_row: Array
) -> tuple[T, U]:
    """``row_scan`` of ``function(w, x, *per_row)``. Differences need no shift, so x has none."""

    def of_block(w: Array, x: Array, *per_row: Array) -> tuple[T, U]:
        return function(w, in_space(x, cosine), *per_row)

    block = block_rows(max(k, rows.X.shape[1]))
    return row_scan(of_block, rows.weights, rows.X, *per_row, block=block)


def assign(rows: Rows, centroids: Array, active: Array, cosine: bool) -> Assignment:
    """One pass over the rows. It is differentiable, with the labels held fixed."""
    k = len(centroids)
    origin = in_space(rows.shift, cosine)

    def of_block(w: Array, x: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        labels = nearest(centroids, active, x, origin)
        offsets = x - take_rows(centroids, labels)
        distances = jnp.sum(offsets * offsets, axis=1)
        errors = weigh(w, distances)
        # Side by side, the three sums take one scatter.
        terms = jnp.column_stack([w, errors, w[:, None] * offsets])
        return (group_sum(terms, labels, k), errors.sum()), (labels, distances)

    (sums, total_error), (labels, distances) = scan_rows(rows, k, cosine, of_block)
    return Assignment(
        labels=labels,
        distances=distances,
        mass=sums[:, 0],
        pull=sums[:, 2:],
        error=sums[:, 1],
        loss=total_error / rows.total,
    )


def centres(centroids: Array, mass: Array, pull: Array, cosine: bool) -> tuple[Array, Array]:
    """The best centroid for each group of rows, and the group's size.

    The size is its weight or, on the sphere, the length of its rows' sum.
    """
    means = centroids + pull / or_one(mass)[..., None]
    if not cosine:
        return means, mass
    length = jnp.linalg.norm(means, axis=-1)
    # Rows that cancel have no mean direction, so their centroid stays.
    directions = jnp.where(length[..., None] > 0, unit_rows(means), centroids)
    return directions, mass * length

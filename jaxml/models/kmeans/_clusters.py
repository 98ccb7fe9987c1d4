"""The rows to cluster, and the sums that assigning them gives."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxml.core.blocks import block_rows, group_sum, row_scan
from jaxml.core.checks import clean
from jaxml.core.distances import nearest, unit_rows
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
    return unit_rows(clean(x)) if cosine else clean(x)


def scan(
    rows: Rows, k: int, cosine: bool, function: Callable[..., tuple[T, U]], *each: Array
) -> tuple[T, U]:
    """``row_scan`` of ``function(w, x, *each)``. Differences need no shift, so ``x`` has none."""

    def block(w: Array, x: Array, *each: Array) -> tuple[T, U]:
        return function(w, in_space(x, cosine), *each)

    return row_scan(block, rows.weights, rows.X, *each, block=block_rows(max(k, rows.X.shape[1])))


def assign(rows: Rows, centroids: Array, active: Array, cosine: bool) -> Assignment:
    """One pass over the rows. It is differentiable, with the labels held fixed."""
    k, origin = len(centroids), in_space(rows.shift, cosine)

    def block(w: Array, x: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        labels = nearest(centroids, active, x, origin)
        offsets = x - centroids.at[labels].get(mode="promise_in_bounds")
        distances = jnp.sum(offsets * offsets, axis=1)
        errors = weigh(w, distances)
        sums = group_sum(jnp.column_stack([w, errors, w[:, None] * offsets]), labels, k)
        return (sums, errors.sum()), (labels, distances)

    totals, each = scan(rows, k, cosine, block)
    sums, error = totals
    return Assignment(*each, sums[:, 0], sums[:, 2:], sums[:, 1], error / rows.total)


def centres(centroids: Array, mass: Array, pull: Array, cosine: bool) -> tuple[Array, Array]:
    """The best centroid for each group of rows, and its hold on them.

    The hold is the weight or, on the sphere, the length of the rows' sum.
    """
    means = centroids + pull / or_one(mass)[..., None]
    if not cosine:
        return means, mass
    length = jnp.linalg.norm(means, axis=-1)
    return jnp.where(length[..., None] > 0, unit_rows(means), centroids), mass * length

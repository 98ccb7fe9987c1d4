"""Starting centroids: greedy k-means++ (Arthur and Vassilvitskii, 2007), or random rows."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.distances import first_least, rough_squared_distances
from jaxml.core.linalg import matmul
from jaxml.core.rows import Rows, pick_rows
from jaxml.models.kmeans._clusters import in_space


def candidates_per_seed(init: str, k: int) -> int:
    """How many rows compete to be each centroid."""
    return 1 if init == "random" else min(2 + int(math.log(k)), 16)


def seed(rows: Rows, draws: Array, init: str, cosine: bool) -> Array:
    """One centroid for each row of ``draws``, which are uniform in (0, 1].

    A row's chance is its weight times, for k-means++, its squared distance from the centroids so
    far. Either way no point is taken twice while another remains.
    """
    x, origin, w = in_space(rows.X, cosine), in_space(rows.shift, cosine), rows.weights
    moved = x - origin

    def add(gaps: Array, fractions: Array) -> tuple[Array, Array]:
        chances = w * (gaps > 0 if init == "random" else gaps)
        # Before the first centroid the gaps are infinite; after the last distinct row, zero.
        informed = (chances.max() > 0) & (gaps[0] < jnp.inf)
        picked = pick_rows(jnp.where(informed, chances, w), fractions)
        left = matmul(jnp.minimum(gaps, rough_squared_distances(moved[picked], moved)), w)
        chosen = x[picked[informed * first_least(left)]]
        return jnp.minimum(gaps, jnp.sum((x - chosen) ** 2, axis=1)), chosen

    return lax.scan(add, jnp.full_like(w, jnp.inf), draws)[1]

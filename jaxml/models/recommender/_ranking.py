"""The best few items for each query, a block of queries at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import padding, programs
from jaxml.core.containers import saved_as
from jaxml.core.distances import unit_rows
from jaxml.core.linalg import row_products
from jaxml.core.neighbours import smallest
from jaxml.models.recommender._objective import Params, known

_MOST_SCORES_AT_ONCE = 2**22


@saved_as("recommender.Ranking")
class Ranking(NamedTuple):
    """Shape ``(queries, n)``, the best first. Where too few are left, they end in -1 and NaN."""

    items: np.ndarray
    scores: np.ndarray


def ratings_of(params: Params, users: Array) -> Array:
    """Each of these users' predicted rating of every item."""
    taste = row_products(known(params.user_factors, users), params.item_factors)
    return params.mean + known(params.user_biases, users)[:, None] + params.item_biases + taste


def cosines_of(params: Params, items: Array) -> Array:
    """The cosine between each of these items' factors and every item's."""
    directions = unit_rows(params.item_factors)
    return row_products(known(directions, items), directions)


def best_items(
    score: Callable[[Params, Array], Array],
    params: Params,
    queries: np.ndarray,
    barred: np.ndarray,
    n: int,
) -> Ranking:
    """Those with the highest scores, but for the ``barred`` pairs of a query and an item."""
    n_items = len(params.item_biases)
    barred = barred[np.isin(barred[:, 0], queries) & (barred[:, 1] < n_items)]
    barred = barred[np.argsort(barred[:, 0], kind="stable")]
    firsts = np.searchsorted(barred[:, 0], queries)
    ends = np.searchsorted(barred[:, 0], queries, side="right")

    size = 1 if len(queries) == 1 else min(64, max(_MOST_SCORES_AT_ONCE // n_items, 1))
    of_block = programs.repeated(_best_of_block)
    found = []
    for start in range(0, len(queries), size):
        block = slice(start, start + size)
        is_barred = np.zeros((size, n_items), bool)
        for row, (first, end) in enumerate(zip(firsts[block], ends[block], strict=True)):
            is_barred[row, barred[first:end, 1]] = True
        padded = padding.pad(queries[block], size)
        found.append(of_block(score, params, padded, is_barred, min(n, n_items)))
    items, scores = (np.concatenate(parts)[: len(queries)] for parts in zip(*found, strict=True))
    missing = ((0, 0), (0, n - items.shape[1]))
    return Ranking(
        np.pad(items, missing, constant_values=-1), np.pad(scores, missing, constant_values=np.nan)
    )


def _best_of_block(
    score: Callable[[Params, Array], Array], params: Params, queries: Array, barred: Array, n: int
) -> tuple[Array, Array]:
    scores = score(params, queries)
    _, items = smallest(jnp.where(barred | jnp.isnan(scores), jnp.inf, -scores), n)
    best = jnp.take_along_axis(jnp.where(barred, jnp.nan, scores), items, axis=1)
    return jnp.where(jnp.isnan(best), -1, items), best

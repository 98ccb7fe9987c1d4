"""Cutting numeric columns into intervals, which makes them categorical.

>>> from jaxml.preprocessing import intervals
>>> X = [[0], [1], [2], [9]]
>>> print(intervals.transform(intervals.fit(X, bins=2, equal="frequency").params, X).ravel())
[0. 0. 1. 1.]
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.categories import MOST_CATEGORIES
from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_choice, as_count
from jaxml.preprocessing._columns import Counts, applied, as_table, extent, fitted, quantiles

__all__ = ["STATIC_OPTIONS", "Params", "fit", "inverse_transform", "transform"]

STATIC_OPTIONS = ("bins", "equal", "n_categories")


@container("intervals.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """Each column's ends, of shape ``(d,)``, and the ``cuts`` between, of ``(d, bins - 1)``."""

    low: Array
    high: Array
    cuts: Array
    given_categories: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @property
    def n_categories(self) -> tuple[int, ...]:
        """Each column's count, once transformed."""
        return tuple(count or self.cuts.shape[-1] + 1 for count in self.given_categories)


def fit(
    X: Any, *, weights: Any = None, bins: int = 5, equal: str = "width", n_categories: Any = 0
) -> Fit[Params]:
    """Place the cuts.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``.
        bins: The intervals in each column. Repeated values can leave some empty.
        equal: ``"width"`` or ``"frequency"``.
        n_categories: For each column, 0 if it is numeric. The others are left as they are.
    """
    data, counts = as_table(X, weights, n_categories)
    if (bins := as_count("bins", bins, 2)) > MOST_CATEGORIES:
        raise ValueError(f"bins is {bins:,}; the limit is {MOST_CATEGORIES:,}.")
    equal = as_choice("equal", equal, ("width", "frequency"))
    return fitted("intervals.fit", _learn, X, data, counts, bins, equal)


def transform(params: Params, X: Any) -> Array:
    """Each cell's interval, from 0, shape ``(n, d)``. A cut belongs to the one above it."""
    return applied(_transform, params, X, params.given_categories)


def inverse_transform(params: Params, X: Any) -> Array:
    """The middle of each interval, shape ``(n, d)``."""
    return applied(_inverse_transform, params, X, params.n_categories)


def _learn(X: Array, weights: Array, counts: Counts, bins: int, equal: str) -> Params:
    (low, high), shares = extent(X, weights), jnp.arange(1, bins, dtype=X.dtype) / bins
    if equal == "frequency":
        return Params(low, high, quantiles(X, weights, shares), counts)
    steps = jnp.outer(high - low, jnp.arange(1, bins, dtype=X.dtype)) / bins
    return Params(low, high, low[:, None] + steps, counts)


def _transform(params: Params, X: Array) -> Array:
    def of_column(low: Array, cuts: Array, x: Array) -> Array:
        # Cuts at the least value would put a column of mostly zeros in one interval.
        place = jnp.where(x > low, jnp.searchsorted(cuts, x, side="right"), 0)
        return jnp.where(jnp.isnan(x + low), jnp.nan, place.astype(x.dtype))

    places = jax.vmap(of_column)(params.low, params.cuts, X.T).T
    return jnp.where(np.equal(params.given_categories, 0), places, X)


def _inverse_transform(params: Params, X: Array) -> Array:
    edges = jnp.column_stack([params.low, params.cuts, params.high])
    middles = (edges[:, :-1] + edges[:, 1:])[jnp.arange(len(edges)), X.astype(jnp.int32)] / 2
    return jnp.where(np.equal(params.given_categories, 0) & ~jnp.isnan(X), middles, X)

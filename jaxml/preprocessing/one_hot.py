"""A column of 0 and 1 for each category, in the place of the column that held it.

>>> from jaxml.preprocessing import one_hot
>>> print(one_hot.transform(one_hot.fit([[7, 0]], n_categories=(0, 3)).params, [[7, 2]]))
[[7. 0. 0. 1.]]
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.categories import is_category
from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_flag
from jaxml.preprocessing._columns import Counts, applied, as_table, fitted, refuse_huge

__all__ = ["STATIC_OPTIONS", "Params", "fit", "inverse_transform", "transform"]

STATIC_OPTIONS = ("n_categories", "drop_first")


@container("one_hot.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """Nothing is learned: these are the options of :func:`fit`."""

    given_categories: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    drop_first: bool = dataclasses.field(metadata={"static": True})

    @property
    def _sources(self) -> np.ndarray:
        """Shape ``(2, features)``: each feature's column, and its category or -1 if numeric."""
        each = [range(self.drop_first, n) if n else [-1] for n in self.given_categories]
        pairs = [(column, value) for column, values in enumerate(each) for value in values]
        return np.array(pairs, np.int32).reshape(-1, 2).T


def fit(X: Any, *, n_categories: Any, weights: Any = None, drop_first: bool = False) -> Fit[Params]:
    """Check the table.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``.
        n_categories: Each column's count, or 0 for a numeric one, which is left as it is.
        drop_first: Whether category 0 goes without a column.
    """
    data, counts = as_table(X, weights, n_categories)
    refuse_huge(len(data.X), sum(counts), "Merge rare categories")
    return fitted("one_hot.fit", _learn, X, data, counts, as_flag("drop_first", drop_first))


def transform(params: Params, X: Any) -> Array:
    """Shape ``(n, features)``. A missing category is all zeros."""
    return applied(_transform, params, X, params.given_categories)


def inverse_transform(params: Params, X: Any) -> Array:
    """The categories again, shape ``(n, d)``. All zeros is NaN, or 0 with ``drop_first``."""
    return applied(_inverse_transform, params, X, (0,) * params._sources.shape[1])


def _learn(X: Array, weights: Array, counts: Counts, drop_first: bool) -> Params:
    return Params(counts, drop_first)


def _transform(params: Params, X: Array) -> Array:
    (columns, values), counts = params._sources, np.array(params.given_categories)
    refuse_huge(len(X), len(columns), "Transform fewer rows at a time")
    cells = X[:, columns]
    known = is_category(cells, counts[columns]) | jnp.isnan(cells)
    return jnp.where(values < 0, cells, jnp.where(known, cells == values, jnp.nan).astype(X.dtype))


def _inverse_transform(params: Params, X: Array) -> Array:
    def restored(column: int, count: int) -> Array:
        block = X[:, params._sources[0] == column]
        if not count:
            return block[:, 0]
        none = jnp.zeros_like(X[:, :1])
        place = jnp.concatenate([none, block], axis=1).argmax(axis=1).astype(X.dtype)
        return place if params.drop_first else jnp.where(place > 0, place - 1, jnp.nan)

    return jnp.column_stack([restored(*x) for x in enumerate(params.given_categories)])

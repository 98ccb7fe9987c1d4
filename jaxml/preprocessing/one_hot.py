"""A column of 0 and 1 for each category, in the place of the column that held it.

>>> from jaxml.preprocessing import one_hot
>>> print(one_hot.transform(one_hot.fit([[7, 0]], n_categories=(0, 3)).params, [[7, 2]]))
[[7. 0. 0. 1.]]
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import door
from jaxml.core.categories import is_category
from jaxml.core.cells import Layout
from jaxml.core.columns import Feature, Features
from jaxml.core.containers import STATIC, Learned, container
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data
from jaxml.core.options import CategoryCounts, Flag
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import Counts, TableLike, VectorLike
from jaxml.preprocessing._transformer import Expanded, Expanding, as_fit, refuse_huge

__all__ = ["STATIC_OPTIONS", "Params", "fit", "inverse_transform", "transform"]

# Stands for the category of a feature that is a numeric column.
_NUMERIC = -1


@container("one_hot.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """Nothing is learned: these are the options of :func:`fit`."""

    given_categories: Counts = dataclasses.field(metadata=STATIC)
    drop_first: bool = dataclasses.field(metadata=STATIC)

    def transformed(self, features: Features | None) -> Features | None:
        """``"town=Oslo"`` for each category, or ``"town=0"`` if only its code is known."""
        if features is None:
            return None

        def named(feature: Feature, code: int) -> Feature:
            if code == _NUMERIC:
                return feature
            known = feature.categories or ()
            return Feature(f"{feature.name}={known[code] if code < len(known) else code}")

        pairs = zip(features, _categories_by_column(self), strict=True)
        return tuple(named(feature, code) for feature, codes in pairs for code in codes)


def fit(
    X: TableLike,
    *,
    n_categories: VectorLike,
    weights: VectorLike | None = None,
    drop_first: bool = False,
) -> Fit[Params]:
    """Check the table.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``.
        n_categories: Each column's count, or 0 for a numeric one, which is left as it is.
        drop_first: Whether category 0 goes without a column.
    """
    return door.run_fit(SPEC, X, None, weights, n_categories=n_categories, drop_first=drop_first)


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """Shape ``(n, features)``. A missing category is all zeros."""
    return door.run_predict(SPEC, _transform, params, X)


def inverse_transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The categories again, shape ``(n, d)``. All zeros is NaN, or 0 with ``drop_first``."""
    return door.run_predict(_INVERSE, _inverse_transform, params, X)


def _categories_by_column(params: Params) -> list[range]:
    """For each column, the category of each feature that it becomes."""
    first = 1 if params.drop_first else 0
    numeric = range(_NUMERIC, _NUMERIC + 1)
    return [range(first, count) if count else numeric for count in params.given_categories]


def _sources(params: Params) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's column, and its category."""
    by_column = _categories_by_column(params)
    columns = [column for column, categories in enumerate(by_column) for _ in categories]
    categories = [category for categories in by_column for category in categories]
    return np.array(columns, np.int32), np.array(categories, np.int32)


def _solve(data: Data, valid: Array, params: Params) -> Fit[Params]:
    return as_fit(params, data, valid)


def _transform(params: Params, X: Array) -> Array:
    columns, categories = _sources(params)
    counts = np.array(params.given_categories)[columns]
    cells = X[:, columns]
    # Under a trace a bad code cannot raise, and must not pass for a missing one.
    allowed = is_category(cells, counts) | jnp.isnan(cells)
    indicators = jnp.where(allowed, (cells == categories).astype(X.dtype), jnp.nan)
    return jnp.where(categories == _NUMERIC, cells, indicators)


def _inverse_transform(params: Params, X: Array) -> Array:
    columns, _ = _sources(params)

    def restored(column: int, count: int) -> Array:
        features = X[:, columns == column]
        if count == 0:
            return features[:, 0]
        # A leading zero wins the argmax only where no indicator is set.
        place = jnp.pad(features, ((0, 0), (1, 0))).argmax(axis=1).astype(X.dtype)
        if params.drop_first:
            return place
        return jnp.where(place > 0, place - 1, jnp.nan)

    counts = params.given_categories
    return jnp.column_stack([restored(column, count) for column, count in enumerate(counts)])


def _plan(data: Data, n_categories: Counts, drop_first: bool) -> Options:
    refuse_huge(len(data.X), sum(n_categories), "Merge rare categories")
    return {"params": Params(n_categories, drop_first)}


def _layout(params: Params) -> Layout:
    counts = params.given_categories
    features = sum(map(len, _categories_by_column(params)))
    return Layout(len(counts), n_categories=counts, features=features)


def _transformed_layout(params: Params) -> Layout:
    return Layout(_layout(params).features)


SPEC = Spec(
    name="one_hot",
    cells=Expanding(),
    target=Target.NONE,
    options={"n_categories": CategoryCounts(), "drop_first": Flag()},
    solve=_solve,
    layout=_layout,
    plan=_plan,
)
STATIC_OPTIONS = SPEC.static_options

_INVERSE = dataclasses.replace(SPEC, cells=Expanded(), layout=_transformed_layout)

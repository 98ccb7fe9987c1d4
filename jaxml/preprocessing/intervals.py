"""Cutting numeric columns into intervals, which makes them categorical.

>>> from jaxml.preprocessing import intervals
>>> X = [[0], [1], [2], [9]]
>>> print(intervals.transform(intervals.fit(X, bins=2, equal="frequency").params, X).ravel())
[0. 0. 1. 1.]
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import door
from jaxml.core.categories import MOST_CATEGORIES
from jaxml.core.cells import Categories, Layout
from jaxml.core.columns import Feature, Features
from jaxml.core.containers import STATIC, ColumnTable, Learned, container
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data, refuse_stacked
from jaxml.core.options import CategoryCounts, Choice, Count
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import Counts, TableLike, VectorLike
from jaxml.preprocessing._columns import extent, quantiles
from jaxml.preprocessing._transformer import as_fit, cleaned

__all__ = ["STATIC_OPTIONS", "Params", "fit", "inverse_transform", "transform"]


@container("intervals.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """Each column's ends, of shape ``(d,)``, and the ``cuts`` between, of ``(d, bins - 1)``."""

    low: Array
    high: Array
    cuts: Array
    given_categories: Counts = dataclasses.field(metadata=STATIC)

    @property
    def n_categories(self) -> Counts:
        """Each column's count, once transformed."""
        bins = self.cuts.shape[-1] + 1
        return tuple(count or bins for count in self.given_categories)

    def by_column(self) -> ColumnTable:
        """Each column's ends and cuts."""
        values = np.column_stack([self.low, self.high, self.cuts])
        cuts = [f"cuts[:, {cut}]" for cut in range(np.shape(self.cuts)[1])]
        return ColumnTable(self.column_names, ["low", "high", *cuts], values)

    def transformed(self, features: Features | None) -> Features | None:
        """Each column keeps its name. The intervals of a numeric one go by their numbers."""
        if features is None:
            return None
        pairs = zip(features, self.given_categories, strict=True)
        return tuple(feature if count else Feature(feature.name) for feature, count in pairs)


def fit(
    X: TableLike,
    *,
    weights: VectorLike | None = None,
    bins: int = 5,
    equal: str = "width",
    n_categories: VectorLike = 0,
) -> Fit[Params]:
    """Place the cuts.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``.
        bins: The intervals in each column. Repeated values can leave some empty.
        equal: ``"width"`` or ``"frequency"``.
        n_categories: For each column, 0 if it is numeric. The others are left as they are.
    """
    return door.run_fit(SPEC, X, None, weights, bins=bins, equal=equal, n_categories=n_categories)


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """Each cell's interval, from 0, shape ``(n, d)``. A cut belongs to the one above it."""
    return door.run_predict(SPEC, _transform, params, X)


def inverse_transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The middle of each interval, shape ``(n, d)``."""
    return door.run_predict(_INVERSE, _inverse_transform, params, X)


def _solve(data: Data, valid: Array, bins: int, equal: str, n_categories: Counts) -> Fit[Params]:
    X, weights = cleaned(data)
    low, high = extent(X, weights)
    steps = jnp.arange(1, bins, dtype=X.dtype)
    if equal == "frequency":
        cuts = quantiles(X, weights, steps / bins)
    else:
        # Dividing last keeps a cut exact when it falls on a whole number.
        cuts = low[:, None] + jnp.outer(high - low, steps) / bins
    return as_fit(Params(low, high, cuts, n_categories), data, valid)


def _transform(params: Params, X: Array) -> Array:
    def of_column(low: Array, cuts: Array, x: Array) -> Array:
        # Cuts at the least value would put a column of mostly zeros in one interval.
        interval = jnp.where(x > low, jnp.searchsorted(cuts, x, side="right"), 0)
        unknown = jnp.isnan(x) | jnp.isnan(low)  # The second is a fit that failed.
        return jnp.where(unknown, jnp.nan, interval.astype(x.dtype))

    codes = jax.vmap(of_column)(params.low, params.cuts, X.T).T
    numeric = np.equal(params.given_categories, 0)
    return jnp.where(numeric, codes, X)


def _inverse_transform(params: Params, X: Array) -> Array:
    edges = jnp.column_stack([params.low, params.cuts, params.high])
    middles = (edges[:, :-1] + edges[:, 1:]) / 2
    restored = middles[jnp.arange(len(edges)), X.astype(jnp.int32)]
    numeric = np.equal(params.given_categories, 0)
    return jnp.where(numeric & ~jnp.isnan(X), restored, X)


def _plan(data: Data, bins: int, equal: str, n_categories: Counts) -> Options:
    if bins > MOST_CATEGORIES:
        raise ValueError(f"bins is {bins:,}; the limit is {MOST_CATEGORIES:,}.")
    return {"bins": bins, "equal": equal, "n_categories": n_categories}


def _layout(params: Params) -> Layout:
    refuse_stacked(params.low.ndim == 1, low=params.low)
    return Layout(len(params.given_categories), n_categories=params.given_categories)


def _transformed_layout(params: Params) -> Layout:
    return _layout(params)._replace(n_categories=params.n_categories)


SPEC = Spec(
    name="intervals",
    cells=Categories(),
    target=Target.NONE,
    options={
        "bins": Count(least=2),
        "equal": Choice(("width", "frequency")),
        "n_categories": CategoryCounts(),
    },
    solve=_solve,
    layout=_layout,
    plan=_plan,
)
STATIC_OPTIONS = SPEC.static_options

_INVERSE = dataclasses.replace(SPEC, layout=_transformed_layout)

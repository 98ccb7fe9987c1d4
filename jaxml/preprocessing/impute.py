"""Filling missing cells, which are NaN.

>>> from jaxml.preprocessing import impute
>>> print(impute.transform(impute.fit([[1], [None], [4]]).params, [[None]]))
[[2.5]]
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, door
from jaxml.core.categories import columns_of, take_columns
from jaxml.core.cells import Categories, Layout
from jaxml.core.columns import Features
from jaxml.core.containers import STATIC, ColumnTable, Learned, container
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data, refuse_stacked
from jaxml.core.options import CategoryCounts, Choice, Number
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import Counts, TableLike, VectorLike
from jaxml.preprocessing._columns import modes, moments, quantiles
from jaxml.preprocessing._transformer import as_fit, cleaned

__all__ = ["STATIC_OPTIONS", "Params", "fit", "transform"]


@container("impute.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """``fill`` has the shape ``(d,)``."""

    fill: Array
    n_categories: Counts = dataclasses.field(metadata=STATIC)

    def by_column(self) -> ColumnTable:
        """What fills each column."""
        return ColumnTable(self.column_names, ["fill"], np.asarray(self.fill)[:, None])

    def transformed(self, features: Features | None) -> Features | None:
        """Each column keeps its name."""
        return features


def fit(
    X: TableLike,
    *,
    weights: VectorLike | None = None,
    strategy: str | None = None,
    value: VectorLike | None = None,
    n_categories: VectorLike = 0,
) -> Fit[Params]:
    """Choose what fills each column. One with no value at all gets 0.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``.
        strategy: For numeric columns: ``"mean"`` (the default), ``"median"`` or ``"mode"``.
        value: Instead of a strategy, one number, or one for each column.
        n_categories: For each column, 0 if it is numeric. The others get their mode.
    """
    return door.run_fit(
        SPEC, X, None, weights, strategy=strategy, value=value, n_categories=n_categories
    )


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The table with no gap, shape ``(n, d)``."""
    return door.run_predict(SPEC, _transform, params, X)


def _solve(
    data: Data, valid: Array, strategy: str | None, value: Array | None, n_categories: Counts
) -> Fit[Params]:
    X, weights = cleaned(data)
    if value is not None:
        fill = jnp.broadcast_to(value, X.shape[1])
    elif strategy == "mode":
        fill = modes(X, weights)
    elif strategy == "median":
        fill = quantiles(X, weights, jnp.full(1, 0.5, X.dtype))[:, 0]
    else:
        _, fill, _ = moments(X, weights)

    _, categorical = columns_of(n_categories)
    if len(categorical) and strategy != "mode":
        fill = fill.at[categorical].set(modes(take_columns(X, categorical), weights))
    return as_fit(Params(fill, n_categories), data, valid)


def _transform(params: Params, X: Array) -> Array:
    return jnp.where(jnp.isnan(X), params.fill, X)


def _plan(data: Data, strategy: str | None, value: Array | None, n_categories: Counts) -> Options:
    if strategy is not None and value is not None:
        raise ValueError("strategy and value are two ways to fill a cell. Give one.")
    return {"strategy": strategy, "value": value, "n_categories": n_categories}


def _layout(params: Params) -> Layout:
    refuse_stacked(params.fill.ndim == 1, fill=params.fill)
    return Layout(len(params.n_categories), n_categories=params.n_categories)


def _is_finite(name: str, value: Array) -> checks.Check:
    return checks.Check(name, value, checks.usable(value), "it must be finite", "column")


SPEC = Spec(
    name="impute",
    cells=Categories(),
    target=Target.NONE,
    options={
        "strategy": Choice(("mean", "median", "mode"), optional=True),
        "value": Number(_is_finite, per_column=True, optional=True),
        "n_categories": CategoryCounts(),
    },
    solve=_solve,
    layout=_layout,
    plan=_plan,
)
STATIC_OPTIONS = SPEC.static_options

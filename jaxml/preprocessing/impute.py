"""Filling missing cells, which are NaN.

>>> from jaxml.preprocessing import impute
>>> print(impute.transform(impute.fit([[1], [None], [4]]).params, [[None]]))
[[2.5]]
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.categories import columns_of, take_columns
from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_choice, as_option
from jaxml.preprocessing._columns import (
    Counts,
    applied,
    as_table,
    fitted,
    modes,
    moments,
    quantiles,
)

__all__ = ["STATIC_OPTIONS", "Params", "fit", "transform"]

STATIC_OPTIONS = ("strategy", "n_categories")


@container("impute.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """``fill`` has the shape ``(d,)``."""

    fill: Array
    n_categories: tuple[int, ...] = dataclasses.field(metadata={"static": True})


def fit(
    X: Any,
    *,
    weights: Any = None,
    strategy: str | None = None,
    value: Any = None,
    n_categories: Any = 0,
) -> Fit[Params]:
    """Choose what fills each column. One with no value at all gets 0.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``.
        strategy: For numeric columns: ``"mean"`` (the default), ``"median"`` or ``"mode"``.
        value: Instead of a strategy, one number, or one for each column.
        n_categories: For each column, 0 if it is numeric. The others get their mode.
    """
    data, counts = as_table(X, weights, n_categories)
    if value is None:
        strategy = as_choice("strategy", strategy or "mean", ("mean", "median", "mode"))
    elif strategy is not None:
        raise ValueError("strategy and value are two ways to fill a cell. Give one.")
    value = as_option("value", 0 if value is None else value, data.X.dtype, len(counts))
    return fitted(
        "impute.fit", _learn, X, data, counts, strategy, option_checks=_checks, value=value
    )


def transform(params: Params, X: Any) -> Array:
    """The table with no gap, shape ``(n, d)``."""
    return applied(_transform, params, X, params.n_categories)


def _checks(value: Array) -> list[checks.Check]:
    return [checks.Check("value", value, checks.usable(value), "it must be finite", "column")]


def _learn(X: Array, weights: Array, counts: Counts, strategy: str | None, value: Array) -> Params:
    fill, categorical = jnp.broadcast_to(value, len(counts)), columns_of(counts)[1]
    if strategy == "mean":
        fill = moments(X, weights)[1]
    if strategy == "median":
        fill = quantiles(X, weights, jnp.full(1, 0.5, X.dtype))[:, 0]
    if len(by_mode := np.arange(len(counts)) if strategy == "mode" else categorical):
        fill = fill.at[by_mode].set(modes(take_columns(X, by_mode), weights))
    return Params(fill, counts)


def _transform(params: Params, X: Array) -> Array:
    return jnp.where(jnp.isnan(X), params.fill, X)

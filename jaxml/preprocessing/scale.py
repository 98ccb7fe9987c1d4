"""Feature scaling: ``(x - origin) / size``, for each numeric column.

>>> from jaxml.preprocessing import scale
>>> print(scale.transform(scale.fit([[1], [3]]).params, [[1], [4]]).ravel())
[-1.  2.]
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_choice, as_option
from jaxml.core.linalg import or_one
from jaxml.preprocessing._columns import Counts, applied, as_table, extent, fitted, moments

__all__ = ["STATIC_OPTIONS", "Params", "fit", "inverse_transform", "transform"]

STATIC_OPTIONS = ("by", "origin", "n_categories")


@container("scale.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """``origin`` and ``size`` have the shape ``(d,)``. A constant column's size is 1."""

    origin: Array
    size: Array
    n_categories: tuple[int, ...] = dataclasses.field(metadata={"static": True})


def fit(
    X: Any,
    *,
    weights: Any = None,
    by: str = "std",
    origin: str = "mean",
    ddof: Any = 0.0,
    n_categories: Any = 0,
) -> Fit[Params]:
    """Measure each column. The defaults standardise; ``by="range"`` is mean normalisation.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``.
        by: The size: ``"std"``, ``"range"`` or ``"one"``.
        origin: ``"mean"``, ``"min"`` or ``"zero"``.
        ddof: The variance's divisor is the sum of the weights, less this.
        n_categories: For each column, 0 if it is numeric. The others are left as they are.
    """
    data, counts = as_table(X, weights, n_categories)
    by = as_choice("by", by, ("std", "range", "one"))
    origin = as_choice("origin", origin, ("mean", "min", "zero"))
    ddof = as_option("ddof", ddof, data.X.dtype)
    return fitted(
        "scale.fit", _learn, X, data, counts, by, origin, option_checks=_checks, ddof=ddof
    )


def transform(params: Params, X: Any) -> Array:
    """The scaled table, shape ``(n, d)``."""
    return applied(_transform, params, X, params.n_categories)


def inverse_transform(params: Params, X: Any) -> Array:
    """The table in its first units, shape ``(n, d)``."""
    return applied(_inverse_transform, params, X, params.n_categories)


def _checks(ddof: Array) -> list[checks.Check]:
    return [checks.non_negative("ddof", ddof)]


def _learn(X: Array, weights: Array, counts: Counts, by: str, origin: str, ddof: Array) -> Params:
    (weight, mean, variance), (low, high) = moments(X, weights), extent(X, weights)
    deviation = jnp.sqrt(or_one(variance * weight / or_one(weight - ddof)))
    size = {"std": deviation, "range": or_one(high - low), "one": jnp.ones_like(low)}[by]
    start = {"mean": mean, "min": low, "zero": jnp.zeros_like(low)}[origin]
    numeric = np.equal(counts, 0)
    return Params(jnp.where(numeric, start, 0), jnp.where(numeric, size, 1), counts)


def _transform(params: Params, X: Array) -> Array:
    # Dividing a NaN would spoil the derivative in the size.
    gaps = jnp.isnan(X)
    return jnp.where(gaps, jnp.nan, (jnp.where(gaps, 0, X) - params.origin) / params.size)


def _inverse_transform(params: Params, X: Array) -> Array:
    return X * params.size + params.origin

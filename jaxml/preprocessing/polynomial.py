"""Products of the columns, by rising degree: ``1, x1, x2, x1^2, x1 x2, x2^2, ...``.

>>> from jaxml.preprocessing import polynomial
>>> print(polynomial.transform(polynomial.fit([[0, 0]], degree=2).params, [[2, 3]]))
[[1. 2. 3. 4. 6. 9.]]
"""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.containers import container
from jaxml.core.fit import Fit
from jaxml.core.inputs import as_count, as_flag
from jaxml.preprocessing._columns import Counts, applied, as_table, fitted, refuse_huge

__all__ = ["STATIC_OPTIONS", "Params", "fit", "inverse_transform", "transform"]

STATIC_OPTIONS = ("degree", "interactions", "constant")

_STATIC = {"static": True}
_HIGHEST_DEGREE = 64


@container("polynomial.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """Nothing is learned: these are the count of columns, and the options of :func:`fit`."""

    n_columns: int = dataclasses.field(metadata=_STATIC)
    degree: int = dataclasses.field(metadata=_STATIC)
    interactions: bool = dataclasses.field(metadata=_STATIC)
    constant: bool = dataclasses.field(metadata=_STATIC)

    @property
    def n_features(self) -> int:
        """The columns once transformed."""
        d, degree = self.n_columns, self.degree
        return self.constant + (math.comb(d + degree, d) - 1 if self.interactions else d * degree)


def fit(
    X: Any,
    *,
    weights: Any = None,
    degree: int = 2,
    interactions: bool = True,
    constant: bool = True,
) -> Fit[Params]:
    """Check the table, and that its features can fit in memory.

    Args:
        X, weights: Shapes ``(n, d)`` and ``(n,)``.
        degree: The highest, at most 64.
        interactions: Whether to multiply different columns, or only take each one's powers.
        constant: Whether the first feature is 1.
    """
    data, counts = as_table(X, weights, 0)
    if (degree := as_count("degree", degree, 1)) > _HIGHEST_DEGREE:
        raise ValueError(f"degree is {degree}; the limit is {_HIGHEST_DEGREE}.")
    flags = as_flag("interactions", interactions), as_flag("constant", constant)
    params = Params(len(counts), degree, *flags)
    refuse_huge(len(data.X), params.n_features, "Lower the degree, or use a polynomial kernel")
    return fitted("polynomial.fit", _learn, X, data, counts, params)


def transform(params: Params, X: Any) -> Array:
    """Shape ``(n, params.n_features)``."""
    return applied(_transform, params, X, (0,) * params.n_columns)


def inverse_transform(params: Params, X: Any) -> Array:
    """The features of degree 1, shape ``(n, d)``."""
    return applied(_inverse_transform, params, X, (0,) * params.n_features)


def _learn(X: Array, weights: Array, counts: Counts, params: Params) -> Params:
    return params


def _transform(params: Params, X: Array) -> Array:
    refuse_huge(len(X), params.n_features, "Transform fewer rows at a time")
    blocks, last = [X], np.arange(params.n_columns)
    for _ in range(params.degree - 1):
        if params.interactions:
            # Each term is extended by its own last factor, and by every later column.
            terms, last = np.nonzero(last[:, None] <= np.arange(params.n_columns))
            blocks.append(blocks[-1][:, terms] * X[:, last])
        else:
            blocks.append(blocks[-1] * X)
    return jnp.concatenate([jnp.ones((len(X), int(params.constant)), X.dtype), *blocks], axis=1)


def _inverse_transform(params: Params, X: Array) -> Array:
    return X[:, int(params.constant) : params.constant + params.n_columns]

"""Products of the columns, by rising degree: ``1, x1, x2, x1^2, x1 x2, x2^2, ...``.

>>> from jaxml.preprocessing import polynomial
>>> print(polynomial.transform(polynomial.fit([[0, 0]], degree=2).params, [[2, 3]]))
[[1. 2. 3. 4. 6. 9.]]
"""

import dataclasses
import itertools
import math
from collections import Counter

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import door
from jaxml.core.cells import Layout
from jaxml.core.columns import Feature, Features
from jaxml.core.containers import STATIC, Learned, container
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data
from jaxml.core.options import Count, Flag
from jaxml.core.spec import Options, Spec, Target
from jaxml.core.types import TableLike, VectorLike
from jaxml.preprocessing._transformer import Expanded, Expanding, as_fit, refuse_huge

__all__ = ["STATIC_OPTIONS", "Params", "fit", "inverse_transform", "transform"]

_HIGHEST_DEGREE = 64


@container("polynomial.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """Nothing is learned: these are the count of columns, and the options of :func:`fit`."""

    n_columns: int = dataclasses.field(metadata=STATIC)
    degree: int = dataclasses.field(metadata=STATIC)
    interactions: bool = dataclasses.field(metadata=STATIC)
    constant: bool = dataclasses.field(metadata=STATIC)

    @property
    def n_features(self) -> int:
        """The columns once transformed."""
        if self.interactions:
            terms = math.comb(self.n_columns + self.degree, self.degree) - 1
        else:
            terms = self.n_columns * self.degree
        return terms + 1 if self.constant else terms

    def transformed(self, features: Features | None) -> Features | None:
        """Such as ``"1"``, ``"age"``, ``"age^2"`` and ``"age * mass"``."""
        if features is None:
            return None

        def named(factors: tuple[int, ...]) -> Feature:
            powers = [(features[column].name, n) for column, n in Counter(factors).items()]
            return Feature(" * ".join(name if n == 1 else f"{name}^{n}" for name, n in powers))

        columns = range(self.n_columns)
        terms = [Feature("1")] if self.constant else []
        for degree in range(1, self.degree + 1):
            if self.interactions:
                terms += map(named, itertools.combinations_with_replacement(columns, degree))
            else:
                terms += [named((column,) * degree) for column in columns]
        return tuple(terms)


def fit(
    X: TableLike,
    *,
    weights: VectorLike | None = None,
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
    return door.run_fit(
        SPEC, X, None, weights, degree=degree, interactions=interactions, constant=constant
    )


def transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """Shape ``(n, params.n_features)``."""
    return door.run_predict(SPEC, _transform, params, X)


def inverse_transform(params: Params | Fit[Params], X: TableLike) -> Array:
    """The features of degree 1, shape ``(n, d)``."""
    return door.run_predict(_INVERSE, _inverse_transform, params, X)


def _solve(data: Data, valid: Array, params: Params) -> Fit[Params]:
    return as_fit(params, data, valid)


def _transform(params: Params, X: Array) -> Array:
    columns = np.arange(params.n_columns)
    by_degree = [jnp.ones((len(X), 1), X.dtype), X] if params.constant else [X]
    last_factors = columns
    for _ in range(params.degree - 1):
        terms = by_degree[-1]
        if params.interactions:
            # Each term is extended by its own last factor, and by every later column.
            extended, last_factors = np.nonzero(last_factors[:, None] <= columns)
            by_degree.append(terms[:, extended] * X[:, last_factors])
        else:
            by_degree.append(terms * X)
    return jnp.concatenate(by_degree, axis=1)


def _inverse_transform(params: Params, X: Array) -> Array:
    first = 1 if params.constant else 0
    return X[:, first : first + params.n_columns]


def _plan(data: Data, degree: int, interactions: bool, constant: bool) -> Options:
    if degree > _HIGHEST_DEGREE:
        raise ValueError(f"degree is {degree}; the limit is {_HIGHEST_DEGREE}.")
    rows, columns = data.X.shape
    params = Params(columns, degree, interactions, constant)
    refuse_huge(rows, params.n_features, "Lower the degree, or use a polynomial kernel")
    return {"params": params}


def _layout(params: Params) -> Layout:
    return Layout(params.n_columns, features=params.n_features)


def _transformed_layout(params: Params) -> Layout:
    return Layout(params.n_features)


SPEC = Spec(
    name="polynomial",
    cells=Expanding(),
    target=Target.NONE,
    options={"degree": Count(), "interactions": Flag(), "constant": Flag()},
    solve=_solve,
    layout=_layout,
    plan=_plan,
)
STATIC_OPTIONS = SPEC.static_options

_INVERSE = dataclasses.replace(SPEC, cells=Expanded(), layout=_transformed_layout)

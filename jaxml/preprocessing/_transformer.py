"""What the transformers share: the tables that they take, and the two ends of a fit."""

import dataclasses
from typing import ClassVar, TypeVar

import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.cells import Categories, Layout
from jaxml.core.fit import Fit, nan_where, stored
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import Data
from jaxml.core.sparse.table import map_entries
from jaxml.core.types import TableLike

P = TypeVar("P")

_MOST_FEATURES = 2**20
_MOST_CELLS = 2**31


@dataclasses.dataclass(frozen=True)
class Expanding(Categories):
    """A table whose every row becomes ``layout.features`` cells, which must fit in memory."""

    def new_rows(self, X: TableLike, layout: Layout, floats: list[Array]) -> Array:
        rows = super().new_rows(X, layout, floats)
        refuse_huge(len(rows), layout.features, "Transform fewer rows at a time")
        return rows


@dataclasses.dataclass(frozen=True)
class Expanded(Categories):
    """What such a table became. Its columns are not those that were fitted."""

    matches_names: ClassVar[bool] = False


def refuse_huge(rows: int, features: int, remedy: str) -> None:
    """Refuse a transformed table that could not be held, before any of it is made."""
    if features > _MOST_FEATURES or rows * features > _MOST_CELLS:
        raise ValueError(
            f"{rows:,} rows of {features:,} features are too many: the limits are "
            f"{_MOST_FEATURES:,} features and {_MOST_CELLS:,} cells. {remedy}."
        )


def cleaned(data: Data) -> tuple[Array, Array]:
    """The table and its weights. A bad cell, which a row of weight 0 may hold, becomes a gap."""
    X = map_entries(lambda cells: jnp.where(checks.usable(cells), cells, jnp.nan), data.X)
    return X, zero_if_bad(data.weights)


def as_fit(params: P, data: Data, valid: Array) -> Fit[P]:
    """The fit that learned these parameters. They are NaN unless its input was ``valid``."""
    return stored(nan_where(~valid, params), valid, data.X.dtype)

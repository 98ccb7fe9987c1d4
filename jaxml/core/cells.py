"""The kinds of table that a model can declare: how each is read, and what its cells may hold."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.categories import cell_checks
from jaxml.core.checks import Check
from jaxml.core.inputs import (
    Data,
    Sizes,
    as_ids,
    as_matrix,
    as_numbers,
    as_training_data,
    cast,
    float_dtype,
    is_float,
    refuse_misshapen_table,
    with_targets,
)
from jaxml.core.types import Counts, PyTree, TableLike, VectorLike


class Layout(NamedTuple):
    """What a model expects of a row.

    Attributes:
        n_classes: None unless the targets are classes.
        target_shape: That of one row's target, when it is a value.
        n_categories: For each column, if any may hold categories.
        features: The cells that ``transform`` makes of a row, if they may be far more than it has.
        dense_only: What to call these parameters, if they take no sparse rows though others of
            their model do.
    """

    columns: int
    n_classes: int | None = None
    target_shape: tuple[int, ...] = ()
    n_categories: Counts | None = None
    features: int = 0
    dense_only: str = ""


@dataclasses.dataclass(frozen=True)
class Numbers:
    """A matrix of finite numbers. Other kinds of table change some of these methods."""

    # Whether new rows have the columns that were fitted, so that their names can be compared.
    matches_names: ClassVar[bool] = True

    @property
    def takes_gaps(self) -> bool:
        """Whether a cell may be missing."""
        return False

    def in_standard_order(self, X: TableLike) -> TableLike:
        """The table as it can be read by position, if its columns' names have a meaning."""
        return X

    def training_data(self, X: TableLike, y: VectorLike | None, weights: VectorLike | None) -> Data:
        """Rows to fit."""
        return as_training_data(X, y, weights)

    def under_weights(self, X: TableLike, weights: VectorLike) -> TableLike:
        """A table that ``new_rows`` will not refuse for what its rows of weight 0 hold."""
        return X

    def new_rows(self, X: TableLike, layout: Layout, floats: list[Array]) -> PyTree:
        """Rows for a fitted model, wide enough in dtype for the ``floats`` that it learned."""
        return as_matrix(X, columns=layout.columns, dtype_of=floats)

    def scored_data(self, rows: PyTree, y: VectorLike | None, weights: VectorLike | None) -> Data:
        """New rows with their targets and weights."""
        return with_targets(rows, y, weights, rows.dtype)

    def sizes(self, rows: PyTree, floats: list[Array]) -> Sizes:
        """What options are read against."""
        return Sizes(rows.dtype, rows.shape[1])

    def in_dtype(self, params: PyTree, dtype: np.dtype) -> PyTree:
        """Parameters in the precision of the rows, even if they were typed as whole numbers."""
        return jax.tree.map(lambda leaf: cast(leaf, dtype), params)

    def checks(self, rows: PyTree, weights: Array | None, layout: Layout) -> list[Check]:
        """The conditions on each row that has weight."""
        return [checks.usable_rows("X", rows, weights)]

    def target_checks(self, y: PyTree, weights: Array) -> list[Check]:
        """The conditions on ``y``, for a model whose target is ``Target.OTHER``."""
        return []


@dataclasses.dataclass(frozen=True)
class Scores(Numbers):
    """What a ``transform`` gives, on its way back. Its columns are not those that were fitted."""

    matches_names: ClassVar[bool] = False


@dataclasses.dataclass(frozen=True)
class Categories(Numbers):
    """A matrix in which each column holds category codes or numbers, as ``n_categories`` says.

    Attributes:
        gaps: Whether NaN is allowed, as a missing cell.
    """

    gaps: bool = True

    @property
    def takes_gaps(self) -> bool:
        return self.gaps

    def in_dtype(self, params: PyTree, dtype: np.dtype) -> PyTree:
        # A model of categories may hold codes, links and flags, which are no amounts.
        return jax.tree.map(lambda leaf: cast(leaf, dtype) if is_float(leaf) else leaf, params)

    def checks(self, rows: Array, weights: Array | None, layout: Layout) -> list[Check]:
        counts = layout.n_categories or (0,) * layout.columns
        return cell_checks(rows, counts, weights, self.gaps)


@dataclasses.dataclass(frozen=True)
class Ids(Numbers):
    """A matrix of whole numbers that stay int32, as float32 would merge those past 2**24."""

    def training_data(self, X: TableLike, y: VectorLike | None, weights: VectorLike | None) -> Data:
        ids = as_ids("X", X, weights)
        refuse_misshapen_table(ids)
        return self.scored_data(ids, y, weights)

    def under_weights(self, X: TableLike, weights: VectorLike) -> TableLike:
        return as_ids("X", X, weights)

    def new_rows(self, X: TableLike, layout: Layout, floats: list[Array]) -> Array:
        ids = as_ids("X", X)
        refuse_misshapen_table(ids, layout.columns)
        return ids

    def scored_data(self, rows: Array, y: VectorLike | None, weights: VectorLike | None) -> Data:
        dtype = float_dtype(rows if y is None else as_numbers("y", y))
        return with_targets(rows, y, weights, dtype)

    def sizes(self, rows: Array, floats: list[Array]) -> Sizes:
        return Sizes(float_dtype(*floats), rows.shape[1])

    def checks(self, rows: Array, weights: Array | None, layout: Layout) -> list[Check]:
        remedy = f"ids must be whole numbers from 0 to {np.iinfo(np.int32).max}"
        return [checks.each_cell("X", rows, rows >= 0, weights, remedy)]

"""A sparse table as a pytree, and the operations that treat it and a dense one alike."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.ops import segment_sum

from jaxml.core.containers import STATIC, pytree
from jaxml.core.sparse.pieces import VACANT, Pieces, product
from jaxml.core.sums import long_sum

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@pytree
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SparseTable:
    """Made by :func:`jaxml.sparse`. ``X @ a`` and ``a @ X`` take a vector or a matrix.

    Attributes:
        by_row, by_column: The entries, laid out for each of those two products.
        is_full: Which columns store every cell, zeros included. Those that are mostly nonzero do,
            so that a solver can subtract their offset.
    """

    by_row: Pieces
    by_column: Pieces
    is_full: Array
    rows: int = dataclasses.field(metadata=STATIC)

    ndim = 2
    # NumPy then leaves ``a @ X`` to this class.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and the columns."""
        return self.rows, self.is_full.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        """That of the values."""
        return self.by_row.values.dtype

    @property
    def size(self) -> int:
        """The slots for entries, which measure the work as a dense table's cells do."""
        return self.by_row.values.size

    def __len__(self) -> int:
        return self.rows

    def __repr__(self) -> str:
        return f"SparseTable(shape={self.shape})"

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise dense_needed("this call")

    def __matmul__(self, other: Array) -> Array:
        return self._times(self.by_row, self.by_column, jnp.asarray(other), self.shape)

    def __rmatmul__(self, other: Array) -> Array:
        return self._times(self.by_column, self.by_row, jnp.asarray(other).T, self.shape[::-1]).T

    def astype(self, dtype: np.dtype) -> SparseTable:
        """With values of this dtype."""
        by_row = self.by_row._replace(values=self.by_row.values.astype(dtype))
        by_column = self.by_column._replace(values=self.by_column.values.astype(dtype))
        return dataclasses.replace(self, by_row=by_row, by_column=by_column)

    def has_zeros(self, chosen: Array) -> Array:
        """Which columns store no entry for some of the rows in this mask."""
        pieces = self.by_column
        in_piece = jnp.count_nonzero(pieces.is_stored & pieces.at_places(chosen), axis=1)
        return segment_sum(in_piece, pieces.lines, self.shape[1]) < jnp.count_nonzero(chosen)

    def with_rows(self, rows: int) -> SparseTable:
        """With empty rows added at its end, or taken from it."""
        return dataclasses.replace(self, rows=rows)

    def to_scipy(self) -> csr_array:
        """The table in SciPy's CSR format. It cannot be traced."""
        from scipy.sparse import csr_array  # It is slow to import.

        values, places, lines = map(np.asarray, self.by_row)
        rows = np.broadcast_to(lines[:, None], places.shape)
        kept = (places != VACANT) & (values != 0)
        return csr_array((values[kept], (rows[kept], places[kept])), shape=self.shape)

    def _times(
        self, pieces: Pieces, crosswise: Pieces, other: Array, shape: tuple[int, ...]
    ) -> Array:
        count, length = shape
        if other.ndim not in (1, 2) or len(other) != length:
            raise ValueError(
                f"this product with a sparse table of shape {self.shape} needs a vector or a "
                f"matrix with {length} entries along their shared axis."
            )
        if other.dtype != self.dtype:
            dtype = jnp.result_type(self.dtype, other.dtype)
            pieces = pieces._replace(values=pieces.values.astype(dtype))
            crosswise = crosswise._replace(values=crosswise.values.astype(dtype))
            other = other.astype(dtype)
        result = product(pieces, crosswise, other.reshape(length, -1), count)
        return result.reshape(count, *other.shape[1:])


@dataclasses.dataclass(frozen=True)
class FilledTable:
    """A sparse ``table`` plus one dense row, ``fill``, which is added to each of its own."""

    table: SparseTable
    fill: Array

    def __matmul__(self, other: Array) -> Array:
        return self.table @ other + long_sum(self.fill * other.T, axis=-1)

    def __rmatmul__(self, other: Array) -> Array:
        return other @ self.table + other.sum(axis=-1, keepdims=True) * self.fill


Sparse: TypeAlias = SparseTable | FilledTable
AnyTable = TypeVar("AnyTable", Array, SparseTable)


def is_sparse(X: object) -> bool:
    """Whether this is a sparse table of jaxml's or of SciPy's."""
    return isinstance(X, SparseTable) or hasattr(type(X), "tocsr")


def dense_needed(who: str) -> ValueError:
    """The error for a sparse table where it cannot be taken."""
    return ValueError(
        f"X is sparse, but {who} needs a dense table. Sparse ones are taken by linear, logistic, "
        "glm, the linear svm, multinomial_nb, bernoulli_nb, scale and tfidf, alone or in "
        "experiments. Use one of those or, if the dense table is small, pass SciPy's X.toarray()."
    )


def map_entries(
    function: Callable[..., Array],
    X: AnyTable,
    by_column: Sequence[Array] = (),
    by_row: Sequence[Array] = (),
) -> AnyTable:
    """``function(cell, *its column's values, *its row's values)``, which must leave a 0 as it is.

    Of a sparse table, only the stored entries are changed.
    """
    if not isinstance(X, SparseTable):
        return function(X, *by_column, *(vector[:, None] for vector in by_row))
    rows = X.by_row
    columns = X.by_column
    in_rows = function(rows.values, *map(rows.at_places, by_column), *map(rows.at_lines, by_row))
    in_columns = function(
        columns.values, *map(columns.at_lines, by_column), *map(columns.at_places, by_row)
    )
    return dataclasses.replace(
        X, by_row=rows.holding(in_rows), by_column=columns.holding(in_columns)
    )


def map_cells(
    function: Callable[..., Array], X: Array | SparseTable, by_column: Sequence[Array] = ()
) -> Array | FilledTable:
    """As ``map_entries``, for any function. The result is only good for products."""
    if not isinstance(X, SparseTable):
        return function(X, *by_column)
    of_zeros = function(jnp.zeros(X.shape[1], X.dtype), *by_column)
    # A full column needs no fill, and so loses no digits to it.
    fill = jnp.where(X.is_full, 0, of_zeros)

    def less_fill(x: Array, fill: Array, *own: Array) -> Array:
        return function(x, *own) - fill

    return FilledTable(map_entries(less_fill, X, [fill, *by_column]), fill)

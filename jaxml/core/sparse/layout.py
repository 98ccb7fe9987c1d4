"""Cutting a CSR matrix into pieces, on the host. Its entries are sorted, distinct and floats."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxml.core.host_memory import aligned
from jaxml.core.padding import bucket
from jaxml.core.sparse.pieces import VACANT, Pieces
from jaxml.core.sparse.table import SparseTable
from jaxml.core.types import PyTree

if TYPE_CHECKING:
    from scipy.sparse import csc_array, csr_array

_SHORT_PIECE = 4
_LONG_PIECE = 16
# Long pieces are quicker to add up, but waste slots unless the mean line has this many entries.
# It is no whole number, since tables of categories have one of those in every row.
_WORTH_LONG_PIECES = 17.3
# Spare pieces cost little, so their buckets stay coarse for this many times longer than rows' do.
_PIECES_AS_A_ROW = 4


class Capacity(NamedTuple):
    """The shapes of a table's pieces, which a few more entries rarely change."""

    by_row: tuple[int, int]
    by_column: tuple[int, int]

    @classmethod
    def of(cls, matrices: Iterable[csr_array]) -> Capacity:
        """Enough for any one of these."""
        in_rows = []
        in_columns = []
        for matrix in matrices:
            filled, _ = _with_full_columns(matrix)
            in_rows.append(np.diff(filled.indptr))
            in_columns.append(np.unique_counts(filled.indices).counts)
        return cls(_shape_for(in_rows), _shape_for(in_columns))

    @property
    def slots(self) -> int:
        """Those of both layouts."""
        return sum(pieces * length for pieces, length in self)


def laid_out(matrix: csr_array, capacity: Capacity | None = None) -> SparseTable:
    """In the least capacity that will do, unless one is given."""
    by_row, is_full = _with_full_columns(matrix)
    layouts = (by_row, by_row.tocsc())
    shapes = capacity or [_shape_for([np.diff(layout.indptr)]) for layout in layouts]
    rows, columns = map(_pieces, layouts, shapes)
    return SparseTable(rows, columns, is_full, matrix.shape[0])  # type: ignore[arg-type]


def stacked(matrices: Iterable[csr_array], rows: int, capacity: Capacity) -> SparseTable:
    """Along a first axis, each with empty rows added up to ``rows``."""
    tables = [laid_out(matrix, capacity).with_rows(rows) for matrix in matrices]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *tables)


def _with_full_columns(matrix: csr_array) -> tuple[csr_array, np.ndarray]:
    """With zeros stored in each column that is mostly nonzero, and which columns those are."""
    rows, columns = matrix.shape
    counts = np.bincount(matrix.indices, minlength=columns)
    is_full = 2 * counts > rows
    incomplete = np.flatnonzero(is_full & (counts < rows))
    if not incomplete.size:
        return matrix, is_full
    entries = matrix.tocoo()
    gap_rows, gap_columns = np.nonzero(matrix[:, incomplete].toarray() == 0)
    values = np.pad(entries.data, (0, len(gap_rows)))
    places = (np.r_[entries.row, gap_rows], np.r_[entries.col, incomplete[gap_columns]])
    return type(matrix)((values, places), shape=matrix.shape), is_full


def _shape_for(tables: list[np.ndarray]) -> tuple[int, int]:
    """From the count of entries in each line, of each table."""
    usual = sum(map(np.sum, tables)) / max(sum(map(np.count_nonzero, tables)), 1)
    length = _LONG_PIECE if usual > _WORTH_LONG_PIECES else _SHORT_PIECE
    most = max(int(_count_pieces(entries, length).sum()) for entries in tables)
    return _PIECES_AS_A_ROW * bucket(most // _PIECES_AS_A_ROW + 1), length


def _count_pieces(entries: np.ndarray, length: int) -> np.ndarray:
    return (entries + length - 1) // length


def _pieces(matrix: csr_array | csc_array, shape: tuple[int, int]) -> Pieces:
    size, length = shape
    entries = np.diff(matrix.indptr)
    counts = _count_pieces(entries, length)
    first_slots = length * (np.cumsum(counts) - counts)
    slots = np.arange(matrix.nnz) + np.repeat(first_slots - matrix.indptr[:-1], entries)

    def in_slots(stored: np.ndarray, dtype: np.dtype, blank: int) -> PyTree:
        array = aligned(shape, dtype)
        array.fill(blank)
        array.ravel()[slots] = stored
        return array

    lines = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    padded: PyTree = np.pad(lines, (0, size - len(lines)), constant_values=len(counts) - 1)
    values = in_slots(matrix.data, matrix.dtype, 0)
    return Pieces(values, in_slots(matrix.indices, np.dtype(np.int32), VACANT), padded)

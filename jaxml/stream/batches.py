"""Reading rows as the user holds them: a run of a table, or one batch of an iterable."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxml.core import checks
from jaxml.core.columns import ColumnNames, column_names
from jaxml.core.inputs import Data, as_numbers, refuse_sparse
from jaxml.core.types import PyTree, TableLike, VectorLike

# Each batch is X, (X, y) or (X, y, weights).
Batches: TypeAlias = Iterable[PyTree] | Callable[[], Iterable[PyTree]]
# The X of a fit_stream.
StreamLike: TypeAlias = TableLike | Batches


class Batch(NamedTuple):
    """Rows in NumPy, in the precision that the user gave them.

    Attributes:
        start: The first row's number in the source.
        place: Words for where they are, for messages.
    """

    rows: Data
    start: int
    place: str
    columns: ColumnNames | None
    targets: ColumnNames | None

    def matched_to(self, first: "Batch") -> "Batch":
        """With its columns in the order of the ``first`` batch's. One that differs is refused."""
        pairs = {"X": (self.rows.X, first.rows.X), "y": (self.rows.y, first.rows.y)}
        for name, (array, earlier) in pairs.items():
            if array is not None and array.shape[1:] != earlier.shape[1:]:
                raise ValueError(
                    f"in {self.place}, {name} has shape {array.shape}, but earlier rows had "
                    f"shape {earlier.shape[1:]}."
                )
        X = self._in_order(self.rows.X, self.columns, first.columns)
        y = self._in_order(self.rows.y, self.targets, first.targets)
        return self._replace(rows=self.rows._replace(X=X, y=y))

    def _in_order(
        self, table: PyTree, names: ColumnNames | None, wanted: ColumnNames | None
    ) -> PyTree:
        if names is None or wanted is None or names == wanted:
            return table
        places = {name: place for place, name in enumerate(names)}
        repeats_a_name = len(places) < len(names)
        if repeats_a_name or places.keys() != set(wanted):
            raise ValueError(f"{self.place} has the columns {list(names)}, not {list(wanted)}.")
        return table[:, [places[name] for name in wanted]]

    def weighted_rows(self) -> tuple[Data, np.ndarray]:
        """The rows that have weight, and their numbers in the source."""
        numbers = self.start + np.arange(len(self.rows.X))
        has_weight = self.rows.weights != 0
        if has_weight.all():
            return self.rows, numbers
        kept = [None if array is None else array[has_weight] for array in self.rows]
        return Data._make(kept), numbers[has_weight]


def as_table(X: PyTree, y: PyTree, weights: PyTree, supervised: bool) -> Data:
    """Tables that can be sliced, still unread."""
    refuse_sparse("X", X)
    if not hasattr(X, "__len__"):
        raise ValueError("with batches, y and weights go in each batch: (X, y, weights).")
    if supervised and y is None:
        raise ValueError("X is a table, so y is needed too.")
    for name, array in (("y", y), ("weights", weights)):
        if array is not None and len(array) != len(X):
            raise ValueError(f"{name} has {len(array)} rows, but X has {len(X)}.")
    return Data(X, y, weights)


def read_run(table: Data, start: int, length: int) -> Batch:
    """Consecutive rows of a table."""
    X, y, weights = (None if array is None else array[start : start + length] for array in table)
    return _as_batch(X, y, weights, start, f"the rows from {start}")


def read_batches(batches: Batches, supervised: bool) -> Iterator[Batch]:
    """One pass over the user's batches."""
    start = 0
    for number, given in enumerate(batches() if callable(batches) else batches):
        place = f"batch {number}"
        X, y, weights = _unpacked(given, supervised, place)
        batch = _as_batch(X, y, weights, start, place)
        start += len(batch.rows.X)
        yield batch


def release_pages(array: object) -> None:
    """Pages of a mapped file count against the process until it hands them back."""
    # The changes to a copy-on-write map exist only in its pages.
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(array, np.ndarray):
            array = array.base
        if isinstance(array, mmap.mmap):
            array.madvise(mmap.MADV_DONTNEED)


def _unpacked(given: PyTree, supervised: bool, place: str) -> Data:
    # Without targets, a list is the rows of X.
    has_parts = isinstance(given, tuple) or (supervised and isinstance(given, list))
    parts = list(given) if has_parts else [given]
    fewest = 2 if supervised else 1
    if not fewest <= len(parts) <= 3:
        wanted = "(X, y)" if supervised else "X"
        raise ValueError(f"{place} must be {wanted}, or (X, y, weights).")
    y = parts[1] if supervised else None
    weights = parts[2] if len(parts) == 3 else None
    return Data._make([parts[0], y, weights])


def _as_batch(
    X: TableLike | None, y: VectorLike | None, weights: VectorLike | None, start: int, place: str
) -> Batch:
    try:
        rows = _as_rows(X, y, weights)
    except ValueError as error:
        raise ValueError(f"in {place}, {error}") from None
    has_several_targets = np.ndim(rows.y) == 2 and rows.y.shape[1] > 1
    targets = column_names(y) if has_several_targets else None
    return Batch(rows, start, place, column_names(X), targets)


def _as_rows(X: TableLike | None, y: VectorLike | None, weights: VectorLike | None) -> Data:
    table = _on_host("X", X)
    targets = None if y is None else _on_host("y", y)
    if table.ndim != 2 or not table.shape[1]:
        raise ValueError(f"X must be a table of shape (rows, columns), not {table.shape}.")
    count = len(table)
    row_weights = np.ones(count, np.float32) if weights is None else _on_host("weights", weights)
    targets_fit = targets is None or targets.shape[:1] == (count,)
    if row_weights.shape != (count,) or not targets_fit:
        raise ValueError(f"X has {count} rows, so y and weights need one entry for each.")
    return Data._make([table, targets, row_weights])


def _on_host(name: str, value: TableLike | None) -> np.ndarray:
    array = checks.concrete(as_numbers(name, value))
    if array is None:
        raise ValueError(f"{name} is traced, but a stream is read by the host. Use fit under jit.")
    return array

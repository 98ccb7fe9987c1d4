"""Groups of rows as lanes with tables of their own, in a few buckets of about one size."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from jaxml.core import padding
from jaxml.core.blocks import lanes_at_once
from jaxml.core.host_memory import aligned
from jaxml.core.sparse.layout import Capacity, stacked
from jaxml.core.sparse.table import is_sparse
from jaxml.core.types import PyTree
from jaxml.experiment._splits import FoldRows, Scheme

# Each bucket compiles, so smaller groups get their own only if that saves this many cells.
_CELLS_WORTH_A_PROGRAM = 2**25
# Groups are padded this far even past a change of route, as that would be one more program.
_SMALLEST_BUCKET = 16
# A chunk has this many times the cells of those that a solver works on at once.
_CHUNKS_AT_ONCE = 8
_MOST_LANES = 512


class Runs(NamedTuple):
    """Runs of row numbers: run ``i`` is ``rows[starts[i]:][:sizes[i]]``."""

    rows: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, count: int) -> "Runs":
        """The rows of each of ``count`` groups, in the table's order."""
        sizes = np.bincount(codes, minlength=count)
        # NumPy sorts small integers in linear time.
        rows = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
        return cls(rows, np.cumsum(sizes) - sizes, sizes)

    def of_run(self, run: int) -> np.ndarray:
        """Its rows."""
        return self.rows[self.starts[run] :][: self.sizes[run]]

    def padded(self, runs: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Shape ``(runs, length)``: their rows, of which the last repeats, and which are real."""
        steps = np.arange(length)
        sizes = self.sizes[runs, None]
        return self.rows.take(self.starts[runs, None] + np.minimum(steps, sizes - 1)), steps < sizes

    def in_pieces(self, length: int) -> tuple["Runs", np.ndarray]:
        """Cut into runs of at most this length, with the run that each came from."""
        counts = -(-self.sizes // length)
        whole = np.repeat(np.arange(len(counts)), counts)
        offsets = length * (np.arange(len(whole)) - (np.cumsum(counts) - counts)[whole])
        sizes = np.minimum(self.sizes[whole] - offsets, length)
        return Runs(self.rows, self.starts[whole] + offsets, sizes), whole


def gathered(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """``array[rows]``, where XLA can read it without another copy."""
    blank = aligned((*rows.shape, *array.shape[1:]), array.dtype)
    return array.take(rows, axis=0, out=blank, mode="clip")


@dataclasses.dataclass(frozen=True)
class Bucket(Scheme):
    """Some of the groups, each padded to ``length`` rows. The table is NumPy's or SciPy's."""

    table: PyTree
    targets: np.ndarray | None
    runs: Runs
    groups: np.ndarray
    length: int
    has_equal_weights: bool

    shares_table: ClassVar[bool] = False

    def rows_of(self, folds: range) -> FoldRows:
        rows, is_real = self.runs.padded(self.groups[folds.start : folds.stop], self.length)
        targets = None if self.targets is None else gathered(self.targets, rows)
        given = self.weights[0] if self.has_equal_weights else gathered(self.weights, rows)
        weights = aligned(rows.shape, self.weights.dtype)
        weights[...] = given
        weights[~is_real] = 0
        return FoldRows(self._tables(rows, is_real), targets, weights, None)

    def _tables(self, rows: np.ndarray, is_real: np.ndarray) -> PyTree:
        if self.capacity is None:
            return gathered(self.table, rows)
        parts = [self.table[own[real]] for own, real in zip(rows, is_real, strict=True)]
        return stacked(parts, self.length, self.capacity)

    @functools.cached_property
    def capacity(self) -> Capacity | None:
        """For a sparse table, the room that any of these groups' entries need."""
        if not is_sparse(self.table):
            return None
        return Capacity.of(self.table[self.runs.of_run(group)] for group in self.groups)

    def identity(self) -> dict[str, PyTree]:
        return {"groups": [self.runs.rows, self.runs.sizes]}

    def most_at_once(self, budget: float) -> int:
        """A power of 2, so that it is the same for any count of groups."""
        outputs = 0 if self.targets is None else self.targets[0].size
        cells = self.length * (self.table.shape[1] + outputs + 1)
        if self.capacity:
            cells = self.capacity.slots + self.table.shape[1] + self.length * (outputs + 1)
        affordable = budget // (4 * cells * self.table.dtype.itemsize)
        most = min(lanes_at_once(max(cells // _CHUNKS_AT_ONCE, 1)), affordable, _MOST_LANES)
        return 2 ** int(np.log2(max(most, 1)))

    def with_spares(self, width: int) -> int:
        return 2 ** int(np.ceil(np.log2(width)))


def bucket_sizes(
    sizes: np.ndarray, columns: int, most_rows: Callable[[int], int | None]
) -> Iterator[tuple[int, np.ndarray]]:
    """Each bucket's length and groups. ``most_rows`` is how far so many rows may be padded."""
    left = np.argsort(sizes, kind="stable")
    while left.size:
        smallest = max(int(sizes[left[0]]), _SMALLEST_BUCKET)
        limit = most_rows(smallest)
        # A model that allows no padding at all would compile for every size.
        limit = None if limit == smallest and most_rows(smallest + 1) == smallest + 1 else limit
        same_route = left if limit is None else left[sizes[left] <= limit]
        left = left[len(same_route) :]
        for length, groups in _ladder(sizes, same_route, columns):
            yield length if limit is None else min(length, limit), groups


def _ladder(sizes: np.ndarray, left: np.ndarray, columns: int) -> Iterator[tuple[int, np.ndarray]]:
    """From the largest of these groups, which are sorted by size, down to the smallest."""
    while left.size:
        largest = int(sizes[left[-1]])
        length = padding.bucket(largest)
        # The next bucket is a power of 2, and less than half as long.
        shorter = 2 ** (largest // 2 - 1).bit_length() // 2
        smaller = 0
        while shorter >= _SMALLEST_BUCKET and not smaller:
            count = int(np.count_nonzero(sizes[left] <= shorter))
            if count * (length - shorter) * columns > _CELLS_WORTH_A_PROGRAM:
                smaller = count
            shorter //= 2
        yield length, left[smaller:]
        left = left[:smaller]

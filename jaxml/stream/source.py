"""A table on disk, or batches of any sizes, as chunks of one shape.

One shape means one compilation, and an answer that does not depend on how the rows were batched.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxml.core import padding
from jaxml.core.host_memory import aligned
from jaxml.core.inputs import Data, cast, float_dtype, refuse_flattened
from jaxml.core.types import VectorLike
from jaxml.stream.batches import (
    Batch,
    Batches,
    StreamLike,
    as_table,
    read_batches,
    read_run,
    release_pages,
)

_CHUNK_CELLS = 2**22
_FEWEST_CHUNK_ROWS = 1024
_MOST_CHUNK_ROWS = 2**16
# A shuffled chunk is drawn from this many places in the table.
_RUNS_IN_A_CHUNK = 128


class Chunk(NamedTuple):
    """Rows in NumPy, padded with zeros. ``numbers`` are the real ones' places in the source."""

    data: Data
    numbers: np.ndarray


class Source:
    """The ``X``, ``y`` and ``weights`` of a ``fit_stream``.

    Attributes:
        first: The first chunk, which is read at once.
        columns: The names in the table or its first batch, if it has any, for the fit to remember.
            Later batches are matched to them by name.
        repeatable: Whether it can be read more than once.
    """

    def __init__(
        self,
        X: StreamLike,
        y: VectorLike | None,
        weights: VectorLike | None,
        supervised: bool,
        seed: Sequence[int] | None = None,
        multiple: int = 1,
    ) -> None:
        """A ``seed`` shuffles a table. Chunks hold a whole number of ``multiple`` rows."""
        self._supervised = supervised
        self._seed = seed
        self._batches: Batches = X  # type: ignore[assignment]
        self._table: Data | None = None
        self._rows_in_a_pass = 0
        self.repeatable = not isinstance(X, Iterator)
        if hasattr(X, "shape") or y is not None or weights is not None:
            self._table = as_table(X, y, weights, supervised)
        elif isinstance(X, str | bytes) or not (callable(X) or hasattr(X, "__iter__")):
            raise ValueError(
                "X must be a table, such as np.load(path, mmap_mode='r'), an iterable of batches "
                f"or a function that gives one; not {X!r:.80}."
            )

        batches = iter([read_run(self._table, 0, 1)]) if self._table else self._batches_of(0)
        head = next(batches, None)
        if head is None:
            raise ValueError("X gave no rows. An iterator that has been read once is empty.")
        self._head = head
        self.columns = head.columns
        self._dtype = float_dtype(head.rows.X)
        self._least_size, self._size = self._chunk_rows(multiple)

        # An iterator cannot give its first batch again.
        batches = self._batches_of(0) if self._table else itertools.chain([head], batches)
        # The first chunk is gathered in float64, to see whether float32 would flatten a column.
        chunks = self._cut(batches, first_dtype=np.float64)
        self.first: Chunk = next(chunks)
        self._rest_of_first_pass: Iterator[Chunk] | None = chunks

    def chunks(self, number: int) -> Iterator[Chunk]:
        """The chunks of the pass that has this number, without the rows of weight 0."""
        rest = self._rest_of_first_pass
        if rest is None:
            return self._cut(self._batches_of(number), self._dtype)
        self._rest_of_first_pass = None
        return itertools.chain([self.first], rest)

    def sample_pass(self) -> Iterator[Chunk]:
        """As many chunks as can be read without using the source up."""
        return self.chunks(0) if self.repeatable else iter([self.first])

    def refuse_one_shot(self, why: str) -> None:
        """Refuse an iterator, for a job that reads the rows again."""
        if not self.repeatable:
            raise ValueError(
                f"X is an iterator, which can be read only once, but {why}. Pass a function that "
                "gives a fresh one, such as the generator function itself."
            )

    def without_bucket(self, chunk: Chunk) -> Data:
        """A chunk as checkpoints know it: without the rows that only save a compilation."""
        return jax.tree.map(lambda array: array[: self._least_size], chunk.data)

    def _chunk_rows(self, multiple: int) -> tuple[int, int]:
        """The rows that a chunk needs, and those that it gets so that tables share programs."""
        columns = self._head.rows.X.shape[1]
        most = min(max(_CHUNK_CELLS // columns, _FEWEST_CHUNK_ROWS), _MOST_CHUNK_ROWS)
        needed = min(len(self._table.X), most) if self._table else most
        padded = min(padding.bucket(needed, columns), most)
        return multiple * math.ceil(needed / multiple), multiple * math.ceil(padded / multiple)

    def _batches_of(self, pass_number: int) -> Iterator[Batch]:
        if self._table is None:
            yield from read_batches(self._batches, self._supervised)
            return
        rows = len(self._table.X)
        if self._seed is not None and rows > self._size:
            length = self._size // _RUNS_IN_A_CHUNK
            starts = np.arange(0, rows, length)
            np.random.default_rng([*self._seed, pass_number]).shuffle(starts)
        else:
            length = self._size
            starts = np.arange(0, rows, length)
        for start in starts:
            yield read_run(self._table, int(start), length)

    def _cut(self, batches: Iterator[Batch], first_dtype: DTypeLike) -> Iterator[Chunk]:
        """Regroup one pass of batches into chunks."""
        chunk = self._blank(first_dtype)
        filled = 0
        total = 0
        for batch in batches:
            rows, numbers = batch.matched_to(self._head).weighted_rows()
            total += len(numbers)
            taken = 0
            while taken < len(numbers):
                count = min(self._size - filled, len(numbers) - taken)
                _copy(Chunk(rows, numbers), taken, chunk, filled, count)
                taken += count
                filled += count
                if filled == self._size:
                    yield self._finished(chunk, filled)
                    # The device may still be reading the last one, so it cannot be reused.
                    chunk = self._blank(self._dtype)
                    filled = 0
        if filled:
            yield self._finished(chunk, filled)
        self._count_pass(total)

    def _count_pass(self, rows: int) -> None:
        earlier = self._rows_in_a_pass
        if earlier and rows != earlier:
            raise ValueError(f"X gave {earlier:,} rows in one pass and {rows:,} in another.")
        if not rows:
            raise ValueError("X has no row with any weight.")
        self._rows_in_a_pass = rows

    def _blank(self, dtype: DTypeLike) -> Chunk:
        data = jax.tree.map(lambda x: aligned((self._size, *x.shape[1:]), dtype), self._head.rows)
        return Chunk(data, np.empty(self._size, np.int64))

    def _finished(self, chunk: Chunk, count: int) -> Chunk:
        for array in self._table or ():
            release_pages(array)
        for array in jax.tree.leaves(chunk.data):
            array[count:] = 0
        data = chunk.data if chunk.data.X.dtype == self._dtype else self._narrowed(chunk.data)
        return Chunk(data, chunk.numbers[:count])

    def _narrowed(self, wide: Data) -> Data:
        narrow = jax.tree.map(lambda x: cast(x, self._dtype), wide)
        given = self._head.rows
        if not np.can_cast(given.X.dtype, self._dtype):
            refuse_flattened("X", np.asarray(wide.X), narrow, self)
        if given.y is not None and not np.can_cast(given.y.dtype, self._dtype):
            refuse_flattened("y", np.asarray(wide.y), narrow, None)
        return narrow


def _copy(source: Chunk, first: int, target: Chunk, place: int, count: int) -> None:
    """Copy ``count`` rows, from the ``first`` of ``source`` to this ``place`` in ``target``."""
    # What overflows becomes infinite, which the checks name.
    with np.errstate(over="ignore"):
        for part, whole in zip(jax.tree.leaves(source), jax.tree.leaves(target), strict=True):
            whole[place : place + count] = part[first : first + count]

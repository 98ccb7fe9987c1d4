"""A table on disk, or batches of any sizes, as chunks of one shape.

One shape means one compilation, and an answer that does not depend on how the rows were batched.
"""

import itertools
import mmap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxml.core import checks
from jaxml.core.host_memory import aligned
from jaxml.core.inputs import Data, as_numbers, cast, float_dtype, refuse_flattened

_CHUNK_CELLS, _MOST_CHUNK_ROWS = 2**22, 2**16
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
        columns: The columns' names, if they have any.
        repeatable: Whether it can be read more than once.
    """

    def __init__(
        self, X: Any, y: Any, weights: Any, supervised: bool, seed: Any = None, multiple: int = 1
    ) -> None:
        """A ``seed`` shuffles a table. Chunks hold a whole number of ``multiple`` rows."""
        self._table, self._supervised, self._seed = None, supervised, seed
        self._batches, self._rows = X, 0
        if hasattr(X, "shape") or y is not None or weights is not None:
            self._table = _as_table(X, y, weights, supervised)
        elif isinstance(X, str | bytes) or not (callable(X) or hasattr(X, "__iter__")):
            raise ValueError(
                "X must be a table, such as np.load(path, mmap_mode='r'), an iterable of batches "
                f"or a function that gives one; not {X!r:.80}."
            )
        self.repeatable = not isinstance(X, Iterator)
        batches = iter([self._run(0, 1)] if self._table else self._opened())
        head = next(batches, None)
        if head is None:
            raise ValueError("X gave no rows. An iterator that has been read once is empty.")
        self._like, self.columns = head.rows, head.columns
        self._dtype = float_dtype(head.rows.X)
        size = min(max(_CHUNK_CELLS // head.rows.X.shape[1], 1024), _MOST_CHUNK_ROWS)
        size = min(size, len(X)) if self._table else size
        self._size = multiple * -(-size // multiple)
        chunks = self._pass(0) if self._table else self._cut(itertools.chain([head], batches))
        self.first: Chunk = next(chunks)
        self._rest: Iterator[Chunk] | None = chunks

    def chunks(self, number: int) -> Iterator[Chunk]:
        """The chunks of the pass that has this number, without the rows of weight 0."""
        rest, self._rest = self._rest, None
        return itertools.chain([self.first], rest) if rest else self._pass(number)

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

    def _pass(self, number: int) -> Iterator[Chunk]:
        if not self._table:
            yield from self._cut(self._opened())
            return
        shuffled = self._seed is not None and len(self._table.X) > self._size
        length = self._size // _RUNS_IN_A_CHUNK if shuffled else self._size
        starts = np.arange(0, len(self._table.X), length)
        if shuffled:
            np.random.default_rng([*self._seed, number]).shuffle(starts)
        yield from self._cut(self._run(int(start), length) for start in starts)

    def _run(self, start: int, length: int) -> "_Batch":
        assert self._table
        parts = [None if x is None else x[start : start + length] for x in self._table]
        return _as_batch(parts, start, f"the rows from {start}")

    def _opened(self) -> Iterator["_Batch"]:
        start = 0
        for number, batch in enumerate(
            self._batches() if callable(self._batches) else self._batches
        ):
            listed = isinstance(batch, tuple) or (self._supervised and isinstance(batch, list))
            parts = [*batch] if listed else [batch]
            if not 1 + self._supervised <= len(parts) <= 3:
                wanted = "(X, y)" if self._supervised else "X"
                raise ValueError(f"batch {number} must be {wanted}, or (X, y, weights).")
            X, y, weights = [*parts, None, None][:3]
            found = _as_batch(
                [X, y if self._supervised else None, weights], start, f"batch {number}"
            )
            start += len(found.rows.X)
            yield found

    def _cut(self, batches: Iterator["_Batch"]) -> Iterator[Chunk]:
        # The first chunk is gathered in float64, to see whether float32 would flatten a column.
        chunk, filled, total = self._blank(self._dtype if hasattr(self, "first") else float), 0, 0
        for batch in batches:
            self._refuse_unlike(batch)
            rows, numbers = batch.rows, batch.start + np.arange(len(batch.rows.X))
            if not (live := rows.weights != 0).all():
                rows, numbers = Data(*(x if x is None else x[live] for x in rows)), numbers[live]
            taken = 0
            while taken < len(numbers):
                count = min(self._size - filled, len(numbers) - taken)
                for whole, part in zip((*chunk.data, chunk.numbers), (*rows, numbers), strict=True):
                    if part is not None:
                        with np.errstate(over="ignore"):
                            whole[filled : filled + count] = part[taken : taken + count]
                taken, filled, total = taken + count, filled + count, total + count
                if filled == self._size:
                    yield self._finished(chunk, filled)
                    chunk, filled = self._blank(self._dtype), 0
        if filled:
            yield self._finished(chunk, filled)
        if self._rows and total != self._rows:
            raise ValueError(f"X gave {self._rows:,} rows in one pass and {total:,} in another.")
        if not total:
            raise ValueError("X has no row with any weight.")
        self._rows = total

    def _blank(self, dtype: Any) -> Chunk:
        shapes = [x if x is None else (self._size, *x.shape[1:]) for x in self._like]
        data = Data(*(shape and aligned(shape, dtype) for shape in shapes))
        return Chunk(data, np.empty(self._size, np.int64))

    def _finished(self, chunk: Chunk, count: int) -> Chunk:
        for array in self._table or ():
            _release_pages(array)
        data = chunk.data
        for array in data:
            if array is not None:
                array[count:] = 0
        if data.X.dtype != self._dtype:
            wide, data = data, Data(*(x if x is None else cast(x, self._dtype) for x in data))
            for name, array, given in zip("Xy", wide, self._like, strict=False):
                if given is not None and not np.can_cast(given.dtype, self._dtype):
                    refuse_flattened(name, array, data, self if name == "X" else None)
        return Chunk(data, chunk.numbers[:count])

    def _refuse_unlike(self, batch: "_Batch") -> None:
        for name, array, like in zip("Xy", batch.rows, self._like, strict=False):
            if array is not None and array.shape[1:] != like.shape[1:]:
                raise ValueError(
                    f"in {batch.place}, {name} has shape {array.shape}, but earlier rows had "
                    f"shape {like.shape[1:]}."
                )
        if batch.columns and self.columns and batch.columns != self.columns:
            raise ValueError(f"{batch.place} has the columns {batch.columns}, not {self.columns}.")


class _Batch(NamedTuple):
    """Rows as the user gave them, the first one's number, and words for where they are."""

    rows: Data
    start: int
    place: str
    columns: list[Any] | None


def _as_table(X: Any, y: Any, weights: Any, supervised: bool) -> Data:
    if not hasattr(X, "__len__"):
        raise ValueError("with batches, y and weights go in each batch: (X, y, weights).")
    if supervised and y is None:
        raise ValueError("X is a table, so y is needed too.")
    for name, array in (("y", y), ("weights", weights)):
        if array is not None and len(array) != len(X):
            raise ValueError(f"{name} has {len(array)} rows, but X has {len(X)}.")
    return Data(X, y, weights)


def _as_batch(parts: list[Any], start: int, place: str) -> _Batch:
    try:
        X, y, weights = map(_on_host, Data._fields, parts)
        if X.ndim != 2 or not X.shape[1]:
            raise ValueError(f"X must be a table of shape (rows, columns), not {X.shape}.")
        weights = np.ones(len(X), np.float32) if weights is None else weights
        if weights.shape != (len(X),) or (y is not None and y.shape[:1] != (len(X),)):
            raise ValueError(f"X has {len(X)} rows, so y and weights need one entry for each.")
    except ValueError as error:
        raise ValueError(f"in {place}, {error}") from None
    columns = list(parts[0].columns) if hasattr(parts[0], "columns") else None
    return _Batch(Data(X, y, weights), start, place, columns)


def _on_host(name: str, value: Any) -> Any:
    if value is None and name != "X":
        return None
    array = checks.concrete(as_numbers(name, value))
    if array is None:
        raise ValueError(f"{name} is traced, but a stream is read by the host. Use fit under jit.")
    return array


def _release_pages(array: Any) -> None:
    """Pages of a mapped file count against the process until it hands them back."""
    # The changes to a copy-on-write map exist only in its pages.
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        while isinstance(array, np.ndarray):
            array = array.base
        if isinstance(array, mmap.mmap):
            array.madvise(mmap.MADV_DONTNEED)

"""Rounding a count of rows up to a bucket, so that a new size rarely needs a new program.

Padding and trimming happen on the host: a ``jnp`` slice would be one more program for each shape.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxml.core.host_memory import has_room, lengthened, usable_in_place
from jaxml.core.inputs import Data
from jaxml.core.programs import is_traced
from jaxml.core.sparse.table import SparseTable, is_sparse
from jaxml.core.types import PyTree

# While a job is tiny, a bucket may double its rows.
_COARSE_BUCKETS = (64, 128, 256, 512, 1024, 2048, 3072, 4096)
_MOST_COARSE_CELLS = 2**20
# Past that, padding adds at most 4.4% to the rows, and so 9% to work on all pairs of them.
_BUCKETS_PER_DOUBLING = 16
# A table that XLA could read where it lies is not worth copying past this size.
_MOST_COPIED_BYTES = 2**23
# Up to this size, malloc aligns a NumPy array for XLA one time in four. The others are copied
# anyway, and such luck must not decide whether a call compiles.
_MOST_COPIED_NUMPY_BYTES = 2**25


class PerRow(NamedTuple):
    """A planned option with a value for each row. The door pads it along with the table."""

    values: Array


def bucket(rows: int, width: int = 1) -> int:
    """The rows to pad to, when each has ``width`` cells."""
    for size in _COARSE_BUCKETS:
        if rows <= size and size * width <= _MOST_COARSE_CELLS:
            return size
    return fine_bucket(rows)


def fine_bucket(rows: int) -> int:
    """The rows to pad to when the job is not tiny."""
    step = math.ceil(_BUCKETS_PER_DOUBLING * math.log2(rows))
    size = math.ceil(2 ** (step / _BUCKETS_PER_DOUBLING))
    return max(size, rows)


def same_route_up_to(rows: int, *thresholds: int) -> int | None:
    """A ``Spec``'s ``most_rows``, for a solver that asks whether ``len(X) > threshold``."""
    return min((threshold for threshold in thresholds if threshold >= rows), default=None)


def tightest(limits: Iterable[int | None]) -> int | None:
    """The least of several ``most_rows``, where None is no limit."""
    return min((limit for limit in limits if limit is not None), default=None)


def count_rows(table: PyTree) -> int:
    """The rows of an array, or of a pytree of columns."""
    return len(jax.tree.leaves(table, is_leaf=is_sparse)[0])


def can_pad(*trees: PyTree) -> bool:
    """Whether this is a call on concrete arrays, each on one device."""
    if is_traced(trees):
        return False
    arrays = [leaf for leaf in jax.tree.leaves(trees) if isinstance(leaf, Array)]
    return all(len(array.sharding.device_set) == 1 for array in arrays)


def padded_size(
    table: PyTree, *others: PyTree, most: int | None = None, features: int = 0, passes: int = 1
) -> int:
    """The rows with which to run a call on ``table`` and ``others``; at most ``most``.

    A job is no longer tiny if it makes many ``features`` of each row, or is worth many ``passes``.
    """
    rows = count_rows(table)
    leaves = jax.tree.leaves(table, is_leaf=is_sparse)
    if not rows or not can_pad(table, others):
        return rows
    if any(map(_too_large_to_copy, leaves)):
        return rows
    columns = sum(leaf.size for leaf in leaves) // rows
    size = bucket(rows, width=passes * max(columns, features))
    return size if most is None else max(min(size, most), rows)


def pad(tree: PyTree, size: int, fill: float | None = None) -> PyTree:
    """Each leaf with ``size`` rows. The new ones hold ``fill``, or else repeat the last."""

    def padded(leaf: Array | SparseTable) -> PyTree:
        if isinstance(leaf, SparseTable):
            is_stack = leaf.is_full.ndim > 1
            return jax.tree.map(padded, leaf) if is_stack else leaf.with_rows(size)
        rows = len(leaf)
        if rows == size:
            return leaf
        longer = lengthened(np.asarray(leaf), size)
        longer[rows:] = longer[rows - 1] if fill is None else fill
        return placed_like(longer, leaf) if _is_committed(leaf) else longer

    return jax.tree.map(padded, tree, is_leaf=is_sparse)


def pad_data(data: Data, size: int) -> Data:
    """The data with ``size`` rows, of which the new ones have no weight."""
    return Data(pad(data.X, size), pad(data.y, size), pad(data.weights, size, fill=0))


def pad_options(options: PyTree, size: int, fill: float | None = 0) -> PyTree:
    """The options, with ``size`` rows in each ``PerRow`` among them."""

    def is_per_row(node: object) -> bool:
        return isinstance(node, PerRow)

    def padded(node: object) -> object:
        return pad(node, size, fill) if is_per_row(node) else node

    return jax.tree.map(padded, options, is_leaf=is_per_row)


def trim(tree: PyTree, rows: int, axis: int = 0) -> PyTree:
    """Each leaf with only its first ``rows`` entries along ``axis``. Scalars stay."""

    def trimmed(leaf: Array | SparseTable) -> PyTree:
        if isinstance(leaf, SparseTable):
            return leaf.with_rows(rows)
        if leaf.ndim == 0 or leaf.shape[axis] == rows:
            return leaf
        kept = np.asarray(leaf).swapaxes(0, axis)[:rows].swapaxes(0, axis)
        return placed_like(kept, leaf)

    return jax.tree.map(trimmed, tree, is_leaf=is_sparse)


def _too_large_to_copy(array: Array | SparseTable) -> bool:
    if isinstance(array, SparseTable):
        return False  # Its empty rows take no memory.
    needs_copy = usable_in_place(array) and not has_room(array)
    most = _MOST_COPIED_NUMPY_BYTES if isinstance(array, np.ndarray) else _MOST_COPIED_BYTES
    return needs_copy and array.nbytes > most


def _is_committed(array: Array) -> bool:
    return isinstance(array, Array) and array.committed


def placed_like(cells: np.ndarray, array: Array) -> Array:
    """Host cells as a JAX array, on the device of ``array`` if that was placed by hand."""
    return jax.device_put(cells, array.sharding if _is_committed(array) else None)

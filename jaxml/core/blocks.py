"""The sum over blocks of rows, through which every model reads its data.

Blocks bound memory, keep float32 sums accurate and stay in a CPU's cache. Rows that are spread
over devices are summed where they lie.
"""

import functools
import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.devices import on_cpu, shard_count
from jaxml.core.lanes import join_chunks
from jaxml.core.padding import count_rows
from jaxml.core.sparse.table import SparseTable
from jaxml.core.types import PyTree

T = TypeVar("T")
U = TypeVar("U")

_ALIGNMENT = 16


def block_rows(width: int) -> int:
    """The rows in a block, when the widest array made from each row has ``width`` entries."""
    if on_cpu():
        return min(max(2**20 // width, 256), 2048)
    return min(max(2**25 // width, 1024), 2**20)


def lanes_at_once(entries: int) -> int:
    """The lanes in a chunk, when the largest array of each has this many entries."""
    budget = 2**18 if on_cpu() else 2**26
    return max(budget // entries, 1)


def sparse_lanes() -> int:
    """The lanes that share a sparse table's products. On a CPU, more would leave the cache."""
    return 16 if on_cpu() else 1024


def add_trees(a: T, b: T) -> T:
    """The sum of two pytrees."""
    return jax.tree.map(jnp.add, a, b)


def row_sum(
    function: Callable[..., T],
    weights: Array,
    *arrays: PyTree,
    block: int,
    add: Callable[[T, T], T] = add_trees,
) -> T:
    """Add up ``function(weights, *arrays)`` over blocks of at most ``block`` rows.

    A row of weight 0 must contribute nothing, and zeros must be neutral for ``add``.
    """
    total, _ = row_scan(lambda *x: (function(*x), None), weights, *arrays, block=block, add=add)
    return total


def row_map(function: Callable[..., U], *arrays: PyTree, block: int) -> U:
    """Join the results for each row of ``function(*arrays)``, computed a block at a time."""
    unused_weights = jnp.ones(count_rows(arrays), bool)
    _, per_row = row_scan(
        lambda _, *rows: (None, function(*rows)), unused_weights, *arrays, block=block
    )
    return per_row


def row_scan(
    function: Callable[..., tuple[T, U]],
    weights: Array,
    *arrays: PyTree,
    block: int,
    add: Callable[[T, T], T] = add_trees,
) -> tuple[T, U]:
    """``row_sum`` and ``row_map`` in one pass: ``function`` gives a sum and a result a row."""
    if any(isinstance(array, SparseTable) for array in arrays):
        return function(weights, *arrays)  # Its products are already in small pieces.
    rows = (weights, *arrays)
    devices = shard_count(rows)
    if devices == 1:
        return _scan(function, add, block, rows)
    shards = jax.tree.map(lambda x: x.reshape(devices, -1, *x.shape[1:]), rows)
    sums, per_row = jax.vmap(functools.partial(_scan, function, add, block))(shards)
    if add is add_trees:
        total = jax.tree.map(lambda x: x.sum(axis=0), sums)
    else:
        parts = [jax.tree.map(lambda x, i=i: x[i], sums) for i in range(devices)]
        total = functools.reduce(add, parts)
    return total, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), per_row)


def _scan(
    function: Callable[..., tuple[T, U]], add: Callable[[T, T], T], block: int, rows: PyTree
) -> tuple[T, U]:
    n = len(rows[0])
    if n <= block:
        return function(*rows)
    count = math.ceil(n / block)
    # Blocks as even as whole vector registers allow, so that the last repeats few rows.
    size = min(block, _ALIGNMENT * math.ceil(n / count / _ALIGNMENT))
    function = jax.jit(function)  # so that finding its shapes and scanning it share one trace

    # The last block overlaps the one before, and its repeated rows lose their weight. That needs
    # neither a padded copy of the data nor a second compilation for a short tail.
    def read(first: Array) -> tuple[T, U]:
        start = jnp.minimum(first, n - size)
        weights, *arrays = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), rows)
        fresh = jnp.arange(size) >= first - start
        return function(jnp.where(fresh, weights, jnp.zeros_like(weights)), *arrays)

    def accumulate(total: T, first: Array) -> tuple[T, U]:
        # A derivative recomputes each block, and so keeps no array as long as the table.
        part, per_row = jax.checkpoint(read, prevent_cse=False)(first)
        return add(total, part), per_row

    firsts = jnp.arange(count) * size
    total_shapes, _ = jax.eval_shape(read, firsts[0])
    zero = jax.tree.map(jnp.zeros_like, total_shapes)
    total, per_row = lax.scan(accumulate, zero, firsts)
    return total, jax.tree.map(lambda x: join_chunks(x, n), per_row)

"""Functions of every pair of a query and a stored row, a bounded tile at a time."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.blocks import row_map, row_sum
from jaxml.core.devices import on_cpu

T = TypeVar("T")


def tile_entries() -> int:
    """The most entries in any array made for one tile of pairs, in one lane."""
    return 2**20 if on_cpu() else 2**26


def fitting(entries: int) -> int:
    """How many things of this many entries fit in a tile: a power of two, as products prefer."""
    return 2 ** (max(tile_entries() // entries, 1).bit_length() - 1)


def rows_in(tree: Any) -> int:
    """The rows of a table, or of a pytree of columns."""
    return len(jax.tree.leaves(tree)[0])


def width_of(tree: Any) -> int:
    """The entries in one of its rows."""
    return sum(leaf.size // max(len(leaf), 1) for leaf in jax.tree.leaves(tree))


def query_map(function: Callable[[Any], T], queries: Any, entries: int) -> T:
    """``function`` over blocks of queries, for each of which it makes this many entries."""
    return row_map(function, queries, block=fitting(entries))


def pair_sum(function: Callable[..., T], queries: Any, weights: Array, *rows: Any) -> T:
    """For each query, the sum over blocks of rows of ``function(queries, weights, *rows)``."""
    size = min(len(weights), int(tile_entries() ** 0.5))

    def for_queries(queries: Any) -> T:
        return row_sum(lambda *block: function(queries, *block), weights, *rows, block=size)

    return query_map(for_queries, queries, size)


def each_pair(function: Callable[[Any, Any], Array], queries: Any, rows: Any) -> Array:
    """``function(query, row)``, which gives one number: shape ``(queries, rows)``."""

    def one(query: Any, row: Any) -> Array:
        value = jnp.asarray(function(query, row))
        if value.shape:
            raise ValueError(f"a function of two rows must give one number, not {value.shape}.")
        return value

    tile = jax.vmap(jax.vmap(one, (None, 0)), (0, None))
    return query_map(lambda block: tile(block, rows), queries, rows_in(rows) * width_of(rows))

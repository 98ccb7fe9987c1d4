"""Functions of every pair of a query and a stored row, a bounded tile at a time."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxml.core.blocks import row_map, row_sum
from jaxml.core.devices import on_cpu
from jaxml.core.padding import bucket, count_rows, fine_bucket
from jaxml.core.types import PyTree

T = TypeVar("T")

# One number from two rows, each an array or a pytree of fields.
PairFunction = Callable[[PyTree, PyTree], ArrayLike]

# Coarse buckets may make four times the pairs, so they are for jobs of up to so many operations.
_MOST_COARSE_OPERATIONS = 2**30
# However few its columns, a pair takes about as long as this many operations.
_LEAST_PAIR_COST = 32


def tile_entries() -> int:
    """The most entries in any array made for one tile of pairs, in one lane."""
    return 2**20 if on_cpu() else 2**26


def fitting(entries: int) -> int:
    """How many things of this many entries fit in a tile: a power of two, as products prefer."""
    count = max(tile_entries() // entries, 1)
    return 2 ** (count.bit_length() - 1)


def width_of(table: PyTree) -> int:
    """The entries in one row of an array, or of a pytree of columns."""
    return sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(table))


def is_tiny(rows: int, partners: int, pair_cost: int) -> bool:
    """Whether pairing these rows is quick, even with both counts rounded up to coarse buckets."""
    pairs = bucket(rows) * bucket(partners)
    return pairs * max(pair_cost, _LEAST_PAIR_COST) <= _MOST_COARSE_OPERATIONS


def padding_limit(rows: int, partners: int, pair_cost: int) -> int | None:
    """The most that padding may make of rows that each meet every partner; None for any."""
    return None if is_tiny(rows, partners, pair_cost) else fine_bucket(rows)


def query_map(function: Callable[[PyTree], T], queries: PyTree, entries: int) -> T:
    """``function`` over blocks of queries, for each of which it makes this many entries."""
    return row_map(function, queries, block=fitting(entries))


def pair_sum(function: Callable[..., T], queries: PyTree, weights: Array, *rows: PyTree) -> T:
    """For each query, the sum over blocks of rows of ``function(queries, weights, *rows)``."""
    tile_side = min(len(weights), math.isqrt(tile_entries()))

    def for_queries(queries: PyTree) -> T:
        return row_sum(lambda *block: function(queries, *block), weights, *rows, block=tile_side)

    return query_map(for_queries, queries, tile_side)


def each_pair(function: PairFunction, queries: PyTree, rows: PyTree) -> Array:
    """``function(query, row)``, which gives one number: shape ``(queries, rows)``."""

    def of_pair(query: PyTree, row: PyTree) -> Array:
        value = jnp.asarray(function(query, row))
        if value.shape:
            raise ValueError(f"a function of two rows must give one number, not {value.shape}.")
        return value

    of_query = jax.vmap(of_pair, (None, 0))
    of_block = jax.vmap(of_query, (0, None))
    entries = count_rows(rows) * width_of(rows)
    return query_map(lambda block: of_block(block, rows), queries, entries)

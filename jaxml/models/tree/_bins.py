"""A table as small whole numbers: 0 for a missing cell, then the categories or ordered bins."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.blocks import block_rows, row_map
from jaxml.core.categories import columns_of, is_category, take_columns
from jaxml.core.rows import pick_rows
from jaxml.core.types import Counts

MISSING_BIN = 0

_SAMPLED_FOR_EACH_BIN = 16
_GOLDEN = (5**0.5 - 1) / 2


def binned(X: Array, weights: Array, counts: Counts, bins: int) -> Array:
    """With as many ``bins`` as rows, every value has its own, whatever the weights."""
    numeric, categorical = columns_of(counts)
    largest_code = max(count or bins for count in counts)
    dtype = jnp.uint8 if largest_code < 256 else jnp.int32
    edges = _edges(take_columns(X, numeric), weights, bins) if len(numeric) else None

    def of_block(x: Array) -> Array:
        parts = []
        if edges is not None:
            values = take_columns(x, numeric)
            codes = jnp.where(jnp.isnan(values), MISSING_BIN, 1 + _edges_below(edges, values))
            parts.append(codes.astype(dtype))
        if len(categorical):
            values = take_columns(x, categorical)
            known = is_category(values, np.take(counts, categorical))
            parts.append(jnp.where(known, 1 + values, MISSING_BIN).astype(dtype))
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.concatenate([numeric, categorical]))
        return jnp.concatenate(parts, axis=1)[:, order]

    return row_map(of_block, X, block=block_rows(X.shape[1]))


def _edges(X: Array, weights: Array, bins: int) -> Array:
    """Shape ``(d, bins - 1)``: the largest value of each bin but the last."""
    if len(X) <= bins:
        return _sorted_columns(X)[:, :-1]
    size = _SAMPLED_FOR_EACH_BIN * bins
    # Uneven steps, so that a column which repeats with some period shows all its values.
    jitter = np.arange(size) * _GOLDEN % 1
    fractions = (np.arange(size) + 1 - jitter) / size
    sample = X[pick_rows(weights / weights.max(), jnp.asarray(fractions, weights.dtype))]
    edges = jax.vmap(lambda column: _quantiles(column, bins))(_sorted_columns(sample))
    return _with_lowest(edges, X, weights) if bins > 2 else edges


def _with_lowest(edges: Array, X: Array, weights: Array) -> Array:
    """Where the first edge is repeated, it moves to the lowest value, which the sample may lack.

    A rare highest value needs no such help, as it lies above every edge.
    """
    is_counted = (weights > 0)[:, None] & ~jnp.isnan(X)
    lowest = X.min(axis=0, where=is_counted, initial=jnp.inf)
    is_spare = edges[:, 0] == edges[:, 1]
    return edges.at[:, 0].set(jnp.where(is_spare, lowest, edges[:, 0]))


def _sorted_columns(X: Array) -> Array:
    """Shape ``(d, n)``. Missing cells come last, as infinities."""
    return jnp.sort(jnp.where(jnp.isnan(X), jnp.inf, X).T, axis=1, stable=False)


def _quantiles(ordered: Array, bins: int) -> Array:
    """Equal shares of the rows, but a common value takes only one bin, and so do few values."""
    places = jnp.arange(len(ordered), dtype=jnp.int32)
    is_known = ordered < jnp.inf
    is_new_value = (ordered != jnp.roll(ordered, 1)).at[0].set(True) & is_known
    earlier_copies = places - lax.cummax(jnp.where(is_new_value, places, 0))
    most_copies = jnp.where(is_new_value.sum() <= bins, 1, _SAMPLED_FOR_EACH_BIN)
    ranks = jnp.cumsum((earlier_copies < most_copies) & is_known)
    wanted_ranks = jnp.ceil(np.arange(1, bins, dtype=np.float32) * ranks[-1] / bins)
    return ordered[jnp.searchsorted(ranks, wanted_ranks.astype(ranks.dtype))]


def _edges_below(edges: Array, x: Array) -> Array:
    """For each cell, a binary search of its column's edges."""
    columns, n_edges = edges.shape
    steps = n_edges.bit_length()
    # With a power of two for each column, the search needs no check of bounds.
    width = 2**steps
    flat = jnp.pad(edges, [(0, 0), (0, width - n_edges)], constant_values=jnp.inf).ravel()
    start = jnp.broadcast_to(jnp.arange(columns, dtype=jnp.int32) * width, x.shape)

    def halve(step: Array, place: Array) -> Array:
        stride = (width >> (step + 1)).astype(jnp.int32)
        edge = flat.at[place + stride - 1].get(mode="promise_in_bounds")
        # A product, as a choice could compile to a branch that is mispredicted half the time.
        return place + stride * (edge < x).astype(jnp.int32)

    return lax.fori_loop(jnp.int32(0), jnp.int32(steps), halve, start) - start

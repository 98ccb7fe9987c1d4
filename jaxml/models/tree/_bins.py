"""A table as small whole numbers: 0 for a missing cell, then the categories or ordered bins."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.blocks import block_rows, row_map
from jaxml.core.categories import columns_of, is_category, take_columns
from jaxml.core.rows import pick_rows

_SAMPLED_FOR_EACH_BIN = 16
_GOLDEN = (5**0.5 - 1) / 2


def binned(X: Array, weights: Array, counts: tuple[int, ...], bins: int) -> Array:
    """With as many ``bins`` as rows, every value has its own, whatever the weights."""
    numeric, categorical = columns_of(counts)
    dtype = jnp.uint8 if max(*counts, bins * (0 in counts)) < 256 else jnp.int32
    edges = _edges(take_columns(X, numeric), weights, bins) if len(numeric) else None

    def of_block(x: Array) -> Array:
        parts = []
        if edges is not None:
            values = take_columns(x, numeric)
            parts.append(jnp.where(jnp.isnan(values), 0, 1 + _edges_below(edges, values)))
        if len(categorical):
            values = take_columns(x, categorical)
            known = is_category(values, np.take(counts, categorical))
            parts.append(jnp.where(known, 1 + values, 0))
        if len(parts) == 1:
            return parts[0].astype(dtype)
        joined = jnp.concatenate([part.astype(dtype) for part in parts], axis=1)
        return joined[:, np.argsort(np.concatenate([numeric, categorical]))]

    return row_map(of_block, X, block=block_rows(X.shape[1]))


def _edges(X: Array, weights: Array, bins: int) -> Array:
    """Shape ``(d, bins - 1)``: the largest value of each bin but the last."""
    if len(X) > bins:
        size = _SAMPLED_FOR_EACH_BIN * bins
        # Uneven steps, so that a column which repeats with some period shows all its values.
        fractions = (np.arange(size) + 1 - np.arange(size) * _GOLDEN % 1) / size
        X = X[pick_rows(weights / weights.max(), jnp.asarray(fractions, weights.dtype))]
    ordered = jnp.sort(jnp.where(jnp.isnan(X), jnp.inf, X).T, axis=1, stable=False)
    if len(X) <= bins:
        return ordered[:, :-1]
    return jax.vmap(lambda column: _quantiles(column, bins))(ordered)


def _quantiles(ordered: Array, bins: int) -> Array:
    """Equal shares of the rows, but a common value takes only one bin, and so do few values."""
    places = jnp.arange(len(ordered), dtype=jnp.int32)
    first = (ordered != jnp.roll(ordered, 1)).at[0].set(True) & (ordered < jnp.inf)
    repeat = places - lax.cummax(jnp.where(first, places, 0))
    most = jnp.where(first.sum() <= bins, 1, _SAMPLED_FOR_EACH_BIN)
    counted = jnp.cumsum((repeat < most) & (ordered < jnp.inf))
    wanted = jnp.ceil(np.arange(1, bins, dtype=np.float32) * counted[-1] / bins)
    return ordered[jnp.searchsorted(counted, wanted.astype(counted.dtype))]


def _edges_below(edges: Array, x: Array) -> Array:
    """For each cell, a binary search of its column's edges."""
    steps = edges.shape[1].bit_length()
    flat = jnp.pad(edges, [(0, 0), (0, 2**steps - edges.shape[1])], constant_values=jnp.inf).ravel()
    start = jnp.broadcast_to(jnp.arange(len(edges), dtype=jnp.int32) << steps, x.shape)

    def halve(step: Array, at: Array) -> Array:
        stride = (2**steps >> (step + 1)).astype(jnp.int32)
        return at + stride * (flat.at[at + stride - 1].get(mode="promise_in_bounds") < x)

    return lax.fori_loop(jnp.int32(0), jnp.int32(steps), halve, start) - start

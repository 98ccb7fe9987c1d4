"""Weighted statistics of each column, which leave its missing cells out."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import fixed_point
from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.linalg import epsilon, matmul, or_one
from jaxml.core.sparse.table import SparseTable, map_cells


def extent(X: Array | SparseTable, weights: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value; zeros if it has none."""
    if isinstance(X, SparseTable):
        low, high = _sparse_extent(X, weights > 0)
    else:
        present = ~jnp.isnan(X) & (weights > 0)[:, None]
        low = jnp.where(present, X, jnp.inf).min(axis=0)
        high = jnp.where(present, X, -jnp.inf).max(axis=0)
    has_values = low <= high
    return jnp.where(has_values, low, 0), jnp.where(has_values, high, 0)


def _sparse_extent(X: SparseTable, has_weight: Array) -> tuple[Array, Array]:
    pieces = X.by_column
    present = pieces.is_stored & pieces.at_places(has_weight) & ~jnp.isnan(pieces.values)
    lows = jnp.where(present, pieces.values, jnp.inf).min(axis=1)
    highs = jnp.where(present, pieces.values, -jnp.inf).max(axis=1)
    first = jnp.where(X.has_zeros(has_weight), 0, jnp.inf).astype(X.dtype)
    return first.at[pieces.lines].min(lows), (-first).at[pieces.lines].max(highs)


def moments(X: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each column's weight, mean and variance. A constant column's are exact."""
    low, high = lax.stop_gradient(extent(X, weights))
    # The first pass is about a value within the column's range, so a constant's offsets are all 0.
    nearest_to_zero = jnp.clip(0, low, high)
    _, rough_offset, _ = _moments_about(nearest_to_zero, X, weights)
    rough_mean = lax.stop_gradient(nearest_to_zero + rough_offset)

    weight, offset, mean_square = _moments_about(rough_mean, X, weights)
    variance = jnp.maximum(mean_square - offset**2, 0)
    return weight, rough_mean + offset, variance


def _moments_about(origin: Array, X: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each column's weight, and the means of ``x - origin`` and of its square."""

    def power_of_offset(exponent: int, cells: Array, origin: Array) -> Array:
        present = ~jnp.isnan(cells)
        offsets = jnp.where(present, cells - origin, 0)
        return offsets**exponent if exponent else present.astype(cells.dtype)

    def of_block(w: Array, x: Array) -> Array:
        powers = [map_cells(functools.partial(power_of_offset, k), x, [origin]) for k in range(3)]
        return jnp.stack([matmul(w, power) for power in powers])

    weight, first, second = row_sum(of_block, weights, X, block=block_rows(X.shape[1]))
    return weight, first / or_one(weight), second / or_one(weight)


def quantiles(X: Array, weights: Array, shares: Array) -> Array:
    """Shape ``(d, shares)``: NumPy's ``averaged_inverted_cdf``, so that weights are repeats."""

    def of_column(values: Array, running: Array) -> Array:
        total = running[-1].astype(values.dtype)
        wanted = shares * total
        # A share that ends between two rows, to within rounding, takes the mean of both.
        rounding = 2 * epsilon(total) * total
        below = jnp.searchsorted(running, fixed_point.whole(wanted - rounding))
        above = jnp.searchsorted(running, fixed_point.whole(wanted + rounding))
        return jnp.where(total > 0, values[below] / 2 + values[above] / 2, 0)

    return jax.vmap(of_column)(*_sorted_columns(X, weights))


def modes(X: Array, weights: Array) -> Array:
    """Each column's commonest value; the least in a tie."""
    values, running = _sorted_columns(X, weights)
    ends_a_run = values != jnp.roll(values, -1, axis=1)
    ends_a_run = ends_a_run.at[:, -1].set(True)
    at_ends = jnp.where(ends_a_run, running, 0)
    at_last_end = jnp.pad(lax.cummax(at_ends, axis=1), [(0, 0), (1, 0)])[:, :-1]
    heaviest_run = jnp.argmax(at_ends - at_last_end, axis=1)
    commonest = values[jnp.arange(len(values)), heaviest_run]
    return jnp.where(running[:, -1] > 0, commonest, 0)


def _sorted_columns(X: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's values in order, shape ``(d, n)``, and the exact running weight along them."""
    weights = lax.stop_gradient(weights)
    units = fixed_point.whole(weights * fixed_point.unit(weights.sum()))
    # However small a weight is, it must not round to nothing.
    units = jnp.where(weights > 0, jnp.maximum(units, 1), 0)

    missing = jnp.isnan(X).T
    values = jnp.where(missing, jnp.inf, X.T)
    cell_units = jnp.where(missing, 0, units)
    # The order does not depend on the weights, so folds share it.
    order = jnp.argsort(values, axis=1)
    values = jnp.take_along_axis(values, order, axis=1)
    cell_units = jnp.take_along_axis(cell_units, order, axis=1)
    return values, jnp.cumsum(cell_units, axis=1)

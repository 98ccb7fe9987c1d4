"""Shuffling the real rows of a padded table, into the order that they would have without it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

# Random keys may tie, so a shuffle sorts once more for each of these counts that its rows exceed.
# They are the largest n whose cube is at most 1, 2**32 and 2**64, as in jax.random.permutation.
_MOST_ROWS_BY_SORTS = np.array([1, 1625, 2_642_245], np.int32)
_LAST_SORT_KEY = np.uint32(2**32 - 1)


def shuffled_rows(key: Array, rows: ArrayLike, size: int) -> Array:
    """``jax.random.permutation(key, rows)``, followed by the numbers from ``rows`` to ``size``.

    ``rows`` may be traced. If it is less than ``size``, the key must pass :func:`ignores_padding`.
    """
    in_order = jnp.arange(size, dtype=jnp.int32)

    def sort_once(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        key, order = carry
        next_key, this_key = jax.random.split(key)
        draws = jax.random.bits(this_key, (size,), jnp.uint32)
        # The sort is stable, so the padding stays last even if a real row draws this too.
        sort_keys = jnp.where(in_order < rows, draws, _LAST_SORT_KEY)
        _, order = lax.sort_key_val(sort_keys, order)
        return next_key, order

    sorts = jnp.count_nonzero(rows > _MOST_ROWS_BY_SORTS)
    _, order = lax.fori_loop(0, sorts, sort_once, (key, in_order))
    return order


def ignores_padding(key: Array) -> bool:
    """Whether a longer draw from this key begins with the shorter one, as by default it does."""
    is_threefry = jax.random.key_impl(key) == "threefry2x32"
    return is_threefry and jax.config.jax_threefry_partitionable  # type: ignore[attr-defined]

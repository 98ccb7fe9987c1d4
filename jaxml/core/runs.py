"""Sums over runs of adjacent rows, in a fixed order, for devices on which a scatter has none."""

import jax.numpy as jnp
from jax import Array


def run_sums(values: Array, runs: Array, count: int, longest: int) -> Array:
    """Sum ``values`` of ``(n, d)`` by ``runs``, which rise and stay below ``count``.

    No run is longer than ``longest``. The result has shape ``(count, d)``.
    """
    n = len(runs)
    # After each step, a row holds the sum of twice as many of those that follow it in its run.
    span = 1
    while span < min(longest, n):
        continues = runs[span:] == runs[:-span]
        later = jnp.where(continues[:, None], values[span:], 0)
        values += jnp.pad(later, ((0, span), (0, 0)))
        span *= 2

    # Only a run's first row is written. The others go out of range, each to a place of its own.
    is_first = jnp.append(True, runs[1:] != runs[:-1])
    places = jnp.where(is_first, runs, count + jnp.arange(n, dtype=runs.dtype))
    blank = jnp.zeros((count, values.shape[1]), values.dtype)
    return blank.at[places].set(values, mode="drop", unique_indices=True)

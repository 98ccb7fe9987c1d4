"""Restarts as lanes, for a model whose objective has local minima.

The restarts only have to find a good basin, so on many rows they compete on a sample. No random
draw depends on the count of rows, so padding leaves the starts as they are.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.checks import clean
from jaxml.core.devices import Devices, map_lanes
from jaxml.core.lanes import in_chunks
from jaxml.core.rows import Rows, pick_rows
from jaxml.core.types import PyTree

T = TypeVar("T")


class Points(NamedTuple):
    """The rows on which the restarts compete, cleaned but not shifted.

    Attributes:
        origin: A place near them, about which products lose few digits.
        last: The last that has weight.
    """

    x: Array
    weights: Array
    origin: Array
    last: Array

    def as_rows(self) -> Rows:
        """Shifted to the origin."""
        total = self.weights.sum()
        return Rows(self.x, None, self.weights, total, jnp.ones_like(total), self.origin)  # type: ignore[arg-type]


def most_unsampled_rows(sample_size: int) -> int:
    """On more rows than this, the restarts compete on a sample of that size."""
    return 2 * sample_size


def draw(rows: Rows, key: Array, sample_size: int, shape: tuple[int, ...]) -> tuple[Points, Array]:
    """The points, and uniform numbers in (0, 1] of this shape, whose first axis is the restarts.

    A sample has one row from each of that many strata of equal weight.
    """
    size = sample_size if len(rows.X) > most_unsampled_rows(sample_size) else 0
    # Each call of the generator takes long to compile, so one serves both.
    numbers = 1 - jax.random.uniform(key, (size + math.prod(shape),), rows.X.dtype)
    draws = numbers[size:].reshape(shape)
    last = jnp.where(rows.weights > 0, jnp.arange(len(rows.X)), 0).max()
    if not size:
        return Points(clean(rows.X), rows.weights, rows.shift, last), draws
    fractions = (jnp.arange(size, dtype=numbers.dtype) + numbers[:size]) / size
    sample = clean(rows.X[pick_rows(rows.weights, fractions, last)])
    weights = jnp.ones(size, rows.weights.dtype)
    return Points(sample, weights, rows.shift, jnp.array(size - 1)), draws


def compete(
    restart: Callable[[PyTree, PyTree], tuple[T, Array]],
    draws: PyTree,
    shared: PyTree,
    lanes: int,
    devices: Devices = (),
) -> tuple[T, Array]:
    """Run ``restart(its draws, shared)``, about ``lanes`` at once, to its end and its loss.

    It gives the end with the least loss, and every loss. ``restart`` must close over no tracer.
    """
    ends, losses = map_lanes(in_chunks(restart, lanes), draws, shared, devices)
    winner = jnp.where(jnp.isnan(losses), jnp.inf, losses).argmin()
    return jax.tree.map(lambda leaf: leaf[winner], ends), losses

"""The training rows as the grower reads them, and passes over those that lie in some nodes."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml.core.blocks import block_rows
from jaxml.core.checks import clean
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import Data
from jaxml.core.lanes import while_any_lane
from jaxml.models.tree._bins import binned
from jaxml.models.tree._config import Config

T = TypeVar("T")


class BinnedTable(NamedTuple):
    """The rows, their bins and their cleaned weights; ``y`` has the shape ``(n, targets)``."""

    X: Array
    codes: Array
    y: Array
    weights: Array

    @classmethod
    def of(cls, data: Data, config: Config) -> "BinnedTable":
        """Bad values are made harmless; the checks report them."""
        weights = zero_if_bad(data.weights)
        y = clean(data.y).reshape(len(data.X), -1)
        if config.n_classes is not None:
            # A label indexes a histogram with no check of bounds.
            y = jnp.clip(y, 0, config.n_classes - 1)
        codes = binned(data.X, weights, config.n_categories, config.bins)
        return cls(data.X, codes, y, weights)


class Amounts(NamedTuple):
    """What some rows add to the channels, in integers.

    Attributes:
        labels: None for regression.
        targets: Each weighted target, on the first axis; None for classification.
    """

    weights: Array
    labels: Array | None
    targets: Array | None

    def by_channel(self) -> list[tuple[Array | int, Array]]:
        """Pairs of a channel, or each row's own, and the amounts that go to it."""
        if self.labels is not None:
            return [(self.labels, self.weights)]
        assert self.targets is not None
        return list(enumerate([self.weights, *self.targets]))

    def spread(self, channels: int) -> Array:
        """Shape ``(channels, rows)``."""
        if self.labels is not None:
            return jnp.where(jnp.arange(channels)[:, None] == self.labels, self.weights, 0)
        assert self.targets is not None
        return jnp.concatenate([self.weights[None], self.targets])


def rows_by_slot(slots: Array, count: int) -> Array:
    """How many rows have each slot from 0 to ``count - 1``."""
    return jnp.zeros(count, jnp.int32).at[slots].add(1, mode="drop", wrap_negative_indices=False)


class NodeBatch(NamedTuple):
    """The rows that lie in a batch of nodes.

    Attributes:
        rows: Their numbers, in the first ``length`` entries. The rest are out of range.
        slots: For every row of the table, its node's place in the batch.
        is_short: Whether ``rows`` is one block, which can be sorted.
    """

    rows: Array
    length: Array
    slots: Array
    is_short: bool

    @classmethod
    def of(cls, slots: Array, size: ArrayLike, most_rows: int | None = None) -> "NodeBatch":
        """The rows whose slot is from 0 to ``size - 1``. With ``most_rows`` it is short."""
        n = len(slots)
        inside = (slots >= 0) & (slots < size)
        running_count = jnp.cumsum(inside, dtype=jnp.int32)
        places = jnp.where(inside, running_count - 1, n)
        numbers = jnp.arange(n, dtype=jnp.int32)
        rows = jnp.full(most_rows or n, n, jnp.int32).at[places].set(numbers, mode="drop")
        return cls(rows, running_count[-1], slots, most_rows is not None)

    def block(self, table: BinnedTable, rows: Array) -> tuple[Array, BinnedTable]:
        """These rows' slots and table. Those out of range are filler, of weight 0."""
        is_real = rows < len(self.slots)
        block = jax.tree.map(lambda x: x[rows], table)
        block = block._replace(weights=jnp.where(is_real, block.weights, 0))
        return jnp.where(is_real, self.slots[rows], 0), block

    def fold(
        self, table: BinnedTable, add: Callable[[T, Array, Array, BinnedTable], T], total: T
    ) -> T:
        """``add(total, rows, slots, their table)`` for each block."""
        n = len(self.rows)
        size = block_rows(table.X.shape[1])
        if self.is_short or n <= size:
            return add(total, self.rows, *self.block(table, self.rows))

        def unfinished(state: tuple[Array, T]) -> Array:
            first, _ = state
            return first < self.length

        def add_block(state: tuple[Array, T]) -> tuple[Array, T]:
            first, total = state
            # The last block overlaps the one before, and its repeated rows become filler.
            start = jnp.minimum(first, n - size)
            rows = lax.dynamic_slice_in_dim(self.rows, start, size)
            rows = jnp.where(start + jnp.arange(size) >= first, rows, n)
            return first + size, add(total, rows, *self.block(table, rows))

        _, total = while_any_lane(unfinished, add_block, (jnp.int32(0), total))
        return total

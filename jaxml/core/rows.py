"""A weighted table as solvers read it: cleaned and shifted, a block at a time."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.checks import clean
from jaxml.core.devices import shard_count
from jaxml.core.implicit import zero_if_bad
from jaxml.core.inputs import Data
from jaxml.core.lanes import pool
from jaxml.core.linalg import matmul, or_one
from jaxml.core.sparse.table import AnyTable, SparseTable, map_entries

T = TypeVar("T")

_MOST_SCANNED_ROWS = 4096
_MOST_ACCUMULATED_ROWS = 2**18
_SWAMPING_OFFSET = 30


class Rows(NamedTuple):
    """Rows ready for weighted means.

    Attributes:
        X: The table as given. It is never copied, masked or centred as a whole.
        y: The targets, cleaned, or None.
        weights: Relative to the largest, so that equal weights sum without rounding.
        total: The sum of ``weights``.
        unit: The user's weight that 1 stands for.
        shift: What to subtract from each row of ``X``.
    """

    X: Array
    y: Array
    weights: Array
    total: Array
    unit: Array
    shift: Array

    @classmethod
    def of(cls, data: Data) -> "Rows":
        """Unshifted rows. Bad values are made harmless; the checks report them."""
        weights = zero_if_bad(data.weights)
        largest = lax.stop_gradient(weights).max()
        unit = or_one(largest)
        weights = weights / unit
        total = or_one(weights.sum())
        y = jax.tree.map(clean, data.y)
        return cls(data.X, y, weights, total, unit, jnp.zeros(data.X.shape[1], data.X.dtype))

    def per_row(self, lam: Array) -> Array:
        """A penalty's strength against the mean loss: ``lam / m``."""
        return zero_if_bad(lam) / self.unit / self.total

    def cells(self, x: AnyTable) -> AnyTable:
        """Some of the rows, or all, as a solver reads them."""
        return shifted_cells(x, self.shift)

    def mean(self, function: Callable[[Array, Array, Array], T], width: int = 1) -> T:
        """The weighted mean, from a ``function(x, y, w)`` that gives a block's weighted sum."""

        def of_block(w: Array, x: Array, y: Array) -> T:
            return function(self.cells(x), y, w)

        block = block_rows(max(width, self.X.shape[1]))
        sums = row_sum(of_block, self.weights, self.X, self.y, block=block)
        return jax.tree.map(lambda x: x / self.total, sums)

    def pooled(self) -> "Rows":
        """The rows under the mean weights of all lanes that share ``X``."""
        weights = pool(lax.stop_gradient(self.weights), sharing=lax.stop_gradient(self.X))
        return self._replace(weights=weights, total=or_one(weights.sum()))

    def typical(self, values: Array | SparseTable) -> Array:
        """A value near the middle of each column: the median of nine rows.

        Unlike a mean it ignores an outlier, and subtracting it leaves a constant column exactly 0.
        """
        weights, values = lax.stop_gradient((self.weights, values))
        fractions = (jnp.arange(9, dtype=weights.dtype) + 0.5) / 9
        picked = _quickest_picker(weights)(weights, fractions)
        if not isinstance(values, SparseTable):
            return middle(clean(values[picked]))
        few = jax.nn.one_hot(picked, len(values), dtype=values.dtype) @ clean(values)
        usual = middle(few)
        # A column that is full only in the rows that have weight may be shifted too. That misreads
        # the others, so it is done only where the offset would swamp the rest.
        spread = jnp.ptp(few, axis=0)
        is_far = (spread > 0) & (jnp.abs(usual) > _SWAMPING_OFFSET * spread)
        return jnp.where(values.is_full | (is_far & ~values.has_zeros(weights > 0)), usual, 0)

    def shifted(self) -> "Rows":
        """Shifted to this lane's own middle. Lanes that differ in weights then share no product."""
        return self._replace(shift=self.typical(self.X))

    def centred(self) -> "Rows":
        """Shifted to this lane's own mean. A constant column becomes exactly 0."""
        near = self.shifted()
        mean = lax.stop_gradient(near).mean(lambda x, _, w: matmul(w, x))
        if isinstance(self.X, SparseTable):
            mean = jnp.where(self.X.is_full, mean, 0)
        return near._replace(shift=near.shift + mean)

    def spread(self) -> Array:
        """A normal column's standard deviation, but about the size of a sparse column's entries."""
        squares, sizes = self.mean(lambda x, _, w: (matmul(w, x * x), matmul(w, jnp.abs(x))))
        # For a standard normal column, the mean size is 0.8 and the mean square is 1.
        return 0.8 * squares / or_one(sizes)

    def shifted_together(self) -> "Rows":
        """Shifted once for all lanes that share ``X``, which keeps their pass one product."""
        return self._replace(shift=self.pooled().typical(self.X))


def shifted_cells(x: AnyTable, shift: Array) -> AnyTable:
    """Cleaned, and less the ``shift``, which for a sparse table is 0 outside its full columns."""
    return map_entries(lambda cells, shift: clean(cells) - shift, x, [shift])


def middle(few: Array) -> Array:
    """The median of a few rows, without a sort."""
    rank = jnp.sum(few[:, None] > few, axis=1)
    in_lower_half = rank <= len(few) // 2
    return jnp.where(in_lower_half, few, -jnp.inf).max(axis=0)


def pick_rows(weights: Array, fractions: Array, last: Array | int = -1) -> Array:
    """The rows found at these fractions, in (0, 1], of the way through the total weight.

    No row after the ``last`` has weight. Given that, padding cannot change the total's rounding,
    and with it a pick.
    """
    shards = shard_count(weights)
    cumulative = jnp.cumsum(weights.reshape(shards, -1), axis=1)
    if shards == 1:
        picked = jnp.searchsorted(cumulative[0], fractions * cumulative[0, last])
    else:
        # Each device counts its own rows that come before, so that none needs the others'.
        ends = jnp.cumsum(cumulative[:, -1])
        starts = ends - cumulative[:, -1]
        targets = fractions * ends[-1] - starts[:, None]
        picked = jax.vmap(jnp.searchsorted)(cumulative, targets).sum(axis=0, dtype=jnp.int32)
        picked = jnp.minimum(picked, len(weights) - 1)
    # A parallel cumsum can rise by rounding at a row of weight 0, which must never be picked.
    return jnp.where(weights[picked] > 0, picked, weights.argmax())


def _quickest_picker(weights: Array) -> Callable[[Array, Array], Array]:
    if shard_count(weights) > 1:
        return pick_rows
    if len(weights) <= _MOST_SCANNED_ROWS:
        return _pick_by_scanning
    return _pick_in_two_steps if len(weights) > _MOST_ACCUMULATED_ROWS else pick_rows


def _in_square(weights: Array) -> Array:
    side = math.isqrt(len(weights) - 1) + 1
    return jnp.pad(weights, (0, side**2 - len(weights))).reshape(side, side)


def _pick_in_two_steps(weights: Array, fractions: Array) -> Array:
    """``pick_rows`` for a long table: first a stretch of rows by its total, then a row of that."""
    square = _in_square(weights)
    totals = square.sum(axis=1)
    lines = pick_rows(totals, fractions)
    ends = jnp.cumsum(totals)
    within = 1 - (ends[lines] - fractions * ends[-1]) / or_one(totals[lines])
    return lines * len(square) + jax.vmap(pick_rows)(square[lines], jnp.clip(within, 0, 1))


def _pick_by_scanning(weights: Array, fractions: Array) -> Array:
    """``pick_rows`` for a small table, in a third of the kernels that cumsum and a search take."""
    square = _in_square(weights)
    up_to = np.triu(np.ones(square.shape, weights.dtype))
    within_lines = matmul(square, up_to)
    before_lines = matmul(within_lines[:, -1], np.triu(up_to, 1))
    cumulative = (before_lines[:, None] + within_lines).ravel()
    reached = cumulative[: len(weights)] >= fractions[:, None] * cumulative[-1]
    # On a CPU, the least of some floats is found many times sooner than an argmax.
    places = jnp.arange(len(weights), dtype=weights.dtype)
    first = jnp.where(reached & (weights > 0), places, len(weights)).min(axis=1)
    return first.astype(jnp.int32) % len(weights)


def weigh(weights: Array, values: Array) -> Array:
    """``weights * values``, where a row of weight 0 gives 0 even if its value overflowed.

    Finite values are left alone, as the derivative with respect to a zero weight needs them.
    """
    largest = jnp.finfo(values.dtype).max
    return weights * jnp.clip(values, -largest, largest)

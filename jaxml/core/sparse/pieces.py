"""The rows, or the columns, of a sparse table, each cut into pieces of one length.

A *line* is a row or a column. Pieces make the work regular however uneven the lines are. A product
gathers whole rows of a ``(places, lanes)`` matrix, so lanes share every index that is read.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxml.core.runs import run_sums

# The place of a slot that holds no entry. Its value is always 0.
VACANT = np.iinfo(np.int32).max
# A CPU adds a long line's pieces in runs of this many, which keeps a float32 sum accurate.
_RUN = 256
# Several lanes are quicker there in whole vector registers.
_VECTOR = 8


class Pieces(NamedTuple):
    """Shapes ``(pieces, length)``, the same, and ``(pieces,)``.

    Attributes:
        places: Where each entry lies along its line.
        lines: The line of each piece, in rising order.
    """

    values: Array
    places: Array
    lines: Array

    @property
    def length(self) -> int:
        """The slots in a piece."""
        return self.places.shape[1]

    @property
    def is_stored(self) -> Array:
        """Which slots hold an entry."""
        return self.places != VACANT

    def at_places(self, vector: Array) -> Array:
        """For each slot, the entry of ``vector`` at its place."""
        return _take(vector, self.places)

    def at_lines(self, vector: Array) -> Array:
        """For each piece, the entry of ``vector`` at its line: shape ``(pieces, 1)``."""
        return _take(vector, self.lines)[:, None]

    def holding(self, values: Array) -> "Pieces":
        """The same entries, with other values."""
        return self._replace(values=jnp.where(self.is_stored, values, 0))


def product(pieces: Pieces, crosswise: Pieces, matrix: Array, count: int) -> Array:
    """Each of ``count`` lines times a ``(places, lanes)`` matrix: shape ``(count, lanes)``.

    ``crosswise`` holds the same entries by the other axis. With it, the derivative is one more
    such product, where that of a plain gather would be a slow scatter.
    """
    return _PRODUCT.bind(*pieces, *crosswise, matrix, count=count)


def _take(array: Array, indices: Array) -> Array:
    return jnp.take(array, indices, axis=0, mode="clip")


def _split(operands: Sequence[Array]) -> tuple[Pieces, Pieces, Array]:
    return Pieces(*operands[:3]), Pieces(*operands[3:6]), operands[6]


def _multiply(*operands: Array, count: int, on_cpu: bool) -> Array:
    pieces, _, matrix = _split(operands)
    if not on_cpu:
        return _gather_and_add(pieces, lax.optimization_barrier(matrix), count, run_sums)
    # A CPU's compiler would fuse whatever makes the matrix into each gather, and so repeat it for
    # every entry. It fuses across a barrier, but not into a branch.
    lanes = matrix.shape[1]
    spare = -lanes % _VECTOR if lanes > 4 else 0
    matrix = jnp.pad(matrix, ((0, 0), (0, spare)))
    result = lax.cond(
        pieces.lines[0] >= 0,
        lambda: _gather_and_add(pieces, matrix, count, _add_by_scatter),
        lambda: jnp.zeros((count, lanes + spare), matrix.dtype),
    )
    return result[:, :lanes]


def _gather_and_add(
    pieces: Pieces, matrix: Array, count: int, add_up: Callable[[Array, Array, int, int], Array]
) -> Array:
    # Written out, the gathers fuse into one loop. A sum over an axis is twenty times slower.
    terms = [
        pieces.values[:, slot, None] * _take(matrix, pieces.places[:, slot])
        for slot in range(pieces.length)
    ]
    by_piece = functools.reduce(jnp.add, terms)
    longest = math.ceil(len(matrix) / pieces.length)
    return add_up(by_piece, pieces.lines, count, longest)


def _add_by_scatter(by_piece: Array, lines: Array, count: int, longest: int) -> Array:
    if longest <= 16 * _RUN:
        return jax.ops.segment_sum(by_piece, lines, count)
    runs = lines + jnp.arange(len(lines), dtype=lines.dtype) // _RUN
    most_runs = count + len(lines) // _RUN
    line_of_run = jnp.zeros(most_runs, lines.dtype).at[runs].set(lines)
    by_run = jax.ops.segment_sum(by_piece, runs, most_runs)
    return jax.ops.segment_sum(by_run, line_of_run, count)


def _result_type(*operands: ShapedArray, count: int) -> ShapedArray:
    matrix = operands[-1]
    return matrix.update(shape=(count, matrix.shape[1]), weak_type=False)


def _batched(
    operands: Sequence[Array], axes: Sequence[int | None], count: int
) -> tuple[Array, int]:
    """Lanes that share the table join the matrix's columns. Other tables take turns."""
    pieces, crosswise, matrix = _split(operands)
    *table_axes, matrix_axis = axes
    if matrix_axis is not None and all(axis is None for axis in table_axes):
        stacked = jnp.moveaxis(matrix, matrix_axis, 1)
        result = product(pieces, crosswise, stacked.reshape(len(stacked), -1), count)
        return result.reshape(count, *stacked.shape[1:]), 1

    varying = {
        i: jnp.moveaxis(operands[i], axis, 0) for i, axis in enumerate(axes) if axis is not None
    }

    def one_table(own: dict[int, Array]) -> Array:
        return product(*_split([own.get(i, x) for i, x in enumerate(operands)]), count)

    return lax.map(one_table, varying), 0


def _jvp(operands: Sequence[Array], changes: Sequence[Array], count: int) -> tuple[Array, Array]:
    pieces, crosswise, matrix = _split(operands)
    pieces_change, crosswise_change, matrix_change = _split(changes)
    parts = []
    if not isinstance(matrix_change, ad.Zero):
        parts.append(product(pieces, crosswise, matrix_change, count))
    if not all(isinstance(x.values, ad.Zero) for x in (pieces_change, crosswise_change)):
        moved = pieces._replace(values=ad.instantiate_zeros(pieces_change.values))
        moved_crosswise = crosswise._replace(values=ad.instantiate_zeros(crosswise_change.values))
        parts.append(product(moved, moved_crosswise, matrix, count))
    return product(pieces, crosswise, matrix, count), functools.reduce(jnp.add, parts)


def _transposed(cotangent: Array, *operands: Array, count: int) -> list[Array | None]:
    pieces, crosswise, matrix = _split(operands)
    cotangent = ad.instantiate_zeros(cotangent)
    cotangents: list[Array | None] = [None] * len(operands)
    if isinstance(matrix, ad.UndefinedPrimal):
        cotangents[-1] = product(crosswise, pieces, cotangent, matrix.aval.shape[0])
    elif isinstance(pieces.values, ad.UndefinedPrimal):
        # The two layouts hold one table, so this one takes the whole of its derivative.
        of_line = _take(cotangent, pieces.lines)
        by_slot = [
            jnp.sum(of_line * _take(matrix, pieces.places[:, slot]), axis=1)
            for slot in range(pieces.length)
        ]
        cotangents[0] = jnp.where(pieces.is_stored, jnp.stack(by_slot, axis=1), 0)
    return cotangents


# Only a primitive can have both a rule for vmap and one for reverse-mode derivatives.
_PRODUCT = Primitive("jaxml_sparse_product")
_PRODUCT.def_abstract_eval(_result_type)
_PRODUCT.def_impl(jax.jit(_PRODUCT.bind, static_argnames="count"))
batching.primitive_batchers[_PRODUCT] = _batched
ad.primitive_jvps[_PRODUCT] = _jvp
ad.primitive_transposes[_PRODUCT] = _transposed
for _platform in (None, "cpu"):
    _lowered = functools.partial(_multiply, on_cpu=_platform == "cpu")
    mlir.register_lowering(_PRODUCT, mlir.lower_fun(_lowered, multiple_results=False), _platform)

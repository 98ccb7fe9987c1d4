"""The triangular factor of a table, by Householder QR of each block of rows or more quickly.

``R.T @ R`` is the table's matrix of products, but ``R`` keeps the digits that squaring would lose.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import programs
from jaxml.core.blocks import add_trees, block_rows, row_sum
from jaxml.core.checks import all_finite, clean
from jaxml.core.inputs import Data
from jaxml.core.lanes import lane_by_lane
from jaxml.core.linalg import einsum, epsilon, matmul, whitener
from jaxml.core.rows import Rows


def row_triangle(rows: Rows, centre: bool) -> tuple[Array, Array]:
    """``R`` for the mean products of ``(1, x - shift, y - shift)``, and that shift.

    Eliminating the leading column of ones centres the others. Without ``centre`` there is no such
    column and the shift is 0. ``rows.y`` is a matrix, or None.
    """
    shift = _shift(rows, centre)
    width = len(shift) + centre

    def factor(v: Array) -> Array:
        return jnp.linalg.qr(jnp.pad(v, ((0, max(width - len(v), 0)), (0, 0))), mode="r")

    def merge(a: Array, b: Array) -> Array:
        return factor(jnp.concatenate([a, b]))

    size = max(block_rows(width), 8 * width)
    return _over_blocks(factor, rows, shift, centre, size, merge) / jnp.sqrt(rows.total), shift


def quick_triangle(rows: Rows, centre: bool) -> tuple[Array, Array]:
    """``row_triangle`` by matrix products, which is faster, unless columns are near dependence.

    The Cholesky factor of the products whitens the rows roughly. The whitened rows' products are
    then near the identity, and so lose nothing; their factor corrects the first.
    """
    shift = _shift(rows, centre)
    size = block_rows(len(shift) + centre)

    def products(change: Callable[[Array], Array]) -> Array:
        def block(v: Array) -> Array:
            return einsum("ni,nj->ij", change(v), change(v))

        return _over_blocks(block, rows, shift, centre, size, add_trees) / rows.total

    first = products(lambda v: v)
    absent = jnp.diag(jnp.diagonal(first) == 0)
    white, rough = whitener(first + absent), jnp.linalg.cholesky(first + absent, upper=True)
    second = products(lambda v: matmul(v, white)) + absent
    quick = matmul(jnp.linalg.cholesky(second, upper=True), rough) * ~absent
    # How far the first factor magnifies rounding. It is NaN if there was none.
    magnification = jnp.sum(white**2 * jnp.diagonal(first)[:, None])
    doubtful = ~(magnification * epsilon(first) < 0.01) | ~all_finite(quick)
    exact = lane_by_lane(doubtful, lambda rows: row_triangle(rows, centre)[0], quick, rows)
    return exact, shift


def _shift(rows: Rows, centre: bool) -> Array:
    return jnp.concatenate([rows.typical(x) for x in (rows.X, rows.y) if x is not None]) * centre


def _over_blocks(
    function: Callable, rows: Rows, shift: Array, centre: bool, size: int, add: Callable
) -> Array:
    def block(w: Array, *parts: Any) -> Array:
        v = clean(jnp.concatenate([x for x in parts if x is not None], axis=1)) - shift
        v = jnp.pad(v, ((0, 0), (int(centre), 0)), constant_values=1)
        return function(v * jnp.sqrt(w)[:, None])

    return row_sum(block, rows.weights, rows.X, rows.y, block=size, add=add)


class Summary(NamedTuple):
    """A factor of the summed products of many chunks, kept by the host in float64."""

    R: np.ndarray
    shift: np.ndarray
    weight: float

    @classmethod
    def empty(cls, columns: int, centre: bool) -> "Summary":
        """Of no rows."""
        return cls(np.zeros((columns + centre,) * 2), np.zeros(columns), 0.0)

    def joined(self, part: tuple[Array, Array, Array]) -> "Summary":
        """With one more chunk's ``summarise``."""
        R, shift, weight = (np.array(x, np.float64) for x in part)
        origin = self.shift if self.weight else shift
        if len(R) > len(shift):
            R[0, 1:] += R[0, 0] * (shift - origin)
        stacked = np.concatenate([self.R, R * np.sqrt(weight)])
        return Summary(
            np.asarray(np.linalg.qr(stacked, mode="r")), origin, self.weight + float(weight)
        )

    def centred(self) -> tuple[np.ndarray, np.ndarray]:
        """The factor of the mean products about the mean, and the mean; about 0 if uncentred."""
        R = self.R / np.sqrt(self.weight)
        if len(R) == len(self.shift):
            return R, self.shift
        return R[1:, 1:], self.shift + R[0, 1:] / R[0, 0]


@programs.program
def summarise(data: Data, centre: bool) -> tuple[Array, Array, Array]:
    """One chunk's factor, shift and weight."""
    rows = Rows.of(data._replace(y=None if data.y is None else data.y.reshape(len(data.y), -1)))
    return *quick_triangle(rows, centre), rows.total * rows.unit

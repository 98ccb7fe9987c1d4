"""The triangular factor of a table, by Householder QR of each block of rows.

``R.T @ R`` is the table's matrix of products, but ``R`` keeps the digits that squaring would lose.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.checks import clean
from jaxml.core.inputs import Data
from jaxml.core.rows import Rows


def row_triangle(rows: Rows, centre: bool) -> tuple[Array, Array]:
    """``R`` for the mean products of ``(1, x - shift, y - shift)``, and that shift.

    Eliminating the leading column of ones centres the others. Without ``centre`` there is no such
    column and the shift is 0. ``rows.y`` is a matrix, or None.
    """
    tables = [table for table in (rows.X, rows.y) if table is not None]
    shift = jnp.concatenate([rows.typical(table) for table in tables]) * centre
    width = len(shift) + centre

    def block(w: Array, *parts: Array) -> Array:
        v = clean(jnp.concatenate(parts, axis=1)) - shift
        v = jnp.pad(v, ((0, 0), (int(centre), 0)), constant_values=1) * jnp.sqrt(w)[:, None]
        return jnp.linalg.qr(jnp.pad(v, ((0, max(width - len(v), 0)), (0, 0))), mode="r")

    def merge(a: Array, b: Array) -> Array:
        return jnp.linalg.qr(jnp.concatenate([a, b]), mode="r")

    size = max(block_rows(width), 8 * width)
    full = row_sum(block, rows.weights, *tables, block=size, add=merge)
    return full / jnp.sqrt(rows.total), shift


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
        return Summary(np.linalg.qr(stacked, mode="r"), origin, self.weight + float(weight))

    def centred(self) -> tuple[np.ndarray, np.ndarray]:
        """The factor of the mean products about the mean, and the mean; about 0 if uncentred."""
        R = self.R / np.sqrt(self.weight)
        if len(R) == len(self.shift):
            return R, self.shift
        return R[1:, 1:], self.shift + R[0, 1:] / R[0, 0]


@jax.jit(static_argnums=1)
def summarise(data: Data, centre: bool) -> tuple[Array, Array, Array]:
    """One chunk's factor, shift and weight."""
    rows = Rows.of(data._replace(y=None if data.y is None else data.y.reshape(len(data.y), -1)))
    return *row_triangle(rows, centre), rows.total * rows.unit

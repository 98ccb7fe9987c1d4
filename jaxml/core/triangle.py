"""The triangular factor of a table, by Householder QR of each block of rows or more quickly.

``R.T @ R`` is the table's matrix of products, but ``R`` keeps the digits that squaring would lose.
"""

from collections.abc import Callable
from typing import NamedTuple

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
    width = _width(len(shift), centre)

    def factor(block: Array) -> Array:
        missing_rows = max(width - len(block), 0)
        return jnp.linalg.qr(jnp.pad(block, ((0, missing_rows), (0, 0))), mode="r")

    def merge(a: Array, b: Array) -> Array:
        return factor(jnp.concatenate([a, b]))

    size = max(block_rows(width), 8 * width)
    R = _over_blocks(factor, rows, shift, centre, size, merge)
    return R / jnp.sqrt(rows.total), shift


def quick_triangle(rows: Rows, centre: bool) -> tuple[Array, Array]:
    """``row_triangle`` by matrix products, which is faster, unless columns are near dependence.

    The Cholesky factor of the products whitens the rows roughly. The whitened rows' products are
    then near the identity, and so lose nothing; their factor corrects the first.
    """
    shift = _shift(rows, centre)
    size = block_rows(_width(len(shift), centre))

    def mean_products(transform: Callable[[Array], Array]) -> Array:
        def of_block(block: Array) -> Array:
            transformed = transform(block)
            return einsum("ni,nj->ij", transformed, transformed)

        return _over_blocks(of_block, rows, shift, centre, size, add_trees) / rows.total

    products = mean_products(lambda block: block)
    # A column of zeros gets a pivot of 1 so that the factors exist, and loses it at the end.
    absent = jnp.diag(jnp.diagonal(products) == 0)
    whitening = whitener(jnp.where(absent, 1, products))
    rough = jnp.linalg.cholesky(jnp.where(absent, 1, products), upper=True)
    whitened_products = mean_products(lambda block: matmul(block, whitening))
    correction = jnp.linalg.cholesky(jnp.where(absent, 1, whitened_products), upper=True)
    quick = jnp.where(absent, 0, matmul(correction, rough))

    def by_householder(rows: Rows) -> Array:
        R, _ = row_triangle(rows, centre)
        return R

    # How far the first factor magnifies rounding. It is NaN if there was none.
    magnification = jnp.sum(whitening**2 * jnp.diagonal(products)[:, None])
    trusted = (magnification * epsilon(products) < 0.01) & all_finite(quick)
    return lane_by_lane(~trusted, by_householder, quick, rows), shift


def _width(columns: int, centre: bool) -> int:
    """With the column of ones, if there is one."""
    return columns + 1 if centre else columns


def _shift(rows: Rows, centre: bool) -> Array:
    typical = jnp.concatenate([rows.typical(x) for x in (rows.X, rows.y) if x is not None])
    return typical if centre else jnp.zeros_like(typical)


def _over_blocks(
    function: Callable[[Array], Array],
    rows: Rows,
    shift: Array,
    centre: bool,
    size: int,
    add: Callable[[Array, Array], Array],
) -> Array:
    """Add up ``function`` of each block of the shifted, weighted rows."""

    def of_block(w: Array, x: Array, y: Array | None) -> Array:
        block = x if y is None else jnp.concatenate([x, y], axis=1)
        block = clean(block) - shift
        if centre:
            block = jnp.pad(block, ((0, 0), (1, 0)), constant_values=1)
        return function(block * jnp.sqrt(w)[:, None])

    return row_sum(of_block, rows.weights, rows.X, rows.y, block=size, add=add)


class Summary(NamedTuple):
    """A factor of the summed products of many chunks, kept by the host in float64."""

    R: np.ndarray
    shift: np.ndarray
    weight: float

    @classmethod
    def empty(cls, columns: int, centre: bool) -> "Summary":
        """Of no rows."""
        width = _width(columns, centre)
        return cls(np.zeros((width, width)), np.zeros(columns), 0.0)

    def joined(self, part: tuple[Array, Array, Array]) -> "Summary":
        """With one more chunk's ``summarise``."""
        R, shift, weight = (np.array(x, np.float64) for x in part)
        origin = self.shift if self.weight else shift
        is_centred = len(R) > len(shift)
        if is_centred:
            # Only the row of the column of ones changes with the shift.
            R[0, 1:] += R[0, 0] * (shift - origin)
        stacked = np.concatenate([self.R, R * np.sqrt(weight)])
        merged = np.asarray(np.linalg.qr(stacked, mode="r"))
        return Summary(merged, origin, self.weight + float(weight))

    def centred(self) -> tuple[np.ndarray, np.ndarray]:
        """The factor of the mean products about the mean, and the mean; about 0 if uncentred."""
        R = self.R / np.sqrt(self.weight)
        if len(R) == len(self.shift):
            return R, self.shift
        return R[1:, 1:], self.shift + R[0, 1:] / R[0, 0]


@programs.program
def summarise(data: Data, centre: bool) -> tuple[Array, Array, Array]:
    """One chunk's factor, shift and weight."""
    if data.y is not None:
        data = data._replace(y=data.y.reshape(len(data.y), -1))
    rows = Rows.of(data)
    R, shift = quick_triangle(rows, centre)
    return R, shift, rows.total * rows.unit

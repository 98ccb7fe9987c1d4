"""The triangular factor of a table, by Householder QR of each block of rows or more quickly.

``R.T @ R`` is the table's matrix of products, but ``R`` keeps the digits that squaring would lose.

The targets' products with each other are not kept, as they would grow with the square of their
number. Under the rows of the columns' triangle, one last row holds what the columns leave
unexplained of each target, as a length.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import programs
from jaxml.core.blocks import add_trees, block_rows, row_sum
from jaxml.core.checks import all_finite, clean
from jaxml.core.inputs import Data
from jaxml.core.lanes import lane_by_lane
from jaxml.core.linalg import einsum, epsilon, matmul, whitener
from jaxml.core.padding import bucket
from jaxml.core.rows import Rows

A = TypeVar("A", Array, np.ndarray)


def factor_beside(table: A, targets: int) -> A:
    """The factor of a table whose last columns are targets, by NumPy or JAX as the table is."""
    on_host = isinstance(table, np.ndarray)
    library = np if on_host else jnp
    multiply = np.matmul if on_host else matmul
    columns = table.shape[1] - targets
    # While the targets are few, it is quicker to factor them too than to form the basis.
    are_few = targets <= columns
    missing_rows = max((columns + targets if are_few else columns) - len(table), 0)
    table = library.pad(table, ((0, missing_rows), (0, 0)))
    if are_few:
        return _without_target_products(library.linalg.qr(table, mode="r"), targets)
    basis, R = library.linalg.qr(table[:, :columns])
    explained = multiply(basis.T, table[:, columns:])
    unexplained = table[:, columns:] - multiply(basis, explained)
    return _above_lengths(library.concatenate([R, explained], axis=1), unexplained)


def _without_target_products(triangle: A, targets: int) -> A:
    if targets <= 1:
        return triangle
    return _above_lengths(triangle[:-targets], triangle[-targets:, -targets:])


def _above_lengths(top: A, unexplained: A) -> A:
    library = np if isinstance(top, np.ndarray) else jnp
    lengths = library.linalg.norm(unexplained, axis=0, keepdims=True)
    return library.concatenate([top, library.pad(lengths, ((0, 0), (len(top), 0)))])


def row_triangle(rows: Rows, centre: bool) -> tuple[Array, Array]:
    """``R`` for the mean products of ``(1, x - shift, y - shift)``, and that shift.

    Eliminating the leading column of ones centres the others. Without ``centre`` there is no such
    column and the shift is 0. ``rows.y`` is a matrix, or None.
    """
    shift = _shift(rows, centre)
    targets = _count_targets(rows)
    columns = _width(rows.X.shape[1], centre)
    width = columns + min(targets, columns)

    def factor(block: Array) -> Array:
        return factor_beside(block, targets)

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
    targets = _count_targets(rows)
    if targets > _width(rows.X.shape[1], centre):
        return row_triangle(rows, centre)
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
    quick = _without_target_products(quick, targets)
    return lane_by_lane(~trusted, by_householder, quick, rows), shift


def _count_targets(rows: Rows) -> int:
    return 0 if rows.y is None else rows.y.shape[1]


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
        return function(_shifted_block(w, x, y, shift, centre))

    return row_sum(of_block, rows.weights, rows.X, rows.y, block=size, add=add)


def _shifted_block(w: Array, x: Array, y: Array | None, shift: Array, centre: bool) -> Array:
    block = x if y is None else jnp.concatenate([x, y], axis=1)
    block = clean(block) - shift
    if centre:
        block = jnp.pad(block, ((0, 0), (1, 0)), constant_values=1)
    return block * jnp.sqrt(w)[:, None]


class Summary(NamedTuple):
    """A factor of the summed products of many chunks, kept by the host in float64."""

    R: np.ndarray
    shift: np.ndarray
    weight: float

    @classmethod
    def empty(cls, columns: int, targets: int, centre: bool) -> "Summary":
        """Of no rows."""
        R = np.zeros((0, _width(columns, centre) + targets))
        return cls(R, np.zeros(columns + targets), 0.0)

    def joined(self, part: tuple[Array, Array, Array], targets: int) -> "Summary":
        """With one more chunk's ``summarise``.

        ``self.R`` may be a square triangle of columns and targets, as some checkpoints hold.
        """
        R, shift, weight = (np.array(x, np.float64) for x in part)
        origin = self.shift if self.weight else shift
        is_centred = R.shape[1] > len(shift)
        if is_centred:
            R[:, 1:] += R[:, :1] * (shift - origin)
        stacked = np.concatenate([self.R, R * np.sqrt(weight)])
        stacked = stacked[stacked.any(axis=1)]
        is_wide = len(stacked) < stacked.shape[1] - targets
        # So few rows are a smaller factor than their triangle would be.
        merged = stacked if is_wide else factor_beside(stacked, targets)
        return Summary(merged, origin, self.weight + float(weight))

    def centred(self, rows: int, targets: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The factor of the mean products about the mean, and the mean; about 0 if uncentred.

        Rows of zeros give it one shape for all like counts of ``rows`` read.
        """
        whole_height = self.R.shape[1] - targets + min(targets, 1)
        height = min(bucket(rows) + 1, whole_height)
        if rows < len(self.shift) - targets:
            # A wide table stays wide, and so takes the route that it would in memory.
            height = min(height, self.R.shape[1] - targets - 1)
        R = np.pad(self.R / np.sqrt(self.weight), ((0, max(height - len(self.R), 0)), (0, 0)))
        if R.shape[1] == len(self.shift):
            return R, self.shift
        R = _with_first_column_cleared(R)
        return R[1:, 1:], self.shift + R[0, 1:] / R[0, 0]


def _with_first_column_cleared(factor: np.ndarray) -> np.ndarray:
    """Reflected so that its first column is 0 under the first row, as one step of QR does."""
    normal = factor[:, 0].copy()
    normal[0] += np.copysign(np.linalg.norm(normal), normal[0])
    normal /= np.linalg.norm(normal)
    return factor - np.outer(2 * normal, normal @ factor)


@programs.program
def summarise(data: Data, centre: bool) -> tuple[Array, Array, Array]:
    """One chunk's factor, shift and weight."""
    if data.y is not None:
        data = data._replace(y=data.y.reshape(len(data.y), -1))
    rows = Rows.of(data)
    if len(rows.X) > rows.X.shape[1]:
        R, shift = quick_triangle(rows, centre)
    else:
        shift = _shift(rows, centre)
        R = _shifted_block(rows.weights / rows.total, rows.X, rows.y, shift, centre)
    return R, shift, rows.total * rows.unit

"""The table as the engine sees it. No other part of the engine reads a cell of it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import block_rows, row_map
from jaxml.core.checks import clean
from jaxml.core.containers import pytree
from jaxml.core.linalg import einsum, inner, matmul, or_one, row_products
from jaxml.core.rows import Rows
from jaxml.core.sparse.table import SparseTable, map_entries
from jaxml.core.types import PyTree
from jaxml.models._likelihood import Likelihood, Terms

T = TypeVar("T")

# The columns of a sparse table's Gram matrix that are found in one product.
_GRAM_COLUMNS = 16


class Slopes(NamedTuple):
    """The mean loss, its gradient, and the mean size of a row's residuals."""

    loss: Array
    by_coef: Array
    by_offset: Array
    misfit: Array


@pytree
@dataclasses.dataclass(frozen=True)
class Design:
    """Weighted means over shifted rows. ``coef`` is ``(outputs, d)``, ``offset`` ``(outputs,)``."""

    rows: Rows

    @staticmethod
    def of(rows: Rows) -> "Design":
        """The kind that suits the table."""
        if isinstance(rows.X, SparseTable):
            return SparseDesign(rows, rows.cells(rows.X))
        return Design(rows)

    @property
    def shape(self) -> tuple[int, int]:
        """The rows, padding included, and the columns."""
        n, d = self.rows.X.shape
        return n, d

    def moments(self) -> tuple[Array, Array]:
        """Each column's mean and mean square."""
        return self._mean(lambda x, _, w: (matmul(w, x), matmul(w, map_entries(jnp.square, x))))

    def gram(self) -> tuple[Array, Array]:
        """Each column's mean, and the mean product of each pair."""

        def block(x: Array, _: PyTree, w: Array) -> tuple[Array, Array]:
            return matmul(w, x), einsum("ni,nj->ij", x * w[:, None], x)

        return self.rows.mean(block)

    def scores(self, coef: Array, offset: Array) -> Array:
        """Those of every row, shape ``(outputs, n)``."""

        def of_block(x: Array) -> Array:
            return scores(coef, offset, self.rows.cells(x)).T

        return row_map(of_block, self.rows.X, block=block_rows(self.shape[1])).T

    def value_and_grad(
        self, likelihood: Likelihood, coef: Array, offset: Array, frozen: bool = False
    ) -> Slopes:
        """In one pass. By the chain rule, the gradient is the mean of ``r x`` and of ``r``.

        ``frozen`` says that it will not be differentiated, which makes the pass cheaper.
        """

        def block(x: Array, y: PyTree, w: Array) -> Slopes:
            loss, residual = finite_terms(likelihood, scores(coef, offset, x), y, w, frozen)
            weighted = w * residual
            misfit = jnp.abs(weighted).sum()
            return Slopes(inner(w, loss), matmul(weighted, x), weighted.sum(axis=1), misfit)

        return self._mean(block, width=len(coef))

    def hessian(self, likelihood: Likelihood, coef: Array, offset: Array, centre: Array) -> Array:
        """That of the mean loss, for the columns less ``centre`` and then a column of ones."""

        def block(x: Array, y: PyTree, w: Array) -> Array:
            curvature = row_curvatures(likelihood, scores(coef, offset, x), y, w)
            with_ones = jnp.pad((x - centre).T, ((0, 1), (0, 0)), constant_values=1)
            return likelihood.hessian(curvature, with_ones, w)

        return self.rows.mean(block, width=coef.size + offset.size)

    def columns(self, chosen: Array | None, centre: Array) -> Array:
        """These columns or all, less ``centre``, and a column of ones: ``(n, chosen + 1)``."""
        X = self.rows.X
        shift = self.rows.shift
        if chosen is not None:
            # Indexing each row keeps XLA from transposing the table first.
            X = jax.vmap(lambda row: row.at[chosen].get(mode="promise_in_bounds"))(X)
            shift = shift[chosen]
            centre = centre[chosen]
        return jnp.pad(clean(X) - shift - centre, ((0, 0), (0, 1)), constant_values=1)

    def _mean(self, function: Callable[[Array, PyTree, Array], T], width: int = 1) -> T:
        return self.rows.mean(function, width)


@pytree
@dataclasses.dataclass(frozen=True)
class SparseDesign(Design):
    """It has no ``hessian`` or ``columns``, so a solver works from its products alone.

    Attributes:
        cells: The table, cleaned and shifted once for all passes.
    """

    cells: SparseTable

    def gram(self) -> tuple[Array, Array]:
        shares = self.rows.weights / self.rows.total
        columns = jnp.arange(self.shape[1])

        def products_with(column: Array) -> Array:
            values = self.cells @ (columns == column).astype(shares.dtype)
            return (shares * values) @ self.cells

        return shares @ self.cells, lax.map(products_with, columns, batch_size=_GRAM_COLUMNS)

    def scores(self, coef: Array, offset: Array) -> Array:
        return scores(coef, offset, self.cells)

    def sums(self, by_row: Array) -> Array:
        """Each column's cells times ``(outputs, n)`` amounts, summed over the rows."""
        return by_row @ self.cells

    def square_sums(self, by_row: Array) -> Array:
        """The same for the squares of the cells."""
        return by_row @ map_entries(jnp.square, self.cells)

    def entries(self) -> tuple[Array, Array]:
        """For each column, the usual size of its cells that are not 0, and their share of the rows.

        The size is from a mean of square roots, so that one huge row hardly moves it.
        """
        shares = self.rows.weights / self.rows.total
        density = shares @ map_entries(lambda x: jnp.abs(jnp.sign(x)), self.cells)
        roots = shares @ map_entries(lambda x: jnp.sqrt(jnp.abs(x)), self.cells)
        return (roots / or_one(density)) ** 2, density

    def _mean(self, function: Callable[[PyTree, PyTree, Array], T], width: int = 1) -> T:
        sums = function(self.cells, self.rows.y, self.rows.weights)
        return jax.tree.map(lambda x: x / self.rows.total, sums)


def scores(coef: Array, offset: Array, x: Array | SparseTable) -> Array:
    """Shape ``(outputs, n)``."""
    return row_products(coef, x) + offset[:, None]


def row_curvatures(likelihood: Likelihood, z: Array, y: PyTree, w: Array) -> Array:
    """The likelihood's, without any overflow from a row of weight 0."""
    if likelihood.may_overflow:
        z = jnp.where(w > 0, z, likelihood.harmless_scores(y))
    return likelihood.curvature(z, y)


def finite_terms(likelihood: Likelihood, z: Array, y: PyTree, w: Array, frozen: bool) -> Terms:
    """A row of weight 0 may hold anything, and must not turn a sum into NaN."""
    if not likelihood.may_overflow:
        return likelihood.terms(z, y)
    counts = w > 0
    if not frozen:
        # The derivative with respect to a weight of 0 needs that row's true terms.
        loss, residual = likelihood.terms(*lax.stop_gradient((z, y)))
        counts |= jnp.isfinite(loss + residual.sum(axis=0))
    return likelihood.terms(jnp.where(counts, z, likelihood.harmless_scores(y)), y)

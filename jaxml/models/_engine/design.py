"""The table as the engine sees it. No other part of the engine reads a cell of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.blocks import block_rows, row_map
from jaxml.core.checks import clean
from jaxml.core.linalg import einsum, inner, matmul
from jaxml.core.rows import Rows
from jaxml.core.types import PyTree
from jaxml.models._likelihood import Likelihood, Terms


class Slopes(NamedTuple):
    """The mean loss, its gradient, and the mean size of a row's residuals."""

    loss: Array
    by_coef: Array
    by_offset: Array
    misfit: Array


class Design(NamedTuple):
    """Weighted means over shifted rows. ``coef`` is ``(outputs, d)``, ``offset`` ``(outputs,)``."""

    rows: Rows

    @property
    def shape(self) -> tuple[int, int]:
        """The rows, padding included, and the columns."""
        n, d = self.rows.X.shape
        return n, d

    def moments(self) -> tuple[Array, Array]:
        """Each column's mean and mean square."""
        return self.rows.mean(lambda x, _, w: (matmul(w, x), matmul(w, x * x)))

    def gram(self) -> tuple[Array, Array]:
        """Each column's mean, and the mean product of each pair."""

        def block(x: Array, _: PyTree, w: Array) -> tuple[Array, Array]:
            return matmul(w, x), einsum("ni,nj->ij", x * w[:, None], x)

        return self.rows.mean(block)

    def scores(self, coef: Array, offset: Array) -> Array:
        """Those of every row, shape ``(outputs, n)``."""

        def of_block(x: Array) -> Array:
            return scores(coef, offset, clean(x) - self.rows.shift).T

        return row_map(of_block, self.rows.X, block=block_rows(self.shape[1])).T

    def value_and_grad(
        self, likelihood: Likelihood, coef: Array, offset: Array, frozen: bool = False
    ) -> Slopes:
        """In one pass. By the chain rule, the gradient is the mean of ``r x`` and of ``r``.

        ``frozen`` says that it will not be differentiated, which makes the pass cheaper.
        """

        def block(x: Array, y: PyTree, w: Array) -> Slopes:
            loss, residual = _finite_terms(likelihood, scores(coef, offset, x), y, w, frozen)
            weighted = w * residual
            misfit = jnp.abs(weighted).sum()
            return Slopes(inner(w, loss), matmul(weighted, x), weighted.sum(axis=1), misfit)

        return self.rows.mean(block, width=len(coef))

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


def scores(coef: Array, offset: Array, x: Array) -> Array:
    """Shape ``(outputs, n)``: the layout in which lanes stack for free."""
    return einsum("kd,nd->kn", coef, x) + offset[:, None]


def row_curvatures(likelihood: Likelihood, z: Array, y: PyTree, w: Array) -> Array:
    """The likelihood's, without any overflow from a row of weight 0."""
    if likelihood.may_overflow:
        z = jnp.where(w > 0, z, likelihood.harmless_scores(y))
    return likelihood.curvature(z, y)


def _finite_terms(likelihood: Likelihood, z: Array, y: PyTree, w: Array, frozen: bool) -> Terms:
    """A row of weight 0 may hold anything, and must not turn a sum into NaN."""
    if not likelihood.may_overflow:
        return likelihood.terms(z, y)
    counts = w > 0
    if not frozen:
        # The derivative with respect to a weight of 0 needs that row's true terms.
        loss, residual = likelihood.terms(*lax.stop_gradient((z, y)))
        counts |= jnp.isfinite(loss + residual.sum(axis=0))
    return likelihood.terms(jnp.where(counts, z, likelihood.harmless_scores(y)), y)

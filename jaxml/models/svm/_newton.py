"""The two things that the primal solver asks of a table, dense or sparse: scores, and a step.

With ``A`` the shifted rows and then a column of ones, the step solves::

    (A.T @ diag(costs * curvature) @ A + diag(ridge)) @ step = A.T @ (costs * pull) - penalty_slope
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from jaxml.core.blocks import block_rows, row_map, row_sum
from jaxml.core.linalg import einsum, epsilon, matmul, truncated_conjugate_gradients
from jaxml.core.rows import shifted_cells
from jaxml.core.sparse.table import SparseTable, map_entries

# The share of the gradient that a step on a sparse table may leave.
_FORCING = 0.1
_MOST_INNER_STEPS = 500
# Rare columns are best left to the penalty, as in ``_engine/conjugate.py``.
_SHARE_OF_DIAGONAL = 0.01


class _Dense(NamedTuple):
    X: Array
    shift: Array

    @property
    def block(self) -> int:
        return block_rows(self.X.shape[1] + 1)

    def scores(self, coef: Array) -> Array:
        def of_block(x: Array) -> Array:
            return matmul(shifted_cells(x, self.shift), coef)

        return row_map(of_block, self.X, block=self.block)

    def solve(
        self, costs: Array, pull: Array, curvature: Array, ridge: Array, penalty_slope: Array
    ) -> Array:
        def block_sums(w: Array, x: Array, pull: Array, curvature: Array) -> tuple[Array, Array]:
            design = jnp.pad(shifted_cells(x, self.shift), ((0, 0), (0, 1)), constant_values=1)
            hessian = einsum("ni,nj->ij", design * (w * curvature)[:, None], design)
            return matmul(w * pull, design), hessian

        pulled, hessian = row_sum(block_sums, costs, self.X, pull, curvature, block=self.block)
        ridge += 16 * epsilon(ridge) * jnp.diagonal(hessian)
        lower_factor = (jnp.linalg.cholesky(hessian + jnp.diag(ridge)), True)
        return cho_solve(lower_factor, pulled - penalty_slope)


class _Sparse(NamedTuple):
    cells: SparseTable

    def scores(self, coef: Array) -> Array:
        return self.cells @ coef

    def solve(
        self, costs: Array, pull: Array, curvature: Array, ridge: Array, penalty_slope: Array
    ) -> Array:
        stiffness = costs * curvature

        def column_sums(by_row: Array, cells: SparseTable = self.cells) -> Array:
            return jnp.append(by_row @ cells, by_row.sum())

        def times(step: Array) -> Array:
            return column_sums(stiffness * (self.scores(step[:-1]) + step[-1])) + ridge * step

        diagonal = column_sums(stiffness, map_entries(jnp.square, self.cells))
        gain = 1 / (ridge + _SHARE_OF_DIAGONAL * diagonal)
        downhill = column_sums(costs * pull) - penalty_slope
        return truncated_conjugate_gradients(
            times, downhill, lambda residual: gain * residual, _FORCING, _MOST_INNER_STEPS
        ).state


def newton_table(X: Array | SparseTable, shift: Array) -> _Dense | _Sparse:
    """The rows less ``shift``."""
    return _Sparse(shifted_cells(X, shift)) if isinstance(X, SparseTable) else _Dense(X, shift)

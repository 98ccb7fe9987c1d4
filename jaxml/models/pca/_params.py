"""What a PCA learns."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.columns import Features, numbered_features
from jaxml.core.containers import STATIC, ColumnTable, Learned, container
from jaxml.core.linalg import epsilon, matmul, or_one


@container("pca.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """A projection.

    Attributes:
        components: Shape ``(k, d)``. Those past a share to ``retain`` are rows of zeros.
        mean: Shape ``(d,)``.
        variances: Along each component, shape ``(k,)``.
        whiten: Static: whether scores are scaled to unit variance.
    """

    components: Array
    mean: Array
    variances: Array
    whiten: bool = dataclasses.field(default=False, metadata=STATIC)

    def transformed(self, features: Features | None) -> Features | None:
        """One for each component."""
        return numbered_features("component", self.components.shape[-2])

    def by_column(self) -> ColumnTable:
        """Each column's mean, and its entry in each component."""
        components = np.asarray(self.components)
        headings = [f"component {number}" for number in range(len(components))]
        values = np.column_stack([self.mean, components.T])
        return ColumnTable(self.column_names, ["mean", *headings], values)


def whitening(params: Params) -> Array:
    """What each score is multiplied by."""
    if not params.whiten:
        return jnp.ones_like(params.variances)
    # Rounding in a column is in proportion to that column's own spread.
    squares = params.components**2
    column_variances = matmul(params.variances, squares)
    rounding = (16 * epsilon(squares)) ** 2 * matmul(squares, column_variances)
    return jnp.where(params.variances > rounding, lax.rsqrt(or_one(params.variances)), 0)

"""What a PCA learns."""

import dataclasses

import numpy as np
from jax import Array

from jaxml.core.columns import Features, numbered_features
from jaxml.core.containers import STATIC, ColumnTable, Learned, container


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

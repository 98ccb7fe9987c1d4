"""Covariances that hold when the model's variance is wrong, or rows depend on each other."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

ERRORS = ("classical", "HC0", "HC1", "HC3")


class Rows(NamedTuple):
    """The rows that have weight, in float64.

    Attributes:
        clusters: Each row's, numbered from 0 with none unused; or None.
    """

    X: np.ndarray
    y: np.ndarray | None
    weights: np.ndarray
    clusters: np.ndarray | None

    @property
    def total(self) -> float:
        """How many rows they stand for."""
        return float(self.weights.sum())

    @property
    def n_clusters(self) -> int:
        return 0 if self.clusters is None else int(self.clusters.max()) + 1

    def blocks(self, size: int) -> list[slice]:
        """Spans of at most this many rows."""
        count = len(self.weights)
        return [slice(first, min(first + size, count)) for first in range(0, count, size)]


def sandwich(
    bread: np.ndarray, gradients: Iterable[tuple[slice, np.ndarray]], rows: Rows, rank: int
) -> np.ndarray:
    """``bread @ meat @ bread``, from the gradients of each block of rows.

    Clusters get the usual small-sample correction, for a model of ``rank`` parameters.
    """
    size = len(bread)
    if rows.clusters is None:
        meat = sum((part.T * rows.weights[block]) @ part for block, part in gradients)
        return bread @ meat @ bread
    sums = np.zeros((rows.n_clusters, size))
    for block, part in gradients:
        np.add.at(sums, rows.clusters[block], rows.weights[block, None] * part)
    correction = rows.n_clusters / (rows.n_clusters - 1) * (rows.total - 1) / (rows.total - rank)
    return correction * bread @ (sums.T @ sums) @ bread


def standard_errors(to_coefficients: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Those of a linear map of the parameters."""
    variances = np.sum((to_coefficients @ covariance) * to_coefficients, axis=1)
    return np.sqrt(np.maximum(variances, 0))

"""Nearest neighbours."""

import dataclasses
import functools
from collections.abc import Callable
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from sklearn import neighbors
from sklearn.utils.validation import check_is_fitted

from jaxml.core.distances import SYNONYMS
from jaxml.core.inputs import as_choice
from jaxml.core.pairs import PairFunction
from jaxml.core.types import TableLike, VectorLike
from jaxml.models import knn
from jaxml.sklearn._base import Estimator, ProbabilisticClassifier, Regressor
from jaxml.sklearn._options import any_value_of
from jaxml.sklearn._precision import in_precision
from jaxml.sklearn._svm import SVC

# Pickles find SVC here.
__all__ = ["SVC", "KNeighborsClassifier", "KNeighborsRegressor"]

_BY_POWER = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


class _Neighbours(Estimator):
    effective_metric_: str
    _model = knn
    _supported: ClassVar = any_value_of("n_neighbors", "p") | {
        "weights": ("distance", None),
        "metric": ("euclidean", "manhattan", "chebyshev", "cosine", *SYNONYMS),
    }

    def fit(self, X: TableLike, y: VectorLike) -> Self:  # type: ignore[override]
        """Keep ``X``, of shape ``(n, d)``, and its targets."""
        return super().fit(X, y)

    def kneighbors(
        self,
        X: TableLike | None = None,
        n_neighbors: int | None = None,
        return_distance: bool = True,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray:
        """Distances and indices, both ``(queries, k)``; without ``X``, of each training row's."""
        check_is_fitted(self)
        k = n_neighbors or self.n_neighbors
        if X is None:
            distances, indices = _without_themselves(*self._search(self.params_.X, k + 1))
        else:
            distances, indices = self._search(self._new_table(X), k)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: TableLike | None = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> scipy.sparse.csr_matrix:
        """Shape ``(queries, n)``, with 1 or the distance for each neighbour."""
        distances, indices = self.kneighbors(X, n_neighbors)
        if as_choice("mode", mode, ("connectivity", "distance")) == "connectivity":
            distances = np.ones_like(distances)
        queries, k = indices.shape
        entries = (distances.ravel(), indices.ravel(), k * np.arange(queries + 1))
        return scipy.sparse.csr_matrix(entries, (queries, self.n_samples_fit_))

    def _distance(self) -> str | PairFunction:
        if self.effective_metric_ == "chebyshev":
            return functools.partial(_minkowski, power=np.inf)
        if self.effective_metric_ == "minkowski":
            return functools.partial(_minkowski, power=float(self.p))
        return self.effective_metric_

    def _search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        params = self.params_
        search = in_precision(knn.search, of=(params, queries))
        distances, indices = search(params.X, queries, k=k, distance=params.distance)
        return np.asarray(distances), np.asarray(indices, np.intp)

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> knn.Params:
        name: str = self.metric
        self.effective_metric_ = SYNONYMS.get(name, name)
        if self.metric == "minkowski":
            self.effective_metric_ = _BY_POWER.get(self.p, name)
        self.n_samples_fit_ = len(X)
        # As in scikit-learn, too few rows are an error only once something is asked.
        k = min(self.n_neighbors, len(X))
        fit = self._fit_model(
            X, y, weights, k=k, distance=self._distance(), vote=self.weights or "uniform"
        )
        return fit.params

    def _apply(self, function: Callable[..., Array], X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        if self.n_neighbors > self.n_samples_fit_:
            raise ValueError(f"n_neighbors is {self.n_neighbors}, of {self.n_samples_fit_} rows.")
        return super()._apply(function, X)

    def _as_shown(self, fitted: knn.Params | None) -> knn.Params:
        # As in scikit-learn, these two take effect without a new fit.
        vote = self.weights or "uniform"
        return dataclasses.replace(super()._as_shown(fitted), k=int(self.n_neighbors), vote=vote)


class KNeighborsClassifier(
    _Neighbours, ProbabilisticClassifier, like=neighbors.KNeighborsClassifier
):
    """:mod:`jaxml.models.knn`, with ``effective_metric_`` and ``n_samples_fit_``."""


class KNeighborsRegressor(_Neighbours, Regressor, like=neighbors.KNeighborsRegressor):
    """:mod:`jaxml.models.knn`, with ``effective_metric_`` and ``n_samples_fit_``."""


def _minkowski(a: Array, b: Array, power: float) -> Array:
    return jnp.linalg.norm(a - b, power)


def _without_themselves(
    distances: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The training rows' neighbours, with one fewer for each."""
    rows = len(indices)
    kept = indices != np.arange(rows)[:, None]
    # A row with many duplicates may not be among its own neighbours, and then loses its last.
    kept[kept.all(axis=1), -1] = False
    return distances[kept].reshape(rows, -1), indices[kept].reshape(rows, -1)

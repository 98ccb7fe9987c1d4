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
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxml.core.distances import SYNONYMS
from jaxml.core.inputs import as_choice
from jaxml.core.pairs import PairFunction
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.models import knn
from jaxml.sklearn._base import Estimator, ProbabilisticClassifier, Regressor
from jaxml.sklearn._options import FUNCTION, any_value_of, unsupported
from jaxml.sklearn._precision import in_precision
from jaxml.sklearn._svm import SVC

# Pickles find SVC here.
__all__ = ["SVC", "KNeighborsClassifier", "KNeighborsRegressor"]

_BY_POWER = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}


class _Neighbours(Estimator):
    effective_metric_: str
    _own_distances: PyTree
    _model = knn
    _supported: ClassVar = any_value_of("n_neighbors", "p") | {
        "weights": ("distance", None, FUNCTION),
        "metric": ("euclidean", "manhattan", "chebyshev", "cosine", "precomputed", *SYNONYMS),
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
            rows = self._own_distances if self.metric == "precomputed" else self.params_.X
            distances, indices = _without_themselves(*self._search(rows, k + 1))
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

    def _for_model(self, X: PyTree) -> np.ndarray:
        if self.metric == "precomputed" and scipy.sparse.issparse(X):
            raise unsupported(self, "metric", "A graph of neighbours must be made dense first")
        return super()._for_model(X)

    def _distance(self) -> str | PairFunction:
        if self.effective_metric_ == "precomputed":
            return _looked_up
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
        self._own_distances = None
        if name == "precomputed":
            if X.shape != (len(X), len(X)):
                raise ValueError(f"precomputed distances must be square, not {X.shape}.")
            # A stored row then holds its own number, by which a query looks up its distance.
            self._own_distances = X.copy()
            X = np.broadcast_to(np.arange(len(X), dtype=X.dtype)[:, None], X.shape)
        # As in scikit-learn, too few rows are an error only once something is asked.
        k = min(self.n_neighbors, len(X))
        fit = self._fit_model(X, y, weights, k=k, distance=self._distance(), vote=self._vote())
        return fit.params

    def _apply(self, function: Callable[..., Array], X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        if self.n_neighbors > self.n_samples_fit_:
            raise ValueError(f"n_neighbors is {self.n_neighbors}, of {self.n_samples_fit_} rows.")
        return super()._apply(function, X)

    def _as_shown(self, fitted: knn.Params | None) -> knn.Params:
        # As in scikit-learn, these two take effect without a new fit.
        params = super()._as_shown(fitted)
        return dataclasses.replace(params, k=int(self.n_neighbors), vote=self._vote())

    def _vote(self) -> str:
        return "distance" if self.weights == "distance" else "uniform"

    def _votes_on_host(self, X: TableLike | None) -> bool:
        """Under the user's own weights, or for the training rows without themselves."""
        return X is None or callable(self.weights)

    def _ballots(self, X: TableLike | None) -> tuple[np.ndarray, np.ndarray]:
        """Each neighbour's target, and its share of the vote."""
        distances, indices = self.kneighbors(X)
        if callable(self.weights):
            votes = np.asarray(self.weights(distances), float)
        elif self.weights == "distance":
            is_twin = distances == 0
            has_twin = is_twin.any(axis=1, keepdims=True)
            votes = np.where(has_twin, is_twin, 1 / np.where(is_twin, 1, distances))
        else:
            votes = np.ones_like(distances)
        if not votes.any(axis=1).all():
            raise ValueError("weights gives some row's neighbours no weight at all.")
        return self.params_.y[indices], votes / votes.sum(axis=1, keepdims=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags


class KNeighborsClassifier(
    _Neighbours, ProbabilisticClassifier, like=neighbors.KNeighborsClassifier
):
    """:mod:`jaxml.models.knn`, with ``effective_metric_`` and ``n_samples_fit_``."""

    def predict(self, X: TableLike | None) -> np.ndarray:
        """The labels, shape ``(n,)``; without ``X``, each training row's from the others."""
        if not self._votes_on_host(X):
            return super().predict(X)  # type: ignore[arg-type]
        chosen = self.predict_proba(X).argmax(axis=1)
        return self.classes_[chosen]

    def predict_proba(self, X: TableLike | None) -> np.ndarray:
        """Shape ``(n, classes)``."""
        if not self._votes_on_host(X):
            return super().predict_proba(X)  # type: ignore[arg-type]
        labels, shares = self._ballots(X)
        return np.einsum("nk,nkc->nc", shares, labels[..., None] == np.arange(len(self.classes_)))


class KNeighborsRegressor(_Neighbours, Regressor, like=neighbors.KNeighborsRegressor):
    """:mod:`jaxml.models.knn`, with ``effective_metric_`` and ``n_samples_fit_``."""

    def predict(self, X: TableLike | None) -> np.ndarray:
        """Shape ``(n,)`` or ``(n, targets)``; without ``X``, each training row's by the rest."""
        if not self._votes_on_host(X):
            return super().predict(X)  # type: ignore[arg-type]
        targets, shares = self._ballots(X)
        return np.einsum("nk,nk...->n...", shares, targets)


def _looked_up(distances: Array, numbered: Array) -> Array:
    return distances[numbered[0].astype(jnp.int32)]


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

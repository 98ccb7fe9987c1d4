"""The models that compare rows: support vector machines and nearest neighbours."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np
from jax import Array
from sklearn import neighbors
from sklearn import svm as their_svm
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxml.core.types import TableLike, VectorLike
from jaxml.models import knn, svm
from jaxml.sklearn._base import (
    Classifier,
    Estimator,
    ProbabilisticClassifier,
    Regressor,
    any_value_of,
)
from jaxml.sklearn._precision import in_precision

_DISTANCE_SYNONYMS = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


class SVC(Classifier, like=their_svm.SVC):
    """:mod:`jaxml.models.svm`, with ``support_``, ``support_vectors_``, ``n_support_``,
    ``dual_coef_``, ``intercept_``, ``n_iter_`` and, for the linear kernel, ``coef_``.
    """

    _model = svm
    _needs_two_classes = True
    _supported: ClassVar = (
        any_value_of("C", "class_weight", "tol", "max_iter", "break_ties")
        | any_value_of("degree", "gamma", "coef0")
        | {"kernel": ("linear", "poly", "precomputed"), "probability": (False,)}
    )

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Shape ``(n,)`` for two classes, or ``(n, classes)``."""
        return self._apply(self._model.decision_function, X)

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> svm.Params:
        fit = self._fit_model(X, y, weights, **self._options(X))
        params = in_precision(svm.trim, of=X)(fit.params)

        duals = fit.info["dual_coef"].reshape(len(y), -1)
        support = np.flatnonzero(duals.any(axis=1))
        by_class = np.argsort(y[support], kind="stable")
        self.support_ = support[by_class].astype(np.int32)
        self.support_vectors_ = X[self.support_]
        self.dual_coef_ = duals[self.support_].T
        self.n_support_ = np.bincount(y[support], minlength=self._n_classes).astype(np.int32)
        self.intercept_ = np.atleast_1d(params.intercept)
        self.n_iter_ = np.full(len(self.intercept_), max(int(fit.n_iter), 1))
        if self.kernel == "linear":
            self.coef_ = np.atleast_2d(params.coef.T)
        elif hasattr(self, "coef_"):
            del self.coef_  # It is an earlier fit's.
        return params

    def _options(self, X: np.ndarray) -> dict[str, object]:
        options = {"C": self.C, "kernel": self.kernel, "tol": self.tol}
        if self.max_iter >= 0:
            options["max_iter"] = self.max_iter
        if self.kernel in ("rbf", "poly"):
            options["gamma"] = self._kernel_gamma(X)
        if self.kernel == "poly":
            options |= {"degree": self.degree, "coef0": self.coef0}
        return options

    def _takes_sparse(self) -> bool:
        return self.kernel == "linear"

    def _kernel_gamma(self, X: np.ndarray) -> float:
        columns = X.shape[1]
        if self.gamma == "auto":
            return 1 / columns
        if self.gamma == "scale":
            variance = X.var(dtype=float)
            return 1 / (columns * variance) if variance else 1.0
        return self.gamma

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


class _Neighbours(Estimator):
    _model = knn
    _supported: ClassVar = any_value_of("n_neighbors") | {
        "weights": ("distance",),
        "algorithm": ("brute",),
        "p": (1,),
        "metric": ("euclidean", "manhattan", "cosine", *_DISTANCE_SYNONYMS),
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

    def _search(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        params = self.params_
        search = in_precision(knn.search, of=(params, queries))
        distances, indices = search(params.X, queries, k=k, distance=params.distance)
        return np.asarray(distances), np.asarray(indices, np.intp)

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> knn.Params:
        metric = f"l{self.p:g}" if self.metric == "minkowski" else self.metric
        self.effective_metric_ = _DISTANCE_SYNONYMS.get(metric, metric)
        self.n_samples_fit_ = len(X)
        # As in scikit-learn, too few rows are an error only once something is asked.
        k = min(self.n_neighbors, len(X))
        fit = self._fit_model(
            X, y, weights, k=k, distance=self.effective_metric_, vote=self.weights
        )
        return dataclasses.replace(fit.params, k=self.n_neighbors)

    def _apply(self, function: Callable[..., Array], X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        if self.params_.k > self.n_samples_fit_:
            raise ValueError(f"n_neighbors is {self.params_.k}, of {self.n_samples_fit_} rows.")
        return super()._apply(function, X)


class KNeighborsClassifier(
    _Neighbours, ProbabilisticClassifier, like=neighbors.KNeighborsClassifier
):
    """:mod:`jaxml.models.knn`, with ``effective_metric_`` and ``n_samples_fit_``."""


class KNeighborsRegressor(_Neighbours, Regressor, like=neighbors.KNeighborsRegressor):
    """:mod:`jaxml.models.knn`, with ``effective_metric_`` and ``n_samples_fit_``."""


def _without_themselves(
    distances: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The training rows' neighbours, with one fewer for each."""
    rows = len(indices)
    kept = indices != np.arange(rows)[:, None]
    # A row with many duplicates may not be among its own neighbours, and then loses its last.
    kept[kept.all(axis=1), -1] = False
    return distances[kept].reshape(rows, -1), indices[kept].reshape(rows, -1)

"""The models that compare rows: support vector machines and nearest neighbours."""

import dataclasses
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neighbors
from sklearn import svm as their_svm
from sklearn.utils.validation import check_is_fitted

from jaxml.models import knn, svm
from jaxml.sklearn._base import Classifier, Estimator, ProbabilisticClassifier, Regressor, as_numpy


class SVC(Classifier, like=their_svm.SVC):
    """:mod:`jaxml.models.svm`, with ``support_``, ``support_vectors_``, ``n_support_``,
    ``dual_coef_``, ``intercept_``, ``n_iter_`` and, for the linear kernel, ``coef_``.
    """

    _model, _least_classes = svm, 2
    _supported: ClassVar = dict.fromkeys(("C", "degree", "gamma", "coef0", "tol", "class_weight"))
    _supported |= {"max_iter": None, "break_ties": None, "probability": (False,)}
    _supported |= {"kernel": ("linear", "poly", "precomputed")}

    def decision_function(self, X: Any) -> np.ndarray:
        """Shape ``(n,)`` for two classes, or ``(n, classes)``."""
        return self._apply(svm.decision_function, X)

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> svm.Params:
        options = {"C": self.C, "kernel": self.kernel, "tol": self.tol}
        options |= {"max_iter": None if self.max_iter < 0 else self.max_iter}
        if self.kernel in ("rbf", "poly"):
            spreads = {"scale": X.var(dtype=float) or 1 / X.shape[1], "auto": 1}
            named = isinstance(self.gamma, str)
            options["gamma"] = 1 / (X.shape[1] * spreads[self.gamma]) if named else self.gamma
        if self.kernel == "poly":
            options |= {"degree": self.degree, "coef0": self.coef0}
        fit = svm.fit(X, y, weights=weights, n_classes=self._n_classes, **options)
        params, info = as_numpy((svm.trim(fit.params), fit.info))
        duals = info["dual_coef"].reshape(len(X), -1)
        support = np.flatnonzero(duals.any(axis=1))
        self.support_ = support[np.argsort(y[support], kind="stable")].astype(np.int32)
        self.support_vectors_, self.dual_coef_ = X[self.support_], duals[self.support_].T
        self.n_support_ = np.bincount(y[support], minlength=self._n_classes).astype(np.int32)
        self.intercept_ = np.atleast_1d(params.intercept)
        self.n_iter_ = np.full(len(self.intercept_), max(int(fit.n_iter), 1))
        self.__dict__.pop("coef_", None)
        if self.kernel == "linear":
            self.coef_ = np.atleast_2d(params.coef.T)
        return params

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


_DISTANCES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


class _Neighbours(Estimator):
    _model = knn
    _supported: ClassVar = {"n_neighbors": None, "weights": ("distance",), "algorithm": ("brute",)}
    _supported |= {"p": (1,), "metric": ("euclidean", "manhattan", "cosine", *_DISTANCES)}

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """Keep ``X``, of shape ``(n, d)``, and its targets."""
        return super().fit(X, y)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances and indices, both ``(queries, k)``; without ``X``, of each training row's."""
        check_is_fitted(self)
        own, k = X is None, n_neighbors or self.n_neighbors

        def search(params: knn.Params, rows: Any) -> Any:
            return knn.search(params.X, rows, k=k + own, distance=params.distance)

        distances, indices = self._apply(search, self.params_.X if own else X, validate=not own)
        if own:
            others = indices != np.arange(len(indices))[:, None]
            others[others.all(axis=1), -1] = False
            distances, indices = (x[others].reshape(-1, k) for x in (distances, indices))
        return (distances, indices.astype(np.intp)) if return_distance else indices.astype(np.intp)

    def _kept(self, X: np.ndarray, y: Any, **task: Any) -> knn.Params:
        name = f"l{self.p:g}" if self.metric == "minkowski" else self.metric
        self.effective_metric_, self.n_samples_fit_ = _DISTANCES.get(name, name), len(X)
        options = {"distance": self.effective_metric_, "vote": self.weights, **task}
        # As in scikit-learn, too few rows are an error only once something is asked.
        params = knn.fit(X, y, k=min(self.n_neighbors, len(X)), **options).params
        return dataclasses.replace(params, k=self.n_neighbors)

    def _apply(self, function: Any, X: Any, validate: bool = True) -> Any:
        check_is_fitted(self)
        if function.__module__ == knn.__name__ and self.params_.k > self.n_samples_fit_:
            raise ValueError(f"n_neighbors is {self.params_.k}, of {self.n_samples_fit_} rows.")
        return super()._apply(function, X, validate)


class KNeighborsClassifier(
    _Neighbours, ProbabilisticClassifier, like=neighbors.KNeighborsClassifier
):
    """:mod:`jaxml.models.knn`, with ``effective_metric_`` and ``n_samples_fit_``."""

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> knn.Params:
        return self._kept(X, y, n_classes=self._n_classes)


class KNeighborsRegressor(_Neighbours, Regressor, like=neighbors.KNeighborsRegressor):
    """:mod:`jaxml.models.knn`, with ``effective_metric_`` and ``n_samples_fit_``."""

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> knn.Params:
        return self._kept(X, y, task="regression")

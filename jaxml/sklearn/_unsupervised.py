"""k-means and principal components."""

import numbers
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import cluster, decomposition
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_array

from jaxml.models import kmeans, pca
from jaxml.sklearn._base import Estimator, as_numpy


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    def transform(self, X: Any) -> np.ndarray:
        """Shape ``(n, k)``."""
        return self._apply(self._model.transform, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class KMeans(ClusterMixin, _Transformer, like=cluster.KMeans):
    """:mod:`jaxml.models.kmeans`, with ``cluster_centers_``, ``labels_`` and ``inertia_``."""

    _model = kmeans
    _supported: ClassVar = dict.fromkeys(("n_clusters", "init", "n_init", "max_iter", "tol"))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster ``X``, of shape ``(n, d)``."""
        return super().fit(X, None, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centre, shape ``(n,)``."""
        return self._apply(kmeans.predict, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the sum of squared distances, for ``X`` of shape ``(n, d)``."""
        squares = self._apply(kmeans.transform, X).min(axis=1).astype(float) ** 2
        return -float(np.sum(squares * (1 if sample_weight is None else np.asarray(sample_weight))))

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> kmeans.Params:
        if callable(self.init):
            raise ValueError("KMeans does not support a function as init. Give its centres.")
        if len(X) < self.n_clusters:
            raise ValueError(f"n_samples={len(X)} is fewer than n_clusters={self.n_clusters}.")
        # tol is for the centres' squared moves, which lower the distortion by about this share.
        options = {"tol": self.tol / (self.n_clusters * X.shape[1]), "max_iter": self.max_iter}
        if isinstance(self.init, str):
            usual = 10 if self.init == "random" else 1
            options |= {
                "key": self._key(),
                "restarts": usual if self.n_init == "auto" else self.n_init,
            }
        fit = kmeans.fit(X, k=self.n_clusters, weights=weights, init=self.init, **options)
        self.cluster_centers_, self.labels_ = as_numpy(
            (fit.params.centroids, kmeans.predict(fit.params, X))
        )
        self.inertia_ = float(fit.loss) * float(weights.sum())
        self.n_iter_ = max(int(fit.n_iter), 1)
        self._n_features_out = self.n_clusters
        return fit.params


class PCA(_Transformer, like=decomposition.PCA):
    """:mod:`jaxml.models.pca`, with ``components_``, ``mean_``, ``explained_variance_`` and its
    ratio, ``singular_values_``, ``noise_variance_`` and ``n_components_``.
    """

    _model = pca
    _supported: ClassVar = {
        "n_components": None,
        "whiten": None,
        "svd_solver": ("full", "covariance_eigh"),
    }

    def fit(self, X: Any, y: Any = None) -> Self:  # type: ignore[override]
        """Find the components of ``X``, of shape ``(n, d)``."""
        return super().fit(X, None)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows, shape ``(n, d)``, that have these scores."""
        scores = check_array(X, dtype=[np.float64, np.float32])
        return self._apply(pca.inverse_transform, scores, validate=False)

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> pca.Params:
        if (wanted := self.n_components) == "mle":
            raise ValueError("PCA does not support n_components='mle'.")
        if (n := len(X)) == 1:
            raise ValueError("PCA needs two rows, but X has 1 sample.")
        size = {"k" if isinstance(wanted, numbers.Integral) else "retain": wanted}
        fit = pca.fit(X, whiten=bool(self.whiten), **size)
        params = as_numpy(fit.params if "k" in size or wanted is None else pca.trim(fit.params))
        self.components_, self.mean_ = params.components, params.mean
        k = self.n_components_ = self._n_features_out = len(params.components)
        self.explained_variance_, self.n_samples_ = params.variances, n
        self.explained_variance_ratio_ = np.array(fit.info["explained_variance_ratio"])[:k]
        self.singular_values_ = np.sqrt(params.variances * (n - 1))
        self.noise_variance_ = float(fit.loss) * n / (n - 1) / max(min(X.shape) - k, 1)
        return params

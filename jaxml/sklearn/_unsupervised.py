"""k-means and principal components."""

import numbers
from typing import ClassVar, Self

import numpy as np
from sklearn import cluster, decomposition
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from jaxml.core.types import TableLike, VectorLike
from jaxml.models import kmeans, pca
from jaxml.sklearn._base import FLOATS, Estimator, any_value_of
from jaxml.sklearn._precision import in_precision

# What scikit-learn makes of n_init="auto".
_RESTARTS_BY_INIT = {"k-means++": 1, "random": 10}


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    def transform(self, X: TableLike) -> np.ndarray:
        """Shape ``(n, k)``."""
        return self._apply(self._model.transform, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class KMeans(ClusterMixin, _Transformer, like=cluster.KMeans):
    """:mod:`jaxml.models.kmeans`, with ``cluster_centers_``, ``labels_`` and ``inertia_``."""

    _model = kmeans
    _supported: ClassVar = any_value_of("n_clusters", "init", "n_init", "max_iter", "tol")

    def fit(self, X: TableLike, y: object = None, sample_weight: VectorLike | None = None) -> Self:
        """Cluster ``X``, of shape ``(n, d)``."""
        return super().fit(X, None, sample_weight)

    def predict(self, X: TableLike) -> np.ndarray:
        """Each row's nearest centre, shape ``(n,)``."""
        return self._apply(self._model.predict, X)

    def score(
        self, X: TableLike, y: object = None, sample_weight: VectorLike | None = None
    ) -> float:
        """Minus the sum of squared distances, for ``X`` of shape ``(n, d)``."""
        nearest = self._apply(self._model.transform, X).min(axis=1)
        squares = nearest.astype(float) ** 2
        if sample_weight is not None:
            squares = squares * np.asarray(sample_weight)
        return -float(squares.sum())

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> kmeans.Params:
        rows, columns = X.shape
        if callable(self.init):
            raise ValueError("KMeans does not support a function as init. Give its centres.")
        if rows < self.n_clusters:
            raise ValueError(f"n_samples={rows} is fewer than n_clusters={self.n_clusters}.")
        # tol is for the centres' squared moves, which lower the distortion by about this share.
        tol = self.tol / (self.n_clusters * columns)
        options = {"k": self.n_clusters, "tol": tol, "max_iter": self.max_iter}
        fit = self._fit_model(X, None, weights, **options, **self._start_options())

        self.cluster_centers_ = fit.params.centroids
        self.labels_ = in_precision(kmeans.predict, of=X)(fit.params, X)
        self.inertia_ = float(fit.loss) * float(weights.sum())
        self.n_iter_ = max(int(fit.n_iter), 1)
        self._n_features_out = self.n_clusters
        return fit.params

    def _start_options(self) -> dict[str, object]:
        if not isinstance(self.init, str):
            return {"init": self.init}
        restarts = _RESTARTS_BY_INIT[self.init] if self.n_init == "auto" else self.n_init
        return {"init": self.init, "key": self._key(), "restarts": restarts}


class PCA(_Transformer, like=decomposition.PCA):
    """:mod:`jaxml.models.pca`, with ``components_``, ``mean_``, ``explained_variance_`` and its
    ratio, ``singular_values_``, ``noise_variance_`` and ``n_components_``.
    """

    _model = pca
    _supported: ClassVar = any_value_of("n_components", "whiten") | {
        "svd_solver": ("full", "covariance_eigh")
    }

    def fit(self, X: TableLike, y: object = None) -> Self:  # type: ignore[override]
        """Find the components of ``X``, of shape ``(n, d)``."""
        return super().fit(X, None)

    def inverse_transform(self, X: TableLike) -> np.ndarray:
        """The rows, shape ``(n, d)``, that have these scores."""
        check_is_fitted(self)
        return self._apply_to_array(self._model.inverse_transform, check_array(X, dtype=FLOATS))

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> pca.Params:
        rows = len(X)
        wanted = self.n_components
        if wanted == "mle":
            raise ValueError("PCA does not support n_components='mle'.")
        if rows == 1:
            raise ValueError("PCA needs two rows, but X has 1 sample.")
        if wanted is None or isinstance(wanted, numbers.Integral):
            fit = self._fit_model(X, None, weights, k=wanted, whiten=bool(self.whiten))
            params = fit.params
        else:
            fit = self._fit_model(X, None, weights, retain=wanted, whiten=bool(self.whiten))
            params = in_precision(pca.trim, of=X)(fit.params)

        k = len(params.components)
        self.n_components_ = k
        self._n_features_out = k
        self.n_samples_ = rows
        self.components_ = params.components
        self.mean_ = params.mean
        self.explained_variance_ = params.variances
        self.explained_variance_ratio_ = fit.info["explained_variance_ratio"][:k]
        self.singular_values_ = np.sqrt(params.variances * (rows - 1))
        unexplained_variance = float(fit.loss) * rows / (rows - 1)
        self.noise_variance_ = unexplained_variance / max(min(X.shape) - k, 1)
        return params

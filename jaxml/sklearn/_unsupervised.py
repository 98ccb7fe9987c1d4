"""k-means, and principal and independent components."""

import dataclasses
import numbers
from typing import ClassVar, Self

import numpy as np
from sklearn import cluster, decomposition
from sklearn.base import ClusterMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxml.core.inputs import as_choice
from jaxml.core.types import TableLike, VectorLike
from jaxml.models import ica, kmeans, pca
from jaxml.sklearn._base import FLOATS, Transformer, assigned
from jaxml.sklearn._options import any_value_of, unsupported
from jaxml.sklearn._precision import in_precision

# What scikit-learn makes of n_init="auto".
_RESTARTS_BY_INIT = {"k-means++": 1, "random": 10}


class KMeans(ClusterMixin, Transformer, like=cluster.KMeans):
    """:mod:`jaxml.models.kmeans`, with ``cluster_centers_``, ``labels_`` and ``inertia_``."""

    _model = kmeans
    _supported: ClassVar = any_value_of("n_clusters", "init", "n_init")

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
        if rows < self.n_clusters:
            raise ValueError(f"n_samples={rows} is fewer than n_clusters={self.n_clusters}.")
        # tol is for the centres' squared moves, which lower the distortion by about this share.
        tol = self.tol / (self.n_clusters * columns)
        options = {"k": self.n_clusters, "tol": tol, "max_iter": self.max_iter}
        fit = self._fit_model(X, None, weights, **options, **self._start_options(X))

        self.labels_ = in_precision(kmeans.predict, of=X)(fit.params, X)
        self.inertia_ = float(fit.loss) * float(weights.sum())
        self.n_iter_ = max(int(fit.n_iter), 1)
        return fit.params

    def _show(self, params: kmeans.Params) -> None:
        self.cluster_centers_ = params.centroids

    def _as_shown(self, fitted: kmeans.Params | None) -> kmeans.Params:
        like = np.zeros(()) if fitted is None else fitted.centroids
        return kmeans.Params(assigned(self.cluster_centers_, like))

    def _n_outputs(self) -> int:
        return len(self.cluster_centers_)

    def _start_options(self, X: np.ndarray) -> dict[str, object]:
        if callable(self.init):
            rng = check_random_state(self.random_state)
            return {"init": self.init(X, self.n_clusters, random_state=rng)}
        if not isinstance(self.init, str):
            return {"init": self.init}
        as_choice("init", self.init, _RESTARTS_BY_INIT)
        restarts = _RESTARTS_BY_INIT[self.init] if self.n_init == "auto" else self.n_init
        return {"init": self.init, "key": self._key(), "restarts": restarts}


class _Decomposition(Transformer):
    def fit(self, X: TableLike, y: object = None) -> Self:  # type: ignore[override]
        """Find the components of ``X``, of shape ``(n, d)``."""
        return super().fit(X, None)

    def inverse_transform(self, X: TableLike) -> np.ndarray:
        """The rows, shape ``(n, d)``, that have these scores."""
        check_is_fitted(self)
        return self._apply_to_array(self._model.inverse_transform, check_array(X, dtype=FLOATS))

    def _refuse_one_row(self, X: np.ndarray) -> None:
        if len(X) == 1:
            raise ValueError(f"{type(self).__name__} needs two rows, but X has 1 sample.")


class PCA(_Decomposition, like=decomposition.PCA):
    """:mod:`jaxml.models.pca`, with ``components_``, ``mean_``, ``explained_variance_`` and its
    ratio, ``singular_values_``, ``noise_variance_`` and ``n_components_``.
    """

    _model = pca
    _supported: ClassVar = any_value_of("n_components", "whiten")

    def get_covariance(self) -> np.ndarray:
        """That of probabilistic PCA (Tipping and Bishop, 1999), shape ``(d, d)``."""
        check_is_fitted(self)
        excess = np.maximum(self.explained_variance_ - self.noise_variance_, 0)
        noise = self.noise_variance_ * np.eye(len(self.mean_), dtype=excess.dtype)
        return (self.components_.T * excess) @ self.components_ + noise

    def get_precision(self) -> np.ndarray:
        """Its inverse, shape ``(d, d)``."""
        return np.linalg.inv(self.get_covariance())

    def score_samples(self, X: TableLike) -> np.ndarray:
        """Each row's log density under that covariance, shape ``(n,)``."""
        covariance = self.get_covariance()
        offsets = self._new_table(X) - self.mean_
        squares = np.sum(offsets * np.linalg.solve(covariance, offsets.T).T, axis=1)
        return -(squares + np.linalg.slogdet(2 * np.pi * covariance).logabsdet) / 2

    def score(self, X: TableLike, y: object = None) -> float:
        """Their mean, for ``X`` of shape ``(n, d)``."""
        return float(self.score_samples(X).mean())

    def _show(self, params: pca.Params) -> None:
        self.components_ = params.components
        self.mean_ = params.mean
        self.explained_variance_ = params.variances

    def _as_shown(self, fitted: pca.Params | None) -> pca.Params:
        params = super()._as_shown(fitted)
        return dataclasses.replace(
            params,
            components=assigned(self.components_, params.components),
            mean=assigned(self.mean_, params.mean),
            variances=assigned(self.explained_variance_, params.variances),
        )

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> pca.Params:
        rows = len(X)
        wanted = self.n_components
        if wanted == "mle":
            raise unsupported(self, "n_components", "Give a count, or a share of the variance")
        self._refuse_one_row(X)
        if wanted is None or isinstance(wanted, numbers.Integral):
            fit = self._fit_model(X, None, weights, k=wanted, whiten=bool(self.whiten))
            params = fit.params
        else:
            fit = self._fit_model(X, None, weights, retain=wanted, whiten=bool(self.whiten))
            params = in_precision(pca.trim, of=X)(fit.params)

        k = len(params.components)
        self.n_components_ = k
        self.n_samples_ = rows
        self.explained_variance_ratio_ = fit.info["explained_variance_ratio"][:k]
        self.singular_values_ = np.sqrt(params.variances * (rows - 1))
        unexplained_variance = float(fit.loss) * rows / (rows - 1)
        left_out = min(X.shape) - k
        self.noise_variance_ = unexplained_variance / left_out if left_out else 0.0
        return params


class FastICA(_Decomposition, like=decomposition.FastICA):
    """:mod:`jaxml.models.ica`, with ``components_``, ``mixing_``, ``mean_`` and ``n_iter_``."""

    _model = ica
    _supported: ClassVar = any_value_of("n_components", "fun", "fun_args", "w_init") | {
        "whiten": ("arbitrary-variance",)
    }

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> ica.Params:
        self._refuse_one_row(X)
        k = min(self.n_components or X.shape[1], *X.shape)
        limits = {"tol": self.tol, "max_iter": self.max_iter}
        fit = self._fit_model(X, None, weights, key=self._key(), k=k, **limits)
        self.n_iter_ = max(int(fit.n_iter), 1)
        if self.whiten == "unit-variance":
            return fit.params
        # Otherwise each source's squares sum to 1.
        size = len(X) ** 0.5
        params = fit.params
        return dataclasses.replace(
            params, unmixing=params.unmixing / size, mixing=params.mixing * size
        )

    def _show(self, params: ica.Params) -> None:
        self.components_ = params.unmixing
        self.mixing_ = params.mixing
        self.mean_ = params.mean

    def _as_shown(self, fitted: ica.Params | None) -> ica.Params:
        params = super()._as_shown(fitted)
        return dataclasses.replace(
            params,
            unmixing=assigned(self.components_, params.unmixing),
            mixing=assigned(self.mixing_, params.mixing),
            mean=assigned(self.mean_, params.mean),
        )

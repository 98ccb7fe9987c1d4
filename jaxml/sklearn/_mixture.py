"""The Gaussian mixture."""

from typing import ClassVar, Self

import numpy as np
from sklearn import mixture as their_mixture
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from jaxml.core.fit import Fit, Status
from jaxml.core.inputs import as_numbers
from jaxml.core.types import TableLike
from jaxml.models import mixture
from jaxml.sklearn._base import Estimator
from jaxml.sklearn._options import any_value_of
from jaxml.sklearn._precision import in_precision


class GaussianMixture(DensityMixin, Estimator, like=their_mixture.GaussianMixture):
    """:mod:`jaxml.models.mixture`, with ``weights_``, ``means_``, ``covariances_``,
    ``precisions_``, ``precisions_cholesky_``, ``converged_``, ``n_iter_`` and ``lower_bound_``.
    """

    _model = mixture
    _supported: ClassVar = (
        any_value_of("n_components", "reg_covar", "n_init", "init_params")
        | any_value_of("weights_init", "means_init", "precisions_init")
        | {"covariance_type": ("diag", "tied", "spherical")}
    )

    def fit(self, X: TableLike, y: object = None) -> Self:  # type: ignore[override]
        """Fit the density of ``X``, of shape ``(n, d)``."""
        return super().fit(X, None)

    def fit_predict(self, X: TableLike, y: object = None) -> np.ndarray:
        """Fit, and give each row's component: shape ``(n,)``."""
        return self.fit(X).predict(X)

    def predict(self, X: TableLike) -> np.ndarray:
        """The likeliest component, shape ``(n,)``."""
        return self._apply(mixture.predict, X)

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Shape ``(n, components)``."""
        return self._apply(mixture.predict_proba, X)

    def score_samples(self, X: TableLike) -> np.ndarray:
        """The log density, shape ``(n,)``."""
        return self._apply(mixture.log_density, X)

    def score(self, X: TableLike, y: object = None) -> float:
        """The mean log density of ``X``, of shape ``(n, d)``."""
        return float(self.score_samples(X).mean())

    def bic(self, X: TableLike) -> float:
        """The Bayesian information criterion of ``X``, of shape ``(n, d)``."""
        return float(self._apply(mixture.bic, X))

    def aic(self, X: TableLike) -> float:
        """Akaike's information criterion of ``X``, of shape ``(n, d)``."""
        return float(self._apply(mixture.aic, X))

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Rows of shape ``(n, d)``, and their components, which are in order."""
        check_is_fitted(self)
        draw = in_precision(mixture.sample, of=self.params_)
        rows, components = draw(self.params_, key=self._key(), n=n_samples)
        order = np.argsort(components, kind="stable")
        return np.asarray(rows)[order], np.asarray(components)[order]

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> mixture.Params:
        if len(X) < max(self.n_components, 2):
            raise ValueError(f"n_samples={len(X)} is too few for n_components={self.n_components}.")
        start = self._start(X, weights)
        seeding = (
            {"key": self._key(), "restarts": self.n_init} if start is None else {"init": start}
        )
        fit = self._climbed(X, weights, k=self.n_components, max_iter=self.max_iter, **seeding)
        self.converged_ = int(fit.status) != Status.MAX_ITER
        self.n_iter_ = int(fit.n_iter)
        self.lower_bound_ = -float(fit.loss)
        return fit.params

    def _climbed(self, X: np.ndarray, weights: np.ndarray, **options: object) -> Fit:
        options |= {"covariance": self.covariance_type, "added_variance": self.reg_covar}
        return self._fit_model(X, None, weights, tol=self.tol, **options)

    def _start(self, X: np.ndarray, weights: np.ndarray) -> mixture.Params | None:
        if self.warm_start and hasattr(self, "params_"):
            return self.params_
        if all(x is None for x in (self.weights_init, self.means_init, self.precisions_init)):
            return None
        k = self.n_components
        proportions = np.full(k, 1 / k) if self.weights_init is None else self.weights_init
        means = self.means_init
        if means is None:
            means = self._climbed(X, weights, k=k, key=self._key(), restarts=1).params.means
        if self.precisions_init is not None:
            covariances = self._inverted(np.asarray(self.precisions_init, float))
        else:
            whole = self._climbed(X, weights, k=1).params.covariances
            covariances = whole if self.covariance_type == "tied" else whole.repeat(k, axis=0)
        return self._params_of(proportions, means, covariances)

    def _params_of(self, *fields: TableLike) -> mixture.Params:
        proportions, means, covariances = (as_numbers("parameters", field) for field in fields)
        return mixture.Params(proportions, means, covariances, self.covariance_type)

    @property
    def _has_matrices(self) -> bool:
        return self.covariance_type in ("full", "tied")

    def _inverted(self, covariances: np.ndarray) -> np.ndarray:
        return np.linalg.inv(covariances) if self._has_matrices else 1 / covariances

    def _show(self, params: mixture.Params) -> None:
        self.weights_ = params.proportions
        self.means_ = params.means
        self.covariances_ = params.covariances
        covariances = np.asarray(params.covariances, float)
        if self._has_matrices:
            root = np.linalg.inv(np.linalg.cholesky(covariances)).mT
        else:
            root = covariances**-0.5
        self.precisions_ = self._inverted(covariances).astype(params.means.dtype)
        self.precisions_cholesky_ = root.astype(params.means.dtype)

    def _as_shown(self, fitted: mixture.Params | None) -> mixture.Params:
        return self._params_of(self.weights_, self.means_, self.covariances_)

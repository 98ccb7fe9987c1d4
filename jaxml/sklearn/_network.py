"""Neural networks."""

import functools
from typing import Any, ClassVar

import numpy as np
import optax
from sklearn import neural_network

from jaxml.models import mlp
from jaxml.sklearn._base import Estimator, ProbabilisticClassifier, Regressor, as_numpy

_FREE = (
    *("hidden_layer_sizes", "solver", "alpha", "batch_size", "learning_rate_init", "max_iter"),
    *("tol", "momentum", "nesterovs_momentum", "beta_1", "beta_2", "epsilon", "early_stopping"),
    *("validation_fraction", "n_iter_no_change"),
)


class _Network(Estimator):
    _model = mlp
    _supported: ClassVar = dict.fromkeys(_FREE) | {"activation": ("tanh", "logistic")}

    def _trained(self, X: np.ndarray, y: Any, weights: np.ndarray, **task: Any) -> mlp.Params:
        hidden = tuple(np.atleast_1d(self.hidden_layer_sizes).tolist())
        activation = self.activation.replace("logistic", "sigmoid")
        options = {"hidden": hidden, "activation": activation, "max_iter": self.max_iter}
        options |= {"lam": self.alpha, "tol": self.tol}
        if self.solver != "lbfgs":
            options |= self._stochastic(len(X))
        fit = as_numpy(mlp.fit(X, y, key=self._key(), weights=weights, **options, **task))
        self.coefs_ = [layer.coef for layer in fit.params.layers]
        self.intercepts_ = [layer.intercept for layer in fit.params.layers]
        self.n_layers_, self.n_outputs_ = len(hidden) + 2, len(self.intercepts_[-1])
        self.n_iter_, self.loss_ = int(fit.n_iter), float(fit.loss)
        if "history" in fit.info:
            self.loss_curve_ = fit.info["history"][: self.n_iter_].tolist()
        return fit.params

    def _stochastic(self, rows: int) -> dict[str, Any]:
        batch = min(200 if self.batch_size == "auto" else self.batch_size, rows)
        if self.solver == "adam":
            method = _method(optax.adam, b1=self.beta_1, b2=self.beta_2, eps=self.epsilon)
        else:
            method = _method(optax.sgd, momentum=self.momentum, nesterov=self.nesterovs_momentum)
        options = {"method": method, "learning_rate": self.learning_rate_init, "history": "loss"}
        # scikit-learn divides alpha by the batch's rows, and jaxml divides lam by all of them.
        options |= {"batch_size": batch, "lam": self.alpha * rows / batch}
        if self.early_stopping:
            options |= {"validation": self.validation_fraction, "patience": self.n_iter_no_change}
        return options | {"stop": "loss", "tol": self.tol / self.n_iter_no_change}


class MLPClassifier(ProbabilisticClassifier, _Network, like=neural_network.MLPClassifier):
    """:mod:`jaxml.models.mlp`, with ``coefs_``, ``intercepts_``, ``loss_`` and ``loss_curve_``."""

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> mlp.Params:
        return self._trained(X, y, weights, n_classes=self._n_classes)


class MLPRegressor(Regressor, _Network, like=neural_network.MLPRegressor):
    """:mod:`jaxml.models.mlp`, with ``coefs_``, ``intercepts_``, ``loss_`` and ``loss_curve_``."""

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> mlp.Params:
        return self._trained(X, y[:, 0] if y.shape[1:] == (1,) else y, weights, task="regression")


@functools.cache
def _method(optimiser: Any, **options: Any) -> Any:
    """One object for equal options, so that a second fit compiles nothing."""
    return functools.partial(optimiser, **options)

"""Neural networks."""

import functools
from typing import ClassVar

import numpy as np
import optax
from sklearn import neural_network

from jaxml.core.types import MethodLike
from jaxml.models import mlp
from jaxml.sklearn._base import (
    Estimator,
    ProbabilisticClassifier,
    Regressor,
    any_value_of,
    column_as_vector,
)

_AUTO_BATCH_SIZE = 200


class _Network(Estimator):
    _model = mlp
    _supported: ClassVar = (
        any_value_of("hidden_layer_sizes", "solver", "alpha", "max_iter", "tol")
        | any_value_of("batch_size", "learning_rate_init", "momentum", "nesterovs_momentum")
        | any_value_of("beta_1", "beta_2", "epsilon")
        | any_value_of("early_stopping", "validation_fraction", "n_iter_no_change")
        | {"activation": ("tanh", "logistic")}
    )

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> mlp.Params:
        hidden = tuple(np.atleast_1d(self.hidden_layer_sizes).tolist())
        options = {
            "key": self._key(),
            "hidden": hidden,
            "activation": self.activation.replace("logistic", "sigmoid"),
            "max_iter": self.max_iter,
        }
        if self.solver == "lbfgs":
            options |= {"lam": self.alpha, "tol": self.tol}
        else:
            options |= self._mini_batch_options(len(X))
        fit = self._fit_model(X, column_as_vector(y), weights, **options)

        self.coefs_ = [layer.coef for layer in fit.params.layers]
        self.intercepts_ = [layer.intercept for layer in fit.params.layers]
        self.n_layers_ = len(fit.params.sizes)
        self.n_outputs_ = fit.params.sizes[-1]
        self.n_iter_ = int(fit.n_iter)
        self.loss_ = float(fit.loss)
        if "history" in fit.info:
            self.loss_curve_ = fit.info["history"][: self.n_iter_].tolist()
        return fit.params

    def _mini_batch_options(self, rows: int) -> dict[str, object]:
        # It is static, so cutting it down to the rows would compile for each count of them.
        batch_size = _AUTO_BATCH_SIZE if self.batch_size == "auto" else self.batch_size
        options = {
            "method": self._optimiser(),
            "learning_rate": self.learning_rate_init,
            "batch_size": batch_size,
            # scikit-learn divides alpha by the batch's rows, and jaxml divides lam by all of them.
            "lam": self.alpha * rows / min(batch_size, rows),
            "stop": "loss",
            "tol": self.tol / self.n_iter_no_change,
            "history": "loss",
        }
        if self.early_stopping:
            options |= {"validation": self.validation_fraction, "patience": self.n_iter_no_change}
        return options

    def _optimiser(self) -> MethodLike:
        if self.solver == "adam":
            return functools.partial(optax.adam, b1=self.beta_1, b2=self.beta_2, eps=self.epsilon)
        nesterov = self.nesterovs_momentum
        return functools.partial(optax.sgd, momentum=self.momentum, nesterov=nesterov)


class MLPClassifier(ProbabilisticClassifier, _Network, like=neural_network.MLPClassifier):
    """:mod:`jaxml.models.mlp`, with ``coefs_``, ``intercepts_``, ``loss_`` and ``loss_curve_``."""


class MLPRegressor(Regressor, _Network, like=neural_network.MLPRegressor):
    """:mod:`jaxml.models.mlp`, with ``coefs_``, ``intercepts_``, ``loss_`` and ``loss_curve_``."""

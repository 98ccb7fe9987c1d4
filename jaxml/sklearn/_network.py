"""Neural networks."""

import dataclasses
import functools
from typing import ClassVar, Self

import numpy as np
import optax
from sklearn import neural_network
from sklearn.utils import gen_batches
from sklearn.utils.metaestimators import available_if

from jaxml import sgd
from jaxml.core.types import MethodLike, TableLike, VectorLike
from jaxml.models import mlp
from jaxml.sklearn._base import (
    Estimator,
    ProbabilisticClassifier,
    Regressor,
    allowing_empty_classes,
    as_weights,
    assigned,
    column_as_vector,
)
from jaxml.sklearn._options import any_value_of, refuse_unsupported
from jaxml.sklearn._precision import in_precision

_AUTO_BATCH_SIZE = 200


class _Network(Estimator):
    _model = mlp
    _supported: ClassVar = (
        any_value_of("hidden_layer_sizes", "alpha", "batch_size", "shuffle")
        | any_value_of("learning_rate", "learning_rate_init", "power_t")
        | any_value_of("momentum", "nesterovs_momentum", "beta_1", "beta_2", "epsilon")
        | any_value_of("early_stopping", "validation_fraction", "n_iter_no_change")
        | {"activation": ("tanh", "logistic", "identity"), "solver": ("sgd", "lbfgs")}
    )

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> mlp.Params:
        options = self._shape_options() | {"max_iter": self.max_iter}
        if self.warm_start and hasattr(self, "params_"):
            options["init"] = self.params_
        if self.solver == "lbfgs":
            options |= {"lam": self.alpha, "tol": self.tol}
            options["max_iter"] = min(self.max_iter, self.max_fun)
        else:
            options |= self._mini_batch_options(len(X))
        fit = self._fit_model(X, column_as_vector(y), weights, **options)

        self.__dict__.pop("_learner", None)
        self.n_iter_ = int(fit.n_iter)
        self.loss_ = float(fit.loss)
        if "history" in fit.info:
            self.loss_curve_ = fit.info["history"][: self.n_iter_].tolist()
        return fit.params

    def _one_epoch(self, X: np.ndarray, y: np.ndarray, sample_weight: VectorLike | None) -> Self:
        """Steps on these rows in order, by an optimiser that keeps its state between calls."""
        weights = as_weights(sample_weight, X)
        y = column_as_vector(y)
        if not hasattr(self, "params_"):
            options = self._shape_options() | {"max_iter": 0, "stop": None, "standardize": False}
            with allowing_empty_classes():
                self.params_ = self._fit_model(X, y, weights, **options).params
        if not hasattr(self, "_learner"):
            begin = in_precision(sgd.init, of=self.params_)
            rule = {"method": self._optimiser(), "learning_rate": self.learning_rate_init}
            self._learner = begin(self.params_, window=1, **rule)

        learner = dataclasses.replace(self._learner, params=self.params_)
        update = in_precision(sgd.update, of=learner)
        size = _AUTO_BATCH_SIZE if self.batch_size == "auto" else self.batch_size
        summed_cost = 0.0
        for batch in gen_batches(len(X), size):
            rows = (X[batch], y[batch])
            learner = update(
                mlp, learner, *rows, weights=weights[batch], options={"lam": self.alpha}
            )
            summed_cost += float(learner.cost * weights[batch].sum())
        self._learner = learner
        self.params_ = learner.params
        self.n_iter_ = 1
        self.loss_ = summed_cost / float(weights.sum())
        self.loss_curve_ = [*getattr(self, "loss_curve_", []), self.loss_]
        return self

    def _next_batch(self, X: TableLike, y: VectorLike) -> tuple[np.ndarray, np.ndarray]:
        refuse_unsupported(self, self._supported)
        return self._training_table(X, y, reset=not hasattr(self, "params_"))

    def _show(self, params: mlp.Params) -> None:
        self.coefs_ = [layer.coef for layer in params.layers]
        self.intercepts_ = [layer.intercept for layer in params.layers]
        self.n_layers_ = len(params.sizes)
        self.n_outputs_ = params.sizes[-1]

    def _as_shown(self, fitted: mlp.Params | None) -> mlp.Params:
        params = super()._as_shown(fitted)
        shown = zip(params.layers, self.coefs_, self.intercepts_, strict=True)
        layers = [
            mlp.Layer(assigned(coef, layer.coef), assigned(intercept, layer.intercept))
            for layer, coef, intercept in shown
        ]
        return dataclasses.replace(params, layers=tuple(layers))

    def _shape_options(self) -> dict[str, object]:
        return {
            "key": self._key(),
            "hidden": tuple(np.atleast_1d(self.hidden_layer_sizes).tolist()),
            "activation": self.activation.replace("logistic", "sigmoid"),
        }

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


def _takes_batches(network: _Network) -> bool:
    return network.solver != "lbfgs"


class MLPClassifier(ProbabilisticClassifier, _Network, like=neural_network.MLPClassifier):
    """:mod:`jaxml.models.mlp`, with ``coefs_``, ``intercepts_``, ``loss_`` and ``loss_curve_``."""

    @available_if(_takes_batches)
    def partial_fit(
        self,
        X: TableLike,
        y: VectorLike,
        sample_weight: VectorLike | None = None,
        classes: VectorLike | None = None,
    ) -> Self:
        """One epoch on ``X``, of shape ``(n, d)``. The first call lists all the ``classes``."""
        rows, labels = self._next_batch(X, y)
        return self._one_epoch(rows, self._codes_in_batch(labels, classes), sample_weight)


class MLPRegressor(Regressor, _Network, like=neural_network.MLPRegressor):
    """:mod:`jaxml.models.mlp`, with ``coefs_``, ``intercepts_``, ``loss_`` and ``loss_curve_``."""

    @available_if(_takes_batches)
    def partial_fit(
        self, X: TableLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> Self:
        """One epoch on ``X``, of shape ``(n, d)``."""
        return self._one_epoch(*self._next_batch(X, y), sample_weight)

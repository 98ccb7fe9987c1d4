"""A feed-forward neural network, trained by backpropagation.

From ``a = x``, each layer computes ``z = a @ coef + intercept``, and each hidden one passes on
``a = activation(z)``. With ``m = sum(w)``, the objective is::

    J = sum_i w_i loss(z_i, y_i) / m  +  lam sum_layers |coef|^2 / 2m

The loss is the cross-entropy of a softmax, the summed cross-entropies of independent sigmoids
against one-hot targets, or half the squared error.

>>> import jax
>>> from jaxml.models import mlp
>>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
>>> xnor = mlp.fit(X, [1, 0, 0, 1], key=jax.random.key(0), hidden=(4,))
>>> print(mlp.predict(xnor.params, X))
[1 0 0 1]
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.blocks import block_rows, row_map
from jaxml.core.fit import Fit, nan_where, report
from jaxml.core.inputs import (
    Data,
    as_count,
    as_data,
    as_flag,
    as_key,
    as_matrix,
    as_numbers,
    as_option,
    as_training_data,
)
from jaxml.core.rows import Rows
from jaxml.models._likelihood import likeliest, probabilities
from jaxml.models.mlp import _options, _training
from jaxml.models.mlp._network import penalised, penalty
from jaxml.models.mlp._params import (
    Layer,
    Params,
    as_params,
    as_sizes,
    check_design,
    network,
    random_layers,
    with_layers,
)
from jaxml.models.mlp._stream import fit_stream
from jaxml.optimize.settings import Settings

__all__ = [
    "STATIC_OPTIONS",
    "Layer",
    "Params",
    "activations",
    "decision_function",
    "deltas",
    "fit",
    "fit_stream",
    "gradient",
    "init",
    "loss",
    "predict",
    "predict_proba",
]

STATIC_OPTIONS = (
    *("hidden", "activation", "task", "n_classes", "output", "standardize"),
    *("method", "batch_size", "stop", "history"),
)


def init(
    key: Array,
    sizes: Sequence[int],
    *,
    activation: str = "tanh",
    output: str | None = None,
    epsilon: Any = None,
) -> Params:
    """Random parameters, which break the symmetry between units.

    Each layer's ``coef`` has shape ``(in, out)``.

    Args:
        key: A random key.
        sizes: The number of inputs, and then of the units in each layer, such as ``(400, 25, 10)``.
        activation, output: See :class:`Params`. The output is by default a softmax, or a sigmoid
            if it has one unit.
        epsilon: Draw uniformly within plus or minus this. By default it is ``sqrt(6 / (in + out))``
            for each layer, or ``sqrt(6 / in)`` for a ReLU layer.
    """
    sizes, dtype = as_sizes("sizes", sizes), jax.dtypes.canonicalize_dtype(np.float64)
    if len(sizes) < 2:
        raise ValueError(f"sizes must count at least the inputs and the outputs, not {sizes}.")
    output = output or ("softmax" if sizes[-1] > 1 else "sigmoid")
    check_design(activation, output, sizes[-1])
    epsilon = None if epsilon is None else as_option("epsilon", epsilon, dtype)
    checks.explain(_options.check_epsilon(epsilon))
    layers = random_layers(as_key(key), sizes, activation, epsilon, dtype)
    return with_layers(Params((), activation, output), layers)


def decision_function(params: Params, X: Any) -> Array:
    """The output layer's scores for ``X`` of ``(n, d)``: shape ``(n, units)``."""
    return _apply(_decision_function, params, X)


def predict_proba(params: Params, X: Any) -> Array:
    """Probabilities, shape ``(n, classes)``. Independent sigmoids are scaled to sum to 1."""
    if as_params(params).output == "linear":
        raise ValueError("a regression network has no probabilities. Use predict.")
    return _apply(_predict_proba, params, X)


def predict(params: Params, X: Any) -> Array:
    """The likeliest class (-1 where the scores are NaN), or regression values shaped as ``y``.

    ``X`` has shape ``(n, d)``, and the result ``(n,)`` or ``(n, targets)``.
    """
    return _apply(_predict, params, X)


def activations(params: Params, X: Any) -> tuple[Array, ...]:
    """What each of ``params.layers`` passes on, shape ``(n, units)``. The last is the output."""
    return _apply(_activations, params, X)


def deltas(params: Params, X: Any, y: Any) -> tuple[Array, ...]:
    """For each layer, the derivative of each row's loss by its scores: shape ``(n, units)``."""
    return checks.run_checked(
        _deltas, _options.check_scoring, *_scored(params, X, y, None, 0), table=X
    )


def loss(params: Params, X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0) -> Array:
    """The objective ``J``, a scalar. Without ``lam`` it is the mean loss.

    ``X`` has shape ``(n, d)``.
    """
    scored = _scored(params, X, y, weights, lam)
    return checks.run_checked(_loss, _options.check_scoring, *scored, table=X)


def gradient(params: Params, X: Any, y: Any, *, weights: Any = None, lam: Any = 0.0) -> Params:
    """The gradient of :func:`loss` by backpropagation, written by hand and shaped like ``params``.

    The last layer's deltas are ``output - y``. An earlier one's are
    ``(next deltas @ next coef.T) * activation'(z)``. With inputs ``a``, a layer's gradient is
    ``(a.T @ (w deltas) + lam coef) / m`` for ``coef`` and ``sum(w deltas) / m`` for ``intercept``.
    """
    scored = _scored(params, X, y, weights, lam)
    return checks.run_checked(_gradient, _options.check_scoring, *scored, table=X)


def fit(
    X: Any,
    y: Any,
    *,
    key: Array,
    weights: Any = None,
    lam: Any = 0.0,
    hidden: Sequence[int] | None = None,
    activation: str | None = None,
    task: str = "classification",
    n_classes: int = 2,
    output: str | None = None,
    init: Params | None = None,
    epsilon: Any = None,
    standardize: bool = True,
    method: Any = None,
    learning_rate: Any = None,
    batch_size: int | None = None,
    stop: str | None = "auto",
    tol: Any = None,
    max_iter: Any = None,
    validation: Any = None,
    patience: Any = 10,
    history: bool | str = False,
) -> Fit[Params]:
    """Find a local minimum of ``J``.

    Args:
        X: Shape ``(n, d)``, in any units.
        y: Labels of shape ``(n,)``; for regression, values of shape ``(n,)`` or ``(n, targets)``.
        key: Seeds the start, the shuffling and the validation rows.
        weights: Shape ``(n,)``. A weight of 2 is a repeated row, and of 0 a deleted one; for
            mini-batches that holds of the expected gradient, not step for step.
        lam: The penalty, a scalar.
        hidden: The units in each hidden layer: ``(25,)`` by default, and ``()`` for none.
        activation: ``"tanh"`` (the default), ``"sigmoid"`` or ``"relu"``.
        task, n_classes: ``"classification"``, with one output for each class, or ``"regression"``.
        output: For classification, ``"softmax"`` (the default) or independent ``"sigmoid"`` units.
        init: Parameters to start from, which set the layers and activations.
        epsilon: For a random start, as for :func:`init`.
        standardize: Whether to start and step as if columns and regression targets were centred
            and of unit size. The objective and the result are in the user's units either way.
        method, learning_rate: As for :func:`jaxml.optimize.minimize`. The default is L-BFGS, or
            with a ``batch_size`` Adam at 0.001.
        batch_size: Take a step for each this many rows, shuffled anew in each epoch.
        stop, tol: As for ``minimize``. ``"auto"`` runs every epoch of mini-batches; on all rows it
            stops at a gradient of 1e-4 (1e-8 in float64), or when the loss has levelled off.
        max_iter: The most passes over the data: by default 5,000, or 200 epochs of mini-batches.
        validation: Stop early: a share of the rows to hold out, or a boolean mask of them.
        patience: The epochs or moves to wait for a lower validation loss. The best is returned.
        history: As for ``minimize``. For mini-batches it has one entry, the mean loss, an epoch.

    Returns:
        A fit. One that reached a strict minimum is differentiable with respect to ``X``, ``y``,
        ``weights`` and ``lam``. With ``validation``, ``info`` has ``"validation_loss"``, and with
        a history ``"validation_history"``.
    """
    data = as_training_data(X, as_numbers("y", y), weights)
    dtype = data.X.dtype
    design, sizes = _options.as_design(data, hidden, activation, task, n_classes, output, init)
    init = None if init is None else as_params(init, dtype)
    if init is not None and epsilon is not None:
        raise ValueError("epsilon is for a random start, so it cannot go with init.")
    batch_size = None if batch_size is None else as_count("batch_size", batch_size, 1)
    plan = _training.Plan(design, sizes, batch_size, as_flag("standardize", standardize))
    options = _training.Options(
        as_option("lam", lam, dtype),
        None if epsilon is None else as_option("epsilon", epsilon, dtype),
        None if validation is None else _options.as_validation(validation, data),
        as_option("patience", patience, dtype),
    )
    settings = _options.as_settings(
        dtype, batch_size, method, learning_rate, stop, tol, max_iter, history
    )
    inputs = (init, data, options, settings, plan)
    result = _fit(as_key(key), *inputs)
    return report("mlp.fit", result, lambda: checks.explain(_options.check_fitting(*inputs), X))


def _scores(params: Params, X: Array) -> Array:
    net = network(params)
    return row_map(lambda x: net.forward(x)[-1].T, X, block=block_rows(max(params.sizes))).T


def _decision_function(params: Params, X: Array) -> Array:
    return _scores(params, X).T


def _predict_proba(params: Params, X: Array) -> Array:
    return probabilities(_scores(params, X), params.output == "softmax")


def _predict(params: Params, X: Array) -> Array:
    scores = _scores(params, X)
    if params.output != "linear":
        return likeliest(scores)
    return scores.T if params.multi_target or len(scores) > 1 else scores[0]


def _activations(params: Params, X: Array) -> tuple[Array, ...]:
    *hidden, scores = (signal.T for signal in network(params).forward(X))
    if params.output == "linear":
        return (*hidden, scores)
    squash = jax.nn.softmax if params.output == "softmax" else jax.nn.sigmoid
    return (*hidden, squash(scores))


def _deltas(params: Params, data: Data, lam: Array) -> tuple[Array, ...]:
    net = network(params)
    signals = net.forward(data.X)
    found = net.backward(signals, net.terms(signals[-1], data.y).residual)
    valid = checks.passes(_options.check_scoring(params, data, lam))
    return nan_where(~valid, tuple(delta.T for delta in found))


def _loss(params: Params, data: Data, lam: Array) -> Array:
    net, rows = network(params), Rows.of(data)
    value = rows.mean(net.loss_sum, net.width) + penalty(net.layers, rows.per_row(lam))
    return nan_where(~checks.passes(_options.check_scoring(params, data, lam)), value)


def _gradient(params: Params, data: Data, lam: Array) -> Params:
    net, rows = network(params), Rows.of(data)
    _, layers = penalised(net.layers, rows.per_row(lam), *rows.mean(net.backpropagate, net.width))
    leaves = jax.tree.leaves(with_layers(params, layers))
    valid = checks.passes(_options.check_scoring(params, data, lam))
    return nan_where(~valid, jax.tree.unflatten(jax.tree.structure(params), leaves))


@functools.partial(jax.jit, static_argnums=5)
def _fit(
    key: Array,
    init: Params | None,
    data: Data,
    options: _training.Options,
    settings: Settings,
    plan: _training.Plan,
) -> Fit[Params]:
    data = checks.opaque(data)
    valid = checks.passes(_options.check_fitting(init, data, options, settings, plan))
    return _training.train(key, init, data, options, settings, valid, plan)


def _apply(function: Callable[[Params, Array], Any], params: Params, X: Any) -> Any:
    params = as_params(params)
    rows = as_matrix(X, params.layers[0].coef, params.sizes[0])
    return checks.run_checked(
        function, checks.new_rows, as_params(params, rows.dtype), rows, table=X
    )


def _scored(params: Params, X: Any, y: Any, weights: Any, lam: Any) -> tuple[Params, Data, Array]:
    params = as_params(params)
    data = as_data(X, as_numbers("y", y), weights, params.layers[0].coef, params.sizes[0])
    _options.refuse_misshapen_targets(data.y, params, params.sizes[-1])
    return as_params(params, data.X.dtype), data, as_option("lam", lam, data.X.dtype)

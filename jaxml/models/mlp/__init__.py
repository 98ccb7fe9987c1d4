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
>>> print(mlp.predict(xnor, X))
[1 0 0 1]
"""

from collections.abc import Sequence

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxml.core import checks, door, programs
from jaxml.core.blocks import block_rows, row_map
from jaxml.core.cells import Layout
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import Data, as_key, as_option
from jaxml.core.options import N_CLASSES, TASK, Count, Flag, Key, Number, Option, Start, Static
from jaxml.core.rows import Rows
from jaxml.core.spec import Spec, Target
from jaxml.core.types import MethodLike, ScalarLike, TableLike, VectorLike
from jaxml.models._likelihood import likeliest, probabilities
from jaxml.models.mlp import _options, _training
from jaxml.models.mlp._params import (
    Architecture,
    Layer,
    Params,
    as_sizes,
    network,
    refuse_unless_network,
    users_layers,
)
from jaxml.models.mlp._stream import fit_stream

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


def init(
    key: Array,
    sizes: Sequence[int],
    *,
    activation: str = "tanh",
    output: str | None = None,
    epsilon: ScalarLike | None = None,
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
    sizes = as_sizes("sizes", sizes)
    if len(sizes) < 2:
        raise ValueError(f"sizes must count at least the inputs and the outputs, not {sizes}.")
    default_output = "softmax" if sizes[-1] > 1 else "sigmoid"
    architecture = Architecture(sizes, activation, output or default_output)
    dtype = jax.dtypes.canonicalize_dtype(np.float64)
    bound = None
    if epsilon is not None:
        bound = as_option("epsilon", epsilon, dtype)
        checks.explain([_options.breaks_symmetry("epsilon", bound)])
    return programs.run(_init, architecture, as_key(key), bound, dtype)


def decision_function(params: Params | Fit[Params], X: TableLike) -> Array:
    """The output layer's scores for ``X`` of ``(n, d)``: shape ``(n, units)``."""
    return door.run_predict(SPEC, _decision_function, params, X)


def predict_proba(params: Params | Fit[Params], X: TableLike) -> Array:
    """Probabilities, shape ``(n, classes)``. Independent sigmoids are scaled to sum to 1."""
    refuse_unless_network(params_of(params))
    if params_of(params).output == "linear":
        raise ValueError("a regression network has no probabilities. Use predict.")
    return door.run_predict(SPEC, _predict_proba, params, X)


def predict(params: Params | Fit[Params], X: TableLike) -> Array:
    """The likeliest class (-1 where the scores are NaN), or regression values shaped as ``y``.

    ``X`` has shape ``(n, d)``, and the result ``(n,)`` or ``(n, targets)``.
    """
    return door.run_predict(SPEC, _predict, params, X)


def activations(params: Params | Fit[Params], X: TableLike) -> tuple[Array, ...]:
    """What each of ``params.layers`` passes on, shape ``(n, units)``. The last is the output."""
    return door.run_predict(SPEC, _activations, params, X)


def deltas(params: Params | Fit[Params], X: TableLike, y: VectorLike) -> tuple[Array, ...]:
    """For each layer, the derivative of each row's loss by its scores: shape ``(n, units)``."""
    return door.run_loss(SPEC, _deltas, params, X, y, None, per_row=True)


def loss(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: ScalarLike = 0.0,
) -> Array:
    """The objective ``J``, a scalar. Without ``lam`` it is the mean loss.

    ``X`` has shape ``(n, d)``.
    """
    return door.run_loss(SPEC, _loss, params, X, y, weights, lam=lam)


def gradient(
    params: Params | Fit[Params],
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    lam: ScalarLike = 0.0,
) -> Params:
    """The gradient of :func:`loss` by backpropagation, written by hand and shaped like ``params``.

    The last layer's deltas are ``output - y``. An earlier one's are
    ``(next deltas @ next coef.T) * activation'(z)``. With inputs ``a``, a layer's gradient is
    ``(a.T @ (w deltas) + lam coef) / m`` for ``coef`` and ``sum(w deltas) / m`` for ``intercept``.
    """
    return door.run_gradient(SPEC, _gradient, params, X, y, weights, lam=lam)


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    key: Array,
    weights: VectorLike | None = None,
    lam: ScalarLike = 0.0,
    hidden: Sequence[int] | None = None,
    activation: str | None = None,
    task: str = "classification",
    n_classes: int = 2,
    output: str | None = None,
    init: Params | Fit[Params] | None = None,
    epsilon: ScalarLike | None = None,
    standardize: bool = True,
    method: MethodLike | None = None,
    learning_rate: ScalarLike | None = None,
    batch_size: int | None = None,
    stop: str | None = "auto",
    tol: ScalarLike | None = None,
    max_iter: ScalarLike | None = None,
    validation: VectorLike | None = None,
    patience: ScalarLike = 10,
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
        activation: ``"tanh"`` (the default), ``"sigmoid"``, ``"relu"`` or ``"identity"``.
        task, n_classes: ``"classification"``, with one output for each class, or ``"regression"``.
        output: For classification, ``"softmax"`` (the default) or independent ``"sigmoid"`` units.
        init: A fit or parameters to start from, which set the layers and activations.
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
        a history ``"validation_history"``. If a class has no rows there is no minimum, and a fit
        that meets ``tol`` is ``STALLED``.
    """
    return door.run_fit(
        SPEC,
        X,
        y,
        weights,
        key=key,
        lam=lam,
        hidden=hidden,
        activation=activation,
        task=task,
        n_classes=n_classes,
        output=output,
        init=init,
        epsilon=epsilon,
        standardize=standardize,
        method=method,
        learning_rate=learning_rate,
        batch_size=batch_size,
        stop=stop,
        tol=tol,
        max_iter=max_iter,
        validation=validation,
        patience=patience,
        history=history,
    )


def _init(
    architecture: Architecture, key: Array, epsilon: Array | None, dtype: DTypeLike
) -> Params:
    return architecture.params(architecture.random_layers(key, epsilon, dtype))


def _decision_function(params: Params, X: Array) -> Array:
    net = network(params)
    return row_map(lambda x: net.scores(x).T, X, block=block_rows(max(params.sizes)))


def _predict_proba(params: Params, X: Array) -> Array:
    scores = _decision_function(params, X)
    return probabilities(scores.T, softmax=params.output == "softmax")


def _predict(params: Params, X: Array) -> Array:
    scores = _decision_function(params, X)
    if params.output == "linear":
        return scores.reshape(len(X), *_layout(params).target_shape)
    return likeliest(scores.T)


def _activations(params: Params, X: Array) -> tuple[Array, ...]:
    hidden, scores = network(params).forward(X)
    outputs = scores.T
    if params.output == "softmax":
        outputs = jax.nn.softmax(outputs)
    elif params.output == "sigmoid":
        outputs = jax.nn.sigmoid(outputs)
    return (*(a.T for a in hidden), outputs)


def _deltas(params: Params, data: Data) -> tuple[Array, ...]:
    net = network(params)
    hidden, scores = net.forward(data.X)
    last_delta = net.terms(scores, data.y).residual
    return tuple(delta.T for delta in net.backward(hidden, last_delta))


def _loss(params: Params, data: Data, lam: Array) -> Array:
    net = network(params)
    rows = Rows.of(data)
    return rows.mean(net.loss_sum, net.width) + net.penalty(rows.per_row(lam))


def _gradient(params: Params, data: Data, lam: Array) -> Params:
    net = network(params)
    rows = Rows.of(data)
    _, loss_gradient = rows.mean(net.backpropagate, net.width)
    layers = users_layers(net.penalised_gradient(loss_gradient, rows.per_row(lam)))
    # The user's layers may be in a list or in a tuple, and the gradient must map against them.
    return jax.tree.unflatten(jax.tree.structure(params), jax.tree.leaves(layers))


def _layout(params: Params) -> Layout:
    return Architecture.of(params).layout


SPEC = Spec(
    name="mlp",
    arbitrary="the order of its hidden units",
    target=Target.BY_TASK,
    options={
        "key": Key(),
        "lam": Number(),
        "hidden": Static(),
        "activation": Static(),
        "task": TASK,
        "n_classes": N_CLASSES,
        "output": Static(),
        "init": Start(),
        "epsilon": Number(_options.breaks_symmetry, optional=True),
        "standardize": Flag(),
        "method": Static(),
        "learning_rate": Option(),
        "batch_size": Count(optional=True),
        "stop": Static(),
        "tol": Option(),
        "max_iter": Option(),
        "validation": Option(),
        # It is checked only if there is validation.
        "patience": Number(check=None),
        "history": Static(),
    },
    solve=_training.train,
    layout=_layout,
    plan=_options.plan,
    fit_checks=_options.fit_checks,
    most_rows=_options.most_rows,
    reads_row_count=_options.reads_row_count,
    runs_long=True,
)
STATIC_OPTIONS = SPEC.static_options

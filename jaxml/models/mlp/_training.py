"""Training: the objective as the optimisers see it, on all rows or on mini-batches."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.checks import clean
from jaxml.core.fit import Fit, Status, worse_if
from jaxml.core.inputs import Data
from jaxml.core.padding import PerRow
from jaxml.core.shuffling import shuffled_rows
from jaxml.models.mlp._network import Layers, Network
from jaxml.models.mlp._params import Architecture, Params
from jaxml.models.mlp._scaling import Scaling
from jaxml.optimize.problem import Minimisation, solve
from jaxml.optimize.settings import Settings
from jaxml.optimize.steppers import Batches
from jaxml.optimize.stopping import EarlyStopping

# A flat minimum is the rule, so the default tolerance is looser than for a convex model.
_GRADIENT_UNIT = 10.0
# What is folded into the user's key for each use. The random start has 0.
_BATCHES_KEY = 1
_VALIDATION_KEY = 2


class _Inputs(NamedTuple):
    """All that the objective is made of.

    Attributes:
        data: With no weight on the validation rows.
        n_rows: The rows before any padding.
        validation_weights: None without early stopping.
    """

    data: Data
    n_rows: Array
    lam: Array
    scaling: Scaling
    validation_weights: Array | None
    patience: Array


def train(
    data: Data,
    valid: Array,
    *,
    architecture: Architecture,
    key: Array,
    init: Params | None,
    epsilon: Array | None,
    lam: Array,
    standardize: bool,
    settings: Settings,
    batch_size: int | None,
    validation: Array | PerRow | None,
    patience: Array,
    n_rows: Array,
) -> Fit[Params]:
    """Fit from ``init``, or from a random start. ``validation`` is a share, or marks the rows."""
    training = data
    validation_weights = None
    if validation is not None:
        marks = _validation_marks(*lax.stop_gradient((data.weights, validation)), n_rows, key)
        training = data._replace(weights=data.weights * (1 - marks))
        validation_weights = data.weights * marks

    if standardize:
        scaling = Scaling.of(*lax.stop_gradient((training, lam)), architecture)
    else:
        scaling = Scaling.none(training)
    start = scaling.start(init, key, epsilon, architecture)

    batches = None
    if batch_size is not None:
        batches = Batches(len(data.X), batch_size, jax.random.fold_in(key, _BATCHES_KEY), n_rows)
    inputs = _Inputs(training, n_rows, lam, scaling, validation_weights, patience)
    formulate = functools.partial(_formulate, architecture)
    fit = solve(formulate, inputs, start, settings, valid, batches)

    n_classes = architecture.layout.n_classes
    if n_classes is None or settings.stop is None:
        return fit
    # An empty class's bias falls for ever, so the loss is only where the tolerance cut that short.
    no_optimum = fit.converged & _has_empty_class(data, n_classes)
    return dataclasses.replace(fit, status=worse_if(no_optimum, Status.STALLED, fit.status))


def _validation_marks(
    weights: Array, validation: Array | PerRow, n_rows: Array, key: Array
) -> Array:
    """Which rows are for validation, as 0 or 1. A share takes at least one row and leaves one."""
    if isinstance(validation, PerRow):
        return validation.values
    has_weight = weights > 0
    count = jnp.count_nonzero(has_weight)
    wanted = jnp.clip(jnp.round(validation * count), 1, count - 1)
    order = shuffled_rows(jax.random.fold_in(key, _VALIDATION_KEY), n_rows, len(weights))
    counted_so_far = jnp.cumsum(has_weight[order], dtype=order.dtype)
    rank = jnp.zeros_like(order).at[order].set(counted_so_far)
    return (rank <= wanted).astype(validation.dtype)


def _has_empty_class(data: Data, n_classes: int) -> Array:
    in_class = (jnp.arange(n_classes)[:, None] == data.y) & (data.weights > 0)
    return ~in_class.any(axis=1).all()


def _formulate(architecture: Architecture, inputs: _Inputs) -> Minimisation:
    """Each function here takes the optimiser's coordinates."""
    scaling = inputs.scaling
    rows = scaling.shifted_rows(inputs.data, architecture)
    lam = rows.per_row(inputs.lam)
    unit = scaling.loss_unit

    def network_at(coordinates: Layers) -> Network:
        return architecture.network(scaling.scaled(coordinates))

    def by_coordinates(net: Network, loss_gradient: Layers) -> Layers:
        gradient = net.penalised_gradient(loss_gradient, lam)
        # Scaling multiplies entry by entry, so the chain rule applies it to the gradient too.
        return scaling.scaled(jax.tree.map(lambda leaf: leaf / unit, gradient))

    def objective(coordinates: Layers) -> tuple[Array, Layers]:
        net = network_at(coordinates)
        loss, gradient = rows.mean(net.backpropagate, net.width)
        return (loss + net.penalty(lam)) / unit, by_coordinates(net, gradient)

    def on_batch(coordinates: Layers, batch: Array, shares: Array) -> tuple[Array, Layers]:
        net = network_at(coordinates)
        x = clean(rows.X[batch]) - rows.shift
        # Against the mean weight, not the batch's own, a batch's gradient is unbiased.
        weights = shares * rows.weights[batch] * (inputs.n_rows / rows.total)
        loss, gradient = net.backpropagate(x, rows.y[batch], weights)
        return loss / unit, by_coordinates(net, gradient)

    def penalty(coordinates: Layers) -> Array:
        return network_at(coordinates).penalty(lam) / unit

    def readout(coordinates: Layers, value: Array) -> tuple[Params, Array]:
        return scaling.params(coordinates, architecture), value * unit

    early_stopping = None
    if inputs.validation_weights is not None:
        validation_data = inputs.data._replace(weights=inputs.validation_weights)
        validation_rows = scaling.shifted_rows(validation_data, architecture)

        def validation_loss(coordinates: Layers) -> Array:
            net = network_at(coordinates)
            return validation_rows.mean(net.loss_sum, net.width)

        early_stopping = EarlyStopping(validation_loss, inputs.patience)
    return Minimisation(objective, readout, _GRADIENT_UNIT, early_stopping, on_batch, penalty)

"""The objective as the optimisers see it, on standardised columns and targets.

Standardising only changes coordinates: the objective, its penalty and the parameters that come
back are all in the user's units.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.checks import clean
from jaxml.core.fit import Fit
from jaxml.core.inputs import Data
from jaxml.core.linalg import matmul, or_one
from jaxml.core.rows import Rows
from jaxml.models.mlp._network import Layers, Network, penalised, penalty
from jaxml.models.mlp._params import Params, network, random_layers, with_layers
from jaxml.optimize.problem import Batches, Minimisation, solve
from jaxml.optimize.settings import Settings
from jaxml.optimize.stopping import EarlyStopping

# A flat minimum is the rule, so the default tolerance is looser than for a convex model.
_GRADIENT_UNIT = 10.0


class Plan(NamedTuple):
    """The static options. ``design`` is the parameters with no layers."""

    design: Params
    sizes: tuple[int, ...]
    batch_size: int | None
    standardize: bool


class Options(NamedTuple):
    """The traced options. ``validation`` is a share of the rows, or marks them."""

    lam: Array
    epsilon: Array | None
    validation: Array | None
    patience: Array


class Frame(NamedTuple):
    """Rows are less ``shift``, and targets less ``y_shift``; weights are scaled instead of them."""

    shift: Array
    gain: Array
    y_shift: Array
    y_unit: Array

    def scaled(self, layers: Layers, inverse: bool = False) -> Layers:
        """From the optimiser's coordinates to a network of shifted rows and targets."""
        gain, unit = (1 / self.gain, 1 / self.y_unit) if inverse else (self.gain, self.y_unit)
        layers = [(layers[0][0] * gain, layers[0][1]), *layers[1:]]
        return [*layers[:-1], (layers[-1][0] * unit, layers[-1][1] * unit)]

    def unshifted(self, layers: Layers, sign: int = 1) -> Layers:
        """From a network of shifted rows and targets to the user's."""
        weights, biases = layers[0]
        layers = [(weights, biases - sign * matmul(weights, self.shift)), *layers[1:]]
        return [*layers[:-1], (layers[-1][0], layers[-1][1] + sign * self.y_shift)]

    def params(self, u: Layers, design: Params) -> Params:
        """From the optimiser's coordinates to the user's parameters."""
        *hidden, (weights, biases) = self.unshifted(self.scaled(u))
        if design.output == "softmax":
            # It ignores what the biases share, which would otherwise have no derivative.
            biases = biases - biases.mean()
        return with_layers(design, [*hidden, (weights, biases)])

    def shifted(self, rows: Rows, design: Params) -> Rows:
        """The rows and targets that a ``scaled`` network is for."""
        y_shift = self.y_shift.reshape(rows.y.shape[1:]) if design.output == "linear" else 0
        return rows._replace(shift=self.shift, y=rows.y - y_shift)


def held_out(data: Data, validation: Array, key: Array) -> Array:
    """Which rows are for validation, as 0 or 1. A share takes at least one row and leaves one."""
    if validation.ndim:
        return validation
    live = data.weights > 0
    order = jax.random.permutation(jax.random.fold_in(key, 2), len(live))
    rank = jnp.zeros_like(order).at[order].set(jnp.cumsum(live[order], dtype=order.dtype))
    wanted = jnp.clip(jnp.round(validation * live.sum()), 1, live.sum() - 1)
    return (rank <= wanted).astype(validation.dtype)


def train(
    key: Array,
    init: Params | None,
    data: Data,
    options: Options,
    settings: Settings,
    valid: Array,
    plan: Plan,
) -> Fit[Params]:
    """Fit from ``init``, or from a random start."""
    watched = None
    if options.validation is not None:
        marks = held_out(*lax.stop_gradient((data, options.validation)), key)
        watched = (data.weights * marks, options.patience)
        data = data._replace(weights=data.weights * (1 - marks))
    frame = frame_of(*lax.stop_gradient((data, options.lam)), plan)
    start = first_layers(key, init, options.epsilon, frame, plan)
    batches = None
    if plan.batch_size is not None:
        batches = Batches(len(data.X), plan.batch_size, jax.random.fold_in(key, 1))
    inputs = (frame, data, options.lam, watched)
    return solve(
        functools.partial(_formulate, plan.design), inputs, start, settings, valid, batches
    )


def first_layers(
    key: Array, init: Params | None, epsilon: Array | None, frame: Frame, plan: Plan
) -> Layers:
    """The start, in the optimiser's coordinates."""
    if init is not None:
        return frame.scaled(frame.unshifted(network(init).layers, -1), inverse=True)
    key = jax.random.fold_in(key, 0)
    return random_layers(key, plan.sizes, plan.design.activation, epsilon, frame.shift.dtype)


def frame_of(data: Data, lam: Array, plan: Plan) -> Frame:
    """The coordinates that suit these rows."""
    zeros, one = jnp.zeros_like(data.X[0]), jnp.ones_like(lam)
    if not plan.standardize:
        return Frame(zeros, zeros + 1, 0 * one, one)
    rows = Rows.of(data).centred()
    y_shift, y_unit = 0 * one, one
    if plan.design.output == "linear":
        targets = Rows.of(Data(data.y.reshape(len(data.y), -1), None, data.weights)).centred()
        y_shift, y_unit = targets.shift, or_one(targets.spread().max())
    # With the penalty in it, a column that hardly varies does not make the objective stiff.
    gain = lax.rsqrt(or_one(rows.spread() ** 2 + rows.per_row(lam) / y_unit**2))
    return Frame(rows.shift, gain, y_shift, y_unit)


def _formulate(design: Params, inputs: tuple[Frame, Data, Array, Any]) -> Minimisation:
    frame, data, lam, watched = inputs

    def rows_of(weights: Array) -> Rows:
        return frame.shifted(Rows.of(data._replace(weights=weights)), design)

    def network_at(u: Layers) -> Network:
        return Network(frame.scaled(u), design.activation, design.output)

    rows = rows_of(data.weights)
    lam, unit = rows.per_row(lam), frame.y_unit**2

    def finished(net: Network, loss: Array, gradient: Layers) -> tuple[Array, Layers]:
        loss, gradient = penalised(net.layers, lam, loss, gradient)
        return loss / unit, frame.scaled(jax.tree.map(lambda x: x / unit, gradient))

    def objective(u: Layers) -> tuple[Array, Layers]:
        net = network_at(u)
        return finished(net, *rows.mean(net.backpropagate, net.width))

    def on_batch(u: Layers, batch: Array, shares: Array) -> tuple[Array, Layers]:
        # Against the mean weight, not the batch's own, a batch's gradient is unbiased.
        weights = shares * rows.weights[batch] * (len(rows.X) / rows.total)
        net, x = network_at(u), clean(rows.X[batch]) - rows.shift
        loss, gradient = net.backpropagate(x, rows.y[batch], weights)
        return loss / unit, finished(net, loss, gradient)[1]

    def penalty_at(u: Layers) -> Array:
        return penalty(frame.scaled(u), lam) / unit

    def readout(u: Layers, value: Array) -> tuple[Params, Array]:
        return frame.params(u, design), value * unit

    def held_out_loss(u: Layers) -> Array:
        net = network_at(u)
        return rows_of(watched[0]).mean(net.loss_sum, net.width)

    watch = None if watched is None else EarlyStopping(held_out_loss, watched[1])
    return Minimisation(objective, readout, _GRADIENT_UNIT, watch, on_batch, penalty_at)

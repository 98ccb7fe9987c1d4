"""The optimiser's coordinates, in which columns and targets are as if standardised.

They are only coordinates: the objective, its penalty and the parameters that come back are all in
the user's units.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxml.core.inputs import Data
from jaxml.core.linalg import matmul, or_one
from jaxml.core.rows import Rows
from jaxml.models.mlp._network import Layers
from jaxml.models.mlp._params import Architecture, Params, network


class Scaling(NamedTuple):
    """Steps are taken as if on ``(X - shift) * gain`` and ``(y - y_shift) / y_unit``.

    The rows are only shifted. The first and last layers are scaled in their place, so that lanes
    with different penalties share the rows.
    """

    shift: Array
    gain: Array
    y_shift: Array
    y_unit: Array

    @classmethod
    def none(cls, data: Data) -> "Scaling":
        """The user's own units."""
        row = data.X[0]
        one = jnp.ones((), row.dtype)
        return cls(jnp.zeros_like(row), jnp.ones_like(row), jnp.zeros_like(one), one)

    @classmethod
    def of(cls, data: Data, lam: Array, architecture: Architecture) -> "Scaling":
        """The coordinates that suit these rows."""
        scaling = cls.none(data)
        if architecture.output == "linear":
            y_table = data.y.reshape(len(data.y), -1)
            targets = Rows.of(Data._make([y_table, None, data.weights])).centred()
            y_unit = or_one(targets.spread().max())
            scaling = scaling._replace(y_shift=targets.shift, y_unit=y_unit)
        rows = Rows.of(data).centred()
        # With the penalty in it, a column that hardly varies does not make the objective stiff.
        curvature = rows.spread() ** 2 + rows.per_row(lam) / scaling.y_unit**2
        return scaling._replace(shift=rows.shift, gain=lax.rsqrt(or_one(curvature)))

    @property
    def loss_unit(self) -> Array:
        """The user's loss that 1 stands for."""
        return self.y_unit**2

    def shifted_rows(self, data: Data, architecture: Architecture) -> Rows:
        """The rows and targets that ``scaled`` layers are for."""
        rows = Rows.of(data)._replace(shift=self.shift)
        if architecture.output != "linear":
            return rows
        return rows._replace(y=rows.y - self.y_shift.reshape(rows.y.shape[1:]))

    def scaled(self, coordinates: Layers) -> Layers:
        """From the optimiser's coordinates to the layers for shifted rows and targets."""
        return _rescaled(coordinates, self.gain, self.y_unit)

    def params(self, coordinates: Layers, architecture: Architecture) -> Params:
        """From the optimiser's coordinates to the user's parameters."""
        *hidden, (weights, biases) = _shifted(self.scaled(coordinates), -self.shift, self.y_shift)
        if architecture.output == "softmax":
            # It ignores what the biases share, which would otherwise have no derivative.
            biases = biases - biases.mean()
        return architecture.params([*hidden, (weights, biases)])

    def start(
        self, init: Params | None, key: Array, epsilon: Array | None, architecture: Architecture
    ) -> Layers:
        """The optimiser's coordinates of ``init``, or random ones."""
        if init is None:
            return architecture.random_layers(jax.random.fold_in(key, 0), epsilon, self.gain.dtype)
        layers = _shifted(network(init).layers, self.shift, -self.y_shift)
        return _rescaled(layers, 1 / self.gain, 1 / self.y_unit)


def _rescaled(layers: Layers, input_factor: Array, output_factor: Array) -> Layers:
    """The layers of ``f(x * input_factor) * output_factor``, from those of ``f``."""
    (weights, biases), *later = layers
    # With no hidden layer, the last is also the first.
    *earlier, (weights, biases) = [(weights * input_factor, biases), *later]
    return [*earlier, (weights * output_factor, biases * output_factor)]


def _shifted(layers: Layers, input_offset: Array, output_offset: Array) -> Layers:
    """The layers of ``f(x + input_offset) + output_offset``, from those of ``f``."""
    (weights, biases), *later = layers
    *earlier, (weights, biases) = [(weights, biases + matmul(weights, input_offset)), *later]
    return [*earlier, (weights, biases + output_offset)]

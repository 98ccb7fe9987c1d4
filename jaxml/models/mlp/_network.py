"""Forward propagation, and backpropagation by hand.

Rows come last, and each weight matrix is ``(out, in)``: the layout in which the lanes of a ``vmap``
stack into one matrix product with no copy.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.linalg import einsum
from jaxml.core.rows import weigh
from jaxml.models._likelihood import SIGMOID, SOFTMAX, Terms, error_terms

# Each layer's weights, shape (out, in), and biases.
Layers = Sequence[tuple[Array, Array]]


class Activation(NamedTuple):
    """``a = function(z)``, and its derivative as a function of ``a``."""

    function: Callable[[Array], Array]
    slope: Callable[[Array], Array]


ACTIVATIONS = {
    "sigmoid": Activation(jax.nn.sigmoid, lambda a: a * (1 - a)),
    "tanh": Activation(jnp.tanh, lambda a: 1 - a * a),
    "relu": Activation(jax.nn.relu, lambda a: (a > 0).astype(a.dtype)),
}

# Each output is paired with the loss whose derivative by the scores is prediction - target.
OUTPUTS: dict[str, Callable[[Array, Array], Terms]] = {
    "softmax": SOFTMAX.terms,
    "sigmoid": SIGMOID.terms,
    "linear": error_terms,
}


class Network(NamedTuple):
    """Layers, and the names of the hidden activation and the output."""

    layers: Layers
    activation: str
    output: str

    def forward(self, x: Array) -> list[Array]:
        """For rows ``x``, each hidden layer's activations and then the scores: ``(units, n)``."""
        signals: list[Array] = []
        for number, (weights, biases) in enumerate(self.layers):
            z = (
                einsum("oi,in->on", weights, signals[-1])
                if signals
                else einsum("oi,ni->on", weights, x)
            )
            z = z + biases[:, None]
            hidden = number < len(self.layers) - 1
            signals.append(ACTIVATIONS[self.activation].function(z) if hidden else z)
        return signals

    def terms(self, scores: Array, y: Array) -> Terms:
        """Each row's loss, and the output layer's deltas."""
        return OUTPUTS[self.output](scores, y)

    def backward(self, signals: list[Array], delta: Array) -> list[Array]:
        """Each layer's deltas, the derivatives of the loss by its scores, from the last layer's.

        ``delta[l] = (W[l + 1].T @ delta[l + 1]) * slope(a[l])``
        """
        deltas = [delta]
        for (weights, _), a in zip(self.layers[:0:-1], signals[-2::-1], strict=True):
            slope = ACTIVATIONS[self.activation].slope(a)
            deltas.insert(0, einsum("oi,on->in", weights, deltas[0]) * slope)
        return deltas

    def loss_sum(self, x: Array, y: Array, w: Array) -> Array:
        """The weighted sum of the rows' losses."""
        return weigh(w, self.terms(self.forward(x)[-1], y).loss).sum()

    def backpropagate(self, x: Array, y: Array, w: Array) -> tuple[Array, Layers]:
        """``loss_sum`` and its gradient: for each layer, its deltas times its inputs."""
        signals = self.forward(x)
        losses, delta = self.terms(signals[-1], y)
        first, *rest = deltas = self.backward(signals, weigh(w, delta))
        slopes = [einsum("on,ni->oi", first, x)]
        slopes += [einsum("on,in->oi", *pair) for pair in zip(rest, signals, strict=False)]
        biases = [delta.sum(axis=1) for delta in deltas]
        return weigh(w, losses).sum(), list(zip(slopes, biases, strict=True))

    @property
    def width(self) -> int:
        """The most units in a layer."""
        return max(len(biases) for _, biases in self.layers)


def penalised(layers: Layers, lam: Array, loss: Array, gradient: Layers) -> tuple[Array, Layers]:
    """Add ``lam |W|^2 / 2`` to a loss and to its gradient. Biases go free."""
    pairs = zip(layers, gradient, strict=True)
    return loss + penalty(layers, lam), [(dW + lam * W, db) for (W, _), (dW, db) in pairs]


def penalty(layers: Layers, lam: Array) -> Array:
    """``lam |W|^2 / 2``, over all layers."""
    return jnp.asarray(sum(jnp.sum(lam * weights * weights) for weights, _ in layers)) / 2

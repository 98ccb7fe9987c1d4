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
    "identity": Activation(lambda z: z, jnp.ones_like),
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

    def forward(self, x: Array) -> tuple[list[Array], Array]:
        """For rows ``x``, each hidden layer's activations, and the scores: all ``(units, n)``."""
        weights, biases = self.layers[0]
        z = einsum("oi,ni->on", weights, x) + biases[:, None]
        hidden = []
        for weights, biases in self.layers[1:]:
            a = ACTIVATIONS[self.activation].function(z)
            hidden.append(a)
            z = einsum("oi,in->on", weights, a) + biases[:, None]
        return hidden, z

    def scores(self, x: Array) -> Array:
        """The output layer's scores, shape ``(units, n)``."""
        _, scores = self.forward(x)
        return scores

    def terms(self, scores: Array, y: Array) -> Terms:
        """Each row's loss, and the output layer's deltas."""
        return OUTPUTS[self.output](scores, y)

    def backward(self, hidden: list[Array], last_delta: Array) -> list[Array]:
        """Each layer's deltas, the derivatives of the loss by its scores, from the last layer's.

        ``delta[l] = (W[l + 1].T @ delta[l + 1]) * slope(a[l])``
        """
        deltas = [last_delta]
        for layer in reversed(range(len(hidden))):
            next_weights, _ = self.layers[layer + 1]
            slope = ACTIVATIONS[self.activation].slope(hidden[layer])
            deltas.insert(0, einsum("oi,on->in", next_weights, deltas[0]) * slope)
        return deltas

    def loss_sum(self, x: Array, y: Array, w: Array) -> Array:
        """The weighted sum of the rows' losses."""
        losses = self.terms(self.scores(x), y).loss
        return weigh(w, losses).sum()

    def backpropagate(self, x: Array, y: Array, w: Array) -> tuple[Array, Layers]:
        """``loss_sum`` and its gradient: for each layer, its deltas times its inputs."""
        hidden, scores = self.forward(x)
        losses, last_delta = self.terms(scores, y)
        first_delta, *later_deltas = self.backward(hidden, weigh(w, last_delta))
        gradient = [(einsum("on,ni->oi", first_delta, x), first_delta.sum(axis=1))]
        for delta, a in zip(later_deltas, hidden, strict=True):
            gradient.append((einsum("on,in->oi", delta, a), delta.sum(axis=1)))
        return weigh(w, losses).sum(), gradient

    def penalty(self, lam: Array) -> Array:
        """``lam |W|^2 / 2``, over all layers. The biases are not penalised."""
        by_layer = [jnp.sum(lam * weights * weights) for weights, _ in self.layers]
        return jnp.asarray(sum(by_layer)) / 2

    def penalised_gradient(self, gradient: Layers, lam: Array) -> Layers:
        """The gradient of a loss, plus that of the penalty."""
        pairs = zip(self.layers, gradient, strict=True)
        return [(dW + lam * W, db) for (W, _), (dW, db) in pairs]

    @property
    def width(self) -> int:
        """The most units in a layer."""
        return max(len(biases) for _, biases in self.layers)

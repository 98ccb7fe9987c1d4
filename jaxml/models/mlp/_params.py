"""A network's parameters: their containers, their shape and their random start."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxml.core.cells import Layout
from jaxml.core.containers import STATIC, Learned, container
from jaxml.core.inputs import as_choice, as_count, refuse_stacked
from jaxml.models.mlp._network import ACTIVATIONS, OUTPUTS, Layers, Network

_MOST_PARAMETERS = 2**31 - 1


@container("mlp.Layer")
@dataclasses.dataclass(frozen=True)
class Layer:
    """Scores ``a @ coef + intercept``, with ``coef`` of shape ``(in, out)``."""

    coef: Array
    intercept: Array


@container("mlp.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """A network.

    Attributes:
        layers: The hidden layers, and then the output layer.
        activation: Static: ``"tanh"``, ``"sigmoid"``, ``"relu"`` or ``"identity"``.
        output: Static: ``"softmax"``; ``"sigmoid"``, one for each class, or a single one for two
            classes; or ``"linear"`` for regression.
        multi_target: Static: whether a single linear output is a column, not a vector.
    """

    layers: Sequence[Layer]
    activation: str = dataclasses.field(default="tanh", metadata=STATIC)
    output: str = dataclasses.field(default="softmax", metadata=STATIC)
    multi_target: bool = dataclasses.field(default=False, metadata=STATIC)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs, and then of the units in each layer."""
        inputs = self.layers[0].coef.shape[-2]
        return (inputs, *(layer.coef.shape[-1] for layer in self.layers))

    @property
    def n_classes(self) -> int:
        """The number of classes, for a classifier."""
        return max(self.sizes[-1], 2)

    def with_columns(self, order: list[int]) -> Self:
        """The same network, with the inputs ``order``."""
        first, *rest = self.layers
        first = dataclasses.replace(first, coef=first.coef[np.array(order)])
        return dataclasses.replace(self, layers=(first, *rest))


@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that is static in ``Params``. One that cannot be built is a ValueError."""

    sizes: tuple[int, ...]
    activation: str
    output: str
    multi_target: bool = False

    def __post_init__(self) -> None:
        as_choice("activation", self.activation, ACTIVATIONS)
        as_choice("output", self.output, OUTPUTS)
        if self.output == "softmax" and self.sizes[-1] < 2:
            raise ValueError("a softmax needs two units or more. For one, use output='sigmoid'.")

    @classmethod
    def of(cls, params: Params) -> "Architecture":
        """That of one network, whose layers must fit together."""
        refuse_unless_network(params)
        for layer in params.layers:
            single = layer.coef.ndim == 2 and layer.intercept.shape == layer.coef.shape[1:]
            refuse_stacked(single, coef=layer.coef, intercept=layer.intercept)
        for number, (before, layer) in enumerate(itertools.pairwise(params.layers), start=1):
            if len(layer.coef) != len(before.intercept):
                raise ValueError(
                    f"layer {number} has coef of shape {layer.coef.shape}, but the layer before "
                    f"has {len(before.intercept)} units. coef must be (in, out)."
                )
        return cls(params.sizes, params.activation, params.output, params.multi_target)

    @property
    def layout(self) -> Layout:
        """What the network expects of a row."""
        units = self.sizes[-1]
        layout = Layout(columns=self.sizes[0], features=max(self.sizes))
        if self.output != "linear":
            return layout._replace(n_classes=max(units, 2))
        if self.multi_target or units > 1:
            return layout._replace(target_shape=(units,))
        return layout

    def network(self, layers: Layers) -> Network:
        """These layers, ready to propagate."""
        return Network(layers, self.activation, self.output)

    def params(self, layers: Layers) -> Params:
        """These layers, as the user sees them."""
        return Params(tuple(users_layers(layers)), self.activation, self.output, self.multi_target)

    def random_layers(self, key: Array, epsilon: Array | None, dtype: DTypeLike) -> Layers:
        """Uniform within ``epsilon``, or within Glorot's bound (He's for ReLU layers)."""
        shapes = list(itertools.pairwise(self.sizes))
        ends = list(itertools.accumulate(units * (inputs + 1) for inputs, units in shapes))
        if ends[-1] > _MOST_PARAMETERS:
            raise ValueError(f"the network has {ends[-1]:,} parameters; the limit is 2**31 - 1.")
        # Drawn in float32, a key gives the same start in either precision.
        draws = jax.random.uniform(key, (ends[-1],), jnp.float32, -1, 1).astype(dtype)
        draws_by_layer = jnp.split(draws, ends[:-1])

        layers = []
        for number, (inputs, units) in enumerate(shapes):
            is_relu = self.activation == "relu" and number < len(shapes) - 1
            fan = inputs if is_relu else inputs + units
            bound = (6 / fan) ** 0.5 if epsilon is None else epsilon
            biases_first = draws_by_layer[number].reshape(units, inputs + 1) * bound
            layers.append((biases_first[:, 1:], biases_first[:, 0]))
        return layers


def network(params: Params) -> Network:
    """The parameters as propagation wants them."""
    layers = [(layer.coef.T, layer.intercept) for layer in params.layers]
    return Network(layers, params.activation, params.output)


def users_layers(layers: Layers) -> list[Layer]:
    """The inverse, for the layers."""
    return [Layer(weights.T, biases) for weights, biases in layers]


def refuse_unless_network(params: object) -> None:
    """Refuse another model's parameters."""
    if not isinstance(params, Params) or not len(params.layers):
        raise ValueError(f"expected mlp.Params with at least one layer, not {params!r:.80}.")


def as_sizes(name: str, sizes: Sequence[int]) -> tuple[int, ...]:
    """Counts of units."""
    if not isinstance(sizes, tuple | list | np.ndarray):
        raise ValueError(f"{name} must be a tuple of layer sizes, such as (25,), not {sizes!r}.")
    return tuple(as_count(f"each of {name}", size, 1) for size in sizes)

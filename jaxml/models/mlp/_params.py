"""A network's parameters: their containers, their checks and their random start."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.containers import container
from jaxml.core.inputs import as_choice, as_count, as_numbers, cast, refuse_stacked
from jaxml.models.mlp._network import ACTIVATIONS, OUTPUTS, Layers, Network

_STATIC = {"static": True}
_MOST_PARAMETERS = 2**31 - 1


@container("mlp.Layer")
@dataclasses.dataclass(frozen=True)
class Layer:
    """Scores ``a @ coef + intercept``, with ``coef`` of shape ``(in, out)``."""

    coef: Array
    intercept: Array


@container("mlp.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """A network.

    Attributes:
        layers: The hidden layers, and then the output layer.
        activation: Static: ``"tanh"``, ``"sigmoid"`` or ``"relu"``, for every hidden layer.
        output: Static: ``"softmax"``; ``"sigmoid"``, one for each class, or a single one for two
            classes; or ``"linear"`` for regression.
        multi_target: Static: whether a single linear output is a column, not a vector.
    """

    layers: tuple[Layer, ...]
    activation: str = dataclasses.field(default="tanh", metadata=_STATIC)
    output: str = dataclasses.field(default="softmax", metadata=_STATIC)
    multi_target: bool = dataclasses.field(default=False, metadata=_STATIC)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs, and then of the units in each layer."""
        return (self.layers[0].coef.shape[-2], *(layer.coef.shape[-1] for layer in self.layers))

    @property
    def n_classes(self) -> int:
        """The number of classes, for a classifier."""
        return max(self.sizes[-1], 2)


def network(params: Params) -> Network:
    """The parameters as propagation wants them."""
    layers = [(layer.coef.T, layer.intercept) for layer in params.layers]
    return Network(layers, params.activation, params.output)


def with_layers(params: Params, layers: Layers) -> Params:
    """The inverse of ``network``."""
    return dataclasses.replace(params, layers=tuple(Layer(W.T, b) for W, b in layers))


def as_params(params: Any, dtype: Any = None) -> Params:
    """One network whose layers fit together, as arrays."""
    if not isinstance(params, Params) or not len(params.layers):
        raise ValueError(f"expected mlp.Params with at least one layer, not {params!r:.80}.")
    layers: list[Layer] = []
    for number, layer in enumerate(params.layers):
        coef, intercept = as_numbers("coef", layer.coef), as_numbers("intercept", layer.intercept)
        single = coef.ndim == 2 and intercept.shape == coef.shape[1:]
        refuse_stacked(single, coef=coef, intercept=intercept)
        if layers and len(coef) != len(layers[-1].intercept):
            raise ValueError(
                f"layer {number} has coef of shape {coef.shape}, but the layer before has "
                f"{len(layers[-1].intercept)} units. coef must be (in, out)."
            )
        pair = (coef, intercept) if dtype is None else (cast(coef, dtype), cast(intercept, dtype))
        layers.append(Layer(*pair))
    check_design(params.activation, params.output, len(intercept))
    container: Any = list if isinstance(params.layers, list) else tuple
    return dataclasses.replace(params, layers=container(layers))


def check_design(activation: Any, output: Any, units: int) -> None:
    """Refuse an unknown activation or output, or one that cannot have this many units."""
    as_choice("activation", activation, ACTIVATIONS)
    if as_choice("output", output, OUTPUTS) == "softmax" and units < 2:
        raise ValueError("a softmax needs two units or more. For one, use output='sigmoid'.")


def as_sizes(name: str, sizes: Any) -> tuple[int, ...]:
    """Counts of units."""
    if not isinstance(sizes, tuple | list | np.ndarray):
        raise ValueError(f"{name} must be a tuple of layer sizes, such as (25,), not {sizes!r}.")
    return tuple(as_count(f"each of {name}", size, 1) for size in sizes)


def random_layers(
    key: Array, sizes: Sequence[int], activation: str, epsilon: Array | None, dtype: Any
) -> Layers:
    """Uniform within ``epsilon``, or within Glorot's bound (He's for ReLU layers)."""
    shapes = [(units, inputs + 1) for inputs, units in itertools.pairwise(sizes)]
    ends = list(itertools.accumulate(units * inputs for units, inputs in shapes))
    if ends[-1] > _MOST_PARAMETERS:
        raise ValueError(f"the network has {ends[-1]:,} parameters; the limit is 2**31 - 1.")
    # Drawn in float32, a key gives the same start in either precision.
    draws = jax.random.uniform(key, (ends[-1],), jnp.float32, -1, 1).astype(dtype)
    layers: list[tuple[Array, Array]] = []
    for (units, inputs), part in zip(shapes, jnp.split(draws, ends[:-1]), strict=True):
        rectified = activation == "relu" and len(layers) < len(shapes) - 1
        bound = (6 / (inputs - 1 + (0 if rectified else units))) ** 0.5
        block = part.reshape(units, inputs) * (bound if epsilon is None else epsilon)
        layers.append((block[:, 1:], block[:, 0]))
    return layers

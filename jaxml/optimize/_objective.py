"""The user's ``f`` and ``gradient``, and reading what they give, in JAX or in NumPy."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.checks import Check
from jaxml.core.inputs import is_float
from jaxml.core.types import PyTree


class Objective(NamedTuple):
    """The arguments of ``minimize`` that say what to minimise."""

    f: Callable[..., PyTree]
    gradient: Callable[..., PyTree] | Literal[True] | None
    args: tuple[PyTree, ...]

    def value(self, params: PyTree) -> Array:
        """The value alone."""
        result = self.f(params, *self.args)
        if self.gradient is True:
            result, _ = _as_pair(result)
        return _as_value(result)

    def value_and_gradient(self, params: PyTree) -> tuple[Array, PyTree]:
        """Both, if the user gave a gradient."""
        if callable(self.gradient):
            # NumPy code may write to its argument, so the two functions must not share one.
            value = self.f(jax.tree.map(lambda leaf: leaf.copy(), params), *self.args)
            gradient = self.gradient(params, *self.args)
        else:
            value, gradient = _as_pair(self.f(params, *self.args))
        return _as_value(value), _as_gradient(gradient, params)


def start_check(vector: PyTree) -> Check:
    """The condition on the flattened start."""
    is_finite = abs(vector) < np.inf
    return Check("params", vector, is_finite, "start from finite values", "entry")


def _as_pair(result: PyTree) -> tuple[PyTree, PyTree]:
    """The value and the gradient, from an ``f`` that was said to give both."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ValueError(
            f"with gradient=True, f must return (value, gradient), not {_described(result)}."
        )
    value, gradient = result
    return value, gradient


def _as_value(value: PyTree) -> Array:
    """One number. It may have come as an array of one entry, as ``r.T @ r`` gives for a column."""
    if isinstance(value, tuple | list) and len(value) == 2:
        raise ValueError(
            "f must return one number, not a pair. If that is the value and its gradient, pass "
            "gradient=True."
        )
    if not isinstance(value, tuple | list | dict):
        array = _as_array(value)
        if array.size == 1 and _is_real(array):
            return array.reshape(())
    raise ValueError(f"f must return one number, not {_described(value)}.")


def _as_gradient(gradient: PyTree, params: PyTree) -> PyTree:
    """In the shapes of ``params``. A vector may have come as a row, a column or a list."""
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(params)]
    try:
        # Mapping over params keeps a list of numbers whole, where a leaf is wanted.
        parts = jax.tree.leaves(jax.tree.map(lambda _, part: _as_array(part), params, gradient))
    except (TypeError, ValueError):
        parts = []
    given = [_without_ones(part.shape) for part in parts]
    if given != [_without_ones(shape) for shape in shapes]:
        raise ValueError(
            f"the gradient has the shapes {jax.tree.map(np.shape, gradient)}, but params has "
            f"{jax.tree.map(np.shape, params)}."
        )
    if not all(map(_is_real, parts)):
        raise ValueError(f"the gradient must hold real numbers, not {_described(gradient)}.")
    reshaped = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
    return jax.tree.unflatten(jax.tree.structure(params), reshaped)


def _as_array(value: PyTree) -> Array:
    if isinstance(value, Array):
        return value
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return jnp.asarray(value)
    return np.asarray(value)  # type: ignore[return-value]


def _is_real(array: Array) -> bool:
    return is_float(array) or jnp.issubdtype(array.dtype, jnp.integer)


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _described(value: PyTree) -> str:
    if value is None:
        return "None, as a function without a return statement gives"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"an array of {value.dtype} with shape {value.shape}"
    return f"{value!r:.80}"

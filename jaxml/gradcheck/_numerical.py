"""The whole gradient by central differences, to be read by eye."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxml.core.types import PyTree
from jaxml.gradcheck._check import require_function
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._gather import stack_slopes
from jaxml.gradcheck._layout import Layout


class NumericalGradient(NamedTuple):
    """The result of :func:`jaxml.numerical_gradient`. Both hold NumPy arrays in double precision.

    Attributes:
        value: Shaped as by ``jax.grad`` or, for a vector result, ``jax.jacobian``. A leaf that is
            not floating-point has None. It is NaN where ``f`` is not finite on both sides.
        error: The error bar of each entry, in the same shape. At a kink it spans both slopes.
    """

    value: PyTree
    error: PyTree


def numerical_gradient(f: Callable[[PyTree], PyTree], params: PyTree) -> NumericalGradient:
    """Every entry of the gradient by central differences, with its error bar.

    These are the differences of :func:`check_gradient`: in float64 whatever the caller's setting,
    at a step chosen for each entry. Each entry takes some fifty calls of ``f``.

    Args:
        f: A JAX or NumPy function of ``params``. If it and a parameter are both complex, it is
            taken to be holomorphic.
        params: Any pytree. Leaves that are neither floating-point nor complex are held fixed.

    Returns:
        ``value`` and ``error``, each shaped like ``params`` if ``f`` gives one number.

    >>> import jax.numpy as jnp, jaxml
    >>> value, error = jaxml.numerical_gradient(lambda x: jnp.sum(x**3), jnp.array([1.0, 2.0]))
    >>> value.round(6), bool(error.max() < 1e-9)
    (array([ 3., 12.]), True)
    """
    require_function(f)
    every_entry = np.iinfo(np.int64).max
    checked = CheckedFunction(f, params, every_entry, np.random.default_rng(0))
    shape = (checked.outputs.size, checked.inputs.size)
    value = np.full(shape, np.nan)
    error = np.full(shape, np.inf)
    if checked.cotangents:
        with np.errstate(all="ignore"):
            slopes = stack_slopes([checked.slopes(tangent) for tangent in checked.tangents])
        is_read = ~np.concatenate([infinite.ravel() for infinite in checked.infinite])
        # Where f is a staircase, the slope across the stairs may be the one that is meant.
        across_stairs = np.nan_to_num(np.abs(slopes.coarse - slopes.value))
        value[is_read] = slopes.value
        error[is_read] = slopes.error + slopes.hidden + across_stairs
    return NumericalGradient(
        _as_tree(checked, value, _complex_value), _as_tree(checked, error, np.hypot)
    )


def _complex_value(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    return real + 1j * imaginary


def _as_tree(
    checked: CheckedFunction,
    matrix: np.ndarray,
    join: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> PyTree:
    """A matrix with a row for each real output and a column for each real input, as a Jacobian."""
    inputs = checked.inputs
    outputs = checked.outputs
    trees = []
    for output, rows in enumerate(np.split(matrix, _boundaries(outputs))):
        blocks = []
        for leaf, block in enumerate(np.split(rows, _boundaries(inputs), axis=1)):
            if outputs.is_complex(output):
                along_real = block[:, ::2] if inputs.is_complex(leaf) else block
                block = join(along_real[::2], along_real[1::2])
            elif inputs.is_complex(leaf):
                block = join(block[:, ::2], -block[:, 1::2])  # JAX's convention
            blocks.append(block.reshape(outputs.shape(output) + inputs.shape(leaf)))
        trees.append(_tree_or_none(inputs, blocks))
    return _tree_or_none(outputs, trees)


def _boundaries(layout: Layout) -> np.ndarray:
    return np.cumsum([value.size for value in layout.values])[:-1]


def _tree_or_none(layout: Layout, leaves: list[PyTree]) -> PyTree:
    found = dict(zip(layout.floats, leaves, strict=True))
    return jax.tree.unflatten(layout.structure, map(found.get, range(len(layout.given))))

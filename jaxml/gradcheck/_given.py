"""The derivative that the user gives, as a function or as its value."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxml.core.types import PyTree
from jaxml.gradcheck._directions import Direction
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._jacobians import ByRows, Defect, Derivative, require_repeatable
from jaxml.gradcheck._layout import Leaves, is_complex, is_inexact, narrowest, widest
from jaxml.gradcheck._programs import Runner

# The Jacobian's block for each leaf of the result and each leaf of the parameters.
Blocks = list[list[ArrayLike]]


def given_derivative(
    checked: CheckedFunction, gradient: Callable[[PyTree], PyTree] | PyTree
) -> Derivative:
    """Read ``check_gradient``'s argument. A wrong shape or structure is a ``ValueError``."""
    if not callable(gradient):
        blocks = _blocks(checked, gradient)
        _validate(checked, blocks)
        dtypes = [np.asarray(block).dtype for row in blocks for block in row]
        dtype = narrowest(checked.native_dtype, *filter(is_inexact, dtypes))
        jacobian = ByRows(dtype, lambda _: _rows(checked, blocks))
        return Derivative(jacobian, jacobian, movable=False)

    def on_leaves(leaves: list[ArrayLike]) -> Blocks:
        return _blocks(checked, gradient(checked.inputs.tree(leaves)))

    def run_by(runner: Runner, dtype: np.dtype) -> ByRows:
        return ByRows(narrowest(runner.dtype, dtype), lambda point: _rows(checked, runner(point)))

    program = checked.program(on_leaves)
    _validate(checked, program.eager.first)
    first = _rows(checked, program.eager.first)
    second = _rows(checked, program.eager({}))
    require_repeatable("gradient", checked, _concatenate(first), _concatenate(second))

    if program.is_numpy:
        native = run_by(program.eager, checked.native_dtype)
        wide = program.called_wide if checked.is_wide else None
    else:
        native = run_by(program.eager, narrowest(checked.native_dtype, program.inner_dtype))
        wide = program.wide if checked.is_wide else None
    best = native if wide is None else run_by(wide, checked.dtype)
    return Derivative(best, native)


def _concatenate(rows: list[Leaves]) -> Leaves:
    return [leaf for row in rows for leaf in row]


def _blocks(checked: CheckedFunction, jacobian: PyTree) -> Blocks:
    try:
        rows = [checked.inputs.leaves(row) for row in checked.outputs.leaves(jacobian)]
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"the derivative given has the structure {jax.tree.structure(jacobian)}, but params "
            f"has {checked.inputs.structure}. Shape it as jax.grad or jax.jacobian would."
        ) from error
    return rows


def _validate(checked: CheckedFunction, blocks: Blocks) -> None:
    inputs = checked.inputs
    outputs = checked.outputs
    for output, row in enumerate(blocks):
        for leaf, block in enumerate(row):
            subject = f"the derivative given for params{inputs.paths[leaf]}"
            may_be_complex = inputs.is_complex(leaf) or outputs.is_complex(output)
            _require_numbers(subject, block, may_be_complex)

            shape = np.shape(block)
            wanted = outputs.shape(output) + inputs.shape(leaf)
            if shape == wanted or (outputs.is_one_number and shape == inputs.shape(leaf)):
                continue
            if len(wanted) > 1 and shape == (*wanted[:-2], wanted[-1], wanted[-2]):
                reason = f"{subject} has the transposed shape"
                raise Defect("gradient", "transposed", reason, inputs.paths[leaf])
            raise ValueError(f"{subject} is of shape {shape}, not of shape {wanted}.")


def _require_numbers(subject: str, block: ArrayLike, may_be_complex: bool) -> None:
    dtype = np.asarray(block).dtype
    is_real = dtype.kind in "biu" or jnp.issubdtype(dtype, jnp.floating)
    if is_real or (may_be_complex and is_complex(dtype)):
        return
    wanted = "numbers" if may_be_complex else "real numbers"
    found = getattr(block, "dtype", type(block).__name__)
    raise ValueError(f"{subject} must be an array of {wanted}, not {found}.")


def _rows(checked: CheckedFunction, blocks: Blocks) -> list[Leaves]:
    """Each cotangent times the Jacobian, as ``jax.vjp`` would give it."""
    matrices = [
        [np.asarray(block).astype(widest(np.asarray(block).dtype)) for block in row]
        for row in blocks
    ]
    return [_row(checked, cotangent, matrices[cotangent.leaf]) for cotangent in checked.cotangents]


def _row(checked: CheckedFunction, cotangent: Direction, blocks: list[np.ndarray]) -> Leaves:
    weights = checked.outputs.join_cotangent(cotangent.dense(checked.outputs))[cotangent.leaf]
    weights = np.reshape(weights, -1)
    # Rows that are not read may be infinite, and 0 times that would be NaN.
    read = np.flatnonzero(weights)
    gradient = []
    for leaf, block in enumerate(blocks):
        product = weights[read] @ block.reshape(len(weights), -1)[read]
        gradient.append(product.reshape(checked.inputs.shape(leaf)))
    return checked.inputs.split_cotangent(gradient)

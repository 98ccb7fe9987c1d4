"""The one way that every metric runs: pad the rows, compile with the checks, and report."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import checks, padding, programs
from jaxml.core.checks import Check
from jaxml.core.fit import nan_where
from jaxml.core.inputs import is_float
from jaxml.core.types import PyTree

T = TypeVar("T")


def run_metric(
    function: Callable[..., T],
    conditions: Callable[..., list[Check]],
    columns: tuple[PyTree, ...],
    weights: Array,
    *,
    fill: float | None = None,
    **options: PyTree,
) -> T:
    """``function(*columns, weights, **options)``, perhaps with extra rows of weight 0 at the end.

    Args:
        conditions: From the same arguments to the checks on them.
        columns: Each leaf has a first axis of rows.
        fill: What floats hold in the extra rows. By default those are copies of the last row.
        options: Arrays among them are traced, and all else is static.
    """
    size = padding.padded_size(columns, weights, options)

    def padded(column: Array) -> Array:
        return padding.pad(column, size, fill if is_float(column) else None)

    padded_columns = jax.tree.map(padded, columns)
    padded_weights = padding.pad(weights, size, fill=0)
    return run_unpadded(function, conditions, *padded_columns, padded_weights, **options)


def run_unpadded(
    function: Callable[..., T],
    conditions: Callable[..., list[Check]],
    *args: PyTree,
    **options: PyTree,
) -> T:
    """``function(*args, **options)``. A bad value raises if it is known, or gives NaN and -1."""
    result, valid = programs.run(_with_validity, function, conditions, args, options)
    checks.explain_unless(valid, lambda: conditions(*args, **options))
    return result


def _with_validity(
    function: Callable[..., T],
    conditions: Callable[..., list[Check]],
    args: tuple[PyTree, ...],
    options: dict[str, PyTree],
) -> tuple[T, Array]:
    args = checks.opaque(args)
    valid = checks.passes(conditions(*args, **options))

    def marked(leaf: Array) -> Array:
        return nan_where(~valid, leaf) if is_float(leaf) else jnp.where(valid, leaf, -1)

    return jax.tree.map(marked, function(*args, **options)), valid

"""Summing rows by group, and its transpose, picking rows by number.

A CPU does the sum by a scatter. An accelerator's scatter adds floats in no fixed order, so it would
not repeat bit for bit, and neither would the derivative of ``table[indices]``.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml.core.linalg import matmul
from jaxml.core.runs import run_sums
from jaxml.core.sums import kept_apart

MOST_ONE_HOT_ENTRIES = 2**25


def group_sum(values: Array, groups: Array, count: int) -> Array:
    """Sum the rows of ``values``, shape ``(n, d)``, within each group: shape ``(count, d)``."""
    return lax.platform_dependent(
        values,
        groups,
        cpu=functools.partial(scatter_sum, count=count),
        default=functools.partial(ordered_sum, count=count),
    )


def scatter_sum(values: Array, groups: Array, count: int) -> Array:
    """``group_sum`` for a CPU, where it is several times faster than a product."""
    sums = jax.ops.segment_sum(values, groups, count, mode="promise_in_bounds")
    # Else XLA scatters each block's rows straight into the total of the blocks before it.
    return kept_apart(sums)


def ordered_sum(values: Array, groups: Array, count: int) -> Array:
    """``group_sum`` for an accelerator: one product or, if that would be large, a sort."""
    if count * len(groups) <= MOST_ONE_HOT_ENTRIES:
        is_member = jnp.arange(count)[:, None] == groups[None, :]
        return matmul(is_member.astype(values.dtype), values)
    order = jnp.argsort(groups)
    in_order = values.at[order].get(unique_indices=True)
    return run_sums(in_order, groups[order], count, longest=len(groups))


def take_rows(table: Array, indices: ArrayLike) -> Array:
    """``table[indices]``, whose derivative is a ``group_sum``. Indices are clipped."""
    indices = jnp.clip(indices, 0, len(table) - 1)
    if not jnp.issubdtype(table.dtype, jnp.floating):
        return _gather(table, indices)
    return _take_rows(table, indices)


def _gather(table: Array, indices: Array) -> Array:
    return table.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


@jax.custom_jvp
def _take_rows(table: Array, indices: Array) -> Array:
    return _gather(table, indices)


@_take_rows.defjvp
def _take_rows_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    table, indices = primals
    change = lax.platform_dependent(tangents[0], indices, cpu=_gather, default=_by_transposed_sum)
    return _take_rows(table, indices), change


def _by_transposed_sum(table: Array, indices: Array) -> Array:
    """``_gather``, written so that JAX's transpose of it is ``ordered_sum``."""
    width = math.prod(table.shape[1:])
    summed = functools.partial(ordered_sum, groups=indices.ravel(), count=len(table))
    _, transposed = jax.vjp(summed, jnp.zeros((indices.size, width), table.dtype))
    (rows,) = transposed(table.reshape(len(table), width))
    return rows.reshape(*indices.shape, *table.shape[1:])

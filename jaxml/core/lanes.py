"""Sharing work between the lanes of a ``vmap``, however deeply it is nested.

Each function is the identity, or a plain branch, outside ``vmap``. None has a derivative: they
belong in solvers, which run on frozen inputs.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap

T = TypeVar("T")


@custom_vmap
def any_lane(flag: Array) -> Array:
    """Whether ``flag`` holds in any lane. It is unbatched, so ``cond`` on it really branches."""
    return flag


@any_lane.def_vmap
def _any_lane_batched(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return any_lane(flag.any(axis=0)), False


def pool(value: Array, *, sharing: Any) -> Array:
    """The mean of ``value`` over those lanes that hold the very same arrays as ``sharing``.

    Whatever is then computed from the result and ``sharing`` is computed once for them all.
    """
    witness = sum(leaf[(0,) * leaf.ndim] for leaf in jax.tree.leaves(sharing))
    return _pool(value, witness)


@custom_vmap
def _pool(value: Array, witness: Array) -> Array:
    return value


@_pool.def_vmap
def _pool_batched(
    size: int, batched: list[bool], value: Array, witness: Array
) -> tuple[Array, bool]:
    value_varies, witness_varies = batched
    if witness_varies:
        return _pool(value, witness[0]), value_varies
    return _pool(value.mean(axis=0) if value_varies else value, witness), False


def if_any_lane(needed: Array, compute: Callable[[], T], otherwise: T) -> T:
    """``compute()`` where needed: all lanes run it together, but only if one of them needs it."""

    def selected() -> T:
        return select(needed, compute(), otherwise)

    return lax.cond(any_lane(needed), selected, lambda: otherwise)


def lane_by_lane(needed: Array, compute: Callable[..., T], otherwise: T, *operands: Any) -> T:
    """``compute(*operands)`` where needed, one lane at a time.

    For a rare and costly fallback: only the lanes that need it pay, and its memory is that of one
    lane. ``compute`` must close over no tracer.
    """

    @sequential_vmap
    def one_lane(needed: Array, otherwise: T, operands: Any) -> T:
        return lax.cond(needed, lambda: compute(*operands), lambda: otherwise)

    return lax.cond(
        any_lane(needed), lambda: one_lane(needed, otherwise, operands), lambda: otherwise
    )


def select(condition: Array, chosen: T, otherwise: T) -> T:
    """``jnp.where`` over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)

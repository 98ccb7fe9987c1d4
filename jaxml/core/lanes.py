"""Sharing work between the lanes of a ``vmap``, however deeply it is nested.

Each function is the identity, or a plain branch, outside ``vmap``. None has a derivative: they
belong in solvers, which run on frozen inputs.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.typing import ArrayLike

from jaxml.core.semantics import standard_promotion
from jaxml.core.types import PyTree

T = TypeVar("T")


@custom_vmap
def any_lane(flag: Array) -> Array:
    """Whether ``flag`` holds in any lane. It is unbatched, so ``cond`` on it really branches."""
    return flag


@any_lane.def_vmap
def _any_lane_batched(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return any_lane(flag.any(axis=0)), False


def while_any_lane(running: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """A loop whose step changes nothing in a finished lane, so its state is never copied."""
    return lax.while_loop(lambda state: any_lane(running(state)), step, state)


def pool(value: Array, *, sharing: PyTree) -> Array:
    """The mean of ``value`` over those lanes that hold the very same arrays as ``sharing``.

    Whatever is then computed from the result and ``sharing`` is computed once for them all.
    """
    # vmap batches this one number exactly when it batches any of those arrays.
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
    if value_varies:
        value = value.mean(axis=0)
    return _pool(value, witness), False


def if_any_lane(needed: Array, compute: Callable[[], T], otherwise: T) -> T:
    """``compute()`` where needed: all lanes run it together, but only if one of them needs it."""

    def selected() -> T:
        return select(needed, compute(), otherwise)

    return lax.cond(any_lane(needed), selected, lambda: otherwise)


def in_turn(compute: Callable[..., T]) -> Callable[..., T]:
    """``compute``, whose lanes run one after another. It must close over no tracer."""
    return sequential_vmap(standard_promotion()(compute))


def lane_by_lane(needed: Array, compute: Callable[..., T], otherwise: T, *operands: PyTree) -> T:
    """``compute(*operands)`` where needed, one lane at a time.

    For a rare and costly fallback: only the lanes that need it pay, and its memory is that of one
    lane. ``compute`` must close over no tracer.
    """

    @in_turn
    def one_lane(needed: Array, otherwise: T, operands: PyTree) -> T:
        return lax.cond(needed, lambda: compute(*operands), lambda: otherwise)

    return lax.cond(
        any_lane(needed), lambda: one_lane(needed, otherwise, operands), lambda: otherwise
    )


def in_chunks(
    compute: Callable[..., T], lanes: int, sharing_first: bool = False
) -> Callable[..., T]:
    """``compute``, whose lanes run about ``lanes`` at a time. It must close over no tracer.

    That bounds its memory, keeps it in cache, and lets a slow lane hold up only its own chunk.
    With ``sharing_first``, lanes that differ in the first operand run one at a time.
    """
    chunked = custom_vmap(compute)

    @chunked.def_vmap
    @standard_promotion()
    def batched(size: int, varies: list[PyTree], *operands: PyTree) -> tuple[T, PyTree]:
        axes = jax.tree.map(lambda each: 0 if each else None, tuple(varies))
        if sharing_first and any(jax.tree.leaves(varies[0])):
            results = lax.map(
                lambda lane: chunked(*_parts(operands, varies, lane)), jnp.arange(size)
            )
            return results, jax.tree.map(lambda _: True, results)
        count = math.ceil(size / lanes)
        width = math.ceil(size / count)
        # An outer vmap may add lanes to each chunk, and must then be chunked too.
        together = in_chunks(jax.vmap(compute, axes), max(lanes // width, 1), sharing_first)

        def chunk(start: Array) -> T:
            return together(*_parts(operands, varies, start, width))

        if count == 1:
            results = together(*operands)
        else:
            results = lax.map(chunk, jnp.arange(count) * width)
            results = jax.tree.map(lambda x: join_chunks(x, size), results)
        return results, jax.tree.map(lambda _: True, results)

    return chunked


def _parts(
    operands: PyTree, varies: list[PyTree], start: Array, width: int | None = None
) -> PyTree:
    """Those of ``width`` lanes or, without their axis, of one."""

    def part(x: Array, is_batched: bool) -> Array:
        if not is_batched:
            return x
        return x[start] if width is None else lax.dynamic_slice_in_dim(x, start, width)

    return jax.tree.map(part, operands, tuple(varies))


def join_chunks(chunks: Array, size: int) -> Array:
    """Join equal slices of an axis of this size, of which the last overlaps the one before."""
    count, width, *rest = chunks.shape
    whole = chunks[:-1].reshape((count - 1) * width, *rest)
    overlap = count * width - size
    return jnp.concatenate([whole, chunks[-1, overlap:]])


def vmap_to_compact(function: Callable[..., T], *lanes: PyTree) -> T:
    """``vmap(function)(*lanes)``, in which a leaf that no lane changes has a first axis of 1.

    A table that passes through to the result is then not repeated for each lane.
    """
    varies: list[bool] = []

    @custom_vmap
    def note_what_varies(lane: PyTree, leaves: list[Array]) -> tuple[()]:
        return ()

    @note_what_varies.def_vmap
    def noted(size: int, batched: list[PyTree], *_: PyTree) -> tuple[tuple[()], tuple[()]]:
        varies.extend(batched[1])
        return (), ()

    def one_lane(*lane: PyTree) -> T:
        result = function(*lane)
        # With the lane among its arguments, it is this vmap that calls the rule, not an outer one.
        note_what_varies(lane, jax.tree.leaves(result))
        return result

    leaves, structure = jax.tree.flatten(jax.vmap(one_lane)(*lanes))
    kept = [leaf if whole else leaf[:1] for leaf, whole in zip(leaves, varies, strict=True)]
    return jax.tree.unflatten(structure, kept)


def vmap_from_compact(function: Callable[..., T], *lanes: PyTree) -> T:
    """``vmap(function)(*lanes)``, where all lanes share each leaf whose first axis is 1."""
    leaves, structure = jax.tree.flatten(lanes)
    size = max(map(len, leaves), default=1)
    axes = [None if len(leaf) == 1 else 0 for leaf in leaves]
    operands = [leaf[0] if len(leaf) == 1 else leaf for leaf in leaves]

    def one_lane(*leaves: Array) -> T:
        return function(*jax.tree.unflatten(structure, leaves))

    return jax.vmap(one_lane, axes, axis_size=size)(*operands)


def select(condition: ArrayLike, chosen: T, otherwise: T) -> T:
    """``jnp.where`` over two pytrees."""
    if condition is True:
        return chosen
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)

"""Making room for cases, and adding them. Slots are a ``Data`` of cases, solutions and weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks, padding, programs
from jaxml.core.fit import nan_where
from jaxml.core.inputs import Data
from jaxml.core.semantics import standard_promotion


def with_free_slots(slots: Data, count: Array, capacity: int) -> Data:
    """The first ``count`` slots, followed by zeros up to ``capacity``."""
    in_use = jnp.arange(capacity) < count

    def lengthened(leaf: Array) -> Array:
        longer = jnp.pad(leaf, [(0, capacity - len(leaf))] + [(0, 0)] * (leaf.ndim - 1))
        return jnp.where(in_use, longer.T, jnp.zeros((), leaf.dtype)).T

    return jax.tree.map(lengthened, slots)


def appended(old: Data, new: Data) -> Data:
    """The old slots and then the new. Every call makes a new shape, so the host does the work."""
    if not padding.can_pad(old, new):
        return programs.run(_concatenated, old, new)

    def joined(before: Array, after: Array) -> Array:
        cells = np.concatenate(
            [before, after], dtype=_common_dtype(before, after), casting="unsafe"
        )
        return padding.placed_like(cells, before)

    return jax.tree.map(joined, old, new)


def _concatenated(old: Data, new: Data) -> Data:
    return jax.tree.map(lambda before, after: jnp.concatenate([before, after]), old, new)


def filled(old: Data, new: Data) -> Data:
    """The new cases in the first free slots. If too few are free, traced weights become NaN."""
    count = len(new.weights)
    known_weights = checks.concrete(old.weights)
    if known_weights is not None:
        free = np.count_nonzero(known_weights == 0)
        if free < count:
            raise ValueError(f"{count} cases do not fit in the {free} free slots of capacity.")
    return programs.run(_filled, old, padding.pad_data(new, padding.padded_size(new, old)))


def _filled(old: Data, new: Data) -> Data:
    nowhere = len(old.weights)
    (free,) = jnp.nonzero(old.weights == 0, size=len(new.weights), fill_value=nowhere)
    is_real = new.weights > 0
    places = jnp.where(is_real, free, nowhere)

    def written(before: Array, after: Array) -> Array:
        return before.astype(_common_dtype(before, after)).at[places].set(after, mode="drop")

    slots = jax.tree.map(written, old, new)
    overflowed = jnp.any(is_real & (free == nowhere))
    return slots._replace(weights=nan_where(overflowed, slots.weights))


def _common_dtype(before: Array, after: Array) -> np.dtype:
    """A field of whole numbers becomes floats, if a new case has a fraction or a gap in it."""
    with standard_promotion():
        return jnp.result_type(before, after)

"""Keeping XLA from turning a long float32 sum into a running one.

In a running sum, a million like terms round the same way and lose three digits.
"""

import jax.numpy as jnp
from jax import Array, lax

# A running float32 sum of this many terms is about as good as one over a block of rows.
_MOST_RUNNING_TERMS = 4096


def long_sum(products: Array, axis: int | None = None) -> Array:
    """``products.sum(axis)``, for an answer that is not summed a block at a time.

    XLA adds a plain array in a tree, but on a CPU it can make a running sum of ``sum(a * b)``.
    """
    count = products.size if axis is None else products.shape[axis]
    if count <= _MOST_RUNNING_TERMS:
        return products.sum(axis)
    return kept_apart(products).sum(axis)


def kept_apart(x: Array) -> Array:
    """``x`` itself, in a form that XLA cannot merge with the addition that follows."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x
    # Rounding to its own dtype changes no value. A CPU's compiler sees through a barrier.
    dtype = jnp.finfo(x.dtype)
    return lax.reduce_precision(x, dtype.nexp, dtype.nmant)

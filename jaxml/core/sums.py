"""A sum of products that stays accurate over millions of terms."""

import jax.numpy as jnp
from jax import Array, lax

# A running float32 sum of this many terms is about as good as one over a block of rows.
_MOST_RUNNING_TERMS = 4096


def long_sum(products: Array, axis: int | None = None) -> Array:
    """``products.sum(axis)``, for an answer that is not summed a block at a time.

    XLA adds a plain array in a tree. But on a CPU it can turn ``sum(a * b)`` into a running sum,
    in which a million like terms round the same way and lose three digits.
    """
    count = products.size if axis is None else products.shape[axis]
    if count <= _MOST_RUNNING_TERMS:
        return products.sum(axis)
    # Rounding to their own dtype changes no value, and parts the multiplication from the sum.
    dtype = jnp.finfo(products.dtype)
    return lax.reduce_precision(products, dtype.nexp, dtype.nmant).sum(axis)

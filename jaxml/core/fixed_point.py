"""Sums in integers, which are exact in any order, so that a GPU's scatter repeats bit for bit."""

import jax.numpy as jnp
from jax import Array


def unit(total: Array) -> Array:
    """The power of two that makes sums up to ``total`` the largest safe integers."""
    exponent = jnp.minimum(8 * total.dtype.itemsize - 3 - jnp.frexp(total)[1], 120)
    return jnp.ldexp(jnp.ones_like(total), exponent)


def whole(x: Array) -> Array:
    """The nearest integers, as wide as the floats."""
    return jnp.round(x).astype(f"int{8 * x.dtype.itemsize}")

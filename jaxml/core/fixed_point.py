"""Sums in integers, which are exact in any order, so that a GPU's scatter repeats bit for bit."""

import jax.numpy as jnp
from jax import Array

# One is the sign. The others leave room for rounding, and for adding two totals.
_SPARE_BITS = 3
# A higher power of two would come near the largest float32.
_HIGHEST_EXPONENT = 120
# What rounding leaves of a number is kept in these parts, of which 2**18 can be added.
_FINE_UNIT = 2.0**13
# The golden ratio's share of 2**32. Its multiples spread evenly over any run of places.
_GOLDEN_STEP = 2_654_435_769


def unit(total: Array) -> Array:
    """The power of two that makes sums up to ``total`` the largest safe integers."""
    _, bits_of_total = jnp.frexp(total)
    exponent = jnp.minimum(_bits(total) - _SPARE_BITS - bits_of_total, _HIGHEST_EXPONENT)
    return jnp.ldexp(jnp.ones_like(total), exponent)


def whole(x: Array) -> Array:
    """The nearest integers, as wide as the floats."""
    return jnp.round(x).astype(f"int{_bits(x)}")


def dithered(x: Array) -> Array:
    """``whole``, but equal numbers along the last axis round both ways, so that their sum is right.

    Among millions of rows each has only about a hundred units, and the nearest is up to 0.5% off.
    """
    turns = jnp.arange(x.shape[-1], dtype=jnp.uint32) * jnp.uint32(_GOLDEN_STEP)
    thresholds = turns.astype(x.dtype) / 2.0**32
    below = jnp.floor(x)
    return whole(jnp.where(x - below > thresholds, below + 1, below))


def in_limbs(x: Array) -> Array:
    """Floats as two integers each, on a new first axis, for sums that stay under 32."""
    scaled = x * _limb_unit(x)
    coarse = jnp.round(scaled)
    return whole(jnp.stack([coarse, (scaled - coarse) * _FINE_UNIT]))


def of_limbs(limbs: Array) -> Array:
    """The floats that sums of ``in_limbs`` stand for."""
    coarse, fine = limbs.astype(f"float{_bits(limbs)}")
    return (coarse + fine / _FINE_UNIT) / _limb_unit(limbs)


def _limb_unit(x: Array) -> float:
    return 2.0 ** (_bits(x) - 6)


def _bits(x: Array) -> int:
    return 8 * x.dtype.itemsize

"""Kernels, in two stages, so that lanes which differ in ``gamma`` share the costly first."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.containers import STATIC, container
from jaxml.core.distances import rough_squared_distances
from jaxml.core.inputs import Data
from jaxml.core.lanes import any_lane
from jaxml.core.linalg import einsum, matmul, or_one
from jaxml.core.options import Number
from jaxml.core.pairs import PairFunction, each_pair, pair_sum
from jaxml.core.rows import Rows, middle

# A product's rounding may move a Gaussian's exponent by about this many epsilons, at the most.
_HARMLESS = 100

# Either of the options ``gamma`` and ``sigma``.
WIDTH = Number(checks.positive, optional=True)


@container("Kernel")
@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel with its options.

    Attributes:
        name: Static: ``"linear"``, ``"rbf"``, ``"poly"``, ``"precomputed"`` or a function.
        gamma: For ``exp(-gamma |a - b|^2)`` and ``(gamma a.b + coef0)^degree``; otherwise None.
        coef0, degree: For the polynomial. The degree is static.
    """

    name: str | PairFunction = dataclasses.field(default="linear", metadata=STATIC)
    gamma: Array | None = None
    coef0: Array | None = None
    degree: int | None = dataclasses.field(default=None, metadata=STATIC)

    def raw(self, a: Array, b: Array) -> Array:
        """The first stage, shape ``(len(a), len(b))``: squared distances, or products."""
        if callable(self.name):
            return each_pair(self.name, a, b).astype(a.dtype)
        if self.name == "rbf":
            assert self.gamma is not None
            return gaussian_squares(a, b, self.gamma)
        return einsum("ad,bd->ab", a, b)

    def of_raw(self, raw: Array) -> Array:
        """The kernel's values, less 1 for a Gaussian.

        Coefficients that sum to 0 cannot tell, and a wide Gaussian keeps its digits.
        """
        if self.name == "rbf":
            assert self.gamma is not None
            return jnp.expm1(-self.gamma * raw)
        if self.name == "poly":
            assert self.gamma is not None
            assert self.coef0 is not None
            assert self.degree is not None
            return (self.gamma * raw + self.coef0) ** self.degree
        return raw

    def between(self, a: Array, b: Array) -> Array:
        """Both stages."""
        return self.of_raw(self.raw(a, b))

    def times(self, queries: Array, rows: Array, coef: Array) -> Array:
        """``coef @ K(rows, queries)`` for ``coef`` of ``(..., len(rows))``, as by ``of_raw``."""

        def of_tile(queries: Array, fresh: Array, rows: Array, coef: Array) -> Array:
            values = self.between(queries, rows)
            if self.name != "rbf":
                # A row of weight 0 may overflow, and has a coefficient of 0.
                values = jnp.nan_to_num(values)
            # ``fresh`` is 0 for the rows that the last tile shares with the one before.
            return matmul(values, (coef.T * fresh).T)

        every_row = jnp.ones(len(rows), rows.dtype)
        return pair_sum(of_tile, queries, every_row, rows, coef.T).T


def gaussian_squares(a: Array, b: Array, gamma: Array) -> Array:
    """The squared distances, as exactly as a Gaussian of this ``gamma`` needs them."""
    nine_rows = b[jnp.arange(9) * (len(b) - 1) // 8]
    origin = middle(lax.stop_gradient(nine_rows))
    shifted_a = a - origin
    shifted_b = b - origin
    # Only two rows that are both far from the origin can be near enough for rounding to show.
    reach = jnp.minimum(_largest_square(shifted_a), _largest_square(shifted_b))
    rounding_shows = lax.stop_gradient(gamma * reach) > _HARMLESS
    return lax.cond(
        any_lane(rounding_shows),
        lambda: each_pair(lambda p, q: jnp.sum((p - q) ** 2), a, b),
        lambda: rough_squared_distances(shifted_a, shifted_b),
    )


def _largest_square(rows: Array) -> Array:
    return jnp.sum(rows * rows, axis=1).max()


def refuse_two_widths(gamma: Array | None, sigma: Array | None) -> None:
    """At most one may be given."""
    if gamma is not None and sigma is not None:
        raise ValueError("give gamma or sigma, not both: gamma is 1 / (2 sigma^2).")


def gamma_of(gamma: Array | None, sigma: Array | None, data: Data) -> Array:
    """From whichever was given, or else one over the sum of the columns' variances."""
    if gamma is not None:
        return gamma
    if sigma is not None:
        return 0.5 / sigma**2
    rows = Rows.of(data).centred()
    means, mean_squares = rows.mean(lambda x, _, w: (matmul(w, x), matmul(w, x * x)))
    return 1 / or_one(jnp.sum(mean_squares - means**2))

"""Kernels, in two stages, so that lanes which differ in ``gamma`` share the costly first."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.distances import rough_squared_distances
from jaxml.core.inputs import Data, as_option
from jaxml.core.lanes import any_lane
from jaxml.core.linalg import einsum, matmul, or_one
from jaxml.core.pairs import each_pair, pair_sum
from jaxml.core.rows import Rows, middle

# A product's rounding moves a Gaussian's exponent by about this many epsilons, at the most.
_HARMLESS = 100


@container("Kernel")
@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel with its options.

    Attributes:
        name: Static: ``"linear"``, ``"rbf"``, ``"poly"``, ``"precomputed"`` or a function.
        gamma: For ``exp(-gamma |a - b|^2)`` and ``(gamma a.b + coef0)^degree``; otherwise None.
        coef0, degree: For the polynomial. The degree is static.
    """

    name: Any = dataclasses.field(default="linear", metadata={"static": True})
    gamma: Any = None
    coef0: Any = None
    degree: int | None = dataclasses.field(default=None, metadata={"static": True})

    def raw(self, a: Array, b: Array) -> Array:
        """The first stage, shape ``(len(a), len(b))``: squared distances, or products."""
        if callable(self.name):
            return each_pair(self.name, a, b).astype(a.dtype)
        if self.name != "rbf":
            return einsum("ad,bd->ab", a, b)
        origin = middle(lax.stop_gradient(b[jnp.arange(9) * (len(b) - 1) // 8]))
        moved = a - origin, b - origin
        # Only two rows that are both far from the origin can be near enough for rounding to show.
        far = jnp.minimum(*(jnp.sum(x * x, axis=1).max() for x in moved))
        return lax.cond(
            any_lane(lax.stop_gradient(self.gamma * far) > _HARMLESS),
            lambda: each_pair(lambda p, q: jnp.sum((p - q) ** 2), a, b),
            lambda: rough_squared_distances(*moved),
        )

    def of_raw(self, raw: Array) -> Array:
        """The kernel's values, less 1 for a Gaussian.

        Coefficients that sum to 0 cannot tell, and a wide Gaussian keeps its digits.
        """
        if self.name == "rbf":
            return jnp.expm1(-self.gamma * raw)
        if self.name == "poly":
            return (self.gamma * raw + self.coef0) ** self.degree
        return raw

    def times(self, queries: Array, rows: Array, coef: Array) -> Array:
        """``coef @ K(rows, queries)`` for ``coef`` of ``(..., len(rows))``, as by ``of_raw``."""

        def tile(queries: Array, fresh: Array, rows: Array, coef: Array) -> Array:
            # A row of weight 0 may overflow, and has a coefficient of 0.
            values = self.of_raw(self.raw(queries, rows))
            values = values if self.name == "rbf" else jnp.nan_to_num(values)
            return matmul(values, (coef.T * fresh).T)

        return pair_sum(tile, queries, jnp.ones(len(rows), rows.dtype), rows, coef.T).T


def as_width(gamma: Any, sigma: Any, dtype: Any) -> dict[str, Array]:
    """Whichever of ``gamma`` and ``sigma`` was given, if either was."""
    if gamma is not None and sigma is not None:
        raise ValueError("give gamma or sigma, not both: gamma is 1 / (2 sigma^2).")
    given = {"gamma": gamma, "sigma": sigma}
    return {name: as_option(name, x, dtype) for name, x in given.items() if x is not None}


def width_checks(width: dict[str, Array]) -> list[checks.Check]:
    """The conditions on ``as_width``."""
    return [checks.positive(name, value) for name, value in width.items()]


def gamma_of(width: dict[str, Array], data: Data) -> Array:
    """By default it is one over the sum of the columns' variances."""
    if "sigma" in width:
        return 0.5 / width["sigma"] ** 2
    if "gamma" in width:
        return width["gamma"]
    rows = Rows.of(data._replace(y=None)).centred()
    mean, square = rows.mean(lambda x, _, w: (matmul(w, x), matmul(w, x * x)))
    return 1 / or_one(jnp.sum(square - mean**2))

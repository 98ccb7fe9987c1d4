"""The dual problem, in the terms that both solvers share.

With ``coef = side * alpha`` between ``low`` and ``high`` and summing to 0, it minimises
``coef @ K @ coef / 2 - side @ coef``. Each row's ``side - K @ coef`` is the intercept that it
wants: the one that would put it on the margin. The KKT gap is how far these overlap between rows
that may rise and rows that may fall, as in libsvm (Fan, Chen and Lin, 2005).
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.core.linalg import or_one


class Box(NamedTuple):
    """Each row's side, 1 or -1, and the bounds on its coefficient."""

    side: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, side: Array, costs: Array) -> "Box":
        """From each row's ``C * weight``."""
        positive = side > 0
        return cls(side, low=jnp.where(positive, 0, -costs), high=jnp.where(positive, costs, 0))

    @property
    def costs(self) -> Array:
        """Each row's ``C * weight``."""
        return self.high - self.low

    def wanted_by(self, coef: Array, wanted: Array) -> tuple[Array, Array]:
        """The intercepts wanted by the rows that may rise, and by those that may fall."""
        rising = jnp.where(coef < self.high, wanted, -jnp.inf)
        falling = jnp.where(coef > self.low, wanted, jnp.inf)
        return rising, falling

    def gap(self, coef: Array, wanted: Array) -> Array:
        """The KKT gap."""
        rising, falling = self.wanted_by(coef, wanted)
        return jnp.maximum(rising.max() - falling.min(), 0)

    def free(self, coef: Array) -> Array:
        """The rows on the margin."""
        return (coef > self.low) & (coef < self.high)

    def on_bounds(self, coef: Array, free: Array) -> Array:
        """``coef``, in which each row that is not ``free`` follows the bound that it lies on."""
        # One of a row's two bounds is 0, so their sum is the other.
        bound = jnp.where(coef == 0, 0, self.low + self.high)
        return jnp.where(free, coef, bound)

    def intercept(self, coef: Array, wanted: Array) -> Array:
        """The mean over the rows on the margin or, if there are none, the middle of its range."""
        rising, falling = self.wanted_by(coef, wanted)
        ends = jnp.stack([rising.max(), falling.min()])
        # With a single class the range has only one end, and with none it has neither.
        ends = jnp.where(jnp.isfinite(ends), ends, ends[::-1])
        middle = jnp.where(jnp.isinf(ends), 0, ends).mean()
        free = self.free(coef)
        on_margin = jnp.where(free, wanted, 0).sum() / or_one(free.sum(dtype=coef.dtype))
        return jnp.where(free.any(), on_margin, middle)


class DualSolution(NamedTuple):
    """``scores`` are the training rows', without the intercept; ``squared_norm`` is ``|w|^2``."""

    coef: Array
    intercept: Array
    scores: Array
    squared_norm: Array
    gap: Array
    n_iter: Array
    status: Array


class Termination(NamedTuple):
    """When to stop, and whether to start."""

    tol: Array
    max_iter: Array
    valid: Array

"""The penalty on coefficients, and what it asks of the gradient at an optimum."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxml.core.containers import STATIC, pytree
from jaxml.core.rows import Rows

_SHARE_OF_PULL = 0.002


@pytree
@dataclasses.dataclass(frozen=True)
class Penalty:
    """``sum(lam * coef**2) / 2 + sum(l1 * abs(coef))``, for ``coef`` with its columns last.

    Attributes:
        l1: None if there is no such term, so that the objective is smooth.
        positive: Whether no coefficient may be negative. It needs an ``l1``, if only of 0.
    """

    lam: Array
    l1: Array | None = None
    positive: bool = dataclasses.field(default=False, metadata=STATIC)

    def per_row(self, rows: Rows) -> "Penalty":
        """Its strength against the mean loss."""
        l1 = None if self.l1 is None else rows.per_row(self.l1)
        return Penalty(rows.per_row(self.lam), l1, self.positive)

    def value(self, coef: Array) -> Array:
        """The penalty itself."""
        smooth = jnp.sum(self.lam * coef * coef) / 2
        return smooth if self.l1 is None else smooth + jnp.sum(self.slope_of_l1(coef) * coef)

    def slope_of_l1(self, coef: Array) -> Array:
        """At the kink it is taken as 0."""
        return jnp.zeros_like(coef) if self.l1 is None else self.l1 * jnp.sign(coef)

    @property
    def is_absent(self) -> Array:
        """Where nothing holds a coefficient back."""
        return self.lam == 0 if self.l1 is None else (self.lam == 0) & (self.l1 == 0)

    def resolution(self, coef: Array, scale: Array, rows: Array) -> Array:
        """The largest error in the optimality conditions that leaves ``coef`` decided.

        With more columns than ``rows``, the data leave the choice among them to the penalty. An
        error as large as its pull would then pass a dense answer for the sparse one.
        """
        assert self.l1 is not None
        in_use = coef != 0
        pulls = jnp.where(in_use, (self.l1 + self.lam * jnp.abs(coef)) / scale, 0)
        usual_pull = pulls.sum() / jnp.maximum(jnp.count_nonzero(in_use), 1)
        is_wide = coef.shape[-1] > rows
        return jnp.where(is_wide & (usual_pull > 0), _SHARE_OF_PULL * usual_pull, jnp.inf)

    def kinks(self, columns: int, intercept: bool) -> "Kinks":
        """Those of each coefficient. The intercept, if asked for, comes last and has none."""
        assert self.l1 is not None
        right = jnp.broadcast_to(self.l1, (columns,))
        left = jnp.full_like(right, jnp.inf) if self.positive else right
        extra = (0, 1 if intercept else 0)
        return Kinks(jnp.pad(left, extra), jnp.pad(right, extra))


@pytree
@dataclasses.dataclass(frozen=True)
class Kinks:
    """How steeply the penalty rises on each side of 0. A forbidden side is infinitely steep."""

    left: Array
    right: Array

    def least_subgradient(self, x: Array, gradient: Array) -> Array:
        """From the smooth part's gradient. It is 0 exactly where the optimality conditions hold."""
        rightward = gradient + self.right
        leftward = gradient - self.left
        at_zero = jnp.minimum(rightward, 0) + jnp.maximum(leftward, 0)
        return jnp.where(x > 0, rightward, jnp.where(x < 0, leftward, at_zero))

    def proximal_step(self, x: Array, step: Array, gradient: Array, rate: Array) -> Array:
        """Soft thresholding from ``x + step``, as a new step from ``x``.

        A step keeps digits that a sum would round away, and ``-x`` lands on exactly 0.
        """
        if_positive = step - rate * (gradient + self.right)
        if_negative = step - rate * (gradient - self.left)
        return jnp.minimum(jnp.maximum(-x, if_positive), if_negative)

    def is_active(self, x: Array) -> Array:
        """Which entries are off their kinks, or have none, and so move when the data do."""
        return (x != 0) | (self.left == 0)

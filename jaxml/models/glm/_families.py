"""The families, as likelihoods that the engine takes."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.checks import usable
from jaxml.core.containers import STATIC, pytree, saved_as
from jaxml.core.types import PyTree
from jaxml.models._likelihood import Likelihood, Terms

# Below this, exp(t) - 1 - t cancels, and its series takes over.
_SERIES_LIMIT = 0.125


@saved_as("glm.Family")
@dataclasses.dataclass(frozen=True)
class Family:
    """A family of your own. Each function is JAX code that treats every entry alone.

    Attributes:
        name: For messages.
        link, mean: From a mean to its score ``x @ coef + intercept``, and back.
        loss: From a score and its target to half the deviance. Any loss that differs from that by
            a function of the target gives the same fit. It should be convex in the score.
        allows: Which targets are possible. By default, all are.
    """

    name: str
    link: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    loss: Callable[[Array, Array], Array]
    allows: Callable[[Array], Array] | None = None


class MeanLikelihood(Likelihood):
    """One output, which a link ties to the mean of the target."""

    may_overflow = True

    def link(self, mean: Array) -> Array:
        """The score that gives this mean."""
        raise NotImplementedError

    def mean(self, scores: Array) -> Array:
        """The inverse of ``link``."""
        raise NotImplementedError

    def allows(self, y: Array) -> Array:
        """Which targets are possible."""
        raise NotImplementedError

    @property
    def requirement(self) -> str:
        """``allows``, in words."""
        raise NotImplementedError

    def prepared(self, y: Array, offset: Array) -> PyTree:
        """What ``terms`` takes as ``y``, for allowed targets and what is added to each score."""
        raise NotImplementedError

    def residual_size(self, scores: Array, y: PyTree) -> Array:
        """That of the terms whose difference is the residual, which sets its rounding."""
        return self.curvature(scores, y)


class _Powers(NamedTuple):
    """What no coefficient changes. With ``u`` the target, or 1 in the place of 0:

    Attributes:
        origin: The score at which the mean is ``u``.
        of_mean, of_target: ``u ** (2 - p)`` and ``y * u ** (1 - p)``.
    """

    origin: Array
    of_mean: Array
    of_target: Array


@pytree
@dataclasses.dataclass(frozen=True)
class Tweedie(MeanLikelihood):
    """A log link, and a variance of ``mean ** power``. Poisson's power is 1, and Gamma's 2.

    The residual is ``mean ** (1 - p) * (mean - y)``. All is written in ``t = log(mean / y)``, so
    that a close fit to large targets keeps its digits.
    """

    power: float = dataclasses.field(metadata=STATIC)

    def link(self, mean: Array) -> Array:
        return jnp.log(mean)

    def mean(self, scores: Array) -> Array:
        return jnp.exp(scores)

    def allows(self, y: Array) -> Array:
        return usable(y) & (y >= 0 if self.power < 2 else y > 0)

    @property
    def requirement(self) -> str:
        name = {1: "Poisson", 2: "Gamma"}.get(self.power, f"power={self.power:g}")  # type: ignore[call-overload]
        if self.power < 2:
            return f"{name} needs targets of at least 0"
        return f"{name} needs targets above 0. For zeros, use 'tweedie' with a power below 2"

    def prepared(self, y: Array, offset: Array) -> _Powers:
        u = jnp.where(y > 0, y, 1)
        return _Powers(jnp.log(u) - offset, u ** (2 - self.power), y * u ** (1 - self.power))

    def terms(self, scores: Array, y: _Powers) -> Terms:
        rising, falling = self._exponents
        t = scores - y.origin
        up, down = self._exponentials(t, y)
        close = _remainder(rising, t, up) - _remainder(falling, t, down)
        loss = y.of_mean * close
        if self.power < 2:
            # A target of 0 has no logarithm.
            loss = jnp.where(y.of_target > 0, loss, up / rising)
        return Terms(loss[0], y.of_mean * up - y.of_target * down)

    def curvature(self, scores: Array, y: _Powers) -> Array:
        rising, falling = self._exponents
        up, down = self._exponentials(scores - y.origin, y)
        if self.power > 2:
            return y.of_mean * up  # The expected curvature, as the true one can be negative.
        return rising * y.of_mean * up - falling * y.of_target * down

    @property
    def _exponents(self) -> tuple[float, float]:
        return 2 - self.power, 1 - self.power

    def _exponentials(self, t: Array, y: _Powers) -> tuple[Array, Array]:
        rising, falling = self._exponents
        up = jnp.exp(rising * t) if rising else jnp.ones_like(t)
        # Where the target is 0 this factor is not used, and must not overflow.
        capped = jnp.where(y.of_target > 0, falling * t, jnp.minimum(falling * t, 60))
        return up, jnp.exp(capped) if falling else jnp.ones_like(t)


def _remainder(rate: float, t: Array, exponential: Array) -> Array | float:
    """``(exp(rate * t) - 1 - rate * t) / rate``, given that exponential."""
    if rate == 0:
        return 0.0
    s = rate * t
    is_small = jnp.abs(s) < _SERIES_LIMIT
    small = jnp.where(is_small, s, 0)
    last_power = 11 if t.dtype == np.float64 else 6
    series = jnp.zeros_like(s)
    for power in range(last_power, 1, -1):
        series = series * small + 1 / math.factorial(power)
    return jnp.where(is_small, series * small * small, exponential - 1 - s) / rate


class _Targets(NamedTuple):
    """``usual`` is the score of their mean, where even a loss that is undefined at 0 is finite."""

    y: Array
    offset: Array
    usual: Array


@pytree
@dataclasses.dataclass(frozen=True)
class Own(MeanLikelihood):
    """A user's family, whose derivatives JAX takes."""

    family: Family = dataclasses.field(metadata=STATIC)

    def link(self, mean: Array) -> Array:
        return self.family.link(mean)

    def mean(self, scores: Array) -> Array:
        return self.family.mean(scores)

    def allows(self, y: Array) -> Array:
        return usable(y) & self.family.allows(y) if self.family.allows else usable(y)

    @property
    def requirement(self) -> str:
        return f"the family {self.family.name!r} does not allow it"

    def prepared(self, y: Array, offset: Array) -> _Targets:
        usual = self.link(lax.stop_gradient(y).mean()).astype(y.dtype)
        usual = jnp.where(jnp.isfinite(usual), usual, 0)
        return _Targets(y, offset, usual - lax.stop_gradient(offset))

    def harmless_scores(self, y: _Targets) -> Array:
        return y.usual

    def residual_size(self, scores: Array, y: _Targets) -> Array:
        def residual(targets: Array) -> Array:
            return self.terms(scores, y._replace(y=targets)).residual

        _, from_target = jax.jvp(residual, (y.y,), (y.y,))
        return jnp.where(jnp.isfinite(from_target), jnp.abs(from_target), 0)

    def terms(self, scores: Array, y: _Targets) -> Terms:
        targets, offset, _ = y

        def loss(scores: Array) -> Array:
            losses = self.family.loss(scores, targets)
            if jnp.shape(losses) != scores.shape:
                raise ValueError(f"the loss of {self.family.name!r} must give one value a row.")
            return losses.astype(scores.dtype)

        losses, residual = jax.jvp(loss, (scores[0] + offset,), (jnp.ones_like(scores[0]),))
        return Terms(losses, residual[None])

    def curvature(self, scores: Array, y: _Targets) -> Array:
        _, second = jax.jvp(
            lambda z: self.terms(z, y).residual, (scores,), (jnp.ones_like(scores),)
        )
        return jnp.maximum(second, 0)


_POWERS = {"poisson": 1.0, "gamma": 2.0}


def as_likelihood(family: str | Family, power: float | None) -> MeanLikelihood:
    """From the options of ``fit``, or the fields of its parameters."""
    is_tweedie = isinstance(family, str) and family == "tweedie"
    if power is not None and not is_tweedie:
        raise ValueError("power belongs to family='tweedie'.")
    if isinstance(family, Family):
        return Own(family)
    if is_tweedie:
        return Tweedie(as_power(power))
    if not isinstance(family, str) or family not in _POWERS:
        raise ValueError(
            f"family must be 'poisson', 'gamma', 'tweedie' or a glm.Family, not {family!r}."
        )
    return Tweedie(_POWERS[family])


def as_power(power: PyTree) -> float:
    """Tweedie's, as a Python number."""
    if isinstance(power, jax.core.Tracer):
        raise ValueError("power picks code, so it cannot be traced. Pass a Python number.")
    is_number = np.ndim(power) == 0 and np.asarray(power).dtype.kind in "iuf"
    if not is_number or not 1 <= power < math.inf:
        raise ValueError(
            f"family='tweedie' needs a power of at least 1, such as 1.5, not {power!r}. "
            "For a power of 0, use linear."
        )
    return float(power)

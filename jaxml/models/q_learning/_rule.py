"""The table of values, and the update that all ways of learning share."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit, Status, failed, nan_where
from jaxml.core.implicit import without_derivative
from jaxml.core.inputs import as_numbers, as_option, cast

FEW = 8


@container("q_learning.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """``q`` has the shape ``(states, actions)``, and is ``-inf`` for an illegal action."""

    q: Array
    gamma: Array


def across(combine: Any, x: Array) -> Array:
    """``combine.reduce`` over the last axis. Written out, a short one fuses with its neighbours."""
    if x.shape[-1] > FEW:
        return combine.reduce(x, axis=-1)
    return functools.reduce(combine, jnp.unstack(x, axis=-1))


def worth(q: Array) -> Array:
    """``max_a Q(s, a)``, and 0 for a state with no legal action."""
    best = across(jnp.maximum, q)
    return jnp.where(best == -jnp.inf, 0, best)


def share(name: str, x: Array) -> checks.Check:
    """The value is from 0 to 1."""
    return checks.Check(name, x, (x >= 0) & (x <= 1), "it must be from 0 to 1")


class Rule(NamedTuple):
    """The traced options of the update."""

    gamma: Array
    alpha: Array
    decay: Array
    init: Array

    @classmethod
    def of(cls, gamma: Any, alpha: Any, decay: Any, init: Any, shape: Any, dtype: Any) -> "Rule":
        """A given ``alpha`` is fixed unless ``decay`` is given too."""
        decay = decay if decay is not None else 0.6 if alpha is None else 0
        start = as_numbers("init", init.q if isinstance(init, Params) else init)
        if start.shape not in ((), shape):
            raise ValueError(f"init has shape {start.shape}: it must be one number, or {shape}.")
        given = {"gamma": gamma, "alpha": 1 if alpha is None else alpha, "decay": decay}
        gamma, alpha, decay = (as_option(name, x, dtype) for name, x in given.items())
        return cls(gamma, alpha, decay, cast(start, dtype))

    def checks(self) -> list[checks.Check]:
        """The conditions on the options."""
        start = checks.finite("init", jnp.where(self.init == -jnp.inf, 0, self.init))
        return [start, *(share(name, getattr(self, name)) for name in ("gamma", "alpha", "decay"))]

    def first_table(self, legal: Array) -> Array:
        """Q before any step."""
        return jnp.where(legal, jnp.where(self.init == -jnp.inf, 0, self.init), -jnp.inf)

    def rate(self, visits: Array) -> Array:
        """``alpha``, after this many earlier visits."""
        return self.alpha * jnp.exp(-self.decay * jnp.log(1 + visits.astype(self.alpha.dtype)))


def target(gamma: Array, reward: Array, next_worth: Array, done: Array) -> Array:
    """``r + gamma max Q(s', .)``, where nothing follows an episode's end."""
    return reward + gamma * jnp.where(done, 0, next_worth)


def as_fit(
    params: Params, legal: Array, loss: Array, n_iter: Any, status: Any, info: Any, inputs: Any
) -> Fit[Params]:
    """With NaN after a failure, and for any derivative in the float ``inputs``."""
    overflowed = ~jnp.all(jnp.isfinite(params.q) | ~legal)
    status = jnp.maximum(status, jnp.where(overflowed, Status.DIVERGED, 0)).astype(jnp.int32)
    params, loss = without_derivative(nan_where(failed(status), (params, loss)), inputs)
    return Fit(params, loss, jnp.asarray(n_iter, jnp.int32), status, info)

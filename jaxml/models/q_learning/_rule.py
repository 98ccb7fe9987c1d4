"""The table of values, and the update that all ways of learning share."""

import dataclasses
import functools
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxml.core import checks
from jaxml.core.containers import Learned, container
from jaxml.core.fit import Fit, Status, failed, nan_where, params_of
from jaxml.core.implicit import without_derivative
from jaxml.core.inputs import as_numbers, as_option, cast
from jaxml.core.types import PyTree, ScalarLike, TableLike

# An axis of up to this many entries is written out term by term, so that XLA fuses the result with
# its neighbours. A reduction would be a kernel of its own in every step.
MOST_UNROLLED = 8

_DEFAULT_DECAY = 0.6


@container("q_learning.Params")
@dataclasses.dataclass(frozen=True)
class Params(Learned):
    """``q`` has the shape ``(states, actions)``, and is ``-inf`` for an illegal action."""

    q: Array
    gamma: Array


class _Ufunc(Protocol):
    """Such as ``jnp.add``."""

    def __call__(self, x: Array, y: Array, /) -> Array: ...

    def reduce(self, x: Array, /, *, axis: int) -> Array: ...


def reduce_last(combine: _Ufunc, x: Array) -> Array:
    """``combine.reduce`` over the last axis."""
    if x.shape[-1] > MOST_UNROLLED:
        return combine.reduce(x, axis=-1)
    return functools.reduce(combine, jnp.unstack(x, axis=-1))


def zero_if_illegal(q: Array) -> Array:
    """Values with 0 in place of ``-inf``."""
    return jnp.where(q == -jnp.inf, 0, q)


def state_value(q: Array) -> Array:
    """``max_a Q(s, a)``, and 0 for a state with no legal action."""
    return zero_if_illegal(reduce_last(jnp.maximum, q))


def td_target(gamma: Array, reward: Array, next_value: Array, done: Array) -> Array:
    """``r + gamma max Q(s', .)``, where nothing follows an episode's end."""
    return reward + gamma * jnp.where(done, 0, next_value)


def from_0_to_1(name: str, x: Array) -> checks.Check:
    """The value is from 0 to 1."""
    return checks.Check(name, x, (x >= 0) & (x <= 1), "it must be from 0 to 1")


class UpdateRule(NamedTuple):
    """The traced options of the update."""

    gamma: Array
    alpha: Array
    decay: Array
    init: Array

    @classmethod
    def of(
        cls,
        gamma: ScalarLike,
        alpha: ScalarLike | None,
        decay: ScalarLike | None,
        init: TableLike | Params | Fit[Params],
        shape: tuple[int, ...],
        dtype: DTypeLike,
    ) -> "UpdateRule":
        """A given ``alpha`` is fixed unless ``decay`` is given too. ``shape`` is that of Q."""
        if decay is None:
            decay = _DEFAULT_DECAY if alpha is None else 0
        if alpha is None:
            alpha = 1
        earlier = params_of(init)
        start = as_numbers("init", earlier.q if isinstance(earlier, Params) else earlier)
        if start.shape not in ((), shape):
            raise ValueError(f"init has shape {start.shape}: it must be one number, or {shape}.")
        return cls(
            gamma=as_option("gamma", gamma, dtype),
            alpha=as_option("alpha", alpha, dtype),
            decay=as_option("decay", decay, dtype),
            init=cast(start, dtype),
        )

    def init_check(self) -> checks.Check:
        """The start is finite, except where an earlier fit found an action illegal."""
        return checks.finite("init", zero_if_illegal(self.init))

    def checks(self) -> list[checks.Check]:
        """The conditions on all the options."""
        return [
            self.init_check(),
            from_0_to_1("gamma", self.gamma),
            from_0_to_1("alpha", self.alpha),
            from_0_to_1("decay", self.decay),
        ]

    def first_table(self, legal: Array) -> Array:
        """Q before any step."""
        return jnp.where(legal, zero_if_illegal(self.init), -jnp.inf)

    def rate(self, visits: Array) -> Array:
        """``alpha / (1 + visits)**decay``, after this many earlier visits."""
        log_count = jnp.log(1 + visits.astype(self.alpha.dtype))
        return self.alpha * jnp.exp(-self.decay * log_count)


def as_fit(
    params: Params,
    legal: Array,
    *,
    loss: Array,
    n_iter: ArrayLike,
    status: Array,
    info: dict[str, Array],
    inputs: PyTree,
) -> Fit[Params]:
    """With NaN after a failure, and for any derivative in the float ``inputs``."""
    finite = jnp.all(jnp.isfinite(params.q) | ~legal)
    status = jnp.where(finite, status, jnp.maximum(status, Status.DIVERGED)).astype(jnp.int32)
    answer = nan_where(failed(status), (params, loss))
    params, loss = without_derivative(answer, inputs)
    return Fit(params, loss, jnp.asarray(n_iter, jnp.int32), status, info)

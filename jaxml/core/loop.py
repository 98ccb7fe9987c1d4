"""The one loop that every iterative fit runs in."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml.core.fit import Status

S = TypeVar("S")

_RUNNING = -1


class Progress(NamedTuple):
    """What a step says of the state that it leaves.

    Attributes:
        error: Its distance from the answer. NaN or infinity means divergence.
        tol: The error at or under which it has converged.
        stalled: Whether further steps are of no use.
    """

    error: ArrayLike
    tol: ArrayLike
    stalled: ArrayLike = False


class Outcome(NamedTuple, Generic[S]):
    """Where a loop ended, after how many iterations, and why."""

    state: S
    n_iter: Array
    status: Array


def iterate(
    step: Callable[[S, Array], tuple[S, Progress]],
    state: S,
    max_iter: ArrayLike,
    valid: ArrayLike = True,
) -> Outcome[S]:
    """Call ``step(state, i)`` for i = 0, 1, ..., ``max_iter`` or until its progress says stop.

    Step 0 only assesses the start, and is not counted. Having it inside the loop means that the
    pass over the data is compiled once. A lane that is not ``valid`` takes no step.
    """

    def advance(outcome: Outcome[S]) -> Outcome[S]:
        i = outcome.n_iter + 1
        state, progress = step(outcome.state, i)
        status = jnp.where(i >= max_iter, Status.MAX_ITER, _RUNNING)
        status = jnp.where(progress.stalled, Status.STALLED, status)
        status = jnp.where(jnp.less_equal(progress.error, progress.tol), Status.CONVERGED, status)
        status = jnp.where(jnp.isfinite(progress.error), status, Status.DIVERGED)
        return Outcome(state, i, status.astype(jnp.int32))

    status = jnp.where(valid, _RUNNING, Status.INVALID_INPUT).astype(jnp.int32)
    start = Outcome(state, jnp.int32(-1), status)
    end = lax.while_loop(lambda outcome: outcome.status == _RUNNING, advance, start)
    return end._replace(n_iter=jnp.maximum(end.n_iter, 0))

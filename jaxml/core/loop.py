"""The loops that compiled fits run in: to a stopping test, or for a traced number of steps."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml.core.devices import on_cpu
from jaxml.core.fit import Status
from jaxml.core.lanes import any_lane, select
from jaxml.core.types import PyTree

S = TypeVar("S")

RUNNING = -1
_SHORTEST_STRETCH = 8192
_MOST_STRETCHES = 64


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
    """Where a loop ended, after how many iterations, why, and what was recorded on the way."""

    state: S
    n_iter: Array
    status: Array
    history: PyTree = None


def repeat(step: Callable[[Array, ArrayLike, S], S], state: S, count: Array, most: int) -> S:
    """Call ``step(i, is_real, state)`` for each ``i`` below ``count``, which is at most ``most``.

    An accelerator waits for the host at each test of a traced bound. So it runs stretches of a
    fixed length, and a step past the count, which is not real, must leave the state as it is.
    """
    if on_cpu():
        return lax.fori_loop(jnp.zeros_like(count), count, lambda i, x: step(i, True, x), state)
    length = min(most, max(_SHORTEST_STRETCH, most // _MOST_STRETCHES))

    def one_stretch(stretch: ArrayLike, state: S) -> S:
        def one_step(state: S, i: Array) -> tuple[S, None]:
            return step(jnp.minimum(i, most - 1), i < count, state), None

        state, _ = lax.scan(
            one_step, state, stretch * length + jnp.arange(length, dtype=count.dtype)
        )
        return state

    if length == most:
        return one_stretch(0, state)
    return lax.fori_loop(jnp.zeros_like(count), (count + length - 1) // length, one_stretch, state)


def status_after(progress: Progress, i: Array, max_iter: ArrayLike) -> Array:
    """The status once step ``i`` has made this progress, or ``RUNNING``."""
    # Each line overrules those above it.
    status = jnp.where(i >= max_iter, Status.MAX_ITER, RUNNING)
    status = jnp.where(progress.stalled, Status.STALLED, status)
    status = jnp.where(jnp.less_equal(progress.error, progress.tol), Status.CONVERGED, status)
    status = jnp.where(jnp.isfinite(progress.error), status, Status.DIVERGED)
    return status.astype(jnp.int32)


def iterate(
    step: Callable[[S, Array], tuple[S, Progress]],
    state: S,
    max_iter: ArrayLike,
    valid: ArrayLike = True,
    record: Callable[[S], PyTree] = lambda _: None,
    entries: int = 0,
) -> Outcome[S]:
    """Call ``step(state, i)`` for i = 0, 1, ..., ``max_iter`` or until its progress says stop.

    Step 0 only assesses the start, and is not counted. Having it inside the loop means that the
    pass over the data is compiled once. A lane that is not ``valid`` takes no step. All lanes share
    ``i``, so whatever is drawn from it, such as a mini-batch, is shared too.

    The history stacks ``record(state)`` after each step, and repeats the last up to ``entries``.
    """

    def advance(carry: tuple[Array, Outcome[S], PyTree]) -> tuple[Array, Outcome[S], PyTree]:
        i, old, history = carry
        state, progress = step(old.state, i)
        stepped = Outcome(state, i, status_after(progress, i, max_iter))
        new = select(old.status == RUNNING, stepped, old)
        # Outside the selection, a step writes one entry and does not copy the rest.
        if entries:
            history = jax.tree.map(lambda past, x: past.at[i].set(x), history, record(new.state))
        return i + 1, new, history

    def any_running(carry: tuple[Array, Outcome[S], PyTree]) -> Array:
        _, outcome, _ = carry
        return any_lane(outcome.status == RUNNING)

    def blank(x: Array) -> Array:
        return jnp.full((entries, *x.shape), jnp.nan, x.dtype)

    status = jnp.where(valid, RUNNING, Status.INVALID_INPUT).astype(jnp.int32)
    history = jax.tree.map(blank, record(state)) if entries else None
    start = (jnp.int32(0), Outcome(state, jnp.int32(0), status), history)
    _, end, history = lax.while_loop(any_running, advance, start)
    taken = jnp.minimum(jnp.arange(entries), end.n_iter)
    return end._replace(history=jax.tree.map(lambda past: past[taken], history))

"""What an agent acts in: tables of outcomes, or the user's own functions."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxml.core.containers import STATIC, container
from jaxml.core.inputs import as_count, as_numbers
from jaxml.core.types import PyTree, TableLike
from jaxml.models.q_learning._rule import MOST_UNROLLED, reduce_last

_MOST_ENTRIES = 2**28

_Step = Callable[[Array, PyTree, Array], tuple[PyTree, ArrayLike, ArrayLike]]


class _Draw(NamedTuple):
    """A step's luck: where to begin if its episode ends, and a number that picks its outcome."""

    start: Array
    for_outcome: Array


@container("q_learning.World")
@dataclasses.dataclass(frozen=True)
class World:
    """A known world, built on the host by ``world``, ``from_outcomes`` or ``grid_world``.

    Attributes:
        probability, next_state, reward, done: Shape ``(states, actions, outcomes)``.
        legal: Shape ``(states, actions)``. A state with no legal action is terminal.
        start: The states in which an episode begins.
        start_probability: The chance of each of those, or None if they are equally likely.
    """

    probability: Array
    next_state: Array
    reward: Array
    done: Array
    legal: Array
    start: Array
    start_probability: Array | None = None

    def _draws(self, key: Array, steps: int) -> _Draw:
        """The luck of each of some steps."""
        count = len(self.start)
        # With one start there is nothing to pick, so one number a step will do.
        uniform = jax.random.uniform(key, (steps, min(count, 2)), jnp.float32)
        if self.start_probability is None:
            place = (uniform[:, 0] * count).astype(int)
        else:
            bounds = jnp.cumsum(self.start_probability)
            place = jnp.searchsorted(bounds, uniform[:, 0].astype(bounds.dtype), side="right")
        start = jnp.asarray(self.start)[jnp.minimum(place, count - 1)]
        return _Draw(start, for_outcome=uniform[:, -1])

    def _begin(self, draw: _Draw) -> Array:
        """An episode's first state."""
        return draw.start

    def _act(self, draw: _Draw, state: Array, action: Array) -> tuple[Array, Array, Array]:
        """The next state, the reward, and whether the episode ends."""
        _, actions, outcomes = self.probability.shape
        # One flat index is cheaper to gather by than three.
        move = state * actions + action
        chances = self.probability.reshape(-1, outcomes)[move]
        at = move * outcomes + sample_index(chances, draw.for_outcome)
        return self.next_state.ravel()[at], self.reward.ravel()[at], self.done.ravel()[at]

    def _index(self, state: Array) -> Array:
        """The state's row of Q."""
        return state


@container("q_learning.Environment")
@dataclasses.dataclass(frozen=True)
class Environment:
    """Your own world, as pure JAX functions.

    Attributes:
        reset: ``key -> state``.
        step: ``(key, state, action) -> (state, reward, done)``.
        n_states, n_actions: The shape of Q.
        observe: ``state -> row of Q``, if a state is not itself that whole number.
        legal: Which actions each state allows, shape ``(n_states, n_actions)``. By default, all.
    """

    reset: Callable[[Array], PyTree] = dataclasses.field(metadata=STATIC)
    step: _Step = dataclasses.field(metadata=STATIC)
    n_states: int = dataclasses.field(metadata=STATIC)
    n_actions: int = dataclasses.field(metadata=STATIC)
    observe: Callable[[PyTree], Array] | None = dataclasses.field(default=None, metadata=STATIC)
    legal: TableLike | None = None

    def _draws(self, key: Array, steps: int) -> Array:
        """A key for ``reset`` and one for ``step``, for each of some steps."""
        return jax.random.split(key, (steps, 2))

    def _begin(self, draw: Array) -> PyTree:
        """``reset``."""
        reset_key, _ = draw
        return jax.tree.map(jnp.asarray, self.reset(reset_key))

    def _act(self, draw: Array, state: PyTree, action: Array) -> tuple[PyTree, Array, Array]:
        """``step``, keeping the state's dtypes."""
        _, step_key = draw
        after, reward, done = self.step(step_key, state, action)
        if jnp.shape(reward) or jnp.shape(done):
            raise ValueError("step must return (state, reward, done), the last two as scalars.")
        after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, state)
        return after, jnp.asarray(reward), jnp.asarray(done, bool)

    def _index(self, state: PyTree) -> Array:
        """``observe``."""
        row = jnp.asarray(self.observe(state) if self.observe else state)
        if row.shape or row.dtype.kind not in "iu":
            raise ValueError(
                f"a state must be one integer, or observe must make it one, not {jax.typeof(row)}."
            )
        return row


def sample_index(chances: Array, uniform: Array) -> Array:
    """An index, in proportion to ``chances``. One whose chance is 0 is never picked."""
    if len(chances) == 1:
        return jnp.int32(0)
    places = jnp.arange(len(chances), dtype=jnp.int32)
    # Each index owns an interval as long as its chance, which starts where the one before ends.
    if len(chances) > MOST_UNROLLED:
        starts = jnp.cumsum(chances) - chances
    else:
        first, *rest = (jnp.where(places > i, x, 0) for i, x in enumerate(chances[:-1]))
        starts = sum(rest, first)
    point = uniform * reduce_last(jnp.add, chances)
    reached = (chances > 0) & (starts <= point)
    return jnp.where(reached, places, 0).max()


def as_legal(legal: TableLike | None, n_states: int, n_actions: int) -> Array:
    """Booleans, all true by default."""
    n_states = as_count("n_states", n_states, 1)
    n_actions = as_count("n_actions", n_actions, 1)
    entries = n_states * n_actions
    if entries > _MOST_ENTRIES:
        raise ValueError(f"n_states x n_actions is {entries:,}; the limit is {_MOST_ENTRIES:,}.")
    shape = (n_states, n_actions)
    table = as_numbers("legal", np.ones(shape, bool) if legal is None else legal)
    if table.shape != shape:
        raise ValueError(f"legal has shape {table.shape}, not (states, actions) = {shape}.")
    return table.astype(bool)

"""What an agent acts in: tables of outcomes, or the user's own functions."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.inputs import as_count, as_numbers, cast, float_dtype
from jaxml.models.q_learning._rule import FEW, across

_STATIC = {"static": True}
_MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))


@container("q_learning.World")
@dataclasses.dataclass(frozen=True)
class World:
    """A known world, built on the host by ``world``, ``from_outcomes`` or ``grid_world``.

    Attributes:
        probability, next_state, reward, done: Shape ``(states, actions, outcomes)``.
        legal: Shape ``(states, actions)``. A state with no legal action is terminal.
        start: The states in which an episode begins, with equal chance.
    """

    probability: Array
    next_state: Array
    reward: Array
    done: Array
    legal: Array
    start: Array

    def _draws(self, key: Array, steps: int) -> Array:
        """The chance in each of some steps."""
        return jax.random.uniform(key, (steps, 1 + (len(self.start) > 1)), jnp.float32)

    def _begin(self, draw: Array) -> Array:
        """An episode's first state."""
        return self.start[jnp.minimum(draw[0] * len(self.start), len(self.start) - 1).astype(int)]

    def _act(self, draw: Array, state: Array, action: Array) -> tuple[Array, Array, Array]:
        """The next state, the reward, and whether the episode ends."""
        _, actions, outcomes = self.probability.shape
        move = state * actions + action
        at = move * outcomes + pick(self.probability.reshape(-1, outcomes)[move], draw[-1])
        return self.next_state.ravel()[at], self.reward.ravel()[at], self.done.ravel()[at]

    def _index(self, state: Array) -> Array:
        """The state's row of Q."""
        return state


@container("q_learning.Environment")
@dataclasses.dataclass(frozen=True)
class Environment:
    """Your own world, as pure JAX functions. They are compiled in, so define them once.

    Attributes:
        reset: ``key -> state``.
        step: ``(key, state, action) -> (state, reward, done)``.
        n_states, n_actions: The shape of Q.
        observe: ``state -> row of Q``, if a state is not itself that whole number.
        legal: Which actions each state allows, shape ``(n_states, n_actions)``. By default, all.
    """

    reset: Callable[[Array], Any] = dataclasses.field(metadata=_STATIC)
    step: Callable[[Array, Any, Array], Any] = dataclasses.field(metadata=_STATIC)
    n_states: int = dataclasses.field(metadata=_STATIC)
    n_actions: int = dataclasses.field(metadata=_STATIC)
    observe: Callable[[Any], Array] | None = dataclasses.field(default=None, metadata=_STATIC)
    legal: Any = None

    def _draws(self, key: Array, steps: int) -> Array:
        """A key for ``reset`` and one for ``step``, for each of some steps."""
        return jax.random.split(key, (steps, 2))

    def _begin(self, draw: Array) -> Any:
        """``reset``."""
        return jax.tree.map(jnp.asarray, self.reset(draw[0]))

    def _act(self, draw: Array, state: Any, action: Array) -> tuple[Any, Array, Array]:
        """``step``, keeping the state's dtypes."""
        after, reward, done = self.step(draw[1], state, action)
        if jnp.shape(reward) or jnp.shape(done):
            raise ValueError("step must return (state, reward, done), the last two as scalars.")
        after = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), after, state)
        return after, jnp.asarray(reward), jnp.asarray(done, bool)

    def _index(self, state: Any) -> Array:
        """``observe``."""
        row = jnp.asarray(self.observe(state) if self.observe else state)
        if row.shape or row.dtype.kind not in "iu":
            raise ValueError(
                f"a state must be one integer, or observe must make it one, not {jax.typeof(row)}."
            )
        return row


def pick(chances: Array, uniform: Array) -> Array:
    """An index, in proportion to ``chances``. One whose chance is 0 is never picked."""
    if len(chances) == 1:
        return jnp.int32(0)
    places = jnp.arange(len(chances), dtype=jnp.int32)
    if len(chances) > FEW:
        starts = jnp.cumsum(chances) - chances
    else:
        first, *rest = (jnp.where(places > i, x, 0) for i, x in enumerate(chances[:-1]))
        starts = sum(rest, first)
    passed = (chances > 0) & (starts <= uniform * across(jnp.add, chances))
    return jnp.where(passed, places, 0).max()


def as_legal(legal: Any, n_states: Any, n_actions: Any) -> Array:
    """Booleans, all true by default."""
    shape = as_count("n_states", n_states, 1), as_count("n_actions", n_actions, 1)
    if shape[0] * shape[1] > 2**28:
        raise ValueError(
            f"n_states x n_actions is {shape[0] * shape[1]:,}; the limit is {2**28:,}."
        )
    table = np.ones(shape, bool) if legal is None else as_numbers("legal", legal)
    if table.shape != shape:
        raise ValueError(f"legal has shape {table.shape}, not (states, actions) = {shape}.")
    return table != 0


def world(
    transitions: Any, rewards: Any, *, terminal: Any = (), legal: Any = None, start: Any = None
) -> World:
    """A world from tables.

    Args:
        transitions: The next state, shape ``(states, actions)``, or its probabilities, shape
            ``(states, actions, states)``.
        rewards: Shape ``(states, actions)`` or ``(states, actions, states)``, or ``(states,)`` for
            the reward on entering each.
        terminal: The states that end an episode: their numbers, or a boolean for each state.
        legal: Which actions exist, shape ``(states, actions)``. The others' entries are ignored.
        start: One or more states to begin in. By default, any that is not terminal.
    """
    moves, rewards = (
        np.asarray(as_numbers(*x)) for x in (("transitions", transitions), ("rewards", rewards))
    )
    if moves.ndim < 2 or moves.shape[2:] not in ((), moves.shape[:1]):
        raise ValueError(f"transitions has shape {moves.shape}, not (states, actions[, states]).")
    n, actions = moves.shape[:2]
    if rewards.shape not in ((n,), (n, actions), (n, actions, n)):
        raise ValueError(
            f"rewards has shape {rewards.shape}, for {n} states and {actions} actions."
        )
    allowed = np.asarray(as_legal(legal, n, actions)).copy()
    allowed[_states("terminal", terminal, n)] = False
    if moves.ndim == 2:
        chances, after = np.ones((n, actions, 1)), moves[..., None]
    else:
        most = max(np.count_nonzero(moves * allowed[..., None], axis=2).max(), 1)
        after = np.argsort(moves == 0, axis=2, stable=True)[..., :most]
        chances = np.take_along_axis(moves, after, axis=2)
    after = np.where(allowed[..., None], after, 0)
    after = _states("transitions", after, n).reshape(after.shape)
    every = np.broadcast_to(rewards[..., None] if rewards.ndim == 2 else rewards, (n, actions, n))
    paid = np.take_along_axis(every, after, axis=2)
    return _checked(chances, after, paid, np.zeros(after.shape, bool), allowed, start)


def from_outcomes(outcomes: Any, *, start: Any = None) -> World:
    """A world from lists, as in Gymnasium's ``env.unwrapped.P``.

    ``outcomes[state][action]`` lists ``(probability, next_state, reward, done)``. An action that is
    absent, or lists nothing, is illegal. ``start`` is as for :func:`world`.

    The result's ``legal`` has shape ``(states, actions)``.
    """

    def numbered(items: Any) -> Any:
        return items.items() if isinstance(items, Mapping) else enumerate(items)

    lists = {
        (s, a): each for s, row in numbered(outcomes) for a, each in numbered(row) if len(each)
    }
    if not lists or np.asarray(list(lists)).dtype.kind not in "iu" or np.min(list(lists)) < 0:
        raise ValueError("outcomes must list some, for states and actions numbered from 0.")
    shape = max(len(outcomes), max(lists)[0] + 1), max(a for _, a in lists) + 1
    table, legal = np.zeros((*shape, max(map(len, lists.values())), 4)), np.zeros(shape, bool)
    for place, each in lists.items():
        if np.shape(each)[1:] != (4,):
            raise ValueError(
                f"outcomes at {place} must be (probability, next_state, reward, done)."
            )
        table[place][: len(each)], legal[place] = each, True
    chances, after, paid, done = np.moveaxis(table, -1, 0)
    after = _states("next_state", after, shape[0]).reshape(after.shape)
    return _checked(chances, after, paid, done != 0, legal, start)


def grid_world(
    layout: Sequence[str],
    *,
    rewards: Mapping[str, float] | None = None,
    step_reward: float = 0.0,
    slip: float = 0.0,
) -> World:
    """Squares, numbered row by row. The actions are 0 left, 1 down, 2 right and 3 up.

    Q will have the shape ``(squares, 4)``.

    Args:
        layout: A string for each row: ``S`` is a start, ``.`` or ``F`` free, ``#`` a wall, and each
            letter of ``rewards`` an end. Walking into a wall or the edge goes nowhere.
        rewards: For entering each kind of end. The default is ``{"G": 1, "H": 0}``.
        step_reward: Added to every move's.
        slip: The chance of veering to one side or the other. FrozenLake's is 2/3.
    """
    ends, rows = (
        {"G": 1, "H": 0} if rewards is None else rewards,
        [layout] if isinstance(layout, str) else layout,
    )
    if len(set(map(len, rows))) != 1 or not rows[0]:
        raise ValueError("layout must be one or more strings, all of one length.")
    if strange := set("".join(rows)) - {*"S.F#", *ends}:
        raise ValueError(f"layout has {min(strange)!r}, which is not S, ., F, # or in rewards.")
    if not 0 <= slip <= 1:
        raise ValueError(f"slip is {slip}: it must be a chance from 0 to 1.")
    squares, shape = np.array(list("".join(rows))), (len(rows), len(rows[0]))
    here = np.indices(shape).reshape(2, -1, 1)
    moved = np.ravel_multi_index(tuple(here + np.transpose(_MOVES)[:, None]), shape, mode="clip")
    moved = np.where(squares[moved] == "#", np.arange(len(squares))[:, None], moved)
    turns, chances = ([0, -1, 1], [1 - slip, slip / 2, slip / 2]) if slip else ([0], [1.0])
    after = moved[:, (np.arange(4)[:, None] + turns) % 4]
    paid = step_reward + np.array([ends.get(square, 0) for square in squares], float)[after]
    legal = np.repeat(~np.isin(squares, ["#", *ends])[:, None], 4, axis=1)
    start = squares == "S" if "S" in squares else None
    return _checked(np.broadcast_to(chances, after.shape), after, paid, after < 0, legal, start)


def _states(name: str, states: Any, count: int) -> np.ndarray:
    given = np.asarray(as_numbers(name, states)).ravel()
    if given.dtype == bool and len(given) == count:
        return np.flatnonzero(given)
    ok = (given >= 0) & (given < count) & (given == np.floor(given)) & (given.dtype != bool)
    remedy = f"states are whole numbers from 0 to {count - 1}"
    checks.explain([checks.Check(name, given, ok, remedy, "entry")])
    return given.astype(np.int32)


def _checked(chances: Any, after: Any, paid: Any, done: Any, legal: Any, start: Any) -> World:
    possible = legal[..., None] & (chances != 0)
    chances, paid = np.where(possible, chances, 0), np.where(possible, paid, 0)
    total = chances.sum(axis=2, keepdims=True)
    faults = {
        "probabilities must be at least 0, and sum to 1": (chances < 0) | ~(abs(total - 1) < 0.011),
        "rewards must be finite": ~np.isfinite(paid),
    }
    for message, bad in faults.items():
        for state, action in np.argwhere(legal & bad.any(axis=2))[:1]:
            raise ValueError(f"in state {state}, action {action}, {message}.")
    live = legal.any(axis=1)
    first = _states("start", live if start is None else start, len(live))
    if not len(first) or not live[first].all():
        raise ValueError("episodes must start in one or more states that have a legal action.")
    dtype = float_dtype(paid)
    tables = (
        cast(chances / np.where(total > 0, total, 1), dtype),
        np.int32(after),
        cast(paid, dtype),
    )
    return World(*map(jnp.asarray, (*tables, done | ~live[after], legal, np.int32(first))))

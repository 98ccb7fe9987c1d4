"""Building a ``World`` on the host: from tables, from lists of outcomes or from a map."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import jax
import numpy as np

from jaxml.core import checks
from jaxml.core.inputs import as_numbers, cast, float_dtype
from jaxml.core.types import TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.models.q_learning._worlds import World, as_legal

T = TypeVar("T")

_Numbered = Mapping[int, T] | Sequence[T]
# A probability, the next state, the reward, and whether the episode ends.
_Outcome = tuple[float, int, float, bool]

# The change of row and of column for left, down, right and up.
_MOVES = ((0, -1), (1, 0), (0, 1), (-1, 0))
# Probabilities may have been typed to two places, as 0.33 three times.
_SUM_TOLERANCE = 0.011


def world(
    transitions: TableLike,
    rewards: TableLike,
    *,
    terminal: VectorLike = (),
    legal: TableLike | None = None,
    start: VectorLike | None = None,
) -> World:
    """A world from tables.

    Args:
        transitions: The next state, shape ``(states, actions)``, or its probabilities, shape
            ``(states, actions, states)``.
        rewards: Shape ``(states, actions)`` or ``(states, actions, states)``, or ``(states,)`` for
            the reward on entering each.
        terminal: The states that end an episode: their numbers, or a boolean for each state.
        legal: Which actions exist, shape ``(states, actions)``. The others' entries are ignored.
        start: Where episodes begin: one or more states, a boolean for each state, or a
            probability (a float) for each. By default, in any state that is not terminal.
    """
    moves = np.asarray(as_numbers("transitions", transitions))
    payoffs = np.asarray(as_numbers("rewards", rewards))
    if moves.ndim < 2 or moves.shape[2:] not in ((), (len(moves),)):
        raise ValueError(f"transitions has shape {moves.shape}, not (states, actions[, states]).")
    n_states, n_actions = moves.shape[:2]
    full_shape = (n_states, n_actions, n_states)
    if payoffs.shape not in ((n_states,), (n_states, n_actions), full_shape):
        raise ValueError(
            f"rewards has shape {payoffs.shape}, for {n_states} states and {n_actions} actions."
        )
    allowed = np.array(as_legal(legal, n_states, n_actions))
    _warn_if_like_a_mask("terminal", terminal, n_states)
    allowed[_as_states("terminal", terminal, n_states)] = False

    if moves.ndim == 2:
        next_state = moves[..., None]
        probability = np.ones(next_state.shape)
    else:
        next_state = _reachable_states(moves, allowed)
        probability = np.take_along_axis(moves, next_state, axis=2)
    next_state = np.where(allowed[..., None], next_state, 0)
    next_state = _as_states("transitions", next_state, n_states).reshape(next_state.shape)

    if payoffs.ndim == 2:
        payoffs = payoffs[..., None]
    reward = np.take_along_axis(np.broadcast_to(payoffs, full_shape), next_state, axis=2)
    done = np.zeros(next_state.shape, bool)
    return _checked_world(probability, next_state, reward, done, allowed, start)


def from_outcomes(
    outcomes: _Numbered[_Numbered[Sequence[_Outcome]]], *, start: VectorLike | None = None
) -> World:
    """A world from lists, as in Gymnasium's ``env.unwrapped.P``.

    ``outcomes[state][action]`` lists ``(probability, next_state, reward, done)``. An action that is
    absent, or lists nothing, is illegal. ``start`` is as for :func:`world`, and may be Gymnasium's
    ``env.unwrapped.initial_state_distrib``.

    The result's ``legal`` has shape ``(states, actions)``.
    """
    by_move = {}
    for state, actions in _numbered(outcomes):
        for action, listed in _numbered(actions):
            if len(listed):
                by_move[state, action] = listed
    moves = np.asarray(list(by_move))
    if not by_move or moves.dtype.kind not in "iu" or moves.min() < 0:
        raise ValueError("outcomes must list some, for states and actions numbered from 0.")

    last_state, last_action = moves.max(axis=0).tolist()
    n_states = max(len(outcomes), last_state + 1)
    legal = np.zeros((n_states, last_action + 1), bool)
    most_outcomes = max(map(len, by_move.values()))
    table = np.zeros((*legal.shape, most_outcomes, 4))
    for move, listed in by_move.items():
        if np.shape(listed)[1:] != (4,):
            raise ValueError(f"outcomes at {move} must be (probability, next_state, reward, done).")
        table[move][: len(listed)] = listed
        legal[move] = True

    probability, next_state, reward, done = np.moveaxis(table, -1, 0)
    next_state = _as_states("next_state", next_state, n_states).reshape(next_state.shape)
    return _checked_world(probability, next_state, reward, done != 0, legal, start)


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
    ends = {"G": 1, "H": 0} if rewards is None else rewards
    rows = [layout] if isinstance(layout, str) else layout
    if len(set(map(len, rows))) != 1 or not rows[0]:
        raise ValueError("layout must be one or more strings, all of one length.")
    letters = "".join(rows)
    unknown = set(letters) - {*"S.F#", *ends}
    if unknown:
        raise ValueError(f"layout has {min(unknown)!r}, which is not S, ., F, # or in rewards.")
    if not 0 <= slip <= 1:
        raise ValueError(f"slip is {slip}: it must be a chance from 0 to 1.")

    squares = np.array(list(letters))
    neighbours = _neighbours(squares, (len(rows), len(rows[0])))
    turns = [0, -1, 1] if slip else [0]
    chances = [1 - slip, slip / 2, slip / 2] if slip else [1.0]
    directions = (np.arange(len(_MOVES))[:, None] + turns) % len(_MOVES)
    next_state = neighbours[:, directions]
    probability = np.broadcast_to(chances, next_state.shape)

    on_entering = np.array([ends.get(letter, 0) for letter in letters], float)
    reward = step_reward + on_entering[next_state]
    done = np.zeros(next_state.shape, bool)
    is_free = ~np.isin(squares, ["#", *ends])
    legal = np.repeat(is_free[:, None], len(_MOVES), axis=1)
    start = squares == "S" if "S" in letters else None
    return _checked_world(probability, next_state, reward, done, legal, start)


def _reachable_states(probabilities: np.ndarray, legal: np.ndarray) -> np.ndarray:
    """For each move, the states that it can reach, and then others to make up an equal count."""
    counts = np.count_nonzero(probabilities, axis=2)
    most = counts[legal].max(initial=1)
    reachable_first = np.argsort(probabilities == 0, axis=2, stable=True)
    return reachable_first[..., :most]


def _numbered(items: _Numbered[T]) -> Iterable[tuple[int, T]]:
    return items.items() if isinstance(items, Mapping) else enumerate(items)


def _neighbours(squares: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Where each move leads from each square: shape ``(squares, 4)``."""
    here = np.arange(len(squares))[:, None]
    row, column = np.unravel_index(here, shape)
    row_steps, column_steps = np.transpose(_MOVES)
    there = np.ravel_multi_index((row + row_steps, column + column_steps), shape, mode="clip")
    return np.where(squares[there] == "#", here, there)


def _as_states(name: str, states: VectorLike, n_states: int) -> np.ndarray:
    """A flat list of states, from their numbers or from a boolean for each."""
    given = np.asarray(as_numbers(name, states)).ravel()
    is_mask = given.dtype == bool
    if is_mask and len(given) == n_states:
        return np.flatnonzero(given)
    ok = (given >= 0) & (given < n_states) & (given == np.floor(given)) & (not is_mask)
    remedy = f"states are whole numbers from 0 to {n_states - 1}"
    checks.explain([checks.Check(name, given, ok, remedy, "entry")])
    return given.astype(np.int32)


def _warn_if_like_a_mask(name: str, states: VectorLike, n_states: int) -> None:
    """A 0 or a 1 for each state is a list of states too, though seldom meant as one."""
    given = np.asarray(as_numbers(name, states))
    if given.dtype == bool or given.size != n_states or not np.isin(given, (0, 1)).all():
        return
    # Integers with no repeat, as in [0, 1], are an ordinary list.
    if given.dtype.kind == "f" or len(np.unique(given)) < n_states:
        warn(
            f"{name} has a 0 or a 1 for each state, and is read as a list of the states 0 and 1. "
            "To mark states instead, pass booleans."
        )


def _is_distribution(start: np.ndarray, has_action: np.ndarray) -> bool:
    """Whether these numbers are a probability for each state, and not a list of states."""
    if start.dtype.kind != "f" or start.size != len(has_action):
        return False
    if np.any(start != np.floor(start)):
        return True
    is_one_hot = start.min() >= 0 and start.sum() == 1
    # Only with two states is a one-hot vector also a sensible list: that of both.
    lists_both = len(has_action) == 2 and has_action.all()
    return bool(is_one_hot and not lists_both)


def _as_starts(start: VectorLike, has_action: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The states in which episodes begin, and their probabilities unless those are equal."""
    n_states = len(has_action)
    given = np.asarray(as_numbers("start", start)).ravel()
    if not _is_distribution(given, has_action):
        if np.any((given > 0) & (given < 1)):
            raise ValueError(
                f"start has {given.size} numbers, with fractions: give whole states, or a "
                f"probability for each of the {n_states}."
            )
        _warn_if_like_a_mask("start", given, n_states)
        return _as_states("start", given, n_states), None

    bad = np.flatnonzero(~(given >= 0))
    if bad.size:
        raise ValueError(f"start is {given[bad[0]]} in entry {bad[0]}, which is no probability.")
    total = given.sum(dtype=np.float64)
    if not abs(total - 1) < _SUM_TOLERANCE:
        raise ValueError(f"start's probabilities sum to {total:g}, not 1.")
    states = np.flatnonzero(given)
    chances = given[states] / total
    return states, None if np.all(chances == chances[0]) else chances


def _checked_world(
    probability: np.ndarray,
    next_state: np.ndarray,
    reward: np.ndarray,
    done: np.ndarray,
    legal: np.ndarray,
    start: VectorLike | None,
) -> World:
    """What cannot happen is zeroed, and entering a terminal state is marked as done."""
    possible = legal[..., None] & (probability != 0)
    probability = np.where(possible, probability, 0)
    reward = np.where(possible, reward, 0)
    total = probability.sum(axis=2, keepdims=True)
    sound = (probability >= 0) & (abs(total - 1) < _SUM_TOLERANCE)
    _refuse_unless(sound, legal, "probabilities must be at least 0, and sum to 1")
    _refuse_unless(np.isfinite(reward), legal, "rewards must be finite")

    has_action = np.asarray(legal.any(axis=1))
    first_states, chances = _as_starts(has_action if start is None else start, has_action)
    if not len(first_states) or not has_action[first_states].all():
        raise ValueError("episodes must start in one or more states that have a legal action.")

    dtype = float_dtype(as_numbers("rewards", reward))
    return World(
        probability=jax.device_put(cast(probability / np.where(total > 0, total, 1), dtype)),
        next_state=jax.device_put(next_state.astype(np.int32)),
        reward=jax.device_put(cast(reward, dtype)),
        done=jax.device_put(done | ~has_action[next_state]),
        legal=jax.device_put(legal),
        start=jax.device_put(first_states.astype(np.int32)),
        start_probability=None if chances is None else jax.device_put(cast(chances, dtype)),
    )


def _refuse_unless(good: np.ndarray, legal: np.ndarray, message: str) -> None:
    """Name the first legal move that has an outcome which is not ``good``."""
    bad_moves = np.argwhere(legal & ~good.all(axis=2))
    if len(bad_moves):
        state, action = bad_moves[0]
        raise ValueError(f"in state {state}, action {action}, {message}.")

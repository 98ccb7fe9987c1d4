"""Reading logged transitions, and the states that an agent is asked about."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.cells import Ids, Layout, Numbers
from jaxml.core.inputs import (
    Data,
    Sizes,
    as_ids,
    as_matrix,
    as_numbers,
    float_dtype,
    ids_or_minus_one,
    with_targets,
)
from jaxml.core.types import TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.models.q_learning import _columns

_STATE, _ACTION, _REWARD, _NEXT_STATE, _DONE, _TRUNCATED = range(6)


class Transition(NamedTuple):
    """One step of an episode, or a column of each field."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    done: Array


class Log(NamedTuple):
    """A table of transitions, read twice, since float32 would merge ids past 2**24.

    Attributes:
        floats: For the rewards, and for messages.
        ids: For the other columns, as int32. A cell that is no such number is -1.
    """

    floats: Array
    ids: Array

    def transitions(self) -> Transition:
        """The columns. A bad row is harmless to compute with, and ``log_checks`` reports it."""
        ids = jnp.maximum(self.ids, 0)
        rows, columns = ids.shape
        return Transition(
            state=ids[:, _STATE],
            action=ids[:, _ACTION],
            reward=checks.clean(self.floats[:, _REWARD]),
            next_state=ids[:, _NEXT_STATE],
            done=ids[:, _DONE] != 0 if columns > _DONE else jnp.zeros(rows, bool),
        )


@dataclasses.dataclass(frozen=True)
class Transitions(Numbers):
    """A table that is read as a ``Log``."""

    def in_standard_order(self, X: TableLike) -> TableLike:
        """The table in a form that keeps its meaning when its column names are lost."""
        return _columns.in_standard_order(X)

    def training_data(self, X: TableLike, y: VectorLike | None, weights: VectorLike | None) -> Data:
        return self.scored_data(_as_log(X, []), y, weights)

    def new_rows(self, X: TableLike, layout: Layout, floats: list[Array]) -> Log:
        return _as_log(X, floats)

    def scored_data(self, rows: Log, y: VectorLike | None, weights: VectorLike | None) -> Data:
        data = with_targets(rows.floats, y, weights, rows.floats.dtype)
        return data._replace(X=rows)  # type: ignore[arg-type]

    def sizes(self, rows: Log, floats: list[Array]) -> Sizes:
        return super().sizes(rows.floats, floats)

    def checks(self, rows: Log, weights: Array | None, layout: Layout) -> list[checks.Check]:
        # They depend on the shape of Q, so the model's own checks call log_checks.
        return []


@dataclasses.dataclass(frozen=True)
class States(Ids):
    """A vector of states."""

    matches_names: ClassVar[bool] = False

    def new_rows(self, X: TableLike, layout: Layout, floats: list[Array]) -> Array:
        states = as_numbers("states", X)
        if states.ndim != 1:
            raise ValueError(f"states must have shape (n,), not {states.shape}.")
        return as_ids("states", states)

    def sizes(self, rows: Array, floats: list[Array]) -> Sizes:
        return Sizes(float_dtype(*floats), columns=1)

    def checks(self, rows: Array, weights: Array | None, layout: Layout) -> list[checks.Check]:
        return []


def _as_log(X: TableLike, floats: list[Array]) -> Log:
    # A sweep reads the table once, and hands that to each fit.
    if isinstance(X, Log):
        return Log(as_matrix(X.floats, dtype_of=floats), as_numbers("X", X.ids))
    given = as_numbers("X", _columns.by_name(X))
    table = as_matrix(given, dtype_of=floats)
    if table.shape[1] not in (4, 5, 6):
        raise ValueError(
            f"X has {table.shape[1]} columns, but transitions have state, action, reward, "
            "next_state and perhaps terminated and truncated. Name the columns, or drop the rest."
        )
    ids = ids_or_minus_one(given)
    _warn_if_time_limits_are_ends(checks.concrete(ids))
    return Log(table, ids)


def _warn_if_time_limits_are_ends(ids: np.ndarray | None) -> None:
    """Without names, ``terminated or truncated`` in the fifth column can only be suspected."""
    if ids is None or ids.shape[1] <= _TRUNCATED:
        return
    ends_at_limit = ids[ids[:, _TRUNCATED] == 1, _DONE]
    if ends_at_limit.size and np.all(ends_at_limit == 1):
        warn(
            "X's last two columns are read as terminated and truncated, but every truncated row is "
            "terminated too, so none keeps its next state's value. If the fifth column is "
            "'terminated or truncated', pass a DataFrame that calls it 'done'."
        )


def log_checks(log: Log, weights: Array | None, shape: tuple[int, ...]) -> list[checks.Check]:
    """Each row that has weight is a transition, for a Q of this shape."""
    n_states, n_actions = shape
    columns = log.ids.shape[1]
    counts = np.array([n_states, n_actions, 0, n_states, 2, 2], np.int32)[:columns]
    in_range = (log.ids >= 0) & (log.ids < counts)
    good = jnp.where(np.arange(columns) == _REWARD, checks.usable(log.floats), in_range)
    remedy = (
        f"states run from 0 to {n_states - 1} and actions from 0 to {n_actions - 1}, a reward "
        "must be finite, and done, terminated and truncated are 0 or 1"
    )
    return [checks.each_cell("X", log.floats, good, weights, remedy)]


def legality_check(log: Log, weights: Array, legal: Array) -> checks.Check:
    """Each row that has weight takes an action that its state allows."""
    steps = log.transitions()
    allowed = jnp.asarray(legal)[steps.state, steps.action] | (weights == 0)
    return checks.Check("the action", steps.action, allowed, "it is not legal in that row's state")


def states_check(states: Array, n_states: int) -> checks.Check:
    """Each state has a row of Q."""
    remedy = f"states are whole numbers from 0 to {n_states - 1}"
    return checks.Check("states", states, (states >= 0) & (states < n_states), remedy)

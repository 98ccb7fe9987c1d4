"""Finding a log's columns by their names, and telling an episode's end from its time limit."""

import dataclasses

import numpy as np
from numpy.typing import DTypeLike

from jaxml.core.columns import ColumnNames, column_names
from jaxml.core.inputs import as_numbers
from jaxml.core.types import TableLike
from jaxml.core.warn import warn

_NEEDED = ("state", "action", "reward", "next_state")
_BY_POSITION = (*_NEEDED, "terminated", "truncated")
# Other libraries' names, which are read if there is neither "done" nor "terminated".
_SYNONYMS_OF_DONE = ("terminal", "is_terminal", "is_terminated", "is_done", "terminals", "dones")
# These say where a row came from. Any other column that is not read might change its meaning.
_BOOKKEEPING = ("episode", "episode_id", "step", "t", "time", "timestep", "timestamp", "index")
_OPTIONS = ("weight", "weights", "discount", "gamma")


@dataclasses.dataclass(frozen=True, eq=False)
class OrderedLog:
    """The columns that were found by name, whichever library's table they came from."""

    cells: np.ndarray

    @property
    def columns(self) -> ColumnNames:
        """For messages, and for the fit to remember."""
        return (*_NEEDED, "done")[: self.cells.shape[1]]

    def __len__(self) -> int:
        return len(self.cells)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.cells, dtype, copy=copy)


def in_standard_order(X: TableLike) -> TableLike:
    """As ``by_name``, with a warning if the names of the other tables belie their positions."""
    log = by_name(X)
    misplaced = []
    for name, meaning in zip(column_names(log) or (), _BY_POSITION, strict=False):
        known_as = "terminated" if name in ("done", *_SYNONYMS_OF_DONE) else name
        if known_as != meaning and known_as in (*_BY_POSITION, *_OPTIONS, *_BOOKKEEPING):
            misplaced.append(f"{name!r} as {meaning}")
    if not misplaced:
        return log
    problem = (
        f"X lacks one of the names {list(_NEEDED)}, so its columns are read by position: "
        f"{', '.join(misplaced)}. Rename them."
    )
    # One odd name may be a matter of taste, but two that have swapped places are a mistake.
    if len(misplaced) > 1:
        raise ValueError(problem)
    warn(problem)
    return log


def by_name(X: TableLike) -> TableLike:
    """The state, action, reward, next state and any true end, if the table names the first four."""
    names = column_names(X) or ()
    if isinstance(X, OrderedLog) or not set(_NEEDED) <= set(names):
        return X
    columns = [_column(X, name) for name in _NEEDED]
    flags = _flag_columns(X, names)
    ends = _true_ends(flags)
    if ends is not None:
        columns.append(ends)
    unread = [name for name in names if name not in (*_NEEDED, *flags, *_BOOKKEEPING)]
    if unread:
        _warn_of_unread(unread, has_ends=ends is not None)
    return OrderedLog(np.column_stack(columns))


def _column(X: TableLike, name: str) -> np.ndarray:
    column = np.asarray(as_numbers(f"X[{name!r}]", X[name]))  # type: ignore[index, call-overload]
    if column.ndim != 1:
        raise ValueError(f"X[{name!r}] has shape {column.shape}: it must be one number a row.")
    return column


def _holds_flags(X: TableLike, name: str) -> bool:
    """Whether each cell is true, false or missing."""
    try:
        column = _column(X, name)
    except ValueError:
        return False
    return bool(np.all(np.isin(column, (0, 1)) | np.isnan(column)))


def _flag_columns(X: TableLike, names: ColumnNames) -> dict[str, np.ndarray]:
    """The columns that say how an episode stopped, by their names."""
    # The main one is read whatever it holds, so that a bad cell in it is named.
    main = [name for name in ("done", "terminated") if name in names]
    synonyms = [name for name in _SYNONYMS_OF_DONE if name in names and _holds_flags(X, name)]
    others = [x for x in ("terminated", "truncated") if x in names and _holds_flags(X, x)]
    chosen = [*main, *synonyms][:1] + others
    return {name: _column(X, name) for name in chosen}


def _true_ends(flags: dict[str, np.ndarray]) -> np.ndarray | None:
    """1 where nothing follows a row. A row that was only cut short keeps its next state's value."""
    done = next((flags[name] for name in ("done", *_SYNONYMS_OF_DONE) if name in flags), None)
    terminated = flags.get("terminated")
    truncated = flags.get("truncated")
    if done is None:
        return terminated

    ends = done.copy()
    if terminated is not None:
        cut_short = terminated == 0 if truncated is None else truncated == 1
        ends[cut_short] = 0
        ends[terminated == 1] = 1
    # One truncated row that is not done shows that done already leaves time limits out.
    elif truncated is not None and np.all(done[truncated == 1] != 0):
        ends[truncated == 1] = 0
    return ends


def _warn_of_unread(unread: list[str | int], has_ends: bool) -> None:
    if has_ends:
        problem = f"X's columns {unread} are not read."
    else:
        problem = (
            f"X has no column 'done' or 'terminated', so no row ends an episode, and {unread} are "
            "not read."
        )
    warn(
        f"{problem} Call an end 'terminated' and a time limit 'truncated', pass weights as "
        "weights= and a discount as gamma=, and drop the rest."
    )

"""The columns of a table as the user holds it, and which of them are categorical."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from jaxml.core.inputs import refuse_unreadable
from jaxml.core.labels import Cell, Column, declared_order, distinct, plain
from jaxml.core.types import TableLike

# A DataFrame, a dict of columns, or rows. Its cells need not be numbers.
RawTable: TypeAlias = TableLike | Mapping[Cell, Column]
# A column's values, in the order of their codes.
Values: TypeAlias = tuple[Cell, ...]

# Digits among a few words are codes, as in "2", "4", "more". More than both of these limits are
# measurements, with a stray word.
_MOST_CODES = 8
_MOST_CODES_PER_WORD = 4


def has_names(X: RawTable) -> bool:
    """Whether the table's columns have names, and not only places."""
    return hasattr(X, "columns") or isinstance(X, Mapping)


def split_columns(X: RawTable) -> dict[Cell, Column]:
    """Each column by its name or, failing that, by its number."""
    if not isinstance(X, Mapping):
        refuse_unreadable("X", X)
    columns = _named_columns(X) if has_names(X) else _numbered_columns(X)
    lengths = {len(column) for column in columns.values()}
    if len(lengths) != 1:
        raise ValueError("X needs one or more columns, all of one length.")
    return columns


def _named_columns(X: Column) -> dict[Cell, Column]:
    names = list(X.columns if hasattr(X, "columns") else X)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"X has two columns named {twice!r}. Rename one.")
    return {plain(name): X[name] for name in names}


def _numbered_columns(X: RawTable) -> dict[Cell, Column]:
    # From lists, NumPy would turn the numbers beside a word into text.
    rows = np.asarray(X, object) if isinstance(X, Sequence) else np.asarray(X)
    if rows.ndim != 2:
        raise ValueError(f"X must be a table of shape (rows, columns), not {rows.shape}.")
    return dict(enumerate(rows.T))


def holds_numbers(column: Column) -> bool:
    """Whether a column's dtype is numeric, so that its cells need not be read one by one."""
    return hasattr(column, "dtype") and np.asarray(column).dtype.kind in "iuf"


def is_text(cell: object) -> bool:
    """Whether a cell is a string of either kind."""
    return isinstance(cell, str | bytes)


def as_number(cell: Cell) -> float | None:
    """The number that a cell is or spells, if any."""
    try:
        return float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None


def inferred_categories(name: Cell, column: Column, gaps: Values) -> Values | None:
    """The values of a text, boolean or category column; None for a numeric one."""
    if declared_order(column) is not None:
        return distinct(column, gaps)
    if holds_numbers(column):
        return None
    values = distinct(column, gaps)
    if values and all(isinstance(value, bool) for value in values):
        return (False, True)

    words = [value for value in values if as_number(value) is None]
    if not words:
        return None
    for word in words:
        if not is_text(word):
            raise ValueError(
                f"column {name!r} holds {word!r}, which is neither a number nor text. Convert it."
            )
    numerals = len(values) - len(words)
    if numerals > max(_MOST_CODES, _MOST_CODES_PER_WORD * len(words)):
        raise ValueError(
            f"column {name!r} holds numbers, but also {words[0]!r}. If that marks a gap, pass "
            f"missing={words[0]!r}; if these are categories, pass categories={{{name!r}: None}}."
        )
    return values

"""The columns of a table as the user holds it, and which of them are categorical."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from jaxml.core.frames import TIME_REMEDY
from jaxml.core.inputs import refuse_unreadable
from jaxml.core.labels import (
    Cell,
    Column,
    cells_of,
    declared_order,
    distinct,
    is_dictionary,
    is_time,
    plain,
)
from jaxml.core.types import TableLike
from jaxml.preprocessing._matching import Lookup, is_text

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
    # An Arrow table's `columns` are the cells themselves.
    attribute = "column_names" if hasattr(type(X), "column_names") else "columns"
    names = list(getattr(X, attribute) if hasattr(X, attribute) else X)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"X has two columns named {twice!r}. Rename one.")
    return {plain(name): X[name] for name in names}


def _numbered_columns(X: RawTable) -> dict[Cell, Column]:
    if isinstance(X, Sequence):
        # From lists, NumPy would turn the numbers beside a word into text.
        rows = np.asarray([_row_cells(row) for row in X], object)
    else:
        rows = X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    if rows.ndim != 2:
        raise ValueError(f"X must be a table of shape (rows, columns), not {rows.shape}.")
    return dict(enumerate(rows.T))


def _row_cells(row: Column) -> Column:
    """Stacking rows would drop a mask, and turn nanoseconds into bare counts."""
    if not isinstance(row, np.ndarray) or row.ndim != 1:
        return row
    return cells_of(row) if np.ma.isMaskedArray(row) or row.dtype.kind in "mM" else row


@contextlib.contextmanager
def reading(subject: str) -> Iterator[None]:
    """Say which column it is that holds lists or the like, which cannot be looked up."""
    try:
        yield
    except TypeError as error:
        if "unhashable" not in str(error):
            raise
        raise ValueError(
            f"{subject} must hold one number or text in each row ({error}). Split or convert it."
        ) from error


def _typed_numbers(column: Column) -> np.ndarray | None:
    if not hasattr(column, "__array__") or is_dictionary(column):
        return None
    values = np.asarray(column)
    if values.dtype.kind not in "iuf" or values.ndim != 1:
        return None
    return np.where(column.mask, np.nan, values) if np.ma.isMaskedArray(column) else values


def float_dtype_of(column: Column) -> np.dtype | None:
    """The precision that a column of floats has rounded its cells to."""
    values = _typed_numbers(column)
    return values.dtype if values is not None and values.dtype.kind == "f" else None


def numbers_of(column: Column) -> np.ndarray | None:
    """A column of nothing but numbers and gaps, whose cells need not be read one by one."""
    values = _typed_numbers(column)
    if values is not None:
        return values
    cells = cells_of(column)
    is_numeric = set(map(type, cells)) <= {int, float, type(None)}
    return np.array(cells, float) if is_numeric else None


def as_number(cell: Cell) -> float | None:
    """The number that a cell is or spells, if any."""
    if is_time(cell):
        return None
    try:
        return float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None


def values_of(column: Column, gaps: Values) -> Values:
    """A column's values in order, less the marks of a gap however they are typed."""
    values = distinct(column, gaps)
    if not gaps:
        return values
    marks = Lookup(gaps, float_dtype_of(column))
    return tuple(value for value in values if not marks.places(value))


def inferred_categories(name: Cell, column: Column, gaps: Values) -> Values | None:
    """The values of a text, boolean or category column; None for a numeric one."""
    if declared_order(column) is not None or is_dictionary(column):
        return values_of(column, gaps)
    if numbers_of(column) is not None:
        return None
    values = values_of(column, gaps)
    if values and all(isinstance(value, bool) for value in values):
        return (False, True)

    words = [value for value in values if as_number(value) is None]
    if not words:
        return None
    for word in words:
        if not is_text(word):
            remedy = TIME_REMEDY if is_time(word) else "Convert it."
            raise ValueError(
                f"column {name!r} holds {word!r}, which is neither a number nor text. {remedy}"
            )
    numerals = len(values) - len(words)
    if numerals > max(_MOST_CODES, _MOST_CODES_PER_WORD * len(words)):
        raise ValueError(
            f"column {name!r} holds numbers, but also {words[0]!r}. If that marks a gap, pass "
            f"missing={words[0]!r}; if these are categories, pass categories={{{name!r}: None}}."
        )
    return values

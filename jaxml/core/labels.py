"""Columns of text, categories and gaps, as Python values on the host."""

import datetime
import decimal
import numbers
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np

# A value in a raw table, such as a number, a word, a date or None.
Cell: TypeAlias = Hashable
# A list, an array, or a pandas, polars or Arrow column. They share no type, and none is imported.
Column: TypeAlias = Any

_NUMPY_TIMES = (np.datetime64, np.timedelta64)
_NUMPY_CELLS = (np.generic, type(np.ma.masked))


def plain(cell: Cell) -> Cell:
    """A NumPy scalar as Python's, and a masked one as None."""
    if cell is np.ma.masked:
        return None
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return _plain_time(cell)
    return cell.item() if isinstance(cell, np.generic) else cell


def _plain_time(cell: np.datetime64 | np.timedelta64) -> Cell:
    """``item`` gives a bare count for a unit that Python lacks, such as nanoseconds."""
    value = cell.item()
    if not isinstance(value, int):
        return value
    coarse = cell.astype(f"{cell.dtype.kind}8[us]")
    has_fixed_length = np.datetime_data(cell.dtype)[0] not in ("Y", "M")
    value = coarse.item()
    if has_fixed_length and coarse == cell and not isinstance(value, int):
        return value
    return cell


def is_time(cell: object) -> bool:
    """Whether a cell is a date, a time of day or a duration."""
    return isinstance(cell, (datetime.date, datetime.time, datetime.timedelta, *_NUMPY_TIMES))


def cells_of(column: Column) -> list[Cell]:
    """A column of any kind as a list. A masked cell or a null is None."""
    cells = _listed(column)
    if any(issubclass(kind, _NUMPY_CELLS) for kind in set(map(type, cells))):
        return [plain(cell) for cell in cells]
    return cells


def _listed(column: Column) -> list[Cell]:
    shape = getattr(column, "shape", None)
    if shape is not None and len(shape) != 1:
        raise ValueError(f"one value for each row is needed, not shape {tuple(shape)}.")
    if is_dictionary(column):
        # Decoding it whole is many times faster than a cell at a time.
        return column.cast(column.type.value_type).to_pylist()
    if hasattr(column, "to_pylist"):
        return column.to_pylist()
    if hasattr(column, "to_list"):
        return column.to_list()
    if shape is None:
        return list(column)
    if not isinstance(getattr(column, "dtype", None), np.dtype):
        # Left to itself, NumPy would make floats of pandas's integers that have a gap.
        return np.asarray(column, object).tolist()
    array = np.asanyarray(column)
    return list(array) if array.dtype.kind in "mM" else array.tolist()


def is_gap(cell: Cell, marks: tuple[Cell, ...]) -> bool:
    """Whether a cell is None, NaN, pandas's NA or one of the ``marks``."""
    # This comes first, as comparing pandas's NA gives neither True nor False.
    if cell is None or type(cell).__name__ == "NAType":
        return True
    is_nan = cell != cell
    return is_nan or cell in marks


def is_dictionary(column: Column) -> bool:
    """Whether a column is Arrow's kind of category."""
    return hasattr(type(column), "type") and type(column.type).__name__ == "DictionaryType"


def declared_order(column: Column) -> Column | None:
    """The values of a pandas category, a polars Enum or an ordered Arrow dictionary, in order."""
    dtype = getattr(column, "dtype", None)
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        return column.dtype.categories
    if is_dictionary(column) and column.type.ordered:
        chunks = getattr(column, "chunks", [column])
        return [value for chunk in chunks for value in chunk.dictionary.to_pylist()]
    return None


def distinct(column: Column, gaps: tuple[Cell, ...]) -> tuple[Cell, ...]:
    """A column's values, sorted unless its dtype gives them an order."""
    declared = declared_order(column)
    if declared is not None:
        return tuple(_without_repeats(declared, gaps))
    return tuple(sorted(_without_repeats(column, gaps), key=_numbers_first))


def _without_repeats(column: Column, gaps: tuple[Cell, ...]) -> list[Cell]:
    return [cell for cell in dict.fromkeys(cells_of(column)) if not is_gap(cell, gaps)]


def _numbers_first(cell: Cell) -> tuple[int, object]:
    if isinstance(cell, datetime.timedelta):
        return (2, cell / datetime.timedelta(seconds=1))
    if isinstance(cell, np.timedelta64):
        return (2, cell.astype("m8[ns]") / np.timedelta64(1, "s"))
    if isinstance(cell, numbers.Real | decimal.Decimal):
        return (0, cell)
    return (1, str(cell))

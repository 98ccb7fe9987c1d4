"""Columns of text, categories and gaps, as Python values on the host."""

import numbers
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np

# A value in a raw table, such as a number, a word, a date or None.
Cell: TypeAlias = Hashable
# A list, an array, or a pandas or polars column. They share no type, and neither is imported.
Column: TypeAlias = Any


def plain(cell: Cell) -> Cell:
    """A NumPy scalar as Python's."""
    return cell.item() if isinstance(cell, np.generic) else cell


def cells_of(column: Column) -> list[Cell]:
    """A column of any kind as a list."""
    if hasattr(column, "to_list"):
        column = column.to_list()
    # Unlike asarray, fromiter leaves a tuple in a list as one cell.
    is_array = hasattr(column, "shape")
    cells = np.asarray(column, object) if is_array else np.fromiter(column, object)
    if cells.ndim != 1:
        raise ValueError(f"one value for each row is needed, not shape {cells.shape}.")
    return [plain(cell) for cell in cells]


def is_gap(cell: Cell, marks: tuple[Cell, ...]) -> bool:
    """Whether a cell is None, NaN, pandas's NA or one of the ``marks``."""
    # This comes first, as comparing pandas's NA gives neither True nor False.
    if cell is None or type(cell).__name__ == "NAType":
        return True
    is_nan = cell != cell
    return is_nan or cell in marks


def declared_order(column: Column) -> Column | None:
    """The values of a pandas category or a polars Enum, in their order."""
    dtype = getattr(column, "dtype", None)
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        return column.dtype.categories
    return None


def distinct(column: Column, gaps: tuple[Cell, ...]) -> tuple[Cell, ...]:
    """A column's values, sorted unless its dtype gives them an order."""
    declared = declared_order(column)
    if declared is not None:
        return tuple(_without_repeats(declared, gaps))
    return tuple(sorted(_without_repeats(column, gaps), key=_numbers_first))


def _without_repeats(column: Column, gaps: tuple[Cell, ...]) -> list[Cell]:
    return [cell for cell in dict.fromkeys(cells_of(column)) if not is_gap(cell, gaps)]


def _numbers_first(cell: Cell) -> tuple[int, numbers.Real | str]:
    return (0, cell) if isinstance(cell, numbers.Real) else (1, str(cell))

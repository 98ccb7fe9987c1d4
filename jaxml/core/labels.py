"""Columns of text, categories and gaps, as Python values on the host."""

import numbers
from typing import Any

import numpy as np


def plain(cell: Any) -> Any:
    """A NumPy scalar as Python's."""
    return cell.item() if isinstance(cell, np.generic) else cell


def cells_of(column: Any) -> list[Any]:
    """A column of any kind as a list."""
    cells = column.to_list() if hasattr(column, "to_list") else column
    cells = np.asarray(cells, object) if hasattr(cells, "shape") else np.fromiter(cells, object)
    if cells.ndim != 1:
        raise ValueError(f"one value for each row is needed, not shape {cells.shape}.")
    return [plain(cell) for cell in cells]


def is_gap(cell: Any, marks: tuple[Any, ...]) -> bool:
    """Whether a cell is None, NaN, pandas's NA or one of the ``marks``."""
    return cell is None or type(cell).__name__ == "NAType" or cell != cell or cell in marks


def declared_order(column: Any) -> Any:
    """The values of a pandas category or a polars Enum, in their order."""
    dtype = getattr(column, "dtype", None)
    return dtype.categories if type(dtype).__name__ in ("CategoricalDtype", "Enum") else None  # type: ignore[union-attr]


def distinct(column: Any, gaps: tuple[Any, ...]) -> tuple[Any, ...]:
    """A column's values, sorted unless its dtype gives them an order."""
    declared = declared_order(column)
    cells = dict.fromkeys(cells_of(column if declared is None else declared))
    values = [cell for cell in cells if not is_gap(cell, gaps)]
    if declared is None:
        values.sort(key=lambda x: (0, x) if isinstance(x, numbers.Real) else (1, str(x)))
    return tuple(values)

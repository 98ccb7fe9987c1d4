"""One raw column as numbers or as codes. Each distinct cell is read once."""

import dataclasses
import datetime

import numpy as np

from jaxml.core.frames import TIME_REMEDY
from jaxml.core.labels import Cell, Column, cells_of, is_gap, is_time
from jaxml.core.warn import warn
from jaxml.preprocessing import _raw
from jaxml.preprocessing._matching import Lookup, number_in, rounded
from jaxml.preprocessing._raw import Values

# What stands in place of a code.
GAP = -1
UNSEEN = -2
AMBIGUOUS = -3

_FIRST_ROWS = 100


@dataclasses.dataclass(frozen=True)
class Coded:
    """A column that has been matched to its categories.

    Attributes:
        cells: Its distinct cells, in the order in which they first occur.
        codes: The code of each of those, or GAP, UNSEEN or AMBIGUOUS.
        rows: Which of them each row holds.
    """

    known: Lookup
    cells: list[Cell]
    codes: np.ndarray
    rows: np.ndarray

    def first(self, chosen: np.ndarray) -> tuple[Cell, int]:
        """The first of the chosen distinct cells, and its first row."""
        place = int(chosen.argmax())
        return self.cells[place], int((self.rows == place).argmax())

    def rivals(self, cell: Cell) -> str:
        """The categories that an ambiguous cell could be."""
        return " or ".join(repr(self.known.values[place]) for place in self.known.places(cell))


def _factorised(cells: list[Cell]) -> tuple[list[Cell], np.ndarray]:
    """The distinct cells, and which of them each row holds."""
    kinds = set(map(type, cells))
    # A dict takes True for 1, and they may stand for different categories.
    is_mixed = bool in kinds and not kinds.isdisjoint((int, float))
    keys = list(zip(map(type, cells), cells, strict=True)) if is_mixed else cells
    found = dict(zip(keys, cells, strict=True))
    places = {key: place for place, key in enumerate(found)}
    rows = np.fromiter(map(places.__getitem__, keys), np.intp, len(keys))
    return list(found.values()), rows


def coded(column: Column, categories: Values, gaps: Values) -> Coded:
    """Match a column's cells to the categories and to the marks of a gap."""
    floats = _raw.float_dtype_of(column)
    known = Lookup(categories, floats)
    marks = Lookup(gaps, floats)

    def code_of(cell: Cell) -> int:
        if is_gap(cell, gaps):
            return GAP
        if cell not in known.exact and marks.places(cell):
            return GAP
        places = known.places(cell)
        if len(places) > 1:
            return AMBIGUOUS
        return places[0] if places else UNSEEN

    cells, rows = _factorised(cells_of(column))
    return Coded(known, cells, np.array([code_of(cell) for cell in cells], np.int32), rows)


def holds_only_gaps(column: Column, categories: Values, gaps: Values) -> bool:
    """Whether a categorical column has no value at all."""
    cells = cells_of(column)
    # The first rows settle it for nearly every column.
    if (coded(cells[:_FIRST_ROWS], categories, gaps).codes != GAP).any():
        return False
    return bool((coded(column, categories, gaps).codes == GAP).all())


def category_codes(name: Cell, column: Coded, unseen: str) -> np.ndarray:
    """A categorical column as floats, with NaN for a cell that has no code."""
    is_ambiguous = column.codes == AMBIGUOUS
    if is_ambiguous.any():
        cell, row = column.first(is_ambiguous)
        found = f"X is {cell!r} in row {row}, column {name!r}, which could be {column.rivals(cell)}"
        if unseen == "error":
            raise ValueError(f"{found}. Read that column as it was read for the fit.")
        warn(f"{found}, so it counts as missing. Read that column as it was read for the fit.")

    is_unseen = column.codes == UNSEEN
    has_code = column.codes >= 0
    if is_unseen.any():
        cell, row = column.first(is_unseen)
        if unseen == "error":
            raise _unreadable(name, cell, row, "one of its categories")
        if not has_code.any():
            warn(
                f"no cell of column {name!r} is among its categories {column.known.values!r:.200}, "
                f"so all count as missing. Row {row} has {cell!r:.80}."
            )
    return np.where(has_code, column.codes, np.nan)[column.rows]


def amounts(name: Cell, column: Column, gaps: Values) -> np.ndarray:
    """A numeric column as float64, with NaN for a gap."""
    values = _raw.numbers_of(column)
    if values is None:
        values = _parsed_amounts(name, column, gaps)
    marks = [number for number in map(number_in, gaps) if number is not None]
    marks += [float(mark) for mark in gaps if isinstance(mark, bool)]
    # The column may have been float32 on its way here, and its marks with it.
    fractions = [mark for mark in marks if mark % 1 or abs(mark) > 2**53]
    marks += [rounded(mark, np.dtype(np.float32)) for mark in fractions]
    marks += [rounded(mark, values.dtype) for mark in marks if values.dtype.kind == "f"]
    wide = values.astype(float, copy=False)
    return np.where(np.isin(wide, np.array(marks, float)), np.nan, wide)


def _parsed_amounts(name: Cell, column: Column, gaps: Values) -> np.ndarray:
    cells, rows = _factorised(cells_of(column))
    marks = Lookup(gaps)

    def number_for(place: int, cell: Cell) -> float:
        if is_gap(cell, gaps):
            return np.nan
        number = _raw.as_number(cell)
        if number is not None:
            return number
        if marks.places(cell):
            return np.nan
        row = int((rows == place).argmax())
        if is_time(cell):
            raise ValueError(f"X is {cell!r} in row {row}, column {name!r}. {TIME_REMEDY}")
        raise _unreadable(name, cell, row, "a number")

    return np.array([number_for(place, cell) for place, cell in enumerate(cells)], float)[rows]


def _unreadable(name: Cell, cell: Cell, row: int, wanted: str) -> ValueError:
    return ValueError(
        f"X is {cell!r} in row {row}, column {name!r}, which is not {wanted}. If it marks a gap, "
        f"pass missing={cell!r} to TableEncoder.fit."
    )


def label_codes(labels: Coded) -> np.ndarray:
    """Labels as whole numbers. Each must have a code."""
    lacks_code = labels.codes < 0
    if not lacks_code.any():
        return labels.codes[labels.rows]
    cell, row = labels.first(lacks_code)
    if labels.codes[labels.rows[row]] == AMBIGUOUS:
        raise ValueError(
            f"y is {cell!r} in row {row}, which could be {labels.rivals(cell)}. Read the labels "
            "as they were read for the fit."
        )
    raise ValueError(
        f"y is {cell!r} in row {row}, which is not among the classes "
        f"{labels.known.values!r:.200}. Label that row, or remove it."
    )


def warn_of_amounts(classes: Values) -> None:
    """Warn of classes that are measurements, whose codes would only rank them."""
    fraction: Cell = None
    for label in classes:
        if isinstance(label, datetime.timedelta | np.timedelta64):
            fraction = label
            break
        number = number_in(label)
        if number is None:
            return
        if fraction is None and number % 1 > 0:
            fraction = label
    if fraction is not None:
        warn(
            f"the classes are amounts, such as {fraction!r}, and encode_labels gives their ranks. "
            "For a regression, pass y to the model as numbers, without encoding it."
        )

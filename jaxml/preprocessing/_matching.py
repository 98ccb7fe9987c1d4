"""Which known value a cell stands for, however a reader typed its column."""

import contextlib
import datetime
import decimal
import functools
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from jaxml.core.labels import Cell

# Narrower than what float() takes: no reader makes a number of "1_0".
_WHOLE = re.compile(r"[+-]?[0-9]{1,300}")
_NUMERAL = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)", re.I)
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TIME = re.compile(r"[0-9]{2}:[0-9]{2}")

_FLOAT32 = np.dtype(np.float32)


def is_text(cell: object) -> bool:
    """Whether a cell is a string of either kind."""
    return isinstance(cell, str | bytes)


def is_number(cell: object) -> bool:
    """Whether a cell is an integer or a float, and not a boolean."""
    return isinstance(cell, int | float) and not isinstance(cell, bool)


def _as_str(cell: Cell) -> Cell:
    return cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else cell


def _parsed(text: str) -> Cell:
    """What a reader would make of a column that held only this."""
    bare = text.strip()
    if bare.lower() in ("true", "false"):
        return bare.lower() == "true"
    if _WHOLE.fullmatch(bare):
        return int(bare)
    if _NUMERAL.fullmatch(bare):
        return float(bare)
    with contextlib.suppress(ValueError):
        if _DATE.match(bare):
            return datetime.datetime.fromisoformat(bare)
        if _TIME.match(bare):
            return datetime.time.fromisoformat(bare)
    return text


def meaning(cell: Cell) -> Cell:
    """A value that is equal for every typing of a cell."""
    if type(cell) in (int, float):
        return cell
    value = _as_str(cell)
    if isinstance(value, str | decimal.Decimal):
        value = _parsed(str(value))
    if isinstance(value, bool):
        return (bool, value)  # Keeps "true" apart from "1", though True == 1.
    if type(value) is datetime.date:
        return datetime.datetime.combine(value, datetime.time())
    return value


def number_in(cell: Cell) -> float | None:
    """The number that a cell is or spells, with an integer left exact."""
    value = meaning(cell)
    return value if isinstance(value, int | float) else None


def rounded(number: float, dtype: np.dtype) -> float:
    """A number as a column of floats would hold it."""
    least, most = _range_of(dtype)
    # What is out of range is not thereby the same as 0 or infinity.
    return float(dtype.type(number)) if least <= abs(number) <= most else number


@functools.cache
def _range_of(dtype: np.dtype) -> tuple[float, float]:
    limits = np.finfo(dtype)
    return float(limits.smallest_subnormal), float(limits.max)


def _was_float32(cell: Cell) -> bool:
    """Whether a float ends in the digits that widening adds, as 0.10000000149011612 does."""
    least, most = _range_of(_FLOAT32)
    if not isinstance(cell, float) or not least <= abs(cell) <= most:
        return False
    # Whole numbers this small are ids, whose neighbours are other ids.
    if cell.is_integer() and abs(cell) < 2**53:
        return False
    narrow = np.float32(cell)
    return float(narrow) == cell and float(str(narrow)) != cell


def _places_by(keys: Iterable[Cell]) -> dict[Cell, list[int]]:
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return dict(places)


class Lookup:
    """Finds the cells of one column among ``values``. ``floats`` is its dtype, if it has floats."""

    def __init__(self, values: tuple[Cell, ...], floats: np.dtype | None = None) -> None:
        self.values = values
        self.exact = {value: place for place, value in enumerate(values)}
        self._floats = floats

    def places(self, cell: Cell) -> list[int]:
        """Where the cell stands among the values: nowhere, in one place, or ambiguously."""
        if cell in self.exact:
            return [self.exact[cell]]
        if not self.values:
            return []
        return self._same_text(cell) or self._same_meaning(cell) or self._same_rounded(cell)

    def _same_text(self, cell: Cell) -> list[int]:
        return self._by_text.get(_as_str(cell), [])

    def _same_meaning(self, cell: Cell) -> list[int]:
        places = self._by_meaning.get(meaning(cell), [])
        if not is_text(cell):
            return places
        # No reader has touched two texts, so "1.10" is not "1.1".
        return [place for place in places if not is_text(self.values[place])]

    def _same_rounded(self, cell: Cell) -> list[int]:
        number = number_in(cell)
        if number is None:
            return []
        if places := self._by_own_floats.get(number):
            return places
        places = self._by_float32.get(rounded(number, _FLOAT32), [])
        if places and _was_float32(cell):
            return places
        return [place for place in places if _was_float32(self.values[place])]

    @functools.cached_property
    def _by_text(self) -> dict[Cell, list[int]]:
        return _places_by(map(_as_str, self.values))

    @functools.cached_property
    def _by_meaning(self) -> dict[Cell, list[int]]:
        return _places_by(map(meaning, self.values))

    @functools.cached_property
    def _by_own_floats(self) -> dict[Cell, list[int]]:
        return {} if self._floats is None else self._by_rounding(self._floats)

    @functools.cached_property
    def _by_float32(self) -> dict[Cell, list[int]]:
        return self._by_rounding(_FLOAT32)

    def _by_rounding(self, dtype: np.dtype) -> dict[Cell, list[int]]:
        numbers = map(number_in, self.values)
        return _places_by(None if number is None else rounded(number, dtype) for number in numbers)

"""The names of a table's columns, and matching new rows to a fit by them."""

import dataclasses
import numbers
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from jaxml.core.warn import warn

ColumnNames: TypeAlias = tuple[str | int, ...]

_MOST_LISTED = 5


class Header(NamedTuple):
    """Stands for a table in messages, once its cells have been taken out."""

    columns: ColumnNames


class Feature(NamedTuple):
    """A column on its way through a pipeline: its name, and what its codes stand for, if known."""

    name: str
    categories: tuple[Hashable, ...] | None = None


Features: TypeAlias = Sequence[Feature]


@dataclasses.dataclass(frozen=True)
class Unnamed(Sequence[Feature]):
    """The columns of an array. There may be millions, so each is named only when asked for."""

    size: int

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, place: int) -> Feature:  # type: ignore[override]
        [feature] = features_of([range(self.size)[place]])
        return feature


def features_of(
    names: Sequence[str | int], categories: Sequence[tuple[Hashable, ...] | None] | None = None
) -> Features:
    """A table's columns. One that has only a number is called ``x0``, ``x1`` and so on."""
    texts = [f"x{name}" if isinstance(name, int) else str(name) for name in names]
    return tuple(map(Feature, texts, categories or [None] * len(texts)))


def numbered_features(noun: str, count: int) -> Features:
    """Features that a step makes from all its columns at once."""
    return tuple(Feature(f"{noun} {number}") for number in range(count))


def column_names(table: object) -> ColumnNames | None:
    """The names in a pandas, polars or Arrow table, as a file can hold them. None for an array."""
    if hasattr(type(table), "collect"):
        return None  # A lazy table is refused when it is read, and its names may be costly to find.
    # Asking the type keeps a pandas column that is called "column_names" from answering.
    attribute = "column_names" if hasattr(type(table), "column_names") else "columns"
    names = getattr(table, attribute, None)
    if names is None:
        return None
    return tuple(int(x) if isinstance(x, numbers.Integral) else str(x) for x in names)


def column_label(table: object, column: int) -> str:
    """A column's number, and its name if the user's table has one."""
    names = column_names(table)
    if names is None or column >= len(names):
        return f"column {column}"
    return f"column {column} ({names[column]!r})"


def column_order(fitted: ColumnNames | None, given: ColumnNames | None) -> list[int] | None:
    """Where each fitted column stands among those given, or None to read them by position."""
    if fitted is None or given is None or fitted == given or len(fitted) != len(given):
        return None
    places = {name: place for place, name in enumerate(given)}
    if len(places) == len(given) and places.keys() == set(fitted):
        return [places[name] for name in fitted]
    changes = [f"{new!r} for {old!r}" for old, new in zip(fitted, given, strict=True) if old != new]
    listed = ", ".join(changes[:_MOST_LISTED])
    if len(changes) > _MOST_LISTED:
        listed += f" and {len(changes) - _MOST_LISTED} more"
    warn(
        f"the columns of X do not match those of the fit by name, so they are read by position: "
        f"{listed}. Rename them, or pass an array."
    )
    return None

"""Text, categories and gaps as numbers, once, on the host."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxml.core.containers import container
from jaxml.core.inputs import as_choice
from jaxml.core.labels import cells_of, declared_order, distinct, is_gap, plain

_STATIC = {"static": True}


@container("TableEncoder")
@dataclasses.dataclass(frozen=True)
class TableEncoder:
    """A table's schema. Categories become 0, 1, ..., and missing cells become NaN.

    Attributes:
        columns: The columns' names, or their numbers if they had none.
        categories: Each column's values in the order of their codes; None if it is numeric.
        classes: The labels in the order of their codes; None without ``y``.
        missing, unseen: As given to :meth:`fit`.
        ordinal: The columns whose codes count as numbers.

    >>> encoder = TableEncoder.fit({"sky": ["sun", "rain", "?"], "heat": [30, 9, 12]}, missing="?")
    >>> print(encoder.n_categories, encoder.encode({"heat": [20], "sky": ["sun"]}))
    (2, 0) [[ 1. 20.]]
    """

    columns: tuple[Any, ...] = dataclasses.field(metadata=_STATIC)
    categories: tuple[tuple[Any, ...] | None, ...] = dataclasses.field(metadata=_STATIC)
    classes: tuple[Any, ...] | None = dataclasses.field(default=None, metadata=_STATIC)
    missing: tuple[Any, ...] = dataclasses.field(default=(), metadata=_STATIC)
    unseen: str = dataclasses.field(default="missing", metadata=_STATIC)
    ordinal: tuple[Any, ...] = dataclasses.field(default=(), metadata=_STATIC)

    @classmethod
    def fit(
        cls,
        X: Any,
        y: Any = None,
        *,
        missing: Any = (),
        categories: Mapping[Any, Iterable[Any] | None] | None = None,
        ordinal: Mapping[Any, Iterable[Any] | None] | None = None,
        unseen: str = "missing",
    ) -> "TableEncoder":
        """Read the schema. Text, boolean and category columns are categorical.

        Args:
            X: A pandas or polars DataFrame, a dict of columns, or rows.
            y: Class labels of any kind. Leave it out for regression.
            missing: One or more values that mark a gap, such as ``"?"``, beside None and NaN.
            categories: Columns to take as categorical, with their values in order, or with None
                for those in ``X``. Otherwise values are sorted, or keep a category dtype's order.
            ordinal: The same, for columns whose codes are then to count as numbers.
            unseen: Whether a new category is ``"missing"`` or an ``"error"``.
        """
        columns, chosen = _columns(X), {**(categories or {}), **(ordinal or {})}
        if strangers := [name for name in chosen if name not in columns]:
            raise ValueError(f"categories or ordinal names {strangers[0]!r}, not a column of X.")
        gaps = tuple(
            cells_of(missing if np.iterable(missing) and not _is_text(missing) else [missing])
        )
        found = tuple(_categories(name, column, chosen, gaps) for name, column in columns.items())
        classes = None if y is None else distinct(y, gaps)
        unseen = as_choice("unseen", unseen, ("missing", "error"))
        return cls(tuple(columns), found, classes, gaps, unseen, tuple(ordinal or ()))

    @property
    def n_categories(self) -> tuple[int, ...]:
        """Each column's count of categories, and 0 for a numeric one, as models take it."""
        pairs = zip(self.columns, self.categories, strict=True)
        return tuple(0 if x is None or name in self.ordinal else len(x) or 1 for name, x in pairs)

    @property
    def n_classes(self) -> int:
        """The count of labels, and at least 2, as models take it."""
        return max(len(self._classes()), 2)

    def encode(self, X: Any) -> np.ndarray:
        """Float64 of shape ``(n, d)``. Named columns are matched by name, and others ignored."""
        columns = _columns(X)
        if not _has_names(X) and len(columns) != len(self.columns):
            raise ValueError(f"X has {len(columns)} columns, not {len(self.columns)}.")
        if not _has_names(X):
            columns = dict(zip(self.columns, columns.values(), strict=True))
        if absent := [name for name in self.columns if name not in columns]:
            raise ValueError(f"X lacks the column {absent[0]!r}.")
        pairs = zip(self.columns, self.categories, strict=True)
        return np.column_stack([self._encoded(name, columns[name], known) for name, known in pairs])

    def decode(self, X: Any) -> dict[Any, np.ndarray]:
        """The columns of an encoded table ``(n, d)``, by name. A missing category is None."""
        table = np.asarray(X, float)
        if table.shape[1:] != (len(self.columns),):
            raise ValueError(f"X has shape {table.shape}, not (rows, {len(self.columns)}).")
        return {
            name: cells if known is None else _named(np.nan_to_num(cells, nan=-1), known)
            for name, known, cells in zip(self.columns, self.categories, table.T, strict=True)
        }

    def encode_labels(self, y: Any) -> np.ndarray:
        """Whole numbers of shape ``(n,)``."""
        cells, codes = cells_of(y), {label: code for code, label in enumerate(self._classes())}
        for row, cell in enumerate(cells):
            if is_gap(cell, self.missing) or cell not in codes:
                raise ValueError(
                    f"y is {cell!r} in row {row}, which is not among the classes "
                    f"{self.classes!r:.200}. Label that row, or remove it."
                )
        return np.array([codes[cell] for cell in cells], np.int32)

    def decode_labels(self, codes: Any) -> np.ndarray:
        """The labels, as objects. A code that is no class, such as -1, gives None."""
        classes, codes = self._classes(), np.asarray(codes)
        if codes.dtype.kind not in "iu":
            raise ValueError(f"codes must be whole numbers, as from predict, not {codes.dtype}.")
        return _named(codes, classes)

    def _classes(self) -> tuple[Any, ...]:
        if self.classes is None:
            raise ValueError("this encoder knows no classes. Pass y to TableEncoder.fit.")
        return self.classes

    def _encoded(self, name: Any, column: Any, known: tuple[Any, ...] | None) -> np.ndarray:
        if known is None and _holds_numbers(column):
            values = np.asarray(column, float)
            marks = [float(mark) for mark in self.missing if isinstance(mark, numbers.Real)]
            return np.where(np.isin(values, marks), np.nan, values)
        cells = cells_of(column)
        codes = {value: float(code) for code, value in enumerate(known or ())}
        for cell in dict.fromkeys(cells):
            if is_gap(cell, self.missing):
                codes[cell] = np.nan
            elif known is None and (number := _number(cell)) is not None:
                codes[cell] = number
            elif known is None or (cell not in codes and self.unseen == "error"):
                wanted = "a number" if known is None else "one of its categories"
                raise ValueError(
                    f"X is {cell!r} in row {cells.index(cell)}, column {name!r}, which is not "
                    f"{wanted}. If it marks a gap, pass missing={cell!r} to TableEncoder.fit."
                )
        return np.array([codes.get(cell, np.nan) for cell in cells], float)


def _named(codes: np.ndarray, values: tuple[Any, ...]) -> np.ndarray:
    places = np.where((codes >= 0) & (codes < len(values)), codes, -1).astype(int)
    return np.fromiter([*values, None], object)[places]


def _has_names(X: Any) -> bool:
    return hasattr(X, "columns") or isinstance(X, Mapping)


def _columns(X: Any) -> dict[Any, Any]:
    if _has_names(X):
        names = list(getattr(X, "columns", X))
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"X has two columns named {twice!r}. Rename one.")
        columns = {plain(name): X[name] for name in names}
    else:
        rows = np.asarray(X, object if isinstance(X, Sequence) else None)
        if rows.ndim != 2:
            raise ValueError(f"X must be a table of shape (rows, columns), not {rows.shape}.")
        columns = dict(enumerate(rows.T))
    if len({len(column) for column in columns.values()}) != 1:
        raise ValueError("X needs one or more columns, all of one length.")
    return columns


def _holds_numbers(column: Any) -> bool:
    return hasattr(column, "dtype") and np.asarray(column).dtype.kind in "iuf"


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str | bytes)


def _number(cell: Any) -> float | None:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return None


def _categories(
    name: Any, column: Any, chosen: dict[Any, Any], gaps: tuple[Any, ...]
) -> tuple[Any, ...] | None:
    if chosen.get(name) is not None:
        return tuple(dict.fromkeys(cells_of(chosen[name])))
    if name in chosen or declared_order(column) is not None:
        return distinct(column, gaps)
    if _holds_numbers(column):
        return None
    values = distinct(column, gaps)
    if values and all(isinstance(value, bool) for value in values):
        return (False, True)
    for value in values:
        if not _is_text(value) and _number(value) is None:
            raise ValueError(
                f"column {name!r} holds {value!r}, which is neither a number nor text. Convert it."
            )
    words = [value for value in values if _number(value) is None]
    # Digits among a few words are codes, as in "2", "4", "more". Many are measurements.
    if words and len(values) - len(words) > max(8, 4 * len(words)):
        raise ValueError(
            f"column {name!r} holds numbers, but also {words[0]!r}. If that marks a gap, pass "
            f"missing={words[0]!r}; if these are categories, pass categories={{{name!r}: None}}."
        )
    return values if words else None

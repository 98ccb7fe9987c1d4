"""Text, categories and gaps as numbers, once, on the host."""

import dataclasses
import numbers
from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np

from jaxml.core.columns import ColumnNames
from jaxml.core.containers import STATIC, container
from jaxml.core.inputs import as_choice
from jaxml.core.labels import Cell, Column, cells_of, distinct, is_gap
from jaxml.core.types import Counts, TableLike, VectorLike
from jaxml.preprocessing import _raw
from jaxml.preprocessing._raw import RawTable, Values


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

    columns: ColumnNames = dataclasses.field(metadata=STATIC)
    categories: tuple[Values | None, ...] = dataclasses.field(metadata=STATIC)
    classes: Values | None = dataclasses.field(default=None, metadata=STATIC)
    missing: Values = dataclasses.field(default=(), metadata=STATIC)
    unseen: str = dataclasses.field(default="missing", metadata=STATIC)
    ordinal: tuple[Cell, ...] = dataclasses.field(default=(), metadata=STATIC)

    @classmethod
    def fit(
        cls,
        X: RawTable,
        y: VectorLike | None = None,
        *,
        missing: Cell | Iterable[Cell] = (),
        categories: Mapping[Cell, Iterable[Cell] | None] | None = None,
        ordinal: Mapping[Cell, Iterable[Cell] | None] | None = None,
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
        columns = _raw.split_columns(X)
        chosen = {**(categories or {}), **(ordinal or {})}
        for name in chosen:
            if name not in columns:
                raise ValueError(f"categories or ordinal names {name!r}, not a column of X.")
        is_several = np.iterable(missing) and not _raw.is_text(missing)
        gaps = tuple(cells_of(missing if is_several else [missing]))

        def categories_of(name: Cell) -> Values | None:
            if name not in chosen:
                return _raw.inferred_categories(name, columns[name], gaps)
            if chosen[name] is None:
                return distinct(columns[name], gaps)
            return tuple(dict.fromkeys(cells_of(chosen[name])))

        return cls(
            columns=cast(ColumnNames, tuple(columns)),
            categories=tuple(map(categories_of, columns)),
            classes=None if y is None else distinct(y, gaps),
            missing=gaps,
            unseen=as_choice("unseen", unseen, ("missing", "error")),
            ordinal=tuple(ordinal or ()),
        )

    @property
    def n_categories(self) -> Counts:
        """Each column's count of categories, and 0 for a numeric one, as models take it."""

        def count(name: Cell, known: Values | None) -> int:
            if known is None or name in self.ordinal:
                return 0
            # A categorical column that holds only gaps must not pass for a numeric one.
            return max(len(known), 1)

        return tuple(map(count, self.columns, self.categories))

    @property
    def n_classes(self) -> int:
        """The count of labels, and at least 2, as models take it."""
        return max(len(self._classes()), 2)

    def encode(self, X: RawTable) -> np.ndarray:
        """Float64 of shape ``(n, d)``. Named columns are matched by name, and others ignored."""
        columns = _raw.split_columns(X)
        if not _raw.has_names(X):
            if len(columns) != len(self.columns):
                raise ValueError(f"X has {len(columns)} columns, not {len(self.columns)}.")
            columns = dict(zip(self.columns, columns.values(), strict=True))
        for name in self.columns:
            if name not in columns:
                raise ValueError(f"X lacks the column {name!r}.")
        pairs = zip(self.columns, self.categories, strict=True)
        return np.column_stack([self._encoded(name, columns[name], known) for name, known in pairs])

    def decode(self, X: TableLike) -> dict[Cell, np.ndarray]:
        """The columns of an encoded table ``(n, d)``, by name. A missing category is None."""
        table = np.asarray(X, float)
        if table.shape[1:] != (len(self.columns),):
            raise ValueError(f"X has shape {table.shape}, not (rows, {len(self.columns)}).")
        decoded: dict[Cell, np.ndarray] = {}
        for name, known, cells in zip(self.columns, self.categories, table.T, strict=True):
            decoded[name] = cells if known is None else _decoded(cells, known)
        return decoded

    def encode_labels(self, y: VectorLike) -> np.ndarray:
        """Whole numbers of shape ``(n,)``."""
        cells = cells_of(y)
        codes = {label: code for code, label in enumerate(self._classes())}
        for row, cell in enumerate(cells):
            if is_gap(cell, self.missing) or cell not in codes:
                raise ValueError(
                    f"y is {cell!r} in row {row}, which is not among the classes "
                    f"{self.classes!r:.200}. Label that row, or remove it."
                )
        return np.array([codes[cell] for cell in cells], np.int32)

    def decode_labels(self, codes: VectorLike) -> np.ndarray:
        """The labels, as objects. A code that is no class, such as -1, gives None."""
        classes = self._classes()
        given = np.asarray(codes)
        if given.dtype.kind not in "iu":
            raise ValueError(f"codes must be whole numbers, as from predict, not {given.dtype}.")
        return _decoded(given, classes)

    def _classes(self) -> Values:
        if self.classes is None:
            raise ValueError("this encoder knows no classes. Pass y to TableEncoder.fit.")
        return self.classes

    def _encoded(self, name: Cell, column: Column, known: Values | None) -> np.ndarray:
        if known is None and _raw.holds_numbers(column):
            values = np.asarray(column, float)
            marks = [mark for mark in self.missing if isinstance(mark, numbers.Real)]
            return np.where(np.isin(values, np.array(marks, float)), np.nan, values)

        cells = cells_of(column)
        codes = {value: float(code) for code, value in enumerate(known or ())}
        if_unseen = np.nan if self.unseen == "missing" else None

        def number_for(cell: Cell) -> float:
            if is_gap(cell, self.missing):
                return np.nan
            number = _raw.as_number(cell) if known is None else codes.get(cell, if_unseen)
            if number is None:
                wanted = "a number" if known is None else "one of its categories"
                raise ValueError(
                    f"X is {cell!r} in row {cells.index(cell)}, column {name!r}, which is not "
                    f"{wanted}. If it marks a gap, pass missing={cell!r} to TableEncoder.fit."
                )
            return number

        # A long column has few distinct cells, and each is read once.
        read = {cell: number_for(cell) for cell in dict.fromkeys(cells)}
        return np.array([read[cell] for cell in cells], float)


def _decoded(codes: np.ndarray, values: Values) -> np.ndarray:
    """The value that each code stands for. NaN, or a code out of range, gives None."""
    values_then_none = np.fromiter([*values, None], object)
    in_range = (codes >= 0) & (codes < len(values))
    places = np.full(codes.shape, len(values))
    places[in_range] = codes[in_range]
    return values_then_none[places]

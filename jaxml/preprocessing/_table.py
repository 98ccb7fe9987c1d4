"""Text, categories and gaps as numbers, once, on the host."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np

from jaxml.core.columns import ColumnNames
from jaxml.core.containers import STATIC, container
from jaxml.core.inputs import as_choice
from jaxml.core.labels import Cell, Column, cells_of
from jaxml.core.types import Counts, TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.preprocessing import _coding, _raw, _twice
from jaxml.preprocessing._matching import is_text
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
            X: A pandas, polars or Arrow table, a dict of columns, or rows.
            y: Class labels of any kind. A regression does not need it.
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
        is_several = np.iterable(missing) and not is_text(missing)
        gaps = tuple(cells_of(missing if is_several else [missing]))

        def categories_of(name: Cell) -> Values | None:
            if name not in chosen:
                return _raw.inferred_categories(name, columns[name], gaps)
            if chosen[name] is None:
                return _raw.values_of(columns[name], gaps)
            return tuple(dict.fromkeys(cells_of(chosen[name])))

        found = []
        for name, column in columns.items():
            with _raw.reading(f"column {name!r}"):
                known = categories_of(name)
                if _is_wholly_missing(name, column, known, gaps):
                    warn(f"every cell of column {name!r} is missing. Fill it in, or remove it.")
            found.append(known)

        return cls(
            columns=cast(ColumnNames, tuple(columns)),
            categories=tuple(found),
            classes=_classes_in(y, gaps),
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
        """Float64 of shape ``(n, d)``. Named columns are matched by name, and others ignored.

        A cell finds its category however it is typed, so that 2 is ``"2"``. An array that is
        evidently encoded already is refused.
        """
        columns = _raw.split_columns(X)
        if not _raw.has_names(X):
            if len(columns) != len(self.columns):
                raise ValueError(f"X has {len(columns)} columns, not {len(self.columns)}.")
            columns = dict(zip(self.columns, columns.values(), strict=True))
        for name in self.columns:
            if name not in columns:
                raise ValueError(f"X lacks the column {name!r}.")

        encoded: dict[Cell, np.ndarray] = {}
        coded: dict[Cell, _coding.Coded] = {}
        for name, known in zip(self.columns, self.categories, strict=True):
            with _raw.reading(f"column {name!r}"):
                if known is None:
                    encoded[name] = _coding.amounts(name, columns[name], self.missing)
                else:
                    coded[name] = _coding.coded(columns[name], known, self.missing)
        if not _raw.has_names(X):
            _twice.check_table(coded)
        for key, column in coded.items():
            encoded[key] = _coding.category_codes(key, column, self.unseen)
        return np.column_stack([encoded[name] for name in self.columns])

    def decode(self, X: TableLike) -> dict[Cell, np.ndarray]:
        """The columns of an encoded table ``(n, d)``, by name. A missing category is None."""
        table = np.where(_mask_of(X), np.nan, np.asarray(X, float))
        if table.shape[1:] != (len(self.columns),):
            raise ValueError(f"X has shape {table.shape}, not (rows, {len(self.columns)}).")
        decoded: dict[Cell, np.ndarray] = {}
        for name, known, cells in zip(self.columns, self.categories, table.T, strict=True):
            decoded[name] = cells if known is None else _decoded(cells, known)
        return decoded

    def encode_labels(self, y: VectorLike) -> np.ndarray:
        """Whole numbers of shape ``(n,)``."""
        classes = self._classes()
        with _raw.reading("y"):
            labels = _coding.coded(y, classes, self.missing)
        _twice.check_labels(labels)
        codes = _coding.label_codes(labels)
        _coding.warn_of_amounts(classes)
        return codes

    def decode_labels(self, codes: VectorLike) -> np.ndarray:
        """The labels, as objects. A code that is no class, such as -1, gives None."""
        classes = self._classes()
        given = np.asarray(codes)
        if given.dtype.kind not in "iu":
            raise ValueError(f"codes must be whole numbers, as from predict, not {given.dtype}.")
        return _decoded(np.where(_mask_of(codes), -1, given.astype(np.int64)), classes)

    def _classes(self) -> Values:
        if self.classes is None:
            raise ValueError("this encoder knows no classes. Pass y to TableEncoder.fit.")
        return self.classes


def _is_wholly_missing(name: Cell, column: Column, known: Values | None, gaps: Values) -> bool:
    if len(column) == 0:
        return False  # An empty table only declares a schema.
    if known is None:
        return bool(np.isnan(_coding.amounts(name, column, gaps)).all())
    return _coding.holds_only_gaps(column, known, gaps)


def _classes_in(y: VectorLike | None, gaps: Values) -> Values | None:
    if y is None:
        return None
    is_table = len(getattr(y, "shape", ())) == 2
    if is_table and np.asarray(y).dtype.kind in "iuf":
        return None  # A regression's several targets.
    with _raw.reading("y"):
        return _raw.values_of(y, gaps)


def _mask_of(cells: object) -> np.ndarray | np.bool_:
    return cells.mask if isinstance(cells, np.ma.MaskedArray) else np.False_


def _decoded(codes: np.ndarray, values: Values) -> np.ndarray:
    """The value that each code stands for. NaN, or a code out of range, gives None."""
    values_then_none = np.fromiter([*values, None], object)
    in_range = (codes >= 0) & (codes < len(values))
    places = np.full(codes.shape, len(values))
    places[in_range] = codes[in_range]
    return values_then_none[places]

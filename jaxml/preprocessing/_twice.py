"""Telling an encoder's own output from raw data, since encoding it again would change it."""

from collections.abc import Mapping

import numpy as np

from jaxml.core.labels import Cell, is_gap
from jaxml.core.warn import warn
from jaxml.preprocessing._coding import UNSEEN, Coded
from jaxml.preprocessing._matching import is_number, number_in

_TABLE_REMEDY = "A pipeline takes an encoded table as a JAX array: pass jnp.asarray(X)."
_LABELS_REMEDY = "A pipeline takes codes only with an encoded table, passed as jnp.asarray(X)."


def _could_be_codes(column: Coded) -> bool:
    codes = range(len(column.known.values))

    def is_code(cell: Cell) -> bool:
        return isinstance(cell, int | float) and cell % 1 == 0 and int(cell) in codes

    # NaN is the one gap that an encoder writes.
    return all(is_number(cell) and (cell != cell or is_code(cell)) for cell in column.cells)


def _would_change(column: Coded) -> bool:
    pairs = zip(column.cells, column.codes.tolist(), strict=True)
    return any(cell != code for cell, code in pairs if not is_gap(cell, ()))


def _cannot_be_raw(column: Coded) -> bool:
    """Whether numbers that are no categories stand where there were words."""
    categories = column.known.values
    words = [value for value in categories if number_in(value) is None]
    words = [word for word in words if not isinstance(word, bool)]
    strangers = np.count_nonzero(column.codes == UNSEEN)
    if len(words) == len(categories):
        return bool(strangers > 0)
    # Beside "2", "4" and "more", one other number may be a new category.
    return bool(words and strangers > 1)


def check_table(columns: Mapping[Cell, Coded]) -> None:
    """Refuse categorical columns that evidently hold their codes, and warn if they may."""
    if not all(map(_could_be_codes, columns.values())):
        return
    changed = [name for name, column in columns.items() if _would_change(column)]
    for name in changed:
        if _cannot_be_raw(columns[name]):
            raise ValueError(
                f"X is already encoded: column {name!r} holds codes, not its categories "
                f"{columns[name].known.values!r:.200}. {_TABLE_REMEDY}"
            )
    if changed:
        name = changed[0]
        warn(
            f"X may be encoded already: every cell of column {name!r} could be a code, but is read "
            f"as one of its categories {columns[name].known.values!r:.200}. {_TABLE_REMEDY} If X "
            "is raw, pass it with its columns' names, as a DataFrame or a dict."
        )


def check_labels(labels: Coded) -> None:
    """The same for labels, which are refused as soon as one is no class."""
    has_gap = any(is_gap(cell, ()) for cell in labels.cells)
    if has_gap or not _could_be_codes(labels) or not _would_change(labels):
        return
    classes = f"{labels.known.values!r:.200}"
    lacks_code = labels.codes < 0
    if lacks_code.any():
        cell, row = labels.first(lacks_code)
        raise ValueError(
            f"y is {cell!r} in row {row}, which is not among the classes {classes}. It looks "
            f"already encoded: decode_labels gives the labels back. {_LABELS_REMEDY}"
        )
    warn(
        f"y may be encoded already: every label could be a code, but is read as one of the "
        f"classes {classes}. {_LABELS_REMEDY}"
    )

"""Labels of any kind as whole numbers, and weights, for the metrics."""

import numbers
from collections.abc import Hashable, Sequence
from types import ModuleType
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxml.core import checks, padding
from jaxml.core.categories import is_category
from jaxml.core.checks import Check
from jaxml.core.inputs import as_count, as_numbers, cast, float_dtype
from jaxml.core.labels import cells_of, declared_order, distinct, is_gap
from jaxml.core.semantics import standard_promotion
from jaxml.core.types import VectorLike

# For each column of labels, each row's place among the classes; -1 for a bad label.
Codes: TypeAlias = tuple[Array, ...]
Classes: TypeAlias = tuple[Hashable, ...]

_LARGEST_CODE = 2**31 - 1
_MOST_SHOWN = 10


class Labels(NamedTuple):
    """Some columns of labels.

    Attributes:
        weights: Ones, if none were given.
        classes: Those that the codes stand for. None if the labels are traced and have no bound:
            codes are then themselves.
    """

    codes: Codes
    weights: Array
    classes: Classes | None

    def count_classes(self, option: str) -> int:
        """The number of classes, which must be known. ``option`` is what would bound them."""
        if self.classes is None:
            raise ValueError(f"labels that are traced need {option}=, to bound them.")
        return len(self.classes)

    def codes_of(self, labels: VectorLike | None) -> tuple[int, ...] | None:
        """The codes of these labels, if any are given. One that never occurs is past the end."""
        if labels is None:
            return None
        codes = {label: code for code, label in enumerate(self.classes or ())}
        return tuple(codes.get(label, len(codes)) for label in cells_of(labels))

    def classes_in(self, column: int) -> Classes:
        """The classes that have weight in one of the columns, which must be known."""
        classes = self.classes or ()
        # The code -1 sets the extra last entry.
        occurs = np.zeros(len(classes) + 1, bool)
        occurs[self.codes[column]] = True
        return tuple(classes[code] for code in np.flatnonzero(occurs[:-1]))

    def in_order(self, order: Classes) -> "Labels":
        """The same rows, coded by their places in ``order``."""
        places = {label: place for place, label in enumerate(order)}
        for label in self.classes or ():
            if label not in places:
                raise ValueError(f"the class {label!r} occurs, but labels is {shown(order)}.")
        new_codes = [places[label] for label in self.classes or ()]
        return Labels(tuple(recoded(own, new_codes) for own in self.codes), self.weights, order)


def holds_tracer(*values: object) -> bool:
    """Whether any of them is a tracer, or a list that holds one."""
    for value in values:
        entries = value if type(value) is list else [value]
        if any(isinstance(entry, jax.core.Tracer) for entry in entries):
            return True
    return False


def library_of(*arrays: object) -> ModuleType:
    """NumPy, unless one of them is traced."""
    return jnp if holds_tracer(*arrays) else np


def on_host(array: Array) -> Array:
    """NumPy's view of an array that may be padded, as JAX would compile for each of its shapes."""
    return np.asarray(array) if padding.can_pad(array) else array  # type: ignore[return-value]


def in_dtype(array: Array, dtype: DTypeLike) -> Array:
    """The array in another dtype, converted on the host where it can be."""
    return array if array.dtype == dtype else cast(on_host(array), dtype)


def as_weights(weights: VectorLike | None, rows: int, dtype: DTypeLike | None = None) -> Array:
    """``sample_weight``, or ones."""
    if not rows:
        raise ValueError("there are no rows to score.")
    array = as_numbers("sample_weight", np.ones(rows) if weights is None else weights)
    if array.shape != (rows,):
        raise ValueError(f"sample_weight has shape {array.shape}, not ({rows},).")
    return in_dtype(array, dtype or float_dtype(array))


def as_labels(
    columns: dict[str, VectorLike],
    weights: VectorLike | None,
    count: int | None = None,
    may_mix_kinds: bool = False,
) -> Labels:
    """Encode the columns alike.

    Args:
        count: If given, the labels are whole numbers below it.
        may_mix_kinds: Whether text may stand beside numbers.
    """
    arrays = {name: _as_column(name, column) for name, column in columns.items()}
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) > 1:
        listed = " and ".join(f"{name} has {len(array)} rows" for name, array in arrays.items())
        raise ValueError(f"{listed}: they must be equal.")
    row_weights = as_weights(weights, lengths.pop())
    if count is None and not holds_tracer(*arrays.values()):
        return _encoded(arrays, row_weights, may_mix_kinds)
    bound = _LARGEST_CODE if count is None else as_count("the number of classes", count, 1)
    codes = tuple(_bounded(name, array, bound, row_weights) for name, array in arrays.items())
    return Labels(codes, row_weights, None if count is None else tuple(range(bound)))


def as_labels_among(
    columns: dict[str, VectorLike], weights: VectorLike | None, classes: Classes
) -> Labels:
    """Encode the columns by their places in ``classes``, outside which a label is bad."""
    if not holds_tracer(*columns.values()):
        return as_labels(columns, weights).in_order(classes)
    if not all(isinstance(label, numbers.Real) for label in classes):
        raise ValueError(f"traced labels are numbers, so labels cannot be {shown(classes)}.")
    places: dict[str, VectorLike] = {
        name: _places(_as_column(name, column), classes) for name, column in columns.items()
    }
    return as_labels(places, weights, len(classes))._replace(classes=classes)


def as_classes(labels: VectorLike) -> Classes:
    """The argument ``labels``, where it lists every class."""
    classes = tuple(cells_of(labels))
    if len(set(classes)) != len(classes):
        raise ValueError(f"labels names a class twice: {shown(classes)}.")
    return classes


def declared_classes(column: VectorLike) -> Classes:
    """Those of a category dtype, in the order that ``TableEncoder`` keeps; or else none."""
    return () if declared_order(column) is None else distinct(column, ())


def is_sorted(classes: Classes) -> bool:
    """Whether this is the order that they would have if none were declared."""
    return classes == distinct(classes, ())


def occurs_in(column: VectorLike, label: Hashable) -> bool:
    """Whether any row has the label, even a row of no weight."""
    array = _as_column("labels", column)
    return bool((array[_is_label(array)] == label).any())


def shown(classes: Classes) -> str:
    """For a message."""
    listed = ", ".join(repr(label) for label in classes[:_MOST_SHOWN])
    return f"[{listed}, ...]" if len(classes) > _MOST_SHOWN else f"[{listed}]"


def recoded(codes: Array | np.ndarray, new_codes: Sequence[int]) -> Array:
    """``new_codes[codes]``, in which a bad label's -1 stays -1."""
    return library_of(codes).asarray([*new_codes, -1], np.int32)[codes]


def refuse_unless_binary(labels: Labels, pos_label: Hashable, remedy: str) -> None:
    """Refuse more than two classes, or two of which neither is ``pos_label``."""
    classes = labels.classes or ()
    if len(classes) > 2:
        raise ValueError(f"there are {len(classes)} classes, not two. {remedy}.")
    if pos_label in classes:
        return
    # One class alone may be the negative one, but the default of 1 goes only with 0 or -1.
    unsuited_default = pos_label == 1 and not set(classes) <= {0, -1}
    if len(classes) == 2 or unsuited_default:
        raise ValueError(f"pos_label is {pos_label!r}: it must be one of the classes, {classes}.")


def weight_checks(weights: Array) -> list[Check]:
    """No weight is negative, and not all are zero."""
    each, largest = checks.some_weight(weights)
    return [each._replace(name="sample_weight"), largest]


def label_checks(codes: Codes, weights: Array, **_: object) -> list[Check]:
    """Every row that has weight has its labels."""
    found = weight_checks(weights)
    for column in codes:
        found.append(Check("a label", column, (column >= 0) | (weights == 0), "it is no class"))
    return found


def beta_check(beta: Array) -> Check:
    """It is at least 0, and may be infinite."""
    return Check("beta", beta, beta >= 0, "it must be at least 0")


def probability_check(name: str, proba: Array, weights: Array) -> Check:
    """Every row that has weight holds probabilities."""
    in_range = (proba >= 0) & (proba <= 1)
    return checks.each_cell(name, proba, in_range, weights, "probabilities run from 0 to 1")


def _places(column: np.ndarray, classes: Classes) -> Array:
    """Each number's place in ``classes``, or -1."""
    library = library_of(column)
    with standard_promotion():
        matches = column[:, None] == np.array([classes])
    return library.where(matches.any(axis=1), matches.argmax(axis=1), -1)


def _as_column(name: str, column: VectorLike) -> np.ndarray:
    """A vector of numbers or of objects, which is NumPy's unless it is traced."""
    array: Array | np.ndarray
    if holds_tracer(column):
        array = jnp.asarray(column)
    elif hasattr(column, "dtype"):
        array = _from_array(np.asarray(column))
    else:
        array = _from_cells(cells_of(column))
    if array.ndim != 1:
        raise ValueError(f"{name} must hold one label for each row, not shape {array.shape}.")
    return array  # type: ignore[return-value]


def _from_array(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.kind in "biuf" else _from_cells(cells_of(array))


def _from_cells(cells: list[Hashable]) -> np.ndarray:
    if all(isinstance(cell, int | float) for cell in cells):
        return np.array(cells)
    return np.fromiter(cells, object)


def _encoded(arrays: dict[str, np.ndarray], weights: Array, may_mix_kinds: bool) -> Labels:
    """Known labels, numbered by their place among the classes of all the columns."""
    encoded = [_encoded_alone(name, array, weights) for name, array in arrays.items()]
    every_label = [label for _, labels in encoded for label in labels]
    kinds = {isinstance(label, numbers.Real) for label in every_label}
    if len(kinds) > 1 and not may_mix_kinds:
        raise ValueError(
            f"{' and '.join(arrays)} mix text with numbers. Encode the text, or decode the "
            "predictions, with the same TableEncoder."
        )
    classes = distinct(every_label, ())
    place = {label: code for code, label in enumerate(classes)}
    codes = tuple(recoded(own, [place[label] for label in labels]) for own, labels in encoded)
    return Labels(codes, weights, classes)


def _encoded_alone(
    name: str, column: np.ndarray, weights: Array
) -> tuple[np.ndarray, list[Hashable]]:
    """One column's codes, and the labels that they stand for. A row of no weight has no label."""
    kept = _is_label(column)
    # Traced weights may excuse any row, so the compiled checks judge the labels then.
    if not holds_tracer(weights):
        has_weight = np.asarray(weights) != 0
        bad = ~kept & has_weight
        if bad.any():
            row = bad.argmax()
            raise ValueError(
                f"{name} is {column[row]} in row {row}, which is no label. Pass classes, not "
                "scores; and remove a row that has none, or give it a sample_weight of 0."
            )
        kept &= has_weight

    codes = np.full(len(column), -1)
    if column.dtype == object:
        place: dict[Hashable, int] = {}
        codes[kept] = [place.setdefault(cell, len(place)) for cell in column[kept]]
        return codes, list(place)
    labels, codes[kept] = np.unique(column[kept], return_inverse=True)
    if column.dtype.kind == "f":
        return codes, [int(label) for label in labels.tolist()]
    return codes, labels.tolist()


def _is_label(column: np.ndarray) -> np.ndarray:
    if column.dtype == object:
        return np.array([not is_gap(cell, ()) for cell in column])
    if column.dtype.kind == "f":
        return np.isfinite(column) & (column == np.floor(column))
    return np.ones(len(column), bool)


def _bounded(name: str, column: np.ndarray, bound: int, weights: Array) -> Array:
    """Labels that are their own codes, with -1 for any but a whole number below ``bound``."""
    labels = as_numbers(name, column)
    if holds_tracer(labels):
        # Narrower integers could hold neither the bound nor -1.
        if labels.dtype.kind != "f" and labels.dtype.itemsize < 4:
            labels = labels.astype(jnp.int32)
        with standard_promotion():
            return jnp.where(is_category(labels, bound), labels, -1).astype(jnp.int32)
    good = _is_label(np.asarray(labels)) & (labels >= 0) & (labels < np.int64(bound))
    if not holds_tracer(weights):
        remedy = f"labels must be whole numbers from 0 to {bound - 1}"
        checks.explain([Check(name, labels, good | (np.asarray(weights) == 0), remedy)])
    return np.where(good, labels, -1).astype(np.int32)  # type: ignore[return-value]

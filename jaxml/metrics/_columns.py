"""Which class each column of scores is for, and which of two classes is the positive one.

``labels=`` settles both. Without it the order is that of ``TableEncoder``, and a call that could be
read in two ways warns.
"""

from collections.abc import Hashable
from typing import NamedTuple

from jax import Array

from jaxml.core.columns import column_names
from jaxml.core.inputs import as_numbers
from jaxml.core.labels import distinct
from jaxml.core.types import TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.metrics._inputs import (
    Classes,
    Labels,
    as_classes,
    as_labels,
    as_labels_among,
    declared_classes,
    holds_tracer,
    is_sorted,
    occurs_in,
    recoded,
    refuse_unless_binary,
    shown,
)


class _Unchosen(int):
    """Tells the default ``pos_label`` from a 1 that the caller chose."""


DEFAULT_POSITIVE: Hashable = _Unchosen(1)

_SORTS = "scikit-learn's estimators sort them"


class _Reading(NamedTuple):
    """The class of each column, and why the caller may have meant otherwise."""

    order: Classes
    doubt: str = ""


class Scored(NamedTuple):
    """Rows with scores. ``true`` is the column of a row's class, or 1 for the positive of two."""

    true: Array
    scores: Array
    weights: Array


def as_score_columns(
    name: str,
    y_true: VectorLike,
    y_score: TableLike,
    weights: VectorLike | None,
    labels: VectorLike | None,
) -> Scored:
    """Scores of shape ``(n, classes)``, or ``(n,)`` for the second of two."""
    scores = as_numbers(name, y_score)
    rows = len(y_true)  # type: ignore[arg-type]
    if scores.ndim not in (1, 2) or len(scores) != rows:
        raise ValueError(f"scores of shape {scores.shape} do not suit {rows} rows.")
    count = scores.shape[1] if scores.ndim == 2 else 2
    if labels is not None or holds_tracer(y_true):
        true = _in_given_order(y_true, weights, labels, count)
        return Scored(true.codes[0], scores, true.weights)

    true = as_labels({"y_true": y_true}, weights)
    found = true.classes or ()
    if scores.ndim == 1:
        reading = _read_one_column(y_true, y_score, found)
    else:
        reading = _read_columns(y_true, y_score, found, count)
    if len(reading.order) != count:
        raise ValueError(
            f"y_true has the classes {shown(found)}, but the scores are for {count}. Pass labels, "
            "one for each column."
        )
    (codes,) = true.in_order(reading.order).codes
    if reading.doubt and not holds_tracer(scores, true.weights):
        if scores.ndim == 1:
            _warn_of_positive(name, reading.order[1], reading.doubt)
        else:
            warn(
                f"the columns of {name} are read as the classes {shown(reading.order)}, "
                f"{reading.doubt}. To choose, pass labels= with the class of each column."
            )
    return Scored(codes, scores, true.weights)


def as_two_sides(
    name: str,
    y_true: VectorLike,
    y_score: VectorLike,
    weights: VectorLike | None,
    labels: VectorLike | None,
    pos_label: Hashable,
) -> Scored:
    """Scores of shape ``(n,)`` for ``pos_label``; if that is None, for the later class of two."""
    if labels is None:
        true = as_labels({"y_true": y_true}, weights, 2 if holds_tracer(y_true) else None)
    else:
        true = _in_given_order(y_true, weights, labels, 2)
    scores = as_numbers(name, y_score)
    if scores.shape != true.weights.shape:
        raise ValueError(
            f"{name} has shape {scores.shape}, not {true.weights.shape}. From predict_proba, "
            "take the positive class's column."
        )
    classes = true.classes or ()
    doubt = ""
    # There is no class if no row has weight, which the checks then report.
    if classes and (pos_label is None or isinstance(pos_label, _Unchosen)):
        if labels is None:
            pos_label, doubt = _positive_class(y_true, y_score, classes, pos_label)
        else:
            pos_label = classes[1]
    refuse_unless_binary(true, pos_label, "Compare y_true with one of them")
    (codes,) = true.codes
    if doubt and not holds_tracer(codes, scores, true.weights):
        _warn_of_positive(name, pos_label, doubt)
    sides = recoded(codes, [int(label == pos_label) for label in classes])
    return Scored(sides, scores, true.weights)


def _warn_of_positive(name: str, positive: Hashable, doubt: str) -> None:
    warn(
        f"{name} is read as scoring the class {positive!r}, {doubt}. To choose, pass "
        "labels=[negative, positive]."
    )


def _in_given_order(
    y_true: VectorLike, weights: VectorLike | None, labels: VectorLike | None, count: int
) -> Labels:
    """Coded by place in ``labels``, or as 0, 1, ... without them."""
    order = tuple(range(count)) if labels is None else as_classes(labels)
    if len(order) != count:
        raise ValueError(
            f"labels has {len(order)} classes, but the scores are for {count}. Pass labels, one "
            "for each column."
        )
    if labels is None:
        return as_labels({"y_true": y_true}, weights, count)
    return as_labels_among({"y_true": y_true}, weights, order)


def _read_columns(y_true: VectorLike, y_score: TableLike, found: Classes, count: int) -> _Reading:
    declared = _declared(y_true, found)
    named = _named_classes(y_score, declared or found, found)
    if named:
        usual = _in_declared_order(named, declared)
        return _Reading(named, "" if named == usual else f"as they are named, not {shown(usual)}")
    if len(declared) == count:
        doubt = "" if is_sorted(declared) else f"in the order that y_true declares; {_SORTS}"
        return _Reading(declared, doubt)

    # An encoder gives a column to every declared class, so these columns are not of its making.
    order = _without_declaration(found, count)
    if _in_declared_order(order, declared) != order:
        return _Reading(order, f"sorted, since y_true declares {len(declared)}: {shown(declared)}")
    # With two columns, a 1 on its own is the positive class by convention.
    if count > 2 and order == tuple(range(count)) and not occurs_in(y_true, 0):
        return _Reading(order, "but y_true has no 0, so the classes may start at 1")
    return _Reading(order)


def _read_one_column(y_true: VectorLike, y_score: VectorLike, found: Classes) -> _Reading:
    """The order of two classes, of which the scores are for the second."""
    declared = _declared(y_true, found)
    order: Classes
    if len(declared) == 2:
        order = declared
    else:
        order = _in_declared_order(_without_declaration(found, 2), declared)
    if len(order) != 2:
        return _Reading(order)
    negative, positive = order
    name = getattr(y_score, "name", None)
    # Pandas calls a lone column 0, so only text is taken for the name of a class.
    if isinstance(name, str) and name == str(negative):
        return _Reading(order, f"though it is named {name!r}")
    is_confirmed = isinstance(name, str) and name == str(positive)
    if is_sorted(order) or is_confirmed:
        return _Reading(order)
    return _Reading(order, f"the later in the order that y_true declares; {_SORTS}")


def _positive_class(
    y_true: VectorLike, y_score: VectorLike, found: Classes, default: Hashable
) -> tuple[Hashable, str]:
    """The positive class where the caller chose none, and any doubt about it."""
    order, doubt = _read_one_column(y_true, y_score, found)
    if len(order) != 2 or (default is None and len(found) == 1):
        return (found[-1] if default is None else default), ""
    negative, positive = order
    if default is None or default == positive or not is_sorted(order):
        return positive, doubt
    if default == negative:
        return default, f"the default of pos_label, though {positive!r} is the later class"
    # Undeclared words give no hint of which is meant, and the default is then refused.
    return (positive, doubt) if declared_classes(y_true) else (default, "")


def _declared(y_true: VectorLike, found: Classes) -> Classes:
    """The categories, unless NumPy has read the labels as another type, as it may with dates."""
    declared = declared_classes(y_true)
    return declared if set(found) <= set(declared) else ()


def _without_declaration(found: Classes, count: int) -> Classes:
    """Whole numbers are their own columns where they can be, and other classes are sorted."""
    numbers = tuple(range(count))
    if set(found) <= set(numbers):
        return numbers
    return (-1, 1) if count == 2 and found == (-1,) else found


def _in_declared_order(classes: Classes, declared: Classes) -> Classes:
    """Sorted, unless they are all declared."""
    if set(classes) <= set(declared):
        return tuple(label for label in declared if label in classes)
    return distinct(classes, ())


def _named_classes(table: TableLike, known: Classes, found: Classes) -> Classes:
    """The class of each column, if a table's names include all those found; or else none."""
    names = column_names(table)
    # Pandas numbers the columns of a table that has no names.
    if not names or names == tuple(range(len(names))):
        return ()
    by_text = {str(label): label for label in known}
    classes = tuple(by_text.get(str(name), name) for name in names)
    is_complete = len(set(classes)) == len(classes) and set(found) <= set(classes)
    return classes if is_complete else ()

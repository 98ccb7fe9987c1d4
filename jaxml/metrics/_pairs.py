"""True and predicted classes, read together. A call that could be read in two ways warns."""

from jaxml.core.types import VectorLike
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
    shown,
)


def as_label_pair(
    y_true: VectorLike,
    y_pred: VectorLike,
    weights: VectorLike | None,
    n_classes: int | None = None,
    labels: VectorLike | None = None,
    by_class: bool = False,
) -> Labels:
    """Both columns, numbered by their sorted classes.

    Args:
        labels: If given, the caller has said what the classes are, so nothing is in doubt.
        by_class: Whether the result has an entry for each class, which makes their order matter.
    """
    columns = {"y_true": y_true, "y_pred": y_pred}
    pair = as_labels(columns, weights, n_classes)
    if labels is None and n_classes is None and not holds_tracer(y_true, y_pred, pair.weights):
        _warn_of_codes(columns, pair)
        if by_class:
            _warn_of_order(columns, pair.classes or ())
    return pair


def as_predictions(
    columns: dict[str, VectorLike],
    weights: VectorLike | None,
    labels: VectorLike | None,
    n_classes: int | None = None,
) -> Labels:
    """True classes and then predicted ones, for a score of all classes, which ``labels`` lists."""
    if labels is None:
        found = as_labels(columns, weights, n_classes)
        if n_classes is None and not holds_tracer(*columns.values(), found.weights):
            _warn_of_codes(columns, found)
        return found
    order = as_classes(labels)
    if n_classes not in (None, len(order)):
        raise ValueError(f"n_classes is {n_classes}, but labels has {len(order)} classes.")
    return as_labels_among(columns, weights, order)


def _warn_of_order(columns: dict[str, VectorLike], classes: Classes) -> None:
    for name, column in columns.items():
        declared = tuple(label for label in declared_classes(column) if label in classes)
        if not is_sorted(declared):
            warn(
                f"the classes are listed in sorted order, {shown(classes)}, but {name} declares "
                f"{shown(declared)}. To choose, pass labels= in the order that you want."
            )
            return


def _warn_of_codes(columns: dict[str, VectorLike], found: Labels) -> None:
    """Warn if one column may hold the numbers that an encoder gave to the other's labels."""
    (true_name, y_true), *predictions = columns.items()
    true = found.classes_in(0)
    declared = declared_classes(y_true)
    for place, (name, y_pred) in enumerate(predictions, 1):
        predicted = found.classes_in(place)
        if _may_be_codes(y_pred, predicted, y_true, declared or true):
            coded = name
        elif 0 not in predicted and _may_be_codes(y_true, true, y_pred, predicted):
            coded = true_name
        else:
            continue
        warn(
            f"{true_name} has the classes {shown(declared or true)} and {name} {shown(predicted)}. "
            f"They are compared as they stand, but {coded} may hold an encoder's codes. Decode "
            "them, as predict_labels does; or, if both hold labels, pass labels= with every class."
        )


def _may_be_codes(column: VectorLike, values: Classes, other: VectorLike, classes: Classes) -> bool:
    """Whether a column's ``values`` may be places among the ``classes`` of the other."""
    places = tuple(range(len(classes)))
    if len(classes) < 2 or classes == places or not set(values) <= set(places):
        return False
    # Codes come as plain numbers, and decoded labels as objects or categories.
    kind = getattr(getattr(column, "dtype", None), "kind", None)
    if kind == "O":
        return False
    if not is_sorted(classes):
        return True
    # A row of no weight still shows that a value is one of the labels.
    return any(value not in classes and not occurs_in(other, value) for value in values)

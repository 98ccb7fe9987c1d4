"""Precision, recall and F-scores. ``y_true`` and ``y_pred`` have the shape ``(n,)``."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxml.core.checks import Check
from jaxml.core.inputs import as_choice, as_option
from jaxml.core.labels import cells_of
from jaxml.core.types import ScalarLike, VectorLike
from jaxml.metrics._inputs import (
    Codes,
    as_classes,
    beta_check,
    holds_tracer,
    label_checks,
    refuse_unless_binary,
)
from jaxml.metrics._pairs import as_label_pair
from jaxml.metrics._running import run_metric
from jaxml.metrics._sums import class_sums, f_measure, ratio

_HEADINGS = ("precision", "recall", "f1-score", "support")


class ScoreOptions(TypedDict, total=False):
    """The keywords that are passed on to :func:`precision_recall_fscore_support`."""

    labels: VectorLike | None
    pos_label: Hashable
    sample_weight: VectorLike | None
    zero_division: ScalarLike | str
    n_classes: int | None


class _Scores(NamedTuple):
    """For each class, or averaged; an average has no support."""

    precision: Array
    recall: Array
    f_score: Array
    support: Array | None


def precision_recall_fscore_support(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    beta: ScalarLike = 1.0,
    labels: VectorLike | None = None,
    pos_label: Hashable = 1,
    average: str | None = None,
    sample_weight: VectorLike | None = None,
    zero_division: ScalarLike | str = 0.0,
    n_classes: int | None = None,
) -> tuple[Array, Array, Array, Array | None]:
    """Precision, recall, F-beta and each true class's weight.

    Args:
        y_true, y_pred, sample_weight: Shape ``(n,)``.
        beta: How many times more recall matters: 0 gives precision, and infinity recall.
        labels: The classes to count, in order. By default, those that occur.
        pos_label: The class that ``"binary"`` scores.
        average: None, for shapes of ``(classes,)``; or ``"binary"``, ``"micro"``, ``"macro"`` or
            ``"weighted"``, for scalars and no weights.
        zero_division: The score where there is nothing to count. NaN leaves it out of a mean.
        n_classes: Labels are whole numbers below this. Traced ones need it, unless binary.
    """
    if average is not None:
        average = as_choice("average", average, ("binary", "micro", "macro", "weighted"))
    if average == "binary" and n_classes is None and holds_tracer(y_true, y_pred):
        n_classes = 2
    pair = as_label_pair(y_true, y_pred, sample_weight, n_classes, labels, by_class=average is None)
    count = pair.count_classes("n_classes")
    if average == "binary":
        refuse_unless_binary(pair, pos_label, "Choose average='macro', 'micro' or 'weighted'")
        labels = [pos_label]
    precision, recall, f_score, support = run_metric(
        _scores,
        _checks,
        (pair.codes,),
        pair.weights,
        beta=as_option("beta", beta, pair.weights.dtype),
        if_empty=_if_empty(zero_division, pair.weights.dtype),
        count=count,
        chosen=pair.codes_of(labels),
        average=average,
    )
    return precision, recall, f_score, support


def precision_score(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    average: str | None = "binary",
    **options: Unpack[ScoreOptions],
) -> Array:
    """Right, of those predicted. Shapes and options: :func:`precision_recall_fscore_support`."""
    scores = precision_recall_fscore_support(y_true, y_pred, beta=1, average=average, **options)
    return _Scores(*scores).precision


def recall_score(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    average: str | None = "binary",
    **options: Unpack[ScoreOptions],
) -> Array:
    """Found, of those that exist. Shapes and options: :func:`precision_recall_fscore_support`."""
    scores = precision_recall_fscore_support(y_true, y_pred, beta=1, average=average, **options)
    return _Scores(*scores).recall


def f1_score(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    average: str | None = "binary",
    **options: Unpack[ScoreOptions],
) -> Array:
    """``2 P R / (P + R)``. Shapes and options: :func:`precision_recall_fscore_support`."""
    return fbeta_score(y_true, y_pred, beta=1, average=average, **options)


def fbeta_score(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    beta: ScalarLike,
    average: str | None = "binary",
    **options: Unpack[ScoreOptions],
) -> Array:
    """``(1 + beta^2) P R / (beta^2 P + R)``. Shapes: :func:`precision_recall_fscore_support`."""
    scores = precision_recall_fscore_support(y_true, y_pred, beta=beta, average=average, **options)
    return _Scores(*scores).f_score


def classification_report(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    labels: VectorLike | None = None,
    target_names: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    digits: int = 2,
    output_dict: bool = False,
    zero_division: ScalarLike | str = 0.0,
) -> str | dict[str, dict[str, float] | float]:
    """Each class's scores and their averages, as text, for labels of shape ``(n,)``.

    ``labels`` picks and orders the classes, and ``target_names`` renames them in that order.
    With ``output_dict`` it is a dict, from the name of each line to its figures.
    """
    pair = as_label_pair(y_true, y_pred, sample_weight, labels=labels, by_class=True)
    if pair.classes is None or holds_tracer(pair.weights):
        raise ValueError("a report is text, so it cannot be traced.")
    classes = pair.classes if labels is None else as_classes(labels)
    names = classes if target_names is None else cells_of(target_names)
    if len(names) != len(classes):
        raise ValueError(f"target_names has {len(names)} names, for {len(classes)} classes.")
    scores = run_metric(
        _report,
        label_checks,
        (pair.codes,),
        pair.weights,
        if_empty=_if_empty(zero_division, pair.weights.dtype),
        count=len(pair.classes),
        chosen=pair.codes_of(labels),
    )
    by_class, micro, macro, weighted = jax.device_get(scores)
    total = by_class.support.sum()
    averages = {"macro avg": macro, "weighted avg": weighted}
    # The micro average is the accuracy only if no class is left out.
    has_accuracy = set(pair.classes) <= set(classes)
    if not has_accuracy:
        averages = {"micro avg": micro, **averages}
    of_classes = [(str(name), figures) for name, *figures in zip(names, *by_class, strict=True)]
    of_averages = [(name, [*average[:3], total]) for name, average in averages.items()]
    if output_dict:
        accuracy = {"accuracy": float(micro.precision)} if has_accuracy else {}
        return {**_by_heading(of_classes), **accuracy, **_by_heading(of_averages)}

    width = max(digits, *(len(name) for name, _ in of_classes + of_averages))

    def line(name: str, cells: Sequence[str]) -> str:
        return f"{name:>{width}} " + "".join(f" {cell:>9}" for cell in cells)

    def as_cells(figures: Sequence[Array | None]) -> list[str]:
        *shares, support = figures
        return [*("" if x is None else f"{x:.{digits}f}" for x in shares), f"{support:.8g}"]

    if has_accuracy:
        of_averages.insert(0, ("accuracy", [None, None, micro.precision, total]))
    by_part = [
        [line(name, as_cells(row)) for name, row in part] for part in (of_classes, of_averages)
    ]
    return "\n\n".join([line("", _HEADINGS), *map("\n".join, by_part)]) + "\n"


def _by_heading(lines: list[tuple[str, list[Array]]]) -> dict[str, dict[str, float]]:
    return {name: dict(zip(_HEADINGS, map(float, row), strict=True)) for name, row in lines}


def _if_empty(zero_division: ScalarLike | str, dtype: np.dtype) -> Array:
    is_default = isinstance(zero_division, str) and zero_division == "warn"  # scikit-learn's
    return as_option("zero_division", 0 if is_default else zero_division, dtype)


def _scores(
    codes: Codes,
    weights: Array,
    beta: Array,
    if_empty: Array,
    count: int,
    chosen: tuple[int, ...] | None,
    average: str | None,
) -> _Scores:
    counts = _class_counts(codes, weights, count, chosen)
    return _averaged(counts, beta, if_empty, average, keeps_absent=chosen is not None)


def _report(
    codes: Codes, weights: Array, if_empty: Array, count: int, chosen: tuple[int, ...] | None
) -> list[_Scores]:
    """Every way to average, from one pass and in one program."""
    counts = _class_counts(codes, weights, count, chosen)
    beta = jnp.ones((), weights.dtype)
    averages = (None, "micro", "macro", "weighted")
    keeps_absent = chosen is not None
    return [_averaged(counts, beta, if_empty, average, keeps_absent) for average in averages]


def _class_counts(
    codes: Codes, weights: Array, count: int, chosen: tuple[int, ...] | None
) -> Array:
    """Shape ``(3, classes)``: the weight that is rightly predicted, predicted, and true."""
    true, predicted = codes
    # The extra class stays empty, and stands for any chosen label that never occurs.
    size = count + 1
    counts = jnp.stack(
        [
            class_sums(true, jnp.where(true == predicted, weights, 0), size),
            class_sums(predicted, weights, size),
            class_sums(true, weights, size),
        ]
    )
    return counts[:, :count] if chosen is None else counts[:, np.array(chosen, int)]


def _averaged(
    counts: Array, beta: Array, if_empty: ArrayLike, average: str | None, keeps_absent: bool
) -> _Scores:
    """``keeps_absent`` says whether a class that never occurs counts in a plain mean."""
    if average == "micro":
        counts = counts.sum(axis=1, keepdims=True)
    true_positives, predicted, actual = counts
    precision = ratio(true_positives, predicted, if_empty)
    recall = ratio(true_positives, actual, if_empty)
    f_score = f_measure(true_positives, predicted, actual, beta, if_empty)
    if average is None:
        return _Scores(precision, recall, f_score, actual)

    if average == "weighted":
        shares = actual
    else:
        occurs = predicted + actual > 0
        shares = (occurs | keeps_absent).astype(actual.dtype)
    scores = jnp.stack([precision, recall, f_score])
    shares = jnp.where(jnp.isnan(scores), 0, shares)
    sums = jnp.sum(shares * jnp.nan_to_num(scores), axis=1)
    precision, recall, f_score = ratio(sums, shares.sum(axis=1), if_empty)
    return _Scores(precision, recall, f_score, None)


def _checks(codes: Codes, weights: Array, beta: Array, **_: object) -> list[Check]:
    return [*label_checks(codes, weights), beta_check(beta)]

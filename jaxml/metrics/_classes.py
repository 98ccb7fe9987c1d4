"""Scores for predicted classes. ``y_true`` and ``y_pred`` have the shape ``(n,)``."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import checks
from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.inputs import as_choice, as_numbers, as_option, cast, float_dtype
from jaxml.core.labels import cells_of
from jaxml.core.linalg import epsilon, matmul, or_one
from jaxml.core.text import aligned_lines
from jaxml.metrics._inputs import Labels, as_labels, label_checks, mean, scored, tally, traced

_MOST_CONFUSED = 2**13
Codes = tuple[Array, ...]


def accuracy_score(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> Array:
    """The share of rows that are right, a scalar. Every argument has shape ``(n,)``."""
    return scored(_share, label_checks, *_pair(y_true, y_pred, sample_weight)[:2], right=True)


def zero_one_loss(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> Array:
    """The share of rows that are wrong, a scalar. Every argument has shape ``(n,)``."""
    return scored(_share, label_checks, *_pair(y_true, y_pred, sample_weight)[:2], right=False)


def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    normalize: str | None = None,
    n_classes: int | None = None,
) -> Array:
    """Shape ``(classes, classes)``: true classes down, predicted across. Unweighted, it is exact.

    ``labels`` picks and orders the classes; ``normalize`` is ``"true"``, ``"pred"`` or ``"all"``.
    """
    pair = _pair(y_true, y_pred, sample_weight, n_classes)
    if (count := pair.count("n_classes")) > _MOST_CONFUSED:
        raise ValueError(f"there are {count:,} classes; the limit is {_MOST_CONFUSED:,}.")
    if normalize is not None:
        as_choice("normalize", normalize, ("true", "pred", "all"))
    static = {"count": count, "places": _places(pair, labels), "normalize": normalize}
    return scored(_confusion, label_checks, *pair[:2], exact=sample_weight is None, **static)


def precision_recall_fscore_support(
    y_true: Any,
    y_pred: Any,
    *,
    beta: Any = 1.0,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = None,
    sample_weight: Any = None,
    zero_division: Any = 0.0,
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
        as_choice("average", average, ("binary", "micro", "macro", "weighted"))
    if average == "binary" and n_classes is None and traced(y_true, y_pred):
        n_classes = 2
    pair = _pair(y_true, y_pred, sample_weight, n_classes)
    count, dtype = pair.count("n_classes"), pair.weights.dtype
    if average == "binary":
        refuse_unless_binary(pair, pos_label, "Choose average='macro', 'micro' or 'weighted'")
        labels = [pos_label]
    options = as_option("beta", beta, dtype), as_option("zero_division", zero_division, dtype)
    static = {"count": count, "places": _places(pair, labels), "average": average}
    return scored(_by_class, _beta_checks, *pair[:2], *options, **static)


def precision_score(y_true: Any, y_pred: Any, *, average: Any = "binary", **options: Any) -> Array:
    """Right, of those predicted. Shapes and options: :func:`precision_recall_fscore_support`."""
    return precision_recall_fscore_support(y_true, y_pred, beta=1, average=average, **options)[0]


def recall_score(y_true: Any, y_pred: Any, *, average: Any = "binary", **options: Any) -> Array:
    """Found, of those that exist. Shapes and options: :func:`precision_recall_fscore_support`."""
    return precision_recall_fscore_support(y_true, y_pred, beta=1, average=average, **options)[1]


def f1_score(y_true: Any, y_pred: Any, *, average: Any = "binary", **options: Any) -> Array:
    """``2 P R / (P + R)``. Shapes and options: :func:`precision_recall_fscore_support`."""
    return fbeta_score(y_true, y_pred, beta=1, average=average, **options)


def fbeta_score(
    y_true: Any, y_pred: Any, *, beta: Any, average: Any = "binary", **options: Any
) -> Array:
    """``(1 + beta^2) P R / (beta^2 P + R)``. Shapes: :func:`precision_recall_fscore_support`."""
    return precision_recall_fscore_support(y_true, y_pred, beta=beta, average=average, **options)[2]


def classification_report(
    y_true: Any,
    y_pred: Any,
    *,
    target_names: Sequence[Any] | None = None,
    sample_weight: Any = None,
    digits: int = 2,
) -> str:
    """Each class's scores and their averages, as text, for labels of shape ``(n,)``."""
    pair = _pair(y_true, y_pred, sample_weight)
    if pair.classes is None or traced(pair.weights):
        raise ValueError("a report is text, so it cannot be traced.")
    names = pair.classes if target_names is None else cells_of(target_names)
    if len(names) != len(pair.classes):
        raise ValueError(f"target_names has {len(names)} names, for {len(pair.classes)} classes.")

    def scores(average: str | None) -> Any:
        options: Any = {"average": average, "sample_weight": pair.weights, "n_classes": len(names)}
        return jax.device_get(precision_recall_fscore_support(*pair.codes, **options))

    def line(name: Any, *values: Any) -> list[str]:
        figures = ["" if x is None else f"{x:.{digits}f}" for x in values[:3]]
        return [str(name), *figures, f"{values[3]:.8g}"]

    each, total = scores(None), pair.weights.sum()
    lines = [["", "precision", "recall", "f1-score", "support"], *map(line, names, *each)]
    lines += [[""] * 5, line("accuracy", None, None, scores("micro")[0], total)]
    lines += [line(f"{way} avg", *scores(way)[:3], total) for way in ("macro", "weighted")]
    return "\n".join(aligned_lines(lines))


def log_loss(y_true: Any, y_proba: Any, *, sample_weight: Any = None, labels: Any = None) -> Array:
    """The mean of ``-log P(true class)``, with probabilities clipped at the dtype's epsilon.

    ``y_proba`` has the shape ``(n, classes)``, or ``(n,)`` for the second of two. Its columns are
    those of ``labels`` if given, or else 0, 1, ... or the sorted classes.
    """
    proba = as_numbers("y_proba", y_proba)
    true = as_columns(y_true, proba, sample_weight, labels)
    proba = cast(proba, float_dtype(proba))
    return scored(_log_loss, _proba_checks, true.codes, cast(true.weights, proba.dtype), proba)


def as_columns(y_true: Any, scores: Any, weights: Any, labels: Any = None) -> Labels:
    """Each row's class, as a column of ``scores``."""
    if scores.ndim not in (1, 2) or len(scores) != len(y_true):
        raise ValueError(f"scores of shape {scores.shape} do not suit {len(y_true)} rows.")
    count = scores.shape[1] if scores.ndim == 2 else 2
    true = as_labels({"y_true": y_true}, weights, count if traced(y_true) else None)
    found = true.classes or ()
    numbered = set(found) <= set(range(count))
    order = cells_of(labels) if labels is not None else range(count) if numbered else found
    if len(order) != count or not set(found) <= set(order):
        raise ValueError(
            f"y_true has the classes {found!r:.200}, but the scores are for {count}. Pass labels, "
            "one for each column."
        )
    places = np.array([*map(list(order).index, found), -1], np.int32)
    return Labels((jnp.asarray(places)[true.codes[0]],), true.weights, tuple(order))


def refuse_unless_binary(labels: Labels, pos_label: Any, remedy: str) -> None:
    """Refuse more than two classes, or two of which neither is ``pos_label``."""
    classes = labels.classes or ()
    if len(classes) > 2:
        raise ValueError(f"there are {len(classes)} classes, not two. {remedy}.")
    if pos_label not in classes and (
        len(classes) == 2 or (set(classes) - {0, -1} and pos_label == 1)
    ):
        raise ValueError(f"pos_label is {pos_label!r}: it must be one of the classes, {classes}.")


def f_measure(hits: Array, predicted: Array, actual: Array, beta: Array, empty: Any) -> Array:
    """F-beta from counts, in a form that holds at 0 and at infinity."""
    of_precision = 1 / (1 + beta**2)
    return _ratio(hits, of_precision * predicted + (1 - of_precision) * actual, empty)


def beta_check(beta: Array) -> checks.Check:
    """It may be infinite."""
    return checks.Check("beta", beta, beta >= 0, "it must be at least 0")


def _pair(y_true: Any, y_pred: Any, weights: Any, n_classes: int | None = None) -> Labels:
    return as_labels({"y_true": y_true, "y_pred": y_pred}, weights, n_classes)


def _places(pair: Labels, labels: Any) -> tuple[int, ...] | None:
    """Where the wanted classes lie. One that never occurs is just past the end."""
    place = {label: code for code, label in enumerate(pair.classes or ())}
    return None if labels is None else tuple(place.get(x, len(place)) for x in cells_of(labels))


def _ratio(part: Array, total: Array, empty: Any) -> Array:
    return jnp.where(total > 0, part / or_one(total), empty)


def _share(codes: Codes, weights: Array, right: bool) -> Array:
    return mean(((codes[0] == codes[1]) == right).astype(weights.dtype), weights)


def _confusion(
    codes: Codes, weights: Array, count: int, places: Any, normalize: str | None, exact: bool
) -> Array:
    def of_block(w: Array, true: Array, predicted: Array) -> Array:
        classes = jnp.arange(count + 1)[:, None]
        return matmul(w * (classes == true), (classes == predicted).T.astype(w.dtype))

    if exact:
        matrix = jnp.zeros((count + 1, count + 1), jnp.int32).at[codes].add(1)
    else:
        matrix = row_sum(of_block, weights, *codes, block=block_rows(count))
    matrix = matrix[np.ix_(*[range(count) if places is None else places] * 2)]
    if normalize is None:
        return matrix
    axis = {"true": 1, "pred": 0, "all": None}[normalize]
    return _ratio(matrix.astype(weights.dtype), matrix.sum(axis, keepdims=True), 0)


def _beta_checks(codes: Codes, weights: Array, beta: Array, _: Array) -> list[checks.Check]:
    return [*label_checks(codes, weights), beta_check(beta)]


def _by_class(
    codes: Codes, weights: Array, beta: Array, empty: Array, count: int, places: Any, average: Any
) -> tuple[Array, Array, Array, Array | None]:
    true, predicted = codes
    parts = (true, weights * (true == predicted)), (predicted, weights), (true, weights)
    sums = jnp.stack([tally(*part, count + 1) for part in parts])
    sums = sums[:, :count] if places is None else sums[:, np.array(places, int)]
    hits, claimed, actual = sums.sum(axis=1, keepdims=True) if average == "micro" else sums
    precision, recall = _ratio(hits, claimed, empty), _ratio(hits, actual, empty)
    scores = jnp.stack([precision, recall, f_measure(hits, claimed, actual, beta, empty)])
    if average is None:
        return scores[0], scores[1], scores[2], actual
    counted = (claimed + actual > 0) | (places is not None)
    shares = (actual if average == "weighted" else counted.astype(actual.dtype)) * ~jnp.isnan(
        scores
    )
    means = _ratio(jnp.sum(shares * jnp.nan_to_num(scores), axis=1), shares.sum(axis=1), empty)
    return means[0], means[1], means[2], None


def _proba_checks(codes: Codes, weights: Array, proba: Array) -> list[checks.Check]:
    remedy = "probabilities run from 0 to 1"
    cells = checks.each_cell("y_proba", proba, (proba >= 0) & (proba <= 1), weights, remedy)
    return [*label_checks(codes, weights), cells]


def _log_loss(codes: Codes, weights: Array, proba: Array) -> Array:
    proba = checks.clean(proba)
    table = proba if proba.ndim == 2 else jnp.column_stack([1 - proba, proba])
    own = table[jnp.arange(len(table)), codes[0]]
    return mean(-jnp.log(jnp.clip(own, epsilon(own), 1 - epsilon(own))), weights)

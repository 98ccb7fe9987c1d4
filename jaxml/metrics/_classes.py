"""Scores for predicted classes. ``y_true`` and ``y_pred`` have the shape ``(n,)``."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.blocks import block_rows, row_sum
from jaxml.core.inputs import as_choice
from jaxml.core.linalg import matmul
from jaxml.core.types import VectorLike
from jaxml.metrics._inputs import (
    Codes,
    label_checks,
)
from jaxml.metrics._pairs import as_label_pair, as_predictions
from jaxml.metrics._running import run_metric
from jaxml.metrics._sums import mean_or_sum, ratio

_MOST_CLASSES_IN_A_MATRIX = 2**13
# For each way to normalise a confusion matrix, the axis along which it then sums to 1.
_NORMALISED_AXES = {"true": 1, "pred": 0, "all": None}


def accuracy_score(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    labels: VectorLike | None = None,
    normalize: bool = True,
) -> Array:
    """The share of rows that are right, a scalar. Every column has shape ``(n,)``.

    ``labels`` lists every class that may occur. Without ``normalize`` it is their weight.
    """
    pair = as_predictions({"y_true": y_true, "y_pred": y_pred}, sample_weight, labels)
    return run_metric(
        _accuracy, label_checks, (pair.codes,), pair.weights, normalize=bool(normalize)
    )


def zero_one_loss(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    labels: VectorLike | None = None,
    normalize: bool = True,
) -> Array:
    """The share of rows that are wrong, a scalar. Every column has shape ``(n,)``.

    ``labels`` lists every class that may occur. Without ``normalize`` it is their weight.
    """
    pair = as_predictions({"y_true": y_true, "y_pred": y_pred}, sample_weight, labels)
    return run_metric(
        _error_rate, label_checks, (pair.codes,), pair.weights, normalize=bool(normalize)
    )


def confusion_matrix(
    y_true: VectorLike,
    y_pred: VectorLike,
    *,
    labels: VectorLike | None = None,
    sample_weight: VectorLike | None = None,
    normalize: str | None = None,
    n_classes: int | None = None,
) -> Array:
    """Shape ``(classes, classes)``: true classes down, predicted across. Unweighted, it is exact.

    ``labels`` picks and orders the classes; ``normalize`` is ``"true"``, ``"pred"`` or ``"all"``.
    """
    pair = as_label_pair(y_true, y_pred, sample_weight, n_classes, labels, by_class=True)
    count = pair.count_classes("n_classes")
    if count > _MOST_CLASSES_IN_A_MATRIX:
        raise ValueError(
            f"there are {count:,} classes; the limit is {_MOST_CLASSES_IN_A_MATRIX:,}."
        )
    if normalize is not None:
        normalize = as_choice("normalize", normalize, _NORMALISED_AXES)
    return run_metric(
        _confusion,
        label_checks,
        (pair.codes,),
        pair.weights,
        count=count,
        chosen=pair.codes_of(labels),
        normalize=normalize,
        weighted=sample_weight is not None,
    )


def _accuracy(codes: Codes, weights: Array, normalize: bool) -> Array:
    true, predicted = codes
    return mean_or_sum((true == predicted).astype(weights.dtype), weights, normalize)


def _error_rate(codes: Codes, weights: Array, normalize: bool) -> Array:
    true, predicted = codes
    return mean_or_sum((true != predicted).astype(weights.dtype), weights, normalize)


def _confusion(
    codes: Codes,
    weights: Array,
    count: int,
    chosen: tuple[int, ...] | None,
    normalize: str | None,
    weighted: bool,
) -> Array:
    # The extra class stays empty, and stands for any chosen label that never occurs.
    size = count + 1

    def of_block(weights: Array, true: Array, predicted: Array) -> Array:
        classes = jnp.arange(size)[:, None]
        true_weights = jnp.where(classes == true, weights, 0)
        return matmul(true_weights, (classes == predicted).T.astype(weights.dtype))

    if weighted:
        matrix = row_sum(of_block, weights, *codes, block=block_rows(count))
    else:
        # Integers count exactly. The weights are 1, or 0 in the rows that padding added.
        matrix = jnp.zeros((size, size), jnp.int32).at[codes].add(weights.astype(jnp.int32))
    shown = np.arange(count) if chosen is None else np.array(chosen, int)
    matrix = matrix[np.ix_(shown, shown)]
    if normalize is None:
        return matrix
    totals = matrix.sum(_NORMALISED_AXES[normalize], keepdims=True)
    return ratio(matrix.astype(weights.dtype), totals, 0)

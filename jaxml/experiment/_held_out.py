"""Each row's prediction by the fit that left it out."""

import dataclasses
import numbers
import os
from collections.abc import Sequence
from typing import ClassVar

import jax
import numpy as np
from jax import Array

from jaxml.core import padding
from jaxml.core.fit import Status, failed
from jaxml.core.inputs import as_choice
from jaxml.core.labels import distinct
from jaxml.core.sparse.table import is_sparse
from jaxml.core.spec import Options, Target
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment._choosing import failure, warn_if_short
from jaxml.experiment._class_weights import ClassWeightLike
from jaxml.experiment._contract import Model, decoded_by
from jaxml.experiment._folding import FoldsLike, Sample, as_folds
from jaxml.experiment._splits import FoldRows, Folds
from jaxml.experiment._study import Resources, Study

_METHODS = ("predict", "predict_proba", "decision_function", "transform")


@dataclasses.dataclass(frozen=True)
class _Predictor:
    """A lane's predictions for the rows that its fold is asked about, in the place of a score."""

    model: Model
    method: str
    is_loss: ClassVar[bool] = False
    ignores_padding: ClassVar[bool] = True

    def identity(self) -> object:
        return self.method

    def of_fold(self, params: PyTree, rows: FoldRows) -> tuple[None, Array]:
        function = getattr(self.model, self.method)
        if not is_sparse(rows.X):
            return None, function(params, rows.X[rows.asked])
        answers = function(params, rows.X)
        if is_sparse(answers):
            raise ValueError("cross_val_predict gives an array, but this transform is sparse.")
        return None, answers[rows.asked]


def cross_val_predict(
    model: object,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    cv: FoldsLike = 5,
    options: Options | None = None,
    method: str = "predict",
    weights: VectorLike | None = None,
    class_weight: ClassWeightLike = None,
    groups: VectorLike | None = None,
    key: Array | None = None,
    memory_budget: float = 2**30,
    progress: bool | None = None,
    devices: Sequence[jax.Device] | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> np.ndarray:
    """Each row's prediction from the fit that left it out, shape ``(n, ...)``.

    Args:
        cv: Folds that hold each row out exactly once.
        method: ``"predict"``, ``"predict_proba"``, ``"decision_function"`` or ``"transform"``. A
            pipeline with an encoder predicts the labels of ``y``, and not their codes.
        model, X, y, options, weights, class_weight, groups, key, memory_budget, progress, devices:
            As for :func:`jaxml.sweep`.
        checkpoint: The same.

    >>> from jaxml.models import linear
    >>> print(cross_val_predict(linear, [[0], [1], [2], [3]], [0, 1, 2, 7], cv=4)[-1].round(3))
    3.0
    """
    resources = Resources(memory_budget, progress, devices, checkpoint)
    method = as_choice("method", method, _METHODS)
    study = Study.of(
        model,
        X,
        y,
        grid={},
        options=options,
        weights=weights,
        class_weight=class_weight,
        groups=groups,
        key=key,
    )
    if getattr(study.model, method) is None:
        raise ValueError(f"method is {method!r}, but the model has no such function.")
    _warn_of_other_meanings(study, y, method)
    folds = as_folds(cv, study.sample)
    fold_of_row = _fold_of_each_row(folds, study.sample, isinstance(cv, numbers.Number))
    order = np.argsort(fold_of_row, kind="stable")
    sizes = np.bincount(fold_of_row, minlength=folds.count)
    width = 1 if sizes.max() == 1 else padding.bucket(sizes.max())
    is_real = np.arange(width) < sizes[:, None]
    asked = np.zeros(is_real.shape, np.int32)
    asked[is_real] = order

    predictor = _Predictor(study.model, method)
    outcome = study.run(dataclasses.replace(folds, asked=asked), predictor, resources)
    status = outcome.by_fold("status")
    for fold in np.flatnonzero(failed(status)):
        study.explain({}, folds.weights)
        [train], _ = folds.weights_of(np.array([fold]))
        raise ValueError(f"on fold {fold}, {failure(study, {}, Status(status[fold]), train)}.")
    warn_if_short("cross_val_predict: the fit", status)

    predictions = outcome.by_fold("score")[is_real][np.argsort(order)]
    if method == "predict" and study.model.chain and study.sample.classes is not None:
        return decoded_by(study.model.chain.encoder, predictions)
    return predictions


def _warn_of_other_meanings(study: Study, y: VectorLike | None, method: str) -> None:
    spec = study.model.specs[-1]
    if spec and spec.target is Target.NONE and method == "predict":
        warn(
            f"{spec.name} numbers its clusters anew in each fit, so rows of different folds "
            "cannot be compared."
        )
    encoder = study.model.chain and study.model.chain.encoder
    if method != "predict" and encoder and encoder.classes and y is not None:
        in_y = [label for label in distinct(y, encoder.missing) if label in encoder.classes]
        if in_y != [label for label in encoder.classes if label in in_y]:
            warn(
                f"the columns are for the classes {encoder.classes!r:.200}, in the encoder's "
                "order, which is not that of y. Pass them to a metric as labels=."
            )


def _fold_of_each_row(folds: Folds, sample: Sample, dealt: bool) -> np.ndarray:
    if folds.fold_of_row is not None:
        # No fit saw a row of weight 0, so any may predict it, unless it saw the row's group.
        by_turns = np.arange(len(folds.weights)) % folds.count
        if dealt and sample.groups is not None:
            fold_of_group = np.zeros(sample.groups.max() + 1, int)
            np.maximum.at(fold_of_group, sample.groups, folds.fold_of_row)
            by_turns = fold_of_group[sample.groups]
        return np.where(folds.fold_of_row < 0, by_turns, folds.fold_of_row)
    assert folds.splits is not None
    held_out = folds.splits.test > 0
    times = held_out.sum(axis=0)
    for row in np.flatnonzero(times != 1):
        raise ValueError(
            f"cv holds row {row} out {times[row]} times, but each must be held out once. To score "
            "such folds, use sweep."
        )
    return held_out.argmax(axis=0)

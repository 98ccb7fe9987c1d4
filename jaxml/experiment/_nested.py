"""An honest score for a model together with its tuning: a sweep inside each outer fold."""

import dataclasses
import numbers
import os
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jax import Array

from jaxml.core.fit import Status, failed
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.experiment._choosing import failure, require_winner, tabulated, warn_if_short
from jaxml.experiment._class_weights import ClassWeightLike
from jaxml.experiment._folding import FoldsLike, Sample, as_folds
from jaxml.experiment._nested_result import NestedResult
from jaxml.experiment._result import SweepResult
from jaxml.experiment._scoring import Metrics, MetricsLike, Scorer
from jaxml.experiment._splits import Folds, Splits, refuse_huge_splits
from jaxml.experiment._splitters import GroupsInOrder, Splitter, TimeSplits, is_splitter
from jaxml.experiment._study import Resources, Study
from jaxml.experiment._undefined import undefined_folds
from jaxml.storage.fingerprint import fingerprint


def nested(
    model: object,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    grid: Mapping[str, VectorLike],
    cv: FoldsLike = 5,
    inner: int | VectorLike | Splitter = 5,
    weights: VectorLike | None = None,
    class_weight: ClassWeightLike = None,
    groups: VectorLike | None = None,
    metric: MetricsLike = "loss",
    higher_is_better: bool | None = None,
    options: Options | None = None,
    key: Array | None = None,
    repeats: int = 1,
    memory_budget: float = 2**30,
    progress: bool | None = None,
    devices: Sequence[jax.Device] | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> NestedResult:
    """Choose a setting on each outer fold's training rows, and score it on the rows held out.

    A sweep's best score is too good, as the same rows chose it. These scores are not. All the fits
    are lanes of one run.

    Args:
        cv: The outer folds.
        inner: How to divide each one's training rows: a count, a splitter, or a fold number for
            each row, shape ``(n,)``. Under a ``cv`` in time order, a count is in time order too.
        model, X, y, grid, weights, class_weight, groups, metric, higher_is_better, options, key:
            As for :func:`jaxml.sweep`.
        repeats, memory_budget, progress, devices, checkpoint: The same.
    """
    metrics = Metrics.of(metric, higher_is_better)
    resources = Resources(memory_budget, progress, devices, checkpoint)
    study = Study.of(
        model,
        X,
        y,
        grid=grid,
        options=options,
        weights=weights,
        class_weight=class_weight,
        groups=groups,
        key=key,
        repeats=repeats,
        metrics=metrics,
    )
    sample = study.sample
    outer = as_folds(cv, sample)
    undefined = undefined_folds(metrics, sample, outer, " of the outer folds")
    refuse_huge_splits(3 * outer.count, len(sample.weights))
    trains, tests = outer.weights_of(np.arange(outer.count))
    if isinstance(inner, numbers.Integral) and _runs_forward(trains, tests):
        in_order = TimeSplits(int(inner), getattr(cv, "gap", 0))
        inner = in_order if groups is None else GroupsInOrder(in_order)

    # The outer folds come first. Every setting is fitted to them, before the winners are known.
    parts = [(trains, tests)]
    spans = []
    inner_undefined = []
    count = outer.count
    for fold, train in enumerate(trains):
        rows = np.flatnonzero(train)
        training = sample._replace(weights=train).take(rows)
        folds = _inner_folds(inner, training, rows, len(train))
        inner_undefined.append(undefined_folds(metrics, training, folds, _within(fold)))
        spans.append(slice(count, count + folds.count))
        count += folds.count
        refuse_huge_splits(count, len(train))
        parts.append(_on_all_rows(folds, rows, len(train)))
    splits = Splits(*map(np.concatenate, zip(*parts, strict=True)))
    every_fold = Folds(count, np.ones_like(outer.weights), splits=splits)

    scorer = Scorer.of(study.model, metrics, sample.classes, outer.weights)
    outcome = study.run(every_fold, scorer, resources)
    sweeps = []
    for fold, span in enumerate(spans):
        sweeps.append(tabulated(study, metrics, outcome, inner_undefined[fold], span))
        require_winner(study, sweeps[-1], every_fold, span.start, _within(fold))
    held_out = tabulated(study, metrics, outcome, undefined, slice(outer.count))
    result = _of_winners(study, held_out, sweeps, trains)
    return dataclasses.replace(result, test_rows=fingerprint(tests), loss_of=_loss_of(study))


def _loss_of(study: Study) -> str:
    """The model that gives the metric ``"loss"`` its meaning."""
    spec = study.model.specs[-1]
    return spec.name if spec else "a model of your own"


def _of_winners(
    study: Study, held_out: SweepResult, sweeps: list[SweepResult], trains: np.ndarray
) -> NestedResult:
    """From every setting's scores on the outer folds, those of the one that each fold chose."""

    def chosen(values: np.ndarray) -> np.ndarray:
        return np.array([values[sweep.best_index][fold] for fold, sweep in enumerate(sweeps)])

    status = chosen(held_out.status)
    scores = {name: chosen(values) for name, values in held_out.scores_by_metric.items()}
    is_defined = ~held_out.undefined.get(held_out.metric, np.False_)
    for fold in np.flatnonzero(np.isnan(scores[held_out.metric]) & is_defined):
        best = sweeps[fold].best
        study.explain(best, study.sample.weights)
        cause = f"{held_out.metric} is nan"
        if failed(status[fold]):
            cause = failure(study, best, Status(status[fold]), trains[fold])
        raise ValueError(f"on outer fold {fold}, with its chosen setting {best}, {cause}.")
    warn_if_short("nested: the chosen setting", status)
    return NestedResult(scores, status, tuple(sweeps), held_out.metric)


def _within(fold: int) -> str:
    return f" within outer fold {fold}"


def _runs_forward(trains: np.ndarray, tests: np.ndarray) -> bool:
    """Whether there are several folds, and each trains only on rows before those that it tests."""
    pairs = zip(trains, tests, strict=True)
    forward = (np.flatnonzero(train)[-1] < np.flatnonzero(test)[0] for train, test in pairs)
    return len(trains) > 1 and all(forward)


def _inner_folds(inner: PyTree, training: Sample, rows: np.ndarray, total: int) -> Folds:
    if isinstance(inner, numbers.Number) or is_splitter(inner):
        return as_folds(inner, training, "inner")
    if not hasattr(inner, "__len__") or len(inner) != total or np.ndim(inner) != 1:
        raise ValueError(
            f"inner must be a count, a splitter, or a fold number for each of the {total} rows, "
            "since it divides other rows in each outer fold."
        )
    return as_folds(np.asarray(inner)[rows], training, "inner")


def _on_all_rows(folds: Folds, rows: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray]:
    """The training and test weights of folds that know only these rows."""
    train, test = np.zeros((2, folds.count, total), folds.weights.dtype)
    train[:, rows], test[:, rows] = folds.weights_of(np.arange(folds.count))
    return train, test

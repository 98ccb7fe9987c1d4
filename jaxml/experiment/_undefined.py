"""Folds whose held-out rows give a metric no meaning, whatever is predicted for them."""

from collections.abc import Callable, Iterable

import numpy as np

from jaxml.core.warn import warn
from jaxml.experiment._folding import Sample
from jaxml.experiment._scoring import Metrics
from jaxml.experiment._splits import Folds

_MOST_LISTED = 5
_REMEDY = "Use fewer or stratified folds, or score the result of cross_val_predict as a whole"


def _no_variance(held_out: np.ndarray, every_class: np.ndarray) -> str:
    if len(held_out) == 1:
        return "only one row is held out"
    return "the held-out targets are all equal" if (held_out == held_out[0]).all() else ""


def _one_class(held_out: np.ndarray, every_class: np.ndarray) -> str:
    return "the held-out rows are all of one class" if (held_out == held_out[0]).all() else ""


def _class_absent(held_out: np.ndarray, every_class: np.ndarray) -> str:
    absent = np.setdiff1d(every_class, held_out)
    if len(every_class) > 2 and absent.size:
        return f"no held-out row is of class {absent[0]:g}"
    return _one_class(held_out, every_class)


def _no_positive(held_out: np.ndarray, every_class: np.ndarray) -> str:
    return "no held-out row is of the positive class" if not held_out.any() else ""


def _nothing_to_find(held_out: np.ndarray, every_class: np.ndarray) -> str:
    cause = _class_absent if len(every_class) > 2 else _no_positive
    return cause(held_out, every_class)


# From a fold's targets, and the classes of all rows, to why the metric is undefined, or "".
_CAUSES: dict[str, Callable[[np.ndarray, np.ndarray], str]] = {
    "r2": _no_variance,
    "roc_auc": _class_absent,
    "average_precision": _nothing_to_find,
    "balanced_accuracy": _one_class,
    "matthews_corrcoef": _one_class,
    "precision": _no_positive,
    "recall": _no_positive,
    "f1": _no_positive,
}


def undefined_folds(
    metrics: Metrics, sample: Sample, folds: Folds, where: str = ""
) -> dict[str, np.ndarray]:
    """For each metric that has such folds, a mask of them. It warns, and names them.

    It is an error if the first metric has no other fold. ``where`` follows the folds in messages.
    """
    undefined = {}
    for place, (name, metric) in enumerate(metrics.by_name.items()):
        if sample.targets is None or not isinstance(metric, str) or metric not in _CAUSES:
            continue
        classes = np.empty(0) if sample.classes is None else sample.classes[folds.weights > 0]
        every_class = np.unique(classes)
        cause_of = _CAUSES[metric]
        causes = [cause_of(sample.targets[rows], every_class) for rows in folds.held_out_rows()]
        lost = [fold for fold, cause in enumerate(causes) if cause]
        if not lost:
            continue
        problem = f"{name} is undefined on {_listed(lost)}{where}, as {causes[lost[0]]}"
        if place == 0 and len(lost) == folds.count:
            raise ValueError(f"{problem}. That leaves no fold to score. {_REMEDY}.")
        left = folds.count - len(lost)
        outcome = f"Its mean is over the other {left}" if left else "It has no mean"
        warn(f"{problem}. {outcome}. {_REMEDY}.")
        undefined[name] = np.array(causes) != ""
    return undefined


def _listed(folds: Iterable[int]) -> str:
    numbers = list(map(str, folds))
    if len(numbers) == 1:
        return f"fold {numbers[0]}"
    more = f" and {len(numbers) - _MOST_LISTED} more" if len(numbers) > _MOST_LISTED else ""
    return f"folds {', '.join(numbers[:_MOST_LISTED])}{more}"

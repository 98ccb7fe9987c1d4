"""From a study's lanes to a table of scores that has a winner, or to the reason why it has none."""

import dataclasses

import numpy as np

from jaxml.core.fit import ConvergenceWarning, Status, failed, stopped_short
from jaxml.core.warn import warn
from jaxml.experiment._by_target import TargetScores
from jaxml.experiment._result import SweepResult
from jaxml.experiment._scoring import Metrics
from jaxml.experiment._splits import Folds
from jaxml.experiment._study import Outcome, Study


def tabulated(
    study: Study,
    metrics: Metrics,
    outcome: Outcome,
    undefined: dict[str, np.ndarray],
    folds: slice = slice(None),
) -> SweepResult:
    """The scores on these folds, averaged over repeats. It has no fit and no parameters."""
    status = outcome.on_grid("status")[..., folds]

    def by_metric(field: str) -> dict[str, np.ndarray]:
        values = outcome.on_grid(field)
        each = np.moveaxis(values, -1, 0) if len(metrics.by_name) > 1 else [values]
        usable = [np.where(failed(status), np.nan, scores[..., folds]) for scores in each]
        return dict(zip(metrics.by_name, (x.mean(axis=-2) for x in usable), strict=True))

    train_scores = by_metric("train_score")[metrics.name]
    return _result(study, metrics, by_metric("score"), train_scores, status.max(axis=-2), undefined)


def tabulated_by_target(
    study: Study, metrics: Metrics, found: TargetScores, undefined: dict[str, np.ndarray]
) -> SweepResult:
    """The same, with a last axis of targets."""
    scores = dict(zip(metrics.by_name, found.scores, strict=True))
    for name, mask in undefined.items():
        scores[name][..., mask, :] = np.nan
    result = _result(study, metrics, scores, found.train_scores, found.status, {})
    return dataclasses.replace(result, undefined=undefined, per_target=True)


def tabulated_over_targets(
    study: Study, metrics: Metrics, found: TargetScores, undefined: dict[str, np.ndarray]
) -> SweepResult:
    """The scores of all targets together: the sum of their losses, or the mean of a metric."""

    def together(name: str, scores: np.ndarray) -> np.ndarray:
        return scores.sum(axis=-1) if metrics.by_name[name] == "loss" else scores.mean(axis=-1)

    scores = {x: together(x, each) for x, each in zip(metrics.by_name, found.scores, strict=True)}
    train_scores = together(metrics.name, found.train_scores)
    return _result(study, metrics, scores, train_scores, found.status.max(axis=-1), undefined)


def _result(
    study: Study,
    metrics: Metrics,
    scores: dict[str, np.ndarray],
    train_scores: np.ndarray,
    status: np.ndarray,
    undefined: dict[str, np.ndarray],
) -> SweepResult:
    for name, mask in undefined.items():
        scores[name][..., mask] = np.nan
    return SweepResult(
        scores=scores.pop(metrics.name),
        train_scores=train_scores,
        status=status,
        fit=None,
        params=None,
        values=tuple(study.axes.values()),
        names=tuple(study.axes),
        metric=metrics.name,
        higher_is_better=metrics.higher_is_better,
        other_scores=scores,
        undefined=undefined,
    )


def require_winner(
    study: Study, result: SweepResult, folds: Folds, first_fold: int = 0, where: str = ""
) -> None:
    """Refuse a result in which no setting can win, naming a fold and what went wrong there.

    The result's folds are those of ``folds`` from ``first_fold`` on.
    """
    if result.per_target:
        has_winner = result.can_win().reshape(-1, result.scores.shape[-1]).any(axis=0)
        target = int(has_winner.argmin())
        result = result.for_target(target)
        where += f" of target {target}"
    if result.can_win().any():
        return
    status = result.status[result.best_index]
    scores = result.scores[result.best_index]
    has_no_score = ~np.isfinite(scores) & ~result.undefined.get(result.metric, np.False_)
    fold = int((failed(status) | has_no_score).argmax())
    ending = Status(status[fold])
    place = first_fold + fold
    cause = fold_failure(study, result.best, result.metric, folds, place, ending, scores[fold])
    setting = f", with {result.best}" if result.best else ""
    raise ValueError(f"no setting can win. On fold {fold}{where}{setting}, {cause}.")


def fold_failure(
    study: Study,
    setting: dict[str, object],
    metric: str,
    folds: Folds,
    fold: int,
    status: Status,
    score: float,
) -> str:
    """Why a fold has no score. Bad input raises the model's own error."""
    [train], [test] = folds.weights_of(np.array([fold]))
    study.explain(setting, folds.weights * ((train > 0) | (test > 0)))
    if failed(status):
        return failure(study, setting, status, train)
    return f"{metric} is {score}{_why_not_finite(study, metric, train, test)}"


def failure(study: Study, setting: dict[str, object], status: Status, train: np.ndarray) -> str:
    """Why the fit to rows of these weights failed."""
    if status == Status.INVALID_INPUT:
        try:
            study.explain(setting, train)
        except ValueError as error:
            return f"the fit is refused: {str(error).removesuffix('.')}"
    return f"the fit ended as {status.name}: {status.advice}"


def warn_if_short(subject: str, status: np.ndarray) -> None:
    """Warn if any of these fits, one for each fold, stopped short."""
    if stopped_short(status).any():
        worst = Status(status.max())
        warn(
            f"{subject} ended as {worst.name} on {stopped_short(status).sum()} of {len(status)} "
            f"folds: {worst.advice}.",
            ConvergenceWarning,
        )


def _why_not_finite(study: Study, metric: str, train: np.ndarray, test: np.ndarray) -> str:
    classes = study.sample.classes
    if classes is not None:
        unseen = np.setdiff1d(classes[test > 0], classes[train > 0])
        if unseen.size:
            return f", as class {unseen[0]:g} is held out but has no training row"
        absent = np.setdiff1d(np.arange(classes.max() + 1), classes)
        if absent.size and metric == "roc_auc":
            return f", as no row at all is of class {absent[0]:g}; drop any unused category"
        is_binary_metric = metric in ("precision", "recall", "f1")
        if is_binary_metric and classes.max() > 1:
            return f", as there are more than two classes; use '{metric}_macro'"
    if metric.endswith("deviance"):
        return ", as it needs predictions above 0, and targets above 0 (or, for Poisson, at 0)"
    if metric in ("silhouette", "davies_bouldin"):
        return ", as it needs held-out rows in two or more clusters, and more rows than clusters"
    return f" on {np.count_nonzero(test)} held-out rows, although the fit did not fail"

"""Whether a cross-validated score is better than shuffled targets would get."""

import dataclasses
import numbers
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array

from jaxml.core.containers import STATIC, container
from jaxml.core.fit import ConvergenceWarning, Status, failed, stopped_short
from jaxml.core.spec import Options
from jaxml.core.types import TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment._choosing import fold_failure
from jaxml.experiment._draws import Permutations, as_draw_count, as_seed
from jaxml.experiment._failures import endings, status_names
from jaxml.experiment._folding import FoldsLike, Sample, read_folds
from jaxml.experiment._scoring import Metric, Metrics, Scorer
from jaxml.experiment._splits import Folds
from jaxml.experiment._study import Resources, Study
from jaxml.experiment._table import Table, as_dataframe
from jaxml.experiment._undefined import undefined_folds

if TYPE_CHECKING:
    import pandas

# Scores within this many roundings of each other tie, as equal accuracies must.
_TIE_ROUNDINGS = 16


@container("PermutationResult")
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class PermutationResult:
    """The outcome of :func:`permutation_test`.

    Attributes:
        scores: The mean over folds for the real targets, and then for each permutation, shape
            ``(n + 1,)``. It is NaN where a fit failed or a fold has no score.
        status: The worst :class:`jaxml.Status` among the folds of each.
    """

    scores: np.ndarray
    status: np.ndarray
    metric: str = dataclasses.field(metadata=STATIC)
    higher_is_better: bool = dataclasses.field(metadata=STATIC)

    @property
    def score(self) -> float:
        """That of the real targets."""
        return float(self.scores[0])

    @property
    def null(self) -> np.ndarray:
        """The scores of the permutations that did not fail, shape ``(n - n_failed,)``."""
        permuted = self.scores[1:]
        return permuted[~np.isnan(permuted)]

    @property
    def n_failed(self) -> int:
        """How many permutations are left out of ``null``."""
        return len(self.scores) - 1 - len(self.null)

    @property
    def p_value(self) -> float:
        """The share of scores that are at least as good as the real one, which counts itself."""
        gains = self.null.astype(float) - self.score
        if not self.higher_is_better:
            gains = -gains
        tie = _TIE_ROUNDINGS * float(np.finfo(self.scores.dtype).eps) * abs(self.score)
        return (1 + int(np.count_nonzero(gains >= -tie))) / (1 + len(gains))

    def to_dataframe(self) -> "pandas.DataFrame":
        """A pandas DataFrame, one row a permutation. Row 0 is for the real targets."""
        draws = np.arange(len(self.scores))
        columns = {"permutation": draws, "score": self.scores, "status": status_names(self.status)}
        return as_dataframe(Table(columns), indexed=True)

    def __repr__(self) -> str:
        lost = f", of which {self.n_failed:,} failed and are left out" if self.n_failed else ""
        row = {
            "metric": self.metric,
            "score": self.score,
            "null_mean": self.null.mean(),
            "null_std": self.null.std(),
            "p_value": self.p_value,
        }
        table = Table({name: np.array([value]) for name, value in row.items()})
        return f"{len(self.scores) - 1:,} permutations{lost}\n{table!r}"


def permutation_test(
    model: object,
    X: TableLike,
    y: VectorLike,
    *,
    key: Array,
    n: int = 999,
    cv: FoldsLike = 5,
    metric: str | Metric = "loss",
    options: Options | None = None,
    groups: VectorLike | None = None,
    higher_is_better: bool | None = None,
    memory_budget: float = 2**30,
    progress: bool | None = None,
    devices: Sequence[jax.Device] | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> PermutationResult:
    """Cross-validate on ``y`` and on ``n`` permutations of it, to test whether ``X`` predicts it.

    Args:
        key: Decides the permutations, and seeds the model if it takes a key.
        groups: Shape ``(rows,)``: labels. Targets then change places only within a group. A count
            of folds keeps groups whole too, unless there are fewer groups than folds.
        model, X, y, cv, metric, options, higher_is_better, memory_budget, progress, devices:
            As for :func:`jaxml.sweep`, with one metric.
        checkpoint: The same.

    >>> from jaxml.models import linear
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> print(permutation_test(linear, X, X[:, 0] ** 2, key=jax.random.key(0), n=99).p_value)
    0.01
    """
    resources = Resources(memory_budget, progress, devices, checkpoint)
    n = as_draw_count(n, least=1)
    seed = as_seed(key)
    metrics = Metrics.of(metric, higher_is_better)
    if len(metrics.by_name) > 1:
        raise ValueError("a permutation test takes one metric.")
    if y is None:
        raise ValueError("a permutation test shuffles y, so y cannot be None.")
    study = Study.of_one_setting(model, X, y, options, None, groups, key, metrics)
    sample = study.sample
    folds = _folds(cv, sample)
    is_scored = ~undefined_folds(metrics, sample, folds).get(
        metrics.name, np.zeros(folds.count, bool)
    )
    permutations = Permutations.of(folds, sample.targets, sample.classes, sample.groups, n, seed)
    _refuse_idle(study, metrics, permutations)

    scorer = Scorer.of(study.model, metrics, sample.classes, folds.weights)
    outcome = study.run(permutations, scorer, resources)
    status = outcome.by_fold("status").reshape(n + 1, folds.count)
    by_fold = outcome.by_fold("score").reshape(n + 1, folds.count)
    for fold in np.flatnonzero(failed(status[0]) | (is_scored & ~np.isfinite(by_fold[0]))).tolist():
        ending = Status(status[0, fold])
        cause = fold_failure(study, {}, metrics.name, folds, fold, ending, by_fold[0, fold])
        raise ValueError(f"y has no score to test. On fold {fold}, {cause}.")

    worst = status.max(axis=1)
    with np.errstate(invalid="ignore"):
        means = by_fold[:, is_scored].mean(axis=1, dtype=float)
    scores = np.where(failed(worst), np.nan, means).astype(np.result_type(by_fold, np.float32))
    result = PermutationResult(scores, worst, metrics.name, metrics.higher_is_better)
    _report(result)
    return result


def _folds(cv: FoldsLike, sample: Sample) -> Folds:
    if isinstance(cv, numbers.Integral) and sample.groups is not None:
        has_few_groups = sample.groups.max() + 1 < cv
        if has_few_groups:
            sample = sample._replace(groups=None)
    return read_folds(cv, sample)


def _refuse_idle(study: Study, metrics: Metrics, permutations: Permutations) -> None:
    if metrics.name == "loss" and not study.model.targets(study.sample.targets):
        raise ValueError("this model never sees y, so its loss cannot depend on it. Pass a metric.")
    if not permutations.changes_nothing:
        return
    if permutations.groups is None:
        raise ValueError("y is the same in every row, so no permutation changes it.")
    raise ValueError(
        "y is the same all through each group, so no permutation within groups changes it. To "
        "test a target that belongs to whole groups, make one row of each group."
    )


def _report(result: PermutationResult) -> None:
    n = len(result.scores) - 1
    if result.n_failed:
        lost = result.status[np.isnan(result.scores)]
        problem = f"{len(lost):,} of {n:,} permutations have no score ({endings(lost)})"
        if not failed(lost).all():
            problem += f", as {result.metric} is undefined on a fold. Use stratified folds"
        if result.n_failed == n:
            raise ValueError(f"{problem}.")
        warn(f"permutation_test: {problem}. They are left out.", ConvergenceWarning)
    short = result.status[stopped_short(result.status)]
    if short.size:
        warn(
            f"permutation_test: a fit stopped short for {len(short):,} of {n + 1:,} orders of y "
            f"({endings(short)}), and is scored as it stands: {Status(short.max()).advice}.",
            ConvergenceWarning,
        )

"""What a sweep found, as arrays, as text and as a DataFrame."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from jaxml.core.containers import STATIC, container
from jaxml.core.extras import require
from jaxml.core.fit import Fit, Status, failed
from jaxml.core.text import aligned_lines, cell_text
from jaxml.core.types import PyTree

if TYPE_CHECKING:
    import pandas

_MOST_PRINTED = 20


@container("SweepResult")
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SweepResult:
    """The outcome of :func:`jaxml.sweep`. Arrays are NumPy's, with axes in the order of ``grid``.

    Attributes:
        scores: Held-out scores, shape ``(*grid, folds)``, averaged over repeats. NaN for a lane
            that diverged or was invalid, and on a fold where the metric is undefined.
        train_scores: The same on the training rows.
        status: Each lane's :class:`jaxml.Status`, the worst over repeats, of the same shape.
        fit: The best setting fitted on all rows, or None without ``refit``.
        params: With ``keep_params``, every lane's parameters, with the leading axes
            ``(*grid, folds)`` and then repeats, if several. If static options make their shapes
            differ, it is instead an object array, of shape ``grid``, of each setting's.
        values, names: The grid; see ``axes``.
        metric, higher_is_better: What the scores are.
        other_scores: The held-out scores of any further metrics, by name.
        undefined: For each metric that is undefined on some folds, which they are, shape
            ``(folds,)``. Means leave them out.
    """

    scores: np.ndarray
    train_scores: np.ndarray
    status: np.ndarray
    fit: Fit | None
    params: PyTree
    values: tuple[list[PyTree], ...]
    names: tuple[str, ...] = dataclasses.field(metadata=STATIC)
    metric: str = dataclasses.field(metadata=STATIC)
    higher_is_better: bool = dataclasses.field(metadata=STATIC)
    other_scores: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    undefined: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def axes(self) -> dict[str, list[PyTree]]:
        """Each swept option's values."""
        return dict(zip(self.names, self.values, strict=True))

    @property
    def mean_scores(self) -> np.ndarray:
        """The mean over folds, shape ``grid``. It is NaN if any of the setting's lanes failed."""
        return self._mean(self.metric)

    @property
    def scores_by_metric(self) -> dict[str, np.ndarray]:
        """Every metric's held-out scores, each of shape ``(*grid, folds)``."""
        return {self.metric: self.scores, **self.other_scores}

    @property
    def mean_scores_by_metric(self) -> dict[str, np.ndarray]:
        """Their means over folds, each of shape ``grid``."""
        return {name: self._mean(name) for name in self.scores_by_metric}

    @property
    def best_index(self) -> tuple[int, ...]:
        """The winner's place in the grid. Ties go to the first."""
        return tuple(map(int, np.unravel_index(self._ranking()[0], self.scores.shape[:-1])))

    @property
    def best(self) -> dict[str, PyTree]:
        """The winning value of each swept option."""
        return {n: v[i] for n, v, i in zip(self.names, self.values, self.best_index, strict=True)}

    @property
    def best_score(self) -> float:
        """The winner's mean held-out score."""
        return float(self.mean_scores[self.best_index])

    def can_win(self) -> np.ndarray:
        """Which settings have a finite score and no failed lane, shape ``grid``."""
        return np.isfinite(self.mean_scores) & ~failed(self.status).any(axis=-1)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A pandas DataFrame, one row a setting: its options, a summary and each fold's score."""
        require("pandas")
        import pandas

        by_fold = self.scores.reshape(-1, self.scores.shape[-1]).T
        folds = {f"fold_{i}": scores for i, scores in enumerate(by_fold)}
        return pandas.DataFrame(self._columns(np.arange(by_fold.shape[1])) | folds)

    def __repr__(self) -> str:
        ranking = self._ranking()
        shown = np.sort(ranking[:_MOST_PRINTED])
        columns = [[name, *map(cell_text, values)] for name, values in self._columns(shown).items()]
        marks = [" ", *("*" if setting == ranking[0] else " " for setting in shown)]
        lines = aligned_lines(list(zip(marks, *columns, strict=True)))
        better = "higher" if self.higher_is_better else "lower"
        title = (
            f"{len(ranking)} settings x {self.scores.shape[-1]} folds, "
            f"scored by {self.metric} ({better} is better, * is best)"
        )
        if len(shown) < len(ranking):
            lost = np.count_nonzero(~self.can_win())
            lines.append(f"The best {len(shown)} are shown; to_dataframe() has all. {lost} failed.")
        return "\n".join([title, *lines])

    def _defined(self, metric: str) -> np.ndarray:
        """Its scores, on the folds where it is defined."""
        scores = self.scores_by_metric[metric]
        return scores[..., ~self.undefined[metric]] if metric in self.undefined else scores

    def _mean(self, metric: str) -> np.ndarray:
        scores = self._defined(metric)
        with np.errstate(invalid="ignore"):
            return np.asarray(scores.sum(axis=-1, dtype=np.float64) / scores.shape[-1])

    def _ranking(self) -> np.ndarray:
        costs = -self.mean_scores if self.higher_is_better else self.mean_scores
        return np.argsort(np.where(self.can_win(), costs, np.inf).ravel(), kind="stable")

    def _columns(self, settings: np.ndarray) -> dict[str, PyTree]:
        places = np.unravel_index(settings, self.scores.shape[:-1] or (1,))
        scores, train_scores, status = (
            x.reshape(-1, x.shape[-1])[settings]
            for x in (self._defined(self.metric), self.train_scores, self.status)
        )
        axes = zip(self.names, self.values, places, strict=False)
        with np.errstate(invalid="ignore"):
            return {name: [values[i] for i in place] for name, values, place in axes} | {
                "mean_score": scores.mean(axis=1, dtype=np.float64),
                "std_score": scores.std(axis=1, dtype=np.float64),
                "mean_train_score": train_scores.mean(axis=1, dtype=np.float64),
                **{f"mean_{x}": self._mean(x).ravel()[settings] for x in self.other_scores},
                "status": [Status(code).name for code in status.max(axis=1)],
            }

"""What a sweep found, as arrays, as text and as a DataFrame."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxml.core.containers import STATIC, container
from jaxml.core.extras import require
from jaxml.core.fit import Fit, Status, failed
from jaxml.core.inputs import as_index
from jaxml.core.text import aligned_lines, cell_text
from jaxml.core.types import PyTree
from jaxml.experiment import _simplest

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
        per_target: Whether each target chose for itself. Every array of scores or statuses then
            has a last axis of targets, and so do the winner's place, values and score.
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
    per_target: bool = dataclasses.field(default=False, metadata=STATIC)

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
    def best_index(self) -> tuple[PyTree, ...]:
        """The winner's place in the grid. Ties go to the first."""
        return self._place(self._costs().argmin(axis=0))

    @property
    def best(self) -> dict[str, PyTree]:
        """The winning value of each swept option."""
        return self._setting(self.best_index)

    @property
    def best_score(self) -> PyTree:
        """The winner's mean held-out score."""
        scores = self._of_winners(self.mean_scores)
        return scores if self.per_target else float(scores[0])

    def one_standard_error(self, simpler: Mapping[str, str] | None = None) -> dict[str, PyTree]:
        """The simplest setting whose mean score is within one standard error of the winner's.

        That error is of the winner's mean over the folds on which the metric is defined.

        Args:
            simpler: The options that may move, each with ``"larger"`` or ``"smaller"`` for the
                way that is simpler. The first counts most, and the options left out keep the
                winner's values. By default a larger ``l1`` is simpler, and then a larger ``lam``.
        """
        moving = _simplest.directions(self.names, simpler)
        scores = self._of_winners(self._defined(self.metric)).astype(np.float64)
        folds = scores.shape[-1]
        if folds < 2:
            raise ValueError("a standard error needs scores on two or more folds, not one.")
        standard_error = scores.std(axis=-1, ddof=1) / math.sqrt(folds)
        costs = self._costs()
        is_candidate = costs <= costs.min(axis=0) + standard_error
        places = np.unravel_index(np.arange(len(costs)), self._grid_shape)
        for name, place, best in zip(self.names, places, self.best_index, strict=True):
            if name not in moving:
                is_candidate &= place[:, None] == best
        order = _simplest.simplest_first(self.axes, moving)
        return self._setting(self._place(order[is_candidate[order].argmax(axis=0)]))

    def for_target(self, target: int) -> "SweepResult":
        """One target's scores as a sweep of their own, such as to plot. It has no fit."""
        if not self.per_target:
            raise ValueError("this sweep scored all targets together. Pass per_target=True to it.")
        place = as_index("target", target, self.scores.shape[-1])
        return self._with_arrays(lambda x: x[..., place])

    def can_win(self) -> np.ndarray:
        """Which settings have a finite score and no failed lane, shape ``grid``."""
        return np.isfinite(self.mean_scores) & ~failed(self._folds_last(self.status)).any(axis=-1)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A pandas DataFrame, one row a setting: its options, a summary and each fold's score.

        With ``per_target`` there is a row for each setting and target.
        """
        require("pandas")
        import pandas

        if self.per_target:
            targets = list(range(self.scores.shape[-1]))
            axes = {"names": (*self.names, "target"), "values": (*self.values, targets)}
            return self._with_arrays(self._folds_last, **axes).to_dataframe()
        by_fold = self.scores.reshape(-1, self.scores.shape[-1]).T
        folds = {f"fold_{i}": scores for i, scores in enumerate(by_fold)}
        return pandas.DataFrame(self._columns(np.arange(by_fold.shape[1])) | folds)

    def __repr__(self) -> str:
        if self.per_target:
            return self._text_by_target()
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

    def _text_by_target(self) -> str:
        *_, folds, targets = self.scores.shape
        costs = self._costs()
        chosen = np.bincount(costs.argmin(axis=0), minlength=len(costs))
        shown = np.sort(np.argsort(-chosen, kind="stable")[:_MOST_PRINTED])
        table = self._with_arrays(lambda x: x.max(axis=-1) if x is self.status else x.mean(axis=-1))
        cells = table._columns(shown) | {"targets": chosen[shown].tolist()}
        columns = [[name, *map(cell_text, values)] for name, values in cells.items()]
        better = "higher" if self.higher_is_better else "lower"
        lines = [
            f"{len(costs)} settings x {folds} folds x {targets} targets, "
            f"scored by {self.metric} ({better} is better)",
            *aligned_lines(list(zip(*columns, strict=True))),
            "Scores are means over the targets, and the last column counts those that chose each.",
        ]
        if len(shown) < len(costs):
            lines.append(f"The {len(shown)} most chosen are shown; to_dataframe() has all.")
        return "\n".join(lines)

    def _with_arrays(
        self, change: Callable[[np.ndarray], np.ndarray], **fields: PyTree
    ) -> "SweepResult":
        """A result with no axis of targets, from ``change`` of each array that has one."""
        return dataclasses.replace(
            self,
            scores=change(self.scores),
            train_scores=change(self.train_scores),
            status=change(self.status),
            other_scores={name: change(x) for name, x in self.other_scores.items()},
            fit=None,
            params=None,
            per_target=False,
            **fields,
        )

    @property
    def _grid_shape(self) -> tuple[int, ...]:
        return self.scores.shape[: -2 if self.per_target else -1]

    def _folds_last(self, array: np.ndarray) -> np.ndarray:
        return array.swapaxes(-1, -2) if self.per_target else array

    def _costs(self) -> np.ndarray:
        """Shape ``(settings, targets)`` or ``(settings, 1)``; infinite for one that cannot win."""
        costs = -self.mean_scores if self.higher_is_better else self.mean_scores
        return np.where(self.can_win(), costs, np.inf).reshape(math.prod(self._grid_shape), -1)

    def _of_winners(self, array: np.ndarray) -> np.ndarray:
        """The entry for each column of ``_costs``, of an array with the axes of the mean scores."""
        costs = self._costs()
        further_axes = array.shape[len(self._grid_shape) + (1 if self.per_target else 0) :]
        by_setting = array.reshape(*costs.shape, *further_axes)
        return by_setting[costs.argmin(axis=0), np.arange(costs.shape[1])]

    def _place(self, settings: np.ndarray) -> tuple[PyTree, ...]:
        """In the grid, of a setting for each column of ``_costs``."""
        places = np.unravel_index(settings, self._grid_shape) if self._grid_shape else ()
        return places if self.per_target else tuple(int(place[0]) for place in places)

    def _setting(self, place: tuple[PyTree, ...]) -> dict[str, PyTree]:
        axes = zip(self.names, self.values, place, strict=True)
        if not self.per_target:
            return {name: values[i] for name, values, i in axes}
        # Values that differ by column are laid out like coef, with the targets last.
        return {name: np.stack(np.broadcast_arrays(*v), axis=-1)[..., i] for name, v, i in axes}

    def _defined(self, metric: str) -> np.ndarray:
        """Its scores, on the folds where it is defined, which come last."""
        scores = self._folds_last(self.scores_by_metric[metric])
        return scores[..., ~self.undefined[metric]] if metric in self.undefined else scores

    def _mean(self, metric: str) -> np.ndarray:
        scores = self._defined(metric)
        with np.errstate(invalid="ignore"):
            return np.asarray(scores.sum(axis=-1, dtype=np.float64) / scores.shape[-1])

    def _ranking(self) -> np.ndarray:
        return np.argsort(self._costs().ravel(), kind="stable")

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

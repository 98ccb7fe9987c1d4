"""What nested cross-validation found, for one model or for several side by side."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxml.core.containers import STATIC, container
from jaxml.core.extras import require
from jaxml.core.fit import Status
from jaxml.core.text import aligned_lines, cell_text
from jaxml.core.types import PyTree, ScalarLike
from jaxml.core.warn import warn
from jaxml.experiment._result import SweepResult
from jaxml.experiment._table import Table
from jaxml.metrics import Interval, mean_interval

if TYPE_CHECKING:
    import pandas

_MOST_PRINTED = 20


@container("NestedResult")
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class NestedResult:
    """The outcome of :func:`nested`.

    Attributes:
        scores_by_metric: Each outer fold's score under the setting that it chose, shape
            ``(folds,)``. It is NaN where a metric is undefined.
        status: The :class:`jaxml.Status` of those fits.
        inner: Each outer fold's own sweep.
        metric: The one that chose.
        test_rows, loss_of: A digest of the outer folds, and the model's name. With them
            :func:`compare` tells which results can be compared.
    """

    scores_by_metric: dict[str, np.ndarray]
    status: np.ndarray
    inner: tuple[SweepResult, ...]
    metric: str = dataclasses.field(metadata=STATIC)
    test_rows: str = dataclasses.field(default="", metadata=STATIC)
    loss_of: str = dataclasses.field(default="", metadata=STATIC)

    @property
    def scores(self) -> np.ndarray:
        """Those of the first metric, shape ``(folds,)``."""
        return self.scores_by_metric[self.metric]

    @property
    def mean_score(self) -> float:
        """Their mean."""
        return self._mean(self.metric)

    @property
    def best(self) -> list[dict[str, PyTree]]:
        """The setting that each outer fold chose."""
        return [sweep.best for sweep in self.inner]

    def interval(self, metric: str | None = None, *, confidence: ScalarLike = 0.95) -> Interval:
        """The mean score and its t interval, as scalars.

        Folds share training rows, so the interval is somewhat too narrow.
        """
        return mean_interval(self._defined(metric or self.metric), confidence=confidence)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A pandas DataFrame, one row an outer fold: its chosen options and its scores."""
        require("pandas")
        import pandas

        return pandas.DataFrame(self._columns())

    def __repr__(self) -> str:
        columns = [
            [name, *map(cell_text, x[:_MOST_PRINTED])] for name, x in self._columns().items()
        ]
        lines = aligned_lines(list(zip(*columns, strict=True)))
        if len(self.inner) > _MOST_PRINTED:
            lines.append(f"The first {_MOST_PRINTED} are shown; to_dataframe() has all.")
        title = f"{len(self.inner)} outer folds, with a mean {self.metric} of {self.mean_score:.6g}"
        return "\n".join([title, *lines])

    def _defined(self, metric: str) -> np.ndarray:
        if metric not in self.scores_by_metric:
            raise ValueError(f"the scores are {', '.join(self.scores_by_metric)}, not {metric!r}.")
        scores = self.scores_by_metric[metric].astype(float)
        return scores[~np.isnan(scores)]

    def _mean(self, metric: str) -> float:
        scores = self._defined(metric)
        return float(scores.mean()) if scores.size else np.nan

    def _columns(self) -> dict[str, list[PyTree]]:
        chosen = self.best
        return {
            "fold": list(range(len(chosen))),
            **{name: [setting[name] for setting in chosen] for name in chosen[0]},
            **{name: scores.tolist() for name, scores in self.scores_by_metric.items()},
            "status": [Status(code).name for code in self.status],
        }


def compare(results: Mapping[str, NestedResult], *, confidence: ScalarLike = 0.95) -> Table:
    """Named results of :func:`nested`, with the best first.

    The columns, of shape ``(models,)``, are ``model``, the mean of the first metric under its own
    name, its interval from ``low`` to ``high``, and the means of any other metrics.
    """
    if not isinstance(results, Mapping) or not results:
        raise ValueError("results must be a dict of names and results of nested.")
    for name, result in results.items():
        if not isinstance(result, NestedResult):
            raise ValueError(
                f"results[{name!r}] is a {type(result).__name__}. Pass results of nested, since a "
                "sweep's best score favours the model with the most settings."
            )
    first = next(iter(results.values()))
    for name, result in results.items():
        same_metrics = result.scores_by_metric.keys() == first.scores_by_metric.keys()
        if result.metric != first.metric or not same_metrics:
            raise ValueError(f"results[{name!r}] has other metrics than the first result.")
        if first.metric == "loss" and result.loss_of != first.loss_of:
            raise ValueError(
                f"the loss of {first.loss_of} and that of {result.loss_of} may measure different "
                "things. Give nested a metric, such as 'log_loss', 'accuracy' or 'r2'."
            )
        if result.test_rows != first.test_rows:
            warn(f"results[{name!r}] was scored on other folds or rows than the first result.")

    def means(metric: str) -> np.ndarray:
        return np.array([result._mean(metric) for result in results.values()])

    intervals = [result.interval(confidence=confidence) for result in results.values()]
    table = {
        "model": np.fromiter(results, object),
        first.metric: means(first.metric),
        "low": np.array([interval.low for interval in intervals], float),
        "high": np.array([interval.high for interval in intervals], float),
    }
    table |= {name: means(name) for name in first.scores_by_metric if name != first.metric}
    scores = table[first.metric]
    order = np.argsort(-scores if first.inner[0].higher_is_better else scores, kind="stable")
    return Table({name: column[order] for name, column in table.items()})

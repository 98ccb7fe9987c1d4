"""A statistic over resamples: its standard errors and intervals."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxml.core.columns import ColumnNames
from jaxml.core.containers import STATIC, container, keeping_names
from jaxml.core.inputs import as_choice, as_confidence
from jaxml.core.types import PyTree
from jaxml.experiment._entries import Entries
from jaxml.experiment._table import Table, as_dataframe, head_lines

if TYPE_CHECKING:
    import pandas

_MOST_PRINTED = 40


class Bounds(NamedTuple):
    """The ends of intervals, each shaped like the statistic."""

    low: PyTree
    high: PyTree


@container("BootstrapResult")
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class BootstrapResult:
    """The outcome of :func:`bootstrap`.

    Attributes:
        estimate: The statistic of the fit to all rows.
        values: That of each resample that did not fail: every leaf has a first axis of them.
        jackknife: The same for the fits that each leave out a part of the rows. BCa needs them.
        status: The :class:`jaxml.Status` of every resample, shape ``(n,)``.
        columns: The names of the table's columns, for those of the parameters.
    """

    estimate: PyTree
    values: PyTree
    jackknife: PyTree
    status: np.ndarray
    columns: ColumnNames | None = dataclasses.field(default=None, metadata=STATIC)

    @property
    def n_failed(self) -> int:
        """How many resamples are left out of ``values``."""
        return len(self.status) - len(jax.tree.leaves(self.values)[0])

    @property
    def mean(self) -> PyTree:
        """The mean over resamples, shaped like the statistic."""
        return self._each_leaf(lambda _, values, __: values.mean(axis=0))

    @property
    def standard_error(self) -> PyTree:
        """The standard deviation over resamples, shaped like the statistic."""
        return self._each_leaf(lambda _, values, __: values.std(axis=0, ddof=1))

    def interval(self, confidence: float = 0.95, *, method: str = "percentile") -> Bounds:
        """``(low, high)``, each shaped like the statistic.

        ``method`` is ``"percentile"``, or ``"bca"``, which corrects for bias and skew. BCa is NaN
        for an estimate that lies outside all the resamples' values.
        """
        tail = (1 - as_confidence(confidence)) / 2
        spelling = method.lower() if isinstance(method, str) else method
        corrects = as_choice("method", spelling, ("percentile", "bca")) == "bca"

        def end(level: float) -> PyTree:
            def of_leaf(estimate: np.ndarray, values: np.ndarray, left: np.ndarray) -> np.ndarray:
                levels = _bca_levels(level, estimate, values, left) if corrects else level
                return _quantiles(values, np.broadcast_to(levels, estimate.shape))

            return self._each_leaf(of_leaf)

        return Bounds(end(tail), end(1 - tail))

    def table(self, confidence: float = 0.95, *, method: str = "percentile") -> Table:
        """Columns of shape ``(entries,)``. Of a linear model, only the coefficients are shown."""
        entries = Entries.of(self.estimate, self.columns)
        low, high = self.interval(confidence, method=method)
        return Table(
            name=np.array(entries.names, object),
            estimate=entries.pick(self.estimate),
            mean=entries.pick(self.mean),
            standard_error=entries.pick(self.standard_error),
            low=entries.pick(low),
            high=entries.pick(high),
        )

    def to_dataframe(
        self, confidence: float = 0.95, *, method: str = "percentile"
    ) -> "pandas.DataFrame":
        """:meth:`table` as a pandas DataFrame, indexed by name."""
        return as_dataframe(self.table(confidence, method=method), indexed=True)

    def __repr__(self) -> str:
        lost = f", of which {self.n_failed:,} failed and are left out" if self.n_failed else ""
        title = f"{len(self.status):,} resamples{lost}; 95% percentile intervals"
        return "\n".join([title, *head_lines(self.table(), _MOST_PRINTED)])

    def _each_leaf(self, function: Callable[..., np.ndarray]) -> PyTree:
        def in_float64(*leaves: np.ndarray) -> np.ndarray:
            # An entry that is not finite in the estimate is NaN throughout.
            with np.errstate(invalid="ignore", divide="ignore"):
                return function(*(np.asarray(leaf, float) for leaf in leaves))

        found = jax.tree.map(in_float64, self.estimate, self.values, self.jackknife)
        return keeping_names(found, self.estimate)


def _quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """As ``np.quantile`` along the first axis, with a level for each entry."""
    ordered = np.sort(values, axis=0)
    place = np.nan_to_num(levels) * (len(values) - 1)
    before = np.minimum(np.floor(place), len(values) - 2).astype(int)
    below, above = np.take_along_axis(ordered, np.stack([before, before + 1]), axis=0)
    return np.where(np.isnan(levels), np.nan, below + (place - before) * (above - below))[()]


def _bca_levels(
    level: float, estimate: np.ndarray, values: np.ndarray, jackknife: np.ndarray
) -> np.ndarray:
    """Efron's (1987) levels, at which to read the resamples in the place of ``level``."""
    from scipy.special import ndtr, ndtri

    if len(jackknife) < 2:
        raise ValueError("BCa needs the jackknife, whose fits failed. Use method='percentile'.")
    share_below = (np.mean(values < estimate, axis=0) + np.mean(values <= estimate, axis=0)) / 2
    bias = ndtri(share_below)
    influence = jackknife.mean(axis=0) - jackknife
    spread = np.sum(influence**2, axis=0) ** 1.5
    acceleration = np.where(spread > 0, np.sum(influence**3, axis=0) / (6 * spread), 0)
    shifted = bias + ndtri(level)
    return ndtr(bias + shifted / (1 - acceleration * shifted))

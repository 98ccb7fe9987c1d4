"""The bootstrap of any statistic of any fit."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.columns import ColumnNames, Header, column_label, column_names
from jaxml.core.containers import keeping_names
from jaxml.core.fit import ConvergenceWarning, Fit, Status, failed
from jaxml.core.sparse.reading import on_host
from jaxml.core.sparse.table import is_sparse
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment._bootstrap_result import BootstrapResult
from jaxml.experiment._choosing import failure
from jaxml.experiment._contract import Model
from jaxml.experiment._draws import Resamples, as_draw_count, as_seed
from jaxml.experiment._failures import endings
from jaxml.experiment._splits import FoldRows
from jaxml.experiment._study import Resources, Study

# Past this many rows, fewer than one resample in a thousand lacks them all.
_RARE = 6


@dataclasses.dataclass(frozen=True)
class _Statistic:
    """A function of each lane's fit, in the place of a score."""

    function: Callable[[PyTree], PyTree] | None
    model: Model
    columns: ColumnNames | None
    is_loss: ClassVar[bool] = False
    ignores_padding: ClassVar[bool] = True

    def identity(self) -> object:
        return self.function

    def of_fold(self, fit: Fit, rows: FoldRows) -> tuple[None, PyTree]:
        if self.function is None:
            return None, fit.params
        # With its names, a fit matches the columns of a DataFrame that the statistic asks about.
        params = self.model.named(fit.params, Header(self.columns) if self.columns else ())
        value = _applied(self.function, dataclasses.replace(fit, params=params))
        if not jax.tree.leaves(value):
            raise ValueError(f"statistic must return one or more numbers, not {value!r}.")
        return None, jax.tree.map(jnp.asarray, value)


def _applied(function: Callable[[PyTree], PyTree], fit: Fit) -> PyTree:
    try:
        return function(fit.params)
    except AttributeError as error:
        wants_fit = error.obj is fit.params and hasattr(fit, error.name or "")
        if not wants_fit:
            raise
    return function(fit)


def bootstrap(
    model: object,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    key: Array,
    n: int = 1000,
    statistic: Callable[[PyTree], PyTree] | None = None,
    options: Options | None = None,
    groups: VectorLike | None = None,
    weights: VectorLike | None = None,
    memory_budget: float = 2**30,
    progress: bool | None = None,
    devices: Sequence[jax.Device] | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> BootstrapResult:
    """Refit on ``n`` resamples of the rows, drawn with replacement, and see how a statistic varies.

    A resample whose fit fails or stops short, or whose statistic is not finite, is counted and
    left out, with a warning.

    Args:
        key: Decides the resamples, and seeds the model if it takes a key.
        statistic: JAX code from the parameters to any pytree of numbers; by default, the parameters
            themselves. If it reads ``.params``, ``.loss`` or ``.info``, it is given the whole fit.
        groups: Shape ``(rows,)``: labels. Whole groups are then drawn, in the place of rows.
        weights: Shape ``(rows,)``. A row keeps its weight each time that it is drawn.
        model, X, y, options, memory_budget, progress, devices, checkpoint: As for
            :func:`jaxml.sweep`.

    >>> from jaxml.models import linear
    >>> X = np.linspace(0, 1, 100)[:, None]
    >>> y = 3 * X[:, 0] + np.sin(100 * X[:, 0])
    >>> low, high = bootstrap(linear, X, y, key=jax.random.key(0)).interval()
    >>> print(low.coef < 3, high.coef > 3)
    [ True] [ True]
    """
    resources = Resources(memory_budget, progress, devices, checkpoint)
    n = as_draw_count(n, least=2)
    seed = as_seed(key)
    if statistic is not None and not callable(statistic):
        raise ValueError(f"statistic must be a function of the parameters, not {statistic!r}.")
    study = Study.of_one_setting(model, X, y, options, weights, groups, key)
    if statistic is None:
        _warn_if_incomparable(study)
    resamples = Resamples.of(study.sample.weights, study.sample.groups, n, seed)
    _warn_of_rare_columns(study, resamples)
    measure = _Statistic(statistic, study.model, column_names(X) if statistic else None)
    [outcome] = study.run_each([resamples], measure, resources, whole_fits=True)
    status = outcome.by_fold("status")
    values = outcome.by_fold("score")
    _judge_estimate(study, Status(status[0]))

    is_kept = (status <= Status.COMPLETED) & _are_finite(values)
    lanes = np.arange(resamples.count)
    is_resample = (lanes >= 1) & (lanes <= n)
    if (is_resample & ~is_kept).any():
        _report_losses(study, resamples, status, lanes[is_resample & ~is_kept])

    estimate = jax.tree.map(lambda leaf: leaf[0], values)
    if statistic is None:
        estimate = study.model.named(estimate, X)

    def of_lanes(wanted: np.ndarray) -> PyTree:
        return keeping_names(jax.tree.map(lambda leaf: leaf[wanted & is_kept], values), estimate)

    return BootstrapResult(
        estimate=estimate,
        values=of_lanes(is_resample),
        jackknife=of_lanes(lanes > n),
        status=status[is_resample],
        columns=column_names(X) if statistic is None and study.model.specs == [None] else None,
    )


def _warn_if_incomparable(study: Study) -> None:
    for spec in filter(None, study.model.specs):
        if spec.arbitrary:
            warn(
                f"in {spec.name}, {spec.arbitrary} may change from fit to fit, so the spread of "
                "its parameters can mislead. Pass a statistic, such as predictions or the loss."
            )


def _warn_of_rare_columns(study: Study, resamples: Resamples) -> None:
    """A regression gives 0 for a column that a resample leaves constant, and does not fail."""
    spec = study.model.specs[-1]
    options = study.model.with_defaults(study.fixed)
    is_lasso = any(name.rpartition(".")[2] == "l1" and np.any(x) for name, x in options.items())
    if spec is None or "l1" not in spec.options or is_lasso:
        return
    encoder = study.model.chain and study.model.chain.encoder
    weighted = np.flatnonzero(resamples.weights)
    units = resamples.unit_of_row[weighted]
    for column, cells in _columns_to_search(on_host(study.sample.table), weighted, units):
        cells = cells[weighted]
        if encoder and encoder.n_categories[column]:
            kinds = [cells == code for code in np.unique(cells[np.isfinite(cells)])]
        else:
            kinds = [cells != np.median(cells[:: 1 + len(cells) // 64])]
        counts = [np.count_nonzero(np.bincount(units[rows])) for rows in kinds]
        fewest = min(filter(None, counts), default=0)
        if 0 < fewest <= _RARE and 2 * fewest < len(resamples.part_of_unit):
            source = Header(encoder.columns) if encoder else study.X
            warn(
                f"bootstrap: {column_label(source, column)} has a value or category that only "
                f"{fewest} of the rows or groups show. About {np.exp(-fewest):.1%} of resamples "
                "lack it, and its coefficient there is arbitrary, so its interval does not hold."
            )
            return


def _judge_estimate(study: Study, status: Status) -> None:
    weights = study.sample.weights
    if failed(status):
        study.explain({}, weights)
        raise ValueError(f"on all the rows, {failure(study, {}, status, weights)}.")
    if status > Status.COMPLETED:
        # Only a direct call warns of what went wrong.
        study.fit_one({}, weights)


def _are_finite(values: PyTree) -> np.ndarray:
    """For each lane. An entry that is not finite for all the rows, in lane 0, does not count."""
    is_finite = [np.isfinite(leaf).reshape(len(leaf), -1) for leaf in jax.tree.leaves(values)]
    return np.all([(each | ~each[0]).all(axis=1) for each in is_finite], axis=0)


def _report_losses(
    study: Study, resamples: Resamples, status: np.ndarray, lost: np.ndarray
) -> None:
    worst = int(lost[status[lost].argmax()])
    cause = "the statistic is not finite"
    if status[worst] > Status.COMPLETED:
        [weights] = resamples.rows_of(range(worst, worst + 1)).train
        cause = failure(study, {}, Status(status[worst]), weights)
    count = f"{len(lost):,} of {resamples.n:,} resamples"
    if resamples.n - len(lost) < 2:
        raise ValueError(f"{count} failed ({endings(status[lost])}). In one, {cause}.")
    warn(
        f"bootstrap: {count} are left out ({endings(status[lost])}). They may be the extreme "
        f"ones, which would make the intervals too narrow. In one, {cause}.",
        ConvergenceWarning,
    )


def _columns_to_search(
    table: PyTree, weighted: np.ndarray, units: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Each column with its cells. Of a sparse table, those that are nearly empty or nearly full."""
    if not is_sparse(table):
        yield from enumerate(table.T)
        return
    entries = table[weighted].tocoo()
    _, columns = np.unique(np.stack([units[entries.row], entries.col]), axis=1)
    units_shown = np.bincount(columns, minlength=table.shape[1])
    is_rare = (units_shown > 0) & (units_shown <= _RARE)
    is_common = 2 * np.bincount(entries.col, minlength=table.shape[1]) > len(weighted)
    by_column = table.tocsc()
    for column in np.flatnonzero(is_rare | is_common).tolist():
        yield column, by_column[:, [column]].toarray().ravel()

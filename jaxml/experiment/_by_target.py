"""Scoring every setting for each target, a block of targets at a time within the memory budget.

If the swept option declares a quick path, that scores first. The targets that it leaves with a NaN
then run as the lanes of an ordinary study.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator

import jax
import numpy as np

from jaxml.core import padding, programs
from jaxml.core.fit import failed
from jaxml.core.host_memory import aligned
from jaxml.core.options import Start
from jaxml.core.sparse.table import is_sparse
from jaxml.core.types import PyTree
from jaxml.experiment._scoring import FROM_SQUARES, Metrics, TargetScorer
from jaxml.experiment._splits import Folds
from jaxml.experiment._study import Outcome, Resources, Study, progress_bar
from jaxml.experiment._target_options import last_step_options, options_for, target_options
from jaxml.storage.checkpoint import Checkpoint

# The work on a block of y takes up to about this many times its size.
_COPIES_OF_A_BLOCK = 64
_FEWEST_IN_A_BLOCK = 64
# A quick path keeps a few matrices of columns by columns for every fold.
_MATRICES_A_FOLD = 8


@dataclasses.dataclass(frozen=True)
class TargetScores:
    """Arrays whose last axes are ``(folds, targets)``, filled in as blocks finish.

    Attributes:
        scores: Held out, with the leading axes ``(metrics, *grid)``.
        train_scores, status: With those of the grid. The first is of the metric that chooses.
        done: Which targets are known, shape ``(targets,)``.
    """

    scores: np.ndarray
    train_scores: np.ndarray
    status: np.ndarray
    done: np.ndarray

    @classmethod
    def blank(cls, study: Study, folds: Folds, metrics: Metrics) -> "TargetScores":
        """With no target done."""
        shape = (*study.shape, folds.count, study.sample.targets.shape[1])
        dtype = study.sample.table.dtype
        scores = np.zeros((len(metrics.by_name), *shape), dtype)
        status = np.zeros(shape, np.int32)
        return cls(scores, np.zeros(shape, dtype), status, np.zeros(shape[-1], bool))

    def add_lanes(self, targets: np.ndarray, outcome: Outcome) -> None:
        """Note the scores of a study of these targets, averaged over its repeats."""
        status = outcome.on_grid("status")

        def averaged(field: str) -> np.ndarray:
            by_metric = np.moveaxis(outcome.on_grid(field), -2, 0)
            return np.where(failed(status)[..., None], np.nan, by_metric).mean(axis=-3)

        self.scores[..., targets] = averaged("score")
        self.train_scores[..., targets] = averaged("train_score")[0]
        self.status[..., targets] = status.max(axis=-2)[..., None]
        self.done[targets] = True

    def add_errors(self, targets: np.ndarray, found: PyTree, metrics: Metrics) -> None:
        """Note what a quick path found. A target with any NaN is still to be done."""
        error, variance = jax.device_get(found)
        each = [FROM_SQUARES[str(metric)](error, variance) for metric in metrics.by_name.values()]
        train_scores, scores = np.stack(each, axis=1)
        self.scores[..., targets] = scores
        self.train_scores[..., targets] = train_scores[0]
        self.done[targets] = np.isfinite(each).all(axis=(0, 1, 2, 3))


def block_size(study: Study, resources: Resources) -> int:
    """The most targets in a block."""
    table = study.sample.table
    bytes_each = max(table.shape) * table.dtype.itemsize * _COPIES_OF_A_BLOCK
    most = min(resources.memory_budget / bytes_each, study.sample.targets.shape[1])
    return max(int(most), _FEWEST_IN_A_BLOCK)


def can_split(study: Study) -> bool:
    """Whether some targets can be fitted without the others. A user's code may need them all."""
    model = study.model
    given = model.with_defaults(study.fixed)
    starts = [name for name, x in last_step_options(model).items() if isinstance(x, Start)]
    earlier = model.chain._models()[:-1] if model.chain else []
    shares_targets = any(step.targets(study.sample.targets) for step in earlier)
    has_start = any(given.get(name) is not None for name in starts)
    return programs.is_own(model) and not shares_targets and not has_start


def all_at_once(
    study: Study, folds: Folds, metrics: Metrics, resources: Resources, keep_params: bool
) -> tuple[TargetScores, Outcome]:
    """The scores from lanes that each fit every target, and those lanes."""
    found = TargetScores.blank(study, folds, metrics)
    scorer = TargetScorer.of(study.model, metrics)
    outcome = study.run(folds, scorer, resources, keep_params=keep_params)
    found.add_lanes(np.arange(len(found.done)), outcome)
    return found, outcome


def in_blocks(study: Study, folds: Folds, metrics: Metrics, resources: Resources) -> TargetScores:
    """The scores, for a study that :func:`can_split`."""
    scorer = TargetScorer.of(study.model, metrics)
    most = block_size(study, resources)
    # The rest of the budget is for the block, the one lane that goes uncounted, and the refit.
    within = Resources(resources.memory_budget / 4, progress=False, devices=resources.devices)
    found = TargetScores.blank(study, folds, metrics)
    bar = progress_bar(len(found.done), resources.progress, unit="target")
    job = study.identity(folds, scorer) | {"per_target": "in blocks"}
    with Checkpoint(resources.checkpoint, **job) as saved, bar as advance:
        if saved.progress:
            found = TargetScores(**{name: np.array(x) for name, x in saved.progress.items()})
        advance(int(found.done.sum()))

        def pending_blocks() -> Iterator[np.ndarray]:
            for targets in _blocks(np.flatnonzero(~found.done), most):
                before = found.done.sum()
                yield targets
                # Copied, since an interruption may write this record while the next block is added.
                if resources.checkpoint is not None:
                    saved.record(vars(found) | {"done": found.done.copy()})
                advance(int(found.done.sum() - before))

        quick = None if found.done.all() else _quick_path(study, folds, metrics, resources)
        if quick:
            for targets in pending_blocks():
                found.add_errors(targets, quick(targets), metrics)
        for targets in pending_blocks():
            found.add_lanes(targets, _study_of(study, targets).run(folds, scorer, within))
    return found


def _blocks(targets: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """Blocks of one size, so that they share a program. The last repeats its last target."""
    if not len(targets):
        return
    count = math.ceil(len(targets) / most)
    size = math.ceil(len(targets) / count)
    for first in range(0, len(targets), size):
        block = targets[first : first + size]
        yield np.pad(block, (0, size - len(block)), "edge")


def _columns(y: np.ndarray, targets: np.ndarray, rows: int) -> np.ndarray:
    """These targets where XLA can read them, with zeros below up to this many rows."""
    block = aligned((rows, len(targets)), y.dtype)
    block[len(y) :] = 0
    run = targets[-1] - targets[0] + 1
    is_one_run = run <= len(targets) and (np.diff(targets[:run]) == 1).all()
    if is_one_run:
        # A slice is copied several times faster than scattered columns are.
        block[: len(y), :run] = y[:, targets[0] : targets[-1] + 1]
        block[: len(y), run:] = y[:, targets[-1], None]
    else:
        block[: len(y)] = y[:, targets]
    return block


def _study_of(study: Study, targets: np.ndarray) -> Study:
    y = study.sample.targets
    return study.with_targets(_columns(y, targets, len(y)), options_for(study, targets))


def _quick_path(
    study: Study, folds: Folds, metrics: Metrics, resources: Resources
) -> Callable[[np.ndarray], PyTree] | None:
    """A function from some targets to their errors, if the swept option has one that applies."""
    if study.model.chain or len(study.axes) != 1 or folds.members is None or resources.devices:
        return None
    [(name, values)] = study.axes.items()
    path = target_options(study.model)[name].path
    table = study.sample.table
    rows, columns = table.shape
    matrices = _MATRICES_A_FOLD * folds.count * columns**2 * table.dtype.itemsize
    from_squares = all(metric in FROM_SQUARES for metric in metrics.by_name.values())
    are_numbers = all(isinstance(value, int | float) for value in values)
    if is_sparse(table):
        return None
    if not (path and from_squares and are_numbers) or matrices > resources.memory_budget / 2:
        return None

    most = study.model.most_rows((rows, columns), study.groups[0].first_setting())
    size = padding.padded_size(table, most=most, features=block_size(study, resources))
    padded = folds.padded(size)
    X = jax.device_put(padding.pad(table, size))
    errors = path(X, padded.weights, padded.members, np.array(values, X.dtype), **study.fixed)
    if errors is None:
        return None
    y = study.sample.targets
    return lambda targets: errors(_columns(y, targets, size).astype(X.dtype, copy=False))

"""A grid of options x folds, in one call."""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from jaxml.core import checks, padding
from jaxml.core.categories import MOST_CATEGORIES
from jaxml.core.columns import column_names
from jaxml.core.containers import with_names
from jaxml.core.devices import as_devices, mesh_of
from jaxml.core.fit import ConvergenceWarning, Fit, Status, failed, stopped_short
from jaxml.core.inputs import as_count, as_flag, as_key, as_training_data, keeping_labels
from jaxml.core.spec import Options
from jaxml.core.text import is_watched
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment import _grid
from jaxml.experiment._chunks import GroupRun, most_lanes
from jaxml.experiment._contract import Model
from jaxml.experiment._lanes import Lanes, Task
from jaxml.experiment._result import SweepResult
from jaxml.experiment._scoring import Metric, Scorer, as_metric, scores_classes
from jaxml.experiment._splits import FoldsLike, as_folds
from jaxml.storage.checkpoint import Checkpoint

# About this many lanes share a pass over the rows for the price of one.
_LANES_PER_PASS = 16


def sweep(
    model: object,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    grid: Mapping[str, VectorLike],
    cv: FoldsLike = 5,
    weights: VectorLike | None = None,
    metric: str | Metric = "loss",
    options: Options | None = None,
    key: Array | None = None,
    repeats: int = 1,
    refit: bool = True,
    higher_is_better: bool | None = None,
    keep_params: bool = False,
    memory_budget: float = 2**30,
    progress: bool | None = None,
    devices: Sequence[jax.Device] | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> SweepResult:
    """Fit and score every setting on every fold, and refit the best.

    It runs on the host, around compiled chunks of lanes, so it cannot itself be traced.

    Args:
        model: A module of ``jaxml.models``, or any object with the same functions.
        X: Shape ``(n, d)``.
        y: Shape ``(n, ...)``. An unsupervised model is not shown it, but ``metric`` is.
        grid: Each option's values. Traced options become lanes; static ones, compilations.
        cv: A count of folds (shuffled with a fixed seed, stratified for classifiers), a fold
            number for each row, or :class:`jaxml.Splits`.
        weights: Shape ``(n,)``, for fitting and for scoring.
        metric: ``"loss"`` (without the penalty), a name from ``jaxml.metrics`` such as
            ``"accuracy"`` or ``"f1_macro"``, or a JAX function ``(params, X, y, weights)``.
        options: The options that stay fixed.
        key: Seeds the model. Every setting and fold gets the same one, so they compare fairly.
        repeats: Average the scores over this many keys, so that luck is not selected.
        refit: Whether to fit the best setting on all rows.
        higher_is_better: The direction of a ``metric`` function.
        keep_params: Whether to return every lane's parameters.
        memory_budget: The working bytes that a chunk may take beyond those of a single lane.
        progress: Whether to show a bar. By default a long run does, at a terminal or in a notebook.
        devices: Spread the lanes over these, such as ``jax.local_devices()``. Each gets the data.
        checkpoint: A file in which to keep each finished chunk, and from which to resume.

    Returns:
        The scores, the best setting and its fit. A setting with a diverged, invalid or NaN lane
        cannot win. One that stopped short can, with a :class:`jaxml.ConvergenceWarning`.

    >>> import jaxml, numpy as np
    >>> x = np.arange(20.0)
    >>> jaxml.sweep(jaxml.models.linear, x[:, None], 2 * x, grid={"lam": [100, 0, 1]}).best
    {'lam': 0}
    """
    contract = Model.of(model)
    axes = _grid.as_axes(grid)
    fixed = dict(options or {})
    if contract.spec:
        fixed = dict(contract.spec.with_starts_for(fixed, column_names(X)))
    metric, higher_is_better = as_metric(metric, higher_is_better)
    contract.check_options([*axes, *fixed])
    if twice := sorted(axes.keys() & fixed.keys()):
        raise ValueError(f"{', '.join(twice)} cannot be in both grid and options.")
    if not memory_budget > 0:
        raise ValueError(f"memory_budget must be a positive number of bytes, not {memory_budget}.")
    repeats = as_count("repeats", repeats, 1)
    keep_params = as_flag("keep_params", keep_params)
    refit = as_flag("refit", refit)
    spread_over = () if devices is None else as_devices(devices)
    keys = _keys(contract, key, repeats)

    table, targets, row_weights = host_data(contract, X, y, weights)
    classes = classes_of(contract, targets, metric, fixed)
    folds = as_folds(cv, row_weights, classes)
    n_classes = 2 if classes is None else _bound(classes[folds.weights > 0])
    scorer = Scorer(contract, metric, n_classes)

    shape = tuple(map(len, axes.values()))
    groups = list(_grid.groups(contract, axes, fixed, table.dtype))
    lanes = math.prod(shape) * repeats * folds.count
    # In a small sweep, refitting every setting as one more fold is cheaper than compiling a refit.
    one_small_chunk = len(groups) == repeats == 1 and 1.25 * lanes <= most_lanes()
    extra_fold_is_cheap = folds.count >= 4 and not contract.lanes_take_turns
    refit_as_extra_fold = refit and one_small_chunk and extra_fold_is_cheap

    shows_params = keep_params or checkpoint is not None
    size = _padded_size(scorer, groups, table, lanes, shows_params)
    everywhere = NamedSharding(mesh_of(spread_over), PartitionSpec()) if spread_over else None
    padded_X, padded_y = jax.device_put(padding.pad((table, targets), size), everywhere)
    padded_folds = folds.padded(size)
    runs = []
    for group in groups:
        task = Task(contract, group.static, keep_params, refit_as_extra_fold, spread_over)
        runs.append(GroupRun(task, scorer, group, padded_X, padded_y, keys, padded_folds))

    # These names, and the form of their values, are part of a checkpoint's format.
    job = {
        "model": contract.identity(),
        "X": table,
        "y": targets,
        "grid": list(axes.items()),
        "options": fixed,
        "weights": folds.weights,
        "cv": [folds.fold_of_row, folds.splits],
        "metric": metric,
        "key or repeats": keys,
        "keep_params or refit": (keep_params, refit_as_extra_fold),
    }
    traces = [] if checkpoint is None else [x for run in runs for x in run.trace_digests()]
    with Checkpoint(checkpoint, traces, **job) as saved, _progress(lanes, progress) as advance:
        found = [run.results(memory_budget, saved, advance) for run in runs]

    order = np.argsort(np.concatenate([group.settings for group in groups]))

    def on_grid(parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts)[order].reshape(*shape, repeats, -1)

    status = on_grid([part.status for part in found])
    scores = on_grid([part.score for part in found])
    train_scores = on_grid([part.train_score for part in found])
    names = None if contract.chain and contract.chain.encoder else column_names(X)
    every_params = _every_params(found, order, shape, repeats) if keep_params else None
    result = SweepResult(
        scores=np.where(failed(status), np.nan, scores).mean(axis=-2),
        train_scores=np.where(failed(status), np.nan, train_scores).mean(axis=-2),
        status=status.max(axis=-2),
        fit=None,
        params=with_names(every_params, names),
        values=tuple(axes.values()),
        names=tuple(axes),
        metric=metric if isinstance(metric, str) else getattr(metric, "__name__", "metric"),
        higher_is_better=higher_is_better,
    )
    best = {**fixed, **result.best}

    def fit_best(rows: TableLike) -> Fit:
        seed = {} if key is None else {"key": as_key(key)}
        return contract.fit(rows, *contract.targets(targets), weights=folds.weights, **best, **seed)

    if not result.can_win().any():
        # Bad data fail every lane; outside a trace, the model names the cause.
        fit_best(jax.device_put(table) if contract.encode else X)
        ends = ", ".join(Status(code).name for code in np.unique(status))
        raise ValueError(f"no setting can win: each has a failed lane or a NaN score ({ends}).")
    _warn_if_short(result)
    if not refit:
        return result

    fit = None
    if refit_as_extra_fold and _has_every_class(contract, classes, folds.weights, best):
        place = order.reshape(shape)[result.best_index]
        fit = jax.tree.map(lambda leaf: jax.device_put(leaf[place, 0]), found[0].last_fit)
        fit = _without_padding(contract, fit, len(table), size, best)
    # Only a direct call warns of what went wrong.
    if fit is None or int(fit.status) > Status.COMPLETED:
        # To a pipeline, a JAX array is one that has been encoded.
        fit = fit_best(table if contract.spec else jax.device_put(table))
    fit = dataclasses.replace(fit, params=with_names(fit.params, names))
    return dataclasses.replace(result, fit=fit)


def _shapes_follow_rows(model: Model) -> bool:
    return any(spec and spec.trim for spec in model.specs)


def _padded_size(
    scorer: Scorer, groups: list[_grid.Group], table: Array, lanes: int, shows_params: bool
) -> int:
    """The rows with which every lane runs."""
    model = scorer.model
    rows, columns = table.shape
    if not isinstance(scorer.metric, str) or (shows_params and _shapes_follow_rows(model)):
        return rows
    limits = [model.most_rows((rows, columns), group.first_setting()) for group in groups]
    most = min((limit for limit in limits if limit is not None), default=None)
    return padding.padded_size(table, most=most, passes=math.ceil(lanes / _LANES_PER_PASS))


def _without_padding(model: Model, fit: Fit, rows: int, size: int, options: Options) -> Fit | None:
    """None if the fit has to be made again."""
    if size == rows or not _shapes_follow_rows(model):
        return fit
    return model.spec.trimmed(fit, rows, model.with_defaults(options)) if model.spec else None


def _has_every_class(
    model: Model, classes: np.ndarray | None, weights: np.ndarray, options: Options
) -> bool:
    if classes is None or not model.classifies(options):
        return True
    given = model.with_defaults(options)
    counts = [x for name, x in given.items() if name.rpartition(".")[2] == "n_classes"]
    present = len(np.unique(classes[weights > 0]))
    return all(count is None or present >= count for count in counts)


def _bound(labels: np.ndarray) -> int:
    """One more than the greatest label. A wild one is left for the model to name."""
    return int(labels.max(where=labels < MOST_CATEGORIES, initial=1)) + 1


def _keys(model: Model, key: Array | None, repeats: int) -> Array | None:
    if key is None:
        parameter = model.parameters.get("key")
        required = parameter is not None and parameter.default is parameter.empty
        if repeats > 1 or required:
            raise ValueError("this sweep needs a key, such as key=jax.random.key(0).")
        return None
    if not model.accepts("key"):
        raise ValueError("key seeds the model, which takes none. To change the folds, pass cv.")
    return as_key(key) if repeats == 1 else jax.random.split(as_key(key), repeats)


def classes_of(
    model: Model, targets: np.ndarray | None, metric: str | Metric, options: Options
) -> np.ndarray | None:
    """The targets, if they are classes."""
    if targets is None or targets.ndim != 1:
        return None
    return targets if scores_classes(metric) or model.classifies(options) else None


def host_data(
    model: Model, X: TableLike, y: VectorLike | None, weights: VectorLike | None
) -> tuple[Array, PyTree, np.ndarray]:
    """The table, targets and weights as numbers."""
    X, y = model.encoded(X, y)
    data = as_training_data(X, y, weights)
    if any(isinstance(x, jax.core.Tracer) for x in data):
        raise ValueError("sweep runs on the host. Inside jit, vmap or grad, vmap the model's fit.")
    checks.explain(checks.some_weight(jax.device_get(data.weights)))
    targets = keeping_labels(data, jax.device_get(y)).y
    return data.X, jax.device_get(targets), np.asarray(data.weights)


@contextlib.contextmanager
def _progress(lanes: int, show: bool | None) -> Iterator[Callable[[int], object]]:
    """A function to call with each count of finished lanes."""
    if not (is_watched() if show is None else show):
        yield lambda _: None
        return
    # Importing it takes as long as a small sweep does.
    from tqdm import tqdm

    with tqdm(total=lanes, desc="sweep", unit="fit", delay=0 if show else 2) as bar:
        yield bar.update


def _warn_if_short(result: SweepResult) -> None:
    status = result.status[result.best_index]
    if stopped_short(status).any():
        worst = Status(status.max())
        warn(
            f"sweep: the best setting, {result.best}, ended as {worst.name} on "
            f"{stopped_short(status).sum()} of {len(status)} folds: {worst.advice}.",
            ConvergenceWarning,
        )


def _every_params(
    runs: list[Lanes], order: np.ndarray, shape: tuple[int, ...], repeats: int
) -> PyTree:
    def folds_first(x: np.ndarray) -> np.ndarray:
        return x.swapaxes(1, 2) if repeats > 1 else x[:, 0]

    def join(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts)[order].reshape(*shape, *parts[0].shape[1:])

    trees = [jax.tree.map(folds_first, run.params) for run in runs]
    layouts = {
        (jax.tree.structure(tree), *(x.shape[1:] for x in jax.tree.leaves(tree))) for tree in trees
    }
    if len(layouts) == 1:
        return jax.tree.map(join, *trees)
    each = (
        jax.tree.map(functools.partial(np.take, indices=i, axis=0), tree)
        for tree, run in zip(trees, runs, strict=True)
        for i in range(len(run.status))
    )
    return np.fromiter(each, object)[order].reshape(shape)

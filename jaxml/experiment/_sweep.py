"""A grid of options x folds, in one call."""

import dataclasses
import functools
import math
import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jaxml.core import checks
from jaxml.core.categories import MOST_CATEGORIES
from jaxml.core.devices import as_devices, mesh_of
from jaxml.core.fit import ConvergenceWarning, Fit, Status, failed, stopped_short
from jaxml.core.inputs import as_count, as_flag, as_key, as_training_data, keeping_labels
from jaxml.experiment import _grid
from jaxml.experiment._chunks import Lanes, Task, most_lanes, run_group
from jaxml.experiment._contract import Model
from jaxml.experiment._result import SweepResult
from jaxml.experiment._scoring import Metric, Scorer, as_metric, scores_classes
from jaxml.experiment._splits import as_folds
from jaxml.storage.checkpoint import Checkpoint


def sweep(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    grid: Mapping[str, Any],
    cv: Any = 5,
    weights: Any = None,
    metric: str | Metric = "loss",
    options: Mapping[str, Any] | None = None,
    key: Any = None,
    repeats: int = 1,
    refit: bool = True,
    higher_is_better: bool | None = None,
    keep_params: bool = False,
    memory_budget: float = 2**30,
    progress: bool | None = None,
    devices: Sequence[Any] | None = None,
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
    model, axes, options = Model.of(model), _grid.as_axes(grid), dict(options or {})
    metric, higher_is_better = as_metric(metric, higher_is_better)
    model.check_options([*axes, *options])
    if twice := sorted(axes.keys() & options.keys()):
        raise ValueError(f"{', '.join(twice)} cannot be in both grid and options.")
    if not memory_budget > 0:
        raise ValueError(f"memory_budget must be a positive number of bytes, not {memory_budget}.")
    keys = _keys(model, key, as_count("repeats", repeats, 1))
    table, targets, weights = host_data(model, X, y, weights)
    classes = classes_of(model, targets, metric, options)
    folds = as_folds(cv, weights, classes)
    weights = folds.weights
    n_classes = 2 if classes is None else _bound(classes[weights > 0])

    shape = tuple(map(len, axes.values()))
    groups = list(_grid.groups(model, axes, options, table.dtype))
    lanes = math.prod(shape) * repeats * folds.count
    # In a small sweep, refitting every setting as one more fold is cheaper than compiling a refit.
    along = len(groups) == repeats == 1 and folds.count >= 4 and 1.25 * lanes <= most_lanes()
    along &= not model.lanes_take_turns
    kept = as_flag("keep_params", keep_params), as_flag("refit", refit) & along
    task = Task(
        model,
        Scorer(model, metric, n_classes),
        *kept,
        () if devices is None else as_devices(devices),
    )
    job = {"model": model, "X": table, "y": targets, "grid": list(axes.items()), "options": options}
    job |= {"weights": weights, "cv": [folds.fold_of_row, folds.splits], "metric": metric}
    job |= {"key or repeats": keys, "keep_params or refit": kept}
    everywhere = NamedSharding(mesh_of(task.devices), PartitionSpec()) if task.devices else None
    data = (*jax.device_put((table, targets), everywhere), keys)
    with Checkpoint(checkpoint, **job) as saved, _progress_bar(lanes, progress) as bar:
        runs = [run_group(task, x, data, folds, memory_budget, saved, bar.update) for x in groups]

    order = np.argsort(np.concatenate([group.settings for group in groups]))
    score, train_score, status = (
        np.concatenate([run[field] for run in runs])[order].reshape(*shape, repeats, -1)
        for field in range(3)
    )
    result = SweepResult(
        scores=np.where(failed(status), np.nan, score).mean(axis=-2),
        train_scores=np.where(failed(status), np.nan, train_score).mean(axis=-2),
        status=status.max(axis=-2),
        fit=None,
        params=_every_params(runs, order, shape, repeats) if keep_params else None,
        values=tuple(axes.values()),
        names=tuple(axes),
        metric=metric if isinstance(metric, str) else getattr(metric, "__name__", "metric"),
        higher_is_better=higher_is_better,
    )

    def fit_best(rows: Any) -> Fit:
        seed = {} if key is None else {"key": as_key(key)}
        rows = jax.device_put(table) if model.encode else rows
        return model.fit(
            rows, *model.targets(targets), weights=weights, **options, **result.best, **seed
        )

    if not result.can_win().any():
        fit_best(X)  # Bad data fail every lane; outside a trace, the model names the cause.
        ends = ", ".join(Status(code).name for code in np.unique(status))
        raise ValueError(f"no setting can win: each has a failed lane or a NaN score ({ends}).")
    _warn_if_short(result)
    if not refit:
        return result
    fit = None
    if task.keep_last_fit:
        place = order.reshape(shape)[result.best_index]
        fit = jax.tree.map(lambda x: jax.device_put(x[place, 0]), runs[0].last_fit)
    if fit is None or int(fit.status) > Status.COMPLETED:
        fit = fit_best(table if task.devices else data[0])
    return dataclasses.replace(result, fit=fit)


def _bound(labels: np.ndarray) -> int:
    """One more than the greatest label. A wild one is left for the model to name."""
    return int(labels.max(where=labels < MOST_CATEGORIES, initial=1)) + 1


def _keys(model: Model, key: Any, repeats: int) -> Any:
    if key is None:
        parameter = model.parameters.get("key")
        if repeats > 1 or (parameter and parameter.default is parameter.empty):
            raise ValueError("this sweep needs a key, such as key=jax.random.key(0).")
        return None
    if not model.accepts("key"):
        raise ValueError("key seeds the model, which takes none. To change the folds, pass cv.")
    return as_key(key) if repeats == 1 else jax.random.split(as_key(key), repeats)


def classes_of(model: Model, targets: Any, metric: Any, options: dict[str, Any]) -> Any:
    """The targets, if they are classes."""
    labels = targets is not None and targets.ndim == 1
    return targets if labels and (scores_classes(metric) or model.classifies(options)) else None


def host_data(model: Model, X: Any, y: Any, weights: Any) -> tuple[Any, Any, np.ndarray]:
    """The table, targets and weights as numbers."""
    X, y = model.encoded(X, y)
    data = as_training_data(X, y, weights)
    if any(isinstance(x, jax.core.Tracer) for x in data):
        raise ValueError("sweep runs on the host. Inside jit, vmap or grad, vmap the model's fit.")
    weights = np.asarray(data.weights)
    checks.explain(checks.some_weight(weights))
    return data.X, jax.device_get(keeping_labels(data, jax.device_get(y)).y), weights


def _progress_bar(lanes: int, show: bool | None) -> Any:
    watched = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    from tqdm import tqdm

    hidden = not (watched if show is None else show)
    return tqdm(total=lanes, desc="sweep", unit="fit", disable=hidden, delay=0 if show else 2)


def _warn_if_short(result: SweepResult) -> None:
    status = result.status[result.best_index]
    if stopped_short(status).any():
        worst = Status(status.max())
        warnings.warn(
            f"sweep: the best setting, {result.best}, ended as {worst.name} on "
            f"{stopped_short(status).sum()} of {len(status)} folds: {worst.advice}.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _every_params(
    runs: list[Lanes], order: np.ndarray, shape: tuple[int, ...], repeats: int
) -> Any:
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

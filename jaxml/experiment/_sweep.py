"""A grid of options x folds, in one call."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jax import Array

from jaxml.core.fit import Fit, Status
from jaxml.core.inputs import as_flag
from jaxml.core.spec import Options
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.experiment import _by_target, _target_options
from jaxml.experiment._choosing import (
    require_winner,
    tabulated,
    tabulated_by_target,
    tabulated_over_targets,
    warn_if_short,
)
from jaxml.experiment._chunks import most_lanes
from jaxml.experiment._class_weights import ClassWeightLike
from jaxml.experiment._folding import FoldsLike, as_folds
from jaxml.experiment._result import SweepResult
from jaxml.experiment._scoring import Metrics, MetricsLike, Scorer
from jaxml.experiment._splits import Folds
from jaxml.experiment._study import Outcome, Resources, Study
from jaxml.experiment._undefined import undefined_folds


def sweep(
    model: object,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    grid: Mapping[str, VectorLike],
    cv: FoldsLike = 5,
    weights: VectorLike | None = None,
    metric: MetricsLike = "loss",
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
    class_weight: ClassWeightLike = None,
    groups: VectorLike | None = None,
    per_target: bool = False,
) -> SweepResult:
    """Fit and score every setting on every fold, and refit the best.

    It runs on the host, around compiled chunks of lanes, so it cannot itself be traced.

    Args:
        model: A module of ``jaxml.models``, or any object with the same functions.
        X: Shape ``(n, d)``.
        y: Shape ``(n, ...)``. An unsupervised model is not shown it, but ``metric`` is.
        grid: Each option's values. Traced options become lanes; static ones, compilations.
        cv: A count of folds (shuffled with a fixed seed, stratified for classifiers), a fold
            number for each row, a splitter such as scikit-learn's, a list of ``(train, test)``
            row numbers, or :class:`jaxml.Splits`.
        weights: Shape ``(n,)``, for fitting and for scoring.
        metric: ``"loss"`` (without the penalty), a name from ``jaxml.metrics`` such as
            ``"accuracy"`` or ``"f1_macro"``, or a JAX function ``(params, X, y, weights)``. Or a
            list or dict of these, of which the first chooses.
        options: The options that stay fixed.
        key: Seeds the model. Every setting and fold gets the same one, so they compare fairly.
        repeats: Average the scores over this many keys, so that luck is not selected.
        refit: Whether to fit the best setting on all rows, but for any that your own pairs or
            ``Splits`` leave out.
        higher_is_better: The direction of a ``metric`` function that chooses.
        keep_params: Whether to return every lane's parameters.
        memory_budget: The working bytes that a chunk may take beyond those of a single lane.
        progress: Whether to show a bar. By default a long run does, at a terminal or in a notebook.
        devices: Spread the lanes over these, such as ``jax.local_devices()``. Each gets the data.
        checkpoint: A file in which to keep finished fits, and from which to resume.
        class_weight: ``"balanced"``, from each fit's own rows, or a dict of labels and weights. It
            weighs the training of the model, or of a pipeline's last step, and no score.
        groups: Labels of shape ``(n,)``. No fold both trains and tests on one group.
        per_target: Whether each column of ``y`` chooses for itself, among options that can differ
            by target. The scores gain a last axis, and ``best`` has a value for each target.

    Returns:
        The scores, the best setting and its fit. A setting with a diverged, invalid or NaN lane
        cannot win. One that stopped short can, with a :class:`jaxml.ConvergenceWarning`.

    >>> import jaxml, numpy as np
    >>> x = np.arange(20.0)
    >>> jaxml.sweep(jaxml.models.linear, x[:, None], 2 * x, grid={"lam": [100, 0, 1]}).best
    {'lam': 0}
    """
    metrics = Metrics.of(metric, higher_is_better)
    resources = Resources(memory_budget, progress, devices, checkpoint)
    study = Study.of(
        model,
        X,
        y,
        grid=grid,
        options=options,
        weights=weights,
        class_weight=class_weight,
        groups=groups,
        key=key,
        repeats=repeats,
        metrics=metrics,
    )
    per_target = as_flag("per_target", per_target)
    if per_target and (obstacle := _target_options.obstacle(study, metrics)):
        raise ValueError(f"per_target=True cannot work here: {obstacle}.")
    folds = as_folds(cv, study.sample)
    undefined = undefined_folds(metrics, study.sample, folds)
    if per_target:
        return _swept_by_target(study, folds, metrics, undefined, resources, refit, keep_params)
    return swept(study, folds, metrics, undefined, resources, refit, keep_params)


def swept(
    study: Study,
    folds: Folds,
    metrics: Metrics,
    undefined: dict[str, np.ndarray],
    resources: Resources,
    refit: bool,
    keep_params: bool,
) -> SweepResult:
    """:func:`sweep`, once its arguments are read."""
    keep_params = as_flag("keep_params", keep_params)
    refit = as_flag("refit", refit)
    if not keep_params and _needs_blocks(study, metrics, resources):
        found = _by_target.in_blocks(study, folds, metrics, resources)
        result = tabulated_over_targets(study, metrics, found, undefined)
        _judge(study, result, folds)
        return (
            _with_fit(study, result, study.fit_one(result.best, folds.weights)) if refit else result
        )

    # In a small sweep, refitting every setting as one more fold is cheaper than compiling a refit.
    one_program = len(study.groups) == study.repeats == 1
    one_small_chunk = one_program and 1.25 * study.count_lanes(folds) <= most_lanes()
    extra_fold_is_cheap = folds.count >= 4 and not study.model.lanes_take_turns
    as_extra_fold = refit and one_small_chunk and extra_fold_is_cheap

    scorer = Scorer.of(study.model, metrics, study.sample.classes, folds.weights)
    outcome = study.run(
        folds, scorer, resources, keep_params=keep_params, refit_as_extra_fold=as_extra_fold
    )
    result = tabulated(study, metrics, outcome, undefined)
    _judge(study, result, folds)
    if keep_params:
        result = dataclasses.replace(result, params=_every_params(study, outcome))
    if not refit:
        return result

    fit = _extra_fold(study, outcome, result, folds) if as_extra_fold else None
    # Only a direct call warns of what went wrong.
    if fit is None or int(fit.status) > Status.COMPLETED:
        fit = study.fit_one(result.best, folds.weights)
    return _with_fit(study, result, fit)


def _needs_blocks(study: Study, metrics: Metrics, resources: Resources) -> bool:
    """Whether the targets are too many for one lane, and can be scored apart to the same effect."""
    # A checkpoint holds whole lanes, so that it can resume under any budget.
    if resources.checkpoint is not None or _target_options.obstacle(study, metrics):
        return False
    are_many = study.sample.targets.shape[1] > _by_target.block_size(study, resources)
    return are_many and _target_options.solves_exactly(study) and _by_target.can_split(study)


def _swept_by_target(
    study: Study,
    folds: Folds,
    metrics: Metrics,
    undefined: dict[str, np.ndarray],
    resources: Resources,
    refit: bool,
    keep_params: bool,
) -> SweepResult:
    keep_params = as_flag("keep_params", keep_params)
    refit = as_flag("refit", refit)
    params = None
    if keep_params or not _by_target.can_split(study):
        found, outcome = _by_target.all_at_once(study, folds, metrics, resources, keep_params)
        params = _every_params(study, outcome) if keep_params else None
    else:
        found = _by_target.in_blocks(study, folds, metrics, resources)
    result = tabulated_by_target(study, metrics, found, undefined)
    result = dataclasses.replace(result, params=params)
    require_winner(study, result, folds)
    by_target = np.moveaxis(result.status, -1, -2)
    winners = by_target[(*result.best_index, np.arange(by_target.shape[-2]))]
    warn_if_short("sweep: the best setting of a target", winners.max(axis=0))
    if not refit:
        return result
    setting = {name: np.atleast_2d(values) for name, values in result.best.items()}
    return _with_fit(study, result, study.fit_one(setting, folds.weights))


def _judge(study: Study, result: SweepResult, folds: Folds) -> None:
    require_winner(study, result, folds)
    warn_if_short(f"sweep: the best setting, {result.best},", result.status[result.best_index])


def _with_fit(study: Study, result: SweepResult, fit: Fit) -> SweepResult:
    return dataclasses.replace(result, fit=study.named(fit))


def _extra_fold(study: Study, outcome: Outcome, result: SweepResult, folds: Folds) -> Fit | None:
    """The winner's fit to all rows, from among the lanes. None if it has to be made again."""
    model = study.model
    options = model.with_defaults({**study.fixed, **result.best})
    if not _has_every_class(study, folds.weights, options):
        return None
    place = outcome.places[result.best_index]
    [lanes] = outcome.by_group
    fit = jax.tree.map(lambda leaf: jax.device_put(leaf[place, 0]), lanes.last_fit)
    rows = len(folds.weights)
    if outcome.rows == rows or not model.shapes_follow_rows:
        return fit
    return model.spec.trimmed(fit, rows, options) if model.spec else None


def _has_every_class(study: Study, weights: np.ndarray, options: Options) -> bool:
    classes = study.sample.classes
    if classes is None or not study.model.classifies(options):
        return True
    counts = [x for name, x in options.items() if name.rpartition(".")[2] == "n_classes"]
    present = len(np.unique(classes[weights > 0]))
    return all(count is None or present >= count for count in counts)


def _every_params(study: Study, outcome: Outcome) -> PyTree:
    def folds_first(x: np.ndarray) -> np.ndarray:
        return x.swapaxes(1, 2) if study.repeats > 1 else x[:, 0]

    def join(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts)[outcome.places]

    trees = [jax.tree.map(folds_first, lanes.params) for lanes in outcome.by_group]
    layouts = {
        (jax.tree.structure(tree), *(x.shape[1:] for x in jax.tree.leaves(tree))) for tree in trees
    }
    if len(layouts) == 1:
        return study.model.named(jax.tree.map(join, *trees), study.X)
    each = (
        study.model.named(
            jax.tree.map(functools.partial(np.take, indices=i, axis=0), tree), study.X
        )
        for tree, lanes in zip(trees, outcome.by_group, strict=True)
        for i in range(len(lanes.status))
    )
    return np.fromiter(each, object)[outcome.places]

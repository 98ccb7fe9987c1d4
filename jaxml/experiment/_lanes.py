"""What one chunk of settings x folds computes, as one or two compiled programs."""

import dataclasses
import functools
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core import programs
from jaxml.core.devices import Devices, map_lanes
from jaxml.core.fit import Fit
from jaxml.core.lanes import vmap_from_compact, vmap_to_compact
from jaxml.core.routes import NEEDS_FALLBACK, ROUTE, Route
from jaxml.core.spec import FoldFits, Options
from jaxml.core.types import PyTree
from jaxml.experiment._contract import Model
from jaxml.experiment._splits import FoldRows


class Measure(Protocol):
    """What is made of each lane's fit."""

    @property
    def is_loss(self) -> bool:
        """Whether it is just the model's loss, which ``fit_folds`` gives for nothing."""

    @property
    def ignores_padding(self) -> bool:
        """Whether rows of weight 0 are known to change nothing."""

    def identity(self) -> object:
        """What a checkpoint knows it by."""

    def of_fold(self, params: PyTree, rows: FoldRows) -> tuple[PyTree, PyTree]:
        """Its values on the training rows and on those held out."""


@dataclasses.dataclass(frozen=True)
class Task:
    """What every lane does.

    Attributes:
        static: The options that are compiled in.
        keep_last_fit: Whether to return the whole fit of the last fold, which is the refit.
        whole_fits: Whether each lane's whole fit is measured and kept, in the place of its params.
        route: What is asked of the solvers.
    """

    model: Model
    static: tuple[tuple[str, PyTree], ...]
    keep_params: bool
    keep_last_fit: bool
    devices: Devices
    whole_fits: bool
    route: Route

    def kept(self, fits: Fit) -> PyTree:
        """What stands for a lane's parameters."""
        return fits if self.whole_fits else fits.params


class Lanes(NamedTuple):
    """Results with the leading axes ``(settings, folds)``; ``last_fit`` has only the first.

    In a chunk, an axis has the size 1 where a leaf is the same all along it.
    """

    score: PyTree
    train_score: PyTree
    status: PyTree
    params: PyTree
    last_fit: PyTree


class Inputs(NamedTuple):
    """One chunk's arrays.

    Attributes:
        shared, varying: The traced options with one value, and with one for each setting.
        repeat: Picks each setting's key, when there are several.
        weighed: Each fold's training weights times their classes', if classes are weighed.
        members: Each fold's test rows, if the model's ``fit_folds`` is to be used.
    """

    X: Array | None
    y: Array | None
    keys: Array | None
    shared: Options
    varying: Options
    repeat: PyTree
    folds: FoldRows
    weighed: PyTree
    members: PyTree


class ChunkProgram:
    """Fits and scores chunks of one shape. It gives the lanes, and which settings to trust.

    On one device it scores in a second program, so that another metric does not compile the fit.
    """

    def __init__(self, task: Task, measure: Measure | None, inputs: Inputs) -> None:
        self._keep_params = task.keep_params
        self._task = task if task.devices else dataclasses.replace(task, keep_params=True)
        self._measure = measure if task.devices else None
        self._fit = programs.compiled(fit_lanes, self._task, self._measure, inputs)
        self._score = None
        if task.devices:
            return
        lanes = self._fit.result_shapes[0]
        if measure and (lanes.score is None or not measure.is_loss):
            self._score = programs.compiled(_score_lanes, measure, lanes.params, *_rows_of(inputs))

    @property
    def working_bytes(self) -> int:
        """An upper bound on the memory that a chunk takes, by XLA's count."""
        if self._score is None:
            return self._fit.working_bytes
        params = jax.tree.leaves(self._fit.result_shapes[0].params)
        held = sum(leaf.size * leaf.dtype.itemsize for leaf in params)
        return max(self._fit.working_bytes, self._score.working_bytes + held)

    @property
    def result_shapes(self) -> tuple[Lanes, Array]:
        """The structure of what a call gives."""
        lanes, trusted = self._fit.result_shapes
        return self._finished(lanes, self._score and self._score.result_shapes), trusted

    def __call__(self, inputs: Inputs) -> tuple[Lanes, Array]:
        lanes, trusted = self._fit(inputs)
        if self._task.route.defers_fallback and NEEDS_FALLBACK in np.asarray(lanes.status):
            whole_route = self._task.route._replace(defers_fallback=False)
            self._task = dataclasses.replace(self._task, route=whole_route)
            self._fit = programs.compiled(fit_lanes, self._task, self._measure, inputs)
            lanes, trusted = self._fit(inputs)
        scores = self._score and self._score(lanes.params, *_rows_of(inputs))
        return jax.device_get((self._finished(lanes, scores), trusted))

    def _finished(self, lanes: Lanes, scores: PyTree) -> Lanes:
        if scores:
            train_score, score = scores
            lanes = lanes._replace(train_score=train_score, score=score)
        return lanes if self._keep_params else lanes._replace(params=None)


def fit_lanes(task: Task, measure: Measure | None, inputs: Inputs) -> tuple[Lanes, Array]:
    """The lanes, and for each setting whether the model's ``fit_folds`` stands by them.

    Without a ``measure`` the scores are the losses from ``fit_folds``, or else None.
    """

    def one_setting(lane: tuple[Options, Array], shared: Inputs) -> tuple[Lanes, Array]:
        options = _options(task, shared, *lane)
        fits, train_score, score, trusted = _fit_folds(task, measure, shared, options)
        last_fit = jax.tree.map(lambda leaf: leaf[-1], fits) if task.keep_last_fit else None
        params = task.kept(fits) if task.keep_params else None
        return Lanes(score, train_score, fits.status, params, last_fit), jnp.all(trusted)

    has_one_setting = len(inputs.repeat) == 1
    if task.devices and has_one_setting and inputs.members is None and not task.keep_last_fit:
        return _spread_folds(task, measure, inputs), jnp.ones(1, bool)
    shared = inputs._replace(varying={}, repeat=None)
    settings = (inputs.varying, inputs.repeat)
    if task.devices:
        return map_lanes(one_setting, settings, shared, task.devices)
    return vmap_to_compact(lambda setting: one_setting(setting, shared), settings)


def _spread_folds(task: Task, measure: Measure | None, inputs: Inputs) -> Lanes:
    """The lanes of a single setting, whose folds the devices share out."""

    def one_fold(fold: tuple[FoldRows, PyTree], shared: Inputs) -> Lanes:
        setting = jax.tree.map(lambda leaf: leaf[0], (shared.varying, shared.repeat))
        options = _options(task, shared, *setting)
        fit, (train_score, score) = _fit_fold(task, measure, shared, options, *fold)
        params = task.kept(fit) if task.keep_params else None
        return Lanes(score, train_score, fit.status, params, None)

    shared = inputs._replace(folds=FoldRows(None, None, None, None), weighed=None)
    lanes = map_lanes(one_fold, (inputs.folds, inputs.weighed), shared, task.devices)
    return jax.tree.map(lambda leaf: leaf[None], lanes)


def _options(task: Task, inputs: Inputs, varying: Options, repeat: Array) -> Options:
    options = {**dict(task.static), **inputs.shared, **varying}
    if inputs.keys is not None:
        options["key"] = inputs.keys[repeat] if inputs.keys.ndim else inputs.keys
    return options


def _fit_folds(task: Task, measure: Measure | None, inputs: Inputs, options: Options) -> FoldFits:
    """One setting on every fold, with the metric's scores in the place of the losses."""
    model = task.model
    folds = inputs.folds
    if model.fit_folds and inputs.members is not None:
        data = (inputs.X, *model.targets(inputs.y))
        found = model.fit_folds(*data, folds.train, folds.test, inputs.members, **options)
        if found:
            fold_fits = FoldFits(*found)
            if measure is None or measure.is_loss:
                return fold_fits
            params = task.kept(fold_fits.fits)
            train_score, score = _score_folds(measure, params, *_rows_of(inputs))
            return fold_fits._replace(train_loss=train_score, test_loss=score)

    one_fold = functools.partial(_fit_fold, task, measure, inputs, options)
    fits, (train_score, score) = vmap_to_compact(one_fold, folds, inputs.weighed)
    return FoldFits(fits, train_score, score, trusted=jnp.array(True))


def _fit_fold(
    task: Task,
    measure: Measure | None,
    inputs: Inputs,
    options: Options,
    fold: FoldRows,
    weighed: PyTree,
) -> tuple[Fit, tuple[PyTree, PyTree]]:
    rows = fold.filled(inputs.X, inputs.y)
    data = (rows.X, *task.model.targets(rows.y))
    with ROUTE(task.route):
        fit = task.model.fit_weighed(data, rows.train, weighed, options)
    if measure is None:
        return fit, (None, None)
    return fit, measure.of_fold(task.kept(fit), rows)


def _rows_of(inputs: Inputs) -> tuple[PyTree, PyTree, FoldRows]:
    return inputs.X, inputs.y, inputs.folds


def _score_lanes(measure: Measure, params: PyTree, *rows: PyTree) -> tuple[PyTree, PyTree]:
    return vmap_from_compact(lambda setting: _score_folds(measure, setting, *rows), params)


def _score_folds(
    measure: Measure, params: PyTree, X: PyTree, y: PyTree, folds: FoldRows
) -> tuple[PyTree, PyTree]:
    def one_fold(params: PyTree, fold: FoldRows) -> tuple[PyTree, PyTree]:
        return measure.of_fold(params, fold.filled(X, y))

    return vmap_from_compact(one_fold, params, folds)

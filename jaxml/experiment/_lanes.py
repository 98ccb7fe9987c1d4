"""What one chunk of settings x folds computes, as one or two compiled programs."""

import dataclasses
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import programs
from jaxml.core.devices import Devices, map_lanes
from jaxml.core.fit import Fit
from jaxml.core.lanes import vmap_from_compact, vmap_to_compact
from jaxml.core.spec import FoldFits, Options
from jaxml.core.types import PyTree
from jaxml.experiment._contract import Model


class FoldRows(NamedTuple):
    """The data, with the weights and the rows to predict of one fold, or of each."""

    X: Array
    y: Array | None
    train: Array
    test: Array
    asked: Array | None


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
    """

    model: Model
    static: tuple[tuple[str, PyTree], ...]
    keep_params: bool
    keep_last_fit: bool
    devices: Devices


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
        train, test: Each fold's weights.
        weighed: The training weights times their classes', if classes are weighed.
        asked: Each fold's rows to predict, if any are wanted.
        members: Each fold's test rows, if the model's ``fit_folds`` is to be used.
    """

    X: Array
    y: Array | None
    keys: Array | None
    shared: Options
    varying: Options
    repeat: PyTree
    train: PyTree
    test: PyTree
    weighed: PyTree
    asked: PyTree
    members: PyTree


class ChunkProgram:
    """Fits and scores chunks of one shape. It gives the lanes, and which settings to trust.

    On one device it scores in a second program, so that another metric does not compile the fit.
    """

    def __init__(self, task: Task, measure: Measure, inputs: Inputs) -> None:
        self._keep_params = task.keep_params
        self._score = None
        if task.devices:
            self._fit = programs.compiled(fit_lanes, task, measure, inputs)
            return
        self._fit = programs.compiled(
            fit_lanes, dataclasses.replace(task, keep_params=True), None, inputs
        )
        lanes = self._fit.result_shapes[0]
        if lanes.score is None or not measure.is_loss:
            self._score = programs.compiled(_score_lanes, measure, lanes.params, _rows_of(inputs))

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
        scores = self._score and self._score(lanes.params, _rows_of(inputs))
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
        varying, repeat = lane
        options = {**dict(task.static), **shared.shared, **varying}
        if shared.keys is not None:
            options["key"] = shared.keys[repeat] if shared.keys.ndim else shared.keys
        fits, train_score, score, trusted = _fit_folds(task.model, measure, shared, options)
        last_fit = jax.tree.map(lambda leaf: leaf[-1], fits) if task.keep_last_fit else None
        params = fits.params if task.keep_params else None
        return Lanes(score, train_score, fits.status, params, last_fit), jnp.all(trusted)

    shared = inputs._replace(varying={}, repeat=None)
    settings = (inputs.varying, inputs.repeat)
    if task.devices:
        return map_lanes(one_setting, settings, shared, task.devices)
    return vmap_to_compact(lambda setting: one_setting(setting, shared), settings)


def _fit_folds(model: Model, measure: Measure | None, inputs: Inputs, options: Options) -> FoldFits:
    """One setting on every fold, with the metric's scores in the place of the losses."""
    data = (inputs.X, *model.targets(inputs.y))
    rows = _rows_of(inputs)
    if model.fit_folds and inputs.members is not None:
        found = model.fit_folds(*data, inputs.train, inputs.test, inputs.members, **options)
        if found:
            fold_fits = FoldFits(*found)
            if measure is None or measure.is_loss:
                return fold_fits
            train_score, score = _score_folds(measure, fold_fits.fits.params, rows)
            return fold_fits._replace(train_loss=train_score, test_loss=score)

    def scored_fit(train: Array, test: Array, weighed: PyTree, asked: PyTree) -> tuple[Fit, PyTree]:
        fit = model.fit_weighed(data, train, weighed, options)
        if measure is None:
            return fit, (None, None)
        return fit, measure.of_fold(fit.params, FoldRows(rows.X, rows.y, train, test, asked))

    by_fold = (inputs.train, inputs.test, inputs.weighed, inputs.asked)
    fits, (train_score, score) = vmap_to_compact(scored_fit, *by_fold)
    return FoldFits(fits, train_score, score, trusted=jnp.array(True))


def _rows_of(inputs: Inputs) -> FoldRows:
    return FoldRows(inputs.X, inputs.y, inputs.train, inputs.test, inputs.asked)


def _score_lanes(measure: Measure, params: PyTree, rows: FoldRows) -> tuple[Array, Array]:
    return vmap_from_compact(lambda setting: _score_folds(measure, setting, rows), params)


def _score_folds(measure: Measure, params: PyTree, rows: FoldRows) -> tuple[Array, Array]:
    def one_fold(params: PyTree, train: Array, test: Array, asked: PyTree) -> tuple[Array, Array]:
        return measure.of_fold(params, FoldRows(rows.X, rows.y, train, test, asked))

    return vmap_from_compact(one_fold, params, rows.train, rows.test, rows.asked)

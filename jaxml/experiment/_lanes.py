"""What one chunk of settings x folds computes, as one or two compiled programs."""

import dataclasses
from typing import NamedTuple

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
from jaxml.experiment._scoring import Scorer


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
    members: PyTree


class ChunkProgram:
    """Fits and scores chunks of one shape. It gives the lanes, and which settings to trust.

    On one device it scores in a second program, so that another metric does not compile the fit.
    """

    def __init__(self, task: Task, scorer: Scorer, inputs: Inputs) -> None:
        self._keep_params = task.keep_params
        self._score = None
        if task.devices:
            self._fit = programs.compiled(fit_lanes, task, scorer, inputs)
            return
        self._fit = programs.compiled(
            fit_lanes, dataclasses.replace(task, keep_params=True), None, inputs
        )
        lanes = self._fit.result_shapes[0]
        if lanes.score is None or scorer.metric != "loss":
            self._score = programs.compiled(_score_lanes, scorer, lanes.params, _rows_of(inputs))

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


def fit_lanes(task: Task, scorer: Scorer | None, inputs: Inputs) -> tuple[Lanes, Array]:
    """The lanes, and for each setting whether the model's ``fit_folds`` stands by them.

    Without a ``scorer`` the scores are the losses from ``fit_folds``, or else None.
    """

    def one_setting(lane: tuple[Options, Array], shared: Inputs) -> tuple[Lanes, Array]:
        varying, repeat = lane
        options = {**dict(task.static), **shared.shared, **varying}
        if shared.keys is not None:
            options["key"] = shared.keys[repeat] if shared.keys.ndim else shared.keys
        fits, train_score, score, trusted = _fit_folds(task.model, scorer, shared, options)
        last_fit = jax.tree.map(lambda leaf: leaf[-1], fits) if task.keep_last_fit else None
        params = fits.params if task.keep_params else None
        return Lanes(score, train_score, fits.status, params, last_fit), jnp.all(trusted)

    shared = inputs._replace(varying={}, repeat=None)
    settings = (inputs.varying, inputs.repeat)
    if task.devices:
        return map_lanes(one_setting, settings, shared, task.devices)
    return vmap_to_compact(lambda setting: one_setting(setting, shared), settings)


def _fit_folds(model: Model, scorer: Scorer | None, inputs: Inputs, options: Options) -> FoldFits:
    """One setting on every fold, with the metric's scores in the place of the losses."""
    data = (inputs.X, *model.targets(inputs.y))
    rows = _rows_of(inputs)
    if model.fit_folds and inputs.members is not None:
        found = model.fit_folds(*data, inputs.train, inputs.test, inputs.members, **options)
        if found:
            fold_fits = FoldFits(*found)
            if scorer is None or scorer.metric == "loss":
                return fold_fits
            train_score, score = _score_folds(scorer, fold_fits.fits.params, rows)
            return fold_fits._replace(train_loss=train_score, test_loss=score)

    def scored_fit(train: Array, test: Array) -> tuple[Fit, PyTree]:
        fit = model.fit(*data, weights=train, **options)
        if scorer is None:
            return fit, (None, None)
        return fit, _score_fold(scorer, fit.params, rows._replace(train=train, test=test))

    fits, (train_score, score) = vmap_to_compact(scored_fit, inputs.train, inputs.test)
    return FoldFits(fits, train_score, score, trusted=jnp.array(True))


class _ScoredRows(NamedTuple):
    X: Array
    y: Array | None
    train: Array
    test: Array


def _rows_of(inputs: Inputs) -> _ScoredRows:
    return _ScoredRows(inputs.X, inputs.y, inputs.train, inputs.test)


def _score_lanes(scorer: Scorer, params: PyTree, rows: _ScoredRows) -> tuple[Array, Array]:
    return vmap_from_compact(lambda setting: _score_folds(scorer, setting, rows), params)


def _score_folds(scorer: Scorer, params: PyTree, rows: _ScoredRows) -> tuple[Array, Array]:
    def one_fold(params: PyTree, train: Array, test: Array) -> tuple[Array, Array]:
        return _score_fold(scorer, params, rows._replace(train=train, test=test))

    return vmap_from_compact(one_fold, params, rows.train, rows.test)


def _score_fold(scorer: Scorer, params: PyTree, rows: _ScoredRows) -> tuple[Array, Array]:
    # As two lanes, the training and test scores share their predictions.
    both = jnp.stack([rows.train, rows.test])
    train_score, score = jax.vmap(lambda weights: scorer(params, rows.X, rows.y, weights))(both)
    return train_score, score

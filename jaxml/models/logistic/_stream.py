"""Logistic regression on data larger than memory."""

import dataclasses
import os
from typing import NamedTuple

import jax
from jax import Array, lax

from jaxml.core import checks, programs
from jaxml.core.containers import with_names
from jaxml.core.fit import Fit, as_start_for, report
from jaxml.core.inputs import Data, as_choice, as_count, as_option
from jaxml.core.linalg import matmul, or_one
from jaxml.core.rows import Rows
from jaxml.core.semantics import standard_promotion
from jaxml.core.types import MethodLike, ScalarLike, VectorLike
from jaxml.models import _affine, logistic
from jaxml.optimize.stochastic import Rule
from jaxml.stream.batches import StreamLike
from jaxml.stream.descent import Shuffler, descend
from jaxml.stream.passes import Requirements
from jaxml.stream.source import Source

_DECAY_STEPS = 100


def fit_stream(
    X: StreamLike,
    y: VectorLike | None = None,
    *,
    key: Array,
    weights: VectorLike | None = None,
    lam: VectorLike = 0.0,
    n_classes: int = 2,
    multiclass: str = "softmax",
    init: "logistic.Params | Fit[logistic.Params] | None" = None,
    batch_size: int = 128,
    max_iter: int = 1,
    method: MethodLike = "adam",
    learning_rate: ScalarLike = 0.1,
    schedule: str = "decay",
    decay_steps: ScalarLike | None = None,
    patience: ScalarLike | None = None,
    window: int = 100,
    checkpoint: str | os.PathLike | None = None,
) -> "Fit[logistic.Params]":
    """Approach the answer of :func:`fit` by mini-batches, on data that need not fit in memory.

    Args:
        X, y, weights: Tables such as ``np.memmap``; or ``X`` alone, an iterable of batches
            ``(X, y)`` or ``(X, y, weights)`` of any sizes, or a function that gives one.
        key: Seeds the shuffling.
        lam, n_classes, multiclass, init: As for :func:`fit`.
        batch_size, max_iter: The rows in a step, and the passes over the data.
        method, learning_rate, schedule, decay_steps, patience, window: As for
            :func:`jaxml.sgd.init`, but steps are taken as if the columns were standardised, and
            ``decay_steps`` is 100 by default.
        checkpoint: A file in which to keep the progress, and from which to resume.

    Returns:
        A fit that is ``COMPLETED`` unless it diverged. Its ``loss`` is the mean cost over the last
        window. ``info`` holds ``"history"``, each window's, ``"learning_rate"`` and ``"n_rows"``.
    """
    shuffler = Shuffler.of(key, as_count("batch_size", batch_size, 1))
    source = Source(X, y, weights, supervised=True, seed=shuffler.seed, multiple=shuffler.size)
    data = source.first.data
    n_classes = as_count("n_classes", n_classes, 2)
    checks.refuse_misshapen_labels(data.y)
    dtype = data.X.dtype
    d = data.X.shape[1]
    penalty = as_option("lam", lam, dtype, d)
    shape = (d,) if n_classes == 2 else (d, n_classes)
    multiclass = as_choice("multiclass", multiclass, logistic.MULTICLASS)
    init = as_start_for(init, source.columns)
    start = _affine.as_start(init, logistic.Params, shape, dtype, multiclass=multiclass)
    with standard_promotion():
        checks.explain([checks.non_negative("lam", penalty), *_affine.start_checks(start)])
    if decay_steps is None and schedule == "decay":
        decay_steps = _DECAY_STEPS
    rule = Rule.of(dtype, method, learning_rate, schedule, decay_steps, patience, window)
    epochs = as_count("max_iter", max_iter, 1)

    scaling, scaled_start = _standardised(start, data, penalty)
    loss = jax.tree_util.Partial(_loss, scaling, penalty)
    requirements = Requirements(n_classes)
    job = {"model": "logistic", "lam": penalty, "init": start}
    fit = descend(
        loss, scaled_start, source, requirements, shuffler, rule, epochs, checkpoint, **job
    )
    params = with_names(_in_users_units(fit.params, scaling), source.columns)
    return report("logistic.fit_stream", dataclasses.replace(fit, params=params), lambda: None)


class _Scaling(NamedTuple):
    """Steps are taken as if the columns were ``(X - shift) * gain``."""

    shift: Array
    gain: Array


def _scaled(params: "logistic.Params", gain: Array) -> "logistic.Params":
    return dataclasses.replace(params, coef=(params.coef.T * gain).T)


@programs.program
def _standardised(
    start: "logistic.Params", data: Data, lam: Array
) -> "tuple[_Scaling, logistic.Params]":
    rows = Rows.of(data).centred()
    # With the penalty in it, a column that hardly varies does not make the objective stiff.
    gain = lax.rsqrt(or_one(rows.spread() ** 2 + rows.per_row(lam)))
    mean_score = start.intercept + matmul(rows.shift, start.coef)
    scaled_start = dataclasses.replace(_scaled(start, 1 / gain), intercept=mean_score)
    return _Scaling(rows.shift, gain), scaled_start


def _loss(scaling: _Scaling, lam: Array, params: "logistic.Params", data: Data) -> Array:
    centred = data.X - scaling.shift
    params = _scaled(params, scaling.gain)
    return logistic.loss(params, centred, data.y, weights=data.weights, lam=lam)


@programs.program
def _in_users_units(params: "logistic.Params", scaling: _Scaling) -> "logistic.Params":
    params = _scaled(params, scaling.gain)
    intercept = params.intercept - matmul(scaling.shift, params.coef)
    if params.multiclass == "softmax" and not params.binary:
        intercept -= intercept.mean()
    return dataclasses.replace(params, intercept=intercept)

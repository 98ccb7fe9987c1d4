"""Logistic regression on data larger than memory."""

import dataclasses
import os
from typing import Any

import jax
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit, report
from jaxml.core.inputs import Data, as_choice, as_count, as_option
from jaxml.core.linalg import matmul, or_one
from jaxml.core.rows import Rows
from jaxml.models import _affine, logistic
from jaxml.optimize.stochastic import Rule
from jaxml.stream.descent import Shuffler, descend
from jaxml.stream.passes import Requirements
from jaxml.stream.source import Source


def fit_stream(
    X: Any,
    y: Any = None,
    *,
    key: Array,
    weights: Any = None,
    lam: Any = 0.0,
    n_classes: int = 2,
    multiclass: str = "softmax",
    init: Any = None,
    batch_size: int = 128,
    max_iter: int = 1,
    method: Any = "adam",
    learning_rate: Any = 0.1,
    schedule: str = "decay",
    decay_steps: Any = None,
    patience: Any = None,
    window: int = 100,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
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
    data, n_classes = source.first.data, as_count("n_classes", n_classes, 2)
    checks.refuse_misshapen_labels(data.y)
    dtype, d = data.X.dtype, data.X.shape[1]
    lam = as_option("lam", lam, dtype, d)
    shape = (d,) if n_classes == 2 else (d, n_classes)
    multiclass = as_choice("multiclass", multiclass, logistic.MULTICLASS)
    start = _affine.as_start(init, logistic.Params, shape, dtype, multiclass=multiclass)
    checks.explain([checks.non_negative("lam", lam), *_affine.start_checks(start)])
    decay_steps = 100 if decay_steps is None and schedule == "decay" else decay_steps
    rule = Rule.of(dtype, method, learning_rate, schedule, decay_steps, patience, window)
    epochs = as_count("max_iter", max_iter, 1)

    shift, gain, first = _standardised(start, data, lam)
    loss = jax.tree_util.Partial(_loss, shift, gain, lam)
    job = {"model": "logistic", "lam": lam, "init": start}
    fit = descend(
        loss, first, source, Requirements(n_classes), shuffler, rule, epochs, checkpoint, **job
    )
    fit = dataclasses.replace(fit, params=_in_users_units(fit.params, shift, gain))
    return report("logistic.fit_stream", fit, lambda: None)


def _scaled(params: Any, gain: Array) -> Any:
    return dataclasses.replace(params, coef=(params.coef.T * gain).T)


@jax.jit
def _standardised(start: Any, data: Data, lam: Array) -> tuple[Array, Array, Any]:
    rows = Rows.of(data).centred()
    gain = lax.rsqrt(or_one(rows.spread() ** 2 + rows.per_row(lam)))
    middle = start.intercept + matmul(rows.shift, start.coef)
    return rows.shift, gain, dataclasses.replace(_scaled(start, 1 / gain), intercept=middle)


def _loss(shift: Array, gain: Array, lam: Array, params: Any, data: Data) -> Array:
    return logistic.loss(
        _scaled(params, gain), data.X - shift, data.y, weights=data.weights, lam=lam
    )


@jax.jit
def _in_users_units(params: Any, shift: Array, gain: Array) -> Any:
    params = _scaled(params, gain)
    intercept = params.intercept - matmul(shift, params.coef)
    if params.multiclass == "softmax" and not params.binary:
        intercept -= intercept.mean()
    return dataclasses.replace(params, intercept=intercept)

"""Training a network on data larger than memory."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import jax
from jax import Array

from jaxml.core import checks
from jaxml.core.fit import Fit, report
from jaxml.core.inputs import Data, as_count, as_key, as_option
from jaxml.core.rows import Rows
from jaxml.models.mlp import _options, _training
from jaxml.models.mlp._network import Layers, Network, penalty
from jaxml.models.mlp._params import Params, as_params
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
    hidden: Sequence[int] | None = None,
    activation: str | None = None,
    task: str = "classification",
    n_classes: int = 2,
    output: str | None = None,
    init: Params | None = None,
    batch_size: int = 128,
    max_iter: int = 1,
    method: Any = "adam",
    learning_rate: Any = 1e-3,
    schedule: str = "constant",
    decay_steps: Any = None,
    patience: Any = None,
    window: int = 100,
    checkpoint: str | os.PathLike | None = None,
) -> Fit[Params]:
    """Train by mini-batches, on data that need not fit in memory.

    Args:
        X, y, weights: Tables such as ``np.memmap``; or ``X`` alone, an iterable of batches
            ``(X, y)`` or ``(X, y, weights)`` of any sizes, or a function that gives one.
        key, lam, hidden, activation, task, n_classes, output, init: As for :func:`fit`.
        batch_size, max_iter: The rows in a step, and the passes over the data.
        method, learning_rate, schedule, decay_steps, patience, window: As for
            :func:`jaxml.sgd.init`, but steps are taken as if the columns were standardised.
        checkpoint: A file in which to keep the progress, and from which to resume.

    Returns:
        A fit that is ``COMPLETED`` unless it diverged. Its ``loss`` is the mean cost over the last
        window. ``info`` holds ``"history"``, each window's, ``"learning_rate"`` and ``"n_rows"``.
    """
    shuffler = Shuffler.of(key, as_count("batch_size", batch_size, 1))
    source = Source(X, y, weights, supervised=True, seed=shuffler.seed, multiple=shuffler.size)
    data = source.first.data
    dtype = data.X.dtype
    design, sizes = _options.as_design(data, hidden, activation, task, n_classes, output, init)
    init, lam = None if init is None else as_params(init, dtype), as_option("lam", lam, dtype)
    checks.explain([checks.non_negative("lam", lam), *_options.check_start(init)])
    rule = Rule.of(dtype, method, learning_rate, schedule, decay_steps, patience, window)
    epochs = as_count("max_iter", max_iter, 1)

    plan = _training.Plan(design, sizes, shuffler.size, standardize=True)
    frame, start = _begin(as_key(key), init, data, lam, plan)
    requirements = Requirements(None if design.output == "linear" else n_classes)
    loss = jax.tree_util.Partial(_loss, design, frame, lam)
    job = {"model": "mlp", "lam": lam, "init": init, "the network": [design, sizes]}
    fit = descend(loss, start, source, requirements, shuffler, rule, epochs, checkpoint, **job)
    params, value, history = _in_users_units(
        design, frame, fit.params, fit.loss, fit.info["history"]
    )
    fit = dataclasses.replace(fit, params=params, loss=value, info=fit.info | {"history": history})
    return report("mlp.fit_stream", fit, lambda: None)


@functools.partial(jax.jit, static_argnums=4)
def _begin(
    key: Array, init: Params | None, data: Data, lam: Array, plan: _training.Plan
) -> tuple[_training.Frame, Layers]:
    frame = _training.frame_of(data, lam, plan)
    return frame, _training.first_layers(key, init, None, frame, plan)


def _loss(design: Params, frame: _training.Frame, lam: Array, u: Layers, data: Data) -> Array:
    net, rows = Network(frame.scaled(u), design.activation, design.output), Rows.of(data)
    loss = frame.shifted(rows, design).mean(net.loss_sum, net.width)
    return (loss + penalty(net.layers, rows.per_row(lam))) / frame.y_unit**2


@jax.jit
def _in_users_units(design: Params, frame: _training.Frame, u: Layers, *costs: Array) -> Any:
    return frame.params(u, design), *(cost * frame.y_unit**2 for cost in costs)

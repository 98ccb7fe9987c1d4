"""Training a network on data larger than memory."""

import dataclasses
import os
from collections.abc import Sequence

import jax
from jax import Array

from jaxml.core import checks, programs
from jaxml.core.containers import with_names
from jaxml.core.fit import Fit, as_start_for, report
from jaxml.core.inputs import Data, as_choice, as_count, as_key, as_option
from jaxml.core.options import TASK
from jaxml.core.semantics import standard_promotion
from jaxml.core.types import MethodLike, ScalarLike, VectorLike
from jaxml.models.mlp import _options
from jaxml.models.mlp._network import Layers
from jaxml.models.mlp._params import Architecture, Params
from jaxml.models.mlp._scaling import Scaling
from jaxml.optimize.stochastic import Rule
from jaxml.stream.batches import StreamLike
from jaxml.stream.descent import Shuffler, descend
from jaxml.stream.passes import Requirements
from jaxml.stream.source import Source


def fit_stream(
    X: StreamLike,
    y: VectorLike | None = None,
    *,
    key: Array,
    weights: VectorLike | None = None,
    lam: ScalarLike = 0.0,
    hidden: Sequence[int] | None = None,
    activation: str | None = None,
    task: str = "classification",
    n_classes: int = 2,
    output: str | None = None,
    init: Params | Fit[Params] | None = None,
    batch_size: int = 128,
    max_iter: int = 1,
    method: MethodLike = "adam",
    learning_rate: ScalarLike = 1e-3,
    schedule: str = "constant",
    decay_steps: ScalarLike | None = None,
    patience: ScalarLike | None = None,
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
    n_classes = as_count("n_classes", n_classes, 2)
    if as_choice("task", task, TASK.choices) == "regression":
        checks.refuse_misshapen_values(data.y)
    else:
        checks.refuse_misshapen_labels(data.y)
    init = _options.as_start(as_start_for(init, source.columns), dtype)
    architecture = _options.as_architecture(data, hidden, activation, task, n_classes, output, init)
    penalty = as_option("lam", lam, dtype)
    with standard_promotion():
        checks.explain([checks.non_negative("lam", penalty), *_options.start_checks(init)])
    rule = Rule.of(dtype, method, learning_rate, schedule, decay_steps, patience, window)
    epochs = as_count("max_iter", max_iter, 1)

    scaling, start = _standardised(architecture, init, as_key(key), data, penalty)
    loss = jax.tree_util.Partial(_loss, architecture, scaling, penalty)
    requirements = Requirements(architecture.layout.n_classes)
    # Checkpoints know the network in this form.
    description = [architecture.params([]), architecture.sizes]
    job = {"model": "mlp", "lam": penalty, "init": init, "the network": description}
    fit = descend(loss, start, source, requirements, shuffler, rule, epochs, checkpoint, **job)

    params, cost = _in_users_units(architecture, scaling, fit.params, fit.loss)
    # On the host, since the history's length would make a new program for each stream.
    history = checks.concrete(fit.info["history"]) * checks.concrete(scaling.y_unit) ** 2
    info = fit.info | {"history": jax.device_put(history)}
    fit = dataclasses.replace(fit, params=with_names(params, source.columns), loss=cost, info=info)
    return report("mlp.fit_stream", fit, lambda: None)


@programs.program
def _standardised(
    architecture: Architecture, init: Params | None, key: Array, data: Data, lam: Array
) -> tuple[Scaling, Layers]:
    scaling = Scaling.of(data, lam, architecture)
    return scaling, scaling.start(init, key, None, architecture)


def _loss(
    architecture: Architecture, scaling: Scaling, lam: Array, coordinates: Layers, data: Data
) -> Array:
    net = architecture.network(scaling.scaled(coordinates))
    rows = scaling.shifted_rows(data, architecture)
    objective = rows.mean(net.loss_sum, net.width) + net.penalty(rows.per_row(lam))
    return objective / scaling.loss_unit


@programs.program
def _in_users_units(
    architecture: Architecture, scaling: Scaling, coordinates: Layers, cost: Array
) -> tuple[Params, Array]:
    return scaling.params(coordinates, architecture), cost * scaling.loss_unit

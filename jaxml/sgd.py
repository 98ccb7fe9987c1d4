"""Stochastic, mini-batch and online gradient descent, for any model with a ``loss``.

>>> import jaxml, numpy as np
>>> from jaxml.models import linear
>>> state = jaxml.sgd.init(linear.Params(np.zeros(1), 0.0), learning_rate=0.2)
>>> for x in np.random.default_rng(0).normal(size=(200, 1, 1)):
...     state = jaxml.sgd.update(linear, state, x, 3 * x[0] + 1)
>>> print(f"{state.params.coef[0]:.3f} {state.params.intercept:.3f}")
3.000 1.000
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.fit import Fit, Status, failed, nan_where, report, warn_of
from jaxml.core.implicit import without_derivative
from jaxml.core.inputs import (
    Data,
    as_count,
    as_data,
    as_key,
    as_numbers,
    as_training_data,
    cast,
    float_dtype,
    keeping_labels,
)
from jaxml.optimize import stochastic
from jaxml.optimize.steppers import shuffled_batches
from jaxml.optimize.stochastic import Rule, State
from jaxml.storage.checkpoint import Checkpoint, named_leaves, with_leaves

__all__ = ["State", "fit", "init", "update"]

# Plain steps that end with this many times the loss that they began with have blown up.
_BLOWN_UP = 1e3


def init(
    params: Any,
    *,
    learning_rate: Any,
    method: Any = "gd",
    schedule: str = "constant",
    decay_steps: Any = None,
    patience: Any = None,
    window: int = 100,
) -> State:
    """The state from which :func:`update` learns online.

    ``params`` is any pytree, and keeps its shapes.

    Args:
        params: The parameters to start from.
        learning_rate: The first rate. A step is in the units of ``params``, so scale the columns.
        method: ``"gd"``, ``"adam"``, or a function from a rate to an optax optimiser.
        schedule: ``"constant"``, which follows a drifting stream; ``"decay"``, for
            ``learning_rate / (1 + step / decay_steps)``; or ``"plateau"``, which halves the rate
            when ``patience`` windows in a row bring no new least cost.
        decay_steps, patience: 1,000 and 2 by default.
        window: The steps over which the cost is averaged.
    """
    params = jax.tree.map(lambda leaf: as_numbers("params", leaf), params)
    dtype = float_dtype(*jax.tree.leaves(params))
    rule = Rule.of(dtype, method, learning_rate, schedule, decay_steps, patience, window)
    return _start(jax.tree.map(lambda leaf: cast(leaf, dtype), params), rule)


def update(
    model: Any,
    state: State,
    X: Any,
    y: Any = None,
    *,
    weights: Any = None,
    options: Mapping[str, Any] | None = None,
) -> State:
    """One step down ``model.loss(state.params, X, y, weights=weights, **options)``.

    ``X`` has shape ``(n, d)``, and ``weights`` ``(n,)``.

    It is pure, and compiles once for each shape of batch. A penalty such as ``lam`` is weighed
    against this batch alone. A batch with no weight moves nothing.
    """
    data, loss = keeping_labels(as_data(X, y, weights), y), _Loss.of(model, options)
    new = _update(loss, state, data)
    before, after = map(checks.concrete, (state.status, new.status))
    if after is not None and after != before:
        if after == Status.INVALID_INPUT:
            loss.explain(state.params, data, X)
        warn_of("sgd.update", Status(int(after)))
    return new


def fit(
    model: Any,
    params: Any,
    X: Any,
    y: Any = None,
    *,
    key: Array,
    learning_rate: Any,
    batch_size: int = 1,
    max_iter: int = 10,
    weights: Any = None,
    options: Mapping[str, Any] | None = None,
    method: Any = "gd",
    schedule: str = "constant",
    decay_steps: Any = None,
    patience: Any = None,
    window: int | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """Descend ``model.loss`` by batches, shuffled anew in each epoch. The last may be short.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.

    Args:
        model: Anything with ``loss(params, X, y, weights=..., **options)``.
        params: The parameters to start from.
        X, y, weights: As for the model. Weights hold of the expected step, not step for step.
        key: Seeds the shuffling.
        batch_size: The rows in a step.
        max_iter: The epochs. It is static, as it sets the length of the history.
        options: For ``loss``, such as ``{"lam": 1.0}``, which means what it does for all the rows.
        learning_rate, method, schedule, decay_steps, patience: As for :func:`init`.
        window: The steps over which the cost is averaged; an epoch's by default.
        checkpoint: A file in which to keep the progress, epoch by epoch, and from which to resume.

    Returns:
        A fit that is ``COMPLETED`` unless it failed, and has no derivative. ``info`` holds
        ``"history"``, each window's mean cost, and the last ``"learning_rate"``.
    """
    data, loss = keeping_labels(as_training_data(X, y, weights), y), _Loss.of(model, options)
    size = min(as_count("batch_size", batch_size, 1), len(data.X))
    epochs, steps = as_count("max_iter", max_iter, 0), -(-len(data.X) // size)
    schedules = {"schedule": schedule, "decay_steps": decay_steps, "patience": patience}
    window = steps if window is None else window
    state = init(params, learning_rate=learning_rate, method=method, window=window, **schedules)
    job = {"model": loss.function, "params": state.params, "key": as_key(key), "batch_size": size}
    job |= {"options": dict(options or {}), "max_iter": epochs, **data._asdict()}
    data, key = jax.tree.map(jnp.asarray, data), as_key(key)
    with Checkpoint(checkpoint, **job, **vars(state.rule)) as saved:
        first = _value(loss, state.params, data)
        if (known := checks.concrete(first)) is not None and not np.isfinite(known):
            loss.explain(state.params, data, X)
        history = np.full(-(-epochs * steps // window), np.nan, state.cost.dtype)
        done, run = 0, (state, history)
        if saved.progress:
            done, run = saved.progress["epochs"], with_leaves(run, saved.progress["state"])
        while done < epochs:
            last = epochs if checkpoint is None else done + 1
            done, run = last, _epochs(loss, run, data, key, done, last, size)
            if checkpoint is not None:
                saved.record({"epochs": done, "state": named_leaves(jax.block_until_ready(run))})
    result = _result(loss, *run, data, first, state.learning_rate, epochs)
    return report("sgd.fit", result, lambda: None)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Loss:
    """A model's loss with its options. Only numbers are traced."""

    traced: dict[str, Any]
    function: Callable[..., Array] = dataclasses.field(metadata={"static": True})
    static: tuple[tuple[str, Any], ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, model: Any, options: Mapping[str, Any] | None) -> "_Loss":
        if not callable(getattr(model, "loss", None)):
            raise ValueError(f"model must have a loss function, as jaxml.models do: {model!r:.80}.")
        traced, static = {}, []
        for name, value in (options or {}).items():
            fixed = value is None or isinstance(value, str | bool) or callable(value)
            if fixed or name in getattr(model, "STATIC_OPTIONS", ()):
                static.append((name, value))
            else:
                value = as_numbers(name, value)
                traced[name] = cast(value, float_dtype(value))
        return cls(traced, model.loss, tuple(static))

    def __call__(self, params: Any, data: Data) -> Array:
        rows = [data.X] if data.y is None else [data.X, data.y]
        options = dict(self.static) | self.traced
        return self.function(params, *rows, weights=data.weights, **options)

    def explain(self, params: Any, data: Data, X: Any) -> None:
        """Outside a trace, the model names a bad value. Any other cause is named here."""
        self(params, data._replace(X=X if hasattr(X, "columns") else data.X))
        checks.explain(checks.weighted_rows(data.X, data.weights), X)
        raise ValueError("the loss is not finite at these parameters, on these rows.")


_start = jax.jit(stochastic.start)


@jax.jit
def _value(loss: _Loss, params: Any, data: Data) -> Array:
    good = checks.passes(checks.some_weight(data.weights))
    return nan_where(~good, loss(params, data))


@jax.jit
def _update(loss: _Loss, state: State, data: Data) -> State:
    cost, gradient = jax.value_and_grad(loss)(state.params, data)
    weight = data.weights.sum()
    # A loss that overflows has diverged. One that is NaN at usable parameters had bad input.
    usable = jnp.all(jnp.array([checks.usable(x).all() for x in jax.tree.leaves(state.params)]))
    bad = ~checks.non_negative("", data.weights).ok.all() | ((weight > 0) & jnp.isnan(cost))
    status = jnp.maximum(state.status, (bad & usable) * Status.INVALID_INPUT).astype(jnp.int32)
    state = dataclasses.replace(state, status=status)
    return stochastic.settled(stochastic.step(state, cost, gradient, weight, state.rule.window))


@functools.partial(jax.jit, static_argnums=6)
def _epochs(
    loss: _Loss, run: tuple[State, Any], data: Data, key: Array, first: int, last: int, size: int
) -> tuple[State, Array]:
    loss, run, data = checks.opaque(lax.stop_gradient((loss, run, data)))
    totals = stochastic.Totals(len(data.X), data.weights.sum())

    def one_epoch(i: Array, run: tuple[State, Array]) -> tuple[State, Array]:
        batches = shuffled_batches(jax.random.fold_in(key, i), len(data.X), size)
        return stochastic.epoch(loss, run[0], data, batches, totals, run[1], run[0].rule.window)

    return lax.fori_loop(first, last, one_epoch, run)


@jax.jit
def _result(
    loss: _Loss, state: State, history: Any, data: Data, first: Array, rate: Array, epochs: int
) -> Fit:
    state = stochastic.settled(state)
    value = loss(state.params, data)
    diverged = ~jnp.isfinite(value)
    if state.rule.method == "gd":
        diverged |= value > _BLOWN_UP * jnp.abs(first) + jnp.finfo(value.dtype).eps
    status = jnp.maximum(state.status, diverged * Status.DIVERGED)
    status = jnp.where(jnp.isfinite(first), status, Status.INVALID_INPUT).astype(jnp.int32)
    answer = nan_where(failed(status), (state.params, value))
    params, value = without_derivative(answer, (first, rate))
    info = {"history": history, "learning_rate": state.learning_rate}
    return Fit(params, value, jnp.int32(epochs), status, info)

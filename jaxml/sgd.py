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
import math
import os
from collections.abc import Callable, Mapping
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml.core import checks, padding, programs
from jaxml.core.columns import ColumnNames, column_names, column_order
from jaxml.core.containers import STATIC, names_of, pytree, with_names
from jaxml.core.fit import Fit, Status, failed, nan_where, params_of, report, warn_of, worse_if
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
from jaxml.core.shuffling import ignores_padding
from jaxml.core.types import MethodLike, PyTree, ScalarLike, TableLike, VectorLike
from jaxml.optimize import stochastic
from jaxml.optimize.steppers import Batches, shuffled_batches
from jaxml.optimize.stochastic import Rule, State
from jaxml.storage.checkpoint import Checkpoint, named_leaves, with_leaves

__all__ = ["State", "fit", "init", "update"]

# Plain steps that end with this many times the loss that they began with have blown up.
_BLOWN_UP = 1e3


class HasLoss(Protocol):
    """A model, such as a module of ``jaxml.models``."""

    @property
    def loss(self) -> Callable[..., Array]:
        """``loss(params, X, y, weights=..., **options)``, without ``y`` if there is none."""


def init(
    params: PyTree,
    *,
    learning_rate: ScalarLike,
    method: MethodLike = "gd",
    schedule: str = "constant",
    decay_steps: ScalarLike | None = None,
    patience: ScalarLike | None = None,
    window: int = 100,
) -> State:
    """The state from which :func:`update` learns online.

    ``params`` is any pytree, and keeps its shapes.

    Args:
        params: The parameters to start from, or a fit.
        learning_rate: The first rate. A step is in the units of ``params``, so scale the columns.
        method: ``"gd"``, ``"adam"``, or a function from a rate to an optax optimiser.
        schedule: ``"constant"``, which follows a drifting stream; ``"decay"``, for
            ``learning_rate / (1 + step / decay_steps)``; or ``"plateau"``, which halves the rate
            when ``patience`` windows in a row bring no new least cost.
        decay_steps, patience: 1,000 and 2 by default.
        window: The steps over which the cost is averaged.
    """
    params = params_of(params)
    start = jax.tree.map(lambda leaf: as_numbers("params", leaf), params)
    dtype = float_dtype(*jax.tree.leaves(start))
    start = jax.tree.map(lambda leaf: cast(leaf, dtype), start)
    rule = Rule.of(dtype, method, learning_rate, schedule, decay_steps, patience, window)
    state = programs.run(stochastic.start, start, _any_window(rule))
    state = dataclasses.replace(state, rule=dataclasses.replace(state.rule, window=rule.window))
    return _naming(state, names_of(params))


def update(
    model: HasLoss,
    state: State,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    weights: VectorLike | None = None,
    options: Mapping[str, PyTree] | None = None,
) -> State:
    """One step down ``model.loss(state.params, X, y, weights=weights, **options)``.

    ``X`` has shape ``(n, d)``, and ``weights`` ``(n,)``.

    It is pure. A penalty such as ``lam`` is weighed against this batch alone. A batch with no
    weight moves nothing. A model of your own is traced on each call, unless you ``jit`` the call.
    """
    loss = _Loss.of(model, options)
    data = keeping_labels(as_data(X, y, weights), y)
    matched = _matched_by_name(data, X, state.params)
    size = _padded_size(loss, matched, state)
    new = programs.run(_update, loss, state, padding.pad_data(matched, size))
    status = checks.concrete(new.status)
    if status is not None and status != checks.concrete(state.status):
        if status == Status.INVALID_INPUT:
            loss.explain(state.params, data, X)
        warn_of("sgd.update", Status(int(status)))
    return _naming(new, names_of(state.params) or column_names(X))


def fit(
    model: HasLoss,
    params: PyTree,
    X: TableLike,
    y: VectorLike | None = None,
    *,
    key: Array,
    learning_rate: ScalarLike,
    batch_size: int = 1,
    max_iter: int = 10,
    weights: VectorLike | None = None,
    options: Mapping[str, PyTree] | None = None,
    method: MethodLike = "gd",
    schedule: str = "constant",
    decay_steps: ScalarLike | None = None,
    patience: ScalarLike | None = None,
    window: int | None = None,
    checkpoint: str | os.PathLike | None = None,
) -> Fit:
    """Descend ``model.loss`` by batches, shuffled anew in each epoch. The last may be short.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.

    Args:
        model: Anything with ``loss(params, X, y, weights=..., **options)``.
        params: The parameters to start from, or a fit.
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
    loss = _Loss.of(model, options)
    given = keeping_labels(as_training_data(X, y, weights), y)
    rows = len(given.X)
    batch_size = as_count("batch_size", batch_size, 1)
    epochs = as_count("max_iter", max_iter, 0)
    steps_in_epoch = math.ceil(rows / batch_size)
    start = init(
        params,
        learning_rate=learning_rate,
        method=method,
        schedule=schedule,
        decay_steps=decay_steps,
        patience=patience,
        window=steps_in_epoch if window is None else window,
    )
    data = _matched_by_name(given, X, start.params)
    key = as_key(key)
    size = _padded_size(loss, data, start, key) if ignores_padding(key) else rows
    padded = jax.device_put(padding.pad_data(data, size))
    batches = Batches(size, min(batch_size, size), key, np.int32(rows))  # type: ignore[arg-type]

    saved = Checkpoint(
        checkpoint,
        [] if checkpoint is None else _traces(loss, start, data),
        model=loss.function,
        params=start.params,
        key=key,
        batch_size=min(batch_size, rows),
        options=dict(options or {}),
        max_iter=epochs,
        **data._asdict(),
        **vars(start.rule),
    )
    first_loss = programs.run(_checked_loss, loss, start.params, padded)
    known = checks.concrete(first_loss)
    if known is not None and not np.isfinite(known):
        loss.explain(start.params, given, X)

    windows = math.ceil(epochs * steps_in_epoch / start.rule.window)
    with saved:
        state, history = _descend(loss, start, padded, batches, epochs, windows, saved)
    result = programs.run(
        _result, loss, state, padded, first_loss, start.learning_rate, np.int32(epochs)
    )
    named = with_names(result.params, names_of(start.params) or column_names(X))
    result = dataclasses.replace(result, params=named, info={"history": history, **result.info})
    return report("sgd.fit", result, lambda: None)


@pytree
@dataclasses.dataclass(frozen=True)
class _Loss:
    """A model's loss with its options. Only numbers are traced."""

    traced: dict[str, Array]
    function: Callable[..., Array] = dataclasses.field(metadata=STATIC)
    static: tuple[tuple[str, object], ...] = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(cls, model: HasLoss, options: Mapping[str, PyTree] | None) -> "_Loss":
        if not callable(getattr(model, "loss", None)):
            raise ValueError(f"model must have a loss function, as jaxml.models do: {model!r:.80}.")
        traced = {}
        static = []
        for name, value in (options or {}).items():
            picks_code = value is None or isinstance(value, str | bool) or callable(value)
            if picks_code or name in getattr(model, "STATIC_OPTIONS", ()):
                static.append((name, value))
            else:
                number = as_numbers(name, value)
                traced[name] = cast(number, float_dtype(number))
        return cls(traced, model.loss, tuple(static))

    def __call__(self, params: PyTree, data: Data) -> Array:
        rows = [data.X] if data.y is None else [data.X, data.y]
        options = dict(self.static) | self.traced
        return self.function(params, *rows, weights=data.weights, **options)

    def explain(self, params: PyTree, data: Data, X: TableLike) -> None:
        """Outside a trace, the model names a bad value. Any other cause is named here."""
        self(params, data._replace(X=X) if column_names(X) else data)  # type: ignore[arg-type]
        checks.explain(checks.weighted_rows(data.X, data.weights), X)
        raise ValueError("the loss is not finite at these parameters, on these rows.")


def _matched_by_name(data: Data, X: TableLike, params: PyTree) -> Data:
    order = column_order(names_of(params), column_names(X))
    return data if order is None else data._replace(X=data.X[:, order])


def _naming(state: State, names: ColumnNames | None) -> State:
    return dataclasses.replace(state, params=with_names(state.params, names))


def _padded_size(loss: _Loss, data: Data, *others: PyTree) -> int:
    # A user's loss may count its rows, or ignore their weights, so it never sees padding.
    if not programs.is_own((loss.function, loss.static)):
        return len(data.X)
    return padding.padded_size(data.X, data, loss, others)


def _any_window(rule: Rule) -> Rule:
    """For a program that serves every window. By default that follows the count of rows."""
    return dataclasses.replace(rule, window=1)


def _traces(loss: _Loss, state: State, data: Data) -> list[programs.Digest | None]:
    """For a checkpoint, digests of what the user's own loss and optimiser compute now."""
    if programs.is_traced((loss, state, data)):
        return []
    descent = programs.traced_as(_cost_and_gradient, loss, state.params, data)
    return [descent, stochastic.traced_step(state)]


def _descend(
    loss: _Loss,
    start: State,
    data: Data,
    batches: Batches,
    epochs: int,
    windows: int,
    saved: Checkpoint,
) -> tuple[State, Array]:
    """The state after all epochs, and each window's mean cost."""
    window = np.int32(start.rule.window)
    state = dataclasses.replace(start, rule=_any_window(start.rule))
    history: PyTree = np.full(windows, np.nan, state.cost.dtype)
    done = 0
    if saved.progress:
        done = saved.progress["epochs"]
        state, history = with_leaves((state, history), saved.progress["state"])
    if done == epochs:
        return state, jax.device_put(history)

    if padding.can_pad(loss, state, data, batches):
        history = padding.pad(history, padding.bucket(windows), fill=np.nan)
    run_epochs = programs.repeated(_epochs)
    stride = epochs if saved.path is None else 1
    for first in range(done, epochs, stride):
        span = (np.int32(first), np.int32(first + stride))
        state, history = run_epochs(loss, state, history, data, batches, window, span)
        if saved.path is not None:
            progress = named_leaves((state, padding.trim(history, windows)))
            saved.record({"epochs": first + stride, "state": progress})
    return state, padding.trim(history, windows)


def _checked_loss(loss: _Loss, params: PyTree, data: Data) -> Array:
    valid = checks.passes(checks.some_weight(data.weights))
    return nan_where(~valid, loss(params, data))


def _cost_and_gradient(loss: _Loss, params: PyTree, data: Data) -> tuple[Array, PyTree]:
    return jax.value_and_grad(loss)(params, data)


def _update(loss: _Loss, state: State, data: Data) -> State:
    cost, gradient = _cost_and_gradient(loss, state.params, data)
    weight = data.weights.sum()
    # A loss that overflows has diverged. One that is NaN at usable parameters had bad input.
    usable = [checks.usable(leaf).all() for leaf in jax.tree.leaves(state.params)]
    bad_weights = ~checks.non_negative("weights", data.weights).ok.all()
    bad_rows = (weight > 0) & jnp.isnan(cost)
    invalid = (bad_weights | bad_rows) & jnp.all(jnp.array(usable))
    state = dataclasses.replace(state, status=worse_if(invalid, Status.INVALID_INPUT, state.status))
    return stochastic.settled(stochastic.step(state, cost, gradient, weight, state.rule.window))


def _epochs(
    loss: _Loss,
    state: State,
    history: Array,
    data: Data,
    batches: Batches,
    window: Array,
    span: tuple[Array, Array],
) -> tuple[State, Array]:
    loss, state, history, data = checks.opaque(lax.stop_gradient((loss, state, history, data)))
    totals = stochastic.Totals(batches.real_rows.astype(data.X.dtype), data.weights.sum())

    def one_epoch(epoch: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, history = carry
        row_numbers = shuffled_batches(batches, epoch)
        return stochastic.epoch(loss, state, data, row_numbers, totals, history, window)

    first, last = span
    return lax.fori_loop(first, last, one_epoch, (state, history))


def _result(
    loss: _Loss, state: State, data: Data, first_loss: Array, first_rate: Array, epochs: ArrayLike
) -> Fit:
    state = stochastic.settled(state)
    value = loss(state.params, data)
    diverged = ~jnp.isfinite(value)
    if state.rule.method == "gd":
        diverged |= value > _BLOWN_UP * jnp.abs(first_loss) + jnp.finfo(value.dtype).eps
    status = worse_if(diverged, Status.DIVERGED, state.status)
    status = worse_if(~jnp.isfinite(first_loss), Status.INVALID_INPUT, status)
    answer = nan_where(failed(status), (state.params, value))
    # Between them, the first loss and rate depend on every input.
    params, value = without_derivative(answer, (first_loss, first_rate))
    return Fit(params, value, jnp.asarray(epochs), status, {"learning_rate": state.learning_rate})

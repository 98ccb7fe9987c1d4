"""Following a stepper to its end: convergence, divergence, early stopping and the history."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxml.core.fit import Status
from jaxml.core.lanes import if_any_lane, select
from jaxml.core.linalg import epsilon, max_norm, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.optimize.descent import Point, Step, Stepper
from jaxml.optimize.settings import Settings

# Rises in a row, to above the start, that convict a fixed rate.
_RISES = 10
# A loss has levelled off when this many steps lower it by less than this share.
_WINDOW, _LEVEL = 50, 1e-3


class EarlyStopping(NamedTuple):
    """Early stopping: keep the least ``loss(x)``, and stop ``patience`` moves after it."""

    loss: Callable[[Any], Array]
    patience: Array


class End(NamedTuple):
    """Where a stepper ended, in its own coordinates, and a fit's ``info``."""

    x: Any
    value: Array
    n_iter: Array
    status: Array
    info: dict[str, Any]


class _Trend(NamedTuple):
    """The first value, the first move's size, the rises in a row, and a window's first value."""

    first: Array
    size: Array
    rises: Array
    mark: Array


class _Best(NamedTuple):
    x: Any
    value: Array
    held_out: Array
    latest: Array
    age: Array


class _State(NamedTuple):
    stepper: Any
    settled: Point
    largest: Any
    trend: _Trend
    best: _Best | None


def follow(
    stepper: Stepper,
    settings: Settings,
    readout: Callable[[Any, Array], tuple[Any, Array]],
    valid: ArrayLike = True,
    gradient_unit: ArrayLike | None = None,
    watch: EarlyStopping | None = None,
) -> End:
    """Step until a test in ``settings`` is met.

    Args:
        stepper, settings, valid, watch: What to run, and when to stop.
        readout: From a point's ``x`` and ``value`` to the user's parameters and loss.
        gradient_unit: The size of a large gradient, if known, for the default tolerance.
    """

    def step(old: _State, i: Array) -> tuple[_State, Progress]:
        state, taken = stepper.advance(old.stepper, i)
        point, largest = state.point, old.largest
        if settings.stop == "gradient":
            # The first trial shows the gradient's natural size even from a start at the optimum.
            seen = jnp.where(i == 1, taken.trial.gradient, point.gradient)
            largest = jnp.maximum(largest, jnp.nan_to_num(jnp.abs(seen), posinf=0))
            error, tol = _gradient_test(point, taken, largest, settings.tol, gradient_unit)
        elif settings.stop is None:
            error, tol = jnp.ones_like(point.value), 0.0
        else:
            before, after = (readout(p.x, p.value) for p in (old.settled, point))
            error, tol = _change_test(before, after, settings)
            tol = jnp.where(taken.settled & (i > 0), tol, -1)

        trend = _next_trend(old.trend, old.stepper.point.value, point.value, i)
        if settings.levels_off and settings.searches:
            level = old.trend.mark - point.value <= _LEVEL * jnp.abs(point.value)
            tol = jnp.where((i % _WINDOW == 0) & level, jnp.inf, tol)
        if not settings.searches:
            error = jnp.where(_diverges(trend, point, i, settings), jnp.inf, error)
        best = old.best
        if watch and best:
            best = _watched(best, point, taken, watch)
            tol = jnp.where(best.age >= watch.patience, jnp.inf, tol)
        settled = select(taken.settled, point, old.settled)
        stalled = taken.stalled & (settings.stop is not None)
        progress = Progress(error + 0 * point.error, tol, stalled)
        return _State(state, settled, largest, trend, best), progress

    def record(state: _State) -> dict[str, Any]:
        point = state.stepper.point
        params, loss = readout(point.x, point.value)
        entry = {"history": loss} | ({"params_history": params} if settings.trail else {})
        return entry | ({"validation_history": state.best.latest} if state.best else {})

    blank = stepper.state.point
    unknown = jnp.full_like(blank.value, jnp.inf)
    best = _Best(blank.x, unknown, unknown, unknown, jnp.int32(0)) if watch else None
    trend = _Trend(unknown, unknown, jnp.int32(0), unknown)
    first = _State(stepper.state, blank, blank.gradient, trend, best)
    end = iterate(step, first, settings.max_iter, valid, record, settings.entries)

    status, info, last = end.status, end.history or {}, end.state.best or end.state.stepper.point
    if settings.stop is None:
        status = jnp.where(status == Status.MAX_ITER, Status.COMPLETED, status).astype(jnp.int32)
    if end.state.best:
        info["validation_loss"] = end.state.best.held_out
    return End(last.x, last.value, end.n_iter, status, info)


def _gradient_test(
    point: Point, taken: Step, largest: Array, tol: Array | None, unit: ArrayLike | None
) -> tuple[Array, ArrayLike]:
    if tol is not None:
        return point.error, tol
    # Once no step helps, a gradient at the level of its own rounding is as good as zero.
    rounding = taken.stalled * 100 * epsilon(largest) * largest
    unit = jnp.minimum(largest.max(), 1) if unit is None else unit
    share = 1e-9 if largest.dtype == jnp.float64 else 1e-5
    return (jnp.abs(point.gradient) - rounding).max(), share * unit


def _change_test(
    before: tuple[Any, Array], after: tuple[Any, Array], settings: Settings
) -> tuple[Array, ArrayLike]:
    assert settings.stop
    old, new = (ravel_pytree(pair[settings.stop.endswith("loss")])[0] for pair in (before, after))
    change, eps = max_norm(new - old), epsilon(new)
    if settings.stop.startswith("relative"):
        change = change / or_one(jnp.maximum(jnp.abs(old), jnp.abs(new)).max())
    return change, 10 * eps if settings.tol is None else settings.tol


def _next_trend(trend: _Trend, old: Array, new: Array, i: Array) -> _Trend:
    first = jnp.where(i == 0, new, trend.first)
    size = jnp.where(i == 1, jnp.abs(first) + jnp.abs(new - first), trend.size)
    rises = jnp.where((i > 0) & (new > old), trend.rises + 1, 0)
    return _Trend(first, size, rises, jnp.where(i % _WINDOW == 0, new, trend.mark))


def _diverges(trend: _Trend, point: Point, i: Array, settings: Settings) -> Array:
    worse, last = point.value - trend.first, i >= settings.max_iter
    blown_up = worse > jnp.where(last, 100, 1e8) * trend.size
    if point.gradient is None or not isinstance(settings.method, str):
        return blown_up
    # At a rate that is small enough, plain gradient descent never rises.
    eps = epsilon(worse)
    above = worse > eps**0.5 * jnp.abs(trend.first) + eps**1.5
    return blown_up | (above & (last | (trend.rises >= _RISES)))


def _watched(best: _Best, point: Point, taken: Step, watch: EarlyStopping) -> _Best:
    settled = jnp.asarray(taken.settled)
    latest = if_any_lane(settled, lambda: watch.loss(point.x), best.latest)
    record = _Best(point.x, point.value, latest, latest, jnp.int32(0))
    return select(
        latest < best.held_out, record, best._replace(latest=latest, age=best.age + settled)
    )

"""Following a stepper to its end: convergence, divergence, early stopping and the history."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxml.core.fit import Status, nan_where
from jaxml.core.lanes import if_any_lane, select
from jaxml.core.linalg import epsilon, max_norm, or_one
from jaxml.core.loop import Progress, iterate
from jaxml.core.types import PyTree
from jaxml.optimize.descent import Point, Step, Stepper
from jaxml.optimize.settings import Settings

# From a point's x and value to the user's parameters and loss.
Readout: TypeAlias = Callable[[PyTree, Array], tuple[PyTree, Array]]

# Rises in a row, to above the start, that show a fixed rate to be too large.
_MOST_RISES = 10
# A loss has levelled off when a window of steps lowers it by less than this share.
_LEVEL = 1e-3
_WINDOW = 50
# Tolerances that no error meets, and that every finite one does.
_NEVER = -1
_ALWAYS = jnp.inf


class EarlyStopping(NamedTuple):
    """Early stopping: keep the least ``loss(x)``, and stop ``patience`` moves after it."""

    loss: Callable[[PyTree], Array]
    patience: Array


class End(NamedTuple):
    """Where a stepper ended, in its own coordinates, and a fit's ``info``."""

    x: PyTree
    value: Array
    n_iter: Array
    status: Array
    info: dict[str, PyTree]


class _Trend(NamedTuple):
    """How the value has moved.

    Attributes:
        first: The value at the start.
        size: The size of that and of the first change, against which a blow-up is judged.
        rises: The rises in a row.
        window_start: The value when the present window began.
    """

    first: Array
    size: Array
    rises: Array
    window_start: Array

    def after(self, old: Array, new: Array, i: Array) -> "_Trend":
        first = jnp.where(i == 0, new, self.first)
        size = jnp.where(i == 1, jnp.abs(first) + jnp.abs(new - first), self.size)
        rises = jnp.where((i > 0) & (new > old), self.rises + 1, 0)
        window_start = jnp.where(i % _WINDOW == 0, new, self.window_start)
        return _Trend(first, size, rises, window_start)


class _Best(NamedTuple):
    """The point with the least validation loss, the latest such loss, and the moves since."""

    x: PyTree
    value: Array
    least_loss: Array
    latest_loss: Array
    age: Array

    def after(self, point: Point, taken: Step, early_stopping: EarlyStopping) -> "_Best":
        settled = jnp.asarray(taken.settled)
        loss = if_any_lane(settled, lambda: early_stopping.loss(point.x), self.latest_loss)
        improved = _Best(point.x, point.value, loss, loss, jnp.int32(0))
        aged = self._replace(latest_loss=loss, age=jnp.where(settled, self.age + 1, self.age))
        return select(loss < self.least_loss, improved, aged)


class Monitored(NamedTuple):
    """A stepper's state, with what the stopping tests remember.

    Attributes:
        settled: The point at which the last whole move ended.
        largest_gradient: The largest size that each entry has had.
    """

    stepper: PyTree
    settled: Point
    largest_gradient: PyTree
    trend: _Trend
    best: _Best | None


class Monitor(NamedTuple):
    """A stepper, under the stopping tests in ``settings``.

    Attributes:
        gradient_unit: The size of a large gradient, if known, for the default tolerance.
        gradient_noise: The gradient's error against its largest, if that is more than rounding.
    """

    stepper: Stepper
    settings: Settings
    readout: Readout
    gradient_unit: ArrayLike | None = None
    early_stopping: EarlyStopping | None = None
    gradient_noise: float | None = None

    def run(self, valid: ArrayLike = True) -> End:
        """Step until a test is met, in one compiled loop."""
        settings = self.settings
        end = iterate(
            self.step, self.first(), settings.max_iter, valid, self.record, settings.entries
        )
        status = self.final_status(end.status)
        info = end.history or {}
        best = end.state.best
        if best:
            info["validation_loss"] = best.least_loss
            return End(best.x, best.value, end.n_iter, status, info)
        last = end.state.stepper.point
        return End(last.x, last.value, end.n_iter, status, info)

    def first(self) -> Monitored:
        """The state before step 0."""
        blank = self.stepper.state.point
        unknown = jnp.full_like(blank.value, jnp.inf)
        trend = _Trend(unknown, unknown, jnp.int32(0), unknown)
        best = None
        if self.early_stopping:
            best = _Best(blank.x, unknown, unknown, unknown, jnp.int32(0))
        return Monitored(self.stepper.state, blank, blank.gradient, trend, best)

    def step(self, old: Monitored, i: Array) -> tuple[Monitored, Progress]:
        """Take step ``i``, and judge it."""
        settings = self.settings
        stepper_state, taken = self.stepper.advance(old.stepper, i)
        point = stepper_state.point
        largest = old.largest_gradient
        if settings.stop == "gradient":
            # The first trial shows the gradient's natural size even from a start at the optimum.
            seen = jnp.where(i == 1, taken.trial.gradient, point.gradient)
            largest = jnp.maximum(largest, jnp.nan_to_num(jnp.abs(seen), posinf=0))
            error, tol = self._gradient_test(point, taken, largest)
        elif settings.stop is None:
            error = jnp.zeros_like(point.value)
            tol = _NEVER
        else:
            error, tol = self._change_test(old.settled, point, settings.stop)
            tol = jnp.where(taken.settled & (i > 0), tol, _NEVER)

        trend = old.trend.after(old.stepper.point.value, point.value, i)
        if settings.levels_off and settings.searches:
            is_level = old.trend.window_start - point.value <= _LEVEL * jnp.abs(point.value)
            tol = jnp.where((i % _WINDOW == 0) & is_level, _ALWAYS, tol)
        if not settings.searches:
            error = jnp.where(self._diverges(trend, point, i), jnp.inf, error)
        best = old.best
        if self.early_stopping and best:
            best = best.after(point, taken, self.early_stopping)
            tol = jnp.where(best.age >= self.early_stopping.patience, _ALWAYS, tol)

        # A value or gradient that is not finite is divergence, whichever test is in use.
        error = nan_where(~jnp.isfinite(point.error), error)
        stalled = taken.stalled & (settings.stop is not None)
        settled = select(jnp.asarray(taken.settled), point, old.settled)
        new = Monitored(stepper_state, settled, largest, trend, best)
        return new, Progress(error, tol, stalled)

    def record(self, state: Monitored) -> dict[str, PyTree]:
        """One entry of each history."""
        point = state.stepper.point
        params, loss = self.readout(point.x, point.value)
        entry = {"history": loss}
        if self.settings.records_params:
            entry["params_history"] = params
        if state.best:
            entry["validation_history"] = state.best.latest_loss
        return entry

    def final_status(self, status: Array) -> Array:
        """With no test to meet, reaching ``max_iter`` is what was asked."""
        if self.settings.stop is not None:
            return status
        return jnp.where(status == Status.MAX_ITER, Status.COMPLETED, status).astype(jnp.int32)

    def _gradient_test(self, point: Point, taken: Step, largest: Array) -> tuple[Array, ArrayLike]:
        if self.settings.tol is not None:
            return point.error, self.settings.tol
        # Once no step helps, a gradient at the level of its own rounding is as good as zero.
        noise = self.gradient_noise or 100 * epsilon(largest)
        excused = jnp.where(taken.stalled, noise * largest, 0)
        unit = self.gradient_unit
        if unit is None:
            unit = jnp.minimum(largest.max(), 1)
        share = 1e-9 if largest.dtype == jnp.float64 else 1e-5
        return (jnp.abs(point.gradient) - excused).max(), share * unit

    def _change_test(self, before: Point, after: Point, stop: str) -> tuple[Array, ArrayLike]:
        def watched(point: Point) -> Array:
            params, loss = self.readout(point.x, point.value)
            vector, _ = ravel_pytree(loss if stop.endswith("loss") else params)
            return vector

        old = watched(before)
        new = watched(after)
        change = max_norm(new - old)
        if stop.startswith("relative"):
            change = change / or_one(jnp.maximum(jnp.abs(old), jnp.abs(new)).max())
        if self.settings.tol is None:
            return change, 10 * epsilon(new)
        return change, self.settings.tol

    def _diverges(self, trend: _Trend, point: Point, i: Array) -> Array:
        rise = point.value - trend.first
        is_last = i >= self.settings.max_iter
        blown_up = rise > jnp.where(is_last, 100, 1e8) * trend.size
        is_plain_descent = point.gradient is not None and isinstance(self.settings.method, str)
        if not is_plain_descent:
            return blown_up
        # At a rate that is small enough, plain gradient descent never rises.
        eps = epsilon(rise)
        above_start = rise > eps**0.5 * jnp.abs(trend.first) + eps**1.5
        return blown_up | (above_start & (is_last | (trend.rises >= _MOST_RISES)))

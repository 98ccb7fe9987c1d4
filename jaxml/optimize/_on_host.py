"""Minimising a function that JAX cannot trace, such as one written with NumPy.

Python runs the loop. It calls the function on NumPy arrays, and hands the result to one compiled
step of the same optimiser that a JAX function gets. Only that step runs with x64 on: JAX would
keep a 64-bit view of any array of the user's that it met in that state.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike

from jaxml.core import checks, programs
from jaxml.core.fit import Fit, failed
from jaxml.core.inputs import is_float
from jaxml.core.loop import RUNNING, status_after
from jaxml.core.types import PyTree
from jaxml.optimize._differences import Differences
from jaxml.optimize._objective import Objective, start_check
from jaxml.optimize.settings import Settings
from jaxml.optimize.steppers import full_batch
from jaxml.optimize.stopping import Monitor, Monitored

T = TypeVar("T")


class HostFunction:
    """The user's function, of the parameters as one NumPy vector.

    Attributes:
        start: The first vector, in the precision in which to work.
        calls: How often ``f`` has been called.
    """

    def __init__(self, objective: Objective, start: PyTree) -> None:
        """It calls ``f`` once or twice, and raises what that raises."""
        self.objective = objective
        self.calls = 0
        leaves, self._structure = jax.tree.flatten(start)
        self._shapes = [leaf.shape for leaf in leaves]
        self._ends = np.cumsum([leaf.size for leaf in leaves])
        is_narrow = all(is_float(leaf) and leaf.dtype.itemsize < 8 for leaf in leaves)
        self.start = _as_vector(start, np.float32 if is_narrow else np.float64)
        checks.explain([start_check(self.start)])
        if not is_narrow and self._computes_in_float32():
            self.start = self.start.astype(np.float32)
        self._differences = Differences(self._value, self.start)

    def params(self, x: np.ndarray) -> PyTree:
        """A vector as parameters. They are copies, since NumPy code may write to its argument."""
        parts = zip(np.split(x, self._ends[:-1]), self._shapes, strict=True)
        # An empty index makes a scalar of an array with no axes, and leaves any other alone.
        leaves = [part.reshape(shape).copy()[()] for part, shape in parts]
        return jax.tree.unflatten(self._structure, leaves)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and the gradient, in the dtype of ``x``."""
        # A trial step may overflow or leave the function's domain, and is then taken back.
        with np.errstate(all="ignore"):
            if self.objective.gradient is None:
                value = self._value(x)
                return np.asarray(value, x.dtype), self._differences.gradient(x, value)
            self.calls += 1
            given, gradient = self.objective.value_and_gradient(self.params(x))
            return np.array(given, x.dtype), _as_vector(gradient, x.dtype)

    def _value(self, x: np.ndarray) -> float:
        self.calls += 1
        return float(self.objective.value(self.params(x)))

    def _computes_in_float32(self) -> bool:
        """Whether values have only float32's digits, even if they come as Python floats."""
        # At a start of round numbers, the value may be a round number in any precision.
        nudges = np.random.default_rng(0).uniform(1e-6, 2e-6, len(self.start))
        nearby = self.start + nudges * np.where(self.start == 0, 1, self.start)
        with np.errstate(all="ignore"):
            values = np.array([self._value(self.start), self._value(nearby)])
            return np.isfinite(values).all() and (values == values.astype(np.float32)).all()


class _Stepped(NamedTuple):
    """The optimiser after a step: the best point so far, and the next one to evaluate."""

    state: Monitored
    status: Array
    x: Array
    value: Array
    next_x: Array


def minimize_on_host(function: HostFunction, settings: Settings) -> Fit:
    """The fit, with NumPy arrays as its leaves."""
    checks.explain(settings.checks())
    start = function.params(function.start)
    dtype = function.start.dtype
    noise = None
    if function.objective.gradient is None:
        noise = 10 * float(np.finfo(dtype).eps) ** (2 / 3)

    step = programs.repeated(_step)
    state = _in_precision(dtype, programs.run, _first_state, start, settings)
    x = function.start
    values = []
    path = []
    for i in itertools.count():
        evaluation = function(x)
        stepped = _in_precision(dtype, step, state, np.int32(i), evaluation, start, settings, noise)
        values.append(np.array(stepped.value))
        if settings.records_params:
            path.append(function.params(np.asarray(stepped.x)))
        status = np.array(stepped.status)
        if status != RUNNING:
            break
        state = stepped.state
        x = np.asarray(stepped.next_x)

    info: dict[str, PyTree] = {"n_evaluations": np.int32(function.calls)}
    if settings.entries:
        info["history"] = _as_history(values, settings.entries)
    if settings.records_params:
        info["params_history"] = _as_history(path, settings.entries)
    x = np.array(stepped.x)
    value = np.array(stepped.value)
    if failed(status):
        x[:] = np.nan
        value[...] = np.nan
    return Fit(function.params(x), value[()], np.int32(i), status[()], info)  # type: ignore[arg-type]


def _in_precision(dtype: np.dtype, run: Callable[..., T], *args: PyTree) -> T:
    """``run(*args)`` at once, even while a ``jit`` is being traced."""
    with jax.core.eval_context(), jax.enable_x64(dtype == np.float64):
        return run(*args)


def _monitor(
    evaluation: tuple[Array, Array], start: PyTree, settings: Settings, noise: float | None
) -> Monitor:
    """The optimiser, for an objective that has just been evaluated where it asked."""
    stepper = full_batch(lambda _: evaluation, start, settings, may_probe=False)
    return Monitor(stepper, settings, lambda x, value: (x, value), gradient_noise=noise)


def _first_state(start: PyTree, settings: Settings) -> Monitored:
    x, _ = ravel_pytree(start)
    placeholder = (x[0], x)
    return _monitor(placeholder, start, settings, None).first()


def _step(
    state: Monitored,
    i: Array,
    evaluation: tuple[Array, Array],
    start: PyTree,
    settings: Settings,
    noise: float | None,
) -> _Stepped:
    monitor = _monitor(evaluation, start, settings, noise)
    state, progress = monitor.step(state, i)
    status = monitor.final_status(status_after(progress, i, settings.max_iter))
    point = state.stepper.point
    assert monitor.stepper.next_x
    return _Stepped(state, status, point.x, point.value, monitor.stepper.next_x(state.stepper))


def _as_vector(tree: PyTree, dtype: DTypeLike) -> np.ndarray:
    return np.concatenate([np.asarray(leaf, dtype).ravel() for leaf in jax.tree.leaves(tree)])


def _as_history(records: list[PyTree], entries: int) -> PyTree:
    """The records stacked, with the last repeated up to this many entries."""
    taken = np.minimum(np.arange(entries), len(records) - 1)
    return jax.tree.map(lambda *leaves: np.stack(leaves)[taken], *records)

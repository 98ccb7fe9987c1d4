"""The function under test, and its finite differences."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxml.gradcheck._differences import Slope, extrapolated, slope
from jaxml.gradcheck._layout import Layout, Probe, cover, epsilon, narrowest
from jaxml.gradcheck._running import WIDE, Precision, Runner, first_line

# The most entries of a Jacobian to check one by one, as a multiple of ``max_entries``.
_JACOBIAN_ENTRIES = 2


class Subject:
    """``f`` at ``params``, in the best precision in which it runs.

    Attributes:
        inputs, outputs: The layouts of its argument and of its result.
        probes: The directions in which the argument is moved.
        views: The directions in which the result is read. A scalar has one.
        native, working: The caller's precision, and that of the differences.
        native_dtype, dtype: The digits that each really gives.
        repeatable: Whether two calls agree. If not, it is neither compiled nor traced.
        notes: What the report must disclose.
    """

    def __init__(
        self, f: Callable[[Any], Any], params: Any, max_entries: int, rng: np.random.Generator
    ) -> None:
        self._f, self.inputs = f, Layout.of(params, "params")
        first, second = (f(self._fresh_params()) for _ in range(2))
        self.outputs = Layout.of(first, "the result of f")
        self.repeatable = all(
            np.array_equal(a, np.float64(b), equal_nan=True)
            for a, b in zip(self.outputs.values, self.outputs.leaves(second), strict=True)
        )
        self.notes = [] if self.repeatable else ["f gives a different value on each call"]
        if len(self.inputs.floats) < len(self.inputs.given):
            self.notes.append("leaves that are not floating-point are held fixed")
        self.native_dtype = narrowest(self.inputs.dtype, self.outputs.dtype)
        x64 = jax.dtypes.canonicalize_dtype(np.float64) == np.float64
        self.native = Precision(x64 or self.outputs.dtype == float, False)
        self.working, self._run = self._best_precision()
        self.dtype = narrowest(
            float if self.working.wide else self.inputs.dtype,
            *(np.result_type(leaf) for leaf in self._run.first),
        )
        if self.working.wide and self.dtype != float:
            self.notes.append(f"f returns {self.dtype} even from float64, so error bars are wider")

        by_entries = self.inputs.size <= max_entries
        self.probes = cover(self.inputs, by_entries, rng)
        few = self.outputs.size * len(self.probes) <= _JACOBIAN_ENTRIES * max_entries
        self.views = cover(self.outputs, few, rng)
        self._here = [np.asarray(leaf, np.float64) for leaf in self._run.first]

    def flat(self, leaves: list[Any]) -> list[Any]:
        """``f``, from a list of leaves to a list of leaves."""
        return self.outputs.leaves(self._f(self.inputs.tree(leaves)))

    def slopes(self, probe: Probe) -> list[Slope]:
        """The derivative of each view along a probe."""
        readings, eps = self._along(probe), epsilon(self.dtype)
        sizes = [np.abs(leaf) for leaf in self._here]
        reach = max(1, 1 / probe.unit)
        at_zero = not self.inputs.values[probe.leaf].reshape(-1)[probe.span].any()

        def of_view(number: int, view: Probe) -> Slope:
            size = view._replace(weights=np.abs(view.weights)).dot(sizes)
            return slope(lambda t: readings(t)[number], size, eps, reach, at_zero).per(probe.unit)

        return [of_view(*pair) for pair in enumerate(self.views)]

    def slope_at_step(self, probe: Probe, view: int, step: float) -> float:
        """One view's derivative, when a good step is known."""
        readings = self._along(probe)
        return extrapolated(lambda t: readings(t)[view], step) / probe.unit

    def _along(self, probe: Probe) -> Callable[[float], list[float]]:
        @functools.cache
        def readings(step: float) -> list[float]:
            value = self.inputs.values[probe.leaf].copy(order="C")
            value.reshape(-1)[probe.span] += step * probe.unit * probe.weights
            try:
                leaves = [np.asarray(x, np.float64) for x in self._run({probe.leaf: value})]
            except (ArithmeticError, ValueError):  # a step out of the function's domain
                return [np.nan] * len(self.views)
            with np.errstate(all="ignore"):
                return [view.dot(leaves) for view in self.views]

        return readings

    def _fresh_params(self) -> Any:
        leaves = [self.inputs.given[place] for place in self.inputs.floats]
        return self.inputs.tree([x.copy() if isinstance(x, np.ndarray) else x for x in leaves])

    def _best_precision(self) -> tuple[Precision, Runner]:
        start = functools.partial(Runner, self.flat, self.inputs, may_compile=self.repeatable)
        try:
            run = start(WIDE)
            if self.native.x64 or not self._draws_other_numbers(run.first):
                return WIDE, run
            reason = "it draws different random numbers"
        except Exception as error:
            reason = first_line(error)
        self.notes.append(
            f"f cannot run in float64 ({reason}), so it is checked in {self.native_dtype} with "
            "wider error bars"
        )
        return self.native, start(self.native)

    def _draws_other_numbers(self, wide: list[Any]) -> bool:
        pairs = zip(wide, self.outputs.values, strict=True)
        if all(np.allclose(a, b, rtol=1e-6, atol=0) for a, b in pairs):
            return False
        try:
            with jax.enable_x64():
                return "bit_width=64" in str(jax.make_jaxpr(self.flat)(self.inputs.values))
        except Exception:  # NumPy code, which JAX's setting does not affect
            return False

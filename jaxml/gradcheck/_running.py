"""Running a user's function in the caller's precision or in float64, compiled if it can be."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxml.gradcheck._layout import Layout


@dataclasses.dataclass(frozen=True)
class Precision:
    """``x64`` is JAX's setting for the call; ``wide`` also makes every parameter float64."""

    x64: bool
    wide: bool


WIDE = Precision(x64=True, wide=True)


class Runner:
    """``function(leaves, *extra)`` near a point, with NumPy results.

    Making one calls it once, and raises what the function raises.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        layout: Layout,
        precision: Precision,
        *extra: Any,
        may_compile: bool,
    ) -> None:
        self._layout, self._precision = layout, precision
        if may_compile:
            try:
                self._start(jax.jit(function), extra, on_device=True)
                return
            except Exception:  # NumPy code, or a Python branch on a value
                pass
        self._start(function, extra, on_device=False)

    def _start(self, function: Callable[..., Any], extra: Any, on_device: bool) -> None:
        self._function, self._on_device = function, on_device
        with jax.enable_x64(self._precision.x64):
            self._base = [self._cast(*leaf) for leaf in enumerate(self._layout.values)]
        self.first = self({}, *extra)

    def _cast(self, leaf: int, value: np.ndarray) -> Any:
        given = self._layout.given[self._layout.floats[leaf]]
        value = value.astype(float if self._precision.wide else getattr(given, "dtype", float))
        if self._on_device or isinstance(given, jax.Array):
            return jax.device_put(value)
        return value if isinstance(given, np.ndarray) else value[()]

    def __call__(self, moved: Mapping[int, np.ndarray], *extra: Any) -> Any:
        """The result with some leaves, by number, replaced."""
        with jax.enable_x64(self._precision.x64), np.errstate(all="ignore"):
            # NumPy code may write to its argument.
            leaves = [x.copy() if isinstance(x, np.ndarray) else x for x in self._base]
            for leaf, value in moved.items():
                leaves[leaf] = self._cast(leaf, value)
            return jax.device_get(self._function(leaves, *extra))


def first_line(error: Exception) -> str:
    """An error, short enough for a note."""
    line = f"{type(error).__name__}: {error}".splitlines()[0]
    return line if len(line) <= 160 else line[:157] + "..."

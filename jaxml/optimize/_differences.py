"""A gradient by central differences, for a function that gives none."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# A step changes tenfold at a time, and at most this many times for one entry of one gradient.
_MOST_ADJUSTMENTS = 12
# A step never grows past this many times the size of its parameter, or of 1.
_WIDEST = 100


class _Probe(NamedTuple):
    """The function on either side of a point.

    Attributes:
        width: The distance between the two sides.
        rise, bend: The first and second differences.
        size: That of the values, to which their rounding is in proportion.
    """

    width: float
    rise: float
    bend: float
    size: float


class Differences:
    """Differences of a function of a vector, with a step for each entry that suits its units.

    A step is too narrow if rounding hides what it changes, and too wide if the function bends
    much within it. Each gradient begins from the steps that suited the last.
    """

    def __init__(self, function: Callable[[np.ndarray], float], start: np.ndarray) -> None:
        self._function = function
        self._eps = float(np.finfo(start.dtype).eps)
        # This balances rounding against truncation, for a parameter of about unit size.
        self._usual_step = self._eps ** (1 / 3)
        self._steps = np.full(len(start), self._usual_step)

    def gradient(self, x: np.ndarray, value: float) -> np.ndarray:
        """The gradient at ``x``, where the function has this ``value``."""
        if not np.isfinite(value):
            return np.full_like(x, np.nan)
        return np.array([self._slope(x, value, entry) for entry in range(len(x))], x.dtype)

    def _slope(self, x: np.ndarray, value: float, entry: int) -> float:
        magnitude = abs(float(x[entry]))
        # A narrower step would be lost in the parameter's own rounding.
        narrowest = self._usual_step * magnitude
        widest = _WIDEST * max(magnitude, 1)
        step = max(self._steps[entry], narrowest)
        probe = self._probe(x, value, entry, step)
        for _ in range(_MOST_ADJUSTMENTS):
            if self._is_too_wide(probe) and step > narrowest:
                step = max(step / 10, narrowest)
                # Going back and forth would never end at a kink or at the edge of the domain.
                widest = step
            elif self._is_too_narrow(probe) and 10 * step <= widest:
                step *= 10
            else:
                break
            probe = self._probe(x, value, entry, step)
        self._steps[entry] = step
        # Following a slope that is only rounding would waste evaluations.
        if abs(probe.rise) <= 2 * self._eps * probe.size:
            return 0.0
        return probe.rise / probe.width

    def _probe(self, x: np.ndarray, value: float, entry: int, step: float) -> _Probe:
        ahead = x.copy()
        behind = x.copy()
        ahead[entry] += step
        behind[entry] -= step
        value_ahead = self._function(ahead)
        value_behind = self._function(behind)
        return _Probe(
            # The step as it was rounded, not as it was meant.
            width=float(ahead[entry]) - float(behind[entry]),
            rise=value_ahead - value_behind,
            bend=value_ahead - 2 * value + value_behind,
            size=abs(value),
        )

    def _is_too_wide(self, probe: _Probe) -> bool:
        return not np.isfinite(probe.bend) or abs(probe.bend) > self._eps**0.5 * probe.size

    def _is_too_narrow(self, probe: _Probe) -> bool:
        return max(abs(probe.rise), abs(probe.bend)) < self._eps ** (5 / 6) * probe.size

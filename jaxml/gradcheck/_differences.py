"""The slope of a function of one number, from central differences, with an error bar.

Steps climb a geometric ladder from far too small. Richardson extrapolation joins neighbouring
rungs, and what it leaves unexplained measures first the function's noise and then its truncation
error. Climbing upwards means that a step which jumps clean over a feature is never believed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

# Not a power of two, so that the rounding errors of the rungs are unrelated.
RATIO = 2.2137
# Error bars are this many times the largest residual seen.
_SAFETY = 4
# The rungs that sample the noise before any is believed, and those that make a plateau.
_WARM_UP, _PLATEAU = 3, 7
# Float32 rounding, summed over a computation, is at most this share of a value.
_ROUNDING = 1e-5


class Slope(NamedTuple):
    """The derivative at 0.

    Attributes:
        value, error: The estimate and its error bar, which is infinite if there is no estimate.
        step: The step that gave it.
        nearby: The steepest secant at that step or beyond, which gives a scale to a slope of 0.
        kink: Whether the slopes to the left and right differ.
        rough: Whether the function is far noisier than its dtype.
    """

    value: float
    error: float
    step: float
    nearby: float
    kink: bool = False
    rough: bool = False


class _Rung(NamedTuple):
    """``corner`` is the right slope less the left. ``residual`` and ``floor`` are in f's units."""

    step: float
    slope: float
    corner: float
    residual: float
    floor: float


def extrapolated(along: Callable[[float], float], step: float) -> float:
    """Central differences at two steps, combined to cancel their leading error."""
    small, large = ((along(h) - along(-h)) / (2 * h) for h in (step, step * RATIO))
    return small + (small - large) / (RATIO**2 - 1)


def slope(along: Callable[[float], float], size: float, eps: float, reach: float) -> Slope:
    """Differentiate ``along``, for which a step of 1 is as large as the parameter itself.

    Args:
        along: It is called with the same steps repeatedly, so it should remember them.
        size: The magnitude of the terms in ``along(0)``.
        eps: The precision in which it is computed.
        reach: The step, at least 1, that moves the parameter by 1 or more.
    """
    # Most functions are smooth at the larger first step, which saves twenty rungs.
    start = max(1e-8, 4 * eps)
    trial = [_rung(along, start, k, size, eps) for k in range(2)]
    if not all(rung.residual <= 1e3 * (rung.floor + eps * abs(rung.slope)) for rung in trial):
        start = 4 * eps

    rungs: list[_Rung] = []
    worst = noise = 0.0
    best, error, rising, moved = 0, math.inf, 0, False
    while math.isfinite((rung := _rung(along, start, len(rungs), size, eps)).residual):
        rungs.append(rung)
        top = start * RATIO ** (len(rungs) + 1)
        moved |= _secant(along, top) > 0
        rising = rising + 1 if RATIO**3 * worst < rung.residual < RATIO**7 * worst else 0
        worst = max(worst, rung.residual, rung.floor)
        noise = max(noise, _plateau(rungs[-_PLATEAU:], size, eps * reach))
        best, error = _choose(rungs, noise)
        if len(rungs) <= _WARM_UP:
            continue
        past_best = top >= 0.01 and moved and len(rungs) - best > _PLATEAU + 2
        ample = top >= 1 and error < eps**0.75 * abs(rungs[best].slope)
        too_far = top > reach * (1e5 if worst <= _ROUNDING * size else 10)
        if rising >= 3 or past_best or ample or too_far:
            break
    if math.isinf(error):
        return Slope(math.nan, math.inf, start, 0.0)

    chosen = rungs[best]
    # Smaller steps are left out: over them, noise or a jump would pass for a steep slope.
    steps = [start * RATIO ** (k + 2) for k in range(best, len(rungs))]
    steps = steps[:1] + [step for step in steps if step <= 10 * reach]
    if abs(chosen.slope) < 100 * error and steps[-1] < 0.01:  # as for x**4, which rises late
        steps.append(min(1e4 * steps[-1], 0.01))
    nearby = max(_secant(along, step) for step in steps)
    corners = [rung.corner for rung in rungs[best - 2 : best + 1]]
    kink = max(corners) - min(corners) < 0.1 * abs(chosen.corner) > 0.05 * error
    rough = noise > 1e5 * (chosen.floor + eps * abs(chosen.slope))
    return Slope(chosen.slope, error, chosen.step, nearby, kink, rough)


def _secant(along: Callable[[float], float], step: float) -> float:
    changes = [abs(along(h) - along(0)) for h in (step, -step)]
    return max(filter(math.isfinite, changes), default=0.0) / step


def _rung(along: Callable[[float], float], start: float, k: int, size: float, eps: float) -> _Rung:
    steps = [start * RATIO ** (k + i) for i in range(3)]
    here, sides = along(0), [(along(h), along(-h), h) for h in steps]
    odd = [(right - left) / (2 * h) for right, left, h in sides]
    even = [((right - here) + (left - here)) / h for right, left, h in sides]
    slopes = [odd[i] + (odd[i] - odd[i + 1]) / (RATIO**2 - 1) for i in range(2)]
    corners = [even[i] + (even[i] - even[i + 1]) / (RATIO - 1) for i in range(2)]
    residual = steps[0] * (abs(slopes[0] - slopes[1]) + abs(corners[0] - corners[1]) / 4)
    floor = eps * max(size, abs(sides[0][0]), abs(sides[0][1]))
    return _Rung(steps[0], slopes[0], corners[0], residual, floor)


def _plateau(rungs: list[_Rung], size: float, least_step: float) -> float:
    """The noise shown by residuals that have stopped growing, if it could be rounding.

    A function that rounds inside looks perfectly smooth at steps too small to change a digit.
    """
    if len(rungs) < _PLATEAU:
        return 0
    # Beyond a kink the residual is flat too, but the corner's share grows with the step.
    misfit = [rung.residual + abs(rung.corner) * rung.step / 4 for rung in rungs]
    noise = max(rung.residual for rung in rungs)
    rounding = noise <= _ROUNDING * size or rungs[0].step <= max(_ROUNDING, 1e3 * least_step)
    return noise if rounding and max(misfit[-2:]) <= 4 * max(misfit[:3]) else 0


def _choose(rungs: list[_Rung], noise: float) -> tuple[int, float]:
    """The rung with the least error, of those that agree with every rung below them."""
    best, least, low, high = 0, math.inf, -math.inf, math.inf
    for k, rung in enumerate(rungs):
        noise = max(noise, rung.residual, rung.floor)
        if k < _WARM_UP:
            continue
        error = _SAFETY * noise / rung.step + abs(rung.corner)
        low, high = max(low, rung.slope - error), min(high, rung.slope + error)
        if low > high:
            break
        if error < least:
            best, least = k, error
    return best, least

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
# From one rung to the next, a smooth function's residual grows by less than this.
_ABRUPT = RATIO**7


class Slope(NamedTuple):
    """The derivative at 0.

    Attributes:
        value, error: The estimate and its error bar, which is infinite if there is no estimate.
        step: The step that gave it.
        nearby: The steepest secant at that step or beyond, which gives a scale to a slope of 0.
        curvature: The size of the second derivative.
        coarse, coarse_error: A rival estimate, across small jumps in the function; else NaN.
        kink: Whether the slopes to the left and right differ.
        rough: Whether the function is far noisier than its dtype.
    """

    value: float
    error: float
    step: float
    nearby: float = 0.0
    curvature: float = 0.0
    coarse: float = math.nan
    coarse_error: float = math.nan
    kink: bool = False
    rough: bool = False

    def per(self, unit: float) -> "Slope":
        """With its slopes restated for a variable that moves by ``unit`` in a step of 1."""
        names = ("value", "error", "nearby", "curvature", "coarse", "coarse_error")
        return self._replace(**{name: getattr(self, name) / unit for name in names})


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


def slope(
    along: Callable[[float], float], size: float, eps: float, reach: float, at_zero: bool
) -> Slope:
    """Differentiate ``along``, for which a step of 1 is as large as the parameter itself.

    Args:
        along: It is called with the same steps repeatedly, so it should remember them.
        size: The magnitude of the terms in ``along(0)``.
        eps: The precision in which it is computed.
        reach: The step, at least 1, that moves the parameter by 1 or more.
        at_zero: Whether the parameter is 0, which hides its scale but allows any small step.
    """
    # Most functions are smooth at the larger first step, which saves twenty rungs.
    start = max(1e-8, 4 * eps)
    trial = [_rung(along, start, k, size, eps) for k in range(2)]
    if not all(rung.residual <= 1e3 * (rung.floor + eps * abs(rung.slope)) for rung in trial):
        start = min(4 * eps, 1e-11) if at_zero else 4 * eps
    rungs, noise = _climb(along, start, size, eps, reach)
    best, error = _choose(rungs, noise)
    if math.isinf(error):
        return Slope(math.nan, math.inf, start)

    chosen = rungs[best]
    # Smaller steps are left out: over them, noise or a jump would pass for a steep slope.
    step, *larger = (start * RATIO ** (k + 2) for k in range(best, len(rungs)))
    steps = [step, *(h for h in larger if h <= 10 * reach)]
    if abs(chosen.slope) < 100 * error and steps[-1] < 0.01:  # as for x**4, which rises late
        steps.append(min(1e4 * steps[-1], 0.01))
    corners = [rung.corner for rung in rungs[best - 2 : best + 1]]
    coarse, coarse_error = _across_stairs(rungs, best, flat=_secant(along, step) == 0)
    return Slope(
        chosen.slope,
        error,
        chosen.step,
        nearby=max(_secant(along, h) for h in steps),
        curvature=abs(along(step) - 2 * along(0) + along(-step)) / step**2,
        coarse=coarse,
        coarse_error=coarse_error,
        kink=max(corners) - min(corners) < 0.1 * abs(chosen.corner) > 0.05 * error,
        rough=noise > 1e5 * (chosen.floor + eps * abs(chosen.slope)),
    )


def _climb(
    along: Callable[[float], float], start: float, size: float, eps: float, reach: float
) -> tuple[list[_Rung], float]:
    """Rungs, until larger steps can only be worse, and the noise that they show."""
    rungs: list[_Rung] = []
    worst = noise = 0.0
    rising, moved = 0, False
    while math.isfinite((rung := _rung(along, start, len(rungs), size, eps)).residual):
        rungs.append(rung)
        top = start * RATIO ** (len(rungs) + 1)
        moved |= _secant(along, top) > 0
        rising = rising + 1 if RATIO**3 * worst < rung.residual < _ABRUPT * worst else 0
        worst = max(worst, rung.residual, rung.floor)
        noise = max(noise, _plateau(rungs[-_PLATEAU:], size, eps * reach))
        if len(rungs) <= _WARM_UP:
            continue
        best, error = _choose(rungs, noise)
        # A gradual rise is f's own shape. Far beyond it, a bounded f would look like noise.
        usual = max(noise, *(max(each.residual, each.floor) for each in rungs[: best + 1]))
        curved = worst > 100 * usual and _first_jump(rungs, best) is None
        past_best = top >= 0.01 and moved and (curved or len(rungs) - best > _PLATEAU + 2)
        ample = top >= 1 and error < eps**0.75 * abs(rungs[best].slope)
        too_far = top > reach * (1e5 if worst <= _ROUNDING * size else 10)
        if rising >= 3 or past_best or ample or too_far:
            break
    return rungs, noise


def _first_jump(rungs: list[_Rung], after: int) -> int | None:
    """The first rung past ``after`` whose residual grew faster than a smooth function's can."""
    worst = 0.0
    for k, rung in enumerate(rungs):
        if k > after and rung.residual > _ABRUPT * max(worst, rung.floor):
            return k
        worst = max(worst, rung.residual, rung.floor)
    return None


def _across_stairs(rungs: list[_Rung], best: int, flat: bool) -> tuple[float, float]:
    """If f is a staircase, as when it rounds coarsely inside, its slope over many stairs."""
    if (jump := _first_jump(rungs, best)) is not None:
        above = rungs[jump:]
        chosen, error = _choose(above, 0)
        differs = abs(above[chosen].slope - rungs[best].slope) > error / _SAFETY
        if differs or (flat and above[0].step < 0.01):
            return above[chosen].slope, error
    return math.nan, math.nan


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

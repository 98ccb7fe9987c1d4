"""The slope of a function of one number, from central differences, with an error bar.

Steps grow geometrically from far too small. Richardson extrapolation joins neighbouring steps, and
what it leaves unexplained measures first the function's noise and then its truncation error.
Growing the step means that one which jumps clean over a feature is never believed.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

# Not a power of two, so that the rounding errors at different steps are unrelated.
RATIO = 2.2137
# Error bars are this many times the largest residual seen.
_SAFETY = 4
# The number of steps that sample the noise before any estimate is believed.
_WARM_UP = 3
# The number of steps over which residuals must stay level to count as noise.
_PLATEAU = 7
# Float32 rounding, summed over a computation, is at most this share of a value.
_ROUNDING = 1e-5
# From one step to the next, a smooth function's residual grows by less than this.
_ABRUPT = RATIO**7
_WIDE_STEPS = (0.05, 0.11, 0.23)

Curve = Callable[[float], float]


class Slope(NamedTuple):
    """The derivative at 0.

    Attributes:
        value, error: The estimate and its error bar, which is infinite if there is no estimate.
        step: The step that gave it.
        nearby: The steepest secant at that step or beyond, which gives a scale to a slope of 0.
        curvature: The size of the second derivative.
        coarse, coarse_error: A rival estimate, across small jumps in the function; else NaN.
        hidden: If the function did not change at all, the slope that rounding could have hidden.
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
    hidden: float = 0.0
    kink: bool = False
    rough: bool = False

    def per(self, unit: float) -> "Slope":
        """With its slopes restated for a variable that moves by ``unit`` in a step of 1."""
        names = ("value", "error", "nearby", "curvature", "coarse", "coarse_error", "hidden")
        return self._replace(**{name: getattr(self, name) / unit for name in names})


class _Estimate(NamedTuple):
    """What three neighbouring steps say.

    Attributes:
        step, slope: The least of the steps, and the extrapolated slope.
        corner: The slope to the right less the slope to the left.
        residual: What the extrapolation leaves unexplained, in the function's units.
        floor: The rounding of the function's value.
    """

    step: float
    slope: float
    corner: float
    residual: float
    floor: float

    @property
    def noise(self) -> float:
        return max(self.residual, self.floor)


def extrapolated(curve: Curve, step: float) -> float:
    """Central differences at two steps, combined to cancel their leading error."""
    small, large = ((curve(h) - curve(-h)) / (2 * h) for h in (step, step * RATIO))
    return small + (small - large) / (RATIO**2 - 1)


def secant(curve: Curve, step: float) -> float:
    """The steeper of the finite secants from 0 to ``step`` and to ``-step``."""
    changes = [abs(curve(h) - curve(0)) for h in (step, -step)]
    return max(filter(math.isfinite, changes), default=0.0) / step


def slope(curve: Curve, size: float, eps: float, unit: float, at_zero: bool) -> Slope:
    """Differentiate ``curve``, for which a step of 1 moves the parameter by ``unit``.

    Args:
        curve: It is called with the same steps repeatedly, so it should remember them.
        size: The magnitude of the terms in ``curve(0)``.
        eps: The precision in which it is computed.
        unit: The size of the parameter.
        at_zero: Whether the parameter is 0, which hides its scale but allows any small step.
    """
    reach = max(1, 1 / unit)
    start = _first_step(curve, size, eps, at_zero)
    estimates, noise = _grow_step(curve, start, size, eps, reach)
    best, error = _choose(estimates, noise)
    if math.isinf(error):
        return Slope(math.nan, math.inf, start)

    chosen = estimates[best]
    # Smaller steps are left out: over them, noise or a jump would pass for a steep slope.
    step, *larger = (start * RATIO ** (k + 2) for k in range(best, len(estimates)))
    steps = [step, *(h for h in larger if h <= 10 * reach)]
    if abs(chosen.slope) < 100 * error and steps[-1] < 0.01:  # as for x**4, which rises late
        steps.append(min(1e4 * steps[-1], 0.01))

    corners = [estimate.corner for estimate in estimates[best - 2 : best + 1]]
    corner_is_steady = max(corners) - min(corners) < 0.1 * abs(chosen.corner)
    corner_is_above_noise = abs(chosen.corner) > 0.5 * error

    is_flat = secant(curve, step) == 0
    is_rough = noise > 1e5 * (chosen.floor + eps * abs(chosen.slope))
    coarse, coarse_error = _across_stairs(estimates, best, is_flat)
    is_noisy = error * chosen.step > 1e5 * chosen.floor
    if is_rough or is_noisy or _first_jump(estimates, best) is not None:
        # Stairs of many heights can hide the slope from every step but the widest.
        wide, wide_error = _over_wide_steps(curve, reach if is_flat else 1)
        differs = abs(wide - chosen.slope) > wide_error / _SAFETY + error
        is_covered = abs(wide - coarse) <= coarse_error
        if differs and not is_covered:
            coarse = wide
            coarse_error = wide_error
    # A saturated result is the difference of terms that cannot be seen from outside. They are
    # taken to be as large as the parameter, or 1.
    hidden = 64 * eps * max(size, unit, 1) / step if is_flat else 0.0
    return Slope(
        chosen.slope,
        error,
        chosen.step,
        nearby=max(secant(curve, h) for h in steps),
        curvature=abs(curve(step) - 2 * curve(0) + curve(-step)) / step**2,
        coarse=coarse,
        coarse_error=coarse_error,
        hidden=hidden,
        kink=corner_is_steady and corner_is_above_noise,
        rough=is_rough,
    ).per(unit)


def _first_step(curve: Curve, size: float, eps: float, at_zero: bool) -> float:
    """Most functions are smooth at the larger first step, which saves twenty others."""
    start = max(1e-8, 4 * eps)
    trials = [_estimate(curve, start, k, size, eps) for k in range(2)]
    if all(trial.residual <= 1e3 * (trial.floor + eps * abs(trial.slope)) for trial in trials):
        return start
    return min(4 * eps, 1e-11) if at_zero else 4 * eps


def _grow_step(
    curve: Curve, start: float, size: float, eps: float, reach: float
) -> tuple[list[_Estimate], float]:
    """Estimates, until larger steps can only be worse, and the noise that they show.

    ``reach`` is the step, at least 1, that moves the parameter by 1 or more.
    """
    estimates: list[_Estimate] = []
    worst = 0.0
    noise = 0.0
    times_risen = 0
    has_moved = False
    while True:
        estimate = _estimate(curve, start, len(estimates), size, eps)
        if not math.isfinite(estimate.residual):
            break
        estimates.append(estimate)
        top = start * RATIO ** (len(estimates) + 1)
        has_moved = has_moved or secant(curve, top) > 0
        is_rising = RATIO**3 * worst < estimate.residual < _ABRUPT * worst
        times_risen = times_risen + 1 if is_rising else 0
        worst = max(worst, estimate.noise)
        noise = max(noise, _plateau(estimates[-_PLATEAU:], size, eps * reach))
        if len(estimates) <= _WARM_UP:
            continue

        best, error = _choose(estimates, noise)
        # A gradual rise is f's own shape. Far beyond it, a bounded f would look like noise.
        usual = max(noise, *(each.noise for each in estimates[: best + 1]))
        is_curved = worst > 100 * usual and _first_jump(estimates, best) is None
        is_stale = len(estimates) - best > _PLATEAU + 2
        is_past_best = top >= 0.01 and has_moved and (is_curved or is_stale)
        is_ample = top >= 1 and error < eps**0.75 * abs(estimates[best].slope)
        farthest = reach * (1e5 if worst <= _ROUNDING * size else 10)
        if times_risen >= 3 or is_past_best or is_ample or top > farthest:
            break
    return estimates, noise


def _estimate(curve: Curve, start: float, k: int, size: float, eps: float) -> _Estimate:
    steps = [start * RATIO ** (k + i) for i in range(3)]
    here = curve(0)
    odd = [(curve(h) - curve(-h)) / (2 * h) for h in steps]
    even = [((curve(h) - here) + (curve(-h) - here)) / h for h in steps]
    slopes = [odd[i] + (odd[i] - odd[i + 1]) / (RATIO**2 - 1) for i in range(2)]
    corners = [even[i] + (even[i] - even[i + 1]) / (RATIO - 1) for i in range(2)]
    residual = steps[0] * (abs(slopes[0] - slopes[1]) + abs(corners[0] - corners[1]) / 4)
    floor = eps * max(size, abs(curve(steps[0])), abs(curve(-steps[0])))
    return _Estimate(steps[0], slopes[0], corners[0], residual, floor)


def _choose(estimates: list[_Estimate], noise: float) -> tuple[int, float]:
    """The estimate with the least error, of those that agree with all at smaller steps."""
    best = 0
    least_error = math.inf
    low = -math.inf
    high = math.inf
    for k, estimate in enumerate(estimates):
        noise = max(noise, estimate.noise)
        if k < _WARM_UP:
            continue
        error = _SAFETY * noise / estimate.step + abs(estimate.corner)
        low = max(low, estimate.slope - error)
        high = min(high, estimate.slope + error)
        if low > high:
            break
        if error < least_error:
            best = k
            least_error = error
    return best, least_error


def _plateau(estimates: list[_Estimate], size: float, least_step: float) -> float:
    """The noise shown by residuals that have stopped growing, if it could be rounding.

    A function that rounds inside looks perfectly smooth at steps too small to change a digit.
    """
    if len(estimates) < _PLATEAU:
        return 0
    # Beyond a kink the residual is level too, but the corner's share grows with the step.
    misfits = [each.residual + abs(each.corner) * each.step / 4 for each in estimates]
    is_level = max(misfits[-2:]) <= 4 * max(misfits[:3])
    noise = max(each.residual for each in estimates)
    steps_are_tiny = estimates[0].step <= max(_ROUNDING, 1e3 * least_step)
    could_be_rounding = noise <= _ROUNDING * size or steps_are_tiny
    return noise if could_be_rounding and is_level else 0


def _first_jump(estimates: list[_Estimate], after: int) -> int | None:
    """The first estimate past ``after`` whose residual grew faster than a smooth function's can."""
    worst = 0.0
    for k, estimate in enumerate(estimates):
        if k > after and estimate.residual > _ABRUPT * max(worst, estimate.floor):
            return k
        worst = max(worst, estimate.noise)
    return None


def _over_wide_steps(curve: Curve, reach: float) -> tuple[float, float]:
    """The slope at steps that span many stairs of a 16-bit number, and its error bar."""
    steps = [reach * step for step in _WIDE_STEPS]
    slopes = sorted((curve(h) - curve(-h)) / (2 * h) for h in steps)
    return slopes[1], _SAFETY * (slopes[-1] - slopes[0])


def _across_stairs(estimates: list[_Estimate], best: int, is_flat: bool) -> tuple[float, float]:
    """If f is a staircase, as when it rounds coarsely inside, its slope over many stairs."""
    jump = _first_jump(estimates, best)
    if jump is not None:
        above = estimates[jump:]
        chosen, error = _choose(above, 0)
        differs = abs(above[chosen].slope - estimates[best].slope) > error / _SAFETY
        if differs or (is_flat and above[0].step < 0.01):
            return above[chosen].slope, error
    return math.nan, math.nan

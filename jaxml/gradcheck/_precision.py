"""Whether a derivative that is right in float64 survives the user's own precision.

Its relative error alone cannot say. At a stationary point, or where ``f`` is saturated, a correct
gradient is all rounding, and no harm is done because it is tiny beside what ``f`` does nearby.
"""

from typing import NamedTuple

import numpy as np

from jaxml.gradcheck._evidence import RESOLUTION, Evidence
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._layout import epsilon, is_below_float32

# An error of this share of the derivative is not put down to rounding.
_TOTAL = 0.25
# A change in f of this share of its terms is lost in their rounding to float32.
_INVISIBLE = 100 * epsilon(np.float32)


class Damage(NamedTuple):
    """Where rounding has done more than a ``small`` harm, and where that harm is ``total``."""

    more_than_small: np.ndarray
    total: np.ndarray


def rounding_damage(checked: CheckedFunction, evidence: Evidence, name: str) -> Damage:
    """Compare a derivative in the user's precision with the same in its best one."""
    best = evidence.values[name]
    native = evidence.native_values[name]
    gap = np.abs(native - best)
    eps = max(epsilon(evidence.native_dtypes[name]), epsilon(np.float32))
    small = float(np.clip(8 * eps, RESOLUTION, _TOTAL / 2))
    is_off = ~evidence.kinks & (gap > small * np.abs(best))
    is_lost = is_off & (gap > _TOTAL * np.maximum(np.abs(best), np.abs(native)))
    # A derivative that is truly 0 leaves nothing to measure its rounding against.
    is_zero = np.abs(best) <= 1e-6 * gap

    # An entry may be a sum whose terms cancel, each as large as the steepest entry.
    usual_units = evidence.by_leaf(np.median, evidence.units[None])
    cancellation = np.minimum(np.where(is_zero, 1e3, 32) * eps, small) * evidence.variation
    is_visible = gap * np.maximum(evidence.units, usual_units) > cancellation
    sizes = np.array(checked.sizes)[:, None]
    effect = gap * np.maximum(evidence.units, 1)
    is_visible &= effect > _INVISIBLE * sizes

    own_steps = np.ones(len(evidence.tangents))
    harmful = _beyond_nearby(checked, evidence, is_off & is_visible, gap / small, own_steps)
    is_tiny = effect <= _INVISIBLE
    # A saturated f is itself the rounding error of terms that cannot be seen from outside.
    is_saturated = is_tiny & _value_is_lost(checked)
    total = harmful & is_lost & ~is_zero & ~is_saturated & _is_widespread(evidence, name)

    # A large f, or a steep neighbour, may explain why a whole derivative is lost. It is still lost.
    is_overshadowed = is_lost & ~is_visible & ~is_zero & ~is_tiny
    if is_below_float32(evidence.native_dtypes[name]):
        is_overshadowed[:] = False  # In 16 bits that is the lot of every small entry.
    long_steps = np.maximum(1, 1 / evidence.units)
    doubtful = _beyond_nearby(checked, evidence, is_overshadowed, gap / small, long_steps)
    return Damage(doubtful | (harmful & ~(is_zero & is_tiny)), total)


def _beyond_nearby(
    checked: CheckedFunction,
    evidence: Evidence,
    places: np.ndarray,
    slopes: np.ndarray,
    steps: np.ndarray,
) -> np.ndarray:
    """Of these places, those at which ``slopes`` exceed any that ``f`` has within two steps.

    A saturated or stationary ``f`` is flat here and steep a step or two away.
    """
    beyond = places.copy()
    for column in np.flatnonzero(places.any(axis=0)):
        step = steps[column]
        unit = evidence.units[column]
        secants = checked.steepest_secants(evidence.tangents[column], step)
        # Capped, or an f that grows exponentially would excuse anything.
        bounded = 10 * np.maximum(checked.sizes, 1) / unit
        quadratic = step * np.asarray(evidence.slopes.curvature)[:, column]
        steepest = np.minimum(secants, np.fmax(bounded, quadratic))
        beyond[:, column] &= slopes[:, column] > steepest
    return beyond


def _is_widespread(evidence: Evidence, name: str) -> np.ndarray:
    """Where a loss cannot be put down to rounding having carried one point across a kink."""
    best = evidence.values[name]
    widespread = np.ones(best.shape, bool)
    if evidence.rounding is not None:
        widespread &= np.median(evidence.rounding, axis=0) > _TOTAL * np.abs(best)
    # In 16 bits some unit of a network always crosses its kink, so the whole leaf must be lost.
    if is_below_float32(evidence.native_dtypes[name]):
        squared_gap = evidence.by_leaf(np.sum, (evidence.native_values[name] - best) ** 2)
        widespread &= squared_gap > _TOTAL * evidence.by_leaf(np.sum, best**2)
    return widespread


def _value_is_lost(checked: CheckedFunction) -> np.ndarray:
    """For each cotangent, whether f itself has under two correct digits in the user's precision."""
    errors = [
        native - best for native, best in zip(checked.native_value, checked.value, strict=True)
    ]
    error_sizes = [cotangent.size_of_terms(errors) for cotangent in checked.cotangents]
    return (np.array(error_sizes) >= RESOLUTION * np.array(checked.sizes))[:, None]

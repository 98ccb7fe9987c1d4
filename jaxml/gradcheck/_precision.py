"""Whether a derivative that is right in float64 survives the user's own precision.

Its relative error alone cannot say. At a stationary point, or where ``f`` is saturated, a correct
gradient is all rounding, and no harm is done because it is tiny beside what ``f`` does nearby.
"""

from typing import NamedTuple

import numpy as np

from jaxml.gradcheck._differences import secant
from jaxml.gradcheck._evidence import RESOLUTION, Evidence
from jaxml.gradcheck._function import CheckedFunction
from jaxml.gradcheck._layout import epsilon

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
    harmful = _harmful(checked, evidence, name, gap)

    size = np.maximum(np.abs(best), np.abs(native))
    total = harmful & (gap > _TOTAL * size)
    # A derivative that is truly 0 leaves nothing to measure its rounding against.
    is_zero = np.abs(best) <= 1e-6 * gap
    total &= ~is_zero
    # Rounding may also carry one point across a kink, but not the points around it.
    if evidence.rounding is not None:
        total &= np.median(evidence.rounding, axis=0) > _TOTAL * np.abs(best)
    # In 16 bits some unit of a network always crosses its kink, so the whole leaf must be lost.
    if epsilon(evidence.native_dtypes[name]) > epsilon(np.float32):
        total &= evidence.by_leaf(np.sum, gap**2) > _TOTAL * evidence.by_leaf(np.sum, best**2)

    # A saturated f is itself the rounding error of terms that cannot be seen from outside.
    is_tiny = gap * np.maximum(evidence.units, 1) <= _INVISIBLE
    total &= ~(is_tiny & _value_is_lost(checked))
    return Damage(harmful & ~(is_zero & is_tiny), total)


def _harmful(
    checked: CheckedFunction, evidence: Evidence, name: str, gap: np.ndarray
) -> np.ndarray:
    """Where the gap is small neither beside the derivative nor beside what f does nearby."""
    eps = max(epsilon(evidence.native_dtypes[name]), epsilon(np.float32))
    small = float(np.clip(8 * eps, RESOLUTION, _TOTAL / 2))
    sizes = np.array(checked.sizes)[:, None]
    harmful = ~evidence.kinks & (gap > small * np.abs(evidence.values[name]))

    # An entry may be a sum whose terms cancel, each as large as the steepest entry.
    usual_units = evidence.by_leaf(np.median, evidence.units[None])
    effect = gap * np.maximum(evidence.units, usual_units)
    harmful &= effect > min(1e3 * eps, small) * evidence.variation
    harmful &= gap * np.maximum(evidence.units, 1) > _INVISIBLE * sizes

    # A saturated f is flat here and steep a unit or two away.
    for column in np.flatnonzero(harmful.any(axis=0)):
        curves = checked.curves(evidence.tangents[column])
        for row in np.flatnonzero(harmful[:, column]):
            change = max(secant(curves[row], step) for step in (1, 2))
            # Capped, or an f that grows exponentially would excuse anything.
            change = min(change, 10 * max(checked.sizes[row], 1))
            harmful[row, column] = gap[row, column] * evidence.units[column] > small * change
    return harmful


def _value_is_lost(checked: CheckedFunction) -> np.ndarray:
    """For each cotangent, whether f itself has under two correct digits in the user's precision."""
    errors = [
        native - best for native, best in zip(checked.native_value, checked.value, strict=True)
    ]
    error_sizes = [cotangent.size_of_terms(errors) for cotangent in checked.cotangents]
    return (np.array(error_sizes) >= RESOLUTION * np.array(checked.sizes))[:, None]

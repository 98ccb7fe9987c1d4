"""Every derivative beside the differences, and how far apart they may fairly be."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jaxml.gradcheck._differences import Slope
from jaxml.gradcheck._directions import Direction
from jaxml.gradcheck._layout import epsilon

# Differences pass a derivative only if they pin it to this share of its leaf's largest entry.
RESOLUTION = 0.01
# Allowed rounding, as a multiple of the largest seen.
_SAFETY = 8
# A solver that stops at a tolerance and the derivative of its exact solution are this far apart,
# as a share of the leaf's largest entry: usually, and at worst.
_SOLVER_USUAL = 1e-4
_SOLVER_WORST = 0.01


def relative_rounding(eps: float) -> float:
    """The share by which a correct result may be off when it is computed in this precision."""
    # Even in float64, a function may hold constants that were computed in float32.
    ample = max(100 * eps, 1e-6)
    # A hundred roundings would leave nothing of a 16-bit number.
    return min(ample, max(4 * eps, 1e-4))


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Arrays have the shape ``(cotangents, tangents)``.

    Attributes:
        slopes: The differences; each field is an array.
        values, dtypes: Each derivative in its best precision, and that precision.
        native_values, native_dtypes: The same in the user's precision.
        rounding: The measured effect of the user's precision at a few points nearby, stacked; or
            None if it could not be measured.
        dtype: The precision of the differences.
        iterates: Whether ``f`` or a derivative may stop at a tolerance.
    """

    tangents: list[Direction]
    slopes: Slope
    values: dict[str, np.ndarray]
    dtypes: dict[str, np.dtype]
    native_values: dict[str, np.ndarray]
    native_dtypes: dict[str, np.dtype]
    rounding: np.ndarray | None
    dtype: np.dtype
    iterates: bool

    @functools.cached_property
    def leaves(self) -> np.ndarray:
        """Each tangent's leaf."""
        return np.array([tangent.leaf for tangent in self.tangents])

    @functools.cached_property
    def units(self) -> np.ndarray:
        """Each tangent's unit."""
        return np.array([tangent.unit for tangent in self.tangents])

    @functools.cached_property
    def are_entries(self) -> np.ndarray:
        """Whether each tangent is a single entry."""
        return np.array([tangent.is_entry for tangent in self.tangents])

    @functools.cached_property
    def numeric(self) -> np.ndarray:
        """The differences' estimates, with 0 where there is none."""
        return np.nan_to_num(self.slopes.value)

    @functools.cached_property
    def kinks(self) -> np.ndarray:
        """Where there is no derivative to be right or wrong about."""
        return self.slopes.kink & (self.slopes.error > 1e-6 * np.abs(self.numeric))

    @functools.cached_property
    def on_stairs(self) -> np.ndarray:
        """Where ``f`` moves in small jumps, so that it has one slope on a stair and one across."""
        return ~np.isnan(self.slopes.coarse)

    @functools.cached_property
    def variation(self) -> np.ndarray:
        """For each cotangent, the most that ``f`` changes over a unit step, to second order."""
        steepness = np.maximum(np.abs(self.numeric), self.slopes.curvature)
        is_smooth = ~self.kinks & np.isfinite(steepness)
        return np.where(is_smooth, steepness * self.units, 0).max(axis=1, keepdims=True)

    def by_leaf(self, reduce: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
        """``values``, each replaced by a reduction over the tangents of its leaf."""
        result = np.empty_like(values)
        for leaf in np.unique(self.leaves):
            inside = self.leaves == leaf
            result[:, inside] = reduce(values[:, inside], axis=1, keepdims=True)
        return result

    def slack(self, name: str) -> np.ndarray:
        """How far rounding may have moved a correct derivative."""
        eps = self._eps(self.dtypes[name])
        size = np.maximum(np.abs(self.numeric), np.abs(np.nan_to_num(self.values[name])))
        slack = relative_rounding(eps) * size
        slack += 1e-6 * np.minimum(self._leaf_scale, 1e3 * size)
        if self.iterates:
            slack += _SOLVER_USUAL * self._leaf_scale
        if self.rounding is None:
            # Along a direction, curvature adds up over the entries but rounding errors cancel.
            bend = np.maximum(self.slopes.nearby, self.slopes.curvature / 4)
            bend /= np.sqrt([len(tangent.weights) for tangent in self.tangents])
            return slack + 16 * eps * (self._whole_scale + bend)
        # A few samples can all be lucky, so entries also get their leaf's usual share.
        measured = np.nan_to_num(self.rounding, posinf=0).max(axis=0)
        shares = np.minimum(measured / np.maximum(size, 1e-300), 1)
        usual = self.by_leaf(np.median, shares) * size
        slack += _SAFETY * np.maximum(measured, usual)
        return slack + 16 * epsilon(self.dtype) * self._whole_scale

    def gap(self, name: str) -> np.ndarray:
        """A derivative's distance from the differences."""
        return np.abs(self.values[name] - self.numeric)

    def tolerance(self, name: str) -> np.ndarray:
        """The largest gap that counts as agreement."""
        return np.where(self.kinks, np.inf, self.slopes.error + self.slack(name))

    def refuted(self, name: str) -> np.ndarray:
        """Where the differences prove a derivative wrong."""
        is_far = self.gap(name) > self.tolerance(name) + self._doubt
        fits_stairs = np.abs(self.values[name] - self.slopes.coarse) <= self.slopes.coarse_error
        return is_far & ~fits_stairs

    def confirmed(self, name: str) -> np.ndarray:
        """Where the differences are sharp enough to have caught a mistake, and caught none."""
        gap = self.gap(name)
        error = self.slopes.error
        # A slope of zero has no size of its own: it is judged by the slopes around it.
        around = np.maximum(self._whole_scale, self.slopes.nearby)
        enough = RESOLUTION * self._leaf_scale
        is_sharp = error <= np.maximum(enough, self._negligible(self.dtype) * around)
        # Constants are rounded to the user's precision even where the arithmetic is not.
        near_zero = self._negligible(self.native_dtypes[name]) * around
        is_close = gap <= np.maximum(np.maximum(enough, near_zero), error)
        agrees = gap <= self.tolerance(name)
        is_exactly_flat = (self.slopes.nearby == 0) & (self.values[name] == 0) & np.isfinite(error)
        return ~self.kinks & ((is_sharp & is_close & agrees) | is_exactly_flat)

    def contradict(self, first: str, second: str) -> np.ndarray:
        """Where two derivatives are too far apart for both to be right."""
        a = self.values[first]
        b = self.values[second]
        eps = max(self._eps(self.dtypes[first]), self._eps(self.dtypes[second]))
        allowed = self.slack(first) + self.slack(second) + self._doubt
        allowed += 1e3 * eps * self._whole_scale
        allowed += 1e-3 * np.maximum(np.abs(a), np.abs(b))
        return ~self.kinks & np.isfinite(self.slopes.error) & (np.abs(a - b) > allowed)

    @functools.cached_property
    def _doubt(self) -> np.ndarray:
        """The further gap that is neither agreement nor proof of a mistake."""
        if self.iterates:
            return self.slopes.hidden + _SOLVER_WORST * self._leaf_scale
        return np.asarray(self.slopes.hidden)

    @functools.cached_property
    def _leaf_scale(self) -> np.ndarray:
        return self.by_leaf(np.max, np.abs(self.numeric))

    @functools.cached_property
    def _whole_scale(self) -> np.ndarray:
        """The slope at which a tangent would move f as much as the most telling one does."""
        return (np.abs(self.numeric) * self.units).max(axis=1, keepdims=True) / self.units

    def _eps(self, dtype: np.dtype) -> float:
        if np.any(self.slopes.rough):
            return max(epsilon(dtype), epsilon(np.float32))
        return epsilon(dtype)

    def _negligible(self, dtype: np.dtype) -> float:
        """The share of the slopes around it below which a slope counts as zero."""
        return min(4 * self._eps(dtype) ** 0.5, RESOLUTION)

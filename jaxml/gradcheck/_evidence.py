"""Every way's derivatives beside the differences, and how far apart they may fairly be."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jaxml.gradcheck._differences import Slope
from jaxml.gradcheck._layout import Probe, epsilon

# Differences pass a derivative only if they pin it to this share of its leaf's largest entry.
_RESOLUTION = 0.01
# Allowed rounding, as a multiple of the largest seen.
_SAFETY = 8


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Arrays have the shape ``(views, probes)``.

    Attributes:
        slopes: The differences; each field is an array.
        values, dtypes: Each way's derivatives, and the precision that it had.
        rounding: The measured effect of the caller's precision, if it could be measured.
        dtype: The precision of the differences.
    """

    probes: list[Probe]
    slopes: Slope
    values: dict[str, np.ndarray]
    dtypes: dict[str, np.dtype]
    rounding: np.ndarray | None
    dtype: np.dtype

    @functools.cached_property
    def leaves(self) -> np.ndarray:
        """Each probe's leaf."""
        return np.array([probe.leaf for probe in self.probes])

    @functools.cached_property
    def numeric(self) -> np.ndarray:
        """The differences' estimates, with 0 where there is none."""
        return np.nan_to_num(self.slopes.value)

    @functools.cached_property
    def kinks(self) -> np.ndarray:
        """Where there is no derivative to be right or wrong about."""
        return self.slopes.kink & (self.slopes.error > 1e-6 * np.abs(self.numeric))

    @functools.cached_property
    def _leaf_scale(self) -> np.ndarray:
        return self._by_leaf(np.max, np.abs(self.numeric))

    @functools.cached_property
    def _whole_scale(self) -> np.ndarray:
        """The slope at which a probe would move f as much as the most telling one does."""
        units = np.array([probe.unit for probe in self.probes])
        return (np.abs(self.numeric) * units).max(axis=1, keepdims=True) / units

    def _by_leaf(self, reduce: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
        result = np.empty_like(values)
        for leaf in np.unique(self.leaves):
            inside = self.leaves == leaf
            result[:, inside] = reduce(values[:, inside], axis=1, keepdims=True)
        return result

    def _eps(self, dtype: np.dtype) -> float:
        return max(epsilon(dtype), np.any(self.slopes.rough) * epsilon(np.float32))

    def _share(self, dtype: np.dtype) -> float:
        """The share of the slopes around it below which a slope counts as zero."""
        return min(4 * self._eps(dtype) ** 0.5, _RESOLUTION)

    def slack(self, name: str) -> np.ndarray:
        """How far rounding may have moved a correct derivative."""
        size = np.maximum(np.abs(self.numeric), np.abs(np.nan_to_num(self.values[name])))
        # Even in float64, a function may hold constants that were computed in float32.
        slack = max(1e-6, 100 * self._eps(self.dtypes[name])) * size
        slack += 1e-6 * np.minimum(self._leaf_scale, 1e3 * size)
        if self.rounding is None:
            # Along a direction, curvature adds up over the entries but rounding errors cancel.
            bend = np.maximum(self.slopes.nearby, self.slopes.curvature / 4)
            bend /= np.sqrt([len(probe.weights) for probe in self.probes])
            return slack + 16 * self._eps(self.dtypes[name]) * (self._whole_scale + bend)
        # A few samples can all be lucky, so entries also get their leaf's usual share.
        usual = self._by_leaf(np.median, np.minimum(self.rounding / np.maximum(size, 1e-300), 1))
        slack += _SAFETY * np.maximum(self.rounding, usual * size)
        return slack + 16 * epsilon(self.dtype) * self._whole_scale

    def gap(self, name: str) -> np.ndarray:
        """A way's distance from the differences."""
        return np.abs(self.values[name] - self.numeric)

    def tolerance(self, name: str) -> np.ndarray:
        """The largest gap that is no proof of a mistake."""
        return np.where(self.kinks, np.inf, self.slopes.error + self.slack(name))

    def refuted(self, name: str) -> np.ndarray:
        """Where the differences prove a way wrong."""
        on_stairs = np.abs(self.values[name] - self.slopes.coarse) <= self.slopes.coarse_error
        return (self.gap(name) > self.tolerance(name)) & ~on_stairs

    def confirmed(self, name: str) -> np.ndarray:
        """Where the differences are sharp enough to have caught a mistake, and caught none."""
        # A slope of zero has no size of its own: it is judged by the slopes around it.
        around = np.maximum(self._whole_scale, self.slopes.nearby)
        enough = _RESOLUTION * self._leaf_scale
        sharp = self.slopes.error <= np.maximum(enough, self._share(self.dtype) * around)
        close = self.gap(name) <= np.maximum(enough, self._share(self.dtypes[name]) * around)
        close |= self.gap(name) <= self.slopes.error
        exactly_flat = (self.slopes.nearby == 0) & (self.values[name] == 0)
        exactly_flat &= np.isfinite(self.slopes.error)
        close &= self.gap(name) <= self.tolerance(name)
        return ~self.kinks & ((sharp & close) | exactly_flat)

    def contradict(self, first: str, second: str) -> np.ndarray:
        """Where two ways are too far apart for both to be right, whatever the differences say."""
        a, b = self.values[first], self.values[second]
        eps = max(self._eps(self.dtypes[first]), self._eps(self.dtypes[second]))
        allowed = self.slack(first) + self.slack(second) + 1e3 * eps * self._whole_scale
        allowed += 1e-3 * np.maximum(np.abs(a), np.abs(b))
        return ~self.kinks & np.isfinite(self.slopes.error) & (np.abs(a - b) > allowed)

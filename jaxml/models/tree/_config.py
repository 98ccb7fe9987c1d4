"""The options of a tree, and the sizes that follow from them and from the rows."""

import math
from typing import NamedTuple

from jax import Array

from jaxml.core.inputs import Data
from jaxml.core.padding import same_route_up_to
from jaxml.core.types import Counts, PyTree

# Up to this many sums for each bin, it is quickest to keep them all.
FEW_CHANNELS = 4
# Up to this many rows, every threshold is tried.
_MOST_EXACT_ROWS = 2048
_DEFAULT_BINS = 255
_MOST_HISTOGRAM_ENTRIES = 2**28


class GrowthLimits(NamedTuple):
    """The traced options."""

    max_depth: Array
    min_leaf: Array
    min_gain: Array
    min_leaf_rows: Array | None
    min_split_rows: Array | None
    min_weighted_gain: Array
    max_leaves: Array | None
    leaf_cost: Array | None
    max_features: Array | None
    key: Array | None


class Config(NamedTuple):
    """The static options, for some count of rows. ``n_classes`` is None for regression."""

    n_categories: Counts
    n_classes: int | None
    n_targets: int
    criterion: str
    bins: int
    max_nodes: int

    @classmethod
    def of(
        cls,
        data: Data,
        n_categories: Counts,
        n_classes: int | None,
        criterion: str,
        max_bins: int | None,
        max_nodes: int | None,
    ) -> "Config":
        """For these rows, padding included, so that one program serves a whole bucket.

        Rows of weight 0 add only empty bins and unused nodes, and ``most_rows`` keeps the padded
        count on the real one's side of the switch to quantile bins.
        """
        rows = len(data.X)
        if max_bins is None:
            max_bins = rows if rows <= _MOST_EXACT_ROWS else _DEFAULT_BINS
        if max_nodes is None:
            max_nodes = most_nodes(rows)
        n_targets = math.prod(data.y.shape[1:])
        return cls(n_categories, n_classes, n_targets, criterion, min(max_bins, rows), max_nodes)

    @property
    def branches(self) -> int:
        """The most that a node can have."""
        return max(2, *self.n_categories)

    @property
    def channels(self) -> int:
        """The sums kept for each bin: each class's weight, or the weight and each target's sum."""
        return 1 + self.n_targets if self.n_classes is None else self.n_classes

    @property
    def histogram_entries(self) -> int:
        """The size of one node's histograms."""
        return self.n_categories.count(0) * self.bins * self.channels + self.category_entries

    @property
    def category_entries(self) -> int:
        """The part of that which is for the categorical columns."""
        columns = len(self.n_categories) - self.n_categories.count(0)
        return columns * self.branches * self.channels

    def refuse_huge_histograms(self) -> None:
        """Raise before asking for gigabytes."""
        if self.histogram_entries > _MOST_HISTOGRAM_ENTRIES:
            raise ValueError(
                f"columns x bins x classes is {self.histogram_entries:,}; the limit is "
                f"{_MOST_HISTOGRAM_ENTRIES:,}. Lower max_bins, or merge rare categories."
            )


def most_nodes(rows: int) -> int:
    """The nodes of a binary tree with a leaf for each row. No tree has more."""
    return 2 * rows - 1


def most_rows(
    shape: tuple[int, int], n_classes: int | None, max_bins: int | None = None, **_: PyTree
) -> int | None:
    """Padding must neither bring in quantile bins nor make the histograms too large."""
    rows, columns = shape
    most_exact = same_route_up_to(rows, max_bins or _MOST_EXACT_ROWS)
    if most_exact is None:
        return None
    most_bins = _MOST_HISTOGRAM_ENTRIES // (columns * (n_classes or 2))
    return min(most_exact, max(most_bins, rows))

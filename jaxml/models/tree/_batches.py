"""How many nodes are searched at once, and whether by histograms or by sorting their rows."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.core.devices import on_cpu
from jaxml.models.tree._config import FEW_CHANNELS, Config
from jaxml.models.tree._table import BinnedTable, rows_by_slot

_LEAST_SORTED_ROWS = 1024
# Sorting a cell takes about as long as searching this many entries of a histogram.
_ENTRIES_WORTH_A_SORTED_CELL = 80
# A row's place is sorted in one int32 together with its bin, its node or its class.
_LARGEST_SORT_KEY = 2**30
_MOST_SORTED_ROWS = 2**15


class BatchSizes(NamedTuple):
    """The most nodes in a batch of each kind, or 0 if there is none; and a sorted batch's rows."""

    counted_nodes: int
    sorted_nodes: int
    sorted_rows: int

    @classmethod
    def of(cls, table: BinnedTable, config: Config) -> "BatchSizes":
        """Batches grow with the rows, since finding a batch's rows reads them all."""
        rows = len(table.codes)
        entries = max(2**19 if on_cpu() else 2**24, table.codes.size // 8)
        by_memory = max(entries // config.histogram_entries, 1)
        counted_nodes = min(by_memory, max(rows // 32, 2), config.max_nodes)

        has_a_bin_a_row = config.bins == rows
        # A regression's nodes are rarely pure, so it too ends with very many small ones.
        has_many_nodes = config.n_classes is None or config.n_classes > FEW_CHANNELS
        if all(config.n_categories) or not (has_a_bin_a_row or has_many_nodes):
            return cls(counted_nodes, 0, 0)
        most_rows = min(
            _MOST_SORTED_ROWS, _LARGEST_SORT_KEY // max(config.bins + 2, config.channels)
        )
        wanted = rows if has_a_bin_a_row else max(rows // 16, _LEAST_SORTED_ROWS)
        sorted_rows = min(wanted, rows, most_rows)
        by_memory = 4 * entries // (config.category_entries + config.branches * config.channels)
        only_sorts = has_a_bin_a_row and sorted_rows == rows
        # A node that may split has two rows. But every level pays for the batch's empty nodes, and
        # few levels of a tree have a node for each eight of its rows.
        by_rows = sorted_rows // 8 if only_sorts else sorted_rows // 2
        sorted_nodes = max(min(by_rows, config.max_nodes, by_memory), 1)
        return cls(0 if only_sorts else counted_nodes, sorted_nodes, sorted_rows)

    def nodes_that_fit(self, slots: Array) -> Array:
        """How many of the next nodes a sorted batch has room for."""
        if self.sorted_rows == len(slots):
            return jnp.int32(self.sorted_nodes)
        sizes = rows_by_slot(slots, self.sorted_nodes)
        return jnp.sum(jnp.cumsum(sizes) <= self.sorted_rows, dtype=jnp.int32)

    def sorting_pays(self, nodes: Array, config: Config) -> Array:
        """Whether one sorted batch is quicker than the histograms of this many nodes."""
        cost = _ENTRIES_WORTH_A_SORTED_CELL * self.sorted_rows
        return nodes > cost // (config.bins * config.channels)

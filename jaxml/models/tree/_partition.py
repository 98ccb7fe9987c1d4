"""Sending the rows of a batch of nodes down their branches, and summarising each branch."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.groups import group_sum
from jaxml.core.linalg import or_one
from jaxml.models.tree._bins import MISSING_BIN
from jaxml.models.tree._config import Config
from jaxml.models.tree._splits import Split
from jaxml.models.tree._table import BinnedTable, NodeBatch


class NodeSummary(NamedTuple):
    """For each of some nodes: its weight, its classes' shares or mean, and its targets' range."""

    weight: Array
    value: Array
    low: Array
    high: Array

    @property
    def origin(self) -> Array:
        """Subtracting this makes no target larger, so sums of the rest lose least."""
        return jnp.clip(0, self.low, self.high)


class Branching(NamedTuple):
    """Branches are numbered through the whole batch, ``config.branches`` to a node.

    Attributes:
        branch_of_row: -1 for a row outside the batch.
        children: One entry for each branch.
        threshold: One for each node; 0 if its column is categorical.
    """

    branch_of_row: Array
    children: NodeSummary
    threshold: Array


class _Totals(NamedTuple):
    """``maxima`` has the columns ``x, -x, y, -y``, so that one scatter finds minima too."""

    branch_of_row: Array
    sums: Array
    maxima: Array


def root_summary(table: BinnedTable, config: Config) -> NodeSummary:
    """The whole table, as a batch of one node."""
    has_weight = (table.weights > 0)[:, None]
    low = table.y.min(axis=0, where=has_weight, initial=jnp.inf, keepdims=True)
    high = table.y.max(axis=0, where=has_weight, initial=-jnp.inf, keepdims=True)
    origin = jnp.where(low <= high, jnp.clip(0, low, high), 0)
    sums = _terms(table, origin, config).sum(axis=0, keepdims=True)
    return _summary(sums, origin, low, high, config)


def partition(
    table: BinnedTable,
    batch: NodeBatch,
    nodes: NodeSummary,
    column: Array,
    split: Split,
    config: Config,
) -> Branching:
    """Divide each node's rows by its ``split`` of its ``column``."""
    width = config.branches
    n_branches = len(column) * width
    is_numeric = jnp.asarray(np.equal(config.n_categories, 0))[column]
    origin = nodes.origin

    def add_block(totals: _Totals, rows: Array, slots: Array, block: BinnedTable) -> _Totals:
        code = table.codes[rows, column[slots]].astype(jnp.int32)
        branch = jnp.where(is_numeric[slots], code > split.last_bin[slots], code - 1)
        branch = jnp.where(code == MISSING_BIN, jnp.maximum(split.missing[slots], 0), branch)
        branch = slots * width + branch

        x = table.X[rows, column[slots]]
        values = jnp.column_stack([x, -x, block.y, -block.y])
        counted = (block.weights > 0)[:, None] & ~jnp.isnan(values)
        values = jnp.where(counted, values, -jnp.inf)
        return _Totals(
            totals.branch_of_row.at[rows].set(branch, mode="drop"),
            totals.sums + _channel_sums(block, origin[slots], branch, n_branches, config),
            totals.maxima.at[branch].max(values, mode="promise_in_bounds"),
        )

    blank = _Totals(
        jnp.full(len(batch.slots), -1, jnp.int32),
        jnp.zeros((n_branches, config.channels), origin.dtype),
        jnp.full((n_branches, 2 + 2 * config.n_targets), -jnp.inf, origin.dtype),
    )
    totals = batch.fold(table, add_block, blank)

    highest_x = totals.maxima[:, 0]
    lowest_x = -totals.maxima[:, 1]
    threshold = _between(highest_x[::width], lowest_x[1::width])
    high = totals.maxima[:, 2 : 2 + config.n_targets]
    low = -totals.maxima[:, 2 + config.n_targets :]
    children = _summary(totals.sums, jnp.repeat(origin, width, axis=0), low, high, config)
    return Branching(totals.branch_of_row, children, jnp.where(is_numeric, threshold, 0))


def _between(left: Array, right: Array) -> Array:
    """A threshold that ``left`` passes and ``right`` does not."""
    midpoint = left / 2 + right / 2
    # Between neighbouring floats the midpoint may round up to the right one.
    separates = midpoint < right
    only_missing_go_right = right == jnp.inf
    return jnp.where(separates | only_missing_go_right, midpoint, left)


def _channel_sums(
    block: BinnedTable, origin: Array, branch: Array, n_branches: int, config: Config
) -> Array:
    """Shape ``(branches, channels)``."""
    if config.n_classes is None:
        return group_sum(_terms(block, origin, config), branch, n_branches)
    cells = branch * config.n_classes + block.y[:, 0].astype(jnp.int32)
    sums = group_sum(block.weights[:, None], cells, n_branches * config.n_classes)
    return sums.reshape(n_branches, config.n_classes)


def _terms(block: BinnedTable, origin: Array, config: Config) -> Array:
    """What each row adds to each channel."""
    weights = block.weights[:, None]
    if config.n_classes is None:
        return jnp.column_stack([weights, weights * (block.y - origin)])
    return jnp.where(block.y == jnp.arange(config.n_classes), weights, 0)


def _summary(sums: Array, origin: Array, low: Array, high: Array, config: Config) -> NodeSummary:
    if config.n_classes is None:
        weight = sums[:, 0]
        mean = origin + sums[:, 1:] / or_one(weight)[:, None]
        # Clipping makes the mean of equal targets exact.
        return NodeSummary(weight, jnp.clip(mean, low, high), low, high)
    weight = sums.sum(axis=1)
    return NodeSummary(weight, sums / or_one(weight)[:, None], low, high)

"""Counting the rows of a batch of nodes into histograms, from which their splits are chosen."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.core.categories import columns_of, take_columns
from jaxml.core.checks import opaque
from jaxml.core.fixed_point import dithered, unit, whole
from jaxml.core.linalg import or_one
from jaxml.models.tree._config import Config
from jaxml.models.tree._partition import NodeSummary
from jaxml.models.tree._sorted import by_sorting
from jaxml.models.tree._splits import RowLimit, Split, by_category, by_threshold
from jaxml.models.tree._table import Amounts, BinnedTable, NodeBatch


class _ColumnGroup(NamedTuple):
    """The numeric columns or the categorical ones. ``bins`` counts that of the missing cells."""

    columns: np.ndarray
    bins: int
    search: Callable[[Array, str, Array, RowLimit | None], Split]


class _Units(NamedTuple):
    """Sums are kept in integers, with each node's weights scaled up and its targets from 0 to 1."""

    scale: Array
    low: Array
    span: Array

    @classmethod
    def of(cls, nodes: NodeSummary) -> "_Units":
        return cls(unit(nodes.weight), nodes.low, or_one((nodes.high - nodes.low).max(axis=1)))

    def amounts(self, block: BinnedTable, slots: Array, config: Config) -> Amounts:
        scaled = block.weights * self.scale[slots]
        # A row counts for at least 1, however small its weight, unless that is 0.
        weights = jnp.where(block.weights > 0, jnp.maximum(scaled, 1), 0)
        counted = dithered(weights)
        if config.n_classes is not None:
            return Amounts(counted, block.y[:, 0].astype(jnp.int32), None)
        targets = jnp.clip((block.y - self.low[slots]) / self.span[slots, None], 0, 1)
        return Amounts(counted, None, dithered(weights * targets.T))


def best_splits(
    table: BinnedTable,
    batch: NodeBatch,
    nodes: NodeSummary,
    min_leaf: Array,
    min_leaf_rows: Array | None,
    config: Config,
) -> Split:
    """Each node's best split by each column. A short batch's numeric columns are sorted."""
    units = _Units.of(nodes)
    # The margin lets weights that sum to min_leaf, but for rounding, reach it.
    least_weight = (min_leaf * units.scale * (1 - 1e-6))[:, None]
    least_rows = (
        None if min_leaf_rows is None else whole(jnp.ceil(jnp.minimum(min_leaf_rows, 2**30)))
    )
    numeric, categorical = columns_of(config.n_categories)

    found = []
    groups = []
    if len(numeric) and batch.is_short:
        slots, block = batch.block(table, batch.rows)
        amounts = units.amounts(block, slots, config)
        codes = take_columns(block.codes, numeric)
        found.append(by_sorting(codes, slots, amounts, least_weight, least_rows, config))
    elif len(numeric):
        groups.append(_ColumnGroup(numeric, config.bins + 1, by_threshold))
    if len(categorical):
        groups.append(_ColumnGroup(categorical, config.branches + 1, by_category))
    count = functools.partial(_histograms, table, batch, groups, units.scale)
    histograms = count(config.channels, functools.partial(units.amounts, config=config))
    limits: list[RowLimit | None] = [None] * len(groups)
    if least_rows is not None:
        limits = [RowLimit(least_rows, counts[:, 0]) for counts in count(1, _one_for_each_row)]
    for group, histogram, rows in zip(groups, histograms, limits, strict=True):
        found.append(group.search(histogram, config.criterion, least_weight, rows))

    order = np.argsort(np.concatenate([numeric, categorical]))
    splits = jax.tree.map(lambda *parts: _joined(parts, order), *found)
    if config.n_classes is None:
        return splits._replace(gain=splits.gain * units.span[:, None] ** 2)
    return splits


def _one_for_each_row(block: BinnedTable, slots: Array) -> Amounts:
    return Amounts(whole(jnp.sign(block.weights)), jnp.zeros_like(slots), None)


def _histograms(
    table: BinnedTable,
    batch: NodeBatch,
    groups: list[_ColumnGroup],
    scale: Array,
    channels: int,
    amounts_of: Callable[[BinnedTable, Array], Amounts],
) -> list[Array]:
    """One for each group, with the axes ``(bins, channels, nodes, columns)``."""
    n_nodes = len(scale)

    def add_block(totals: list[Array], _: Array, slots: Array, block: BinnedTable) -> list[Array]:
        by_channel = amounts_of(block, slots).by_channel()
        updated = []
        for group, total in zip(groups, totals, strict=True):
            d = len(group.columns)
            codes = take_columns(block.codes, group.columns).astype(jnp.int32)
            bin_starts = codes * (channels * n_nodes * d)
            for channel, amounts in by_channel:
                node_starts = (channel * n_nodes + slots) * d
                cells = bin_starts + node_starts[:, None] + jnp.arange(d, dtype=jnp.int32)
                total = _added(total, cells, amounts)
            updated.append(total)
        return updated

    shapes = [(group.bins, channels, n_nodes, len(group.columns)) for group in groups]
    blank = [jnp.zeros(shape, whole(scale).dtype).ravel() for shape in shapes]
    totals = batch.fold(table, add_block, blank)
    return [total.reshape(shape) for total, shape in zip(totals, shapes, strict=True)]


def _added(total: Array, cells: Array, amounts: Array) -> Array:
    """With each row's amount added at each of its cells."""
    # XLA does not repeat a gather, so each amount is worked out once and not for every column.
    amounts = amounts[jnp.arange(len(amounts))]
    amounts = jnp.broadcast_to(amounts[:, None], cells.shape)
    # Fused with its flattening, each index would cost a division.
    cells, amounts = opaque((cells, amounts))
    places = total.at[cells.ravel()]
    return places.add(amounts.ravel(), mode="promise_in_bounds", wrap_negative_indices=False)


def _joined(parts: tuple[Array, ...], order: np.ndarray) -> Array:
    """The groups' columns in the table's order, with no gather if they are so already."""
    joined = jnp.concatenate(parts, axis=1)
    in_order = (np.diff(order) > 0).all()
    return joined if in_order else joined[:, order]

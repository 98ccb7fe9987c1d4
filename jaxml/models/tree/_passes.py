"""The two passes over the rows of a batch of nodes: to count them, and to send them down."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core.blocks import block_rows, group_sum
from jaxml.core.categories import columns_of, take_columns
from jaxml.core.checks import opaque
from jaxml.core.fixed_point import unit, whole
from jaxml.core.lanes import while_any_lane
from jaxml.core.linalg import or_one
from jaxml.models.tree._splits import Split, by_category, by_threshold

T = TypeVar("T")


class Plan(NamedTuple):
    """The static options. ``n_classes`` is None for regression."""

    n_categories: tuple[int, ...]
    n_classes: int | None
    criterion: str
    bins: int
    max_nodes: int

    @property
    def branches(self) -> int:
        """The most that a node can have."""
        return max(2, *self.n_categories)

    def channels(self, targets: int) -> int:
        """The sums kept for each bin."""
        return self.n_classes or 1 + targets

    def entries(self, targets: int) -> int:
        """The size of one node's histograms."""
        bins = sum(self.branches if count else self.bins for count in self.n_categories)
        return bins * self.channels(targets)


class Table(NamedTuple):
    """The rows, their bins and their cleaned weights; ``y`` has the shape ``(n, targets)``."""

    X: Array
    codes: Array
    y: Array
    weights: Array


class Summary(NamedTuple):
    """For each of some nodes: its weight, its classes' shares or mean, and its targets' range."""

    weight: Array
    value: Array
    low: Array
    high: Array

    @property
    def origin(self) -> Array:
        """Subtracting this makes no target larger, so sums of the rest lose least."""
        return jnp.clip(0, self.low, self.high)


class Batch(NamedTuple):
    """The ``length`` rows that lie in some nodes, and for every row which node that is."""

    rows: Array
    length: Array
    slots: Array

    @classmethod
    def of(cls, slots: Array, size: int) -> "Batch":
        """The rows whose slot is from 0 to ``size - 1``."""
        n, inside = len(slots), (slots >= 0) & (slots < size)
        ends = jnp.cumsum(inside, dtype=jnp.int32)
        rows = jnp.full(n, n, jnp.int32).at[jnp.where(inside, ends - 1, n)]
        return cls(rows.set(jnp.arange(n, dtype=jnp.int32), mode="drop"), ends[-1], slots)

    def fold(self, table: Table, add: Callable[[T, Array, Array, Table], T], total: T) -> T:
        """``add(total, rows, slots, their table)`` for each block. Padding has weight 0."""
        n = len(self.rows)
        size = min(n, block_rows(table.X.shape[1]))

        def step(state: tuple[Array, T]) -> tuple[Array, T]:
            first, total = state
            start = jnp.minimum(first, n - size)
            rows = lax.dynamic_slice_in_dim(self.rows, start, size)
            rows = jnp.where(start + jnp.arange(size) >= first, rows, n)
            slots, part = jax.tree.map(lambda x: x[rows], (self.slots, table))
            part = part._replace(weights=jnp.where(rows < n, part.weights, 0))
            return first + size, add(total, rows, jnp.where(rows < n, slots, 0), part)

        return while_any_lane(lambda state: state[0] < self.length, step, (jnp.int32(0), total))[1]


def best_splits(table: Table, batch: Batch, nodes: Summary, min_leaf: Array, plan: Plan) -> Split:
    """Each node's best split by each column."""
    size, channels = len(nodes.weight), plan.channels(table.y.shape[1])
    scale, span = unit(nodes.weight), or_one((nodes.high - nodes.low).max(axis=1))
    kinds = zip(columns_of(plan.n_categories), (plan.bins, plan.branches), strict=True)
    groups = [(places, bins + 1) for places, bins in kinds if len(places)]

    def count(totals: list[Array], _: Array, slots: Array, part: Table) -> list[Array]:
        weights = part.weights * scale[slots]
        counted = jnp.maximum(whole(weights), part.weights > 0)
        terms: list[tuple[Any, Array]] = [(part.y[:, 0].astype(jnp.int32), counted)]
        if plan.n_classes is None:
            heights = jnp.clip((part.y - nodes.low[slots]) / span[slots, None], 0, 1)
            terms = list(enumerate([counted, *whole(weights * heights.T)]))
        totals = list(totals)
        for i, (places, _bins) in enumerate(groups):
            codes, d = take_columns(part.codes, places).astype(jnp.int32), len(places)
            for channel, amounts in terms:
                cells = codes * (channels * size * d) + ((channel * size + slots) * d)[:, None]
                cells += jnp.arange(d, dtype=jnp.int32)
                totals[i] = _added(totals[i], cells, amounts)
        return totals

    blank = [jnp.zeros(bins * channels * size * len(x), whole(scale).dtype) for x, bins in groups]
    # The margin lets weights that sum to min_leaf, but for rounding, reach it.
    least, found = (min_leaf * scale * (1 - 1e-6))[:, None], []
    for (places, bins), total in zip(groups, batch.fold(table, count, blank), strict=True):
        search = by_category if plan.n_categories[places[0]] else by_threshold
        found.append(search(total.reshape(bins, channels, size, -1), plan.criterion, least))
    order = np.argsort(np.concatenate([places for places, _ in groups]))
    splits = jax.tree.map(lambda *x: take_in_order(jnp.concatenate(x, axis=1), order), *found)
    return splits if plan.n_classes else splits._replace(gain=splits.gain * span[:, None] ** 2)


def _added(total: Array, cells: Array, amounts: Array) -> Array:
    """With each row's amount added at each of its cells."""
    # Fused with its flattening, each index would cost a division.
    cells, amounts = opaque((cells, jnp.broadcast_to(amounts[:, None], cells.shape)))
    places = total.at[cells.ravel()]
    return places.add(amounts.ravel(), mode="promise_in_bounds", wrap_negative_indices=False)


def take_in_order(x: Array, order: np.ndarray) -> Array:
    """``x[:, order]``, with no copy if that changes nothing."""
    return x if (np.diff(order) > 0).all() else x[:, order]


def whole_table(table: Table, plan: Plan) -> Summary:
    """The root, as a batch of one node."""
    live = (table.weights > 0)[:, None]
    low = table.y.min(axis=0, where=live, initial=jnp.inf, keepdims=True)
    high = table.y.max(axis=0, where=live, initial=-jnp.inf, keepdims=True)
    origin = jnp.where(low <= high, jnp.clip(0, low, high), 0)
    return _summary(_terms(table, origin, plan).sum(axis=0, keepdims=True), origin, low, high, plan)


def send_down(
    table: Table, batch: Batch, nodes: Summary, column: Array, split: Split, plan: Plan
) -> tuple[Array, Summary, Array]:
    """Each row's branch, each branch's summary, and each node's threshold.

    Branches are numbered through the whole batch, ``plan.branches`` to a node.
    """
    size, width, targets = len(column), plan.branches, table.y.shape[1]
    numeric, origin = jnp.asarray(np.equal(plan.n_categories, 0))[column], nodes.origin

    def send(state: tuple[Array, ...], rows: Array, slots: Array, part: Table) -> tuple[Array, ...]:
        branches, sums, highest = state
        code, x = table.codes[rows, column[slots]].astype(jnp.int32), table.X[rows, column[slots]]
        branch = jnp.where(numeric[slots], code > split.last_bin[slots], code - 1)
        branch = slots * width + jnp.where(code == 0, jnp.maximum(split.missing[slots], 0), branch)
        values = jnp.column_stack([x, -x, part.y, -part.y])
        values = jnp.where((part.weights > 0)[:, None] & ~jnp.isnan(values), values, -jnp.inf)
        return (
            branches.at[rows].set(branch, mode="drop"),
            sums + group_sum(_terms(part, origin[slots], plan), branch, size * width),
            highest.at[branch].max(values, mode="promise_in_bounds"),
        )

    start: tuple[Array, ...] = (
        jnp.full(len(batch.rows), -1, jnp.int32),
        jnp.zeros((size * width, plan.channels(targets)), origin.dtype),
        jnp.full((size * width, 2 + 2 * targets), -jnp.inf, origin.dtype),
    )
    branches, sums, highest = batch.fold(table, send, start)
    high, low = highest[:, 2 : 2 + targets], -highest[:, 2 + targets :]
    left, right = highest[::width, 0], -highest[1::width, 1]
    between = left / 2 + right / 2
    threshold = jnp.where((between < right) | (right == jnp.inf), between, left)
    children = _summary(sums, jnp.repeat(origin, width, axis=0), low, high, plan)
    return branches, children, jnp.where(numeric, threshold, 0)


def _terms(part: Table, origin: Array, plan: Plan) -> Array:
    if plan.n_classes:
        return part.weights[:, None] * (part.y == jnp.arange(plan.n_classes))
    return jnp.column_stack([part.weights, part.weights[:, None] * (part.y - origin)])


def _summary(sums: Array, origin: Array, low: Array, high: Array, plan: Plan) -> Summary:
    if plan.n_classes:
        weight = sums.sum(axis=1)
        return Summary(weight, sums / or_one(weight)[:, None], low, high)
    return Summary(
        sums[:, 0], jnp.clip(origin + sums[:, 1:] / or_one(sums[:, :1]), low, high), low, high
    )

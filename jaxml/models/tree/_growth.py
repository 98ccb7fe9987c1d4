"""Growing a tree breadth first, a batch of nodes at a time.

One batch is searched at once, so memory follows the rows and the node budget, and not the depth.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml.core.lanes import while_any_lane
from jaxml.models.tree._batches import BatchSizes
from jaxml.models.tree._config import Config, GrowthLimits
from jaxml.models.tree._histograms import best_splits
from jaxml.models.tree._nodes import LEAF, Params
from jaxml.models.tree._partition import NodeSummary, partition, root_summary
from jaxml.models.tree._splits import HEAVIEST, among_random_columns, choose, slack
from jaxml.models.tree._table import BinnedTable, NodeBatch, rows_by_slot


class Growth(NamedTuple):
    """A tree so far.

    Attributes:
        tree, low, high: Its nodes, and the range of the targets in each.
        n_nodes: The nodes in use.
        queue: The nodes that may be split. Those from ``head`` to ``tail`` have not been tried.
        queue_place: For each row, its node's place in the queue, or -1 if it has none.
        budget_reached: Whether a split was refused for want of nodes.
    """

    tree: Params
    low: Array
    high: Array
    n_nodes: Array
    queue: Array
    head: Array
    tail: Array
    queue_place: Array
    budget_reached: Array

    @property
    def slots(self) -> Array:
        """For each row, its node's place among those not yet tried; negative if it has none."""
        return jnp.where(self.queue_place < self.tail, self.queue_place - self.head, -1)


def grow(table: BinnedTable, limits: GrowthLimits, valid: Array, config: Config) -> Growth:
    """Split nodes until none can be, or the budget is spent."""
    sizes = BatchSizes.of(table, config)

    def by_histograms(growth: Growth) -> Growth:
        batch = NodeBatch.of(growth.slots, sizes.counted_nodes)
        size = sizes.counted_nodes
        return _split_nodes(growth, table, batch, size, size, limits, config)

    def by_sorting(growth: Growth) -> Growth:
        taken = sizes.nodes_that_fit(growth.slots)
        batch = NodeBatch.of(growth.slots, taken, sizes.sorted_rows)
        return _split_nodes(growth, table, batch, sizes.sorted_nodes, taken, limits, config)

    def is_growing(growth: Growth) -> Array:
        return growth.head < growth.tail

    def suits_sorting(growth: Growth) -> Array:
        waiting = growth.tail - growth.head
        return sizes.sorting_pays(jnp.minimum(sizes.nodes_that_fit(growth.slots), waiting), config)

    # Loops, and not a choice between the two, update the tree in place.
    def by_either(growth: Growth) -> Growth:
        return by_histograms(while_any_lane(suits_sorting, by_sorting, growth))

    step = by_either
    if not sizes.sorted_nodes:
        step = by_histograms
    elif not sizes.counted_nodes:
        step = by_sorting
    return while_any_lane(is_growing, step, _only_root(table, limits, valid, config))


def _only_root(table: BinnedTable, limits: GrowthLimits, valid: Array, config: Config) -> Growth:
    def for_every_node(of_root: Array) -> Array:
        other_axes = [(0, 0)] * (of_root.ndim - 1)
        return jnp.pad(of_root, [(0, config.max_nodes - 1), *other_axes])

    root = root_summary(table, config)
    zeros = jnp.zeros(config.max_nodes, jnp.int32)
    float_zeros = jnp.zeros(config.max_nodes, root.weight.dtype)
    tree = Params(
        feature=jnp.full_like(zeros, LEAF),
        threshold=float_zeros,
        first_child=zeros,
        n_children=zeros,
        missing_child=zeros,
        parent=zeros,
        depth=zeros,
        branch=zeros,
        value=for_every_node(root.value),
        weight=for_every_node(root.weight),
        gain=float_zeros,
        n_categories=config.n_categories,
        n_classes=config.n_classes,
    )
    root_may_split = valid & _may_split(root, jnp.int32(0), limits)[0]
    return Growth(
        tree=tree,
        low=for_every_node(root.low),
        high=for_every_node(root.high),
        n_nodes=jnp.int32(1),
        queue=zeros,
        head=jnp.int32(0),
        tail=root_may_split.astype(jnp.int32),
        queue_place=jnp.where(table.weights > 0, 0, -1).astype(jnp.int32),
        budget_reached=jnp.array(False),
    )


def _may_split(nodes: NodeSummary, depth: Array, limits: GrowthLimits) -> Array:
    impure = (nodes.high > nodes.low).any(axis=1)
    shallow = depth + 1 <= limits.max_depth
    # Twice min_leaf, less a margin for rounding.
    heavy = nodes.weight > 1.999 * limits.min_leaf
    if limits.max_leaves is not None:
        shallow &= depth + 1 < limits.max_leaves
    return impure & shallow & heavy


def _split_nodes(
    growth: Growth,
    table: BinnedTable,
    batch: NodeBatch,
    size: int,
    taken: ArrayLike,
    limits: GrowthLimits,
    config: Config,
) -> Growth:
    """Try the next ``taken`` nodes of the queue, in arrays for ``size`` nodes."""
    tree = growth.tree
    width = config.branches

    # The root fills the rest of the batch, with no rows.
    head = jnp.minimum(growth.head + taken, growth.tail)
    places = growth.head + jnp.arange(size, dtype=jnp.int32)
    in_queue = places < head
    ids = jnp.where(in_queue, growth.queue[places], 0)
    nodes = NodeSummary(tree.weight[ids], tree.value[ids], growth.low[ids], growth.high[ids])

    candidates = best_splits(table, batch, nodes, limits.min_leaf, limits.min_leaf_rows, config)
    if limits.max_features is not None:
        candidates = among_random_columns(candidates, ids, limits.max_features, limits.key)
    column, split = choose(candidates, config.criterion)
    branch_of_row, children, threshold = partition(table, batch, nodes, column, split, config)

    # A gain of 0 is enough by default, or XOR could not be learned.
    gain = jnp.maximum(split.gain, 0)
    most_gain = gain + slack(gain, config.criterion)
    gains_enough = most_gain >= limits.min_gain
    gains_enough &= most_gain * (nodes.weight / tree.weight[0]) >= limits.min_weighted_gain
    wanted = in_queue & (split.gain > -jnp.inf) & gains_enough
    if limits.min_split_rows is not None:
        wanted &= rows_by_slot(batch.slots, size) >= limits.min_split_rows

    # Number the branches that have rows, for as many nodes as the budget allows.
    branch_weights = children.weight.reshape(size, width)
    has_rows = branch_weights > 0
    n_children = jnp.where(wanted, has_rows.sum(axis=1, dtype=jnp.int32), 0)
    end_of_children = growth.n_nodes + jnp.cumsum(n_children)
    first_child = end_of_children - n_children
    fits_budget = end_of_children <= config.max_nodes
    accepted = wanted & fits_budget
    is_child = accepted[:, None] & has_rows
    child_ids = first_child[:, None] + jnp.cumsum(is_child, axis=1, dtype=jnp.int32) - 1

    # What is written out of range is dropped.
    nowhere = config.max_nodes
    heaviest = branch_weights.argmax(axis=1)
    missing_branch = jnp.where(split.missing == HEAVIEST, heaviest, split.missing)
    tree = _written(
        tree,
        jnp.where(accepted, ids, nowhere),
        feature=column,
        threshold=threshold,
        first_child=first_child,
        n_children=n_children,
        missing_child=child_ids[jnp.arange(size), missing_branch],
        gain=gain,
    )
    append = _appender(is_child.ravel(), growth.n_nodes, config.max_nodes)
    depth = jnp.repeat(tree.depth[ids] + 1, width)
    tree = dataclasses.replace(
        tree,
        parent=append(tree.parent, jnp.repeat(ids, width)),
        depth=append(tree.depth, depth),
        branch=append(tree.branch, jnp.tile(jnp.arange(width, dtype=jnp.int32), size)),
        value=append(tree.value, children.value),
        weight=append(tree.weight, children.weight),
    )

    # Queue the children that may be split in their turn. A spent budget empties the queue.
    queued = is_child.ravel() & _may_split(children, depth, limits)
    new_places = jnp.where(queued, growth.tail + jnp.cumsum(queued, dtype=jnp.int32) - 1, -1)
    tail = growth.tail + queued.sum(dtype=jnp.int32)
    budget_reached = growth.budget_reached | (wanted & ~fits_budget).any()
    return Growth(
        tree=tree,
        low=append(growth.low, children.low),
        high=append(growth.high, children.high),
        n_nodes=growth.n_nodes + is_child.sum(dtype=jnp.int32),
        queue=_appender(queued, growth.tail, config.max_nodes)(growth.queue, child_ids.ravel()),
        head=jnp.where(budget_reached, tail, head),
        tail=tail,
        queue_place=jnp.where(branch_of_row >= 0, new_places[branch_of_row], growth.queue_place),
        budget_reached=budget_reached,
    )


def _appender(chosen: Array, used: Array, room: int) -> Callable[[Array, Array], Array]:
    """``append(array, entries)``, which writes the chosen entries after the ``used`` ones.

    It copies one window, as a CPU is slow to scatter long rows.
    """
    length = min(len(chosen), room)
    start = jnp.minimum(used, room - length)
    places = jnp.where(chosen, used - start + jnp.cumsum(chosen, dtype=jnp.int32) - 1, length)
    numbers = jnp.arange(len(chosen), dtype=jnp.int32)
    sources = jnp.full(length, -1, jnp.int32).at[places].set(numbers, mode="drop")

    def append(array: Array, entries: Array) -> Array:
        window = lax.dynamic_slice_in_dim(array, start, length)
        is_new = jnp.expand_dims(sources >= 0, range(1, array.ndim))
        window = jnp.where(is_new, entries[sources], window)
        return lax.dynamic_update_slice_in_dim(array, window, start, axis=0)

    return append


def _written(tree: Params, ids: Array, **fields: Array) -> Params:
    """The tree with these fields of these nodes set."""
    changed = {name: getattr(tree, name).at[ids].set(x, mode="drop") for name, x in fields.items()}
    return dataclasses.replace(tree, **changed)

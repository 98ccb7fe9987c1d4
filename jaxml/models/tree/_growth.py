"""Growing a tree breadth first, a batch of nodes at a time.

Only one batch has histograms, so memory follows the rows and the node budget, and not the depth.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.core.devices import on_cpu
from jaxml.core.lanes import while_any_lane
from jaxml.models.tree._config import Config, GrowthLimits
from jaxml.models.tree._histograms import best_splits
from jaxml.models.tree._nodes import LEAF, Params
from jaxml.models.tree._partition import NodeSummary, partition, root_summary
from jaxml.models.tree._splits import HEAVIEST, choose, slack
from jaxml.models.tree._table import BinnedTable, NodeBatch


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


def grow(table: BinnedTable, limits: GrowthLimits, valid: Array, config: Config) -> Growth:
    """Split nodes until none can be, or the budget is spent."""
    return while_any_lane(
        lambda growth: growth.head < growth.tail,
        lambda growth: _split_batch(growth, table, limits, config),
        _only_root(table, limits, valid, config),
    )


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
    return impure & shallow & heavy


def _batch_size(table: BinnedTable, config: Config) -> int:
    """The nodes in a batch. It grows with the rows, since finding a batch's rows reads them all."""
    least_entries = 2**19 if on_cpu() else 2**24
    entries = max(least_entries, table.codes.size // 8)
    by_memory = max(entries // config.histogram_entries, 1)
    by_rows = max(len(table.codes) // 32, 2)
    return min(by_memory, by_rows, config.max_nodes)


def _split_batch(
    growth: Growth, table: BinnedTable, limits: GrowthLimits, config: Config
) -> Growth:
    tree = growth.tree
    size = _batch_size(table, config)
    width = config.branches

    # Take the next nodes from the queue. If it runs out, the root fills the batch, with no rows.
    places = growth.head + jnp.arange(size, dtype=jnp.int32)
    in_queue = places < growth.tail
    ids = jnp.where(in_queue, growth.queue[places], 0)
    nodes = NodeSummary(tree.weight[ids], tree.value[ids], growth.low[ids], growth.high[ids])
    slots = jnp.where(growth.queue_place < growth.tail, growth.queue_place - growth.head, -1)
    batch = NodeBatch.of(slots, size)

    candidates = best_splits(table, batch, nodes, limits.min_leaf, config)
    column, split = choose(candidates, config.criterion)
    branch_of_row, children, threshold = partition(table, batch, nodes, column, split, config)

    # A gain of 0 is enough by default, or XOR could not be learned.
    gain = jnp.maximum(split.gain, 0)
    gains_enough = gain + slack(gain, config.criterion) >= limits.min_gain
    wanted = in_queue & (split.gain > -jnp.inf) & gains_enough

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
    new_ids = jnp.where(is_child, child_ids, nowhere).ravel()
    depth = jnp.repeat(tree.depth[ids] + 1, width)
    tree = _written(
        tree,
        new_ids,
        parent=jnp.repeat(ids, width),
        depth=depth,
        branch=jnp.tile(jnp.arange(width, dtype=jnp.int32), size),
        value=children.value,
        weight=children.weight,
    )

    # Queue the children that may be split in their turn. A spent budget empties the queue.
    queued = is_child.ravel() & _may_split(children, depth, limits)
    new_places = jnp.where(queued, growth.tail + jnp.cumsum(queued, dtype=jnp.int32) - 1, -1)
    tail = growth.tail + queued.sum(dtype=jnp.int32)
    budget_reached = growth.budget_reached | (wanted & ~fits_budget).any()
    head = jnp.minimum(growth.head + size, growth.tail)
    return Growth(
        tree=tree,
        low=growth.low.at[new_ids].set(children.low, mode="drop"),
        high=growth.high.at[new_ids].set(children.high, mode="drop"),
        n_nodes=growth.n_nodes + is_child.sum(dtype=jnp.int32),
        queue=growth.queue.at[jnp.where(queued, new_places, nowhere)].set(new_ids, mode="drop"),
        head=jnp.where(budget_reached, tail, head),
        tail=tail,
        queue_place=jnp.where(branch_of_row >= 0, new_places[branch_of_row], growth.queue_place),
        budget_reached=budget_reached,
    )


def _written(tree: Params, ids: Array, **fields: Array) -> Params:
    """The tree with these fields of these nodes set."""
    changed = {name: getattr(tree, name).at[ids].set(x, mode="drop") for name, x in fields.items()}
    return dataclasses.replace(tree, **changed)

"""Growing a tree breadth first, a batch of nodes at a time.

Only one batch has histograms, so memory follows the rows and the node budget, and not the depth.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.devices import on_cpu
from jaxml.core.lanes import while_any_lane
from jaxml.models.tree._nodes import LEAF, Params
from jaxml.models.tree._passes import (
    Batch,
    Plan,
    Summary,
    Table,
    best_splits,
    send_down,
    whole_table,
)
from jaxml.models.tree._splits import HEAVIEST, choose, slack


class Limits(NamedTuple):
    """The traced options."""

    max_depth: Array
    min_leaf: Array
    min_gain: Array


class Growth(NamedTuple):
    """A tree so far.

    Attributes:
        tree, low, high: Its nodes, and the range of the targets in each.
        size: The nodes in use.
        waiting: The nodes that may be split. Those from ``head`` to ``tail`` have not been tried.
        tickets: Each row's node's place in ``waiting``, or -1 if it has none.
        full: Whether a split was refused for want of nodes.
    """

    tree: Params
    low: Array
    high: Array
    size: Array
    waiting: Array
    head: Array
    tail: Array
    tickets: Array
    full: Array


def batch_size(table: Table, plan: Plan) -> int:
    """The nodes in a batch. It grows with the rows, since finding a batch's rows reads them all."""
    entries = max(2**19 if on_cpu() else 2**24, table.codes.size // 8)
    most = min(max(len(table.codes) // 32, 2), plan.max_nodes)
    return min(max(entries // plan.entries(table.y.shape[1]), 1), most)


def grow(table: Table, limits: Limits, valid: Array, plan: Plan) -> Growth:
    """Split nodes until none can be, or the budget is spent."""
    root, zeros = whole_table(table, plan), jnp.zeros(plan.max_nodes, jnp.int32)
    weight, value, low, high = (
        jnp.pad(x.T, [(0, 0)] * (x.ndim - 1) + [(0, len(zeros) - 1)]).T for x in root
    )
    blank = jnp.zeros_like(weight)
    links = zeros, zeros, zeros, zeros, zeros, zeros
    tree = Params(
        zeros + LEAF, blank, *links, value, weight, blank, plan.n_categories, plan.n_classes
    )
    tail = (valid & _may_split(root, zeros[:1], limits)[0]).astype(jnp.int32)
    tickets = jnp.where(table.weights > 0, 0, -1).astype(jnp.int32)
    start = Growth(tree, low, high, zeros[0] + 1, zeros, zeros[0], tail, tickets, jnp.array(False))
    return while_any_lane(
        lambda growth: growth.head < growth.tail,
        lambda growth: _split_batch(growth, table, limits, plan),
        start,
    )


def _may_split(nodes: Summary, depth: Array, limits: Limits) -> Array:
    mixed = (nodes.high > nodes.low).any(axis=1)
    return mixed & (depth + 1 <= limits.max_depth) & (nodes.weight > 1.999 * limits.min_leaf)


def _split_batch(growth: Growth, table: Table, limits: Limits, plan: Plan) -> Growth:
    tree, size, width, nowhere = growth.tree, batch_size(table, plan), plan.branches, plan.max_nodes
    places = growth.head + jnp.arange(size, dtype=jnp.int32)
    live = places < growth.tail
    ids = jnp.where(live, growth.waiting[places], 0)
    nodes = Summary(*(x[ids] for x in (tree.weight, tree.value, growth.low, growth.high)))
    batch = Batch.of(
        jnp.where(growth.tickets < growth.tail, growth.tickets - growth.head, -1), size
    )

    column, split = choose(best_splits(table, batch, nodes, limits.min_leaf, plan), plan.criterion)
    branches, children, threshold = send_down(table, batch, nodes, column, split, plan)

    # A gain of 0 is enough by default, or XOR could not be learned.
    gain = jnp.maximum(split.gain, 0)
    wanted = (
        live & (split.gain > -jnp.inf) & (gain + slack(gain, plan.criterion) >= limits.min_gain)
    )
    sizes = children.weight.reshape(size, width)
    counts = jnp.where(wanted, (sizes > 0).sum(axis=1, dtype=jnp.int32), 0)
    ends = growth.size + jnp.cumsum(counts)
    accepted = wanted & (ends <= plan.max_nodes)
    born = accepted[:, None] & (sizes > 0)
    numbers = (ends - counts)[:, None] + jnp.cumsum(born, axis=1, dtype=jnp.int32) - 1
    missing = jnp.where(split.missing == HEAVIEST, sizes.argmax(axis=1), split.missing)
    parents, new = jnp.where(accepted, ids, nowhere), jnp.where(born, numbers, nowhere).ravel()
    depth = jnp.repeat(tree.depth[ids] + 1, width)

    def written(at: Array, **values: Array) -> dict[str, Array]:
        return {name: getattr(tree, name).at[at].set(x, mode="drop") for name, x in values.items()}

    of_parents = written(
        parents,
        feature=column,
        threshold=threshold,
        first_child=ends - counts,
        n_children=counts,
        missing_child=numbers[jnp.arange(size), missing],
        gain=gain,
    )
    of_children = written(
        new,
        parent=jnp.repeat(ids, width),
        depth=depth,
        branch=jnp.tile(jnp.arange(width, dtype=jnp.int32), size),
        value=children.value,
        weight=children.weight,
    )
    low, high = jax.tree.map(
        lambda every, x: every.at[new].set(x, mode="drop"), (growth.low, growth.high), children[2:]
    )

    queued = born.ravel() & _may_split(children, depth, limits)
    tickets = jnp.where(queued, growth.tail + jnp.cumsum(queued, dtype=jnp.int32) - 1, -1)
    tail, full = growth.tail + queued.sum(dtype=jnp.int32), growth.full | (wanted > accepted).any()
    return Growth(
        dataclasses.replace(tree, **of_parents, **of_children),  # type: ignore[arg-type]
        low,
        high,
        growth.size + born.sum(dtype=jnp.int32),
        growth.waiting.at[jnp.where(queued, tickets, nowhere)].set(new, mode="drop"),
        jnp.where(full, tail, jnp.minimum(growth.head + size, growth.tail)),
        tail,
        jnp.where(branches >= 0, tickets[branches], growth.tickets),
        full,
    )

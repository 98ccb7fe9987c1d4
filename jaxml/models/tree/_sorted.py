"""The best thresholds of a batch of nodes, from its rows in order of value.

A histogram costs bins x classes for each node, however few its rows. Here the cost follows the rows
alone. Arrays have the axes ``(columns, rows)``, and each node's rows are adjacent.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core.fixed_point import in_limbs, of_limbs
from jaxml.models.tree._bins import MISSING_BIN
from jaxml.models.tree._config import FEW_CHANNELS, Config
from jaxml.models.tree._splits import Parent, Split, better_side_for_missing, slack
from jaxml.models.tree._table import Amounts, rows_by_slot

# How many an int32 has room for.
_SORT_KEYS = 2**31


class _Order(NamedTuple):
    """One order of the rows for each column. Filler rows come last, in a slot of their own.

    Attributes:
        rows, codes: Each place's row and bin.
        slots: Each place's node, which is the same for all columns.
        starts: Each slot's first place.
    """

    rows: Array
    codes: Array
    slots: Array
    starts: Array

    @property
    def ends(self) -> Array:
        """The place after each slot's last."""
        return jnp.append(self.starts[1:], len(self.slots))

    def running_sum(self, amounts: Array) -> Array:
        """Along the last axis, afresh in each node. Overflow cancels in the difference."""
        sums = jnp.cumsum(amounts, axis=-1, dtype=amounts.dtype)
        return sums - _taken(sums - amounts, self.starts[self.slots])


class _Sides(NamedTuple):
    """For a threshold after each place: the weights on its two sides, and its gain."""

    left: Array
    right: Array
    gains: Array


def by_sorting(
    codes: Array,
    slots: Array,
    amounts: Amounts,
    least_weight: Array,
    least_rows: Array | None,
    config: Config,
) -> Split:
    """``codes`` has a row for each of ``slots``, and ``least_weight`` one for each node."""
    n_nodes = len(least_weight)
    slots = jnp.where(amounts.weights > 0, slots, n_nodes)
    codes = codes.T.astype(jnp.int32)
    is_missing = codes == MISSING_BIN
    has_missing = (
        _by_node(jax.ops.segment_max, is_missing.astype(jnp.int32), slots, n_nodes + 1) > 0
    )

    totals = jnp.zeros((config.channels, n_nodes + 1), amounts.weights.dtype)
    for channel, amount in amounts.by_channel():
        totals = totals.at[channel, slots].add(amount)
    measure = _by_running_sums
    if config.n_classes is not None and config.n_classes > FEW_CHANNELS:
        measure = _by_changes

    def best(missing_go_left: Array, missing_branch: Array) -> Split:
        missing_code = jnp.where(missing_go_left, MISSING_BIN, config.bins + 1).astype(jnp.int32)
        placed_codes = jnp.where(is_missing, missing_code, codes)
        order = _in_order(placed_codes, slots, n_nodes, n_codes=config.bins + 2)
        weight = totals[0] if config.n_classes is None else totals.sum(axis=0, dtype=totals.dtype)
        least = least_weight.at[order.slots, 0].get(mode="clip")
        parent = Parent(config.criterion, totals[:, None, order.slots], weight[order.slots], least)
        sides = measure(order, amounts, totals, parent)

        ends_its_bin = order.codes != jnp.roll(order.codes, -1, axis=1)
        allowed = ends_its_bin & (order.codes != missing_code)
        allowed &= parent.allows(sides.left) & parent.allows(sides.right)
        if least_rows is not None:
            passed = jnp.arange(1, len(slots) + 1, dtype=jnp.int32)
            fewer = jnp.minimum(
                passed - order.starts[order.slots], order.ends[order.slots] - passed
            )
            allowed &= fewer >= least_rows
        gain, place = _first_best(jnp.where(allowed, sides.gains, -jnp.inf), order, config)

        def at_best(by_place: Array) -> Array:
            return jnp.take_along_axis(by_place, place, axis=1, mode="clip").T

        left_share = at_best(parent.share(sides.left))
        return Split.in_two(gain.T, left_share, at_best(order.codes), missing_branch)

    return better_side_for_missing(
        best, has_missing[:, :-1].T, config.criterion, least_weight.dtype
    )


def _in_order(codes: Array, slots: Array, n_nodes: int, n_codes: int) -> _Order:
    """By node, and then by bin: in one sort if a key has room for both and the place."""
    starts = _sums_before(rows_by_slot(slots, n_nodes + 1))
    if (n_nodes + 1) * n_codes * len(slots) <= _SORT_KEYS:
        keys, rows = _stable_sort(slots * n_codes + codes)
        return _Order(rows, keys % n_codes, keys[0] // n_codes, starts)

    each_column = jnp.arange(len(codes))[:, None]
    sorted_codes, by_code = _stable_sort(codes)
    sorted_slots, by_slot = _stable_sort(slots[by_code])
    rows = by_code[each_column, by_slot]
    return _Order(rows, sorted_codes[each_column, by_slot], sorted_slots[0], starts)


def _stable_sort(keys: Array) -> tuple[Array, Array]:
    """Small whole numbers in order, and their places. A CPU sorts one array far faster than two."""
    length = keys.shape[-1]
    packed = jnp.sort(keys * length + jnp.arange(length, dtype=jnp.int32), stable=False)
    return jnp.divmod(packed, length)


def _by_running_sums(order: _Order, amounts: Amounts, totals: Array, parent: Parent) -> _Sides:
    """From every channel's sum at every place."""
    left = order.running_sum(amounts.spread(len(totals))[:, order.rows])
    right = parent.total - left
    return _Sides(parent.weight_of(left), parent.weight_of(right), parent.gain(left, right))


def _by_changes(order: _Order, amounts: Amounts, totals: Array, parent: Parent) -> _Sides:
    """An impurity sums over classes, and a row that crosses changes only its own class's term."""
    assert amounts.labels is not None
    weights = _taken(amounts.weights, order.rows)
    labels = _taken(amounts.labels, order.rows)
    # A group is the rows of one class in one node.
    groups = labels * len(order.starts) + order.slots
    group_weights = totals.ravel()
    in_earlier_groups = _taken(_sums_before(group_weights), groups)
    before = _weight_before_by_class(weights, labels) - in_earlier_groups
    after = _taken(group_weights, groups) - before - weights

    def joining(others: Array) -> Array:
        # In integers these changes add up to the terms themselves, whatever the order of the rows.
        with_row = in_limbs(parent.class_terms(others + weights))
        return with_row - in_limbs(parent.class_terms(others))

    left_terms = order.running_sum(joining(before))
    leaving = joining(after)
    left_behind = order.running_sum(leaving)
    last_places = order.ends[order.slots] - 1
    whole_terms = _taken(left_behind, last_places)

    def impurity(terms: Array, weight: Array) -> Array:
        return parent.impurity_of_terms(of_limbs(terms), weight)

    left = order.running_sum(weights)
    right = parent.weight - left
    gains = impurity(whole_terms, parent.weight) - impurity(left_terms, left)
    return _Sides(left, right, gains - impurity(whole_terms - left_behind, right))


def _weight_before_by_class(weights: Array, labels: Array) -> Array:
    """For each place, the weight of all lower classes, and of the earlier places of its own."""
    columns, length = labels.shape
    _, by_class = _stable_sort(labels)
    cells = jnp.arange(columns, dtype=jnp.int32)[:, None] * length + by_class
    running = _sums_before(_taken(weights.ravel(), cells)).ravel()
    targets = jnp.zeros_like(running).at[cells.ravel()]
    in_place = targets.set(
        running, unique_indices=True, mode="promise_in_bounds", wrap_negative_indices=False
    )
    return in_place.reshape(columns, length)


def _taken(x: Array, places: Array) -> Array:
    """``x[..., places]``, for places known to be in range."""
    return x.at[..., places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _sums_before(x: Array) -> Array:
    return jnp.cumsum(x, axis=-1, dtype=x.dtype) - x


def _first_best(gains: Array, order: _Order, config: Config) -> tuple[Array, Array]:
    """Each node's highest gain, and the first place that is within rounding of it."""
    n_slots = len(order.starts)
    gain = _by_node(jax.ops.segment_max, gains, order.slots, n_slots)
    near_best = gains >= (gain - slack(gain, config.criterion))[:, order.slots]
    places = jnp.where(near_best, jnp.arange(len(order.slots), dtype=jnp.int32), len(order.slots))
    return gain[:, :-1], _by_node(jax.ops.segment_min, places, order.slots, n_slots)[:, :-1]


def _by_node(reduce: Callable[..., Array], by_place: Array, slots: Array, n_slots: int) -> Array:
    """Shape ``(columns, slots)``. On a CPU, only a flat scatter compiles to one kernel."""
    columns = len(by_place)
    cells = jnp.arange(columns, dtype=jnp.int32)[:, None] * n_slots + slots
    reduced = reduce(by_place.ravel(), cells.ravel(), columns * n_slots, mode="promise_in_bounds")
    return reduced.reshape(columns, n_slots)

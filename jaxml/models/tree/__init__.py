"""Decision trees by ID3: split each node on the column that tells most about the label.

    entropy(S) = -sum_c p_c log2 p_c
    gain(S, A) = entropy(S) - sum_v |S_v| / |S| entropy(S_v)

A categorical column gets a branch for each value, and a numeric one its best threshold.

>>> from jaxml.models import tree
>>> X = [[0, 1], [0, 2], [0, 4], [1, 1], [1, 2]]
>>> fit = tree.fit(X, [0, 0, 1, 1, 1], n_categories=(2, 0))
>>> print(*tree.to_rules(fit.params, ["kind", "size"]), sep="\\n")
IF kind = 0 AND size <= 3.0 THEN 0 (2)
IF kind = 0 AND size > 3.0 THEN 1 (1)
IF kind = 1 THEN 1 (2)
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.blocks import group_sum, lanes_at_once, row_map
from jaxml.core.categories import as_categories, cell_checks
from jaxml.core.fit import Fit, Status, nan_where, report
from jaxml.core.implicit import without_derivative, zero_if_bad
from jaxml.core.inputs import (
    Data,
    as_choice,
    as_count,
    as_data,
    as_matrix,
    as_numbers,
    as_option,
    as_training_data,
    refuse_stacked,
)
from jaxml.core.lanes import in_chunks
from jaxml.core.linalg import or_one
from jaxml.models import _instances
from jaxml.models.tree._bins import binned
from jaxml.models.tree._growth import Limits, grow
from jaxml.models.tree._nodes import Params, walk
from jaxml.models.tree._passes import Batch, Plan, Table, best_splits, whole_table
from jaxml.models.tree._pruning import pruned
from jaxml.models.tree._splits import bits
from jaxml.models.tree._text import to_graphviz, to_rules, to_text

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "entropy",
    "feature_importances",
    "fit",
    "information_gain",
    "loss",
    "predict",
    "predict_proba",
    "prune",
    "to_graphviz",
    "to_rules",
    "to_text",
]

STATIC_OPTIONS = ("n_categories", "task", "n_classes", "criterion", "max_nodes", "max_bins")

_EXACT_ROWS, _BINS, _MOST_ENTRIES = 2048, 255, 2**28
_QUERY_BLOCK = 8192


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    n_categories: Any = 0,
    task: str = "classification",
    n_classes: int = 2,
    criterion: str | None = None,
    max_depth: Any = None,
    min_leaf: Any = 0.0,
    min_gain: Any = 0.0,
    max_nodes: int | None = None,
    max_bins: int | None = None,
) -> Fit[Params]:
    """Grow a tree, until its leaves are pure or a limit stops it. It has no derivative.

    Args:
        X: Shape ``(n, d)``, with categories as whole numbers and NaN for a missing cell.
        y: Labels of shape ``(n,)``; for regression, values of shape ``(n,)`` or ``(n, targets)``.
        weights: Shape ``(n,)``.
        n_categories: One count for all columns, or one for each; 0 means numeric.
        task, n_classes: ``"classification"`` among this many classes, or ``"regression"``.
        criterion: ``"entropy"`` (the default), ``"gain_ratio"`` or ``"gini"``; for regression,
            ``"variance"``.
        max_depth: The most tests on the way to a leaf. Like the next two, it is traced.
        min_leaf: The least weight in any branch of a split.
        min_gain: The least gain of a split, within its own node.
        max_nodes: The length of the parameters' arrays. The default, ``2n - 1``, always suffices.
        max_bins: Thresholds lie between this many intervals of each column. By default there are
            255, but up to 2,048 rows every threshold is tried.

    Returns:
        A fit whose ``info`` has ``n_nodes``, ``depth`` and ``budget_reached``. If that is true,
        the last nodes were left unsplit, and the status is ``MAX_ITER``.
    """
    data = as_training_data(X, as_numbers("y", y), weights)
    plan = _as_plan(data, n_categories, task, n_classes, criterion, max_bins, max_nodes)
    given = (np.inf if max_depth is None else max_depth, min_leaf, min_gain)
    limits = Limits(*(as_option(*x, data.X.dtype) for x in zip(Limits._fields, given, strict=True)))
    result = _fit(data, limits, plan)

    def caveat() -> str:
        spent = f"the tree needs more than max_nodes={plan.max_nodes}; raise it, or limit the tree"
        return spent * bool(checks.concrete(result.info["budget_reached"]))

    return report(
        "tree.fit", result, lambda: checks.explain(_fit_checks(data, limits, plan), X), caveat
    )


def predict(params: Params, X: Any) -> Array:
    """The leaf's commonest class (the lowest in a tie; -1 for a bad row), or its mean.

    ``X`` has shape ``(n, d)``, and the result ``(n,)``.

    A category that has no branch gets the answer of the node that tests it.
    """
    return _apply(_predict, params, X)


def predict_proba(params: Params, X: Any) -> Array:
    """The classes' shares in the leaf, shape ``(n, classes)``."""
    if params.n_classes is None:
        raise ValueError("a regression has no probabilities. Use predict.")
    return _apply(_values, params, X)


def loss(params: Params, X: Any, y: Any, *, weights: Any = None) -> Array:
    """The error rate or, for regression, half the mean squared error.

    A scalar, for ``X`` of shape ``(n, d)``.
    """
    data = _as_scored(params, X, y, weights)
    return checks.run_checked(_loss, _data_checks, params, data, table=X)


def prune(params: Params, X: Any, y: Any, *, weights: Any = None) -> Params:
    """Reduced-error pruning: cut each subtree that does not lower the loss on held-out rows.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``. The parameters keep their
    shapes.
    """
    data = _as_scored(params, X, y, weights)
    return checks.run_checked(_prune, _data_checks, params, data, table=X)


def feature_importances(params: Params) -> Array:
    """Each column's share of all the weighted gain, shape ``(d,)``; zeros if there was none."""
    refuse_stacked(params.feature.ndim == 1, feature=params.feature)
    gains = (params.gain * (params.weight / params.weight[0]))[:, None]
    totals = group_sum(gains, jnp.maximum(params.feature, 0), len(params.n_categories))[:, 0]
    return totals / or_one(totals.sum())


def entropy(y: Any, *, weights: Any = None, n_classes: int = 2) -> Array:
    """The labels' entropy, in bits. A scalar, for ``y`` of shape ``(n,)``."""
    labels = as_numbers("y", y)
    checks.refuse_misshapen_labels(labels)
    data = as_data(labels[:, None], labels, weights)
    return _at_root(_entropy, data, _as_plan(data, 0, "classification", n_classes), None)


def information_gain(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    n_categories: Any = 0,
    n_classes: int = 2,
    max_bins: int | None = None,
) -> Array:
    """Each column's gain in bits, at its best threshold if it is numeric. Shape ``(d,)``."""
    data = as_training_data(X, as_numbers("y", y), weights)
    plan = _as_plan(data, n_categories, "classification", n_classes, max_bins=max_bins)
    return _at_root(_gains, data, plan, X)


def _entropy(data: Data, plan: Plan) -> Array:
    return bits(whole_table(_table(data, plan), plan).value).sum()


def _gains(data: Data, plan: Plan) -> Array:
    table = _table(data, plan)
    batch, root = Batch.of(jnp.zeros(len(data.X), jnp.int32), 1), whole_table(table, plan)
    return jnp.maximum(best_splits(table, batch, root, 0 * root.weight, plan).gain[0], 0)


def _at_root(function: Callable[[Data, Plan], Array], data: Data, plan: Plan, X: Any) -> Array:
    result, valid = _with_validity(function, data, plan)
    if checks.concrete(valid) is not None and not valid:
        checks.explain(_data_checks(plan, data)[::-1], X)
    return result


@functools.partial(jax.jit, static_argnums=(0, 2))
def _with_validity(function: Callable, data: Data, plan: Plan) -> tuple[Array, Array]:
    valid = checks.passes(_data_checks(plan, data))
    result = without_derivative(function(lax.stop_gradient(data), plan), data)
    return nan_where(~valid, result), valid


def _table(data: Data, plan: Plan) -> Table:
    weights, y = zero_if_bad(data.weights), checks.clean(data.y).reshape(len(data.X), -1)
    y = jnp.clip(y, 0, plan.n_classes - 1) if plan.n_classes else y
    return Table(data.X, binned(data.X, weights, plan.n_categories, plan.bins), y, weights)


@functools.partial(jax.jit, static_argnums=2)
def _fit(data: Data, limits: Limits, plan: Plan) -> Fit[Params]:
    def one_lane(data: Data, limits: Limits) -> Fit[Params]:
        valid = checks.passes(_fit_checks(data, limits, plan))
        growth = grow(_table(data, plan), limits, valid, plan)
        tree, shape = growth.tree, (plan.n_classes,) if plan.n_classes else data.y.shape[1:]
        tree = _nan_unless(valid, dataclasses.replace(tree, value=tree.value.reshape(-1, *shape)))
        status = jnp.where(growth.full, Status.MAX_ITER, Status.CONVERGED)
        status = jnp.where(valid, status, Status.INVALID_INPUT).astype(jnp.int32)
        info = {"n_nodes": growth.size, "depth": tree.depth.max(), "budget_reached": growth.full}
        return Fit(tree, _loss(tree, data), info["depth"], status, info)

    # Lanes share nothing but the bins, so on a CPU few at once keep their histograms in cache.
    entries = max(data.X.size, 8 * plan.entries(math.prod(data.y.shape[1:])))
    run = in_chunks(one_lane, lanes_at_once(entries))
    result = run(*checks.opaque(lax.stop_gradient((data, limits))))
    value, error = without_derivative((result.params.value, result.loss), (data, limits))
    return dataclasses.replace(
        result, params=dataclasses.replace(result.params, value=value), loss=error
    )


def _nan_unless(valid: Array, params: Params) -> Params:
    return jax.tree.map(lambda x: nan_where(~valid, x) if x.dtype.kind == "f" else x, params)


def _values(params: Params, X: Array) -> Array:
    def leaves(x: Array) -> Array:
        return walk(params, x, lambda *_: None, None)[0]

    frozen = lax.stop_gradient(X)
    values = params.value[row_map(leaves, frozen, block=_QUERY_BLOCK)]
    return nan_where(~_query_checks(params, X)[0].ok, values.T).T


def _predict(params: Params, X: Array) -> Array:
    return _instances.decide(_values(params, X), params.n_classes)


def _loss(params: Params, data: Data) -> Array:
    value = _instances.mean_error(_predict(params, data.X), data, params.n_classes)
    return nan_where(~checks.passes(_data_checks(params, data)), value)


def _prune(params: Params, data: Data) -> Params:
    return _nan_unless(checks.passes(_data_checks(params, data)), pruned(params, data))


def _query_checks(params: Params, X: Array) -> list[checks.Check]:
    return cell_checks(X, params.n_categories)


def _data_checks(shape: Params | Plan, data: Data) -> list[checks.Check]:
    cells = cell_checks(data.X, shape.n_categories, data.weights)
    targets = _instances.target_checks(data, shape.n_classes)
    return [*checks.some_weight(data.weights), *cells, *targets]


def _fit_checks(data: Data, limits: Limits, plan: Plan) -> list[checks.Check]:
    depth = limits.max_depth
    whole = (depth >= 0) & (depth == jnp.floor(depth))
    return [
        checks.Check("max_depth", depth, whole, "it must be a whole number of at least 0, or None"),
        checks.non_negative("min_leaf", limits.min_leaf),
        checks.non_negative("min_gain", limits.min_gain),
        *_data_checks(plan, data),
    ]


def _as_plan(
    data: Data,
    n_categories: Any,
    task: Any,
    n_classes: Any,
    criterion: Any = None,
    max_bins: Any = None,
    max_nodes: Any = None,
) -> Plan:
    (n, d), classes = data.X.shape, _instances.as_task(task, n_classes, data.y)
    criteria = ("entropy", "gain_ratio", "gini") if classes else ("variance",)
    bins = n if n <= _EXACT_ROWS else _BINS
    plan = Plan(
        as_categories(n_categories, d, numeric=True),
        classes,
        as_choice("criterion", criteria[0] if criterion is None else criterion, criteria),
        bins if max_bins is None else min(as_count("max_bins", max_bins, 2), n),
        2 * n - 1 if max_nodes is None else as_count("max_nodes", max_nodes, 1),
    )
    if (entries := plan.entries(math.prod(data.y.shape[1:]))) > _MOST_ENTRIES:
        raise ValueError(
            f"columns x bins x classes is {entries:,}; the limit is {_MOST_ENTRIES:,}. Lower "
            "max_bins, or merge rare categories."
        )
    return plan


def _as_rows(params: Params, X: Any) -> Array:
    refuse_stacked(params.feature.ndim == 1, feature=params.feature)
    return as_matrix(X, params.value, len(params.n_categories))


def _as_scored(params: Params, X: Any, y: Any, weights: Any) -> Data:
    shape = () if params.n_classes else params.value.shape[1:]
    return _instances.with_targets(_as_rows(params, X), y, weights, shape)


def _apply(function: Callable[[Params, Array], Array], params: Params, X: Any) -> Array:
    return checks.run_checked(function, _query_checks, params, _as_rows(params, X), table=X)

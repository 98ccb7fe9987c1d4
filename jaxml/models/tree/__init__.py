"""Decision trees by ID3: split each node on the column that tells most about the label.

That is the column with the highest gain::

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

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door, padding
from jaxml.core.blocks import block_rows, lanes_at_once, row_map
from jaxml.core.cells import Categories, Layout
from jaxml.core.containers import names_of, with_names
from jaxml.core.devices import on_cpu
from jaxml.core.fit import Fit, Status, nan_where, params_of, status_of
from jaxml.core.groups import take_rows
from jaxml.core.implicit import without_derivative
from jaxml.core.inputs import Data, as_numbers
from jaxml.core.lanes import in_chunks
from jaxml.core.options import N_CLASSES, TASK, CategoryCounts, Count, Number, Option, Static
from jaxml.core.reading import good_rows, read_params
from jaxml.core.semantics import standard_promotion
from jaxml.core.spec import Spec, Target
from jaxml.core.types import PyTree, ScalarLike, TableLike, VectorLike
from jaxml.models._instances import decide, mean_error
from jaxml.models.tree import _nodes, _options, _pruning
from jaxml.models.tree._config import Config, GrowthLimits, most_nodes, most_rows
from jaxml.models.tree._growth import grow
from jaxml.models.tree._histograms import best_splits
from jaxml.models.tree._nodes import Params
from jaxml.models.tree._partition import root_summary
from jaxml.models.tree._splits import entropy_terms
from jaxml.models.tree._table import BinnedTable, NodeBatch
from jaxml.models.tree._text import to_graphviz, to_rules, to_text

__all__ = [
    "STATIC_OPTIONS",
    "Params",
    "entropy",
    "feature_importances",
    "fit",
    "information_gain",
    "leaves",
    "loss",
    "predict",
    "predict_proba",
    "prune",
    "to_graphviz",
    "to_rules",
    "to_text",
]

_QUERY_BLOCK_ON_A_CPU = 8192


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    n_categories: VectorLike = 0,
    task: str = "classification",
    n_classes: int = 2,
    criterion: str | None = None,
    max_depth: ScalarLike | None = None,
    min_leaf: ScalarLike = 0.0,
    min_gain: ScalarLike = 0.0,
    max_nodes: int | None = None,
    max_bins: int | None = None,
    min_leaf_rows: ScalarLike | None = None,
    min_split_rows: ScalarLike | None = None,
    min_weighted_gain: ScalarLike = 0.0,
    max_leaves: ScalarLike | None = None,
    leaf_cost: ScalarLike | None = None,
    max_features: ScalarLike | None = None,
    key: Array | None = None,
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
        min_leaf_rows, min_split_rows: The fewest rows in a branch, and in a node that is split,
            whatever their weights above 0. These and the later limits are traced.
        min_weighted_gain: The least of a split's gain times its node's share of all the weight.
        max_leaves: Keep the splits with the most weighted gain, from the root down.
        leaf_cost: Prune each subtree whose weighted gain is no more than this for each leaf that
            it adds. This is CART's cost-complexity pruning.
        max_features, key: Each node chooses among this many random columns that could split it, as
            in a random forest.

    Returns:
        A fit whose ``info`` has ``n_nodes``, ``depth`` and ``budget_reached``. If that is true,
        the last nodes were left unsplit, and the status is ``MAX_ITER``.
    """
    return door.run_fit(
        SPEC,
        X,
        y,
        weights,
        n_categories=n_categories,
        task=task,
        n_classes=n_classes,
        criterion=criterion,
        max_depth=max_depth,
        min_leaf=min_leaf,
        min_gain=min_gain,
        max_nodes=max_nodes,
        max_bins=max_bins,
        min_leaf_rows=min_leaf_rows,
        min_split_rows=min_split_rows,
        min_weighted_gain=min_weighted_gain,
        max_leaves=max_leaves,
        leaf_cost=leaf_cost,
        max_features=max_features,
        key=key,
    )


def predict(params: Params | Fit[Params], X: TableLike) -> Array:
    """The leaf's commonest class (the lowest in a tie; -1 for a bad row), or its mean.

    ``X`` has shape ``(n, d)``, and the result ``(n,)``.

    A category that has no branch gets the answer of the node that tests it.
    """
    return door.run_predict(SPEC, _predict, params, X)


def predict_proba(params: Params | Fit[Params], X: TableLike) -> Array:
    """The classes' shares in the leaf, shape ``(n, classes)``."""
    return door.run_predict(SPEC, _predict_proba, params, X)


def leaves(params: Params | Fit[Params], X: TableLike) -> Array:
    """The node at which each row stops, shape ``(n,)``; -1 for a bad row."""
    return door.run_predict(SPEC, _leaves, params, X)


def loss(
    params: Params | Fit[Params], X: TableLike, y: VectorLike, *, weights: VectorLike | None = None
) -> Array:
    """The error rate or, for regression, half the mean squared error.

    A scalar, for ``X`` of shape ``(n, d)``.
    """
    return door.run_loss(SPEC, _loss, params, X, y, weights)


def prune(
    params: Params | Fit[Params], X: TableLike, y: VectorLike, *, weights: VectorLike | None = None
) -> Params:
    """Reduced-error pruning: cut each subtree that does not lower the loss on held-out rows.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``. The parameters keep their
    shapes.
    """
    padded = door.run_loss(SPEC, _pruning.pruned, params, X, y, weights)
    given = params_of(params)
    return with_names(_nodes.resized(padded, len(given.feature)), names_of(given))


def feature_importances(params: Params | Fit[Params]) -> Array:
    """Each column's share of all the weighted gain, shape ``(d,)``; zeros if there was none."""
    return _nodes.importances(read_params(SPEC, params))


def entropy(y: VectorLike, *, weights: VectorLike | None = None, n_classes: int = 2) -> Array:
    """The labels' entropy, in bits. A scalar, for ``y`` of shape ``(n,)``."""
    labels = as_numbers("y", y)
    if labels.ndim == 0:
        raise ValueError("y must have shape (n,), one label for each row, not ().")
    # The door takes its precision from a table.
    blank = np.zeros((len(labels), 1), labels.dtype)
    return door.run_statistic(
        _ROOT_SPEC, _entropy, blank, labels, weights, n_categories=1, n_classes=n_classes
    )


def information_gain(
    X: TableLike,
    y: VectorLike,
    *,
    weights: VectorLike | None = None,
    n_categories: VectorLike = 0,
    n_classes: int = 2,
    max_bins: int | None = None,
) -> Array:
    """Each column's gain in bits, at its best threshold if it is numeric. Shape ``(d,)``."""
    return door.run_statistic(
        _ROOT_SPEC,
        _information_gain,
        X,
        y,
        weights,
        n_categories=n_categories,
        n_classes=n_classes,
        max_bins=max_bins,
    )


def _leaves(params: Params, X: Array) -> Array:
    frozen = lax.stop_gradient(X)
    block = _QUERY_BLOCK_ON_A_CPU if on_cpu() else block_rows(1)
    nodes = row_map(lambda x: _nodes.final_nodes(params, x), frozen, block=block)
    return jnp.where(good_rows(SPEC, params, X), nodes, -1)


def _leaf_values(params: Params, X: Array) -> Array:
    nodes = _leaves(params, X)
    # Transposed, the values have their rows last, whether or not they have a second axis.
    return nan_where(nodes < 0, take_rows(params.value, nodes).T).T


def _predict(params: Params, X: Array) -> Array:
    return decide(_leaf_values(params, X), params.n_classes)


def _predict_proba(params: Params, X: Array) -> Array:
    if params.n_classes is None:
        raise ValueError("a regression has no probabilities. Use predict.")
    return _leaf_values(params, X)


def _loss(params: Params, data: Data) -> Array:
    return mean_error(_predict(params, data.X), data, params.n_classes)


def _entropy(data: Data, **static: PyTree) -> Array:
    config = Config.of(data, **static)
    root = root_summary(BinnedTable.of(lax.stop_gradient(data), config), config)
    return without_derivative(entropy_terms(root.value).sum(), data)


def _information_gain(data: Data, **static: PyTree) -> Array:
    config = Config.of(data, **static)
    table = BinnedTable.of(lax.stop_gradient(data), config)
    root = root_summary(table, config)
    all_rows = NodeBatch.of(jnp.zeros(len(data.X), jnp.int32), size=1)
    splits = best_splits(table, all_rows, root, jnp.zeros_like(root.weight), None, config)
    return without_derivative(jnp.maximum(splits.gain[0], 0), data)


def _solve(data: Data, valid: Array, limits: GrowthLimits, **static: PyTree) -> Fit[Params]:
    config = Config.of(data, **static)

    # vmap traces this again, after the door has returned.
    @standard_promotion()
    def one_lane(data: Data, limits: GrowthLimits, valid: Array) -> Fit[Params]:
        growth = grow(BinnedTable.of(data, config), limits, valid, config)
        tree = growth.tree
        if config.n_classes is None:
            tree = dataclasses.replace(tree, value=tree.value.reshape(-1, *data.y.shape[1:]))
        if limits.max_leaves is not None:
            tree = _pruning.best_first(tree, limits.max_leaves)
        if limits.leaf_cost is not None:
            tree = _pruning.by_leaf_cost(tree, limits.leaf_cost)
        in_use = tree.weight > 0
        tree = nan_where(~valid, tree)
        error = nan_where(~valid, _loss(tree, data))
        depth = tree.depth.max(where=in_use, initial=0)
        status = jnp.where(growth.budget_reached, Status.MAX_ITER, Status.CONVERGED)
        n_nodes = jnp.maximum(in_use.sum(dtype=jnp.int32), 1)
        info = {"n_nodes": n_nodes, "depth": depth, "budget_reached": growth.budget_reached}
        return Fit(tree, error, depth, status_of(valid, status), info)

    # Lanes share nothing but the bins, so on a CPU few at once keep their sums in cache.
    lanes = lanes_at_once(max(data.X.size, 8 * config.histogram_entries))
    frozen_data, frozen_limits = lax.stop_gradient((data, limits))
    grown = in_chunks(one_lane, lanes)(frozen_data, frozen_limits, valid)
    value, error = without_derivative(
        (grown.params.value, grown.loss), (data, limits._replace(key=None))
    )
    params = dataclasses.replace(grown.params, value=value)
    return dataclasses.replace(grown, params=params, loss=error)


def _caveat(fit: Fit[Params], data: Data, max_nodes: int | None, **_: PyTree) -> str:
    if not checks.concrete(fit.info["budget_reached"]):
        return ""
    return f"the tree needs more than max_nodes={max_nodes}; raise it, or limit the tree"


def _nodes_follow_rows(max_nodes: int | None = None, **_: PyTree) -> bool:
    return max_nodes is None


def _trim(fit: Fit[Params], rows: int) -> Fit[Params]:
    params = padding.trim(fit.params, most_nodes(rows), axis=fit.status.ndim)
    return dataclasses.replace(fit, params=params)


def _pad_params(params: Params, queries: int) -> Params:
    return _nodes.in_bucket(params)


def _layout(params: Params) -> Layout:
    _nodes.refuse_unless_single(params)
    target_shape = params.value.shape[1:] if params.n_classes is None else ()
    return Layout(len(params.n_categories), params.n_classes, target_shape, params.n_categories)


class _Cells(Categories):
    """A tree only compares cells, so it keeps its own precision beside wider rows."""

    def in_dtype(self, params: PyTree, dtype: np.dtype) -> PyTree:
        return params


SPEC = Spec(
    name="tree",
    has_derivative=False,
    arbitrary="the place of each node",
    cells=_Cells(),
    target=Target.BY_TASK,
    options={
        "n_categories": CategoryCounts(),
        "task": TASK,
        "n_classes": N_CLASSES,
        "criterion": Static(),
        "max_depth": _options.Depth(_options.is_depth),
        "min_leaf": Number(),
        "min_gain": Number(),
        "max_nodes": Count(optional=True),
        "max_bins": Count(least=2, optional=True),
        "min_leaf_rows": Number(optional=True),
        "min_split_rows": Number(optional=True),
        "min_weighted_gain": Number(),
        "max_leaves": Number(_options.at_least_one, optional=True),
        "leaf_cost": Number(optional=True),
        "max_features": Number(_options.at_least_one, optional=True),
        "key": Option(),  # Only max_features reads it.
    },
    solve=_solve,
    layout=_layout,
    plan=_options.plan,
    caveat=_caveat,
    most_rows=most_rows,
    trim=_trim,
    needs_trim=_nodes_follow_rows,
    pad_params=_pad_params,
)
STATIC_OPTIONS = SPEC.static_options

# For what is measured at the root, with no growth to limit.
_ROOT_SPEC = dataclasses.replace(SPEC, target=Target.LABELS, plan=_options.plan_static)

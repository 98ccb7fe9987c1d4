"""Decision trees."""

import numbers
from typing import ClassVar

import numpy as np
import scipy.sparse
from sklearn import tree as their_tree
from sklearn.base import clone
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from jaxml.core.inputs import as_choice
from jaxml.core.types import TableLike, VectorLike
from jaxml.models import tree
from jaxml.sklearn._base import Estimator, ProbabilisticClassifier, Regressor, column_as_vector
from jaxml.sklearn._options import any_value_of, count_of
from jaxml.sklearn._precision import in_precision
from jaxml.sklearn._tree_arrays import TreeArrays


class _Tree(Estimator):
    _model = tree
    _supported: ClassVar = (
        any_value_of("max_depth", "min_samples_split", "min_samples_leaf", "max_leaf_nodes")
        | any_value_of("min_weight_fraction_leaf", "min_impurity_decrease", "ccp_alpha")
        | any_value_of("max_features")
    )

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the weighted gain, shape ``(d,)``."""
        check_is_fitted(self)
        return np.asarray(in_precision(tree.feature_importances, of=self.params_)(self.params_))

    def cost_complexity_pruning_path(
        self, X: TableLike, y: VectorLike, sample_weight: VectorLike | None = None
    ) -> Bunch:
        """The ``ccp_alphas`` that shrink a tree for ``X`` of ``(n, d)``, and its ``impurities``."""
        whole = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = whole.tree_.pruning_path()
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _columns_tried(self, columns: int) -> int:
        wanted = self.max_features
        if isinstance(wanted, str):
            rules = {"sqrt": np.sqrt, "log2": np.log2}
            return max(int(rules[as_choice("max_features", wanted, rules)](columns)), 1)
        if wanted is None or isinstance(wanted, numbers.Integral):
            return columns if wanted is None else int(wanted)
        return max(int(wanted * columns), 1)

    def get_depth(self) -> int:
        """The most tests on the way to a leaf."""
        check_is_fitted(self)
        return int(self.params_.depth[self.params_.weight > 0].max())

    def get_n_leaves(self) -> int:
        """The count of leaves."""
        check_is_fitted(self)
        has_no_test = self.params_.feature < 0
        is_used = self.params_.weight > 0
        return int(np.count_nonzero(has_no_test & is_used))

    def apply(self, X: TableLike) -> np.ndarray:
        """Each row's leaf in ``tree_``, shape ``(n,)``."""
        check_is_fitted(self)
        return self.tree_.apply(self._new_table(X))

    def decision_path(self, X: TableLike) -> scipy.sparse.csr_matrix:
        """1 for each node of ``tree_`` that a row passes, shape ``(n, nodes)``."""
        nodes = self._apply(tree.leaves, X)
        shape = (len(nodes), self.tree_.node_count)
        rows = np.arange(len(nodes))
        steps = []
        while len(rows):
            steps.append(np.stack([rows, self.tree_.numbers[nodes]]))
            rows = rows[nodes > 0]
            nodes = self.params_.parent[nodes[nodes > 0]]
        places = np.hstack(steps)
        return scipy.sparse.csr_matrix((np.ones(places.shape[1], int), tuple(places)), shape)

    def _grown(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, criterion: str, n_classes: int
    ) -> tree.Params:
        self.n_outputs_ = y[0].size
        self.max_features_ = self._columns_tried(X.shape[1])
        tries_all = self.max_features_ >= X.shape[1]
        drawing = {} if tries_all else {"max_features": self.max_features_, "key": self._key()}
        params = self._fit_model(
            X,
            y,
            weights,
            criterion=criterion,
            max_depth=self.max_depth,
            min_leaf=self.min_weight_fraction_leaf * weights.sum(),
            min_leaf_rows=_if_above(1, count_of(self.min_samples_leaf, len(X))),
            min_split_rows=_if_above(2, count_of(self.min_samples_split, len(X))),
            max_leaves=self.max_leaf_nodes,
            # jaxml sums the targets' variances, where scikit-learn takes their mean.
            min_weighted_gain=self.min_impurity_decrease * self.n_outputs_,
            leaf_cost=self.ccp_alpha * self.n_outputs_ or None,
            **drawing,
        ).params
        leaves = np.asarray(in_precision(tree.leaves, of=X)(params, X))
        self.tree_ = TreeArrays.of(params, leaves, y, weights, criterion, n_classes)
        return params


def _if_above(least: int, rows: int) -> int | None:
    """None for a limit that every tree meets, so that no rows are counted."""
    return rows if rows > least else None


class DecisionTreeClassifier(
    ProbabilisticClassifier, _Tree, like=their_tree.DecisionTreeClassifier
):
    """:mod:`jaxml.models.tree`, with ``tree_``, ``feature_importances_`` and ``n_classes_``."""

    _supported: ClassVar = (
        _Tree._supported | any_value_of("class_weight") | {"criterion": ("entropy", "log_loss")}
    )

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tree.Params:
        self.n_classes_ = len(self.classes_)
        criterion = self.criterion.replace("log_loss", "entropy")
        return self._grown(X, y, weights, criterion, self.n_classes_)


class DecisionTreeRegressor(Regressor, _Tree, like=their_tree.DecisionTreeRegressor):
    """:mod:`jaxml.models.tree`, with ``tree_`` and ``feature_importances_``."""

    _supported: ClassVar = _Tree._supported | {"criterion": ("friedman_mse",)}

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tree.Params:
        return self._grown(X, column_as_vector(y).astype(X.dtype), weights, "variance", n_classes=1)


# scikit-learn draws and exports only what it takes for its own trees.
their_tree.DecisionTreeClassifier.register(DecisionTreeClassifier)
their_tree.DecisionTreeRegressor.register(DecisionTreeRegressor)

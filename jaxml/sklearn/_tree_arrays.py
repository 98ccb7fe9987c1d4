"""A fitted tree in the arrays that scikit-learn's ``plot_tree`` and ``export_text`` read."""

import dataclasses

import numpy as np
import scipy.sparse

from jaxml.models import tree
from jaxml.sklearn._precision import in_precision

# scikit-learn's marks for a leaf: as its child, and as its feature and threshold.
_NO_CHILD = -1
_NO_TEST = -2


@dataclasses.dataclass(frozen=True, eq=False)
class TreeArrays:
    """The attributes of scikit-learn's ``tree_``, with the nodes level by level from the root.

    Attributes:
        params, numbers: jaxml's parameters, and for each of their entries its place here.
    """

    children_left: np.ndarray
    children_right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_go_to_left: np.ndarray
    value: np.ndarray
    impurity: np.ndarray
    n_node_samples: np.ndarray
    weighted_n_node_samples: np.ndarray
    n_classes: np.ndarray
    n_features: int
    max_depth: int
    params: tree.Params
    numbers: np.ndarray

    @classmethod
    def of(
        cls,
        params: tree.Params,
        leaves: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        criterion: str,
        n_classes: int,
    ) -> "TreeArrays":
        """From the training rows' ``leaves``. ``n_classes`` is 1 for a regression."""
        used = np.asarray(params.weight > 0)
        numbers = np.cumsum(used) - 1
        is_leaf = np.asarray(params.feature)[used] < 0
        first_child = np.asarray(params.first_child)[used]
        left = np.where(is_leaf, _NO_CHILD, numbers[first_child])
        value = np.asarray(params.value, float)[used].reshape(len(left), -1)
        if params.n_classes is None:
            impurity = _variances(params, leaves, y, weights)[used]
            value = value[:, :, None]
        else:
            logs = np.log2(np.where(value > 0, value, 1))
            terms = value * (1 - value) if criterion == "gini" else 0 - value * logs
            impurity = terms.sum(axis=1)
            value = value[:, None, :n_classes]
        rows = np.bincount(leaves[weights > 0], minlength=len(used))
        return cls(
            children_left=left,
            children_right=np.where(is_leaf, _NO_CHILD, left + 1),
            feature=np.where(is_leaf, _NO_TEST, params.feature[used]),
            threshold=np.where(is_leaf, _NO_TEST, params.threshold[used]).astype(float),
            missing_go_to_left=~is_leaf & (np.asarray(params.missing_child)[used] == first_child),
            value=value,
            impurity=impurity,
            n_node_samples=_subtree_sums(params, rows)[used],
            weighted_n_node_samples=np.asarray(params.weight, float)[used],
            n_classes=np.full(value.shape[1], n_classes),
            n_features=len(params.n_categories),
            max_depth=int(params.depth[used].max()),
            params=params,
            numbers=numbers,
        )

    def apply(self, X: np.ndarray) -> np.ndarray:
        """Each row's leaf, shape ``(n,)``."""
        rows = X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)  # type: ignore[attr-defined]
        return self.numbers[in_precision(tree.leaves, of=(self.params, rows))(self.params, rows)]

    def pruning_path(self) -> tuple[np.ndarray, np.ndarray]:
        """Cut the weakest link, again and again: the cost that does so, and the impurity left."""
        used = self.params.weight > 0
        parents = self.numbers[self.params.parent[used]]
        gains = np.asarray(self.params.gain, float) * self.params.weight / self.params.weight[0]
        # For each node, the gain of all the splits under it and their number.
        gained = _subtree_sums(self.params, gains / self.n_outputs)[used]
        splits = _subtree_sums(self.params, np.where(self.params.feature < 0, 0, 1))[used]
        alphas = [0.0]
        impurities = [self.impurity[0] - gained[0]]
        while splits[0]:
            by_split = np.where(splits > 0, gained / np.maximum(splits, 1), np.inf)
            weakest = by_split.argmin()
            lost_gain = gained[weakest]
            lost_splits = splits[weakest]
            alphas.append(by_split[weakest])
            impurities.append(impurities[-1] + lost_gain)
            ancestor = weakest
            while ancestor:
                ancestor = parents[ancestor]
                gained[ancestor] -= lost_gain
                splits[ancestor] -= lost_splits
            below = np.array([weakest])
            while len(below := below[splits[below] > 0]):
                splits[below] = 0
                below = np.concatenate([self.children_left[below], self.children_right[below]])
        return np.maximum.accumulate(alphas), np.array(impurities)

    @property
    def node_count(self) -> int:
        return len(self.feature)

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.children_left == _NO_CHILD))

    @property
    def n_outputs(self) -> int:
        return len(self.n_classes)


def _variances(
    params: tree.Params, leaves: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A node's sum of squares is that within its leaves, and what each split below it explains."""
    residuals = (y - params.value[leaves]).astype(float).reshape(len(y), -1)
    squares = weights * np.sum(residuals**2, axis=1)
    own = np.bincount(leaves, squares, len(params.weight)) + params.gain * params.weight
    weight = np.where(params.weight > 0, params.weight, 1)
    return _subtree_sums(params, own) / weight / residuals.shape[1]


def _subtree_sums(params: tree.Params, by_node: np.ndarray) -> np.ndarray:
    sums = by_node.copy()
    used = np.flatnonzero(params.weight > 0)
    levels = np.split(used, np.flatnonzero(np.diff(params.depth[used])) + 1)
    for level in reversed(levels[1:]):
        np.add.at(sums, params.parent[level], sums[level])
    return sums

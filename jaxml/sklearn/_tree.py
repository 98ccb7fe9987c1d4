"""The decision tree."""

import math
from typing import Any, ClassVar

import numpy as np
from sklearn import tree as their_tree
from sklearn.utils.validation import check_is_fitted

from jaxml.models import tree
from jaxml.sklearn._base import ProbabilisticClassifier

_FREE = ("criterion", "max_depth", "min_samples_leaf", "min_weight_fraction_leaf", "class_weight")


class DecisionTreeClassifier(ProbabilisticClassifier, like=their_tree.DecisionTreeClassifier):
    """:mod:`jaxml.models.tree`, with ``feature_importances_`` and ``n_classes_``."""

    _model = tree
    _supported: ClassVar = dict.fromkeys(_FREE)

    def get_depth(self) -> int:
        """The most tests on the way to a leaf."""
        check_is_fitted(self)
        return int(self.params_.depth.max())

    def get_n_leaves(self) -> int:
        """The count of leaves."""
        check_is_fitted(self)
        return int(np.sum((self.params_.feature < 0) & (self.params_.weight > 0)))

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> tree.Params:
        rows = self.min_samples_leaf
        rows = math.ceil(rows * len(X)) if isinstance(rows, float) else rows
        if rows > 1 and np.ptp(weights[weights > 0]):
            raise ValueError(
                "min_samples_leaf is not supported beside unequal weights. Use "
                "min_weight_fraction_leaf."
            )
        least = max(
            (rows > 1) * rows * weights.max(), self.min_weight_fraction_leaf * weights.sum()
        )
        options = {"criterion": self.criterion.replace("log_loss", "entropy"), "min_leaf": least}
        options |= {"max_depth": self.max_depth, "n_classes": self._n_classes}
        params = tree.fit(X, y, weights=weights, **options).params
        self.feature_importances_ = np.array(tree.feature_importances(params))
        self.n_classes_, self.n_outputs_ = len(self.classes_), 1
        return params

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

"""The decision tree."""

import math
from typing import ClassVar

import numpy as np
from sklearn import tree as their_tree
from sklearn.utils.validation import check_is_fitted

from jaxml.models import tree
from jaxml.sklearn._base import ProbabilisticClassifier, any_value_of
from jaxml.sklearn._precision import in_precision


class DecisionTreeClassifier(ProbabilisticClassifier, like=their_tree.DecisionTreeClassifier):
    """:mod:`jaxml.models.tree`, with ``feature_importances_`` and ``n_classes_``."""

    _model = tree
    _supported: ClassVar = any_value_of(
        "criterion", "max_depth", "min_samples_leaf", "min_weight_fraction_leaf", "class_weight"
    )

    def get_depth(self) -> int:
        """The most tests on the way to a leaf."""
        check_is_fitted(self)
        return int(self.params_.depth.max())

    def get_n_leaves(self) -> int:
        """The count of leaves."""
        check_is_fitted(self)
        has_no_test = self.params_.feature < 0
        is_used = self.params_.weight > 0
        return int(np.count_nonzero(has_no_test & is_used))

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tree.Params:
        options = {
            "criterion": self.criterion.replace("log_loss", "entropy"),
            "min_leaf": self._least_leaf_weight(weights),
            "max_depth": self.max_depth,
        }
        params = self._fit_model(X, y, weights, **options).params
        self.feature_importances_ = in_precision(tree.feature_importances, of=X)(params)
        self.n_classes_ = len(self.classes_)
        self.n_outputs_ = 1
        return params

    def _least_leaf_weight(self, weights: np.ndarray) -> float:
        """jaxml bounds a leaf's weight, where scikit-learn can also bound its rows."""
        by_fraction = self.min_weight_fraction_leaf * weights.sum()
        rows = self.min_samples_leaf
        if isinstance(rows, float):
            rows = math.ceil(rows * len(weights))
        if rows <= 1:
            return by_fraction
        if np.ptp(weights[weights > 0]):
            raise ValueError(
                "min_samples_leaf is not supported beside unequal weights. Use "
                "min_weight_fraction_leaf."
            )
        return max(rows * weights.max(), by_fraction)

"""The estimators that predict from ``coef_`` and ``intercept_``, whoever has set them."""

from typing import Self

import numpy as np
import scipy.sparse
from jax.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from jaxml.core.types import PyTree, TableLike
from jaxml.models._affine import Affine
from jaxml.sklearn._base import Classifier, Estimator, assigned


class AffineEstimator(Estimator):
    """scikit-learn's ``coef_`` is jaxml's transposed, and has one row for two classes."""

    coef_: np.ndarray
    intercept_: np.ndarray | float

    def _params_of(self, coef: ArrayLike, intercept: ArrayLike) -> Affine:
        return self._model.Params(coef, intercept)

    def _show(self, params: Affine) -> None:
        coef, intercept = np.array(params.coef).T, np.array(params.intercept)
        self.coef_ = np.atleast_2d(coef) if is_classifier(self) else coef
        self.intercept_ = np.atleast_1d(intercept) if is_classifier(self) else intercept[()]

    def _as_shown(self, fitted: PyTree) -> Affine:
        like = np.zeros(()) if fitted is None else fitted.coef.T
        shown: PyTree = self.coef_
        coef = assigned(shown.toarray() if scipy.sparse.issparse(shown) else shown, like).T
        if is_classifier(self) and coef.shape[1:] == (1,):
            coef = coef[:, 0]
        intercept = np.asarray(self.intercept_, coef.dtype).squeeze()
        return self._params_of(coef, np.broadcast_to(intercept, coef.shape[1:]))

    def _warm_start(self, X: np.ndarray, outputs: tuple[int, ...]) -> Affine | None:
        """The earlier answer, if it is wanted and has the right shape."""
        if not (self.get_params(deep=False).get("warm_start") and hasattr(self, "params_")):
            return None
        return self.params_ if self.params_.coef.shape == (X.shape[1], *outputs) else None


class AffineClassifier(Classifier, AffineEstimator):
    """With a score for each class, or one for two."""

    def predict(self, X: TableLike) -> np.ndarray:
        """The labels, shape ``(n,)``. A single score of exactly 0 is for the first class."""
        scores = self.decision_function(X)
        return self.classes_[
            scores.argmax(axis=1) if scores.ndim == 2 else np.where(scores > 0, 1, 0)
        ]

    def sparsify(self) -> Self:
        """Keep ``coef_`` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = scipy.sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Keep ``coef_`` as an array again."""
        check_is_fitted(self)
        self._show(self.params_)
        return self

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Shape ``(n,)`` for two classes, or ``(n, classes)``."""
        return self._apply(self._model.decision_function, X)


def with_constant(X: np.ndarray, value: float) -> np.ndarray:
    """liblinear's intercept is the coefficient of one more column, and so is penalised."""
    column = np.full((X.shape[0], 1), value, X.dtype)
    if scipy.sparse.issparse(X):
        return scipy.sparse.hstack([X, column], format="csr")
    return np.hstack([X, column])

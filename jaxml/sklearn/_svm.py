"""Support vector machines."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from sklearn import svm as their_svm
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxml.core.fit import Fit, Status
from jaxml.core.types import TableLike
from jaxml.models import glm, svm
from jaxml.models._affine import Affine
from jaxml.sklearn._affine import AffineClassifier, with_constant
from jaxml.sklearn._base import Classifier, assigned
from jaxml.sklearn._options import FUNCTION, any_value_of, is_set, iteration_limit, unsupported
from jaxml.sklearn._precision import in_precision


def _has_probabilities(estimator: "SVC") -> bool:
    return is_set(estimator, "probability") and bool(estimator.probability)


class SVC(Classifier, like=their_svm.SVC):
    """:mod:`jaxml.models.svm`, one class against one, with ``support_``, ``support_vectors_``,
    ``n_support_``, ``dual_coef_``, ``intercept_``, ``n_iter_`` and, if it is linear, ``coef_``.
    """

    _model = svm
    _needs_two_classes = True
    _supported: ClassVar = any_value_of(
        "C", "class_weight", "break_ties", "degree", "gamma", "coef0", "probability"
    ) | {"kernel": ("linear", "poly", "precomputed", FUNCTION), "decision_function_shape": ("ovo",)}

    def decision_function(self, X: TableLike) -> np.ndarray:
        """Shape ``(n,)`` for two classes; for more, ``(n, classes)`` or ``(n, pairs)``."""
        by_pair = self.decision_function_shape == "ovo" and len(getattr(self, "classes_", ())) > 2
        return self._apply(svm.pair_scores if by_pair else svm.decision_function, X)

    def predict(self, X: TableLike) -> np.ndarray:
        """The labels, shape ``(n,)``."""
        if not self.break_ties or len(getattr(self, "classes_", ())) <= 2:
            return super().predict(X)
        if self.decision_function_shape == "ovo":
            raise ValueError("break_ties needs decision_function_shape='ovr'.")
        return self.classes_[self.decision_function(X).argmax(axis=1)]

    @available_if(_has_probabilities)
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Shape ``(n, classes)``."""
        check_is_fitted(self)
        if self.params_.sigmoids is None:
            raise NotFittedError("it was fitted without probability=True. Fit it again.")
        return self._apply(svm.predict_proba, X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """Shape ``(n, classes)``."""
        return np.log(self.predict_proba(X))

    def _class_factors(self, codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        # scikit-learn's SVC balances the classes' rows, where its other estimators balance weights.
        return super()._class_factors(codes, None)

    def _new_table(self, X: TableLike) -> np.ndarray:
        return self._as_model_reads(super()._new_table(X))

    def _for_model(self, X: np.ndarray) -> np.ndarray:
        return X  # A kernel of the user's is given sparse rows as they are.

    def _as_model_reads(self, X: np.ndarray) -> np.ndarray:
        if callable(self.kernel):
            X = check_array(self.kernel(X, self._training_rows), accept_sparse=True, dtype=X.dtype)
        return super()._for_model(X)

    def _fit(self, given: np.ndarray, y: np.ndarray, weights: np.ndarray) -> svm.Params:
        self._training_rows = given.copy() if callable(self.kernel) else None
        X = self._as_model_reads(given)
        fit = self._fit_model(X, y, weights, **self._options(X))
        duals = fit.info["dual_coef"].reshape(len(y), -1)
        support = np.flatnonzero(duals.any(axis=1))
        by_class = np.argsort(y[support], kind="stable")
        self.support_ = support[by_class].astype(np.int32)
        self.support_vectors_ = given[self.support_]
        self.dual_coef_ = self._by_opponent(duals[self.support_], y[self.support_])
        if scipy.sparse.issparse(given):
            self.dual_coef_ = type(given)(self.dual_coef_)
        self.class_weight_ = self._class_factors(y, weights)
        self.fit_status_ = 0 if fit.status == Status.CONVERGED else 1
        self.shape_fit_ = given.shape
        self.n_support_ = np.bincount(y[support], minlength=self._n_classes).astype(np.int32)
        self.n_iter_ = np.full(duals.shape[1], max(int(fit.n_iter), 1))
        return in_precision(svm.trim, of=X)(fit.params)

    def _by_opponent(self, by_pair: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """libsvm's layout: each vector's coefficient against each class but its own, in order."""
        first, second = np.triu_indices(self._n_classes, 1)
        takes_part = (classes[:, None] == first) | (classes[:, None] == second)
        return by_pair[takes_part].reshape(len(classes), self._n_classes - 1).T

    def _show(self, params: svm.Params) -> None:
        self.intercept_ = np.atleast_1d(params.intercept)
        self.__dict__.pop("coef_", None)  # It may be an earlier fit's.
        if params.kernel.name == "linear":
            self.coef_ = np.atleast_2d(params.coef.T)

    def _as_shown(self, fitted: svm.Params | None) -> svm.Params:
        params = super()._as_shown(fitted)
        intercept = assigned(self.intercept_, params.intercept).reshape(params.intercept.shape)
        if params.kernel.name != "linear":
            return dataclasses.replace(params, intercept=intercept)
        coef = assigned(self.coef_, params.coef.T).T.reshape(params.coef.shape)
        return dataclasses.replace(params, coef=coef, intercept=intercept)

    def _options(self, X: np.ndarray) -> dict[str, object]:
        kernel = "precomputed" if callable(self.kernel) else self.kernel
        options = {"C": self.C, "kernel": kernel, "tol": self.tol}
        options |= {"multiclass": "one-vs-one", "probability": _has_probabilities(self)}
        if self.max_iter >= 0:
            options["max_iter"] = self.max_iter
        if self.kernel in ("rbf", "poly"):
            options["gamma"] = self._kernel_gamma(X)
        if self.kernel == "poly":
            options |= {"degree": self.degree, "coef0": self.coef0}
        return options

    def _takes_sparse(self) -> bool:
        return self.kernel == "linear"

    def _kernel_gamma(self, X: np.ndarray) -> float:
        columns = X.shape[1]
        if self.gamma == "auto":
            return 1 / columns
        if self.gamma == "scale":
            variance = X.var(dtype=float)
            return 1 / (columns * variance) if 0 < variance < np.inf else 1.0
        return self.gamma

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def _identity(x: Array) -> Array:
    return x


def _squared_hinge(score: Array, side: Array) -> Array:
    return jnp.maximum(1 - side * score, 0) ** 2


_SQUARED_HINGE = glm.Family("squared hinge", _identity, _identity, _squared_hinge)


class LinearSVC(AffineClassifier, like=their_svm.LinearSVC):
    """Each class against the rest, with ``coef_``, ``intercept_`` and ``n_iter_``.

    The hinge is :mod:`jaxml.models.svm`'s, and the squared hinge a family of
    :mod:`jaxml.models.glm`. As in liblinear, the intercept is penalised.
    """

    _model = svm
    _needs_two_classes = True
    _supported: ClassVar = any_value_of(
        "C", "class_weight", "fit_intercept", "intercept_scaling"
    ) | {"penalty": ("l1",), "loss": ("hinge",)}

    def _encoded_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._class_codes(y, weights), weights

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Affine:
        if self.loss == "hinge" and self.penalty == "l1":
            raise unsupported(self, "penalty", "That needs loss='squared_hinge'")
        design = with_constant(X, self.intercept_scaling) if self.fit_intercept else X
        weighed = self._with_class_weights(y, weights)
        if self._n_classes == 2:
            fits = [self._through_origin(design, y == 1, weighed)]
        else:
            # liblinear weighs a class only in its own problem.
            members = (y == label for label in range(self._n_classes))
            fits = [self._through_origin(design, x, np.where(x, weighed, weights)) for x in members]
        self.n_iter_ = max(1, *(int(fit.n_iter) for fit in fits))

        coef = np.stack([fit.params.coef for fit in fits], axis=1)
        coef = coef[:, 0] if self._n_classes == 2 else coef
        if not self.fit_intercept:
            return self._params_of(coef, np.zeros_like(coef[0]))
        return self._params_of(coef[:-1], self.intercept_scaling * coef[-1])

    def _through_origin(self, X: np.ndarray, is_member: np.ndarray, weights: np.ndarray) -> Fit:
        if self.loss == "squared_hinge":
            penalty = {"l1" if self.penalty == "l1" else "lam": 1 / self.C}
            options = {"family": _SQUARED_HINGE, "max_iter": iteration_limit(self), **penalty}
            sides = np.where(is_member, 1, -1)
            fit = in_precision(glm.fit, of=X)
            return fit(X, sides, weights=weights, fit_intercept=False, **options)
        # With each row mirrored into the other class, the best intercept is 0.
        stack = scipy.sparse.vstack if scipy.sparse.issparse(X) else np.vstack
        mirrored = (stack([X, -X]), np.concatenate([is_member, ~is_member]))
        halves = np.tile(weights, 2) / 2
        return in_precision(svm.fit, of=X)(*mirrored, weights=halves, C=self.C, kernel="linear")

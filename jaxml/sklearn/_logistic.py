"""Logistic regression."""

import numbers
from typing import ClassVar

import numpy as np
from sklearn import linear_model
from sklearn.metrics import get_scorer, get_scorer_names

from jaxml.core.inputs import Data
from jaxml.core.spec import Options
from jaxml.core.types import TableLike, VectorLike
from jaxml.experiment import Splits
from jaxml.models import logistic
from jaxml.sklearn._affine import AffineClassifier, with_constant
from jaxml.sklearn._base import Estimator, ProbabilisticClassifier
from jaxml.sklearn._cross_validation import (
    best_of,
    fold_scores,
    penalties,
    scoring_of,
    splits_of,
    sweep_penalties,
)
from jaxml.sklearn._options import any_value_of, is_set, iteration_limit


class _Logistic(AffineClassifier, ProbabilisticClassifier):
    _model = logistic
    _needs_two_classes = True
    _supported: ClassVar = any_value_of("class_weight", "fit_intercept", "intercept_scaling") | {
        "penalty": ("l1", "l2", "elasticnet", None)
    }

    def _constant(self) -> float | None:
        """The value in the column that stands for the intercept, if one does."""
        if self.solver != "liblinear" or not self.fit_intercept or len(self.classes_) > 2:
            return None
        return self.intercept_scaling if is_set(self, "intercept_scaling") else 1

    def _design(self, X: np.ndarray) -> np.ndarray:
        constant = self._constant()
        return X if constant is None else with_constant(X, constant)

    def _options(self) -> Options:
        fit_intercept = bool(self.fit_intercept) and self._constant() is None
        return {"tol": self.tol, "max_iter": iteration_limit(self), "fit_intercept": fit_intercept}

    def _l1_ratios(self, name: str) -> np.ndarray:
        """From ``penalty``, if that says, or else from the parameter of this name."""
        penalty = self.penalty if is_set(self, "penalty") else "any"
        if penalty in ("l1", "l2", None):
            return np.array([1.0 if penalty == "l1" else 0.0])
        ratios = self.get_params(deep=False)[name] if is_set(self, name) else None
        if ratios is None and penalty == "elasticnet":
            raise ValueError(f"penalty='elasticnet' needs {name}.")
        return np.atleast_1d(0.0 if ratios is None else ratios).astype(float)

    def _logistic(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, strength: float, l1_ratio: float
    ) -> logistic.Params:
        design = self._design(X)
        start = self._warm_start(design, (self._n_classes,) if self._n_classes > 2 else ())
        options = {**self._options(), **penalties(strength, l1_ratio)}
        fit = self._fit_model(design, y, weights, init=start, **options)
        self.n_iter_ = np.maximum(fit.n_iter[None], 1)
        return self._with_intercept(fit.params)

    def _with_intercept(self, params: logistic.Params) -> logistic.Params:
        """From those for the design, which may be stacked."""
        constant = self._constant()
        if constant is None:
            return params
        return logistic.Params(params.coef[..., :-1], constant * params.coef[..., -1], binary=True)


class LogisticRegression(_Logistic, like=linear_model.LogisticRegression):
    """:mod:`jaxml.models.logistic`, with ``coef_``, ``intercept_`` and ``n_iter_``."""

    _supported: ClassVar = _Logistic._supported | any_value_of("C", "alpha", "l1_ratio")

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> logistic.Params:
        strength = float(_strength(self, direct="alpha", inverse="C"))
        if is_set(self, "penalty") and self.penalty is None:
            strength = 0
        return self._logistic(X, y, weights, strength, self._l1_ratios("l1_ratio").item())


class LogisticRegressionCV(_Logistic, like=linear_model.LogisticRegressionCV):
    """:class:`LogisticRegression` at the best ``C_`` of ``Cs_`` and ``l1_ratio_``, by ``scores_``.

    ``alpha_`` and ``alphas_`` are the inverses of ``C_`` and ``Cs_``.
    """

    _supported: ClassVar = (
        _Logistic._supported
        | any_value_of("Cs", "alphas", "l1_ratios", "cv", "scoring", "use_legacy_attributes")
        | any_value_of("refit")
        | {"penalty": ("l1", "l2", "elasticnet")}
    )

    def score(self, X: TableLike, y: VectorLike, sample_weight: VectorLike | None = None) -> float:
        """By ``scoring``, for ``X`` of shape ``(n, d)``."""
        scoring = self.scoring if is_set(self, "scoring") else None
        if not (callable(scoring) or scoring in get_scorer_names()):
            return super().score(X, y, sample_weight)
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        return get_scorer(scoring)(self, X, y, **weighted)

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> logistic.Params:
        strengths = self._strengths()
        ratios = self._l1_ratios("l1_ratios")
        design = self._design(X)
        options = {**self._task_options(), **self._options()}
        folds = splits_of(self, X, y)
        scoring = scoring_of(self, default="accuracy")
        # The classes' weights count in training, and not in the scores.
        factors = self._with_class_weights(y, weights) / np.where(weights > 0, weights, 1)
        weighed = Splits(folds.train * factors, folds.test)
        arguments = {"cv": weighed, "weights": weights, "keep_params": True}
        data = Data(X, y, weights)  # type: ignore[arg-type]

        by_ratio = []
        paths = []
        for ratio in ratios:
            found = sweep_penalties(
                logistic, design, y, strengths, ratio, options, scoring, **arguments
            )
            params = self._with_intercept(found.params)
            by_ratio.append(fold_scores(self, scoring, found, params, data, folds))
            paths.append(self._as_rows(params))
        # From here on the axes are folds, ratios and strengths.
        scores = np.moveaxis(np.array(by_ratio), 2, 0)
        coefs = np.moveaxis(np.array(paths), 2, 0)

        self.alphas_ = strengths
        self.l1_ratios_ = ratios
        with np.errstate(divide="ignore"):
            self.Cs_ = 1 / strengths
        if self.refit:
            ratio, best = best_of(scores.mean(axis=0))
            self._set_choice(self.Cs_[best], ratios[ratio], scores, coefs)
            return self._logistic(X, y, weights * factors, strengths[best], ratios[ratio])
        own_ratio, own_best = np.transpose([best_of(fold) for fold in scores])
        self._set_choice(self.Cs_[own_best].mean(), ratios[own_ratio].mean(), scores, coefs)
        self.n_iter_ = np.ones(1, int)
        mean = coefs[np.arange(len(coefs)), own_ratio, own_best].mean(axis=0).T
        mean = mean[:, 0] if self._n_classes == 2 else mean
        intercept = mean[-1] if self.fit_intercept else np.zeros_like(mean[-1])
        return logistic.Params(mean[: X.shape[1]], intercept)

    def _encoded_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._class_codes(y, weights), weights

    def _as_rows(self, params: logistic.Params) -> np.ndarray:
        """Stacked parameters, with a row for each score: its ``coef``, and then any intercept."""
        coef = np.reshape(params.coef, (*params.coef.shape[:3], -1)).mT
        if not self.fit_intercept:
            return coef
        return np.concatenate([coef, np.reshape(params.intercept, (*coef.shape[:3], 1))], axis=3)

    def _strengths(self) -> np.ndarray:
        grid = self.Cs if is_set(self, "Cs") else self.alphas
        if isinstance(grid, numbers.Integral):
            return np.logspace(4, -4, int(grid))
        return _strength(self, direct="alphas", inverse="Cs")

    def _set_choice(self, C: float, l1_ratio: float, scores: np.ndarray, coefs: np.ndarray) -> None:
        """In scikit-learn's shapes. The legacy ones have an entry for each class."""
        self.alpha_ = float(1 / C)
        self.C_: float | np.ndarray = float(C)
        self.l1_ratio_: float | np.ndarray = float(l1_ratio)
        self.scores_: np.ndarray | dict[object, np.ndarray] = scores
        self.coefs_paths_: np.ndarray | dict[object, np.ndarray] = coefs
        if self.get_params(deep=False).get("use_legacy_attributes") not in (True, "warn"):
            return
        lists_ratios = is_set(self, "l1_ratios") and self.l1_ratios is not None

        def legacy(array: np.ndarray) -> np.ndarray:
            return array.swapaxes(1, 2) if lists_ratios else array[:, 0]

        classes = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        self.C_ = np.full(len(classes), C)
        self.l1_ratio_ = np.full(len(classes), l1_ratio)
        self.scores_ = dict.fromkeys(classes, legacy(scores))
        self.coefs_paths_ = {label: legacy(coefs[..., row, :]) for row, label in enumerate(classes)}


def _strength(estimator: Estimator, direct: str, inverse: str) -> np.ndarray:
    """The penalty, which scikit-learn takes as its inverse up to 1.9 and either way after."""
    given = estimator.get_params(deep=False)
    if not is_set(estimator, inverse):
        return np.array(given[direct], float)
    if direct in given:
        default = estimator._like().get_params(deep=False)[direct]
        if not np.array_equal(given[direct], default):
            raise ValueError(f"{direct} and {inverse} both set the penalty. Give one.")
    return 1 / np.asarray(given[inverse], float)

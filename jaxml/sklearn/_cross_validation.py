"""A sweep over scikit-learn's own folds, for the estimators that choose their penalty."""

import dataclasses
from types import ModuleType

import numpy as np
from jax import Array
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

from jaxml.core.fit import Fit
from jaxml.core.spec import Options
from jaxml.core.types import PyTree
from jaxml.experiment import Splits, SweepResult, sweep
from jaxml.sklearn._base import Estimator
from jaxml.sklearn._options import is_set, unsupported
from jaxml.sklearn._precision import in_precision


def splits_of(estimator: Estimator, X: np.ndarray, y: np.ndarray) -> Splits:
    """How often each fold trains and tests on each row. A splitter may name a row twice."""
    splitter = check_cv(estimator.cv, y, classifier=is_classifier(estimator))
    folds = list(splitter.split(X, y))
    train = np.array([np.bincount(rows, minlength=len(y)) for rows, _ in folds])
    test = np.array([np.bincount(rows, minlength=len(y)) for _, rows in folds])
    return Splits(train, test)


def metric_of(estimator: Estimator, default: str) -> str:
    """jaxml's name for the estimator's ``scoring``."""
    scoring = (estimator.scoring if is_set(estimator, "scoring") else None) or default
    if not isinstance(scoring, str):
        raise unsupported(estimator, "scoring", "Give a metric's name")
    return scoring.removeprefix("neg_").removesuffix("_ovr").replace("brier_score", "brier")


def sweep_penalties(
    model: ModuleType,
    X: np.ndarray,
    y: np.ndarray,
    strengths: np.ndarray,
    l1_ratio: float,
    options: Options,
    **arguments: PyTree,
) -> SweepResult:
    """Over penalties of these ``strengths``, of which the share ``l1_ratio`` is L1."""
    swept: object = model
    if l1_ratio in (0, 1):
        grid = {"l1" if l1_ratio else "lam": strengths}
    else:
        swept = _Mixed(model)
        grid = {"strength": strengths}
        options = {**options, "l1_ratio": float(l1_ratio)}
    run = in_precision(sweep, of=X)
    return run(swept, X, y, grid=grid, options=options, refit=False, **arguments)


def penalties(strength: PyTree, l1_ratio: PyTree) -> dict[str, PyTree]:
    """The options of a fit for such a penalty."""
    return {"lam": strength * (1 - l1_ratio), "l1": strength * l1_ratio}


def higher_is_better(found: SweepResult) -> np.ndarray:
    """The scores with scikit-learn's sign, shape ``(settings, folds)``."""
    scores = found.scores.astype(float)
    return scores if found.higher_is_better else -scores


@dataclasses.dataclass(frozen=True)
class _Mixed:
    """A model whose two penalties move together, where a grid would cross them."""

    model: ModuleType

    def fit(
        self,
        X: Array,
        y: Array,
        *,
        weights: Array,
        strength: Array,
        l1_ratio: Array,
        **options: PyTree,
    ) -> Fit:
        return self.model.fit(X, y, weights=weights, **penalties(strength, l1_ratio), **options)

    def __getattr__(self, name: str) -> PyTree:
        if name in ("STATIC_OPTIONS", "loss", "predict", "predict_proba", "decision_function"):
            return getattr(self.model, name)
        raise AttributeError(name)

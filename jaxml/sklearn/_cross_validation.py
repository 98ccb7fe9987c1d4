"""A sweep over scikit-learn's own folds, for the estimators that choose their penalty."""

import copy
import dataclasses
from collections.abc import Callable
from types import ModuleType

import jax
import numpy as np
from jax import Array
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv

from jaxml.core.fit import Fit
from jaxml.core.inputs import Data
from jaxml.core.spec import Options
from jaxml.core.types import PyTree
from jaxml.experiment import Splits, SweepResult, sweep
from jaxml.sklearn._base import Estimator
from jaxml.sklearn._options import is_set
from jaxml.sklearn._precision import in_precision

# The scorers that a sweep computes itself, for all folds at once.
_METRICS = (
    *("accuracy", "balanced_accuracy", "roc_auc", "roc_auc_ovr", "r2"),
    *("neg_log_loss", "neg_brier_score"),
    *("neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error"),
)


def splits_of(estimator: Estimator, X: np.ndarray, y: np.ndarray) -> Splits:
    """How often each fold trains and tests on each row. A splitter may name a row twice."""
    splitter = check_cv(estimator.cv, y, classifier=is_classifier(estimator))
    folds = list(splitter.split(X, y))
    train = np.array([np.bincount(rows, minlength=len(y)) for rows, _ in folds])
    test = np.array([np.bincount(rows, minlength=len(y)) for _, rows in folds])
    return Splits(train, test)


def scoring_of(estimator: Estimator, default: str) -> str | Callable[..., float]:
    """jaxml's name for the estimator's ``scoring`` or, if it has none, scikit-learn's scorer."""
    scoring = (estimator.scoring if is_set(estimator, "scoring") else None) or default
    if isinstance(scoring, str) and (scoring in _METRICS or scoring not in get_scorer_names()):
        return scoring.removeprefix("neg_").removesuffix("_ovr").replace("brier_score", "brier")
    return get_scorer(scoring)


def fold_scores(
    estimator: Estimator,
    scoring: str | Callable[..., float],
    found: SweepResult,
    params: PyTree,
    data: Data,
    folds: Splits,
) -> np.ndarray:
    """With scikit-learn's sign, shape ``(settings, folds)``. ``params`` are stacked likewise."""
    if isinstance(scoring, str):
        scores = found.scores.astype(float)
        return scores if found.higher_is_better else -scores
    labels = estimator.classes_[data.y] if is_classifier(estimator) else data.y
    lane = copy.copy(estimator)

    def score(setting: int, fold: int) -> float:
        lane.params_ = jax.tree.map(lambda leaf: leaf[setting, fold], params)
        rows = np.repeat(np.arange(len(labels)), folds.test[fold])
        weighted = {"sample_weight": data.weights[rows]} if np.ptp(data.weights) else {}
        return scoring(lane, data.X[rows], labels[rows], **weighted)

    lane.__dict__.pop("feature_names_in_", None)  # The rows are an array by now.
    settings, count = found.scores.shape
    by_fold = [[score(setting, fold) for setting in range(settings)] for fold in range(count)]
    return np.transpose(by_fold)


def best_of(scores: np.ndarray) -> tuple[np.intp, ...]:
    """The place of the highest score; the first, if none is defined."""
    return np.unravel_index(np.nan_to_num(scores, nan=-np.inf).argmax(), scores.shape)


def sweep_penalties(
    model: ModuleType,
    X: np.ndarray,
    y: np.ndarray,
    strengths: np.ndarray,
    l1_ratio: float,
    options: Options,
    scoring: str | Callable[..., float] = "loss",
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
    metric = scoring if isinstance(scoring, str) else "loss"
    return run(swept, X, y, grid=grid, options=options, metric=metric, refit=False, **arguments)


def penalties(strength: PyTree, l1_ratio: PyTree) -> dict[str, PyTree]:
    """The options of a fit for such a penalty."""
    return {"lam": strength * (1 - l1_ratio), "l1": strength * l1_ratio}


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

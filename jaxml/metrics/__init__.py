"""Scores, under scikit-learn's names and argument order, fit for ``jit`` and ``vmap``.

Columns of scores follow ``labels=``, or else the order of classes that ``TableEncoder`` uses.

Labels may be of any kind. Traced ones must be whole numbers from 0, with ``n_classes`` or
``n_clusters`` to bound them; a bad value then gives NaN, and not an error.
"""

from jaxml.metrics._balanced import balanced_accuracy_score, matthews_corrcoef
from jaxml.metrics._calibration import calibration_curve
from jaxml.metrics._classes import accuracy_score, confusion_matrix, zero_one_loss
from jaxml.metrics._clusters import (
    adjusted_rand_score,
    davies_bouldin_score,
    rand_score,
    silhouette_samples,
    silhouette_score,
)
from jaxml.metrics._deviances import (
    d2_tweedie_score,
    mean_gamma_deviance,
    mean_poisson_deviance,
    mean_tweedie_deviance,
)
from jaxml.metrics._inference import (
    Comparison,
    Interval,
    compare_errors,
    compare_scores,
    error_interval,
    mean_interval,
)
from jaxml.metrics._precision import (
    classification_report,
    f1_score,
    fbeta_score,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
)
from jaxml.metrics._probabilities import brier_score_loss, log_loss
from jaxml.metrics._ranking import (
    auc,
    average_precision_score,
    best_threshold,
    precision_recall_curve,
    roc_auc_score,
    roc_curve,
)
from jaxml.metrics._values import (
    mean_absolute_error,
    mean_squared_error,
    r2_score,
    root_mean_squared_error,
)

__all__ = [
    "Comparison",
    "Interval",
    "accuracy_score",
    "adjusted_rand_score",
    "auc",
    "average_precision_score",
    "balanced_accuracy_score",
    "best_threshold",
    "brier_score_loss",
    "calibration_curve",
    "classification_report",
    "compare_errors",
    "compare_scores",
    "confusion_matrix",
    "d2_tweedie_score",
    "davies_bouldin_score",
    "error_interval",
    "f1_score",
    "fbeta_score",
    "log_loss",
    "matthews_corrcoef",
    "mean_absolute_error",
    "mean_gamma_deviance",
    "mean_interval",
    "mean_poisson_deviance",
    "mean_squared_error",
    "mean_tweedie_deviance",
    "precision_recall_curve",
    "precision_recall_fscore_support",
    "precision_score",
    "r2_score",
    "rand_score",
    "recall_score",
    "roc_auc_score",
    "roc_curve",
    "root_mean_squared_error",
    "silhouette_samples",
    "silhouette_score",
    "zero_one_loss",
]

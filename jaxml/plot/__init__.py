"""Pictures, with matplotlib. Each function draws on ``ax``, or on a new figure, and returns it.

Wherever one takes ``params``, it takes the whole fit too.

Colours are Okabe and Ito's, and never the only difference between two lines or classes.
"""

from jaxml.core.extras import require

require("matplotlib", "plot")

from jaxml.plot._classifiers import calibration, precision_recall, roc  # noqa: E402
from jaxml.plot._descent import cost_contours, cost_history, sgd_cost  # noqa: E402
from jaxml.plot._inference import coefficients, null_distribution  # noqa: E402
from jaxml.plot._models import explained_variance, hidden_units, path, policy  # noqa: E402
from jaxml.plot._rows import boundary, clusters, projection, regression  # noqa: E402
from jaxml.plot._scores import (  # noqa: E402
    comparison,
    confusion_matrix,
    elbow,
    heat_map,
    learning_curve,
    validation_curve,
)

__all__ = [
    "boundary",
    "calibration",
    "clusters",
    "coefficients",
    "comparison",
    "confusion_matrix",
    "cost_contours",
    "cost_history",
    "elbow",
    "explained_variance",
    "heat_map",
    "hidden_units",
    "learning_curve",
    "null_distribution",
    "path",
    "policy",
    "precision_recall",
    "projection",
    "regression",
    "roc",
    "sgd_cost",
    "validation_curve",
]

"""A learning curve for logistic regression, with both sides stopped at the same gradient."""

import functools

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, learning_curve

import jaxml
from bench.workload import Contender, Workload, in_each_layout
from bench.workloads.logistic import GRADIENT, TOL, make
from jaxml.models import logistic

SIZES = np.linspace(0.1, 1, 20)


def ours(data, _):
    X, y, folds = data
    options = {"lam": 1.0, "tol": TOL}
    return jaxml.experiment.learning_curve(
        logistic, X, y, sizes=SIZES, cv=folds, options=options
    ).scores


def theirs(solver, data, jobs, tol=GRADIENT, sizes=SIZES):
    X, y, folds = data
    model = LogisticRegression(solver=solver, tol=tol, max_iter=10_000)
    given = {"cv": PredefinedSplit(folds), "scoring": "neg_log_loss", "n_jobs": jobs}
    return -learning_curve(model, X, y, train_sizes=sizes, **given)[2]


def error(data, scores):
    """Only at the full size do both sides train on the same rows."""
    exact = theirs("newton-cholesky", (np.float64(data[0]), *data[1:]), None, 1e-10, [1.0])
    return np.abs(scores[-1] / exact[0] - 1).max()


LOGISTIC = Workload(
    "logistic learning curve, 20 sizes x 5 folds, 51,200 x 100",
    make,
    [
        Contender("jaxml", "learning_curve", ours),
        *(
            peer
            for solver in ("newton-cholesky", "lbfgs")
            for peer in in_each_layout(
                f"learning_curve {solver}", functools.partial(theirs, solver)
            )[1:]
        ),
    ],
    "relative error of last scores",
    error,
    good_enough=1e-4,
    required=5,
)

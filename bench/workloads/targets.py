"""Ridge regression of many targets, each of which chooses its own penalty."""

import importlib.util

import numpy as np
from sklearn.linear_model import RidgeCV

import jaxml
from bench.workload import Contender, Workload, correlated_table, scaled_width
from jaxml.models import linear

LAMS = np.logspace(-1, 6, 12)
COLUMNS = 500
TARGETS = 3000
NEW_ROWS = 1000


def make(scale):
    """The columns explain from 1% to 90% of a target's variance, so the best penalties differ."""
    rng = np.random.default_rng(0)
    rows = int(4000 * scale)
    targets = scaled_width(TARGETS, min(scale, 1))
    X = correlated_table(rng, rows + NEW_ROWS, COLUMNS)
    sizes = np.sqrt(np.logspace(-2, 1, targets) / COLUMNS)
    y = X @ np.float32(rng.normal(size=(COLUMNS, targets)) * sizes)
    y += rng.standard_normal(y.shape, np.float32)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def ours(data, _):
    params = jaxml.sweep(linear, *data[:2], grid={"lam": LAMS}, per_target=True).fit.params
    return np.asarray(params.coef), np.asarray(params.intercept)


def leave_one_out(data, _):
    model = RidgeCV(alphas=LAMS, alpha_per_target=True).fit(*data[:2])
    return model.coef_.T, model.intercept_


def by_himalaya(data, _):
    from himalaya import ridge

    model = ridge.RidgeCV(LAMS, fit_intercept=True, cv=5).fit(*data[:2])
    return model.coef_, model.intercept_


def new_error(data, answer):
    *_, X, y = data
    coef, intercept = answer
    return np.mean((np.float64(X) @ coef + intercept - y) ** 2)


def flops(data, _):
    """The targets' products with the columns, for the folds and again for the refit."""
    X, y, *_ = data
    return 4 * X.size * (X.shape[1] + y.shape[1])


def peers(name, run):
    layouts = (("all threads", None), ("one thread", 1))
    return [Contender("peer", f"{name}, {label}", run, n, name) for label, n in layouts]


SWEEP = Workload(
    "ridge, the best of 12 lam for each of 3,000 targets, 4,000 x 500",
    make,
    [
        Contender("jaxml", "sweep, 5 folds", ours),
        *peers("RidgeCV", leave_one_out),
        *(peers("himalaya", by_himalaya) if importlib.util.find_spec("himalaya") else []),
    ],
    "mean squared error on new rows",
    new_error,
    good_enough=0,
    required=3,
    flops=flops,
    # Five folds and leave-one-out now and then choose neighbouring penalties.
    margin=1e-3,
)

"""Support vector machines, stopped at libsvm's default gap of 1e-3."""

import dataclasses
import functools
import importlib.util
import warnings

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC, LinearSVC

import jaxml
from bench.workload import Contender, Workload, correlated_table, in_each_layout
from jaxml.models import svm

GRID = {"C": [0.1, 1, 10, 100], "gamma": [0.001, 0.01, 0.1]}


def make(rows, columns, scale):
    rng = np.random.default_rng(0)
    X = correlated_table(rng, int(rows * scale), columns)
    signal = X @ rng.normal(size=columns) / columns**0.5 + X[:, 0] * X[:, -1]
    return X, (signal + rng.normal(size=len(X)) / 2 > 0).astype(int)


def our_sweep(data, _):
    folds = np.arange(len(data[0])) % 5
    return jaxml.sweep(svm, *data, grid=GRID, cv=folds, metric="accuracy").mean_scores.ravel()


def grid_search(data, jobs, machine=SVC):
    folds = PredefinedSplit(np.arange(len(data[0])) % 5)
    search = GridSearchCV(machine(), GRID, cv=folds, n_jobs=jobs)
    return search.fit(*data).cv_results_["mean_test_score"]


def intelex_search(data, jobs):
    # It exists only for x86 processors.
    return grid_search(data, jobs, importlib.import_module("sklearnex.svm").SVC)


def distance_from_exact(data, scores):
    """Against libsvm at a thousandth of the gap."""
    folds = PredefinedSplit(np.arange(len(data[0])) % 5)
    exact = []
    for gamma in GRID["gamma"]:
        search = GridSearchCV(SVC(kernel="precomputed", tol=1e-6), {"C": GRID["C"]}, cv=folds)
        search.fit(rbf_kernel(np.float64(data[0]), gamma=gamma), data[1])
        exact.append(search.cv_results_["mean_test_score"])
    return np.abs(scores - np.transpose(exact).ravel()).max()


def ours(data, _):
    return svm.fit(*data, gamma=1 / data[0].shape[1]).info["dual_coef"]


def libsvm(data, _):
    model, coef = SVC(gamma="auto", cache_size=1000).fit(*data), np.zeros(len(data[0]))
    coef[model.support_] = model.dual_coef_[0]
    return coef


def kkt_gap(data, coef):
    (X, y), support = data, np.flatnonzero(coef)
    blocks = np.array_split(np.float64(X), 50)
    scores = [rbf_kernel(block, np.float64(X[support])) @ coef[support] for block in blocks]
    wanted = 2 * y - 1 - np.concatenate(scores)
    return wanted[coef < y].max() - wanted[coef > y - 1].min()


def our_line(data, _):
    params = svm.fit(*data, kernel="linear").params
    return params.coef, params.intercept


def liblinear(data, _):
    with warnings.catch_warnings(action="ignore"):
        model = LinearSVC(loss="hinge", tol=1e-3).fit(*data)
    return model.coef_[0], model.intercept_[0]


def objective(data, line):
    (X, y), coef = data, np.float64(line[0])
    return (np.maximum(1 - (2 * y - 1) * (X @ coef + line[1]), 0).sum() + coef @ coef / 2) / len(y)


SWEEP = Workload(
    "RBF SVM, 4 C x 3 gamma x 5 folds, 4,000 x 100",
    functools.partial(make, 4000, 100),
    [Contender("jaxml", "sweep", our_sweep), *in_each_layout("GridSearchCV", grid_search)[::2]],
    "error of accuracies",
    distance_from_exact,
    good_enough=1e-3,
    required=3,
)

INTELEX = [
    dataclasses.replace(each, library="scikit-learn-intelex")
    for each in in_each_layout("scikit-learn-intelex", intelex_search)[::2]
]
BESIDE_INTELEX = dataclasses.replace(SWEEP, contenders=[SWEEP.contenders[0], *INTELEX], required=1)

ONE_FIT = {
    "contenders": [Contender("jaxml", "fit", ours), Contender("peer", "SVC", libsvm)],
    "error_name": "KKT gap in float64",
    "error": kkt_gap,
    "good_enough": 1.1e-3,
    "required": 1,
}
ONE = Workload("one RBF SVM, 4,000 x 100", functools.partial(make, 4000, 100), **ONE_FIT)
LARGE = Workload("one RBF SVM, 50,000 x 20", functools.partial(make, 50_000, 20), **ONE_FIT)

LINEAR = Workload(
    "one linear SVM, 1,000,000 x 20",
    functools.partial(make, 1_000_000, 20),
    [Contender("jaxml", "fit", our_line), Contender("peer", "LinearSVC, hinge", liblinear)],
    "objective a row",
    objective,
    good_enough=0,
    required=1,
)

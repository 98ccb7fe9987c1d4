"""One decision tree: of depth 10 on many rows, or grown in full among many classes."""

import lightgbm
import numpy as np
from sklearn.tree import DecisionTreeClassifier

from bench.workload import Contender, Workload, correlated_table
from jaxml.models import tree

DEPTH = 10
CLASSES = 100


def make(scale):
    """Training rows, and as many held out."""
    rng, rows = np.random.default_rng(0), int(200_000 * scale)
    X = correlated_table(rng, 2 * rows, 30)
    signal = X[:, 0] * X[:, 5] + np.sin(2 * X[:, 10]) + X[:, 15:] @ rng.normal(size=15) / 6
    y = (signal + rng.normal(size=2 * rows) / 2 > 0).astype(np.int32)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def ours(data, _):
    return tree.fit(*data[:2], max_depth=DEPTH).params


def cart(criterion, depth=DEPTH):
    def run(data, _):
        return DecisionTreeClassifier(criterion=criterion, max_depth=depth).fit(*data[:2])

    return Contender("peer", f"DecisionTreeClassifier, {criterion}", run)


def boosted(layout):
    options = {"n_estimators": 1, "learning_rate": 1, "max_depth": DEPTH, "num_leaves": 2**DEPTH}

    def run(data, _):
        return lightgbm.LGBMClassifier(verbose=-1, **options, **{layout: True}).fit(*data[:2])

    return Contender("peer", f"one LightGBM tree, {layout}", run, library="LightGBM")


def error(data, model):
    X, y = data[2:]
    return np.mean(
        (tree.predict(model, X) if isinstance(model, tree.Params) else model.predict(X)) != y
    )


def workload(peers, required):
    contenders = [Contender("jaxml", "fit", ours), *peers]
    title = f"one tree of depth {DEPTH}, 200,000 x 30"
    return Workload(title, make, contenders, "held-out error", error, 0, required, margin=0.005)


BESIDE_CART = workload([cart("gini"), cart("entropy")], 8)
BESIDE_LIGHTGBM = workload([boosted("force_col_wise"), boosted("force_row_wise")], 1)


def many_classes(scale):
    """Training rows, and ten times as many held out."""
    rng, rows = np.random.default_rng(0), max(int(2000 * scale), 200)
    X = rng.standard_normal((11 * rows, 10), np.float32)
    y = np.argmax(X @ rng.normal(size=(10, CLASSES)) + rng.gumbel(size=(len(X), CLASSES)), axis=1)
    return X[:rows], y[:rows], X[rows:], y[rows:]


def full(criterion):
    """Both sides use one criterion, as it decides the tree's depth and its error."""

    def run(data, _):
        return tree.fit(*data[:2], n_classes=CLASSES, criterion=criterion).params

    title = f"a full tree by {criterion}, 2,000 x 10, {CLASSES} classes"
    contenders = [Contender("jaxml", "fit", run), cart(criterion, depth=None)]
    return Workload(
        title,
        many_classes,
        contenders,
        "held-out error",
        error,
        good_enough=0,
        required=0.5,
        margin=0.005,
    )


FULL_BY_ENTROPY = full("entropy")
FULL_BY_GINI = full("gini")

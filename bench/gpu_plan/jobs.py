"""The calls to plan. Each gives the units, such as iterations, by which to divide its counts."""

import functools

import jax
import numpy as np

from bench.workloads import WORKLOADS
from jaxml import sgd
from jaxml.core import programs
from jaxml.models import kmeans, linear, logistic, tree

KEY = jax.random.key(0)
MAIN = [
    *("ridge", "logistic", "kmeans", "svm", "knn", "tree", "tree-full", "lasso", "logistic-l1"),
    *("poisson", "ridge-targets", "bootstrap", "permutations", "sparse", "mixture", "ratings"),
    "ica",
]
# These call jit or vmap themselves, so they are planned as one program.
TRANSFORMED = ["small", "network"]


def workload(name, scale):
    chosen = WORKLOADS[name]
    run = functools.partial(chosen.contenders[0].run, chosen.make(scale), 0)
    if name in TRANSFORMED:
        programs.run(lambda: run())
    else:
        run()
    return 1


def _table(rows, columns, scale):
    X = np.random.default_rng(0).standard_normal((int(rows * scale), columns), np.float32)
    return X, (X[:, 0] + X[:, 1] * X[:, 2] > 0).astype(np.int32)


def categorical_tree(scale):
    X = np.random.default_rng(0).integers(0, 4, (int(1_000_000 * scale), 8)).astype(np.float32)
    tree.fit(X, X[:, 0] + X[:, 1] > X[:, 2] + X[:, 3], n_categories=4)
    return 1


def tree_prediction(scale):
    X, y = _table(1_000_000, 8, scale)
    tree.predict(tree.fit(X[:256], y[:256], max_depth=6), X)
    return 1


def descent(scale, epochs=10):
    X, y = _table(512_000, 10, scale)
    start = logistic.Params(np.zeros(10, np.float32), np.float32(0))
    sgd.fit(logistic, start, X, y, key=KEY, learning_rate=0.01, max_iter=epochs)
    return epochs


def stream(scale, epochs=5):
    logistic.fit_stream(*_table(512_000, 10, scale), key=KEY, max_iter=epochs)
    return epochs


def lloyd(scale):
    X, _ = _table(1_024_000, 32, scale)
    return int(kmeans.fit(X, k=64, init=X[:64], max_iter=30).n_iter) + 1


def tall_ridge(scale):
    linear.fit(*_table(5_000_000, 10, scale), lam=1.0)
    return 1


JOBS = {
    **{
        name: (WORKLOADS[name].title, functools.partial(workload, name))
        for name in MAIN + TRANSFORMED
    },
    "tree-categories": ("a tree on 1,000,000 x 8, four values a column", categorical_tree),
    "tree-predict": ("a small tree, fitted and asked about 1,000,000 x 8", tree_prediction),
    "sgd": ("an epoch of sgd.fit at the defaults, 512,000 x 10", descent),
    "stream": ("an epoch of logistic.fit_stream, 512,000 x 10", stream),
    "lloyd": ("an iteration of k-means, k = 64, 1,024,000 x 32", lloyd),
    "ridge-tall": ("one ridge fit, 5,000,000 x 10", tall_ridge),
}

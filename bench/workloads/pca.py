"""Ten principal components."""

import functools

import numpy as np
from sklearn.decomposition import PCA

from bench.workload import Contender, Workload, correlated_table
from jaxml.models import pca

K = 10


def make(rows, columns, scale):
    table = correlated_table(np.random.default_rng(0), max(int(rows * scale), 2 * K), columns)
    return table / np.sqrt(np.arange(1, columns + 1, dtype=np.float32))


def peer(solver):
    def run(X, _):
        return PCA(K, svd_solver=solver, random_state=0).fit(X).explained_variance_

    return Contender("peer", f"PCA {solver}", run)


def error(X, variances):
    return np.abs(
        variances / PCA(K, svd_solver="full").fit(np.float64(X)).explained_variance_ - 1
    ).max()


def workload(rows, columns, solvers):
    return Workload(
        f"one PCA, k = {K}, {rows:,} x {columns:,}",
        functools.partial(make, rows, columns),
        [
            Contender("jaxml", "fit", lambda X, _: pca.fit(X, k=K).params.variances),
            *map(peer, solvers),
        ],
        "relative error of variances",
        error,
        good_enough=1e-5,
        required=1,
    )


TALL = workload(51_200, 100, ["covariance_eigh", "randomized"])
WIDE = workload(500, 20_000, ["randomized", "arpack"])

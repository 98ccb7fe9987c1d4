"""Logistic regression on word counts, held as a sparse table."""

import functools

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from bench.workload import Contender, Workload, in_each_layout, scaled_width
from bench.workloads import logistic as dense
from jaxml.models import logistic

LAMS = np.logspace(3, -1, 10)


def make(scale):
    """Documents of uneven length, whose words follow Zipf's law."""
    rng = np.random.default_rng(0)
    rows = int(20_000 * scale)
    columns = scaled_width(50_000, scale)
    frequencies = 1 / (np.arange(columns) + 10)
    documents = np.repeat(np.arange(rows), np.ceil(rng.lognormal(4.07, 0.7, rows)).astype(int))
    words = rng.choice(columns, len(documents), p=frequencies / frequencies.sum())
    places = np.int32([documents, words])
    X = csr_array((np.ones(len(words), np.float32), places), shape=(rows, columns))
    signal = X @ np.random.default_rng(1).normal(size=columns)
    y = rng.random(rows) < expit(3 * (signal - signal.mean()) / signal.std())
    return X, y.astype(np.int32), rng.permutation(rows) % dense.FOLDS


def ours(data, _):
    return dense.as_theta(logistic.fit(*data[:2], lam=1.0, tol=dense.TOL))


def peer(solver):
    def run(data, _):
        return {"theta": dense.peer_fit(solver, *data[:2])}

    name = f"LogisticRegression {solver}"
    return [Contender("peer", name, run), Contender("peer", f"{name}, one thread", run, threads=1)]


SWEEP = Workload(
    "logistic, 10 lam x 5 folds, 20,000 x 50,000 with 1.4 M entries",
    make,
    [
        Contender("jaxml", "sweep", functools.partial(dense.ours, lams=LAMS)),
        *in_each_layout(
            "LogisticRegressionCV newton-cg", functools.partial(dense.path, "newton-cg", lams=LAMS)
        ),
        *in_each_layout(
            "LogisticRegressionCV lbfgs", functools.partial(dense.path, "lbfgs", lams=LAMS)
        )[2:],
    ],
    "largest gradient",
    functools.partial(dense.sweep_error, lams=LAMS),
    good_enough=dense.GRADIENT,
    required=1.5,
)

ONE = Workload(
    "one logistic fit, 20,000 x 50,000 with 1.4 M entries",
    make,
    [Contender("jaxml", "fit", ours), *peer("newton-cg"), *peer("lbfgs"), *peer("liblinear")],
    "largest gradient",
    lambda data, answer: dense.largest_gradient(*data[:2], 1.0, answer["theta"]),
    good_enough=dense.GRADIENT,
    required=None,
)

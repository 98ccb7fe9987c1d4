"""Paths of penalties over folds: the lasso, tall and wide; L1 logistic regression; Poisson."""

import functools
import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import joblib
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LassoCV, LogisticRegression, PoissonRegressor, lasso_path
from sklearn.model_selection import PredefinedSplit

import jaxml
from bench.workload import Contender, Workload, correlated_table, in_each_layout, scaled_width
from jaxml.models import glm, linear, logistic

FOLDS = 5
LAMS = np.logspace(4, -1, 20)
GRADIENT = 1e-5


def with_folds(rng, X, y, count, ratio):
    """The grid falls from the least l1 that zeroes everything, as glmnet's does."""
    # Equal folds let a peer's penalty for each row be one number.
    rows = len(X) // FOLDS * FOLDS
    X, y = X[:rows], y[:rows]
    largest = np.abs((y - y.mean()) @ X).max()
    return X, y, rng.permutation(rows) % FOLDS, np.geomspace(largest, ratio * largest, count)


def sparse_scores(rng, X, true_columns, size):
    chosen = rng.choice(X.shape[1], true_columns, replace=False)
    return X[:, chosen] @ rng.normal(0, size, true_columns)


def make_tall(scale):
    rng = np.random.default_rng(0)
    X = correlated_table(rng, int(51_200 * scale), 200)
    y = sparse_scores(rng, X, 50, 0.3) + rng.normal(size=len(X))
    return with_folds(rng, X, y.astype(np.float32), 100, 1e-3)


def make_wide(scale):
    rng = np.random.default_rng(0)
    rows = max(int(500 * scale), 50)
    X = rng.standard_normal((rows, scaled_width(10_000, max(scale, 0.1))), np.float32)
    y = sparse_scores(rng, X, 20, 1) + rng.normal(size=rows)
    return with_folds(rng, X, y.astype(np.float32), 50, 1e-2)


def make_classes(scale):
    rng = np.random.default_rng(0)
    X = correlated_table(rng, int(51_200 * scale), 100)
    y = rng.random(len(X)) < expit(sparse_scores(rng, X, 30, 0.5))
    return with_folds(rng, X, y.astype(np.int32), 20, 1e-3)


def make_counts(scale):
    rng = np.random.default_rng(0)
    X = correlated_table(rng, int(51_200 * scale), 100)
    y = rng.poisson(np.exp(0.5 + X @ rng.normal(0, 0.07, 100))).astype(np.float32)
    return X, y, rng.permutation(len(X)) % FOLDS, LAMS


def held_out_errors(data, theta):
    X, y, folds, _ = data

    def of_fold(fold):
        test = folds == fold
        errors = theta[:, fold, :-1] @ X[test].T + theta[:, fold, -1:] - y[test]
        return np.mean(errors**2, axis=1) / 2

    return np.mean([of_fold(fold) for fold in range(FOLDS)], axis=0)


def score_error(data, scores):
    X, y, folds, l1s = data
    exact = []
    for fold in range(FOLDS):
        rows, targets = X[folds != fold].astype(float), y[folds != fold].astype(float)
        mean = rows.mean(axis=0)
        options = {"alphas": l1s / len(rows), "tol": 1e-9, "max_iter": 100_000}
        _, coef, _ = lasso_path(rows - mean, targets - targets.mean(), **options)
        exact.append(np.column_stack([coef.T, targets.mean() - mean @ coef]))
    return np.abs(scores / held_out_errors(data, np.stack(exact, axis=1)) - 1).max()


def worst_condition(mean, option, data, theta):
    """The largest breach of an optimality condition, for each row, over all the fits."""
    X, y, folds, penalties = data
    worst = 0
    for fold in range(FOLDS):
        rows = X[folds != fold].astype(float)
        coef, intercept = theta[:, fold, :-1].astype(float), theta[:, fold, -1:]
        residuals = mean(coef @ rows.T + intercept) - y[folds != fold]
        slopes, penalty = residuals @ rows, penalties[:, None]
        if option == "lam":
            breaches = slopes + penalty * coef
        else:
            at_zero = np.maximum(np.abs(slopes) - penalty, 0)
            breaches = np.where(coef == 0, at_zero, slopes + penalty * np.sign(coef))
        breaches = np.column_stack([breaches, residuals.sum(axis=1)])
        worst = max(worst, np.abs(breaches).max() / len(rows))
    return worst


def our_scores(data, _):
    X, y, folds, l1s = data
    return jaxml.sweep(linear, X, y, grid={"l1": l1s}, cv=folds).mean_scores


def our_params(model, option, tol, data, _):
    X, y, folds, penalties = data
    given = {"grid": {option: penalties}, "options": {"tol": tol}, "keep_params": True}
    params = jaxml.sweep(model, X, y, cv=folds, **given).params
    return np.concatenate([params.coef, params.intercept[..., None]], axis=-1)


def lasso_cv(data, jobs):
    X, y, folds, l1s = data
    alphas = l1s / np.count_nonzero(folds)
    with warnings.catch_warnings(action="ignore"):
        search = LassoCV(alphas=alphas, cv=PredefinedSplit(folds), n_jobs=jobs).fit(X, y)
    return search.mse_path_.mean(axis=1) / 2


def each_fold(path, data, jobs):
    """A path for each fold, and then one fit to all rows, which stands for the refit."""
    X, y, folds, penalties = data
    work = [(X[folds != fold], y[folds != fold], penalties) for fold in range(FOLDS)]
    work.append((X, y, penalties[-1:]))
    found = joblib.Parallel(jobs)(joblib.delayed(path)(*job) for job in work)
    return np.stack(found[:FOLDS], axis=1)


def parameters(model):
    return np.append(model.coef_, model.intercept_)


def liblinear_path(X, y, l1s):
    # liblinear penalises the intercept, unless its column is large.
    options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 1e3, "tol": GRADIENT}
    return [parameters(LogisticRegression(C=1 / l1, **options).fit(X, y)) for l1 in l1s]


def poisson_path(solver, X, y, lams):
    model = PoissonRegressor(solver=solver, tol=GRADIENT, warm_start=True, max_iter=1000)
    with warnings.catch_warnings(action="ignore"):
        return [parameters(model.set_params(alpha=lam / len(X)).fit(X, y)) for lam in lams]


class Adelie:
    """A worker in the interpreter that ADELIE_PYTHON names. Only its first call waits to start."""

    def __init__(self, binomial, threads, dtype, tol):
        self.options = {"binomial": binomial, "threads": threads, "tol": tol}
        self.dtype = dtype
        self.worker = None

    def __call__(self, data, _):
        if self.worker is None:
            self._start(*data)
        print(self.file, file=self.worker.stdin, flush=True)
        self.worker.stdout.readline()
        theta = np.load(f"{self.file}.npy")
        return theta if self.options["binomial"] else held_out_errors(data, theta)

    def _start(self, X, y, folds, l1s):
        self.folder = tempfile.TemporaryDirectory()
        self.file = Path(self.folder.name, "job.npz")
        arrays = {"X": np.asfortranarray(X, self.dtype), "y": y.astype(self.dtype)}
        np.savez(self.file, folds=folds, l1s=l1s, **arrays, **self.options)
        script = Path(__file__).with_name("adelie_worker.py")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.worker = subprocess.Popen([os.environ["ADELIE_PYTHON"], "-P", script], **pipes)


def adelie(binomial, tol):
    """``tol`` is the power of 10 at which its answer is about as accurate as jaxml's."""
    if "ADELIE_PYTHON" not in os.environ:
        return []
    return [
        Contender(
            "peer",
            f"adelie, {dtype}, {threads} threads",
            Adelie(binomial, threads, dtype, tol),
            library="adelie",
        )
        for dtype in ("float32", "float64")
        for threads in (1, 2)
    ]


def lasso(title, make, others, good_enough, required):
    return Workload(
        title,
        make,
        [Contender("jaxml", "sweep", our_scores), *in_each_layout("LassoCV", lasso_cv), *others],
        "relative error of scores",
        score_error,
        good_enough=good_enough,
        required=required,
    )


TALL = lasso("lasso, 100 l1 x 5 folds, 51,200 x 200", make_tall, [], 1e-5, required=3)
WIDE = lasso(
    "lasso, 50 l1 x 5 folds, 500 x 10,000", make_wide, adelie(False, 1e-11), 2e-4, required=1
)

LOGISTIC = Workload(
    "logistic, 20 l1 x 5 folds, 51,200 x 100",
    make_classes,
    [
        Contender("jaxml", "sweep", functools.partial(our_params, logistic, "l1", GRADIENT / 2)),
        Contender(
            "peer", "liblinear, n_jobs=-1", lambda data, _: each_fold(liblinear_path, data, -1), 1
        ),
        *adelie(True, 1e-9),
    ],
    "largest subgradient",
    functools.partial(worst_condition, expit, "l1"),
    good_enough=GRADIENT,
    required=5,
)

POISSON = Workload(
    "Poisson, 20 lam x 5 folds, 51,200 x 100",
    make_counts,
    [
        Contender("jaxml", "sweep", functools.partial(our_params, glm, "lam", GRADIENT / 4)),
        *(
            contender
            for solver in ("newton-cholesky", "lbfgs")
            for contender in in_each_layout(
                f"PoissonRegressor {solver}",
                functools.partial(each_fold, functools.partial(poisson_path, solver)),
            )
        ),
    ],
    "largest gradient",
    functools.partial(worst_condition, np.exp, "lam"),
    good_enough=GRADIENT,
    required=8,
)

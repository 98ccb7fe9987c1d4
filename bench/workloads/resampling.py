"""A thousand fits in one call: the bootstrap, a permutation test, and a ridge for each group."""

import functools

import jax
import joblib
import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_score, permutation_test_score

import jaxml
from bench.workload import Contender, Workload, correlated_table, in_each_layout
from jaxml.models import linear, logistic

DRAWS = 1000
FOLDS = 5
LAM = 1.0
# scikit-learn's default, on the gradient of the mean loss.
TOL = 1e-4
SOLVERS = ("lbfgs", "newton-cholesky", "liblinear")


def classes(rows, scale):
    rng = np.random.default_rng(0)
    X = correlated_table(rng, max(int(rows * scale), 100), 20)
    y = rng.random(len(X)) < expit(X @ rng.normal(0, 0.3, 20))
    return X, y.astype(np.int32), max(int(DRAWS * min(scale, 1)), 20)


def peer_model(solver, tol=TOL):
    # liblinear penalises the intercept, unless its column is large.
    return LogisticRegression(C=1 / LAM, solver=solver, tol=tol, intercept_scaling=10)


def in_parts(function, count, jobs):
    """``function`` of a few ranges that cover the count, so that each process gets long tasks."""
    parts = np.array_split(np.arange(count), 1 if jobs is None else 4 * joblib.cpu_count())
    return np.concatenate(joblib.Parallel(jobs)(map(joblib.delayed(function), parts)))


def our_bootstrap(data, seed):
    X, y, draws = data
    options = {"lam": LAM, "tol": TOL}
    found = jaxml.bootstrap(logistic, X, y, key=jax.random.key(seed), n=draws, options=options)
    return np.vstack([found.estimate.coef, found.values.coef])


def resampled(solver, X, y, draws):
    model = peer_model(solver).set_params(warm_start=True)
    found = []
    for draw in draws:
        rng = np.random.default_rng(draw)
        rows = rng.integers(len(X), size=len(X)) if draw else slice(None)
        found.append(model.fit(X[rows], y[rows]).coef_[0].copy())
    return np.reshape(found, (len(draws), X.shape[1]))


def bootstrap_loop(solver, data, jobs):
    X, y, draws = data
    return in_parts(functools.partial(resampled, solver, X, y), draws + 1, jobs)


def error_in_standard_errors(data, coef):
    X, y, _ = data
    exact = peer_model("newton-cholesky", 1e-12).fit(X.astype(float), y).coef_[0]
    return np.max(np.abs(coef[0] - exact) / coef[1:].std(axis=0))


def folds_of(y):
    return np.argsort(np.argsort(y, kind="stable")) % FOLDS


def our_permutations(data, seed):
    X, y, draws = data
    given = {"n": draws, "cv": folds_of(y), "options": {"lam": LAM, "tol": TOL}}
    return jaxml.permutation_test(logistic, X, y, key=jax.random.key(seed), **given).score


def peer_permutations(solver, data, jobs):
    X, y, draws = data
    given = {"cv": PredefinedSplit(folds_of(y)), "scoring": "neg_log_loss", "n_jobs": jobs}
    return -permutation_test_score(peer_model(solver), X, y, n_permutations=draws, **given)[0]


def score_error(data, score):
    X, y, _ = data
    given = {"cv": PredefinedSplit(folds_of(y)), "scoring": "neg_log_loss"}
    exact = -cross_val_score(peer_model("newton-cholesky", 1e-12), X.astype(float), y, **given)
    return abs(score / exact.mean() - 1)


def make_groups(scale):
    """Sizes are spread evenly on a log scale, and the groups' rows are mixed up."""
    rng = np.random.default_rng(0)
    sizes = np.geomspace(5, 5000, max(int(5000 * scale), 10)).round().astype(int)
    groups = rng.permutation(np.repeat(rng.permutation(len(sizes)), sizes))
    X = correlated_table(rng, len(groups), 10)
    slopes = rng.standard_normal((len(sizes), 10), np.float32)
    y = np.einsum("nd,nd->n", X, slopes[groups]) + rng.standard_normal(len(X), np.float32)
    return X, y, groups


def our_groups(data, _):
    X, y, groups = data
    return jaxml.fit_groups(linear, X, y, groups=groups, options={"lam": LAM}).fits.params.coef


def ridges(X, y, order, ends, groups):
    rows = [order[ends[group] : ends[group + 1]] for group in groups]
    found = [Ridge(LAM).fit(X[each], y[each]).coef_ for each in rows]
    return np.reshape(found, (len(groups), X.shape[1]))


def ridge_loop(data, jobs):
    X, y, groups = data
    order = np.argsort(groups.astype(np.min_scalar_type(groups.max())), kind="stable")
    ends = np.r_[0, np.cumsum(np.bincount(groups))]
    return in_parts(functools.partial(ridges, X, y, order, ends), len(ends) - 1, jobs)


def coefficient_error(data, coef):
    X, y, groups = data
    exact = ridge_loop((X.astype(float), y.astype(float), groups), None)
    return np.abs(coef - exact).max()


def each_solver(name, run):
    return [
        in_each_layout(f"{name} {solver}", functools.partial(run, solver))[-1] for solver in SOLVERS
    ]


BOOTSTRAP = Workload(
    "1,000 bootstraps of a logistic fit, 5,000 x 20",
    functools.partial(classes, 5000),
    [Contender("jaxml", "bootstrap", our_bootstrap), *each_solver("a loop of", bootstrap_loop)],
    "error of coef, in standard errors",
    error_in_standard_errors,
    good_enough=0.02,
    required=10,
)

PERMUTATIONS = Workload(
    "1,000 permutations x 5 folds, logistic, 500 x 20",
    functools.partial(classes, 500),
    [
        Contender("jaxml", "permutation_test", our_permutations),
        *each_solver("permutation_test_score", peer_permutations),
    ],
    "relative error of the score",
    score_error,
    good_enough=1e-4,
    required=30,
)

GROUPS = Workload(
    "ridge for each of 5,000 groups of 5 to 5,000 rows, 10 columns",
    make_groups,
    [Contender("jaxml", "fit_groups", our_groups), *in_each_layout("a loop of Ridge", ridge_loop)],
    "largest error of coef",
    coefficient_error,
    good_enough=1e-4,
    required=10,
)

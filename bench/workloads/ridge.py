"""Ridge regression: a lam x fold sweep with its refit, and one fit."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, PredefinedSplit

import jaxml
from bench.workload import Contender, Workload, correlated_table, if_installed, in_each_layout
from jaxml.models import linear

LAMS = np.logspace(-2, 4, 50)
FOLDS = 5


def make(scale):
    rng = np.random.default_rng(0)
    X = correlated_table(rng, int(51_200 * scale), 100)
    y = X @ rng.normal(0, 0.3, 100) + rng.normal(size=len(X))
    return X, y.astype(np.float32), rng.permutation(len(X)) % FOLDS


def ours(data, _):
    X, y, folds = data
    return jaxml.sweep(linear, X, y, grid={"lam": LAMS}, cv=folds).mean_scores


def plain_vmap(data, _):
    jax.block_until_ready(jax.vmap(lambda lam: linear.fit(*data[:2], lam=lam))(LAMS))


def grid_search(data, jobs):
    X, y, folds = data
    search = GridSearchCV(
        Ridge(solver="cholesky"),
        {"alpha": LAMS},
        cv=PredefinedSplit(folds),
        scoring="neg_mean_squared_error",
        n_jobs=jobs,
    )
    return -search.fit(X, y).cv_results_["mean_test_score"] / 2


def leave_one_out(data, _):
    RidgeCV(alphas=LAMS).fit(*data[:2])


@jax.jit
def obvious(X, y, folds):
    design = jnp.column_stack([X, jnp.ones(len(X))])
    penalised = jnp.diag(jnp.ones(design.shape[1]).at[-1].set(0))

    def score(lam, fold):
        weighted = design.T * (folds != fold)
        theta = jnp.linalg.solve(weighted @ design + lam * penalised, weighted @ y)
        return jnp.mean((design @ theta - y) ** 2, where=folds == fold) / 2

    by_fold = jax.vmap(score, (None, 0))
    return jax.vmap(by_fold, (0, None))(LAMS, jnp.arange(FOLDS)).mean(axis=1)


def exact_path(X, y, lams):
    X, y = X.astype(np.float64), y.astype(np.float64)
    centred = X - X.mean(axis=0)
    gram, identity = centred.T @ centred, np.eye(X.shape[1])
    coefs = np.array([np.linalg.solve(gram + lam * identity, centred.T @ y) for lam in lams])
    return coefs, y.mean() - coefs @ X.mean(axis=0)


def score_error(data, scores):
    X, y, folds = data
    exact = 0
    for fold in range(FOLDS):
        test = folds == fold
        coefs, intercepts = exact_path(X[~test], y[~test], LAMS)
        exact += ((X[test] @ coefs.T + intercepts - y[test, None]) ** 2).mean(axis=0) / 2 / FOLDS
    return np.abs(scores / exact - 1).max()


def coef_error(data, coef):
    exact = exact_path(*data[:2], [1.0])[0][0]
    return np.abs(coef - exact).max() / np.abs(exact).max()


def one_peer(solver, data, _):
    return Ridge(solver=solver, tol=1e-6).fit(*data[:2]).coef_


def gram_flops(data, _):
    return 2 * data[0].size * data[0].shape[1]


SWEEP = Workload(
    "ridge, 50 lam x 5 folds, 51,200 x 100",
    make,
    [
        Contender("jaxml", "sweep", ours),
        Contender("vmap", "vmap(linear.fit), no folds", plain_vmap),
        Contender("obvious", "vmap of the normal equations", lambda data, _: obvious(*data)),
        *in_each_layout("GridSearchCV", grid_search),
        *(
            Contender("shortcut", f"RidgeCV, leave-one-out, {label}", leave_one_out, n, "RidgeCV")
            for label, n in (("all threads", None), ("one thread", 1))
        ),
        *if_installed(lambda theirs, data, _: theirs.ridge(data, LAMS)),
    ],
    "relative error of scores",
    score_error,
    good_enough=1e-5,
    required=50,
    required_rerun=2,
    flops=gram_flops,
    scales=True,
)

ONE = Workload(
    "one ridge fit, 51,200 x 100",
    make,
    [
        Contender("jaxml", "fit", lambda data, _: linear.fit(*data[:2], lam=1.0).params.coef),
        *(
            Contender("peer", f"Ridge {solver}, {label}", functools.partial(one_peer, solver), n)
            for solver in ("cholesky", "lsqr")
            for label, n in (("all threads", None), ("one thread", 1))
        ),
    ],
    "relative error of coef",
    coef_error,
    good_enough=1e-5,
    required=1,
    flops=gram_flops,
)

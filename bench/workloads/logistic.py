"""Logistic regression: lam x fold sweeps with their refits, one fit, and many small fits."""

import functools
import warnings

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
from scipy.special import expit, softmax
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit

import jaxml
from bench.workload import Contender, Workload, correlated_table, if_installed, in_each_layout
from jaxml.models import logistic

LAMS = np.logspace(4, -1, 20)
FOLDS = 5
GRADIENT = 1e-5
# jaxml's tol is for centred columns of unit size, so it needs a margin to meet the raw target.
TOL = GRADIENT / 2


def make(scale):
    rng = np.random.default_rng(0)
    X = correlated_table(rng, int(51_200 * scale), 100)
    y = rng.random(len(X)) < expit(X @ rng.normal(0, 0.3, 100))
    return X, y.astype(np.int32), rng.permutation(len(X)) % FOLDS


def make_digits(scale):
    X, y = (part[: max(int(1797 * scale), 200)] for part in load_digits(return_X_y=True))
    return (X / 16).astype(np.float32), y, np.random.default_rng(0).permutation(len(X)) % FOLDS


def make_small(scale):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((int(2000 * scale), 200, 8), np.float32)
    scores = np.einsum("snd,sd->sn", X, rng.normal(size=(len(X), 8)))
    return X, (rng.random(scores.shape) < expit(scores)).astype(np.int32)


def largest_gradient(X, y, lam, theta):
    """``theta`` is ``(outputs, d + 1)``, with the intercepts last."""
    X, theta = X.astype(np.float64), np.atleast_2d(theta).astype(np.float64)
    scores = theta[:, :-1] @ X.T + theta[:, -1:]
    if len(theta) == 1:
        residuals = expit(scores) - y
    else:
        residuals = softmax(scores, axis=0) - (np.arange(len(theta))[:, None] == y)
    slopes = np.column_stack([residuals @ X + lam * theta[:, :-1], residuals.sum(axis=1)])
    return np.abs(slopes).max() / len(y)


def sweep_error(data, answer, lams=LAMS):
    X, y, folds = data
    return max(
        largest_gradient(*kept, lam, answer["theta"][place, fold])
        for fold in range(FOLDS)
        for kept in [(X[folds != fold].astype(np.float64), y[folds != fold])]
        for place, lam in enumerate(lams)
    )


def ours(data, _, tol=TOL, lams=LAMS):
    X, y, folds = data
    options = {"tol": tol, "n_classes": int(y.max()) + 1}
    found = jaxml.sweep(
        logistic, X, y, grid={"lam": lams}, cv=folds, options=options, keep_params=True
    )
    coef = found.params.coef.reshape(len(lams), FOLDS, X.shape[1], -1).swapaxes(2, 3)
    intercept = found.params.intercept.reshape(len(lams), FOLDS, -1, 1)
    return {"theta": np.concatenate([coef, intercept], axis=3), "n_iter": found.fit.n_iter}


def plain_vmap(data, _):
    jax.block_until_ready(jax.vmap(lambda lam: logistic.fit(*data[:2], lam=lam, tol=TOL))(LAMS))


def path(solver, data, jobs, lams=LAMS):
    X, y, folds = data
    with warnings.catch_warnings(action="ignore"):
        search = LogisticRegressionCV(
            Cs=1 / lams,
            l1_ratios=(0,),
            cv=PredefinedSplit(folds),
            solver=solver,
            tol=GRADIENT,
            max_iter=1000,
            scoring="neg_log_loss",
            n_jobs=jobs,
            use_legacy_attributes=False,
        ).fit(X, y)
    return {"theta": search.coefs_paths_[:, 0].swapaxes(0, 1)}


def obvious_fit(X, y, weights, lam):
    def objective(theta):
        losses = optax.sigmoid_binary_cross_entropy(X @ theta[:-1] + theta[-1], y)
        return (weights @ losses + lam * theta[:-1] @ theta[:-1] / 2) / weights.sum()

    def step(carry):
        theta, state = carry
        value, grad = optax.value_and_grad_from_state(objective)(theta, state=state)
        move, state = solver.update(grad, state, theta, value=value, grad=grad, value_fn=objective)
        return theta + move, state

    def unfinished(carry):
        count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (count == 0) | ((count < 100) & (jnp.abs(grad).max() > GRADIENT))

    solver, start = optax.lbfgs(), jnp.zeros(X.shape[1] + 1)
    return jax.lax.while_loop(unfinished, step, (start, solver.init(start)))[0]


@jax.jit
def obvious_sweep(X, y, folds):
    weights = (folds != jnp.arange(FOLDS)[:, None]).astype(X.dtype)
    by_fold = jax.vmap(functools.partial(obvious_fit, X, y), (0, None))
    return {"theta": jax.vmap(by_fold, (None, 0))(weights, LAMS)}


def as_theta(fit):
    theta = jnp.concatenate([fit.params.coef, fit.params.intercept[..., None]], axis=-1)
    return {"theta": theta, "n_iter": fit.n_iter}


def peer_fit(solver, X, y):
    # liblinear penalises the intercept; this scaling makes that negligible.
    model = LogisticRegression(solver=solver, tol=GRADIENT, max_iter=1000, intercept_scaling=100)
    return np.append(model.fit(X, y).coef_, model.intercept_)


def peer_fits(solver, X, y):
    return [peer_fit(solver, *one) for one in zip(X, y, strict=True)]


def peer_loop(solver, data, jobs):
    parts = zip(*(np.array_split(x, joblib.effective_n_jobs(jobs)) for x in data), strict=True)
    found = joblib.Parallel(jobs)(joblib.delayed(peer_fits)(solver, *part) for part in parts)
    return {"theta": np.concatenate(found)}


def small_error(data, answer):
    return max(
        largest_gradient(X, y, 1, theta) for X, y, theta in zip(*data, answer["theta"], strict=True)
    )


def one_peer(solver, data, _):
    return {"theta": peer_fit(solver, *data[:2])}


def pass_flops(lanes, data, answer):
    return 4 * data[0].size * lanes * (int(answer["n_iter"]) + 1)


many_fits = jax.jit(jax.vmap(lambda X, y: as_theta(logistic.fit(X, y, lam=1.0, tol=TOL))))
obvious_many = jax.jit(jax.vmap(lambda X, y: {"theta": obvious_fit(X, y, jnp.ones(len(X)), 1)}))
PATHS = [
    peer
    for solver in ("newton-cholesky", "lbfgs")
    for peer in in_each_layout(f"LogisticRegressionCV {solver}", functools.partial(path, solver))
]

SWEEP = Workload(
    "logistic, 20 lam x 5 folds, 51,200 x 100",
    make,
    [
        Contender("jaxml", "sweep", ours),
        Contender("vmap", "vmap(logistic.fit), no folds", plain_vmap),
        Contender("obvious", "vmap of optax.lbfgs", lambda data, _: obvious_sweep(*data)),
        *PATHS,
        *if_installed(lambda theirs, data, _: theirs.logistic(data, LAMS, GRADIENT)),
    ],
    "largest gradient",
    sweep_error,
    good_enough=GRADIENT,
    required=10,
    required_rerun=5,
    flops=functools.partial(pass_flops, len(LAMS) * (FOLDS + 1)),
    scales=True,
)

DIGITS = Workload(
    "softmax on digits, 20 lam x 5 folds, 1,797 x 64",
    make_digits,
    [Contender("jaxml", "sweep", ours), *PATHS],
    "largest gradient",
    sweep_error,
    good_enough=GRADIENT,
    required=None,
)

ONE = Workload(
    "one logistic fit, 51,200 x 100",
    make,
    [
        Contender("jaxml", "fit", lambda d, _: as_theta(logistic.fit(*d[:2], lam=1.0, tol=TOL))),
        *(
            Contender("peer", f"{solver}, {label}", functools.partial(one_peer, solver), threads)
            for solver in ("newton-cholesky", "lbfgs")
            for label, threads in (("all threads", None), ("one thread", 1))
        ),
    ],
    "largest gradient",
    lambda data, answer: largest_gradient(*data[:2], 1, answer["theta"]),
    good_enough=GRADIENT,
    required=1,
    flops=functools.partial(pass_flops, 1),
)

MANY_SMALL = Workload(
    "2,000 logistic fits, 200 x 8 each",
    make_small,
    [
        Contender("jaxml", "jit(vmap(fit))", lambda data, _: many_fits(*data)),
        Contender("obvious", "vmap of optax.lbfgs", lambda data, _: obvious_many(*data)),
        *(
            peer
            for solver in ("liblinear", "newton-cholesky")
            for peer in in_each_layout(f"{solver} loop", functools.partial(peer_loop, solver))
        ),
    ],
    "largest gradient",
    small_error,
    good_enough=GRADIENT,
    required=12,
    flops=lambda data, answer: 2 * data[1].size * 9**2 * int(answer["n_iter"].max()),
)

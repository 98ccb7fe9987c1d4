"""Single fits far from the workloads' shapes, where a cliff would hide.

``python -m bench.shapes WORD`` runs those whose names hold the word.
"""

import functools
import statistics
import sys
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.io import loadmat
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge

from bench.workload import correlated_table
from bench.workloads.kmeans import distortion
from jaxml.models import kmeans, linear, logistic, pca

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


def generated(rows, columns, classes=2, noise=1.0, units=False, dtype=np.float32, *, scale):
    rng = np.random.default_rng(0)
    X = correlated_table(rng, max(int(rows * scale), 100), max(int(columns * scale**0.5), 2))
    scores = X @ rng.normal(0, X.shape[1] ** -0.5, (X.shape[1], classes)).astype(np.float32)
    y = np.argmax(scores + noise * rng.gumbel(size=scores.shape), axis=1)
    if units:
        X = (X + 10) * np.logspace(-2, 4, X.shape[1])
    return X.astype(dtype), np.unique(y, return_inverse=True)[1]


def published(name, *, scale):
    if name.endswith(".csv"):
        table = np.loadtxt(REFERENCE / name, delimiter=";", skiprows=1)
        X, y = table[:, :-1], table[:, -1]
    else:
        arrays = (np.load if name.endswith(".npz") else loadmat)(REFERENCE / name)
        X, y = arrays["X"], arrays["y"].ravel()
    X, y = (part[:: max(round(1 / scale), 1)] for part in (X, y))
    return np.ascontiguousarray(X, np.float32), np.unique(y, return_inverse=True)[1]


def ridge(X, y):
    y = y.astype(X.dtype)

    def ours():
        params = linear.fit(X, y, lam=1.0).params
        return params.coef, params.intercept

    def peer():
        fitted = Ridge(solver="cholesky").fit(X, y)
        return fitted.coef_, fitted.intercept_

    def objective(coef, intercept):
        return np.sum((X @ coef + intercept - y) ** 2) + coef @ coef

    return ours, [peer], objective


def logistic_regression(X, y):
    classes = int(y.max()) + 1

    def ours():
        params = logistic.fit(X, y, lam=1.0, n_classes=classes, tol=1e-5).params
        return params.coef, params.intercept

    def peer(solver):
        fitted = LogisticRegression(solver=solver, tol=1e-5, max_iter=2000).fit(X, y)
        return fitted.coef_.T, fitted.intercept_

    def objective(coef, intercept):
        scores = X @ coef.reshape(X.shape[1], -1) + intercept
        scores = np.pad(scores, ((0, 0), (classes - scores.shape[1], 0)))
        return np.sum(logsumexp(scores, axis=1) - scores[range(len(y)), y]) + np.sum(coef**2) / 2

    solvers = ["lbfgs", *["newton-cholesky"] * (X.shape[1] * (classes - 1) <= 2000)]
    return ours, [functools.partial(peer, solver) for solver in solvers], objective


def clustering(X, _, k=10):
    k = min(k, len(X) // 10)

    def ours():
        return (kmeans.fit(X, k=k, key=jax.random.key(0), restarts=1).params.centroids,)

    def peer():
        return (KMeans(k, n_init=1, random_state=0).fit(X).cluster_centers_,)

    return ours, [peer], lambda centroids: distortion(X, (centroids,))


def components(X, _, k=10):
    k = min(k, *X.shape)

    def ours():
        return (pca.fit(X, k=k).params.variances,)

    def peer():
        return (PCA(k, random_state=0).fit(X).explained_variance_,)

    return ours, [peer], lambda variances: 1 / variances.sum()


def streamed_components(X, _):
    """Beside jaxml's own fit."""
    in_memory, _, objective = components(X, None)
    k = min(10, *X.shape)
    return lambda: (pca.fit_stream(X, k=k).params.variances,), [in_memory], objective


def ridge_head(X, y):
    """A training step through a fit, beside the normal equations in plain JAX."""
    X, y = jnp.asarray(X), jnp.asarray(y, X.dtype)
    hidden = jnp.eye(X.shape[1])

    def with_jaxml(features):
        return linear.predict(linear.fit(features, y, lam=1.0), features)

    def by_hand(features):
        centred = features - features.mean(axis=0)
        coef = jnp.linalg.solve(centred.T @ centred + hidden, centred.T @ y)
        return centred @ coef + y.mean()

    def training_step(head):
        step = jax.jit(jax.grad(lambda W, X: jnp.mean((head(jnp.tanh(X @ W)) - y) ** 2)))
        return lambda: (step(hidden, X),)

    return training_step(with_jaxml), [training_step(by_hand)], np.linalg.norm


ALL = {"ridge": ridge, "logistic": logistic_regression, "kmeans": clustering}
LOGISTIC = {"logistic": logistic_regression}
SHAPES = {
    "100 x 10": (generated, (100, 10), ALL),
    "5,000,000 x 10": (generated, (5_000_000, 10), ALL),
    "200,000 x 2": (generated, (200_000, 2), ALL),
    "2,000 x 5,000": (generated, (2000, 5000), ALL),
    "20,000 x 50, 100 classes": (generated, (20_000, 50, 100), LOGISTIC),
    "50,000 x 16, k = 1,000": (
        generated,
        (50_000, 16),
        {"kmeans": functools.partial(clustering, k=1000)},
    ),
    "50,000 x 50, unscaled": (generated, (50_000, 50, 2, 1.0, True), ALL),
    "50,000 x 50, nearly separable": (generated, (50_000, 50, 2, 0.003), LOGISTIC),
    "50,000 x 50, float64": (generated, (50_000, 50, 2, 1.0, False, np.float64), ALL),
    "51,200 x 100": (generated, (51_200, 100), {"pca": components}),
    "200 x 3,000, beside pca.fit": (generated, (200, 3000), {"stream": streamed_components}),
    "100 x 32, beside plain JAX": (generated, (100, 32), {"head": ridge_head}),
    "10,000 x 128, beside plain JAX": (generated, (10_000, 128), {"head": ridge_head}),
    "digits, 5,000 x 400": (published, ("coursera/ex3data1.npz",), ALL),
    "spam, 4,000 x 1,899": (published, ("coursera/spamTrain.mat",), ALL),
    "red wine, 1,599 x 11": (published, ("uci/winequality-red.csv",), ALL),
}


def timed(job, objective):
    """The median warm time, and the answer's objective in float64."""
    time.sleep(0.2)  # The last contender's threads stop spinning.
    answer, seconds = jax.device_get(job()), []
    while len(seconds) < 50 and sum(seconds) < 0.5:
        start = time.perf_counter()
        jax.device_get(job())
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), objective(*(np.float64(part) for part in answer))


def section(scale, word=""):
    yield "One fit beside scikit-learn's fastest solver that is within 0.1% of its best objective"
    for title, (make, arguments, models) in SHAPES.items():
        models = {name: job for name, job in models.items() if word in f"{title} {name}"}
        if not models or (make is published and not REFERENCE.is_dir()):
            continue
        X, y = make(*arguments, scale=scale)
        for name, contest in models.items():
            ours, peers, objective = contest(X, y)
            with jax.enable_x64(X.dtype == np.float64):
                seconds, value = timed(ours, objective)
            with warnings.catch_warnings(action="ignore"):
                theirs = [timed(peer, objective) for peer in peers]
            best = min(value for _, value in theirs)
            peer_seconds, peer_value = min(each for each in theirs if each[1] <= 1.001 * best)
            yield (
                f"{title:<30} {name:<9} {seconds:9.3g} s {peer_seconds:9.3g} s "
                f"{peer_seconds / seconds:6.1f}x  objective {value / peer_value - 1:+.3%}"
            )


if __name__ == "__main__":
    for line in section(1, *sys.argv[1:]):
        print(line, flush=True)

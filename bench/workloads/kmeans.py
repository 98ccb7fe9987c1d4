"""k-means with restarts, seeding included. Each run has a new seed, and errors are averaged."""

import functools

import faiss
import jax
import jax.numpy as jnp
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import pairwise_distances_argmin_min

from bench.workload import Contender, Workload, if_installed
from jaxml.models import kmeans

K = 64


def make(scale):
    rng = np.random.default_rng(0)
    centres, rows = rng.normal(size=(K, 32)), int(102_400 * scale)
    return (centres[rng.integers(K, size=rows)] + rng.normal(size=(rows, 32))).astype(np.float32)


def ours(k, restarts, X, seed):
    fit = kmeans.fit(X, k=k, key=jax.random.key(seed), restarts=restarts)
    return fit.params.centroids, fit.n_iter


def scikit_learn(algorithm, k, restarts, X, seed):
    model = KMeans(k, n_init=restarts, algorithm=algorithm, random_state=seed)
    return (model.fit(X).cluster_centers_,)


def faiss_on_all_rows(iterations, k, restarts, X, seed):
    model = faiss.Kmeans(
        X.shape[1],
        k,
        niter=iterations,
        nredo=restarts,
        seed=seed,
        min_points_per_centroid=1,
        max_points_per_centroid=len(X),
    )
    model.train(X)
    return (model.centroids,)


@jax.jit
def obvious(X, seed):
    def distances(centroids):
        return (X * X).sum(1)[:, None] - 2 * X @ centroids.T + (centroids * centroids).sum(1)

    def add_seed(gaps, key):
        chosen = jax.random.choice(key, X, p=gaps / gaps.sum())
        return jnp.minimum(gaps, ((X - chosen) ** 2).sum(1)), chosen

    def step(carry):
        members = jax.nn.one_hot(distances(carry[0]).argmin(1), K)
        moved = members.T @ X / jnp.maximum(members.sum(0), 1)[:, None]
        return moved, ((moved - carry[0]) ** 2).sum(), carry[2] + 1

    def restart(key):
        _, start = jax.lax.scan(add_seed, jnp.full(len(X), 1e9), jax.random.split(key, K))
        tol = 1e-4 * X.var(0).mean()
        end = jax.lax.while_loop(lambda c: (c[1] > tol) & (c[2] < 300), step, (start, jnp.inf, 0))
        return end[0], distances(end[0]).min(1).mean()

    centroids, losses = jax.vmap(restart)(jax.random.split(jax.random.key(seed), 8))
    return (centroids[losses.argmin()],)


def distortion(X, answer):
    _, gaps = pairwise_distances_argmin_min(X.astype(np.float64), answer[0].astype(np.float64))
    return np.mean(gaps**2)


def contenders(k, restarts):
    return [
        Contender("jaxml", "fit", functools.partial(ours, k, restarts)),
        *(
            Contender(
                "peer",
                f"KMeans {way}, {label}",
                functools.partial(scikit_learn, way, k, restarts),
                n,
            )
            for way in ("lloyd", "elkan")
            for label, n in (("all threads", None), ("one thread", 1))
        ),
        *(
            Contender(
                "peer", name, functools.partial(faiss_on_all_rows, n, k, restarts), None, name
            )
            for name, n in (("faiss, to convergence", 300), ("faiss, its default 25 steps", 25))
        ),
    ]


def full_pass_flops(X, answer):
    return 2 * X.size * K * (int(answer[1]) + 1)


QUALITY = {"error_name": "mean distortion", "error": distortion, "good_enough": 0}

RESTARTS = Workload(
    "k-means, 8 restarts, k = 64, 102,400 x 32",
    make,
    [
        *contenders(K, 8),
        Contender("obvious", "vmap of k-means++ and Lloyd", obvious),
        *if_installed(lambda theirs, X, seed: theirs.kmeans(X, seed, K, 8)),
    ],
    **QUALITY,
    required=4,
    required_rerun=3,
    flops=full_pass_flops,
    scales=True,
)

ONE = Workload(
    "one k-means run, k = 64, 102,400 x 32",
    make,
    contenders(K, 1),
    **QUALITY,
    required=1,
    flops=full_pass_flops,
)

DIGITS = Workload(
    "k-means on digits, 64 restarts, k = 10, 1,797 x 64",
    lambda scale: load_digits().data[: max(int(1797 * scale), 200)].astype(np.float32),
    contenders(10, 64),
    **QUALITY,
    required=None,
)

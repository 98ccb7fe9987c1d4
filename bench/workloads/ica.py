"""Unmixing flat and peaked sources."""

import functools

import jax
import numpy as np
from sklearn.decomposition import FastICA

from bench.workload import Contender, Workload
from jaxml.models import ica

SOURCES = 16


def make(scale):
    rng = np.random.default_rng(0)
    shape = (int(204_800 * scale), SOURCES // 2)
    sources = np.hstack([rng.laplace(0, 0.5**0.5, shape), rng.uniform(-(3**0.5), 3**0.5, shape)])
    mixing = np.random.default_rng(1).normal(size=(SOURCES, SOURCES))
    return (sources @ mixing.T).astype(np.float32), mixing


def ours(data, seed):
    return ica.fit(data[0], key=jax.random.key(seed)).params.unmixing


def scikit_learn(solver, data, seed):
    return FastICA(whiten_solver=solver, random_state=seed).fit(data[0]).components_


def leakage(data, unmixing):
    """Amari's index: how much of the other sources each one still holds."""
    gains = np.abs(np.float64(unmixing) @ data[1])
    return np.mean(gains.sum(axis=1) / gains.max(axis=1) - 1) / (SOURCES - 1)


ONE = Workload(
    f"ICA, 204,800 x {SOURCES}",
    make,
    [
        Contender("jaxml", "fit", ours),
        *(
            Contender(
                "peer",
                f"FastICA {solver}, {label}",
                functools.partial(scikit_learn, solver),
                threads,
            )
            for solver in ("eigh", "svd")
            for label, threads in (("all threads", None), ("one thread", 1))
        ),
    ],
    "leakage",
    leakage,
    good_enough=0,
    required=1,
    # The two stop at slightly different places near one optimum, which is not quite the truth.
    margin=2e-5,
)

"""A Gaussian mixture with restarts. Each run has a new seed, and errors are averaged."""

import jax
import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.mixture import GaussianMixture

from bench.workload import Contender, Workload
from jaxml.models import mixture

K = 16
COLUMNS = 16
STARTS = 8


def make(scale):
    """Components that overlap, each with a covariance of its own."""
    rng = np.random.default_rng(0)
    means = rng.normal(0, 1.5, (K, COLUMNS))
    roots = np.eye(COLUMNS) / 2 + rng.normal(size=(K, COLUMNS, COLUMNS)) / COLUMNS**0.5
    labels = rng.integers(K, size=int(51_200 * scale))
    noise = np.einsum("nde,ne->nd", roots[labels], rng.normal(size=(len(labels), COLUMNS)))
    return (means[labels] + noise).astype(np.float32)


def ours(X, seed):
    params = mixture.fit(X, k=K, key=jax.random.key(seed), restarts=STARTS).params
    return params.proportions, params.means, params.covariances


def scikit_learn(X, seed):
    model = GaussianMixture(K, n_init=STARTS, random_state=seed).fit(X)
    return model.weights_, model.means_, model.covariances_


def mean_surprise(X, answer):
    parts = zip(*(np.float64(part) for part in answer), strict=True)
    joint = [np.log(share) + multivariate_normal(*shape).logpdf(X) for share, *shape in parts]
    return -logsumexp(joint, axis=0).mean()


RESTARTS = Workload(
    f"Gaussian mixture, {STARTS} restarts, k = {K}, 51,200 x {COLUMNS}",
    make,
    [
        Contender("jaxml", "fit", ours),
        Contender("peer", "GaussianMixture, all threads", scikit_learn),
        Contender("peer", "GaussianMixture, one thread", scikit_learn, threads=1),
    ],
    "mean of -log p",
    mean_surprise,
    good_enough=0,
    required=4,
    scales=True,
)

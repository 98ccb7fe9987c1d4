"""A 400-64-10 ReLU network trained by Adam. Each run has a new seed, and errors are averaged."""

import functools
import warnings

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
from scipy.special import log_softmax
from sklearn.neural_network import MLPClassifier

from bench.workload import Contender, Workload
from jaxml.models import mlp

LAMS = np.logspace(-2, 2, 16)
SIZES = (400, 64, 10)
BATCH, EPOCHS, RATE = 128, 3, 1e-3


def make(lams, scale):
    """Pixel-like rows: noisy copies of three templates for each class."""
    rng = np.random.default_rng(0)
    template = rng.integers(30, size=max(int(20_480 * scale), BATCH))
    X = rng.normal(0, 0.15, (30, 400))[template] + rng.normal(size=(len(template), 400))
    return np.clip(X / 2, 0, 1).astype(np.float32), template % 10, lams


@jax.jit
def our_lanes(X, y, lams, key):
    options = {"hidden": SIZES[1:2], "activation": "relu", "n_classes": 10, "key": key}
    options |= {"batch_size": BATCH, "max_iter": EPOCHS, "learning_rate": RATE}
    fits = jax.vmap(lambda lam: mlp.fit(X, y, lam=lam, **options))(lams)
    return jax.tree.leaves(fits.params)


def peer_fit(X, y, lam, seed):
    # MLPClassifier divides alpha by the batch's rows, and jaxml divides lam by all of them.
    options = {"batch_size": BATCH, "max_iter": EPOCHS, "learning_rate_init": RATE}
    model = MLPClassifier(SIZES[1:2], alpha=lam * BATCH / len(X), random_state=seed, **options)
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y)
    return [x for layer in zip(model.coefs_, model.intercepts_, strict=True) for x in layer]


def peer(jobs, data, seed):
    X, y, lams = data
    fits = joblib.Parallel(jobs)(joblib.delayed(peer_fit)(X, y, lam, seed) for lam in lams)
    return [np.stack(leaves) for leaves in zip(*fits, strict=True)]


@jax.jit
def obvious(X, y, lams, key):
    adam, keys = optax.adam(RATE), jax.random.split(key, EPOCHS + 2)
    draw = jax.nn.initializers.glorot_uniform()
    start = [draw(keys[0], SIZES[:2]), jnp.zeros(64), draw(keys[1], SIZES[1:]), jnp.zeros(10)]
    orders = jax.vmap(lambda key: jax.random.permutation(key, len(X)))(keys[2:])
    batches = orders[:, : len(X) // BATCH * BATCH].reshape(-1, BATCH)

    def loss(params, lam, batch):
        W, b, V, c = params
        scores = jax.nn.relu(X[batch] @ W + b) @ V + c
        fit = optax.softmax_cross_entropy_with_integer_labels(scores, y[batch]).mean()
        return fit + lam * (jnp.sum(W * W) + jnp.sum(V * V)) / (2 * len(X))

    def train(lam):
        def step(carry, batch):
            moves, state = adam.update(jax.grad(loss)(carry[0], lam, batch), carry[1])
            return (optax.apply_updates(carry[0], moves), state), None

        return jax.lax.scan(step, (start, adam.init(start)), batches)[0][0]

    return jax.vmap(train)(lams)


def objective(data, answer):
    X, y, lams = data

    def one(lam, *leaves):
        W, b, V, c = (leaf.astype(np.float64) for leaf in leaves)
        logs = log_softmax(np.maximum(X @ W + b, 0) @ V + c, axis=1)[np.arange(len(y)), y]
        return lam * (np.sum(W * W) + np.sum(V * V)) / (2 * len(X)) - logs.mean()

    return np.mean([one(*lane) for lane in zip(lams, *answer, strict=True)])


def flops(data, _):
    return EPOCHS * len(data[0]) * len(data[2]) * (4 * 400 * 64 + 6 * 64 * 10)


def seeded(function):
    return lambda data, seed: function(*data, jax.random.key(seed))


CONTENDERS = [
    Contender("jaxml", "jit(vmap(fit))", seeded(our_lanes)),
    Contender("obvious", "vmap of optax.adam", seeded(obvious)),
    Contender("peer", "MLPClassifier, n_jobs=-1", functools.partial(peer, -1), threads=1),
    Contender("peer", "MLPClassifier, all threads", functools.partial(peer, None)),
    Contender("peer", "MLPClassifier, one thread", functools.partial(peer, None), threads=1),
]
QUALITY = {"error_name": "mean objective", "error": objective, "good_enough": 0, "flops": flops}

SWEEP = Workload(
    "network 400-64-10, 16 lam, 3 epochs of 20,480 rows",
    functools.partial(make, LAMS),
    CONTENDERS,
    **QUALITY,
    required=2.5,
)

ONE = Workload(
    "one network 400-64-10, 3 epochs of 20,480 rows",
    functools.partial(make, np.ones(1)),
    CONTENDERS,
    **QUALITY,
    required=1,
)

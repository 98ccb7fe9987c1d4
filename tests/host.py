"""One of two processes, for test_hosts: ``python -m tests.host address number folder job``."""

import sys

import jax
import numpy as np

import jaxml
from jaxml.models import kmeans, linear, logistic, mlp
from tests.cases import NAMED

# The first process has fewer rows than the second, and neither's divide among its devices.
PARTS = [np.s_[:19], np.s_[19:]]


def mean_and_gradient():
    return jaxml.parallel.value_and_grad(lambda w, X, y: (X @ w - y) ** 2)


def answers(X, y, weights):
    key = jax.random.key(0)
    fits = [
        linear.fit(X, y, weights=weights, lam=1),
        logistic.fit(X, y, weights=weights, lam=1),
        mlp.fit(X, y, weights=weights, lam=3, hidden=(), key=key, tol=1e-6),
        kmeans.fit(X, weights=weights, k=2, restarts=1, key=key),
    ]
    return (mean_and_gradient()(np.ones(3), X, y, weights), *(fit.params for fit in fits))


def main(address, number, folder, job):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_disable_most_optimizations", True)
    jax.distributed.initialize(
        address, 2, int(number), coordinator_bind_address=address, heartbeat_timeout_seconds=10
    )
    X, y = (x[PARTS[int(number)]] for x in NAMED["logistic"].data())
    rows = jaxml.parallel.shard(X, y)
    if job == "fit":
        found = answers(*rows)
        X[3, 1] = np.nan if number == "1" else 0
        X, y, weights = jaxml.parallel.shard(X, y)
        try:
            linear.fit(X, y, weights=weights, lam=1)
        except ValueError as error:
            jaxml.save(f"{folder}/{number}.npz", (found, str(error)))
        return
    step = mean_and_gradient()
    step(np.ones(3), *rows)
    print("stepping", flush=True)
    while True:
        step(np.ones(3), *rows)


if __name__ == "__main__":
    main(*sys.argv[1:])

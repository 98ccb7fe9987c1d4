"""Long jobs for test_checkpoint: ``python -m tests.jobs name path``."""

import signal
import sys

import jax
import numpy as np

import jaxml
from jaxml.models import kmeans, linear, logistic
from jaxml.storage.checkpoint import Checkpoint
from tests.cases import NAMED

X, y = NAMED["logistic"].data()


def stream(X, y):
    return lambda: ((np.tile(X, (500, 1)) * (1 + i / 9), np.tile(y, 500)) for i in range(9))


def sweep(checkpoint, X=X, y=y, change=0):
    grid = {"lam": np.linspace(change, 9, 1000)}
    return jaxml.sweep(linear, X, y, grid=grid, keep_params=True, checkpoint=checkpoint)


def sgd(checkpoint, X=X, y=y, change=0):
    start = logistic.Params(np.zeros(3), 0.0)
    options = {"method": "adam", "schedule": "plateau", "window": 7, "key": jax.random.key(change)}
    return jaxml.sgd.fit(logistic, start, X, y, learning_rate=0.1, checkpoint=checkpoint, **options)


def linear_stream(checkpoint, X=X, y=y, change=0):
    return linear.fit_stream(stream(X, y)(), fit_intercept=not change, checkpoint=checkpoint)


def logistic_stream(checkpoint, X=X, y=y, change=0):
    options = {"key": jax.random.key(0), "max_iter": 2, "lam": change, "batch_size": 1024}
    return logistic.fit_stream(stream(X, y), checkpoint=checkpoint, **options)


def kmeans_stream(checkpoint, X=X, y=y, change=0):
    return kmeans.fit_stream(stream(X, y), init=np.eye(3) + change, tol=0.01, checkpoint=checkpoint)


JOBS = {job.__name__: job for job in (sweep, sgd, linear_stream, logistic_stream, kmeans_stream)}


def main(name, path, optimised):
    record = Checkpoint.record

    def record_and_wait(self, progress):
        record(self, progress)
        print("recorded", flush=True)
        sys.stdin.readline()

    jax.config.update("jax_disable_most_optimizations", optimised != "True")
    # A test runner in the background ignores Ctrl-C, and so would its child.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Checkpoint.record = record_and_wait
    JOBS[name](path)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What a script that runs once pays: the import, and each model's first fit."""

import os
import subprocess
import sys
import tempfile
import time

CATEGORIES = {"n_categories": 2}
OPTIONS = {
    "linear": {},
    "logistic": {"lam": 1.0},
    "kmeans": {"k": 8, "key": None},
    "mlp": {"key": None, "lam": 10.0},
    "svm": {},
    "pca": {"k": 2},
    "tree": {"max_depth": 6},
    "knn": {},
    "lwr": {"k": 50},
    "landmarks": {"sigma": 1.0},
    "cbr": {"similarity": None},
    "gaussian_nb": {},
    "multinomial_nb": {},
    "bernoulli_nb": {},
    "categorical_nb": CATEGORIES,
    "mixed_nb": {"n_categories": (2,) * 5 + (0,) * 5},
    "find_s": CATEGORIES,
    "version_space": CATEGORIES,
    "disjunction": CATEGORIES,
    "q_learning": {"key": None},
}
LAZY = ("knn", "lwr", "cbr")


def first_fit(name):
    """Seconds to import JAX, to import jaxml, and to fit 1,000 x 10."""
    marks = [time.perf_counter()]
    import jax
    import numpy as np

    marks.append(time.perf_counter())
    from jaxml import models

    marks.append(time.perf_counter())
    model, options = getattr(models, name), OPTIONS[name]
    X = np.random.default_rng(0).random((1000, 10), np.float32)
    X = np.round(X) if "n_categories" in options else X
    y = X[:, 0] > 0.5 if options is CATEGORIES else X[:, 0] + X[:, 1] * X[:, 2] > 0.75
    made = {"key": lambda: jax.random.key(0), "similarity": models.cbr.Near}
    options = {option: made[option]() if x is None else x for option, x in options.items()}
    if name == "q_learning":
        fit = model.train(model.grid_world(["S..", ".H.", "..G"]), **options)
    else:
        fit = model.fit(*([X] if name in ("kmeans", "pca", "landmarks") else [X, y]), **options)
    jax.block_until_ready(model.predict(fit.params, X) if name in LAZY else fit)
    return np.diff([*marks, time.perf_counter()])


def section(scale):
    yield "Seconds in a new process, on 1,000 x 10; lazy models also predict"
    yield "model           import jax  import jaxml  first fit  from the persistent cache"
    for name in list(OPTIONS)[: max(int(scale * len(OPTIONS)), 1)]:
        with tempfile.TemporaryDirectory() as folder:
            cache = {
                "JAX_COMPILATION_CACHE_DIR": folder,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            command = [sys.executable, "-m", "bench.first_call", name]
            cold, cached = (
                subprocess.check_output(command, env=os.environ | cache, text=True).split()
                for _ in range(2)
            )
        yield f"{name:<15} {cold[0]:>10} {cold[1]:>13} {cold[2]:>10} {cached[2]:>26}"


if __name__ == "__main__":
    print(*(f"{seconds:.2f}" for seconds in first_fit(sys.argv[1])))

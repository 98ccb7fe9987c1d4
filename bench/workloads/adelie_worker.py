"""adelie's paths, in an interpreter of its own, since it needs NumPy 1.

It reads a file's name from each line, fits the paths that the file asks for, and writes them back.
"""

import functools
import sys

import adelie
import numpy as np

load = functools.cache(lambda name: dict(np.load(name)))


def paths(X, y, folds, l1s, binomial, threads, tol):
    """Each fold's parameters, shape (l1s, folds, d + 1). It is spared the refit."""
    found = []
    for fold in range(folds.max() + 1):
        kept = folds != fold
        family = adelie.glm.binomial if binomial else adelie.glm.gaussian
        state = adelie.grpnet(
            X,
            family(y, weights=(kept / kept.sum()).astype(X.dtype)),
            lmda_path=(l1s / kept.sum()).astype(X.dtype),
            tol=float(tol),
            irls_tol=float(tol),
            early_exit=False,
            progress_bar=False,
            n_threads=int(threads),
        )
        found.append(np.column_stack([state.betas.toarray(), state.intercepts]))
    return np.stack(found, axis=1)


for line in sys.stdin:
    name = line.strip()
    np.save(name + ".npy", paths(**load(name)))
    print(flush=True)

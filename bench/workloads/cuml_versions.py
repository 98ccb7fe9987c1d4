"""The main workloads in cuML, which fits one model at a time. Each fold is sent over once."""

import cuml
import cupy
import numpy as np


def each_fold(data):
    X, y, folds = map(cupy.asarray, data)
    for fold in range(int(folds.max()) + 1):
        test = folds == fold
        yield (X[~test], y[~test]), (X[test], y[test])


def ridge(data, lams):
    errors = [
        [float(((cuml.Ridge(alpha=lam).fit(*kept).predict(X) - y) ** 2).mean()) for lam in lams]
        for kept, (X, y) in each_fold(data)
    ]
    return np.mean(errors, axis=0) / 2


def logistic(data, lams, tol):
    def theta(kept, lam):
        fitted = cuml.LogisticRegression(C=1 / lam, tol=tol, output_type="numpy").fit(*kept)
        return np.append(fitted.coef_, fitted.intercept_)

    paths = [[theta(kept, lam) for lam in lams] for kept, _ in each_fold(data)]
    return {"theta": np.swapaxes(paths, 0, 1)}


def kmeans(X, seed, k, restarts):
    model = cuml.KMeans(n_clusters=k, n_init=restarts, random_state=seed, output_type="numpy")
    return (model.fit(X).cluster_centers_,)

"""Sweeps whose checkpoints a release wrote, each stopped after its first chunk.

``models.json`` has that release's digest of each model, and whether it stratified its folds.
"""

import numpy as np

import jaxml
from jaxml.models import linear, logistic
from jaxml.preprocessing import scale

X = np.sin(np.arange(120.0).reshape(40, 3) ** 2).astype(np.float32)
Y = X[:, 0] + X[:, 1] ** 2


def ridge(checkpoint):
    grid = {"lam": np.arange(1, 121) / 8}
    return jaxml.sweep(linear, X, Y, grid=grid, keep_params=True, checkpoint=checkpoint)


def chain(checkpoint):
    model = jaxml.pipeline(scale, logistic)
    grid = {"scale.by": ["std", "range"], "logistic.lam": [1.0, 10.0]}
    return jaxml.sweep(model, X, Y > 0.5, grid=grid, metric="accuracy", checkpoint=checkpoint)


SWEEPS = {"ridge": ridge, "chain": chain}

"""Streams whose checkpoints, beside this file, the first release wrote. Never write them again."""

import numpy as np

from jaxml.models import linear

# Whether each has an intercept. The first two were interrupted after one chunk of three.
JOBS = {"centred": True, "uncentred": False, "finished": True}


def fit(name, checkpoint):
    # Whole numbers from a formula, so that the rows are the same everywhere.
    cells = np.arange(140_000)[:, None] * np.array([3, 5, 7, 11, 13, 17, 19, 23, 29])
    cells = np.float32(cells % [31, 37, 41, 43, 47, 53, 59, 61, 67])
    X = cells[:, :2]
    y = cells[:, 2:] + X[:, :1] - 2 * X[:, 1:]
    return linear.fit_stream(X, y, lam=1, fit_intercept=JOBS[name], checkpoint=checkpoint)

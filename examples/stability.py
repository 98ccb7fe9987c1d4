"""Stability selection: keep the columns that the lasso chooses in most resamples."""

import jax
import numpy as np

import jaxml
from jaxml.models import linear

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 60))
y = X[:, :4] @ [1.0, -0.8, 0.7, 0.6] + rng.normal(size=200)
lasso = {"l1": 20.0}

once = linear.fit(X, y, **lasso).params.coef
is_chosen = jaxml.bootstrap(
    linear, X, y, key=jax.random.key(0), options=lasso, statistic=lambda params: params.coef != 0
)
stable = np.flatnonzero(is_chosen.mean > 0.9)

print(f"Four columns matter. One lasso keeps {np.count_nonzero(once)}.")
print(f"Nine resamples in ten keep {len(stable)}: the columns {stable.tolist()}.")

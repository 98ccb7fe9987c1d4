"""Handwritten digits: a lam x fold sweep, k-means restarts, and a hand-derived gradient."""

import time

import jax
import matplotlib.pyplot as plt
import numpy as np
from jax.flatten_util import ravel_pytree
from sklearn.datasets import load_digits

import jaxml
from jaxml import plot
from jaxml.models import kmeans, logistic


def timed(title, job):
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = jax.block_until_ready(job())
        seconds.append(time.perf_counter() - start)
    print(f"\n{title}: {seconds[1]:.3g} s (the first call, which compiles, {seconds[0]:.3g} s)")
    return result


X, y = load_digits(return_X_y=True)
X = X / 16
print(f"{len(X):,} digits of {X.shape[1]} pixels, on {jax.devices()[0].device_kind}")

found = timed(
    "Softmax regression, 11 lam x 5 folds",
    lambda: jaxml.sweep(
        logistic,
        X,
        y,
        grid={"lam": np.logspace(-2, 3, 11)},
        options={"n_classes": 10},
        metric="accuracy",
    ),
)
print(found)

groups = timed(
    "k-means, k = 10, 64 restarts",
    lambda: kmeans.fit(X, k=10, key=jax.random.key(0), restarts=64),
)
members = np.eye(10)[kmeans.predict(groups.params, X)].T @ np.eye(10)[y]
print(f"distortion {groups.loss:.4f}; the median restart's is", end=" ")
print(f"{np.median(groups.info['restart_losses']):.4f}")
print(f"{members.max(axis=1).sum() / len(X):.1%} of rows are their cluster's commonest digit")

# At the optimum both gradients are zero, so compare them half way there.
params = jax.tree.map(lambda leaf: leaf / 2, found.fit.params)
by_hand = timed("Hand-derived gradient", lambda: logistic.gradient(params, X, y, lam=1.0))
by_jax = jax.grad(logistic.loss)(params, X, y, lam=1.0)
by_hand, by_jax = (ravel_pytree(gradient)[0] for gradient in (by_hand, by_jax))
print(f"its largest entry is {abs(by_hand).max():.2g}", end=", ")
print(f"and it differs from jax.grad by at most {abs(by_hand - by_jax).max():.2g}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot.validation_curve(found, ax=left).set_title("Softmax regression: 11 lam x 5 folds")
plot.clusters(groups.params, X, ax=right).set_title("k-means: the best of 64 restarts")
figure.savefig("demo.png")
print("\nThe pictures are in demo.png.")

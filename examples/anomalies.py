"""Learn what healthy servers look like, and flag the others. BIC picks how many kinds there are."""

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxml.models import mixture

rng = np.random.default_rng(0)
usual = np.array([[10, 25], [18, 14], [27, 22]])


def healthy(count):
    return usual[rng.integers(3, size=count)] + rng.normal(size=(count, 2)) @ [[2, 1], [0, 1.2]]


X = healthy(1500)
checked = np.vstack([healthy(480), rng.uniform(0, 38, (20, 2))])
is_faulty = np.arange(500) >= 480

counts = range(1, 6)
fits = [mixture.fit(X, k=5, n_active=count, key=jax.random.key(0)) for count in counts]
best = np.argmin([mixture.bic(fit, X) for fit in fits])
threshold = mixture.anomaly_threshold(fits[best], checked, is_faulty)
print(f"BIC picks {counts[best]} components. The best threshold has an F1 of {threshold.f1:.2f}")

grid = np.mgrid[0:38:200j, 0:38:200j]
heights = mixture.log_density(fits[best], grid.reshape(2, -1).T).reshape(200, 200)
plt.contour(*grid, heights, [threshold.log_density], colors="black")
plt.scatter(*checked[~is_faulty].T, s=8, label="healthy")
plt.scatter(*checked[is_faulty].T, marker="x", label="faulty")
plt.gca().set(xlabel="latency, ms", ylabel="throughput, MB/s", title="Outside a line is flagged")
plt.legend()
plt.savefig("anomalies.png")
print("The picture is in anomalies.png.")

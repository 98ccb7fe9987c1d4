"""Search C and the Gaussian kernel's width for two interlocking moons, and draw the outcome."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

import jaxml
from jaxml import plot
from jaxml.models import svm

X, y = make_moons(600, noise=0.25, random_state=0)
grid = {"C": np.logspace(-1, 2, 4), "sigma": [0.03, 0.1, 0.3, 1, 3]}
found = jaxml.sweep(svm, X, y, grid=grid, metric="accuracy")
print(found)
print(f"The winner rests on {found.fit.info['support'].sum()} support vectors.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
plot.heat_map(found, ax=left)
plot.boundary(svm, found.fit.params, X, y, ax=right)
figure.savefig("svm_grid.png")
print("The pictures are in svm_grid.png.")

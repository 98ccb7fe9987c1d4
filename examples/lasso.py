"""Which measurements predict the course of diabetes? A lasso path, and where to stop on it."""

import numpy as np
from sklearn.datasets import load_diabetes

import jaxml
from jaxml import experiment, plot
from jaxml.models import linear
from jaxml.preprocessing import scale

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = jaxml.pipeline(scale, linear)
l1s = experiment.l1_grid(model, X, y)
found = jaxml.sweep(model, X, y, grid={"linear.l1": l1s}, cv=10, refit=False)

for name, choice in (
    ("The best", found.best),
    ("The simplest as good", found.one_standard_error()),
):
    fit = model.fit(X, y, **choice)
    print(f"{name} keeps {np.count_nonzero(fit.params.steps['linear'].coef)} columns.")
print(fit)
plot.path(experiment.l1_path(model, X, y, l1=l1s)).figure.savefig("lasso.png")

"""One fit of each model, with each of its sizes in turn made ten times larger.

``python -m bench.axes WORD`` runs the models whose names hold the word.
"""

import dataclasses
import functools
import sys
import timeit
import warnings

import jax
import numpy as np

from jaxml import models

KEY = jax.random.key(0)
CATEGORIES = 4
# Ten times a size may take twelve times as long, to the power at which the job itself grows.
MOST_GROWTH = 12


@dataclasses.dataclass(frozen=True)
class Job:
    """A fit, followed by a prediction of its own rows if it ``asks``.

    Attributes:
        cells, target: What the table holds, and what ``y`` does.
        sizes: Beside the rows and columns: ``targets``, or options that are counts.
        powers: The power of a size at which the work must grow, where that is above 1.
    """

    model: str
    target: str | None
    sizes: dict = dataclasses.field(default_factory=dict)
    options: dict = dataclasses.field(default_factory=dict)
    powers: dict = dataclasses.field(default_factory=dict)
    cells: str = "numbers"
    asks: bool = False

    @property
    def base(self):
        return {"rows": 5000, "columns": 8} | self.sizes

    @property
    def compares_pairs(self):
        return self.powers.get("rows", 1) > 1

    def data(self, rows, columns, n_classes=2, targets=1, **counts):
        rng = np.random.default_rng(0)
        X = rng.standard_normal((rows, columns), np.float32)
        outputs = n_classes if self.target == "labels" else targets
        scores = X @ rng.normal(0, columns**-0.5, (columns, outputs)).astype(np.float32)
        noisy = scores + rng.standard_normal(scores.shape, np.float32)
        if self.cells == "categories":
            X = np.clip(np.floor(X + CATEGORIES / 2), 0, CATEGORIES - 1)
        if self.cells == "counts":
            X = np.floor(np.abs(X))
        if self.cells == "sources":
            X = X**3 + np.roll(X**3, 1, axis=1) / 2
        if self.cells == "pairs":
            X = rng.integers([counts["n_users"], counts["n_items"]], size=(rows, 2), dtype=np.int32)
        if self.cells == "log":
            X = rng.integers([counts["n_states"], 4, 2, counts["n_states"]], size=(rows, 4))
        y = {
            "labels": noisy.argmax(axis=1).astype(np.int32),
            "values": noisy if targets > 1 else noisy[:, 0],
            "amounts": np.exp(noisy[:, 0] / 2),
            "concept": (X[:, 0] == 1).astype(np.int32),
        }
        return (X,) if self.target is None else (X, y[self.target])

    def run(self, sizes, *data):
        model = getattr(models, self.model)
        counts = {
            name: n for name, n in sizes.items() if name not in ("rows", "columns", "targets")
        }
        fit = model.fit(*data, **counts, **self.options)
        if self.asks:
            return (getattr(model, "predict", None) or model.transform)(fit.params, data[0])
        return fit


CLASSES = {"n_classes": 3}
SEEDED = {"key": KEY}
GRAM = {"columns": 2}
PAIRS = {"rows": 2}
FEW_ROWS = {"rows": 500}
CATEGORICAL = {"options": {"n_categories": CATEGORIES}, "cells": "categories"}
JOBS = {
    "ridge": Job("linear", "values", {"targets": 3}, {"lam": 1.0}, GRAM),
    "lasso": Job("linear", "values", {"targets": 3}, {"l1": 10.0}, GRAM),
    "logistic": Job("logistic", "labels", CLASSES, {"lam": 1.0}),
    "poisson": Job("glm", "amounts", {}, {"lam": 1.0}, GRAM),
    "network": Job("mlp", "labels", CLASSES, SEEDED | {"batch_size": 200, "max_iter": 3}),
    "linear svm": Job("svm", "labels", CLASSES, {"kernel": "linear"}, GRAM),
    "gaussian svm": Job("svm", "labels", CLASSES | FEW_ROWS, {}, PAIRS),
    "knn": Job("knn", "labels", CLASSES | {"rows": 2000, "k": 5}, {}, PAIRS, asks=True),
    "lwr": Job("lwr", "values", FEW_ROWS | {"targets": 3, "k": 40}, {}, PAIRS | GRAM, asks=True),
    "cbr": Job("cbr", "amounts", FEW_ROWS, {"similarity": models.cbr.Near()}, PAIRS, asks=True),
    "landmarks": Job("landmarks", None, {"k": 8}, SEEDED, asks=True),
    "tree": Job("tree", "labels", CLASSES | {"max_depth": 6}),
    "full tree": Job("tree", "labels", CLASSES),
    "regression tree": Job("tree", "values", {"targets": 3}, {"task": "regression"}),
    "categorical tree": Job("tree", "labels", CLASSES, **CATEGORICAL),
    "kmeans": Job("kmeans", None, {"k": 8}, SEEDED | {"max_iter": 20}),
    "mixture": Job("mixture", None, {"k": 3}, SEEDED | {"max_iter": 20}, GRAM),
    "pca": Job("pca", None, {"columns": 20, "k": 2}, {}, GRAM),
    "ica": Job("ica", None, {}, SEEDED, GRAM, cells="sources"),
    "recommender": Job(
        "recommender",
        "values",
        {"n_users": 200, "n_items": 100, "k": 3},
        SEEDED | {"max_iter": 10},
        {"k": 2},
        cells="pairs",
    ),
    "q_learning": Job(
        "q_learning", None, {"n_states": 50}, {"n_actions": 4, "max_iter": 3}, cells="log"
    ),
    "gaussian_nb": Job("gaussian_nb", "labels", CLASSES),
    "multinomial_nb": Job("multinomial_nb", "labels", CLASSES, cells="counts"),
    "bernoulli_nb": Job("bernoulli_nb", "labels", CLASSES, cells="counts"),
    "categorical_nb": Job("categorical_nb", "labels", CLASSES, **CATEGORICAL),
    "mixed_nb": Job("mixed_nb", "labels", CLASSES, **CATEGORICAL),
    "find_s": Job("find_s", "concept", **CATEGORICAL),
    "disjunction": Job("disjunction", "concept", **CATEGORICAL),
    "version_space": Job("version_space", "concept", **CATEGORICAL),
}


def _seconds(job, sizes):
    run = functools.partial(job.run, sizes, *job.data(**sizes))
    with warnings.catch_warnings(action="ignore"):
        run()
        return min(timeit.repeat(run, number=1, repeat=3))


def section(scale, word=""):
    yield "One warm fit, and how many times as long it takes with each size ten times as large"
    for name, job in JOBS.items():
        if word not in name:
            continue
        base = job.base | {"rows": max(int(job.base["rows"] * scale), 400)}
        seconds = _seconds(job, base)
        parts = []
        for axis, size in base.items():
            if axis == "columns" and job.cells in ("pairs", "log"):
                continue
            growth = _seconds(job, base | {axis: 10 * size}) / seconds
            remark = " TOO MUCH" if growth > MOST_GROWTH ** job.powers.get(axis, 1) else ""
            parts.append(f"{axis} {growth:.1f}{remark}")
        yield f"{name:<18} {seconds:8.3g} s  {', '.join(parts)}"


if __name__ == "__main__":
    for line in section(1, *sys.argv[1:]):
        print(line, flush=True)

"""Short scripts as a user would write them. Each imports only what it needs, as that takes time.

``python bench/scripts.py NAME ROWS`` prints the seconds to import, to run and to run again.
"""

import functools
import sys
import time

import numpy as np

CATEGORIES = {"n_categories": 2}
# None stands for a value that cannot be made before jaxml is imported.
OPTIONS = {
    "linear": {},
    "logistic": {"lam": 1.0},
    "kmeans": {"k": 8, "key": None},
    "mlp": {"key": None, "lam": 10.0},
    "svm": {},
    "pca": {"k": 2},
    "mixture": {"k": 3, "key": None},
    "ica": {"key": None},
    "tree": {"max_depth": 6},
    "knn": {},
    "lwr": {"k": 50},
    "landmarks": {"sigma": 1.0},
    "cbr": {"similarity": None},
    "gaussian_nb": {},
    "multinomial_nb": {},
    "bernoulli_nb": {},
    "categorical_nb": CATEGORIES,
    "mixed_nb": {"n_categories": (2,) * 5 + (0,) * 5},
    "find_s": CATEGORIES,
    "version_space": CATEGORIES,
    "disjunction": CATEGORIES,
    "q_learning": {"key": None},
}
LAZY = ("knn", "lwr", "cbr")
UNSUPERVISED = ("kmeans", "pca", "landmarks", "mixture", "ica")


def one_model(name, rows):
    import jax

    from jaxml import models

    model = getattr(models, name)
    X = np.random.default_rng(0).random((rows, 10), np.float32)
    if "n_categories" in OPTIONS[name]:
        X = np.round(X)
    y = X[:, 0] > 0.5 if OPTIONS[name] is CATEGORIES else X[:, 0] + X[:, 1] * X[:, 2] > 0.75
    data = [X] if name in UNSUPERVISED else [X, y]
    makers = {"key": lambda: jax.random.key(0), "similarity": models.cbr.Near}

    def run():
        options = {key: makers[key]() if x is None else x for key, x in OPTIONS[name].items()}
        if name == "q_learning":
            fit = model.train(model.grid_world(["S..", ".H.", "..G"]), **options)
        else:
            fit = model.fit(*data, **options)
        jax.block_until_ready(model.predict(fit.params, X) if name in LAZY else fit)

    return run


def table(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 11))
    amounts = X @ rng.normal(size=11) + rng.normal(size=rows)
    return X, amounts, (amounts > 0).astype(int)


def five_with_jaxml(rows):
    import jax

    from jaxml.models import kmeans, knn, linear, logistic, tree

    X, amounts, labels = table(rows)

    def run():
        fits = {
            linear: linear.fit(X, amounts, lam=1.0),
            logistic: logistic.fit(X, labels, lam=1.0),
            kmeans: kmeans.fit(X, k=4, key=jax.random.key(0), restarts=10),
            tree: tree.fit(X, labels, max_depth=6),
            knn: knn.fit(X, labels, k=5),
        }
        return [np.asarray(model.predict(fit.params, X)) for model, fit in fits.items()]

    return run


def five_with_scikit_learn(rows):
    from sklearn.cluster import KMeans
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.tree import DecisionTreeClassifier

    X, amounts, labels = table(rows)

    def run():
        fits = [
            Ridge().fit(X, amounts),
            LogisticRegression().fit(X, labels),
            KMeans(4, n_init=10, random_state=0).fit(X),
            DecisionTreeClassifier(criterion="entropy", max_depth=6).fit(X, labels),
            KNeighborsClassifier(5).fit(X, labels),
        ]
        return [fit.predict(X) for fit in fits]

    return run


FIVE_MODELS = {"jaxml": five_with_jaxml, "scikit-learn": five_with_scikit_learn}
SCRIPTS = FIVE_MODELS | {name: functools.partial(one_model, name) for name in OPTIONS}

if __name__ == "__main__":
    name, rows = sys.argv[1:]
    marks = [time.perf_counter()]
    run = SCRIPTS[name](int(rows))
    marks.append(time.perf_counter())
    for _ in range(2):
        run()
        marks.append(time.perf_counter())
    print(np.diff(marks).tolist())

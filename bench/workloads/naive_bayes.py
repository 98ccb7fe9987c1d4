"""One fit of each kind of naive Bayes."""

import functools

import numpy as np
from sklearn import naive_bayes

from bench.workload import Contender, Workload
from jaxml.models import bernoulli_nb, categorical_nb, gaussian_nb, multinomial_nb

CLASSES, CATEGORIES, SCORED = 10, 8, 1000


def make(columns, scale):
    rng = np.random.default_rng(0)
    y = rng.integers(CLASSES, size=int(200_000 * scale))
    counts = rng.poisson(rng.uniform(0.5, 1.5, (CLASSES, columns))[y])
    return np.float32(np.minimum(counts, CATEGORIES - 1)), y


def workload(model, peer, columns, **options):
    def ours(data, _):
        return model.fit(*data, n_classes=CLASSES, **options).params

    def error(data, found):
        X, y = np.float64(data[0]), data[1]
        ask = (
            found.predict_proba
            if isinstance(found, type(peer()))
            else functools.partial(model.predict_proba, found)
        )
        return np.abs(ask(X[:SCORED]) - peer().fit(X, y).predict_proba(X[:SCORED])).max()

    name = type(peer()).__name__
    return Workload(
        f"one {name} fit, 200,000 x {columns}, {CLASSES} classes",
        functools.partial(make, columns),
        [
            Contender("jaxml", "fit", ours),
            Contender("peer", name, lambda data, _: peer().fit(*data)),
        ],
        "error in probabilities",
        error,
        good_enough=1e-4,
        required=1,
    )


GAUSSIAN = workload(gaussian_nb, naive_bayes.GaussianNB, 100)
MULTINOMIAL = workload(multinomial_nb, naive_bayes.MultinomialNB, 100)
BERNOULLI = workload(bernoulli_nb, naive_bayes.BernoulliNB, 100)
CATEGORICAL = workload(categorical_nb, naive_bayes.CategoricalNB, 30, n_categories=CATEGORIES)

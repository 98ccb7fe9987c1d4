"""The ten nearest of 102,400 rows to each of 4,096 queries."""

import faiss
import numpy as np
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from bench.workload import Contender, Workload
from jaxml.models import knn

K = 10


def make(scale):
    rng = np.random.default_rng(0)
    X, queries = (rng.standard_normal((n, 64), np.float32) for n in (int(102_400 * scale), 4096))
    return X, (X[:, 0] > 0).astype(int), queries


def flat_index(data, _):
    index = faiss.IndexFlatL2(64)
    index.add(data[0])
    return index.search(data[2], K)[1]


def brute(data, _):
    return NearestNeighbors(n_neighbors=K, algorithm="brute").fit(data[0]).kneighbors(data[2])[1]


def exact(data):
    return brute([np.float64(x) for x in data], None)


def missed(data, indices):
    return np.mean(np.sort(indices) != np.sort(exact(data)))


def our_classes(data, _):
    return knn.predict(knn.fit(*data[:2], k=K).params, data[2])


def their_classes(data, _):
    return KNeighborsClassifier(K, algorithm="brute").fit(*data[:2]).predict(data[2])


SEARCH = Workload(
    "exact 10-NN, 4,096 queries in 102,400 x 64",
    make,
    [
        Contender("jaxml", "search", lambda data, _: knn.search(data[0], data[2], k=K)[1]),
        Contender("peer", "faiss flat", flat_index, library="faiss"),
        Contender("peer", "NearestNeighbors", brute),
    ],
    "share of wrong neighbours",
    missed,
    good_enough=1e-9,
    required=2,
    flops=lambda data, _: 2 * data[0].size * len(data[2]),
)

CLASSIFIER = Workload(
    "one 10-NN classifier, fitted and asked, at that size",
    make,
    [
        Contender("jaxml", "fit", our_classes),
        Contender("peer", "KNeighborsClassifier", their_classes),
    ],
    "share of wrong votes",
    lambda data, found: np.mean(found != (data[1][exact(data)].mean(axis=1) > 0.5)),
    good_enough=1e-9,
    required=1,
)

"""The workloads, by name."""

from bench.workloads import kmeans, logistic, neighbours, network, pca, ridge, svm

WORKLOADS = {
    "ridge": ridge.SWEEP,
    "logistic": logistic.SWEEP,
    "kmeans": kmeans.RESTARTS,
    "small": logistic.MANY_SMALL,
    "network": network.SWEEP,
    "svm": svm.SWEEP,
    "knn": neighbours.SEARCH,
    "ridge-one": ridge.ONE,
    "logistic-one": logistic.ONE,
    "kmeans-one": kmeans.ONE,
    "network-one": network.ONE,
    "svm-one": svm.ONE,
    "svm-large": svm.LARGE,
    "svm-linear": svm.LINEAR,
    "knn-one": neighbours.CLASSIFIER,
    "pca-one": pca.TALL,
    "pca-wide": pca.WIDE,
    "logistic-digits": logistic.DIGITS,
    "kmeans-digits": kmeans.DIGITS,
}

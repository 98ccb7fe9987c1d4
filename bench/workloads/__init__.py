"""The workloads, by name."""

from bench.workloads import kmeans, logistic, network, ridge

WORKLOADS = {
    "ridge": ridge.SWEEP,
    "logistic": logistic.SWEEP,
    "kmeans": kmeans.RESTARTS,
    "small": logistic.MANY_SMALL,
    "network": network.SWEEP,
    "ridge-one": ridge.ONE,
    "logistic-one": logistic.ONE,
    "kmeans-one": kmeans.ONE,
    "network-one": network.ONE,
    "logistic-digits": logistic.DIGITS,
    "kmeans-digits": kmeans.DIGITS,
}

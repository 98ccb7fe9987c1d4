"""The workloads, by name."""

from bench.workloads import kmeans, logistic, ridge

WORKLOADS = {
    "ridge": ridge.SWEEP,
    "logistic": logistic.SWEEP,
    "kmeans": kmeans.RESTARTS,
    "small": logistic.MANY_SMALL,
    "ridge-one": ridge.ONE,
    "logistic-one": logistic.ONE,
    "kmeans-one": kmeans.ONE,
    "logistic-digits": logistic.DIGITS,
    "kmeans-digits": kmeans.DIGITS,
}

"""The learners. Each is a module with ``fit``, and ``predict`` or ``transform``."""

from jaxml.models import cbr, kmeans, knn, landmarks, linear, logistic, lwr, mlp, pca, svm

__all__ = ["cbr", "kmeans", "knn", "landmarks", "linear", "logistic", "lwr", "mlp", "pca", "svm"]

"""The learners. Each is a module with ``fit``, ``predict``, ``loss`` and ``gradient``."""

from jaxml.models import kmeans, linear, logistic, mlp

__all__ = ["kmeans", "linear", "logistic", "mlp"]

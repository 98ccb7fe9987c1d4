"""scikit-learn estimators over jaxml's models. Each takes the parameters of its namesake.

A fitted one keeps the model's own parameters as ``params_``.
"""

from jaxml.core.extras import require

require("sklearn", "sklearn")

from jaxml.sklearn._bayes import CategoricalNB, GaussianNB, MultinomialNB  # noqa: E402
from jaxml.sklearn._linear import (  # noqa: E402
    LinearRegression,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)
from jaxml.sklearn._neighbours import SVC, KNeighborsClassifier, KNeighborsRegressor  # noqa: E402
from jaxml.sklearn._network import MLPClassifier, MLPRegressor  # noqa: E402
from jaxml.sklearn._tree import DecisionTreeClassifier  # noqa: E402
from jaxml.sklearn._unsupervised import PCA, KMeans  # noqa: E402

__all__ = [
    "PCA",
    "SVC",
    "CategoricalNB",
    "DecisionTreeClassifier",
    "GaussianNB",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "LinearRegression",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MLPClassifier",
    "MLPRegressor",
    "MultinomialNB",
    "Ridge",
    "RidgeCV",
]

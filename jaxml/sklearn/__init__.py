"""scikit-learn estimators over jaxml's models. Each takes the parameters of its namesake.

A fitted one keeps the model's own parameters as ``params_``.
"""

# ruff: noqa: E402

from jaxml.core.extras import require

require("sklearn", "sklearn")

from jaxml.sklearn._bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from jaxml.sklearn._glm import GammaRegressor, PoissonRegressor, TweedieRegressor
from jaxml.sklearn._lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from jaxml.sklearn._linear import LinearRegression, Ridge, RidgeCV
from jaxml.sklearn._logistic import LogisticRegression, LogisticRegressionCV
from jaxml.sklearn._mixture import GaussianMixture
from jaxml.sklearn._neighbours import KNeighborsClassifier, KNeighborsRegressor
from jaxml.sklearn._network import MLPClassifier, MLPRegressor
from jaxml.sklearn._svm import SVC, LinearSVC
from jaxml.sklearn._tree import DecisionTreeClassifier, DecisionTreeRegressor
from jaxml.sklearn._unsupervised import PCA, FastICA, KMeans

__all__ = [
    "PCA",
    "SVC",
    "BernoulliNB",
    "CategoricalNB",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ElasticNet",
    "ElasticNetCV",
    "FastICA",
    "GammaRegressor",
    "GaussianMixture",
    "GaussianNB",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "MLPClassifier",
    "MLPRegressor",
    "MultinomialNB",
    "PoissonRegressor",
    "Ridge",
    "RidgeCV",
    "TweedieRegressor",
]

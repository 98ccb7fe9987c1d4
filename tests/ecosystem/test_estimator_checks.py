"""scikit-learn's own conformance checks."""

import pytest
from sklearn import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxml.sklearn

pytestmark = pytest.mark.filterwarnings("ignore::jaxml.ConvergenceWarning")

SMALL = {
    "KMeans": {"n_clusters": 2},
    "LogisticRegressionCV": {"cv": 3},
    "MLPClassifier": {"hidden_layer_sizes": (10,), "learning_rate_init": 0.02},
    "MLPRegressor": {"hidden_layer_sizes": (10,), "learning_rate_init": 0.02},
}
REPEATS = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
FRACTIONS = "its categories are fractions, which scikit-learn rounds down and jaxml refuses"
EXPECTED_FAILURES = {
    "SVC": dict.fromkeys(REPEATS, "gamma='scale' ignores the weights, as in scikit-learn"),
    "KMeans": dict.fromkeys(REPEATS, "weighted seeds equal repeated rows' only in distribution"),
    "CategoricalNB": dict.fromkeys(
        [*REPEATS, "check_classifiers_one_label_sample_weights"], FRACTIONS
    ),
}


@parametrize_with_checks(
    [getattr(jaxml.sklearn, name)(**SMALL.get(name, {})) for name in jaxml.sklearn.__all__],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES.get(type(estimator).__name__, {}),
    xfail_strict=True,
)
@pytest.mark.sampled(3, "estimator")
def test_conformance(estimator, check):
    # Conjugate gradients stop at tol, where Newton's steps go far past it, and this check asks for
    # seven digits. scikit-learn tightens tol for its own estimators too.
    if "equivalence_on_sparse" in repr(check) and "Logistic" in type(estimator).__name__:
        estimator = clone(estimator).set_params(tol=1e-12)
    check(estimator)

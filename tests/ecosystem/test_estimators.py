"""Changing the import changes no answer."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.tree import export_text, plot_tree
from sklearn.utils import all_estimators

from jaxml import sklearn as ours
from jaxml.core import programs
from jaxml.sklearn._precision import in_precision
from tests.truth import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

THEIRS = dict(all_estimators())
RAW, CLASSES = load_wine(return_X_y=True, as_frame=True)
r = np.random.default_rng(0)
X = pd.DataFrame(scale(RAW) + r.normal(size=RAW.shape), columns=RAW.columns)
THREE, TWO = np.array(["b", "c", "a"])[CLASSES], np.where(CLASSES == 1, "yes", "no")
AMOUNTS, COUNTS = np.c_[RAW.alcohol, RAW.hue], np.abs(X).astype(int)
WEIGHTS = r.uniform(0.5, 2, len(X))
LINE, TIGHT = "coef_ intercept_", {"tol": 1e-10, "max_iter": 5000}

START = {"means_init": X.to_numpy()[[0, -1]], "weights_init": [0.5, 0.5]}

# Each: the options, the data, and the attributes and methods to compare.
CASES = [
    ("LinearRegression", {}, X, AMOUNTS, f"{LINE} predict"),
    ("Ridge", {"alpha": 9, "fit_intercept": False}, X, AMOUNTS[:, 0], "coef_ predict"),
    ("RidgeCV", {"alphas": [1, 30, 900]}, X, AMOUNTS, f"{LINE} alpha_ best_score_"),
    ("RidgeCV", {"cv": 3, "alphas": [1, 30, 900]}, X, AMOUNTS[:, 1], f"{LINE} alpha_ best_score_"),
    (
        "LogisticRegression",
        {"C": 0.3, "class_weight": "balanced", **TIGHT},
        X,
        TWO,
        f"{LINE} decision_function predict",
    ),
    ("LogisticRegression", TIGHT, X, THREE, f"{LINE} predict_proba"),
    (
        "LogisticRegressionCV",
        {"Cs": [0.01, 0.3, 50], "scoring": "neg_log_loss", **TIGHT},
        X,
        THREE,
        f"{LINE} C_ Cs_ scores_",
    ),
    (
        "SVC",
        {"C": 3, "tol": 1e-8},
        X,
        TWO,
        "support_ n_support_ dual_coef_ intercept_ decision_function predict",
    ),
    ("SVC", {"kernel": "linear", "tol": 1e-8, "class_weight": {"yes": 3}}, X, TWO, LINE),
    (
        "KMeans",
        {"n_clusters": 3, "init": X.to_numpy()[:3], "tol": 0},
        X,
        None,
        "cluster_centers_ labels_ inertia_ transform score",
    ),
    (
        "PCA",
        {"n_components": 0.6, "whiten": True},
        X,
        None,
        "components_ explained_variance_ratio_ singular_values_ noise_variance_ transform",
    ),
    ("KNeighborsClassifier", {"weights": "distance", "p": 1}, X, THREE, "predict_proba kneighbors"),
    ("KNeighborsRegressor", {"metric": "cosine"}, X, AMOUNTS, "predict"),
    ("DecisionTreeClassifier", {"max_depth": 2}, X, THREE, "feature_importances_ predict_proba"),
    ("LinearRegression", {"positive": True}, X, AMOUNTS[:, 1], LINE),
    ("RidgeCV", {"alpha_per_target": True, "alphas": [1, 99]}, X, AMOUNTS, f"{LINE} alpha_"),
    ("RidgeCV", {"store_cv_results": True, "scoring": "r2"}, X, AMOUNTS, "best_score_ cv_results_"),
    ("Lasso", {"alpha": 0.05, **TIGHT}, X, AMOUNTS, f"{LINE} predict"),
    ("ElasticNet", {"alpha": 0.05, "positive": True, **TIGHT}, X, AMOUNTS[:, 0], LINE),
    ("LassoCV", {"alphas": 7, **TIGHT}, X, AMOUNTS[:, 0], f"{LINE} mse_path_"),
    (
        "ElasticNetCV",
        {"alphas": [0.01, 0.3], "l1_ratio": [0.2, 0.7], **TIGHT},
        X,
        AMOUNTS[:, 0],
        f"{LINE} alpha_ alphas_ l1_ratio_ mse_path_",
    ),
    ("PoissonRegressor", {"alpha": 0.1, **TIGHT}, X, CLASSES, f"{LINE} predict"),
    ("GammaRegressor", {"fit_intercept": False, **TIGHT}, X, AMOUNTS[:, 1], "coef_ predict"),
    ("TweedieRegressor", TIGHT, X, AMOUNTS[:, 1], f"{LINE} predict"),
    ("LogisticRegression", {"l1_ratio": 0.5, "solver": "saga", "C": 0.1, **TIGHT}, X, TWO, LINE),
    ("LinearSVC", {"C": 0.1, "class_weight": {"a": 3}, **TIGHT}, X, THREE, f"{LINE} predict"),
    ("LinearSVC", {"C": 0.1, "loss": "hinge", "tol": 1e-9, "max_iter": 10**6}, X, TWO, LINE),
    (
        "SVC",
        {"tol": 1e-8, "decision_function_shape": "ovo", "class_weight": "balanced"},
        X,
        THREE,
        "support_ dual_coef_ intercept_ class_weight_ decision_function predict",
    ),
    (
        "DecisionTreeRegressor",
        {"max_leaf_nodes": 6, "ccp_alpha": 0.01, "min_samples_leaf": 9},
        X,
        AMOUNTS,
        "feature_importances_ predict",
    ),
    ("KNeighborsRegressor", {"weights": np.sqrt, "p": 3}, X, AMOUNTS, "predict"),
    ("BernoulliNB", {"binarize": 0.5}, X, THREE, "feature_count_ feature_log_prob_ predict_proba"),
    (
        "GaussianMixture",
        {"n_components": 2, "reg_covar": 0.5, "covariance_type": "tied", **START, **TIGHT},
        X,
        None,
        "weights_ means_ precisions_cholesky_ score_samples bic aic",
    ),
    ("GaussianNB", {}, X, THREE, "theta_ var_ class_prior_ class_count_ predict_log_proba"),
    (
        "MultinomialNB",
        {"fit_prior": False},
        COUNTS,
        THREE,
        "feature_count_ feature_log_prob_ predict_proba",
    ),
    (
        "CategoricalNB",
        {"alpha": 2, "min_categories": 7},
        COUNTS,
        THREE,
        "category_count_ feature_log_prob_ predict_proba",
    ),
]


@pytest.mark.parametrize(
    ("name", "options", "X", "y", "compared"), CASES, ids=[x[0] for x in CASES]
)
def test_attributes_and_answers_equal_the_namesakes(name, options, X, y, compared):
    weights = (
        {} if name.startswith(("PCA", "KNeighbors", "GaussianMix")) else {"sample_weight": WEIGHTS}
    )
    found = pickle.loads(pickle.dumps(getattr(ours, name)(**options).fit(X, y, **weights)))
    expected = THEIRS[name](**options).fit(X, y, **weights)
    assert not jax.config.jax_enable_x64
    for attribute in compared.split():
        pair = [getattr(each, attribute) for each in (found, expected)]
        pair = [
            x(X + (name != "CategoricalNB") * 0.1 if y is None else X) if callable(x) else x
            for x in pair
        ]
        for mine, theirs in zip(*map(jax.tree.leaves, pair), strict=True):
            assert not isinstance(mine, jax.Array)
            if np.asarray(theirs).dtype.kind == "f":
                assert np.asarray(mine).dtype == np.float64
                assert_close(mine, theirs, 1e-5)
            else:
                np.testing.assert_array_equal(mine, theirs, attribute)


@pytest.mark.filterwarnings("ignore::jaxml.ConvergenceWarning", "ignore:.*converge")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "lbfgs", "alpha": 1},
        {"solver": "sgd", "early_stopping": True, "learning_rate_init": 0.05},
    ],
)
def test_networks_score_as_well_and_repeat_themselves(options):
    def fitted(kind):
        return kind((16,), random_state=0, **options).fit(X[::2], THREE[::2])

    found, expected = fitted(ours.MLPClassifier), fitted(THEIRS["MLPClassifier"])
    assert found.score(X[1::2], THREE[1::2]) > expected.score(X[1::2], THREE[1::2]) - 0.06
    np.testing.assert_array_equal(found.coefs_[0], fitted(ours.MLPClassifier).coefs_[0])


def test_pipelines_searches_and_float32():
    def search(pca, svc):
        steps = make_pipeline(StandardScaler(), pca(), svc(tol=1e-6))
        return GridSearchCV(steps, {"pca__n_components": [1, 3]}, cv=3).fit(RAW, TWO)

    found, expected = search(ours.PCA, ours.SVC), search(THEIRS["PCA"], THEIRS["SVC"])
    assert (found.best_params_, found.best_score_) == (expected.best_params_, expected.best_score_)
    assert cross_val_score(ours.GaussianNB(), RAW, THREE, cv=2).mean() > 0.95
    narrow = X.astype(np.float32)
    assert ours.Ridge().fit(narrow, AMOUNTS).predict(narrow).dtype == np.float32


def test_each_training_rows_own_neighbours():
    found, expected = (
        kind().fit(X, TWO).kneighbors()
        for kind in (ours.KNeighborsClassifier, THEIRS["KNeighborsClassifier"])
    )
    assert_close(found, expected, 1e-9)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("LinearSVC", {"multi_class": "crammer_singer"}),
        ("SVC", {"kernel": "sigmoid"}),
        ("KNeighborsRegressor", {"metric": "hamming"}),
        ("DecisionTreeClassifier", {"splitter": "random"}),
        ("MLPClassifier", {"activation": "gelu"}),
        ("PCA", {"n_components": "mle"}),
    ],
)
def test_an_unsupported_option_is_refused_by_name(name, option):
    with pytest.raises(ValueError, match=f"does not support {next(iter(option))}="):
        getattr(ours, name)(**option).fit(X, CLASSES)


@pytest.mark.parametrize(
    "estimator",
    [
        ours.RidgeCV(cv=KFold(3, shuffle=True, random_state=0)),
        ours.LogisticRegression(tol=1e-9),
        ours.SVC(kernel="linear", tol=1e-8),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_sparse_input_gives_the_dense_answer(estimator):
    dense = estimator.fit(X, CLASSES).coef_
    np.testing.assert_allclose(
        estimator.fit(scipy.sparse.csc_matrix(X), CLASSES).coef_, dense, atol=1e-6
    )


def test_the_others_make_it_dense_unless_it_is_huge():
    sparse = scipy.sparse.csr_array(X)
    assert ours.SVC().fit(sparse, TWO).score(sparse, TWO) == ours.SVC().fit(X, TWO).score(X, TWO)
    with pytest.raises(TypeError, match="too large"):
        ours.SVC().fit(scipy.sparse.csr_array((len(X), 10**6)), TWO)


def test_assigned_attributes_change_the_predictions():
    line = ours.Ridge().fit(X, AMOUNTS[:, 0])
    line.coef_, line.intercept_ = 0, 7
    assert set(line.predict(X)) == {7}
    for kind in (ours.LogisticRegression(), ours.SVC(kernel="linear")):
        before = kind.fit(X, TWO).decision_function(X)
        kind.coef_ *= -1
        kind.intercept_ = -kind.intercept_
        assert_close(kind.decision_function(X), -before, 1e-12)
    clusters = ours.KMeans(3, init=X.to_numpy()[:3]).fit(X)
    clusters.cluster_centers_ = clusters.cluster_centers_[::-1]
    np.testing.assert_array_equal(clusters.predict(X), 2 - clusters.labels_)
    never_fitted = ours.LinearRegression()
    never_fitted.coef_, never_fitted.intercept_ = [1, 2], 3
    assert never_fitted.predict([[1, 1]]) == 6


def test_options_of_a_solver_change_nothing_and_a_warm_start_saves_steps():
    plain = ours.LogisticRegression(**TIGHT).fit(X, THREE)
    tuned = ours.LogisticRegression(solver="sag", verbose=1, warm_start=True, **TIGHT).fit(X, THREE)
    assert_close(tuned.coef_, plain.coef_, 1e-9)
    assert tuned.fit(X, THREE).n_iter_ < plain.n_iter_
    with pytest.warns(ConvergenceWarning):
        ours.LogisticRegression(max_iter=1).fit(X, THREE)


def test_partial_fits_add_up():
    bayes = ours.GaussianNB()
    network = ours.MLPClassifier((10,), learning_rate_init=0.01, random_state=0)
    for rows in (slice(50), slice(50, None)):
        bayes.partial_fit(X[rows], THREE[rows], classes=list("abc"))
    assert_close(
        bayes.predict_proba(X), THEIRS["GaussianNB"]().fit(X, THREE).predict_proba(X), 1e-6
    )
    for _ in range(60):
        network.partial_fit(X, THREE, classes=list("abc"))
    assert network.score(X, THREE) > 0.85
    with pytest.raises(ValueError, match="not among"):
        bayes.partial_fit(X[:1], ["d"])


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "DecisionTreeRegressor"])
def test_scikit_learn_draws_and_exports_a_tree(name):
    y = THREE if name == "DecisionTreeClassifier" else AMOUNTS
    found, expected = (
        kind(max_leaf_nodes=4).fit(X, y) for kind in (getattr(ours, name), THEIRS[name])
    )
    assert export_text(found, show_weights=True) == export_text(expected, show_weights=True)
    assert [box.get_text().replace(".0", "") for box in plot_tree(found)] == [
        box.get_text().replace(".0", "") for box in plot_tree(expected)
    ]
    assert (found.decision_path(X).sum(axis=0) == found.tree_.n_node_samples).all()
    assert (found.tree_.children_left[found.apply(X)] == -1).all()


def test_each_cost_on_the_pruning_path_gives_scikit_learns_tree():
    found, expected = (
        kind(max_depth=3).cost_complexity_pruning_path(X, AMOUNTS[:, 0])
        for kind in (ours.DecisionTreeRegressor, THEIRS["DecisionTreeRegressor"])
    )
    assert_close(list(found.values()), list(expected.values()), 1e-7)
    pruned = [ours.DecisionTreeRegressor(max_depth=3, ccp_alpha=x) for x in found.ccp_alphas]
    leaves = [each.fit(X, AMOUNTS[:, 0]).get_n_leaves() for each in pruned]
    assert (np.diff(leaves) < 0).all()
    assert leaves[-1] == 1


def test_ica_finds_scikit_learns_sources():
    heard = r.laplace(size=(3000, 3)) @ r.normal(size=(3, 3))
    found, expected = (
        kind(random_state=0).fit(heard) for kind in (ours.FastICA, THEIRS["FastICA"])
    )
    likeness = np.abs(found.transform(heard).T @ expected.transform(heard)) / len(heard)
    assert likeness.max(axis=1).min() > 0.999
    assert_close(found.inverse_transform(found.transform(heard)), heard, 1e-9)


def test_a_trees_depth_and_leaves():
    fitted = ours.DecisionTreeClassifier().fit([[0], [1], [2], [3]], [0, 1, 1, 2])
    assert (fitted.get_depth(), fitted.get_n_leaves()) == (2, 3)


def test_one_class_is_fitted_without_a_warning():
    fitted = ours.GaussianNB(priors=[1]).fit(X, ["only"] * len(X))
    assert fitted.predict(X[:1]) == ["only"]


# Each: the options and the targets.
QUICK = {
    "LinearRegression": ({}, AMOUNTS),
    "RidgeCV": ({}, AMOUNTS),
    "LogisticRegressionCV": ({"Cs": 2, "cv": 2}, TWO),
    "MLPClassifier": ({"hidden_layer_sizes": 2, "max_iter": 2, "early_stopping": True}, TWO),
    "SVC": ({}, TWO),
    "KMeans": ({"n_clusters": 2}, TWO),
    "PCA": ({"n_components": 0.6}, TWO),
    "KNeighborsClassifier": ({}, TWO),
    "DecisionTreeClassifier": ({"max_depth": 2}, THREE),
    "GaussianNB": ({}, THREE),
}
METHODS = ("predict", "predict_proba", "decision_function", "transform", "kneighbors")


@pytest.mark.filterwarnings("ignore::jaxml.ConvergenceWarning")
@pytest.mark.parametrize("name", QUICK)
def test_a_new_process_compiles_nothing_even_for_a_new_size(name, compilations):
    options, y = QUICK[name]

    def use(rows):
        fitted = getattr(ours, name)(**options).fit(X[:rows], y[:rows])
        for method in METHODS:
            if hasattr(fitted, method):
                getattr(fitted, method)(X[:rows])

    use(178)
    # All that a new process has is on disk.
    programs.forget()
    jax.clear_caches()
    with compilations() as seen:
        use(175)
    assert seen == []


@pytest.mark.parametrize(
    "estimator", [ours.Ridge(), ours.RidgeCV(), ours.RidgeCV(cv=2)], ids=["fit", "vmap", "sweep"]
)
def test_the_users_float32_functions_and_a_float64_fit_share_their_arrays(estimator):
    # Rows that fill a bucket are not padded, and so reach JAX uncopied.
    table = np.array(X[:64])
    y = table[:, 0] + 1e-9 * table[:, 1] + np.arange(64) % 2
    zeros = np.zeros(table.shape[1], np.float32)
    slope = -2 * table.T @ y / len(y)

    def users_gradient():
        return jax.jit(jax.grad(lambda w: jnp.mean((table @ w - y) ** 2)))

    earlier = users_gradient()
    earlier(zeros)
    estimator.fit(table, y)
    expected = THEIRS[type(estimator).__name__](**estimator.get_params()).fit(table, y)
    assert_close(estimator.predict(table), expected.predict(table), 1e-10)
    for gradient in (earlier, users_gradient()):
        assert gradient(zeros).dtype == np.float32
        assert_close(gradient(zeros), slope, 1e-5)

    coef = estimator.params_.coef
    own_predict = jax.jit(lambda rows: rows @ coef)
    own_predict(table)
    assert_close(estimator.predict(table), expected.predict(table), 1e-10)


def test_a_trace_made_for_an_estimator_keeps_no_hold_on_the_users_array():
    table = np.ones((2, 2))
    trace = in_precision(lambda x: jax.make_jaxpr(lambda w: x - w)(1.0), of=table)(table)
    assert trace.out_avals[0].dtype == np.float64
    assert jax.jit(lambda w: table - w)(1.0).dtype == np.float32

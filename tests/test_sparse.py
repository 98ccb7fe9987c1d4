"""Models and experiments on sparse tables."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.naive_bayes import BernoulliNB
from sklearn.preprocessing import StandardScaler

import jaxml
from jaxml import Status, experiment
from jaxml.models import bernoulli_nb, gaussian_nb, glm, linear, logistic, multinomial_nb, svm
from jaxml.preprocessing import one_hot, scale, tfidf
from tests.test_sparse_table import ROWS, counts
from tests.truth import assert_close, f32, ridge

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def targets(r, X):
    signal = (X - X.mean(axis=0)) @ r.normal(size=(X.shape[1], 3)) / 2
    noisy = signal + r.normal(size=signal.shape)
    return {
        "number": f32(noisy[:, 0]),
        "numbers": f32(noisy),
        "count": r.poisson(np.exp(signal[:, 0] / 2)),
        "label": (noisy[:, 0] > 0).astype(int),
        "labels": noisy.argmax(axis=1),
    }


def with_offset(r, X):
    return f32(np.c_[X, 1e4 + r.normal(size=len(X))])


MODELS = {
    "ridge": (linear, "numbers", {"lam": 2}),
    "logistic": (logistic, "label", {"lam": 0.5}),
    "elastic-net": (linear, "number", {"lam": 1, "l1": 3}),
    "poisson": (glm, "count", {"lam": 1}),
    "svm": (svm, "label", {"kernel": "linear", "C": 0.3, "tol": 1e-4}),
    "softmax": (logistic, "labels", {"lam": 1, "n_classes": 3}),
    "softmax-l1": (logistic, "labels", {"lam": 0.1, "l1": 1, "n_classes": 3}),
    "one-vs-all": (logistic, "labels", {"lam": 1, "n_classes": 3, "multiclass": "one-vs-all"}),
    "huber": (linear, "number", {"lam": 1, "huber": 0.5}),
    "positive": (linear, "number", {"lam": 1, "positive": True}),
    "poisson-l1": (glm, "count", {"lam": 0.1, "l1": 2}),
    "lbfgs": (logistic, "label", {"lam": 1, "method": "lbfgs"}),
}
NAMES = [*list(MODELS)[:4], *map(slow, list(MODELS)[4:])]


@pytest.mark.parametrize("name", NAMES)
def test_a_fit_equals_the_dense_one_beside_a_large_offset(name, r):
    model, target, options = MODELS[name]
    X = with_offset(r, counts(r))
    y, weights = targets(r, X)[target], r.integers(3, size=ROWS)
    X[weights == 0, 2] = np.nan
    dense, sparse = (model.fit(x, y, weights=weights, **options) for x in (X, sp.csc_array(X)))
    assert sparse.converged
    assert_close(sparse.params.coef, dense.params.coef, 1e-3)
    assert_close(sparse.loss, dense.loss, 1e-4)
    # An intercept that undoes the offset is itself rounded to a thousandth.
    row = np.nanmean(np.float64(X), axis=0)
    scores = (
        row @ np.asarray(x.params.coef) + np.asarray(x.params.intercept) for x in (sparse, dense)
    )
    if name == "softmax-l1":
        scores = (x - x.mean() for x in scores)  # Only their differences are decided.
    assert_close(*scores, 4e-3, scale=1)
    if "l1" in options:
        np.testing.assert_array_equal(sparse.params.coef == 0, dense.params.coef == 0)


@pytest.mark.parametrize("name", ["logistic", slow("ridge"), slow("poisson"), slow("svm")])
def test_scores_losses_and_gradients_equal_the_dense_ones(name, r):
    model, target, _ = MODELS[name]
    X = counts(r)
    y = targets(r, X)[target]
    shape = y.shape[1:]
    params = model.Params(f32(r.normal(size=(30, *shape)) / 4), np.full(shape, 0.2, f32))
    for function, rest in ((model.predict, ()), (model.loss, (y,)), (model.gradient, (y,))):
        assert_close(function(params, sp.coo_matrix(X), *rest), function(params, X, *rest), 1e-5)


def test_logistic_equals_scikit_learn_on_a_wide_table(dtype, r):
    X = sp.csr_array(counts(r, 200, 3000).astype(dtype))
    y = r.integers(2, size=200)
    theirs = LogisticRegression(tol=1e-12, solver="newton-cg").fit(X.astype(float), y)
    params = logistic.fit(X, y, lam=1).params
    assert params.coef.dtype == dtype
    tol = 1e-4 if dtype == f32 else 1e-8
    assert_close(
        (params.coef, params.intercept), (theirs.coef_[0], theirs.intercept_[0]), tol, scale=1
    )


@pytest.mark.parametrize(("columns", "lam"), [(30, 0), (200, 0), (200, 1e-4), (200, 1e-2)])
def test_tied_least_squares_answers_give_the_shortest(columns, lam, r):
    X = counts(r, columns=columns)
    X[:, :3] = np.eye(3)[r.choice(3, ROWS, p=[0.7, 0.25, 0.05])]
    y = targets(r, X)["number"]
    params = linear.fit(sp.csr_array(X), y, lam=lam).params
    assert_close((params.coef, params.intercept), ridge(X, y, lam), 1e-3, scale=1)


def test_an_offset_may_be_full_only_in_the_rows_that_have_weight(r):
    weights, hours = np.arange(ROWS) < 30, r.normal(size=ROWS)
    X = counts(r)
    X[:, 5] = np.where(weights, 1.7e9 + 3600 * hours, 0)
    y = f32(hours + X[:, 0])
    coef = linear.fit(sp.csr_array(X), y, weights=weights, lam=1).params.coef
    np.testing.assert_allclose(coef, ridge(X, y, 1, weights)[0], 1e-3, 1e-5)


def test_one_huge_row_hides_no_error(r):
    X = counts(r)
    y = targets(r, X)["number"]
    X[0] = 1e6 * r.random(30)
    # That row's rounding swamps the others, so the answer is poor, and must not pass for good.
    with pytest.warns(jaxml.ConvergenceWarning, match="STALLED"):
        fit = linear.fit(sp.csr_array(X), y, lam=1)
    assert fit.status == Status.STALLED


@pytest.mark.slow
def test_without_an_intercept_nothing_is_shifted(r):
    X = f32(np.c_[counts(r), 5 + r.normal(size=ROWS)])
    y = targets(r, X)["number"]
    params = linear.fit(sp.csr_array(X), y, lam=1, fit_intercept=False).params
    assert params.intercept == 0
    assert_close(params.coef, np.linalg.solve(X.T @ np.float64(X) + np.eye(31), X.T @ y), 1e-4)


@pytest.mark.parametrize(
    "name", ["ridge", *map(slow, ["logistic", "elastic-net", "poisson", "svm"])]
)
def test_derivatives_in_the_penalty_and_the_weights_equal_the_dense_ones(name, r):
    model, target, options = MODELS[name]
    X = counts(r)
    y, weights = targets(r, X)[target], f32(0.5 + r.random(ROWS))
    penalty = "C" if model is svm else "lam"

    def size(table, value, weights):
        fit = model.fit(table, y, weights=weights, **(options | {penalty: value}))
        return jnp.sum(fit.params.coef**2)

    slopes = jax.jit(jax.grad(size, (1, 2)))
    table = jaxml.sparse(sp.csr_array(X))
    assert_close(slopes(table, 0.3, weights), slopes(X, 0.3, weights), 2e-3)


@pytest.mark.slow
def test_a_missing_optimum_is_reported(r):
    X = f32(np.eye(3)[np.arange(ROWS) % 3])
    y = np.where(X[:, 0], 0, 1 + r.poisson(2, ROWS))
    with pytest.warns(jaxml.ConvergenceWarning, match="no optimum"):
        assert glm.fit(sp.csr_array(X), y).status == Status.STALLED
    with pytest.warns(jaxml.ConvergenceWarning, match="separable"):
        assert logistic.fit(sp.csr_array(X), y > 0).status == Status.STALLED


@pytest.mark.parametrize("model", [multinomial_nb, bernoulli_nb], ids=["multinomial", "bernoulli"])
def test_naive_bayes_equals_the_dense_one_with_gaps(model, r):
    X = counts(r)
    y, weights = targets(r, X)["labels"], r.random(ROWS)
    X[r.random(X.shape) < 0.03] = np.nan

    def answers(X):
        fit = model.update(model.fit(X, y, weights=weights, n_classes=3), X, y)
        return fit.params, fit.loss, model.log_joint(fit, X), model.gradient(fit, X, y)

    assert_close(answers(sp.csr_array(X)), answers(X), 2e-5)


def test_scale_equals_scikit_learn_and_stays_sparse(r):
    X, repeats = with_offset(r, counts(r)), r.integers(3, size=ROWS)
    X[7, 1] = np.nan
    table = sp.csr_array(X)
    fit = scale.fit(table, weights=repeats, origin="zero")
    theirs = StandardScaler(with_mean=False).fit(np.repeat(np.float64(X), repeats, axis=0))
    np.testing.assert_allclose(fit.params.size, theirs.scale_, 1e-5)
    scaled = scale.transform(fit, table)
    np.testing.assert_allclose(scaled.toarray(), theirs.transform(X), 1e-5)
    np.testing.assert_allclose(scale.inverse_transform(fit, scaled).toarray(), X, 1e-5)

    ranges = scale.fit(table, weights=repeats, origin="zero", by="range").params.size
    kept = X[repeats > 0]
    expected = np.nanmax(kept, axis=0) - np.nanmin(kept, axis=0)
    np.testing.assert_array_equal(ranges, np.where(expected, expected, 1))
    for call in (lambda: scale.fit(table), lambda: scale.transform(scale.fit(X), table)):
        with pytest.raises(ValueError, match="origin='zero'"):
            call()


@pytest.mark.parametrize(
    ("norm", "sublinear", "smooth"), [("l2", False, True), ("l1", True, False)]
)
def test_tfidf_equals_scikit_learn_on_repeated_rows(norm, sublinear, smooth, r):
    X, repeats = np.delete(counts(r), 5, axis=1), r.integers(3, size=ROWS)
    X[:, 1] *= 1 if sublinear else -1  # Hashing gives signs.
    theirs = TfidfTransformer(norm=norm, sublinear_tf=sublinear, smooth_idf=smooth)
    expected = theirs.fit(np.repeat(X, repeats, axis=0)).transform(X).toarray()
    options = {"weights": repeats, "norm": norm, "sublinear": sublinear, "smooth": smooth}
    table = sp.csr_matrix(X)
    assert_close(tfidf.transform(tfidf.fit(table, **options), table).toarray(), expected, 1e-6)
    assert_close(tfidf.transform(tfidf.fit(X, **options), X), expected, 1e-6)


def test_a_sweep_fits_tfidf_inside_each_fold(r):
    X = counts(r)
    y, folds = targets(r, X)["label"], np.arange(ROWS) % 3
    model = jaxml.pipeline(tfidf, logistic)
    found = jaxml.sweep(model, sp.csr_array(X), y, grid={"logistic.lam": [0.1, 1]}, cv=folds)
    train, test = folds != 1, folds == 1
    words = TfidfTransformer().fit(X[train])
    theirs = LogisticRegression(C=10, tol=1e-10).fit(words.transform(X[train]), y[train])
    chances = theirs.predict_proba(words.transform(X[test]))[np.arange(test.sum()), y[test]]
    assert_close(found.scores[0, 1], -np.log(chances).mean(), 1e-4)
    assert_close(*(model.predict_proba(found.fit, x) for x in (sp.csr_array(X), X)), 1e-5)


LAM = {"options": {"lam": 1}}
GRID = {"grid": {"lam": [1, 10]}}
GROUPS = np.arange(ROWS) % 7 // 2
EXPERIMENTS = {
    "splitter": lambda X, y: (
        jaxml.sweep(linear, X, y, **GRID, cv=GroupKFold(3), groups=GROUPS).scores
    ),
    "per-target": lambda X, y: jaxml.sweep(linear, X, np.c_[y, -y], **GRID, per_target=True).scores,
    "learning-curve": lambda X, y: experiment.learning_curve(linear, X, y, **LAM).scores,
    "nested": lambda X, y: experiment.nested(linear, X, y, **GRID, cv=3, inner=2).scores,
    "held-out": lambda X, y: experiment.cross_val_predict(linear, X, y, **LAM),
    "l1-grid": lambda X, y: experiment.l1_grid(linear, X, y, n=3),
    "bootstrap": lambda X, y: (
        jaxml.bootstrap(linear, X, y, key=jax.random.key(0), n=40, **LAM).values.coef
    ),
    "permutations": lambda X, y: (
        jaxml.permutation_test(linear, X, y, key=jax.random.key(0), n=9, **LAM).null
    ),
    "groups": lambda X, y: jaxml.fit_groups(linear, X, y, groups=GROUPS, **LAM).predict(X, GROUPS),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_equals_the_dense_one(name, r):
    X = counts(r, columns=8)
    y = targets(r, X)["number"]
    assert_close(EXPERIMENTS[name](sp.csr_array(X), y), EXPERIMENTS[name](X, y), 2e-4)


@pytest.mark.slow
def test_a_bootstrap_names_a_rare_word(r):
    X = counts(r, columns=8)
    X[0, 5] = 1
    with pytest.warns(UserWarning, match="column 5 has a value"):
        jaxml.bootstrap(linear, sp.csr_array(X), X[:, 0], key=jax.random.key(0), n=40, **LAM)


def test_a_bad_entry_is_named_and_spoils_only_its_own_lane(r):
    X = counts(r)
    y = targets(r, X)["label"]
    X[11, 20] = -np.inf
    with pytest.raises(ValueError, match="X is -inf in row 11, column 20"):
        logistic.fit(sp.csr_array(X), y, lam=0.5)
    weights = f32([np.ones(ROWS), np.arange(ROWS) != 11])
    fit_each = jax.vmap(lambda X, w: logistic.fit(X, y, weights=w, lam=0.5), (None, 0))
    fits = jax.jit(fit_each)(jaxml.sparse(sp.csr_array(X)), weights)
    assert fits.status.tolist() == [Status.INVALID_INPUT, Status.CONVERGED]


def test_what_needs_a_dense_table_names_what_does_not(r):
    X = counts(r)
    y = targets(r, X)["label"]
    normal = gaussian_nb.fit(X, y)
    for table in (sp.csr_array(X), jaxml.sparse(sp.csr_array(X))):
        for call in (
            functools.partial(svm.fit, table, y),
            functools.partial(gaussian_nb.predict, normal, table),
            functools.partial(one_hot.fit, table, n_categories=9),
            functools.partial(linear.leave_one_out_residuals, table, y),
            functools.partial(jaxml.sweep, gaussian_nb, table, y, grid={}),
            functools.partial(jaxml.summary, linear, linear.Params(X[0], 0.0), table, y),
        ):
            with pytest.raises(ValueError, match=r"needs a dense table.* by linear, logistic"):
                call()


def test_huge_and_unresolvable_tables_are_refused():
    for shape, what in (((2, 2**40), "columns"), ((2**40, 2), "rows")):
        with pytest.raises(ValueError, match=f"1,099,511,627,776 {what}; the limit"):
            linear.fit(sp.coo_array(shape), [0, 1])
    with pytest.raises(ValueError, match="column 1, varies by about"):
        linear.fit(sp.csr_array(np.c_[np.zeros(60), 1.7e9 + np.arange(60)]), np.arange(60))


def test_a_few_more_entries_and_rows_compile_nothing(r, compilations):
    X = counts(r)
    y = targets(r, X)["label"]
    logistic.fit(sp.csr_array(X[:-4]), y[:-4], lam=0.5)
    X[3, :9] = 1
    with compilations() as seen:
        logistic.fit(sp.csr_array(X), y, lam=0.5)
    assert not seen


@pytest.mark.slow
def test_a_million_hashed_columns_give_the_answer_of_those_in_use(r):
    X = counts(r)
    y = targets(r, X)["label"]
    places = np.sort(r.choice(2**20, 30, replace=False))
    narrow = sp.csr_array(X)
    hashed = sp.csr_array((narrow.data, places[narrow.indices], narrow.indptr), (ROWS, 2**20))
    coef = np.asarray(logistic.fit(hashed, y, lam=0.5).params.coef)
    assert_close(coef[places], logistic.fit(X, y, lam=0.5).params.coef, 1e-4)
    assert not np.delete(coef, places).any()
    y = np.arange(ROWS) % 2
    log_joint = BernoulliNB().fit(hashed.astype(float), y).predict_joint_log_proba(hashed)
    # A float32 sum of a million terms is good to a dozen units of its last digit.
    assert_close(bernoulli_nb.log_joint(bernoulli_nb.fit(hashed, y), hashed), log_joint, 1.5e-6)

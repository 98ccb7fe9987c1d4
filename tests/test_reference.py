"""Published values: Andrew Ng's exercises, NIST, Fränti's clustering sets and UCI tables."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat

import jaxml
from jaxml.models import kmeans, linear, logistic, mlp
from jaxml.preprocessing import TableEncoder, impute, one_hot, polynomial, scale
from tests.truth import assert_close, f32, squared_distances

# What float32 may add, relatively, to a published figure's own rounding.
ROUNDING = {np.float32: 2e-5, np.float64: 0}


def theta(params):
    return np.r_[params.intercept, params.coef]


def params_of(model, values):
    return model.Params(np.array(values[1:], float), np.array(values[0], float))


def course_table(reference, name, dtype):
    table = np.loadtxt(reference / "coursera" / name, delimiter=",", dtype=dtype)
    return table[:, :-1], table[:, -1]


def test_exercise_1(reference, published, dtype):
    X, y = course_table(reference, "ex1data1.txt", dtype)
    published("ex1.cost_zero", linear.loss(params_of(linear, [0, 0]), X, y))
    published("ex1.cost_test", linear.loss(params_of(linear, [-1, 2]), X, y))
    descended = linear.fit(X, y, method="gd", learning_rate=0.01, stop=None, max_iter=1500)
    published("ex1.gd_theta", theta(descended.params), ROUNDING[dtype])
    X, y = course_table(reference, "ex1data2.txt", dtype)
    params = linear.fit(X, y).params
    published("ex1.normal_theta", theta(params), ROUNDING[dtype])
    published("ex1.normal_price", linear.predict(params, [[1650, 3]])[0], ROUNDING[dtype])


def test_exercise_2(reference, published, dtype):
    X, y = course_table(reference, "ex2data1.txt", dtype)
    for name, values in (("zero", [0, 0, 0]), ("test", [-24, 0.2, 0.2])):
        params = params_of(logistic, values)
        published(f"ex2.cost_{name}", logistic.loss(params, X, y))
        published(f"ex2.grad_{name}", theta(logistic.gradient(params, X, y)), ROUNDING[dtype])
    fit = logistic.fit(X, y)
    published("ex2.opt_cost", fit.loss)
    published("ex2.opt_theta", theta(fit.params), ROUNDING[dtype])
    published("ex2.admit_prob", logistic.predict_proba(fit.params, [[45, 85]])[0, 1])
    published("ex2.accuracy", 100 * np.mean(np.array(logistic.predict(fit.params, X)) == y))


def test_exercise_2_regularised(reference, published):
    raw, y = course_table(reference, "ex2data2.txt", f32)
    X = polynomial.transform(polynomial.fit(raw, degree=6, constant=False).params, raw).T
    for name, value, lam in (("zero", 0, 1), ("ones", 1, 10)):
        params = params_of(logistic, [value] * 28)
        published(f"ex2.reg_cost_{name}", logistic.loss(params, X.T, y, lam=lam))
        published(f"ex2.reg_grad_{name}", theta(logistic.gradient(params, X.T, y, lam=lam))[:5])
    predicted = logistic.predict(logistic.fit(X.T, y, lam=1).params, X.T)
    published("ex2.reg_accuracy", 100 * np.mean(predicted == y))


def test_exercise_3_cost(published, x64):
    X, y = np.arange(1, 16).reshape(3, 5).T / 10, [1, 0, 1, 0, 1]
    params = params_of(logistic, [-2, -1, 1, 2])
    published("ex3.lr_cost", logistic.loss(params, X, y, lam=3))
    published("ex3.lr_grad", theta(logistic.gradient(params, X, y, lam=3)))


def fitted_in_bounded_memory(X, y, **options):
    program = jax.jit(lambda X, y: logistic.fit(X, y, **options)).lower(X, y).compile()
    assert program.memory_analysis().temp_size_in_bytes < 5 * X.nbytes
    fit = program(X, y)
    assert fit.converged
    slope = logistic.gradient(fit.params, X, y, lam=options["lam"])
    assert np.abs(slope.coef).max() < 1e-5
    return fit


@pytest.mark.heavy
@pytest.mark.parametrize("multiclass", ["one-vs-all", "softmax"])
@pytest.mark.slow
def test_exercise_3_digits(multiclass, reference, published):
    digits = np.load(reference / "coursera" / "ex3data1.npz")
    X, y = digits["X"], digits["y"] % 10
    fit = fitted_in_bounded_memory(X, y, lam=0.1, n_classes=10, multiclass=multiclass)
    if multiclass == "one-vs-all":
        published("ex3.ova_accuracy_500", 100 * np.mean(logistic.predict(fit.params, X) == y))


def test_exercise_4(reference, published, dtype):
    digits = np.load(reference / "coursera" / "ex3data1.npz")
    X, y = digits["X"].astype(dtype), digits["y"] - 1
    thetas = loadmat(reference / "coursera" / "ex4weights.mat")
    layers = [mlp.Layer(thetas[name][:, 1:].T, thetas[name][:, 0]) for name in ("Theta1", "Theta2")]
    params = mlp.Params(layers, activation="sigmoid", output="sigmoid")
    published("ex3.nn_accuracy", 100 * np.mean(np.array(mlp.predict(params, X)) == y))
    for lam in (0, 1, 3):
        published(f"ex4.cost_lambda{lam}", mlp.loss(params, X, y, lam=lam), ROUNDING[dtype])
    head = mlp.gradient(params, X, y).layers[0].intercept[:4]
    published("ex4.grad_head", head, ROUNDING[dtype])


@pytest.mark.heavy
@pytest.mark.slow
def test_exercise_4_training(reference, published):
    digits = np.load(reference / "coursera" / "ex3data1.npz")
    X, y = digits["X"], digits["y"] - 1
    design = {"activation": "sigmoid", "output": "sigmoid", "epsilon": 0.12, "n_classes": 10}
    fit = mlp.fit(X, y, key=jax.random.key(0), lam=1, **design)
    optimum = published.entries["ex4.train_accuracy"]["converged"]
    assert fit.converged
    # It starts at 7, and by default stops once it has levelled off, short of the last digits.
    assert fit.loss == pytest.approx(optimum["cost"], rel=0.05)
    accuracy = 100 * np.mean(mlp.predict(fit.params, X) == y)
    assert accuracy == pytest.approx(optimum["accuracy"], abs=0.3)


@pytest.mark.heavy
@pytest.mark.slow
def test_spam(reference):
    train, test = (loadmat(reference / "coursera" / f"spam{n}.mat") for n in ("Train", "Test"))
    fit = fitted_in_bounded_memory(f32(train["X"]), train["y"].ravel(), lam=1)
    assert np.mean(logistic.predict(fit.params, test["Xtest"]) == test["ytest"].ravel()) > 0.98


def test_exercise_5(reference, published, dtype):
    sets = loadmat(reference / "coursera" / "ex5data1.mat")
    x, y = (
        np.concatenate([sets[name + part] for part in ("", "val", "test")]) for name in ("X", "y")
    )
    y, part = y.ravel(), np.repeat([0, 1, 2], [12, 21, 21])
    ones, line = params_of(linear, [1, 1]), {"weights": part == 0, "lam": 1}
    published("ex5.cost", linear.loss(ones, x, y, **line), ROUNDING[dtype])
    published("ex5.grad", theta(linear.gradient(ones, x, y, **line)), ROUNDING[dtype])
    model = jaxml.pipeline((polynomial, {"degree": 8}), (scale, {"ddof": 1}), linear)
    grid = {"linear.lam": [0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]}
    x, holdout = x.astype(dtype), jaxml.Splits(part == 0, part == 1)
    found = jaxml.sweep(model, x, y, grid=grid, cv=holdout, refit=False)
    published("ex5.best_lambda", found.best["linear.lam"])
    best = model.fit(x, y, weights=part == 0, **found.best).params
    published("ex5.test_error", model.loss(best, x, y, weights=part == 2), ROUNDING[dtype])


@pytest.mark.slow
def test_penguins_from_the_raw_table_to_a_diagnosis(reference):
    X = pd.read_csv(reference / "uci" / "penguins.csv")
    y = X.pop("species")
    model = jaxml.pipeline(TableEncoder.fit(X, y), impute, scale, one_hot, logistic)
    test = jaxml.experiment.split(X, stratify=y).test
    found = jaxml.sweep(model, X, y, weights=~test, grid={"logistic.lam": [0.1, 1, 10]})
    error = jaxml.metrics.zero_one_loss(y[test], model.predict_labels(found.fit.params, X[test]))
    assert jaxml.metrics.error_interval(error, test.sum()).high < 0.11
    given = {"weights": ~test, "options": found.best, "metric": "accuracy"}
    curve = jaxml.experiment.learning_curve(model, X, y, **given)
    assert jaxml.experiment.diagnose(curve, target=0.98).verdict == "neither"


def test_exercise_7(reference, published, dtype):
    X, start = loadmat(reference / "coursera" / "ex7data2.mat")["X"], [[3, 3], [6, 2], [8, 5]]
    published("ex7.first_assignments", kmeans.predict(kmeans.Params(start), X)[:3])
    with pytest.warns(jaxml.ConvergenceWarning, match="MAX_ITER"):
        stepped = kmeans.fit(X, init=start, max_iter=1)
    published("ex7.centroids_step1", stepped.params.centroids, ROUNDING[dtype])
    fit = kmeans.fit(X, init=start, max_iter=10)
    published("ex7.centroids_final", fit.params.centroids, ROUNDING[dtype])
    published("ex7.sse_final", len(X) * fit.loss, ROUNDING[dtype])


@pytest.mark.parametrize("name", ["Norris", "NoInt1", "NoInt2", "Longley", "Wampler1", "Wampler2"])
def test_nist(name, reference, published, x64):
    table = np.loadtxt(reference / "nist" / f"{name}.dat", skiprows=60)
    y, X = table[:, 0], table[:, 1:] ** (np.arange(1, 6) if "Wampler" in name else 1)
    intercept = "NoInt" not in name
    params = linear.fit(X, y, fit_intercept=intercept).params
    found = theta(params)[1 - intercept :]
    published(f"nist.{name}.coef", found)
    squares = 2 * len(y) * linear.loss(params, X, y)
    published(f"nist.{name}.residual_sd", np.sqrt(squares / (len(y) - len(found))))
    published(f"nist.{name}.r2", 1 - squares / np.sum((y - intercept * y.mean()) ** 2))


def test_uci_regressions(reference, published, dtype):
    penguins = pd.read_csv(reference / "uci" / "penguins.csv")
    X, y = penguins[["flipper_length_mm"]], penguins["body_mass_g"]
    fit = linear.fit(X, y, weights=y.notna())
    published("penguins.ols", theta(fit.params), ROUNDING[dtype])
    wine = pd.read_csv(reference / "uci" / "winequality-red.csv", sep=";")
    fit = linear.fit(wine.drop(columns="quality"), wine["quality"])
    published("wine_red.ols", theta(fit.params))
    published("wine_red.residual_sd", np.sqrt(2 * 1599 * fit.loss / 1587))


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance"])
@pytest.mark.slow
def test_default_kmeans_finds_every_true_cluster(name, reference, published):
    X, labels = (
        np.loadtxt(reference / "clustering" / f"{name}.{x}.gz") for x in ("data", "labels0")
    )
    truth = np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)])
    fits = [kmeans.fit(X, k=len(truth), key=jax.random.key(seed)) for seed in range(20)]
    gaps = [squared_distances(truth, fit.params.centroids) for fit in fits]
    found = [len({*g.argmin(axis=0)}) == len({*g.argmin(axis=1)}) == len(truth) for g in gaps]
    assert np.mean(found) >= 0.95
    published(f"clustering.{name}.sse", len(X) * np.median([fit.loss for fit in fits]))
    assert_close(fits[0].loss, squared_distances(X, fits[0].params.centroids).min(1).mean(), 1e-5)

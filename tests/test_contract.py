"""What every model promises."""

import dataclasses
import functools
import inspect
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

import jaxml
from jaxml import Status
from jaxml.models import (
    cbr,
    glm,
    ica,
    kmeans,
    knn,
    mixture,
    pca,
    q_learning,
    recommender,
    svm,
    tree,
)
from tests.cases import CASES, CONCEPTS, NAIVE, floats
from tests.manual import centroid
from tests.truth import assert_close, lane, squared_distances

# Solver tolerance, relative to the largest entry of each leaf.
TOL = {np.float32: 2e-4, np.float64: 1e-8}


@pytest.fixture(params=CASES, ids=lambda case: case.name)
def case(request):
    return request.param


def ending(case):
    return Status.COMPLETED if case.model is q_learning else Status.CONVERGED


def assert_same(case, actual, expected, dtype=np.float32):
    assert actual.status == expected.status == ending(case)
    case.assert_same_answer(case.answer(actual), case.answer(expected), TOL[dtype])


def assert_all_differ(case, fits):
    """No fit could pass for another, even at ten times the tolerance."""
    learned = [case.answer(fit)[0] for fit in fits]
    for one, other in itertools.combinations(learned, 2):
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            assert_close(one, other, 10 * TOL[np.float32])


def test_every_model_is_in_the_suite():
    models = {getattr(jaxml.models, name) for name in jaxml.models.__all__}
    assert {case.model for case in CASES} == {*models, centroid}


def test_options_are_keyword_only_and_static_ones_exist(case):
    parameters = inspect.signature(case.model.fit).parameters
    assert all(p.kind == p.KEYWORD_ONLY for n, p in parameters.items() if n not in ("X", "y"))
    assert set(case.model.STATIC_OPTIONS) < set(parameters)


def test_each_value_gives_its_own_answer(case):
    data = case.data()
    assert_all_differ(case, [case.fit(*data, value=value) for value in case.values])


def test_fit_keeps_the_dtype_and_reports_its_objective(case, dtype):
    data = case.data(dtype)
    # Run to the end, Q-learning's loss is 0, as it would be if nothing computed it.
    fit = case.fit(*data, value=1 if case.model is q_learning else None)
    assert fit.status == ending(case)
    assert {leaf.dtype for leaf in floats((fit.params, fit.loss))} == {np.dtype(dtype)}
    minimises = case.penalty or not case.keeps_rows
    objective = case.model.loss(fit.params, *data, **case.penalty) if minimises else 0
    assert_close(fit.loss, objective, TOL[dtype] / 10)
    assert case.apply(fit.params, data[0]).shape[0] == len(data[0])
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.loss = 0


@pytest.mark.parametrize("case", [x for x in CASES if x.model in CONCEPTS], ids=lambda x: x.name)
def test_a_concept_that_does_not_fit_reports_its_error_rate(case):
    X, y = case.data()
    X[0], y[0] = X[1], 1 - y[1]  # A concept that fits has a loss of 0, which shows nothing.
    with pytest.warns(jaxml.ConvergenceWarning):
        fit = case.fit(X, y)
    error_rate = np.mean(np.asarray(case.apply(fit.params, X)) != y)
    assert error_rate > 0
    assert_close(fit.loss, error_rate, 1e-6)


def loss_of_each_row(case, params, X, y=None):
    """By its definition, in NumPy. A fit's ``loss`` shares its code with ``loss``."""
    model, rows = case.model, np.arange(len(X))
    if model is q_learning:
        state, action, reward, after = X.astype(int).T
        q = np.float64(params.q)
        target = reward + case.options["gamma"] * q[after].max(axis=1)
        return (target - q[state, action]) ** 2 / 2
    if model is kmeans:
        if params.distance == "cosine":
            X = X / np.linalg.norm(X, axis=1, keepdims=True)
        return squared_distances(X, params.centroids).min(axis=1)
    if model is mixture:
        parts = zip(params.proportions, params.means, params.covariances, strict=True)
        return -np.log(
            sum(float(p) * scipy.stats.multivariate_normal(m, c).pdf(X) for p, m, c in parts)
        )
    if model is ica:
        unmixing, signs = np.float64(params.unmixing), np.float64(params.peakedness)

        def height(source):
            return np.exp(-(source**2) / 2) / np.cosh(source) ** signs

        areas, _ = scipy.integrate.quad_vec(height, -30, 30)
        densities = height((X - np.float64(params.mean)) @ unmixing.T) / areas
        return -np.log(densities.prod(axis=1) * abs(np.linalg.det(unmixing)))
    if model is centroid:
        return squared_distances(X, params.centroids)[rows, y] / 2
    if model is pca:
        components, centred = np.float64(params.components), X - np.float64(params.mean)
        residuals = centred - centred @ components.T @ components
        return np.sum(residuals**2, axis=1)
    if model is svm or case.name == "one-vs-all":
        scores = np.float64(model.decision_function(params, X)).reshape(len(X), -1)
        is_positive = y[:, None] == ([1] if scores.shape[1] == 1 else np.arange(scores.shape[1]))
        margins = np.where(is_positive, scores, -scores)
        costs = np.maximum(1 - margins, 0) if model is svm else np.logaddexp(0, -margins)
        return costs.sum(axis=1)
    if model is glm:
        return scipy.special.kl_div(y, np.float64(case.apply(params, X)))
    if case.target != "labels":
        errors = np.float64(case.apply(params, X)) - y
        costs = scipy.special.huber(case.options.get("huber", np.inf), errors)
        return costs.reshape(len(X), -1).sum(axis=1)
    if model in (knn, tree, *CONCEPTS):
        return np.asarray(case.apply(params, X)) != y
    probabilities = np.float64(model.predict_proba(params, X))
    return -np.log(probabilities[rows, y])


@pytest.mark.parametrize("case", [x for x in CASES if x.scorers()], ids=lambda x: x.name)
def test_the_loss_is_the_weighted_mean_of_its_definition(case, r):
    data = case.data()
    weights = r.uniform(0.5, 2, len(data[0]))
    params = case.fit(*case.data(seed=1), value=case.values[1]).params
    expected = np.average(loss_of_each_row(case, params, *data), weights=weights)
    assert expected > 1e-3
    options = {"huber": case.options["huber"]} if "huber" in case.options else {}
    assert_close(case.model.loss(params, *data, weights=weights, **options), expected, 2e-5)


@pytest.mark.slow
def test_float32_agrees_with_float64(case):
    data = case.data()
    with jax.enable_x64():
        exact = jax.device_get(case.answer(case.fit(*(np.float64(x) for x in data))))
    case.assert_same_answer(case.answer(case.fit(*data)), exact, TOL[np.float32])


def test_float32_input_stays_float32_under_x64(case, x64):
    shapes = jax.eval_shape(case.fit, *case.data(np.float32))
    assert {leaf.dtype for leaf in floats((shapes.params, shapes.loss))} == {np.dtype(np.float32)}


@pytest.mark.slow
def test_jit_equals_eager_and_reports_bad_values_by_status(case):
    data = case.data()
    compiled = jax.jit(lambda value, *data: case.fit(*data, value=value))
    assert_same(case, compiled(float(case.values[0]), *data), case.fit(*data))
    broken = compiled(float(case.bad_value), *data)
    assert broken.status == Status.INVALID_INPUT
    assert case.failed(broken.params)


def test_nested_vmap_equals_a_loop_and_a_bad_lane_stays_alone(case, r):
    X, *rest = case.data()
    weights = r.integers(3, size=(4, len(X))).astype(np.float32)
    X[5, 1], X[6] = case.bad_cell, 1e12
    weights[:, 5:7] = 0
    weights[2, 5], weights[3, 0] = (np.nan if case.model is cbr else 1), -1
    values = np.array([*case.values * 3, case.bad_value, np.nan], np.float32)

    def fit(value, weights):
        return case.fit(X, *rest, value=value, weights=weights)

    fits = jax.device_get(jax.vmap(jax.vmap(fit, (None, 0)), (0, None))(values, weights))
    invalid = np.ones((11, 4), bool)
    invalid[:9, :2] = False
    np.testing.assert_array_equal(fits.status == Status.INVALID_INPUT, invalid)
    assert case.failed(lane(fits.params, invalid))
    for i, j in np.ndindex(3, 2):
        assert_same(case, lane(fits, (i, j)), fit(values[i], weights[j]))
    for j in range(2):
        assert_all_differ(case, [lane(fits, (i, j)) for i in range(3)])


@pytest.mark.slow
def test_vmap_over_data_sets_equals_a_loop(case):
    sets = [case.data(seed=seed) for seed in range(3)]
    sets[2][case.model is cbr][0] = np.inf
    stacked = [np.stack(part) for part in zip(*sets, strict=True)]
    fits = jax.vmap(case.fit)(*stacked)
    assert fits.status[2] == Status.INVALID_INPUT
    predictions = jax.vmap(case.apply)(fits.params, stacked[0])
    for i in range(2):
        one = lane(fits, i)
        assert_same(case, one, case.fit(*sets[i]))
        assert_close(predictions[i], case.apply(one.params, sets[i][0]), 1e-5)
    with pytest.raises(ValueError, match="stacked"):
        case.apply(fits.params, sets[0][0])


def test_weights_equal_repeated_and_deleted_rows(case, dtype, r):
    data = case.data(dtype)
    drawn = r.integers(len(data[0]), size=len(data[0]))
    counts = np.bincount(drawn, minlength=len(drawn))
    repeated = [x[drawn] for x in data]
    junk = [np.array(x, dtype) for x in data]
    for x in junk:
        x.T[..., counts == 0] = np.resize([np.nan, 1e14, -np.inf, 1e38], (counts == 0).sum())
    fit = case.fit(*junk, weights=counts)
    assert_same(case, fit, case.fit(*repeated), dtype)
    # Other rows and another value, so that neither the loss nor its gradient is 0.
    params = case.fit(*case.data(dtype, seed=1), value=case.values[1]).params
    for function in case.scorers():
        weighted = function(params, *junk, weights=counts, **case.penalty)
        expected = function(params, *repeated, **case.penalty)
        assert max(np.abs(leaf).max() for leaf in floats(expected)) > 1e-3
        assert_close(weighted, expected, TOL[dtype] / 10)


@pytest.mark.parametrize("case", [x for x in CASES if len(x.scorers()) == 2], ids=lambda x: x.name)
@pytest.mark.slow
@pytest.mark.sampled(3)
def test_hand_derived_gradient_passes_the_checker(case, dtype, r):
    data = case.data(dtype)
    best = case.fit(*data).params
    params = jax.tree.map(lambda x: x + r.uniform(-0.5, 0.5, x.shape).astype(dtype), best)
    if hasattr(params, "variance"):
        params = dataclasses.replace(params, variance=1.3 * best.variance)
    if case.model is mixture:
        spread = {"proportions": 1 + params.proportions, "covariances": 1.3 * best.covariances}
        params = dataclasses.replace(params, **spread)
    options = {"weights": r.random(len(data[0])), **case.penalty}
    by_hand = case.model.gradient(params, *data, **options)
    assert_close(by_hand, jax.grad(case.model.loss)(params, *data, **options), TOL[dtype] / 20)
    # The checker takes its differences in float64 either way, and compiling it is slow.
    if dtype == np.float32:
        jaxml.assert_gradient(
            lambda params: case.model.loss(params, *data, **options),
            params,
            lambda params: case.model.gradient(params, *data, **options),
        )
    if case.model in (svm, ica, recommender, *NAIVE) or case.option == "l1":
        return  # The optimum is at a corner, under a constraint, or that of another objective.
    at_best = case.model.gradient(best, *data, **case.penalty)
    assert_close(jax.tree.map(jnp.add, by_hand, at_best), by_hand, TOL[dtype])


def test_a_new_value_compiles_nothing_however_it_is_spelt(case, compilations):
    data, value = case.data(), case.values[1]
    spellings = [value, float(value), np.float64(value), np.int8(value), np.array(value)]
    spellings += [jnp.float32(value), jnp.asarray(value), jnp.asarray(1.0 * value)]
    case.fit(*data)
    with compilations() as seen:
        for spelt in spellings:
            case.fit(*data, value=spelt)
        case.fit(*data, weights=[2] * len(data[0]))
    assert seen == []
    with compilations() as seen:
        jax.jit(lambda x: x + 1)(1)
    assert len(seen) == 1


# Cases need not be tables, and states and ids are no amounts: their own tests cover their input.
on_tables = pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.model not in (cbr, q_learning, recommender)],
    ids=lambda case: case.name,
)


@on_tables
def test_data_as_users_hold_it_gives_the_same_fit(case):
    X, *rest = case.data()
    X = np.round(X)
    X[:, 1] = X[:, 1] > 1
    expected = case.fit(X, *rest)
    frame = pd.DataFrame(X).astype({0: "Int64", 1: bool, 2: np.int8})
    polars = pl.DataFrame(X).cast({"column_0": pl.Int32, "column_1": pl.Boolean})
    for table in (frame, polars, X.tolist(), X.astype(int), np.asfortranarray(X, np.float64)):
        assert_same(case, case.fit(table, *(y.tolist() for y in rest)), expected)


@on_tables
def test_bad_values_are_named(case):
    X, *rest = case.data()
    params, n = case.fit(X, *rest).params, len(X)
    holed = pd.DataFrame(X).add_prefix("x").astype("Float32").astype({"x0": object})
    holed.iloc[7, 2] = pd.NA if np.isnan(case.bad_cell) else np.inf
    remedy = "Fill in" if np.isnan(case.bad_cell) else "NaN if missing"
    message = rf"X is {case.bad_cell} in row 7, column 2 \('x2'\).*{remedy}"
    for call in (
        lambda: case.fit(holed, *rest),
        lambda: case.apply(params, holed),
        *(functools.partial(scorer, params, holed, *rest) for scorer in case.scorers()),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    holed.iloc[3, 0] = "n/a"
    with pytest.raises(ValueError, match=r"'n/a' in row 3, column 0 \('x0'\)"):
        case.fit(holed, *rest)
    with pytest.raises(ValueError, match="weights is -1 in row 4"):
        case.fit(X, *rest, weights=np.where(np.arange(n) == 4, -1, 1))
    with pytest.raises(ValueError, match="weights is 0"):
        case.fit(X, *rest, weights=np.zeros(n))
    with pytest.raises(ValueError, match=f"{case.option} is -1"):
        case.fit(X, *rest, value=case.bad_value)
    with pytest.raises(ValueError, match=r"X is 1e\+20 in row 0, column 0.*(at most 1e\+15|whole)"):
        case.fit(np.where(np.equal(X, X[0, 0]), np.float32(1e20), X), *rest)
    with pytest.raises(ValueError, match=r"column 0.*float32 cannot resolve.*Subtract its mean"):
        case.fit(np.column_stack([1.7e9 + np.arange(n), X[:, 1:]]), *rest)
    for y in rest:
        y = np.array(y, np.float32)
        y[9] = np.nan
        with pytest.raises(ValueError, match="y is nan in row 9"):
            case.fit(X, y)


@on_tables
def test_wrong_shapes_are_errors_even_when_traced(case):
    X, *rest = case.data()
    params = case.fit(X, *rest).params
    calls = {
        "X must be a table": lambda X: case.fit(X[:, 0], *rest),
        "at least one row": lambda X: case.fit(X[:0], *(y[:0] for y in rest)),
        "weights has shape": lambda X: case.fit(X, *rest, weights=np.ones(len(X) + 1)),
        f"{case.option} has shape": lambda X: case.fit(X, *rest, value=np.ones(99)),
        "columns, but the parameters": lambda X: case.apply(params, X[:, 1:]),
    }
    if rest:
        calls["y has shape"] = lambda X: case.fit(X, rest[0][1:])
        calls["y (has|must have) shape"] = lambda X: case.model.loss(params, X, rest[0][:, None])
    for message, call in calls.items():
        for run in (call, jax.jit(call)):
            with pytest.raises(ValueError, match=message):
                run(X)

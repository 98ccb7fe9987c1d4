import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import jaxml
from bench.exchanges import exchanges
from jaxml import parallel
from jaxml.core.host_memory import aligned
from jaxml.models import kmeans, linear, logistic
from tests.cases import CASES, NAMED
from tests.truth import assert_close, f32, ridge

pytestmark = pytest.mark.skipif(jax.device_count() < 2, reason="needs several devices")


@pytest.fixture(params=["shard_map", "pmap"])
def via(request):
    return request.param


def squared_error(w, X, y):
    return (X @ w - y) ** 2 / 2


def test_mean_and_gradient_are_not_scaled_by_the_device_count(via):
    f = parallel.value_and_grad(lambda w, X, y: w * X[:, 0], via)
    assert f(1.0, np.arange(1, 11)[:, None]) == (5.5, 5.5)
    assert f(1.0, np.arange(1, 9)[:, None]) == (4.5, 4.5)


@pytest.mark.parametrize("rows", [1, 3, 8, 10_007])
def test_any_row_count_gives_the_numpy_gradient(rows, via, dtype, r):
    X, y, w, coef = (r.random(shape).astype(dtype) for shape in [(rows, 3), rows, rows, 3])
    error = np.float64(X) @ coef - y
    expected = w @ error**2 / 2 / w.sum() + coef @ coef, (w * error) @ X / w.sum() + 2 * coef
    f = parallel.value_and_grad(squared_error, via, penalty=lambda w: w @ w)
    tol = 20 * np.finfo(dtype).eps
    assert_close(f(coef, X, y, w), expected, tol)
    assert_close(jax.jit(f)(coef, *parallel.shard(X, y, w)), expected, tol)


def test_a_models_hand_derived_gradient_is_the_one_used(via, r):
    X, y = NAMED["one-vs-all"].data()
    params = logistic.Params(f32(r.normal(size=(3, 3))), np.zeros(3, f32))

    def row_loss(params, X, y):
        return -jnp.log(logistic.predict_proba(params, X)[jnp.arange(len(y)), y])

    expected = logistic.loss(params, X[:5], y[:5]), logistic.gradient(params, X[:5], y[:5])
    for gradient in (None, logistic.gradient):
        f = parallel.value_and_grad(row_loss, via, gradient=gradient)
        assert_close(f(params, X[:5], y[:5]), expected, 1e-5)
    f = parallel.value_and_grad(row_loss, via, gradient=lambda params, *_, weights: params)
    assert_close(f(params, X, y)[1], params, 1e-6)


def test_rows_of_weight_zero_may_hold_anything(via):
    f = parallel.value_and_grad(lambda w, X, y: jnp.sqrt(w * X[:, 0]), via)
    X = f32([4, 0, np.nan, -1, np.inf, 16, 0])[:, None]
    assert f(1.0, X, weights=[1, 0, 0, 0, 0, 1, 0]) == (3, 1.5)


def test_it_plugs_into_minimize_and_its_derivative(via):
    X, y = NAMED["linear"].data()
    X, y = X - X.mean(axis=0), y - y.mean()
    rows = parallel.shard(X[:39], y[:39])

    def coef(lam):
        f = parallel.value_and_grad(squared_error, via, penalty=lambda w: lam * w @ w / 78)
        return jaxml.optimize.minimize(f, np.zeros(3), args=rows, gradient=True).params

    def exact(lam):
        return linear.fit(X[:39], y[:39], lam=lam, fit_intercept=False).params.coef

    assert_close(jax.jvp(coef, (5.0,), (100.0,)), jax.jvp(exact, (5.0,), (100.0,)), 1e-4)


def test_a_step_exchanges_one_gradient(via):
    rows = parallel.shard(np.ones((20_000, 7)), np.ones(20_000))
    assert sum(exchanges(parallel.value_and_grad(squared_error, via), np.ones(7), *rows)) <= 4 * 10


def test_bad_input_is_named():
    f, X, y = parallel.value_and_grad(squared_error), np.ones((6, 1)), np.ones(6)
    weights = np.where(np.arange(6) == 4, -1, 1)
    assert np.isnan(np.hstack(jax.jit(f)(np.ones(1), X, y, weights))).all()
    for call, message in [
        (lambda: f(np.ones(1), X, y, weights), "weights is -1 in row 4"),
        (lambda: f(np.ones(1), X, y, 0 * y), "weights is 0"),
        (lambda: f(np.ones(1), X, y[:, None]), "one loss for each"),
        (lambda: f(np.ones(1), X, y[1:]), "y has shape"),
        (lambda: parallel.value_and_grad(squared_error, "mpi"), "via must be"),
        (lambda: parallel.shard(X, devices=2), "devices must list"),
        (lambda: jax.jit(parallel.shard)(X), "outside jit"),
        (lambda: linear.fit(*parallel.shard(X, np.where(weights < 0, np.nan, y))[:2]), "row 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.slow
def test_sharded_rows_give_the_same_fit(case):
    data = [x[1:] for x in case.data()]
    X, y, weights = parallel.shard(*data)
    assert {len(shard.data) for shard in X.addressable_shards} == {len(X) // jax.device_count()}
    spread = case.fit(*(X, y)[: len(data)], weights=weights)
    case.assert_same_answer(case.answer(spread), case.answer(case.fit(*data)), 2e-4)


@pytest.mark.parametrize("name", ["linear", "logistic", "softmax-lbfgs", "kmeans", "mlp", "pca"])
def test_a_fit_gathers_no_rows(name):
    case, rows = NAMED[name], 400_000
    data = [np.resize(x, (rows, *x.shape[1:])) for x in case.data()]

    def fit(X, y, weights):
        return case.fit(*(X, y)[: len(data)], weights=weights)

    # The largest is the k-means sample, of 4,096 rows.
    assert max(exchanges(fit, *parallel.shard(*data))) < 2 * rows // jax.device_count()


def test_a_mesh_with_explicit_axes_works_under_grad():
    X, y = NAMED["linear"].data()
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    spread = jax.device_put((X, y), NamedSharding(mesh, PartitionSpec("rows")))
    slope = jax.grad(lambda lam: linear.fit(*spread, lam=lam).params.coef[0])(1.0)
    assert_close(slope, (ridge(X, y, 1.001)[0][0] - ridge(X, y, 0.999)[0][0]) / 0.002, 1e-4)


@pytest.mark.parametrize("name", ["linear", "logistic", "svm-rbf"])
def test_a_sweep_spreads_its_lanes(name):
    case = NAMED[name]
    grid, data = (
        {case.option: [0.1, -1, 1, 10, 100]},
        [np.concatenate([x] * 3) for x in case.data()],
    )
    options = {"tol": 1e-4} if case.needs_tol else {}
    one, many = (
        jaxml.sweep(case.model, *data, grid=grid, options=options, devices=devices)
        for devices in (None, jax.devices())
    )
    np.testing.assert_allclose(many.scores, one.scores, rtol=1e-3)
    assert_close(many.fit.loss, one.fit.loss, 1e-4)


def test_each_device_holds_its_own_lanes():
    def where(params, X, y, weights):
        return jax.lax.axis_index("devices") + 0.0

    grid = {"lam": np.arange(jax.device_count())}
    options = {"metric": where, "higher_is_better": True, "devices": jax.devices(), "cv": 2}
    found = jaxml.sweep(linear, *NAMED["linear"].data(), grid=grid, **options)
    np.testing.assert_array_equal(found.mean_scores, grid["lam"])


def test_restarts_spread_over_devices(r):
    X, options = f32(r.random((500, 2))), {"k": 7, "restarts": 5, "key": jax.random.key(0)}
    one, many = kmeans.fit(X, **options), kmeans.fit(X, devices=jax.devices(), **options)
    assert_close((many.params, many.info), (one.params, one.info), 1e-5)
    assert len(many.info["restart_losses"].devices()) == jax.device_count()


def test_new_sizes_and_values_compile_nothing_and_a_new_function_sees_a_change(via, compilations):
    config = {"power": 1}

    def row_loss(w, X, y):
        return w * X[:, 0] ** config["power"]

    f = parallel.value_and_grad(row_loss, via)
    column = np.arange(1, 11)[:, None]
    f(1.0, column)
    with compilations() as seen:
        results = jax.device_get(f(2.0, column[:3]))
    assert (seen, results) == ([], (4, 2))
    config["power"] = 2
    assert parallel.value_and_grad(row_loss, via)(1.0, column[:2]) == (2.5, 2.5)


def test_the_devices_asked_for_do_the_work(via):
    for devices in (jax.devices()[:2], jax.devices()[-2:], jax.devices()[-1:]):
        f = parallel.value_and_grad(squared_error, via, devices=devices)
        value, _ = f(np.ones(1), np.ones((4, 1)), np.zeros(4))
        assert (value, value.devices()) == (0.5, set(devices))


def test_sharded_rows_do_not_follow_the_callers_array():
    X = aligned((64 * jax.device_count(), 16), np.float32)
    X[:] = 1
    rows, _, _ = parallel.shard(X)
    X[:] = 2
    assert np.all(np.asarray(rows) == 1)

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxml
from jaxml import Status, sgd
from jaxml.models import linear, logistic
from tests.cases import NAMED
from tests.truth import assert_close, assert_identical, f32, lane, ridge

KEY = jax.random.key(0)
ZERO = linear.Params(np.zeros(3), 0.0)


class Tally:
    """Its parameters add up how often each row was seen, times the row's share of its batch."""

    @staticmethod
    def loss(params, X, *, weights):
        return -weights @ (X @ params) / weights.sum()


class Mean:
    """At a rate of 1, its parameter is the last batch's mean."""

    @staticmethod
    def loss(mean, X, *, weights):
        return weights @ (X[:, 0] - mean) ** 2 / 2 / weights.sum()


def test_every_row_is_seen_once_an_epoch_and_the_short_batch_counts():
    fit = sgd.fit(Tally, np.zeros(7), np.eye(7), key=KEY, learning_rate=1, batch_size=3, max_iter=1)
    assert_close(np.sort(fit.params), [1 / 3] * 6 + [1], 1e-6)
    assert (fit.status, fit.n_iter) == (Status.COMPLETED, 1)


def test_each_epoch_has_its_own_order_and_each_window_its_mean():
    x = np.arange(1.0, 7)
    options = {"key": KEY, "max_iter": 3, "learning_rate": 1e-20}
    steps = sgd.fit(Mean, 0.0, x[:, None], window=1, **options).info["history"].reshape(3, 6)
    assert_close(np.sort(steps), np.tile(x**2 / 2, (3, 1)), 1e-6)
    assert len(np.unique(steps, axis=0)) == 3
    fours = sgd.fit(Mean, 0.0, x[:, None], window=4, **options).info["history"]
    assert_close(fours, [part.mean() for part in np.split(steps.ravel(), [4, 8, 12, 16])], 1e-6)


def test_online_steps_are_the_textbooks(dtype):
    X, y = NAMED["linear"].data(dtype)
    start = linear.Params(np.zeros(3, dtype), dtype(0))
    state = sgd.init(start, learning_rate=0.02, schedule="decay", decay_steps=10, window=15)
    theta, costs = np.zeros(4), []
    for t, (x, target) in enumerate(zip(X, y, strict=True)):
        state = sgd.update(linear, state, x[None], target[None])
        error = np.r_[x, 1] @ theta - target
        theta = theta - 0.02 / (1 + t / 10) * error * np.r_[x, 1]
        costs.append(error**2 / 2)
    assert_close(state.params, linear.Params(theta[:3], theta[3]), 50 * np.finfo(dtype).eps)
    assert_close(state.cost, np.mean(costs[15:30]), 1e-5)


def test_weights_and_penalty_mean_what_they_do_for_the_whole_table(r):
    X, y = NAMED["linear"].data()
    weights = r.integers(4, size=len(X))
    X[weights == 0] = np.nan
    schedule = {"learning_rate": 0.03, "schedule": "decay", "decay_steps": 200, "max_iter": 2000}
    options = {"weights": weights, "options": {"lam": 30}, "batch_size": 4, "key": KEY}
    fit = sgd.fit(linear, ZERO, X, y, **schedule, **options)
    assert_close(fit.params, linear.Params(*ridge(np.nan_to_num(X), y, 30, weights)), 0.01)
    assert_close(fit.loss, linear.loss(fit.params, X, y, weights=weights, lam=30), 1e-6)


@pytest.mark.parametrize("name", ["huber", "one-vs-all", "kmeans", "mlp"])
def test_any_model_with_a_loss_descends_to_its_optimum(name):
    case = NAMED[name]
    data = case.data()
    best = case.fit(*data)
    start = jax.tree.map(lambda x: x / 2, best.params)
    options = {"method": optax.adam, "learning_rate": 0.1, "schedule": "plateau", "max_iter": 300}
    fit = sgd.fit(case.model, start, *data, key=KEY, batch_size=15, options=case.penalty, **options)
    assert_close(fit.loss, best.loss, 2e-3)


def test_the_rate_halves_only_when_the_cost_stops_falling():
    state, rates = sgd.init(0.0, learning_rate=1e-20, schedule="plateau", window=1), []
    for x in [5, 4, 6, 3, 3, 4, 9, 8, 8, 8]:
        state = sgd.update(Mean, state, [[x]])
        rates.append(state.learning_rate / 1e-20)
    assert_close(np.array(rates), [1] * 5 + [0.5] * 4 + [0.25], 1e-6)


def test_a_scan_of_updates_follows_a_drifting_stream(r):
    angles = np.linspace(0, 2 * np.pi, 3000)
    truth = np.c_[np.cos(angles), np.sin(angles)]
    X = f32(r.normal(size=(3000, 4, 2)))
    y = np.einsum("tnd,td->tn", X, truth) > 0

    def learn(state, batch):
        state = sgd.update(logistic, state, *batch)
        return state, state.params.coef

    state = sgd.init(logistic.Params(np.zeros(2), 0.0), learning_rate=1.0)
    _, coefs = jax.lax.scan(learn, state, (X, y))
    assert (np.sum(coefs * truth, axis=1) / np.linalg.norm(coefs, axis=1))[100:].min() > 0.95


def test_rates_are_lanes_and_bad_ones_stay_alone():
    def fit(rate):
        return sgd.fit(linear, ZERO, *NAMED["linear"].data(), key=KEY, learning_rate=rate)

    fits = jax.vmap(fit)(f32([0.01, 0.2, 10, -1]))
    assert fits.status.tolist() == [Status.COMPLETED, *[Status.DIVERGED] * 2, Status.INVALID_INPUT]
    assert np.isnan(fits.params.coef[1:]).all()
    assert_close(lane(fits, 0).params, fit(0.01).params, 1e-5)
    with pytest.warns(jaxml.ConvergenceWarning, match="lower any learning_rate"):
        fit(10)
    assert np.isnan(jax.grad(lambda rate: fit(rate).loss)(0.01))


def test_new_values_compile_nothing_and_a_saved_state_carries_on(compilations, tmp_path):
    X, y = NAMED["linear"].data()

    def run(rate, lam):
        sgd.fit(linear, ZERO, X, y, key=KEY, learning_rate=rate, options={"lam": lam})
        state = sgd.init(ZERO, learning_rate=rate, method="adam")
        return sgd.update(linear, state, X, y, options={"lam": lam})

    run(0.01, 1)
    with compilations() as seen:
        state = run(np.float64(0.02), 2.5)
    assert seen == []
    jaxml.save(tmp_path / "state", state)
    again = jaxml.load(tmp_path / "state")
    assert_identical(sgd.update(linear, again, X, y), sgd.update(linear, state, X, y))


def test_online_failures():
    X, y = NAMED["linear"].data()
    state = sgd.init(ZERO, learning_rate=5, method="gd")
    holed = np.where(np.arange(40)[:, None] == 7, np.nan, X)
    with pytest.raises(ValueError, match="X is nan in row 7"):
        sgd.update(linear, state, holed, y)
    assert jax.jit(sgd.update, static_argnums=0)(linear, state, holed, y).status == 5
    assert_identical(sgd.update(linear, state, holed, y, weights=0 * y).params, state.params)

    def overshoot(state):
        for _ in range(50):
            state = sgd.update(linear, state, X, y)
        return state

    with pytest.warns(jaxml.ConvergenceWarning, match="DIVERGED") as seen:
        state = overshoot(state)
    assert (len(seen), state.status) == (1, Status.DIVERGED)
    assert jnp.isnan(state.params.coef).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 0}, "learning_rate is 0"),
        ({"schedule": "cosine"}, "schedule must be one of"),
        ({"patience": 3}, "patience is for schedule='plateau'"),
        ({"method": optax.adam(0.1)}, "function from a learning rate"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"options": {"lam": -1}}, "lam is -1"),
        ({"weights": -np.ones(40)}, "weights is -1 in row 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sgd.fit(linear, ZERO, *NAMED["linear"].data(), key=KEY, **{"learning_rate": 0.01} | options)


def test_a_new_size_compiles_nothing_and_keeps_the_seeded_order(compilations, r):
    X = f32(r.normal(size=(120, 3)))
    y = X @ f32([1, 2, 3])

    def run(rows):
        options = {"key": KEY, "learning_rate": 0.01, "batch_size": 8, "max_iter": 2}
        fit = sgd.fit(linear, ZERO, X[:rows], y[:rows], **options)
        sgd.update(linear, sgd.init(fit, learning_rate=0.01), X[:rows], y[:rows])
        return fit

    run(120)
    with compilations() as seen:
        fit = run(70)
    assert seen == []
    design = np.c_[X, np.ones(120)]
    theta = np.zeros(4)
    for epoch in range(2):
        order = np.asarray(jax.random.permutation(jax.random.fold_in(KEY, epoch), 70))
        for batch in np.split(order, range(8, 70, 8)):
            theta -= 0.01 * (design[batch] @ theta - y[batch]) @ design[batch] / len(batch)
    assert_close(fit.params, linear.Params(theta[:3], theta[3]), 1e-5)
    assert fit.info["history"].shape == (2,)


def test_a_change_in_what_a_loss_reads_is_seen_and_its_checkpoint_refused(tmp_path):
    class Shifted:
        shift = 0.0

        @classmethod
        def loss(cls, mean, X, *, weights):
            return jnp.mean((X[:, 0] + cls.shift - mean) ** 2) / 2

    X = np.arange(5.0)[:, None]

    def means(**more):
        fit = sgd.fit(Shifted, 0.0, X, key=KEY, learning_rate=1, batch_size=9, **more)
        return fit.params, sgd.update(Shifted, sgd.init(0.0, learning_rate=1), X).params

    assert means(checkpoint=tmp_path / "run") == pytest.approx((2, 2))
    Shifted.shift = 10.0
    assert means() == pytest.approx((12, 12))
    with pytest.raises(ValueError, match="differs in"):
        means(checkpoint=tmp_path / "run")


def test_columns_are_matched_by_name():
    X, y = NAMED["linear"].data()
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    start = linear.fit(table, y, lam=100)
    shuffled = table[["c", "a", "b"]]
    fit = sgd.fit(linear, start, shuffled, y, key=KEY, learning_rate=0.01)
    state = sgd.update(linear, sgd.init(start, learning_rate=0.01), shuffled, y)
    assert fit.params.column_names == state.params.column_names == ("a", "b", "c")
    assert_close(fit.params, sgd.fit(linear, start, X, y, key=KEY, learning_rate=0.01).params, 0)
    stepped = start.params.coef - 0.01 * linear.gradient(start, X, y).coef
    assert_close(state.params.coef, stepped, 1e-6)

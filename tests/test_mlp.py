"""The neural network."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.neural_network import MLPClassifier

import jaxml
from jaxml import Status
from jaxml.models import logistic, mlp
from tests.truth import assert_close, f32, lane

KEY = jax.random.key(0)


@pytest.fixture
def moons():
    return make_moons(203, noise=0.25, random_state=0)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
def test_it_learns_and_or_and_xnor_from_every_key(activation):
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    gates = np.array([[0, 0, 0, 1], [0, 1, 1, 1], [1, 0, 0, 1]])

    def learn(key, y):
        fit = mlp.fit(X, y, key=key, hidden=(8,), activation=activation)
        return mlp.predict(fit.params, X), fit.converged

    learnt, converged = jax.vmap(jax.vmap(learn, (None, 0)), (0, None))(
        jax.random.split(KEY, 8), gates
    )
    assert converged.all()
    assert (learnt == gates).all()


@pytest.mark.parametrize(
    ("activation", "output"), [("sigmoid", "sigmoid"), ("tanh", "softmax"), ("relu", "linear")]
)
@pytest.mark.slow
def test_backpropagation_passes_the_checker_and_its_parts_can_be_read(activation, output, r):
    params = mlp.init(KEY, (4, 5, 3, 3), activation=activation, output=output)
    X = f32(r.normal(size=(9, 4)))
    y = f32(r.normal(size=(9, 3))) if output == "linear" else np.arange(9) % 3
    jaxml.assert_gradient(
        lambda p: mlp.loss(p, X, y, lam=2), params, lambda p: mlp.gradient(p, X, y, lam=2)
    )
    inputs, deltas = (X, *mlp.activations(params, X)), mlp.deltas(params, X, y)
    assert_close(deltas[-1], inputs[-1] - (y if output == "linear" else np.eye(3)[y]), 1e-6)
    rebuilt = [mlp.Layer(a.T @ d / 9, d.mean(axis=0)) for a, d in zip(inputs, deltas, strict=False)]
    assert_close(tuple(rebuilt), mlp.gradient(params, X, y).layers, 1e-5)


def test_adam_steps_match_scikit_learn(r, x64):
    X, y = r.normal(size=(30, 4)), np.arange(30) % 3
    peer = MLPClassifier((5, 4), alpha=0.7, batch_size=30, learning_rate_init=0.01, epsilon=1e-30)
    peer.partial_fit(X, y, classes=[0, 1, 2])
    layers = [
        mlp.Layer(W.copy(), b.copy()) for W, b in zip(peer.coefs_, peer.intercepts_, strict=True)
    ]
    start = mlp.Params(layers, activation="relu")
    assert_close(mlp.predict_proba(start, X), peer.predict_proba(X), 1e-12)
    del peer._optimizer  # so that both start with no momentum
    for _ in range(6):
        peer.partial_fit(X, y)
    options = {"method": optax.adam(0.01, eps=1e-30), "batch_size": 30, "standardize": False}
    fit = mlp.fit(
        X, y, key=KEY, init=start, n_classes=3, lam=0.7, max_iter=6, history=True, **options
    )
    assert (fit.status, fit.n_iter) == (Status.COMPLETED, 6)
    assert_close(mlp.predict_proba(fit.params, X), peer.predict_proba(X), 1e-9)
    assert_close(fit.info["history"], peer.loss_curve_[1:], 1e-9)


def test_an_epoch_counts_every_row_once_and_the_order_follows_the_key(moons):
    options = {"init": mlp.init(KEY, (2, 4, 2)), "batch_size": 50, "max_iter": 1, "history": True}
    weights = np.arange(203) % 3
    still = mlp.fit(*moons, key=KEY, weights=weights, learning_rate=1e-20, **options)
    assert_close(still.info["history"][0], mlp.loss(options["init"], *moons, weights=weights), 1e-5)
    a, b, c = (mlp.fit(*moons, key=jax.random.key(seed), **options).loss for seed in (1, 1, 2))
    assert a == b != c


def test_no_hidden_layer_is_logistic_regression(r):
    X, y = f32(r.normal(size=(60, 3)) * [1, 30, 0.1] + 7), np.arange(60) % 3
    net = mlp.fit(X, y, key=KEY, hidden=(), n_classes=3, lam=2, tol=1e-6)
    line = logistic.fit(X, y, n_classes=3, lam=2)
    assert_close(net.params.layers[0].coef, line.params.coef, 1e-3)
    assert_close(net.loss, line.loss, 1e-6)


@pytest.mark.slow
def test_raw_columns_and_targets_need_no_scaling(r):
    X, y = load_breast_cancer(return_X_y=True)
    fit = mlp.fit(X[::2], y[::2], key=KEY, lam=1)
    assert np.mean(mlp.predict(fit.params, X[1::2]) == y[1::2]) > 0.92
    x = r.uniform(0, 6, size=(200, 1))
    price = 1e6 + 1e5 * np.sin(x[:, 0])
    fit = mlp.fit(1e4 * x, price, key=KEY, hidden=(10,), task="regression")
    assert np.abs(mlp.predict(fit.params, 1e4 * x) - price).max() < 3e3


@pytest.mark.parametrize("batches", [{}, {"batch_size": 16, "learning_rate": 0.03}])
def test_early_stopping_returns_the_best_on_the_held_out_rows(batches, moons):
    held = np.arange(203) >= 40
    options = {"validation": held, "patience": 5, "max_iter": 500, "history": "loss"}
    fit = mlp.fit(*moons, key=KEY, **options, **batches)
    curve = np.array(fit.info["validation_history"])
    assert fit.converged
    assert fit.n_iter < 500
    assert fit.info["validation_loss"] == curve.min() < curve[-1]
    assert_close(mlp.loss(fit.params, *moons, weights=held), curve.min(), 1e-5)
    assert_close(mlp.loss(fit.params, *moons, weights=~held), fit.loss, 1e-5)


def test_a_share_for_validation_still_learns(moons):
    fit = mlp.fit(*moons, key=KEY, validation=0.3, patience=30)
    assert fit.info["validation_loss"] < 0.4


def test_a_start_is_uniform_within_its_bound():
    for epsilon, bound in ((0.12, 0.12), (None, (6 / 425) ** 0.5)):
        coef = np.array(mlp.init(KEY, (400, 25, 10), epsilon=epsilon).layers[0].coef)
        assert 0.99 * bound < np.abs(coef).max() <= bound
        assert coef.std() == pytest.approx(bound / 3**0.5, rel=0.02)


@pytest.mark.slow
def test_a_sweep_over_lam_rate_and_keys_equals_single_fits(moons):
    options, folds = {"hidden": (6,), "batch_size": 32, "max_iter": 20}, np.arange(203) % 2
    grid = {"lam": [0.01, 100], "learning_rate": [1e-4, 0.03]}
    found = jaxml.sweep(
        mlp, *moons, grid=grid, cv=folds, options=options, key=KEY, repeats=2, keep_params=True
    )
    assert found.best == {"lam": 0.01, "learning_rate": 0.03}
    key = jax.random.split(KEY)[1]
    one = mlp.fit(*moons, key=key, weights=folds != 0, **found.best, **options)
    assert_close(lane(found.params, (0, 1, 0, 1)), one.params, 1e-4)


def test_a_rate_that_is_too_large_diverges(moons):
    with pytest.warns(jaxml.ConvergenceWarning, match="DIVERGED.*learning_rate"):
        fit = mlp.fit(
            *moons, key=KEY, task="regression", method="gd", learning_rate=9, batch_size=8
        )
    assert jnp.isnan(fit.params.layers[0].coef).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 5}, "tuple of layer sizes"),
        ({"hidden": (10**5, 10**5)}, "the limit is"),
        ({"activation": "gelu"}, "activation must be one of"),
        ({"output": "linear"}, "does not suit"),
        ({"epsilon": 0}, "break the symmetry"),
        ({"batch_size": 8, "method": "lbfgs"}, "needs all rows"),
        ({"validation": 1.5}, "between 0 and 1"),
        ({"init": mlp.init(KEY, (3, 2))}, "number of columns is 2"),
    ],
)
def test_bad_options_are_named(options, message, moons):
    with pytest.raises(ValueError, match=message):
        mlp.fit(*moons, key=KEY, **options)


def test_adam_can_be_named(moons):
    options = {"key": KEY, "batch_size": 32, "max_iter": 2}
    assert mlp.fit(*moons, method="adam", **options).loss == mlp.fit(*moons, **options).loss


def test_padding_changes_neither_the_batches_nor_the_validation_rows(moons):
    def fit(X, y):
        options = {"batch_size": 50, "max_iter": 3, "learning_rate": 0.03, "history": "loss"}
        return mlp.fit(X, y, key=KEY, hidden=(3,), lam=2, validation=0.3, **options)

    padded = fit(*moons)
    # A traced call is never padded.
    unpadded = jax.jit(fit)(*moons)
    assert_close((padded.params, padded.info), (unpadded.params, unpadded.info), 1e-5)


def test_a_large_network_is_padded_only_a_little():
    options = {"key": KEY, "init": None, "batch_size": None, "validation": None}
    assert mlp.SPEC.most_rows((1100, 10), hidden=(25,), **options) == 2048
    assert mlp.SPEC.most_rows((1100, 10), hidden=(300, 300), **options) < 1.05 * 1100


def test_a_class_with_no_rows_has_no_minimum(moons):
    with pytest.warns(jaxml.ConvergenceWarning, match="class 2 has no rows"):
        fit = mlp.fit(*moons, key=KEY, hidden=(), n_classes=3, lam=1)
    assert fit.status == Status.STALLED

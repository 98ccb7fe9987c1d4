"""A user's model or metric in a sweep: it is the code that runs, as it is now."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxml
from jaxml.experiment._contract import Model
from jaxml.models import linear, logistic, svm
from jaxml.preprocessing import scale
from tests.truth import assert_close, f32

x = f32(np.linspace(0, 2, 50))
X = x[:, None]
CONFIG = {"target": 1.0, "table": np.ones(3, np.float32)}


class LogLinear:
    """Regresses log(y), and leaves all else to linear."""

    features = ("x",)
    encode = "utf-8"

    def fit(self, X, y, *, weights=None, lam=0.0):
        return linear.fit(X, jnp.log(y), weights=weights, lam=lam)

    def loss(self, params, X, y, *, weights=None):
        return linear.loss(params, X, jnp.log(y), weights=weights)

    def __getattr__(self, name):
        return getattr(linear, name)


def test_a_shortcut_is_not_used_with_another_fit():
    found = jaxml.sweep(LogLinear(), X, np.exp(1 + x), grid={"lam": [0.0, 1.0]})
    assert_close(found.fit.params.coef, [1], 1e-5)
    assert found.best_score < 1e-9


class Hooked:
    def fit(self, X, y, *, weights): ...
    def loss(self, params, X, y, *, weights): ...
    def fit_folds(self, X, y, train, test, members): ...


class NewLoss(Hooked):
    def loss(self, params, X, y, *, weights): ...


class NewPredict(Hooked):
    def predict(self, params, X): ...


def linear_with(**functions):
    return types.SimpleNamespace(**vars(linear) | functions)


@pytest.mark.parametrize(
    ("model", "used"),
    [
        (linear, True),
        (linear_with(predict=len), True),
        (linear_with(loss=lambda *_, **__: 0), False),
        (linear_with(fit=logistic.fit), False),
        (Hooked(), True),
        (NewPredict(), True),
        (NewLoss(), False),
        (LogLinear(), False),
    ],
)
def test_a_shortcut_belongs_to_the_fit_and_loss_beside_it(model, used):
    assert (Model.of(model).fit_folds is not None) == used


class Constant:
    """Fits the constant ``value``, which is best at whatever ``target`` gives."""

    level = 1.0

    def __init__(self, target):
        self.target = target

    def fit(self, X, y, *, weights, value):
        return jaxml.Fit(value, 0.0, 1, jaxml.Status.CONVERGED)

    def loss(self, value, X, y, *, weights):
        return (value - self.target()) ** 2

    def helper(self):
        return 1.0


def in_a_branch():
    return jax.lax.cond(X.sum() > 0, lambda: jnp.mean(CONFIG["table"]), lambda: 0.0)


READINGS = {
    "dict": (lambda: CONFIG["target"], lambda patch: patch.setitem(CONFIG, "target", 3.0)),
    "attribute": (lambda: Constant.level, lambda patch: patch.setattr(Constant, "level", 3.0)),
    "helper": (
        lambda: Constant.helper(None),
        lambda patch: patch.setattr(Constant, "helper", lambda _: 3.0),
    ),
    "array": (
        lambda: jnp.mean(CONFIG["table"]),
        lambda patch: patch.setitem(CONFIG, "table", np.full(3, 3, np.float32)),
    ),
    "branch": (in_a_branch, lambda patch: patch.setitem(CONFIG, "table", np.full(3, 3, f32))),
}


@pytest.mark.parametrize("reading", READINGS)
def test_a_second_sweep_sees_a_change_and_a_checkpoint_is_refused(reading, monkeypatch, tmp_path):
    read, change = READINGS[reading]
    model = Constant(read)

    def winner(**options):
        return jaxml.sweep(model, X, x, grid={"value": [1.0, 2.0, 3.0]}, **options).best["value"]

    path = tmp_path / "progress.npz"
    assert winner(checkpoint=path) == winner(checkpoint=path) == 1
    change(monkeypatch)
    assert winner() == 3
    with pytest.raises(ValueError, match="differs in"):
        winner(checkpoint=path)


def test_resuming_warns_that_a_callback_cannot_be_seen_into(monkeypatch, tmp_path):
    def read():
        scalar = jax.ShapeDtypeStruct((), np.float32)
        return Constant.level * jax.pure_callback(lambda: np.float32(CONFIG["target"]), scalar)

    def winner(**options):
        grid = {"value": [1.0, 2.0, 3.0]}
        return jaxml.sweep(Constant(read), X, x, grid=grid, **options).best["value"]

    path = tmp_path / "progress.npz"
    assert winner(checkpoint=path) == 1
    monkeypatch.setitem(CONFIG, "target", 3.0)
    assert winner() == 3
    with pytest.warns(UserWarning, match="what a callback reads cannot be seen"):
        winner(checkpoint=path)
    monkeypatch.setattr(Constant, "level", 2.0)
    with pytest.raises(ValueError, match="differs in"):
        winner(checkpoint=path)


def test_a_metric_sees_an_array_that_was_refilled_and_the_fit_is_not_compiled_again(compilations):
    wanted = np.zeros(len(x), np.float32)

    def distance(params, X, y, weights):
        return jnp.abs(linear.predict(params, X) - wanted).mean()

    def winner():
        given = {"metric": distance, "higher_is_better": False}
        return jaxml.sweep(linear, X, x - 1, grid={"lam": [0.0, 1e6]}, **given).best["lam"]

    assert winner() == 1e6
    wanted[:] = x - 1
    with compilations() as seen:
        assert winner() == 0
    assert seen == []


def test_pipelines_built_in_a_loop_are_equal_and_share_their_programs(compilations):
    def build(by="std"):
        return jaxml.pipeline((scale, {"by": by}), linear)

    assert build() == build()
    assert hash(build()) == hash(build())
    assert build() != build("range")
    jaxml.sweep(build(), X, x, grid={"linear.lam": [0.1, 1]})
    with compilations() as seen:
        for rows in (50, 49, 41):
            jaxml.sweep(build(), X[:rows], x[:rows], grid={"linear.lam": [0.1, 1]})
    assert seen == []


@pytest.mark.parametrize(("model", "option"), [(logistic, "lam"), (svm, "C")], ids=["lam", "C"])
@pytest.mark.slow
def test_another_value_or_metric_does_not_compile_the_fit(
    model, option, compilations, fresh_programs
):
    labels = np.arange(50) % 2
    jaxml.sweep(model, X, labels, grid={option: [1, 2, 3]})
    with compilations() as seen:
        jaxml.sweep(model, X, labels, grid={option: [1, 2, 3, 4]})
        assert seen == []
        jaxml.sweep(model, X, labels, grid={option: [1, 2, 3]}, metric="accuracy")
    assert seen == ["jit(_score_lanes)"]

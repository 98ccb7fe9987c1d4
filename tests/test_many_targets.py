import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model

import jaxml
from jaxml import sklearn as estimators
from jaxml.models import linear
from jaxml.models.linear import _blocks
from tests import streams
from tests.truth import assert_close, f32, ridge

ROUTES = ["gram", "qr", "wide"]


def problem(route, r, targets=9):
    """Targets from 1e-6 to 1e6 in size."""
    X = r.normal(size=(12, 20) if route == "wide" else (60, 5)) + 1
    if route == "qr":
        X[:, 1] = X[:, 0]
    y = X @ r.normal(size=(X.shape[1], targets)) + r.normal(size=(len(X), targets))
    return f32(X), f32(y * np.logspace(-6, 6, targets))


def penalty(kind, X, y, r):
    if kind == "none":
        return f32(0)
    lam = 10 ** r.uniform(-1, 2, (X.shape[1] if kind == "cell" else 1, y.shape[1]))
    lam[:, :2] = 0
    lam[:, -1] = lam[:, 3]
    return f32(lam)


def each_ridge(X, y, lam, weights=None):
    lam = np.broadcast_to(lam, (X.shape[1], y.shape[1]))
    fits = [ridge(X, y[:, t], lam[:, t], weights) for t in range(y.shape[1])]
    return np.stack([np.r_[coef, intercept] for coef, intercept in fits], axis=1)


def assert_each_close(actual, expected, tol):
    size = np.abs(expected).max(axis=0)
    assert_close(np.asarray(actual) / size, expected / size, tol)


def stacked(params):
    return np.vstack([params.coef, params.intercept])


@pytest.mark.parametrize("kind", ["none", "target", "cell"])
@pytest.mark.parametrize("route", ROUTES)
def test_each_target_is_right_at_its_own_size_and_penalty(route, kind, r):
    X, y = problem(route, r)
    lam, weights = penalty(kind, X, y, r), r.integers(1, 4, len(X))
    fit = linear.fit(X, y, lam=lam, weights=weights)
    expected = each_ridge(X, y, lam, weights)
    assert_each_close(stacked(fit.params), expected, 3e-5)
    assert fit.info["used_qr"] == (route != "gram")
    errors = X @ expected[:-1] + expected[-1] - y
    objective = (weights @ errors**2).sum() + (lam * expected[:-1] ** 2).sum()
    assert_close(fit.loss, objective / 2 / weights.sum(), 3e-5, scale=max(objective / 99, 1e9))


def test_a_small_target_is_corrected_though_a_large_one_needs_nothing(r):
    a, e, noise = r.normal(size=(3, 300))
    X = f32(np.c_[a, a + 0.12 * e])
    y = f32(np.c_[1e6 * noise, 1e-6 * (X @ [1, 2] + 1e-3 * noise)])
    fit = linear.fit(X, y)
    assert_each_close(stacked(fit.params), each_ridge(X, y, 0), 3e-6)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["target", "cell"])
@pytest.mark.slow
def test_derivatives_in_each_targets_penalty(route, kind, r):
    X, y = problem(route, r, targets=5)
    lam = penalty(kind, X, y, r)
    lam[:, 1] = 2
    query = r.normal(size=X.shape[1]) / np.logspace(-6, 6, 5)[:, None]

    def exact(lam):
        return np.sum(each_ridge(X, y, lam)[:-1] * query.T)

    found = jax.grad(lambda lam: (linear.fit(X, y, lam=lam).params.coef * query.T).sum())(lam)
    for index in list(np.ndindex(lam.shape))[:15]:
        if lam[index]:
            step = np.zeros(lam.shape)
            step[index] = 1e-4
            slope = (exact(lam + step) - exact(lam - step)) / 2e-4
            assert_close(found[index], slope, 1e-3, scale=np.abs(found[:, index[1]]).max())


@pytest.mark.parametrize("kind", ["target", "cell"])
def test_loss_and_gradient_take_a_penalty_for_each_target(kind, r):
    X, y = f32(r.normal(size=(30, 4))), f32(r.normal(size=(30, 4)))
    lam, coef = penalty(kind, X, y, r), f32(r.normal(size=(4, 4)))
    params, errors = linear.Params(coef, np.zeros(4, f32)), np.float64(X) @ coef - y
    objective = (np.sum(errors**2) + np.sum(lam * coef**2)) / 60
    assert_close(linear.loss(params, X, y, lam=lam), objective, 1e-5)
    slope = (X.T @ errors + lam * coef) / 30
    assert_close(linear.gradient(params, X, y, lam=lam).coef, slope, 1e-5)


def test_a_bad_penalty_is_named(r):
    X, y = problem("gram", r)
    negative = np.ones((5, 9))
    negative[2, 7] = -3
    for fit in (linear.fit, linear.fit_stream):
        with pytest.raises(ValueError, match=r"lam has shape \(9,\).*lam\[None\]"):
            fit(X, y, lam=np.ones(9))
        with pytest.raises(ValueError, match=r"\(1, 8\), but y has 9 targets"):
            fit(X, y, lam=np.ones((1, 8)))
        with pytest.raises(ValueError, match="no axis of targets"):
            fit(X, y[:, 0], lam=np.ones((1, 1)))
        with pytest.raises(ValueError, match="lam is -3 in target 7"):
            fit(X, y, lam=negative)


@pytest.mark.parametrize("shape", [(40, 5), (5, 40)], ids=["tall", "wide"])
def test_no_route_or_derivative_has_an_array_of_targets_by_targets(shape):
    X, y = np.zeros(shape, f32), np.zeros((shape[0], 1009), f32)
    for lam in (f32(1), np.ones((1, 1009), f32)):
        slope = jax.grad(lambda lam, y: linear.fit(X, y, lam=lam).params.coef.sum())
        text = str(jax.make_jaxpr(slope)(lam, y))
        shapes = [np.int64(x.split(",")) for x in set(re.findall(r"f32\[([\d,]+)\]", text))]
        assert max(map(np.prod, shapes)) <= 10 * 40 * 1009


def test_blocks_of_targets_give_the_fit_of_the_whole(r, monkeypatch):
    X, y = problem("gram", r, targets=47)
    X, lam = pd.DataFrame(X, columns=list("abcde")), penalty("target", X, y, r)
    whole = linear.fit(X, y, lam=lam)
    monkeypatch.setattr(_blocks, "_BLOCK_CELLS", 1)
    fit = linear.fit(X, y, lam=lam)
    assert_each_close(stacked(fit.params), stacked(whole.params), 1e-5)
    assert_close(fit.loss, whole.loss, 1e-5)
    assert jax.tree.structure(fit) == jax.tree.structure(whole)
    assert fit.params.column_names == whole.params.column_names
    y[3, 40] = np.nan
    with pytest.raises(ValueError, match="row 3, column 40"):
        linear.fit(X, y, lam=lam)


@pytest.mark.parametrize(("route", "targets"), [("gram", 4), ("gram", 30), ("qr", 30)])
def test_a_stream_of_many_targets(route, targets, r):
    X, y = problem(route, r, targets)
    lam = penalty("target", X, y, r)
    fit = linear.fit_stream(X, y, lam=lam)
    assert_each_close(stacked(fit.params), each_ridge(X, y, lam), 3e-5)
    assert_close(fit.loss, linear.loss(fit, X, y, lam=lam), 1e-5)


@pytest.mark.parametrize("name", streams.JOBS)
def test_a_streams_checkpoint_of_the_first_release_resumes(name, tmp_path):
    path = tmp_path / "progress.npz"
    shutil.copy(Path(streams.__file__).parent / f"{name}.npz", path)
    before = jaxml.load(path)["progress"]
    assert before["state"][".R"].shape[0] == before["state"][".R"].shape[1]
    assert before["place"]["done"] == (name == "finished")
    resumed, afresh = (streams.fit(name, checkpoint) for checkpoint in (path, None))
    assert_each_close(stacked(resumed.params), stacked(afresh.params), 1e-5)
    assert_close(resumed.loss, afresh.loss, 1e-5)


def test_the_estimators_take_an_alpha_for_each_target(r):
    X, y = problem("gram", r, targets=4)
    y[:, 0] = r.normal(size=len(y))
    for name, options in [
        ("Ridge", {"alpha": np.array([0.1, 1, 10, 100])}),
        ("RidgeCV", {"alphas": [0.01, 3, 1000], "alpha_per_target": True}),
    ]:
        ours = getattr(estimators, name)(**options).fit(X, y)
        theirs = getattr(linear_model, name)(**options).fit(np.float64(X), np.float64(y))
        assert_each_close(ours.coef_.T, theirs.coef_.T, 1e-5)
    np.testing.assert_array_equal(ours.alpha_, theirs.alpha_)


@pytest.mark.parametrize("kind", ["target", "cell"])
@pytest.mark.slow
def test_lanes_of_penalties_for_each_target(kind, dtype, r):
    X, y = (x.astype(dtype) for x in problem("qr", r, targets=5))
    lams = np.stack([penalty(kind, X, y, r) + floor for floor in (0, 50)]).astype(dtype)
    fits = jax.vmap(lambda lam: linear.fit(X, y, lam=lam))(lams)
    assert fits.info["used_qr"].tolist() == [True, False]
    for i, lam in enumerate(lams):
        tol = 3e-5 if dtype == np.float32 else 1e-11
        assert_each_close(stacked(fits[i].params), each_ridge(X, y, lam), tol)


def test_a_descent_and_a_sweep_take_a_penalty_for_each_target(r):
    X, y = f32(r.normal(size=(60, 4))), f32(r.normal(size=(60, 4)))
    lam = penalty("target", X, y, r)
    descended = linear.fit(X, y, lam=lam, method="lbfgs")
    assert_each_close(stacked(descended.params), each_ridge(X, y, lam), 1e-3)
    found = jaxml.sweep(linear, X, y, grid={"lam": [lam, 9 * lam]})
    assert_each_close(stacked(found.fit.params), each_ridge(X, y, found.best["lam"]), 1e-5)


def test_a_streams_targets_are_matched_by_name(r):
    X = r.normal(size=(80, 2))
    Y = pd.DataFrame(X * [1, 100], columns=["a", "b"])
    fit = linear.fit_stream([(X[:40], Y[:40]), (X[40:], Y[40:][["b", "a"]])])
    assert_close(fit.params.coef, np.diag([1.0, 100.0]), 1e-5)

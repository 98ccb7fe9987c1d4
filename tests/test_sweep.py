import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit

import jaxml
from jaxml import Splits, Status
from jaxml.core import programs
from jaxml.experiment import _chunks
from jaxml.models import kmeans, linear, logistic
from tests.truth import assert_close, f32, lane, ridge

R = np.random.default_rng(0)
X = f32(R.normal(size=(103, 4)) + 3)
Y = f32(X @ [1, -2, 0, 0.5] + 2 * R.normal(size=103))
LABELS = np.int64(np.median(Y) < Y)
FOLDS = np.arange(103) % 5
LAMS = np.logspace(-1, 3, 9)


def shrunk_fit(X, y, *, weights=None, shrink=0.0, power=1, status=0):
    """A user's model: a shrunken mean, which is quick to compile."""
    mean = jnp.sum(weights * y) / (weights.sum() + shrink)
    return jaxml.Fit({"mean": jnp.full(power, mean)}, 0 * mean, jnp.int32(1), jnp.int32(status))


def shrunk_loss(params, X, y, *, weights=None):
    return jnp.average((y - params["mean"].prod()) ** 2, weights=weights)


SHRUNK = types.SimpleNamespace(fit=shrunk_fit, loss=shrunk_loss)


def ridge_scores(X, y, lams, train, test):
    def score(lam, train, test):
        coef, intercept = ridge(X, y, lam, train)
        return np.average((X @ coef + intercept - y) ** 2, weights=test) / 2

    return np.array([[score(lam, *fold) for fold in zip(train, test, strict=True)] for lam in lams])


def test_ridge_matches_grid_search():
    found = jaxml.sweep(linear, X, Y, grid={"lam": LAMS}, cv=FOLDS)
    peer = GridSearchCV(
        Ridge(),
        {"alpha": LAMS},
        cv=PredefinedSplit(FOLDS),
        scoring="neg_mean_squared_error",
        return_train_score=True,
    ).fit(np.float64(X), Y)
    for ours, part in ((found.scores, "test"), (found.train_scores, "train")):
        theirs = [peer.cv_results_[f"split{fold}_{part}_score"] for fold in range(5)]
        assert_close(ours, np.transpose(theirs) / -2, 1e-5)
    assert found.best == {"lam": peer.best_params_["alpha"]}
    assert_close(found.fit.params.coef, peer.best_estimator_.coef_, 1e-5)
    assert found.fit.converged


@pytest.mark.parametrize("kind", ["plain", "almost exact", "dependent", "outlier"])
def test_the_fold_hook_keeps_weights_and_accuracy(kind, r):
    table, y, weights = X.copy(), Y.copy(), f32(r.integers(3, size=103))
    if kind == "almost exact":
        y = f32(X @ [1, -2, 0, 0.5] + 1e-2 * r.normal(size=103))
    if kind == "dependent":
        table[:, 3] = table[:, 0]
    if kind == "outlier":
        y[np.flatnonzero(weights)[0]] = 1e6
    lams, test = np.r_[0, np.logspace(-6, 1, 8)], np.arange(5)[:, None] == FOLDS
    expected = ridge_scores(table, y, lams, ~test * weights, test * weights)
    table[weights == 0] = np.nan
    found = jaxml.sweep(linear, table, y, grid={"lam": lams}, cv=FOLDS, weights=weights)
    np.testing.assert_allclose(found.scores, expected, rtol=2e-4)


def test_overlapping_weighted_splits_and_a_lam_for_each_column(r):
    train, test, lams = r.integers(3, size=(2, 103)), r.random((2, 103)), 50 * r.random((3, 4))
    found = jaxml.sweep(linear, X, Y, grid={"lam": lams}, cv=Splits(train, test))
    assert_close(found.scores, ridge_scores(X, Y, lams, train, test), 1e-5)
    assert_close(found.fit.params.coef, ridge(X, Y, found.best["lam"])[0], 1e-5)


def test_logistic_accuracy_with_a_failed_setting():
    lams = [0.1, -1, 1000]
    found = jaxml.sweep(logistic, X, LABELS, grid={"lam": lams}, cv=FOLDS, metric="accuracy")
    peer = GridSearchCV(
        LogisticRegression(tol=1e-10), {"C": [10, 0.001]}, cv=PredefinedSplit(FOLDS)
    ).fit(np.float64(X), LABELS)
    assert_close(found.mean_scores[::2], peer.cv_results_["mean_test_score"], 1e-6)
    assert np.isnan(found.scores[1]).all()
    assert (found.status[1] == Status.INVALID_INPUT).all()
    assert found.best == {"lam": 0.1}
    assert_close(found.fit.params.coef, peer.best_estimator_.coef_[0], 1e-4)
    assert "INVALID_INPUT" in repr(found)


def test_one_compilation_serves_every_fold_value_and_run(compilations):
    grids = [0.1, 1, 10], [1, 2, 3], jnp.arange(3.0)
    with compilations() as seen:
        for lams in grids:
            jaxml.sweep(linear, X, Y, grid={"lam": lams}, refit=False)
    assert len(seen) == 1


def test_own_model_with_static_and_traced_axes_in_the_order_written():
    grid = {"shrink": [0, 50, 500], "power": [2, 1]}
    found = jaxml.sweep(SHRUNK, X, Y, grid=grid, cv=FOLDS, keep_params=True)
    assert found.axes == grid
    assert found.scores.shape == found.status.shape == found.train_scores.shape == (3, 2, 5)
    for i, j, fold in np.ndindex(3, 2, 5):
        train = Y[fold != FOLDS]
        mean, power = train.sum() / (len(train) + grid["shrink"][i]), grid["power"][j]
        assert_close(found.scores[i, j, fold], np.mean((Y[fold == FOLDS] - mean**power) ** 2), 1e-5)
        assert_close(found.params[i, j]["mean"][fold], [mean] * power, 1e-5)
    frame = found.to_dataframe()
    assert frame.loc[frame.mean_score.idxmin(), ["shrink", "power"]].to_dict() == found.best
    assert_close(frame["fold_3"].to_numpy(), found.scores[..., 3].ravel(), 0)
    assert found.fit.params["mean"].shape == (found.best["power"],)
    [starred] = [line for line in repr(found).splitlines() if line.startswith("*")]
    assert starred.split()[1:3] == [str(value) for value in found.best.values()]


def test_a_nan_score_never_wins():
    def metric(params, X, y, weights):
        return jnp.array([0.7, jnp.nan, 0.9])[len(params["mean"]) - 1]

    options = {"metric": metric, "higher_is_better": True}
    assert jaxml.sweep(SHRUNK, X, Y, grid={"power": [1, 2, 3]}, **options).best == {"power": 3}
    with pytest.raises(ValueError, match="no setting can win"):
        jaxml.sweep(SHRUNK, X, Y, grid={"power": [2]}, **options)


def test_a_diverged_setting_cannot_win_but_one_that_stopped_short_can():
    grid = {"status": [int(Status.DIVERGED), int(Status.MAX_ITER)]}
    with pytest.warns(jaxml.ConvergenceWarning, match="MAX_ITER on 5 of 5 folds"):
        assert jaxml.sweep(SHRUNK, X, Y, grid=grid).best == {"status": Status.MAX_ITER}


def test_counted_folds_are_shuffled_stratified_and_blind_to_deleted_rows():
    def fit(X, y, *, weights=None, n_classes=2):
        counts = jnp.zeros(2).at[y].add(weights)
        return jaxml.Fit((counts, weights @ X[:, 0]), 0.0, 1, jnp.int32(0))

    model = types.SimpleNamespace(fit=fit, loss=lambda *_, weights: weights.sum())
    rows, y = np.arange(110.0)[:, None], np.arange(110) < 10
    found = jaxml.sweep(model, rows[:100], y[:100], grid={}, keep_params=True)
    np.testing.assert_array_equal(found.params[0], [[72, 8]] * 5)
    assert np.ptp(found.params[1]) < 500
    padded = jaxml.sweep(model, rows, y, grid={}, weights=rows[:, 0] < 100, keep_params=True)
    np.testing.assert_array_equal(padded.params[1], found.params[1])


def test_repeats_average_over_keys():
    def fit(X, *, key, weights=None, offset=0.0):
        return jaxml.Fit(jax.random.normal(key) + offset, 0.0, 1, jnp.int32(0))

    model = types.SimpleNamespace(fit=fit, loss=lambda params, X, weights: params)
    key, grid = jax.random.key(1), {"offset": [1, 0]}
    found = jaxml.sweep(model, X, grid=grid, key=key, repeats=3, cv=2, keep_params=True)
    draws = jax.vmap(jax.random.normal)(jax.random.split(key, 3))
    assert_close(found.params[1, 0], draws, 1e-6)
    assert_close(found.mean_scores, draws.mean() + np.array([1, 0]), 1e-6)
    assert_close(found.fit.params, jax.random.normal(key), 1e-6)
    with pytest.raises(ValueError, match="needs a key"):
        jaxml.sweep(model, X, grid=grid)


@pytest.mark.slow
def test_kmeans_is_scored_on_held_out_rows_and_not_shown_the_labels():
    options = {"grid": {"n_active": [1, 3]}, "options": {"k": 3, "restarts": 2}}
    found = jaxml.sweep(kmeans, X, LABELS, cv=FOLDS, key=jax.random.key(0), **options)
    spread = [((X[f == FOLDS] - X[f != FOLDS].mean(0)) ** 2).sum(1).mean() for f in range(5)]
    assert_close(found.scores[0], spread, 1e-5)
    assert found.fit.info["n_clusters"] == found.best["n_active"] == 3


def test_chunks_keep_to_the_budget_and_change_no_result(monkeypatch):
    def fit(X, y, *, weights=None, shrink=0.0):
        hungry = jnp.sort(jnp.sin(jnp.arange(5000) * (shrink + weights @ y)))[0]
        return shrunk_fit(X, y, weights=weights, shrink=shrink + 0 * hungry)

    def watched(self, lanes, budget, choose=_chunks.GroupRun._chunk):
        chunk = choose(self, lanes, budget)
        used.append(chunk.program.working_bytes)
        return chunk

    used, model = [], types.SimpleNamespace(fit=fit, loss=shrunk_loss)
    monkeypatch.setattr(_chunks.GroupRun, "_chunk", watched)
    whole, *chunked = (
        jaxml.sweep(model, X, Y, grid={"shrink": range(23)}, keep_params=True, memory_budget=budget)
        for budget in (1e9, 400_000, 60_000)
    )
    assert used[0] > 2_000_000
    assert used[1] < 450_000
    assert used[2] < 110_000
    for found in chunked:
        assert_close(found.scores, whole.scores, 1e-6)
        assert_close(found.params, whole.params, 1e-6)
        assert_close(found.fit.params, whole.fit.params, 1e-6)
    assert lane(whole.params, 0)["mean"].shape == (5, 1)
    assert "The best 20 are shown" in repr(whole)


def test_leave_one_out_over_several_chunks():
    found = jaxml.sweep(SHRUNK, X, Y, grid={"shrink": range(7)}, cv=np.arange(103))
    assert_close(found.scores[2], (Y - (Y.sum() - Y) / 104) ** 2, 1e-5)


def test_progress_counts_every_lane_and_is_silent_in_a_log(capsys):
    jaxml.sweep(SHRUNK, X, Y, grid={"shrink": [0, 1]})
    assert capsys.readouterr().err == ""
    jaxml.sweep(SHRUNK, X, Y, grid={"shrink": [0, 1]}, progress=True)
    assert "10/10" in capsys.readouterr().err


def test_bad_data_are_named_not_reported_as_failed_lanes():
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame.loc[17, "c"] = np.nan
    with pytest.raises(ValueError, match=r"X is nan in row 17, column 2 \('c'\)"):
        jaxml.sweep(linear, frame, Y, grid={"lam": LAMS}, cv=FOLDS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"alpha": [1]}}, "no option 'alpha'. It has: lam"),
        ({"grid": {"lam": 1}}, "must list one or more"),
        ({"grid": {"lam": []}}, "must list one or more"),
        ({"grid": {"lam": range(10**9)}}, "the limit is 1,000,000"),
        ({"options": {"lam": 1}}, "both grid and options"),
        ({"options": {"weights": 1}}, "argument of the call itself"),
        ({"y": None}, "needs targets"),
        ({"cv": 1}, "at least 2"),
        ({"cv": 104}, "only 103 rows"),
        ({"cv": FOLDS[1:]}, "cv must be a count"),
        ({"cv": PredefinedSplit}, r"Pass PredefinedSplit\(...\)"),
        ({"cv": iter(())}, "gives no folds"),
        ({"cv": [([0, 1], [103])]}, r"test part of cv\[0\] names row 103"),
        ({"cv": [([0.5], [1])]}, "must be row numbers"),
        ({"cv": [([0], [1], [2])]}, "must be a pair"),
        ({"cv": FOLDS, "groups": np.arange(103) // 2}, "fold 0 of cv both trains and tests on"),
        ({"groups": FOLDS % 2}, "only 2 groups"),
        ({"groups": "site"}, r"table\['site'\]"),
        ({"class_weight": "balanced"}, "needs a classifier"),
        ({"class_weight": "even"}, "must be 'balanced' or a dict"),
        ({"metric": ["r2", "r2_score"]}, "two metrics have one name"),
        ({"cv": FOLDS - 1}, "cv is -1 in row 0"),
        ({"cv": 0 * FOLDS}, "only one fold"),
        ({"cv": FOLDS, "weights": FOLDS != 2}, "fold 2 of cv has no weight"),
        ({"cv": Splits([0, 1], [2])}, "not a list of row numbers"),
        ({"cv": Splits(FOLDS, 0 * FOLDS)}, r"cv.test\[0\] gives no row"),
        ({"weights": -FOLDS}, "weights is -1 in row 1"),
        ({"metric": "f3"}, "metric must be"),
        ({"metric": len}, "needs higher_is_better"),
        ({"higher_is_better": True}, "contradicts"),
        ({"repeats": 2}, "needs a key"),
        ({"key": jax.random.key(0)}, "which takes none"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxml.sweep(linear, X, **{"y": Y, "grid": {"lam": [1]}} | arguments)


def test_it_keeps_to_its_budget_on_a_backend_that_reports_nothing(monkeypatch, fresh_programs):
    for name in ("memory_analysis", "runtime_executable", "as_text"):
        monkeypatch.setattr(jax.stages.Compiled, name, lambda _: None)
    square = programs.compiled(jnp.outer, np.ones(1000, np.float32), np.ones(1000, np.float32))
    assert 4e6 <= square.working_bytes < 5e6
    found = jaxml.sweep(linear, X, Y, grid={"lam": [1e4, 0.1]}, memory_budget=1e6)
    assert found.best == {"lam": 0.1}

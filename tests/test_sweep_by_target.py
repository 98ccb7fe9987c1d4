import numpy as np
import pytest
from sklearn import metrics as peer

import jaxml
from jaxml.experiment import _by_target
from jaxml.experiment._study import Study
from jaxml.models import knn, linear
from jaxml.preprocessing import scale
from jaxml.storage.checkpoint import Checkpoint
from tests.test_many_targets import assert_each_close, each_ridge, stacked
from tests.truth import assert_close, f32, ridge

LAMS = [0.1, 10.0, 1000.0]
GRID = {"lam": LAMS}
FOLDS = np.arange(90) % 3
PEERS = {
    "loss": lambda *pair, **options: peer.mean_squared_error(*pair, **options) / 2,
    "r2": peer.r2_score,
    "root_mean_squared_error": peer.root_mean_squared_error,
    "mean_absolute_error": peer.mean_absolute_error,
}


def problem(r, targets=6, columns=5):
    """Targets of very different sizes, from pure noise to well explained."""
    X = r.normal(size=(90, columns))
    y = X @ r.normal(size=(columns, targets)) * np.linspace(0, 2, targets) / columns**0.5
    y = (y + r.normal(size=y.shape) + 3) * np.logspace(-6, 6, targets)
    return f32(X + 2), f32(y)


def exact_scores(X, y, metric="loss", weights=None, lams=LAMS, held_out=True):
    weights = np.ones(len(X)) if weights is None else weights

    def score(lam, fold):
        coef, intercept = ridge(X, y, lam, weights * (fold != FOLDS))
        counted = {"sample_weight": weights * ((fold == FOLDS) == held_out)}
        return PEERS[metric](
            np.float64(y), X @ coef + intercept, multioutput="raw_values", **counted
        )

    return np.array([[score(lam, fold) for fold in range(3)] for lam in lams])


def by_target(X, y, model=linear, grid=GRID, **options):
    return jaxml.sweep(model, X, y, grid=grid, cv=FOLDS, per_target=True, **options)


@pytest.fixture
def lane_runs(monkeypatch):
    """The number of targets in each study that ran as lanes."""

    def counted(self, *args, run=Study.run, **options):
        seen.append(self.sample.targets.shape[1])
        return run(self, *args, **options)

    seen = []
    monkeypatch.setattr(Study, "run", counted)
    return seen


@pytest.mark.parametrize("metrics", [list(PEERS)[:3], list(PEERS)], ids=["quick", "lanes"])
def test_each_target_is_scored_and_chooses_alone(metrics, r, lane_runs):
    X, y = problem(r)
    weights = r.integers(4, size=90)
    y[weights == 0] = np.nan
    found = by_target(X, y, metric=metrics, weights=weights)
    y = np.nan_to_num(y)
    assert bool(lane_runs) == ("mean_absolute_error" in metrics)
    for name in metrics:
        expected = exact_scores(X, y, name, weights)
        atol = 1e-5 if name == "r2" else 0
        np.testing.assert_allclose(found.scores_by_metric[name], expected, 1e-5, atol)
    train_scores = exact_scores(X, y, weights=weights, held_out=False)
    np.testing.assert_allclose(found.train_scores, train_scores, 2e-5)
    means = exact_scores(X, y, weights=weights).mean(axis=1)
    best = np.take(LAMS, means.argmin(axis=0))
    assert len(set(best)) > 1
    np.testing.assert_array_equal(found.best["lam"], best)
    np.testing.assert_allclose(found.best_score, means.min(axis=0), 1e-5)
    assert_each_close(stacked(found.fit.params), each_ridge(X, y, best[None], weights), 1e-5)


@pytest.mark.parametrize("kind", ["equal eigenvalues", "raw", "dummies", "noiseless", "wide"])
def test_hard_tables_are_scored_rightly_by_one_route_or_the_other(kind, r):
    X, y = problem(r, columns=100 if kind == "wide" else 5)
    if kind == "equal eigenvalues":
        X = f32(np.repeat(np.r_[np.eye(5), -np.eye(5)], 9, axis=0) + 1e-4 * X)
    if kind == "raw":
        X = f32((X + 100) * np.logspace(-3, 3, 5))
    if kind == "dummies":
        X[:, :3] = np.eye(3)[r.integers(3, size=90)]
    if kind == "noiseless":
        y[:, 2] = X @ np.arange(5) + 0.01 * r.normal(size=90)
    lams = [0.0, 1.0, 100.0]
    found = by_target(X, y, grid={"lam": lams}, refit=False)
    tol = 2e-4 if kind == "noiseless" else 3e-5  # Its errors are 0.002 of the target.
    np.testing.assert_allclose(found.scores, exact_scores(X, y, lams=lams), tol)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_closely_fitted_targets_keep_the_quick_path(fit_intercept, r, lane_runs):
    X, y = problem(r)
    X -= 2
    y[:, :3] = X @ r.normal(size=(5, 3)) + 0.01 * r.normal(size=(90, 3))
    lams = [1e-3, 0.1, 1.0, 10.0, 1e4]
    options = {"grid": {"lam": lams}, "options": {"fit_intercept": fit_intercept}, "refit": False}
    found = by_target(X, y, **options)
    assert not lane_runs
    lanes = by_target(X, y, keep_params=True, **options)
    # Errors of 0.005 of a target are themselves rounded by 200 epsilons.
    np.testing.assert_allclose(found.scores, lanes.scores, 1e-4)
    np.testing.assert_allclose(found.train_scores, lanes.train_scores, 1e-4)


def test_without_an_intercept(r, lane_runs):
    X, y = problem(r)
    options = {"options": {"fit_intercept": False}, "refit": False}
    found = by_target(X, y, **options)
    assert not lane_runs
    lanes = by_target(X, y, keep_params=True, **options)
    np.testing.assert_allclose(found.scores, lanes.scores, 3e-5)
    assert lanes.params.coef.shape == (3, 3, 5, 6)


def test_a_pipeline_and_a_penalty_for_each_column(r):
    X, y = problem(r)
    lams = [1.0, np.array([0, 0, 1e4, 1e4, 1e4]), 1e4]
    found = by_target(X, y, jaxml.pipeline(scale, linear), {"linear.lam": lams})
    model = jaxml.pipeline(scale, linear)
    alone = jaxml.sweep(model, X, y[:, 5], grid={"linear.lam": lams}, cv=FOLDS)
    assert_close(found.for_target(5).scores, alone.scores, 1e-5)
    assert found.best["linear.lam"].shape == (5, 6)
    assert_close(model.predict(found.fit, X)[:, 5], model.predict(alone.fit, X), 1e-5)


@pytest.mark.parametrize("metric", ["loss", "mean_absolute_error"])
def test_blocks_under_a_small_budget_resume_and_serve_a_plain_sweep(
    metric, r, tmp_path, monkeypatch
):
    def interrupted(self, progress, record=Checkpoint.record):
        record(self, progress)
        raise KeyboardInterrupt

    X, y = problem(r, targets=11)
    expected = exact_scores(X, y, metric)
    monkeypatch.setattr(_by_target, "_FEWEST_IN_A_BLOCK", 4)
    options = {"metric": metric, "memory_budget": 10**5, "refit": False}
    path = tmp_path / "progress.npz"
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "record", interrupted)
        with pytest.raises(KeyboardInterrupt):
            by_target(X, y, checkpoint=path, **options)
    assert jaxml.load(path)["progress"]["done"].sum() == 4
    np.testing.assert_allclose(by_target(X, y, checkpoint=path, **options).scores, expected, 1e-5)
    together = expected.sum(axis=-1) if metric == "loss" else expected.mean(axis=-1)
    assert_close(jaxml.sweep(linear, X, y, grid=GRID, cv=FOLDS, **options).scores, together, 1e-5)


def test_it_prints_tabulates_and_saves(r, tmp_path):
    found = by_target(*problem(r), metric=["r2", "loss"])
    lines = str(found).splitlines()
    assert lines[0].startswith("3 settings x 3 folds x 6 targets, scored by r2")
    assert [int(x.split()[-1]) for x in lines[2:5]] == [sum(found.best["lam"] == x) for x in LAMS]
    table = found.to_dataframe().set_index(["lam", "target"])
    assert len(table) == 18
    assert table.loc[(10.0, 4), "fold_2"] == found.scores[1, 2, 4]
    assert table.loc[(10.0, 4), "mean_loss"] == found.mean_scores_by_metric["loss"][1, 4]
    jaxml.save(tmp_path / "found.npz", found)
    assert str(jaxml.load(tmp_path / "found.npz")) == str(found)
    simplest = [found.for_target(t).one_standard_error()["lam"] for t in range(6)]
    np.testing.assert_array_equal(found.one_standard_error()["lam"], simplest)


def test_what_cannot_be_chosen_by_target_is_refused(r):
    X, y = problem(r)
    chain = jaxml.pipeline(scale, linear)
    shared = next(name for name in chain.fit_parameters() if name.startswith("scale."))
    for message, targets, options in [
        ("two or more targets", y[:, 0], {}),
        ("two or more targets", y[:, :1], {}),
        ("all targets share fit_intercept", y, {"grid": {"fit_intercept": [True, False]}}),
        ("all targets share scale", y, {"model": chain, "grid": {shared: [None]}}),
        ("is a matrix", y, {"grid": {"lam": [np.ones((1, 6))]}}),
        ("no option that can differ", y, {"model": knn, "grid": {"k": [1]}}),
        ("no score for each target", y, {"metric": ["r2", "rand"]}),
        ("lam is -1", y, {"grid": {"lam": [-1]}}),
    ]:
        with pytest.raises(ValueError, match=message):
            by_target(X, targets, **options)
    y[7, 4] = np.nan
    with pytest.raises(ValueError, match="y is nan in row 7, column 4"):
        by_target(X, y)


def result_of(grid, scores, higher_is_better=False, **fields):
    scores = np.array(scores, float)
    arrays = (scores, scores, np.zeros(scores.shape, int), None, None)
    axes = (tuple(grid.values()), tuple(grid))
    return jaxml.SweepResult(*arrays, *axes, "score", higher_is_better, **fields)


def test_one_standard_error_takes_the_strongest_penalty_in_reach():
    # The winner's mean is 2, with a standard error of 1. The last fold is undefined.
    scores = np.array([[3.1, 3.1], [1, 3], [2.9, 2.9], [2.5, 2.5], [np.nan, 2]])
    scores = np.c_[scores, np.full(5, np.nan)]
    grid, undefined = {"step.l1": [100, 0.1, 10, 1, 1000]}, {"score": np.arange(3) == 2}
    for sign in (1, -1):
        found = result_of(grid, sign * scores, sign < 0, undefined=undefined)
        assert found.one_standard_error() == {"step.l1": 10}


def test_one_standard_error_moves_only_the_options_named():
    scores = [[[2.5, 2.5], [9, 9]], [[1, 3], [2.1, 2.1]], [[2.2, 2.2], [2.2, 2.2]]]
    found = result_of({"depth": [2, 4, None], "lam": [0, 1]}, scores)
    assert found.one_standard_error() == {"depth": 4, "lam": 1}
    assert found.one_standard_error({"depth": "smaller"}) == {"depth": 2, "lam": 0}
    both = {"lam": "larger", "depth": "larger"}
    assert found.one_standard_error(both) == {"depth": None, "lam": 1}
    for message, result, simpler in [
        ("the sweep has: depth, lam", found, {"k": "larger"}),
        ("'larger', 'smaller'", found, {"lam": "up"}),
        ("say which", result_of({"k": [1]}, [[1, 2]]), None),
        ("two or more folds", result_of({"lam": [1]}, [[1]]), None),
        ("neither larger", result_of({"way": ["a"]}, [[1, 2]]), {"way": "larger"}),
    ]:
        with pytest.raises(ValueError, match=message):
            result.one_standard_error(simpler)


def test_deviances_by_name(r):
    X = f32(r.normal(size=(90, 2)))
    y = f32(r.poisson(50 + 5 * X[:, :1], size=(90, 2)))
    names = ["mean_poisson_deviance", "mean_gamma_deviance"]
    found = jaxml.sweep(linear, X, y[:, 0], grid=GRID, cv=FOLDS, metric=names)
    each = by_target(X, y, metric=names)
    coef, intercept = ridge(X[FOLDS > 0], y[FOLDS > 0, 0], LAMS[1])
    assert not found.higher_is_better
    for name in names:
        expected = getattr(peer, name)(np.float64(y[::3, 0]), X[::3] @ coef + intercept)
        assert_close(found.scores_by_metric[name][1, 0], expected, 1e-5)
        assert_close(each.scores_by_metric[name][1, 0, 0], expected, 1e-5)
    y[:, 1] -= 50
    with pytest.raises(ValueError, match=r"of target 1.*needs predictions above 0"):
        by_target(X, y, metric=names)

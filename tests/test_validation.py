"""Folds, class weights, several metrics and nested scores, against scikit-learn."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as sk
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxml
from jaxml import experiment, plot
from jaxml.models import gaussian_nb, linear, logistic
from jaxml.preprocessing import TableEncoder, scale
from tests.test_sweep import FOLDS, SHRUNK, X, Y
from tests.truth import assert_close, assert_identical

RARE = np.int64(Y + np.sin(np.arange(103)) * 3 > np.quantile(Y, 0.8))
WORDS = np.where(RARE, "sick", "healthy")
SITES = np.array([f"site {row * 7 % 13}" for row in range(103)])
LAMS = [0.1, 30, 100]
WIDE = np.float64(X)


def exact_logistic(**options):
    return LogisticRegression(solver="newton-cholesky", tol=1e-10, **options)


def split_scores(search, name="score"):
    columns = [f"split{fold}_test_{name}" for fold in range(search.n_splits_)]
    return np.column_stack([search.cv_results_[column] for column in columns])


@pytest.mark.parametrize("class_weight", ["balanced", {"sick": 7}])
def test_class_weights_weigh_the_last_step_and_the_refit_but_no_score(class_weight):
    scoring = {
        "average_precision": "average_precision",
        "balanced_accuracy": "balanced_accuracy",
        "matthews_corrcoef": "matthews_corrcoef",
        "brier": "neg_brier_score",
    }
    model = jaxml.pipeline(TableEncoder.fit(X, WORDS), scale, logistic)
    given = {"grid": {"logistic.lam": LAMS}, "cv": FOLDS, "metric": list(scoring)}
    with pytest.warns(UserWarning, match="takes 'sick' for the positive class"):
        found = jaxml.sweep(model, X, WORDS, class_weight=class_weight, **given)
    weights = "balanced" if class_weight == "balanced" else {0: 1, 1: 7}
    search = sk.GridSearchCV(
        make_pipeline(StandardScaler(), exact_logistic(class_weight=weights)),
        {"logisticregression__C": 1 / np.array(LAMS)},
        cv=sk.PredefinedSplit(FOLDS),
        scoring=scoring,
        refit="average_precision",
        return_train_score=True,
    ).fit(WIDE, RARE)
    for name, scores in found.scores_by_metric.items():
        assert_close(abs(scores), abs(split_scores(search, name)), 1e-4)
    trained = search.cv_results_["mean_train_average_precision"]
    assert_close(found.train_scores.mean(axis=1), trained, 1e-4)
    assert_close(model.predict_proba(found.fit, X), search.predict_proba(WIDE), 1e-4)
    assert_close(found.to_dataframe().mean_brier, -search.cv_results_["mean_test_brier"], 1e-4)


def test_balanced_weights_in_a_direct_refit_and_a_learning_curve():
    given = {"cv": FOLDS % 2, "class_weight": "balanced", "metric": ["accuracy", "recall"]}
    found = jaxml.sweep(gaussian_nb, X, RARE, grid={}, **given)
    balanced = gaussian_nb.fit(X, RARE, priors=[0.5, 0.5])
    assert_close(found.fit.params, balanced.params, 1e-5)
    with pytest.warns(UserWarning, match="recall is undefined on fold 2"):
        curve = experiment.learning_curve(
            gaussian_nb,
            X,
            RARE,
            sizes=[20, 40],
            keep_params=True,
            **given | {"cv": np.where(RARE, FOLDS % 2, FOLDS % 3)},
        )
    assert_close(np.exp(curve.params.log_prior), np.full((2, 3, 2), 0.5), 1e-6)
    recalls = curve.scores_by_metric["recall"]
    assert_close(curve.mean_scores_by_metric["recall"], recalls[:, :2].mean(axis=1), 1e-6)
    with pytest.raises(ValueError, match="class_weight names 2, which no row"):
        jaxml.sweep(gaussian_nb, X, RARE, grid={}, class_weight={2: 1})


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (sk.KFold(5, shuffle=True, random_state=1), None),
        (sk.GroupKFold(5), SITES),
        (sk.ShuffleSplit(5, train_size=0.3, random_state=0), None),
        (sk.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), None),
        (list(sk.TimeSeriesSplit(5).split(X)), None),
    ],
)
def test_splitters_and_pairs(cv, groups):
    given = {"cv": cv, "groups": groups, "metric": "root_mean_squared_error"}
    found = jaxml.sweep(linear, X, Y, grid={"lam": LAMS}, **given)
    search = sk.GridSearchCV(Ridge(), {"alpha": LAMS}, cv=cv, scoring="neg_root_mean_squared_error")
    search.fit(WIDE, Y, groups=groups)
    assert_close(found.scores, -split_scores(search), 1e-5)
    assert_close(found.fit.params.coef, search.best_estimator_.coef_, 1e-5)


def test_testing_on_training_rows_is_warned_of():
    with pytest.warns(UserWarning, match="trains on some of the rows that it tests"):
        jaxml.sweep(SHRUNK, X, Y, grid={}, cv=[(range(60), range(50, 103))], refit=False)


@pytest.mark.parametrize("seed", range(5))
def test_time_splits_are_scikit_learns(seed):
    rows, k, gap, window = np.random.default_rng(seed).integers([40, 2, 0, 3], [99, 7, 4, 30])
    ours = experiment.TimeSplits(k, gap, window).split(np.zeros(rows))
    theirs = sk.TimeSeriesSplit(k, gap=gap, max_train_size=window).split(np.zeros(rows))
    np.testing.assert_equal(list(ours), list(theirs))


@pytest.mark.parametrize("seed", range(5))
def test_folds_are_stratified_and_grouped_at_once(seed):
    r = np.random.default_rng(seed)
    groups = r.integers(60, size=900)
    classes = (r.random(60)[groups] * r.random(900) * 4).astype(int)

    def unevenness(folds):
        held = pd.crosstab(folds, classes, normalize="columns")
        return np.square(held - 0.2).sum().sum()

    ours = experiment.k_fold(900, stratify=classes, groups=groups)
    theirs = np.zeros(900, int)
    for fold, (_, test) in enumerate(sk.StratifiedGroupKFold().split(classes, classes, groups)):
        theirs[test] = fold
    assert pd.Series(ours).groupby(groups).nunique().max() == 1
    assert unevenness(ours) < 2 * unevenness(theirs)
    assert unevenness(ours) < unevenness(experiment.k_fold(900, groups=groups)) / 4

    shares = (0.5, 0.2, 0.2, 0.1)
    parts = list(experiment.split(900, shares=shares, stratify=classes, groups=groups))
    assert sum(len(set(groups[part])) for part in parts) == 60
    np.testing.assert_allclose([part[classes == 1].mean() for part in parts], shares, atol=0.03)


def test_split_takes_any_number_of_shares():
    train, test = parts = experiment.split(50, shares=(0.8, 0.2))
    assert (train.sum(), test.sum(), parts.test.sum(), parts.validation.sum()) == (40, 10, 10, 0)
    assert [part.sum() for part in experiment.split(50, shares=[0.2] * 5)] == [10] * 5


def test_an_undefined_score_picks_no_winner():
    x = np.arange(12.0)[:, None]
    given = {"grid": {"lam": [1000, 10, 0.01]}, "metric": "r2"}
    with pytest.raises(ValueError, match=r"r2 is undefined on folds 0, 1, .* only one row"):
        jaxml.sweep(linear, x, 2 * x[:, 0], cv=experiment.leave_one_out(x), **given)
    with pytest.warns(UserWarning, match="on fold 2, as only one row is held out"):
        found = jaxml.sweep(linear, x, 2 * x[:, 0], cv=[0, 1] * 5 + [0, 2], **given)
    assert found.best == {"lam": 0.01}
    assert found.best_score == pytest.approx(1, abs=1e-4)
    assert np.isnan(found.scores[:, 2]).all()


def test_a_sweep_with_no_winner_names_the_fold_and_the_cause():
    with pytest.raises(ValueError, match=r"roc_auc is undefined on folds 0, 1, as .* one class"):
        jaxml.sweep(gaussian_nb, X, RARE, grid={}, cv=RARE, metric="roc_auc")
    lonely = np.where(np.arange(103) == 3, 2, RARE)
    with pytest.raises(ValueError, match=r"On fold 3, loss is inf, as class 2 is held out but"):
        jaxml.sweep(gaussian_nb, X, lonely, grid={}, cv=FOLDS, options={"n_classes": 3})

    def picky(params, X, y, weights):
        return jnp.where(weights[2] > 0, jnp.nan, 1.0)

    grid = {"shrink": [1.0]}
    with pytest.raises(ValueError, match=r"On fold 2, with \{'shrink': 1.0\}, picky is nan"):
        jaxml.sweep(SHRUNK, X, Y, grid=grid, cv=FOLDS, metric=picky, higher_is_better=True)


def test_nested_scores_are_scikit_learns(tmp_path):
    outer, inner = sk.GroupKFold(4), sk.GroupKFold(3)
    lams = [0.1, 2, 5, 12]
    given = {"cv": outer, "inner": inner, "groups": SITES, "metric": ["r2", "mean_absolute_error"]}
    found = experiment.nested(linear, X, Y, grid={"lam": lams}, **given)
    theirs = sk.cross_validate(
        sk.GridSearchCV(Ridge(), {"alpha": lams}, cv=inner),
        WIDE,
        Y,
        groups=SITES,
        params={"groups": SITES},
        cv=outer,
        scoring=["r2", "neg_mean_absolute_error"],
        return_estimator=True,
    )
    chosen = [search.best_params_["alpha"] for search in theirs["estimator"]]
    assert len(set(chosen)) > 1
    assert list(found.to_dataframe().lam) == chosen
    assert_close(found.scores, theirs["test_r2"], 1e-5)
    errors = found.scores_by_metric["mean_absolute_error"]
    assert_close(errors, -theirs["test_neg_mean_absolute_error"], 1e-5)
    assert_close(found.inner[1].scores, split_scores(theirs["estimator"][1]), 1e-5)
    jaxml.save(tmp_path / "nested.npz", found)
    assert_identical(jaxml.load(tmp_path / "nested.npz"), found)

    timid = experiment.nested(linear, X, Y, grid={"lam": [500, 600, 700, 800]}, **given)
    table = experiment.compare({"$timid$": timid, "tuned": found})
    assert list(table["model"]) == ["tuned", "$timid$"]
    assert table["low"][0] == pytest.approx(found.interval().low)
    ax = plot.comparison(table)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["tuned", r"\$timid\$"]
    assert_close(np.float64(ax.lines[0].get_xdata()), table["r2"], 0)


def test_inner_folds_follow_outer_folds_in_time():
    given = {"grid": {"shrink": [0.0, 9.0]}, "cv": experiment.TimeSplits(2, gap=3)}
    by_count = experiment.nested(SHRUNK, X, Y, inner=2, **given)
    assert_identical(by_count, experiment.nested(SHRUNK, X, Y, inner=given["cv"], **given))


def test_held_out_predictions_are_scikit_learns():
    cv = sk.StratifiedGroupKFold(4)
    model = jaxml.pipeline(TableEncoder.fit(X, WORDS), (logistic, {"lam": 1.0}))
    given = {"cv": cv, "groups": SITES}
    theirs = sk.cross_val_predict(exact_logistic(), WIDE, WORDS, method="predict_proba", **given)
    ours = experiment.cross_val_predict(model, X, WORDS, method="predict_proba", **given)
    assert_close(ours, theirs, 1e-4)
    labels = experiment.cross_val_predict(model, X, WORDS, **given)
    assert list(labels) == list(np.where(theirs[:, 1] > 0.5, "sick", "healthy"))


def test_every_row_is_predicted_once_by_a_fit_that_left_it_out():
    left_out = experiment.cross_val_predict(linear, X, Y, cv=sk.LeaveOneOut(), options={"lam": 1})
    assert_close(left_out, sk.cross_val_predict(Ridge(), WIDE, Y, cv=sk.LeaveOneOut()), 1e-5)
    weights = np.arange(103) % 4
    weighted = experiment.cross_val_predict(linear, X, Y, cv=FOLDS, weights=weights)
    given = {"cv": sk.PredefinedSplit(FOLDS), "params": {"sample_weight": weights}}
    assert_close(weighted, sk.cross_val_predict(Ridge(0), WIDE, Y, **given), 1e-5)
    with pytest.raises(ValueError, match="holds row 0 out 0 times"):
        experiment.cross_val_predict(linear, X, Y, cv=experiment.TimeSplits())
    with pytest.raises(ValueError, match="y is nan in row 0"):
        experiment.cross_val_predict(linear, X, np.where(FOLDS, Y, np.nan), cv=FOLDS)


def test_masks_of_zeros_and_ones_are_not_row_numbers():
    early = np.arange(103) < 80
    by_mask, by_ones = (
        jaxml.sweep(SHRUNK, X, Y, grid={}, cv=[pair], refit=False).scores
        for pair in ((early, ~early), (1 * early, 1 - early))
    )
    assert by_mask == by_ones


def test_inner_folds_in_time_keep_groups_whole():
    days = np.arange(103) // 7
    cv = [(days < last, days == last) for last in (9, 12)]
    found = experiment.nested(SHRUNK, X, Y, grid={}, cv=cv, inner=2, groups=days)
    errors = [np.mean((Y[days // 3 == part] - Y[days < 3 * part].mean()) ** 2) for part in (1, 2)]
    assert_close(found.inner[0].scores, errors, 1e-5)


def test_results_that_cannot_be_compared_are_not_ranked_in_silence():
    mean, other_folds = (experiment.nested(SHRUNK, X, Y, grid={}, cv=k, inner=2) for k in (2, 3))
    with pytest.warns(UserWarning, match="other folds or rows"):
        experiment.compare({"a": mean, "b": other_folds})
    with pytest.raises(ValueError, match="may measure different things"):
        experiment.compare({"a": mean, "b": dataclasses.replace(mean, loss_of="svm")})


def test_another_order_of_classes_is_warned_of():
    declared = pd.Categorical(WORDS, ["sick", "healthy"])
    model, by_text = (
        jaxml.pipeline(TableEncoder.fit(X, y), gaussian_nb) for y in (declared, WORDS)
    )
    with pytest.warns(UserWarning, match=r"columns are for the classes \('sick', 'healthy'\)"):
        experiment.cross_val_predict(model, X, WORDS, method="predict_proba")
    fit = model.fit(X, declared)
    with pytest.warns(UserWarning, match="params are from a pipeline whose classes"):
        by_text.predict_proba(fit, X)
    assert_close(model.fit(jnp.asarray(X), declared).params, fit.params, 1e-6)

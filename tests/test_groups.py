"""One fit for each group."""

import datetime

import jax
import numpy as np
import pandas as pd
import pytest

import jaxml
from jaxml.experiment import _buckets
from jaxml.models import knn, linear, logistic
from jaxml.preprocessing import TableEncoder, one_hot, scale
from tests.truth import assert_close, f32, ridge

RIDGE = {"lam": 1.0}


def grouped(r, sizes, columns=2):
    groups = r.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = f32(r.normal(size=(len(groups), columns)))
    slopes = r.normal(size=(len(sizes), columns))
    return X, f32(np.sum(X * slopes[groups], axis=1) + r.normal(size=len(X))), groups


def test_each_group_is_fitted_alone(r, monkeypatch, tmp_path):
    monkeypatch.setattr(_buckets, "_CELLS_WORTH_A_PROGRAM", 1000)
    sizes = [3, 1, 700, 40, 2, 64, 5]
    X, y, groups = grouped(r, sizes)
    names = np.array(list("gfedcba"))[groups]
    table = pd.DataFrame(X, columns=["p", "rows"])
    found = jaxml.fit_groups(linear, table, y, groups=names, options=RIDGE)
    assert found.labels.tolist() == list("abcdefg")
    assert found.sizes.tolist() == sizes[::-1]
    exact = [ridge(X[groups == group], y[groups == group], 1) for group in range(7)]
    coef, intercept = map(np.array, zip(*exact, strict=True))
    assert_close(found.fits.params.coef, coef[::-1], 1e-5)
    assert_close(found["e"].params.coef, coef[2], 1e-5)
    assert_close(found.to_dataframe()[["p", "rows_coef"]].to_numpy(), coef[::-1], 1e-5)
    assert "7 groups: 7 CONVERGED" in repr(found)

    jaxml.save(tmp_path / "groups.npz", found)
    predictions = jaxml.load(tmp_path / "groups.npz").predict(table[["rows", "p"]], names)
    assert_close(predictions, np.sum(X * coef[groups], axis=1) + intercept[groups], 1e-5)
    with pytest.raises(ValueError, match="the group 'z' has no fit"):
        found.predict(X[:2], ["a", "z"])
    with pytest.raises(ValueError, match="row 1"):
        found.predict([[0, 0], [np.nan, 0]], ["a", "b"])

    given = {"groups": names, "options": RIDGE, "checkpoint": tmp_path / "run.npz"}
    for resources in ({"devices": jax.devices("cpu")[:2]}, {"memory_budget": 1}):
        again = jaxml.fit_groups(linear, X, y, **given, **resources)
        assert_close(again.fits.params.coef, coef[::-1], 1e-5)


def test_padding_follows_the_rows(r):
    sizes = np.r_[2_000_000, r.integers(1, 50, 100_000), np.geomspace(50, 1e5, 300).astype(int)]
    buckets = list(_buckets.bucket_sizes(sizes, 10, lambda _: None))
    assert sorted(np.concatenate([groups for _, groups in buckets])) == list(range(len(sizes)))
    assert all(sizes[groups].max() <= length for length, groups in buckets)
    assert sum(length * len(groups) for length, groups in buckets) < 3 * sizes.sum()
    assert len(buckets) < 12


def test_a_group_that_fails_harms_no_other(r):
    X, y, groups = grouped(r, [20, 30, 25])
    row = np.argmax(groups == 1)
    X[row, 0] = np.nan
    with pytest.warns(jaxml.ConvergenceWarning, match=f"1 of 3 groups .* group 1, .* row {row}"):
        found = jaxml.fit_groups(linear, X, y, groups=groups)
    assert found.status.tolist() == [0, jaxml.Status.INVALID_INPUT, 0]
    assert_close(found[2].params.coef, ridge(X[groups == 2], y[groups == 2])[0], 1e-5)
    with pytest.warns(UserWarning, match="failed for 1 of these groups"):
        assert np.isnan(found.predict(np.ones((3, 2)), [0, 1, 2])).tolist() == [False, True, False]
    with pytest.raises(ValueError, match="no group could be fitted"):
        jaxml.fit_groups(linear, X, y, groups=groups, options={"lam": -1.0})


@pytest.mark.parametrize(
    "labels",
    [
        [2**24, 2**24 + 1],
        [False, True],
        [0.1, 0.2],
        [3, "3"],
        [("a", 1), ("a", 2)],
        [datetime.date(2020, 1, day) for day in (1, 2)],
        pd.to_datetime(["2020-01-01", "2020-01-02"]),
        pd.Categorical(["x", "y"], ["y", "unused", "x"]),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_of_any_type(labels, tmp_path):
    groups = pd.Series(labels).repeat(2)
    found = jaxml.fit_groups(linear, [[0], [1], [0], [1]], [0, 2, 0, -1], groups=groups)
    jaxml.save(tmp_path / "groups.npz", found)
    predictions = jaxml.load(tmp_path / "groups.npz").predict([[1], [1]], labels)
    assert_close(predictions, [2, -1], 1e-5)


def test_a_missing_label_is_refused():
    with pytest.raises(ValueError, match="groups is missing in row 1"):
        jaxml.fit_groups(linear, [[0], [1]], [0, 2], groups=[1, np.nan])


def test_a_pipeline_goes_from_raw_rows_to_labels(r):
    table = pd.DataFrame({"x": r.normal(size=90), "kind": r.choice(["p", "q"], 90)})
    groups = np.arange(90) % 2
    y = np.where((table.x > 0) == groups, "up", "down")
    model = jaxml.pipeline(TableEncoder.fit(table, y), one_hot, scale, (logistic, RIDGE))
    found = jaxml.fit_groups(model, table, y, groups=groups)
    alone = model.fit(table[1::2], y[1::2])
    assert_close(
        found.predict_proba(table, groups)[1::2], model.predict_proba(alone, table[1::2]), 1e-5
    )
    assert np.mean(found.predict(table, groups) == y) > 0.9


def test_a_model_that_keeps_its_rows(r):
    X, y, groups = grouped(r, [9, 30])
    options = {"k": 1, "task": "regression"}
    found = jaxml.fit_groups(knn, X, y, groups=groups, options=options)
    np.testing.assert_array_equal(found.fits[0].params.X, X[groups == 0])
    assert_close(found.predict(X, groups), y, 1e-6)


def test_a_column_that_float32_flattens_within_a_group_fails_it(r):
    groups = np.arange(60) % 2
    seconds = r.uniform(0, 60, 60)
    times = (1.7e9 * groups + seconds)[:, None]
    with pytest.warns(jaxml.ConvergenceWarning, match="group 1, X, .* float32 cannot resolve"):
        found = jaxml.fit_groups(linear, times, seconds / 2, groups=groups)
    assert found.status.tolist() == [0, jaxml.Status.INVALID_INPUT]
    assert_close(found[0].params.coef, [0.5], 1e-5)

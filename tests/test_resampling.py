"""The bootstrap and the permutation test."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score

import jaxml
import jaxml.plot
from jaxml.experiment import _chunks, _draws
from jaxml.experiment._folding import Sample, as_folds
from jaxml.models import kmeans, linear, logistic
from jaxml.preprocessing import TableEncoder, one_hot
from tests.truth import assert_close, f32, ridge

KEY = jax.random.key(0)


def _fit_mean(X, *, weights):
    mean = weights @ X[:, 0] / weights.sum()
    return jaxml.Fit(mean, weights.sum(), jnp.int32(1), jnp.int32(0))


# Its loss counts the rows that it was shown.
MEAN = SimpleNamespace(fit=_fit_mean)


def line(r, rows=60):
    X = f32(r.normal(size=(rows, 2)))
    return X, f32(X @ [1, 0] + r.normal(size=rows))


def test_each_resample_is_a_fit_to_rows_drawn_with_replacement(r):
    X, y = line(r)
    found = jaxml.bootstrap(linear, pd.DataFrame(X, columns=["a", "b"]), y, key=KEY, n=300)
    scheme = _draws.Resamples.of(np.ones(60), None, 300, _draws.as_seed(KEY))
    counts = scheme.rows_of(range(1, 301)).train
    assert (counts.sum(axis=1) == 60).all()
    assert np.mean(counts == 0) == pytest.approx((59 / 60) ** 60, abs=0.01)
    exact = np.array([ridge(X, y, weights=each)[0] for each in counts])
    assert_close(found.values.coef, exact, 1e-5)
    assert_close(found.standard_error.coef, exact.std(axis=0, ddof=1), 1e-5)
    low, high = found.interval(0.9)
    assert_close((low.coef, high.coef), tuple(np.quantile(exact, [0.05, 0.95], axis=0)), 1e-5)
    table = found.to_dataframe()
    assert list(table.index) == ["intercept", "a", "b"]
    assert_close(table.estimate[1:].to_numpy(), ridge(X, y)[0], 1e-5)
    ticks = jaxml.plot.coefficients(found).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == ["a", "b"]


def test_bca_is_scipys(r):
    x = f32(r.lognormal(size=80))
    found = jaxml.bootstrap(MEAN, x[:, None], key=KEY, n=500)
    resampled = SimpleNamespace(bootstrap_distribution=np.float64(found.values))
    peer = stats.bootstrap((np.float64(x),), np.mean, n_resamples=0, bootstrap_result=resampled)
    assert_close(tuple(found.interval(method="bca")), tuple(peer.confidence_interval), 1e-5)


def test_groups_are_drawn_whole(r):
    groups = np.repeat(np.arange(30), 10)
    x = f32(r.normal(size=30))[groups]
    weights = np.where(groups == 7, 0, 1)
    found = jaxml.bootstrap(
        MEAN,
        x[:, None],
        key=KEY,
        groups=groups.astype(str),
        weights=weights,
        statistic=lambda fit: {"mean": fit.params, "rows": fit.loss},
    )
    assert (found.values["rows"] == 290).all()
    assert found.standard_error["mean"] == pytest.approx(x[weights > 0].std() / 29**0.5, rel=0.08)


def test_a_pipeline_and_a_statistic_of_its_predictions(r):
    table = pd.DataFrame({"kind": r.choice(["p", "q"], 80)})
    y = np.where(table.kind == "p", 1.0, 4.0) + r.normal(size=80)
    model = jaxml.pipeline(TableEncoder.fit(table), (one_hot, {"drop_first": True}), linear)
    new = pd.DataFrame({"kind": ["q"]})
    found = jaxml.bootstrap(model, table, y, key=KEY, statistic=lambda p: model.predict(p, new))
    of_q = y[table.kind == "q"]
    assert found.estimate == pytest.approx(of_q.mean(), rel=1e-5)
    assert found.standard_error == pytest.approx(stats.sem(of_q), rel=0.1)
    assert jaxml.bootstrap(model, table, y, key=KEY).to_dataframe().index[1].startswith("kind")


def test_failed_resamples_are_counted_and_left_out():
    X = np.arange(12.0)[:, None]
    y = [0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1]
    with pytest.warns(jaxml.ConvergenceWarning, match=r"\d+ of 100 resamples are left out"):
        found = jaxml.bootstrap(logistic, X, y, key=KEY, n=100)
    assert 10 < found.n_failed == np.count_nonzero(found.status) < 70
    assert len(found.values.coef) == 100 - found.n_failed
    assert found.values.coef.max() < 3
    assert "left out" in repr(found)


def test_arbitrary_parameters_are_not_compared_in_silence(r):
    with pytest.warns(UserWarning, match="order of its clusters"), pytest.raises(ValueError):  # noqa: PT011
        jaxml.bootstrap(kmeans, [[1.0]], key=KEY, options={"k": 2})


def answers(call, X, y, **resources):
    if call is jaxml.bootstrap:
        return call(linear, X, y, key=KEY, n=40, **resources).values.coef
    return call(linear, X, y, key=KEY, n=12, **resources).scores


@pytest.mark.parametrize("call", [jaxml.bootstrap, jaxml.permutation_test])
def test_resources_change_no_result(call, r, tmp_path, monkeypatch):
    X, y = line(r)
    expected = answers(call, X, y)
    assert_close(answers(call, X, y, devices=jax.devices("cpu")[:3]), expected, 1e-5)

    chunks = []

    def interrupted(self, *arguments, run=_chunks.GroupRun._run_next):
        if len(chunks) == 3:
            raise KeyboardInterrupt
        chunks.append(run(self, *arguments))
        return chunks[-1]

    path = tmp_path / "run.npz"
    with monkeypatch.context() as patch:
        patch.setattr(_chunks.GroupRun, "_run_next", interrupted)
        with pytest.raises(KeyboardInterrupt):
            answers(call, X, y, memory_budget=2e4, checkpoint=path)
    assert jaxml.load(path)["progress"]
    assert_close(answers(call, X, y, checkpoint=path), expected, 1e-5)
    with pytest.raises(ValueError, match="from a run that differs"):
        call(linear, X, y, key=jax.random.key(1), n=12, checkpoint=path)


def test_permuted_scores_are_scikit_learns(r):
    X, y = line(r)
    found = jaxml.permutation_test(linear, X, y, key=KEY, n=19, cv=KFold(5), metric="r2")
    folds = as_folds(KFold(5), Sample.of(X, y, np.ones(60), None, None))
    scheme = _draws.Permutations.of(folds, y, None, None, 19, _draws.as_seed(KEY))
    targets = scheme.rows_of(range(100)).y[::5]
    assert (np.sort(targets) == np.sort(y)).all()
    assert len(np.unique(targets, axis=0)) == 20
    peer = [cross_val_score(LinearRegression(), X, each, cv=KFold(5)).mean() for each in targets]
    assert_close(np.r_[found.score, found.null], np.array(peer), 1e-5)
    assert found.p_value == 1 / 20
    assert len(found.to_dataframe()) == 20
    assert "p = 0.05" in jaxml.plot.null_distribution(found).get_legend().get_texts()[1].get_text()


def test_stratified_folds_stay_so():
    y = np.arange(60) % 6 == 0
    folds = as_folds(5, Sample.of(np.ones((60, 1)), y, np.ones(60), y, None))
    rows = _draws.Permutations.of(folds, y, y, None, 9, (0, 0)).rows_of(range(3, 50))
    assert ((rows.y * rows.test).sum(axis=1) == 2).all()
    assert (rows.train + rows.test == 1).all()


def test_ties_count_against_the_real_score():
    scores = np.float32([0.7, np.nextafter(f32(0.7), f32(0)), 0.6, np.nan])
    found = jaxml.experiment.PermutationResult(scores, np.int32([0, 0, 0, 4]), "accuracy", True)
    assert (found.p_value, found.n_failed) == (2 / 3, 1)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["amounts", "classes", "within groups"])
def test_p_values_are_uniform_under_the_null(kind, r):
    groups = np.arange(48) % 3
    p_values = []
    for seed in range(200):
        X = r.normal(size=(48, 2))
        y = r.normal(size=48)
        model, extra = linear, {}
        if kind == "classes":
            model, y, extra = logistic, r.permutation(48) < 14, {"options": {"lam": 1.0}}
        if kind == "within groups":
            X, y, extra = X + groups[:, None], y + groups, {"groups": groups}
        found = jaxml.permutation_test(model, X, y, key=jax.random.key(seed), n=19, cv=4, **extra)
        p_values.append(found.p_value)
    counts = np.bincount(np.ceil(5 * np.array(p_values) - 1e-9).astype(int))[1:]
    assert stats.chisquare(counts).pvalue > 0.001
    assert np.mean(np.array(p_values) <= 0.05) < 0.1


@pytest.mark.parametrize(
    ("call", "change", "message"),
    [
        (jaxml.bootstrap, {"n": 1}, "at least 2"),
        (jaxml.bootstrap, {"n": 10**8}, "the limit is 1,000,000"),
        (jaxml.bootstrap, {"key": 0}, "key must be one random key"),
        (jaxml.bootstrap, {"groups": [1] * 60}, "only one group"),
        (jaxml.bootstrap, {"statistic": "coef"}, "must be a function"),
        (jaxml.bootstrap, {"statistic": lambda p: jnp.zeros(2**23) + p.intercept}, "GiB"),
        (jaxml.bootstrap, {"y": [np.nan] * 60}, "y is nan in row 0"),
        (jaxml.permutation_test, {"y": [np.nan, *range(59)]}, "y is nan in row 0"),
        (jaxml.permutation_test, {"groups": np.arange(60)}, "same all through each group"),
        (jaxml.permutation_test, {"metric": ["r2", "loss"]}, "one metric"),
    ],
)
def test_bad_input(call, change, message, r):
    X, y = line(r)
    with pytest.raises(ValueError, match=message):
        call(**{"model": linear, "X": X, "y": y, "key": KEY} | change)


def test_a_statistic_matches_columns_by_name(r):
    X, y = line(r)
    table = pd.DataFrame(X, columns=["a", "b"])
    new = pd.DataFrame({"b": [50.0], "a": [1.0]})
    found = jaxml.bootstrap(
        linear, table, y, key=KEY, n=300, statistic=lambda p: linear.predict(p, new)
    )
    coef, intercept = ridge(X, y)
    assert_close(found.estimate, [coef @ [1, 50] + intercept], 1e-5)


def test_a_rare_column_is_named(r):
    X, y = line(r)
    table = pd.DataFrame({"a": X[:, 0], "rare": np.arange(60) < 2})
    with pytest.warns(UserWarning, match=r"\('rare'\) .* only 2 .* 13.5%"):
        jaxml.bootstrap(linear, table, y, key=KEY, n=300)

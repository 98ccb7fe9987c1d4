import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import jaxml
from jaxml import ConvergenceWarning, Status
from jaxml.core import programs
from jaxml.models import tree
from jaxml.models.tree import _batches
from jaxml.preprocessing import TableEncoder
from tests.truth import assert_close, f32, lane

NAN = np.nan


def noisy(r, n=300):
    X = f32(r.normal(size=(n, 4)))
    return X, X[:, 0] + X[:, 1] ** 2 + X[:, 2] * r.normal(size=n)


@pytest.mark.parametrize("criterion", ["entropy", "gini", "variance"])
def test_it_grows_scikit_learns_tree(criterion):
    for seed in range(4):
        r = np.random.default_rng(seed)
        (X, y), queries, weights = noisy(r), noisy(r)[0], r.uniform(0.5, 2, 300)
        for table in (X, queries)[: seed % 2 * 2]:
            table[r.random(X.shape) < 0.1] = NAN
        limits = {"max_depth": 4, "min_weight_fraction_leaf": 0.05}
        if criterion == "variance":
            y, options = f32(1000 + np.c_[y, -2 * y + r.normal(size=300)]), {"task": "regression"}
            theirs = DecisionTreeRegressor(**limits).fit(X, y, weights)
        else:
            y, options = np.digitize(y, [0, 1.5]), {"n_classes": 3, "criterion": criterion}
            theirs = DecisionTreeClassifier(criterion=criterion, **limits).fit(X, y, weights)
        fit = tree.fit(X, y, weights=weights, max_depth=4, min_leaf=0.05 * weights.sum(), **options)
        assert fit.info["n_nodes"] == theirs.tree_.node_count
        if criterion == "variance":
            assert_close(
                tree.predict(fit.params, queries) - 1000, theirs.predict(queries) - 1000, 1e-4
            )
        else:
            assert_close(
                tree.predict_proba(fit.params, queries), theirs.predict_proba(queries), 1e-5
            )
        assert_close(tree.feature_importances(fit.params), theirs.feature_importances_, 1e-4)


# With a bin for each of 4,000 rows, a node and a bin do not fit in one sort key.
@pytest.mark.parametrize(
    ("criterion", "rows"),
    [
        ("entropy", 300),
        pytest.param("gini", 300, marks=pytest.mark.slow),
        pytest.param("gini", 4000, marks=pytest.mark.slow),
    ],
)
def test_among_many_classes_it_grows_scikit_learns_tree(criterion, rows, r):
    (X, y), weights = noisy(r, rows), r.uniform(0.5, 2, rows)
    X[r.random(X.shape) < 0.1] = NAN
    y = np.digitize(y, np.linspace(-1, 3, 11))
    limits = {"criterion": criterion, "max_depth": 5}
    theirs = DecisionTreeClassifier(min_weight_fraction_leaf=0.03, **limits).fit(X, y, weights)
    limits |= {"min_leaf": 0.03 * weights.sum(), "max_bins": rows}
    fit = tree.fit(X, y, weights=weights, n_classes=12, **limits)
    assert_close(tree.predict_proba(fit, X), theirs.predict_proba(X), 1e-5)
    assert_close(tree.feature_importances(fit), theirs.feature_importances_, 1e-4)


@pytest.mark.slow
def test_sorting_small_nodes_gives_the_tree_of_histograms(monkeypatch, fresh_programs, r):
    X, y = noisy(r, 3000)
    X[r.random(X.shape) < 0.05] = NAN
    X[:, 3] = r.integers(3, size=3000)
    y = np.digitize(y, np.linspace(-1, 3, 7))

    def grown():
        programs.forget()
        return tree.to_text(tree.fit(X, y, n_classes=8, n_categories=(0, 0, 0, 3)))

    with_sorting = grown()
    monkeypatch.setattr(_batches, "FEW_CHANNELS", 8)
    assert grown() == with_sorting


@pytest.mark.slow
def test_a_level_with_more_nodes_than_a_batch_is_split_whole():
    x = np.arange(256.0)
    fit = tree.fit(x[:, None], x, task="regression")
    assert fit.info["depth"] == 8
    assert_close(tree.predict(fit, x[:, None]), x, 0)


def test_xor_needs_a_split_with_no_gain():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert tree.fit(X, y, max_depth=2).loss == 0
    stump = tree.fit(X, y, min_gain=0.01)
    assert tree.to_text(stump.params) == "0 (2 of 4)"
    assert tree.feature_importances(stump.params).tolist() == [0, 0]


@pytest.mark.slow
def test_a_tree_as_deep_as_its_rows_fits_and_prints():
    X, y = np.arange(1200.0)[:, None], np.arange(1200) % 2
    fit = tree.fit(X, y)
    assert (fit.loss, fit.info["depth"], fit.info["n_nodes"]) == (0, 1199, 2399)
    assert len(tree.to_text(fit.params).splitlines()) == 2398


def test_reaching_the_budget_is_reported(r):
    X, y = noisy(r)
    with pytest.warns(ConvergenceWarning, match="max_nodes=8"):
        fit = tree.fit(X, y > 1, max_nodes=8)
    assert fit.status == Status.MAX_ITER
    assert (fit.info["budget_reached"], fit.info["n_nodes"]) == (True, 7)
    assert fit.loss == tree.fit(X, y > 1, max_nodes=8, max_depth=2).loss


@pytest.mark.slow
@pytest.mark.parametrize(("common", "rare"), [(0, 1), (1, 0)])
def test_one_odd_row_in_a_column_of_two_values_is_split_off(common, rare):
    X = np.full((50_000, 1), common, float)
    X[:4, 0] = -5, NAN, common, rare
    weights = np.r_[0, np.ones(len(X) - 1)]
    fit = tree.fit(X, X[:, 0] == rare, weights=weights, max_nodes=3)
    assert tree.predict(fit, [[common], [rare]]).tolist() == [0, 1]


@pytest.mark.slow
def test_very_light_rows_keep_their_targets(r):
    x = r.integers(4, size=2000)
    y, weights = np.where(x > 0, 0.4, 0.1), np.where(x > 1, 1e3, 1e-3)
    fit = tree.fit(x[:, None], y, weights=weights, task="regression", max_depth=1)
    assert_close(tree.predict(fit, x[:, None]), y, 1e-6)


def test_bins_follow_the_weights_and_keep_rare_values(r):
    n = 6000
    X = f32(np.c_[r.normal(size=n), np.arange(n) % 200, r.random(n) * (r.random(n) < 0.1)])
    y = (X[:, 1] == 7) | (X[:, 2] > 0.5)
    fit = tree.fit(X, y)
    assert fit.loss < 0.001
    assert {"x1 <= 7.5", "x1 > 6.5"} <= set(
        " AND ".join(tree.to_rules(fit.params)).replace(" THEN", " AND").split(" AND ")
    )
    drawn, y = np.sort(r.integers(n, size=n)), X[:, 0] + r.normal(size=n) > 0
    counts = np.bincount(drawn, minlength=n)
    weighted = tree.fit(np.where(counts[:, None], X, 1e9), y, weights=counts, max_depth=5)
    assert tree.to_text(weighted.params) == tree.to_text(
        tree.fit(X[drawn], y[drawn], max_depth=5).params
    )
    exact = DecisionTreeClassifier(criterion="entropy", max_depth=5).fit(X, y, counts)
    assert weighted.loss < 1 - exact.score(X, y, counts) + 0.005


@pytest.mark.parametrize(("rows", "max_bins"), [(2048, None), (70, 70)])
@pytest.mark.slow
def test_the_switch_to_bins_follows_the_real_rows_and_not_the_padding(rows, max_bins):
    def errs(rows):
        # Every threshold is on offer only if every value has its own bin.
        x = np.arange(rows)
        cuts = range(1, min(rows, 72))
        return any(tree.fit(x[:, None], x >= cut, max_bins=max_bins).loss > 0 for cut in cuts)

    assert not errs(rows - 1)
    assert not errs(rows)
    assert errs(rows + 1)


@pytest.mark.slow
def test_a_regression_ignores_n_classes():
    X, y = np.arange(6)[:, None], np.arange(6) // 3
    for n_classes in (None, 1):
        options = {"task": "regression", "n_classes": n_classes}
        assert tree.predict(tree.fit(X, y, **options), X).tolist() == y.tolist()
        found = jaxml.sweep(tree, X, y, grid={"max_depth": [0, 1]}, cv=3, options=options)
        assert found.best == {"max_depth": 1}


def test_text_uses_the_fitted_names_also_after_pruning():
    frame = pd.DataFrame({"age": [1, 1, 1, 1], "dose": [1, 2, 4, 5]})
    y = [0, 0, 1, 1]
    fit = tree.fit(frame, y)
    rules = ["IF dose <= 3.0 THEN 0 (2)", "IF dose > 3.0 THEN 1 (2)"]
    assert tree.to_rules(fit) == tree.to_rules(tree.prune(fit, frame[["dose", "age"]], y)) == rules
    assert '0 [label="dose"]' in tree.to_graphviz(fit)
    assert tree.to_text(fit, ["a", "b"]).startswith("b <= 3.0")
    assert tree.to_text(tree.fit(pd.DataFrame(frame.to_numpy()), y)).startswith("x1 <= 3.0")
    assert str(fit).split()[-5:] == ["importance", "age", "0", "dose", "1"]


def test_neighbouring_floats_are_split():
    X = f32([[1], [1 + 2**-23], [1 + 2**-22], [1 + 3 * 2**-23]])
    assert tree.fit(X, [0, 1, 0, 1]).loss == 0


def test_a_leaf_of_a_million_rows_has_the_right_mean(r):
    y = f32(1000 + r.normal(size=1_000_000))
    fit = tree.fit(np.zeros((len(y), 1)), y, task="regression", max_nodes=3)
    assert abs(fit.params.value[0] - 1000.001) < 2e-4


def test_missing_and_unseen_categories():
    X, y = [[0], [0], [2], [2], [2], [NAN], [4]], [0, 0, 1, 1, 1, 1, 0]
    params = tree.fit(X, y, n_categories=6).params
    assert tree.to_text(params) == "x0 = 0: 0 (2)\nx0 = 2 *: 1 (4)\nx0 = 4: 0 (1)"
    shares = tree.predict_proba(params, [[0], [1], [2], [3], [4], [5], [NAN]])[:, 1]
    assert_close(shares, [0, 4 / 7, 1, 4 / 7, 0, 4 / 7, 1], 1e-6)
    assert tree.fit(X, y, n_categories=6, min_leaf=2).info["n_nodes"] == 1
    with pytest.raises(ValueError, match=r"X is 6 in row 0, column 0.*n_categories"):
        tree.predict(params, [[6]])
    gaps = tree.fit(X, [0, 0, 0, 0, 0, 1, 0]).params
    assert tree.to_rules(gaps) == ["IF x0 is known THEN 0 (6)", "IF x0 is missing THEN 1 (1)"]


def test_gain_ratio_is_not_fooled_by_a_serial_number():
    y = np.arange(16) // 8
    X = np.c_[np.arange(16), y ^ (np.arange(16) == 0), np.arange(16) % 2]
    fits = [tree.fit(X, y, n_categories=(16, 2, 2), criterion=x) for x in ("entropy", "gain_ratio")]
    assert [fit.params.feature[0] for fit in fits] == [0, 1]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_pruning_matches_a_recursive_search(task, r):
    (X, y), (held, truth) = noisy(r), noisy(r)
    y, truth = (f32(v > 1) if task == "classification" else f32(v) for v in (y, truth))
    grown = tree.fit(X, y, task=task).params
    p = jax.device_get(grown)

    def best(node, rows):
        answer = p.value[node].argmax() if task == "classification" else p.value[node]
        as_leaf = np.sum((truth[rows] - np.float64(answer)) ** 2), 1
        if p.feature[node] < 0:
            return as_leaf
        left = held[rows, p.feature[node]] <= p.threshold[node]
        parts = best(p.first_child[node], rows[left]), best(p.first_child[node] + 1, rows[~left])
        return min(as_leaf, tuple(np.sum(parts, axis=0)))

    error, leaves = best(0, np.arange(300))
    pruned = tree.prune(grown, held, truth)
    assert 1 < len(tree.to_rules(pruned)) == leaves < len(tree.to_rules(grown))
    assert np.count_nonzero(pruned.weight) == 2 * leaves - 1
    assert_close(tree.loss(pruned, held, truth) * 300 * (1 + (task == "regression")), error, 1e-5)


def test_a_sweep_over_depth_scores_each_fold_as_one_fit_would(r):
    X, y = noisy(r)
    folds = np.arange(300) % 3
    found = jaxml.sweep(tree, X, y > 1, grid={"max_depth": [0, 3, 50]}, cv=folds, keep_params=True)
    one = tree.fit(X, y > 1, weights=folds != 1, max_depth=3).params
    assert tree.to_text(lane(found.params, (1, 1))) == tree.to_text(one)
    assert found.best == {"max_depth": 3}


def test_the_derivative_is_nan_and_not_zero():
    slope = jax.grad(lambda y: tree.fit([[0], [1]], y, task="regression").params.value.sum())
    assert np.isnan(slope(f32([1, 2]))).all()


def test_names_stay_text():
    table = {'a"b\\N': ["<i>&lt;", "x\ny"]}
    names = TableEncoder.fit(table, ["{no}", 'y"];'])
    params = tree.fit(
        names.encode(table), names.encode_labels(["{no}", 'y"];']), n_categories=2
    ).params
    assert tree.to_graphviz(params, names).splitlines()[1:-1] == [
        r'  0 [label="a\"b\\N"];',
        r'  1 [label="{no} (1)", shape=box];',
        r'  0 -> 1 [label="<i>&amp;lt;", style=bold];',
        r'  2 [label="y\"]; (1)", shape=box];',
        r'  0 -> 2 [label="x\\ny"];',
    ]
    with pytest.raises(ValueError, match="2 columns, but the model has 1"):
        tree.to_text(params, ["a", "b"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "variance"}, "criterion must be one of"),
        ({"n_categories": (2, 2, 2)}, "3 counts, but X has 2 columns"),
        ({"n_categories": 10**6}, "the limit is 65,536"),
        ({"n_categories": 2**16, "n_classes": 10**4}, "bins x classes"),
        ({"max_depth": 1.5}, "max_depth is 1.5"),
        ({"max_nodes": 0}, "max_nodes must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        tree.fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0], **options)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"min_split_rows": 40}, {"min_samples_split": 40}),
        ({"min_weighted_gain": 0.03}, {"min_impurity_decrease": 0.03}),
        pytest.param({"max_leaves": 9}, {"max_leaf_nodes": 9}, marks=pytest.mark.slow),
        pytest.param({"leaf_cost": 0.04}, {"ccp_alpha": 0.04}, marks=pytest.mark.slow),
    ],
)
def test_each_limit_gives_scikit_learns_tree(ours, theirs, r):
    X, y = noisy(r)
    fit = tree.fit(X, y, task="regression", **ours)
    peer = DecisionTreeRegressor(**theirs).fit(X, y)
    assert (fit.info["n_nodes"], fit.info["depth"]) == (peer.tree_.node_count, peer.get_depth())
    assert_close(tree.predict(fit, X), peer.predict(X), 1e-5)
    assert adjusted_rand_score(np.asarray(tree.leaves(fit, X)), peer.apply(X)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("max_bins", [None, 32])
def test_limits_on_rows_ignore_their_weights(max_bins, r):
    X, y = noisy(r)
    X = np.where(r.random(X.shape) < 0.1, NAN, np.round(3 * X))
    weights = r.uniform(0.1, 5, 300) * (r.random(300) < 0.9)
    limits = {"min_leaf_rows": 12, "min_split_rows": 40, "max_bins": max_bins}
    fit = tree.fit(X, y > 1, weights=weights, **limits)
    peer = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=12, min_samples_split=40)
    expected = peer.fit(X, y > 1, weights).predict_proba(X[weights > 0])
    assert_close(tree.predict_proba(fit, X[weights > 0]), expected, 1e-5)


@pytest.mark.slow
def test_a_limit_on_rows_holds_for_categories():
    X, y = [[0], [0], [1], [NAN], [1], [2], [2]], [0, 0, 1, 0, 1, 0, 1]
    sizes = [tree.fit(X, y, n_categories=3, min_leaf_rows=rows).info["n_nodes"] for rows in (2, 3)]
    assert sizes == [4, 1]


@pytest.mark.slow
def test_random_columns_make_a_forest_of_full_trees(r):
    X, y = noisy(r)
    keys = jax.random.split(jax.random.key(0), 24)
    forest = jax.vmap(lambda key: tree.fit(X, y > 1, max_features=1, key=key))(keys)
    assert set(forest.params.feature[:, 0].tolist()) == {0, 1, 2, 3}
    assert not forest.loss.any()
    whole = tree.fit(X, y > 1, max_features=4, key=keys[0])
    assert tree.to_text(whole) == tree.to_text(tree.fit(X, y > 1))
    with pytest.raises(ValueError, match="key"):
        tree.fit(X, y > 1, max_features=1)


def beside_a_huge_step(r, n=300):
    X = f32(r.normal(size=(n, 4)))
    return X, f32(X[:, 1] + 1e5 * (X[:, 0] > 0))


def test_a_huge_gain_does_not_hide_small_ones_from_a_leaf_cost(r):
    X, y = beside_a_huge_step(r)
    fit = tree.fit(X, y, task="regression", leaf_cost=0.01)
    expected = DecisionTreeRegressor(ccp_alpha=0.01).fit(X, y)
    assert expected.get_n_leaves() > 4
    assert adjusted_rand_score(tree.leaves(fit, X), expected.apply(X)) == 1


def test_a_huge_error_does_not_hide_small_ones_from_pruning(r):
    X, y = beside_a_huge_step(r)
    fit = tree.fit(X, y, task="regression", max_depth=4)
    # On its own training rows, every split helps.
    np.testing.assert_array_equal(tree.leaves(tree.prune(fit, X, y), X), tree.leaves(fit, X))

"""Published values: Mitchell's worked examples, and tables with text and gaps."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

import jaxml
from jaxml.models import categorical_nb, find_s, mixed_nb, q_learning, tree, version_space
from jaxml.preprocessing import TableEncoder
from tests.truth import assert_close, lane


def encoded(frame, label, **options):
    table, labels = frame.drop(columns=label), frame[label]
    names = TableEncoder.fit(table, labels, **options)
    shape = {"n_categories": names.n_categories, "n_classes": names.n_classes}
    return names, names.encode(table), names.encode_labels(labels), shape


def uci(reference, name):
    if name == "penguins.csv":
        return encoded(pd.read_csv(reference / "uci" / name), "species")
    frame = pd.read_csv(reference / "uci" / name, header=None)
    return encoded(frame, 6 if name == "car.data" else 0, missing="?")


def test_enjoysport(reference, published):
    frame = pd.read_csv(reference / "mitchell" / "enjoysport.csv")
    more = {"Sky": ["Sunny", "Rainy", "Cloudy"], "Wind": ["Strong", "Light"]}
    names, X, y, _ = encoded(frame, "EnjoySport", categories=more)

    def value(name):
        return published.entries[f"mitchell.{name}"]["value"]

    def written(hypotheses):
        return ", ".join(sorted(f"<{', '.join(each)}>" for each in hypotheses))

    specific = find_s.fit(X, y, n_categories=names.n_categories).params
    assert find_s.to_text(specific, names) == written([value("find_s")])
    fit = version_space.fit(X, y, n_categories=names.n_categories, history=True)
    for space, name in ((lane(fit.info["params_history"], 2), "after_3"), (fit.params, "final")):
        S, G = (written(value(f"boundaries_{name}")[side]) for side in "SG")
        assert version_space.to_text(space, names) == f"S: {S}\nG: {G}"
    new = names.encode(pd.read_csv(reference / "mitchell" / "enjoysport_new.csv"))
    ayes, size = version_space.votes(fit.params, new)
    assert dict(zip("ABCD", ayes.tolist(), strict=True)) == value("version_space_votes")
    assert size == value("version_space_size")


def test_playtennis(reference, published):
    names, X, y, shape = encoded(
        pd.read_csv(reference / "mitchell" / "playtennis.csv"), "PlayTennis"
    )

    def assert_named(name, keys, values):
        entry, found = published.entries[name], dict(zip(keys, values, strict=True))
        for key, value in entry["value"].items():
            assert abs(found[key] - value) <= entry["tolerance"]["abs"]

    published("mitchell.entropy", tree.entropy(y))
    assert_named("mitchell.gain_root", names.columns, tree.information_gain(X, y, **shape))
    sunny = tree.information_gain(X, y, weights=X[:, 0] == 2, **shape)
    assert_named("mitchell.gain_sunny", names.columns, sunny)

    def rules(node, path):
        if isinstance(node, str):
            return [f"IF {' AND '.join(path)} THEN {node}"]
        ((column, branches),) = node.items()
        return [x for v in sorted(branches) for x in rules(branches[v], [*path, f"{column} = {v}"])]

    ours = [rule.split(" (")[0] for rule in tree.to_rules(tree.fit(X, y, **shape).params, names)]
    assert ours == rules(published.entries["mitchell.id3_tree"]["value"], [])

    params = categorical_nb.fit(X, y, m=0, **shape).params
    day = names.encode([["Sunny", "Cool", "High", "Strong"]])
    assert_named(
        "mitchell.nb_scores", names.classes, np.exp(categorical_nb.log_joint(params, day)[0])
    )
    published("mitchell.nb_posterior", categorical_nb.predict_proba(params, day)[0, 0])


def test_the_grid_world(reference, published, x64):
    frame = pd.read_csv(reference / "mitchell" / "gridworld.csv")
    states, actions = sorted(set(frame.state)), sorted(set(frame.action))
    order = {"state": states, "next_state": states, "action": actions}
    log = pd.DataFrame(
        TableEncoder.fit(frame, categories=order).encode(frame), columns=frame.columns
    )
    outcomes = {state: {} for state in range(6)}
    for state, action, after, reward in log.astype(int).to_numpy():
        outcomes[state][action] = [(1, after, reward, False)]
    world = q_learning.from_outcomes(outcomes)
    q, v = (published.entries[f"mitchell.grid_{name}"]["value"] for name in "qv")
    expected = [[q[state].get(action, -np.inf) for action in actions] for state in states]
    for fit in (
        q_learning.value_iteration(world),
        q_learning.fit(log, n_states=6, n_actions=5, alpha=1),
        q_learning.train(world, key=jax.random.key(0), alpha=1, epsilon=1, horizon=10),
    ):
        np.testing.assert_allclose(fit.params.q, expected, rtol=0, atol=1e-9)
        assert_close(q_learning.values(fit.params), [v[state] for state in states], 1e-11)


def test_mushrooms(reference, published, dtype):
    _, X, y, shape = uci(reference, "agaricus-lepiota.data")
    assert [*np.bincount(y), np.isnan(X).sum()] == [
        *published.entries["mushroom.counts"]["value"].values()
    ]
    gains = np.asarray(tree.information_gain(X, y, **shape))
    published("mushroom.gain", gains[[4, 19]], 1e-6 * (dtype == np.float32))
    if dtype == np.float32:
        fit = tree.fit(X, y, **shape)
        assert (fit.params.feature[0], fit.loss, fit.info["depth"]) == (4, 0, 4)


def test_votes(reference, published):
    _, X, y, shape = uci(reference, "house-votes-84.data")
    predicted = categorical_nb.predict(categorical_nb.fit(X, y, m=0, **shape).params, X)
    published("votes.nb_confusion", confusion_matrix(predicted, y))


@pytest.mark.parametrize(
    ("name", "by_tree", "by_bayes"),
    [("house-votes-84.data", 0.92, 0.89), ("car.data", 0.92, 0.84), ("penguins.csv", 0.95, 0.96)],
)
@pytest.mark.slow
def test_held_out_accuracy_on_real_tables(reference, name, by_tree, by_bayes):
    _, X, y, shape = uci(reference, name)
    for model, least in ((tree, by_tree), (mixed_nb, by_bayes)):
        found = jaxml.sweep(model, X, y, grid={}, options=shape, metric="accuracy", refit=False)
        assert found.scores.mean() > least

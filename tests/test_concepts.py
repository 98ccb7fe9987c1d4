"""The concept learners, against enumerating every hypothesis."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest

from jaxml import ConvergenceWarning, Status
from jaxml.models import disjunction, find_s, version_space
from jaxml.models.version_space import ANY, NONE, UNDECIDED
from tests.truth import lane

COUNTS = (3, 2, 2, 3)
INSTANCES = np.array(list(np.ndindex(COUNTS)))
HYPOTHESES = np.array([(NONE,) * 4, *itertools.product(*([ANY, *range(k)] for k in COUNTS))])
COVERS = ((HYPOTHESES[:, None] == ANY) | (HYPOTHESES[:, None] == INSTANCES)).all(axis=2)


def problems(r, count=60, rows=7):
    """Rows' places in INSTANCES, and labels from a conjunction but for a little noise."""
    picks = r.integers(len(INSTANCES), size=(count, rows))
    targets = r.choice(np.flatnonzero(COVERS.sum(axis=1) >= 4), (count, 1))
    return picks, COVERS[targets, picks] ^ (r.random(picks.shape) < 0.07)


def consistent(picks, y):
    return np.flatnonzero((COVERS[:, picks] == y).all(axis=1))


def assert_boundaries(space, members):
    assert space.empty == (len(members) == 0)
    within = (COVERS[members, None] <= COVERS[members]).all(axis=2)
    general = HYPOTHESES[members[within.sum(axis=1) == 1]]
    assert sorted(space.general[: int(space.n_general)].tolist()) == sorted(general.tolist())
    if len(members):
        assert [space.specific.tolist()] == HYPOTHESES[members[within.sum(axis=0) == 1]].tolist()


def test_boundaries_and_votes(r):
    picks, labels = problems(r)

    @jax.jit
    @jax.vmap
    def learn(X, y):
        fit = version_space.fit(X, y, n_categories=COUNTS, max_general=40)
        past = version_space.fit(X, y, n_categories=COUNTS, max_general=40, history=True)
        verdicts = [
            version_space.predict(fit.params, INSTANCES, vote=x) for x in ("unanimous", "majority")
        ]
        ballot = version_space.votes(fit.params, INSTANCES), *verdicts
        return fit, past.info["params_history"], ballot, find_s.fit(X, y, n_categories=COUNTS)

    results = jax.device_get(learn(INSTANCES[picks], labels))
    assert set(results[0].status) == {Status.CONVERGED, Status.STALLED}
    for i, (rows, y) in enumerate(zip(picks, labels, strict=True)):
        fit, history, ((ayes, size), unanimous, majority), specific = lane(results, i)
        spaces = [consistent(rows[: t + 1], y[: t + 1]) for t in range(len(y))]
        for t, members in enumerate(spaces):
            assert_boundaries(lane(history, t), members)
        assert_boundaries(fit.params, members)
        assert fit.info["first_error"] == next((t for t, x in enumerate(spaces) if not len(x)), -1)
        assert specific.converged == fit.converged
        assert (specific.params.hypothesis == fit.params.specific).all()
        true, total = COVERS[members].sum(axis=0), len(members)
        agreed = (true == 0) ^ (true == total)
        np.testing.assert_array_equal(unanimous, np.where(agreed, true > 0, UNDECIDED))
        if y.any():
            assert (ayes.tolist(), size) == (true.tolist(), total)
            assert (majority == np.where(2 * true == total, UNDECIDED, 2 * true > total)).all()
        else:
            assert size == -1


@pytest.mark.parametrize("shorten", [False, True])
def test_a_disjunction_is_found_whenever_one_exists(shorten, r):
    has = np.concatenate([INSTANCES[:, [j]] == range(k) for j, k in enumerate(COUNTS)], axis=1)
    every = np.array(list(np.ndindex((2,) * has.shape[1]))) @ has.T > 0
    picks, labels = problems(r)
    options = {"n_categories": COUNTS, "shorten": shorten}
    fits = jax.vmap(lambda X, y: disjunction.fit(X, y, **options))(INSTANCES[picks], labels)
    exists = (every[:, picks] == labels).all(axis=2).any(axis=0)
    assert 5 < exists.sum() < 55
    np.testing.assert_array_equal(fits.converged, exists)
    np.testing.assert_array_equal(fits.loss == 0, exists)


def test_shortening_drops_values_that_add_nothing():
    X, y = [[0, 0], [0, 1], [1, 2]], [1, 1, 0]
    texts = [
        disjunction.to_text(disjunction.fit(X, y, n_categories=3, shorten=x).params)
        for x in (False, True)
    ]
    assert texts == ["x0 = 0 OR x1 = 0 OR x1 = 1", "x0 = 0"]


def test_text_takes_a_fit_and_uses_its_names():
    frame = pd.DataFrame({"sky": [0, 0, 1], "wind": [0, 1, 2]})
    y = [1, 1, 0]
    fit = disjunction.fit(frame, y, n_categories=3, shorten=True)
    assert disjunction.to_text(fit) == "sky = 0"
    assert disjunction.to_text(fit, ["a", "b"]) == "a = 0"
    assert find_s.to_text(find_s.fit(frame, y, n_categories=3)) == "<0, ?>"


def test_a_history_and_votes_have_an_entry_for_each_real_row():
    picks, y = [0, 35, 1, 12, 2], [1, 0, 1, 0, 1]
    fit = version_space.fit(INSTANCES[picks], y, n_categories=COUNTS, max_general=40, history=True)
    history = jax.device_get(fit.info["params_history"])
    assert {len(leaf) for leaf in jax.tree.leaves(history)} == {5}
    for t in range(5):
        members = consistent(picks[: t + 1], y[: t + 1])
        assert_boundaries(lane(history, t), members)
    ayes, size = version_space.votes(fit, INSTANCES)
    assert (ayes.tolist(), size) == (COVERS[members].sum(axis=0).tolist(), len(members))


@pytest.mark.parametrize("model", [find_s, version_space, disjunction])
def test_contradictory_rows_are_named(model):
    with pytest.warns(ConvergenceWarning, match="inconsistent: rows 0 and 2") as caught:
        fit = model.fit([[0, 1], [1, 1], [0, 1]], [1, 0, 0], n_categories=2)
    assert fit.status == Status.STALLED
    assert caught[0].filename == __file__


def test_an_empty_space_is_reported():
    with pytest.warns(ConvergenceWarning, match=r"empty: no conjunction fits the rows up to 2\.$"):
        fit = version_space.fit([[0, 1], [1, 1], [1, 0]], [1, 0, 1], n_categories=2)
    assert version_space.to_text(fit.params) == "The version space is empty."


def test_a_boundary_that_doubles_with_each_row_reaches_its_limit():
    X, y = np.r_[np.zeros((1, 22)), np.eye(11).repeat(2, axis=1)], np.arange(12) == 0
    with pytest.warns(ConvergenceWarning, match="G outgrew max_general=256"):
        fit = version_space.fit(X, y, n_categories=2)
    assert fit.status == Status.MAX_ITER
    assert version_space.predict(fit.params, X[:2]).tolist() == [1, UNDECIDED]
    with pytest.raises(ValueError, match="raise max_general"):
        version_space.votes(fit.params, X)
    whole = version_space.fit(X, y, n_categories=2, weights=np.arange(12) <= 8).params
    assert whole.n_general == 256
    with pytest.raises(ValueError, match="S fixes is 22: the limit is 20"):
        version_space.votes(whole, X)
    with pytest.raises(ValueError, match="the limit is 4,096"):
        version_space.fit(X, y, n_categories=2, max_general=10**6)

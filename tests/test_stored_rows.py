"""Models that keep their rows: padding never shows, and a user's function is never stale."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

import jaxml
from jaxml.core import pairs
from jaxml.models import cbr, knn, landmarks, svm
from jaxml.models.svm import _dual
from tests.cases import CASES, NAMED
from tests.truth import assert_close, assert_identical, f32

KEEPERS = [case for case in CASES if case.keeps_rows]


@pytest.mark.parametrize("case", KEEPERS, ids=lambda case: case.name)
def test_fits_of_other_sizes_predict_as_under_jit_without_compiling(case, compilations):
    data = case.data()
    queries = case.data(seed=1)[0]
    output = getattr(case.model, "decision_function", case.apply)
    output(case.fit(*data), queries)
    with compilations() as seen:
        for fewer in (1, 7):
            fit = case.fit(*(part[fewer:] for part in data))
            found = output(fit, queries)
    assert seen == []
    # A traced call is never padded.
    assert_close(found, jax.jit(output)(fit.params, queries), 1e-5)


def test_only_a_tiny_job_is_padded_coarsely():
    assert pairs.padding_limit(1100, 3000, pair_cost=10) is None
    assert pairs.padding_limit(1100, 100_000, pair_cost=10) < 1.05 * 1100
    assert pairs.padding_limit(1, 1_000_000, pair_cost=10) == 1


def test_a_sweep_counts_the_real_rows_against_k():
    X, y = NAMED["knn"].data()
    with pytest.raises(ValueError, match="k is 61, but X has only 60 rows"):
        jaxml.sweep(knn, X, y, grid={"k": [61]})


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_padding_leaves_a_sample_of_landmarks_as_it_is(generator):
    (X,) = NAMED["landmarks"].data()
    sample = functools.partial(landmarks.fit, k=9, key=jax.random.key(3, impl=generator))
    assert_identical(sample(X).params.landmarks, jax.jit(sample)(X).params.landmarks)


def test_copies_of_a_wild_last_row_do_not_set_the_level_of_a_kernel_matrix():
    X, y = (part[:20] for part in NAMED["svm-rbf"].data())
    options = {"kernel": "poly", "degree": 1, "gamma": 1}
    expected = SVC(tol=1e-7, **options).fit(X[:-1], y[:-1]).decision_function(X[:-1])
    X[-1] = 1e9
    fit = svm.fit(X, y, weights=np.arange(20) < 19, tol=1e-4, **options)
    assert_close(svm.decision_function(fit, X[:-1]), expected, 1e-3)


def test_free_slots_hold_zeros_and_retaining_compiles_nothing(compilations):
    def grown(count, capacity):
        fit = cbr.fit([5] * count, [7] * count, similarity=cbr.Near(), capacity=capacity)
        return cbr.retain(fit, [1.5] * count, [2] * count)

    grown(1, 5)
    with compilations() as seen:
        base = grown(2, 5)
    assert seen == []
    assert base.cases.tolist() == [5, 5, 1.5, 1.5, 0]
    assert base.weights.tolist() == [1, 1, 1, 1, 0]
    grown(1, None)
    with compilations() as seen:
        base = grown(2, None)
    assert seen == []
    assert base.cases.tolist() == [5, 5, 1.5, 1.5]


def test_trimming_and_retaining_keep_the_column_names():
    X, y = NAMED["svm-rbf"].data()
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    rotated = frame[["c", "a", "b"]]
    fit = svm.fit(frame, y)
    assert_close(svm.decision_function(svm.trim(fit), rotated), svm.decision_function(fit, X), 1e-5)
    base = cbr.retain(cbr.fit(frame[:50], y[:50], similarity=cbr.Near()), rotated[50:], y[50:])
    _, indices = cbr.retrieve(base, rotated)
    assert indices.ravel().tolist() == list(range(60))


def test_options_in_the_parameters_are_copies():
    X, y = NAMED["knn"].data()
    ones = jaxml.core.host_memory.aligned((3, 3), np.float32)
    ones[...] = 1
    feature_weights = knn.fit(X, y, feature_weights=ones[0]).params.feature_weights
    similarity = cbr.fit([0, 1], [0, 1], similarity=cbr.Lookup(ones)).params.similarity
    ones[...] = 7
    assert feature_weights.max() == similarity.table.max() == 1


# Each of these gives SCALE["by"] for the one query.
SCALE = {"by": 1.0}
ROWS = f32([[0], [2]])


def scaled_gap(a, b):
    return SCALE["by"] * jnp.abs(a - b).sum()


def scaled_product(a, b):
    return SCALE["by"] * jnp.dot(a, b)


def scaled_solution(query, case, solution):
    return SCALE["by"] * solution


def by_distance(X):
    distances, _ = knn.search(X, f32([[3]]), k=1, distance=scaled_gap)
    return distances


def by_similarity(X):
    similarities, _ = cbr.retrieve(cbr.fit(X, [0, 1], similarity=scaled_gap), [[1]])
    return similarities


def by_adaptation(X):
    return cbr.predict(cbr.fit(X, [1.0, 1.0], similarity=cbr.Near(), adapt=scaled_solution), [[1]])


def by_kernel(X):
    # Two rows lie twice the margin apart, in the kernel's own space.
    return svm.fit(X, [0, 1], kernel=scaled_product, C=9).info["margin"] ** 2


def under_vmap(call):
    return lambda X: jax.vmap(call)(X[None])


@pytest.mark.parametrize(
    "call",
    [by_distance, by_similarity, by_adaptation, by_kernel, under_vmap(by_distance)],
    ids=["distance", "similarity", "adaptation", "kernel", "vmap"],
)
def test_a_change_in_what_a_users_function_reads_is_seen(call, monkeypatch, compilations):
    assert call(ROWS).item() == pytest.approx(1)
    with compilations() as seen:
        call(ROWS)
    assert seen == []
    monkeypatch.setitem(SCALE, "by", 4.0)
    assert call(ROWS).item() == pytest.approx(4)


@pytest.mark.slow
def test_the_change_is_seen_by_a_kernel_too_large_to_hold(monkeypatch, fresh_programs):
    monkeypatch.setattr(_dual, "MOST_STORED", 1)
    assert by_kernel(ROWS) == pytest.approx(1)
    monkeypatch.setitem(SCALE, "by", 4.0)
    assert by_kernel(ROWS) == pytest.approx(4)


def test_a_users_function_may_read_a_tracer(monkeypatch):
    def distance_at(scale):
        monkeypatch.setitem(SCALE, "by", scale)
        return by_distance(ROWS)

    for scale in (2, 3):
        assert jax.jit(distance_at)(f32(scale)) == scale
